//! Every size at every pace.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::background::Floor;
use super::loss::LossCount;
use super::trend::{self, Intervals};
use super::values::Comparison;
use super::{Common, Experiment, Step};
use crate::findings::{Failure, Result};
use crate::results::record::Interval;
use crate::results::result::{TrialResult, Usage};
use crate::results::verdict::Verdict;
use crate::trial::{FlowSpec, Limit};
use crate::units::{MOST_LIST_ITEMS, Rate};

pub struct Sweep {
    common: Common,
    flows: Vec<FlowSpec>,
    points: Vec<Point>,
    losses: Vec<LossCount>,
    intervals: Intervals,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Point {
    /// Of the setting that was varied.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub value: Option<String>,
    pub payload_bytes: u32,
    /// `None` is flat out.
    pub spacing_ns: Option<f64>,
    pub verdict: Verdict,
    pub sent_wire_bps: Option<f64>,
    pub received_wire_bps: Option<f64>,
    /// The rate that the path settled at, where a policer's bucket let more through at first.
    #[serde(default)]
    pub sustained_wire_bps: Option<f64>,
    pub loss_ratio: Option<f64>,
    /// The background loss of this size, if the point lost no more than that.
    #[serde(default)]
    pub background_loss_ratio: Option<f64>,
    pub reorder_ratio: Option<f64>,
    pub delay_p50_ns: Option<i64>,
    pub sender: Usage,
    pub receiver: Usage,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Summary {
    pub points: Vec<Point>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub varied: Option<Comparison>,
}

impl Sweep {
    /// Checks every point before any is run.
    pub fn new(common: Common, sizes: &[u32], rates: &[Rate], limit: Limit) -> Result<Self> {
        if sizes.len().saturating_mul(rates.len()) > MOST_LIST_ITEMS {
            return Err(
                Failure::input(format!("a sweep has at most {MOST_LIST_ITEMS} points")).hint("use larger steps")
            );
        }
        let flow = |size: u32, rate: Rate| {
            common.path.check_size(size)?;
            let flow = common.flow(size, common.path.paced(rate, size)?, limit);
            flow.validate().map(|()| flow)
        };
        let flows = sizes.iter().flat_map(|size| rates.iter().map(|rate| flow(*size, *rate))).collect::<Result<_>>()?;
        Ok(Self::of_flows(common, flows))
    }

    fn of_flows(common: Common, flows: Vec<FlowSpec>) -> Self {
        Self { common, flows, points: Vec::new(), losses: Vec::new(), intervals: Intervals::default() }
    }

    /// The same sweep, from its start.
    pub(super) fn unstarted(&self) -> Self {
        Self::of_flows(self.common.clone(), self.flows.clone())
    }

    pub(super) fn point_count(&self) -> usize {
        self.flows.len()
    }

    pub(super) fn is_finished(&self) -> bool {
        self.points.len() == self.flows.len()
    }
}

impl Experiment for Sweep {
    type Summary = Summary;

    fn next(&mut self) -> Option<Step> {
        self.flows.get(self.points.len()).cloned().map(Step::Udp)
    }

    fn interval_ns(&self, flow: &FlowSpec) -> i64 {
        trend::interval_ns(flow)
    }

    fn interval(&mut self, interval: &Interval) {
        self.intervals.add(interval);
    }

    fn absorb(&mut self, trial: &TrialResult) {
        let (Some(spec), Some(flow)) = (self.flows.get(self.points.len()), trial.flows.first()) else { return };
        let (trend, loss) = self.intervals.take(flow);
        self.losses.push(loss);
        self.points.push(Point {
            value: None,
            payload_bytes: spec.payload_bytes,
            spacing_ns: spec.pattern.mean_gap_ns(),
            verdict: trial.verdict,
            sent_wire_bps: flow.sender.wire_bps,
            received_wire_bps: flow.receiver.wire_bps,
            sustained_wire_bps: trend.sustained_below_mean_bps(flow),
            loss_ratio: flow.loss_ratio,
            background_loss_ratio: None,
            reorder_ratio: flow.reorder_ratio,
            delay_p50_ns: flow.delay_ns.map(|delay| delay.stats.p50),
            sender: flow.sender.usage,
            receiver: flow.receiver.usage,
        });
    }

    fn time_left_ns(&self) -> i64 {
        self.flows[self.points.len()..].iter().map(|flow| self.common.expected_ns(flow)).fold(0, i64::saturating_add)
    }

    fn summary(&self) -> Summary {
        let mut all: Vec<_> = self.points.iter().cloned().zip(&self.losses).collect();
        for size in all.chunk_by_mut(|a, b| a.0.payload_bytes == b.0.payload_bytes) {
            let floor = Floor::of(size.iter().filter_map(|(point, loss)| Some((point.sent_wire_bps?, *loss))));
            for (point, loss) in size {
                let background = floor.background().filter(|background| !loss.without_outage().exceeds(background));
                point.background_loss_ratio = background.map(|background| background.ratio());
            }
        }
        Summary { points: all.into_iter().map(|(point, _)| point).collect(), varied: None }
    }
}
