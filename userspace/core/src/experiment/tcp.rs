//! The kernel's TCP on the same path, at each of several windows and rates.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Common, Experiment, Step};
use crate::findings::{Failure, Result};
use crate::measure::distribution::Stats;
use crate::measure::loaded_delay::{LoadedDelay, QueueSide};
use crate::results::result::TrialResult;
use crate::results::tcp_stream::TcpLimit;
use crate::time::SECOND;
use crate::trial::{Direction, TcpSpec};
use crate::units::MOST_LIST_ITEMS;

pub struct Tcp {
    common: Common,
    trials: Vec<TcpSpec>,
    points: Vec<Point>,
}

/// The streams of one trial together.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Point {
    pub window_bytes: Option<u32>,
    pub requested_wire_bps: Option<f64>,
    pub goodput_bps: Option<f64>,
    pub forward_goodput_bps: Option<f64>,
    pub reverse_goodput_bps: Option<f64>,
    pub retransmits: Option<u64>,
    pub limited_by: TcpLimit,
    pub reason: String,
    #[serde(default)]
    pub delay: Option<LoadedDelay>,
}

/// The figures of the point with the highest goodput, and all points.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Summary {
    pub goodput_bps: Option<f64>,
    pub retransmits: Option<u64>,
    pub limited_by: Option<TcpLimit>,
    /// Of small probes beside the streams, before the load and under it.
    #[serde(default)]
    pub idle_round_trip_ns: Option<Stats>,
    #[serde(default)]
    pub loaded_round_trip_ns: Option<Stats>,
    #[serde(default)]
    pub queue: Option<QueueSide>,
    pub points: Vec<Point>,
}

impl Tcp {
    /// `None` is the kernel's own tuning, or no pacing.
    pub fn new(common: Common, base: &TcpSpec, windows: &[Option<u32>], rates_bps: &[Option<f64>]) -> Result<Self> {
        if windows.len().saturating_mul(rates_bps.len()) > MOST_LIST_ITEMS {
            return Err(
                Failure::input(format!("a sweep has at most {MOST_LIST_ITEMS} points")).hint("use larger steps")
            );
        }
        let trial = |window_bytes: Option<u32>, wire_bps: Option<f64>| {
            let spec = TcpSpec { window_bytes, wire_bps, ..base.clone() };
            spec.validate().map(|()| spec)
        };
        let trials = windows
            .iter()
            .flat_map(|window| rates_bps.iter().map(|rate| trial(*window, *rate)))
            .collect::<Result<_>>()?;
        Ok(Self { common, trials, points: Vec::new() })
    }

    pub fn trials(&self) -> &[TcpSpec] {
        &self.trials
    }
}

impl Experiment for Tcp {
    type Summary = Summary;

    fn next(&mut self) -> Option<Step> {
        self.trials.get(self.points.len()).cloned().map(Step::Tcp)
    }

    fn absorb(&mut self, trial: &TrialResult) {
        let Some(spec) = self.trials.get(self.points.len()) else { return };
        let goodput = |way: Option<Direction>| {
            let streams = trial.streams.iter().filter(|stream| way.is_none_or(|way| stream.direction == way));
            streams.map(|stream| stream.goodput_bps).reduce(|a, b| Some(a? + b?)).flatten()
        };
        let agreeing = |limit| trial.streams.iter().filter(|stream| stream.limited_by == limit).count();
        let Some(typical) = trial.streams.iter().rev().max_by_key(|stream| agreeing(stream.limited_by)) else { return };
        self.points.push(Point {
            window_bytes: spec.window_bytes,
            requested_wire_bps: spec.wire_bps,
            goodput_bps: goodput(None),
            forward_goodput_bps: goodput(Some(Direction::Forward)),
            reverse_goodput_bps: goodput(Some(Direction::Reverse)),
            retransmits: trial.streams.iter().map(|stream| stream.retransmits).sum(),
            limited_by: typical.limited_by,
            reason: typical.reason.clone(),
            delay: trial.loaded_delay.as_deref().copied(),
        });
    }

    fn absorb_partial(&mut self, trial: &TrialResult) {
        self.absorb(trial);
    }

    fn time_left_ns(&self) -> i64 {
        self.trials[self.points.len()..]
            .iter()
            .map(|spec| self.common.whole_ns(spec.duration_ns.saturating_add(SECOND)))
            .fold(0, i64::saturating_add)
    }

    fn summary(&self) -> Summary {
        let best =
            self.points.iter().max_by(|a, b| a.goodput_bps.unwrap_or(0.0).total_cmp(&b.goodput_bps.unwrap_or(0.0)));
        let delay = best.and_then(|point| point.delay);
        Summary {
            idle_round_trip_ns: delay.map(|delay| delay.round_trip.idle_ns),
            loaded_round_trip_ns: delay.map(|delay| delay.round_trip.loaded_ns),
            queue: delay.map(|delay| delay.queue),
            goodput_bps: best.and_then(|point| point.goodput_bps),
            retransmits: best.and_then(|point| point.retransmits),
            limited_by: best.map(|point| point.limited_by),
            points: self.points.clone(),
        }
    }
}
