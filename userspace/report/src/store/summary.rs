//! A stored summary, read back into its experiment's own type, so that one piece of code describes live and stored runs.

use serde::de::DeserializeOwned;
use serde_json::Value;
use wirepace_core::experiment::{burst, compare, latency, profile, search, sweep, tcp};
use wirepace_core::results::document::Document;

use crate::text::experiment::Describe;

pub enum Summary {
    Sweep(sweep::Summary),
    Latency(latency::Summary),
    Search(search::Summary),
    Burst(burst::Summary),
    Tcp(tcp::Summary),
    Compare(compare::Summary),
    Profile(profile::Summary),
}

impl Summary {
    /// `None` if the command is no experiment, or the file was cut before its summary.
    pub fn of(document: &Document) -> Option<Self> {
        let summary = &Value::Object(document.summary.clone());
        match document.header.command.as_str() {
            "sweep" => read(summary).map(Self::Sweep),
            "latency" => read(summary).map(Self::Latency),
            "search" => read(summary).map(Self::Search),
            "burst" => read(summary).map(Self::Burst),
            "tcp" => read(summary).map(Self::Tcp),
            "compare" => read(summary).map(Self::Compare),
            "profile" => read(summary).map(Self::Profile),
            _ => None,
        }
    }

    /// Its trials are points on a curve, and not results in their own right.
    pub fn is_experiment(document: &Document) -> bool {
        ["sweep", "latency", "search", "burst", "tcp", "compare", "profile"].contains(&document.header.command.as_str())
    }

    pub fn describer(&self) -> &dyn Describe {
        match self {
            Self::Sweep(summary) => summary,
            Self::Latency(summary) => summary,
            Self::Search(summary) => summary,
            Self::Burst(summary) => summary,
            Self::Tcp(summary) => summary,
            Self::Compare(summary) => summary,
            Self::Profile(summary) => summary,
        }
    }
}

fn read<T: DeserializeOwned>(summary: &Value) -> Option<T> {
    T::deserialize(summary).ok()
}
