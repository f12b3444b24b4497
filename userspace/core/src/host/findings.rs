//! What is set wrongly on a host or a NIC for fast transfers.

use super::facts::{Nic, System};
use super::finding::finding;
pub use super::finding::{Finding, Severity};
use super::pci_findings;
use crate::show;

pub fn worst_first(mut findings: Vec<Finding>) -> Vec<Finding> {
    findings.sort_by_key(|finding| finding.severity as u8);
    // Two ports of a card share the links above them.
    let mut seen = std::collections::HashSet::new();
    findings.retain(|finding| seen.insert((finding.kind, finding.subject.clone())));
    findings
}

/// An interface's name may hold almost anything, and a fix gets pasted into a shell.
pub fn shell_word(text: &str) -> String {
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "._-:@".contains(c));
    if is_plain { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

pub fn of_nic(nic: &Nic) -> Vec<Finding> {
    use Severity::{Limit, Note, Warning};
    let mut all = pci_findings::of_chain(&nic.pci, nic.line_bps());
    let name = shell_word(&nic.name);
    let mut add = |severity, kind, evidence, cost: &str, fix: String| {
        all.push(finding(severity, kind, &nic.name, evidence, cost, fix))
    };
    if !nic.carrier {
        add(
            Limit,
            "no-link",
            "It has no link.".into(),
            "Nothing gets through.",
            format!("sudo ip link set dev {name} up, and check the cable"),
        );
    }
    if let Some(lane) = nic.light.iter().find(|lane| lane.is_dim()) {
        let cost = "Frames arrive damaged, or soon will. The fibre is dirty, bent or too long.";
        add(Warning, "low-light", format!("Its {lane}."), cost, "clean both ends of the fibre, or replace it".into());
    }
    if nic.mtu < 9000 && nic.line_bps().is_some_and(|bps| bps >= 1e10) {
        let cost =
            format!("It takes {:.1} times the packets of MTU 9000 to fill the link.", 9038.0 / f64::from(nic.mtu + 38));
        add(
            Warning,
            "small-mtu",
            format!("Its MTU is {}.", nic.mtu),
            &cost,
            format!("sudo ip link set dev {name} mtu 9000, and the same all along the path"),
        );
    }
    if let Some(ring) = nic.rx_ring.filter(|ring| ring.now < ring.max.min(2048)) {
        let evidence = format!("Its receive ring has {} descriptors of a possible {}.", ring.now, ring.max);
        let lasts = nic.line_bps().map(|bps| {
            format!(" It lasts {} of 1518-byte frames.", show::ns(f64::from(ring.now) * 1538.0 * 8e9 / bps))
        });
        let cost = format!("Packets are dropped whenever the CPU is late.{}", lasts.unwrap_or_default());
        add(Warning, "small-ring", evidence, &cost, format!("sudo ethtool -G {name} rx {}", ring.max.min(4096)));
    }
    let far = nic.far_cpus(
        nic.interrupts
            .iter()
            .filter(|interrupt| nic.far_cpus(interrupt.cpus.clone()).len() == interrupt.cpus.len())
            .flat_map(|interrupt| interrupt.cpus.clone()),
    );
    if let Some(near) = nic.near_cpus.as_ref().filter(|_| !far.is_empty()) {
        let numbers: Vec<_> = nic
            .interrupts
            .iter()
            .filter(|interrupt| interrupt.cpus.iter().all(|cpu| far.contains(cpu)))
            .map(|interrupt| interrupt.number.to_string())
            .collect();
        let fix = format!(
            "for irq in {}; do echo {} | sudo tee /proc/irq/$irq/smp_affinity_list; done",
            numbers.join(" "),
            show::cpus(near)
        );
        let evidence =
            format!("Interrupts go to CPUs {}, but its NUMA node has {}.", show::cpus(&far), show::cpus(near));
        add(
            Warning,
            "far-interrupts",
            evidence,
            "Packets on those queues cross between sockets, which adds CPU time and delay.",
            fix,
        );
    }
    for (feature, switch) in [("rx-lro", "lro"), ("rx-gro-hw", "rx-gro-hw")].into_iter().filter(|_| !nic.is_virtual) {
        if nic.offloads.iter().flatten().any(|offload| offload == feature) {
            add(
                Warning,
                "hardware-coalescing",
                format!("{feature} is on."),
                "Most drivers then refuse native XDP.",
                format!("sudo ethtool -K {name} {switch} off"),
            );
        }
    }
    if let Some(id) = nic.xdp_program {
        add(
            Note,
            "xdp-in-use",
            format!("XDP program {id} is attached."),
            "No other process can receive with AF_XDP here.",
            format!("sudo bpftool prog show id {id}, and stop its owner"),
        );
    }
    if nic.pause.is_some_and(|pause| pause.rx || pause.tx) {
        let cost = "A slow receiver or switch port then slows the sender without loss, which hides where the limit is. \
                    Switch them off only for measuring: a data transfer host may need them.";
        add(Note, "pause", "Pause frames are enabled.".into(), cost, format!("sudo ethtool -A {name} rx off tx off"));
    }
    // The X550 and bnxt stamp every packet, but give XDP none of the stamps.
    let has_stamps = nic.stamps_every_packet && nic.xdp.is_none_or(|xdp| xdp.timestamps);
    if let Some(coalescing) =
        nic.coalescing.filter(|coalescing| (coalescing.adaptive || coalescing.rx_us > 0) && !has_stamps)
    {
        let (evidence, switch) = match coalescing.adaptive {
            true => ("Interrupt moderation is adaptive.".into(), "adaptive-rx off "),
            false => (format!("Interrupt moderation is on (rx-usecs {}).", coalescing.rx_us), ""),
        };
        add(
            Note,
            "moderation",
            evidence,
            "It shows as jitter, since AF_XDP gets no timestamps from the NIC. Switch it off only for measuring: it \
             saves a data transfer host's CPU.",
            format!("sudo ethtool -C {name} {switch}rx-usecs 0"),
        );
    }
    all
}

pub fn of_system(system: &System) -> Vec<Finding> {
    use Severity::{Note, Warning};
    let mut all = Vec::new();
    let mut add = |severity, kind, evidence, cost: &str, fix: &str| {
        all.push(finding(severity, kind, "host", evidence, cost, fix))
    };
    if let Some(source) = system
        .clock_source
        .as_deref()
        .filter(|source| ["hpet", "acpi_pm", "jiffies", "refined-jiffies"].contains(source))
    {
        let fix = "echo tsc | sudo tee /sys/devices/system/clocksource/clocksource0/current_clocksource";
        add(
            Warning,
            "slow-clock",
            format!("The clock source is {source}."),
            "Each timestamp takes about a microsecond, or is coarse.",
            fix,
        );
    }
    if let Some(governor) = system.governors.iter().find(|governor| *governor != "performance") {
        let cost = "A core may be slow when a burst begins, and drop its start.";
        add(
            Warning,
            "governor",
            format!("The CPU governor is {governor}."),
            cost,
            "sudo cpupower frequency-set -g performance",
        );
    }
    if let Some(state) = system.deepest_sleep.as_ref().filter(|state| state.exit_ns > 20_000) {
        let cost = format!(
            "A sleeping core takes up to {} to answer an interrupt, which adds jitter and can overflow a NIC's buffer.",
            show::ns(state.exit_ns as f64)
        );
        add(
            Warning,
            "deep-sleep",
            format!("Sleep state {} is enabled.", state.name),
            &cost,
            "sudo cpupower idle-set -D 10",
        );
    }
    if let Some(bytes) = system.rmem_max_bytes.min(system.wmem_max_bytes).filter(|bytes| *bytes < 32 << 20) {
        let cost = format!(
            "Without privileges, a socket holds about {} of traffic at 10 Gbit/s.",
            show::ns(bytes as f64 * 0.8)
        );
        let evidence = format!("Socket buffers are limited to {}.", show::bytes(bytes as f64));
        add(
            Note,
            "socket-buffers",
            evidence,
            &cost,
            "sudo sysctl -w net.core.rmem_max=33554432 net.core.wmem_max=33554432",
        );
    }
    if let Some(bytes) = system.locked_memory_bytes.filter(|bytes| *bytes < 160 << 20) {
        add(
            Note,
            "locked-memory",
            format!("This process may lock {}.", show::bytes(bytes as f64)),
            "AF_XDP needs 36 MiB or more.",
            "ulimit -l 262144, or run with sudo",
        );
    }
    if let Some(quota) = system.cpu_quota.filter(|quota| system.cpus.is_none_or(|cpus| *quota < cpus as f64)) {
        add(
            if quota <= 1.0 { Warning } else { Note },
            "cpu-quota",
            format!("Its cgroup may use {} of one CPU.", show::percent(quota)),
            "A sender spins, and every worker stops once the quota of a period is used up.",
            "raise or remove the container's CPU limit, or write max to the cgroup's cpu.max",
        );
    }
    if let Some(bytes) = system.memory_limit_bytes.filter(|bytes| *bytes < 160 << 20) {
        add(
            Warning,
            "memory-limit",
            format!("Its cgroup may use {} of memory.", show::bytes(bytes as f64)),
            "AF_XDP needs 36 MiB or more for each queue, and a trial that doesn't fit is refused.",
            "raise the container's memory limit, or the cgroup's memory.max",
        );
    }
    if system.synchronised_within_ns.is_none() && !system.synchronised_without_bound {
        let cost = "One-way delay to another host is known only to within half the round trip.";
        add(
            Note,
            "unsynchronised",
            "The clock is not synchronised.".into(),
            cost,
            "sudo systemctl enable --now chronyd",
        );
    }
    all
}
