//! Joins the intervals of a flow's sub-flows into intervals of the flow.

use std::collections::VecDeque;

use crate::measure::event::EventKind;
use crate::measure::incident::{Incident, IntervalIncidents};
use crate::measure::tally::Tally;

/// What a receiver measured in one interval.
#[derive(Clone, Debug, Default)]
pub struct IntervalReport {
    /// From the flow's first arrival.
    pub range_ns: [i64; 2],
    pub tally: Tally,
    pub incidents: IntervalIncidents,
}

/// The sub-flows' intervals must lie on one grid. A receiver that is behind makes an interval longer, and the flow's
/// interval then grows to the next boundary that all sub-flows have.
pub struct IntervalMerger {
    waiting: Vec<VecDeque<IntervalReport>>,
    unfinished: usize,
}

impl IntervalMerger {
    pub fn new(subflows: usize) -> Self {
        Self { waiting: vec![VecDeque::new(); subflows], unfinished: subflows }
    }

    pub fn add(&mut self, subflow: usize, report: IntervalReport) {
        if let Some(waiting) = self.waiting.get_mut(subflow) {
            waiting.push_back(report);
        }
    }

    /// Call it once for each sub-flow, after its last interval.
    pub fn finish_one(&mut self) {
        self.unfinished = self.unfinished.saturating_sub(1);
    }

    /// The flow's next interval, once every sub-flow has reported on it.
    pub fn take(&mut self) -> Option<IntervalReport> {
        if let [only] = &mut self.waiting[..] {
            return only.pop_front();
        }
        let end_ns = self.common_boundary_ns().or((self.unfinished == 0).then_some(i64::MAX))?;
        let of_subflow = |waiting: &mut VecDeque<IntervalReport>| {
            let due = waiting.iter().take_while(|report| report.range_ns[1] <= end_ns).count();
            waiting.drain(..due).reduce(join_successive)
        };
        let parts: Vec<_> = self.waiting.iter_mut().filter_map(of_subflow).collect();
        join_concurrent(parts)
    }

    fn common_boundary_ns(&self) -> Option<i64> {
        let ends_at =
            |waiting: &VecDeque<IntervalReport>, ns: i64| waiting.iter().any(|report| report.range_ns[1] == ns);
        let mut candidates = self.waiting.first()?.iter().map(|report| report.range_ns[1]);
        candidates.find(|ns| self.waiting.iter().all(|waiting| ends_at(waiting, *ns)))
    }
}

fn join_successive(mut earlier: IntervalReport, later: IntervalReport) -> IntervalReport {
    earlier.range_ns[1] = later.range_ns[1];
    earlier.tally.add(&later.tally);
    earlier.incidents.incidents.extend(later.incidents.incidents);
    earlier
}

fn join_concurrent(parts: Vec<IntervalReport>) -> Option<IntervalReport> {
    let start_ns = parts.iter().map(|part| part.range_ns[0]).min()?;
    let end_ns = parts.iter().map(|part| part.range_ns[1]).max()?;
    let began = parts.iter().map(|part| part.incidents.began).min()?;
    let tally = Tally::of_concurrent(parts.iter().map(|part| &part.tally));
    let incidents = join_overlapping(parts.into_iter().flat_map(|part| part.incidents.incidents).collect());
    Some(IntervalReport { range_ns: [start_ns, end_ns], tally, incidents: IntervalIncidents { began, incidents } })
}

/// A fault of the path shows in every sub-flow at once, and is one incident of the flow.
fn join_overlapping(mut incidents: Vec<(EventKind, Incident)>) -> Vec<(EventKind, Incident)> {
    incidents.sort_by_key(|(_, incident)| incident.from);
    let mut joined: Vec<(EventKind, Incident)> = Vec::new();
    for (kind, incident) in incidents {
        let latest = joined.iter_mut().rfind(|(other, _)| *other == kind).map(|(_, latest)| latest);
        match latest.filter(|latest| incident.from < latest.until) {
            Some(latest) => {
                latest.absorb(&incident);
                latest.count -= 1;
            }
            None => joined.push((kind, incident)),
        }
    }
    joined
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::Stamp;

    fn report(range_ns: [i64; 2], received: u64) -> IntervalReport {
        let mut report = IntervalReport { range_ns, ..IntervalReport::default() };
        report.tally.counts.received = received;
        report
    }

    fn taken(merger: &mut IntervalMerger) -> Vec<([i64; 2], u64)> {
        std::iter::from_fn(|| merger.take()).map(|report| (report.range_ns, report.tally.counts.received)).collect()
    }

    #[test]
    fn an_interval_waits_for_all_sub_flows_and_grows_with_the_slowest() {
        let mut merger = IntervalMerger::new(2);
        for (end_ns, received) in [(10, 1), (20, 2), (30, 4), (34, 8)] {
            merger.add(0, report([(end_ns - 1) / 10 * 10, end_ns], received));
        }
        assert_eq!(taken(&mut merger), []);
        merger.add(1, report([0, 10], 16));
        merger.add(1, report([10, 30], 32));
        merger.add(1, report([30, 35], 64));
        merger.finish_one();
        assert_eq!(taken(&mut merger), [([0, 10], 17), ([10, 30], 38)]);
        merger.finish_one();
        assert_eq!(taken(&mut merger), [([30, 35], 72)]);
    }

    #[test]
    fn a_loss_that_hits_every_sub_flow_is_one_incident() {
        let loss = |from, until, packets| {
            let incident =
                Incident { from: Stamp(from), until: Stamp(until), packets, count: 1, delay_before_ns: None };
            (EventKind::Loss, incident)
        };
        let joined = join_overlapping(vec![loss(10, 50, 3), loss(70, 90, 1), loss(15, 55, 3)]);
        assert_eq!(joined, [loss(10, 55, 6), loss(70, 90, 1)]);
    }
}
