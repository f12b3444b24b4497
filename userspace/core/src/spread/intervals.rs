//! Joins the intervals of a flow's sub-flows into intervals of the flow.

use std::collections::VecDeque;

use crate::measure::event::EventKind;
use crate::measure::incident::{Incident, IntervalIncidents};
use crate::measure::tally::{IntervalReport, Tally};
use crate::time::Stamp;

const ALWAYS: [Stamp; 2] = [Stamp(i64::MIN), Stamp(i64::MAX)];

/// The sub-flows' intervals must lie on one grid. A receiver that is behind makes an interval longer, and the flow's
/// interval then grows to the next boundary that all sub-flows have.
pub struct IntervalMerger {
    waiting: Vec<VecDeque<IntervalReport>>,
    unfinished: usize,
    least_outage_ns: i64,
    /// Of each sub-flow.
    last_arrivals: Vec<Option<Stamp>>,
}

impl IntervalMerger {
    pub fn new(subflows: usize, least_outage_ns: i64) -> Self {
        let (waiting, last_arrivals) = (vec![VecDeque::new(); subflows], vec![None; subflows]);
        Self { waiting, unfinished: subflows, least_outage_ns, last_arrivals }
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
        let mut parts: Vec<_> = self.waiting.iter_mut().map(of_subflow).collect();
        let quiet = parts.iter_mut().zip(&mut self.last_arrivals).map(|(part, last)| take_quiet_times(part, last));
        let silences = quiet.reduce(|one, other| intersection(&one, &other))?.into_iter().filter(|silence| {
            silence.from != ALWAYS[0] && silence.until != ALWAYS[1] && silence.length_ns() > self.least_outage_ns
        });
        let mut joined = join_concurrent(parts.into_iter().flatten().collect())?;
        joined.incidents.incidents.extend(silences.map(|silence| (EventKind::Outage, silence)));
        Some(joined)
    }

    fn common_boundary_ns(&self) -> Option<i64> {
        let ends_at =
            |waiting: &VecDeque<IntervalReport>, ns: i64| waiting.iter().any(|report| report.range_ns[1] == ns);
        let mut candidates = self.waiting.first()?.iter().map(|report| report.range_ns[1]);
        candidates.find(|ns| self.waiting.iter().all(|waiting| ends_at(waiting, *ns)))
    }
}

/// The long times in which nothing of a sub-flow came, with those before its first arrival and since its last.
fn take_quiet_times(part: &mut Option<IntervalReport>, last_arrival: &mut Option<Stamp>) -> Vec<Incident> {
    let mut times = Vec::new();
    if let Some(IntervalReport { tally, incidents, .. }) = part {
        let first_ever = tally.counts.first_arrival.filter(|_| last_arrival.is_none());
        times.extend(first_ever.map(|first| Incident::loss([ALWAYS[0], first], 0)));
        let silences = incidents.incidents.extract_if(.., |(kind, _)| *kind == EventKind::Outage);
        times.extend(silences.map(|(_, silence)| silence).filter(|silence| silence.count == 1));
        *last_arrival = tally.counts.last_arrival.or(*last_arrival);
    }
    times.push(Incident::loss([last_arrival.unwrap_or(ALWAYS[0]), ALWAYS[1]], 0));
    times
}

/// A flow is silent only while all its sub-flows are.
fn intersection(one: &[Incident], other: &[Incident]) -> Vec<Incident> {
    let pairs = one.iter().flat_map(|a| other.iter().map(move |b| (a, b)));
    let shared =
        pairs.map(|(a, b)| Incident { until: a.until.min(b.until), ..*std::cmp::max_by_key(a, b, |time| time.from) });
    shared.filter(|time| time.from < time.until).collect()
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
        let mut merger = IntervalMerger::new(2, 5);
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
    fn an_outage_is_a_time_in_which_every_sub_flow_was_silent() {
        let part = |range_ns, arrivals: [i64; 2], silences: &[[i64; 2]]| {
            let mut part = report(range_ns, 1);
            [part.tally.counts.first_arrival, part.tally.counts.last_arrival] = arrivals.map(|ns| Some(Stamp(ns)));
            let silence = |times: &[i64; 2]| (EventKind::Outage, Incident::loss(times.map(Stamp), 0));
            part.incidents.incidents = silences.iter().map(silence).collect();
            part
        };
        let mut merger = IntervalMerger::new(2, 5);
        merger.add(0, part([0, 100], [1, 99], &[[10, 20], [40, 60], [80, 99]]));
        merger.add(1, part([0, 100], [2, 81], &[[11, 21]]));
        merger.add(0, part([100, 200], [101, 199], &[]));
        merger.add(1, part([100, 200], [100, 198], &[[81, 100]]));
        let incidents = std::iter::from_fn(|| merger.take()).flat_map(|report| report.incidents.incidents);
        let found: Vec<_> = incidents.map(|(_, silence)| [silence.from.0, silence.until.0]).collect();
        assert_eq!(found, [[11, 20], [81, 99]]);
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
