//! Puts back the offloads that generic XDP switches off.

use wirepace_sys::ethtool;
use wirepace_sys::link::Link;

/// Switches these offloads on again when dropped, which must be after the program is detached.
pub struct RestoreOffloads {
    pub interface: u32,
    pub offloads: Vec<String>,
}

impl Drop for RestoreOffloads {
    fn drop(&mut self) {
        for offload in &self.offloads {
            // This fails only if the device has gone, or another program has been attached since.
            let _ = Link::by_index(self.interface).and_then(|link| ethtool::set_feature(&link.name, offload, true));
        }
    }
}
