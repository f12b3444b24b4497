//! One run as the plots see it.

use wirepace_core::results::document::Document;
use wirepace_core::results::result::{FlowResult, TrialResult};
use wirepace_core::results::verdict::Verdict;
use wirepace_core::soak::timeline;

use super::chart::Point;
use super::detail::Detail;
use super::timeline::FlowLane;

pub const NOT_VALID: &str = "a trial that wasn't valid, so its figure describes a host and not the path";

/// One run's part in the plots. Of the runs with one trial, only a soak has a summary to plot.
pub struct Source<'a, S = timeline::Summary> {
    /// Only where there are several.
    pub name: Option<&'a str>,
    pub document: &'a Document,
    pub detail: &'a Detail,
    /// `None` if the run ended without one.
    pub summary: Option<&'a S>,
}

impl<'a, S> Source<'a, S> {
    pub fn narrowed<T>(&self, part: impl FnOnce(&'a S) -> Option<&'a T>) -> Source<'a, T> {
        Source { name: self.name, document: self.document, detail: self.detail, summary: self.summary.and_then(part) }
    }

    pub fn label(&self, what: impl std::fmt::Display) -> String {
        self.name.map_or_else(|| what.to_string(), |name| format!("{name}: {what}"))
    }

    /// In the results' order, and not that in which their first intervals happened to come.
    pub fn lanes(&self) -> Vec<&FlowLane> {
        let flows = self.document.trials.first().map_or(&[][..], |trial| &trial.flows);
        let mut lanes: Vec<_> = self.detail.timeline.flows.iter().collect();
        lanes.sort_by_key(|lane| flows.iter().position(|flow| flow.name == lane.name));
        lanes
    }

    /// The first flow of each trial, which in an experiment is the only one.
    pub fn trials(&self) -> impl Iterator<Item = (&TrialResult, &FlowResult)> {
        self.document.trials.iter().filter_map(|trial| Some((trial, trial.flows.first()?)))
    }
}

pub fn of_trial(trial: &TrialResult, x: f64, y: f64) -> Point {
    let hollow = trial.verdict != Verdict::Valid;
    Point { hollow, note: hollow.then(|| trial.verdict.to_string()), ..Point::at(x, y) }
}

/// In order of first appearance.
pub fn distinct<T: PartialEq>(all: impl IntoIterator<Item = T>) -> Vec<T> {
    all.into_iter().fold(Vec::new(), |mut seen, one| {
        if !seen.contains(&one) {
            seen.push(one);
        }
        seen
    })
}
