//! Several runs side by side: what differs in their results, and in how they were set up.

use schemars::JsonSchema;
use serde::Serialize;
use wirepace_core::results::document::Document;
use wirepace_core::results::result::FlowResult;
use wirepace_core::show::{self, bps, count, percent};

use super::rows::{Row, Rows, align};
use super::setup;
use crate::store::stored::Stored;
use crate::text::flow::ns;
use crate::text::table::{indented, table};
use crate::text::{command, outcome, progress};
use crate::{transcript, views};

const OUTCOME: &str = "outcome";

/// The `summary` of `report`'s own document.
#[derive(Serialize, JsonSchema)]
pub struct Comparison<'a> {
    files: Vec<File<'a>>,
    differences: Differences,
}

#[derive(Serialize, JsonSchema)]
struct File<'a> {
    name: &'a str,
    document: &'a Document,
}

#[derive(Serialize, JsonSchema)]
struct Differences {
    results: Vec<Row>,
    setup: Vec<Row>,
}

fn of_flow(flow: &FlowResult) -> Vec<(&'static str, Option<String>)> {
    let delay = flow.delay_ns.map(|delay| delay.stats);
    let lost = flow.lost;
    let place = |packets| (lost.total == 0 || lost.unattributed < lost.total).then(|| count(packets));
    vec![
        ("received rate", flow.receiver.wire_bps.map(bps)),
        ("received", Some(count(flow.receiver.packets))),
        ("lost", Some(count(flow.lost.total))),
        ("lost at the sender", place(lost.sender)),
        ("lost on the path", place(lost.path)),
        ("lost in the receiver's NIC", place(lost.nic)),
        ("lost at the receiver", place(lost.receiver)),
        ("lost at no known place", Some(count(lost.unattributed))),
        ("loss ratio", flow.loss_ratio.map(percent)),
        ("reordered", flow.reordered.map(count)),
        ("duplicates", Some(count(flow.duplicates))),
        ("corrupt", flow.corrupt.map(count)),
        ("least delay", delay.map(|delay| ns(delay.min))),
        ("median delay", delay.map(|delay| ns(delay.p50))),
        ("99% delay", delay.map(|delay| ns(delay.p99))),
        ("greatest delay", delay.map(|delay| ns(delay.max))),
        ("error bound of delay", flow.delay_ns.and_then(|delay| delay.basis.error_bound).map(ns)),
        ("jitter", flow.jitter_rfc3550_ns.map(show::ns)),
        ("CPU to send a packet", flow.sender.usage.cpu_ns_per_packet.map(show::ns)),
        ("CPU to receive a packet", flow.receiver.usage.cpu_ns_per_packet.map(show::ns)),
    ]
}

/// `by_name` matches flows by their names. Without it, each run has one flow, whatever it is called.
fn results(stored: &Stored, by_name: bool) -> Rows {
    let Stored { document, assessment, .. } = stored;
    let mut rows = vec![(OUTCOME.into(), assessment.as_ref().map(|assessment| outcome::words(assessment).0.into()))];
    let own_checks = stored.summary.as_ref().and_then(|summary| summary.view().checks());
    for check in own_checks.as_ref().or(assessment.as_ref().map(|assessment| &assessment.checks)).into_iter().flatten()
    {
        let [name, value, limit, outcome] = outcome::cells(check);
        rows.push((format!("{name}, against its limit"), Some(format!("{value} ({limit}): {outcome}"))));
    }
    rows.push(("started".into(), Some(command::started(&document.header))));
    rows.push(("verdict".into(), verdicts(document)));
    if let Some(summary) = &stored.summary {
        summary.view().figures(&mut |name, value| rows.push((name.into(), value)));
    }
    for flow in single_flows(document) {
        let named = |name: &str| if by_name { format!("{}: {name}", flow.name) } else { name.into() };
        rows.extend(of_flow(flow).into_iter().map(|(name, value)| (named(name), value)));
    }
    rows.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}

fn verdicts(document: &Document) -> Option<String> {
    let tally = |(verdict, trials)| {
        if document.trials.len() == 1 { format!("{verdict}") } else { format!("{trials} {verdict}") }
    };
    progress::verdicts(&document.trials).into_iter().map(tally).reduce(|all, one| format!("{all}, {one}"))
}

fn single_flows(document: &Document) -> &[FlowResult] {
    document.trials.first().filter(|_| !views::is_experiment(document)).map_or(&[], |trial| &trial.flows)
}

fn setup(stored: &Stored) -> Rows {
    let hosts = setup::hosts(stored).into_iter();
    let facts =
        hosts.flat_map(|(host, rows)| rows.into_iter().map(move |(name, value)| (format!("{host}: {name}"), value)));
    let command = ("command line".into(), command::repeat(&stored.document.header));
    [command].into_iter().chain(setup::settings(stored)).chain(facts).collect()
}

impl<'a> Comparison<'a> {
    pub fn of(runs: &[&'a Stored]) -> Self {
        let by_name = runs.iter().any(|run| single_flows(&run.document).len() > 1);
        let differing = |of: &dyn Fn(&Stored) -> Rows| {
            let mut rows = align(&runs.iter().map(|run| of(run)).collect::<Vec<_>>());
            rows.retain(|row| row.name == OUTCOME || row.values.iter().any(|value| *value != row.values[0]));
            // A run without thresholds would leave the others' outcome at the end.
            rows.sort_by_key(|row| row.name != OUTCOME);
            rows
        };
        Self {
            files: runs.iter().map(|run| File { name: &run.name, document: &run.document }).collect(),
            differences: Differences { results: differing(&|run| results(run, by_name)), setup: differing(&setup) },
        }
    }

    pub fn names(&self) -> Vec<String> {
        self.files.iter().map(|file| file.name.into()).collect()
    }

    pub fn parts(&self) -> [(&str, &[Row]); 2] {
        [
            ("What differs in the results", &self.differences.results),
            ("What differs in the set-up", &self.differences.setup),
        ]
    }
}

pub fn lines(runs: &[&Stored]) -> Vec<String> {
    let comparison = Comparison::of(runs);
    let mut lines = Vec::new();
    for run in runs {
        let verdicts = verdicts(&run.document).map(|all| format!(" ({all})")).unwrap_or_default();
        let outcome = run.assessment.as_ref().map(|assessment| format!("{}. ", outcome::words(assessment).0));
        lines.push(format!("{}{verdicts}: {}{}", run.name, outcome.unwrap_or_default(), run.answer()));
        lines.extend(run.is_cut.then(|| format!("  {}", transcript::CUT)));
    }
    let headings: Vec<_> = [""].into_iter().chain(runs.iter().map(|run| run.name.as_str())).collect();
    for (title, rows) in comparison.parts() {
        let cells = |row: &Row| {
            let values = row.values.iter().map(|value| value.clone().unwrap_or_else(|| "-".into()));
            [row.name.clone()].into_iter().chain(values).collect()
        };
        let rows: Vec<_> = rows.iter().map(cells).collect();
        lines.extend([String::new(), title.into()]);
        lines.extend(indented(if rows.is_empty() {
            vec!["nothing".into()]
        } else {
            table(&headings, headings.len(), rows)
        }));
    }
    lines.iter().map(|line| show::printable(line)).collect()
}
