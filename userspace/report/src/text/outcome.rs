//! Whether a run met its thresholds, with each limit beside its value.

use std::cmp::Reverse;

use serde::Deserialize;
use serde_json::{Map, Value};
use wirepace_core::judge::{Assessment, Bound, Check, ThresholdOutcome};
use wirepace_core::show;

use super::table::{indented, table};
use crate::store::summary;

/// What fits a terminal. The page and the JSON have them all.
const MOST_ROWS: usize = 16;
const MOST_SENTENCES: usize = 5;
const RULE_WIDTH: usize = 72;
pub(crate) const HEADINGS: [&str; 4] = ["", "measured", "limit", "outcome"];

/// The keys of an [`Assessment`] that any command's summary has.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Outcome {
    pub(crate) outcome: Option<ThresholdOutcome>,
    thresholds_met: Option<bool>,
    unmet: Vec<String>,
    pub(crate) checks: Vec<Check>,
}

impl From<&Assessment> for Outcome {
    fn from(assessment: &Assessment) -> Self {
        let Assessment { outcome, thresholds_met, unmet, checks, .. } = assessment.clone();
        Self { outcome, thresholds_met: Some(thresholds_met), unmet, checks }
    }
}

impl Outcome {
    /// `None` if the run had no threshold.
    pub fn of(summary: &Map<String, Value>) -> Option<Self> {
        let mut found: Self = summary::from_keys(summary)?;
        // Release 0.1.0 stored no outcome, and did not tell a failure from an inconclusive run.
        if found.thresholds_met == Some(true) {
            found.outcome.get_or_insert(ThresholdOutcome::Pass);
        }
        (found.outcome.is_some() || found.thresholds_met.is_some()).then_some(found)
    }

    pub fn is_pass(&self) -> bool {
        self.outcome == Some(ThresholdOutcome::Pass)
    }

    /// The outcome in capitals, and what it means.
    pub(crate) fn words(&self) -> (&'static str, &'static str) {
        match self.outcome {
            Some(ThresholdOutcome::Pass) => ("PASS", "thresholds met"),
            Some(ThresholdOutcome::Fail) => ("FAIL", "thresholds not met"),
            Some(ThresholdOutcome::Inconclusive) => ("INCONCLUSIVE", "the path has neither passed nor failed"),
            None => ("NO PASS", "thresholds not met"),
        }
    }

    pub fn headline(&self) -> String {
        let (word, meaning) = self.words();
        format!("{word}: {meaning}")
    }

    /// Why it is no pass, unless each reason is a figure beyond its limit, which the table shows.
    pub(crate) fn reasons(&self) -> &[String] {
        let shown = self.checks.iter().filter(|check| check.outcome == ThresholdOutcome::Fail && is_beyond(check));
        if shown.count() == self.unmet.len() { &[] } else { &self.unmet }
    }

    /// All the checks, with the worst first if there is room to show only some.
    pub(crate) fn checks_within(&self, room: usize) -> Vec<&Check> {
        let mut checks: Vec<_> = self.checks.iter().collect();
        if checks.len() > room {
            checks.sort_by_key(|check| Reverse(check.outcome));
        }
        checks
    }

    /// Between two rules, so that it stands out in a log as well as on a terminal.
    pub fn lines(&self) -> Vec<String> {
        let checks = self.checks_within(MOST_ROWS);
        let rows: Vec<_> = checks.iter().take(MOST_ROWS).map(|check| cells(check).to_vec()).collect();
        let more = |all: usize, most: usize| {
            (all > most).then(|| format!("and {} more, which --json and --html list", show::count((all - most) as u64)))
        };
        let mut details = if rows.is_empty() { Vec::new() } else { table(&HEADINGS, HEADINGS.len(), &rows) };
        details.extend(more(checks.len(), MOST_ROWS));
        details.extend(self.reasons().iter().take(MOST_SENTENCES).map(|text| format!("threshold not met: {text}")));
        details.extend(more(self.reasons().len(), MOST_SENTENCES));

        let rule = "=".repeat(RULE_WIDTH);
        [String::new(), rule.clone(), self.headline()].into_iter().chain(indented(details)).chain([rule]).collect()
    }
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
