//! Holds what `search`, `tcp` and `latency` found to the user's thresholds.

use super::{LimitedBy, search, tcp};
use crate::findings::Shortfall;
use crate::judge::{Assessment, Bound, Check, Measured, ThresholdOutcome};
use crate::plan::circuit::Percentile;
use crate::results::result::TrialResult;
use crate::results::tcp_stream::TcpLimit;
use crate::show::Unit;
use crate::trial::Thresholds;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Requirements {
    pub min_rate_bps: Option<f64>,
    pub max_delay_ns: Option<i64>,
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
                // The search stops within its resolution of the path's limit.
                let is_paths = matches!(limit, LimitedBy::Path | LimitedBy::RandomLoss);
                let most = is_paths.then(|| rate.unwrap_or(0.0) * search::RESOLUTION);
                assessment.add_explained(
                    Check::new("rate", Unit::Bps, rate, Bound::AtLeast, least).between(rate, most).of(&subject),
                );
            }
            if let Some(most) = self.max_delay_ns {
                let trial = found.confirming_trial.and_then(|trial| trials.get(trial));
                let check = match trial.and_then(|trial| Some(Measured::of(trial, trial.flows.first()?))) {
                    Some(measured) => measured.delay(Percentile::Greatest, most),
                    None => Check::of_delay("greatest delay", None, None, most),
                };
                assessment.add_explained(check.of(&subject));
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
                let most = point.goodput_bps.filter(|_| point.limited_by == TcpLimit::Path);
                assessment.add_explained(of_trial(check.between(point.goodput_bps, most)));
            }
            if let Some(most) = self.max_delay_ns {
                let value = point.delay.map(|delay| delay.round_trip.loaded_ns.max);
                let (least_ns, most_ns) = point.delay.map(|delay| delay.greatest_round_trip_ns()).unzip();
                let least_ns =
                    least_ns.filter(|_| !matches!(point.limited_by, TcpLimit::LinkDown | TcpLimit::HostShaper));
                let check = Check::of_delay("greatest loaded round trip", value, Some(0), most);
                assessment.add_explained(of_trial(check.between_delays(least_ns, most_ns.flatten())));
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
        thresholds.hold(&Measured::of(trial, flow), &subject, &mut assessment);
    }
    Some(conclude(assessment, is_finished))
}
