//! A trial from its first packet to its result, however it ends.

use wirepace_core::findings::Error;
use wirepace_core::measure::event::{self, EventKind, SteppedClock};
use wirepace_core::measure::incident::Incident;
use wirepace_core::measure::tally::Tally;
use wirepace_core::results::accumulator::{FlowAccumulator, Report};
use wirepace_core::results::journal::Entry;
use wirepace_core::results::record::{Checkpoint, Interval, Record};
use wirepace_core::results::result::{ClockBasis, TrialResult};
use wirepace_core::results::trial::TrialAccumulator;
use wirepace_core::results::verdict::Ending;
use wirepace_core::soak::log::OpenTrial;
use wirepace_core::time::{Mono, SECOND, Stamp, utc_of_ns};
use wirepace_core::trial::Pattern;
use wirepace_core::{Failure, Result};
use wirepace_datapath::random;

use super::agents::Agents;
use super::links::End;
use super::observer::Observer;
use super::session::{Session, State};
use super::setup::Ready;
use super::totals::Totals;
use crate::control::message::{ClockStep, Event, Persistence, Request, Start};

/// How long an agent that is out of reach is still dialled after the user has asked to stop.
const DIALLING_AFTER_STOP_NS: i64 = 4 * SECOND;

/// What an agent has been told on its present connection.
#[derive(Default)]
struct Told {
    stop: bool,
    drain: Vec<usize>,
    finish: bool,
    peer_is_cut_off: bool,
}

pub struct Load<'a> {
    agents: &'a mut Agents,
    trial: usize,
    ready: Ready,
    start: Start,
    /// When the load is due to end, or for a soak its plan.
    ends: Mono,
    pub sessions: [Session; 2],
    told: [Told; 2],
    is_stopping: [bool; 2],
    flows: Vec<FlowAccumulator>,
    totals: Totals,
    /// How many steps of its wall clock, and of the sender's, each end has had recorded.
    clock_steps: [[usize; 2]; 2],
    ending: Ending,
    interrupted: Option<Mono>,
    /// The first thing that cut the trial short, other than the user.
    pub cause: Option<(End, Failure)>,
}

/// Runs a trial whose agents are armed, and gives the observer its records.
pub fn run(
    agents: &mut Agents,
    trial: usize,
    ready: Ready,
    persistence: Persistence,
    observer: &mut dyn Observer,
) -> Result<(TrialAccumulator, TrialResult)> {
    observer.record(Record::Start { trial, utc: utc_of_ns(agents.wall_ns()), flows: ready.starts() });
    let ends = persistence.load_ends(agents.now());
    let mut load = Load::new(agents, trial, ready, Start { ticket: random()?, persistence }, ends);
    load.begin();
    let accumulator = load.follow(observer);
    agents.set_patience(agents.patience);

    let mut result = accumulator.result();
    agents.complete(&mut result);
    for flow in &accumulator.flows {
        observer.record(Record::Histograms {
            trial,
            flow: flow.spec.name.clone(),
            histograms: Box::new(flow.histograms()),
        });
    }
    observer.record(Record::Result { trial, result: result.clone() });
    Ok((accumulator, result))
}

impl<'a> Load<'a> {
    pub fn new(agents: &'a mut Agents, trial: usize, ready: Ready, start: Start, ends: Mono) -> Self {
        let mut flows: Vec<_> = ready.starts().iter().map(FlowAccumulator::of_start).collect();
        for requests in ready.legs.iter().filter(|leg| leg.spec.pattern == Pattern::Request) {
            flows[requests.flow].responder = Some(requests.receiver.clone());
        }
        Self {
            agents,
            trial,
            totals: Totals::new(ready.legs.len()),
            ready,
            start,
            ends,
            sessions: End::BOTH.map(|end| Session::new(end, start)),
            told: End::BOTH.map(|_| Told::default()),
            is_stopping: [false; 2],
            flows,
            clock_steps: [[0; 2]; 2],
            ending: Ending::Completed,
            interrupted: None,
            cause: None,
        }
    }

    pub fn begin(&mut self) {
        // The receivers are mostly at the far end, and should be told first.
        [End::Far, End::Near].into_iter().for_each(|end| self.tell(end, Request::StartLoad(self.start)));
    }

    /// Takes up a soak's trial from its records, in place of `begin`. The agents are yet to be dialled.
    pub fn resume(&mut self, open: &OpenTrial) {
        self.flows = vec![open.flow.clone()];
        self.sessions[End::Far as usize].read = open.entries;
        for end in End::BOTH {
            let host = self.agents.name(end).unwrap_or_default();
            self.clock_steps[end as usize] = CLOCKS.map(|clock| open.recorded_steps(host, clock));
            self.sessions[end as usize].break_off(Failure::of(Error::AgentGone {}), self.agents.now());
        }
    }

    /// Returns when both agents have given their totals, or never will.
    pub fn follow(&mut self, observer: &mut dyn Observer) -> TrialAccumulator {
        while !End::BOTH.into_iter().all(|end| self.has_finished(end)) {
            self.step(observer);
        }
        if self.totals.was_stopped() {
            self.cut_short(Ending::Interrupted);
        }
        for flow in 0..self.flows.len() {
            self.totals.report(&self.ready, flow, &mut self.flows[flow]);
            self.book_unseen_packets(flow, observer);
        }
        let trial = TrialAccumulator::new(std::mem::take(&mut self.flows), self.ending.clone());
        self.totals.with_counters(&self.ready, trial)
    }

    fn has_finished(&self, end: End) -> bool {
        self.totals.hosts[end as usize].is_some() || self.sessions[end as usize].is_over()
    }

    fn tell(&mut self, end: End, request: Request) {
        // A link that has closed shows when it is next read.
        let _ = self.agents.send(end, request);
    }

    fn sender_is_done(&self, leg: usize) -> bool {
        self.totals.legs[leg].sent.is_some() || self.has_finished(self.ready.legs[leg].from())
    }

    fn receiver_is_done(&self, leg: usize) -> bool {
        self.totals.legs[leg].drained.is_some() || self.has_finished(self.ready.legs[leg].to())
    }

    /// The numbers of all legs but the replies.
    fn own_legs(&self) -> std::ops::Range<usize> {
        0..self.ready.legs.iter().filter(|leg| !leg.is_reply()).count()
    }

    fn cut_short(&mut self, ending: Ending) {
        if self.ending == Ending::Completed || self.ending == Ending::Interrupted && ending != Ending::Completed {
            self.ending = ending;
        }
    }

    fn fail(&mut self, end: End, failure: Failure, ending: impl FnOnce(&Failure) -> Ending) {
        let failure = self.agents.fail(end, failure);
        self.cut_short(ending(&failure));
        self.cause.get_or_insert((end, failure));
    }

    fn step(&mut self, observer: &mut dyn Observer) {
        if observer.is_interrupted() {
            self.interrupted.get_or_insert(self.agents.now());
            if self.own_legs().any(|leg| !self.sender_is_done(leg)) {
                self.cut_short(Ending::Interrupted);
            }
        }
        let latest = self.interrupted.map_or(Mono::NEVER, |at| at + DIALLING_AFTER_STOP_NS);
        for end in End::BOTH {
            if let Some(why) = self.sessions[end as usize].redial(self.agents, latest, self.ends, observer) {
                self.fail(end, why, Ending::broken_by);
            }
            if self.sessions[end as usize].is_attached() && !self.has_finished(end) {
                self.sessions[end as usize].acknowledge_if_due(self.agents, observer);
                self.give_orders(end);
            }
        }
        if let Some((end, event)) = self.agents.next(Mono::NEVER, observer) {
            self.take_in(end, event, observer);
        }
    }

    /// Each order follows from the state of the trial, so a new connection gets again whatever the old one lost.
    fn give_orders(&mut self, end: End) {
        let mut told = std::mem::take(&mut self.told[end as usize]);
        let peer_is_cut_off = matches!(self.sessions[end.other() as usize].state, State::Broken { .. });
        if std::mem::replace(&mut told.peer_is_cut_off, peer_is_cut_off) != peer_is_cut_off {
            self.tell(end, Request::PeerIsCutOff(peer_is_cut_off));
        }
        if self.ending != Ending::Completed && !std::mem::replace(&mut told.stop, true) {
            self.tell(end, Request::Stop);
        }
        for own in self.own_legs() {
            let measured = self.ready.measured_leg(own);
            // A responder goes on until the last reply is in.
            for (leg, is_due) in [(measured, self.sender_is_done(own)), (own, self.receiver_is_done(measured))] {
                if is_due && self.ready.legs[leg].to() == end && !told.drain.contains(&leg) {
                    told.drain.push(leg);
                    self.tell(end, Request::Drain { leg, sent: self.totals.legs[own].sent });
                }
            }
        }
        let is_drained = (0..self.ready.legs.len()).all(|leg| self.sender_is_done(leg) && self.receiver_is_done(leg));
        if is_drained && !std::mem::replace(&mut told.finish, true) {
            self.tell(end, Request::Finish);
        }
        self.told[end as usize] = told;
    }

    fn take_in(&mut self, end: End, event: Event, observer: &mut dyn Observer) {
        let sends = |leg: usize| self.ready.legs.get(leg).is_some_and(|leg| leg.from() == end);
        let receives = |leg: usize| self.ready.legs.get(leg).is_some_and(|leg| leg.to() == end);
        match event {
            Event::Entries(entries) => {
                let count = entries.len();
                entries.into_iter().for_each(|(leg, entry)| self.take_entry(end, leg, entry, observer));
                self.sessions[end as usize].count_entries(count);
            }
            Event::Total { leg, tally, basis } => self.take_total(end, leg, *tally, basis, observer),
            Event::ClockSteps(steps) => self.take_clock_steps(end, &steps, observer),
            Event::Progress { leg, sent } if sends(leg) => self.totals.legs[leg].sent_so_far = sent,
            Event::SenderFinished { leg, sent } if sends(leg) => self.totals.legs[leg].sent = Some(sent),
            Event::Drained { leg, drained } if receives(leg) => self.totals.legs[leg].drained = Some(drained),
            Event::Finished(totals) => self.totals.hosts[end as usize] = Some(*totals),
            Event::Clock { asked_ns, now } => {
                if self.sessions[end as usize].take_clock(asked_ns, now, self.agents.wall_ns(), observer) {
                    self.told[end as usize] = Told::default();
                }
            }
            Event::Stopping => {
                self.is_stopping[end as usize] = true;
                self.fail(end, Failure::of(Error::ServerStopped {}), |_| Ending::Interrupted);
            }
            Event::Error(failure) => self.fail(end, failure, Ending::broken_by),
            Event::Aborted(failure) => self.take_abort(end, failure),
            // Of a leg that is not this end's.
            Event::Progress { .. } | Event::SenderFinished { .. } | Event::Drained { .. } => {}
            // `Agents` takes these.
            Event::Notice(_) | Event::Observed(_) => {}
            // Late answers from the set-up, and those of other kinds of trial.
            Event::Hello { .. }
            | Event::Met(_)
            | Event::Surveyed { .. }
            | Event::Connected(_)
            | Event::Prepared(_)
            | Event::CheckSent { .. }
            | Event::Checked { .. }
            | Event::Done
            | Event::StreamSample { .. }
            | Event::Probes(_)
            | Event::Reached(_)
            | Event::CalledFrom(_)
            | Event::Routes(_) => {}
        }
    }

    /// The agent has given the trial up, or its connection has closed.
    fn take_abort(&mut self, end: End, failure: Failure) {
        if self.has_finished(end) {
            return drop(self.agents.fail(end, failure));
        }
        let may_come_back = !matches!(self.start.persistence, Persistence::None) && !self.is_stopping[end as usize];
        let session = &mut self.sessions[end as usize];
        if may_come_back && self.agents.can_redial(end) {
            return session.break_off(failure, self.agents.now());
        }
        let failure = match std::mem::replace(&mut session.state, State::Gone) {
            // A server forgets any other load when its connection closes, so the break is the cause.
            State::Broken { why, .. } if self.start.persistence.unattended().is_none() => why,
            _ => failure,
        };
        self.fail(end, failure, Ending::broken_by);
    }

    /// The flow whose measurements are this leg's arrivals at this end.
    fn flow_measured_by(&self, end: End, leg: usize) -> Option<usize> {
        let measured =
            self.ready.legs.get(leg).filter(|found| found.to() == end && self.ready.measured_leg(leg) == leg);
        measured.map(|leg| leg.flow)
    }

    /// Only a soak stores its events and totals, since only a soak can be resumed from its file.
    fn store(&self, record: impl FnOnce() -> Record, observer: &mut dyn Observer) {
        if self.start.persistence.unattended().is_some() {
            observer.record(record());
        }
    }

    fn take_entry(&mut self, end: End, leg: usize, entry: Entry, observer: &mut dyn Observer) {
        let Some(flow) = self.flow_measured_by(end, leg) else { return };
        let clock_offset_ns = self.sessions[end as usize].offset_ns;
        let (kind, incident, summarises) = match entry {
            Entry::Interval(mut interval) => {
                (interval.trial, interval.flow) = (self.trial, self.flows[flow].spec.name.clone());
                interval.utc_ns = interval.utc_ns.map(|ns| ns.saturating_add(clock_offset_ns));
                interval.clock_offset_ns = clock_offset_ns;
                self.flows[flow].add(Report::Interval(&interval));
                return observer.record(Record::Interval(interval));
            }
            Entry::Trace(rows) => {
                let subflow = self.ready.legs_of(flow).into_iter().position(|own| own == leg).unwrap_or(0);
                return observer.trace_subflow(flow, subflow, &rows);
            }
            Entry::Incident(kind, incident) => (kind, incident, None),
            Entry::Summary(kind, summary) => (kind, summary, Some(summary.count)),
        };
        self.flows[flow].add(Report::Incident(kind, incident));
        let event =
            || event::Event { summarises, ..event::Event::of_incident(&self.flows[flow].spec.name, kind, &incident) };
        self.store(|| Record::Event(event().shifted(clock_offset_ns)), observer);
    }

    fn take_total(&mut self, end: End, leg: usize, tally: Tally, basis: ClockBasis, observer: &mut dyn Observer) {
        let Some(flow) = self.flow_measured_by(end, leg) else { return };
        self.flows[flow].add(Report::Total(&tally, basis));
        let flow = self.flows[flow].spec.name.clone();
        self.store(|| Record::Checkpoint(Box::new(Checkpoint { flow, tally, basis })), observer);
    }

    /// An agent gives all of its steps each time.
    fn take_clock_steps(&mut self, end: End, steps: &[ClockStep], observer: &mut dyn Observer) {
        let (host, offset_ns) = (self.agents.name(end).unwrap_or_default(), self.sessions[end as usize].offset_ns);
        for (place, clock) in CLOCKS.into_iter().enumerate() {
            let known = self.clock_steps[end as usize][place];
            for step in steps.iter().filter(|step| step.whose == clock).skip(known) {
                self.clock_steps[end as usize][place] += 1;
                let event = event::Event::clock_step(&self.flows[0].spec.name, step.at.0, step.step_ns, host, clock);
                self.store(|| Record::Event(event.shifted(offset_ns)), observer);
            }
        }
    }

    /// A receiver that never had the sender's totals can't know of the packets after the last that came.
    fn book_unseen_packets(&mut self, number: usize, observer: &mut dyn Observer) {
        let flow = &self.flows[number];
        let packets = flow.sent.packets.saturating_sub(flow.tally.counts.accounted());
        let Some(gave_up) = flow.drained.as_ref().and_then(|drained| drained.gave_up).filter(|_| packets > 0) else {
            return;
        };
        let length_ns = (packets as f64 * flow.gap_ns()) as i64;
        let from: Stamp = flow.tally.counts.last_arrival.or(flow.origin()).unwrap_or(gave_up + -length_ns);
        let loss = Incident {
            delay_before_ns: flow.tally.counts.last_delay_ns,
            ..Incident::loss([from, from + length_ns], packets)
        };
        let (lost, mut total, basis) = (Tally::of_loss(packets), flow.tally.clone(), flow.basis());
        total.add(&lost);
        let interval = Interval::new(0, &flow.spec, flow.wire_bits(), [flow.length_ns; 2], &lost);
        let interval = Interval { utc_ns: Some(from.0), ..interval };

        let leg = self.ready.measured_leg(self.ready.legs_of(number)[0]);
        let end = self.ready.legs[leg].to();
        self.take_entry(end, leg, Entry::Incident(EventKind::Loss, loss), observer);
        self.take_entry(end, leg, Entry::Interval(Box::new(interval)), observer);
        self.take_total(end, leg, total, basis, observer);
    }
}

const CLOCKS: [SteppedClock; 2] = [SteppedClock::Wall, SteppedClock::Sender];
