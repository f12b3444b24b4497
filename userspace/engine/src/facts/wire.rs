//! A physical port's errors and light.

use std::path::Path;

use wirepace_core::host;
use wirepace_core::host::hardware::LinkErrors;
use wirepace_core::host::light::{self, Lane, Place};
use wirepace_sys::ethtool::wire;
use wirepace_sys::link::Link;

use super::pci;

pub fn light(port: &Link) -> Vec<Lane> {
    let read = |Place { address, page, offset, length }| wire::module_memory(port.index, address, page, offset, length);
    light::lanes(read).unwrap_or_default()
}

/// The totals as they stand. `None` for a virtual port, which has no wire.
pub fn errors(nic: &host::Nic) -> Option<LinkErrors> {
    let port = Link::by_name(&nic.name).ok().filter(|_| !nic.is_virtual)?;
    let [fec_corrected_blocks, fec_uncorrectable_blocks] = wire::fec_blocks(port.index);
    let devices = nic.pci.iter().map(|device| Path::new("/sys/bus/pci/devices").join(&device.address));
    let corrected = devices.filter_map(|device| pci::error_total(&device, "correctable"));
    Some(LinkErrors {
        fcs_errors: Some(port.fcs_errors),
        fec_corrected_blocks,
        fec_uncorrectable_blocks,
        pcie_corrected_errors: corrected.reduce(u64::saturating_add),
    })
}
