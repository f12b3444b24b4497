//! The times for which a worker stood still, as it saw them itself.

use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering};

use wirepace_core::measure::stalls::{LEAST_STALL_NS, Stall};
use wirepace_core::time::{MICROSECOND, Mono};

/// At least a second's worth.
const KEPT: usize = 1024;
/// A slow host may need this long for a packet, so a round that took less for each may all have been work.
const SLOWEST_PACKET_NS: i64 = 20 * MICROSECOND;

/// Its worker writes without waiting, and each reader keeps a position of its own.
pub struct StallLog {
    entries: Box<[[AtomicI64; 3]]>,
    written: AtomicUsize,
}

impl Default for StallLog {
    fn default() -> Self {
        Self { entries: (0..KEPT).map(|_| Default::default()).collect(), written: AtomicUsize::new(0) }
    }
}

impl StallLog {
    /// Notes a time in which the worker handled so many packets, if it was long.
    #[inline]
    pub(super) fn note(&self, from: Mono, until: Mono, packets: u64) {
        if until - from >= LEAST_STALL_NS {
            self.add([from.0, until.0, packets as i64 * SLOWEST_PACKET_NS]);
        }
    }

    #[cold]
    fn add(&self, values: [i64; 3]) {
        let position = self.position();
        for (field, value) in self.entries[position % KEPT].iter().zip(values) {
            field.store(value, Ordering::Relaxed);
        }
        self.written.store(position + 1, Ordering::Release);
    }

    /// Where the next stall will go.
    pub fn position(&self) -> usize {
        self.written.load(Ordering::Acquire)
    }

    /// The stalls from `position` on, which it moves to the end.
    pub fn read(&self, position: &mut usize) -> Vec<Stall> {
        let end = self.position();
        let first = std::mem::replace(position, end).max(end.saturating_sub(KEPT));
        let stall = |position: usize| {
            let values = self.entries[position % KEPT].each_ref().map(|field| field.load(Ordering::Acquire));
            let [from, until, most_work_ns] = values;
            let is_intact = self.position() - position < KEPT;
            is_intact.then_some(Stall { from: Mono(from), until: Mono(until), most_work_ns })
        };
        (first..end).filter_map(stall).collect()
    }
}
