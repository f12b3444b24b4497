//! What a trial's intervals show and its totals hide: the rate that the path settled at, and a queue that kept growing.
//!
//! A buffer or a policer's bucket lets a path take more than its rate at first, so only the trial's last third counts.

use super::loss::{LossCount, LossTimes};
use super::{harmed_on_path, median};
use crate::results::record::Interval;
use crate::results::result::FlowResult;
use crate::time::{MILLISECOND, SECOND};
use crate::trial::{FlowSpec, SHORTEST_INTERVAL_NS};

const INTERVALS_IN_TRIAL: i64 = 12;
/// The fewest intervals that show a trend.
const FEWEST_INTERVALS: usize = 3;
/// Intervals within this share of one another have the same rate.
const SAME_RATE: f64 = 0.03;
/// A path that settles below this share of the rate sent is overloaded.
pub const OVERLOADED: f64 = 0.96;
/// Loss of no more than this share doesn't move a rate.
pub const SLIGHT_SHARE: f64 = 0.005;
/// With fewer packets, one more or less would move the rate by over 2%.
const FEWEST_PACKETS: f64 = 50.0;
/// The least delay of a busy host wanders by less than this.
const LEAST_GROWTH_NS: i64 = MILLISECOND;

/// The length of interval that shows the trend of this flow.
pub fn interval_ns(flow: &FlowSpec) -> i64 {
    flow.duration_ns()
        .map_or(SECOND / INTERVALS_IN_TRIAL, |ns| ns / INTERVALS_IN_TRIAL)
        .clamp(SHORTEST_INTERVAL_NS, SECOND)
}

#[derive(Clone, Copy)]
struct Arrivals {
    start_ns: i64,
    end_ns: i64,
    packets: f64,
    least_delay_ns: Option<i64>,
}

impl Arrivals {
    fn length_ns(&self) -> f64 {
        self.end_ns.saturating_sub(self.start_ns) as f64
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Trend {
    /// The rate that an overloaded path settled at. Where the loss is unattributed, a host may have set it.
    pub sustained_pps: Option<f64>,
    /// The share of the load that was still going into a queue at the end.
    pub queued_share: f64,
}

/// The intervals of the running trial.
#[derive(Default)]
pub struct Intervals {
    arrivals: Vec<Arrivals>,
    loss_times: LossTimes,
}

impl Intervals {
    pub fn add(&mut self, interval: &Interval) {
        self.loss_times.add(interval);
        if interval.end_ns > interval.start_ns {
            self.arrivals.push(Arrivals {
                start_ns: interval.start_ns,
                end_ns: interval.end_ns,
                packets: interval.received as f64,
                least_delay_ns: interval.delay_ns.map(|delay| delay.min),
            });
        }
    }

    /// Ends the trial, which gave `flow`.
    pub fn take(&mut self, flow: &FlowResult) -> (Trend, LossCount) {
        let Self { arrivals, loss_times } = std::mem::take(self);
        // The times don't say whose loss they are of, and a host's stall would pass for a burst on the path.
        let are_paths_times = flow.lost.path as f64 >= 0.9 * flow.lost.total as f64;
        let loss_times = if are_paths_times { loss_times } else { LossTimes::default() };
        (Trend::of(arrivals, flow), LossCount::of([flow], &loss_times))
    }
}

impl Trend {
    fn of(mut whole: Vec<Arrivals>, flow: &FlowResult) -> Self {
        whole.retain(|interval| Some(interval.end_ns) <= flow.receiver.span_ns);
        if whole.len() <= FEWEST_INTERVALS {
            return Self::default();
        }
        let late = &whole[whole.len() - FEWEST_INTERVALS.max(whole.len() / 3)..];
        let queued_share = queued_share(late).unwrap_or(0.0);
        let sustained_pps = steady_pps(&whole[1..], late).filter(|pps| is_overloaded(flow, *pps, queued_share));
        Self { sustained_pps, queued_share }
    }

    /// `sustained_pps` as a wire rate.
    pub fn sustained_bps(&self, flow: &FlowResult) -> Option<f64> {
        Some(self.sustained_pps? * flow.receiver.wire_bps? / flow.receiver.packets_per_second?)
    }

    /// The sustained rate, where a bucket raised the trial's mean rate above it.
    pub fn sustained_below_mean_bps(&self, flow: &FlowResult) -> Option<f64> {
        self.sustained_bps(flow).filter(|bps| flow.receiver.wire_bps > Some(bps * (1.0 + SAME_RATE)))
    }
}

/// Jitter only adds delay, so a queue shows in each interval's least.
fn queued_share(late: &[Arrivals]) -> Option<f64> {
    let [first, middle, last] = [0, late.len() / 2, late.len() - 1].map(|index| late[index]);
    let growth_ns = last.least_delay_ns?.saturating_sub(first.least_delay_ns?);
    let is_gradual = first.least_delay_ns < middle.least_delay_ns && middle.least_delay_ns < last.least_delay_ns;
    let share = growth_ns as f64 / last.start_ns.saturating_sub(first.start_ns).max(1) as f64;
    (is_gradual && growth_ns > LEAST_GROWTH_NS).then_some(share.min(1.0))
}

/// The rate that most of the `late` intervals share, taken over `all` that share it.
fn steady_pps(all: &[Arrivals], late: &[Arrivals]) -> Option<f64> {
    let usual = median(late.iter().map(|interval| interval.packets / interval.length_ns()))?;
    let is_usual = |interval: &&Arrivals| {
        let expected = usual * interval.length_ns();
        (interval.packets - expected).abs() <= (SAME_RATE * expected).max(1.5)
    };
    let packets: f64 = all.iter().filter(is_usual).map(|interval| interval.packets).sum();
    let time_ns: f64 = all.iter().filter(is_usual).map(Arrivals::length_ns).sum();
    let is_steady = 2 * late.iter().filter(is_usual).count() > late.len();
    (is_steady && packets >= FEWEST_PACKETS).then(|| packets * 1e9 / time_ns)
}

/// A sender that slows down, or a host that drops packets, lowers the late rate too. A queue, or loss that may be the
/// path's, must account for it.
fn is_overloaded(flow: &FlowResult, steady_pps: f64, queued_share: f64) -> bool {
    let sent = flow.sender.packets as f64;
    let shortfall = 1.0 - steady_pps * flow.sender.span_ns.unwrap_or(0) as f64 / 1e9 / sent;
    let hosts_kept_up = dropped_by_hosts(flow) as f64 <= SLIGHT_SHARE * sent;
    let most_harmed = harmed_on_path(flow).saturating_add(flow.lost.unattributed);
    let is_accounted_for = most_harmed as f64 > shortfall * sent / 6.0 || queued_share > shortfall / 2.0;
    shortfall > 1.0 - OVERLOADED && hosts_kept_up && is_accounted_for
}

/// The packets that a host is known to have dropped.
pub fn dropped_by_hosts(flow: &FlowResult) -> u64 {
    flow.lost.sender.saturating_add(flow.lost.nic).saturating_add(flow.lost.receiver)
}
