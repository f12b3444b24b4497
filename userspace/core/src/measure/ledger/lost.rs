//! How many of a flow's packets each place lost, by the hosts' counters.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::measure::event::Place;

/// The places that a host's counters show. Counters that all traffic shares are `Unattributed`.
pub const HOST_PLACES: [Place; 4] = [Place::Sender, Place::Nic, Place::Receiver, Place::Unattributed];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Lost {
    pub total: u64,
    pub sender: u64,
    pub nic: u64,
    pub receiver: u64,
    /// A host or the tester could have caused these, but that can't be proved.
    pub unattributed: u64,
    /// These left the sender's port and never reached the receiver's.
    pub path: u64,
}

impl Lost {
    pub fn add(&mut self, more: &Self) {
        for (sum, more) in [
            (&mut self.total, more.total),
            (&mut self.sender, more.sender),
            (&mut self.nic, more.nic),
            (&mut self.receiver, more.receiver),
            (&mut self.unattributed, more.unattributed),
            (&mut self.path, more.path),
        ] {
            *sum = sum.saturating_add(more);
        }
    }

    /// Moves up to so many of the path's packets to `unattributed`, and returns how many.
    pub fn doubt(&mut self, packets: u64) -> u64 {
        let moved = packets.min(self.path);
        self.path -= moved;
        self.unattributed += moved;
        moved
    }

    pub fn at(&self, place: Place) -> u64 {
        match place {
            Place::Sender => self.sender,
            Place::Path => self.path,
            Place::Nic => self.nic,
            Place::Receiver => self.receiver,
            Place::Unattributed => self.unattributed,
            Place::ReturnPath | Place::Coordinator => 0,
        }
    }

    /// All that is not proven to be the path's.
    pub fn off_path(&self) -> u64 {
        self.total.saturating_sub(self.path)
    }

    /// The ledger of the other losses, once so many packets that are in doubt have been set aside.
    pub(super) fn without(self, doubted: u64) -> Self {
        let unattributed = self.unattributed.saturating_sub(doubted);
        let path = self.path.saturating_sub(doubted.saturating_sub(self.unattributed));
        let total = self.total.saturating_sub(self.unattributed - unattributed).saturating_sub(self.path - path);
        Self { total, unattributed, path, ..self }
    }

    /// Loss that no counter can attribute.
    pub fn somewhere(total: u64) -> Self {
        Self { total, unattributed: total, ..Self::default() }
    }
}

/// One flow's loss, and the drops known to be its own.
#[derive(Clone, Copy, Debug, Default)]
pub struct OwnDrops {
    pub lost: u64,
    pub sender: u64,
    pub receiver: u64,
}

/// Drops on counters that all traffic in one direction shares.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SharedDrops {
    /// Of the trial's own packets, by a receiver that counts its flows together.
    pub receiver: u64,
    /// By the receiving NIC, for want of buffers.
    pub nic: u64,
    /// Whether the trial's flows were nearly all that the NIC received.
    pub nic_was_ours: bool,
    /// By either host's stack or queueing discipline.
    pub hosts: u64,
}

/// The ledgers of the flows that went one way.
pub fn attribute(flows: &[OwnDrops], shared: SharedDrops) -> Vec<Lost> {
    let mut ledgers: Vec<Lost> = flows
        .iter()
        .map(|flow| {
            // A dropped duplicate is on a drop counter, yet no loss.
            let sender = flow.sender.min(flow.lost);
            let receiver = flow.receiver.min(flow.lost - sender);
            Lost { total: flow.lost, sender, receiver, path: flow.lost - sender - receiver, ..Lost::default() }
        })
        .collect();

    share_out(&mut ledgers, shared.receiver, true, |lost| &mut lost.receiver);
    share_out(&mut ledgers, shared.nic, shared.nic_was_ours, |lost| &mut lost.nic);
    share_out(&mut ledgers, shared.hosts, false, |lost| &mut lost.unattributed);
    ledgers
}

/// Takes a shared counter's drops from what is left for the path. They are booked to `part` if they were certainly
/// those flows' packets, and can be shared among the flows in only one way.
fn share_out(ledgers: &mut [Lost], drops: u64, were_ours: bool, part: fn(&mut Lost) -> &mut u64) {
    let unexplained = ledgers.iter().fold(0, |sum: u64, lost| sum.saturating_add(lost.path));
    let losers = ledgers.iter().filter(|lost| lost.path > 0).count();
    let is_certain = were_ours && (losers == 1 || unexplained <= drops);
    for lost in ledgers {
        let moved = lost.doubt(drops);
        if is_certain {
            lost.unattributed -= moved;
            *part(lost) += moved;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parts(flows: &[(u64, u64, u64)], nic: u64, nic_was_ours: bool, hosts: u64) -> Vec<[u64; 5]> {
        let flows: Vec<_> = flows.iter().map(|&(lost, sender, receiver)| OwnDrops { lost, sender, receiver }).collect();
        let ledgers = attribute(&flows, SharedDrops { receiver: 0, nic, nic_was_ours, hosts });
        ledgers.iter().map(|lost| [lost.sender, lost.nic, lost.receiver, lost.unattributed, lost.path]).collect()
    }

    #[test]
    fn the_path_gets_only_what_no_counter_explains() {
        assert_eq!(parts(&[(100, 10, 20)], 30, true, 15), [[10, 30, 20, 15, 25]]);
    }

    #[test]
    fn counters_never_book_more_than_was_lost() {
        assert_eq!(parts(&[(5, 0, 9), (0, 0, 0)], 50, true, 50), [[0, 0, 5, 0, 0], [0; 5]]);
    }

    #[test]
    fn a_busy_nic_pins_nothing_on_the_flow() {
        assert_eq!(parts(&[(100, 0, 0)], 30, false, 0), [[0, 0, 0, 30, 70]]);
    }

    #[test]
    fn flows_share_a_nic_counter_only_if_it_covers_them_all() {
        assert_eq!(parts(&[(10, 0, 0), (20, 0, 0)], 30, true, 0), [[0, 10, 0, 0, 0], [0, 20, 0, 0, 0]]);
        assert_eq!(parts(&[(10, 0, 0), (20, 0, 0)], 15, true, 0), [[0, 0, 0, 10, 0], [0, 0, 0, 15, 5]]);
    }
}
