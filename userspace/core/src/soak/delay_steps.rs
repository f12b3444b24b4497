//! Finds where a flow's least delay moves to a new level and stays there, as it does when the route changes.

use std::collections::VecDeque;

use crate::measure::event::{Event, EventKind};
use crate::results::record::Interval;
use crate::time::MICROSECOND;

/// Intervals on each side of a step.
const SIDE: usize = 3;
const LEAST_STEP_NS: i64 = 50 * MICROSECOND;

#[derive(Clone, Copy)]
struct Level {
    least_ns: i64,
    utc_ns: i64,
    length_ns: i64,
    /// How far this interval's delay may be off from the one's before it, for want of a common clock.
    doubt_ns: i64,
}

#[derive(Clone, Default)]
pub struct DelaySteps {
    levels: VecDeque<Level>,
    doubt_ns: i64,
}

impl DelaySteps {
    /// The next trial relates the clocks afresh.
    pub fn end_trial(&mut self, error_bound_ns: Option<i64>) {
        self.doubt_ns = error_bound_ns.map_or(i64::MAX, |bound| bound.saturating_mul(2));
    }

    /// A step shows two intervals after the first at the new level.
    pub fn add(&mut self, interval: &Interval) -> Option<Event> {
        let (least_ns, utc_ns) = (interval.delay_ns?.min, interval.utc_ns?);
        let length_ns = interval.end_ns.saturating_sub(interval.start_ns);
        if self.levels.len() == 2 * SIDE {
            self.levels.pop_front();
        }
        self.levels.push_back(Level { least_ns, utc_ns, length_ns, doubt_ns: std::mem::take(&mut self.doubt_ns) });
        let (before, after) =
            self.levels.make_contiguous().split_at_checked(SIDE).filter(|(_, after)| after.len() == SIDE)?;

        let sorted = |side: &[Level]| {
            let mut values: [i128; SIDE] = std::array::from_fn(|index| side[index].least_ns.into());
            values.sort_unstable();
            values
        };
        let (old, new) = (sorted(before), sorted(after));
        let clearance = (new[0] - old[SIDE - 1]).max(old[0] - new[SIDE - 1]);
        let unrest = (old[SIDE - 1] - old[0]).max(new[SIDE - 1] - new[0]);
        if clearance <= (4 * unrest).max(LEAST_STEP_NS.max(after[0].doubt_ns).into()) {
            return None;
        }
        let step_ns = i64::try_from(new[SIDE / 2] - old[SIDE / 2]).ok()?;
        // The interval in which it happened has the lower of the two levels.
        let (from, until) = (
            if step_ns > 0 { before[SIDE - 1].utc_ns } else { before[SIDE - 1].end_utc_ns() },
            if step_ns > 0 { after[0].utc_ns } else { after[0].end_utc_ns() },
        );
        Some(Event {
            step_ns: Some(step_ns),
            delay_before_ns: Some(old[SIDE / 2] as i64),
            ..Event::new(&interval.flow, EventKind::DelayStep, from, until.saturating_sub(from))
        })
    }
}

impl Level {
    fn end_utc_ns(&self) -> i64 {
        self.utc_ns.saturating_add(self.length_ns)
    }
}
