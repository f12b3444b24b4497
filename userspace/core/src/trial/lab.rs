//! What the lab's path does to frames: a delay, random loss and a bottleneck, the same each way.

use fastrand::Rng;

use crate::findings::{Failure, Result};
use crate::time::{MILLISECOND, Mono, SECOND};

/// The FCS, the preamble and the gap between frames.
const FRAMING_BYTES: usize = 24;
/// The bottleneck buffers one round trip, and at least this long and so many jumbo frames.
const LEAST_BUFFER_NS: i64 = 20 * MILLISECOND;
const LEAST_BUFFER_BITS: f64 = 4.0 * 9038.0 * 8.0;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct LabPath {
    pub round_trip_ns: i64,
    pub loss_ratio: f64,
    pub wire_bps: Option<f64>,
}

impl LabPath {
    /// Beyond these, the ends could not set a trial up.
    pub fn validate(&self) -> Result<()> {
        let refusal = if !(0..=SECOND).contains(&self.round_trip_ns) {
            "--lab-delay is at most 1s"
        } else if !(0.0..=0.2).contains(&self.loss_ratio) {
            "--lab-loss is at most 20%"
        } else if self.wire_bps.is_some_and(|bps| !(1e6..=1e10).contains(&bps)) {
            "--lab-rate is between 1M and 10G"
        } else {
            return Ok(());
        };
        Err(Failure::input(refusal))
    }
}

/// One direction of a [`LabPath`].
pub struct LabLink {
    path: LabPath,
    rng: Rng,
    /// When the bottleneck will have sent all that it holds.
    free_at_ns: f64,
}

impl LabLink {
    pub fn new(path: LabPath, seed: u64) -> Self {
        Self { path, rng: Rng::with_seed(seed), free_at_ns: 0.0 }
    }

    /// When a frame that comes at `now` leaves, which is never before an earlier one. `None` if it is lost.
    pub fn departure(&mut self, now: Mono, frame_bytes: usize) -> Option<Mono> {
        let LabPath { round_trip_ns, loss_ratio, wire_bps } = self.path;
        if self.rng.f64() < loss_ratio {
            return None;
        }
        let Some(bps) = wire_bps else { return Some(now + round_trip_ns / 2) };
        let buffer_ns = (round_trip_ns.max(LEAST_BUFFER_NS) as f64).max(LEAST_BUFFER_BITS * 1e9 / bps);
        let start_ns = self.free_at_ns.max(now.0 as f64);
        if start_ns - now.0 as f64 > buffer_ns {
            return None;
        }
        self.free_at_ns = start_ns + (frame_bytes + FRAMING_BYTES) as f64 * 8e9 / bps;
        Some(Mono(self.free_at_ns as i64) + round_trip_ns / 2)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 1250 bytes on the wire every 100 µs, which is 100 Mbit/s, for 10 s. Returns each frame's delay.
    fn delays_ns(path: LabPath) -> Vec<i64> {
        let mut link = LabLink::new(path, 1);
        let times = (0..100_000).map(|frame| Mono(frame * 100_000));
        times.filter_map(|now| Some(link.departure(now, 1226)? - now)).collect()
    }

    #[test]
    fn each_way_has_half_the_round_trip_and_the_whole_loss() {
        let delays = delays_ns(LabPath { round_trip_ns: 50 * MILLISECOND, loss_ratio: 0.01, wire_bps: None });
        assert!(delays.iter().all(|ns| *ns == 25 * MILLISECOND));
        // Four standard deviations of the binomial count.
        assert!(delays.len().abs_diff(99_000) < 126, "{}", delays.len());
    }

    #[test]
    fn the_bottleneck_passes_its_rate_and_buffers_one_round_trip() {
        let delays = delays_ns(LabPath { round_trip_ns: 50 * MILLISECOND, loss_ratio: 0.0, wire_bps: Some(20e6) });
        // A frame takes 500 µs, so 10 s pass 20,000 and the buffer holds 100.
        assert!(delays.len().abs_diff(20_100) <= 1, "{}", delays.len());
        assert_eq!(delays.iter().max(), Some(&(75 * MILLISECOND + 500_000)));
    }
}
