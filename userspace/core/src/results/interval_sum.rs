//! Adds a flow's intervals up into a result, for when the trial's own result is missing.

use super::record::{FlowStart, Interval};
use super::result::{ClockBasis, FlowResult, PacketSize, ratio};
use crate::measure::distribution::Distribution;
use crate::measure::tally::{Histograms, Tally};

/// As much of a flow as its intervals tell.
#[derive(Clone, Default)]
pub(crate) struct IntervalSum {
    pub tally: Tally,
    pub length_ns: i64,
    loss_periods: u64,
    reorder_extent_max: u64,
    /// Some interval lacks `loss_periods` or `reorder_extent_max`.
    lacks_patterns: bool,
    centres: Histograms<Option<i64>>,
}

impl IntervalSum {
    pub fn add(&mut self, interval: &Interval) {
        let mut later = Tally::default();
        let counts = &mut later.counts;
        counts.received = interval.received;
        counts.lost = interval.lost;
        counts.corrupt = interval.corrupt.unwrap_or(0);
        counts.duplicates = interval.duplicates;
        counts.reordered = interval.reordered;
        counts.too_late = interval.too_late;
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

    /// Adds `later`, with `tally` in place of its own tally.
    pub fn absorb(&mut self, later: &Self, tally: &Tally) {
        self.tally.add_on_grid(tally, &mut self.centres);
        self.lacks_patterns |= later.lacks_patterns;
        self.length_ns = self.length_ns.saturating_add(later.length_ns);
        self.loss_periods = self.loss_periods.saturating_add(later.loss_periods);
        self.reorder_extent_max = self.reorder_extent_max.max(later.reorder_extent_max);
    }

    pub fn measured(&self, name: &str, size: PacketSize, basis: ClockBasis) -> FlowResult {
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
        flow.sender.setup = Some(sender.clone());
        flow.receiver.setup = receiver.clone();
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
