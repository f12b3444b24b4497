//! Waiting for a closed socket's queue. The kernel lets go of it later, on a work queue (`xp_release_deferred`).

use std::io;
use std::time::Duration;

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
