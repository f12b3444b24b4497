//! How a queue wakes the kernel.

use std::io;

/// The system calls that make the kernel look at the rings.
pub trait Kick {
    fn kick_send(&self) -> io::Result<()>;
    fn kick_receive(&self);
    /// Wakes a zero-copy driver, as the kicks don't when the socket prefers busy polling.
    fn wake_driver(&self);
}
