//! An entry of the RX and TX rings.

/// The kernel's `xdp_desc`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Descriptor {
    pub address: u64,
    pub length: u32,
    pub options: u32,
}

/// In `Descriptor::options`: the packet goes on in the next descriptor.
pub(super) const CONTINUED: u32 = 1;
