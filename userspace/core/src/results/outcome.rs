//! The totals that the two ends give for a flow.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::result::{ClockBasis, QueueCount, Usage};
use crate::measure::ledger::SharedDrops;
use crate::measure::port_evidence::PortEvidence;
use crate::measure::tally::Counts;
use crate::time::{MILLISECOND, Stamp};
use crate::trial::pacer::{Bursts, Lateness, Pacer};

/// A driver that is working takes frames more often than this.
pub const LEAST_HOLD_NS: i64 = MILLISECOND;

/// The sender's totals for a flow, so far or in the end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Sent {
    /// Every packet given a sequence number, `dropped` among them.
    pub packets: u64,
    pub dropped: u64,
    /// The time from the first packet to the last.
    pub span_ns: i64,
    /// The time from the first packet until the sender finished.
    pub elapsed_ns: i64,
    /// When the last packet was due, from when the first was, had there been no stalls.
    pub scheduled_ns: i64,
    pub blocked_ns: i64,
    pub held_ns: i64,
    pub lateness: Lateness,
    pub bursts: Bursts,
    /// The worker's time spent handing packets to the kernel. Only a warm-up measures it.
    pub busy_ns: i64,
    /// The time given up because the path had stopped answering. No other time here includes it.
    pub paused_ns: i64,
    /// The longest time from a batch's send time until the kernel had taken it. A flow with no set rate has none.
    pub longest_send_ns: i64,
    /// Those that left in batches over the usual size, because the sender was CPU-bound.
    pub large_batch_packets: u64,
    /// The longest backlog in the host's transmit queue, if it was long enough to show in the delay.
    pub backlog_ns: i64,
}

impl Sent {
    /// How long the sender took. A stall that ran into the flow's end counts, though no packet followed it.
    pub fn sending_ns(&self) -> i64 {
        if self.lateness.stalls > 0 { self.span_ns.max(self.elapsed_ns) } else { self.span_ns }
    }

    /// `large_batch_packets`, if they can reach the 99.9th percentile of delay.
    pub fn notable_large_batch_packets(&self) -> Option<u64> {
        Some(self.large_batch_packets).filter(|packets| *packets > self.packets / 1000)
    }

    /// Takes in how well the schedule has been kept so far.
    pub fn account_for(&mut self, pacer: &Pacer) {
        self.scheduled_ns = pacer.scheduled_ns();
        self.lateness = pacer.lateness();
        self.bursts = pacer.bursts();
    }
}

/// The receiver's final totals for a flow, beside its tallies.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Drained {
    /// The flow's packets that reached the host but not the worker.
    pub dropped: u64,
    pub queues: Option<Vec<QueueCount>>,
    pub basis: ClockBasis,
    /// The worker's time spent reading and measuring packets.
    pub busy_ns: i64,
    /// What became of each sub-flow's packets.
    pub subflows: Vec<PacketCounts>,
    pub port: PortEvidence,
    /// Packets that were to be verified, and of which only the heads were seen.
    #[serde(default)]
    pub unverified: u64,
    /// When the receiver stopped waiting, if it never had the sender's totals.
    pub gave_up: Option<Stamp>,
}

impl Drained {
    pub fn new(dropped: u64, basis: ClockBasis) -> Self {
        let port = PortEvidence::default();
        Self { dropped, queues: None, basis, busy_ns: 0, subflows: Vec::new(), port, unverified: 0, gave_up: None }
    }
}

/// Every packet that was sent is in one of these counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PacketCounts {
    pub received: u64,
    pub corrupt: u64,
    pub lost: u64,
}

impl PacketCounts {
    pub fn add(&mut self, counts: &Counts) {
        self.received = self.received.saturating_add(counts.received);
        self.corrupt = self.corrupt.saturating_add(counts.corrupt);
        self.lost = self.lost.saturating_add(counts.lost);
    }

    pub fn total(&self) -> u64 {
        self.received.saturating_add(self.corrupt).saturating_add(self.lost)
    }
}

/// What the hosts' own counters say about the flows that went one way.
#[derive(Clone, Copy, Debug, Default)]
pub struct DirectionCounters {
    pub shared: SharedDrops,
    pub sender: Usage,
    pub receiver: Usage,
    /// A host's link went down at a time that isn't known, so it may have lost any of the packets.
    pub lost_link: bool,
}
