//! Makes up a sender's pause gradually. Sent at once, the overdue packets would be a burst that nobody asked for, and
//! a policer or a short queue would drop them.

use serde::{Deserialize, Serialize};

use crate::time::{Mono, Stamp};

/// Catching up gains one part in this many of the schedule, so the flow runs 5% over its rate.
const GAIN: i64 = 21;
/// A flow may end late by one part in this many of its length. It is half of what a valid trial may fall short by.
const LATE_END: i64 = 200;
/// Every path is expected to take a burst of this many packets: it is TCP's initial window (RFC 6928).
const ORDINARY_BURST: u64 = 10;

/// A time in which a sender was ahead of its rate by more than an ordinary burst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CatchUpPeriod<T = Stamp> {
    pub from: T,
    pub until: T,
    /// All that were sent in it.
    pub packets: u64,
    /// How many were over the rate. A path that carries the rate drops no more than these.
    pub extra_packets: u64,
}

impl<T> CatchUpPeriod<T> {
    pub fn map<U>(self, time: impl Fn(T) -> U) -> CatchUpPeriod<U> {
        let Self { from, until, packets, extra_packets } = self;
        CatchUpPeriod { from: time(from), until: time(until), packets, extra_packets }
    }
}

pub(super) struct CatchUp {
    gap_ns: f64,
    /// Lateness up to this is made up at once, in one batch.
    pub batch_ns: i64,
    ordinary_ns: i64,
    limit_ns: i64,
    late_end_ns: i64,
    /// How far the deadlines have been put off.
    pub deferred_ns: i64,
    /// The schedule that has been sent and has yet to earn a whole nanosecond.
    unearned_ns: i64,
    /// The level of a leaky bucket that drains at the flow's rate, as time.
    level_ns: i64,
    filled: Mono,
    /// With the time that its extra packets stand for.
    period: Option<(CatchUpPeriod<Mono>, i64)>,
}

impl CatchUp {
    /// The sub-flows of a flow pause together, so they share one batch and one ordinary burst.
    pub fn new(gap_ns: f64, batch: usize, subflows: u32, limit_ns: i64, length_ns: i64) -> Self {
        let share_ns = |packets: u64| (gap_ns * packets as f64 / f64::from(subflows.max(1))) as i64;
        Self {
            gap_ns,
            batch_ns: share_ns(batch as u64).min(limit_ns),
            ordinary_ns: share_ns(ORDINARY_BURST.max(batch as u64)).saturating_add(gap_ns as i64 + 1),
            limit_ns,
            late_end_ns: length_ns / LATE_END,
            deferred_ns: 0,
            unearned_ns: 0,
            level_ns: 0,
            filled: Mono::default(),
            period: None,
        }
    }

    /// Puts off as much of the lateness as can be made up in the schedule that is left, and returns the change to the
    /// deadlines. What can't be put off leaves at once.
    pub fn defer(&mut self, late_ns: i64, left_ns: i64, stalled_ns: i64) -> i64 {
        let most_ns = self.limit_ns.min((self.late_end_ns - stalled_ns).max(0) + left_ns.max(0) / GAIN);
        let deferred_ns = self.deferred_ns.saturating_add((late_ns - self.batch_ns).max(0)).min(most_ns);
        deferred_ns - std::mem::replace(&mut self.deferred_ns, deferred_ns)
    }

    /// Books packets that took `scheduled_ns` of the schedule. Returns how much earlier the next are due.
    pub fn gain(&mut self, now: Mono, packets: usize, scheduled_ns: i64) -> i64 {
        let elapsed_ns = now - std::mem::replace(&mut self.filled, now);
        self.level_ns = self.level_ns.saturating_sub(elapsed_ns).max(0) + scheduled_ns;
        if let Some((period, extra_ns)) = &mut self.period {
            period.until = now;
            period.packets += packets as u64;
            *extra_ns += (scheduled_ns - elapsed_ns).max(0);
        } else if self.level_ns > self.ordinary_ns {
            let period = CatchUpPeriod { from: now, until: now, packets: packets as u64, extra_packets: 0 };
            self.period = Some((period, self.level_ns));
        }
        self.unearned_ns += scheduled_ns;
        let gained_ns = (self.unearned_ns / GAIN).min(self.deferred_ns);
        self.unearned_ns %= GAIN;
        self.deferred_ns -= gained_ns;
        gained_ns
    }

    pub fn period_start(&self) -> Option<Mono> {
        self.period.map(|(period, _)| period.from)
    }

    pub fn take_period(&mut self) -> Option<CatchUpPeriod<Mono>> {
        let (period, extra_ns) = self.period.take()?;
        Some(CatchUpPeriod { extra_packets: (extra_ns as f64 / self.gap_ns).ceil() as u64, ..period })
    }
}
