//! Each command's summary as a type, and one view of each for every output.

pub(crate) mod accept;
mod burst;
mod compare;
mod diagnose;
mod flows;
pub(crate) mod inspection;
mod latency;
mod locate;
mod profile;
mod rfc2544;
mod search;
mod selftest;
mod soak;
mod sweep;
mod tcp;
pub(crate) mod tcp_time;
mod vary;
pub(crate) mod view;

use schemars::{Schema, SchemaGenerator};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde::de::value::MapDeserializer;
use serde_json::{Map, Value};
use wirepace_core::experiment;
use wirepace_core::host::inspection::Inspection;
use wirepace_core::results::document::Document;
use wirepace_core::results::multicast::GroupSummary;
use wirepace_core::show::counted;
use wirepace_core::soak::check::CheckResult;
use wirepace_core::soak::timeline;

use crate::plots::chart::Chart;
use crate::plots::source::Source;
use crate::text::progress::{self, Progress};
pub use view::View;

/// Makes [`Summary`], and all that depends on which experiment a command is.
macro_rules! experiments {
    ($($command:literal => $variant:ident($summary:ty),)+) => {
        /// What a command found. In the JSON, only the document's `command` says which it is.
        #[derive(Serialize)]
        #[serde(untagged)]
        pub enum Summary {
            $($variant(Box<$summary>),)+
            Group(Box<GroupSummary>),
            Soak(Box<timeline::Summary>),
            SoakCheck(CheckResult),
            Inspection(Box<Inspection>),
            SelfTest(Box<experiment::selftest::Report>),
        }

        $(impl From<$summary> for Summary {
            fn from(summary: $summary) -> Self {
                Self::$variant(summary.into())
            }
        })+

        impl Summary {
            /// `None` if the command has no summary of its own.
            pub(crate) fn read(document: &Document) -> serde_json::Result<Option<Self>> {
                Ok(match document.header.command.as_str() {
                    $($command => Some(Self::$variant(from_keys(&document.summary)?)),)+
                    "soak" => Some(Self::Soak(from_keys(&document.summary)?)),
                    _ => from_keys(&document.summary).ok().map(Self::Group),
                })
            }

            pub fn view(&self) -> &dyn View {
                match self {
                    $(Self::$variant(summary) => &**summary,)+
                    Self::Group(summary) => &**summary,
                    Self::Soak(summary) => &**summary,
                    Self::SoakCheck(summary) => summary,
                    Self::Inspection(summary) => &**summary,
                    Self::SelfTest(summary) => &**summary,
                }
            }
        }

        /// An experiment's trials are points on a curve, and not results in their own right.
        pub fn is_experiment(document: &Document) -> bool {
            [$($command),+].contains(&document.header.command.as_str())
        }

        /// `None` if the command's trials are given in full.
        pub fn progress(command: &str) -> Option<Progress> {
            match command {
                $($command => <$summary>::progress(),)+
                _ => None,
            }
        }

        pub(crate) fn experiment_schemas(generator: &mut SchemaGenerator) -> Vec<(&'static str, Schema)> {
            vec![$(($command, generator.subschema_for::<$summary>())),+]
        }

        pub(crate) fn experiment_charts(sources: &[Source<Summary>]) -> Vec<Chart> {
            let mut charts = Vec::new();
            $(
                let own = sources.iter().filter(|source| source.document.header.command == $command);
                let own: Vec<_> = own
                    .map(|source| source.narrowed(|any| if let Summary::$variant(it) = any { Some(&**it) } else { None }))
                    .collect();
                charts.extend(<$summary>::charts(&Vec::from_iter(&own)));
            )+
            charts
        }
    };
}

experiments! {
    "sweep" => Sweep(experiment::sweep::Summary),
    "latency" => Latency(experiment::latency::Summary),
    "search" => Search(experiment::search::Summary),
    "burst" => Burst(experiment::burst::Summary),
    "profile" => Profile(experiment::profile::Summary),
    "compare" => Compare(experiment::compare::Summary),
    "tcp" => Tcp(experiment::tcp::Summary),
    "diagnose" => Diagnose(experiment::diagnose::Summary),
    "locate" => Locate(experiment::locate::Summary),
    "accept" => Accept(experiment::accept::Summary),
}

/// Reads the keys of a document's summary that `T` has.
pub fn from_keys<T: DeserializeOwned>(summary: &Map<String, Value>) -> serde_json::Result<T> {
    T::deserialize(MapDeserializer::new(summary.iter().map(|(key, value)| (key.as_str(), value))))
}

/// The keys that `part` adds to a document's summary.
pub fn to_keys(part: &impl Serialize) -> Map<String, Value> {
    if let Ok(Value::Object(keys)) = serde_json::to_value(part) { keys } else { Map::new() }
}

/// `None` if nothing was measured.
pub(crate) fn answer(document: &Document, summary: Option<&Summary>) -> Option<String> {
    match document.trials.as_slice() {
        [trial] if summary.is_none() && !trial.flows.is_empty() && !is_experiment(document) => {
            Some(flows::answer(&trial.flows))
        }
        trials => summary.and_then(|summary| summary.view().answer()).or_else(|| {
            (!trials.is_empty())
                .then(|| format!("The run reached no answer in {}.", counted(trials.len() as u64, "trial")))
        }),
    }
}

/// The text that follows a run's trials, which ends with its answer.
pub fn conclusion(document: &Document, summary: Option<&Summary>, is_brief: bool) -> Vec<String> {
    let progress = progress(&document.header.command);
    let follows_trials = is_experiment(document) && progress.is_none_or(|progress| progress.show_trials);
    let mut lines = Vec::from_iter(follows_trials.then(String::new));
    lines.extend(summary.iter().flat_map(|summary| summary.view().details(&document.trials, is_brief)));
    // A diagnosis has weighed its trials' warnings, and must fit one screen.
    let progress = progress.filter(|_| !(is_brief && matches!(summary, Some(Summary::Diagnose(_)))));
    lines.extend(progress.iter().flat_map(|_| progress::first_warnings(&document.trials)));
    let is_apart = lines.last().is_none_or(String::is_empty);
    lines.extend(
        answer(document, summary)
            .into_iter()
            .flat_map(|answer| (!is_apart).then(String::new).into_iter().chain([answer])),
    );
    lines
}
