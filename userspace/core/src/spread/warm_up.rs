//! Chooses how many sub-flows a rate needs, and whether whole frames can reach it, from short warm-up trials.
//!
//! A warm-up runs at the rate asked, with packets that don't count, and measures how busy that keeps the workers.

use crate::results::accumulator::FlowAccumulator;
use crate::results::result::FlowResult;
use crate::time::MILLISECOND;
use crate::trial::{FlowSettings, FlowSpec, Limit};

/// A worker that is busier than this has too little left to catch up after a pause of the host.
const SAFE_LOAD: f64 = 0.7;
/// Above this, the rate is as good as out of reach, and capturing heads is worth what it gives up.
const OVERLOAD: f64 = 0.9;
/// More sub-flows count as a gain only if they bring the load below this share of what it was.
const LEAST_GAIN: f64 = 0.9;
const WARM_UP_NS: i64 = 150 * MILLISECOND;
/// Long enough for what is queued in the hosts to be read. Loss on the path doesn't matter to a warm-up.
const WARM_UP_WAIT_NS: i64 = 50 * MILLISECOND;
/// What a packet costs the sending core on the slowest host measured, a 2.0 GHz Skylake with kernel sockets on veth.
const SLOW_NS_PER_PACKET: f64 = 5000.0;
const SLOW_NS_PER_BYTE: f64 = 0.5;
/// Drops of a smaller share than this are a host's hiccup, and no sign of its limit.
const SLIGHT_DROPS: f64 = 0.01;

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

/// The share of its time that the flow's busiest sub-flow needs of a worker, at the rate asked. It can exceed 1.
pub fn worker_load(flow: &FlowAccumulator, result: &FlowResult) -> Option<f64> {
    let gap_ns = flow.spec.pattern.peak_gap_ns()?;
    let load = |busy_ns: i64, packets: u64| busy_ns as f64 / (packets.max(1) as f64 * gap_ns);
    let sending = load(flow.sent.busy_ns.max(flow.sent.blocked_ns), flow.sent.packets);
    let receiving = load(flow.drained.as_ref()?.busy_ns, result.receiver.packets);

    // A NIC or a softirq that can't keep up shows only in what it drops.
    let dropped = result.lost.sender + result.lost.nic + result.lost.receiver;
    let dropped_share = dropped as f64 / flow.sent.packets.max(1) as f64;
    let dropping = if dropped_share > SLIGHT_DROPS { 1.0 / (1.0 - dropped_share).max(SLIGHT_DROPS) } else { 0.0 };
    Some(sending.max(receiving).max(dropping))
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

/// What is left open by the user and the hosts.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub most_subflows: u32,
    pub may_capture_heads: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    /// Warm up with this many sub-flows.
    Try(u32),
    Take(Choice),
}

/// Finds the fewest sub-flows that leave headroom.
#[derive(Default)]
pub struct Search {
    /// The fewest sub-flows that gave the least load so far, and that load.
    best: Option<(u32, f64)>,
}

impl Search {
    /// Takes the load that a warm-up with so many sub-flows showed.
    pub fn step(&mut self, subflows: u32, load: f64, options: Options) -> Decision {
        if load <= SAFE_LOAD {
            return Decision::Take(Choice { subflows, heads: false });
        }
        let earlier = self.best.filter(|(_, least)| load > least * LEAST_GAIN);
        let (best_subflows, least_load) = *self.best.insert(earlier.unwrap_or((subflows, load)));
        if subflows < options.most_subflows {
            let needed = (f64::from(subflows) * load / SAFE_LOAD).ceil() as u32;
            return Decision::Try(needed.clamp(subflows + 1, options.most_subflows));
        }
        Decision::Take(Choice { subflows: best_subflows, heads: options.may_capture_heads && least_load > OVERLOAD })
    }
}

/// Earlier warm-ups' choices, so that an experiment doesn't repeat them for every trial.
#[derive(Default)]
pub struct WarmUpHistory(Vec<(Vec<FlowSpec>, Choice)>);

impl WarmUpHistory {
    pub fn add(&mut self, flows: &[FlowSpec], choice: Choice) {
        self.0.push((flows.to_vec(), choice));
    }

    /// The choice for `flows`, if an earlier one settles it.
    pub fn find(&self, flows: &[FlowSpec]) -> Option<Choice> {
        let gap_ns = flows.first()?.pattern.peak_gap_ns()?;
        self.0.iter().find_map(|(earlier, choice)| {
            let is_alike = earlier.len() == flows.len() && earlier.iter().zip(flows).all(|(a, b)| costs_the_same(a, b));
            let earlier_gap_ns = earlier.first().filter(|_| is_alike)?.pattern.peak_gap_ns()?;
            let slower_than_plain = *choice == Choice::PLAIN && gap_ns >= earlier_gap_ns;
            let faster_than_heads = choice.heads && gap_ns <= earlier_gap_ns;
            (gap_ns == earlier_gap_ns || slower_than_plain || faster_than_heads).then_some(*choice)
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

    /// The choice, and the sub-flows of each warm-up, on a host with `load` for a number of sub-flows.
    fn search(most_subflows: u32, load: impl Fn(f64) -> f64) -> (Choice, Vec<u32>) {
        let (mut search, mut tried) = (Search::default(), vec![1]);
        loop {
            let subflows = tried[tried.len() - 1];
            match search.step(subflows, load(subflows.into()), Options { most_subflows, may_capture_heads: true }) {
                Decision::Try(more) => tried.push(more),
                Decision::Take(choice) => return (choice, tried),
            }
        }
    }

    #[test]
    fn the_fewest_sub_flows_with_headroom_are_taken() {
        let whole = |subflows| Choice { subflows, heads: false };
        assert_eq!(search(8, |n| 0.6 / n), (whole(1), vec![1]));
        assert_eq!(search(8, |n| 0.95 / n), (whole(2), vec![1, 2]));
        assert_eq!(search(8, |n| 3.0 / n), (whole(5), vec![1, 5]));
        assert_eq!(search(2, |n| 1.6 / n), (whole(2), vec![1, 2]));
    }

    #[test]
    fn heads_come_only_after_spreading() {
        assert_eq!(search(2, |n| 3.0 / n), (Choice { subflows: 2, heads: true }, vec![1, 2]));
        assert_eq!(search(1, |_| 0.8).0, Choice::PLAIN);
    }

    #[test]
    fn spreading_that_gains_nothing_is_left_out() {
        assert_eq!(search(4, |_| 0.8).0, Choice::PLAIN);
    }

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
        history.add(&jumbo_at(6.0), Choice::PLAIN);
        history.add(&jumbo_at(30.0), heads);
        let found = [5.0, 10.0, 40.0].map(|gbps| history.find(&jumbo_at(gbps)));
        assert_eq!(found, [Some(Choice::PLAIN), None, Some(heads)]);
    }
}
