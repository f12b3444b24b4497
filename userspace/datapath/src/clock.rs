//! This host's monotonic clock, and the way to it from the wall clock.

use wirepace_core::time::{ClockMap, MICROSECOND, Mono, Stamp};
use wirepace_sys::clock;

const LEAST_STEP_NS: i64 = 2 * MICROSECOND;

#[inline]
pub fn now() -> Mono {
    Mono(clock::monotonic())
}

/// Turns the kernel's wall-clock stamps into monotonic ones, even while the wall clock is stepped.
pub struct WallClock {
    /// The wall clock less the monotonic one.
    offset_ns: i64,
    /// The offset before a step, and when the step was seen. It is kept until a packet from after the step comes.
    earlier: Option<(i64, Mono)>,
    /// Packets yet to be read arrived after this.
    pub(crate) read_until: Mono,
}

impl Default for WallClock {
    fn default() -> Self {
        Self::with_offset(clock::wall_offset().ns)
    }
}

impl WallClock {
    fn with_offset(offset_ns: i64) -> Self {
        Self { offset_ns, earlier: None, read_until: Mono::default() }
    }

    /// Call it when a packet has been read, before its stamp is converted.
    #[inline]
    pub(crate) fn watch_for_step(&mut self) {
        // The quick reading also differs when this thread was interrupted in the middle of it.
        if self.is_step(clock::wall() - clock::monotonic(), 0) {
            let offset = clock::wall_offset();
            if self.is_step(offset.ns, offset.error_ns) {
                self.step(offset.ns, now());
            }
        }
    }

    /// Follows any step, for a reader that lets no packets queue up.
    pub fn resynchronise(&mut self) {
        self.watch_for_step();
        self.earlier = None;
    }

    #[inline]
    fn is_step(&self, offset_ns: i64, error_ns: i64) -> bool {
        clock::WallOffset { ns: offset_ns, error_ns }.step_since(self.offset_ns, LEAST_STEP_NS).is_some()
    }

    fn step(&mut self, offset_ns: i64, now: Mono) {
        self.earlier = Some((self.offset_ns, now));
        self.offset_ns = offset_ns;
    }

    pub fn stamp(&self, time: Mono) -> Stamp {
        ClockMap::fixed(self.offset_ns).stamp(time)
    }

    /// When a packet with this stamp of the kernel's arrived.
    #[inline]
    pub fn monotonic(&mut self, wall_ns: i64) -> Mono {
        let by_new_offset = Mono(wall_ns - self.offset_ns);
        let Some((old_offset_ns, step_seen)) = self.earlier else { return by_new_offset };
        let by_old_offset = Mono(wall_ns - old_offset_ns);
        let possible = self.read_until..=step_seen;
        if possible.contains(&by_old_offset) && !possible.contains(&by_new_offset) {
            return by_old_offset;
        }
        self.earlier = None;
        by_new_offset
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_clock_shows_a_step_that_exceeds_its_error() {
        let wall = WallClock::with_offset(0);
        for sign in [1, -1] {
            assert!(wall.is_step(sign * 3_600_000_000_000, 1700));
            assert!(wall.is_step(sign * 3000, 20));
            assert!(!wall.is_step(sign * 3000, 1700));
        }
    }

    #[test]
    fn packets_queued_across_a_step_of_the_wall_clock_keep_their_times() {
        for step in [1_000_000_000, -1_000_000_000] {
            let mut wall = WallClock::with_offset(5_000_000_000);
            wall.read_until = Mono(1000);
            wall.step(5_000_000_000 + step, Mono(2000));
            let stamps = [5_000_001_100, 5_000_001_200, 5_000_001_900 + step, 5_000_002_500 + step];
            assert_eq!(stamps.map(|stamp| wall.monotonic(stamp).0), [1100, 1200, 1900, 2500]);
        }
    }
}
