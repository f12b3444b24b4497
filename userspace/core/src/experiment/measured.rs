//! Adds to a diagnosis what the counters of the hosts' buses and wires measured.

use super::bottleneck::{Bottleneck, Diagnosis};
use crate::host::HostRecord;
use crate::results::result::FlowResult;

/// `hosts` are the flow's sender and receiver.
pub(super) fn add_evidence(found: &mut Diagnosis, flow: &FlowResult, [sender, receiver]: [&HostRecord; 2]) {
    let bytes = flow.payload_bytes.unwrap_or(0);
    let mut lines = sender.bus_evidence(true, flow.sender.packets.saturating_sub(flow.lost.sender), bytes);
    lines.extend(receiver.bus_evidence(false, flow.receiver.packets, bytes));
    lines.retain(|line| !found.evidence.contains(line));
    found.evidence.extend(lines);
    if let Some(fault) = receiver.wire_fault("receiver") {
        found.evidence.push(fault.evidence);
        if matches!(found.bottleneck, Bottleneck::Path | Bottleneck::Unknown)
            && fault.damaged > flow.lost.total / 2
            && flow.lost.total > 0
        {
            found.suggestion = fault.remedy.into();
        }
    }
}
