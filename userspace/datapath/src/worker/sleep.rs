//! How a worker waits between two rounds of its tasks.

use std::thread;

use wirepace_core::time::{MICROSECOND, Mono, SECOND};

use crate::clock::now;
use crate::support::duration;

const WIDEST_MARGIN_NS: i64 = 120 * MICROSECOND;
const NARROWEST_MARGIN_NS: i64 = 20 * MICROSECOND;
const SHORTEST_SLEEP_NS: i64 = 10 * MICROSECOND;

/// When a worker must next be awake.
#[derive(Clone, Copy, Debug)]
pub struct Wake {
    exactly: Mono,
    around: Mono,
}

impl Default for Wake {
    fn default() -> Self {
        Self { exactly: Mono::NEVER, around: Mono::NEVER }
    }
}

impl Wake {
    /// A packet is due at this time, so the worker spins up to it.
    #[inline]
    pub fn exactly(&mut self, at: Mono) {
        self.exactly = self.exactly.min(at);
    }

    /// The worker may sleep until this time, and wake a little late.
    #[inline]
    pub fn around(&mut self, at: Mono) {
        self.around = self.around.min(at);
    }
}

/// Sleeps until shortly before a deadline, and leaves the rest to spinning. It learns how late this host wakes it.
pub struct Sleeper {
    margin_ns: i64,
}

impl Default for Sleeper {
    fn default() -> Self {
        Self { margin_ns: WIDEST_MARGIN_NS }
    }
}

/// When a sleep began, when it should have ended, and when it did.
pub struct Slept {
    pub from: Mono,
    pub due: Mono,
    pub until: Mono,
}

impl Sleeper {
    #[inline]
    pub fn sleep(&mut self, wake: Wake) -> Slept {
        let until = wake.around.min(wake.exactly + -self.margin_ns);
        let from = now();
        let ns = (until - from).min(SECOND);
        if ns < SHORTEST_SLEEP_NS {
            return Slept { from, due: from, until: from };
        }
        thread::park_timeout(duration(ns));
        let woke = now();
        // Steps of these sizes settle where one wake-up in about thirty is late.
        let was_late = woke - until > self.margin_ns;
        let step = if was_late { self.margin_ns / 8 } else { -self.margin_ns / 256 };
        self.margin_ns = (self.margin_ns + step).clamp(NARROWEST_MARGIN_NS, WIDEST_MARGIN_NS);
        Slept { from, due: from + ns, until: woke }
    }
}
