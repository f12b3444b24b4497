//! The highest rate within a loss ratio. Short trials narrow it down, and one of full length confirms it.
//!
//! The next trial follows from the list of those so far, so every trial serves every goal.

mod bracket;

pub(super) use bracket::RESOLUTION;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::bracket::{Attempt, Bracket, Goal, Length, Tried};
use super::background::Floor;
use super::benchmarks::Benchmarks;
use super::loss::LossCount;
use super::trend::{self, Intervals};
use super::{Common, Experiment, LimitedBy, Step, harmed_on_path, tester_limit};
use crate::findings::Result;
use crate::results::record::Interval;
use crate::results::result::{FlowResult, TrialResult};
use crate::time::{MILLISECOND, SECOND};
use crate::trial::Mix;
use crate::trial::{FlowSpec, Limit, Pattern};
use crate::units::Rate;

/// Fewer loss periods than this are strays, and no reason to look for background loss.
const SUSPECT_PERIODS: u64 = 3;
/// This many independent bursts of loss give the background's ratio to within a quarter.
const ENOUGH_BURSTS: f64 = 75.0;
/// What the checks for background loss may take together: this many full lengths, or this time if that is less.
const MOST_CONTROL_LENGTHS: f64 = 10.0;
const MOST_CONTROL_NS: f64 = 20e9;
const SHORTEST_CONTROL: f64 = 0.25;
/// In full lengths. At 2 s, it empties a bucket of one second at 10% over the policer's rate.
const HOLD_LENGTHS: f64 = 5.0;

#[derive(Clone, Debug)]
pub struct Plan {
    pub sizes: Vec<u32>,
    pub top: Rate,
    /// A second goal, beside no loss at all.
    pub loss_ratio: Option<f64>,
    /// Of a confirming trial.
    pub limit: Limit,
    pub rest_ns: i64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Found {
    pub payload_bytes: u32,
    pub frame_bytes: u32,
    /// The sizes of a mixed flow, of which the two above are the largest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mix: Option<Mix>,
    /// `None` if there is background loss, or even the lowest rate lost packets.
    pub lossless_wire_bps: Option<f64>,
    pub lossless_pps: Option<f64>,
    pub limited_by: LimitedBy,
    /// The packets in the confirming trial, and the loss ratio that none lost rules out with 95% confidence. That ratio
    /// counts a burst of losses as one, since a trial without loss can't show how large bursts are.
    pub lossless_packets: Option<u64>,
    pub loss_ratio_below: Option<f64>,
    /// Loss that doesn't rise with the rate, and its 95% confidence interval.
    #[serde(default)]
    pub background_loss_ratio: Option<f64>,
    #[serde(default)]
    pub background_loss_interval: Option<[f64; 2]>,
    /// The highest rate with no more loss than the background, and what kept it from being higher.
    #[serde(default)]
    pub capacity_wire_bps: Option<f64>,
    #[serde(default)]
    pub capacity_limited_by: Option<LimitedBy>,
    /// The number of the trial that confirmed the capacity, from 0.
    #[serde(default)]
    pub confirming_trial: Option<usize>,
    /// A higher rate that passed a whole trial, but only on a buffer or a policer's bucket.
    #[serde(default)]
    pub unsustained_wire_bps: Option<f64>,
    /// Packets that the path lost at the lossless rate or below, in losses that did not repeat.
    #[serde(default)]
    pub stray_losses: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub with_loss: Option<WithLoss>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct WithLoss {
    pub loss_ratio: f64,
    pub wire_bps: Option<f64>,
    pub limited_by: LimitedBy,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Summary {
    pub line_bps: Option<f64>,
    pub results: Vec<Found>,
    /// RFC 2544's other benchmarks, for each of `results`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rfc2544: Vec<Benchmarks>,
}

pub struct Search {
    common: Common,
    plan: Plan,
    holds: bool,
    /// For each size. Flat out is infinite until it has been tried.
    tops: Vec<f64>,
    tried: Vec<Tried>,
    trials: usize,
    running: Option<Attempt>,
    intervals: Intervals,
    rested: bool,
    greatest_delay_ns: Option<i64>,
    results: Vec<Found>,
}

fn rate_of(tried: &Tried) -> f64 {
    tried.attempt.bps.min(tried.sent_bps)
}

impl Search {
    pub fn new(common: Common, plan: Plan) -> Result<Self> {
        let top = |&size: &u32| {
            common.path.check_size(size)?;
            let wire_bits = common.wire_bits(size);
            let pattern = common.path.paced_by_bits(plan.top, wire_bits)?;
            common.flow(size, pattern, plan.limit).validate()?;
            Ok(wire_bits * 1e9 / pattern.mean_gap_ns().unwrap_or(0.0))
        };
        let tops = plan.sizes.iter().map(top).collect::<Result<_>>()?;
        Ok(Self {
            common,
            plan,
            holds: false,
            tops,
            tried: Vec::new(),
            trials: 0,
            running: None,
            intervals: Intervals::default(),
            rested: true,
            greatest_delay_ns: None,
            results: Vec::new(),
        })
    }

    /// Where the path never limited the search, holds the highest rate for five times as long, to find a policer.
    #[must_use]
    pub fn holding_the_top(self) -> Self {
        Self { holds: true, ..self }
    }

    fn wire_bits(&self) -> f64 {
        self.common.wire_bits(self.plan.sizes[self.results.len()])
    }

    fn bracket<'a>(&'a self, goal: Goal<'a>) -> Bracket<'a> {
        let top_is = if self.plan.top == Rate::Max { LimitedBy::Sender } else { LimitedBy::Request };
        Bracket { tried: &self.tried, goal, top_bps: self.tops[self.results.len()], top_is }
    }

    /// The background loss if there is any, or a trial at half the rate that will tell.
    fn background(&self) -> std::result::Result<Option<LossCount>, Attempt> {
        let floor = Floor::of(self.tried.iter().map(|tried| (tried.attempt.bps, &tried.loss)));
        let found = floor.background();
        let spent = |tried: &Tried| if let Length::Control(lengths) = tried.attempt.length { lengths } else { 0.0 };
        let budget = match self.plan.limit {
            Limit::TimeNs(ns) => (MOST_CONTROL_NS / ns as f64).clamp(2.0, MOST_CONTROL_LENGTHS),
            Limit::Count(_) => MOST_CONTROL_LENGTHS,
        };
        let left = budget - self.tried.iter().map(spent).sum::<f64>();
        let is_settled = match &found {
            Some(background) => background.bursts() >= ENOUGH_BURSTS,
            None => floor.all.periods < SUSPECT_PERIODS || self.is_at_capacity(),
        };
        if is_settled || left < SHORTEST_CONTROL {
            return Ok(found);
        }

        let overloads = self.tried.iter().filter(|tried| found.is_none() && tried.is_overloaded());
        let bps =
            overloads.map(Tried::most_carried_bps).fold(floor.highest_bps, f64::min).max(floor.highest_bps / 100.0);
        let bps = bps / 2.0;
        let wanted = if found.is_some() { ENOUGH_BURSTS } else { ENOUGH_BURSTS / 3.0 };
        let packets = wanted * floor.all.sent as f64 / floor.all.bursts();
        let full_length = match self.plan.limit {
            Limit::TimeNs(ns) => ns as f64 / 1e9 * bps / self.wire_bits(),
            Limit::Count(count) => count as f64,
        };
        Err(Attempt { bps, length: Length::Control((packets / full_length).clamp(SHORTEST_CONTROL, left)) })
    }

    /// Whether even the slowest trial that lost packets ran at a rate that overloads have shown the path can't carry.
    fn is_at_capacity(&self) -> bool {
        let lossy = self.tried.iter().filter(|tried| tried.loss.without_outage().lost > 0);
        let lowest_bps = lossy.map(|tried| tried.attempt.bps).fold(f64::INFINITY, f64::min);
        let has_passed_below = self.tried.iter().any(|tried| tried.attempt.bps < lowest_bps);
        let overloads = self.tried.iter().filter(|tried| tried.is_overloaded());
        has_passed_below && overloads.map(Tried::most_carried_bps).any(|carried_bps| carried_bps < lowest_bps)
    }

    fn with_loss(&self, loss_ratio: f64, background: Option<&LossCount>) -> std::result::Result<WithLoss, Attempt> {
        let (best, limited_by) = match background {
            Some(background) if background.ratio() > loss_ratio => (None, LimitedBy::RandomLoss),
            _ => self.bracket(Goal { loss_ratio, background }).narrow_to_sustained()?,
        };
        Ok(WithLoss { loss_ratio, wire_bps: best.map(rate_of), limited_by })
    }

    fn conclude(&self) -> std::result::Result<Found, Attempt> {
        let background = self.background()?;
        let background = background.as_ref();
        let bracket = self.bracket(Goal { loss_ratio: 0.0, background });
        let (best, limited_by) = bracket.narrow_to_sustained()?;
        let has_held = self.tried.iter().any(|tried| tried.attempt.length == Length::Hold);
        if let Some(best) = best.filter(|_| self.holds && !has_held && limited_by != LimitedBy::Path) {
            return Err(Attempt { length: Length::Hold, ..best.attempt });
        }
        let capacity_bps = best.map(rate_of);
        let passed_bps = bracket.narrow()?.0.map(rate_of);
        let lossless = best.filter(|_| background.is_none());
        let is_stray = |tried: &&Tried| {
            lossless.is_some_and(|best| tried.attempt.bps <= best.attempt.bps) && tried.harmed > tried.bunched
        };
        let stray_losses = self.tried.iter().filter(is_stray).map(|tried| tried.harmed).sum();
        let payload_bytes = self.plan.sizes[self.results.len()];
        Ok(Found {
            payload_bytes,
            frame_bytes: self.common.path.encapsulation.frame_bytes(payload_bytes),
            mix: self.common.settings.mix,
            lossless_wire_bps: lossless.map(rate_of),
            lossless_pps: lossless.map(|best| rate_of(best) / self.wire_bits()),
            limited_by: if background.is_some() { LimitedBy::RandomLoss } else { limited_by },
            lossless_packets: lossless.map(|best| best.sent),
            loss_ratio_below: lossless
                .filter(|_| stray_losses == 0)
                .map(|best| -(0.05_f64.ln() / best.sent.max(1) as f64).exp_m1()),
            background_loss_ratio: background.map(|loss| loss.ratio()),
            background_loss_interval: background.map(|loss| loss.interval()),
            capacity_wire_bps: capacity_bps,
            capacity_limited_by: Some(limited_by),
            confirming_trial: best.map(|best| best.number),
            unsustained_wire_bps: passed_bps.filter(|bps| Some(bps / RESOLUTION) > capacity_bps),
            stray_losses,
            with_loss: self.plan.loss_ratio.map(|loss_ratio| self.with_loss(loss_ratio, background)).transpose()?,
        })
    }

    fn flow(&self, Attempt { bps, length }: Attempt) -> FlowSpec {
        let times = |lengths: f64| match self.plan.limit {
            Limit::TimeNs(ns) => Limit::TimeNs((ns as f64 * lengths).ceil() as i64),
            Limit::Count(count) => Limit::Count((count as f64 * lengths).ceil() as u64),
        };
        let limit = match (length, self.plan.limit) {
            (Length::Short, Limit::TimeNs(ns)) => Limit::TimeNs((ns / 4).clamp(ns.min(250 * MILLISECOND), 2 * SECOND)),
            (Length::Short, Limit::Count(count)) => Limit::Count((count / 4).max(count.min(1000))),
            (Length::Full, limit) => limit,
            (Length::Hold, _) => times(HOLD_LENGTHS),
            (Length::Control(lengths), _) => times(lengths),
        };
        let pattern =
            if bps.is_finite() { Pattern::Paced { gap_ns: self.wire_bits() * 1e9 / bps } } else { Pattern::Max };
        let mut flow = self.common.flow(self.plan.sizes[self.results.len()], pattern, limit);
        // Once the path's delay under load is known, a lossy trial needn't wait a second more.
        let shortened = self.greatest_delay_ns.map(|ns| 2 * ns.max(self.common.path.round_trip_ns) + 200 * MILLISECOND);
        flow.settings.wait_ns = flow.settings.wait_ns.or(shortened.filter(|ns| *ns < SECOND));
        flow
    }

    fn bunched(&self, flow: &FlowResult, bps: f64) -> u64 {
        let late_ns = flow.sender.lateness.map(|lateness| lateness.max_late_ns).max(flow.sender.held_ns);
        let late_ns = late_ns.unwrap_or(0).min(self.common.settings.catch_up_ns);
        (late_ns as f64 * bps / self.wire_bits() / 1e9) as u64
    }
}

impl Experiment for Search {
    type Summary = Summary;

    fn next(&mut self) -> Option<Step> {
        self.plan.sizes.get(self.results.len())?;
        if !std::mem::replace(&mut self.rested, true) {
            return Some(Step::Rest { ns: self.plan.rest_ns });
        }
        self.running = self.conclude().err();
        self.running.map(|attempt| Step::Udp(self.flow(attempt)))
    }

    fn interval_ns(&self, flow: &FlowSpec) -> i64 {
        trend::interval_ns(flow)
    }

    fn interval(&mut self, interval: &Interval) {
        self.intervals.add(interval);
    }

    fn absorb(&mut self, trial: &TrialResult) {
        let (Some(attempt), Some(flow)) = (self.running.take(), trial.flows.first()) else { return };
        let (trend, loss) = self.intervals.take(flow);
        self.trials += 1;
        self.rested = self.plan.rest_ns == 0;
        let delay_ns = flow
            .delay_ns
            .map(|delay| delay.stats.max.saturating_add(delay.basis.error_bound.unwrap_or(0)).clamp(0, SECOND));
        self.greatest_delay_ns = self.greatest_delay_ns.max(delay_ns);
        let sent_bps = flow.sender.wire_bps.unwrap_or(attempt.bps);
        if attempt.bps.is_infinite() {
            self.tops[self.results.len()] =
                if sent_bps.is_finite() { sent_bps } else { self.common.path.line_bps.unwrap_or(1e10) };
            return;
        }
        self.tried.push(Tried {
            attempt,
            sent: flow.sender.packets,
            sent_bps,
            sending_ns: flow.sender.span_ns.unwrap_or(0) as f64,
            received_bps: flow.receiver.wire_bps.unwrap_or(0.0),
            harmed: harmed_on_path(flow),
            unattributed: flow.lost.unattributed,
            loss,
            bunched: self.bunched(flow, attempt.bps),
            tester: tester_limit(trial, flow),
            sustained_bps: trend.sustained_bps(flow),
            queued_share: trend.queued_share,
            number: self.trials - 1,
        });
        if let Ok(found) = self.conclude() {
            self.results.push(found);
            self.tried.clear();
        }
    }

    fn time_left_ns(&self) -> i64 {
        let sizes_left = (self.plan.sizes.len() - self.results.len()) as i64;
        if sizes_left == 0 {
            return 0;
        }
        let bps = self.tried.last().map_or(self.tops[self.results.len()], |tried| tried.attempt.bps);
        let time_ns = |length| self.common.expected_ns(&self.flow(Attempt { bps, length })) + self.plan.rest_ns;
        let goals = 1 + i64::from(self.plan.loss_ratio.is_some());
        let whole = (8 * time_ns(Length::Short) + 4 * time_ns(Length::Full)).saturating_mul(goals);
        let spent = self.tried.iter().map(|tried| time_ns(tried.attempt.length)).fold(0, i64::saturating_add);
        let running = time_ns(self.running.map_or(Length::Full, |attempt| attempt.length));
        whole.saturating_mul(sizes_left - 1).saturating_add((whole - spent).max(running))
    }

    fn summary(&self) -> Summary {
        Summary { line_bps: self.common.path.line_bps, results: self.results.clone(), rfc2544: Vec::new() }
    }
}
