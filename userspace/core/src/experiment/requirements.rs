//! Holds what `search`, `tcp` and `latency` found to the user's thresholds.

use serde::Serialize;

use super::{LimitedBy, search, tcp};
use crate::findings::Shortfall;
use crate::judge::{Assessment, Bound, Check, ThresholdOutcome};
use crate::results::result::TrialResult;
use crate::results::tcp_stream::TcpLimit;
use crate::results::verdict::Verdict;
use crate::show::Unit;
use crate::trial::Thresholds;

/// A summary with its outcome's keys beside its own.
#[derive(Serialize)]
pub struct Judged<'a, S> {
    #[serde(flatten)]
    pub summary: &'a S,
    #[serde(flatten)]
    pub assessment: Option<Assessment>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Requirements {
    pub min_rate_bps: Option<f64>,
    pub max_delay_ns: Option<i64>,
}

/// `is_paths` is whether the path, and not the tester, set the figure.
fn add(assessment: &mut Assessment, mut check: Check, is_paths: bool) {
    if check.outcome == ThresholdOutcome::Fail && !is_paths {
        check.outcome = ThresholdOutcome::Inconclusive;
    }
    assessment.add_explained(check);
}

/// An experiment that was cut short passes nothing.
fn conclude(mut assessment: Assessment, is_finished: bool) -> Assessment {
    if !is_finished {
        assessment.add(ThresholdOutcome::Inconclusive, Shortfall::Unfinished {}.into());
    }
    assessment
}

impl Requirements {
    /// The rate is the one within `--loss` if that was given, and the delay is that of the confirming trial.
    pub fn of_search(
        &self,
        summary: &search::Summary,
        trials: &[TrialResult],
        is_finished: bool,
    ) -> Option<Assessment> {
        let mut assessment = (*self != Self::default()).then(Assessment::passed)?;
        for found in &summary.results {
            let subject = found.mix.map_or_else(|| format!("{}-byte frames", found.frame_bytes), |_| "the mix".into());
            let (rate, limit) = found
                .with_loss
                .map_or((found.lossless_wire_bps, found.limited_by), |lossy| (lossy.wire_bps, lossy.limited_by));
            if let Some(least) = self.min_rate_bps {
                let is_paths = matches!(limit, LimitedBy::Path | LimitedBy::RandomLoss);
                let mut check = Check::new("rate", Unit::Bps, rate, Bound::AtLeast, least).of(&subject);
                // The search stops within its resolution of the path's limit.
                if is_paths && rate.is_none() {
                    check.outcome = ThresholdOutcome::Fail;
                }
                add(&mut assessment, check, is_paths && rate.is_none_or(|rate| rate * search::RESOLUTION < least));
            }
            if let Some(most) = self.max_delay_ns {
                let delay = found.confirming_trial.and_then(|trial| trials.get(trial)?.flows.first()?.delay_ns);
                let (value, bound) =
                    (delay.map(|delay| delay.stats.max), delay.and_then(|delay| delay.basis.error_bound));
                add(&mut assessment, Check::of_delay("greatest delay", value, bound, most).of(&subject), true);
            }
        }
        Some(conclude(assessment, is_finished))
    }

    /// Every trial must meet them. The delay is the probes' greatest round trip under load.
    pub fn of_tcp(&self, summary: &tcp::Summary, is_finished: bool) -> Option<Assessment> {
        let mut assessment = (*self != Self::default()).then(Assessment::passed)?;
        for (number, point) in (1..).zip(&summary.points) {
            let of_trial =
                |check: Check| if summary.points.len() > 1 { check.of(format!("trial {number}")) } else { check };
            if let Some(least) = self.min_rate_bps {
                let check = Check::new("goodput", Unit::Bps, point.goodput_bps, Bound::AtLeast, least);
                add(&mut assessment, of_trial(check), point.limited_by == TcpLimit::Path);
            }
            if let Some(most) = self.max_delay_ns {
                let value = point.delay.map(|delay| delay.round_trip.loaded_ns.max);
                let mut check = Check::of_delay("greatest loaded round trip", value, Some(0), most);
                check.outcome = match point.delay.map(|delay| delay.greatest_round_trip_ns()) {
                    Some((least_ns, _)) if least_ns > most => ThresholdOutcome::Fail,
                    Some((_, Some(most_ns))) if most_ns <= most => ThresholdOutcome::Pass,
                    _ => ThresholdOutcome::Inconclusive,
                };
                let is_paths = !matches!(point.limited_by, TcpLimit::LinkDown | TcpLimit::HostShaper);
                add(&mut assessment, of_trial(check), is_paths);
            }
        }
        Some(conclude(assessment, is_finished))
    }
}

/// Every size's round trips must meet the thresholds.
pub fn of_latency(thresholds: Thresholds, trials: &[TrialResult], is_finished: bool) -> Option<Assessment> {
    let mut assessment = thresholds.any().then(Assessment::passed)?;
    for (trial, flow) in trials.iter().filter_map(|trial| Some((trial, trial.flows.first()?))) {
        let subject = format!("{}-byte requests", flow.payload_bytes.unwrap_or(0));
        for mut check in thresholds.checks(trial.verdict, flow) {
            if check.unit == Unit::Ns {
                check.figure = "greatest round trip".into();
            }
            add(&mut assessment, check.of(&subject), trial.verdict == Verdict::Valid);
        }
    }
    Some(conclude(assessment, is_finished))
}
