//! The kernel answers with a bare errno. These say what it means here.

use std::io;

use wirepace_core::findings::Error;
use wirepace_core::{Failure, Result};
use wirepace_sys::privileges::{self, Capability};
use wirepace_sys::xsk::{Options, Stage};

use crate::nic::Nic;
use crate::privileges::{require_capabilities, setcap_hint};

pub fn check_privileges(needs_program: bool) -> Result<()> {
    let all = [Capability::NetRaw, Capability::NetAdmin, Capability::Bpf];
    require_capabilities("AF_XDP", if needs_program { &all } else { &all[..1] })
}

pub fn attach_failed(nic: &Nic, native: bool, cause: &io::Error) -> Failure {
    let (interface, error) = (nic.port.name.clone(), cause.to_string());
    Failure::of(match cause.raw_os_error() {
        Some(libc::EBUSY | libc::EEXIST) => Error::ProgramAbove { interface },
        _ if native => Error::NativeRefused { driver: nic.driver_name().into(), interface, mtu: nic.port.mtu, error },
        _ => Error::GenericRefused { interface, error },
    })
}

/// `queues` is how many the trial may bind, each with these options.
pub fn open_failed(nic: &Nic, options: &Options, queues: u32, (stage, cause): (Stage, io::Error)) -> Failure {
    let (interface, queue, error) = (nic.port.name.clone(), options.queue, cause.to_string());
    Failure::of(match (stage, cause.raw_os_error()) {
        (Stage::Create, Some(libc::EAFNOSUPPORT)) => Error::NoAfXdp {},
        (Stage::Memory, Some(libc::ENOBUFS | libc::ENOMEM | libc::EPERM)) => Error::LockedMemory {
            needed_kib: (options.locked_bytes() as u64 * u64::from(queues)) >> 10,
            limit_kib: privileges::locked_memory_limit().unwrap_or(0) >> 10,
            remedy: setcap_hint(false),
        },
        (Stage::BusyPoll, _) => Error::BusyPollRefused { error },
        (Stage::Bind, Some(libc::EBUSY)) => Error::QueueInUse { queue, interface },
        (Stage::Bind, _) if options.zero_copy => {
            Error::NoZeroCopy { driver: nic.driver_name().into(), interface, mtu: nic.port.mtu, error }
        }
        _ => Error::SocketRefused { queue, interface, error },
    })
}
