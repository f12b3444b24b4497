//! Decides whether a trial measured the path or the tester, and what else its reader must know.

use super::blame::book_losses;
use super::outcome::{FlowOutcome, LEAST_HOLD_NS, TrialOutcome};
use super::result::{FlowResult, TrialResult};
use super::verdict::{Judgement, Verdict};
use crate::findings::{Notice, RATE_KEPT, Reason, Warning};
use crate::measure::ledger::SharedDrops;
use crate::trial::pacer::Lateness;

impl TrialOutcome {
    pub fn result(&self) -> TrialResult {
        let mut flows: Vec<_> = self.flows.iter().map(|flow| flow.result(self.way(flow.spec.direction))).collect();
        let of_ledgers = book_losses(self, &mut flows);
        let mut notices = Vec::new();
        for ((flow, result), of_ledger) in self.flows.iter().zip(&flows).zip(of_ledgers) {
            let warnings = sender_warnings(flow).into_iter().chain(of_ledger).chain(mark_warnings(flow, result));
            notices.extend(warnings.map(|warning| Notice::from(warning).of_flow(&result.name)));
        }
        let mut trial = TrialResult::new(judgement(self, &flows), flows);
        trial.add_sentences(&self.warnings);
        for notice in notices {
            trial.add_notice(notice);
        }
        trial
    }
}

/// The gravest verdict that applies, with the reason of the first flow that it applies to.
fn judgement(outcome: &TrialOutcome, flows: &[FlowResult]) -> Judgement {
    let first = |verdict, fault: &dyn Fn(&FlowOutcome, &FlowResult) -> Option<Reason>| {
        outcome.flows.iter().zip(flows).find_map(|(flow, result)| {
            let judgement = Judgement::new(verdict, fault(flow, result)?);
            Some(if flows.len() > 1 { judgement.of_flow(&result.name) } else { judgement })
        })
    };
    first(Verdict::Failed, &|flow, _| imbalance(flow))
        .or_else(|| outcome.ending.judgement())
        .or_else(|| first(Verdict::ReceiverLimited, &|flow, result| receiver_limit(outcome, flow, result)))
        .or_else(|| first(Verdict::SenderLimited, &sender_limit))
        .unwrap_or_else(|| Judgement::new(Verdict::Valid, Reason::HostsKeptUp {}))
}

fn imbalance(flow: &FlowOutcome) -> Option<Reason> {
    let sent = flow.sent.packets;
    let accounted = flow.tally.counts.accounted();
    (flow.drained.is_some() && sent != accounted).then_some(Reason::CountsDisagree { sent, accounted })
}

fn receiver_limit(outcome: &TrialOutcome, flow: &FlowOutcome, result: &FlowResult) -> Option<Reason> {
    let lost = result.lost;
    let shared = outcome.way(flow.spec.direction).shared;
    receiver_drops(lost.receiver, lost.nic > 0 || lost.unattributed > 0, shared)
}

/// Why the receiver was the limit, if it was. `nic_may_have_lost` is whether any loss is left for the NIC to explain.
pub(crate) fn receiver_drops(by_host: u64, nic_may_have_lost: bool, shared: SharedDrops) -> Option<Reason> {
    if by_host > 0 {
        Some(Reason::ReceiverDropped { packets: by_host })
    } else if nic_may_have_lost && shared.nic > 0 && shared.nic_was_ours {
        Some(Reason::NicDropped { packets: shared.nic })
    } else {
        None
    }
}

fn sender_limit(flow: &FlowOutcome, result: &FlowResult) -> Option<Reason> {
    if result.lost.sender > 0 {
        return Some(Reason::SenderDropped { packets: result.lost.sender });
    }
    if let Some(share) = flow.share_of_request().filter(|share| *share < RATE_KEPT) {
        return Some(Reason::SenderSlow { share });
    }
    flow.share_in_most_bursts().map(|share| Reason::BurstsSlow { share })
}

fn sender_warnings(flow: &FlowOutcome) -> Vec<Warning> {
    let mut warnings = flow.tally.counts.warnings();
    let Lateness { stalls, stalled_ns, max_late_ns, .. } = flow.sent.lateness;
    if stalls > 0 {
        warnings.push(Warning::SenderStalled { stalls, stalled_ns, max_late_ns });
    }
    if flow.sent.paused_ns > 0 {
        warnings.push(Warning::SendingPaused { paused_ns: flow.sent.paused_ns });
    }
    let bursts = flow.sent.bursts;
    if bursts.slow > 0 && bursts.sent > 1 && flow.share_in_most_bursts().is_none() {
        warnings.push(Warning::SlowBursts { slow: bursts.slow, bursts: bursts.sent });
    }
    if flow.sent.held_ns > LEAST_HOLD_NS {
        warnings.push(Warning::DriverHeldPackets { held_ns: flow.sent.held_ns });
    }
    warnings
}

fn mark_warnings(flow: &FlowOutcome, result: &FlowResult) -> Vec<Warning> {
    let mut warnings = Vec::new();
    let sent = flow.spec.settings.dscp;
    if let Some(dscp) = result.dscp.as_ref().filter(|dscp| dscp.received != [sent]) {
        warnings.push(Warning::DscpChanged { sent, received: dscp.received.clone() });
    }
    warnings.extend(flow.tally.counts.ecn.warnings(flow.spec.settings.ecn));
    warnings
}
