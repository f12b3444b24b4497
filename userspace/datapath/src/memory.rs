//! Refuses what a cgroup's memory limit has no room for, since the kernel would kill the process without a word.

use wirepace_core::findings::Error;
use wirepace_core::{Failure, Result};
use wirepace_sys::cgroup;

/// For what a trial allocates as it runs: histograms, records and messages.
const SPARE_BYTES: u64 = 8 << 20;

/// Fails unless so many more bytes fit.
pub fn require_memory(bytes: u64) -> Result<()> {
    let Some(memory) = cgroup::memory().filter(|memory| memory.free_bytes < bytes + SPARE_BYTES) else { return Ok(()) };
    let needed_bytes = memory.limit_bytes - memory.free_bytes + bytes + SPARE_BYTES;
    Err(Failure::of(Error::MemoryLimit { needed_kib: needed_bytes >> 10, limit_kib: memory.limit_bytes >> 10 }))
}
