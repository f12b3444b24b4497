//! Arrival times from a NIC's own clock.

use wirepace_core::time::{ClockMap, MILLISECOND, Mono};

/// A NIC's stamp further than this from the kernel's is not a stamp of this packet on that clock.
const REACH_NS: i64 = 100 * MILLISECOND;

/// The NIC's stamp on this host's clock. `near` is the kernel's stamp of the same packet.
#[inline(always)]
pub(super) fn host_time(nic_clock: Option<ClockMap>, nic_at: Option<i64>, near: Mono) -> Option<Mono> {
    let at = Mono(nic_at?.wrapping_sub(nic_clock?.offset_at(near)));
    ((near - at).unsigned_abs() < REACH_NS as u64).then_some(at)
}
