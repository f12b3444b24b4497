//! The certificate's table of one service's steps, with the figures that a Y.1564 tester gives for each.

use maud::{Markup, html};
use wirepace_core::experiment::accept::{self, ServiceResult, StepKind, Summary};
use wirepace_core::measure::distribution::Stats;
use wirepace_core::plan::circuit::Service;
use wirepace_core::results::result::{FlowResult, TrialResult};
use wirepace_core::show::{self, bps, count, percent};
use wirepace_core::trial::Direction;

use crate::text::flow::{self, ns};
use crate::text::table::or_dash;
use crate::views::view::grid;

const HEADINGS: [&str; 13] = [
    "step",
    "direction",
    "time",
    "offered",
    "received",
    "loss",
    "least delay",
    "mean delay",
    "greatest delay",
    "least PDV",
    "mean PDV",
    "greatest PDV",
    "outcome",
];

/// One direction of one attempt at a step.
struct Attempt<'a> {
    kind: StepKind,
    direction: Direction,
    offered_bps: Option<f64>,
    flow: Option<&'a FlowResult>,
    outcome: String,
}

fn attempts<'a>(
    summary: &Summary,
    ordered: &Service,
    service: &ServiceResult,
    trials: &'a [TrialResult],
) -> Vec<Attempt<'a>> {
    let flow = |trial: usize, direction| {
        trials.get(trial)?.flows.iter().find(|flow| flow.name == ordered.flow_name(direction))
    };
    let mut all = Vec::new();
    for step in &service.steps {
        let first = step.trial.saturating_sub(step.attempts.saturating_sub(1) as usize);
        for trial in (first..=step.trial).take(trials.len().max(1)) {
            let outcome = match (trial < step.trial, step.is_partial) {
                (true, _) => "repeated".into(),
                (false, true) => format!("{}, cut short", step.outcome),
                (false, false) => step.outcome.to_string(),
            };
            let (kind, direction, offered_bps) = (step.step, step.direction, step.offered_bps);
            all.push(Attempt { kind, direction, offered_bps, flow: flow(trial, direction), outcome });
        }
    }
    // A file that was cut short may end in a trial that was never judged.
    let last_judged = summary.services.iter().flat_map(|service| &service.steps).map(|step| step.trial).max();
    let unjudged = last_judged.map_or(0, |trial| trial.saturating_add(1));
    for (&kind, &direction) in service.not_tested.iter().take(1).cycle().zip(&summary.circuit.directions) {
        let attempt =
            |flow| Attempt { kind, direction, offered_bps: None, flow: Some(flow), outcome: "not judged".into() };
        all.extend(flow(unjudged, direction).map(attempt));
    }
    all
}

fn least_mean_greatest(stats: Option<Stats>) -> [String; 3] {
    [stats.map(|it| it.min as f64), stats.map(|it| it.mean), stats.map(|it| it.max as f64)]
        .map(|ns| or_dash(ns, show::ns))
}

/// The outages and errored seconds of an attempt that had any.
fn breaks(attempt: &Attempt) -> Option<String> {
    let flow = attempt.flow?;
    let outages = flow.outages.as_deref().and_then(flow::outages).map(|text| format!(" Outages: {text}."));
    let seconds = flow.availability.filter(|found| found.severely_errored_seconds > 0).map(|found| {
        let (errored, unavailable) = (count(found.severely_errored_seconds), count(found.unavailable_seconds));
        format!(" Severely errored seconds: {errored}. Unavailable seconds: {unavailable}.")
    });
    let text: String = outages.into_iter().chain(seconds).collect();
    (!text.is_empty()).then(|| format!("The {} step, {}.{text}", attempt.kind, attempt.direction))
}

pub fn render(summary: &Summary, ordered: &Service, service: &ServiceResult, trials: &[TrialResult]) -> Markup {
    let attempts = attempts(summary, ordered, service, trials);
    let row = |Attempt { kind, direction, offered_bps, flow, outcome }: &Attempt| {
        let is_steady = !matches!(kind, StepKind::Burst | StepKind::RoundTrip);
        let received_bps =
            flow.filter(|_| is_steady).and_then(|flow| accept::received_bps(&summary.circuit, &flow.receiver));
        let counts = [
            kind.to_string(),
            direction.to_string(),
            or_dash(flow.and_then(|flow| flow.sender.span_ns.or(flow.receiver.span_ns)), ns),
            or_dash(*offered_bps, bps),
            or_dash(received_bps, bps),
            or_dash(flow.and_then(|flow| flow.loss_ratio), percent),
        ];
        let delay = least_mean_greatest(flow.and_then(|flow| flow.delay_ns).map(|delay| delay.stats));
        let variation = least_mean_greatest(flow.and_then(|flow| flow.pdv_ns));
        counts.into_iter().chain(delay).chain(variation).chain([outcome.clone()]).collect()
    };
    html! {
        @if !attempts.is_empty() { div.steps { (grid(&HEADINGS, &attempts.iter().map(row).collect::<Vec<Vec<_>>>())) } }
        @for text in attempts.iter().filter_map(breaks) { p.warning { (text) } }
    }
}
