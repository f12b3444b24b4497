//! Outages: long times in which none of a flow's packets arrived, though they were due.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::measure::event::EventKind;
use crate::measure::incident::IntervalIncidents;
use crate::measure::tally::Counts;
use crate::time::{SECOND, Stamp};
use crate::trial::pacer::Lateness;
use crate::trial::{FlowSpec, Pattern};

const MOST_OUTAGES: usize = 4096;
/// A silence is the sender's own if its stalls make up this share of it.
const EXPLAINED: f64 = 0.8;

/// From one arrival to the next, or to the flow's start or end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Outage {
    /// Counted from the same moment as an interval's `start_ns`.
    pub start_ns: i64,
    pub duration_ns: i64,
}

/// Collects a flow's silences from its intervals.
pub struct Silences {
    least_ns: i64,
    /// A sub-flow's silence is not the flow's.
    is_spread: bool,
    last_arrival_ns: i64,
    end_ns: i64,
    found: Vec<Outage>,
}

impl Silences {
    /// `subflow` is any of the flow's `subflows`. `None` for round trips, which fall silent after any one loss.
    pub fn new(subflow: &FlowSpec, subflows: usize) -> Option<Self> {
        let usual_ns = match subflow.pattern {
            Pattern::Paced { gap_ns } => 10.0 * gap_ns,
            // A longer random gap has a chance of 1 in 10^13.
            Pattern::Poisson { gap_ns } => 30.0 * gap_ns,
            Pattern::Burst { period_ns, .. } => 1.5 * period_ns,
            Pattern::Max => 0.0,
            Pattern::Request | Pattern::Reply => return None,
        };
        let least_ns = SECOND.max((usual_ns / subflows as f64) as i64);
        Some(Self { least_ns, is_spread: subflows > 1, last_arrival_ns: 0, end_ns: 0, found: Vec::new() })
    }

    pub fn add(&mut self, [start_ns, end_ns]: [i64; 2], counts: &Counts, interval: &IntervalIncidents) {
        self.end_ns = end_ns;
        let Some((first, last)) = counts.first_arrival.zip(counts.last_arrival) else { return };
        let since_origin = |at: Stamp| start_ns.saturating_add(at - interval.began);
        self.push(self.last_arrival_ns, since_origin(first));
        for (kind, silence) in &interval.incidents {
            if *kind == EventKind::Outage && silence.from >= first && silence.count == 1 && !self.is_spread {
                self.push(since_origin(silence.from), since_origin(silence.until));
            }
        }
        self.last_arrival_ns = since_origin(last);
    }

    fn push(&mut self, start_ns: i64, end_ns: i64) {
        let duration_ns = end_ns.saturating_sub(start_ns);
        if duration_ns > self.least_ns && self.found.len() < MOST_OUTAGES {
            self.found.push(Outage { start_ns, duration_ns });
        }
    }

    /// Call it after the last interval.
    pub fn finish(mut self) -> Vec<Outage> {
        self.push(self.last_arrival_ns, self.end_ns);
        self.found
    }
}

/// The silences that the sender's own stalls don't explain.
pub(super) fn outages(silences: &[Outage], lateness: Lateness) -> Vec<Outage> {
    let mut stalled_ns = lateness.stalled_ns;
    let is_outage = |silence: &&Outage| {
        let is_stall = stalled_ns.min(lateness.max_late_ns) as f64 >= EXPLAINED * silence.duration_ns as f64;
        if is_stall {
            stalled_ns = stalled_ns.saturating_sub(silence.duration_ns);
        }
        !is_stall
    };
    silences.iter().filter(is_outage).copied().collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trial::{Direction, FlowSettings, Limit};

    fn seconds(start: i64, duration: i64) -> Outage {
        Outage { start_ns: start * SECOND, duration_ns: duration * SECOND }
    }

    #[test]
    fn silences_span_intervals_and_reach_the_end() {
        let pattern = Pattern::Paced { gap_ns: 1e6 };
        let flow = FlowSpec::new(Direction::Forward, 100, pattern, Limit::Count(1), FlowSettings::default());
        let mut silences = Silences::new(&flow, 1).unwrap();
        let stamp = |second: i64| Stamp((1000 + second) * SECOND);
        for (start, arrivals) in [(0, Some([0, 7])), (10, None), (20, Some([22, 30])), (30, Some([30, 36]))] {
            let [first_arrival, last_arrival] = [0, 1].map(|end| arrivals.map(|times| stamp(times[end])));
            let counts = Counts { first_arrival, last_arrival, ..Counts::default() };
            let interval = IntervalIncidents { began: stamp(start), incidents: Vec::new() };
            silences.add([start * SECOND, (start + 10) * SECOND], &counts, &interval);
        }
        assert_eq!(silences.finish(), [seconds(7, 15), seconds(36, 4)]);
    }

    #[test]
    fn a_frozen_sender_is_no_outage() {
        let frozen = Lateness { stalls: 1, stalled_ns: 4 * SECOND, max_late_ns: 4 * SECOND };
        assert_eq!(outages(&[seconds(7, 15), seconds(36, 4)], frozen), [seconds(7, 15)]);
    }
}
