//! Wirepace's interface to Linux, and all of its `unsafe`.
//!
//! Network calls act on the calling thread's network namespace, so nothing here reads `/sys/class/net`, which shows
//! the namespace of whoever mounted it.

#![allow(unsafe_code)]

pub mod cgroup;
pub mod clock;
pub mod counters;
pub mod cpu;
pub mod ethtool;
pub mod firewall;
pub mod head_ring;
pub mod kernel;
pub mod link;
mod mapping;
pub mod namespace;
pub mod netdev;
mod netlink;
pub mod nic_clock;
pub mod packet_socket;
pub mod pci;
pub mod pmu;
pub mod privileges;
pub mod program;
pub mod qdisc;
pub mod relay_port;
pub mod route;
pub mod rss;
mod sockopt;
pub mod sysctl;
pub mod tap;
pub mod tcp;
pub mod tracepoints;
pub mod udp;
pub mod undo;
pub mod xsk;

use std::io;

pub use wirepace_ebpf as ebpf;

/// For tokens and secrets.
pub fn random<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|error| io::Error::other(error.to_string()))?;
    Ok(bytes)
}

/// A system call's result, with `errno` as the error.
fn checked<T: PartialOrd + Default>(result: T) -> io::Result<T> {
    if result < T::default() { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// A 64-bit field of a struct that was read as 32-bit words.
fn long_of(halves: &[u32]) -> u64 {
    halves
        .iter()
        .take(2)
        .flat_map(|half| half.to_ne_bytes())
        .collect::<Vec<_>>()
        .try_into()
        .map_or(0, u64::from_ne_bytes)
}
