//! What a port's and a host's drop counters did while flows ran.

use wirepace_core::findings::{Error, Warning};
use wirepace_core::measure::ledger::SharedDrops;
use wirepace_core::results::result::QueueCount;
use wirepace_core::{Failure, Result};
use wirepace_sys::link::Link;
use wirepace_sys::{counters, ethtool};

use super::driver_drops::NicDrops;
use super::interface::Nic;

/// A flow's or a stream's packets that reached the host but not the worker.
#[derive(Clone, Debug, Default)]
pub struct Missed {
    /// The XDP program counted them, and then a socket or a ring buffer had no room.
    pub after_xdp: u64,
    pub at_socket: u64,
    /// The most packets that one of the socket's drops can stand for, where GRO merges them.
    pub most_merged: u64,
    /// Each queue's packets, as the XDP program counted them.
    pub queues: Option<Vec<QueueCount>>,
}

impl Missed {
    /// Takes the XDP program's count for each queue, of which the worker saw `delivered`.
    pub(crate) fn count_xdp(&mut self, by_queue: &[u64], delivered: u64) {
        self.after_xdp = by_queue.iter().sum::<u64>().saturating_sub(delivered);
        let used = (0..).zip(by_queue).filter(|(_, packets)| **packets > 0);
        self.queues = Some(used.map(|(queue, &packets)| QueueCount { queue, packets }).collect());
    }
}

#[derive(Clone, Debug)]
struct Sample {
    port: Link,
    qdisc: Option<u32>,
    nic: NicDrops,
    bad_checksums: Option<u64>,
}

impl Sample {
    fn take(nic: &Nic) -> Result<Self> {
        // Asking for the statistics comes first, because that is what makes some drivers read their registers.
        let statistics = ethtool::statistics(&nic.port.name).unwrap_or_default();
        let gone = |_| Failure::of(Error::InterfaceGone { interface: nic.port.name.clone() });
        let port = Link::by_index(nic.port.index).map_err(gone)?;
        Ok(Self {
            qdisc: port.qdisc_drops().ok(),
            port,
            nic: NicDrops::among(nic.driver_name(), &statistics),
            bad_checksums: bad_checksums(),
        })
    }
}

fn bad_checksums() -> Option<u64> {
    counters::udp()?.get("InCsumErrors").copied()
}

fn rise(before: Option<u64>, after: Option<u64>) -> u64 {
    after.zip(before).map_or(0, |(after, before)| after.saturating_sub(before))
}

/// The counters that all traffic on a port shares, from a start, less what flows have claimed as their own.
pub struct DropCounters {
    nic: Nic,
    before: Sample,
    reached_host: u64,
    after_xdp: u64,
    bad_checksums: u64,
    /// The most packets that sockets' drops can hide, where each is counted once but may be several merged.
    maybe_merged: u64,
}

impl DropCounters {
    pub fn start(nic: &Nic) -> Result<Self> {
        let before = Sample::take(nic)?;
        Ok(Self { nic: nic.clone(), before, reached_host: 0, after_xdp: 0, bad_checksums: 0, maybe_merged: 0 })
    }

    pub fn nic(&self) -> &Nic {
        &self.nic
    }

    /// Books a received flow that has ended. Returns how many of its packets this host is known to have dropped.
    pub fn add_received(&mut self, delivered: u64, missed: &Missed) -> u64 {
        // A socket counts datagrams with bad checksums among its drops, and those are not the host's doing.
        let doubtful = rise(self.before.bad_checksums, bad_checksums()).min(missed.at_socket);
        self.bad_checksums = self.bad_checksums.max(doubtful);
        self.maybe_merged += missed.at_socket * missed.most_merged.saturating_sub(1);
        self.reached_host += delivered + missed.after_xdp + missed.at_socket;
        self.after_xdp += missed.after_xdp;
        missed.after_xdp + missed.at_socket - doubtful
    }

    /// A warning, if the link went down or its MTU changed.
    pub fn link_change(&self) -> Result<Option<Warning>> {
        let (before, after) = (&self.before.port, Sample::take(&self.nic)?.port);
        let interface = before.name.clone();
        if after.carrier_changes != before.carrier_changes || !after.up {
            return Ok(Some(Warning::LinkWentDown { interface }));
        }
        Ok((after.mtu != before.mtu).then_some(Warning::MtuChanged { interface }))
    }

    /// The drops on the way out. `known` drops are already on their flows' own ledgers.
    pub fn sending(&self, known: u64) -> Result<SharedDrops> {
        let (before, after) = (&self.before, Sample::take(&self.nic)?);
        let qdisc = after.qdisc.zip(before.qdisc).map_or(0, |(after, before)| after.wrapping_sub(before));
        let device = after.port.counters.send_dropped.saturating_sub(before.port.counters.send_dropped);
        let doubtful = rise(before.nic.doubtful, after.nic.doubtful);
        let hosts = (device + u64::from(qdisc)).saturating_sub(known) + doubtful;
        Ok(SharedDrops { hosts, ..SharedDrops::default() })
    }

    /// The drops on the way in. Call it when every received flow has been added.
    pub fn receiving(&self) -> Result<SharedDrops> {
        let (before, after) = (&self.before, Sample::take(&self.nic)?);
        let (earlier, later) = (before.port.counters, after.port.counters);
        let missed = later.receive_missed.saturating_sub(earlier.receive_missed);
        let nic = rise(before.nic.certain, after.nic.certain).max(missed);
        // Many drivers count a packet that found no room after the XDP program among their own drops.
        let dropped = later.receive_dropped.saturating_sub(earlier.receive_dropped).saturating_sub(self.after_xdp);
        // Some drivers count what they missed among what they received.
        let others = later.received.saturating_sub(earlier.received).saturating_sub(self.reached_host + nic);
        let hosts = dropped + rise(before.nic.doubtful, after.nic.doubtful) + self.bad_checksums + self.maybe_merged;
        Ok(SharedDrops { nic, nic_was_ours: others <= self.reached_host / 10, hosts })
    }
}
