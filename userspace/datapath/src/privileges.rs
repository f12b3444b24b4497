//! What to tell a user who lacks capabilities.

use wirepace_core::findings::Error;
use wirepace_core::{Failure, Result};
use wirepace_sys::privileges::{self, Capability};

/// The command that grants every capability that Wirepace uses.
pub fn setcap_hint(for_namespaces: bool) -> String {
    let binary =
        std::env::current_exe().map_or_else(|_| "$(command -v wirepace)".into(), |path| path.display().to_string());
    let extra = if for_namespaces { ",cap_sys_admin" } else { "" };
    format!("run with sudo, or once: sudo setcap cap_net_raw,cap_net_admin,cap_bpf,cap_ipc_lock{extra}+ep {binary}")
}

/// Fails, naming `purpose`, unless the process has all that is `needed`.
pub fn require_capabilities(purpose: &str, needed: &[Capability]) -> Result<()> {
    let mut missing = privileges::missing(needed);
    // CAP_SYS_ADMIN includes all that CAP_BPF allows.
    if privileges::missing(&[Capability::SysAdmin]).is_empty() {
        missing.retain(|capability| *capability != Capability::Bpf);
    }
    if missing.is_empty() {
        return Ok(());
    }
    let capabilities = missing.iter().map(|capability| capability.name().into()).collect();
    let remedy = setcap_hint(needed.contains(&Capability::SysAdmin));
    Err(Failure::of(Error::NoPrivileges { purpose: purpose.into(), capabilities, remedy }))
}
