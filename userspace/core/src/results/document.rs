//! The JSON document, folded from a run's records.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::record::{Header, Record};
use super::result::TrialResult;
use crate::findings::{Failure, Level, Notice};

/// Notes kept for one trial. A long soak can make any number, and its result file has them all.
const MOST_NOTES: usize = 100;

/// What `--json` prints: the records folded together, less the intervals and fine histograms.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Document {
    #[serde(flatten)]
    pub header: Header,
    pub error: Option<Failure>,
    pub trials: Vec<TrialResult>,
    pub summary: Map<String, Value>,
    /// The notes that no trial followed. Each of the others is in the `notices` of the next trial.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notices: Vec<Notice>,
}

impl Document {
    pub fn add(&mut self, record: &Record) {
        match record {
            Record::Header(header) => self.header = header.clone(),
            Record::Notice(notice) => self.add_note(Notice::clone(notice)),
            Record::Result { result, .. } => self.add_trial(result.clone()),
            Record::Progress { summary } => self.summary = summary.clone(),
            Record::End { summary, error } => {
                self.summary = summary.clone();
                self.error = error.clone();
            }
            _ => {}
        }
    }

    fn add_note(&mut self, note: Notice) {
        if self.notices.len() < MOST_NOTES && !self.notices.contains(&note) {
            self.notices.push(note);
        }
    }

    /// Gives the trial the notes that came before it.
    pub(crate) fn add_trial(&mut self, mut trial: TrialResult) {
        trial.notices = trial.all_notices();
        for note in std::mem::take(&mut self.notices) {
            if !trial.notices.contains(&note) {
                trial.notices.push(note);
            }
        }
        self.trials.push(trial);
    }

    /// Drops the trials and keeps their notes, for the result that will replace them.
    pub(crate) fn discard_trials(&mut self) {
        if self.trials.is_empty() {
            return;
        }
        let notes: Vec<_> = self.notes().cloned().collect();
        self.trials.clear();
        self.notices.clear();
        for note in notes {
            self.add_note(note);
        }
    }

    /// The notes of the whole run, in order.
    pub fn notes(&self) -> impl Iterator<Item = &Notice> {
        let of_trials = self.trials.iter().flat_map(|trial| &trial.notices);
        of_trials.chain(&self.notices).filter(|notice| notice.level == Level::Note)
    }
}
