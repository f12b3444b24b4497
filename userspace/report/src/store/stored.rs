//! A run as it is put together again from its records.

use std::collections::BTreeMap;
use std::io::Read;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use wirepace_core::findings::ErrorCode;
use wirepace_core::host::Facts;
use wirepace_core::judge::Assessment;
use wirepace_core::plan::PlannedFlow;
use wirepace_core::replay::Replay;
use wirepace_core::results::document::Document;
use wirepace_core::results::record::Record;
use wirepace_core::trial::MOST_FLOWS;
use wirepace_core::{Failure, Result};

use crate::store::read::{self, LONGEST_LINE_BYTES};
use crate::views::{self, Summary, from_keys, to_keys};

/// With more intervals than this, the text leaves them to the CSV.
const MOST_INTERVALS_LISTED: usize = 200;
/// Enough to tell a saved document from a result file.
const HEAD_BYTES: u64 = 64 << 10;

pub struct Stored {
    /// What the run is called beside others: its file's name.
    pub name: String,
    pub document: Document,
    /// The document's summary, as its type. `None` if the run ended without one.
    pub summary: Option<Summary>,
    /// `None` if the run had no threshold.
    pub assessment: Option<Assessment>,
    /// The file ends before the run did.
    pub is_cut: bool,
    /// Records of kinds that this version doesn't know.
    pub skipped: u64,
    /// Each trial's `Start` or `TcpStart`.
    pub(crate) starts: BTreeMap<usize, Record>,
    /// Every `Interval` and `TcpInterval`, or `None` if there were too many.
    pub(crate) intervals: Option<Vec<Record>>,
    /// Empty unless it is a soak.
    pub(crate) routes: Vec<Route>,
}

/// What a document's summary gains if its file was cut, since an experiment would otherwise look complete.
#[derive(Serialize, Deserialize)]
struct Cut {
    file_cut: bool,
}

/// The two hosts of a soak's flow: the sender, then the receiver.
pub(crate) struct Route {
    pub flow: String,
    pub names: [String; 2],
    /// As they were first recorded.
    pub facts: [Option<Facts>; 2],
}

/// A [`Stored`] in the making. Its size doesn't depend on how long a trial lasts.
#[derive(Default)]
pub struct StoredBuilder {
    replay: Replay,
    is_ended: bool,
    starts: BTreeMap<usize, Record>,
    intervals: Vec<Record>,
    routes: Vec<Route>,
}

impl StoredBuilder {
    pub fn add(&mut self, record: &Record) {
        self.replay.add(record);
        self.is_ended = matches!(record, Record::End { .. });
        match record {
            Record::Start { trial, .. } | Record::TcpStart { trial, .. } => {
                self.starts.insert(*trial, record.clone());
            }
            Record::Interval(_) | Record::TcpInterval(_) if self.intervals.len() <= MOST_INTERVALS_LISTED => {
                self.intervals.push(record.clone());
            }
            Record::Plan(plan) => {
                let route = |flow: &PlannedFlow| Route {
                    flow: flow.name.clone(),
                    names: [&flow.from, &flow.to].map(|site| site.host.clone()),
                    facts: [None, None],
                };
                self.routes = plan.flows.iter().take(MOST_FLOWS).map(route).collect();
            }
            Record::SoakTrialEnd(end) => {
                let Some(route) = self.routes.iter_mut().find(|route| route.flow == end.flow) else { return };
                for (facts, host) in route.facts.iter_mut().zip([&end.result.hosts.near, &end.result.hosts.far]) {
                    *facts = facts.take().or_else(|| host.as_ref().map(|host| host.facts.clone()));
                }
            }
            _ => {}
        }
    }

    pub fn finish(self, name: String) -> Result<Stored> {
        let mut document = self.replay.finish();
        if !self.is_ended {
            document.summary.extend(to_keys(&Cut { file_cut: true }));
        }
        let intervals = Some(self.intervals).filter(|intervals| intervals.len() <= MOST_INTERVALS_LISTED);
        Ok(Stored { starts: self.starts, intervals, routes: self.routes, ..Stored::of(name, document)? })
    }
}

impl Stored {
    pub fn of(name: String, document: Document) -> Result<Self> {
        let is_cut = from_keys(&document.summary).is_ok_and(|Cut { file_cut }| file_cut);
        let summary = match Summary::read(&document) {
            Ok(summary) => summary,
            Err(_) if is_cut || document.trials.is_empty() || document.summary.is_empty() => None,
            Err(error) => return Err(damaged("its summary", &error)),
        };
        Ok(Self {
            name,
            summary,
            assessment: from_keys(&document.summary).ok(),
            document,
            is_cut,
            skipped: 0,
            starts: BTreeMap::new(),
            intervals: Some(Vec::new()),
            routes: Vec::new(),
        })
    }

    /// Reads a result file, and shows each of its records to `each`. It also reads what `--json` printed, which has none.
    pub fn read(name: String, input: impl Read, mut each: impl FnMut(&Record)) -> Result<Self> {
        let mut input = read::decoded(input);
        let mut head = Vec::new();
        input.by_ref().take(HEAD_BYTES).read_to_end(&mut head).map_err(read::unreadable)?;
        if head.len() as u64 == HEAD_BYTES && !head.trim_ascii_start().starts_with(b"{") {
            return Err(read::not_results(&head));
        }
        let whole = head.as_slice().chain(input);
        if is_document(&head) {
            return Self::of(name, read_document(whole)?);
        }
        let mut builder = StoredBuilder::default();
        let extent = read::records(whole, |record| {
            builder.add(&record);
            each(&record);
        })?;
        Ok(Self { skipped: extent.skipped, ..builder.finish(name)? })
    }

    pub(crate) fn answer(&self) -> String {
        views::answer(&self.document, self.summary.as_ref()).unwrap_or_else(|| "Nothing was measured.".into())
    }
}

fn is_document(head: &[u8]) -> bool {
    let head = String::from_utf8_lossy(head);
    head.trim_start().starts_with('{') && head.contains("\"schema\"") && !head.contains("\"record\"")
}

fn damaged(part: &str, error: &serde_json::Error) -> Failure {
    Failure::input(format!("{part} is damaged: {error}"))
        .with_code(ErrorCode::FileDamaged)
        .hint("use the run's result file as Wirepace wrote it, or repeat the run")
}

fn read_document(input: impl Read) -> Result<Document> {
    let damaged = |error| damaged("the JSON", &error);
    let mut bytes = Vec::new();
    input.take(LONGEST_LINE_BYTES + 1).read_to_end(&mut bytes).map_err(read::unreadable)?;
    if bytes.len() as u64 > LONGEST_LINE_BYTES {
        return Err(Failure::input(format!("the JSON is longer than {} MiB", LONGEST_LINE_BYTES >> 20))
            .hint("use the run's result file"));
    }
    let value: Value = serde_json::from_slice(&bytes).map_err(damaged)?;
    match value["command"].as_str() {
        None => Err(read::not_results(&bytes)),
        Some(command @ ("inspect" | "report")) => {
            Err(Failure::input(format!("`{command}` printed it, and it holds no trials"))
                .hint("name a run's result file"))
        }
        // From the text again, so that an error has its line.
        Some(_) => read::check_version(&value).and_then(|()| serde_json::from_slice(&bytes).map_err(damaged)),
    }
}
