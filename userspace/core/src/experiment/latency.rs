//! The round trip against size. Its slope is the sum of the time per byte of every link, bus and copy on the way.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::line::fit;
use super::{Common, Experiment, Step};
use crate::findings::{Failure, Result};
use crate::measure::distribution::Stats;
use crate::results::result::TrialResult;
use crate::trial::{FlowSpec, Limit, PathFacts, Pattern};

/// The fit looks at every pair of sizes.
const MOST_SIZES: usize = 1000;

/// Which of the two packets takes the sizes in turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Varied {
    Both,
    Request { reply_bytes: u32 },
    Reply { request_bytes: u32 },
}

pub struct Latency {
    common: Common,
    varied: Varied,
    hops_bps: Vec<f64>,
    /// Each with its place on the size axis.
    flows: Vec<(u32, FlowSpec)>,
    points: Vec<Point>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Point {
    pub request_bytes: u32,
    pub reply_bytes: u32,
    pub requests: u64,
    pub lost: u64,
    pub too_late: u64,
    pub round_trip_ns: Option<Stats>,
}

/// Errors are the half-widths of 95% confidence intervals.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Summary {
    /// `None` if none was found: it is within its error of zero, or there was only one size.
    pub slope_ns_per_byte: Option<f64>,
    pub slope_error_ns_per_byte: Option<f64>,
    /// The two ends of the interval, whether or not it holds zero.
    #[serde(default)]
    pub slope_interval_ns_per_byte: Option<[f64; 2]>,
    pub intercept_ns: Option<f64>,
    pub intercept_error_ns: Option<f64>,
    /// The one link that would give this slope.
    pub equivalent_bps: Option<f64>,
    pub hops_slope_ns_per_byte: Option<f64>,
    pub points: Vec<Point>,
}

impl Summary {
    /// The slope, unless it may be zero. Files with no `slope_interval_ns_per_byte` hold one even then.
    pub fn clear_slope(&self) -> Option<f64> {
        self.slope_ns_per_byte.filter(|slope| slope.abs() > self.slope_error_ns_per_byte.unwrap_or(0.0))
    }

    pub fn slope_interval(&self) -> Option<[f64; 2]> {
        let stored = self.slope_ns_per_byte.zip(self.slope_error_ns_per_byte);
        self.slope_interval_ns_per_byte.or(stored.map(|(slope, error)| [slope - error, slope + error]))
    }
}

impl Latency {
    /// `back` is the path that replies take.
    pub fn new(
        common: Common,
        back: &PathFacts,
        sizes: &[u32],
        varied: Varied,
        limit: Limit,
        hops_bps: Vec<f64>,
    ) -> Result<Self> {
        if sizes.len() > MOST_SIZES {
            return Err(Failure::input(format!("latency takes at most {MOST_SIZES} sizes")).hint("use a larger step"));
        }
        let flow = |&size: &u32| {
            let (request, reply) = match varied {
                Varied::Both => (size, size),
                Varied::Request { reply_bytes } => (size, reply_bytes),
                Varied::Reply { request_bytes } => (request_bytes, size),
            };
            let flow = FlowSpec { reply_bytes: Some(reply), ..common.flow(request, Pattern::Request, limit) };
            flow.validate().and(common.path.check_size(request)).and(back.check_size(reply)).map(|()| (size, flow))
        };
        let flows = sizes.iter().map(flow).collect::<Result<_>>()?;
        Ok(Self { common, varied, hops_bps, flows, points: Vec::new() })
    }
}

impl Experiment for Latency {
    type Summary = Summary;

    fn next(&mut self) -> Option<Step> {
        self.flows.get(self.points.len()).map(|(_, flow)| Step::Udp(flow.clone()))
    }

    fn absorb(&mut self, trial: &TrialResult) {
        let (Some((_, spec)), Some(flow)) = (self.flows.get(self.points.len()), trial.flows.first()) else { return };
        self.points.push(Point {
            request_bytes: spec.payload_bytes,
            reply_bytes: spec.reply_bytes.unwrap_or(spec.payload_bytes),
            requests: flow.sender.packets,
            lost: flow.lost.total,
            too_late: flow.too_late,
            round_trip_ns: flow.delay_ns.map(|delay| delay.stats),
        });
    }

    fn time_left_ns(&self) -> i64 {
        self.flows[self.points.len()..]
            .iter()
            .map(|(_, flow)| self.common.expected_ns(flow))
            .fold(0, i64::saturating_add)
    }

    /// Queueing only adds time, so each size is represented by its least round trip.
    fn summary(&self) -> Summary {
        let least =
            |((size, _), point): (&(u32, FlowSpec), &Point)| Some((f64::from(*size), point.round_trip_ns?.min as f64));
        let line = fit(&self.flows.iter().zip(&self.points).filter_map(least).collect::<Vec<_>>());
        let bits_per_byte = if self.varied == Varied::Both { 16e9 } else { 8e9 };
        let errors = line.and_then(|line| line.errors);
        let slope = line.and_then(|line| line.clear_slope());
        Summary {
            slope_ns_per_byte: slope,
            slope_error_ns_per_byte: errors.map(|errors| errors.0),
            slope_interval_ns_per_byte: line.and_then(|line| line.slope_interval()),
            intercept_ns: line.map(|line| line.intercept),
            intercept_error_ns: errors.map(|errors| errors.1),
            equivalent_bps: slope.filter(|slope| *slope > 0.0).map(|slope| bits_per_byte / slope),
            hops_slope_ns_per_byte: self.hops_bps.iter().map(|bps| bits_per_byte / bps).reduce(|sum, hop| sum + hop),
            points: self.points.clone(),
        }
    }
}
