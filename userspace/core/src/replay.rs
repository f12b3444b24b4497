//! Folds a result file's records into its document, even if the file was cut before its end.

use serde_json::Value;

use crate::distribution::Distribution;
use crate::record::{Document, FlowStart, Interval, Record};
use crate::result::{ClockBasis, FlowResult, PacketSize, TrialResult, ratio};
use crate::soak::plan::Plan;
use crate::soak::timeline::{Conclusion, Timeline};
use crate::tally::{Histograms, Tally};
use crate::trial::MOST_FLOWS;
use crate::verdict::Verdict;

const CUT: &str = "The file ends before the trial did; the figures cover the intervals that it holds.";
const COARSE: &str = "Without the trial's end, loss is not attributed, jitter has no distribution, and a percentile \
    of delay may be off by 6% of its distance from the median.";

#[derive(Default)]
pub struct Replay {
    document: Document,
    /// The flows of a trial that has started and has no result yet.
    unfinished: Option<Vec<Unfinished>>,
    /// Likewise a soak.
    soak: Option<Timeline>,
    has_ended: bool,
}

#[derive(Default)]
struct Unfinished {
    name: String,
    /// `listen` has none, since it learns of its flows from their packets.
    start: Option<FlowStart>,
    sum: IntervalSum,
    wire_bits: f64,
}

impl Unfinished {
    fn result(&self) -> FlowResult {
        let size = PacketSize {
            payload_bytes: None,
            wire_bits: Some(self.wire_bits / self.sum.tally.counts.received.max(1) as f64),
        };
        let unannounced = || self.sum.measured(&self.name, size, ClockBasis::UNKNOWN);
        self.start.as_ref().map_or_else(unannounced, |start| self.sum.result(start, ClockBasis::UNKNOWN))
    }
}

/// As much of a flow as its intervals tell.
#[derive(Clone, Default)]
pub(crate) struct IntervalSum {
    pub tally: Tally,
    pub length_ns: i64,
    loss_periods: u64,
    reorder_extent_max: u64,
    /// Some interval lacks one of those two.
    lacks_patterns: bool,
    centres: Histograms<Option<i64>>,
}

impl IntervalSum {
    pub fn add(&mut self, interval: &Interval) {
        let mut later = Tally::default();
        let counts = &mut later.counts;
        (counts.received, counts.lost, counts.corrupt) =
            (interval.received, interval.lost, interval.corrupt.unwrap_or(0));
        (counts.duplicates, counts.reordered, counts.too_late) =
            (interval.duplicates, interval.reordered, interval.too_late);
        counts.past_deadline = interval.past_deadline.unwrap_or(0);
        counts.jitter_ns = interval.jitter_rfc3550_ns;
        later.histograms.delay_ns = interval.delay_ns.filter(|_| !interval.delay_bins.is_empty()).map(|stats| {
            Distribution { min: stats.min, max: stats.max, mean: stats.mean, bins: interval.delay_bins.clone() }
        });
        let patterns = interval.loss_periods.zip(interval.reorder_extent_max);
        let ((loss_periods, reorder_extent_max), lacks_patterns) = (patterns.unwrap_or_default(), patterns.is_none());
        let length_ns = interval.end_ns.saturating_sub(interval.start_ns);
        self.absorb(&Self { length_ns, loss_periods, reorder_extent_max, lacks_patterns, ..Self::default() }, &later);
    }

    /// With `tally` in place of `later`'s own.
    pub fn absorb(&mut self, later: &Self, tally: &Tally) {
        self.tally.add_on_grid(tally, &mut self.centres);
        self.lacks_patterns |= later.lacks_patterns;
        self.length_ns = self.length_ns.saturating_add(later.length_ns);
        self.loss_periods = self.loss_periods.saturating_add(later.loss_periods);
        self.reorder_extent_max = self.reorder_extent_max.max(later.reorder_extent_max);
    }

    fn measured(&self, name: &str, size: PacketSize, basis: ClockBasis) -> FlowResult {
        let mut flow = FlowResult::measured(name, &self.tally, size, None, basis);
        let pps = ratio(self.tally.counts.received, self.length_ns.max(0) as u64).map(|per_ns| per_ns * 1e9);
        flow.receiver.set_rate(pps, size);
        FlowResult {
            loss_periods: (!self.lacks_patterns).then_some(self.loss_periods),
            reorder_extent_max: (!self.lacks_patterns).then_some(self.reorder_extent_max),
            replicated_rate: flow.replicated_rate.filter(|_| flow.duplicates == 0 || self.tally.counts.replicated > 0),
            ..flow
        }
    }

    pub fn result(&self, start: &FlowStart, basis: ClockBasis) -> FlowResult {
        let FlowStart { spec, frame_bytes, wire_bits, sender, receiver, .. } = start;
        let size = PacketSize { payload_bytes: Some(spec.payload_bytes), wire_bits: Some(*wire_bits) };
        let mut flow = self.measured(&spec.name, size, basis);
        (flow.sender.setup, flow.receiver.setup) = (Some(sender.clone()), receiver.clone());
        flow.sender.requested_wire_bps = spec.pattern.mean_gap_ns().map(|gap_ns| (wire_bits * 1e9 / gap_ns).round());
        FlowResult {
            frame_bytes: Some(*frame_bytes),
            reply_bytes: spec.reply().map(|reply| reply.payload_bytes),
            pattern: Some(spec.pattern),
            vdif: spec.vdif,
            corrupt: spec.settings.verify.then_some(self.tally.counts.corrupt),
            past_deadline: spec.settings.deadline_ns.map(|_| self.tally.counts.past_deadline),
            ..flow
        }
    }
}

impl Replay {
    pub fn add(&mut self, record: &Record) {
        if self.soak.is_some() && matches!(record, Record::Result { .. }) {
            self.reopen();
        }
        self.document.add(record);
        self.soak.iter_mut().for_each(|soak| soak.add(record));
        match record {
            Record::Start { flows, .. } => {
                let announced = |start: &FlowStart| Unfinished {
                    name: start.spec.name.clone(),
                    start: Some(start.clone()),
                    ..Unfinished::default()
                };
                self.unfinished = Some(flows.iter().take(MOST_FLOWS).map(announced).collect());
            }
            Record::TcpStart { .. } => self.unfinished = Some(Vec::new()),
            Record::Interval(_) if self.soak.is_some() => self.reopen(),
            Record::Interval(interval) => self.add_interval(interval),
            Record::Plan(plan) => self.soak = Some(Timeline::new(Plan::clone(plan))),
            Record::Result { .. } => self.unfinished = None,
            // A soak that was stopped has been resumed.
            Record::Stint(_) | Record::Event(_) | Record::StintEnd(_) if self.soak.is_some() => self.reopen(),
            Record::End { .. } => self.has_ended = true,
            _ => {}
        }
    }

    fn add_interval(&mut self, interval: &Interval) {
        let flows = self.unfinished.get_or_insert_default();
        if flows.len() < MOST_FLOWS && flows.iter().all(|flow| flow.name != interval.flow) {
            flows.push(Unfinished { name: interval.flow.clone(), ..Unfinished::default() });
        }
        if let Some(flow) = flows.iter_mut().find(|flow| flow.name == interval.flow) {
            flow.sum.add(interval);
            flow.wire_bits +=
                interval.wire_bps.unwrap_or(0.0) * interval.end_ns.saturating_sub(interval.start_ns) as f64 / 1e9;
        }
    }

    fn reopen(&mut self) {
        (self.has_ended, self.document.error) = (false, None);
        self.document.trials.clear();
    }

    /// For resuming a soak.
    pub fn into_timeline(self) -> Option<Timeline> {
        self.soak
    }

    pub fn finish(mut self) -> Document {
        if let Some(soak) = self.soak.filter(|_| !self.has_ended || self.document.trials.is_empty()) {
            let Conclusion { trial, summary, .. } = soak.conclude();
            self.document.trials = vec![trial];
            if let Ok(Value::Object(summary)) = serde_json::to_value(summary) {
                self.document.summary = summary;
            }
        }
        self.document.trials.extend(self.unfinished.map(|flows| TrialResult {
            verdict: Verdict::Interrupted,
            reason: CUT.into(),
            warnings: flows.first().map(|_| COARSE.into()).into_iter().collect(),
            flows: flows.iter().map(Unfinished::result).collect(),
            streams: Vec::new(),
            hosts: Box::default(),
        }));
        self.document
    }
}
