//! What a host is like, what its counters did, and what follows from that.

pub mod counters;
mod facts;
mod finding;
pub mod findings;
pub mod inspection;
pub mod pci;
pub mod pci_dump;
pub mod pci_findings;
mod pci_text;
mod pci_title;
pub mod pcie_model;
mod tlp;

pub use counters::Named;
pub use facts::{Coalescing, Facts, HostRecord, Hosts, Interrupt, Nic, Pause, SleepState, System, UpTo, XdpAbilities};

#[doc(hidden)]
pub use crate::compat::in_host::*;
