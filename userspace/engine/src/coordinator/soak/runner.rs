//! Keeps one flow of a soak going: starts each stint, copies its journal, and books the time in between.

use wirepace_core::measure::event::{Event, EventKind};
use wirepace_core::plan::{Plan, PlannedFlow, Slot};
use wirepace_core::results::record::{Checkpoint, Record, Stint};
use wirepace_core::soak::journal::Entry;
use wirepace_core::soak::log::FlowLog;
use wirepace_core::time::{MILLISECOND, SECOND};
use wirepace_core::{Result, show};
use wirepace_sys::clock::wall;

use super::closing::{self, Accounts};
use super::collector::{Answer, Collector};
use super::preparation::{Prepared, Purpose};
use super::{Route, Voice};
use crate::control::message::Ticket;
use crate::control::stint::{ClockStep, Collect, Collected, Entrust, WhoseClock, for_message};
use crate::random;

/// How long before its time a stint is set up. The first may have to wait for a link that attaching has reset.
pub const FIRST_LEAD_NS: i64 = 45 * SECOND;
const LEAD_NS: i64 = 10 * SECOND;
/// A stint that starts later than this has missed part of its slot.
const PUNCTUAL_NS: i64 = SECOND;
const RETRY_NS: i64 = 2 * SECOND;
const POLL_NS: i64 = 250 * MILLISECOND;
/// How long the sender's account is awaited after the receiver's, and the receiver's after the plan's end.
const SENDER_WAIT_NS: i64 = 15 * SECOND;
const RECEIVER_WAIT_NS: i64 = 120 * SECOND;
const FIRST_CHECKPOINT_NS: i64 = 4 * SECOND;
/// After this many, a flow's stints are stored with coarser histograms and without the hosts' facts.
const DETAILED_STINTS: usize = 16;

pub struct Runner<'a> {
    pub plan: &'a Plan,
    pub flow: &'a PlannedFlow,
    pub route: &'a Route,
    pub log: FlowLog,
    pub(super) voice: Voice<'a>,
}

impl Runner<'_> {
    fn emit(&mut self, record: Record) {
        let step = self.log.add(&record);
        self.voice.send(Some(record));
        step.into_iter().for_each(|step| self.emit(Record::Event(step)));
    }

    pub fn run(mut self, mut prepared: Option<Prepared>) {
        self.voice.setup_until_ns = None;
        let mut trouble = self.follow();
        while let Some(slot) = self.next_slot().filter(|_| !self.voice.is_stopped()) {
            if wall() > slot.end_ns - PUNCTUAL_NS / 2 {
                self.book_outage(slot, trouble.clone());
                continue;
            }
            match prepared
                .take()
                .map_or_else(|| self.prepare(slot), Ok)
                .and_then(|ready| self.start(ready, slot, &mut trouble))
            {
                Ok(()) => trouble = self.follow(),
                Err(_) if self.voice.is_stopped() || wall() > slot.end_ns => {}
                Err(why) => {
                    self.voice.note(format!("{why}; trying again"));
                    trouble.get_or_insert(why.message);
                    self.voice.sleep_until((wall() + RETRY_NS).min(slot.end_ns));
                }
            }
        }
        if let Some(slot) = self.next_slot().filter(|slot| wall() > slot.start_ns + 5 * SECOND && trouble.is_some()) {
            self.book_outage(Slot { end_ns: wall().min(slot.end_ns), ..slot }, trouble);
        }
    }

    fn next_slot(&self) -> Option<Slot> {
        self.plan.slots_after(self.log.settled_until_ns).next()
    }

    fn book_outage(&mut self, Slot { start_ns, end_ns }: Slot, trouble: Option<String>) {
        let detail = trouble.or_else(|| Some("it was not started in time".into()));
        self.emit(Record::Event(Event {
            detail,
            ..Event::new(&self.flow.name, EventKind::Outage, start_ns, end_ns - start_ns)
        }));
    }

    fn prepare(&mut self, slot: Slot) -> Result<Prepared> {
        self.voice.sleep_until(slot.start_ns - if self.log.stints == 0 { FIRST_LEAD_NS } else { LEAD_NS });
        if self.voice.is_stopped() {
            return Err(crate::coordinator::ends::interrupted());
        }
        self.voice.setup_until_ns = Some(slot.end_ns);
        let times = [(slot.end_ns - slot.start_ns.max(wall())).max(1), self.plan.interval_ns];
        let purpose = self.log.spec().map_or(Purpose::FirstRun, Purpose::Repeat);
        let prepared = Prepared::new((self.flow, self.route), purpose, times, &mut self.voice);
        self.voice.setup_until_ns = None;
        prepared
    }

    fn start(&mut self, prepared: Prepared, slot: Slot, trouble: &mut Option<String>) -> Result<()> {
        self.voice.sleep_until(slot.start_ns);
        let (utc_ns, ticket) = (wall(), random::<16>()?);
        if self.voice.is_stopped() || utc_ns >= slot.end_ns {
            return Ok(());
        }
        let mut duration_ns = prepared.start.spec.duration_ns().unwrap_or(0);
        if utc_ns - slot.start_ns > PUNCTUAL_NS {
            self.book_outage(Slot { end_ns: utc_ns, ..slot }, trouble.take());
            duration_ns = duration_ns.min(slot.end_ns - utc_ns);
        }
        let (start, encapsulation, warnings) =
            (prepared.start.clone(), prepared.encapsulation, prepared.warnings.clone());
        let (flow, until_utc_ns) = (self.flow.name.clone(), slot.end_ns);
        let stint = Stint {
            flow,
            ticket: hex::encode(ticket),
            utc_ns,
            until_utc_ns,
            encapsulation,
            start,
            warnings,
            notices: Vec::new(),
        };
        self.emit(Record::Stint(Box::new(stint)));
        // A flow that isn't in the file could never be collected or stopped.
        self.voice.send(None);
        match prepared.entrust(&Entrust { ticket, duration_ns, allowance: self.log.allowance }, &mut self.voice) {
            Ok(()) => self.voice.said.clear(),
            // Collecting shows which end has started.
            Err(why) => self.voice.note(why.message),
        }
        Ok(())
    }

    /// Follows the open stint, if any, to its end. Returns what cut it short.
    fn follow(&mut self) -> Option<String> {
        let stint = self.log.open.as_ref()?.stint.clone();
        let mut ticket = Ticket::default();
        // No agent knows a ticket that a damaged file has left at zero.
        let _ = hex::decode_to_slice(&stint.ticket, &mut ticket);
        let mut collectors = self.route.each_ref().map(Collector::new);
        let (mut accounts, mut checkpoint_ns) = (Accounts::default(), wall() + FIRST_CHECKPOINT_NS);
        let (mut receiver_ended_ns, mut stopped_ns, began_ns) = (None, None, wall());
        let give_up_ns = self.plan.end_utc_ns().unwrap_or(0).max(began_ns) + RECEIVER_WAIT_NS;
        loop {
            stopped_ns = stopped_ns.or(self.voice.is_stopped().then(wall));
            let stop = stopped_ns.is_some() || receiver_ended_ns.is_some();
            let request = Collect { ticket, stop, with_total: wall() >= checkpoint_ns, ..Collect::default() };
            self.collect(0, &mut collectors[0], request.clone(), &mut accounts);
            let from = self.log.open.as_ref().map_or(0, |open| open.entries);
            let (sent, subflows_sent) = for_message(&accounts.sent);
            let request = Collect { from, sent, subflows_sent, stop: stopped_ns.is_some(), ..request };
            let (more, has_total) = self.collect(1, &mut collectors[1], request, &mut accounts);
            if has_total {
                // At doubling ages, so that a week has a few dozen.
                checkpoint_ns = wall() + (wall() - began_ns).min(self.plan.slot_ns() / 24).max(FIRST_CHECKPOINT_NS);
            }
            receiver_ended_ns = receiver_ended_ns.or(accounts.has_ended[1].then(wall));
            let waited = |since: Option<i64>, limit_ns| since.is_some_and(|since| wall() - since > limit_ns);
            if accounts.has_ended == [true; 2] || waited(receiver_ended_ns, SENDER_WAIT_NS) {
                break;
            }
            if !more
                && !accounts.has_ended[1]
                && (waited(stopped_ns, 6 * SECOND + closing::wait_ns(&stint)) || wall() > give_up_ns)
            {
                // It stays open, so that --resume can still collect it.
                self.voice
                    .note(format!("{} has yet to hand in its account; --resume can fetch it", self.route[1].name));
                self.log.settled_until_ns = i64::MAX;
                return None;
            }
            std::thread::sleep(crate::duration(if more {
                0
            } else if stop {
                POLL_NS / 5
            } else {
                POLL_NS
            }));
        }
        accounts.was_stopped = stopped_ns.is_some();
        let trouble = self.end_stint(accounts, collectors[1].offset_ns);
        self.voice.send(None);
        for collector in collectors.iter_mut().filter(|collector| collector.is_connected()) {
            collector.ask(Collect { ticket, from: u64::MAX, is_recorded: true, ..Collect::default() }, &mut self.voice);
        }
        trouble.inspect(|why| self.voice.note(why.clone()))
    }

    /// Returns whether more is waiting, and whether a checkpoint came.
    fn collect(
        &mut self,
        end: usize,
        collector: &mut Collector<'_>,
        request: Collect,
        accounts: &mut Accounts,
    ) -> (bool, bool) {
        if accounts.has_ended[end] {
            return (false, false);
        }
        let host = collector.remote.name.clone();
        let collected = match collector.ask(request, &mut self.voice) {
            Answer::Collected(collected) if !collected.is_overtaken => *collected,
            Answer::Unreachable(why) => {
                self.voice.note(format!("{}; trying again", why.message));
                accounts.causes[end] = Some(why.message);
                return (false, false);
            }
            lost => {
                let why = if matches!(lost, Answer::Unknown) {
                    "the server was restarted"
                } else {
                    "the file is older than the server's backlog"
                };
                (accounts.has_ended[end], accounts.causes[end]) = (true, Some(format!("{host}: {why}")));
                return (false, false);
            }
        };
        if accounts.sent.is_empty() {
            accounts.sent = collected.all_sent().into();
        }
        let Collected { entries, more, total, steps, closing, .. } = collected;
        self.add_entries(entries, collector.offset_ns);
        self.add_clock_steps(&steps, &host, collector.offset_ns);
        let has_total = total.is_some();
        if let Some((tally, basis)) = total {
            let is_detailed = closing.is_some() && self.log.stints <= DETAILED_STINTS;
            let tally = if is_detailed {
                tally
            } else {
                tally.coarsened(if self.log.stints <= DETAILED_STINTS { 7 } else { 5 })
            };
            self.emit(Record::Checkpoint(Box::new(Checkpoint { flow: self.flow.name.clone(), tally, basis })));
        }
        accounts.causes[end] =
            closing.as_ref().and_then(|closing| Some(format!("{host}: {}", closing.cause.as_ref()?)));
        accounts.has_ended[end] = closing.is_some();
        accounts.closings[end] = closing.map(|mut closing| {
            closing.warnings.iter_mut().for_each(|text| *text = format!("{host}: {text}"));
            closing.host.take_if(|_| self.log.stints > DETAILED_STINTS);
            closing
        });
        (more, has_total)
    }

    fn add_entries(&mut self, entries: Vec<Entry>, offset_ns: i64) {
        for entry in entries {
            let flow = self.flow.name.clone();
            self.emit(match entry {
                Entry::Event(event) => Record::Event(Event { flow, ..event.shifted(offset_ns) }),
                Entry::Interval(mut interval) => {
                    (interval.flow, interval.utc_ns) = (flow, interval.utc_ns.map(|ns| ns.saturating_add(offset_ns)));
                    Record::Interval(interval)
                }
            });
        }
    }

    fn add_clock_steps(&mut self, steps: &[ClockStep], host: &str, offset_ns: i64) {
        for (whose, detail) in [
            (WhoseClock::Wall, format!("the wall clock of {host}")),
            (WhoseClock::Peer, format!("the sender's clock against that of {host}")),
        ] {
            let known = self.log.open.as_ref().and_then(|open| open.clock_steps.get(&detail)).copied().unwrap_or(0);
            for step in steps.iter().filter(|step| step.whose == whose).skip(known) {
                let event = Event::new(&self.flow.name, EventKind::ClockStep, step.at.0, 0).shifted(offset_ns);
                self.emit(Record::Event(Event { step_ns: Some(step.step_ns), detail: Some(detail.clone()), ..event }));
            }
        }
    }

    fn end_stint(&mut self, accounts: Accounts, offset_ns: i64) -> Option<String> {
        for record in closing::tail(self.log.open.as_ref()?, &accounts, offset_ns) {
            self.emit(record);
        }
        let (mut end, trouble) = closing::end(self.log.open.as_ref()?, accounts, offset_ns);
        if offset_ns.abs() > 100 * MILLISECOND {
            let offset = show::ns(-offset_ns as f64);
            end.result.warnings.push(format!(
                "The sender's clock is {offset} ahead of the coordinator's, which the timeline follows."
            ));
        }
        self.emit(Record::StintEnd(Box::new(end)));
        trouble
    }
}
