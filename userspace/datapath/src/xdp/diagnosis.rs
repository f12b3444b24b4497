//! The kernel answers with a bare errno. These say what it means here, and what to do.

use std::io;

use wirepace_core::{Failure, Result};
use wirepace_sys::privileges::{self, Capability};
use wirepace_sys::xsk::{Options, Stage};

use crate::nic::Nic;
use crate::privileges::{require_capabilities, setcap_hint};

pub fn check_privileges(needs_program: bool) -> Result<()> {
    let all = [Capability::NetRaw, Capability::NetAdmin, Capability::Bpf];
    require_capabilities("AF_XDP", if needs_program { &all } else { &all[..1] })
}

/// Whether the interface is of a kind that AF_XDP can serve.
pub fn check_interface(nic: &Nic) -> Result<()> {
    let name = &nic.port.name;
    let failure = match nic.port.kind.as_deref() {
        _ if nic.port.mac.is_none() => {
            Failure::new(format!("{name} is not an Ethernet interface")).hint("use --engine kernel")
        }
        None | Some("veth" | "tun") => return Ok(()),
        Some("bond") => Failure::new(format!("{name} is a bond, whose members AF_XDP would bypass"))
            .hint("use --engine kernel, or take a port out of the bond and give it an address"),
        Some(kind) => Failure::new(format!("{name} is a {kind} device, with no queues of its own for AF_XDP"))
            .hint("use --engine kernel, or test through an address on the physical port or on its 802.1Q VLAN"),
    };
    Err(failure)
}

pub fn would_reset(nic: &Nic) -> Failure {
    let name = &nic.port.name;
    Failure::new(format!("attaching to {} may reset the link of {name}, which was not named", nic.driver_name()))
        .hint(format!("allow it with --interface {name} on that host"))
}

pub fn other_program(nic: &Nic, id: u32) -> Failure {
    Failure::new(format!("{} already has an XDP program (id {id}), which is left alone", nic.port.name))
        .hint(format!("`bpftool prog show id {id}` tells whose it is; stop that, or receive with --rx-engine kernel"))
}

pub fn load_failed(error: &io::Error) -> Failure {
    Failure::new(format!("the kernel refused the XDP program: {error}"))
        .hint("it needs multi-buffer XDP, which came with Linux 5.18; or use --engine kernel")
}

pub fn attach_failed(nic: &Nic, native: bool, error: &io::Error) -> Failure {
    let (name, mtu) = (&nic.port.name, nic.port.mtu);
    match error.raw_os_error() {
        Some(libc::EBUSY | libc::EEXIST) => {
            Failure::new(format!("{name} or a device above it already has an XDP program"))
                .hint("it is left alone; stop it, or receive with --rx-engine kernel")
        }
        _ if native => {
            Failure::new(format!("{} refused native XDP on {name} at MTU {mtu}: {error}", nic.driver_name()))
                .hint("use --xdp-mode generic; or lower the MTU, or switch off LRO and hardware GRO")
        }
        _ => Failure::new(format!("cannot attach generic XDP to {name}: {error}")).hint("use --engine kernel"),
    }
}

pub fn open_failed(nic: &Nic, options: &Options, queues: u32, (stage, error): (Stage, io::Error)) -> Failure {
    let (name, queue) = (&nic.port.name, options.queue);
    match (stage, error.raw_os_error()) {
        (Stage::Create, Some(libc::EAFNOSUPPORT)) => {
            Failure::new("this kernel has no AF_XDP").hint("use --engine kernel")
        }
        (Stage::Memory, Some(libc::ENOBUFS | libc::ENOMEM | libc::EPERM)) => {
            let needed = (options.locked_bytes() * queues as usize) >> 10;
            let limit = privileges::locked_memory_limit().unwrap_or(0) >> 10;
            Failure::new(format!("AF_XDP needs up to {needed} KiB of locked memory, and the limit is {limit} KiB"))
                .hint(format!("raise it with `ulimit -l {needed}`, or {}", setcap_hint(false)))
        }
        (Stage::BusyPoll, _) => {
            Failure::new(format!("cannot switch busy polling on: {error}")).hint("leave out --busy-poll")
        }
        (Stage::Bind, Some(libc::EBUSY)) => {
            Failure::new(format!("another process has an AF_XDP socket on queue {queue} of {name}"))
                .hint("wait for it to finish, or use --engine kernel")
        }
        (Stage::Bind, _) if options.zero_copy => {
            Failure::new(format!("{} has no zero-copy on {name} at MTU {}: {error}", nic.driver_name(), nic.port.mtu))
                .hint("use --xdp-mode auto, or try MTU 1500")
        }
        _ => Failure::new(format!("cannot open an AF_XDP socket on queue {queue} of {name}: {error}")),
    }
}

pub fn no_multi_buffer(sending: bool) -> Failure {
    let remedy = if sending { "send with --tx-engine kernel" } else { "use --capture head or --rx-engine kernel" };
    Failure::new("this kernel's AF_XDP can't carry whole jumbo frames, which came with Linux 6.6")
        .hint(format!("{remedy}, or use --size 3750 or less"))
}
