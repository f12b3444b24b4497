//! Threads, locks and random bytes, with the errors that a user is to see.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use wirepace_core::{Context, Result};

/// A negative time is none.
pub fn duration(ns: i64) -> Duration {
    Duration::from_nanos(ns.max(0) as u64)
}

/// Ignores poisoning, so that one thread's panic doesn't take the others' shared state with it.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn spawn<T: Send + 'static>(name: &str, work: impl FnOnce() -> T + Send + 'static) -> Result<JoinHandle<T>> {
    thread::Builder::new().name(name.into()).spawn(work).cannot("start a thread")
}

pub fn random<const N: usize>() -> Result<[u8; N]> {
    wirepace_sys::random().cannot("get random bytes")
}
