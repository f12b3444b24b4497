//! What the terminal, the page, a comparison and the CSV take from a summary.

use maud::{Markup, html};
use serde::Serialize;
use serde_json::{Value, json};
use wirepace_core::judge::Check;
use wirepace_core::results::result::TrialResult;

use crate::plots::chart::Chart;
use crate::plots::source::Source;
use crate::text::progress::Progress;

pub trait View {
    /// How an experiment's trials are listed. `None` gives each in full.
    fn progress() -> Option<Progress>
    where
        Self: Sized,
    {
        Some(Progress { show_setup: true, show_trials: false })
    }

    /// The sentence that ends the text and opens the page. `None` if the trials gave no answer.
    fn answer(&self) -> Option<String>;

    /// The tables and remarks behind the answer. A terminal's are brief.
    fn details(&self, trials: &[TrialResult], is_brief: bool) -> Vec<String>;

    /// Passes on the name and value of each figure by which runs are compared.
    fn figures(&self, _add: &mut dyn FnMut(&str, Option<String>)) {}

    /// All its limits, where its assessment lists only those that were not met.
    fn checks(&self) -> Option<Vec<Check>> {
        None
    }

    /// The rows of `--table summary`. Without any, those are the limits, or else the summary as a whole.
    fn rows(&self) -> Vec<Value> {
        Vec::new()
    }

    /// The plots that one or several runs of the command share.
    fn charts(_sources: &[&Source<Self>]) -> Vec<Chart>
    where
        Self: Sized,
    {
        Vec::new()
    }

    /// What the page shows straight after the answer.
    fn opening(&self) -> Markup {
        html! {}
    }
}

pub fn rows(items: impl IntoIterator<Item: Serialize>) -> Vec<Value> {
    items.into_iter().map(|item| json!(item)).collect()
}

/// Each cell carries its heading, so that a phone can wrap the rows.
pub fn grid(headings: &[&str], rows: &[Vec<String>]) -> Markup {
    html! {
        div.wide { table.grid {
            thead { tr { @for heading in headings { th { (heading) } } } }
            @for row in rows { tr { @for (cell, heading) in row.iter().zip(headings) { td data-heading=(heading) { (cell) } } } }
        } }
    }
}

/// A figure, with the two ends of its confidence interval if it has one.
pub fn with_ends(value: f64, ends: Option<[f64; 2]>, show: fn(f64) -> String) -> String {
    match ends.filter(|[low, high]| high > low) {
        Some([low, high]) => format!("{} ({} to {})", show(value), show(low), show(high)),
        None => show(value),
    }
}

/// `found` is `None` if the slope may be zero.
pub fn slope(found: Option<f64>, ends: Option<[f64; 2]>) -> String {
    match (found, ends) {
        (Some(slope), Some([low, high])) => format!("{slope:.4} ns a byte ({low:.4} to {high:.4})"),
        (Some(slope), None) => format!("{slope:.4} ns a byte"),
        (None, Some([low, high])) => format!("no growth with size found ({low:.4} to {high:.4} ns a byte)"),
        (None, None) => "no growth with size found".into(),
    }
}
