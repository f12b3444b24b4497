//! Relates two hosts' clocks from two-way probes, and bounds the error of doing so.
//!
//! No delay is negative, so each exchange pins the offset within an interval as wide as its round trip. A line through
//! the middles of the narrowest intervals gives the offset and drift to apply. The bound rests on the intervals alone,
//! so it holds however asymmetric the path is.

use std::collections::VecDeque;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::time::{ClockMap, MICROSECOND, MILLISECOND, Mono, SECOND};

/// Two crystals at opposite ends of their tolerance, with room for NTP's slewing.
const GREATEST_DRIFT: f64 = 600e-6;
/// How far the drift may stray from its estimate (RFC 5905's PHI).
pub(super) const WANDER: f64 = 15e-6;
/// How fast an exchange loses its say in the fit.
const AGEING: f64 = 0.5e-6;
const FITTED: usize = 128;
const REMEMBERED: usize = 2048;
/// A correction's bound is fixed after this many later ones, when the probes that follow it are in.
const UNSETTLED: usize = 1536;
const SLEW_NS: f64 = 2e9;
/// This many exchanges in a row off the line are a step, not noise.
const SUSPECTS: usize = 3;

/// A drift is believed only if the probes' noise over their span is less than this.
const GREATEST_DRIFT_NOISE: f64 = 100e-6;
/// A larger revision of the offset would show as jitter if it were slewed in.
const LEAST_CORRECTION_NS: i64 = 50 * MICROSECOND;

/// The peer's clock less ours lay within `low..=high` at about `at`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exchange {
    pub(super) at: Mono,
    pub(super) low: i64,
    pub(super) high: i64,
}

impl Exchange {
    /// RFC 5905's four timestamps. `None` if they contradict each other or can't be a monotonic clock's.
    pub fn new(sent: Mono, peer_received: i64, peer_sent: i64, received: Mono) -> Option<Self> {
        let credible = [sent.0, peer_received, peer_sent, received.0].iter().all(|time| time.unsigned_abs() < 1 << 59);
        credible
            .then(|| Self {
                at: sent + (received - sent) / 2,
                low: peer_sent - received.0,
                high: peer_received - sent.0,
            })
            .filter(|exchange| exchange.low <= exchange.high)
    }

    pub fn round_trip_ns(&self) -> i64 {
        self.high.saturating_sub(self.low)
    }

    pub(super) fn middle(&self) -> i64 {
        self.low.saturating_add(self.round_trip_ns() / 2)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ClockSource {
    /// Both ends read one clock.
    Shared,
    /// Both hosts are synchronised from outside.
    External,
    /// Worked out from two-way probes.
    Estimated,
    Unknown,
}

#[derive(Clone, Copy, Debug, Default)]
struct Line {
    centre: Mono,
    offset_ns: i64,
    drift: f64,
    /// How much the better round trips vary, how long the least is, and how long a time they cover.
    noise_ns: f64,
    round_trip_ns: i64,
    span_ns: f64,
}

impl Line {
    fn at(&self, time: Mono) -> i64 {
        self.offset_ns + ((time - self.centre) as f64 * self.drift) as i64
    }

    /// The most that the true drift can differ from `drift`.
    fn drift_doubt(&self) -> f64 {
        (WANDER + 2.0 * self.round_trip_ns as f64 / self.span_ns.max(1.0)).min(GREATEST_DRIFT + self.drift.abs())
    }
}

#[derive(Default)]
pub struct ClockFit {
    history: VecDeque<Exchange>,
    fitted: Vec<Exchange>,
    suspects: Vec<Exchange>,
    line: Line,
    /// How often the line was abandoned, and the size of each jump that no change of route explains.
    restarts: u64,
    steps: Vec<i64>,
}

impl ClockFit {
    pub fn add(&mut self, exchange: Exchange) {
        if self.history.len() == REMEMBERED {
            self.history.pop_front();
        }
        self.history.push_back(exchange);

        let line = self.line;
        let reach = (exchange.at - line.centre).abs() as f64;
        let tolerance = 20e3 + 4.0 * line.noise_ns * (1.0 + reach / line.span_ns.max(1.0)) + reach * WANDER;
        let jump = |e: &Exchange| e.middle() - line.at(e.at);
        let longer_ns = |e: &Exchange| e.round_trip_ns() - line.round_trip_ns;
        // Queueing moves an exchange's middle by at most half of what it adds to the round trip.
        if self.fitted.len() >= 16 && (jump(&exchange).abs() - longer_ns(&exchange).max(0) / 2) as f64 > tolerance {
            self.suspects.push(exchange);
            if self.suspects.len() < SUSPECTS {
                return;
            }
            let best = self.suspects.iter().min_by_key(|e| e.round_trip_ns()).unwrap_or(&exchange);
            if (jump(best).abs() - longer_ns(best).abs() / 2) as f64 > tolerance && self.steps.len() < REMEMBERED {
                self.steps.push(jump(best));
            }
            self.restarts += 1;
            self.fitted = std::mem::take(&mut self.suspects);
        } else {
            self.suspects.clear();
            self.fitted.push(exchange);
        }
        self.refit(exchange);
    }

    /// Weighted least squares, in which exchanges that queued have next to no weight.
    fn refit(&mut self, latest: Exchange) {
        let least = self.fitted.iter().map(Exchange::round_trip_ns).min().unwrap_or(0);
        let doubt = |e: &Exchange| (e.round_trip_ns() - least) as f64 / 2.0 + (latest.at - e.at).abs() as f64 * AGEING;
        self.fitted.sort_by(|a, b| doubt(a).total_cmp(&doubt(b)));
        self.fitted.truncate(FITTED);
        let noise_ns = doubt(&self.fitted[self.fitted.len() / 5]).max(MICROSECOND as f64);

        let points: Vec<(f64, f64, f64)> = self
            .fitted
            .iter()
            .map(|e| {
                ((1.0 + doubt(e) / noise_ns).powi(-4), (e.at - latest.at) as f64, (e.middle() - latest.middle()) as f64)
            })
            .collect();
        let weight: f64 = points.iter().map(|point| point.0).sum();
        let mean = |of: &dyn Fn(f64, f64) -> f64| points.iter().map(|(w, x, y)| w * of(*x, *y)).sum::<f64>() / weight;
        let (x0, y0) = (mean(&|x, _| x), mean(&|_, y| y));
        let variance = mean(&|x, _| (x - x0).powi(2));
        let span_ns = (12.0 * variance).sqrt();
        let is_long_enough = span_ns > (200 * MILLISECOND) as f64 && noise_ns < GREATEST_DRIFT_NOISE * span_ns;
        let drift = if is_long_enough && points.len() >= 16 {
            (mean(&|x, y| (x - x0) * (y - y0)) / variance).clamp(-GREATEST_DRIFT, GREATEST_DRIFT)
        } else {
            self.line.drift
        };
        let centre = latest.at + x0 as i64;
        let offset_ns = latest.middle() + y0 as i64;
        self.line = Line { centre, offset_ns, drift, noise_ns, round_trip_ns: least, span_ns };
    }

    pub fn exchanges(&self) -> usize {
        self.history.len()
    }

    /// The least round trip, once there is one.
    pub fn round_trip_ns(&self) -> Option<i64> {
        (!self.fitted.is_empty()).then_some(self.line.round_trip_ns)
    }

    /// The least round trip, if it is long and most others were longer still, as when they all stood in a queue.
    pub fn loaded_round_trip_ns(&self) -> Option<i64> {
        let mut round_trips: Vec<_> = self.history.iter().map(Exchange::round_trip_ns).collect();
        round_trips.sort_unstable();
        let (least, tenth) = (*round_trips.first()?, round_trips[round_trips.len() / 10]);
        (least > MILLISECOND && tenth - least > LEAST_CORRECTION_NS * 2).then_some(least)
    }

    /// Whether the recent probes allow the offset to be within `slack_ns` of `offset_ns`.
    pub fn allows(&self, offset_ns: i64, slack_ns: i64) -> bool {
        let allowed =
            |e: &Exchange| (e.low.saturating_sub(slack_ns)..=e.high.saturating_add(slack_ns)).contains(&offset_ns);
        self.history.iter().rev().take(16).all(allowed)
    }

    /// How far `applied` can have been from the truth at `time`.
    ///
    /// It takes the worse of the best exchange before and the best one after. A step may lie between `time` and either
    /// of them, seen or not, but not both.
    fn error_at(&self, time: Mono, applied: i64) -> Option<i64> {
        let doubt = self.line.drift_doubt();
        let half_width =
            |e: &Exchange| e.round_trip_ns() as f64 * (0.5 + GREATEST_DRIFT) + (time - e.at).abs() as f64 * doubt;
        let error_by_best = |before: bool| {
            let side = self.history.iter().chain(&self.fitted).filter(|e| (e.at <= time) == before);
            let best = side.min_by(|a, b| half_width(a).total_cmp(&half_width(b)))?;
            let expected = best.middle() + ((time - best.at) as f64 * self.line.drift) as i64;
            Some((applied - expected).abs() + half_width(best).ceil() as i64)
        };
        error_by_best(true).max(error_by_best(false))
    }
}

/// The correction applied during one trial. It slews towards the fit, because a jump would read as jitter.
pub struct Steering {
    map: ClockMap,
    restarts: u64,
    earlier_steps: usize,
    unsettled: VecDeque<(Mono, i64)>,
    bound_ns: Option<i64>,
    /// The least round trip at the start, half of which is how far the first offset can have been out.
    first_round_trip_ns: i64,
    /// What the fit has since added to that offset, and the map leaves out.
    revision_ns: i64,
    /// The least that must be added for no delay to be negative.
    floor_ns: Option<i64>,
    settled_correction_ns: i64,
    /// The probes had not found the path idle before the load began.
    began_loaded: bool,
}

impl Steering {
    /// How often to probe and steer.
    pub const PERIOD_NS: i64 = SECOND / 20;

    pub fn new(fit: &ClockFit, now: Mono) -> Self {
        let map = ClockMap::drifting(now, fit.line.at(now), fit.line.drift);
        let unsettled = VecDeque::from([(now, map.offset_at(now))]);
        Self {
            map,
            restarts: fit.restarts,
            earlier_steps: fit.steps.len(),
            unsettled,
            bound_ns: None,
            first_round_trip_ns: fit.line.round_trip_ns,
            revision_ns: 0,
            floor_ns: None,
            settled_correction_ns: 0,
            began_loaded: fit.loaded_round_trip_ns().is_some(),
        }
    }

    /// The map from our monotonic clock to the peer's.
    pub fn map(&self) -> ClockMap {
        self.map
    }

    pub fn steer(&mut self, fit: &ClockFit, now: Mono) {
        let mut applied = self.map.offset_at(now);
        self.revise(fit, fit.line.at(now) - applied);
        let target = fit.line.at(now) - self.revision_ns;
        self.unsettled.push_back((now, applied));
        if std::mem::replace(&mut self.restarts, fit.restarts) != fit.restarts {
            applied = target;
        }
        self.map = ClockMap::drifting(now, applied, fit.line.drift + (target - applied) as f64 / SLEW_NS);
        self.settle(fit, UNSETTLED);
    }

    /// A shorter round trip shows that earlier probes queued, and so that the offset was wrong from the start.
    fn revise(&mut self, fit: &ClockFit, difference_ns: i64) {
        let explained_ns = (self.first_round_trip_ns - fit.line.round_trip_ns) / 2;
        let is_large = (difference_ns - self.revision_ns).abs() > LEAST_CORRECTION_NS;
        let slack_ns = explained_ns / 4 + LEAST_CORRECTION_NS;
        if is_large && explained_ns > LEAST_CORRECTION_NS && difference_ns.abs() <= explained_ns + slack_ns {
            self.revision_ns = difference_ns;
        }
    }

    /// Takes the least of some delays that were measured with the map.
    pub fn see_delay(&mut self, delay_ns: i64) {
        // Beyond this, no queue explains it, and a step of a clock must.
        if delay_ns >= -self.first_round_trip_ns {
            self.floor_ns = self.floor_ns.max(Some(-delay_ns));
        }
    }

    /// What to add to every delay that was measured with the map, from the trial's start on.
    pub fn correction_ns(&self) -> i64 {
        self.revision_ns.max(self.floor_ns.unwrap_or(i64::MIN))
    }

    fn settle(&mut self, fit: &ClockFit, keep: usize) {
        let correction_ns = self.correction_ns();
        // Earlier bounds were for the correction as it was then.
        let change_ns = correction_ns - std::mem::replace(&mut self.settled_correction_ns, correction_ns);
        self.bound_ns = self.bound_ns.map(|bound_ns| bound_ns + change_ns.abs());
        for (time, applied) in self.unsettled.drain(..self.unsettled.len().saturating_sub(keep)) {
            self.bound_ns = self.bound_ns.max(fit.error_at(time, applied + correction_ns));
        }
    }

    /// The most that the map and the correction together can have erred up to `end`. Probe for a moment after that first.
    pub fn bound_ns(&mut self, fit: &ClockFit, end: Mono) -> Option<i64> {
        self.unsettled.push_back((end, self.map.offset_at(end)));
        self.settle(fit, 0);
        self.bound_ns
    }

    /// The least round trip, if the probes never found the path idle.
    pub fn loaded_round_trip_ns(&self, fit: &ClockFit) -> Option<i64> {
        fit.loaded_round_trip_ns().filter(|_| self.began_loaded)
    }

    /// The steps of the peer's clock against ours since the trial began.
    pub fn steps_ns<'a>(&self, fit: &'a ClockFit) -> &'a [i64] {
        &fit.steps[self.earlier_steps..]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_exchange_pins_the_offset_within_its_round_trip() {
        let exchange = Exchange::new(Mono(0), 1300, 1350, Mono(450)).unwrap();
        assert_eq!((exchange.low, exchange.middle(), exchange.high), (900, 1100, 1300));
        assert_eq!(exchange.round_trip_ns(), 400);
    }

    #[test]
    fn impossible_timestamps_are_no_exchange() {
        assert_eq!(Exchange::new(Mono(0), 100, 900, Mono(450)), None);
        assert_eq!(Exchange::new(Mono(0), i64::MAX, i64::MIN, Mono(450)), None);
    }
}
