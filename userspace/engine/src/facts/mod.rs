//! Reads what this host and its NICs are like. Nothing here changes anything.

mod bus;
mod file;
mod firmware;
mod nic;
mod pci;
mod system;
mod wire;

pub(crate) use bus::BusWatch;
pub(crate) use firmware::firmware_interrupts;
pub(crate) use nic::of as nic;
pub use system::system;

use wirepace_core::host;
use wirepace_core::host::counters::{Counters, CpuTime, Shaper};
use wirepace_core::host::port_plan::PortPlan;
use wirepace_core::{Context, Result};
use wirepace_datapath::Nic;
use wirepace_datapath::link_named;
use wirepace_sys::link::Link;
use wirepace_sys::tracepoints::Tracepoints;
use wirepace_sys::{counters, ethtool, qdisc};

use wirepace_datapath::now;

/// Opens all that needs more privileges than a server keeps.
pub(crate) fn open_while_privileged() {
    pci::keep_readable();
    bus::keep_readable();
    firmware_interrupts();
    // Each trial says why there are none.
    let _ = Tracepoints::shared();
}

/// The named interface's port. With no name, every physical Ethernet port, or every virtual one if there is none.
pub fn nics(name: Option<&str>) -> Result<Vec<host::Nic>> {
    let mut links =
        name.map_or_else(|| Link::all().cannot("list the interfaces"), |name| link_named(name).map(|link| vec![link]))?;
    if name.is_none() {
        let has_hardware = links.iter().any(|link| link.mac.is_some() && link.kind.is_none());
        links.retain(|link| link.mac.is_some() && (link.kind.is_none() || !has_hardware));
    }
    links.iter().map(|link| Nic::with_index(link.index).map(|port| nic(&port))).collect()
}

/// How `auto` would use the interface for one flow, if it is named and if it is not.
pub fn plans(name: &str) -> Result<[PortPlan; 2]> {
    let nic = Nic::named(name)?;
    let (facts, cpus) = (nic.facts(), nic.usual_cpus()?);
    Ok([true, false].map(|named| facts.plan(named, cpus.clone())))
}

fn shapers(interface: &str) -> std::io::Result<Vec<Shaper>> {
    let shaper = |qdisc: qdisc::Qdisc| Shaper {
        kind: qdisc.kind,
        rate_bps: qdisc.rate_bps.map(|bps| bps as u64),
        drops: qdisc.counters.drops,
        overlimits: qdisc.counters.overlimits,
    };
    let qdiscs = qdisc::of_interface(Link::by_name(interface)?.index)?;
    Ok(qdiscs.into_iter().filter(|qdisc| qdisc.shapes).map(shaper).collect())
}

/// The totals as they stand.
pub(crate) fn counters(nic: &host::Nic) -> Counters {
    let cpu_time = |(cpu, time): (usize, counters::CpuTime)| {
        let counters::CpuTime { user_ns, system_ns, idle_ns, irq_ns, softirq_ns, steal_ns } = time;
        CpuTime { cpu, user_ns, system_ns, irq_ns, softirq_ns, steal_ns, idle_ns }
    };
    let fired =
        |interrupt: &host::Interrupt| Some((interrupt.number.to_string(), counters::interrupts(&[interrupt.number])?));
    Counters {
        elapsed_ns: now().0,
        cpus: counters::cpu_times().map(|times| times.into_iter().map(cpu_time).collect()),
        interrupts: nic.interrupts.iter().map(fired).collect::<Option<_>>().filter(|_| !nic.interrupts.is_empty()),
        softnet: counters::softnet(),
        udp: counters::udp(),
        nic: ethtool::statistics(&nic.name),
        nic_gauges: host::Named::new(),
        shapers: shapers(&nic.name).unwrap_or_default(),
        link_errors: wire::errors(nic),
        bus: None,
    }
}
