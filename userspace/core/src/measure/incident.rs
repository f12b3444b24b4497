//! The losses, reordering and silences of one interval, each with its time, in memory that is allocated once.

use std::collections::BTreeMap;
use std::ops::Deref;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::named::named;
use crate::time::{MILLISECOND, SECOND, Stamp};
use crate::trial::Pattern;

/// The most incidents of each kind that one interval lists. The rest are summarised.
pub const MOST_IN_INTERVAL: usize = 256;
/// Reordered packets this close together are one burst.
const BURST_GAP_NS: i64 = 100 * MILLISECOND;
const KINDS: [EventKind; 3] = [EventKind::Loss, EventKind::Reordering, EventKind::Outage];
/// For a whole flow. Beyond this, neighbours are joined.
const MOST_IN_FLOW: usize = 65_536;

named! {
    EventKind {
        Loss = "loss",
        Reordering = "reordering",
        /// Nothing arrived for a second or more, or the flow couldn't run.
        Outage = "outage",
        DelayStep = "delay-step",
        ClockStep = "clock-step",
    }
}

/// A longer time in which nothing arrives is an outage. `pattern` is that of one of so many sub-flows. Round trips have
/// none, since they fall silent after any one loss.
pub fn least_outage_ns(pattern: Pattern, subflows: u32) -> Option<i64> {
    let usual_ns = match pattern {
        Pattern::Paced { gap_ns } => 10.0 * gap_ns,
        // A longer random gap has a chance of 1 in 10^13.
        Pattern::Poisson { gap_ns } => 30.0 * gap_ns,
        Pattern::Burst { period_ns, .. } => 1.5 * period_ns,
        Pattern::Max => 0.0,
        Pattern::Request | Pattern::Reply => return None,
    };
    Some(SECOND.max((usual_ns / f64::from(subflows.max(1))) as i64))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Incident {
    /// For a loss or a silence, the arrivals on either side of it.
    pub from: Stamp,
    pub until: Stamp,
    pub packets: u64,
    /// How many incidents this one stands for.
    pub count: u64,
    pub delay_before_ns: Option<i64>,
}

impl Incident {
    pub fn loss([from, until]: [Stamp; 2], packets: u64) -> Self {
        Self { from, until, packets, count: 1, delay_before_ns: None }
    }

    pub fn length_ns(&self) -> i64 {
        self.until - self.from
    }

    /// When the packet before it was sent.
    pub fn sent_from(&self) -> Stamp {
        self.from + self.delay_before_ns.unwrap_or(0).wrapping_neg()
    }

    /// Whether it lies partly within a time. One with no length may also lie at either end.
    pub fn touches(&self, [from, until]: [Stamp; 2]) -> bool {
        if self.from == self.until {
            (from..=until).contains(&self.from)
        } else {
            self.from < until && from < self.until
        }
    }

    /// Whether it stands for several losses that are too few to have been spread evenly over its time.
    pub fn is_sparse_summary(&self) -> bool {
        (2..=MOST_IN_INTERVAL as u64).contains(&self.count)
    }

    pub fn absorb(&mut self, other: &Self) {
        self.from = self.from.min(other.from);
        self.until = self.until.max(other.until);
        self.packets = self.packets.saturating_add(other.packets);
        self.count = self.count.saturating_add(other.count);
    }
}

/// One kind of a flow's incidents, in bounded room.
#[derive(Clone, Debug, Default)]
pub struct IncidentList(Vec<Incident>);

impl IncidentList {
    pub fn push(&mut self, incident: Incident) {
        if self.0.len() >= MOST_IN_FLOW {
            // Long runs stay whole if they can, since outages are found from them.
            self.join_pairs(SECOND / 4);
            if self.0.len() > MOST_IN_FLOW * 3 / 4 {
                self.join_pairs(i64::MAX);
            }
        }
        self.0.push(incident);
    }

    fn join_pairs(&mut self, longest_ns: i64) {
        let may_join = |incident: &Incident| incident.count > 1 || incident.length_ns() <= longest_ns;
        let mut has_joined = false;
        self.0.dedup_by(|later, earlier| {
            has_joined = !has_joined && may_join(later) && may_join(earlier);
            if has_joined {
                earlier.absorb(later);
            }
            has_joined
        });
    }
}

impl Deref for IncidentList {
    type Target = [Incident];

    fn deref(&self) -> &[Incident] {
        &self.0
    }
}

#[derive(Clone, Debug)]
pub struct Incidents([Vec<Incident>; KINDS.len()]);

impl Default for Incidents {
    fn default() -> Self {
        Self(std::array::from_fn(|_| Vec::with_capacity(MOST_IN_INTERVAL + 1)))
    }
}

fn push(list: &mut Vec<Incident>, incident: Incident) {
    match list.get_mut(MOST_IN_INTERVAL) {
        Some(rest) => rest.absorb(&incident),
        None => list.push(incident),
    }
}

impl Incidents {
    pub(crate) fn loss(&mut self, [from, until]: [Stamp; 2], packets: u64, delay_before_ns: Option<i64>) {
        push(&mut self.0[0], Incident { from, until, packets, count: 1, delay_before_ns });
    }

    pub(crate) fn reordering(&mut self, at: Stamp) {
        match self.0[1].last_mut().filter(|burst| at - burst.until < BURST_GAP_NS) {
            Some(burst) => (burst.until, burst.packets) = (burst.until.max(at), burst.packets + 1),
            None => push(&mut self.0[1], Incident { from: at, until: at, packets: 1, count: 1, delay_before_ns: None }),
        }
    }

    #[cold]
    pub(crate) fn silence(&mut self, [from, until]: [Stamp; 2], delay_before_ns: i64) {
        push(&mut self.0[2], Incident { from, until, packets: 0, count: 1, delay_before_ns: Some(delay_before_ns) });
    }

    /// Empties the lists and keeps their memory.
    pub fn take(&mut self) -> Vec<(EventKind, Incident)> {
        let of_kind = KINDS.into_iter().zip(&mut self.0);
        of_kind.flat_map(|(kind, list)| list.drain(..).map(move |incident| (kind, incident))).collect()
    }
}

/// An interval's start and its incidents, which place it on a timeline.
#[derive(Clone, Debug, Default)]
pub struct IntervalIncidents {
    pub began: Stamp,
    pub incidents: Vec<(EventKind, Incident)>,
}

/// Lost packets, and the time in which they should have arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LossSpan {
    /// Counted from the same moment as an interval's `start_ns`. It is negative before the first arrival.
    pub start_ns: i64,
    pub end_ns: i64,
    pub packets: u64,
}

impl IntervalIncidents {
    /// When the losses that became final in the interval `range_ns` happened. Those that lie in the same intervals,
    /// each `interval_ns` long, are joined, so there are only a few.
    pub fn losses(&self, [start_ns, end_ns]: [i64; 2], interval_ns: i64) -> Vec<LossSpan> {
        let mut spans = BTreeMap::new();
        for (_, loss) in self.incidents.iter().filter(|(kind, _)| *kind == EventKind::Loss) {
            // A flow that lost every packet has no arrival to take a time from.
            let times = match loss.until == Stamp::default() {
                true => [0, end_ns],
                false => [loss.from, loss.until].map(|at| start_ns.saturating_add(at - self.began)),
            };
            let intervals = times.map(|ns| ns.div_euclid(interval_ns.max(1)));
            let span = spans.entry(intervals).or_insert(LossSpan { start_ns: times[0], end_ns: times[1], packets: 0 });
            span.start_ns = span.start_ns.min(times[0]);
            span.end_ns = span.end_ns.max(times[1]);
            span.packets = span.packets.saturating_add(loss.packets);
        }
        spans.into_values().collect()
    }
}
