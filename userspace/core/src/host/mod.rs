//! What a host is like, what its counters did, and what follows from that.

pub mod counters;
pub mod driver;
mod facts;
mod finding;
pub mod findings;
pub mod hardware;
pub mod hardware_evidence;
pub mod inspection;
mod kernel_version;
mod known_faults;
pub mod light;
pub mod pci;
pub mod pci_dump;
pub mod pci_findings;
mod pci_text;
mod pci_title;
pub mod pcie_model;
pub mod placement;
pub mod port_plan;
pub mod setting;
mod tlp;

pub use counters::Named;
pub use facts::{Coalescing, Facts, HostRecord, Hosts, Interrupt, Nic, Pause, SleepState, System, UpTo, XdpAbilities};
pub use kernel_version::KernelVersion;
