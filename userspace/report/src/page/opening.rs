//! The top of the page: the outcome, the answer, the verdict, warnings, stalls, and where packets were lost.

use maud::{Markup, html};
use wirepace_core::judge::{Assessment, Check};
use wirepace_core::results::result::FlowResult;
use wirepace_core::results::verdict::Verdict;
use wirepace_core::show::{count, counted};

use crate::store::stored::Stored;
use crate::text::table::or_dash;
use crate::text::{flow, inside, outcome, progress};
use crate::transcript;
use crate::views::{self, view::grid};

// More than these are folded away, so that the first plot stays on the first screen. Print unfolds them.
const MOST_CHECKS: usize = 6;
const MOST_REASONS: usize = 2;
const MOST_WARNINGS: usize = 2;
const MOST_CAUSES: usize = 3;
const MOST_NOTES: usize = 1;
const MOST_FLOWS: usize = 4;

pub fn findings(stored: &Stored) -> Markup {
    let document = &stored.document;
    let warnings = match document.trials.as_slice() {
        [one] => one.warnings.iter().map(|warning| format!("warning: {warning}")).collect(),
        several => progress::warnings(several),
    };
    let is_said_to_be_cut = matches!(&document.trials[..], [one] if one.verdict == Verdict::Interrupted);
    html! {
        @if let Some(found) = &stored.assessment { (outcome(found)) }
        p.answer { (stored.answer()) }
        @if let Some(summary) = &stored.summary { (summary.view().opening()) }
        @match document.trials.as_slice() {
            [] => {}
            [one] => p { "Measurement: " (verdict(one.verdict, None)) " " (one.reason) },
            several => p {
                (counted(several.len() as u64, "trial")) ": "
                @for (kind, trials) in progress::verdicts(several) { (verdict(kind, Some(trials))) " " }
            },
        }
        @if stored.is_cut && !is_said_to_be_cut { p.warning { (transcript::CUT) } }
        @if let Some(error) = &document.error { p.warning { "The run ended with an error: " (error) } }
        (sentences("warning", &warnings, MOST_WARNINGS))
        @if let [one] = document.trials.as_slice() { (sentences("cause", &inside::lines(one), MOST_CAUSES)) }
        (sentences("note", &transcript::notes(document), MOST_NOTES))
    }
}

/// `noun` is what each is called, and its class.
pub(super) fn sentences(noun: &str, all: &[String], most: usize) -> Markup {
    let list = html! { @for sentence in all { p.(noun) { (sentence) } } };
    html! {
        @if all.len() > most { details { summary.(noun) { (counted(all.len() as u64, noun)) } (list) } } @else { (list) }
    }
}

fn outcome(found: &Assessment) -> Markup {
    let (word, meaning) = outcome::words(found);
    let checks = outcome::checks_within(found, MOST_CHECKS);
    let (shown, folded) = checks.split_at(checks.len().min(MOST_CHECKS));
    let reasons: Vec<_> = outcome::reasons(found).iter().map(|reason| format!("threshold not met: {reason}")).collect();
    html! {
        div.outcome.(outcome::of(found).map_or("fail", |outcome| outcome.name())) {
            p { strong { (word) } " " (meaning) }
            @if !shown.is_empty() { (check_table(shown)) }
            @if !folded.is_empty() {
                details { summary { (counted(folded.len() as u64, "more limit")) } (check_table(folded)) }
            }
            (sentences("reason", &reasons, MOST_REASONS))
        }
    }
}

fn check_table(checks: &[&Check]) -> Markup {
    html! {
        table.checks {
            tr { @for heading in outcome::HEADINGS { th { (heading) } } }
            @for check in checks { tr.(check.outcome.name()) { @for cell in outcome::cells(check) { td { (cell) } } } }
        }
    }
}

fn verdict(verdict: Verdict, trials: Option<usize>) -> Markup {
    html! { strong.verdict.valid[verdict == Verdict::Valid] { @if let Some(trials) = trials { (trials) " " } (verdict) } }
}

type Count = fn(&FlowResult) -> Option<u64>;

const TOTALS: [(&str, Count); 4] = [
    ("Sent", |flow| Some(flow.sender.packets)),
    ("Received", |flow| Some(flow.receiver.packets)),
    ("Corrupt", |flow| flow.corrupt),
    ("Lost", |flow| Some(flow.lost.total)),
];
const PLACES: [(&str, Count); 5] = [
    ("at the sender", |flow| Some(flow.lost.sender)),
    ("on the path", |flow| Some(flow.lost.path)),
    ("in the NIC", |flow| Some(flow.lost.nic)),
    ("at the receiver", |flow| Some(flow.lost.receiver)),
    ("unattributed", |flow| Some(flow.lost.unattributed)),
];

/// The counts of each flow, or of all of an experiment's trials.
pub fn ledger(stored: &Stored) -> Markup {
    let flows: Vec<_> = stored.document.trials.iter().flat_map(|trial| &trial.flows).collect();
    let each = || {
        html! { @for flow in &flows {
            @let route = stored.routes.iter().find(|route| route.flow == flow.name);
            (counts(&flow.name, route.map(|route| &route.names), &[flow]))
            (parts(flow))
        } }
    };
    match flows.len() {
        0 => html! {},
        _ if views::is_experiment(&stored.document) => counts("all trials", None, &flows),
        1..=MOST_FLOWS => each(),
        all => {
            html! { (counts("all flows", None, &flows)) details { summary { "Each of the " (all) " flows" } (each()) } }
        }
    }
}

/// A flow's outages, its worst port, and each of its sizes.
fn parts(flow: &FlowResult) -> Markup {
    html! {
        @if let Some(text) = flow.outages.as_deref().and_then(flow::outages) { p.warning { "Outages: " (text) "." } }
        @if let Some(text) = inside::host_drops(flow) { p { "Dropped by a kernel: " (text) "." } }
        @if let Some(text) = flow::subflows(&flow.subflows) { p { "Sub-flows: " (text) "." } }
        @if !flow.sizes.is_empty() { (grid(&flow::SIZE_HEADINGS, &flow::size_rows(flow))) }
    }
}

/// Each count carries its own label, so that they can wrap to any width.
fn counts(name: &str, hosts: Option<&[String; 2]>, flows: &[&FlowResult]) -> Markup {
    let sum = |of: Count| flows.iter().try_fold(0, |sum: u64, flow| Some(sum.saturating_add(of(flow)?)));
    let list = |counts: &[(&str, Count)]| {
        html! { @for (label, of) in counts { div.zero[sum(*of).unwrap_or(0) == 0] { dt { (label) } dd { (or_dash(sum(*of), count)) } } } }
    };
    html! {
        div.ledger {
            p { "Packets of " strong { (name) } @if let Some([from, to]) = hosts { ", from " (from) " to " (to) } }
            dl { (list(&TOTALS)) }
            dl.places { (list(&PLACES)) }
        }
    }
}
