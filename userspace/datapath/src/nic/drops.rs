//! What a port's and a host's drop counters did while flows ran.

use wirepace_core::findings::{Error, Warning};
use wirepace_core::measure::ledger::SharedDrops;
use wirepace_core::time::Mono;
use wirepace_core::{Failure, Result};
use wirepace_sys::link::Link;
use wirepace_sys::{counters, ethtool};

use super::attribution::{Attribution, Missed, PortCounters, rise};
use super::driver_drops::NicDrops;
use super::interface::Nic;
use crate::clock::now;
use crate::support::duration;

#[derive(Clone, Debug)]
struct Sample {
    port: Link,
    qdisc: Option<u32>,
    filters: Option<u32>,
    /// By IPv4, and by IPv6.
    undelivered: [Option<u64>; 2],
    nic: NicDrops,
    bad_checksums: Option<u64>,
}

impl Sample {
    fn take(nic: &Nic, hardware: &[Nic]) -> Result<Self> {
        // Asking for the statistics comes first, because that is what makes some drivers read their registers.
        let of_port =
            |nic: &Nic| NicDrops::among(nic.driver_name(), &ethtool::statistics(&nic.port.name).unwrap_or_default());
        let drops = hardware.iter().map(of_port).fold(NicDrops::default(), NicDrops::plus);
        let gone = |_| Failure::of(Error::InterfaceGone { interface: nic.port.name.clone() });
        let port = Link::by_index(nic.port.index).map_err(gone)?;
        Ok(Self {
            qdisc: port.qdisc_drops().ok(),
            filters: port.filter_drops().ok(),
            undelivered: [false, true].map(counters::undelivered),
            port,
            nic: drops,
            bad_checksums: counters::damaged(),
        })
    }

    fn counters(&self) -> PortCounters {
        PortCounters { link: self.port.counters, nic: self.nic, bad_checksums: self.bad_checksums }
    }
}

fn wrapping_rise(before: Option<u32>, after: Option<u32>) -> u64 {
    after.zip(before).map_or(0, |(after, before)| after.wrapping_sub(before)).into()
}

/// The received flows that weren't counted at the port, so that only the host's counters can show their discards.
#[derive(Clone, Copy, Default)]
struct Uncounted {
    is_ipv6: bool,
    /// The most packets that one of those drops can stand for.
    most_merged: u64,
    /// The discards that are on flows' own ledgers all the same.
    known: u64,
}

/// The counters that all traffic on a port shares, from a start, less what flows have claimed as their own.
pub struct DropCounters {
    nic: Nic,
    /// The ports whose drivers count its drops.
    hardware: Vec<Nic>,
    before: Sample,
    attribution: Attribution,
    uncounted: Option<Uncounted>,
    /// When the last received flow was added.
    ended: Mono,
}

impl DropCounters {
    pub fn start(nic: &Nic) -> Result<Self> {
        let hardware = nic.hardware();
        let before = Sample::take(nic, &hardware)?;
        let attribution = Attribution::new(hardware.first().unwrap_or(nic).driver_name(), before.counters());
        Ok(Self { nic: nic.clone(), hardware, before, attribution, uncounted: None, ended: now() })
    }

    fn sample(&self) -> Result<Sample> {
        Sample::take(&self.nic, &self.hardware)
    }

    pub fn nic(&self) -> &Nic {
        &self.nic
    }

    /// Books a received flow that has ended. Returns how many of its packets this host is known to have dropped.
    pub fn add_received(&mut self, delivered: u64, missed: &Missed) -> u64 {
        self.ended = now();
        if !missed.is_counted {
            let uncounted = self.uncounted.get_or_insert_default();
            uncounted.is_ipv6 = missed.is_ipv6;
            uncounted.most_merged = uncounted.most_merged.max(missed.most_merged);
            uncounted.known += missed.discarded;
        }
        // Only a zero-copy flow claims any of the NIC's drops. If the port has gone, `receiving` says so.
        let sample = missed.empty_refills.and_then(|_| self.sample().ok());
        let of_host = || PortCounters { bad_checksums: counters::damaged(), ..PortCounters::default() };
        self.attribution.add_received(delivered, missed, &sample.map_or_else(of_host, |sample| sample.counters()))
    }

    /// A warning, if the link went down or its MTU changed.
    pub fn link_change(&self) -> Result<Option<Warning>> {
        let (before, after) = (&self.before.port, self.sample()?.port);
        let interface = before.name.clone();
        if after.carrier_changes != before.carrier_changes || !after.up {
            return Ok(Some(Warning::LinkWentDown { interface }));
        }
        Ok((after.mtu != before.mtu).then_some(Warning::MtuChanged { interface }))
    }

    /// The drops on the way out. `known` drops are already on their flows' own ledgers.
    pub fn sending(&self, known: u64) -> Result<SharedDrops> {
        let (before, after) = (&self.before, self.sample()?);
        let qdisc = wrapping_rise(before.qdisc, after.qdisc);
        let device = after.port.counters.send_dropped.saturating_sub(before.port.counters.send_dropped);
        let doubtful = rise(before.nic.doubtful, after.nic.doubtful);
        let hosts = (device + qdisc).saturating_sub(known) + doubtful;
        Ok(SharedDrops { hosts, ..SharedDrops::default() })
    }

    /// The drops on the way in so far, before any flow has claimed its own.
    pub fn receiving_so_far(&self) -> Result<SharedDrops> {
        Ok(self.attribution.shared(&self.sample()?.counters()))
    }

    /// The drops on the way in. Call it when every received flow has been added. It waits for counters that lag.
    pub fn receiving(&self) -> Result<SharedDrops> {
        let wait_ns = self.ended + self.attribution.lag_ns() - now();
        std::thread::sleep(duration(wait_ns.max(0)));
        let (before, after) = (&self.before, self.sample()?);
        let mut shared = self.attribution.shared(&after.counters());
        if let Some(Uncounted { is_ipv6, most_merged, known }) = self.uncounted {
            let version = usize::from(is_ipv6);
            let by_ip = rise(before.undelivered[version], after.undelivered[version]);
            let discards = by_ip + wrapping_rise(before.filters, after.filters);
            shared.hosts += (discards * most_merged.max(1)).saturating_sub(known);
        }
        Ok(shared)
    }
}
