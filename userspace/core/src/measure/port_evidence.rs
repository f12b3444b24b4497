//! What the receiving port shows of where a flow's packets were lost.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::link_history::LinkLoss;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PortEvidence {
    /// Whether the flow's packets were counted at the port, before any firewall.
    pub is_counted: bool,
    /// Packets that were counted there, and were neither delivered nor dropped by a full socket.
    pub discarded: u64,
    pub link: LinkLoss,
    /// Another XDP program is attached to the port, and sees each packet before it is counted.
    pub has_other_xdp_program: bool,
}

impl PortEvidence {
    /// The evidence for two sub-flows, or for the two legs of a round trip.
    #[must_use]
    pub fn merge(mut self, other: Self) -> Self {
        self.is_counted &= other.is_counted;
        self.discarded = self.discarded.saturating_add(other.discarded);
        self.link.add(other.link);
        self.has_other_xdp_program |= other.has_other_xdp_program;
        self
    }
}
