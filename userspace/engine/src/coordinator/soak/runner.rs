//! Keeps one flow of a soak going: starts each trial, follows it to its end, and books the time in between.

use wirepace_core::findings::{Note, Notice};
use wirepace_core::host::Hosts;
use wirepace_core::plan::{Plan, Slot};
use wirepace_core::results::journal::Unattended;
use wirepace_core::results::record::{Record, SoakTrial, TraceRow};
use wirepace_core::soak::log::FlowLog;
use wirepace_core::time::{MILLISECOND, SECOND};
use wirepace_core::{Failure, Result};
use wirepace_datapath::random;

use super::breaks::Break;
use super::closing::{self, Closing};
use super::preparation::{FlowSetup, Prepared, Purpose};
use super::servers::Servers;
use super::threads::FlowObserver;
use crate::control::message::{Event, Persistence, Request, Start, Ticket};
use crate::coordinator::agents::{Agents, interrupted};
use crate::coordinator::links::End;
use crate::coordinator::load::Load;
use crate::coordinator::observer::Observer;
use crate::coordinator::session::State;
use crate::coordinator::setup::Ready;

/// How long before its time a trial is set up. The first may have to wait for a link that attaching has reset.
pub const FIRST_LEAD_NS: i64 = 45 * SECOND;
const LEAD_NS: i64 = 10 * SECOND;
/// A trial that starts later than this has missed part of its slot.
const PUNCTUAL_NS: i64 = SECOND;
pub const RETRY_NS: i64 = 2 * SECOND;
/// So that the user's wish to stop is noticed.
pub const LONGEST_SLEEP_NS: i64 = 50 * MILLISECOND;
/// After this many, a flow's trials are stored with coarser histograms and without the hosts' facts.
const DETAILED_TRIALS: usize = 16;
const COARSE_BITS: u32 = 5;

/// One flow's records, on their way to the soak's observer.
pub struct Records<'a> {
    /// The plan's name for the flow.
    pub flow: &'a str,
    pub log: FlowLog,
    pub observer: FlowObserver<'a>,
}

impl Observer for Records<'_> {
    fn record(&mut self, mut record: Record) {
        match &mut record {
            Record::Interval(interval) => interval.flow = self.flow.into(),
            Record::Event(event) => event.flow = self.flow.into(),
            Record::Checkpoint(total) if self.log.trials > DETAILED_TRIALS => {
                total.flow = self.flow.into();
                total.tally = std::mem::take(&mut total.tally).coarsened(COARSE_BITS);
            }
            Record::Checkpoint(total) => total.flow = self.flow.into(),
            Record::SoakTrialEnd(end) if self.log.trials > DETAILED_TRIALS => *end.result.hosts = Hosts::default(),
            _ => {}
        }
        let delay_step = self.log.add(&record);
        self.observer.store(record);
        if let Some(step) = delay_step {
            self.record(Record::Event(step));
        }
    }

    fn trace(&mut self, _: usize, _: &[TraceRow]) {}

    fn note(&mut self, note: Notice) {
        self.observer.note(note);
    }

    fn has_stored_all(&self) -> bool {
        self.observer.flush()
    }

    fn is_interrupted(&self) -> bool {
        self.observer.is_stopped()
    }
}

pub struct Runner<'a, S> {
    pub plan: &'a Plan,
    pub servers: S,
    /// The first trial, if it has been set up already.
    pub armed: Option<Prepared>,
    pub records: Records<'a>,
}

impl<S: Servers> Runner<'_, S> {
    pub fn run(&mut self) {
        self.records.observer.setup_until_ns = None;
        let mut pause = self.follow(None);
        while let Some(slot) = self.next_slot().filter(|_| !self.records.is_interrupted()) {
            if self.wall_ns() > slot.end_ns - PUNCTUAL_NS / 2 {
                self.book_outage(slot, &mut pause);
                continue;
            }
            self.sleep_until(slot.start_ns - if self.records.log.trials == 0 { FIRST_LEAD_NS } else { LEAD_NS });
            pause.begin_attempt(self.wall_ns());
            let started = self.prepare(slot).and_then(|prepared| self.announce(prepared, slot, &mut pause));
            pause.watch_until(self.wall_ns());
            match started {
                Ok(None) => {}
                Ok(armed) => pause = self.follow(armed),
                Err(_) if self.records.is_interrupted() || self.wall_ns() > slot.end_ns => {}
                Err(why) => {
                    self.records.note(Note::Retrying { cause: why.to_string(), cause_code: why.code.clone() }.into());
                    pause.fail_attempt(why);
                    self.sleep_until((self.wall_ns() + RETRY_NS).min(slot.end_ns));
                }
            }
        }
        let wall_ns = self.wall_ns();
        if let Some(slot) = self.next_slot().filter(|slot| wall_ns > slot.start_ns + 5 * SECOND && pause.has_cause()) {
            self.book_outage(Slot { end_ns: wall_ns.min(slot.end_ns), ..slot }, &mut pause);
        }
    }

    fn wall_ns(&self) -> i64 {
        self.servers.wall_ns()
    }

    fn sleep_until(&mut self, utc_ns: i64) {
        while !self.records.is_interrupted() && self.wall_ns() < utc_ns {
            self.servers.sleep((utc_ns - self.wall_ns()).min(LONGEST_SLEEP_NS));
        }
    }

    fn next_slot(&self) -> Option<Slot> {
        self.plan.slots_after(self.records.log.settled_until_ns).next()
    }

    fn book_outage(&mut self, slot: Slot, pause: &mut Break) {
        for outage in pause.outages(self.records.flow, slot) {
            self.records.record(Record::Event(outage));
        }
    }

    fn prepare(&mut self, slot: Slot) -> Result<Prepared> {
        if let Some(prepared) = self.armed.take() {
            return Ok(prepared);
        }
        if self.records.is_interrupted() {
            return Err(interrupted());
        }
        let duration_ns = (slot.end_ns - slot.start_ns.max(self.wall_ns())).max(1);
        let Records { log, observer, .. } = &mut self.records;
        let purpose = log.spec().map_or(Purpose::FirstRun, Purpose::Repeat);
        observer.setup_until_ns = Some(slot.end_ns);
        let prepared = self.servers.prepare(purpose, [duration_ns, self.plan.interval_ns], observer);
        observer.setup_until_ns = None;
        prepared
    }

    /// Waits for the slot, and records the trial's start. Returns its agents and its length, unless it is too late.
    fn announce(&mut self, prepared: Prepared, slot: Slot, pause: &mut Break) -> Result<Option<(Agents, i64)>> {
        self.sleep_until(slot.start_ns);
        let utc_ns = self.wall_ns();
        if self.records.is_interrupted() || utc_ns >= slot.end_ns {
            return Ok(None);
        }
        let ticket: Ticket = random()?;
        let FlowSetup { start, encapsulation, warnings: notices } = prepared.setup;
        let mut duration_ns = start.spec.duration_ns().unwrap_or(0);
        // However short a break is, it is missed time.
        let follows_break = self.records.log.trials > 0 && slot.start_ns == self.records.log.settled_until_ns;
        if follows_break || utc_ns - slot.start_ns > PUNCTUAL_NS {
            pause.watch_until(utc_ns);
            self.book_outage(Slot { end_ns: utc_ns, ..slot }, pause);
            duration_ns = duration_ns.min(slot.end_ns - utc_ns);
        }
        self.records.record(Record::SoakTrial(Box::new(SoakTrial {
            flow: self.records.flow.into(),
            ticket: hex::encode(ticket),
            utc_ns,
            until_utc_ns: slot.end_ns,
            encapsulation,
            start,
            warnings: notices.iter().map(Notice::sentence).collect(),
            notices,
        })));
        // A flow that isn't in the file could never be resumed or stopped.
        self.records.observer.flush();
        self.records.observer.forget_notes();
        Ok(Some((prepared.agents, duration_ns)))
    }

    /// Follows the open trial, if any, to its end, and returns the break that comes after it. `armed` are its agents
    /// and its length, unless an earlier coordinator started it.
    fn follow(&mut self, armed: Option<(Agents, i64)>) -> Break {
        let Some(open) = self.records.log.open.clone() else { return Break::default() };
        let mut ticket = Ticket::default();
        // No agent knows a ticket that a damaged file has left at zero.
        let _ = hex::decode_to_slice(&open.trial.ticket, &mut ticket);
        let is_new = armed.is_some();
        let (mut agents, duration_ns) = armed.unwrap_or_else(|| (self.servers.unconnected(), 0));
        let persistence = Persistence::Unattended(Unattended { duration_ns, allowance: self.records.log.allowance });
        let plan_ends = agents.now() + self.plan.end_utc_ns().unwrap_or(0).saturating_sub(agents.wall_ns()).max(0);
        let ready = Ready::of_start(&open.trial.start, open.trial.encapsulation);
        let receiver = agents.name(End::Far).unwrap_or_default().to_owned();

        let mut load = Load::new(&mut agents, 0, ready, Start { ticket, persistence }, plan_ends);
        if is_new {
            load.begin()
        } else {
            load.resume(&open)
        }
        let trial = load.follow(&mut self.records);
        if matches!(load.sessions[End::Far as usize].state, State::Abandoned) {
            // The trial stays open, so that --resume can still collect it.
            self.records.note(Note::ResultsPending { server: receiver }.into());
            self.records.log.settled_until_ns = i64::MAX;
            return Break::default();
        }
        let (open, cause) = (self.records.log.open.as_ref().unwrap_or(&open), load.cause.take());
        let Closing { outages, mut end, pause } = closing::close(open, trial, &load.sessions, cause.as_ref());
        agents.complete(&mut end.result);
        outages.into_iter().for_each(|outage| self.records.record(Record::Event(outage)));
        self.records.record(Record::SoakTrialEnd(Box::new(end)));
        if let Some((_, Failure { message, code, .. })) = cause {
            self.records.note(Note::FlowFailed { cause: message, cause_code: code }.into());
        }
        if self.records.has_stored_all() {
            self.release(&mut agents);
        } else {
            self.records.note(Note::ResultsUnstored { server: receiver }.into());
        }
        pause
    }

    /// Lets the servers forget a trial that the result file has whole. One that misses this forgets it in a week.
    fn release(&mut self, agents: &mut Agents) {
        for end in End::BOTH {
            let is_done = |event| matches!(event, Event::Done).then_some(());
            let _ = agents
                .send(end, Request::Release)
                .and_then(|()| agents.reply(end, &mut self.records.observer, is_done));
        }
    }
}
