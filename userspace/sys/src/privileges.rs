//! What this process may do.

use std::{fs, io};

use caps::{CapSet, CapsHashSet};

use nix::sys::resource::{Resource, getrlimit, setrlimit};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Capability {
    NetBindService = 10,
    NetAdmin = 12,
    NetRaw = 13,
    IpcLock = 14,
    SysAdmin = 21,
    Perfmon = 38,
    Bpf = 39,
}

impl Capability {
    pub fn name(self) -> &'static str {
        match self {
            Self::NetBindService => "CAP_NET_BIND_SERVICE",
            Self::NetAdmin => "CAP_NET_ADMIN",
            Self::NetRaw => "CAP_NET_RAW",
            Self::IpcLock => "CAP_IPC_LOCK",
            Self::SysAdmin => "CAP_SYS_ADMIN",
            Self::Perfmon => "CAP_PERFMON",
            Self::Bpf => "CAP_BPF",
        }
    }
}

/// Those of `wanted` that the process lacks.
pub fn missing(wanted: &[Capability]) -> Vec<Capability> {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let effective = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("CapEff:")?.trim(), 16).ok());
    let lacks = |capability: &Capability| effective.is_some_and(|mask| mask >> *capability as u32 & 1 == 0);
    wanted.iter().copied().filter(lacks).collect()
}

/// Drops all other capabilities of the calling thread, and of the threads that it starts, for good.
pub fn keep_only(wanted: &[Capability]) -> io::Result<()> {
    let is_wanted = |capability: &caps::Capability| wanted.iter().any(|wanted| *wanted as u8 == capability.index());
    let mut kept = caps::read(None, CapSet::Permitted).map_err(io::Error::other)?;
    kept.retain(is_wanted);
    // Root would otherwise get them all back by running a program.
    nix::sys::prctl::set_no_new_privs()?;
    let none = CapsHashSet::new();
    let sets = [
        (CapSet::Ambient, &none),
        (CapSet::Inheritable, &none),
        (CapSet::Effective, &kept),
        (CapSet::Permitted, &kept),
    ];
    sets.into_iter().try_for_each(|(set, capabilities)| caps::set(None, set, capabilities)).map_err(io::Error::other)
}

/// Raises the soft limits on locked memory and open files to the hard ones.
pub fn raise_limits() {
    for resource in [Resource::RLIMIT_MEMLOCK, Resource::RLIMIT_NOFILE] {
        // If this fails, whatever runs into the limit says so.
        let _ = getrlimit(resource).and_then(|(_, hard)| setrlimit(resource, hard, hard));
    }
}

pub fn locked_memory_limit() -> Option<u64> {
    getrlimit(Resource::RLIMIT_MEMLOCK).ok().map(|(soft, _)| soft)
}
