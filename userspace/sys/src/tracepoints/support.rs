//! What the watches of workers and of drops share.

use std::os::unix::fs::MetadataExt;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{fs, io};

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The inode of one of the calling thread's namespaces, such as `net`.
pub fn namespace_inode(kind: &str) -> io::Result<u32> {
    Ok(fs::metadata(format!("/proc/thread-self/ns/{kind}"))?.ino() as u32)
}
