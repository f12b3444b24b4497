//! A stint's decisions: when its flow must end, and what a coordinator gets of it. It reads no clock.

use tracing::info;
use wirepace_core::findings::{Error, Level};
use wirepace_core::results::outcome::{Drained, Sent};
use wirepace_core::results::result::ClockBasis;
use wirepace_core::soak::journal::Journal;
use wirepace_core::soak::places::DropHistory;
use wirepace_core::spread::merge_drained;
use wirepace_core::time::{ClockMap, MILLISECOND, Mono, SECOND};
use wirepace_core::{Failure, Result};

use super::flow::{Flow, FlowFacts};
use crate::control::message::Event;
use crate::control::stint::{
    COLLECT_REVISION, ClockStep, Closing, Collect, Collected, Entrust, SENDER_TIMEOUT_NS, for_message,
};

pub const TICK_NS: i64 = 10 * MILLISECOND;
/// The receiver listens on for this and the flow's wait, so that it misses nothing that was sent.
const RECEIVER_TIMEOUT_NS: i64 = SENDER_TIMEOUT_NS + 3 * SECOND;
/// How long the receiver waits for the sender's totals after an order to stop, and after the flow's time.
const TOTALS_AFTER_STOP_NS: i64 = 3 * SECOND;
const TOTALS_AFTER_END_NS: i64 = 60 * SECOND;
/// The receiver's clock fit needs a few probes from after the last packet.
const SENDER_LINGER_NS: i64 = 500 * MILLISECOND;
/// A longer time between two ticks means that the process was frozen.
const LEAST_PAUSE_NS: i64 = 500 * MILLISECOND;
const MOST_PAUSES: usize = 256;
/// How often the host's drop counters are read, to tell its losses from the path's by their time.
const DROP_SAMPLING_NS: i64 = SECOND;
const MOST_STEPS: usize = 256;
const MOST_WARNINGS: usize = 32;
const ENTRIES_IN_MESSAGE: usize = 256;
/// How long a stint that has ended waits to be collected, and stays once it has been.
const UNCOLLECTED_LIFE_NS: i64 = 7 * 86_400 * SECOND;
const COLLECTED_LIFE_NS: i64 = 60 * SECOND;

struct Running {
    flow: Box<dyn Flow>,
    /// When the flow's time is over.
    end: Mono,
    ticked: Mono,
    drops_sampled: Mono,
    wait_ns: i64,
    /// Counted in ticks, so that time in which this process was stopped isn't held against the sender.
    silence_ns: i64,
    /// The flow has been told to stop or to drain.
    is_ending: bool,
    /// When the flow gave its last report.
    finished: Option<Mono>,
}

impl Running {
    fn sample_drops(&mut self, history: &mut DropHistory, now: Mono) {
        self.drops_sampled = now;
        if let Some(counters) = self.flow.running_drops() {
            history.sample(self.flow.sender_clock().stamp(now).0, counters);
        }
    }
}

pub struct Stint {
    running: Option<Running>,
    /// `None` at the sender.
    journal: Option<Journal>,
    /// To the sender's clock.
    clock: ClockMap,
    /// Each sub-flow's totals, once its sender has finished.
    sent: Vec<Option<Sent>>,
    /// Each sub-flow's totals, once its receiver has finished.
    drained: Vec<Option<Drained>>,
    told_to_stop: Option<Mono>,
    sender_is_gone: bool,
    drops: DropHistory,
    steps: Vec<ClockStep>,
    closing: Closing,
    expires: Option<Mono>,
}

impl Stint {
    pub fn start(mut flow: Box<dyn Flow>, facts: FlowFacts, order: &Entrust, now: Mono) -> Result<Self> {
        let FlowFacts { spec, wire_bits, subflows, is_sent_here } = facts;
        let untimed = || Failure::of(Error::Internal { what: "a soak's flow has no length".into() });
        let whole_ns = spec.duration_ns().ok_or_else(untimed)?;
        let duration_ns = order.duration_ns.clamp(0, whole_ns);
        // The pacer ends a flow that has its whole time, to the packet.
        let slack_ns = if duration_ns == whole_ns { SECOND } else { 0 };
        let wait_ns = spec.settings.wait_ns.unwrap_or(SECOND + flow.round_trip_ns());
        flow.start(now)?;
        let clock = flow.sender_clock();
        let end = now + duration_ns + slack_ns;
        let mut running = Running {
            flow,
            end,
            ticked: now,
            drops_sampled: now,
            wait_ns,
            silence_ns: 0,
            is_ending: false,
            finished: None,
        };
        let mut drops = DropHistory::default();
        running.sample_drops(&mut drops, now);
        Ok(Self {
            running: Some(running),
            journal: (!is_sent_here).then(|| Journal::new(spec, wire_bits, duration_ns, order.allowance)),
            clock,
            sent: vec![None; subflows],
            drained: vec![None; subflows],
            told_to_stop: None,
            sender_is_gone: false,
            drops,
            steps: Vec::new(),
            closing: Closing::default(),
            expires: None,
        })
    }

    /// When the agent may forget it. `None` while it runs.
    pub fn expires(&self) -> Option<Mono> {
        self.expires
    }

    /// Call it every [`TICK_NS`].
    pub fn tick(&mut self, now: Mono) {
        let Some(mut running) = self.running.take() else { return };
        match self.advance(&mut running, now) {
            Ok(false) => self.running = Some(running),
            outcome => {
                running.sample_drops(&mut self.drops, now);
                self.close(running.flow, outcome.err(), now);
            }
        }
    }

    /// Returns whether the stint is over.
    fn advance(&mut self, running: &mut Running, now: Mono) -> Result<bool> {
        let since_tick_ns = now - running.ticked;
        if since_tick_ns > LEAST_PAUSE_NS && self.closing.pauses.len() < MOST_PAUSES {
            self.closing.pauses.push([running.ticked, now].map(|time| self.clock.stamp(time)));
        }
        running.ticked = now;
        if now - running.drops_sampled >= DROP_SAMPLING_NS {
            running.sample_drops(&mut self.drops, now);
        }
        match self.journal {
            None => self.watch_receiver(running, since_tick_ns, now),
            Some(_) => self.watch_sender(running, since_tick_ns, now)?,
        }
        self.watch_clocks(running.flow.as_mut(), now);

        let mut events = Vec::new();
        let ticked = running.flow.tick(now, &mut events);
        for event in events {
            if self.take_in(event) {
                running.finished = Some(now);
            }
        }
        ticked?;
        let linger_ns = if self.journal.is_none() { SENDER_LINGER_NS } else { 0 };
        Ok(running.finished.is_some_and(|finished| now - finished >= linger_ns))
    }

    /// At the sender: stops the flow when its time is over, or when nobody would measure it.
    fn watch_receiver(&mut self, running: &mut Running, since_tick_ns: i64, now: Mono) {
        // An answer that waited in the socket while this process was frozen is no sign of life.
        let is_unanswered = running.flow.unanswered_ns(now).max(since_tick_ns) > SENDER_TIMEOUT_NS;
        // If this host slept, its receiver may have given up before the packets that followed.
        let has_slept = since_tick_ns > RECEIVER_TIMEOUT_NS - SENDER_TIMEOUT_NS - SECOND;
        self.closing.is_incomplete |= has_slept && is_unanswered;
        if running.is_ending || running.finished.is_some() {
            return;
        }
        if is_unanswered && has_slept {
            self.closing.set_cause(Failure::of(Error::ServerPaused { paused_ns: since_tick_ns }));
        } else if is_unanswered {
            let waited_s = (SENDER_TIMEOUT_NS / SECOND) as u64;
            self.closing.set_cause(Failure::of(Error::ReceiverSilent { waited_s }));
        } else if running.flow.is_server_stopping() {
            self.closing.set_cause(Failure::of(Error::ServerStopped {}));
        } else if now <= running.end {
            if self.told_to_stop.is_none() {
                return;
            }
            self.closing.was_stopped = true;
        }
        running.is_ending = true;
        running.flow.stop();
    }

    /// At the receiver: drains the flow when the sender has finished, or must be taken to have.
    fn watch_sender(&mut self, running: &mut Running, since_tick_ns: i64, now: Mono) -> Result<()> {
        let counted_ns = running.silence_ns + since_tick_ns.min(10 * TICK_NS);
        running.silence_ns = counted_ns.min(running.flow.unheard_ns(now));
        if running.is_ending {
            return Ok(());
        }
        let is_silent = running.silence_ns > RECEIVER_TIMEOUT_NS + running.wait_ns;
        if self.final_sent().is_none() && !is_silent {
            let Some(cause) = self.cause_to_give_up(running, now) else { return Ok(()) };
            self.closing.set_cause(Failure::of(cause));
            self.closing.is_incomplete = true;
        }
        running.is_ending = true;
        self.sent.iter().enumerate().try_for_each(|(leg, sent)| running.flow.drain(leg, *sent))
    }

    /// Why the receiver can't wait for a sender that is still heard.
    fn cause_to_give_up(&self, running: &Running, now: Mono) -> Option<Error> {
        if running.flow.is_server_stopping() {
            return Some(Error::ServerStopped {});
        }
        let is_overdue = self.sender_is_gone
            || self.told_to_stop.is_some_and(|told| now - told > TOTALS_AFTER_STOP_NS)
            || now - running.end > TOTALS_AFTER_END_NS + running.wait_ns;
        is_overdue.then_some(Error::SenderTotalsMissing {})
    }

    /// `None` until every sub-flow's sender has finished.
    fn final_sent(&self) -> Option<Vec<Sent>> {
        self.sent.iter().copied().collect()
    }

    fn watch_clocks(&mut self, flow: &mut dyn Flow, now: Mono) {
        self.clock = flow.sender_clock();
        let at = self.clock.stamp(now);
        self.steps.extend(flow.take_clock_steps().into_iter().map(|(whose, step_ns)| ClockStep { whose, at, step_ns }));
        self.steps.truncate(MOST_STEPS);
    }

    /// Returns whether it was the flow's last report.
    fn take_in(&mut self, event: Event) -> bool {
        match (event, &mut self.journal) {
            (Event::Interval { range_ns, tally, incidents, .. }, Some(journal)) => {
                journal.add(range_ns, &tally, incidents)
            }
            (Event::Notice(notice), _)
                if notice.level == Level::Warning && self.closing.notices.len() < MOST_WARNINGS =>
            {
                self.closing.warnings.push(notice.text.clone());
                self.closing.notices.push(*notice);
            }
            (Event::Error(failure), _) => self.closing.set_cause(failure),
            (Event::SenderFinished { leg, sent }, _) if leg < self.sent.len() => {
                self.sent[leg] = Some(sent);
                return self.final_sent().is_some();
            }
            (Event::Drained { leg, drained }, _) if leg < self.drained.len() => {
                self.drained[leg] = Some(drained);
                self.closing.drained = self.drained.iter().cloned().collect::<Option<Vec<_>>>().and_then(merge_drained);
                return self.closing.drained.is_some();
            }
            _ => {}
        }
        false
    }

    fn close(&mut self, flow: Box<dyn Flow>, failure: Option<Failure>, now: Mono) {
        let mut events = Vec::new();
        let (totals, host) = flow.finish(&mut events);
        for event in events {
            self.take_in(event);
        }
        if let Some(failure) = failure.or(totals.as_ref().err().cloned()) {
            self.closing.set_cause(failure);
        }
        self.closing.account = totals.unwrap_or_default();
        self.closing.host = host;
        self.closing.drops = std::mem::take(&mut self.drops).into_periods();
        self.expires = Some(now + UNCOLLECTED_LIFE_NS);
        info!("ended{}", self.closing.cause.as_ref().map(|cause| format!(": {cause}")).unwrap_or_default());
    }

    pub fn collect(&mut self, request: &Collect, now: Mono) -> Collected {
        if request.stop {
            self.told_to_stop.get_or_insert(now);
        }
        self.sender_is_gone |= request.sender_is_gone;
        let mut collected = Collected {
            now: self.clock.stamp(now),
            revision: COLLECT_REVISION,
            steps: self.steps.clone(),
            ..Collected::default()
        };
        if let Some(journal) = &mut self.journal {
            for (known, sent) in self.sent.iter_mut().zip(request.all_sent()) {
                known.get_or_insert(*sent);
            }
            let page = journal.fetch_keeping(request.from, request.stored.unwrap_or(request.from), ENTRIES_IN_MESSAGE);
            collected.is_overtaken = page.is_none();
            (collected.entries, collected.more) = page.unwrap_or_default();
            let has_all_entries = !collected.more && !collected.is_overtaken;
            if has_all_entries && (request.with_total || self.running.is_none()) {
                let basis = match &mut self.running {
                    Some(running) => running.flow.basis(now),
                    None => self.closing.drained.as_ref().map_or(ClockBasis::UNKNOWN, |drained| drained.basis),
                };
                collected.total = Some((journal.total().clone(), basis));
            }
        } else {
            (collected.sent, collected.subflows_sent) = for_message(&self.final_sent().unwrap_or_default());
        }
        if self.running.is_none() && !collected.more {
            collected.closing = Some(self.closing.clone());
        }
        if request.is_recorded {
            self.expires = self.expires.map(|expires| expires.min(now + COLLECTED_LIFE_NS));
        }
        collected
    }
}
