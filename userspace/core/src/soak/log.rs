//! One flow of a soak, folded from its records: how far it has got, and its result so far.

use std::collections::BTreeMap;

use super::delay_steps::DelaySteps;
use super::journal::Allowance;
use super::patterns::Span;
use super::warnings::Warnings;
use crate::findings::{Notice, RATE_KEPT, Warning};
use crate::measure::event::{Event, EventKind, Place, SteppedClock};
use crate::measure::ledger::Lost;
use crate::measure::tally::{Counts, Tally};
use crate::results::interval_sum::IntervalSum;
use crate::results::record::{Checkpoint, FlowStart, Interval, Record, SoakTrial, SoakTrialEnd};
use crate::results::result::{ClockBasis, FlowResult, SubflowResult, ratio};
use crate::results::verdict::{Judgement, Verdict};
use crate::time::SECOND;
use crate::trial::FlowSpec;
use crate::trial::pacer::Lateness;

/// Of a trial's losses, and of its outages. Any more are joined to the last.
const MOST_SPANS: usize = 50_000;

#[derive(Clone)]
pub struct OpenTrial {
    pub trial: SoakTrial,
    /// How many of the receiver's journal entries are in the records.
    pub entries: u64,
    /// How many steps of each clock are in the records, by their `detail`.
    pub clock_steps: BTreeMap<String, usize>,
    /// The end of the latest interval in which packets came.
    pub heard_until_ns: i64,
    /// The loss events and the outages so far, which get their places at the end.
    pub losses: Vec<Span>,
    pub silences: Vec<Span>,
    /// The intervals' length, up to the latest in which packets came.
    heard_length_ns: i64,
    step_events: Vec<Event>,
    sum: IntervalSum,
    checkpoint: Option<Checkpoint>,
}

impl OpenTrial {
    pub fn accounted(&self) -> u64 {
        self.sum.tally.counts.accounted()
    }

    /// How many of the steps that a host saw in one clock are in the records.
    pub fn count_recorded_steps(&self, host: &str, clock: SteppedClock, steps_ns: &[i64]) -> usize {
        let is_one = |event: &&Event| match &event.host {
            Some(own) => own == host && event.clock == Some(clock),
            // A file of release 0.1.0 names neither, but a step's size, to the nanosecond, tells it from any other.
            None => event.step_ns.is_some_and(|step_ns| steps_ns.contains(&step_ns)),
        };
        self.step_events.iter().filter(is_one).count()
    }

    pub fn length_ns(&self) -> i64 {
        self.sum.length_ns
    }

    /// Whether nothing came in the latest interval.
    pub fn has_silent_intervals(&self) -> bool {
        self.sum.length_ns > self.heard_length_ns
    }

    pub fn basis(&self) -> ClockBasis {
        self.checkpoint.as_ref().map_or(ClockBasis::UNKNOWN, |checkpoint| checkpoint.basis)
    }

    /// The intervals' counts, with the checkpoint's finer distributions where those will do.
    pub fn tally(&self) -> Tally {
        let (coarse, Some(Checkpoint { tally: fine, .. })) = (&self.sum.tally, &self.checkpoint) else {
            return self.sum.tally.clone();
        };
        let mut tally = fine.clone();
        if fine.counts.accounted() != coarse.counts.accounted() {
            tally.histograms.delay_ns = coarse.histograms.delay_ns.clone();
            tally.counts =
                Counts { dscp_seen: fine.counts.dscp_seen, ttl_range: fine.counts.ttl_range, ..coarse.counts };
        }
        tally
    }

    /// For how long a trial that was cut short was measured. Its intervals also cover the receiver's wait for more.
    fn length_before_break_ns(&self, result: &FlowResult) -> i64 {
        let gap_ns = self.trial.start.spec.pattern.mean_gap_ns().unwrap_or(0.0) as i64;
        let span_ns = result.sender.span_ns.max(result.receiver.span_ns);
        span_ns.map_or(self.heard_length_ns, |span_ns| span_ns.saturating_add(gap_ns))
    }

    /// The verdict that a trial which was cut short would have had, had it been planned to end there.
    fn verdict_before_break(&self, result: &FlowResult) -> Verdict {
        let gap_ns = self.trial.start.spec.pattern.mean_gap_ns().unwrap_or(f64::INFINITY);
        // Losses in the last second may not have been counted yet.
        let counted_ns = self.length_before_break_ns(result).saturating_sub(2 * SECOND);
        let is_slow = (self.accounted() as f64 + 1.0) * gap_ns < RATE_KEPT * counted_ns as f64;
        match result.lost {
            Lost { receiver: 1.., .. } | Lost { nic: 1.., .. } => Verdict::ReceiverLimited,
            Lost { sender: 1.., .. } => Verdict::SenderLimited,
            _ if is_slow => Verdict::SenderLimited,
            _ => Verdict::Valid,
        }
    }

    fn is_fully_described(&self) -> bool {
        self.checkpoint.as_ref().map_or(0, |checkpoint| checkpoint.tally.counts.accounted()) == self.accounted()
    }
}

/// What the trials that have ended add up to.
#[derive(Clone, Default)]
struct Totals {
    sum: IntervalSum,
    lost: Lost,
    basis: Option<ClockBasis>,
    lateness: Option<Lateness>,
    held_ns: Option<i64>,
    /// Packets and time, of the trials whose sender gave its totals.
    sending: (u64, i64),
    is_partly_coarse: bool,
    /// Those of the latest trial.
    subflows: Vec<SubflowResult>,
}

impl Totals {
    fn add(&mut self, open: &OpenTrial, result: Option<&FlowResult>) {
        self.sum.absorb(&open.sum, &open.tally());
        self.is_partly_coarse |= !open.is_fully_described();
        self.lost.add(&result.map_or(Lost::somewhere(open.sum.tally.counts.lost), |result| result.lost));
        if open.sum.tally.counts.received > 0 {
            let new = open.basis();
            let old = self.basis.unwrap_or(open.basis());
            let looseness = |basis: &ClockBasis| basis.error_bound.unwrap_or(i64::MAX);
            self.basis = Some(std::cmp::max_by_key(old, new, looseness));
        }
        self.subflows = result.map_or(Vec::new(), |result| result.subflows.clone());
        let Some(sender) = result.map(|result| &result.sender) else { return };
        if let Some(span_ns) = sender.span_ns {
            let (packets, ns) = self.sending;
            self.sending = (packets.saturating_add(sender.packets.saturating_sub(1)), ns.saturating_add(span_ns));
        }
        self.held_ns = self.held_ns.max(sender.held_ns);
        if let Some(more) = sender.lateness {
            let sum = self.lateness.get_or_insert_default();
            sum.stalls = sum.stalls.saturating_add(more.stalls);
            sum.stalled_ns = sum.stalled_ns.saturating_add(more.stalled_ns);
            sum.max_late_ns = sum.max_late_ns.max(more.max_late_ns);
        }
    }
}

#[derive(Clone, Default)]
pub struct FlowLog {
    pub open: Option<OpenTrial>,
    pub trials: usize,
    /// The plan's time before this is accounted for, by trials or by outages.
    pub settled_until_ns: i64,
    pub allowance: Allowance,
    /// The time for which the flow should have run and didn't, and the first reason.
    pub(super) missed: Option<(i64, String)>,
    /// That time, by where the fault was.
    pub(super) missed_by_place: Vec<(Place, i64)>,
    /// How many of the outages were time that went unmeasured.
    pub(super) breaks: u64,
    /// The worst of the trials' verdicts, leaving their breaks aside.
    worst_while_measured: Option<Verdict>,
    lost_without_counters: u64,
    sent_into_outages_ns: i64,
    /// The worst of the trials' verdicts, and its first reason.
    pub(super) verdict: Option<Judgement>,
    warnings: Warnings,
    latest: Option<FlowStart>,
    totals: Totals,
    delay_steps: DelaySteps,
}

impl FlowLog {
    /// The flow's settings in its latest trial.
    pub fn spec(&self) -> Option<&FlowSpec> {
        self.latest.as_ref().map(|start| &start.spec)
    }

    pub(super) fn missed_at(&self, place: Place) -> i64 {
        self.missed_by_place.iter().find(|(own, _)| *own == place).map_or(0, |(_, ns)| *ns)
    }

    pub(super) fn measured_ns(&self) -> i64 {
        self.totals.sum.length_ns
    }

    pub(super) fn verdict_while_measured(&self) -> Verdict {
        self.worst_while_measured.unwrap_or(Verdict::Interrupted)
    }

    /// The unattributed loss of the trials that were cut short.
    pub(super) fn lost_without_counters(&self) -> u64 {
        self.lost_without_counters
    }

    /// For how long the sender went on in outages that are also booked as missed time.
    pub(super) fn sent_into_outages_ns(&self) -> i64 {
        self.sent_into_outages_ns
    }

    /// `record` is one of this flow's. Returns a step in delay that it brings to light.
    pub fn add(&mut self, record: &Record) -> Option<Event> {
        match record {
            Record::SoakTrial(trial) => {
                // Only a damaged file has a trial without an end before the next.
                self.open.take().inspect(|open| self.totals.add(open, None));
                let (sum, clock_steps, step_events) = Default::default();
                let heard_until_ns = trial.utc_ns;
                let trial = SoakTrial::clone(trial);
                self.trials += 1;
                self.latest = Some(trial.start.clone());
                self.open = Some(OpenTrial {
                    trial,
                    entries: 0,
                    clock_steps,
                    heard_until_ns,
                    losses: Vec::new(),
                    silences: Vec::new(),
                    heard_length_ns: 0,
                    step_events,
                    sum,
                    checkpoint: None,
                });
            }
            Record::Interval(interval) => return self.add_interval(interval),
            Record::Event(event) => self.add_event(event),
            Record::Checkpoint(checkpoint) => self.open.as_mut()?.checkpoint = Some(Checkpoint::clone(checkpoint)),
            Record::SoakTrialEnd(end) => self.end_trial(end),
            _ => {}
        }
        None
    }

    fn add_interval(&mut self, interval: &Interval) -> Option<Event> {
        let open = self.open.as_mut()?;
        open.entries += 1;
        open.sum.add(interval);
        if interval.received > 0 {
            open.heard_length_ns = open.sum.length_ns;
            open.heard_until_ns = interval.utc_ns?.saturating_add(interval.end_ns.saturating_sub(interval.start_ns));
        }
        self.delay_steps.add(interval)
    }

    fn add_event(&mut self, event: &Event) {
        match (&mut self.open, event.kind) {
            (_, EventKind::DelayStep) => {}
            (Some(open), EventKind::ClockStep) => {
                *open.clock_steps.entry(event.detail.clone().unwrap_or_default()).or_default() += 1;
                open.step_events.push(event.clone());
            }
            (Some(open), kind) => {
                open.entries += 1;
                if event.summarises.is_none() {
                    self.allowance.spend(kind);
                }
                match kind {
                    EventKind::Loss => add_span(&mut open.losses, event),
                    EventKind::Outage => add_span(&mut open.silences, event),
                    _ => {}
                }
            }
            (None, _) => {
                self.settled_until_ns = event.utc_ns.saturating_add(event.duration_ns);
                let (missed_ns, _) = self.missed.get_or_insert_with(|| (0, event.detail.clone().unwrap_or_default()));
                *missed_ns = missed_ns.saturating_add(event.duration_ns);
                self.breaks += u64::from(event.is_unmeasured_time());
                let place = event.place.unwrap_or(Place::Unattributed);
                match self.missed_by_place.iter_mut().find(|(own, _)| *own == place) {
                    Some((_, ns)) => *ns = ns.saturating_add(event.duration_ns),
                    None => self.missed_by_place.push((place, event.duration_ns)),
                }
            }
        }
    }

    fn end_trial(&mut self, SoakTrialEnd { utc_ns, result, .. }: &SoakTrialEnd) {
        let Some(mut open) = self.open.take() else { return };
        let mut verdict = result.verdict;
        if let Some(flow) = result.flows.first().filter(|_| verdict == Verdict::Interrupted) {
            verdict = open.verdict_before_break(flow);
            open.sum.length_ns = open.length_before_break_ns(flow);
            self.lost_without_counters = self.lost_without_counters.saturating_add(flow.lost.unattributed);
            let lost_until_ns = open.losses.iter().fold(*utc_ns, |latest, loss| latest.max(loss.until));
            self.sent_into_outages_ns = self.sent_into_outages_ns.saturating_add(lost_until_ns.saturating_sub(*utc_ns));
        }
        self.worst_while_measured.take_if(|worst| worst.gravity() < verdict.gravity());
        self.worst_while_measured.get_or_insert(verdict);
        self.totals.add(&open, result.flows.first());
        self.delay_steps.end_trial(open.basis().error_bound);
        self.settled_until_ns = *utc_ns;
        if self.verdict.as_ref().is_none_or(|worst| result.verdict.gravity() > worst.verdict.gravity()) {
            self.verdict = Some(result.judgement());
        }
        for notice in result.all_notices() {
            self.warnings.add(notice);
        }
    }

    /// The flow's result, tally and warnings. `None` if it never began.
    pub(super) fn result(&self) -> Option<(FlowResult, Tally, Vec<Notice>)> {
        let start = self.latest.as_ref()?;
        let mut totals = self.totals.clone();
        let mut warnings = self.warnings.notices();
        self.open.iter().for_each(|open| totals.add(open, None));
        let mut flow = totals.sum.result(start, totals.basis.unwrap_or(ClockBasis::UNKNOWN));
        flow.lost = totals.lost;
        flow.sender.lateness = totals.lateness;
        flow.sender.held_ns = totals.held_ns;
        flow.sender.wire_bps =
            ratio(totals.sending.0, totals.sending.1.max(0) as u64).map(|rate| rate * 1e9 * start.wire_bits);
        // The clocks of different trials have no common origin.
        flow.receiver.span_ns = flow.receiver.span_ns.filter(|_| self.trials == 1 && !totals.is_partly_coarse);
        // Each trial has other ports, so only its own record can give its sub-flows.
        if self.trials == 1 {
            flow.subflows = totals.subflows;
        }
        if totals.is_partly_coarse {
            warnings.push(Warning::SoakTrialEndMissing {}.into());
        }
        Some((flow, totals.sum.tally, warnings))
    }
}

fn add_span(spans: &mut Vec<Span>, event: &Event) {
    match spans.get_mut(MOST_SPANS - 1) {
        Some(last) => drop(last.join(&Span::of(event), i64::MAX)),
        None => spans.push(Span::of(event)),
    }
}
