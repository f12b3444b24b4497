//! How many packets may leave together. They share a send time, so a batch is no larger than the rate needs.

use wirepace_core::trial::{FlowSpec, Pattern};

pub const MOST_IN_BATCH: usize = 64;
const USUAL_BYTES: usize = 20 << 10;
/// For a flow that runs flat out, or whose sender is CPU-bound.
const LARGEST_BYTES: usize = 128 << 10;
/// A send that takes this share of its packets' time leaves too little to make up a pause.
const SLOW_SHARE: f64 = 0.875;
/// Batches grow only after so many slow sends, since a few may have been interrupted.
const SLOW_SENDS: usize = 8;

pub(super) struct BatchSize {
    pub usual: usize,
    largest: usize,
    /// What a slow send takes for each packet.
    slow_ns: f64,
    /// Slow sends of a full batch, less the other sends.
    slow_sends: usize,
}

impl BatchSize {
    pub fn new(spec: &FlowSpec) -> Self {
        let packet_bytes = spec.settings.mix.map_or(spec.payload_bytes as usize, |mix| mix.mean_frame_bytes() as usize);
        let fitting = |bytes: usize| (bytes / packet_bytes.max(1)).clamp(1, MOST_IN_BATCH);
        let slow_ns = match spec.pattern {
            Pattern::Paced { gap_ns } | Pattern::Poisson { gap_ns } => SLOW_SHARE * gap_ns,
            Pattern::Max | Pattern::Burst { .. } | Pattern::Request | Pattern::Reply => f64::INFINITY,
        };
        let usual = fitting(if spec.pattern == Pattern::Max { LARGEST_BYTES } else { USUAL_BYTES });
        Self { usual, largest: fitting(LARGEST_BYTES), slow_ns, slow_sends: 0 }
    }

    #[inline]
    pub fn most(&self) -> usize {
        self.usual + self.slow_sends.saturating_sub(SLOW_SENDS)
    }

    /// Handing `packets` to the kernel took `took_ns`. Larger batches take fewer system calls.
    #[inline]
    pub fn note_send(&mut self, packets: usize, took_ns: i64) {
        if packets < self.most() || (took_ns as f64) < self.slow_ns * packets as f64 {
            self.slow_sends = self.slow_sends.saturating_sub(1);
        } else if self.most() < self.largest {
            self.slow_sends += 1;
        }
    }
}
