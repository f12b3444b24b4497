//! The counters of a host's bus and wire.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What crossed the root port above a NIC, which other devices may share. One that the host doesn't count is `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Bus {
    /// Of memory, by the devices.
    pub read_bytes: Option<u64>,
    pub written_bytes: Option<u64>,
    pub reads: Option<u64>,
    pub writes: Option<u64>,
    pub iommu_translations: Option<u64>,
    pub iotlb_misses: Option<u64>,
}

/// Errors on the port's link and on its PCIe links. One that the host doesn't count is `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LinkErrors {
    pub fcs_errors: Option<u64>,
    pub fec_corrected_blocks: Option<u64>,
    pub fec_uncorrectable_blocks: Option<u64>,
    pub pcie_corrected_errors: Option<u64>,
}

impl LinkErrors {
    #[must_use]
    pub fn since(self, before: Self) -> Self {
        let rise = |of: fn(Self) -> Option<u64>| of(self)?.checked_sub(of(before)?);
        Self {
            fcs_errors: rise(|errors| errors.fcs_errors),
            fec_corrected_blocks: rise(|errors| errors.fec_corrected_blocks),
            fec_uncorrectable_blocks: rise(|errors| errors.fec_uncorrectable_blocks),
            pcie_corrected_errors: rise(|errors| errors.pcie_corrected_errors),
        }
    }
}
