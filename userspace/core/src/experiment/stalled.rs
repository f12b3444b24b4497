//! Revises the diagnosis of a host's limit, where its worker was kept from running.

use super::bottleneck::{Bottleneck, Confidence, Diagnosis};
use crate::measure::stalls::Cause;
use crate::results::interruptions::{Host, InterruptionTotal};
use crate::results::result::{FlowResult, TrialResult};
use crate::trial::Direction;

/// A sender that was held up for this share of the time lost a rate that matters.
const LEAST_SHARE: f64 = 0.1;
/// A buffer that lasts less than this overflows in any hiccup, so its size is the fault.
const LEAST_BUFFER_NS: f64 = 2e6;

/// Returns whether stalls of a known cause were the limit, so that more cores would not help.
pub(super) fn revise(found: &mut Diagnosis, trial: &TrialResult, flow: &FlowResult, direction: Direction) -> bool {
    let [sender, receiver] = Host::of_flow(direction);
    let span_ns = flow.sender.span_ns.unwrap_or(i64::MAX) as f64;
    let buffer_packets = flow.receiver.setup.as_ref().and_then(|setup| setup.buffer_packets);
    let has_tiny_buffer =
        buffer_packets.is_some_and(|packets| packets as f64 * span_ns / (flow.sender.packets as f64) < LEAST_BUFFER_NS);
    let is_limit = |total: &&InterruptionTotal| {
        let is_long = total.duration_ns as f64 > LEAST_SHARE * span_ns;
        match found.bottleneck {
            _ if total.origin.cause == Cause::Unknown => false,
            Bottleneck::SenderCpu => total.origin.host == sender && is_long,
            Bottleneck::ReceiverCpu if has_tiny_buffer => false,
            Bottleneck::ReceiverCpu => total.origin.host == receiver && total.lost_packets > flow.lost.total / 2,
            _ => false,
        }
    };
    let Some(total) = trial.interruption_totals.iter().filter(is_limit).max_by_key(|total| total.duration_ns) else {
        return false;
    };
    found.evidence.push(format!("Its worker lost {total}."));
    // The flow's own softirqs are a core's limit like any other.
    let Some(remedy) = total.origin.remedy().filter(|_| total.origin.cause != Cause::Interrupt) else { return false };
    let role = if total.origin.host == sender { "sender" } else { "receiver" };
    found.suggestion = format!("The {role}'s worker was held up. {remedy}");
    found.confidence = Confidence::High;
    true
}
