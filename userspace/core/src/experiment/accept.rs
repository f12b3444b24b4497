//! A service activation test after ITU-T Y.1564: each service alone in steps, and then all at once.

mod judge;
mod steps;

use std::collections::VecDeque;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use steps::{StepKind, Way};

use self::steps::Planned;
use super::{Experiment, Step};
use crate::findings::{ErrorCode, Failure, Notice, Result, Shortfall};
use crate::judge::{Assessment, Check, ThresholdOutcome};
use crate::plan::circuit::{Circuit, Service};
use crate::results::record::Interval;
use crate::results::result::TrialResult;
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
    /// What its limits alone don't say.
    remarks: Vec<(ThresholdOutcome, Notice)>,
}

pub struct Accept {
    circuit: Circuit,
    /// One for each of the circuit's directions.
    ways: Vec<Way>,
    settings: FlowSettings,
    to_do: VecDeque<Planned>,
    attempts: u32,
    /// What the last step has left to drain or to refill.
    rest_ns: i64,
    intervals: Vec<Interval>,
    trials: usize,
    /// One for each service.
    progress: Vec<Progress>,
}

impl Accept {
    pub fn new(circuit: Circuit, ways: Vec<Way>, settings: FlowSettings) -> Result<Self> {
        let mut progress = Vec::new();
        let mut runnable = Vec::new();
        for (number, service) in circuit.services.iter().enumerate() {
            let mtu = ways.iter().map(|way| LimitResult {
                direction: way.direction,
                step: None,
                check: judge::mtu(service, way),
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
            if !has_had_one && progress.steps.iter().flat_map(|step| &step.checks).any(judge::is_undecided_by_clocks) {
                self.to_do.push_back(Planned::round_trip(number));
            }
        }
    }

    fn service_result(&self, service: &Service, progress: &Progress, is_finished: bool) -> ServiceResult {
        let mut limits = progress.mtu.clone();
        for step in &progress.steps {
            for check in &step.checks {
                let result = LimitResult { direction: step.direction, step: Some(step.step), check: check.clone() };
                match limits
                    .iter_mut()
                    .find(|known| known.direction == step.direction && known.check.figure == check.figure)
                {
                    Some(known) if judge::is_worse(check, &known.check) => *known = result,
                    Some(_) => {}
                    None => limits.push(result),
                }
            }
        }
        let of_remarks = progress.remarks.iter().map(|(outcome, _)| *outcome);
        let least = if is_finished { ThresholdOutcome::Pass } else { ThresholdOutcome::Inconclusive };
        let outcome = limits.iter().map(|limit| limit.check.outcome).chain(of_remarks).fold(least, Ord::max);
        ServiceResult { name: service.name.clone(), outcome, limits, steps: progress.steps.clone() }
    }
}

impl Experiment for Accept {
    type Summary = Summary;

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
        self.trials += 1;
        self.attempts += 1;
        self.rest_ns = planned.rest_ns(&self.circuit);
        let judge = |((number, way), flow): ((usize, &Way), _)| {
            let (circuit, service) = (&self.circuit, &self.circuit.services[number]);
            let measured = judge::Measured { circuit, service, way, planned: &planned, verdict: trial.verdict, flow };
            (number, way.direction, planned.offered_bps(service), measured.judge(&self.intervals))
        };
        let judged: Vec<_> = self.flows(&planned).zip(&trial.flows).map(judge).collect();
        if judged.iter().any(|(.., judgement)| judgement.is_spoiled) && self.attempts < MOST_ATTEMPTS {
            return self.to_do.push_front(planned);
        }
        let attempts = std::mem::take(&mut self.attempts);
        for (number, direction, offered_bps, judge::Judgement { checks, remarks, .. }) in judged {
            let outcome = checks.iter().map(|check| check.outcome).max().unwrap_or(ThresholdOutcome::Pass);
            let progress = &mut self.progress[number];
            let (step, trial) = (planned.kind, self.trials - 1);
            progress.steps.push(StepResult { step, direction, offered_bps, trial, attempts, outcome, checks });
            for remark in remarks {
                if !progress.remarks.contains(&remark) {
                    progress.remarks.push(remark);
                }
            }
        }
        if planned.kind == StepKind::Hold {
            self.offer_round_trips();
        }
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
        for (service, progress) in self.circuit.services.iter().zip(&self.progress) {
            let result = self.service_result(service, progress, self.to_do.is_empty());
            for limit in result.limits.iter().filter(|limit| limit.check.outcome != ThresholdOutcome::Pass) {
                assessment.add_explained(limit.check.clone().of(format!("{} {}", service.name, limit.direction)));
            }
            progress.remarks.iter().for_each(|(outcome, remark)| assessment.add(*outcome, remark.clone()));
            services.push(result);
        }
        if !self.to_do.is_empty() {
            assessment.add(ThresholdOutcome::Inconclusive, Shortfall::Unfinished {}.into());
        }
        Summary { circuit: self.circuit.clone(), assessment, services }
    }
}
