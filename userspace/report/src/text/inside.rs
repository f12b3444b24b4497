//! What happened inside a trial's hosts, as text.

use std::collections::HashSet;

use wirepace_core::measure::stalls::Cause;
use wirepace_core::results::interruptions::{HostDrop, InterruptionTotal};
use wirepace_core::results::result::{FlowResult, TrialResult};
use wirepace_core::show::{self, count};
use wirepace_core::time::MILLISECOND;

const MOST_ORIGINS: usize = 3;
/// Stalls that cost no packet and come to less than this are left to the JSON and the page's timeline.
const LEAST_TOTAL_NS: i64 = 10 * MILLISECOND;

/// `None` if the kernels dropped nothing.
pub(crate) fn host_drops(flow: &FlowResult) -> Option<String> {
    let part =
        |drop: &HostDrop| format!("{} {} at the {}", count(drop.packets), show::printable(&drop.reason), drop.end);
    let parts: Vec<_> = flow.host_drops.iter().flatten().map(part).collect();
    (!parts.is_empty()).then(|| parts.join(", "))
}

fn sentences(total: &InterruptionTotal, flows: &[FlowResult], remedy: Option<String>) -> String {
    let of_all = |part: u64, what: &str, whole: fn(&FlowResult) -> u64| {
        let whole = flows.iter().map(whole).fold(0, u64::saturating_add);
        (part > 0).then(|| format!("{} of {} {what}", count(part), count(whole)))
    };
    let lost = of_all(total.lost_packets, "lost", |flow| flow.lost.total);
    let late = of_all(total.late_packets, "late", |flow| flow.late_packets.unwrap_or(0));
    let packets: Vec<_> = lost.into_iter().chain(late).collect();
    let packets = (!packets.is_empty()).then(|| format!("{} packets came with that.", packets.join(" and ")));
    [Some(format!("{total}.")), packets, remedy].into_iter().flatten().collect::<Vec<_>>().join(" ")
}

/// A line for each chief origin of stalls, each faulty wire, and each host whose tracepoints would have told more.
pub(crate) fn lines(trial: &TrialResult) -> Vec<String> {
    let matters = |total: &&InterruptionTotal| total.duration_ns >= LEAST_TOTAL_NS || total.lost_packets > 0;
    let totals: Vec<_> = trial.interruption_totals.iter().filter(matters).take(MOST_ORIGINS).collect();
    let (mut lines, mut remedies) = (Vec::new(), HashSet::new());
    for total in &totals {
        let remedy = total.origin.remedy().filter(|remedy| remedies.insert(remedy.clone()));
        lines.push(format!("stalled: {}", sentences(total, &trial.flows, remedy)));
    }
    for (name, host) in [("near host", &trial.hosts.near), ("far host", &trial.hosts.far)] {
        let fault = host.as_ref().and_then(|host| host.wire_fault(name));
        lines.extend(fault.map(|fault| format!("damaged: {} {}", fault.evidence, fault.remedy)));
    }
    let hosts_lost = trial.flows.iter().any(|flow| flow.lost.off_path() > 0);
    for untraced in &trial.untraced {
        let is_vague = |total: &&InterruptionTotal| {
            total.origin.host == untraced.host && matches!(total.origin.cause, Cause::Unknown | Cause::Preempted)
        };
        if hosts_lost || totals.iter().any(is_vague) {
            let (host, reason) = (untraced.host, show::printable(&untraced.reason));
            lines.push(format!(
                "note: Tracepoints would tell more of the {host} host's stalls and drops, but {reason}."
            ));
        }
    }
    lines
}
