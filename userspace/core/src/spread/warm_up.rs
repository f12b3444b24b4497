//! Warm-ups, and what they show.
//!
//! A warm-up runs at the rate asked, with packets that don't count. It shows whether the hosts keep up, and how busy
//! that keeps them.

use std::collections::BTreeMap;

use crate::results::accumulator::FlowAccumulator;
use crate::results::result::{FlowResult, QueueCount};
use crate::time::MILLISECOND;
use crate::trial::{FlowSettings, FlowSpec, Limit};

/// A worker that is busier than this has too little left to catch up after a pause of the host.
pub(super) const SAFE_LOAD: f64 = 0.7;
/// What a valid trial must reach. Drops of a smaller share than the rest are a host's hiccup, and no sign of its limit.
const LEAST_REACH: f64 = 0.99;
/// Keeps the load finite when nothing gets through.
const LOWEST_REACH: f64 = 0.01;
/// The shortest time for which a host's softirq time is measured.
const WARM_UP_NS: i64 = 200 * MILLISECOND;
/// Long enough for what is queued in the hosts to be read. Loss on the path doesn't matter to a warm-up.
const WARM_UP_WAIT_NS: i64 = 50 * MILLISECOND;
/// What a packet costs the sending core on the slowest host measured, a 2.0 GHz Skylake with kernel sockets on veth.
const SLOW_NS_PER_PACKET: f64 = 5000.0;
const SLOW_NS_PER_BYTE: f64 = 0.5;

/// Whether one slow core could send all of `flows` with room to spare, or they ask for no rate.
pub fn is_light(flows: &[FlowSpec]) -> bool {
    let load = |flow: &FlowSpec| {
        let cost_ns = SLOW_NS_PER_PACKET + SLOW_NS_PER_BYTE * f64::from(flow.payload_bytes);
        Some(cost_ns / flow.pattern.peak_gap_ns()?)
    };
    flows.iter().filter_map(load).sum::<f64>() <= SAFE_LOAD
}

/// The flow as a warm-up: no faster, and no longer.
pub fn warm_up_flow(flow: &FlowSpec, round_trip_ns: i64) -> FlowSpec {
    let is_short = flow.duration_ns().is_some_and(|ns| ns < WARM_UP_NS);
    FlowSpec {
        limit: if is_short { flow.limit } else { Limit::TimeNs(WARM_UP_NS) },
        settings: FlowSettings { warm_up: true, wait_ns: Some(WARM_UP_WAIT_NS + round_trip_ns), ..flow.settings },
        ..flow.clone()
    }
}

/// What a warm-up showed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reading {
    /// The share of its time that the busiest core needs, at the rate asked. It can exceed 1.
    pub load: f64,
    /// The share of the rate that the hosts carried.
    pub reach: f64,
}

impl Reading {
    /// The worst of a trial's flows. Sub-flows beyond the number of `workers` double up.
    pub fn of_trial(flows: &[FlowAccumulator], results: &[FlowResult], workers: u32) -> Self {
        let mut worst = Self { load: 0.0, reach: 1.0 };
        for (flow, result) in flows.iter().zip(results) {
            let Some(load) = worker_load(flow, result) else { continue };
            let same_way =
                || flows.iter().zip(results).filter(|(other, _)| other.spec.direction == flow.spec.direction);
            let subflows: u32 = same_way().map(|(other, _)| other.spec.subflows()).sum();
            let queues = same_way().flat_map(|(_, result)| result.receiver.queues.iter().flatten());
            let softirq = softirq_load(result.receiver.usage.host_softirq_percent, queues, subflows);
            worst.load = worst.load.max(load * f64::from(subflows.div_ceil(workers.max(1)))).max(softirq);
            worst.reach = worst.reach.min(reach(result));
        }
        if !worst.has_kept_up() {
            worst.load = worst.load.max(worst.reach.max(LOWEST_REACH).recip());
        }
        worst
    }

    pub fn has_kept_up(&self) -> bool {
        self.reach >= LEAST_REACH
    }

    pub(super) fn has_headroom(&self) -> bool {
        self.has_kept_up() && self.load <= SAFE_LOAD
    }
}

/// The share of its time that the flow's busiest sub-flow needs of a worker. `None` if the flow has no rate.
fn worker_load(flow: &FlowAccumulator, result: &FlowResult) -> Option<f64> {
    let gap_ns = flow.spec.pattern.peak_gap_ns()?;
    let load = |busy_ns: i64, packets: u64| busy_ns as f64 / (packets.max(1) as f64 * gap_ns);
    let sending = load(flow.sent.busy_ns.max(flow.sent.blocked_ns), flow.sent.packets);
    Some(sending.max(load(flow.drained.as_ref()?.busy_ns, result.receiver.packets)))
}

/// The share of its time that the busiest receive queue needs of its interrupt's CPU. A host gives its softirq time
/// as one sum, which the queues share as they share the packets. Sockets don't tell their queues.
fn softirq_load<'a>(percent: Option<f64>, queues: impl Iterator<Item = &'a QueueCount>, subflows: u32) -> f64 {
    let mut by_queue = BTreeMap::<u32, f64>::new();
    queues.for_each(|count| *by_queue.entry(count.queue).or_default() += count.packets as f64);
    let busiest =
        by_queue.values().copied().reduce(f64::max).map(|most| most / by_queue.values().sum::<f64>().max(1.0));
    percent.unwrap_or(0.0) / 100.0 * busiest.unwrap_or(1.0 / f64::from(subflows.max(1)))
}

/// The share of its rate that the sender offered, or that the receiver didn't drop, whichever is less.
fn reach(result: &FlowResult) -> f64 {
    let dropped = (result.lost.nic + result.lost.receiver) as f64 / result.sender.packets.max(1) as f64;
    result.sender.share_offered.unwrap_or(1.0).min(1.0 - dropped)
}

/// How each of a trial's flows is to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Choice {
    pub subflows: u32,
    /// Whole frames can't reach the rate.
    pub heads: bool,
}

impl Choice {
    pub const PLAIN: Self = Self { subflows: 1, heads: false };
}

/// Earlier warm-ups' choices, so that an experiment doesn't repeat them for every trial.
#[derive(Default)]
pub struct WarmUpHistory(Vec<(Vec<FlowSpec>, Choice, Reading)>);

impl WarmUpHistory {
    pub fn add(&mut self, flows: &[FlowSpec], choice: Choice, reading: Reading) {
        self.0.push((flows.to_vec(), choice, reading));
    }

    /// The choice for `flows`, if an earlier one settles it.
    pub fn find(&self, flows: &[FlowSpec]) -> Option<Choice> {
        let gap_ns = flows.first()?.pattern.peak_gap_ns()?;
        self.0.iter().find_map(|(earlier, choice, reading)| {
            let is_alike = earlier.len() == flows.len() && earlier.iter().zip(flows).all(|(a, b)| costs_the_same(a, b));
            let earlier_gap_ns = earlier.first().filter(|_| is_alike)?.pattern.peak_gap_ns()?;
            let slower_than_plain = *choice == Choice::PLAIN && reading.has_kept_up() && gap_ns >= earlier_gap_ns;
            let faster_than_any = !reading.has_kept_up() && gap_ns <= earlier_gap_ns;
            (gap_ns == earlier_gap_ns || slower_than_plain || faster_than_any).then_some(*choice)
        })
    }
}

fn costs_the_same(one: &FlowSpec, other: &FlowSpec) -> bool {
    let settings = |flow: &FlowSpec| FlowSettings { wait_ns: None, ..flow.settings };
    (one.direction, one.payload_bytes, settings(one)) == (other.direction, other.payload_bytes, settings(other))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trial::{Direction, Pattern};

    fn jumbo_at(gbps: f64) -> Vec<FlowSpec> {
        let pattern = Pattern::Paced { gap_ns: 72_304.0 / gbps };
        vec![FlowSpec::new(Direction::Forward, 8972, pattern, Limit::Count(1), FlowSettings::default())]
    }

    #[test]
    fn a_gigabit_of_jumbo_frames_needs_no_warm_up_and_ten_do() {
        assert!(is_light(&jumbo_at(1.0)));
        assert!(!is_light(&jumbo_at(10.0)));
    }

    #[test]
    fn an_earlier_choice_holds_only_where_it_must() {
        let mut history = WarmUpHistory::default();
        let heads = Choice { subflows: 2, heads: true };
        history.add(&jumbo_at(6.0), Choice::PLAIN, Reading { load: 0.6, reach: 1.0 });
        history.add(&jumbo_at(30.0), heads, Reading { load: 0.6, reach: 1.0 });
        history.add(&jumbo_at(80.0), Choice { subflows: 4, ..heads }, Reading { load: 1.25, reach: 0.8 });
        let found = [5.0, 10.0, 30.0, 40.0, 90.0].map(|gbps| history.find(&jumbo_at(gbps)).map(|it| it.subflows));
        assert_eq!(found, [Some(1), None, Some(2), None, Some(4)]);
    }

    #[test]
    fn a_queue_has_the_share_of_the_softirq_time_that_it_has_of_the_packets() {
        let queues = [(3, 100), (5, 100), (3, 200)].map(|(queue, packets)| QueueCount { queue, packets });
        assert_eq!(softirq_load(Some(100.0), queues.iter(), 4), 0.75);
        assert_eq!(softirq_load(Some(100.0), [].iter(), 4), 0.25);
    }
}
