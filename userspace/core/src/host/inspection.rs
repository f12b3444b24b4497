//! What `inspect` reports.

use std::collections::{HashMap, HashSet};

use schemars::JsonSchema;
use serde::Serialize;

use super::facts::{Nic, System};
use super::finding::Finding;
use super::findings::{self, worst_first};
use super::pci::Device;
use super::pci_findings;
use super::pcie_model::{Ceiling, Slot};
use super::port_plan::PortPlan;

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct SlotCeilings {
    pub address: String,
    pub line_bps: Option<f64>,
    pub sizes: Vec<Ceiling>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Inspection {
    pub findings: Vec<Finding>,
    pub devices: Vec<Device>,
    pub ceilings: Vec<SlotCeilings>,
    pub interfaces: Vec<Nic>,
    /// How `auto` would use each interface, if it is named and if it is not.
    pub plans: Vec<PortPlan>,
    pub host: Option<System>,
}

fn ceilings(chain: &[Device], line_bps: Option<f64>) -> Option<SlotCeilings> {
    Some(SlotCeilings { address: chain.first()?.address.clone(), line_bps, sizes: Slot::of(chain)?.usual_ceilings() })
}

impl Inspection {
    pub fn of_host(system: System, interfaces: Vec<Nic>) -> Self {
        let mut seen = HashSet::new();
        Self {
            findings: worst_first(
                interfaces.iter().flat_map(findings::of_nic).chain(findings::of_system(&system)).collect(),
            ),
            devices: interfaces
                .iter()
                .flat_map(|nic| &nic.pci)
                .filter(|device| seen.insert(&device.address))
                .cloned()
                .collect(),
            ceilings: interfaces.iter().filter_map(|nic| ceilings(&nic.pci, nic.line_bps())).collect(),
            interfaces: interfaces.clone(),
            plans: Vec::new(),
            host: Some(system),
        }
    }

    /// A dump doesn't say how fast a NIC's port is, but the user may.
    pub fn of_dump(mut devices: Vec<Device>, line_bps: Option<f64>) -> Self {
        let line_bps_of = |nic: &Device| pci_findings::possible_line_bps(nic, line_bps?);
        let chains = |devices: &[Device]| -> Vec<_> {
            devices
                .iter()
                .filter(|device| device.is_network)
                .map(|nic| (nic.chain(devices), line_bps_of(nic)))
                .collect()
        };
        let mut ports_by_slot = HashMap::<String, Vec<f64>>::new();
        for (chain, port_bps) in chains(&devices) {
            let links = chain.iter().filter(|device| device.is_below_link());
            links.for_each(|device| ports_by_slot.entry(device.slot_address().into()).or_default().extend(port_bps));
        }
        for device in &mut devices {
            let ports =
                ports_by_slot.get(device.slot_address()).filter(|ports| ports.len() > 1 && device.is_below_link());
            device.shared_by_bps = ports.cloned().unwrap_or_default();
            if device.is_network && !device.is_virtual_function && line_bps.is_some() && line_bps_of(device).is_none() {
                device
                    .problems
                    .push("even its own best link is too slow for --line-rate, so it isn't held to it".into());
            }
        }
        let nics = chains(&devices);
        let of_nics = nics.iter().flat_map(|(chain, line_bps)| pci_findings::of_chain(chain, *line_bps));
        let others = devices.iter().flat_map(|device| pci_findings::of_device(device, device.parent(&devices)));
        Self {
            findings: worst_first(of_nics.chain(others).collect()),
            ceilings: nics.iter().filter_map(|(chain, line_bps)| ceilings(chain, *line_bps)).collect(),
            devices,
            interfaces: Vec::new(),
            plans: Vec::new(),
            host: None,
        }
    }
}
