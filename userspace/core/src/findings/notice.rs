//! A warning or note in the form that results, files and the control connection carry.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::catalog::{Figures, UNSPECIFIED};
use super::note::Note;
use super::reason::Shortfall;
use super::warning::Warning;

/// A sentence names this many flows, and counts the rest.
const MOST_FLOWS_NAMED: usize = 3;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Level {
    Note,
    /// A level from a later version is read as this one, so that it is not overlooked.
    #[default]
    #[serde(other)]
    Warning,
}

/// The code is a string and the text is kept, so a notice from another version survives whole.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Notice {
    /// A stable kebab-case name. `docs/codes.md` lists them.
    #[serde(default = "unspecified")]
    pub code: String,
    #[serde(default)]
    pub level: Level,
    /// For people. It names neither the flows nor the host.
    pub text: String,
    /// Empty if it concerns no flow in particular.
    #[serde(default)]
    pub flows: Vec<String>,
    /// The host that reported it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    /// The figures of the first flow, and of any other that is not in `figures_by_flow`.
    #[serde(default)]
    pub figures: Figures,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub figures_by_flow: BTreeMap<String, Figures>,
}

pub(super) fn unspecified() -> String {
    UNSPECIFIED.into()
}

impl Notice {
    fn new(code: &str, level: Level, text: String, figures: Figures) -> Self {
        Self {
            code: code.into(),
            level,
            text,
            flows: Vec::new(),
            host: None,
            figures,
            figures_by_flow: BTreeMap::new(),
        }
    }

    /// For a sentence that came without a code, from one of the earliest files.
    pub fn from_text(level: Level, text: impl Into<String>) -> Self {
        Self::new(UNSPECIFIED, level, text.into(), Figures::new())
    }

    #[must_use]
    pub fn of_flow(self, flow: impl Into<String>) -> Self {
        Self { flows: vec![flow.into()], ..self }
    }

    #[must_use]
    pub fn at_host(self, host: impl Into<String>) -> Self {
        Self { host: Some(host.into()), ..self }
    }

    pub fn has_code(&self) -> bool {
        self.code != UNSPECIFIED
    }

    /// Whether the two say the same of the same host, but for their flows and figures.
    pub fn is_like(&self, other: &Self) -> bool {
        let is_same_kind = self.code == other.code && self.level == other.level && self.host == other.host;
        let has_same_figure_names = self.figures.keys().eq(other.figures.keys());
        // Where no figures differ, another text is another finding that shares the code.
        is_same_kind && (self.text == other.text || self.figures != other.figures && has_same_figure_names)
    }

    /// Takes in `other` if it is a repeat, or the same finding of other flows. Returns whether it did.
    pub fn merge(&mut self, other: &Self) -> bool {
        if !self.is_like(other) || self.flows.is_empty() != other.flows.is_empty() {
            return false;
        }
        let has_flow = |flow: &String| self.flows.contains(flow);
        if other.flows.iter().all(has_flow) {
            return self.text == other.text;
        }
        if other.flows.iter().any(has_flow) {
            return false;
        }
        for flow in &other.flows {
            let figures = other.figures_by_flow.get(flow).unwrap_or(&other.figures);
            if *figures != self.figures {
                self.figures_by_flow.insert(flow.clone(), figures.clone());
            }
            self.flows.push(flow.clone());
        }
        true
    }

    /// The text behind its flows and its host.
    pub fn sentence(&self) -> String {
        let Some(first) = self.flows.first() else { return self.sentence_without_flows() };
        let mut flows = self.flows[..self.flows.len().min(MOST_FLOWS_NAMED)].join(", ");
        if self.flows.len() > MOST_FLOWS_NAMED {
            flows += &format!(" and {} more", self.flows.len() - MOST_FLOWS_NAMED);
        }
        let mut sentence = format!("{flows}: {}", self.sentence_without_flows());
        if !self.figures_by_flow.is_empty() {
            sentence += &format!(" These figures are for {first}; --json has each flow's.");
        }
        sentence
    }

    pub fn sentence_without_flows(&self) -> String {
        match &self.host {
            Some(host) => format!("{host}: {}", self.text),
            None => self.text.clone(),
        }
    }

    /// Whether `sentence` is this notice, as `warnings` and `note` records repeat it.
    pub fn is_worded_as(&self, sentence: &str) -> bool {
        self.sentence() == sentence || self.sentence_without_flows() == sentence
    }
}

impl From<Warning> for Notice {
    fn from(warning: Warning) -> Self {
        Self::new(warning.code(), Level::Warning, warning.to_string(), warning.figures())
    }
}

impl From<Note> for Notice {
    fn from(note: Note) -> Self {
        Self::new(note.code(), Level::Note, note.to_string(), note.figures())
    }
}

impl From<Shortfall> for Notice {
    fn from(shortfall: Shortfall) -> Self {
        Self::new(shortfall.code(), Level::Warning, shortfall.to_string(), shortfall.figures())
    }
}
