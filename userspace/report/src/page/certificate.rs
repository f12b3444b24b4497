//! The page of `accept`: the circuit, both ends, the time, the outcome, and each limit beside its measured value.

mod steps;

use std::time::Duration;

use maud::{Markup, PreEscaped, html};
use wirepace_core::experiment::accept::Summary;
use wirepace_core::findings::Shortfall;
use wirepace_core::host::HostRecord;
use wirepace_core::plan::circuit::RateBasis;
use wirepace_core::results::record::Record;
use wirepace_core::results::result::{EndSetup, FlowResult, TrialResult};
use wirepace_core::show;
use wirepace_core::time::utc;
use wirepace_core::trial::{Direction, Pattern};

use super::opening::sentences;
use crate::store::stored::Stored;
use crate::text::{command, flow, outcome, progress};
use crate::transcript;
use crate::views::accept;

const MOST_SENTENCES: usize = 6;

fn end(host: Option<&HostRecord>, setup: Option<&EndSetup>) -> String {
    let name = host.and_then(|host| host.facts.system.name.clone());
    let address = setup.and_then(|setup| Some(setup.address?.to_string()));
    let port = setup.map(|setup| format!("on {} ({} engine)", setup.interface, setup.engine));
    [name, address, port].into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn load_ns(trial: &TrialResult) -> Option<i64> {
    trial.flows.iter().filter_map(|flow| flow.sender.span_ns.or(flow.receiver.span_ns)).max()
}

/// When the last step's load ended. What `--json` prints has no times of trials.
fn ended(stored: &Stored) -> Option<String> {
    let (_, Record::Start { trial, utc: started, .. }) = stored.starts.last_key_value()? else { return None };
    let load_ns = load_ns(stored.document.trials.get(*trial)?).unwrap_or(0);
    let end = humantime::parse_rfc3339(started).ok()?.checked_add(Duration::from_nanos(load_ns.try_into().ok()?))?;
    Some(command::to_the_second(&utc(end)))
}

/// Names the circuit and numbers the page on each printed sheet. Escapes keep the name from ending the style.
pub fn margins(summary: &Summary) -> Markup {
    let name: String = summary.circuit.name.chars().map(|letter| format!("\\{:06x}", u32::from(letter))).collect();
    let font = "font: 9pt system-ui, sans-serif";
    let rules = format!(
        r#"@page {{ margin: 15mm 12mm 18mm; @bottom-left {{ {font}; content: "Circuit {name}"; }}
@bottom-right {{ {font}; white-space: nowrap; content: "Page " counter(page) " of " counter(pages); }} }}"#
    );
    html! { style { (PreEscaped(rules)) } }
}

fn particulars(stored: &Stored, summary: &Summary) -> Vec<(&'static str, String)> {
    let (document, circuit) = (&stored.document, &summary.circuit);
    let first = document.trials.first();
    let flow = first.and_then(|trial| trial.flows.first());
    let mut setups =
        [flow.and_then(|flow| flow.sender.setup.as_ref()), flow.and_then(|flow| flow.receiver.setup.as_ref())];
    if circuit.directions.first() == Some(&Direction::Reverse) {
        setups.reverse();
    }
    let flows = document.trials.iter().flat_map(|trial| &trial.flows);
    let one_way =
        flows.filter(|flow| flow.pattern != Some(Pattern::Request)).filter_map(|flow: &FlowResult| flow.delay_ns);
    let loosest = one_way.max_by_key(|delay| delay.basis.error_bound.unwrap_or(i64::MAX));
    let basis =
        if circuit.rates == RateBasis::Wire { "with the preamble and gap" } else { "without the preamble and gap" };
    let method = format!(
        "after ITU-T Y.1564, planned as {} of {} for each service, then all at once for {}; UDP; rates {basis}",
        show::counted(circuit.steps.into(), "step"),
        flow::ns(circuit.step_ns),
        flow::ns(circuit.hold_ns),
    );
    let total_load_ns = document.trials.iter().filter_map(load_ns).reduce(i64::saturating_add);
    let rows = [
        ("Circuit", circuit.name.clone()),
        ("Near end", end(first.and_then(|trial| trial.hosts.near.as_ref()), setups[0])),
        ("Far end", end(first.and_then(|trial| trial.hosts.far.as_ref()), setups[1])),
        ("Started", command::started(&document.header)),
        ("Ended", ended(stored).unwrap_or_default()),
        ("Time under load", total_load_ns.map(flow::ns).unwrap_or_default()),
        ("Method", method),
        ("Clocks", loosest.as_ref().map(flow::clock).unwrap_or_default()),
        ("Instrument", format!("Wirepace {}", document.header.version)),
    ];
    rows.into_iter().filter(|(_, value)| !value.is_empty()).collect()
}

pub fn render(stored: &Stored, summary: &Summary) -> Markup {
    // The tables show these.
    let beyond_limit = Shortfall::BeyondLimit { figure: String::new() }.code();
    let remarks = summary.assessment.shortfalls.iter().filter(|shortfall| shortfall.code != beyond_limit);
    let remarks: Vec<_> = remarks.map(|shortfall| shortfall.sentence()).collect();
    let unfinished = Shortfall::Unfinished {}.code();
    let is_incomplete =
        stored.is_cut || summary.assessment.shortfalls.iter().any(|shortfall| shortfall.code == unfinished);
    html! { div.certificate {
        div.outcome.(outcome::of(&summary.assessment).map_or("fail", |outcome| outcome.name())) {
            p {
                strong { (outcome::words(&summary.assessment).0) @if is_incomplete { ", incomplete" } }
                " " (accept::sentence(summary))
            }
            (sentences("reason", &remarks, MOST_SENTENCES))
        }
        @if stored.is_cut { p.warning { (transcript::CUT) } }
        @if let Some(error) = &stored.document.error { p.warning { "The run ended with an error: " (error) } }
        table.particulars { @for (name, value) in particulars(stored, summary) { tr { th { (name) } td { (value) } } } }
        @for (ordered, service) in summary.circuit.services.iter().zip(&summary.services) {
            section.service {
                h3 { (service.name) ": " (service.outcome) }
                p.note { (accept::order(ordered)) }
                table.checks {
                    tr { @for heading in accept::headings(summary) { th { (heading) } } }
                    @for (outcome, cells) in accept::limit_rows(summary, service) {
                        tr.(outcome.name()) { @for cell in cells { td { (cell) } } }
                    }
                }
            }
            (steps::render(summary, ordered, service, &stored.document.trials))
            @if let Some(text) = accept::unfinished(service) { p.warning { (text) } }
        }
        p.note {
            "Beside each limit is the worst value of all steps. Forward is from the near end to the far one. "
            "PDV, or delay variation, is a packet's delay above the step's least. The excess and policing steps are meant to lose packets."
        }
        (sentences("warning", &progress::warnings(&stored.document.trials), 2))
        div.signatures { @for party in ["For the customer", "For the provider"] { p { (party) ": name, date and signature" } } }
    } }
}
