//! What `--quiet` prints: nothing if all is well, and otherwise a few lines for a job's mail.

use wirepace_core::judge::{Assessment, Check, ThresholdOutcome};
use wirepace_core::results::document::Document;
use wirepace_core::results::verdict::Verdict;

use crate::text::outcome;
use crate::views::{self, Summary};

/// An error and its hint take two more, which makes ten.
const MOST_LINES: usize = 8;

pub fn lines(document: &Document, summary: Option<&Summary>, assessment: Option<&Assessment>) -> Vec<String> {
    let mut lines = match (assessment, summary) {
        (Some(found), _) if found.thresholds_met => Vec::new(),
        (Some(found), _) => shortfalls(found).into_iter().chain(host_limit(document)).collect(),
        (None, Some(Summary::Diagnose(found))) if !found.causes.is_empty() || found.unexplained().count() > 0 => {
            let causes = found.causes.iter().map(|cause| format!("{}: {}", cause.code, cause.text));
            views::answer(document, summary).into_iter().chain(causes).collect()
        }
        (None, _) => Vec::from_iter(host_limit(document).filter(|_| !views::is_experiment(document))),
    };
    if lines.len() > MOST_LINES {
        let more = lines.split_off(MOST_LINES - 1).len();
        lines.push(format!("and {more} more lines, which a run without --quiet gives"));
    }
    lines
}

fn shortfalls(assessment: &Assessment) -> Vec<String> {
    let row = |check: &Check| {
        let [name, value, limit, outcome] = outcome::cells(check);
        format!("{name} is {value}, and must be {limit} ({outcome})")
    };
    let unmet =
        outcome::checks_within(assessment, 0).into_iter().filter(|check| check.outcome != ThresholdOutcome::Pass);
    let reasons = outcome::reasons(assessment).iter().cloned();
    [outcome::headline(assessment)].into_iter().chain(unmet.map(row)).chain(reasons).collect()
}

/// Why the first trial that isn't valid says little of the path.
fn host_limit(document: &Document) -> Option<String> {
    let trial = document.trials.iter().find(|trial| trial.verdict != Verdict::Valid)?;
    Some(format!("{}: {}", trial.verdict, trial.reason))
}
