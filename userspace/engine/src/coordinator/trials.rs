//! The coordinator: it keeps two agents, checks the path between them, and runs one trial after another.

use wirepace_core::findings::Note;
use wirepace_core::packet::frame::Encapsulation;
use wirepace_core::results::result::TrialResult;
use wirepace_core::spread::WarmUpHistory;
use wirepace_core::trial::{ClockChoice, Direction, Engine, PathFacts, TcpSpec, TrialSpec};
use wirepace_core::trial::{PortRoute, RouteQuery};
use wirepace_core::units::LONGEST_DURATION_NS;
use wirepace_core::{Failure, Result};

use super::agents::Agents;
use super::delay_probes::DelayProbes;
use super::links::End;
use super::observer::Observer;
use super::testbed::{PathOptions, Target, Testbed};
use super::{load, routes, setup, tcp};
use crate::agent::HostOptions;
use crate::control::message::{Event, Persistence, Request, Side};

pub struct Coordinator {
    // Before the testbed, which waits for the agents to let go.
    pub(super) agents: Agents,
    pub(super) testbed: Testbed,
    pub(super) sides: [Side; 2],
    paths: [Option<PathFacts>; 2],
    clock: Option<ClockChoice>,
    pub(super) trials: usize,
    pub(super) warm_ups: WarmUpHistory,
    outlives_outages: bool,
}

impl Coordinator {
    pub fn open(
        target: Target,
        options: HostOptions,
        clock: Option<ClockChoice>,
        observer: &mut dyn Observer,
    ) -> Result<Self> {
        Self::open_by(PathOptions::default(), target, options, clock, observer)
    }

    /// As [`Self::open`], with a choice of this host's address and ports, or of a loop's router.
    pub fn open_by(
        path: PathOptions,
        target: Target,
        options: HostOptions,
        clock: Option<ClockChoice>,
        observer: &mut dyn Observer,
    ) -> Result<Self> {
        let mut testbed = Testbed::new(target, options, path);
        let (agents, sides) = testbed.connect(observer)?;
        Ok(Self {
            agents,
            testbed,
            sides,
            paths: [None, None],
            clock,
            trials: 0,
            warm_ups: WarmUpHistory::default(),
            outlives_outages: false,
        })
    }

    /// Checks the path one way at full size, the first time that it is asked.
    pub fn path(&mut self, direction: Direction, observer: &mut dyn Observer) -> Result<PathFacts> {
        let from = End::sending(direction);
        if let Some(known) = &self.paths[from as usize] {
            return Ok(known.clone());
        }
        let (sender, receiver) = (&self.sides[from as usize], &self.sides[from.other() as usize]);
        let encapsulation = Encapsulation { ipv6: sender.ipv6, vlan: sender.egress.vlan };
        let (end, narrowest) = if sender.egress.mtu <= receiver.ingress.mtu {
            (from, &sender.egress)
        } else {
            (from.other(), &receiver.ingress)
        };
        let top = encapsulation.largest_payload(narrowest.mtu);

        self.agents.send(from, Request::Survey { top })?;
        let (largest_payload, round_trip_ns) = self.agents.reply(from, observer, |event| match event {
            Event::Surveyed { largest_payload, round_trip_ns } => Some((largest_payload.min(top), round_trip_ns)),
            _ => None,
        })?;
        let limited_by = if largest_payload == top {
            let host = self.agents.name(end).map(|name| format!("{name}: ")).unwrap_or_default();
            format!("{host}the MTU of {} is {}", narrowest.name, narrowest.mtu)
        } else {
            let mtu = largest_payload + encapsulation.ip_overhead();
            observer.note(
                Note::PathMtu { direction: direction.to_string(), mtu, largest_payload_bytes: largest_payload }.into(),
            );
            format!("a hop on the {direction} path has an MTU of {mtu}")
        };
        let facts =
            PathFacts { encapsulation, largest_payload, limited_by, line_bps: sender.egress.speed_bps, round_trip_ns };
        Ok(self.paths[from as usize].insert(facts).clone())
    }

    /// Once the load has started there is always a result, and an `Err` means that it never did.
    pub fn run(&mut self, spec: &TrialSpec, observer: &mut dyn Observer) -> Result<TrialResult> {
        let ready = self.make_ready(spec, observer)?;
        let durations_ns = spec.flows.iter().map(|flow| flow.duration_ns().unwrap_or(LONGEST_DURATION_NS));
        let persistence = match self.outlives_outages {
            true => Persistence::Outages { load_ns: durations_ns.max().unwrap_or(0) },
            false => Persistence::None,
        };
        let (_, result) = load::run(&mut self.agents, self.trials, ready, persistence, observer)?;
        self.trials += 1;
        Ok(result)
    }

    /// From now on, a trial pauses while the path to its server is down, and reports that as an outage. Without this
    /// it fails after 8 s, which suits an experiment that would take the outage for a limit of the path.
    pub fn outlive_outages(&mut self) {
        self.outlives_outages = true;
    }

    pub(super) fn make_ready(&mut self, spec: &TrialSpec, observer: &mut dyn Observer) -> Result<setup::Ready> {
        self.check_paths(spec, observer)?;
        let settled = self.settle_auto(spec, observer)?;
        self.prepare(&settled, observer)
    }

    /// Fails unless the trial is valid and the path carries its sizes. Returns each flow's encapsulation.
    fn check_paths(&mut self, spec: &TrialSpec, observer: &mut dyn Observer) -> Result<Vec<Encapsulation>> {
        spec.validate()?;
        let mut encapsulations = Vec::new();
        for flow in &spec.flows {
            if let Some(reply) = flow.reply() {
                self.path(reply.direction, observer)?.check_size(reply.payload_bytes)?;
            }
            let path = self.path(flow.direction, observer)?;
            path.check_size(flow.payload_bytes)?;
            encapsulations.push(path.encapsulation);
        }
        Ok(encapsulations)
    }

    pub(super) fn round_trip_ns(&self) -> i64 {
        self.paths.iter().flatten().map(|path| path.round_trip_ns).max().unwrap_or(0)
    }

    pub fn run_tcp(&mut self, spec: &TcpSpec, observer: &mut dyn Observer) -> Result<TrialResult> {
        if self.testbed.is_direct() {
            self.give_loop_addresses(observer)?;
        }
        let round_trip_ns = self.round_trip_ns();
        let probes = DelayProbes::begin(&mut self.agents, spec, round_trip_ns, observer)?;
        tcp::run(&mut self.agents, self.trials, spec, probes, observer).inspect(|_| self.trials += 1)
    }

    /// Finds the routers that each of several ports' packets cross.
    pub fn trace_routes(&mut self, query: &RouteQuery, observer: &mut dyn Observer) -> Result<Vec<PortRoute>> {
        if self.testbed.is_direct() {
            self.give_loop_addresses(observer)?;
        }
        routes::trace(&mut self.agents, query, observer)
    }

    /// The least MTU of the two hosts' own interfaces, in one direction.
    pub fn hosts_mtu(&self, direction: Direction) -> u32 {
        let from = End::sending(direction);
        self.sides[from as usize].egress.mtu.min(self.sides[from.other() as usize].ingress.mtu)
    }

    /// After a trial that couldn't be set up: returns whether others can still be tried.
    pub fn recover(&mut self, observer: &mut dyn Observer) -> bool {
        self.agents.broken = None;
        self.agents.cancel(observer) && self.agents.broken.is_none()
    }

    pub(super) fn prepare(&mut self, spec: &TrialSpec, observer: &mut dyn Observer) -> Result<setup::Ready> {
        let encapsulations = self.check_paths(spec, observer)?;
        let legs = self.prepare_legs(spec, observer)?;
        Ok(setup::Ready { flows: spec.flows.iter().cloned().zip(encapsulations).collect(), legs })
    }

    /// A loop starts out with no addresses, which only AF_XDP can do without.
    fn prepare_legs(&mut self, spec: &TrialSpec, observer: &mut dyn Observer) -> Result<Vec<setup::ReadyLeg>> {
        let choices = || spec.flows.iter().flat_map(|flow| [flow.settings.sender, flow.settings.receiver]);
        let round_trip_ns = self.round_trip_ns();
        if self.testbed.is_direct() && choices().any(|choice| choice.engine == Some(Engine::Kernel)) {
            self.give_loop_addresses(observer)?;
        }
        match setup::prepare(&mut self.agents, spec, self.clock, round_trip_ns, observer) {
            Err(why)
                if self.testbed.is_direct()
                    && !observer.is_interrupted()
                    && choices().all(|choice| choice.allows_kernel()) =>
            {
                observer.note(Note::LoopGetsAddresses {}.into());
                self.give_loop_addresses(observer)
                    .map_err(|next| Failure { message: format!("{}; {}", why.message, next.message), ..next })?;
                setup::prepare(&mut self.agents, spec, self.clock, round_trip_ns, observer)
            }
            ready => ready,
        }
    }

    fn give_loop_addresses(&mut self, observer: &mut dyn Observer) -> Result<()> {
        // First, so that a refusal leaves the agents as they are.
        self.testbed.check_addressable()?;
        self.agents.hang_up();
        self.testbed.give_addresses()?;
        (self.agents, self.sides) = self.testbed.connect(observer)?;
        Ok(())
    }

    /// Fails if `result` did, or if something has happened after which no more trials can run.
    pub fn check(&self, result: &TrialResult) -> Result<()> {
        self.agents.broken.clone().or_else(|| result.failure()).map_or_else(|| self.testbed.check(), Err)
    }
}
