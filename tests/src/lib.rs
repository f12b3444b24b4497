//! Hosts in private network namespaces, a faulty link between them, and the real binary run on them. Needs root.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

pub mod circuit;
mod faulty_link;
mod host;
mod process;
mod profile;
mod rig;

pub use faulty_link::Faults;
pub use host::Host;
pub use process::{Finished, Process, Scratch, binary, codes, column, expect, number, wait_until};
pub use profile::profile;
pub use rig::{A, B, B6, Rig};

pub const ENGINES: [&str; 2] = ["xdp", "kernel"];
/// Matches the load in an nftables rule, either way: its kind is 0, in the probe's fifth byte.
pub const DATA: &str = "meta l4proto udp udp length > 20 @th,96,8 0";
