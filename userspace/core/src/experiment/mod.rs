//! Experiments: state machines that choose each trial from the results so far.

pub mod accept;
mod background;
pub mod baseline;
pub mod benchmarks;
pub mod bottleneck;
pub mod burst;
pub mod compare;
pub mod diagnose;
pub mod latency;
mod line;
pub mod locate;
mod loss;
mod measured;
pub mod profile;
pub mod requirements;
pub mod rfc2544;
pub mod search;
pub mod selftest;
mod stalled;
pub mod sweep;
pub mod tcp;
mod trend;
pub mod values;
pub mod vary;
mod wider_spread;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::findings::Failure;
use crate::named::named;
use crate::results::record::{Interval, TraceRow};
use crate::results::result::{FlowResult, TrialResult};
use crate::results::verdict::Verdict;
use crate::time::{MILLISECOND, SECOND};
use crate::trial::{Direction, FlowSettings, FlowSpec, Limit, PathFacts, Pattern, TcpSpec};
use crate::trial::{PortRoute, RouteQuery, TrialSpec};

pub enum Step {
    Udp(FlowSpec),
    /// The same, with every packet passed to `Experiment::trace`.
    Traced(FlowSpec),
    Tcp(TcpSpec),
    /// Several flows at once.
    Flows(TrialSpec),
    /// No trial: what it finds is passed to `Experiment::routes`.
    Routes(RouteQuery),
    /// Lets the device under test settle.
    Rest {
        ns: i64,
    },
}

pub trait Experiment {
    type Summary: Serialize;
    /// Whether the summary is stored before each trial, so that a file that is cut short has one.
    const STORES_PROGRESS: bool = false;

    fn next(&mut self) -> Option<Step>;
    /// Takes the result of the last step's trial. It ran to its end.
    fn absorb(&mut self, trial: &TrialResult);
    /// Takes the result of a trial that was interrupted or failed, after which there is no other.
    fn absorb_partial(&mut self, _trial: &TrialResult) {}
    fn trace(&mut self, _rows: &[TraceRow]) {}
    fn routes(&mut self, _routes: Vec<PortRoute>) {}

    /// The length of the intervals that the trial of `flow` is to report in.
    fn interval_ns(&self, _flow: &FlowSpec) -> i64 {
        SECOND
    }
    /// Takes each interval of the running trial. Without them, a rate that only a buffer let through can go unnoticed.
    fn interval(&mut self, _interval: &Interval) {}
    /// The last step's trial couldn't be set up. Returns whether the experiment can do without it.
    fn do_without(&mut self, _why: &Failure) -> bool {
        false
    }
    /// A guess.
    fn time_left_ns(&self) -> i64;
    /// Of the trials so far.
    fn summary(&self) -> Self::Summary;
}

/// What all of an experiment's flows have in common.
#[derive(Clone, Debug)]
pub struct Common {
    pub direction: Direction,
    pub settings: FlowSettings,
    pub path: PathFacts,
}

impl Common {
    fn flow(&self, payload_bytes: u32, pattern: Pattern, limit: Limit) -> FlowSpec {
        FlowSpec::new(self.direction, payload_bytes, pattern, limit, self.settings)
    }

    fn wire_bits(&self, payload_bytes: u32) -> f64 {
        self.settings.wire_bits(self.path.encapsulation, payload_bytes)
    }

    /// A trial's time with its set-up and drain.
    fn whole_ns(&self, sending_ns: i64) -> i64 {
        sending_ns.saturating_add(120 * MILLISECOND + 9 * self.path.round_trip_ns)
    }

    /// Where the pattern has no rate, this supposes 5 µs a packet, or a round trip.
    fn expected_ns(&self, flow: &FlowSpec) -> i64 {
        let each_ns = 5000 + if flow.pattern == Pattern::Request { self.path.round_trip_ns } else { 0 };
        let count = if let Limit::Count(count) = flow.limit { count } else { 0 };
        self.whole_ns(flow.duration_ns().unwrap_or((count as f64 * each_ns as f64) as i64))
    }
}

named! {
    /// What kept a rate from being higher.
    LimitedBy {
        Path = "path",
        Sender = "sender",
        Receiver = "receiver",
        Request = "request",
        /// The path loses the same share at any rate.
        RandomLoss = "random-loss",
        /// Packets were lost, and it can't be shown whether by the path or by a host.
        Unknown = "unknown",
    }
}

/// The tester's own limit in a trial, if it met one. Loss that a host's counters could explain is not the path's.
fn tester_limit(trial: &TrialResult, flow: &FlowResult) -> Option<LimitedBy> {
    match trial.verdict {
        Verdict::ReceiverLimited => Some(LimitedBy::Receiver),
        Verdict::SenderLimited => Some(LimitedBy::Sender),
        _ if flow.sender.catch_up_loss == Some(flow.lost.unattributed) => Some(LimitedBy::Sender),
        _ => (flow.lost.unattributed > 0).then_some(LimitedBy::Unknown),
    }
}

/// Packets that the path lost or damaged.
fn harmed_on_path(flow: &FlowResult) -> u64 {
    flow.lost.path + flow.corrupt.unwrap_or(0)
}

fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    Estimate::of(values).map(|estimate| estimate.median)
}

/// A median with a confidence interval that assumes nothing of the distribution.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Estimate {
    pub median: f64,
    pub low: f64,
    pub high: f64,
    /// The chance that the interval holds the true median: at least 0.95 from six samples up.
    pub confidence: f64,
}

impl Estimate {
    pub fn of(values: impl IntoIterator<Item = f64>) -> Option<Self> {
        let mut values: Vec<f64> = values.into_iter().collect();
        values.sort_by(f64::total_cmp);
        let (n, last) = (values.len(), values.len().checked_sub(1)?);
        // The true median is below the k-th value when fewer than k fall below it, which is binomial.
        let (mut k, mut term) = (0, 0.5_f64.powi(n.min(1000) as i32));
        let mut tail = term;
        while k < last / 2 {
            term *= (n - k) as f64 / (k + 1) as f64;
            if tail + term > 0.025 {
                break;
            }
            (k, tail) = (k + 1, tail + term);
        }
        Some(Self {
            median: values[last / 2].midpoint(values[n / 2]),
            low: values[k],
            high: values[last - k],
            confidence: 1.0 - 2.0 * tail,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn intervals_match_the_sign_tests_table() {
        let of = |n: u32| {
            Estimate::of((1..=n).rev().map(f64::from))
                .map(|e| (e.median, e.low, e.high, (e.confidence * 1000.0).round()))
        };
        assert_eq!(of(0), None);
        assert_eq!(of(5), Some((3.0, 1.0, 5.0, 938.0)));
        assert_eq!(of(10), Some((5.5, 2.0, 9.0, 979.0)));
        assert_eq!(of(20), Some((10.5, 6.0, 15.0, 959.0)));
    }
}
