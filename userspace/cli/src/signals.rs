//! The first Ctrl-C, SIGTERM or SIGHUP asks for the results so far. A second Ctrl-C ends the process at once.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::flag;
use wirepace_core::{Context, Result};

static CAUGHT: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);
static WINDING_UP: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

pub fn watch() -> Result<()> {
    flag::register_conditional_shutdown(SIGINT, 128 + SIGINT, WINDING_UP.clone()).cannot("catch signals")?;
    let catch = |signal| flag::register_usize(signal, CAUGHT.clone(), signal as usize).map(drop);
    // A user who ran this under nohup wants it to outlive the login.
    let hang_up = (!is_ignored(SIGHUP)).then_some(SIGHUP);
    [SIGINT, SIGTERM].into_iter().chain(hang_up).try_for_each(catch).cannot("catch signals")
}

fn is_ignored(signal: i32) -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> (signal - 1) & 1 == 1)
}

pub fn caught() -> Option<u8> {
    let signal = Some(CAUGHT.load(Ordering::Relaxed) as u8).filter(|signal| *signal != 0)?;
    // Not sooner: sudo and timeout pass on a signal that the whole process group has just had.
    static FIRST_SEEN: LazyLock<std::time::Instant> = LazyLock::new(std::time::Instant::now);
    WINDING_UP.store(FIRST_SEEN.elapsed().as_millis() > 200, Ordering::Relaxed);
    Some(signal)
}
