//! A soak's result in one sentence.

use super::shared_losses::SharedLoss;
use super::summary::Summary;
use super::tcp_flows;
use crate::measure::event::{EventKind, Place};
use crate::results::result::{FlowResult, TrialResult};
use crate::show::{self, counted};

/// `breaks` counts the outage events in which a flow did not run, and the path is not known to be the reason.
pub(super) fn sentence(trial: &TrialResult, summary: &Summary, elapsed_ns: i64, breaks: u64) -> String {
    let sum = |of: fn(&FlowResult) -> u64| trial.flows.iter().map(of).fold(0, u64::saturating_add);
    let (sent, lost) = (sum(|flow| flow.sender.packets), sum(|flow| flow.lost.total));
    if sent == 0 {
        return "Nothing was measured.".into();
    }
    let (time, flows) = (show::ns(elapsed_ns as f64), counted(trial.flows.len() as u64, "flow"));
    let mut parts = vec![match lost {
        0 => format!("In {time}, {flows} lost none of {}", counted(sent, "packet")),
        _ => format!(
            "In {time}, {flows} lost {} of {}, in {}",
            show::count(lost),
            counted(sent, "packet"),
            counted(summary.loss_group_count, "group")
        ),
    }];
    if lost > 0 && trial.flows.len() > 1 {
        parts.push(together(summary));
    }
    parts.extend(outages(summary, breaks));
    parts.extend(unmeasured(summary));
    let strongest = summary.cycles.iter().max_by(|a, b| a.correlation.total_cmp(&b.correlation));
    parts.extend(strongest.map(|cycle| {
        format!("the {} of {} repeats every {}", cycle.quantity, cycle.flow, show::ns(cycle.period_ns as f64))
    }));
    parts.extend(tcp_flows::phrase(&summary.tcp_flows));
    parts.join("; ") + "."
}

fn times(count: u64) -> String {
    if count == 1 { "once".into() } else { counted(count, "time") }
}

fn together(summary: &Summary) -> String {
    let strongest = summary.shared_losses.iter().min_by(|a, b| a.by_chance.total_cmp(&b.by_chance));
    match (strongest, summary.shared_loss_count, summary.coincidence_count) {
        (Some(shared), 1, _) => format!("{}, which chance does not explain", describe(shared)),
        (Some(shared), count, _) => {
            format!("flows lost together {} beyond chance, as when {}", times(count), describe(shared))
        }
        (None, _, 0) => "no two flows lost together".into(),
        (None, _, count) => {
            format!("flows lost together {} (chance alone gives {:.1})", times(count), summary.coincidences_by_chance)
        }
    }
}

fn describe(shared: &SharedLoss) -> String {
    let least = shared.packets.iter().copied().min().unwrap_or(0);
    let most = shared.packets.iter().copied().max().unwrap_or(0);
    let from = if least == most { String::new() } else { format!("{} to ", show::count(least)) };
    let within = show::ns(shared.within_ns as f64);
    format!("{} flows lost {from}{} each within {within}", shared.flows.len(), counted(most, "packet"))
}

fn outages(summary: &Summary, breaks: u64) -> Option<String> {
    let count = summary.event_counts.get(EventKind::Outage.name())?.saturating_sub(breaks);
    let listed = summary.events.iter().filter(|event| event.kind == EventKind::Outage);
    let places: Vec<_> = listed.filter(|event| !event.is_unmeasured_time()).map(|event| event.place).collect();
    let is_one_place = places.len() as u64 == count && places.iter().all(|place| *place == places[0]);
    let place = places.first().copied().flatten().filter(|place| is_one_place && *place != Place::Unattributed);
    let place = place.map(|place| format!(" {}", place.phrase())).unwrap_or_default();
    (count > 0).then(|| counted(count, "outage") + &place)
}

fn unmeasured(summary: &Summary) -> Option<String> {
    let all: Vec<_> = summary.time_missed.iter().filter(|missed| missed.place != Place::Path).collect();
    let first = all.first()?;
    let total = show::ns(all.iter().map(|missed| missed.duration_ns as f64).sum());
    let whose = if all.iter().all(|missed| missed.flow == first.flow) { &first.flow } else { "the flows" };
    let is_one_place = first.place != Place::Unattributed && all.iter().all(|missed| missed.place == first.place);
    let why = if is_one_place { format!(", for a fault {}", first.place.phrase()) } else { String::new() };
    Some(format!("{whose} went unmeasured for {total}{why}"))
}
