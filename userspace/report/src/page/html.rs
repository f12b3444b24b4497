//! The page's text and tables. Every value is escaped by the template, so users' text stays text.

use maud::{DOCTYPE, Markup, PreEscaped, html};
use wirepace_core::show;
use wirepace_core::{Context, Result};

use super::{certificate, opening};
use crate::compare::comparison::Comparison;
use crate::compare::rows::{Row, align};
use crate::compare::setup;
use crate::plots::chart::Chart;
use crate::plots::detail::Detail;
use crate::plots::source::Source;
use crate::plots::{distributions, time};
use crate::store::stored::Stored;
use crate::text::command;
use crate::transcript;
use crate::views::{self, Summary};

const STYLE: &str = include_str!("page.css");
const SCRIPT: &str = concat!(
    include_str!("axes.js"),
    include_str!("marks.js"),
    include_str!("labels.js"),
    include_str!("draw.js"),
    include_str!("interact.js")
);
/// Nothing may be fetched, whatever a result file holds.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; img-src data:";
const MOST_TEXT_LINES: usize = 2000;

pub struct Run {
    pub stored: Stored,
    pub detail: Detail,
}

/// Several runs share a plot wherever its axes mean the same.
fn charts(runs: &[Run]) -> Vec<Chart> {
    let sources = runs.iter().map(|Run { stored, detail }| Source {
        name: (runs.len() > 1).then_some(&stored.name),
        document: &stored.document,
        detail,
        summary: stored.summary.as_ref(),
    });
    let sources: Vec<_> = sources.collect();
    let single = sources.iter().filter(|source| !views::is_experiment(source.document));
    let single: Vec<_> = single
        .map(|source| source.narrowed(|any| if let Summary::Soak(soak) = any { Some(&**soak) } else { None }))
        .collect();
    let single = Vec::from_iter(&single);
    let of_tcp = views::tcp_time::charts(&single, |_, _| None);
    let charts = [views::experiment_charts(&sources), time::charts(&single), of_tcp, distributions::of_flows(&single)];
    charts.into_iter().flatten().filter(Chart::has_data).collect()
}

pub fn render(runs: &[Run]) -> Result<String> {
    let charts = charts(runs);
    // Within a script, `<` is all that could end the element.
    let data = serde_json::to_string(&charts).cannot("encode the plots")?.replace('<', "\\u003c");
    let all: Vec<_> = runs.iter().map(|run| &run.stored).collect();
    let title = match all.as_slice() {
        [one] => format!("Wirepace {}, {}", one.document.header.command, command::started(&one.document.header)),
        _ => format!("Wirepace: {} runs compared", all.len()),
    };
    let accepted =
        if let [Stored { summary: Some(Summary::Accept(found)), .. }] = all[..] { Some(found) } else { None };
    let title = accepted.as_ref().map_or(title, |found| format!("Service activation test of {}", found.circuit.name));
    // A soak's timeline is its answer, so it comes before the counts.
    let is_soak = matches!(all[..], [one] if one.document.header.command == "soak");
    let (timeline, others) = charts.split_at(usize::from(is_soak).min(charts.len()));
    let name = |stored: &Stored| html! { @if all.len() > 1 { h3 { (stored.name) ", " (command::started(&stored.document.header)) } } };
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                link rel="icon" href="data:,";
                title { (title) }
                style { (PreEscaped(STYLE)) }
                @if let Some(found) = &accepted { (certificate::margins(found)) }
            }
            body {
                h1 { (title) }
                @if let Some(found) = &accepted { (certificate::render(all[0], found)) }
                @for stored in all.iter().filter(|_| accepted.is_none()) {
                    section {
                        (name(stored))
                        (opening::findings(stored))
                        @for chart in timeline { (figure(chart)) }
                        (opening::ledger(stored))
                    }
                }
                @if all.len() > 1 { (differences(&Comparison::of(&all))) }
                @if !others.is_empty() {
                    h2 { "Plots" }
                    noscript { p { "The plots are drawn by this page's own script, which is turned off." } }
                    p.hint { "Point or tap for values, drag sideways to zoom, and click a legend's entry, or press Enter on it, to hide it." }
                    @for chart in others { (figure(chart)) }
                }
                div.unprinted[accepted.is_some()] {
                    h2 { "All figures" }
                    @for stored in &all { (name(stored)) (text(stored)) }
                    h2 { "Set-up" }
                    @for stored in &all { section { (name(stored)) (closing(stored)) } }
                }
                div #tip hidden {}
                script #charts type="application/json" { (PreEscaped(data)) }
                script { (PreEscaped(SCRIPT)) }
            }
        }
    };
    Ok(page.into_string())
}

fn side_by_side(names: &[String], rows: &[Row]) -> Markup {
    html! {
        div.wide { table.comparison {
            tr { th {} @for name in names { th { (name) } } }
            @for row in rows {
                tr { th { (row.name) } @for value in &row.values { td { (value.as_deref().unwrap_or("-")) } } }
            }
        } }
    }
}

fn differences(comparison: &Comparison) -> Markup {
    html! {
        @for (title, rows) in comparison.parts() {
            h2 { (title) }
            @if rows.is_empty() { p { "Nothing." } } @else { (side_by_side(&comparison.names(), rows)) }
        }
    }
}

fn figure(chart: &Chart) -> Markup {
    html! {
        figure {
            svg role="group" aria-label=(chart.title) {}
            figcaption { (chart.caption.join(" ")) }
            div.tools { button.reset hidden { "Zoom out" } button.export { "Save as SVG" } }
        }
    }
}

/// A table's row keeps its columns on a narrow screen, where a sentence wraps.
fn is_row(line: &str) -> bool {
    line.split("  ").filter(|cell| !cell.trim().is_empty()).count() > 2
}

fn text(stored: &Stored) -> Markup {
    let lines = transcript::body(stored);
    html! {
        details open[views::is_experiment(&stored.document)] {
            summary { "As text" }
            pre { @for line in lines.iter().take(MOST_TEXT_LINES) { span.row[is_row(line)] { (show::printable(line)) "\n" } } }
            @if lines.len() > MOST_TEXT_LINES { p { "The rest is in " code { "wirepace report --format text" } "." } }
        }
    }
}

fn closing(stored: &Stored) -> Markup {
    let (names, facts): (Vec<_>, Vec<_>) = setup::hosts(stored).into_iter().unzip();
    html! {
        table { @for (name, value) in setup::settings(stored) { tr { th { (name) } td { (value) } } } }
        @for (names, facts) in names.chunks(2).zip(facts.chunks(2)) { (side_by_side(names, &align(facts))) }
        p { "To repeat the run:" }
        pre.command { (command::repeat(&stored.document.header)) }
    }
}
