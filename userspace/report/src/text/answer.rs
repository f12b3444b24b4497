//! A run's answer in a sentence, and its main figures.

use std::collections::{BTreeMap, BTreeSet};

use wirepace_core::experiment::compare;
use wirepace_core::measure::clock::ClockSource;
use wirepace_core::results::document::Document;
use wirepace_core::results::multicast::GroupSummary;
use wirepace_core::results::result::{FlowResult, TrialResult, ratio};
use wirepace_core::results::verdict::Verdict;
use wirepace_core::show::{self, bps, count, counted, percent};
use wirepace_core::trial::Engine;

use super::experiment::slope;
use super::flow::{ns, total_bps};
use super::limits::{burst_sentence, search_sentence};
use super::tcp::queue_sentence;
use crate::store::summary::{Command, Summary};

pub fn sentence(document: &Document) -> String {
    if let Some(soak) = crate::store::summary::soak(document) {
        return soak.answer;
    }
    if let Some(sent) = crate::store::summary::group(document) {
        return of_group(&sent);
    }
    match (document.trials.as_slice(), Summary::of(document)) {
        ([], _) => "Nothing was measured.".into(),
        (trials, Some(findings)) => of_experiment(&findings).unwrap_or_else(|| unanswered(trials)),
        ([trial], None) if !trial.flows.is_empty() && !Command::of(document).is_experiment() => of_flows(&trial.flows),
        (trials, None) => unanswered(trials),
    }
}

pub fn of_group(sent: &GroupSummary) -> String {
    let rate = sent.sender.wire_bps.map(|rate| format!(" at {}", bps(rate))).unwrap_or_default();
    let ttl = sent.ttl.map(|ttl| format!(", with a TTL of {ttl}")).unwrap_or_default();
    format!("Sent {} to {}{rate}{ttl}.", counted(sent.sender.packets, "packet"), sent.group)
}

fn unanswered(trials: &[TrialResult]) -> String {
    format!("The run reached no answer in {}.", counted(trials.len() as u64, "trial"))
}

fn of_flows(flows: &[FlowResult]) -> String {
    let sum = |of: fn(&FlowResult) -> u64| flows.iter().map(of).fold(0, u64::saturating_add);
    let (all, lost) = (sum(|flow| flow.sender.packets), sum(|flow| flow.lost.total));
    let mut text = format!("{} of {} arrived", count(sum(|flow| flow.receiver.packets)), counted(all, "packet"));
    if flows.len() > 1 {
        text += &format!(" in {} flows", flows.len());
    }
    if let Some(rate) = total_bps(flows) {
        text += &format!(" at {}{}", bps(rate), if flows.len() > 1 { " in all" } else { "" });
    }
    // With unrelated clocks, a delay is no figure to lead with.
    if let [FlowResult { delay_ns: Some(delay), .. }] = flows
        && delay.basis.clock != ClockSource::Unknown
    {
        // A bound finer than the figure's rounding would claim too much for it.
        let bound =
            delay.basis.error_bound.filter(|bound| bound.unsigned_abs() >= delay.stats.p50.unsigned_abs() / 1000);
        let bound = bound.map(|bound| format!(" ± {}", ns(bound))).unwrap_or_default();
        text += &format!(", with a median delay of {}{bound}", ns(delay.stats.p50));
    }
    if let Some(share) = ratio(lost, all).filter(|_| lost > 0) {
        text += &format!("; {} ({}) {} lost", count(lost), percent(share), if lost == 1 { "was" } else { "were" });
    }
    text + "."
}

fn of_comparison(summary: &compare::Summary) -> Option<String> {
    let size = summary.outcomes.first()?.payload_bytes;
    let clause = |(winner, claim): (Option<Engine>, &str)| {
        let won = summary.outcomes.iter().filter(|outcome| outcome.payload_bytes == size && outcome.winner == winner);
        let measures: Vec<_> = won.map(|outcome| outcome.measure.replace("cpu", "CPU")).collect();
        let (last, rest) = measures.split_last()?;
        Some(if rest.is_empty() {
            format!("{claim} on {last}")
        } else {
            format!("{claim} on {} and {last}", rest.join(", "))
        })
    };
    let claims = [
        (Some(Engine::Xdp), "AF_XDP wins"),
        (Some(Engine::Kernel), "the kernel wins"),
        (None, "there is no clear winner"),
    ];
    let is_uncut = summary.contenders.iter().any(|contender| contender.uncut_batches);
    let left_out =
        if is_uncut { " Kernel offload wins nothing, since its batches were never cut into frames." } else { "" };
    Some(format!(
        "With {size}-byte payloads, {}.{left_out}",
        claims.into_iter().filter_map(clause).collect::<Vec<_>>().join("; ")
    ))
}

fn of_experiment(findings: &Summary) -> Option<String> {
    match findings {
        Summary::Sweep(summary) => {
            // A policer's bucket can carry a whole point, so no rate counts above one that its size settled at.
            let settled = |bytes| {
                let alike = summary.points.iter().filter(|point| point.payload_bytes == bytes);
                alike.filter_map(|point| point.sustained_wire_bps).reduce(f64::max)
            };
            let sizes: BTreeSet<_> = summary.points.iter().map(|point| point.payload_bytes).collect();
            let ceilings: BTreeMap<_, _> =
                sizes.into_iter().filter_map(|bytes| Some((bytes, settled(bytes)?))).collect();
            let rates = summary.points.iter().filter_map(|point| {
                let ceiling = ceilings.get(&point.payload_bytes).copied().unwrap_or(f64::INFINITY);
                Some((point.received_wire_bps?.min(ceiling), point))
            });
            let (rate, point) = rates.max_by(|a, b| a.0.total_cmp(&b.0))?;
            let lossy = summary.points.iter().filter(|point| point.loss_ratio.is_some_and(|share| share > 0.0)).count();
            let background = summary.points.iter().find_map(|point| point.background_loss_ratio);
            let pace = point.spacing_ns.map_or("flat out".into(), |gap| format!("every {}", show::ns(gap)));
            let verdict = if point.verdict == Verdict::Valid { String::new() } else { format!(" ({})", point.verdict) };
            Some(format!(
                "The highest rate {} was {}, with {}-byte payloads {pace}{verdict}; {lossy} of {} lost packets{}.",
                if ceilings.is_empty() { "received" } else { "sustained" },
                bps(rate),
                point.payload_bytes,
                counted(summary.points.len() as u64, "point"),
                background
                    .map(|share| format!(", and the path loses {} at any rate", percent(share)))
                    .unwrap_or_default()
            ))
        }
        Summary::Latency(summary) => Some(match (summary.clear_slope(), summary.intercept_ns) {
            (Some(found), Some(intercept)) => {
                format!(
                    "The round trip is {}, plus {}.",
                    show::ns(intercept),
                    slope(Some(found), summary.slope_interval())
                )
            }
            (None, Some(_)) => {
                let least =
                    summary.points.iter().filter_map(|point| point.round_trip_ns).map(|stats| stats.min).min()?;
                format!("The least round trip is {}, and no growth with size was found.", ns(least))
            }
            (_, None) => {
                let (bytes, stats) =
                    summary.points.iter().find_map(|point| Some((point.request_bytes, point.round_trip_ns?)))?;
                format!("The median round trip of {bytes}-byte requests is {}.", ns(stats.p50))
            }
        }),
        Summary::Search(summary) => summary.results.iter().max_by_key(|found| found.frame_bytes).map(search_sentence),
        Summary::Burst(summary) => burst_sentence(summary),
        Summary::Tcp(summary) => {
            let best = if summary.points.len() > 1 { " at best" } else { "" };
            let delay = summary
                .points
                .iter()
                .find(|point| point.goodput_bps == summary.goodput_bps)
                .and_then(|point| point.delay);
            let again = summary.retransmits.map(|again| format!(", with {}", counted(again, "retransmit")));
            let limit = summary.limited_by.map(|limit| format!(" (limit: {limit})"));
            Some(format!(
                "TCP delivered {}{best}{}{}.{}",
                bps(summary.goodput_bps?),
                again.unwrap_or_default(),
                limit.unwrap_or_default(),
                delay.map(|delay| format!(" {}", queue_sentence(&delay))).unwrap_or_default()
            ))
        }
        Summary::Locate(summary) => super::locate::sentence(summary),
        Summary::Accept(summary) => Some(super::accept::sentence(summary)),
        Summary::Compare(summary) => of_comparison(summary),
        Summary::Profile(summary) => {
            let (found, point) = summary.diagnosis.as_ref().zip(summary.points.first())?;
            if found.reached_no_limit() {
                return Some(format!("{} {}", super::profile::no_limit(point), found.suggestion));
            }
            let rate = point
                .sustained_wire_bps
                .or(point.wire_bps)
                .map(|rate| format!(", at {}", bps(rate)))
                .unwrap_or_default();
            Some(format!(
                "The {} limit for {}-byte payloads is “{}”{rate}, with {} confidence.",
                point.direction, point.payload_bytes, found.bottleneck, found.confidence
            ))
        }
    }
}

/// How many trials had each verdict that occurred.
pub fn verdicts(trials: &[TrialResult]) -> Vec<(Verdict, usize)> {
    let tally =
        |&(_, verdict): &(&str, Verdict)| (verdict, trials.iter().filter(|trial| trial.verdict == verdict).count());
    Verdict::NAMED.iter().map(tally).filter(|(_, trials)| *trials > 0).collect()
}
