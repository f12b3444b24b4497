//! Why a transfer is slow. Each direction gets a transfer as an application would make it, and then the trials that
//! tell the possible causes apart. `docs/diagnose.md` has the rules.

mod causes;
mod evidence;
mod finding;
mod hosts;
mod path;
mod steps;
mod summary;

pub use self::evidence::Limits;
pub use self::summary::{Cause, CauseCode, Location, Purpose, Summary, TrialPoint, Way};

use self::evidence::{Evidence, Load, Transfer};
use self::steps::Next;
use super::trend::{self, Intervals};
use super::{Common, Experiment, Step};
use crate::findings::{ErrorCode, Failure, Result};
use crate::results::record::Interval;
use crate::results::result::TrialResult;
use crate::show;
use crate::time::{MILLISECOND, SECOND};
use crate::trial::FlowSpec;

/// For the trials. The rest of two minutes is for reaching the target and finding the MTU.
const BUDGET_NS: i64 = 106 * SECOND;
const LEAST_RATE_BPS: f64 = 1e6;
const SHORTEST_TRIAL_NS: i64 = 10 * MILLISECOND;
/// A pacer's rounding must not take a trial over the server's limit.
const SHARE_OF_SERVERS_RATE: f64 = 0.99;

pub struct Diagnose {
    ways: [Evidence; 2],
    running: Option<(usize, Next)>,
    intervals: Intervals,
    trials: Vec<TrialPoint>,
    /// Reckoned from the trials' lengths, since an experiment reads no clock.
    spent_ns: i64,
    /// How many of `ways` have had all their trials.
    finished: usize,
    /// The limits that the server turned out to have.
    remarks: Vec<String>,
}

impl Diagnose {
    /// Without `congestion`, each sender uses its host's usual congestion control.
    pub fn new(ways: [Common; 2], limits: Limits, congestion: Option<&str>) -> Result<Self> {
        if limits.wire_bps.is_some_and(|bps| bps < LEAST_RATE_BPS) {
            return Err(Failure::input("a diagnosis needs a rate of at least 1M").hint("raise --rate"));
        }
        let port_bps = ways.iter().filter_map(|way| way.path.line_bps).reduce(f64::min);
        let ways = ways.map(|common| Evidence::new(common, limits, congestion.map(String::from), port_bps));
        ways.iter().try_for_each(|way| way.plain_transfer().validate())?;
        let intervals = Intervals::default();
        Ok(Self { ways, running: None, intervals, trials: Vec::new(), spent_ns: 0, finished: 0, remarks: Vec::new() })
    }

    /// For a far end that tells only totals, as iperf3 does.
    pub fn do_without_far_agent(&mut self) {
        self.ways.iter_mut().for_each(|way| way.has_far_agent = false);
    }

    /// Takes a limit that the server named in a refusal. Returns whether it was news.
    fn learn_limit(&mut self, why: &Failure) -> bool {
        let figure = |name: &str| why.figures.get(name).and_then(serde_json::Value::as_f64);
        let mut limits = self.ways[0].limits;
        let free_bps =
            figure("max_bps").map(|most| SHARE_OF_SERVERS_RATE * (most - figure("in_use_bps").unwrap_or(0.0)));
        let is_lower = |bps: &f64| *bps >= LEAST_RATE_BPS && limits.wire_bps.is_none_or(|known| *bps < known);
        let is_shorter = |ns: &i64| *ns >= SHORTEST_TRIAL_NS && limits.duration_ns.is_none_or(|known| *ns < known);
        if let Some(bps) = free_bps.filter(is_lower) {
            self.remarks.push(format!("The server allows {}, so nothing faster was tried.", show::bps(bps)));
            limits.wire_bps = Some(bps);
        } else if let Some(ns) = figure("max_ns").map(|ns| ns as i64).filter(is_shorter) {
            self.remarks.push(format!("The server allows trials of only {}.", show::ns(ns as f64)));
            limits.duration_ns = Some(ns);
        } else {
            return false;
        }
        self.ways.iter_mut().for_each(|way| way.limits = limits);
        true
    }
}

impl Experiment for Diagnose {
    type Summary = Summary;

    fn next(&mut self) -> Option<Step> {
        while let Some(way) = self.ways.get_mut(self.finished) {
            // The first direction leaves half of the time to the second.
            let left_ns = BUDGET_NS * (self.finished as i64 + 1) / 2 - self.spent_ns;
            match way.next() {
                Some(next) if way.has_time_for(&next, left_ns) => {
                    let step = next.step();
                    self.running = Some((self.finished, next));
                    return Some(step);
                }
                Some(next) => way.forgo(next.purpose(), "the two minutes left no time for it"),
                None => self.finished += 1,
            }
        }
        None
    }

    fn interval_ns(&self, flow: &FlowSpec) -> i64 {
        trend::interval_ns(flow)
    }

    fn interval(&mut self, interval: &Interval) {
        self.intervals.add(interval);
    }

    fn absorb(&mut self, trial: &TrialResult) {
        let Some((index, next)) = self.running.take() else { return };
        let (way, purpose) = (&mut self.ways[index], next.purpose());
        self.spent_ns += way.cost_ns(&next);
        let rates = match (next, trial.flows.first()) {
            (Next::Tcp(_, spec), _) => Transfer::new(purpose, spec, trial).map(|transfer| {
                let rates = (transfer.spec.wire_bps.map(|bps| bps * trial.streams.len() as f64), transfer.wire_bps);
                way.transfers.push(transfer);
                rates
            }),
            (Next::Udp(_, spec), flow) => flow.map(|flow| {
                let (trend, loss) = self.intervals.take(flow);
                let load = Load::new(purpose, way.offered_bps(&spec), trial, flow, trend, loss);
                let rates = (Some(load.asked_bps), load.delivered_bps);
                way.loads.push(load);
                rates
            }),
        };
        // Without probes, the round trip is that of one handshake until a transfer has found a shorter one.
        if let Some(least_ns) = trial.streams.iter().filter_map(|stream| stream.min_rtt_ns).filter(|ns| *ns > 0).min() {
            let paths = self.ways.iter_mut().filter(|way| !way.has_far_agent).map(|way| &mut way.common.path);
            paths.for_each(|path| path.round_trip_ns = path.round_trip_ns.min(least_ns));
        }
        let way = &mut self.ways[index];
        if rates.is_none() {
            way.forgo(purpose, "it gave no result");
        }
        let (offered_wire_bps, delivered_wire_bps) = rates.unzip();
        let (direction, offered_wire_bps) = (way.common.direction, offered_wire_bps.flatten());
        self.trials.push(TrialPoint { direction, purpose, offered_wire_bps, delivered_wire_bps });
    }

    fn do_without(&mut self, why: &Failure) -> bool {
        let Some((index, next)) = self.running.take() else { return false };
        self.spent_ns += SECOND;
        if why.is(ErrorCode::ServerRefused) && self.learn_limit(why) {
            return true;
        }
        self.ways[index].forgo(next.purpose(), &why.message);
        next.purpose() != Purpose::Transfer
    }

    fn time_left_ns(&self) -> i64 {
        let left_ns: i64 = self.ways[self.finished..].iter().map(Evidence::usual_time_left_ns).sum();
        left_ns.min(BUDGET_NS - self.spent_ns).max(0)
    }

    fn summary(&self) -> Summary {
        let mut summary = Summary {
            most_wire_bps: Some(self.ways[0].ceiling_bps()).filter(|bps| bps.is_finite()),
            is_finished: self.finished == self.ways.len(),
            has_totals_only: !self.ways[0].has_far_agent,
            ways: Vec::new(),
            causes: Vec::new(),
            remarks: self.remarks.clone(),
            trials: self.trials.clone(),
        };
        // Half of a direction's evidence could point to the wrong cause.
        for (index, way) in self.ways.iter().enumerate() {
            let found = if index < self.finished { causes::find(way) } else { causes::Found::default() };
            summary.ways.extend(way.outline(found.ruled_out, found.untested));
            summary.remarks.extend(found.remarks.iter().map(|remark| format!("{}: {remark}", way.common.direction)));
            found.causes.into_iter().for_each(|cause| summary.add(cause));
        }
        summary
    }
}
