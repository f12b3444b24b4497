//! A port's settings and abilities.

use wirepace_core::host::{self, Coalescing, Interrupt, Pause, UpTo};
use wirepace_core::units::parse_cpus;
use wirepace_datapath::Nic;
use wirepace_sys::firewall::{self, Traffic};
use wirepace_sys::link::Link;
use wirepace_sys::{cpu, ethtool};

use super::{pci, wire};

/// A chain that can drop the port's UDP packets of either IP version, if the ruleset can be read.
fn dropping_chain(interface: &Link, is_outgoing: bool) -> Option<String> {
    let of_version = |is_ipv6| firewall::dropping_chain(Traffic { interface, is_outgoing, is_ipv6 }).ok()?;
    [false, true].into_iter().find_map(of_version).map(|(table, chain)| format!("{table} {chain}"))
}

pub fn of(nic: &Nic) -> host::Nic {
    let (name, driver, locality) = (&nic.port.name, nic.driver.as_ref(), nic.locality());
    let cpus = |text: Option<String>| parse_cpus(&text?).ok();
    let (rx_queues, tx_queues) = ethtool::queues(name).unzip();
    let rings = ethtool::rings(name).unwrap_or_default().map(|(now, max)| (max > 0).then_some(UpTo { now, max }));
    let xdp = nic.xdp_abilities();
    let mut interrupts: Vec<_> = locality
        .interrupts
        .iter()
        .filter_map(|&number| Some(Interrupt { number, cpus: cpus(cpu::interrupt_cpus(number))? }))
        .collect();
    interrupts.sort_by_key(|interrupt| interrupt.number);

    let mut unread = Vec::new();
    let pci = driver.map(|driver| pci::chain(&driver.bus_address, &mut unread)).unwrap_or_default();
    if xdp.is_none() {
        unread.push("XDP abilities: the kernel reports them only from Linux 6.3 on".into());
    }
    host::Nic {
        name: name.clone(),
        is_virtual: nic.is_virtual(),
        driver: driver.map(|driver| driver.name.clone()),
        firmware: driver.map(|driver| driver.firmware.clone()).filter(|firmware| !firmware.is_empty()),
        carrier: nic.port.carrier,
        speed_bps: nic.speed_bps(),
        mtu: nic.port.mtu,
        rx_queues,
        tx_queues,
        rx_ring: rings[0],
        tx_ring: rings[1],
        coalescing: ethtool::moderation(name)
            .map(|moderation| Coalescing { rx_us: moderation.microseconds, adaptive: moderation.adaptive }),
        pause: ethtool::pause(name).map(|(rx, tx)| Pause { rx, tx }),
        offloads: ethtool::active_features(name),
        xdp,
        xdp_program: nic.port.xdp_program,
        stamps_every_packet: ethtool::stamping_clock(name).is_some(),
        near_cpus: cpus(locality.near_cpus),
        interrupts,
        pci,
        input_firewall: dropping_chain(&nic.port, false),
        output_firewall: dropping_chain(&nic.port, true),
        light: wire::light(&nic.port),
        unread,
    }
}
