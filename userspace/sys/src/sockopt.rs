//! Socket options that no crate wraps.

pub(crate) mod kernel_struct;

use std::io;
use std::os::fd::{AsFd, AsRawFd};

use libc::c_int;

use crate::checked;

/// # Safety
/// Implement only for C structs of integers, for which every bit pattern is valid.
pub(crate) unsafe trait Plain: Sized {
    fn zeroed() -> Self {
        // SAFETY: all-zero is a valid value, by the trait's contract.
        unsafe { std::mem::zeroed() }
    }
}

macro_rules! plain {
    ($($type:ty),+) => {
        // SAFETY: each is an integer, or a C struct or array of integers.
        $(unsafe impl $crate::sockopt::Plain for $type {})+
    };
}
pub(crate) use plain;

plain!(c_int, [u32; 9]);

pub(crate) fn set<T: Plain>(socket: impl AsFd, level: c_int, name: c_int, value: T) -> io::Result<()> {
    let fd = socket.as_fd().as_raw_fd();
    // SAFETY: the pointer and length describe `value`, which outlives the call.
    checked(unsafe { libc::setsockopt(fd, level, name, (&raw const value).cast(), size_of::<T>() as u32) }).map(drop)
}

/// Fields that an older kernel doesn't fill stay zero.
pub(crate) fn get<T: Plain>(socket: impl AsFd, level: c_int, name: c_int) -> io::Result<T> {
    let (mut value, mut length) = (T::zeroed(), size_of::<T>() as u32);
    // SAFETY: the kernel writes at most `length` bytes into `value`, and any bytes make a valid `T`.
    checked(unsafe {
        libc::getsockopt(socket.as_fd().as_raw_fd(), level, name, (&raw mut value).cast(), &mut length)
    })?;
    Ok(value)
}

/// Asks for a buffer beyond the system's limit if privileged, else for as much as is allowed. Returns the size granted.
pub(crate) fn enlarge(socket: impl AsFd, [forced, polite]: [c_int; 2], bytes: c_int) -> io::Result<usize> {
    set(&socket, libc::SOL_SOCKET, forced, bytes).or_else(|_| set(&socket, libc::SOL_SOCKET, polite, bytes))?;
    Ok(get::<c_int>(socket, libc::SOL_SOCKET, polite)? as usize)
}

pub(crate) const SEND_BUFFER: [c_int; 2] = [libc::SO_SNDBUFFORCE, libc::SO_SNDBUF];
pub(crate) const RECEIVE_BUFFER: [c_int; 2] = [libc::SO_RCVBUFFORCE, libc::SO_RCVBUF];
