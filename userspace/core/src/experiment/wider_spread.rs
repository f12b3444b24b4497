//! Tells one core's limit from the card's, by running a flow again with more sub-flows. A PCIe link or a NIC that is
//! full carries no more on more queues.

use super::bottleneck::{Bottleneck, Confidence, Diagnosis};
use crate::results::result::{EndSetup, FlowResult};
use crate::show::{bps, counted};
use crate::trial::MOST_SUBFLOWS;

/// Two trials alike can differ by less than this.
const CLEAR_GAIN: f64 = 1.1;

fn subflows(flow: &FlowResult) -> u32 {
    flow.subflows.len().max(1) as u32
}

/// How many sub-flows to try next. `None` if the flow can have no more.
pub fn next_spread(flow: &FlowResult) -> Option<u32> {
    Some(2 * subflows(flow)).filter(|wider| *wider <= MOST_SUBFLOWS)
}

fn workers(setup: &Option<EndSetup>) -> usize {
    setup.as_ref().map_or(1, |setup| setup.cpus.len().max(1))
}

/// Revises `found`, the diagnosis of `narrow`, by the same flow spread `wide`.
pub fn revise(found: &mut Diagnosis, narrow: &FlowResult, wide: &FlowResult) {
    let Some((narrow_bps, wide_bps)) = narrow.receiver.wire_bps.zip(wide.receiver.wire_bps) else { return };
    let is_at_receiver = found.bottleneck == Bottleneck::ReceiverCpu || narrow.lost.nic > narrow.lost.sender;
    let (role, [before, after]) = match is_at_receiver {
        true => ("receiver", [narrow, wide].map(|flow| workers(&flow.receiver.setup))),
        false => ("sender", [narrow, wide].map(|flow| workers(&flow.sender.setup))),
    };
    let measured = format!("With {}, {} was received", counted(subflows(wide).into(), "sub-flow"), bps(wide_bps));
    let is_blamed_on_card = matches!(found.bottleneck, Bottleneck::Pcie | Bottleneck::Nic);

    if wide_bps > CLEAR_GAIN * narrow_bps {
        found
            .evidence
            .push(format!("{measured}, so the limit was one queue's or one core's, and not PCIe or the card."));
        found.suggestion = format!("Use --spread {}, or more.", subflows(wide));
        if is_blamed_on_card {
            found.bottleneck = if is_at_receiver { Bottleneck::ReceiverCpu } else { Bottleneck::SenderCpu };
            found.confidence = Confidence::Medium;
        }
    } else if after <= before {
        found
            .evidence
            .push(format!("{measured}, but the {role} had no more workers, so one core's limit is not ruled out."));
        if is_blamed_on_card && found.confidence == Confidence::High {
            found.confidence = Confidence::Medium;
        }
    } else {
        found.evidence.push(format!("{measured}: more of the {role}'s queues and cores added no rate."));
        if !is_blamed_on_card && found.confidence == Confidence::High {
            found.confidence = Confidence::Medium;
        }
    }
}
