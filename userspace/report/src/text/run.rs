//! A stored run as text: what it printed when it ran, under a line that says what it was.

use std::collections::HashSet;

use wirepace_core::findings::Note;
use wirepace_core::results::document::Document;
use wirepace_core::results::record::{Header, Record};
use wirepace_core::show;

use super::experiment::Describe;
use super::outcome::Outcome;
use super::progress::{self, Progress};
use super::trial::TrialText;
use crate::store::stored::Stored;
use crate::store::summary::{Command, Summary};

pub(crate) const CUT: &str = "The file ends before the run did. This is what was complete.";

pub fn lines(stored: &Stored) -> Vec<String> {
    let Document { header, error, .. } = &stored.document;
    let mut lines = Vec::from_iter(headline(&stored.document));
    lines.extend([command_line(header), format!("started {}, version {}", header.started_utc, header.version)]);
    lines.extend(stored.is_cut.then(|| CUT.into()));
    lines.extend(notes(&stored.document));
    lines.push(String::new());
    lines.extend(body(stored));
    lines.extend(error.iter().map(|error| format!("the run ended with an error: {error}")));
    lines.iter().map(|line| show::printable(line)).collect()
}

/// Each command's own text, which the page shows too. A command with text of its own has an arm here.
pub(crate) fn body(stored: &Stored) -> Vec<String> {
    let document = &stored.document;
    let mut lines = match Command::of(document) {
        Command::Soak => [in_full(stored), crate::text::soak::stored_timeline(document)].concat(),
        Command::Tcp => [in_full(stored), vec![String::new()], findings(document).unwrap_or_default()].concat(),
        command if command.is_experiment() => experiment(stored),
        _ => in_full(stored),
    };
    lines.extend(crate::store::summary::group(document).as_ref().map(super::answer::of_group));
    lines.extend(headline(document));
    lines
}

fn findings(document: &Document) -> Option<Vec<String>> {
    Summary::of(document).map(|findings| findings.describer().describe(&document.trials))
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
            Record::Interval(_) if stored.starts.is_empty() => {}
            Record::Result { trial, .. } if trial + 1 == stored.document.trials.len() => {
                lines.extend(outcome(&stored.document));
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

fn experiment(stored: &Stored) -> Vec<String> {
    let document = &stored.document;
    let found = findings(document);
    let command = Command::of(document);
    let show_trials = found.is_none() || matches!(command, Command::Search | Command::Burst | Command::Accept);
    let progress = Progress { show_setup: command != Command::Compare, show_trials };
    let trials = trial_records(stored).flat_map(|record| progress.lines(&record));
    let gap = show_trials.then(String::new);
    let findings = gap.into_iter().chain(found.into_iter().flatten()).chain(progress::warnings(&document.trials));
    trials.chain(outcome(document)).chain(findings).collect()
}

fn outcome(document: &Document) -> Vec<String> {
    Outcome::of(&document.summary).map(|outcome| outcome.lines()).unwrap_or_default()
}

fn headline(document: &Document) -> Option<String> {
    Outcome::of(&document.summary).map(|outcome| outcome.headline())
}

/// Each distinct note of the run, but for the guess at its length, which is of no use afterwards.
pub(crate) fn notes(document: &Document) -> Vec<String> {
    let guess = Note::ExpectedDuration { duration_ns: 0 }.code();
    let mut seen = HashSet::new();
    let lines = document.notes().filter(|note| note.code != guess).map(|note| format!("note: {}", note.sentence()));
    lines.filter(|line| seen.insert(line.clone())).collect()
}

/// When the run began, to the second.
pub(crate) fn started(header: &Header) -> String {
    let utc = &header.started_utc;
    let to_the_second = utc.strip_suffix('Z').and_then(|time| time.get(..19));
    to_the_second.map_or_else(|| utc.clone(), |time| format!("{} UTC", time.replace('T', " ")))
}

/// The command without the files that it wrote, which a repeat must not overwrite.
pub(crate) fn repeat(header: &Header) -> String {
    command_without(header, &[])
}

/// The same without some more options, each of which takes a value.
pub fn command_without(header: &Header, options: &[&str]) -> String {
    let mut words = header.arguments.iter();
    let mut arguments = Vec::new();
    while let Some(word) = words.next() {
        match word.split_once('=').map_or((word.as_str(), false), |(option, _)| (option, true)) {
            ("--output" | "--html" | "--trace", false) => drop(words.next()),
            ("--output" | "--html" | "--trace" | "--force" | "--json" | "--live", _) => {}
            (option, has_value) if options.contains(&option) => drop((!has_value).then(|| words.next())),
            _ => arguments.push(word.clone()),
        }
    }
    command_line(&Header { arguments, ..header.clone() })
}

/// The run's command line, quoted for a shell.
pub fn command_line(header: &Header) -> String {
    let quoted = |word: &String| shlex::try_quote(word).map_or_else(|_| show::printable(word), Into::into);
    let is_plain =
        |word: &str| !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "-_./:,%=+".contains(c));
    let words = header.arguments.iter().map(|word| if is_plain(word) { word.clone() } else { quoted(word) });
    std::iter::once("wirepace".into()).chain(words).collect::<Vec<String>>().join(" ")
}

impl Summary {
    fn describer(&self) -> &dyn Describe {
        match self {
            Self::Sweep(summary) => summary,
            Self::Latency(summary) => summary,
            Self::Search(summary) => summary,
            Self::Burst(summary) => summary,
            Self::Tcp(summary) => summary,
            Self::Compare(summary) => summary,
            Self::Profile(summary) => summary,
            Self::Locate(summary) => summary,
            Self::Accept(summary) => summary,
        }
    }
}
