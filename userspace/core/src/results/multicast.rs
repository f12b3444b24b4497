//! What was sent to a multicast group. Nothing is known of what arrived, so the trial has no flow's ledger.

use std::net::SocketAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::accumulator::{Ends, FlowAccumulator};
use super::blame::sender_drops;
use super::result::{SenderResult, TrialResult};
use super::trial::TrialAccumulator;
use super::verdict::Ending;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct GroupSummary {
    pub group: SocketAddr,
    pub ttl: Option<u8>,
    pub sender: SenderResult,
    /// Of the sender's packets, those that its own host dropped.
    pub dropped: u64,
}

impl GroupSummary {
    pub fn of(group: SocketAddr, mut flow: FlowAccumulator, ending: Ending) -> (Self, TrialResult) {
        flow.ends = Ends::Sender;
        let (dropped, ttl) = (sender_drops(&flow), flow.spec.settings.ttl);
        let mut trial = TrialAccumulator::new(vec![flow], ending).result();
        (Self { group, ttl, sender: trial.flows.remove(0).sender, dropped }, trial)
    }
}
