//! Holds flows to `--max-loss` and `--max-delay`, and says why each fell short.

use super::check::{Assessment, Check, ThresholdOutcome};
use super::flow::Measured;
use crate::findings::{Notice, Shortfall};
use crate::measure::event::Place;
use crate::plan::circuit::Percentile;
use crate::results::result::TrialResult;
use crate::show;
use crate::trial::Thresholds;

impl Thresholds {
    /// `None` if there is no threshold.
    pub fn assess(&self, trial: &TrialResult) -> Option<Assessment> {
        let mut assessment = self.any().then(Assessment::passed)?;
        for flow in &trial.flows {
            self.hold(&Measured::of(trial, flow), &flow.name, &mut assessment);
        }
        if trial.flows.is_empty() {
            assessment
                .add(ThresholdOutcome::Inconclusive, Shortfall::NotValid { verdict: trial.verdict.to_string() }.into());
        }
        Some(assessment)
    }

    pub(crate) fn hold(&self, measured: &Measured<'_>, subject: &str, assessment: &mut Assessment) {
        let loss = self.max_loss.map(|limit| {
            let check = measured.loss(loss_name(measured), limit);
            (loss_shortfall(measured, &check), check)
        });
        let delay = self.max_delay_ns.map(|limit_ns| {
            let check = measured.delay(Percentile::Greatest, limit_ns);
            (delay_shortfall(&check), check)
        });
        for (shortfall, check) in loss.into_iter().chain(delay) {
            let shortfall = match check.outcome {
                ThresholdOutcome::Pass => None,
                ThresholdOutcome::Fail => Some(shortfall),
                ThresholdOutcome::Inconclusive => Some(untested(measured).unwrap_or(shortfall)),
            };
            shortfall.into_iter().for_each(|why| assessment.add(check.outcome, Notice::from(why).of_flow(subject)));
            assessment.add_check(check.of(subject));
        }
    }
}

fn silent_ns(measured: &Measured<'_>) -> Option<i64> {
    measured.flow.source.as_ref()?.silent_ns
}

fn loss_name(measured: &Measured<'_>) -> &'static str {
    match (silent_ns(measured), measured.missed.at(Place::Path)) {
        (Some(_), _) => "loss and silence",
        (None, 1..) => "loss and outage",
        (None, _) => "loss",
    }
}

/// Why no figure of the flow can pass.
fn untested(measured: &Measured<'_>) -> Option<Shortfall> {
    if !measured.is_whole {
        return Some(Shortfall::NotValid { verdict: measured.verdict.to_string() });
    }
    let (measured_ns, missed_ns) = (measured.measured_ns, measured.missed.total_ns());
    measured.is_mostly_unmeasured().then_some(Shortfall::MostlyUnmeasured { measured_ns, missed_ns })
}

fn loss_shortfall(measured: &Measured<'_>, check: &Check) -> Shortfall {
    let (loss_ratio, max_loss_ratio) = (check.value.unwrap_or(0.0), check.limit);
    let outage_ns = measured.missed.at(Place::Path);
    if check.value.is_none() {
        Shortfall::NotMeasured { figure: check.figure.clone() }
    } else if check.outcome != ThresholdOutcome::Fail && show::compare(loss_ratio, max_loss_ratio).is_gt() {
        Shortfall::LossInDoubt { packets: measured.harmed_in_doubt() }
    } else if let Some(packets) = measured.flow.received_in_doubt.filter(|_| check.outcome != ThresholdOutcome::Fail) {
        Shortfall::ArrivalsInDoubt { packets }
    } else if check.outcome != ThresholdOutcome::Fail {
        Shortfall::BreakUnexplained { missed_ns: measured.missed.at(Place::Unattributed) }
    } else if let Some(silent_ns) = silent_ns(measured) {
        let silent_share = silent_ns as f64 / (silent_ns as f64 + measured.measured_ns as f64);
        Shortfall::SourceDied { silent_ns, silent_share }
    } else if outage_ns > 0 {
        Shortfall::PathWasDown { outage_ns, loss_ratio, max_loss_ratio }
    } else {
        Shortfall::ExcessLoss { loss_ratio, max_loss_ratio }
    }
}

fn delay_shortfall(check: &Check) -> Shortfall {
    let max_delay_ns = check.limit as i64;
    match (check.value.map(|ns| ns as i64), check.error_bound.map(|ns| ns as i64)) {
        (None, _) => Shortfall::NoDelay {},
        (_, None) => Shortfall::DelayUnbounded {},
        (Some(delay_ns), _) if check.outcome == ThresholdOutcome::Fail => {
            Shortfall::ExcessDelay { delay_ns, max_delay_ns }
        }
        (Some(delay_ns), Some(error_bound_ns)) if check.is_within_clock_error() => {
            Shortfall::DelayWithinError { delay_ns, error_bound_ns, max_delay_ns }
        }
        _ => Shortfall::SetByTester { figure: check.figure.clone() },
    }
}
