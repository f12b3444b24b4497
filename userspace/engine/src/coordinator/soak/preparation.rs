//! Sets a soak's flows up as far as the first packet of load, and says what stands in their way.

use wirepace_core::findings::{Error, Notice};
use wirepace_core::packet::frame::Encapsulation;
use wirepace_core::plan::{Plan, PlannedFlow, PlannedTcpFlow};
use wirepace_core::results::record::FlowStart;
use wirepace_core::soak::check::{CheckResult, CheckedFlow, overloaded_ports};
use wirepace_core::trial::{Direction, FlowSpec, Limit, PathFacts, TrialSpec};
use wirepace_core::{Failure, Result};

use super::threads::{FlowObserver, in_parallel};
use crate::agent::HostOptions;
use crate::control::message::Side;
use crate::coordinator::agents::{Agents, interrupted};
use crate::coordinator::observer::Observer;
use crate::coordinator::remote::Remote;
use crate::coordinator::tcp;
use crate::coordinator::testbed::PathOptions;
use crate::coordinator::testbed::Target;
use crate::coordinator::trials::Coordinator;

/// A flow's sender and receiver. A plan's are in the order of [`Plan::ends`].
pub type Route = [Remote; 2];

/// A wrong key would otherwise look like an outage for the rest of the plan.
pub fn check_access(routes: &[Route], observer: &mut dyn Observer) -> Result<()> {
    let mut remotes: Vec<_> = routes.iter().flatten().collect();
    remotes.sort_by_key(|remote| (&remote.name, remote.port));
    remotes.dedup_by_key(|remote| (&remote.name, remote.port));
    remotes
        .into_iter()
        .try_for_each(|remote| remote.dial().map_or(Ok(()), |line| remote.greet(line, observer).map(drop)))
}

#[derive(Clone, Copy)]
pub enum Purpose<'a> {
    /// Only to see that it can run, so with no warm-up.
    Check,
    FirstRun,
    /// The flow keeps its earlier size, pace and sub-flows, whatever the path would now allow.
    Repeat(&'a FlowSpec),
}

/// How a flow has been set up.
#[derive(Clone)]
pub struct FlowSetup {
    pub start: FlowStart,
    pub encapsulation: Encapsulation,
    pub warnings: Vec<Notice>,
}

/// A flow whose agents are armed. Dropping it lets them go.
pub struct Prepared {
    pub(super) agents: Agents,
    /// The speeds of the sender's port and of the receiver's, each with its name.
    pub(super) ports: [(String, Option<f64>); 2],
    pub setup: FlowSetup,
}

impl Prepared {
    pub(super) fn new(
        (flow, route): (&PlannedFlow, &Route),
        purpose: Purpose<'_>,
        [duration_ns, interval_ns]: [i64; 2],
        observer: &mut FlowObserver<'_>,
    ) -> Result<Self> {
        let (target, way) = (
            Target::Between(Box::new(route.clone())),
            PathOptions { local: flow.local.clone(), ..PathOptions::default() },
        );
        let mut coordinator = Coordinator::open_by(way, target, HostOptions::default(), None, observer)?;
        let path = coordinator.path(Direction::Forward, observer)?;
        let trial = |spec| TrialSpec { interval_ns, ..TrialSpec::of(spec) };
        let ready = match purpose {
            Purpose::Repeat(spec) => {
                coordinator.prepare(&trial(FlowSpec { limit: Limit::TimeNs(duration_ns), ..spec.clone() }), observer)?
            }
            Purpose::Check => coordinator.prepare(&trial(flow.spec(&path, duration_ns)?), observer)?,
            Purpose::FirstRun => coordinator.make_ready(&trial(flow.spec(&path, duration_ns)?), observer)?,
        };
        let start = ready
            .starts()
            .pop()
            .ok_or_else(|| Failure::of(Error::Internal { what: "an agent left a flow unprepared".into() }))?;
        // The plan has its own name for the flow.
        let unnamed = |warning| Notice { flows: Vec::new(), ..warning };
        let warnings = coordinator.agents.warnings.drain(..).map(unnamed).collect();
        let [Side { egress, .. }, Side { ingress, .. }] = &coordinator.sides;
        let ports = [(egress, &route[0]), (ingress, &route[1])];
        let ports = ports.map(|(port, host)| (format!("{} of {}", port.name, host.name), port.speed_bps));
        Ok(Self {
            agents: coordinator.agents,
            ports,
            setup: FlowSetup { start, encapsulation: path.encapsulation, warnings },
        })
    }

    fn wire_bps(&self) -> f64 {
        let start = &self.setup.start;
        start.spec.pattern.mean_gap_ns().map_or(0.0, |gap_ns| (start.wire_bits * 1e9 / gap_ns).round())
    }
}

/// A host that is down may come back, and a name that is wrong won't.
fn is_down(remote: &Remote) -> bool {
    remote.addresses().is_ok() && remote.dial().is_err()
}

pub(super) fn connect_tcp(
    flow: &PlannedTcpFlow,
    route: &Route,
    observer: &mut dyn Observer,
) -> Result<(Coordinator, PathFacts)> {
    let way = PathOptions { local: flow.local.clone(), ..PathOptions::default() };
    let target = Target::Between(Box::new(route.clone()));
    let mut coordinator = Coordinator::open_by(way, target, HostOptions::default(), None, observer)?;
    let path = coordinator.path(Direction::Forward, observer)?;
    Ok((coordinator, path))
}

/// Opens the flow's stream and closes it, with no load. Returns its rate on the wire, if it has one.
fn check_tcp(plan: &Plan, flow: &PlannedTcpFlow, route: &Route, observer: &mut dyn Observer) -> Result<Option<f64>> {
    let (mut coordinator, path) = connect_tcp(flow, route, observer)?;
    let spec = flow.spec(&path, plan.slot_ns(), plan.interval_ns)?;
    tcp::open(&mut coordinator.agents, &spec, observer)?;
    coordinator.agents.cancel(observer);
    Ok(spec.wire_bps)
}

fn check_tcp_flows(plan: &Plan, routes: &[Route], observer: &mut dyn Observer) -> Result<Vec<CheckedFlow>> {
    let of_tcp = Plan { flows: Vec::new(), ..plan.clone() };
    let check = |number: usize, route: &Route, mut observer: FlowObserver<'_>| {
        let flow = &plan.tcp_flows[number];
        let outcome = check_tcp(plan, flow, route, &mut observer);
        CheckedFlow {
            name: flow.name.clone(),
            wire_bps: outcome.as_ref().ok().copied().flatten(),
            start: None,
            unreachable: outcome.is_err() && route.iter().any(is_down),
            error: outcome.err(),
        }
    };
    in_parallel(&of_tcp, routes.iter().collect(), check, |_| {}, observer)
}

pub(super) fn all(
    plan: &Plan,
    routes: &[Route],
    purpose: Purpose<'_>,
    observer: &mut dyn Observer,
) -> Result<(Vec<Option<Prepared>>, CheckResult)> {
    let (routes, tcp_routes) = routes.split_at(plan.flows.len().min(routes.len()));
    // First, so that no UDP flow waits, armed, for these.
    let tcp_flows = check_tcp_flows(plan, tcp_routes, observer)?;
    let prepare = |number: usize, route: &Route, mut observer: FlowObserver<'_>| {
        Prepared::new((&plan.flows[number], route), purpose, [plan.slot_ns(), plan.interval_ns], &mut observer)
            .map_err(|why| (why, route.iter().any(is_down)))
    };
    let outcomes = in_parallel(plan, routes.iter().collect(), prepare, |_| {}, observer)?;
    if observer.is_interrupted() {
        return Err(interrupted());
    }
    let ready = || outcomes.iter().flatten();
    let overloads = overloaded_ports(ready().map(|prepared| (prepared.wire_bps(), prepared.ports.clone())));
    let mut notices: Vec<_> = overloads.into_iter().map(Notice::from).collect();
    for FlowSetup { start, warnings, .. } in ready().map(|prepared| &prepared.setup) {
        for warning in warnings.iter().map(|warning| warning.clone().of_flow(&start.spec.name)) {
            if !notices.iter_mut().any(|known| known.merge(&warning)) {
                notices.push(warning);
            }
        }
    }
    let warnings = notices.iter().map(Notice::sentence).collect();
    let checked = |(flow, outcome): (&PlannedFlow, &std::result::Result<Prepared, (Failure, bool)>)| CheckedFlow {
        name: flow.name.clone(),
        wire_bps: outcome.as_ref().ok().map(Prepared::wire_bps),
        start: outcome.as_ref().ok().map(|prepared| prepared.setup.start.clone()),
        error: outcome.as_ref().err().map(|(why, _)| why.clone()),
        unreachable: matches!(outcome, Err((_, true))),
    };
    let flows = plan.flows.iter().zip(&outcomes).map(checked).chain(tcp_flows).collect();
    let findings = CheckResult { flows, warnings, notices };
    Ok((outcomes.into_iter().map(std::result::Result::ok).collect(), findings))
}
