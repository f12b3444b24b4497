//! Drives two agents through trials, and turns their accounts into records.

mod ends;
mod load;
pub mod looped;
mod remote;
mod setup;
pub mod soak;
mod tcp;
mod testbed;
mod warm_up;

use std::net::IpAddr;

use wirepace_core::packet::frame::Encapsulation;
use wirepace_core::results::record::{Record, TraceRow};
use wirepace_core::results::result::TrialResult;
use wirepace_core::results::verdict::Verdict;
use wirepace_core::spread::WarmUpHistory;
use wirepace_core::trial::{ClockChoice, Direction, Engine, PathFacts, TcpSpec, TrialSpec};
use wirepace_core::{Failure, Result};

use crate::agent::HostOptions;
use crate::control::key::Key;
use crate::control::message::{Event, Request, Side};
use ends::{End, Ends};
pub use remote::Remote;
use testbed::Testbed;

pub enum Target {
    Host {
        name: String,
        port: u16,
        key: Option<Key>,
        data_address: Option<IpAddr>,
    },
    Lab,
    Loop {
        out: String,
        input: String,
    },
    /// Two servers, of which the first is the near end.
    Between(Box<[Remote; 2]>),
}

/// Where records go as they happen.
pub trait Observer {
    fn record(&mut self, record: Record);
    /// Packets of flow number `flow` in the running trial.
    fn trace(&mut self, flow: usize, rows: &[TraceRow]);
    /// The same with the sub-flow's number. Each sub-flow has a sequence of its own.
    fn trace_subflow(&mut self, flow: usize, _subflow: usize, rows: &[TraceRow]) {
        self.trace(flow, rows);
    }
    /// Whether the user has asked to stop.
    fn is_interrupted(&self) -> bool;
}

pub struct Coordinator {
    // Before the testbed, which waits for the agents to let go.
    ends: Ends,
    testbed: Testbed,
    sides: [Side; 2],
    paths: [Option<PathFacts>; 2],
    clock: Option<ClockChoice>,
    trials: usize,
    warm_ups: WarmUpHistory,
}

impl Coordinator {
    pub fn open(
        target: Target,
        options: HostOptions,
        clock: Option<ClockChoice>,
        observer: &mut dyn Observer,
    ) -> Result<Self> {
        let mut testbed = Testbed::new(target, options);
        let (ends, sides) = testbed.connect(observer)?;
        Ok(Self { ends, testbed, sides, paths: [None, None], clock, trials: 0, warm_ups: WarmUpHistory::default() })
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

        self.ends.send(from, Request::Survey { top })?;
        let (largest_payload, round_trip_ns) = self.ends.reply(from, observer, |event| match event {
            Event::Surveyed { largest_payload, round_trip_ns } => Some((largest_payload.min(top), round_trip_ns)),
            _ => None,
        })?;
        let limited_by = if largest_payload == top {
            self.ends.at(end, format!("the MTU of {} is {}", narrowest.name, narrowest.mtu))
        } else {
            let text = format!(
                "a hop on the {direction} path has an MTU of {}",
                largest_payload + encapsulation.ip_overhead()
            );
            observer
                .record(Record::Note { text: format!("{text}, so the largest payload is {largest_payload} bytes") });
            text
        };
        let facts =
            PathFacts { encapsulation, largest_payload, limited_by, line_bps: sender.egress.speed_bps, round_trip_ns };
        Ok(self.paths[from as usize].insert(facts).clone())
    }

    /// Once the load has started there is always a result, and an `Err` means that it never did.
    pub fn run(&mut self, spec: &TrialSpec, observer: &mut dyn Observer) -> Result<TrialResult> {
        let ready = self.make_ready(spec, observer)?;
        self.trials += 1;
        Ok(load::run(&mut self.ends, self.trials - 1, ready, observer).1)
    }

    fn make_ready(&mut self, spec: &TrialSpec, observer: &mut dyn Observer) -> Result<setup::Ready> {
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

    fn round_trip_ns(&self) -> i64 {
        self.paths.iter().flatten().map(|path| path.round_trip_ns).max().unwrap_or(0)
    }

    pub fn run_tcp(&mut self, spec: &TcpSpec, observer: &mut dyn Observer) -> Result<TrialResult> {
        if self.testbed.is_direct() {
            self.give_loop_addresses(observer)?;
        }
        tcp::run(&mut self.ends, self.trials, spec, observer).inspect(|_| self.trials += 1)
    }

    /// After a trial that couldn't be set up: returns whether others can still be tried.
    pub fn recover(&mut self, observer: &mut dyn Observer) -> bool {
        self.ends.broken = None;
        self.ends.cancel(observer) && self.ends.broken.is_none()
    }

    fn prepare(&mut self, spec: &TrialSpec, observer: &mut dyn Observer) -> Result<setup::Ready> {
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
        match setup::prepare(&mut self.ends, spec, self.clock, round_trip_ns, observer) {
            Err(why)
                if self.testbed.is_direct()
                    && !observer.is_interrupted()
                    && choices().all(|choice| choice.allows_kernel()) =>
            {
                observer.record(Record::Note {
                    text: "AF_XDP alone won't do, so the ports get addresses for kernel sockets".into(),
                });
                self.give_loop_addresses(observer)
                    .map_err(|next| Failure { message: format!("{}; {}", why.message, next.message), ..next })?;
                setup::prepare(&mut self.ends, spec, self.clock, round_trip_ns, observer)
            }
            ready => ready,
        }
    }

    fn give_loop_addresses(&mut self, observer: &mut dyn Observer) -> Result<()> {
        // First, so that a refusal leaves the agents as they are.
        self.testbed.check_addressable()?;
        self.ends.hang_up();
        self.testbed.give_addresses()?;
        (self.ends, self.sides) = self.testbed.connect(observer)?;
        Ok(())
    }

    /// Fails if `result` did, or if something has happened after which no more trials can run.
    pub fn check(&self, result: &TrialResult) -> Result<()> {
        let failed = (result.verdict == Verdict::Failed).then(|| Failure::new(&result.reason));
        self.ends.broken.clone().or(failed).map_or(Ok(()), Err)
    }
}
