//! Bounds and measures the frames that stand in this host's transmit queue. They have their send time already, so their
//! wait would read as the path's delay. At line rate the wire has no time to spare, and a backlog never drains.

use wirepace_core::time::{MICROSECOND, MILLISECOND, Mono};
use wirepace_core::trial::Pattern;
use wirepace_core::units::exceeds_speed;

use super::backlog_gauge::{BacklogGauge, WINDOW_NS};
use super::stamped_backlog::StampSampler;

/// How far a paced flow may run ahead of the wire. It keeps the wire busy across a system call.
const MOST_AHEAD_NS: f64 = 20e3;
/// A standing backlog above this is drained. It builds up where the wire is slower than its nominal speed.
const MOST_STANDING_NS: i64 = 100 * MICROSECOND;
/// How often a flood in copy mode lets its queue empty, and the longest that it waits for that.
const WAY_PERIOD_NS: i64 = 100 * MILLISECOND;
const LONGEST_EMPTYING_NS: i64 = 20 * MILLISECOND;
/// The time that the queueing discipline then gets to send what it holds.
const QDISC_TURN_NS: f64 = 20e3;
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
    /// The flow asks for more than the wire carries.
    floods: bool,
    /// The queue was never empty in the latest window.
    stands: bool,
    /// When the flow next makes way for the host's own packets.
    next_way: Mono,
    /// Until then, nothing is sent while the queue has frames.
    empties_until: Mono,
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
            floods: least_gap_ns.is_none()
                && matches!(pattern, Pattern::Max | Pattern::Paced { .. } | Pattern::Poisson { .. }),
            stands: false,
            next_way: Mono::NEVER,
            empties_until: Mono::default(),
            gauge: BacklogGauge::default(),
            sampler: None,
        }
    }

    /// For copy mode. `__dev_direct_xmit` ignores the byte queue limit, but its frames count toward it, so the host's
    /// own packets wait for as long as a flood keeps the queue full.
    #[must_use]
    pub fn making_way(self) -> Self {
        Self { next_way: if self.floods { Mono::default() } else { Mono::NEVER }, ..self }
    }

    /// Whether the wire has room for a batch now. `in_flight` gives the queue's frames.
    #[inline(never)]
    pub(super) fn has_room(&mut self, now: Mono, in_flight: impl FnOnce() -> Option<usize>) -> bool {
        if now >= self.next_way {
            // On the clock's own multiples, so that flows which share a queue make way together.
            self.next_way = Mono((now.0 / WAY_PERIOD_NS + 1) * WAY_PERIOD_NS);
            self.empties_until = if self.stands { now + LONGEST_EMPTYING_NS } else { now };
        }
        if now < self.empties_until {
            if in_flight().is_none_or(|frames| frames == 0) {
                (self.empties_until, self.updated) = (now, now);
                self.ahead_ns = MOST_AHEAD_NS + QDISC_TURN_NS;
            }
            return false;
        }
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
        self.stands = standing_ns > 0;
        self.window_end = None;
        self.least_frames = usize::MAX;
    }
}
