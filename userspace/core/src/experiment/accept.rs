//! A service activation test after ITU-T Y.1564: each service alone in steps, and then all at once.

mod limits;
mod steps;

use std::collections::VecDeque;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use limits::received_bps;
pub use steps::{StepKind, Way};

use self::limits::{Limits, Remark};
use self::steps::Planned;
use super::{Experiment, Step};
use crate::findings::{ErrorCode, Failure, Result, Shortfall};
use crate::judge::{Assessment, Check, Measured, ThresholdOutcome};
use crate::plan::circuit::Circuit;
use crate::results::record::Interval;
use crate::results::result::TrialResult;
use crate::show::Unit;
use crate::time::SECOND;
use crate::trial::{Direction, FlowSettings, TrialSpec};

/// A step that the hosts spoil this often is inconclusive.
const MOST_ATTEMPTS: u32 = 3;

/// One direction of one step.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StepResult {
    pub step: StepKind,
    pub direction: Direction,
    /// On the circuit's basis of rates. A round trip has none.
    pub offered_bps: Option<f64>,
    /// The number of the trial that was judged, from 0, and how many were needed.
    pub trial: usize,
    pub attempts: u32,
    /// It was cut short, so its figures cover only part of its time.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_partial: bool,
    pub outcome: ThresholdOutcome,
    pub checks: Vec<Check>,
}

/// A limit beside the worst value that any step had.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LimitResult {
    pub direction: Direction,
    /// `None` for the MTU, which is found before any step.
    pub step: Option<StepKind>,
    #[serde(flatten)]
    pub check: Check,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ServiceResult {
    pub name: String,
    pub outcome: ThresholdOutcome,
    pub limits: Vec<LimitResult>,
    pub steps: Vec<StepResult>,
    /// The steps that never ran, since the test was cut short or the service's frames don't pass.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub not_tested: Vec<StepKind>,
    /// The limits that only those steps would have applied.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub limits_not_tested: Vec<Check>,
}

impl ServiceResult {
    /// Whether each of its steps ran to its end.
    pub fn is_complete(&self) -> bool {
        self.not_tested.is_empty() && self.steps.iter().all(|step| !step.is_partial)
    }
}

/// Its `checks` are the limits that were not met.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Summary {
    pub circuit: Circuit,
    #[serde(flatten)]
    pub assessment: Assessment,
    pub services: Vec<ServiceResult>,
}

#[derive(Default)]
struct Progress {
    mtu: Vec<LimitResult>,
    steps: Vec<StepResult>,
    remarks: Vec<Remark>,
}

pub struct Accept {
    circuit: Circuit,
    /// One for each of the circuit's directions.
    ways: Vec<Way>,
    settings: FlowSettings,
    to_do: VecDeque<Planned>,
    attempts: u32,
    is_cut_short: bool,
    /// What the last step has left to drain or to refill.
    rest_ns: i64,
    intervals: Vec<Interval>,
    trials: usize,
    /// One for each service.
    progress: Vec<Progress>,
}

/// An estimate that the clocks' relation withholds leaves the limit as open as one within their error does.
fn is_undecided_by_clocks(check: &Check) -> bool {
    let is_withheld =
        check.unit == Unit::Ns && check.value.is_none() && check.outcome == ThresholdOutcome::Inconclusive;
    check.is_within_clock_error() || is_withheld
}

impl Accept {
    pub fn new(circuit: Circuit, ways: Vec<Way>, settings: FlowSettings) -> Result<Self> {
        let mut progress = Vec::new();
        let mut runnable = Vec::new();
        for (number, service) in circuit.services.iter().enumerate() {
            let mtu = ways.iter().map(|way| LimitResult {
                direction: way.direction,
                step: None,
                check: limits::mtu(service, way),
            });
            progress.push(Progress { mtu: mtu.collect(), ..Progress::default() });
            let mut fits = true;
            for way in &ways {
                fits &= way.carries(service).map_err(|why| why.at(&service.name))?;
            }
            runnable.extend(fits.then_some(number));
        }
        let to_do = steps::plan(&circuit, &runnable);
        let accept = Self {
            circuit,
            ways,
            settings,
            to_do,
            attempts: 0,
            is_cut_short: false,
            rest_ns: 0,
            intervals: Vec::new(),
            trials: 0,
            progress,
        };
        accept.to_do.iter().try_for_each(|planned| accept.trial(planned).validate())?;
        Ok(accept)
    }

    /// Each flow of a step, as its service's number and its way. A round trip has only one.
    fn flows<'a>(&'a self, planned: &'a Planned) -> impl Iterator<Item = (usize, &'a Way)> {
        let ways = if planned.kind == StepKind::RoundTrip { &self.ways[..1] } else { &self.ways[..] };
        planned.services.iter().flat_map(move |service| ways.iter().map(move |way| (*service, way)))
    }

    fn trial(&self, planned: &Planned) -> TrialSpec {
        let flow = |(service, way): (usize, &Way)| {
            planned.flow(&self.circuit, &self.circuit.services[service], way, self.settings)
        };
        TrialSpec { flows: self.flows(planned).map(flow).collect(), interval_ns: planned.interval_ns(), trace: false }
    }

    /// Where the clocks can't decide a limit on one-way delay, the round trip is measured instead.
    fn offer_round_trips(&mut self) {
        for (number, progress) in self.progress.iter().enumerate() {
            let has_had_one = progress.steps.iter().any(|step| step.step == StepKind::RoundTrip);
            if !has_had_one && progress.steps.iter().flat_map(|step| &step.checks).any(is_undecided_by_clocks) {
                self.to_do.push_back(Planned::round_trip(number));
            }
        }
    }

    /// Adds an attempt at the next step to each service's results. Returns whether the hosts left a limit undecided.
    fn add_attempt(&mut self, planned: &Planned, trial: &TrialResult, is_partial: bool) -> bool {
        let judge = |((number, way), flow): ((usize, &Way), _)| {
            let (circuit, service) = (&self.circuit, &self.circuit.services[number]);
            let limits = Limits { circuit, service, way, planned, measured: Measured::of(trial, flow) };
            (number, way.direction, planned.offered_bps(service), limits.checks(&self.intervals), limits.remark())
        };
        let judged: Vec<_> = self.flows(planned).zip(&trial.flows).map(judge).collect();
        let (step, trial, attempts) = (planned.kind, self.trials, self.attempts + 1);
        (self.trials, self.attempts) = (trial + 1, attempts);
        let mut is_spoiled = false;
        for (number, direction, offered_bps, mut checks, remark) in judged {
            let Progress { steps, remarks, .. } = &mut self.progress[number];
            let is_repeated =
                |earlier: &StepResult| attempts > 1 && earlier.direction == direction && earlier.trial + 1 == trial;
            let earlier = steps.iter().position(is_repeated).map(|place| steps.remove(place));
            for earlier in earlier.iter().flat_map(|earlier| &earlier.checks) {
                match checks.iter_mut().find(|check| check.figure == earlier.figure) {
                    Some(check) => *check = check.clone().after(earlier),
                    None => checks.extend((earlier.outcome == ThresholdOutcome::Fail).then(|| earlier.clone())),
                }
            }
            let outcome = checks.iter().map(|check| check.outcome).max().unwrap_or(ThresholdOutcome::Pass);
            let is_by_hosts = |check: &Check| {
                check.outcome == ThresholdOutcome::Inconclusive
                    && check.value.is_some()
                    && !check.is_within_clock_error()
            };
            is_spoiled |= outcome != ThresholdOutcome::Fail && checks.iter().any(is_by_hosts);
            steps.push(StepResult { step, direction, offered_bps, trial, attempts, is_partial, outcome, checks });
            remarks.extend(remark.filter(|remark| !remarks.contains(remark)));
        }
        is_spoiled
    }

    fn service_result(&self, number: usize) -> ServiceResult {
        let (service, progress) = (&self.circuit.services[number], &self.progress[number]);
        let mut limits = progress.mtu.clone();
        for step in &progress.steps {
            for check in &step.checks {
                let result = LimitResult { direction: step.direction, step: Some(step.step), check: check.clone() };
                match limits
                    .iter_mut()
                    .find(|known| known.direction == step.direction && known.check.figure == check.figure)
                {
                    Some(known) if limits::is_worse(check, &known.check) => *known = result,
                    Some(_) => {}
                    None => limits.push(result),
                }
            }
        }
        let of_remarks = progress.remarks.iter().map(|(outcome, _)| *outcome);
        let least = if self.is_finished() { ThresholdOutcome::Pass } else { ThresholdOutcome::Inconclusive };
        let outcome = limits.iter().map(|limit| limit.check.outcome).chain(of_remarks).fold(least, Ord::max);
        let (not_tested, limits_not_tested) = self.untested(number, &limits);
        let (name, steps) = (service.name.clone(), progress.steps.clone());
        ServiceResult { name, outcome, limits, steps, not_tested, limits_not_tested }
    }

    /// A service's steps that have not run, and those of their limits that are not among `tested`.
    fn untested(&self, number: usize, tested: &[LimitResult]) -> (Vec<StepKind>, Vec<Check>) {
        let Some(way) = self.ways.first() else { return (Vec::new(), Vec::new()) };
        let done = self.progress[number].steps.iter().filter(|step| step.direction == way.direction).count();
        let (mut kinds, mut checks) = (Vec::new(), Vec::<Check>::new());
        for planned in steps::plan(&self.circuit, &[number]).iter().skip(done) {
            kinds.push(planned.kind);
            for check in limits::untested(&self.circuit, &self.circuit.services[number], way, planned) {
                // Of the steps up to the committed rate, the last has the limit that was ordered.
                checks.retain(|earlier| earlier.figure != check.figure);
                checks.push(check);
            }
        }
        checks
            .retain(|check| !tested.iter().any(|it| it.check.figure == check.figure && it.check.limit == check.limit));
        (kinds, checks)
    }

    fn is_finished(&self) -> bool {
        self.to_do.is_empty() && !self.is_cut_short
    }
}

impl Experiment for Accept {
    type Summary = Summary;
    const STORES_PROGRESS: bool = true;

    fn next(&mut self) -> Option<Step> {
        let planned = self.to_do.front()?;
        if self.rest_ns > 0 {
            return Some(Step::Rest { ns: std::mem::take(&mut self.rest_ns) });
        }
        self.intervals.clear();
        Some(Step::Flows(self.trial(planned)))
    }

    fn interval(&mut self, interval: &Interval) {
        if self.to_do.front().is_some_and(|planned| planned.kind == StepKind::Policing) {
            self.intervals.push(interval.clone());
        }
    }

    fn absorb(&mut self, trial: &TrialResult) {
        let Some(planned) = self.to_do.pop_front() else { return };
        self.rest_ns = planned.rest_ns(&self.circuit);
        if self.add_attempt(&planned, trial, false) && self.attempts < MOST_ATTEMPTS {
            return self.to_do.push_front(planned);
        }
        self.attempts = 0;
        if planned.kind == StepKind::Hold {
            self.offer_round_trips();
        }
    }

    fn absorb_partial(&mut self, trial: &TrialResult) {
        let Some(planned) = self.to_do.pop_front() else { return };
        self.add_attempt(&planned, trial, true);
        (self.attempts, self.is_cut_short) = (0, true);
    }

    /// A class that the path drops fails its service, and the others go on.
    fn do_without(&mut self, why: &Failure) -> bool {
        let Some(&[number]) =
            self.to_do.front().map(|planned| &planned.services[..]).filter(|_| why.is(ErrorCode::DscpBlocked))
        else {
            return false;
        };
        let service = self.circuit.services[number].name.clone();
        let shortfall = Shortfall::StepNotRun { service, cause: why.message.clone(), cause_code: why.code.clone() };
        self.progress[number].remarks.push((ThresholdOutcome::Fail, shortfall.into()));
        self.to_do.iter_mut().for_each(|planned| planned.services.retain(|other| *other != number));
        self.to_do.retain(|planned| !planned.services.is_empty());
        self.attempts = 0;
        true
    }

    fn time_left_ns(&self) -> i64 {
        let time_ns = |planned: &Planned| planned.time_ns.saturating_add(planned.rest_ns(&self.circuit) + SECOND / 4);
        self.to_do.iter().map(time_ns).fold(0, i64::saturating_add)
    }

    fn summary(&self) -> Summary {
        let (mut assessment, mut services) = (Assessment::passed(), Vec::new());
        for (number, (service, progress)) in self.circuit.services.iter().zip(&self.progress).enumerate() {
            let result = self.service_result(number);
            for limit in result.limits.iter().filter(|limit| limit.check.outcome != ThresholdOutcome::Pass) {
                assessment.add_explained(limit.check.clone().of(service.flow_name(limit.direction)));
            }
            progress.remarks.iter().for_each(|(outcome, remark)| assessment.add(*outcome, remark.clone()));
            services.push(result);
        }
        if !self.is_finished() {
            assessment.add(ThresholdOutcome::Inconclusive, Shortfall::Unfinished {}.into());
        }
        Summary { circuit: self.circuit.clone(), assessment, services }
    }
}
