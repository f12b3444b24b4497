//! What `accept` found, as text and as the rows of its certificate.

use serde::Serialize;
use serde_json::Value;
use wirepace_core::experiment::accept::{LimitResult, ServiceResult, Summary};
use wirepace_core::judge::{Check, ThresholdOutcome};
use wirepace_core::plan::circuit::Service;
use wirepace_core::results::result::TrialResult;
use wirepace_core::show::{self, bps, count};

use super::view::{View, rows};
use crate::text::outcome::cells;
use crate::text::progress::Progress;
use crate::text::table::{indented, or_dash, table};

#[derive(Serialize)]
struct Row<'a> {
    service: &'a str,
    #[serde(flatten)]
    limit: &'a LimitResult,
}

impl View for Summary {
    fn progress() -> Option<Progress> {
        Some(Progress { show_setup: true, show_trials: true })
    }

    fn answer(&self) -> Option<String> {
        Some(sentence(self))
    }

    fn details(&self, _: &[TrialResult], _: bool) -> Vec<String> {
        let mut lines = Vec::new();
        for (ordered, service) in self.circuit.services.iter().zip(&self.services) {
            lines.push(format!("{}: {} ({})", show::printable(&service.name), service.outcome, order(ordered)));
            let rows: Vec<_> = limit_rows(self, service).into_iter().map(|(_, cells)| cells).collect();
            let headings = headings(self);
            lines.extend(indented(table(&headings, headings.len(), rows)));
            lines.extend(indented(Vec::from_iter(unfinished(service))));
            lines.push(String::new());
        }
        lines
    }

    fn figures(&self, add: &mut dyn FnMut(&str, Option<String>)) {
        for service in &self.services {
            add(&format!("service {}", service.name), Some(service.outcome.to_string()));
        }
    }

    fn checks(&self) -> Option<Vec<Check>> {
        let mut checks = Vec::new();
        for (ordered, service) in self.circuit.services.iter().zip(&self.services) {
            checks
                .extend(service.limits.iter().map(|limit| limit.check.clone().of(ordered.flow_name(limit.direction))));
        }
        Some(checks)
    }

    fn rows(&self) -> Vec<Value> {
        let limits = self
            .services
            .iter()
            .flat_map(|service| service.limits.iter().map(|limit| Row { service: &service.name, limit }));
        rows(limits)
    }
}

pub fn sentence(summary: &Summary) -> String {
    let named = |outcome| {
        let services = summary.services.iter().filter(|service| service.outcome == outcome);
        services.map(|service| service.name.as_str()).collect::<Vec<_>>().join(", ")
    };
    let circuit = &summary.circuit.name;
    match summary.assessment.outcome {
        Some(ThresholdOutcome::Pass) => format!("Circuit {circuit} gives what was ordered."),
        Some(ThresholdOutcome::Fail) => {
            format!("Circuit {circuit} does not give what was ordered for {}.", named(ThresholdOutcome::Fail))
        }
        _ => format!("The test could not decide circuit {circuit} for {}.", named(ThresholdOutcome::Inconclusive)),
    }
}

/// Which of a service's steps were cut short, and which never ran.
pub fn unfinished(service: &ServiceResult) -> Option<String> {
    let partial = service.steps.iter().find(|step| step.is_partial);
    let mut sentences = Vec::from_iter(partial.map(|step| format!("The {} step was cut short.", step.step)));
    let mut kinds: Vec<_> = service.not_tested.iter().map(|kind| kind.name()).collect();
    kinds.dedup();
    sentences.extend((!kinds.is_empty()).then(|| format!("Steps not tested: {}.", kinds.join(", "))));
    (!sentences.is_empty()).then(|| sentences.join(" "))
}

/// What was ordered, in a phrase.
pub fn order(service: &Service) -> String {
    let mut parts = vec![format!("CIR {}", bps(service.cir_bps))];
    parts.extend(service.eir_bps.map(|rate| format!("EIR {}", bps(rate))));
    parts.extend(service.cbs_bytes.map(|bytes| format!("CBS {} bytes", count(bytes))));
    parts.push(format!("DSCP {}", service.dscp));
    parts.push(service.mix.map_or(format!("{}-byte frames", service.frame_bytes), |mix| format!("frames of {mix}")));
    parts.join(", ")
}

pub fn headings(summary: &Summary) -> Vec<&'static str> {
    let directions = summary.circuit.directions.iter().map(|direction| direction.name());
    ["", "limit"].into_iter().chain(directions).chain(["outcome"]).collect()
}

/// A row for each limit, with each direction's worst value.
pub fn limit_rows(summary: &Summary, service: &ServiceResult) -> Vec<(ThresholdOutcome, Vec<String>)> {
    let mut figures: Vec<&str> = Vec::new();
    for limit in &service.limits {
        if !figures.contains(&limit.check.figure.as_str()) {
            figures.push(&limit.check.figure);
        }
    }
    let row = |figure: &str| {
        let results = || service.limits.iter().filter(move |limit| limit.check.figure == figure);
        let worst = results().max_by_key(|limit| limit.check.outcome)?;
        let [_, _, limit, word] = cells(&worst.check);
        // The steps that are missing could still have broken it.
        let is_open = worst.check.outcome == ThresholdOutcome::Pass && worst.step.is_some() && !service.is_complete();
        let (outcome, word) =
            if is_open { (ThresholdOutcome::Inconclusive, "met so far".into()) } else { (worst.check.outcome, word) };
        let value = |result: &LimitResult| {
            let [_, value, own_limit, _] = cells(&result.check);
            if own_limit == limit { value } else { format!("{value} ({own_limit})") }
        };
        let values = summary
            .circuit
            .directions
            .iter()
            .map(|way| or_dash(results().find(|limit| limit.direction == *way), value));
        let values: Vec<_> = values.collect();
        Some((outcome, [vec![figure.into(), limit], values, vec![word]].concat()))
    };
    let untested = |check: &Check| {
        let [figure, _, limit, _] = cells(check);
        let values = vec!["-".into(); summary.circuit.directions.len()];
        (ThresholdOutcome::Inconclusive, [vec![figure, limit], values, vec!["not tested".into()]].concat())
    };
    figures.into_iter().filter_map(row).chain(service.limits_not_tested.iter().map(untested)).collect()
}
