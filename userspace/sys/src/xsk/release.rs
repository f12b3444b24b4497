//! Waiting for a closed socket's queue. The kernel lets go of it later, on a work queue (`xp_release_deferred`).

use std::io;
use std::time::Duration;

use super::socket::Options;

const PAUSE: Duration = Duration::from_millis(10);
const MOST_PAUSES: u32 = 300;

/// Tries `bind` again for as long as a closed socket holds the queue, for up to 3 s.
pub fn bind_when_free(mut bind: impl FnMut() -> io::Result<()>, mut sleep: impl FnMut(Duration)) -> io::Result<()> {
    for _ in 0..MOST_PAUSES {
        match bind() {
            Err(error) if error.raw_os_error() == Some(libc::EBUSY) => sleep(PAUSE),
            outcome => return outcome,
        }
    }
    bind()
}

impl Options {
    /// A socket that can be bound only once the driver has done with this one, after it was closed. A zero-copy driver
    /// restarts the queue then, and ice drops the carrier (`ice_qp_dis`). `None` in copy mode, which no driver notices.
    pub fn release_probe(&self) -> Option<Self> {
        self.zero_copy.then_some(Self {
            zero_copy: false,
            multi_buffer: false,
            receive_chunks: 1,
            send_chunks: 0,
            busy_poll: false,
            ..*self
        })
    }
}
