//! Which of several parallel paths loses packets, and at which hop: each port's route, and then a load over them all.

mod paths;

use std::collections::BTreeMap;
use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub(super) use paths::of_subflows;
pub use paths::{Path, PathState};

use self::paths::Port;
use super::loss::LossTimes;
use super::{Common, Experiment, Step, trend};
use crate::findings::{Failure, Result};
use crate::named::named;
use crate::results::record::Interval;
use crate::results::result::{FlowResult, TrialResult};
use crate::time::SECOND;
use crate::trial::{Direction, FlowSpec, Limit, MOST_FLOWS, Pattern, PortRoute, Reach, RouteQuery, TrialSpec};
use crate::units::Rate;

pub const USUAL_PORTS: u32 = 32;

#[derive(Clone, Debug)]
pub struct Plan {
    pub ports: u32,
    pub payload_bytes: u32,
    /// Of all ports together, as is a count.
    pub rate: Rate,
    pub limit: Limit,
    /// A `run` command for the same target, with no options for the traffic's size, rate, length or ports.
    pub run_command: String,
}

named! {
    /// How far the loss could be narrowed down.
    Finding {
        /// No path lost a packet.
        Clean = "clean",
        /// Some hops lie on a lossy path and on no significantly better one.
        Hops = "hops",
        /// Ports with the same hops differ, as the members of a LAG do.
        Member = "member",
        /// As for a member, but on several routes and by a veth. That hands a router each socket's own random hash, so
        /// the load may not have taken the routes that were traced.
        RoutesInDoubt = "routes-in-doubt",
        /// Each hop of the lossy paths lies on a better one too, or did not answer.
        BetweenHops = "between-hops",
        /// All ports took one path, and it loses.
        OnePath = "one-path",
        /// Every path loses, and none significantly more than the others.
        AllPaths = "all-paths",
        /// Too few packets were sent to show that any path is better than another.
        TooFewPackets = "too-few-packets",
        /// Loss that is `unattributed` leaves the paths undecided.
        Hosts = "hosts",
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Summary {
    pub direction: Direction,
    /// `None` until the load has run.
    pub finding: Option<Finding>,
    /// The worst first.
    pub paths: Vec<Path>,
    /// The hops that lie on a lossy path and on no significantly better one. Empty if no path is better.
    pub suspects: Vec<IpAddr>,
    /// Ports that got no load, since the other direction is dead for them.
    pub untested_ports: Vec<u16>,
    /// How many times as many packets would show whether the undecided paths are better.
    pub needs_times_longer: Option<f64>,
    /// It repeats the worst path alone.
    pub repeat_command: Option<String>,
}

pub struct Locate {
    common: Common,
    plan: Plan,
    wire_bps: f64,
    routes: Option<Vec<PortRoute>>,
    /// One for each port that gets through both ways.
    flows: Option<Vec<FlowResult>>,
    /// By the name of the flow.
    loss_times: BTreeMap<String, LossTimes>,
}

impl Locate {
    pub fn new(common: Common, plan: Plan) -> Result<Self> {
        if !(2..=MOST_FLOWS as u32).contains(&plan.ports) {
            return Err(Failure::input(format!("locate traces 2 to {MOST_FLOWS} ports, not {}", plan.ports))
                .hint("change --spread; `run --spread` gives the loss of thousands of ports, without their routes"));
        }
        let bits = common.wire_bits(plan.payload_bytes);
        let gap_ns = common.path.gap_for_bits(plan.rate, bits)?.ok_or_else(|| {
            Failure::input("an overloaded path loses packets everywhere, so locate needs a set rate")
                .hint("give --rate a number")
        })?;
        let locate = Self {
            common,
            plan,
            wire_bps: bits * 1e9 / gap_ns,
            routes: None,
            flows: None,
            loss_times: BTreeMap::new(),
        };
        locate.flow(1, locate.plan.ports as usize).validate().map(|()| locate)
    }

    fn flow(&self, local_port: u16, ports: usize) -> FlowSpec {
        let gap_ns = self.common.wire_bits(self.plan.payload_bytes) * 1e9 * ports as f64 / self.wire_bps;
        let limit = match self.plan.limit {
            Limit::Count(count) => Limit::Count(count.div_ceil(ports as u64)),
            time => time,
        };
        let mut flow = self.common.flow(self.plan.payload_bytes, Pattern::Paced { gap_ns }, limit);
        flow.name = format!("port {local_port}");
        flow.settings.local_port = Some(local_port);
        flow.settings.spread = Some(1);
        flow
    }

    fn live(&self) -> impl Iterator<Item = &PortRoute> {
        self.routes.iter().flatten().filter(|route| route.reach == Reach::BothWays)
    }

    /// Whether nothing from this port crosses the direction under test.
    fn is_dead(&self, route: &PortRoute) -> bool {
        route.reach == if self.common.direction == Direction::Forward { Reach::Nowhere } else { Reach::ForwardOnly }
    }

    fn repeat_command(&self, worst: &Path) -> Option<String> {
        let port = *worst.local_ports.first()?;
        let share = worst.local_ports.len() as f64 / self.live().count().max(worst.local_ports.len()) as f64;
        let seconds = self.flow(port, self.live().count().max(1)).duration_ns()?.max(SECOND) / SECOND;
        let size = self
            .common
            .settings
            .mix
            .map_or(format!("--size {}", self.plan.payload_bytes), |mix| format!("--mix {mix}"));
        let (kilobits, probe_port) = ((share * self.wire_bps / 1e3).ceil(), port.checked_add(1)?);
        Some(format!(
            "{} {size} --rate {kilobits}k --time {seconds}s --local-ports {port}..{probe_port}",
            self.plan.run_command
        ))
    }
}

impl Experiment for Locate {
    type Summary = Summary;

    fn next(&mut self) -> Option<Step> {
        if self.routes.is_none() {
            let (direction, traffic_class) = (self.common.direction, self.common.settings.traffic_class());
            return Some(Step::Routes(RouteQuery {
                direction,
                ports: self.plan.ports,
                traffic_class,
                wire_bps: self.wire_bps,
            }));
        }
        let ports = self.live().count();
        let flows: Vec<_> = self.live().map(|route| self.flow(route.local_port, ports)).collect();
        let interval_ns = trend::interval_ns(flows.first()?);
        self.flows.is_none().then_some(Step::Flows(TrialSpec { flows, interval_ns, trace: false }))
    }

    fn interval(&mut self, interval: &Interval) {
        self.loss_times.entry(interval.flow.clone()).or_default().add(interval);
    }

    fn routes(&mut self, routes: Vec<PortRoute>) {
        self.routes = Some(routes);
        if self.live().next().is_none() {
            self.flows = Some(Vec::new());
        }
    }

    fn absorb(&mut self, trial: &TrialResult) {
        self.flows = Some(trial.flows.clone());
    }

    fn absorb_partial(&mut self, trial: &TrialResult) {
        self.absorb(trial);
    }

    fn time_left_ns(&self) -> i64 {
        // Linux routers answer once a second.
        let tracing_ns = if self.routes.is_none() { i64::from(self.plan.ports) * SECOND } else { 0 };
        let load_ns = self.common.expected_ns(&self.flow(1, self.plan.ports as usize));
        if self.flows.is_none() { tracing_ns.saturating_add(load_ns) } else { 0 }
    }

    fn summary(&self) -> Summary {
        let routes = || self.routes.iter().flatten();
        let untimed = LossTimes::default();
        // Before the load, a path has its hops and no packets.
        let unloaded = vec![FlowResult::default(); self.live().count()];
        let loaded = self.live().zip(self.flows.as_ref().unwrap_or(&unloaded));
        let loaded: Vec<_> = loaded
            .map(|(route, flow)| Port { route, flow, times: self.loss_times.get(&flow.name).unwrap_or(&untimed) })
            .collect();
        let dead: Vec<_> = routes().filter(|route| self.is_dead(route)).collect();
        let paths = paths::group(&loaded, &dead);
        let is_untested = |route: &&PortRoute| route.reach != Reach::BothWays && !self.is_dead(route);
        let suspects = paths::suspects(&paths);
        let mut senders = loaded.iter().filter_map(|port| port.flow.sender.setup.as_ref());
        let is_by_veth = senders.any(|setup| setup.driver.as_deref() == Some("veth"));
        Summary {
            direction: self.common.direction,
            finding: (self.flows.is_some() && !paths.is_empty()).then(|| finding(&paths, &suspects, is_by_veth)),
            untested_ports: routes().filter(is_untested).map(|route| route.local_port).collect(),
            needs_times_longer: paths::times_longer(&paths),
            repeat_command: paths.first().filter(|worst| worst.is_bad()).and_then(|worst| self.repeat_command(worst)),
            suspects,
            paths,
        }
    }
}

fn finding(paths: &[Path], suspects: &[IpAddr], is_by_veth: bool) -> Finding {
    let (bad, others): (Vec<&Path>, Vec<&Path>) = paths.iter().partition(|path| path.is_bad());
    let good = || others.iter().filter(|path| path.is_good());
    if good().count() == paths.len() {
        return Finding::Clean;
    }
    if others.is_empty() {
        return if paths.len() == 1 { Finding::OnePath } else { Finding::AllPaths };
    }
    if bad.is_empty() || good().next().is_none() {
        let has_unattributed = others.iter().any(|path| path.unattributed > 0);
        return if has_unattributed { Finding::Hosts } else { Finding::TooFewPackets };
    }
    if !suspects.is_empty() {
        return Finding::Hops;
    }
    let has_twin = |bad: &&Path| bad.state == PathState::Lossy && good().any(|path| path.hops == bad.hops);
    if !bad.iter().any(has_twin) {
        return Finding::BetweenHops;
    }
    let is_on_several_routes = bad.iter().any(|path| path.hops != bad[0].hops);
    if is_by_veth && is_on_several_routes { Finding::RoutesInDoubt } else { Finding::Member }
}
