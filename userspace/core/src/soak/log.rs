//! One flow of a soak, folded from its records: how far it has got, and its result so far.

use super::delay_steps::DelaySteps;
use super::warnings::Warnings;
use crate::findings::{Notice, RATE_KEPT, Warning};
use crate::judge::{Measured, MissedTimes};
use crate::measure::event::{Event, EventKind, Place, SteppedClock};
use crate::measure::ledger::Lost;
use crate::measure::tally::Tally;
use crate::results::accumulator::{FlowAccumulator, Report};
use crate::results::journal::Allowance;
use crate::results::record::{Interval, Record, SoakTrial, SoakTrialEnd};
use crate::results::result::{FlowResult, ratio};
use crate::results::verdict::{Judgement, Verdict};
use crate::time::SECOND;
use crate::trial::FlowSpec;
use crate::trial::pacer::Lateness;

/// A trial of the flow whose end is not yet in the records.
#[derive(Clone)]
pub struct OpenTrial {
    pub trial: SoakTrial,
    pub flow: FlowAccumulator,
    /// How many of the receiver's journal entries are in the records.
    pub entries: u64,
    /// The end of the latest interval in which packets came.
    pub heard_until_ns: i64,
    /// The intervals' length up to then.
    heard_length_ns: i64,
    /// The end of the latest loss.
    lost_until_ns: i64,
    clock_steps: Vec<Event>,
}

impl OpenTrial {
    fn new(trial: SoakTrial) -> Self {
        let (flow, began_ns) = (FlowAccumulator::of_start(&trial.start), trial.utc_ns);
        Self {
            trial,
            flow,
            entries: 0,
            heard_until_ns: began_ns,
            heard_length_ns: 0,
            lost_until_ns: began_ns,
            clock_steps: Vec::new(),
        }
    }

    /// How many of the steps that a host saw in one clock are in the records.
    pub fn recorded_steps(&self, host: &str, clock: SteppedClock) -> usize {
        self.clock_steps.iter().filter(|step| step.host.as_deref() == Some(host) && step.clock == Some(clock)).count()
    }

    /// Whether nothing came in the latest interval.
    pub fn has_silent_intervals(&self) -> bool {
        self.flow.length_ns > self.heard_length_ns
    }

    /// For how long a trial that was cut short ran. Its intervals also cover the receiver's wait for more.
    fn length_before_break_ns(&self, result: &FlowResult) -> i64 {
        let span_ns = result.sender.span_ns.max(result.receiver.span_ns);
        span_ns.map_or(self.heard_length_ns, |span_ns| span_ns.saturating_add(self.flow.gap_ns() as i64))
    }

    /// The verdict that a trial which was cut short would have had, had it been planned to end there.
    fn verdict_before_break(&self, result: &FlowResult) -> Verdict {
        // Losses in the last second may not have been counted yet.
        let uncounted_ns = result.sender.paused_ns.unwrap_or(0).saturating_add(2 * SECOND);
        let counted_ns = self.length_before_break_ns(result).saturating_sub(uncounted_ns);
        let sent_ns = (self.flow.tally.counts.accounted() as f64 + 1.0) * self.flow.gap_ns();
        match result.lost {
            _ if sent_ns < RATE_KEPT * counted_ns as f64 => Verdict::SenderLimited,
            Lost { receiver: 1.., .. } | Lost { nic: 1.., .. } => Verdict::ReceiverLimited,
            Lost { sender: 1.., .. } => Verdict::SenderLimited,
            _ => Verdict::Valid,
        }
    }
}

/// What the trials add up to.
#[derive(Clone)]
struct Totals {
    flow: FlowAccumulator,
    lost: Lost,
    /// Of the trials whose sender gave its totals.
    lateness: Option<Lateness>,
    sent_packets: u64,
    sending_ns: i64,
    paused_ns: i64,
    catch_up_loss: u64,
    /// The latest trial's result, with the longest waits of any.
    latest: Option<FlowResult>,
}

impl Totals {
    fn new(trial: &SoakTrial) -> Self {
        let flow = FlowAccumulator::of_start(&trial.start);
        Self {
            flow,
            lost: Lost::default(),
            lateness: None,
            sent_packets: 0,
            sending_ns: 0,
            paused_ns: 0,
            catch_up_loss: 0,
            latest: None,
        }
    }

    fn add(&mut self, open: &OpenTrial, result: Option<&FlowResult>) {
        self.flow.append(&open.flow);
        self.lost.add(&result.map_or(Lost::somewhere(open.flow.tally.counts.lost), |result| result.lost));
        let Some(mut result) = result.cloned() else { return };
        let sender = &mut result.sender;
        let paused_ns = sender.paused_ns.unwrap_or(0);
        if let Some(span_ns) = sender.span_ns {
            self.sent_packets = self.sent_packets.saturating_add(sender.packets.saturating_sub(1));
            self.sending_ns = self.sending_ns.saturating_add(span_ns.saturating_sub(paused_ns));
        }
        self.paused_ns = self.paused_ns.saturating_add(paused_ns);
        self.catch_up_loss = self.catch_up_loss.saturating_add(sender.catch_up_loss.unwrap_or(0));
        if let Some(more) = sender.lateness {
            let sum = self.lateness.get_or_insert_default();
            sum.stalls = sum.stalls.saturating_add(more.stalls);
            sum.stalled_ns = sum.stalled_ns.saturating_add(more.stalled_ns);
            sum.max_late_ns = sum.max_late_ns.max(more.max_late_ns);
        }
        if let Some(earlier) = self.latest.take().map(|latest| latest.sender) {
            sender.held_ns = sender.held_ns.max(earlier.held_ns);
            sender.blocked_ns = sender.blocked_ns.max(earlier.blocked_ns);
            sender.backlog_ns = sender.backlog_ns.max(earlier.backlog_ns);
            sender.longest_send_ns = sender.longest_send_ns.max(earlier.longest_send_ns);
            sender.large_batch_packets = [sender.large_batch_packets, earlier.large_batch_packets]
                .into_iter()
                .flatten()
                .reduce(u64::saturating_add);
        }
        self.latest = Some(result);
    }

    fn result(self, trials: usize) -> FlowResult {
        let mut result = self.flow.result();
        let latest = self.latest.unwrap_or_default();
        let sender = &mut result.sender;
        sender.lateness = self.lateness;
        sender.wire_bps =
            ratio(self.sent_packets, self.sending_ns.max(0) as u64).map(|rate| rate * 1e9 * self.flow.wire_bits());
        sender.paused_ns = Some(self.paused_ns).filter(|ns| *ns > 0);
        sender.catch_up_loss = Some(self.catch_up_loss).filter(|packets| *packets > 0);
        (sender.held_ns, sender.blocked_ns) = (latest.sender.held_ns, latest.sender.blocked_ns);
        (sender.backlog_ns, sender.longest_send_ns) = (latest.sender.backlog_ns, latest.sender.longest_send_ns);
        sender.large_batch_packets = latest.sender.large_batch_packets;
        result.lost = self.lost;
        // Each trial has its own ports and its own origin of time.
        if trials == 1 {
            (result.subflows, result.outages, result.availability) =
                (latest.subflows, latest.outages, latest.availability);
        }
        result
    }
}

#[derive(Clone, Default)]
pub struct FlowLog {
    pub open: Option<OpenTrial>,
    pub trials: usize,
    /// The plan's time before this is accounted for, by trials or by outages.
    pub settled_until_ns: i64,
    pub allowance: Allowance,
    pub(super) missed: MissedTimes,
    /// The first reason for missing any time.
    pub(super) why_missed: Option<String>,
    /// How many of the outages were time that went unmeasured.
    pub(super) breaks: u64,
    /// The worst of the trials' verdicts, and its first reason.
    pub(super) verdict: Option<Judgement>,
    /// The worst verdict of a trial that can pass no limit, leaving breaks aside.
    untested_as: Option<Verdict>,
    /// In files of version 0.1, a break begins with the packets that were sent into it, and those are lost already.
    sent_into_breaks_ns: i64,
    warnings: Warnings,
    spec: Option<FlowSpec>,
    totals: Option<Totals>,
    delay_steps: DelaySteps,
}

impl FlowLog {
    /// The flow's settings in its latest trial.
    pub fn spec(&self) -> Option<&FlowSpec> {
        self.spec.as_ref()
    }

    /// `record` is one of this flow's. Returns a step in delay that it brings to light.
    pub fn add(&mut self, record: &Record) -> Option<Event> {
        match record {
            Record::SoakTrial(trial) => self.begin_trial(trial),
            Record::Interval(interval) => return self.add_interval(interval),
            Record::Event(event) => self.add_event(event),
            Record::Checkpoint(total) => self.open.as_mut()?.flow.add(Report::Total(&total.tally, total.basis)),
            Record::SoakTrialEnd(end) => self.end_trial(end),
            Record::Header(_)
            | Record::Notice(_)
            | Record::Plan(_)
            | Record::Start { .. }
            | Record::TcpStart { .. }
            | Record::TcpInterval(_)
            | Record::Histograms { .. }
            | Record::Result { .. }
            | Record::Progress { .. }
            | Record::End { .. } => {}
        }
        None
    }

    fn begin_trial(&mut self, trial: &SoakTrial) {
        let totals = self.totals.get_or_insert_with(|| Totals::new(trial));
        // Only a damaged file has a trial without an end before the next.
        self.open.replace(OpenTrial::new(trial.clone())).inspect(|open| totals.add(open, None));
        self.trials += 1;
        self.spec = Some(trial.start.spec.clone());
    }

    fn add_interval(&mut self, interval: &Interval) -> Option<Event> {
        let open = self.open.as_mut()?;
        open.entries += 1;
        open.flow.add(Report::Interval(interval));
        if interval.received > 0 {
            open.heard_length_ns = open.flow.length_ns;
            open.heard_until_ns = interval.utc_ns?.saturating_add(interval.end_ns.saturating_sub(interval.start_ns));
        }
        self.delay_steps.add(interval)
    }

    fn add_event(&mut self, event: &Event) {
        let until_ns = event.utc_ns.saturating_add(event.duration_ns);
        match (&mut self.open, event.kind) {
            (_, EventKind::DelayStep) => {}
            (Some(open), EventKind::ClockStep) => open.clock_steps.push(event.clone()),
            (Some(open), kind @ (EventKind::Loss | EventKind::Reordering | EventKind::Outage)) => {
                open.entries += 1;
                if event.summarises.is_none() {
                    self.allowance.spend(kind);
                }
                if kind == EventKind::Loss {
                    open.lost_until_ns = open.lost_until_ns.max(until_ns);
                }
                open.flow.add(Report::Incident(kind, event.incident()));
            }
            (None, _) => {
                self.settled_until_ns = until_ns;
                self.why_missed.get_or_insert_with(|| event.detail.clone().unwrap_or_default());
                self.breaks += u64::from(event.is_unmeasured_time());
                self.missed.add(event.place.unwrap_or(Place::Unattributed), event.duration_ns);
            }
        }
    }

    fn end_trial(&mut self, SoakTrialEnd { utc_ns, result, .. }: &SoakTrialEnd) {
        let Some(mut open) = self.open.take() else { return };
        let mut verdict = result.verdict;
        if let Some(flow) = result.flows.first() {
            if verdict == Verdict::Interrupted {
                verdict = open.verdict_before_break(flow);
                open.flow.length_ns = open.length_before_break_ns(flow);
                let overlap_ns = open.lost_until_ns.saturating_sub(*utc_ns).max(0);
                self.sent_into_breaks_ns = self.sent_into_breaks_ns.saturating_add(overlap_ns);
            }
            for (place, paused_ns) in MissedTimes::of(flow).0 {
                self.missed.add(place, paused_ns);
                self.why_missed.get_or_insert_with(|| "its probes went unanswered, so sending was paused".into());
            }
        }
        if !Measured::is_whole(verdict, &result.flows) {
            self.untested_as = self.untested_as.into_iter().chain([verdict]).max_by_key(|verdict| verdict.gravity());
        }
        self.totals.iter_mut().for_each(|totals| totals.add(&open, result.flows.first()));
        self.delay_steps.end_trial(open.flow.basis().error_bound);
        self.settled_until_ns = *utc_ns;
        if self.verdict.as_ref().is_none_or(|worst| result.verdict.gravity() > worst.verdict.gravity()) {
            self.verdict = Some(result.judgement());
        }
        result.all_notices().into_iter().for_each(|notice| self.warnings.add(notice));
    }

    /// The flow's result, tally and warnings. `None` if it never began.
    pub(super) fn result(&self) -> Option<(FlowResult, Tally, Vec<Notice>)> {
        let mut totals = self.totals.clone()?;
        let mut warnings = self.warnings.notices();
        self.open.iter().for_each(|open| totals.add(open, None));
        warnings.extend(totals.flow.is_coarse().then(|| Warning::CoarseDistributions {}.into()));
        let tally = Tally { histograms: totals.flow.histograms(), ..totals.flow.tally.clone() };
        Some((totals.result(self.trials), tally, warnings))
    }

    /// What the judge may make of `flow`, which is this flow's result. Breaks alone don't keep it from passing.
    pub(super) fn measured<'a>(&self, flow: &'a FlowResult, is_over: bool) -> Measured<'a> {
        let untested_as = if is_over { self.untested_as } else { Some(Verdict::Interrupted) };
        let length_ns = self.totals.as_ref().map_or(0, |totals| totals.flow.length_ns.saturating_sub(totals.paused_ns));
        let mut missed = self.missed.clone();
        missed.add(Place::Path, -self.sent_into_breaks_ns);
        let verdict = untested_as.unwrap_or(Verdict::Valid);
        Measured { flow, verdict, is_whole: untested_as.is_none(), measured_ns: length_ns.max(0), missed }
    }
}
