//! Whose drops a port's counters show. It reads nothing itself, so a model's counters serve as well as a card's.

use wirepace_core::measure::ledger::SharedDrops;
use wirepace_core::results::result::QueueCount;
use wirepace_sys::link::LinkCounters;

use super::driver_drops::{NicDrops, counter_lag_ns};

/// A flow's or a stream's packets that reached the host but not the worker.
#[derive(Clone, Debug, Default)]
pub struct Missed {
    /// The XDP program counted them, and then a socket or a ring buffer had no room.
    pub after_xdp: u64,
    pub at_socket: u64,
    /// A count at the port shows that these reached it, and neither a worker nor a socket's drop counter had them.
    pub discarded: u64,
    /// Whether every packet that reached the port was counted there.
    pub is_counted: bool,
    pub is_ipv6: bool,
    pub has_other_xdp_program: bool,
    /// The most packets that one of the socket's drops can stand for, where GRO merges them.
    pub most_merged: u64,
    /// Each queue's packets, as the XDP program counted them.
    pub queues: Option<Vec<QueueCount>>,
    /// In zero-copy mode, how often the driver found the fill ring of the flow's queue empty.
    pub empty_refills: Option<u64>,
    /// All that the flow lost, wherever that was. `None` if it isn't known.
    pub lost: Option<u64>,
}

impl Missed {
    /// Takes the XDP program's count for each queue, of which the worker saw `delivered`.
    pub(crate) fn count_xdp(&mut self, by_queue: &[u64], delivered: u64) {
        self.is_counted = true;
        self.after_xdp = by_queue.iter().sum::<u64>().saturating_sub(delivered);
        let used = (0..).zip(by_queue).filter(|(_, packets)| **packets > 0);
        self.queues = Some(used.map(|(queue, &packets)| QueueCount { queue, packets }).collect());
    }
}

/// A port's receive counters at one time.
#[derive(Clone, Copy, Debug, Default)]
pub struct PortCounters {
    pub link: LinkCounters,
    pub nic: NicDrops,
    /// UDP's and IPv4's, for the whole host.
    pub bad_checksums: Option<u64>,
}

pub(super) fn rise(before: Option<u64>, after: Option<u64>) -> u64 {
    after.zip(before).map_or(0, |(after, before)| after.saturating_sub(before))
}

/// The receive counters that all traffic on a port shares, from a start, less what flows have claimed as their own.
#[derive(Default)]
pub struct Attribution {
    driver: String,
    before: PortCounters,
    reached_host: u64,
    after_xdp: u64,
    bad_checksums: u64,
    /// Loss that the host may have caused, though no counter shows it.
    uncounted: u64,
    /// The NIC's drops that are booked to workers, which had left it no buffers.
    starved: u64,
    has_unexplained_loss: bool,
    /// The loss that no flow's own counts explain, as far as it is known.
    unexplained: u64,
}

impl Attribution {
    pub fn new(driver: &str, before: PortCounters) -> Self {
        Self { driver: driver.into(), before, ..Self::default() }
    }

    fn no_buffer(&self, after: &PortCounters) -> Option<u64> {
        let (before, after) = self.before.nic.no_buffer.zip(after.nic.no_buffer)?;
        // mlx5's `rx_out_of_buffer` has 32 bits.
        let wraps = self.driver == "mlx5_core";
        Some(if wraps { (after.wrapping_sub(before) as u32).into() } else { after.saturating_sub(before) })
    }

    /// Books a received flow that has ended. Returns how many of its packets this host is known to have dropped.
    pub fn add_received(&mut self, delivered: u64, missed: &Missed, after: &PortCounters) -> u64 {
        let in_stack = missed.at_socket + missed.discarded;
        // The stack also drops packets with bad checksums, and those are not the host's doing.
        let doubtful = rise(self.before.bad_checksums, after.bad_checksums).min(in_stack);
        self.bad_checksums = self.bad_checksums.max(doubtful);
        if !missed.is_counted {
            // A socket counts a drop once, though GRO may have merged several packets into it.
            self.uncounted += missed.at_socket * missed.most_merged.saturating_sub(1);
        }
        self.reached_host += delivered + missed.after_xdp + in_stack;
        self.after_xdp += missed.after_xdp;
        let own = missed.after_xdp + in_stack - doubtful;
        let unexplained = missed.lost.map(|lost| lost.saturating_sub(own));
        self.has_unexplained_loss |= unexplained != Some(0);
        self.unexplained += unexplained.unwrap_or(0);
        own + self.claim_starved(missed, unexplained.unwrap_or(0), after)
    }

    /// A zero-copy queue gets its buffers from the worker, so a slow worker's loss is on the NIC's counters.
    fn claim_starved(&mut self, missed: &Missed, unexplained: u64, after: &PortCounters) -> u64 {
        let failed_refills = rise(self.before.nic.failed_refills, after.nic.failed_refills);
        if missed.empty_refills.is_none_or(|empty| empty + failed_refills == 0) {
            return 0;
        }
        let Some(no_buffer) = self.no_buffer(after).filter(|drops| *drops > 0) else {
            // An emulated or virtual NIC drops without counting.
            self.uncounted += unexplained;
            return 0;
        };
        let claimed = no_buffer.saturating_sub(self.starved).min(unexplained);
        self.starved += claimed;
        claimed
    }

    /// How long after the last packet the counters must be read. With no loss to explain, there is nothing to wait for.
    pub fn lag_ns(&self) -> i64 {
        if self.has_unexplained_loss { counter_lag_ns(&self.driver) } else { 0 }
    }

    /// The drops that no flow has claimed. Call it when every received flow has been added.
    pub fn shared(&self, after: &PortCounters) -> SharedDrops {
        let before = &self.before;
        let of_link = |counter: fn(&LinkCounters) -> u64| counter(&after.link).saturating_sub(counter(&before.link));
        let of_nic = |counter: fn(&NicDrops) -> Option<u64>| rise(counter(&before.nic), counter(&after.nic));
        // The link's count of missed packets repeats the driver's, and may be older.
        let no_buffer = self.no_buffer(after).unwrap_or_else(|| of_link(|link| link.receive_missed));
        let mut nic = no_buffer + of_nic(|nic| nic.port);
        // Many drivers count a packet that found no room after the XDP program among their own drops.
        let after_xdp = self.after_xdp.max(of_nic(|nic| nic.xdp_drops));
        let mut dropped = of_link(|link| link.receive_dropped).saturating_sub(after_xdp);
        // Not every kernel repeats these, and one that does can't have counted fewer.
        dropped = dropped.checked_sub(of_nic(|nic| nic.repeated)).unwrap_or(dropped);
        // Older mlx5 counts packets that found no buffer as dropped, and has none as missed: `mlx5e_get_stats`.
        if self.driver == "mlx5_core" && of_link(|link| link.receive_missed) == 0 {
            dropped = dropped.checked_sub(no_buffer).unwrap_or(dropped);
        }
        // The rest of ena's `rx_dropped` is the device's own count: `ena_get_stats64`.
        if self.driver == "ena" && after.nic.xdp_drops.is_some() {
            nic += std::mem::take(&mut dropped);
        }
        // Some drivers count what they missed among what they received.
        let others = of_link(|link| link.received).saturating_sub(self.reached_host + nic);
        // A switch that is paused drops what this host was too slow for, and no counter here says how much.
        let pause_frames = of_nic(|nic| nic.pause_frames);
        let paused = if pause_frames > 0 { self.unexplained.max(pause_frames) } else { 0 };
        SharedDrops {
            receiver: 0,
            nic: nic.saturating_sub(self.starved),
            nic_was_ours: others <= self.reached_host / 10,
            hosts: dropped + of_nic(|nic| nic.doubtful) + self.bad_checksums + self.uncounted + paused,
        }
    }
}
