//! Decodes a PCI function's configuration space, as `linux/pci_regs.h` lays it out.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::counters::Named;
use super::tlp::tlp_bps;
use crate::named::named;

const PCIX: u16 = 0x07;
const PCIE: u16 = 0x10;
const AER: u16 = 0x01;
const NETWORK_CLASS: u8 = 2;
/// A virtual function's own header has this in place of a vendor.
const NO_VENDOR: u32 = 0xffff;
/// In the order of their codes, from 1.
pub(super) const SPEEDS_GTS: [f64; 6] = [2.5, 5.0, 8.0, 16.0, 32.0, 64.0];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Device {
    /// With its domain: `0000:03:00.0`.
    pub address: String,
    /// Vendor and device: `8086:10c9`.
    pub id: Option<String>,
    pub name: Option<String>,
    pub is_network: bool,
    /// An SR-IOV virtual function, whose link, MPS and MRRS are those of its physical function.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_virtual_function: bool,
    /// The speed of each network port that uses the link above this function, if there are several.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub shared_by_bps: Vec<f64>,
    /// The bus behind a bridge.
    pub secondary_bus: Option<u8>,
    pub pcie: Option<Pcie>,
    pub pcix: Option<PciX>,
    /// The error flags that are set, where there is Advanced Error Reporting.
    pub aer_flags: Option<Vec<String>>,
    /// The kernel's totals since boot.
    pub aer_counts: Option<Named<u64>>,
    pub numa_node: Option<u32>,
    pub iommu: Option<String>,
    /// What is wrong with, or missing from, the bytes.
    pub problems: Vec<String>,
}

named! {
    Role {
        /// The lower end of a link: an endpoint, a switch's upstream port or a bridge.
        Lower = "lower",
        /// The upper end: a root port or a switch's downstream port.
        Upper = "upper",
        /// Part of the root complex, with no link.
        Integrated = "integrated",
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Pcie {
    pub role: Option<Role>,
    pub speed_gts: Option<f64>,
    pub width: Option<u32>,
    pub max_speed_gts: Option<f64>,
    pub max_width: Option<u32>,
    pub mps: Option<u32>,
    pub max_mps: Option<u32>,
    pub mrrs: Option<u32>,
    /// The power-saving states that are enabled.
    pub aspm: Option<Vec<String>>,
    /// What the link carries in each direction, in transaction-layer packets.
    pub tlp_bps: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PciX {
    pub mmrbc: u32,
    pub max_mmrbc: u32,
    pub bus_bits: u32,
    pub max_mhz: u32,
}

struct Space<'a>(&'a [u8]);

impl Space<'_> {
    fn bits(&self, at: usize, low: u32, count: u32) -> Option<u32> {
        let bytes = self.0.get(at..at + (low + count).div_ceil(8) as usize)?;
        let word = bytes.iter().rev().fold(0_u64, |word, byte| word << 8 | u64::from(*byte));
        Some((word >> low & ((1 << count) - 1)) as u32)
    }

    /// Each capability's id and offset. `entry` gives the id and the next offset.
    fn walk(
        &self,
        first: usize,
        least: usize,
        entry: impl Fn(usize) -> Option<(u32, u32)>,
        problems: &mut Vec<String>,
    ) -> Vec<(u16, usize)> {
        let (mut found, mut at) = (Vec::new(), first & !3);
        while at != 0 {
            let problem = match entry(at) {
                _ if at < least => format!("a capability list points into the header, at {at:#x}"),
                _ if found.iter().any(|(_, seen)| *seen == at) => format!("a capability list loops at {at:#x}"),
                None => format!(
                    "the capabilities at {at:#x} lie beyond the {} bytes at hand; `sudo lspci -xxxx` gives them all",
                    self.0.len()
                ),
                Some((0xff, _)) if least < 0x100 => format!("a capability list is broken at {at:#x}"),
                Some((0xffff, _)) => break,
                Some((id, next)) => {
                    found.push((id as u16, at));
                    at = next as usize & !3;
                    continue;
                }
            };
            problems.push(problem);
            break;
        }
        found
    }

    fn pcie(&self, at: usize) -> Option<Pcie> {
        let speed = |code: u32| SPEEDS_GTS.get((code as usize).checked_sub(1)?).copied();
        let role = match self.bits(at + 2, 4, 4)? {
            4 | 6 | 8 => Role::Upper,
            9 | 10 => Role::Integrated,
            _ => Role::Lower,
        };
        // Only a function with a link has these registers.
        let link =
            |at, low, count| self.bits(at, low, count).map(|value| Some(value).filter(|_| role != Role::Integrated));
        let aspm = link(at + 0x10, 0, 2)?.map(|bits| {
            (0..).zip(["L0s", "L1"]).filter(|(bit, _)| bits >> bit & 1 == 1).map(|(_, name)| name.into()).collect()
        });
        let pcie = Pcie {
            role: Some(role),
            speed_gts: link(at + 0x12, 0, 4)?.and_then(speed),
            width: link(at + 0x12, 4, 6)?.filter(|width| *width > 0),
            max_speed_gts: link(at + 0x0c, 0, 4)?.and_then(speed),
            max_width: link(at + 0x0c, 4, 6)?.filter(|width| *width > 0),
            mps: Some(128 << self.bits(at + 8, 5, 3)?),
            max_mps: Some(128 << self.bits(at + 4, 0, 3)?),
            mrrs: Some(128 << self.bits(at + 8, 12, 3)?),
            aspm,
            tlp_bps: None,
        };
        Some(pcie.with_tlp_bps())
    }

    fn pcix(&self, at: usize) -> Option<PciX> {
        let can = |bit| self.bits(at + 4, bit, 1) == Some(1);
        Some(PciX {
            mmrbc: 512 << self.bits(at + 2, 2, 2)?,
            max_mmrbc: 512 << self.bits(at + 4, 21, 2)?,
            bus_bits: if can(16) { 64 } else { 32 },
            max_mhz: [(31, 533), (30, 266), (17, 133)]
                .into_iter()
                .find(|(bit, _)| can(*bit))
                .map_or(66, |(_, mhz)| mhz),
        })
    }

    fn aer_flags(&self, at: usize) -> Option<Vec<String>> {
        Some(error_flags(self.bits(at + 4, 0, 32)?, self.bits(at + 0x10, 0, 32)?))
    }
}

/// Where a capability lies in the configuration space of a device that is no bridge.
pub fn capability_at(bytes: &[u8], id: u16) -> Option<usize> {
    let space = Space(bytes);
    let entry = |at| space.bits(at, 0, 8).zip(space.bits(at, 8, 8));
    let first = space.bits(0x34, 0, 8).filter(|_| space.bits(6, 4, 1) == Some(1))?;
    let all = space.walk(first as usize, 0x40, entry, &mut Vec::new());
    all.into_iter().find(|entry| entry.0 == id).map(|entry| entry.1)
}

/// Names what the two status registers of Advanced Error Reporting hold.
/// Advisory errors and unsupported requests are left out, since probing for devices sets them on healthy links.
pub(super) fn error_flags(uncorrectable: u32, correctable: u32) -> Vec<String> {
    const CORRECTABLE: [(u32, &str); 5] =
        [(0, "receiver error"), (6, "bad TLP"), (7, "bad DLLP"), (8, "replay rollover"), (12, "replay timeout")];
    const UNSUPPORTED_REQUEST: u32 = 1 << 20;
    let uncorrectable = uncorrectable & !UNSUPPORTED_REQUEST;
    let flags = CORRECTABLE.into_iter().filter(|(bit, _)| correctable >> bit & 1 == 1).map(|(_, name)| name.to_owned());
    flags.chain((uncorrectable != 0).then(|| format!("uncorrectable {uncorrectable:#x}"))).collect()
}

impl Pcie {
    pub(super) fn with_tlp_bps(self) -> Self {
        let rate = || tlp_bps(self.speed_gts?, self.width?, self.mps?);
        Self { tlp_bps: rate(), ..self }
    }
}

impl Device {
    /// Takes what there is, and notes the rest in `problems`.
    pub fn decode(address: String, bytes: &[u8]) -> Self {
        let (space, mut device) = (Space(bytes), Self { address, ..Self::default() });
        let Some(list) = space.bits(0x34, 0, 8) else {
            device
                .problems
                .push(format!("there are only {} bytes of its header; `sudo lspci -xxxx` gives them all", bytes.len()));
            return device;
        };
        let word = |at| space.bits(at, 0, 16).unwrap_or_default();
        let (header_type, problems) = (bytes[0x0e] & 0x7f, &mut device.problems);
        device.id = Some(format!("{:04x}:{:04x}", word(0), word(2)));
        device.is_network = bytes[0x0b] == NETWORK_CLASS;
        device.secondary_bus = (header_type == 1).then_some(bytes[0x19]);
        if header_type > 2 {
            problems.push("its header is of no known type; the device may be off or gone".into());
            return device;
        }

        let first = if word(6) & 0x10 == 0 {
            0
        } else if header_type == 2 {
            bytes[0x14].into()
        } else {
            list as usize
        };
        let standard = space.walk(first, 0x40, |at| space.bits(at, 0, 8).zip(space.bits(at, 8, 8)), problems);
        let find = |list: &[(u16, usize)], id| list.iter().find(|entry| entry.0 == id).map(|entry| entry.1);
        // A bridge's PCI-X capability has another layout, with no mmrbc.
        let (pcie_at, pcix_at) = (find(&standard, PCIE), find(&standard, PCIX).filter(|_| header_type == 0));
        (device.pcie, device.pcix) = (pcie_at.and_then(|at| space.pcie(at)), pcix_at.and_then(|at| space.pcix(at)));
        if pcie_at.is_some() != device.pcie.is_some() || pcix_at.is_some() != device.pcix.is_some() {
            problems.push("its PCIe or PCI-X capability is cut short".into());
        }
        if pcie_at.is_some() && bytes.len() > 0x100 {
            let extended = space.walk(0x100, 0x100, |at| space.bits(at, 0, 16).zip(space.bits(at, 20, 12)), problems);
            device.aer_flags = find(&extended, AER).and_then(|at| space.aer_flags(at));
        }
        let has_no_lanes = device.pcie.as_ref().is_some_and(|pcie| pcie.width.is_none());
        if has_no_lanes {
            device.note_no_lanes();
        }
        if word(0) == NO_VENDOR {
            device.note_virtual_function();
        }
        device
    }

    /// A function that answers though its link has no lanes has no link of its own. A virtual function still shows
    /// what its physical function's link can do, and a device on the processor's chip shows nothing.
    pub(super) fn note_no_lanes(&mut self) {
        let Some(pcie) = self.pcie.as_mut().filter(|pcie| pcie.role == Some(Role::Lower)) else { return };
        if pcie.max_width.is_some() {
            self.note_virtual_function();
        } else {
            *pcie =
                Pcie { role: Some(Role::Integrated), speed_gts: None, max_speed_gts: None, aspm: None, ..pcie.clone() };
        }
    }

    /// Forgets the registers that are reserved in a virtual function, which read as the least values.
    pub fn note_virtual_function(&mut self) {
        self.is_virtual_function = true;
        if let Some(Pcie { role, max_speed_gts, max_width, max_mps, .. }) = self.pcie {
            self.pcie = Some(Pcie { role, max_speed_gts, max_width, max_mps, ..Pcie::default() });
        }
    }

    /// Whether it is at the lower end of a PCIe link.
    pub fn is_below_link(&self) -> bool {
        self.pcie.as_ref().is_some_and(|pcie| pcie.role == Some(Role::Lower))
    }

    /// The address without its function's number. All functions at it share one link.
    pub fn slot_address(&self) -> &str {
        self.address.rsplit_once('.').map_or(&self.address, |(slot, _)| slot)
    }

    /// The bridge that this is behind.
    pub fn parent<'a>(&self, devices: &'a [Self]) -> Option<&'a Self> {
        let mut parts = self.address.rsplitn(3, ':').skip(1);
        let (bus, domain) = (u8::from_str_radix(parts.next()?, 16).ok().filter(|bus| *bus != 0)?, parts.next()?);
        devices.iter().find(|other| {
            other.secondary_bus == Some(bus)
                && other.address != self.address
                && other.address.split(':').next() == Some(domain)
        })
    }

    /// This device and all above it.
    pub fn chain(&self, devices: &[Self]) -> Vec<Self> {
        const DEEPEST: usize = 32;
        std::iter::successors(Some(self), |device| device.parent(devices)).take(DEEPEST).cloned().collect()
    }
}
