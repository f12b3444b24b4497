//! A stored run as text: what it printed when it ran, under a line that says what it was.

use std::collections::HashSet;

use wirepace_core::findings::Note;
use wirepace_core::results::document::Document;
use wirepace_core::results::record::Record;
use wirepace_core::show;

use crate::store::stored::Stored;
use crate::text::command::command_line;
use crate::text::progress::Progress;
use crate::text::{TrialText, outcome};
use crate::views;

pub(crate) const CUT: &str = "The file ends before the run did. This is what was complete.";

pub fn lines(stored: &Stored) -> Vec<String> {
    let Document { header, error, .. } = &stored.document;
    let mut lines = Vec::from_iter(stored.assessment.as_ref().map(outcome::headline));
    lines.extend([command_line(header), format!("started {}, version {}", header.started_utc, header.version)]);
    lines.extend(stored.is_cut.then(|| CUT.into()));
    lines.extend(notes(&stored.document));
    lines.push(String::new());
    lines.extend(body(stored));
    lines.extend(error.iter().map(|error| format!("the run ended with an error: {error}")));
    lines.iter().map(|line| show::printable(line)).collect()
}

/// What the command printed, which the page shows too.
pub(crate) fn body(stored: &Stored) -> Vec<String> {
    let mut lines = match views::progress(&stored.document.header.command) {
        Some(usual) => {
            let progress = Progress { show_trials: usual.show_trials || stored.summary.is_none(), ..usual };
            let trials = trial_records(stored).flat_map(|record| progress.lines(&record));
            trials.chain(stored.assessment.iter().flat_map(outcome::lines)).collect()
        }
        None => in_full(stored),
    };
    lines.extend(views::conclusion(&stored.document, stored.summary.as_ref(), false));
    lines.extend(stored.assessment.as_ref().map(outcome::headline));
    lines
}

/// The records of each trial that the text is made from.
fn trial_records(stored: &Stored) -> impl Iterator<Item = Record> {
    stored.document.trials.iter().enumerate().flat_map(|(trial, result)| {
        let is_its_own = move |record: &&Record| match record {
            Record::Interval(interval) => interval.trial == trial,
            Record::TcpInterval(interval) => interval.trial == trial,
            _ => false,
        };
        let intervals = stored.intervals.iter().flatten().filter(is_its_own);
        let result = Record::Result { trial, result: result.clone() };
        stored.starts.get(&trial).into_iter().chain(intervals).cloned().chain([result])
    })
}

fn in_full(stored: &Stored) -> Vec<String> {
    let mut text = TrialText::default();
    let mut lines = Vec::new();
    for record in trial_records(stored) {
        match record {
            // Without a start, intervals would have no heading.
            Record::Interval(_) | Record::TcpInterval(_) if stored.starts.is_empty() => {}
            Record::Result { trial, .. } if trial + 1 == stored.document.trials.len() => {
                lines.extend(stored.assessment.iter().flat_map(outcome::lines));
                lines.extend(text.lines(&record));
            }
            Record::Start { .. } | Record::TcpStart { .. } if stored.intervals.is_none() => {
                lines.extend(text.lines(&record));
                lines.pop();
                lines.push("There are too many intervals to list here; `--table intervals` gives them all.".into());
            }
            _ => lines.extend(text.lines(&record)),
        }
    }
    lines
}

/// Each distinct note of the run, but for those of its progress, which are of no use afterwards.
pub(crate) fn notes(document: &Document) -> Vec<String> {
    let passing = [Note::ExpectedDuration { duration_ns: 0 }.code(), Note::TracingRoutes { ports: 0 }.code()];
    let mut seen = HashSet::new();
    let lines = document
        .notes()
        .filter(|note| passing.iter().all(|code| note.code != *code))
        .map(|note| format!("note: {}", note.sentence()));
    lines.filter(|line| seen.insert(line.clone())).collect()
}
