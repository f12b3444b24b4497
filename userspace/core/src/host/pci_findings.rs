//! What is wrong with a device's place on its bus.

use super::finding::Severity::{Limit, Note, Warning};
use super::finding::{Finding, finding};
use super::pci::{Device, Pcie, Role};
use super::pci_title;
use super::pcie_model::{Slot, tlp_bps};
use crate::show;

/// Findings are priced at the size at which a slot does best.
const JUMBO: u32 = 9018;
/// The MPS and MRRS that a card's maker can count on.
const USUAL_SLOT: (u32, u32) = (256, 512);
/// A card's own best link carries at least this share of its port's speed.
const NEARLY_LINE_RATE: f64 = 0.9;

pub fn link_name(speed_gts: Option<f64>, width: Option<u32>) -> String {
    let (speed, width) =
        (speed_gts.map_or("?".into(), |speed| speed.to_string()), width.map_or("?".into(), |width| width.to_string()));
    format!("{speed} GT/s x{width}")
}

fn one_way_bps(slot: Slot) -> f64 {
    let ceiling = slot.ceiling(JUMBO);
    ceiling.send_wire_bps.min(ceiling.receive_wire_bps)
}

/// What a link allows now, and would allow at this speed, width and payload size.
fn gain(pcie: &Pcie, speed_gts: f64, width: u32, mps: Option<u32>) -> String {
    let rate = |tlp_bps: Option<f64>, mps: Option<u32>| {
        Some(show::bps(one_way_bps(Slot { tlp_bps: tlp_bps?, mps: mps?, mrrs: pcie.mrrs? })))
    };
    match rate(pcie.tlp_bps, pcie.mps).zip(rate(mps.and_then(|mps| tlp_bps(speed_gts, width, mps)), mps)) {
        Some((now, then)) => format!("It carries at most {now} of jumbo frames, and could carry {then}."),
        None => "It carries less than it could.".into(),
    }
}

fn of_link(device: &Device, pcie: &Pcie, above: Option<&Pcie>) -> Option<Vec<Finding>> {
    let (address, mut all) = (&device.address, Vec::new());
    let (speed, width, own_speed, own_width) = (pcie.speed_gts?, pcie.width?, pcie.max_speed_gts?, pcie.max_width?);
    let best_speed = above.and_then(|above| above.max_speed_gts).map_or(own_speed, |theirs| theirs.min(own_speed));
    let best_width = above.and_then(|above| above.max_width).map_or(own_width, |theirs| theirs.min(own_width));
    let [now, best, own] = [(speed, width), (best_speed, best_width), (own_speed, own_width)]
        .map(|(speed, width)| link_name(Some(speed), Some(width)));
    if speed < best_speed || width < best_width {
        let evidence = format!(
            "Its link trained at {now}, and {} can do {best}.",
            if above.is_some() { "both ends" } else { "it" }
        );
        let fix = format!(
            "reseat the card, check the slot's lanes and speed in the firmware, and see `sudo lspci -vv -s {address}`"
        );
        all.push(finding(
            Warning,
            "link-downgraded",
            address,
            evidence,
            gain(pcie, best_speed, best_width, pcie.mps),
            fix,
        ));
    } else if speed < own_speed || width < own_width {
        let evidence = format!("Its slot allows {best}, and it can do {own}.");
        all.push(finding(
            Warning,
            "slow-slot",
            address,
            evidence,
            gain(pcie, own_speed, own_width, pcie.mps),
            "move the card to a faster slot; `sudo dmidecode -t slot` lists them",
        ));
    }
    // Only root can read these, and what anyone can read still stands.
    let Some((mps, own_mps)) = pcie.mps.zip(pcie.max_mps) else { return Some(all) };
    let best_mps = above.and_then(|above| above.max_mps).map_or(own_mps, |theirs| theirs.min(own_mps)).min(256);
    if mps < best_mps {
        let evidence = format!(
            "Its MPS is {mps}, and {} can take at least {best_mps}.",
            if above.is_some() { "both ends" } else { "it" }
        );
        all.push(finding(
            Warning,
            "small-mps",
            address,
            evidence,
            gain(pcie, speed, width, Some(best_mps)),
            "boot with pci=pcie_bus_perf, or raise the payload size in the firmware",
        ));
    }
    Some(all)
}

/// `above` is the bridge that it is behind, if that is known.
pub fn of_device(device: &Device, above: Option<&Device>) -> Vec<Finding> {
    let (address, mut all) = (&device.address, Vec::new());
    let mut add = |severity, kind, evidence, cost: &str, fix: String| {
        all.push(finding(severity, kind, address, evidence, cost, fix))
    };
    let counts = device
        .aer_counts
        .iter()
        .flatten()
        .filter(|(_, count)| **count > 0)
        .map(|(kind, count)| format!("{count} {kind}"));
    let errors: Vec<_> = counts.chain(device.aer_flags.iter().flatten().cloned()).collect();
    if !errors.is_empty() {
        let cost = "Each error is a replay, and many of them slow the link or make it retrain.";
        add(
            Warning,
            "link-errors",
            format!("It has logged errors: {}.", errors.join(", ")),
            cost,
            "reseat the card or its riser, and watch `sudo dmesg | grep AER`".into(),
        );
    }
    if let Some(pcix) = device.pcix.filter(|pcix| pcix.mmrbc < pcix.max_mmrbc) {
        let cost =
            "Short read bursts waste the bus: 10GbE cards have sent 2.9 Gbit/s at 512 bytes, and over 5.4 at 4096.";
        let fix = format!("sudo setpci -s {address} CAP_PCIX+2.w={:x}:c", (pcix.max_mmrbc / 512).ilog2() << 2);
        add(
            Warning,
            "small-mmrbc",
            format!("Its mmrbc is {}, of a possible {}.", pcix.mmrbc, pcix.max_mmrbc),
            cost,
            fix,
        );
    }
    if device.iommu.as_deref() == Some("DMA") && device.is_network {
        let cost = "Each unmapping flushes the IOMMU, which costs the kernel's receive path CPU time for each packet.";
        add(
            Note,
            "strict-iommu",
            "The IOMMU translates its DMA strictly.".into(),
            cost,
            "boot with iommu.strict=0, or iommu=pt if isolation isn't needed".into(),
        );
    }
    let Some(pcie) =
        device.pcie.as_ref().filter(|pcie| pcie.role != Some(Role::Upper) && pcie.role != Some(Role::Integrated))
    else {
        return all;
    };
    // An excerpt may not show that a bridge is a slot, whose link rightly runs no faster than the card in it.
    if pcie.role.is_none() && device.name.as_deref().is_some_and(pci_title::is_bridge) {
        return all;
    }
    if let Some(states) = pcie.aspm.as_ref().filter(|states| !states.is_empty()) {
        let cost = "Waking the link after an idle moment takes microseconds, which adds jitter and can overflow the NIC's buffer.";
        add(
            Warning,
            "aspm",
            format!("ASPM {} is enabled.", states.join(" and ")),
            cost,
            "echo performance | sudo tee /sys/module/pcie_aspm/parameters/policy".into(),
        );
    }
    if let Some(mrrs) = pcie.mrrs.filter(|mrrs| *mrrs < 512 && device.is_network) {
        let cost = format!("Sending takes {} times the read requests that it would at 512.", 512 / mrrs.max(1));
        add(
            Warning,
            "small-mrrs",
            format!("Its MRRS is {mrrs}."),
            &cost,
            format!("sudo setpci -s {address} CAP_EXP+8.w=2000:7000"),
        );
    }
    all.extend(of_link(device, pcie, above.and_then(|above| above.pcie.as_ref())).into_iter().flatten());
    all
}

/// The speed to hold a dump's NIC to, where the user says that the ports run at `line_bps`. It is lower if the NIC's
/// name says so, and `None` if even the NIC's own best link is too slow for such a port.
pub fn possible_line_bps(nic: &Device, line_bps: f64) -> Option<f64> {
    if nic.is_virtual_function {
        return None;
    }
    if let Some(named_bps) = nic.name.as_deref().and_then(pci_title::port_bps) {
        return Some(named_bps.min(line_bps));
    }
    let best_bps = || {
        let pcie = nic.pcie.as_ref()?;
        let tlp_bps = tlp_bps(pcie.max_speed_gts?, pcie.max_width?, USUAL_SLOT.0)?;
        Some(one_way_bps(Slot { tlp_bps, mps: USUAL_SLOT.0, mrrs: USUAL_SLOT.1 }))
    };
    best_bps().is_none_or(|best_bps| best_bps >= NEARLY_LINE_RATE * line_bps).then_some(line_bps)
}

/// For the link above `device`, if it can't carry all the ports that use it. `slot` is that of one of them.
fn of_shared_link(device: &Device, slot: Slot) -> Option<Finding> {
    let pcie = device.pcie.as_ref()?;
    let most_bps = one_way_bps(Slot { tlp_bps: pcie.tlp_bps?, ..slot });
    let ports_bps = Some(device.shared_by_bps.iter().sum::<f64>()).filter(|ports_bps| *ports_bps > most_bps)?;
    let [most, together] = show::Unit::Bps.beside(most_bps, ports_bps);
    let (link, ports) = (link_name(pcie.speed_gts, pcie.width), device.shared_by_bps.len());
    Some(finding(
        Warning,
        "shared-link",
        device.slot_address(),
        format!(
            "Its {link} link carries at most {most} of jumbo frames, and its {ports} ports run at {together} together."
        ),
        format!(
            "With all of them busy, {} of their line rate is out of reach.",
            show::percent(1.0 - most_bps / ports_bps)
        ),
        "load fewer of its ports at once, or use a card in another slot for some",
    ))
}

/// `chain` runs from a NIC up to its root port.
pub fn of_chain(chain: &[Device], line_bps: Option<f64>) -> Vec<Finding> {
    let mut all: Vec<_> =
        chain.iter().enumerate().flat_map(|(place, device)| of_device(device, chain.get(place + 1))).collect();
    let Some(slot) = Slot::of(chain) else { return all };
    all.extend(chain.iter().filter_map(|device| of_shared_link(device, slot)));
    let Some(line_bps) = line_bps else { return all };
    let ceiling = slot.ceiling(JUMBO);
    if one_way_bps(slot) < line_bps {
        // Whatever slows a link is then what stands in the way.
        all.iter_mut()
            .filter(|finding| ["link-downgraded", "slow-slot"].contains(&finding.kind))
            .for_each(|finding| finding.severity = Limit);
        let [most, line] = show::Unit::Bps.beside(one_way_bps(slot), line_bps);
        let evidence = format!("Its PCIe path carries at most {most} of jumbo frames, and its port runs at {line}.");
        let cost = format!("{} of line rate is out of reach.", show::percent(1.0 - one_way_bps(slot) / line_bps));
        all.push(finding(
            Limit,
            "below-line-rate",
            &chain[0].address,
            evidence,
            cost,
            "mend the link, or move the card to a faster slot",
        ));
    } else if ceiling.both_wire_bps < line_bps {
        let [both, line] = show::Unit::Bps.beside(ceiling.both_wire_bps, line_bps);
        let evidence =
            format!("Both ways at once, its PCIe path carries {both} each way, and its port runs at {line}.");
        all.push(finding(
            Warning,
            "below-line-rate-both-ways",
            &chain[0].address,
            evidence,
            "Only one direction at a time can be at line rate.",
            "move the card to a faster slot",
        ));
    }
    all
}
