//! Folds a trial's flows into its result, and decides whether it measured the path or the tester.

use super::accumulator::{Ends, FlowAccumulator};
use super::blame::{book_losses, review, sender_drops};
use super::interruptions::HostEvidence;
use super::outcome::{DirectionCounters, LEAST_HOLD_NS, Sent};
use super::result::{FlowResult, TrialResult, ratio};
use super::stall_effects::add_evidence;
use super::verdict::{Ending, Judgement, Verdict};
use crate::findings::{Notice, RATE_KEPT, Reason, Warning};
use crate::trial::pacer::{Bursts, Lateness};
use crate::trial::{Direction, Pattern};

pub struct TrialAccumulator {
    pub flows: Vec<FlowAccumulator>,
    pub forward: DirectionCounters,
    pub reverse: DirectionCounters,
    pub ending: Ending,
    /// Of the near and the far host, if both gave their totals.
    pub inside: Option<[HostEvidence; 2]>,
}

impl TrialAccumulator {
    pub fn new(flows: Vec<FlowAccumulator>, ending: Ending) -> Self {
        Self {
            flows,
            forward: DirectionCounters::default(),
            reverse: DirectionCounters::default(),
            ending,
            inside: None,
        }
    }

    fn counters(&self, direction: Direction) -> &DirectionCounters {
        match direction {
            Direction::Forward => &self.forward,
            Direction::Reverse => &self.reverse,
        }
    }

    pub fn result(&self) -> TrialResult {
        let mut flows: Vec<_> = self.flows.iter().map(FlowAccumulator::result).collect();
        for direction in [Direction::Forward, Direction::Reverse] {
            let one_way = self.flows.iter().zip(&mut flows).filter(|(flow, _)| flow.spec.direction == direction);
            book_losses(one_way, self.counters(direction).shared);
        }
        let mut notices = Vec::new();
        for (flow, result) in self.flows.iter().zip(&mut flows) {
            let counters = self.counters(flow.spec.direction);
            (result.sender.usage, result.receiver.usage) = (counters.sender, counters.receiver);
            result.sender.share_offered = share_offered(flow);
            let mut warnings = sender_warnings(flow);
            warnings.extend(review(flow, counters, result));
            warnings.extend(mark_warnings(flow, result));
            warnings.extend(flow.is_coarse().then_some(Warning::CoarseDistributions {}));
            flow.add_outages(result);
            notices.extend(warnings.into_iter().map(|warning| Notice::from(warning).of_flow(&result.name)));
        }
        let mut trial = TrialResult::new(judgement(self, &flows), flows);
        for notice in notices {
            trial.add_notice(notice);
        }
        self.inside.iter().for_each(|hosts| add_evidence(hosts, &self.flows, &mut trial));
        trial
    }
}

/// The gravest verdict that applies, with the reason of the first flow that it applies to.
fn judgement(trial: &TrialAccumulator, flows: &[FlowResult]) -> Judgement {
    let first = |verdict, fault: &dyn Fn(&FlowAccumulator, &FlowResult) -> Option<Reason>| {
        trial.flows.iter().zip(flows).find_map(|(flow, result)| {
            let judgement = Judgement::new(verdict, fault(flow, result)?);
            Some(if flows.len() > 1 { judgement.of_flow(&result.name) } else { judgement })
        })
    };
    let kept_up = match trial.flows.first().map(|flow| flow.ends) {
        Some(Ends::Sender) => Reason::SenderKeptUp {},
        Some(Ends::Receiver) => Reason::ListenerKeptUp {},
        Some(Ends::Both) | None => Reason::HostsKeptUp {},
    };
    first(Verdict::Failed, &|flow, _| imbalance(flow))
        .or_else(|| trial.ending.judgement())
        .or_else(|| first(Verdict::ReceiverLimited, &|flow, result| receiver_limit(trial, flow, result)))
        .or_else(|| first(Verdict::SenderLimited, &sender_limit))
        .unwrap_or_else(|| Judgement::new(Verdict::Valid, kept_up))
}

fn imbalance(flow: &FlowAccumulator) -> Option<Reason> {
    let sent = flow.sent.packets;
    let accounted = flow.tally.counts.accounted();
    (flow.ends == Ends::Both && flow.drained.is_some() && sent != accounted)
        .then_some(Reason::CountsDisagree { sent, accounted })
}

fn receiver_limit(trial: &TrialAccumulator, flow: &FlowAccumulator, result: &FlowResult) -> Option<Reason> {
    let (lost, shared) = (result.lost, trial.counters(flow.spec.direction).shared);
    let by_host = lost.receiver.max(shared.receiver);
    if by_host > 0 {
        return Some(Reason::ReceiverDropped { packets: by_host });
    }
    let nic_may_have_lost = lost.nic > 0 || lost.unattributed > 0;
    (nic_may_have_lost && shared.nic > 0 && shared.nic_was_ours).then_some(Reason::NicDropped { packets: shared.nic })
}

fn sender_limit(flow: &FlowAccumulator, result: &FlowResult) -> Option<Reason> {
    let dropped = if flow.ends == Ends::Sender { sender_drops(flow) } else { result.lost.sender };
    if dropped > 0 {
        return Some(Reason::SenderDropped { packets: dropped });
    }
    if let Some(share) = share_of_rate(flow).filter(|share| *share < RATE_KEPT) {
        return Some(Reason::SenderSlow { share });
    }
    share_in_most_bursts(flow).map(|share| Reason::BurstsSlow { share })
}

/// The share of the rate asked for that the sender kept up.
fn share_of_rate(flow: &FlowAccumulator) -> Option<f64> {
    flow.spec.pattern.peak_gap_ns()?;
    let Sent { scheduled_ns, lateness, .. } = flow.sent;
    let taken_ns = flow.sent.sending_ns();
    (taken_ns > 0 && (scheduled_ns > 0 || lateness.stalls > 0)).then(|| scheduled_ns as f64 / taken_ns as f64)
}

/// The share of their rate that the slow bursts had, if most of several were slow.
fn share_in_most_bursts(flow: &FlowAccumulator) -> Option<f64> {
    let (Pattern::Burst { gap_ns, packets, .. }, Bursts { sent, slow, slow_ns }) =
        (flow.spec.pattern, flow.sent.bursts)
    else {
        return None;
    };
    (sent > 1 && slow > sent / 2).then(|| gap_ns * packets.saturating_sub(1) as f64 * slow as f64 / slow_ns as f64)
}

/// `None` if the path was offered the load that was asked for.
fn share_offered(flow: &FlowAccumulator) -> Option<f64> {
    let kept = share_in_most_bursts(flow).or(share_of_rate(flow)).unwrap_or(1.0);
    let dropped = ratio(sender_drops(flow), flow.sent.packets).unwrap_or(0.0);
    Some(kept * (1.0 - dropped)).filter(|share| *share < RATE_KEPT)
}

fn sender_warnings(flow: &FlowAccumulator) -> Vec<Warning> {
    let mut warnings = flow.tally.counts.warnings();
    let Lateness { stalls, stalled_ns, max_late_ns, .. } = flow.sent.lateness;
    if stalls > 0 {
        warnings.push(Warning::SenderStalled { stalls, stalled_ns, max_late_ns });
    }
    if flow.sent.paused_ns > 0 {
        warnings.push(Warning::SendingPaused { paused_ns: flow.sent.paused_ns });
    }
    let bursts = flow.sent.bursts;
    if bursts.slow > 0 && bursts.sent > 1 && share_in_most_bursts(flow).is_none() {
        warnings.push(Warning::SlowBursts { slow: bursts.slow, bursts: bursts.sent });
    }
    if let Some(packets) = flow.sent.notable_large_batch_packets() {
        warnings.push(Warning::LargeBatches { packets });
    }
    if flow.sent.held_ns > LEAST_HOLD_NS {
        warnings.push(Warning::DriverHeldPackets { held_ns: flow.sent.held_ns });
    }
    warnings
}

fn mark_warnings(flow: &FlowAccumulator, result: &FlowResult) -> Vec<Warning> {
    let mut warnings = Vec::new();
    if flow.ends == Ends::Receiver {
        return warnings;
    }
    let sent = flow.spec.settings.dscp;
    if let Some(dscp) = result.dscp.as_ref().filter(|dscp| dscp.received != [sent]) {
        warnings.push(Warning::DscpChanged { sent, received: dscp.received.clone() });
    }
    warnings.extend(flow.tally.counts.ecn.warnings(flow.spec.settings.ecn));
    warnings
}
