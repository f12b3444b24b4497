//! Two servers that run the real stints on virtual time, over a path that a script can cut.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use wirepace_core::findings::Error;
use wirepace_core::host::HostRecord;
use wirepace_core::measure::incident::IntervalIncidents;
use wirepace_core::measure::ledger::Lost;
use wirepace_core::measure::tally::Tally;
use wirepace_core::packet::frame::Encapsulation;
use wirepace_core::results::outcome::{Drained, Sent};
use wirepace_core::results::record::FlowStart;
use wirepace_core::results::result::{ClockBasis, EndSetup};
use wirepace_core::time::{ClockMap, MILLISECOND, Mono, SECOND};
use wirepace_core::trial::{Direction, FlowSettings, FlowSpec, Limit, Mode, Pattern};
use wirepace_core::{Failure, Result};
use wirepace_datapath::lock;

use crate::agent::stint::{Flow, FlowFacts, Stint};
use crate::control::message::{Event, HostTotals, Ticket};
use crate::control::stint::{Collect, Entrust, WhoseClock};
use crate::coordinator::soak::collector::Answer;
use crate::coordinator::soak::preparation::{FlowSetup, Purpose};
use crate::coordinator::soak::servers::{Role, Servers};
use crate::coordinator::soak::threads::{Flags, FlowObserver};

/// The wall clock when the simulation starts.
pub const EPOCH_NS: i64 = 1_800_000_000 * SECOND;
/// One packet is sent in each tick, which makes 100 a second.
const TICK_NS: i64 = 10 * MILLISECOND;
const NAMES: [&str; 2] = ["a.example.org", "b.example.org"];
const ROLES: [Role; 2] = [Role::Sender, Role::Receiver];

#[derive(Clone, Copy)]
pub enum Fault {
    PathDown,
    PathUp,
    /// Between the coordinator and a server.
    ControlDown(Role),
    ControlUp(Role),
    /// The server forgets its stints.
    Restart(Role),
    StepWallClock(Role, i64),
    UserStops,
}

/// What the two ends of one stint share.
#[derive(Default)]
struct Path {
    /// When probes last passed.
    contact: Mono,
    arrived: u64,
    last_arrival: Mono,
    wall_steps_ns: [Vec<i64>; 2],
    running_ends: usize,
}

struct SimulatedFlow {
    role: Role,
    path: Arc<Mutex<Path>>,
    started: Mono,
    /// At the sender: how many it has sent, and will.
    sent: u64,
    limit: u64,
    /// At the receiver: the time and the packets that its intervals cover, and the order to drain.
    reported: (Mono, u64),
    drain: Option<Option<Sent>>,
    is_finished: bool,
}

fn wall_clock() -> ClockMap {
    ClockMap::fixed(EPOCH_NS)
}

impl SimulatedFlow {
    fn send(&mut self, now: Mono, events: &mut Vec<Event>) {
        if self.sent >= self.limit {
            self.is_finished = true;
            let span_ns = (self.sent as i64 - 1) * TICK_NS;
            let sent = Sent { packets: self.sent, span_ns, scheduled_ns: span_ns, ..Sent::default() };
            return events.push(Event::SenderFinished { leg: 0, sent });
        }
        self.sent += 1;
        let mut path = lock(&self.path);
        if path.contact == now {
            path.arrived += 1;
            path.last_arrival = now;
        }
    }

    fn receive(&mut self, now: Mono, events: &mut Vec<Event>) {
        let (since, before) = self.reported;
        if now - since < SECOND && self.drain.is_none() {
            return;
        }
        let path = lock(&self.path);
        let mut tally = Box::new(Tally::of_loss(self.drain.flatten().map_or(0, |sent| sent.packets - path.arrived)));
        tally.counts.received = path.arrived - before;
        tally.counts.last_arrival = (path.arrived > before).then(|| wall_clock().stamp(path.last_arrival));
        let incidents = IntervalIncidents { began: wall_clock().stamp(since), incidents: Vec::new() };
        events.push(Event::Interval {
            leg: 0,
            range_ns: [since - self.started, now - self.started],
            tally,
            losses: Vec::new(),
            incidents,
        });
        self.reported = (now, path.arrived);
        if self.drain.is_some() {
            self.is_finished = true;
            events.push(Event::Drained { leg: 0, drained: Drained::new(0, ClockBasis::UNKNOWN) });
        }
    }
}

impl Flow for SimulatedFlow {
    fn start(&mut self, _: Mono) -> Result<()> {
        lock(&self.path).running_ends += 1;
        Ok(())
    }

    fn tick(&mut self, now: Mono, events: &mut Vec<Event>) -> Result<()> {
        match self.role {
            _ if self.is_finished => {}
            Role::Sender => self.send(now, events),
            Role::Receiver => self.receive(now, events),
        }
        Ok(())
    }

    fn stop(&mut self) {
        self.limit = self.sent;
    }

    fn drain(&mut self, _: usize, sent: Option<Sent>) -> Result<()> {
        self.drain = Some(sent);
        Ok(())
    }

    fn unanswered_ns(&self, now: Mono) -> i64 {
        now - lock(&self.path).contact
    }

    fn unheard_ns(&self, now: Mono) -> i64 {
        self.unanswered_ns(now)
    }

    fn round_trip_ns(&self) -> i64 {
        0
    }

    fn is_server_stopping(&self) -> bool {
        false
    }

    fn sender_clock(&self) -> ClockMap {
        wall_clock()
    }

    fn take_clock_steps(&mut self) -> Vec<(WhoseClock, i64)> {
        lock(&self.path).wall_steps_ns[self.role as usize].drain(..).map(|ns| (WhoseClock::Wall, ns)).collect()
    }

    fn running_drops(&self) -> Option<Lost> {
        Some(Lost::default())
    }

    fn basis(&mut self, _: Mono) -> ClockBasis {
        ClockBasis::UNKNOWN
    }

    fn finish(self: Box<Self>, _: &mut Vec<Event>) -> (Result<HostTotals>, Option<HostRecord>) {
        (Ok(HostTotals::default()), None)
    }
}

impl Drop for SimulatedFlow {
    fn drop(&mut self) {
        lock(&self.path).running_ends -= 1;
    }
}

pub struct Simulation {
    pub now: Mono,
    /// Each fault with its second, in order.
    script: VecDeque<(i64, Fault)>,
    pub flags: Arc<Flags>,
    pub stints: [HashMap<Ticket, Stint>; 2],
    /// Of the latest stint.
    path: Arc<Mutex<Path>>,
    is_path_up: bool,
    is_control_up: [bool; 2],
    armed: Option<FlowSetup>,
}

impl Simulation {
    pub fn new(script: &[(i64, Fault)]) -> Self {
        let (now, flags, stints, path, armed) = Default::default();
        let script = script.iter().copied().collect();
        let mut simulation =
            Self { now, script, flags, stints, path, is_path_up: true, is_control_up: [true; 2], armed };
        simulation.inject_faults();
        simulation
    }

    fn inject_faults(&mut self) {
        while let Some((_, fault)) = self.script.pop_front_if(|(second, _)| Mono(*second * SECOND) < self.now) {
            match fault {
                Fault::PathDown => self.is_path_up = false,
                Fault::PathUp => self.is_path_up = true,
                Fault::ControlDown(role) => self.is_control_up[role as usize] = false,
                Fault::ControlUp(role) => self.is_control_up[role as usize] = true,
                Fault::Restart(role) => self.stints[role as usize].clear(),
                Fault::StepWallClock(role, ns) => lock(&self.path).wall_steps_ns[role as usize].push(ns),
                Fault::UserStops => self.flags.stop.store(true, Ordering::Relaxed),
            }
        }
    }

    fn tick(&mut self) {
        self.now = self.now + TICK_NS;
        self.inject_faults();
        if self.is_path_up && lock(&self.path).running_ends == 2 {
            lock(&self.path).contact = self.now;
        }
        self.stints.iter_mut().flat_map(HashMap::values_mut).for_each(|stint| stint.tick(self.now));
    }

    fn reach(&self, role: Role) -> Result<()> {
        let (address, host) = (NAMES[role as usize].into(), NAMES[role as usize].into());
        let is_up = self.is_control_up[role as usize];
        if is_up { Ok(()) } else { Err(Failure::of(Error::NoServerListening { address, host })) }
    }
}

impl Servers for &mut Simulation {
    fn wall_ns(&self) -> i64 {
        wall_clock().stamp(self.now).0
    }

    fn sleep(&mut self, ns: i64) {
        let until = self.now + ns;
        while self.now < until {
            self.tick();
        }
    }

    fn name(&self, role: Role) -> &str {
        NAMES[role as usize]
    }

    fn armed(&self) -> Option<FlowSetup> {
        self.armed.clone()
    }

    fn prepare(&mut self, _: Purpose<'_>, [duration_ns, _]: [i64; 2], _: &mut FlowObserver<'_>) -> Result<FlowSetup> {
        ROLES.into_iter().try_for_each(|role| self.reach(role))?;
        if !self.is_path_up {
            return Err(Failure::of(Error::UdpBlocked { listener: "the receiver".into(), port: 7230 }));
        }
        let (pattern, limit) = (Pattern::Paced { gap_ns: TICK_NS as f64 }, Limit::TimeNs(duration_ns));
        let spec = FlowSpec::new(Direction::Forward, 1000, pattern, limit, FlowSettings::default());
        let (encapsulation, end) = (Encapsulation::default(), EndSetup::new(Mode::Native, "port".into(), None));
        let start = FlowStart {
            spec: FlowSpec { name: "one".into(), ..spec },
            frame_bytes: encapsulation.frame_bytes(1000),
            wire_bits: encapsulation.wire_bits(1000),
            sender: end.clone(),
            receiver: Some(end),
            local_ports: Vec::new(),
        };
        Ok(self.armed.insert(FlowSetup { start, encapsulation, warnings: Vec::new() }).clone())
    }

    fn entrust(&mut self, order: &Entrust, _: &mut FlowObserver<'_>) -> Result<()> {
        let FlowStart { spec, wire_bits, .. } = self.armed.take().unwrap().start;
        self.path = Arc::new(Mutex::new(Path { contact: self.now, ..Path::default() }));
        for role in ROLES {
            let flow = SimulatedFlow {
                role,
                path: self.path.clone(),
                started: self.now,
                sent: 0,
                limit: (spec.duration_ns().unwrap() / TICK_NS) as u64,
                reported: (self.now, 0),
                drain: None,
                is_finished: false,
            };
            let facts = FlowFacts { spec: spec.clone(), wire_bits, subflows: 1, is_sent_here: role == Role::Sender };
            let stint = Stint::start(Box::new(flow), facts, order, self.now)?;
            self.stints[role as usize].insert(order.ticket, stint);
        }
        Ok(())
    }

    fn ask(&mut self, role: Role, request: Collect, _: &mut FlowObserver<'_>) -> Answer {
        let now = self.now;
        match (self.reach(role), self.stints[role as usize].get_mut(&request.ticket)) {
            (Err(why), _) => Answer::Unreachable(why),
            (Ok(()), None) => Answer::Unknown,
            (Ok(()), Some(stint)) => Answer::Collected(Box::new(stint.collect(&request, now))),
        }
    }

    fn is_connected(&self, role: Role) -> bool {
        self.reach(role).is_ok()
    }

    fn offset_ns(&self, _: Role) -> i64 {
        0
    }

    fn hang_up(&mut self) {
        self.armed = None;
    }
}
