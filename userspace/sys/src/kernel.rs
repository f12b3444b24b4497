//! How the running kernel was built, and what state it is in.

use std::fs;

/// What `uname -r` and `uname -v` print.
pub fn release_and_build() -> Option<(String, String)> {
    let read = |name| fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok();
    read("osrelease").zip(read("version"))
}

/// Whether it has found a page freed in a bad state since it booted.
pub fn has_seen_bad_page() -> bool {
    const TAINT_BAD_PAGE: u32 = 5;
    let taint = fs::read_to_string("/proc/sys/kernel/tainted").ok().and_then(|text| text.trim().parse::<u64>().ok());
    taint.is_some_and(|taint| taint >> TAINT_BAD_PAGE & 1 == 1)
}

/// Whether the configuration that a distribution installs beside its kernel says that it looks for such pages.
pub fn is_known_to_check_pages() -> bool {
    const OPTIONS: [&str; 3] =
        ["CONFIG_INIT_ON_ALLOC_DEFAULT_ON=y", "CONFIG_INIT_ON_FREE_DEFAULT_ON=y", "CONFIG_DEBUG_VM=y"];
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let places = [format!("/boot/config-{}", release.trim()), format!("/lib/modules/{}/config", release.trim())];
    places
        .iter()
        .filter_map(|place| fs::read_to_string(place).ok())
        .any(|config| config.lines().any(|line| OPTIONS.contains(&line)))
}

/// Has all threads allocate from one heap, since glibc can shrink no other. Call it before any thread starts.
pub fn share_one_heap() {
    // SAFETY: it has no preconditions.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1)
    };
}

/// Gives the heap's free pages back to the kernel.
pub fn release_free_memory() {
    // SAFETY: it has no preconditions.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0)
    };
}
