//! Bounds and measures the frames that stand in this host's transmit queue. They have their send time already, so their
//! wait would read as the path's delay. At line rate the wire has no time to spare, and a backlog never drains.

use wirepace_core::time::{MICROSECOND, Mono};
use wirepace_core::trial::Pattern;
use wirepace_core::units::exceeds_speed;

use super::backlog_gauge::{BacklogGauge, WINDOW_NS};
use super::stamped_backlog::StampSampler;

/// How far a paced flow may run ahead of the wire. It keeps the wire busy across a system call.
const MOST_AHEAD_NS: f64 = 20e3;
/// A standing backlog above this is drained. It builds up where the wire is slower than its nominal speed.
const MOST_STANDING_NS: i64 = 100 * MICROSECOND;
/// With no backlog, one frame is on the wire and one awaits its completion.
pub(super) const FRAMES_IN_TRANSIT: usize = 2;

pub struct Backlog {
    /// One frame's time on the wire.
    frame_ns: f64,
    /// The flow's spacing when all the port's flows together fill the wire. `None` if it asks to overfill it.
    least_gap_ns: Option<f64>,
    /// How much of the flow's share of the wire was taken at `updated`.
    ahead_ns: f64,
    updated: Mono,
    window_end: Option<Mono>,
    least_frames: usize,
    pub(super) gauge: BacklogGauge,
    pub(crate) sampler: Option<StampSampler>,
}

impl Backlog {
    /// `port_bps` is the wire rate of all the port's paced flows, if there are others.
    pub fn new(pattern: Pattern, wire_bits: f64, speed_bps: f64, port_bps: Option<f64>) -> Self {
        let least_gap_ns = match pattern {
            Pattern::Paced { gap_ns } | Pattern::Poisson { gap_ns } => {
                let port_bps = port_bps.unwrap_or(wire_bits * 1e9 / gap_ns);
                (!exceeds_speed(port_bps, speed_bps)).then_some(gap_ns * (port_bps / speed_bps).min(1.0))
            }
            _ => None,
        };
        let frame_ns = wire_bits * 1e9 / speed_bps;
        Self {
            frame_ns,
            least_gap_ns,
            ahead_ns: 0.0,
            updated: Mono::default(),
            window_end: None,
            least_frames: usize::MAX,
            gauge: BacklogGauge::default(),
            sampler: None,
        }
    }

    /// Whether the wire has room for a batch now.
    #[inline(never)]
    pub(super) fn has_room(&mut self, now: Mono) -> bool {
        self.ahead_ns = (self.ahead_ns - (now - self.updated) as f64).max(0.0);
        self.updated = now;
        self.ahead_ns <= MOST_AHEAD_NS
    }

    /// Books a batch. `in_flight` is the queue's frames, with the batch's.
    #[inline(never)]
    pub(super) fn add(&mut self, frames: usize, in_flight: Option<usize>, now: Mono) {
        self.ahead_ns += frames as f64 * self.least_gap_ns.unwrap_or(0.0);
        let Some(in_flight) = in_flight.filter(|_| frames > 0) else { return };
        self.least_frames = self.least_frames.min(in_flight.saturating_sub(frames));
        if now < *self.window_end.get_or_insert(now + WINDOW_NS) {
            return;
        }
        let standing_ns = (self.least_frames.saturating_sub(FRAMES_IN_TRANSIT) as f64 * self.frame_ns) as i64;
        self.gauge.raise(standing_ns);
        if standing_ns > MOST_STANDING_NS && self.least_gap_ns.is_some() {
            self.ahead_ns += (standing_ns - MOST_STANDING_NS / 2) as f64;
        }
        self.window_end = None;
        self.least_frames = usize::MAX;
    }
}
