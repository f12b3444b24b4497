//! A host, its NICs and their slots as text.

use wirepace_core::host::findings::Finding;
use wirepace_core::host::inspection::{Inspection, SlotCeilings};
use wirepace_core::host::pci::Device;
use wirepace_core::host::pci_findings::link_name;
use wirepace_core::host::port_plan::{EndPlan, PortPlan};
use wirepace_core::host::{Nic, System, UpTo};
use wirepace_core::results::result::TrialResult;
use wirepace_core::show::{self, bps};

use super::view::View;
use crate::text::flow::ns;
use crate::text::table::{columns, indented, or_dash};

/// The offloads that bear on a test, by the kernel's names and by ethtool's.
const OFFLOADS: [(&str, &str); 8] = [
    ("rx-checksum", "rx checksum"),
    ("tx-checksum-ip-generic", "tx checksum"),
    ("tx-tcp-segmentation", "TSO"),
    ("tx-udp-segmentation", "UDP segmentation"),
    ("rx-gro", "GRO"),
    ("rx-gro-hw", "hardware GRO"),
    ("rx-lro", "LRO"),
    ("rx-vlan-hw-parse", "VLAN stripping"),
];

fn section(title: String, rows: Vec<(&str, String)>) -> impl Iterator<Item = String> {
    std::iter::once(title)
        .chain(indented(rows.into_iter().map(|(name, text)| format!("{name:<15}{text}")).collect()))
        .chain([String::new()])
}

fn listed<'a>(names: impl IntoIterator<Item = (bool, &'a str)>) -> String {
    Some(names.into_iter().filter(|(on, _)| *on).map(|(_, name)| name).collect::<Vec<_>>().join(", "))
        .filter(|list| !list.is_empty())
        .unwrap_or("none".into())
}

pub(crate) fn nic_rows(nic: &Nic) -> Vec<(&'static str, String)> {
    let ring = |ring: Option<UpTo>| or_dash(ring, |ring| format!("{} of {}", ring.now, ring.max));
    let firmware = nic.firmware.as_ref().map(|firmware| format!(", firmware {firmware}")).unwrap_or_default();
    let speed = if nic.carrier { nic.speed_bps.map_or("up".into(), bps) } else { "down".into() };
    let mut interrupted: Vec<_> = nic.interrupts.iter().flat_map(|interrupt| interrupt.cpus.clone()).collect();
    interrupted.sort_unstable();
    interrupted.dedup();
    let xdp = nic.xdp.map(|xdp| {
        listed([
            (xdp.native, "native"),
            (xdp.multi_buffer, "multi-buffer"),
            (xdp.zero_copy, "zero-copy"),
            (xdp.zero_copy_multi_buffer, "multi-buffer zero-copy"),
            (xdp.timestamps, "timestamps"),
        ])
    });
    let mut rows = vec![
        ("driver", format!("{}{firmware}", or_dash(nic.driver.clone(), |driver| driver))),
        ("link", format!("{speed}{}, MTU {}", if nic.is_virtual { " (virtual)" } else { "" }, nic.mtu)),
        ("queues", or_dash(nic.rx_queues.zip(nic.tx_queues), |(rx, tx)| format!("{rx} rx, {tx} tx"))),
        ("rings", format!("rx {}, tx {}", ring(nic.rx_ring), ring(nic.tx_ring))),
        (
            "coalescing",
            or_dash(nic.coalescing, |coalescing| {
                if coalescing.adaptive { "adaptive".into() } else { format!("rx-usecs {}", coalescing.rx_us) }
            }),
        ),
        ("pause", or_dash(nic.pause, |pause| listed([(pause.rx, "rx"), (pause.tx, "tx")]))),
        (
            "offloads",
            or_dash(nic.offloads.as_ref(), |on| {
                listed(OFFLOADS.map(|(feature, name)| (on.iter().any(|one| one == feature), name)))
            }),
        ),
        ("XDP", or_dash(xdp, |abilities| format!("{abilities} (as advertised)"))),
        ("timestamps", if nic.stamps_every_packet { "on every packet, in hardware" } else { "in software" }.into()),
        ("near CPUs", or_dash(nic.near_cpus.as_deref(), show::cpus)),
        (
            "interrupts",
            or_dash(nic.interrupts.first(), |_| {
                format!("{}, on CPUs {}", nic.interrupts.len(), show::cpus(&interrupted))
            }),
        ),
    ];
    rows.extend(nic.light.iter().map(|lane| ("light", lane.to_string())));
    rows.extend(nic.unread.iter().map(|what| ("not read", what.clone())));
    rows
}

fn end_rows(role: &'static str, end: &EndPlan) -> Vec<(&'static str, String)> {
    let mut parts = vec![format!("{} mode", end.mode)];
    if let Some(buffers) = end.fill_ring {
        parts.push(format!("{} with {buffers} receive buffers", show::counted(end.queues.into(), "queue")));
        parts.push(format!("{} locked", show::bytes(end.locked_bytes as f64)));
    }
    parts.extend(end.offloads_switched_off.iter().map(|offload| format!("{offload} off for the run")));
    parts.push(if end.link_may_drop { "the link may drop" } else { "the link stays up" }.into());
    let reasons = end.passed_over.iter().map(|passed| ("", format!("not {}: {}", passed.mode, passed.reason)));
    std::iter::once((role, parts.join(", "))).chain(reasons).collect()
}

fn plan(plan: &PortPlan) -> impl Iterator<Item = String> {
    let mut rows = end_rows("sending", &plan.sender);
    rows.extend(end_rows("receiving", &plan.receiver));
    rows.push(("workers' CPUs", show::cpus(&plan.cpus)));
    let naming = if plan.named { "with" } else { "without" };
    section(format!("What one flow tries first on {}, {naming} --interface", plan.interface), rows)
}

pub(crate) fn device_rows(device: &Device) -> Vec<(&'static str, String)> {
    let mut rows = Vec::new();
    if let Some(pcie) = &device.pcie {
        let carries = pcie.tlp_bps.map(|rate| format!(", carrying {} each way", bps(rate))).unwrap_or_default();
        let link = format!(
            "{} of {}{carries}",
            link_name(pcie.speed_gts, pcie.width),
            link_name(pcie.max_speed_gts, pcie.max_width)
        );
        let has_link = pcie.max_width.or(pcie.width).is_some();
        let is_known = device.problems.is_empty();
        let absent = if is_known { "none" } else { "-" };
        rows.push(("PCIe link", if has_link { link } else { absent.into() }));
        let sizes = [pcie.mps, pcie.max_mps, pcie.mrrs];
        if sizes.iter().any(Option::is_some) {
            let [mps, max, mrrs] = sizes.map(|size| size.map_or("?".into(), |bytes| bytes.to_string()));
            rows.push(("sizes", format!("MPS {mps} of {max}, MRRS {mrrs}")));
        }
        rows.extend(
            pcie.aspm.as_ref().map(|states| ("ASPM", listed(states.iter().map(|state| (true, state.as_str()))))),
        );
    }
    rows.extend(device.pcix.map(|pcix| {
        (
            "PCI-X",
            format!("mmrbc {} of {}, {} bits, up to {} MHz", pcix.mmrbc, pcix.max_mmrbc, pcix.bus_bits, pcix.max_mhz),
        )
    }));
    if rows.is_empty() && device.problems.is_empty() {
        rows.push(("bus", "no PCIe or PCI-X settings".into()));
    }
    let counts = device
        .aer_counts
        .as_ref()
        .map(|counts| counts.iter().map(|(kind, count)| format!("{count} {kind}")).collect::<Vec<_>>().join(", "));
    rows.extend(
        counts
            .or(device.aer_flags.as_ref().map(|flags| listed(flags.iter().map(|flag| (true, flag.as_str())))))
            .map(|errors| ("errors", errors)),
    );
    rows.extend(device.numa_node.map(|node| ("NUMA node", node.to_string())));
    rows.extend(device.iommu.clone().filter(|_| device.is_network).map(|mode| ("IOMMU", mode)));
    rows.extend(device.problems.iter().map(|problem| ("problem", problem.clone())));
    rows
}

fn device(device: &Device) -> impl Iterator<Item = String> {
    let kind = device.secondary_bus.map(|_| "bridge".to_owned());
    let names = [Some(device.address.clone()), device.id.clone(), device.name.clone().or(kind)];
    section(names.into_iter().flatten().collect::<Vec<_>>().join("  "), device_rows(device))
}

fn ceilings(slot: &SlotCeilings) -> impl Iterator<Item = String> {
    let mark = |rate: f64| if slot.line_bps.is_some_and(|line| rate < line) { "* " } else { "" };
    let rate = |rate: f64| format!("{}{}", mark(rate), bps(rate));
    let rows = columns(
        &slot.sizes,
        0,
        &[
            ("frame", &|size| size.frame_bytes.to_string()),
            ("send", &|size| rate(size.send_wire_bps)),
            ("receive", &|size| rate(size.receive_wire_bps)),
            ("both, each way", &|size| rate(size.both_wire_bps)),
            ("Ethernet", &|_| or_dash(slot.line_bps, bps)),
        ],
    );
    let key = if slot.line_bps.is_some() { " (* is below line rate)" } else { "" };
    std::iter::once(format!("What the slot of {} allows, as wire rates{key}", slot.address))
        .chain(indented(rows))
        .chain([String::new()])
}

pub(crate) fn host_rows(system: &System) -> Vec<(&'static str, String)> {
    let text = |value: &Option<String>| or_dash(value.clone(), |text| text);
    let bytes = |value: Option<u64>| or_dash(value, |bytes| show::bytes(bytes as f64));
    let sync = match system.synchronised_within_ns {
        Some(within) => format!("synchronised to within {}", ns(within)),
        None if system.synchronised_without_bound => "synchronised, with no stated bound".into(),
        None => "not synchronised".into(),
    };
    let mut rows = vec![
        ("kernel", text(&system.kernel)),
        ("CPUs", format!("{}, {}", or_dash(system.cpus, |cpus| cpus.to_string()), text(&system.cpu_model))),
        ("governor", or_dash(system.governors.first(), |_| system.governors.join(", "))),
        (
            "deepest sleep",
            or_dash(system.deepest_sleep.as_ref(), |state| format!("{}, {} to leave", state.name, ns(state.exit_ns))),
        ),
        ("clock", format!("{}, {sync}", text(&system.clock_source))),
        (
            "socket limits",
            format!("{} to receive, {} to send", bytes(system.rmem_max_bytes), bytes(system.wmem_max_bytes)),
        ),
        ("locked memory", system.locked_memory_bytes.map_or("unlimited".into(), |limit| bytes(Some(limit)))),
    ];
    rows.extend(system.cpu_quota.map(|quota| ("CPU quota", format!("{} of one CPU", show::percent(quota)))));
    rows.extend(system.memory_limit_bytes.map(|limit| ("memory limit", bytes(Some(limit)))));
    rows
}

fn finding(finding: &Finding) -> [String; 3] {
    [
        format!("{}: {}: {}", finding.severity, finding.subject, finding.evidence),
        format!("  cost  {}", finding.cost),
        format!("  fix   {}", finding.fix),
    ]
}

impl View for Inspection {
    fn answer(&self) -> Option<String> {
        let is_partial = self.devices.iter().any(|device| !device.problems.is_empty());
        Some(match self.findings.first() {
            Some(worst) => format!(
                "{}. The worst is of {}: {}",
                show::counted(self.findings.len() as u64, "finding"),
                worst.subject,
                worst.evidence
            ),
            None if is_partial => "No findings in what could be read.".into(),
            None => "No findings.".into(),
        })
    }

    fn details(&self, _: &[TrialResult], _: bool) -> Vec<String> {
        (self.interfaces.iter().flat_map(|nic| section(nic.name.clone(), nic_rows(nic))))
            .chain(self.plans.iter().flat_map(plan))
            .chain(self.devices.iter().flat_map(device))
            .chain(self.ceilings.iter().flat_map(ceilings))
            .chain(
                self.host
                    .iter()
                    .flat_map(|host| section(format!("host {}", host.name.as_deref().unwrap_or("-")), host_rows(host))),
            )
            .chain(self.findings.first().map(|_| "Findings, worst first".into()))
            .chain(indented(self.findings.iter().flat_map(finding).collect()))
            .collect()
    }
}
