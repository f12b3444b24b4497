//! Whether a run met its thresholds, with each limit beside its value.

use std::cmp::Reverse;

use wirepace_core::judge::{Assessment, Bound, Check, ThresholdOutcome};
use wirepace_core::show;

use super::table::{indented, table};

/// What fits a terminal. The page and the JSON have them all.
const MOST_ROWS: usize = 16;
const MOST_SENTENCES: usize = 5;
const RULE_WIDTH: usize = 72;
pub(crate) const HEADINGS: [&str; 4] = ["", "measured", "limit", "outcome"];

/// Early files of format 1 have no `outcome`, and don't tell a failure from an inconclusive run.
pub(crate) fn of(assessment: &Assessment) -> Option<ThresholdOutcome> {
    assessment.outcome.or(assessment.thresholds_met.then_some(ThresholdOutcome::Pass))
}

/// The outcome in capitals, and what it means.
pub(crate) fn words(assessment: &Assessment) -> (&'static str, &'static str) {
    match of(assessment) {
        Some(ThresholdOutcome::Pass) => ("PASS", "thresholds met"),
        Some(ThresholdOutcome::Fail) => ("FAIL", "thresholds not met"),
        Some(ThresholdOutcome::Inconclusive) => ("INCONCLUSIVE", "the path has neither passed nor failed"),
        None => ("NO PASS", "thresholds not met"),
    }
}

pub fn headline(assessment: &Assessment) -> String {
    let (word, meaning) = words(assessment);
    format!("{word}: {meaning}")
}

/// Why it is no pass, unless each reason is a figure beyond its limit, which the table shows.
pub(crate) fn reasons(assessment: &Assessment) -> &[String] {
    let shown = assessment.checks.iter().filter(|check| check.outcome == ThresholdOutcome::Fail && is_beyond(check));
    if shown.count() == assessment.unmet.len() { &[] } else { &assessment.unmet }
}

/// All the checks, with the worst first if there is room to show only some.
pub(crate) fn checks_within(assessment: &Assessment, room: usize) -> Vec<&Check> {
    let mut checks: Vec<_> = assessment.checks.iter().collect();
    if checks.len() > room {
        checks.sort_by_key(|check| Reverse(check.outcome));
    }
    checks
}

/// Between two rules, so that it stands out in a log as well as on a terminal.
pub fn lines(assessment: &Assessment) -> Vec<String> {
    let checks = checks_within(assessment, MOST_ROWS);
    let rows: Vec<_> = checks.iter().take(MOST_ROWS).map(|check| cells(check).to_vec()).collect();
    let more = |all: usize, most: usize| {
        (all > most).then(|| format!("and {} more, which --json and --html list", show::count((all - most) as u64)))
    };
    let mut details = if rows.is_empty() { Vec::new() } else { table(&HEADINGS, HEADINGS.len(), rows) };
    details.extend(more(checks.len(), MOST_ROWS));
    details.extend(reasons(assessment).iter().take(MOST_SENTENCES).map(|text| format!("threshold not met: {text}")));
    details.extend(more(reasons(assessment).len(), MOST_SENTENCES));

    let rule = "=".repeat(RULE_WIDTH);
    [String::new(), rule.clone(), headline(assessment)].into_iter().chain(indented(details)).chain([rule]).collect()
}

fn is_beyond(check: &Check) -> bool {
    Check::new("", check.unit, check.value, check.bound, check.limit).outcome == ThresholdOutcome::Fail
}

pub(crate) fn name(check: &Check) -> String {
    match &check.subject {
        Some(subject) => format!("{subject}: {}", check.figure),
        None => check.figure.clone(),
    }
}

/// One for each of [`HEADINGS`].
pub(crate) fn cells(check: &Check) -> [String; 4] {
    let [value, limit] = check.unit.beside(check.value.unwrap_or(check.limit), check.limit);
    let value = match (check.value, check.error_bound) {
        (None, _) => "not measured".into(),
        (_, Some(error)) if error > 0.0 => format!("{value} ± {}", check.unit.show(error)),
        _ => value,
    };
    let side = match check.bound {
        Bound::AtMost => "at most",
        Bound::AtLeast => "at least",
    };
    [name(check), value, format!("{side} {limit}"), check.outcome.to_string()]
}
