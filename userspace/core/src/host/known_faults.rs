//! Faults of drivers that one mode meets, and that some kernel releases have mended.
//!
//! The 6.12 releases are those whose change logs have the fixes. The later ones are merely late enough to have them too.

use super::kernel_version::KernelVersion;
use crate::trial::Mode;

/// The largest IP packet that native XDP gets in one buffer: `BNXT_MAX_PAGE_MODE_MTU`, with pages of 4 KiB.
const BNXT_SINGLE_BUFFER_MTU: u32 = 3502;
/// A frame of `ICE_RXBUF_3072` bytes, less its Ethernet header, two VLAN tags and the FCS.
const ICE_SINGLE_BUFFER_MTU: u32 = 3046;

pub struct KnownFault {
    /// What it does, to follow the driver's name.
    pub effect: &'static str,
    pub fixes: &'static [KernelVersion],
}

/// The fault that any traffic on the port can meet in this mode.
pub fn of_mode(driver: &str, mode: Mode, mtu: u32) -> Option<KnownFault> {
    match (driver, mode) {
        ("mlx5_core", Mode::ZeroCopy) => Some(KnownFault {
            effect: "can free a zero-copy buffer twice when it runs short",
            fixes: &[KernelVersion(6, 12, 113), KernelVersion(7, 3, 7)],
        }),
        ("ice", Mode::Native) if mtu > ICE_SINGLE_BUFFER_MTU => Some(KnownFault {
            effect: "leaks or miscounts the pages of jumbo frames under native XDP",
            fixes: &[KernelVersion(6, 12, 49), KernelVersion(6, 18, 0)],
        }),
        _ => None,
    }
}

/// The fault that packets of this size meet only if they go whole to an AF_XDP socket. `bnxt_rx_xdp` frees a frame's
/// fragments when it is dropped, as after its head is taken, but not when its redirect fails.
pub fn of_whole_frames(driver: &str, mode: Mode, packet_bytes: u32) -> Option<KnownFault> {
    (driver == "bnxt_en" && mode == Mode::Native && packet_bytes > BNXT_SINGLE_BUFFER_MTU).then_some(KnownFault {
        effect: "leaks the memory of each jumbo frame that finds its AF_XDP socket full",
        fixes: &[KernelVersion(6, 12, 119), KernelVersion(7, 3, 7)],
    })
}
