//! When a trial's packets arrived and when its lost ones were due, summed into equal batches of time.

use crate::experiment::median;
use crate::measure::incident::LossSpan;
use crate::results::record::Interval;

/// Few batches are long ones, and a burst must be short against a batch for the batches to be independent.
const MOST_BATCHES: f64 = 16.0;

/// A trial's packets in one slice of its time.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Batch {
    pub sent: f64,
    pub lost: f64,
}

/// Packets that are evenly spread over a time.
#[derive(Clone, Copy, Debug)]
struct Span {
    start_ns: f64,
    end_ns: f64,
    packets: f64,
}

impl Span {
    fn new(start_ns: i64, end_ns: i64, packets: u64) -> Self {
        let start_ns = start_ns.max(0) as f64;
        Self { start_ns, end_ns: (end_ns as f64).max(start_ns + 1.0), packets: packets as f64 }
    }

    fn packets_between(&self, start_ns: f64, end_ns: f64) -> f64 {
        let overlap_ns = self.end_ns.min(end_ns) - self.start_ns.max(start_ns);
        self.packets * overlap_ns.max(0.0) / (self.end_ns - self.start_ns).max(1.0)
    }
}

/// Of one flow, or of several that ran at once.
#[derive(Clone, Debug, Default)]
pub struct LossTimes {
    /// One for each interval in which packets arrived.
    received: Vec<Span>,
    lost: Vec<Span>,
}

impl LossTimes {
    pub fn add(&mut self, interval: &Interval) {
        if interval.received > 0 {
            self.received.push(Span::new(interval.start_ns, interval.end_ns, interval.received));
        }
        let span = |loss: &LossSpan| Span::new(loss.start_ns, loss.end_ns, loss.packets);
        self.lost.extend(interval.losses.iter().map(span));
    }

    /// Takes in a flow that ran at the same time.
    pub fn merge(&mut self, other: &Self) {
        self.received.extend(&other.received);
        self.lost.extend(&other.lost);
    }

    /// The batches, which share `lost` packets as they share the timed losses. Empty if no loss was timed.
    pub(super) fn batches(&self, lost: u64) -> Vec<Batch> {
        let timed: f64 = self.lost.iter().map(|span| span.packets).sum();
        let interval_ns = median(self.received.iter().map(|span| span.end_ns - span.start_ns));
        let Some(interval_ns) = interval_ns.filter(|_| timed > 0.0 || lost == 0) else { return Vec::new() };
        let whole_ns = self.received.iter().chain(&self.lost).map(|span| span.end_ns).fold(0.0, f64::max);
        // Losses are timed to within an interval, so a batch that split one would smooth them.
        let intervals = (whole_ns / interval_ns.max(1.0)).round().max(1.0);
        let intervals_in_batch = (intervals / MOST_BATCHES).ceil();
        let batch_ns = intervals_in_batch * interval_ns;
        let count = (intervals / intervals_in_batch).round() as usize;
        let batch = |number: usize| {
            let start_ns = number as f64 * batch_ns;
            let end_ns = if number + 1 == count { whole_ns } else { start_ns + batch_ns };
            let sum = |spans: &[Span]| spans.iter().map(|span| span.packets_between(start_ns, end_ns)).sum::<f64>();
            let timed_here = sum(&self.lost);
            Batch { sent: sum(&self.received) + timed_here, lost: timed_here * lost as f64 / timed.max(1.0) }
        };
        (0..count).map(batch).filter(|batch| batch.sent > 0.0).collect()
    }
}
