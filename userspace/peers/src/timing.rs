//! Arrival times, and waiting.

use std::os::fd::AsFd;
use std::thread;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, ppoll};
use socket2::Socket;
use wirepace_core::time::{MICROSECOND, MILLISECOND, Mono};
use wirepace_datapath::WallClock;
use wirepace_datapath::now;
use wirepace_sys::udp::Datagram;

/// So that Ctrl-C is noticed.
const LONGEST_NAP_NS: i64 = 50 * MILLISECOND;
const SPIN_NS: i64 = 100 * MICROSECOND;

/// When a datagram arrived. The kernel stamps nothing for a moment after it is first asked to.
pub fn arrival(clock: &mut WallClock, datagram: &Datagram<'_>) -> Mono {
    datagram.stamp.map_or_else(now, |stamp| clock.monotonic(stamp))
}

fn nap_before(deadline: Mono) -> Duration {
    Duration::from_nanos((deadline - now()).clamp(0, LONGEST_NAP_NS) as u64)
}

/// Returns at `deadline` or sooner: sleeps while it is far off, so that a caller's loop spins only the rest.
pub fn approach(deadline: Mono) {
    if deadline - now() > SPIN_NS {
        thread::sleep(nap_before(deadline + -SPIN_NS));
    }
}

/// Returns at `deadline` or sooner.
pub fn await_datagram(socket: &Socket, deadline: Mono) {
    // An interruption is an early return.
    let _ = ppoll(&mut [PollFd::new(socket.as_fd(), PollFlags::POLLIN)], Some(nap_before(deadline).into()), None);
}
