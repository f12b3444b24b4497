//! Two servers with the real meter, journal and outbox, over a path and control connections that a script can cut.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use wirepace_core::Failure;
use wirepace_core::findings::Error;
use wirepace_core::measure::event::SteppedClock;
use wirepace_core::measure::ledger::{Evidence, History};
use wirepace_core::measure::meter::{Meter, Packet};
use wirepace_core::measure::tally::IntervalReport;
use wirepace_core::packet::frame::Encapsulation;
use wirepace_core::results::journal::Journal;
use wirepace_core::results::outcome::{Drained, Sent};
use wirepace_core::results::record::FlowStart;
use wirepace_core::results::result::{ClockBasis, EndSetup};
use wirepace_core::time::{MILLISECOND, Mono, SECOND, Stamp};
use wirepace_core::trial::{Direction, FlowSettings, FlowSpec, Limit, Mode, Pattern};
use wirepace_datapath::lock;

use crate::agent::outbox::Outbox;
use crate::control::Patience;
use crate::control::message::{ClockStep, Event, HostTotals, Request, Start};
use crate::coordinator::agents::Agents;
use crate::coordinator::links::{End, Links, Redial};

/// The wall clock when the simulation starts.
pub const EPOCH_NS: i64 = 1_800_000_000 * SECOND;
/// One packet is sent in each tick, which makes 100 a second.
const TICK_NS: i64 = 10 * MILLISECOND;
const PATIENCE_NS: i64 = 8 * SECOND;

#[derive(Clone, Copy)]
pub enum Fault {
    PathDown,
    PathUp,
    /// Between the coordinator and a server. What is sent meanwhile is lost.
    ControlDown(End),
    ControlUp(End),
    /// The server forgets its load.
    Restart(End),
    StepWallClock(End, i64),
    UserStops,
}

fn stamp(time: Mono) -> Stamp {
    Stamp(EPOCH_NS + time.0)
}

pub fn flow_start(duration_ns: i64) -> FlowStart {
    let (pattern, limit) = (Pattern::Paced { gap_ns: TICK_NS as f64 }, Limit::TimeNs(duration_ns));
    let spec = FlowSpec::new(Direction::Forward, 1000, pattern, limit, FlowSettings::default());
    let (encapsulation, end) = (Encapsulation::default(), EndSetup::new(Mode::Native, "port".into(), None));
    let (frame_bytes, wire_bits) = (encapsulation.frame_bytes(1000), encapsulation.wire_bits(1000));
    FlowStart { spec, frame_bytes, wire_bits, sender: end.clone(), receiver: Some(end), local_ports: Vec::new() }
}

/// One end of a load. The near one sends.
struct Server {
    start: Start,
    began: Mono,
    ends: Mono,
    outbox: Outbox,
    sent: Sent,
    meter: Meter,
    journal: Journal,
    reported: Mono,
    history: History,
    paused: Option<Mono>,
    totals: HostTotals,
    steps: Vec<ClockStep>,
    is_done: bool,
    is_finished: bool,
}

impl Server {
    fn new(start: Start, now: Mono) -> Self {
        let ends = start.persistence.load_ends(now);
        let FlowStart { spec, wire_bits, .. } = flow_start(ends - now);
        let mut meter = Meter::new(SECOND, 4096);
        meter.expect(&spec);
        let (mut journal, mut outbox) = (Journal::new(spec, wire_bits, SECOND), Outbox::new(1));
        journal.unattended = start.persistence.unattended();
        outbox.keeps_stored_entries = journal.unattended.is_some();
        Self {
            start,
            began: now,
            ends,
            outbox,
            sent: Sent::default(),
            meter,
            journal,
            reported: now,
            history: History::default(),
            paused: None,
            totals: HostTotals::default(),
            steps: Vec::new(),
            is_done: false,
            is_finished: false,
        }
    }

    /// Returns the number of the packet that it sends, if any.
    fn send(&mut self, answered: Mono, now: Mono) -> Option<u64> {
        let is_over = now > self.ends;
        let is_paused = now - answered > PATIENCE_NS && !is_over;
        if let Some(since) = self.paused.take_if(|_| !is_paused) {
            self.history.add(Evidence::Paused([since, now].map(stamp)));
            self.sent.paused_ns += now - since;
        }
        if is_over && !std::mem::replace(&mut self.is_done, true) {
            let span_ns = (self.sent.packets as i64 - 1) * TICK_NS;
            self.totals.sent_until = Some(stamp(now));
            self.outbox
                .add(Event::SenderFinished { leg: 0, sent: Sent { span_ns, scheduled_ns: span_ns, ..self.sent } });
        }
        self.paused = self.paused.or(is_paused.then_some(now));
        (!is_over && !is_paused).then(|| {
            self.sent.packets += 1;
            self.sent.packets - 1
        })
    }

    fn report_interval(&mut self, now: Mono) {
        let since = std::mem::replace(&mut self.reported, now);
        self.meter.book_overdue(stamp(now), &mut ());
        let mut block = self.meter.swap(Box::default());
        block.began = stamp(since);
        let (range_ns, incidents) = ([since - self.began, now - self.began], block.take_incidents());
        let report = IntervalReport { range_ns, incidents, tally: block.take() };
        let entries = self.journal.add(report, self.is_done || self.outbox.room().has_room_for_entries);
        self.outbox.add(Event::Entries(entries.into_iter().map(|entry| (0, entry)).collect()));
    }

    fn drain(&mut self, sent: Option<Sent>, now: Mono) {
        if std::mem::replace(&mut self.is_done, true) {
            return;
        }
        self.meter.finish(sent.map_or(self.meter.next_sequence(), |sent| sent.packets), &mut ());
        self.report_interval(now);
        let mut drained =
            Drained { gave_up: sent.is_none().then(|| stamp(now)), ..Drained::new(0, ClockBasis::UNKNOWN) };
        drained.port.is_counted = true;
        self.outbox.add(Event::Total { leg: 0, tally: Box::new(self.journal.total().clone()), basis: drained.basis });
        self.outbox.add(Event::Drained { leg: 0, drained });
    }

    fn finish(&mut self) {
        if !std::mem::replace(&mut self.is_finished, true) {
            let histories = vec![(0, self.history.clone())];
            self.outbox.add(Event::Finished(Box::new(HostTotals { histories, ..self.totals.clone() })));
        }
    }
}

#[derive(Default)]
struct Control {
    is_open: bool,
    /// The connection fails once the path has been down, even if that comes back.
    down_since: Option<Mono>,
    is_down: bool,
    inbox: VecDeque<Event>,
}

#[derive(Default)]
pub struct World {
    pub now: Mono,
    /// Each fault with its second, in order.
    script: VecDeque<(i64, Fault)>,
    pub is_path_down: bool,
    /// When probes last passed.
    contact: Mono,
    servers: [Option<Server>; 2],
    controls: [Control; 2],
    pub resumptions: usize,
}

#[derive(Clone)]
pub struct Simulation {
    pub world: Arc<Mutex<World>>,
    pub user_has_stopped: Arc<AtomicBool>,
}

impl Simulation {
    pub fn new(script: &[(i64, Fault)]) -> Self {
        let world = World { script: script.iter().copied().collect(), ..World::default() };
        let simulation = Self { world: Arc::new(Mutex::new(world)), user_has_stopped: Arc::default() };
        simulation.inject_faults();
        simulation
    }

    pub fn is_in_reach(&self, end: End) -> bool {
        !lock(&self.world).controls[end as usize].is_down
    }

    pub fn agents(&self, is_connected: bool) -> Agents {
        for control in &mut lock(&self.world).controls {
            *control = Control { is_open: is_connected, is_down: control.is_down, ..Control::default() };
        }
        Agents::new(self.clone(), ["a.example.org", "b.example.org"].map(|name| Some(name.into())))
    }

    fn inject_faults(&self) {
        let world = &mut *lock(&self.world);
        while let Some((_, fault)) = world.script.pop_front_if(|(second, _)| Mono(*second * SECOND) < world.now) {
            match fault {
                Fault::PathDown | Fault::PathUp => world.is_path_down = matches!(fault, Fault::PathDown),
                Fault::ControlDown(end) => {
                    let control = &mut world.controls[end as usize];
                    (control.is_down, control.down_since) = (true, Some(world.now));
                }
                Fault::ControlUp(end) => world.controls[end as usize].is_down = false,
                Fault::Restart(end) => {
                    world.servers[end as usize] = None;
                    world.controls[end as usize].down_since = Some(world.now + -PATIENCE_NS);
                }
                Fault::StepWallClock(end, step_ns) => {
                    let server = world.servers[end as usize].as_mut().unwrap();
                    server.steps.push(ClockStep { whose: SteppedClock::Wall, at: stamp(world.now), step_ns });
                    server.outbox.add(Event::ClockSteps(server.steps.clone()));
                }
                Fault::UserStops => self.user_has_stopped.store(true, Ordering::Relaxed),
            }
        }
    }

    pub fn tick(&self) {
        lock(&self.world).now.0 += TICK_NS;
        self.inject_faults();
        let World { now, contact, servers: [sender, receiver], controls, is_path_down, .. } = &mut *lock(&self.world);
        if !*is_path_down && receiver.is_some() {
            *contact = *now;
        }
        let sequence = sender.as_mut().and_then(|sender| sender.send(*contact, *now)).filter(|_| contact == now);
        if let Some(receiver) = receiver.as_mut().filter(|receiver| !receiver.is_done) {
            let packet =
                |sequence| Packet { sequence, sent: stamp(*now), arrived: stamp(*now), intact: true, marks: None };
            sequence.inspect(|sequence| assert!(receiver.meter.record(&packet(*sequence), &mut ())));
            if *now - receiver.reported >= SECOND {
                receiver.report_interval(*now);
            }
        }
        for (server, control) in [sender, receiver].into_iter().zip(controls) {
            let Some(server) = server else { continue };
            if server.journal.unattended.is_some() && *now - server.ends > 3 * SECOND {
                server.drain(None, *now);
                server.finish();
            }
            let events = server.outbox.take_unsent();
            control.inbox.extend(events.into_iter().filter(|_| control.is_open && control.down_since.is_none()));
        }
    }
}

impl Links for Simulation {
    fn now(&self) -> Mono {
        lock(&self.world).now
    }

    fn wall_ns(&self) -> i64 {
        stamp(self.now()).0
    }

    fn is_open(&self, end: End) -> bool {
        lock(&self.world).controls[end as usize].is_open
    }

    fn send(&mut self, end: End, request: Request) {
        let World { now, servers, controls, resumptions, .. } = &mut *lock(&self.world);
        let (server, control, now) = (&mut servers[end as usize], &mut controls[end as usize], *now);
        let clock = |asked_ns| Event::Clock { asked_ns, now: stamp(now) };
        match (request, server.as_mut()) {
            _ if control.down_since.is_some() => {}
            (Request::StartLoad(start), _) => *server = Some(Server::new(start, now)),
            (Request::Resume { ticket, position }, Some(server)) if ticket == server.start.ticket => {
                *resumptions += 1;
                server.outbox.resume(position).unwrap();
                control.inbox.push_back(clock(position.asked_ns));
            }
            (Request::Resume { .. }, _) | (_, None) => {
                control.inbox.push_back(Event::Aborted(Failure::of(Error::ServerRestarted {})))
            }
            (Request::Acknowledge(position), Some(server)) => {
                server.outbox.acknowledge(position);
                control.inbox.push_back(clock(position.asked_ns));
            }
            (Request::Stop, Some(server)) if end == End::Near && !server.is_done => {
                (server.ends, server.totals.was_stopped) = (now, true)
            }
            (Request::Drain { sent, .. }, Some(server)) => server.drain(sent, now),
            (Request::Finish, Some(server)) => server.finish(),
            (Request::Release, _) => control.inbox.push_back(Event::Done),
            _ => {}
        }
    }

    fn receive(&mut self, _: Mono) -> Option<(End, Event)> {
        for end in End::BOTH {
            let World { now, controls, .. } = &mut *lock(&self.world);
            let control = &mut controls[end as usize];
            if let Some(event) = control.inbox.pop_front() {
                return Some((end, event));
            }
            if control.is_open && control.down_since.is_some_and(|since| *now - since >= PATIENCE_NS) {
                control.is_open = false;
                return Some((
                    end,
                    Event::Aborted(Failure::of(Error::ConnectionLost { cause: "nothing was heard".into() })),
                ));
            }
        }
        self.tick();
        assert!(self.now() < Mono(86_400 * SECOND), "the coordinator waits for ever");
        None
    }

    fn set_patience(&mut self, _: Patience) {}

    fn can_redial(&self, end: End) -> bool {
        !self.is_open(end)
    }

    fn redial(&mut self, end: End) -> Redial {
        match &mut lock(&self.world).controls[end as usize] {
            Control { is_open: true, .. } => Redial::Pending,
            Control { is_down: true, .. } => {
                Redial::Failed(Failure::of(Error::ConnectionLost { cause: "out of reach".into() }))
            }
            control => {
                *control = Control { is_open: true, ..Control::default() };
                Redial::Connected
            }
        }
    }

    fn hang_up(&mut self) {}
}
