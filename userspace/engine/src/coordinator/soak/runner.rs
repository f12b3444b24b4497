//! Keeps one flow of a soak going: starts each stint, copies its journal, and books the time in between.

use wirepace_core::findings::{Error, Note, Notice, Warning};
use wirepace_core::measure::event::{Event, SteppedClock};
use wirepace_core::measure::tally::Tally;
use wirepace_core::plan::{Plan, Slot};
use wirepace_core::results::record::{Checkpoint, Record, SoakTrial};
use wirepace_core::results::result::ClockBasis;
use wirepace_core::soak::journal::Entry;
use wirepace_core::soak::log::FlowLog;
use wirepace_core::time::{MILLISECOND, SECOND};
use wirepace_core::{Failure, Result};
use wirepace_datapath::random;

use super::breaks::Break;
use super::closing::{self, Ended, FinalReports};
use super::collector::Answer;
use super::preparation::{FlowSetup, Purpose};
use super::servers::{Role, Servers};
use super::threads::FlowObserver;
use crate::control::message::Ticket;
use crate::control::stint::{ClockStep, Collect, Collected, Entrust, WhoseClock, for_message};
use crate::coordinator::agents::interrupted;
use crate::coordinator::observer::Observer;

/// How long before its time a stint is set up. The first may have to wait for a link that attaching has reset.
pub const FIRST_LEAD_NS: i64 = 45 * SECOND;
const LEAD_NS: i64 = 10 * SECOND;
/// A stint that starts later than this has missed part of its slot.
const PUNCTUAL_NS: i64 = SECOND;
const RETRY_NS: i64 = 2 * SECOND;
const POLL_NS: i64 = 250 * MILLISECOND;
/// So that the user's wish to stop is noticed.
const LONGEST_SLEEP_NS: i64 = 50 * MILLISECOND;
/// How long the sender's final report is awaited after the receiver's, once there is no more to run.
const SENDER_WAIT_NS: i64 = 15 * SECOND;
/// How long the receiver's final report is awaited after the plan's end, and after an order to stop.
const RECEIVER_WAIT_NS: i64 = 120 * SECOND;
const STOP_WAIT_NS: i64 = 6 * SECOND;
const FIRST_CHECKPOINT_NS: i64 = 4 * SECOND;
/// After this many, a flow's stints are stored with coarser histograms and without the hosts' facts.
const DETAILED_STINTS: usize = 16;

pub struct Runner<'a, S> {
    pub plan: &'a Plan,
    /// The flow's name.
    pub flow: &'a str,
    pub servers: S,
    pub log: FlowLog,
    pub observer: FlowObserver<'a>,
}

/// What one answer from a server leaves to do.
#[derive(Default)]
struct Page {
    has_more: bool,
    has_checkpoint: bool,
}

impl<S: Servers> Runner<'_, S> {
    pub fn run(&mut self) {
        self.observer.setup_until_ns = None;
        let mut pause = self.follow();
        while let Some(slot) = self.next_slot().filter(|_| !self.observer.is_stopped()) {
            if self.wall_ns() > slot.end_ns - PUNCTUAL_NS / 2 {
                self.book_outage(slot, &mut pause);
                continue;
            }
            self.sleep_until(slot.start_ns - if self.log.trials == 0 { FIRST_LEAD_NS } else { LEAD_NS });
            pause.begin_attempt(self.wall_ns());
            let started = self.prepare(slot).and_then(|setup| self.start(setup, slot, &mut pause));
            pause.watch_until(self.wall_ns());
            match started {
                Ok(()) => pause = self.follow(),
                Err(_) if self.observer.is_stopped() || self.wall_ns() > slot.end_ns => {}
                Err(why) => {
                    self.observer.note(Note::Retrying { cause: why.to_string(), cause_code: why.code.clone() }.into());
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
        while !self.observer.is_stopped() && self.wall_ns() < utc_ns {
            self.servers.sleep((utc_ns - self.wall_ns()).min(LONGEST_SLEEP_NS));
        }
    }

    fn emit(&mut self, record: Record) {
        let delay_step = self.log.add(&record);
        self.observer.store(record);
        if let Some(step) = delay_step {
            self.emit(Record::Event(step));
        }
    }

    fn note_failure(&mut self, why: &Failure) {
        self.observer.note(Note::FlowFailed { cause: why.message.clone(), cause_code: why.code.clone() }.into());
    }

    fn next_slot(&self) -> Option<Slot> {
        self.plan.slots_after(self.log.settled_until_ns).next()
    }

    fn book_outage(&mut self, slot: Slot, pause: &mut Break) {
        for outage in pause.outages(self.flow, slot) {
            self.emit(Record::Event(outage));
        }
    }

    fn prepare(&mut self, slot: Slot) -> Result<FlowSetup> {
        if let Some(setup) = self.servers.armed() {
            return Ok(setup);
        }
        if self.observer.is_stopped() {
            return Err(interrupted());
        }
        let duration_ns = (slot.end_ns - slot.start_ns.max(self.wall_ns())).max(1);
        let purpose = self.log.spec().map_or(Purpose::FirstRun, Purpose::Repeat);
        self.observer.setup_until_ns = Some(slot.end_ns);
        let setup = self.servers.prepare(purpose, [duration_ns, self.plan.interval_ns], &mut self.observer);
        self.observer.setup_until_ns = None;
        setup
    }

    fn start(&mut self, setup: FlowSetup, slot: Slot, pause: &mut Break) -> Result<()> {
        self.sleep_until(slot.start_ns);
        let utc_ns = self.wall_ns();
        if self.observer.is_stopped() || utc_ns >= slot.end_ns {
            self.servers.hang_up();
            return Ok(());
        }
        let ticket: Ticket = random()?;
        let FlowSetup { start, encapsulation, warnings: notices } = setup;
        let mut duration_ns = start.spec.duration_ns().unwrap_or(0);
        // However short a break is, it is missed time.
        let follows_break = self.log.trials > 0 && slot.start_ns == self.log.settled_until_ns;
        if follows_break || utc_ns - slot.start_ns > PUNCTUAL_NS {
            pause.watch_until(utc_ns);
            self.book_outage(Slot { end_ns: utc_ns, ..slot }, pause);
            duration_ns = duration_ns.min(slot.end_ns - utc_ns);
        }
        self.emit(Record::SoakTrial(Box::new(SoakTrial {
            flow: self.flow.into(),
            ticket: hex::encode(ticket),
            utc_ns,
            until_utc_ns: slot.end_ns,
            encapsulation,
            start,
            warnings: notices.iter().map(Notice::sentence).collect(),
            notices,
        })));
        // A flow that isn't in the file could never be collected or stopped.
        self.observer.flush();
        let order = Entrust { ticket, duration_ns, allowance: self.log.allowance };
        match self.servers.entrust(&order, &mut self.observer) {
            Ok(()) => self.observer.forget_notes(),
            // Collecting shows which end has started.
            Err(why) => self.note_failure(&why),
        }
        Ok(())
    }

    /// Follows the open stint, if any, to its end. Returns the break that follows it.
    fn follow(&mut self) -> Break {
        let Some(stint) = self.log.open.as_ref().map(|open| open.trial.clone()) else { return Break::default() };
        let mut ticket = Ticket::default();
        // No agent knows a ticket that a damaged file has left at zero.
        let _ = hex::decode_to_slice(&stint.ticket, &mut ticket);
        let Some(reports) = self.collect_to_end(ticket, closing::wait_ns(&stint)) else {
            // The stint stays open, so that --resume can still collect it.
            self.observer.note(Note::ResultsPending { server: self.servers.name(Role::Receiver).into() }.into());
            self.log.settled_until_ns = i64::MAX;
            return Break::default();
        };
        let pause = self.end_stint(reports).unwrap_or_default();
        if self.observer.flush() {
            self.release(ticket);
        } else {
            self.observer.note(Note::ResultsUnstored { server: self.servers.name(Role::Receiver).into() }.into());
        }
        self.servers.hang_up();
        pause
    }

    /// Lets the servers forget a stint that the result file has whole.
    fn release(&mut self, ticket: Ticket) {
        for role in [Role::Sender, Role::Receiver] {
            if self.servers.is_connected(role) {
                let release = Collect { ticket, from: u64::MAX, is_recorded: true, ..Collect::default() };
                self.servers.ask(role, release, &mut self.observer);
            }
        }
    }

    /// `None` if the receiver's final report doesn't come in time. `wait_ns` is the flow's wait for late packets.
    fn collect_to_end(&mut self, ticket: Ticket, wait_ns: i64) -> Option<FinalReports> {
        let began_ns = self.wall_ns();
        let mut reports = FinalReports::default();
        let mut checkpoint_ns = began_ns + FIRST_CHECKPOINT_NS;
        let mut give_up_ns = self.plan.end_utc_ns().unwrap_or(0).max(began_ns) + RECEIVER_WAIT_NS;
        let mut receiver_ended_ns = None;
        let mut stored = self.entries();
        loop {
            if self.observer.is_stopped() && !reports.was_stopped {
                reports.was_stopped = true;
                give_up_ns = give_up_ns.min(self.wall_ns() + STOP_WAIT_NS + wait_ns);
            }
            let stop = reports.was_stopped || receiver_ended_ns.is_some();
            let request = Collect { ticket, stop, with_total: self.wall_ns() >= checkpoint_ns, ..Collect::default() };
            self.collect(Role::Sender, request.clone(), &mut reports);
            let from = self.entries();
            if from > stored && self.observer.flush() {
                stored = from;
            }
            let (sent, subflows_sent) = for_message(&reports.sent);
            let sender_is_gone = reports.has_ended[Role::Sender as usize] && reports.sent.is_empty();
            let mut request =
                Collect { from, sent, subflows_sent, stop: reports.was_stopped || sender_is_gone, ..request };
            if reports.receiver_revision >= 1 {
                request.stored = (stored < from).then_some(stored);
                request.sender_is_gone = sender_is_gone;
            }
            let page = self.collect(Role::Receiver, request, &mut reports);

            let wall_ns = self.wall_ns();
            if page.has_checkpoint {
                // At doubling ages, so that a week has a few dozen.
                checkpoint_ns = wall_ns + (wall_ns - began_ns).min(self.plan.slot_ns() / 24).max(FIRST_CHECKPOINT_NS);
            }
            if reports.has_ended[Role::Receiver as usize] {
                let waited_ns = wall_ns - *receiver_ended_ns.get_or_insert(wall_ns);
                // No new stint can start without the sender, and only the sender can say why this one ended.
                let can_wait = !reports.was_stopped && self.plan.end_utc_ns().is_some_and(|end_ns| wall_ns < end_ns);
                if reports.has_ended[Role::Sender as usize] || (waited_ns > SENDER_WAIT_NS && !can_wait) {
                    return Some(reports);
                }
            } else if !page.has_more && wall_ns > give_up_ns {
                return None;
            }
            if !page.has_more {
                self.servers.sleep(if stop || sender_is_gone { POLL_NS / 5 } else { POLL_NS });
            }
        }
    }

    /// How many of the open stint's journal entries have been fetched.
    fn entries(&self) -> u64 {
        self.log.open.as_ref().map_or(0, |open| open.entries)
    }

    fn collect(&mut self, role: Role, request: Collect, reports: &mut FinalReports) -> Page {
        let place = role as usize;
        if reports.has_ended[place] {
            return Page::default();
        }
        let host = self.servers.name(role).to_owned();
        let asked_ns = self.wall_ns();
        let collected = match self.servers.ask(role, request, &mut self.observer) {
            Answer::Collected(collected) if !collected.is_overtaken => *collected,
            Answer::Unreachable(why) => {
                self.observer.note(Note::Retrying { cause: why.message.clone(), cause_code: why.code.clone() }.into());
                reports.note_unreachable(role, [asked_ns, self.wall_ns()], why);
                return Page::default();
            }
            lost => {
                let is_unknown = matches!(lost, Answer::Unknown);
                let why = if is_unknown { Error::ServerRestarted {} } else { Error::BacklogOvertaken {} };
                reports.has_ended[place] = true;
                reports.causes[place] = Some(Failure::of(why).at(host));
                return Page::default();
            }
        };
        if reports.sent.is_empty() {
            reports.sent = collected.all_sent().into();
        }
        let Collected { entries, more, total, steps, mut closing, revision, .. } = collected;
        let offset_ns = self.servers.offset_ns(role);
        reports.answered_ns[place] = Some(asked_ns);
        if role == Role::Receiver {
            reports.receiver_revision = revision;
            reports.first_offset_ns.get_or_insert(offset_ns);
        }
        self.add_entries(entries, offset_ns);
        self.add_clock_steps(&steps, &host, offset_ns);
        let page = Page { has_more: more, has_checkpoint: total.is_some() };
        if let Some((tally, basis)) = total {
            self.add_checkpoint(tally, basis, closing.is_some());
        }
        if let Some(closing) = &mut closing {
            closing.notices = closing.all_notices().into_iter().map(|notice| notice.at_host(&host)).collect();
            closing.host.take_if(|_| self.log.trials > DETAILED_STINTS);
        }
        reports.causes[place] = closing.as_ref().and_then(|closing| Some(closing.failure()?.at(&host)));
        reports.has_ended[place] = closing.is_some();
        reports.closings[place] = closing;
        page
    }

    fn add_checkpoint(&mut self, tally: Tally, basis: ClockBasis, is_last: bool) {
        let tally = match (self.log.trials <= DETAILED_STINTS, is_last) {
            (true, true) => tally,
            (true, false) => tally.coarsened(7),
            (false, _) => tally.coarsened(5),
        };
        self.emit(Record::Checkpoint(Box::new(Checkpoint { flow: self.flow.into(), tally, basis })));
    }

    fn add_entries(&mut self, entries: Vec<Entry>, offset_ns: i64) {
        for entry in entries {
            let flow = self.flow.into();
            self.emit(match entry {
                Entry::Event(event) => Record::Event(Event { flow, ..event.shifted(offset_ns) }),
                Entry::Interval(mut interval) => {
                    interval.flow = flow;
                    interval.utc_ns = interval.utc_ns.map(|ns| ns.saturating_add(offset_ns));
                    Record::Interval(interval)
                }
            });
        }
    }

    /// A server gives all of its steps each time.
    fn add_clock_steps(&mut self, all_steps: &[ClockStep], host: &str, offset_ns: i64) {
        for (whose, clock) in [(WhoseClock::Wall, SteppedClock::Wall), (WhoseClock::Peer, SteppedClock::Sender)] {
            let steps = || all_steps.iter().filter(|step| step.whose == whose);
            let sizes_ns: Vec<_> = steps().map(|step| step.step_ns).collect();
            let recorded = self.log.open.as_ref().map_or(0, |open| open.count_recorded_steps(host, clock, &sizes_ns));
            for step in steps().skip(recorded) {
                let event = Event::clock_step(self.flow, step.at.0, step.step_ns, host, clock);
                self.emit(Record::Event(event.shifted(offset_ns)));
            }
        }
    }

    fn end_stint(&mut self, reports: FinalReports) -> Option<Break> {
        let offset_ns = self.servers.offset_ns(Role::Receiver);
        for record in closing::tail(self.log.open.as_ref()?, &reports, offset_ns) {
            self.emit(record);
        }
        let receiver = self.servers.name(Role::Receiver);
        let Ended { outages, mut end, cause, pause } =
            closing::end(self.log.open.as_ref()?, reports, offset_ns, receiver);
        outages.into_iter().for_each(|outage| self.emit(Record::Event(outage)));
        if offset_ns.abs() > 100 * MILLISECOND {
            end.result.add_notice(Warning::SenderClockOffset { offset_ns: -offset_ns });
        }
        self.emit(Record::SoakTrialEnd(Box::new(end)));
        cause.inspect(|why| self.note_failure(why));
        Some(pause)
    }
}
