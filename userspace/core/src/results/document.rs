//! The JSON document, folded from a run's records.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::record::{Header, Record};
use super::result::TrialResult;
use crate::findings::Failure;

/// What `--json` prints: the records folded together, less the intervals and fine histograms.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Document {
    #[serde(flatten)]
    pub header: Header,
    pub error: Option<Failure>,
    pub trials: Vec<TrialResult>,
    pub summary: Map<String, Value>,
}

impl Document {
    pub fn add(&mut self, record: &Record) {
        match record {
            Record::Header(header) => self.header = header.clone(),
            Record::Result { result, .. } => self.trials.push(result.clone()),
            Record::End { summary, error } => (self.summary, self.error) = (summary.clone(), error.clone()),
            _ => {}
        }
    }
}
