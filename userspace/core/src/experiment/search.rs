//! The highest rate within a loss ratio. Short trials narrow it down, and one of full length confirms it.
//!
//! The next trial follows from the list of those so far, so every trial serves every goal.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Common, Experiment, LimitedBy, Step, harmed_on_path, tester_limit};
use crate::findings::Result;
use crate::results::result::{FlowResult, TrialResult};
use crate::time::{MILLISECOND, SECOND};
use crate::trial::{FlowSpec, Limit, Pattern};
use crate::units::Rate;

const RESOLUTION: f64 = 1.01;
/// The search gives up below this share of its top.
const FLOOR: f64 = 1e-3;
/// A host's hiccup is given this many tries at one rate, and more if the sender has shown that it can go faster.
const TRIES: usize = 3;
const TRIES_FOR_PROVEN_SENDER: usize = 10;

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
    /// `None` if even the lowest rate lost packets.
    pub lossless_wire_bps: Option<f64>,
    pub lossless_pps: Option<f64>,
    pub limited_by: LimitedBy,
    /// The packets in the confirming trial, and the loss ratio that none lost rules out with 95% confidence.
    pub lossless_packets: Option<u64>,
    pub loss_ratio_below: Option<f64>,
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
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Attempt {
    bps: f64,
    full_length: bool,
}

struct Tried {
    attempt: Attempt,
    sent: u64,
    sent_bps: f64,
    received_bps: f64,
    harmed: u64,
    /// Loss that the sender's making up of lateness could have caused.
    bunched: u64,
    tester: Option<LimitedBy>,
}

impl Tried {
    /// By the path. The rate received may be lower for a host's drops or a stall.
    fn most_carried_bps(&self) -> f64 {
        self.attempt.bps * (1.0 - self.harmed as f64 / self.sent.max(1) as f64)
    }

    /// `None` if it met the goal.
    fn shortfall(&self, loss_ratio: f64) -> Option<LimitedBy> {
        match self.harmed.checked_sub((loss_ratio * self.sent as f64) as u64 + 1) {
            Some(excess) if excess >= self.bunched => Some(LimitedBy::Path),
            Some(_) => self.tester.or(Some(LimitedBy::Sender)),
            None => self.tester,
        }
    }
}

/// Where the search for one goal stands.
enum SearchState<'a> {
    Try(Attempt),
    Done(Option<&'a Tried>, LimitedBy),
}

pub struct Search {
    common: Common,
    plan: Plan,
    /// For each size. Flat out is infinite until it has been tried.
    tops: Vec<f64>,
    tried: Vec<Tried>,
    running: Option<Attempt>,
    rested: bool,
    greatest_delay_ns: Option<i64>,
    results: Vec<Found>,
}

impl Search {
    pub fn new(common: Common, plan: Plan) -> Result<Self> {
        let top = |&size: &u32| {
            common.path.check_size(size)?;
            let pattern = common.path.paced(plan.top, size)?;
            common.flow(size, pattern, plan.limit).validate()?;
            Ok(common.path.encapsulation.wire_bits(size) * 1e9 / pattern.mean_gap_ns().unwrap_or(0.0))
        };
        let tops = plan.sizes.iter().map(top).collect::<Result<_>>()?;
        Ok(Self {
            common,
            plan,
            tops,
            tried: Vec::new(),
            running: None,
            rested: true,
            greatest_delay_ns: None,
            results: Vec::new(),
        })
    }

    fn wire_bits(&self) -> f64 {
        self.common.path.encapsulation.wire_bits(self.plan.sizes[self.results.len()])
    }

    /// Failures that stand. One that may be a host's hiccup stands only once it has been repeated.
    fn failures(&self, loss_ratio: f64) -> impl Iterator<Item = (&Tried, LimitedBy)> {
        self.tried.iter().filter_map(move |tried| {
            let cause = tried.shortfall(loss_ratio)?;
            let alike = || self.tried.iter().filter(|other| other.attempt == tried.attempt);
            let is_proven = |other: &Tried| other.sent_bps > 1.1 * tried.attempt.bps;
            let tries = match cause {
                LimitedBy::Sender if tried.harmed == 0 && self.tried.iter().any(is_proven) => TRIES_FOR_PROVEN_SENDER,
                _ if tried.received_bps < 0.7 * tried.attempt.bps => 2,
                _ => TRIES,
            };
            let is_repeated = alike().count() >= tries && alike().all(|other| other.shortfall(loss_ratio).is_some());
            (cause == LimitedBy::Path || is_repeated).then_some((tried, cause))
        })
    }

    fn state(&self, loss_ratio: f64) -> SearchState<'_> {
        let top = self.tops[self.results.len()];
        let by_rate = |a: &&Tried, b: &&Tried| {
            a.attempt.bps.total_cmp(&b.attempt.bps).then(a.attempt.full_length.cmp(&b.attempt.full_length))
        };
        let failure = self.failures(loss_ratio).min_by(|a, b| a.0.attempt.bps.total_cmp(&b.0.attempt.bps));
        let high = failure.map_or(f64::INFINITY, |(tried, _)| tried.attempt.bps);
        let passes =
            self.tried.iter().filter(|tried| tried.attempt.bps < high && tried.shortfall(loss_ratio).is_none());
        let best = passes.max_by(by_rate);
        // Once a short trial has misled, as a deep buffer makes it, only long ones are believed.
        let full_length = self.failures(loss_ratio).any(|(tried, _)| tried.attempt.full_length);

        let Some((failed, cause)) = failure else {
            return match best {
                Some(best) if best.attempt.full_length => SearchState::Done(
                    Some(best),
                    if self.plan.top == Rate::Max { LimitedBy::Sender } else { LimitedBy::Request },
                ),
                _ => SearchState::Try(Attempt { bps: top, full_length: best.is_some() }),
            };
        };
        // If the path has shown that it carries no more than this, it is the limit, whatever else went wrong here.
        let path_is_near = self
            .failures(loss_ratio)
            .any(|(tried, cause)| cause == LimitedBy::Path && tried.most_carried_bps() < high * 1.03);
        let cause = if path_is_near { LimitedBy::Path } else { cause };
        // What got through a trial that failed is the best guess at what will pass.
        let guess = failed.received_bps / (1.0 - loss_ratio).max(0.01) * 0.997;
        let bps = match best.map(|best| (best, best.attempt.bps)) {
            Some((best, low)) if high <= low * RESOLUTION && best.attempt.full_length => {
                return SearchState::Done(Some(best), cause);
            }
            Some((_, low)) if high <= low * RESOLUTION => {
                return SearchState::Try(Attempt { bps: low, full_length: true });
            }
            Some((_, low)) if (low * RESOLUTION..high / RESOLUTION).contains(&guess) => guess,
            Some((_, low)) if (low / RESOLUTION..=low * 1.0001).contains(&guess) => low * 1.009,
            Some((_, low)) => (low * high).sqrt(),
            None => {
                let steps = self
                    .tried
                    .iter()
                    .filter(|tried| tried.shortfall(loss_ratio) == Some(LimitedBy::Path))
                    .count()
                    .max(self.tried.len() / TRIES);
                guess.max(high / 100.0).min(high * (1.0 - 0.0045 * 2_f64.powi(steps.min(7) as i32)))
            }
        };
        if bps < top * FLOOR && best.is_none() {
            return SearchState::Done(None, cause);
        }
        SearchState::Try(Attempt { bps, full_length })
    }

    /// The last trial again, if it may have met a hiccup.
    fn repeat(&self, loss_ratio: f64) -> Option<Attempt> {
        let last = self.tried.last().filter(|last| last.shortfall(loss_ratio).is_some())?;
        let is_open = self.failures(loss_ratio).all(|(tried, _)| tried.attempt.bps > last.attempt.bps);
        let has_passed =
            self.tried.iter().any(|tried| tried.attempt == last.attempt && tried.shortfall(loss_ratio).is_none());
        (is_open && !has_passed).then_some(last.attempt)
    }

    fn conclude(&self) -> std::result::Result<Found, Attempt> {
        let reach = |loss_ratio| match self.state(loss_ratio) {
            SearchState::Try(attempt) => Err(self.repeat(loss_ratio).unwrap_or(attempt)),
            SearchState::Done(best, cause) => {
                Ok((best.map(|best| (best.attempt.bps.min(best.sent_bps), best.sent)), cause))
            }
        };
        let (lossless, limited_by) = reach(0.0)?;
        let with_loss = |loss_ratio| {
            reach(loss_ratio).map(|(best, limited_by)| WithLoss {
                loss_ratio,
                wire_bps: best.map(|best| best.0),
                limited_by,
            })
        };
        let payload_bytes = self.plan.sizes[self.results.len()];
        Ok(Found {
            payload_bytes,
            frame_bytes: self.common.path.encapsulation.frame_bytes(payload_bytes),
            lossless_wire_bps: lossless.map(|(bps, _)| bps),
            lossless_pps: lossless.map(|(bps, _)| bps / self.wire_bits()),
            limited_by,
            lossless_packets: lossless.map(|(_, packets)| packets),
            loss_ratio_below: lossless.map(|(_, packets)| -(0.05_f64.ln() / packets.max(1) as f64).exp_m1()),
            with_loss: self.plan.loss_ratio.map(with_loss).transpose()?,
        })
    }

    fn flow(&self, Attempt { bps, full_length }: Attempt) -> FlowSpec {
        let limit = match self.plan.limit {
            Limit::TimeNs(ns) if !full_length => Limit::TimeNs((ns / 4).clamp(ns.min(250 * MILLISECOND), 2 * SECOND)),
            Limit::Count(count) if !full_length => Limit::Count((count / 4).max(count.min(1000))),
            limit => limit,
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

    fn absorb(&mut self, trial: &TrialResult) {
        let (Some(attempt), Some(flow)) = (self.running.take(), trial.flows.first()) else { return };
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
            received_bps: flow.receiver.wire_bps.unwrap_or(0.0),
            harmed: harmed_on_path(flow),
            bunched: self.bunched(flow, attempt.bps),
            tester: tester_limit(trial, flow),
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
        let [short, full] = [false, true]
            .map(|full_length| self.common.expected_ns(&self.flow(Attempt { bps, full_length })) + self.plan.rest_ns);
        let goals = 1 + i64::from(self.plan.loss_ratio.is_some());
        let whole = (6 * short + 2 * full).saturating_mul(goals);
        let spent: i64 = self.tried.iter().map(|tried| if tried.attempt.full_length { full } else { short }).sum();
        whole.saturating_mul(sizes_left - 1).saturating_add((whole - spent).max(full))
    }

    fn summary(&self) -> Summary {
        Summary { line_bps: self.common.path.line_bps, results: self.results.clone() }
    }
}
