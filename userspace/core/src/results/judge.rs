//! Decides whether a trial measured the path or the tester, and what else its reader must know.

use super::outcome::{FlowOutcome, LEAST_HOLD_NS, TrialOutcome};
use super::result::{FlowResult, TrialResult};
use super::verdict::Verdict;
use crate::measure::ledger::{OwnDrops, SharedDrops, attribute};
use crate::measure::tally::Counts;
use crate::show;
use crate::trial::Direction;

const RATE_KEPT: f64 = 0.99;

/// How the warning of a stall begins.
pub const STALLED: &str = "The sender stalled or fell behind";

impl TrialOutcome {
    pub fn result(&self) -> TrialResult {
        let mut flows: Vec<_> = self.flows.iter().map(|flow| flow.result(self.way(flow.spec.direction))).collect();
        for direction in [Direction::Forward, Direction::Reverse] {
            let own_drops = |flow: &FlowOutcome| {
                let receiver = flow.drained.as_ref().filter(|_| flow.spec.direction == direction)?.dropped;
                Some(OwnDrops { lost: flow.tally.counts.lost, sender: flow.sent.dropped, receiver })
            };
            let (results, drops): (Vec<_>, Vec<_>) =
                flows.iter_mut().zip(&self.flows).filter_map(|(result, flow)| Some((result, own_drops(flow)?))).unzip();
            for (result, lost) in results.into_iter().zip(attribute(&drops, self.way(direction).shared)) {
                result.lost = lost;
            }
        }
        judge(self, flows)
    }
}

fn judge(outcome: &TrialOutcome, flows: Vec<FlowResult>) -> TrialResult {
    let named = |flow: &FlowResult, text: String| if flows.len() > 1 { format!("{}: {text}", flow.name) } else { text };
    let pairs = || outcome.flows.iter().zip(&flows);
    let first = |fault: &dyn Fn(&FlowOutcome, &FlowResult) -> Option<String>| {
        pairs().find_map(|(flow, result)| fault(flow, result).map(|text| named(result, text)))
    };

    let (verdict, reason) = if let Some(why) = first(&|flow, _| imbalance(flow)) {
        (Verdict::Failed, why)
    } else if let Some(cut_short) = outcome.ending.verdict() {
        cut_short
    } else if let Some(why) = first(&|flow, result| receiver_limit(outcome, flow, result)) {
        (Verdict::ReceiverLimited, why)
    } else if let Some(why) = first(&sender_limit) {
        (Verdict::SenderLimited, why)
    } else {
        (Verdict::Valid, "Both hosts kept up, so the figures describe the path.".into())
    };

    let mut warnings = outcome.warnings.clone();
    for (flow, result) in pairs() {
        warnings.extend(flow_warnings(flow, result).into_iter().map(|text| named(result, text)));
    }
    TrialResult { verdict, reason, warnings, flows, streams: Vec::new(), hosts: Box::default() }
}

fn imbalance(flow: &FlowOutcome) -> Option<String> {
    let (sent, accounted) = (flow.sent.packets, flow.tally.counts.accounted());
    (flow.drained.is_some() && sent != accounted).then(|| {
        format!(
            "The receiver accounts for {accounted} packets but {sent} were sent; sequence numbers changed on the way."
        )
    })
}

fn receiver_limit(outcome: &TrialOutcome, flow: &FlowOutcome, result: &FlowResult) -> Option<String> {
    let (lost, shared) = (result.lost, outcome.way(flow.spec.direction).shared);
    receiver_drops(lost.receiver, lost.nic > 0 || lost.unattributed > 0, shared)
}

/// Why the receiver was the limit, if it was. `nic_may_have_lost` is whether any loss is left for the NIC to explain.
pub(crate) fn receiver_drops(by_host: u64, nic_may_have_lost: bool, shared: SharedDrops) -> Option<String> {
    if by_host > 0 {
        Some(format!("The receiving host dropped {}.", show::counted(by_host, "packet")))
    } else if nic_may_have_lost && shared.nic > 0 && shared.nic_was_ours {
        Some(format!("The receiving NIC dropped {} for want of buffers.", show::counted(shared.nic, "packet")))
    } else {
        None
    }
}

fn sender_limit(flow: &FlowOutcome, result: &FlowResult) -> Option<String> {
    if result.lost.sender > 0 {
        return Some(format!("The sending host dropped {}.", show::counted(result.lost.sender, "packet")));
    }
    let overall = flow.share_of_request().filter(|share| *share < RATE_KEPT).map(|share| (share, ""));
    let (share, when) = overall.or(flow.share_in_most_bursts().map(|share| (share, " in most of its bursts")))?;
    Some(format!("The sender managed only {} of the rate asked for{when}.", show::percent(share)))
}

fn flow_warnings(flow: &FlowOutcome, result: &FlowResult) -> Vec<String> {
    let mut warnings = counting_warnings(&flow.tally.counts);
    let lateness = flow.sent.lateness;
    if lateness.stalls > 0 {
        warnings.push(format!(
            "{STALLED} {}, by {} in all and {} at most; that time was not made up.",
            show::counted(lateness.stalls, "time"),
            show::ns(lateness.stalled_ns as f64),
            show::ns(lateness.max_late_ns as f64),
        ));
    }
    let bursts = flow.sent.bursts;
    if bursts.slow > 0 && bursts.sent > 1 && flow.share_in_most_bursts().is_none() {
        let (slow, sent) = (show::count(bursts.slow), show::counted(bursts.sent, "burst"));
        warnings.push(format!("The sender took over a tenth longer than asked for {slow} of {sent}."));
    }
    if flow.sent.held_ns > LEAST_HOLD_NS {
        let held = show::ns(flow.sent.held_ns as f64);
        warnings.push(format!("The sender's driver left packets waiting for {held}, which is part of their delay."));
    }
    if flow.drained.is_none() {
        warnings.push("The figures cover only the packets that the receiver had reported on.".into());
    } else if result.lost.unattributed > 0 {
        let packets = show::counted(result.lost.unattributed, "lost packet");
        warnings.push(format!("The hosts' shared drop counters rose, and could explain {packets}."));
    }
    if let Some(dscp) = result.dscp.as_ref().filter(|dscp| dscp.received != [flow.spec.settings.dscp]) {
        let received: Vec<_> = dscp.received.iter().map(u8::to_string).collect();
        let (sent, received) = (flow.spec.settings.dscp, received.join(" and "));
        warnings.push(format!("DSCP changed on the way: sent as {sent}, received as {received}."));
    }
    warnings
}

/// What the receiver's counts alone give cause to say.
pub fn counting_warnings(counts: &Counts) -> Vec<String> {
    let mut warnings = Vec::new();
    if let Some((least, most)) = counts.ttl_range.filter(|(least, most)| least != most) {
        warnings.push(format!("Packets arrived with TTLs from {least} to {most}, so they took more than one route."));
    }
    if counts.too_late > 0 {
        let remedy = match counts.booked_early {
            0 => "a longer --wait would count them as received",
            _ => "so many were missing at once that some were given up before the wait was over",
        };
        warnings
            .push(format!("{} came after being booked as lost; {remedy}.", show::counted(counts.too_late, "packet")));
    }
    if counts.implausible > 0 {
        let packets = show::counted(counts.implausible, "packet");
        warnings.push(format!("Ignored {packets} with a size or sequence number that had not been sent."));
    }
    warnings
}
