//! What a receiving agent reports of one flow as it goes. Times are on the sender's clock.

use serde::{Deserialize, Serialize};

use super::record::{Interval, TraceRow};
use crate::measure::event::EventKind;
use crate::measure::incident::{Incident, LossSpan};
use crate::measure::tally::{IntervalReport, Tally};
use crate::time::Stamp;
use crate::trial::FlowSpec;

/// Of each kind, for a soak's flow. After these, each interval gets one event that summarises its own.
pub const MOST_EXACT_EVENTS: u64 = 10_000;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    Interval(Box<Interval>),
    Incident(EventKind, Incident),
    /// Incidents that there was no room to list.
    Summary(EventKind, Incident),
    Trace(Vec<TraceRow>),
}

/// How many more events of each kind may be listed one by one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Allowance([u64; 3]);

impl Default for Allowance {
    fn default() -> Self {
        Self([MOST_EXACT_EVENTS; 3])
    }
}

impl Allowance {
    /// Returns whether there was one left.
    pub fn spend(&mut self, kind: EventKind) -> bool {
        let left = match kind {
            EventKind::Loss => &mut self.0[0],
            EventKind::Reordering => &mut self.0[1],
            EventKind::Outage | EventKind::DelayStep | EventKind::ClockStep => &mut self.0[2],
        };
        std::mem::replace(left, left.saturating_sub(1)) > 0
    }
}

/// The terms on which a soak's flow runs, with or without a coordinator.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Unattended {
    /// Less than the flow's own, if setting it up took some of its time.
    pub duration_ns: i64,
    pub allowance: Allowance,
}

/// An interval that is not yet an entry.
#[derive(Default)]
struct Held {
    range_ns: [i64; 2],
    began: Stamp,
    tally: Tally,
    losses: Vec<LossSpan>,
    summaries: Vec<(EventKind, Incident)>,
}

pub struct Journal {
    spec: FlowSpec,
    wire_bits: f64,
    interval_ns: i64,
    pub unattended: Option<Unattended>,
    held: Option<Held>,
    /// Of all that has become an entry.
    total: Tally,
}

impl Journal {
    pub fn new(spec: FlowSpec, wire_bits: f64, interval_ns: i64) -> Self {
        Self { spec, wire_bits, interval_ns, unattended: None, held: None, total: Tally::default() }
    }

    /// Without room for more entries, the interval grows and its incidents are summarised, so that no count is lost.
    pub fn add(&mut self, report: IntervalReport, has_room: bool) -> Vec<Entry> {
        let IntervalReport { range_ns: [start_ns, mut end_ns], tally, incidents } = report;
        let (counts, began) = (tally.counts, incidents.began);
        if let Some(Unattended { duration_ns, .. }) = self.unattended {
            // With no coordinator to say that the sender has finished, the receiver waits on after the end.
            let last_arrival_ns = counts.last_arrival.map_or(0, |at| start_ns.saturating_add(at - began));
            end_ns = end_ns.min(duration_ns.max(last_arrival_ns)).max(start_ns);
            if end_ns == start_ns && counts.accounted() + counts.duplicates + counts.too_late == 0 {
                return Vec::new();
            }
        }
        let held = self.held.get_or_insert_with(|| Held { range_ns: [start_ns; 2], began, ..Held::default() });
        held.range_ns[1] = end_ns;
        held.tally.add(&tally);
        if self.unattended.is_none() {
            held.losses.extend(incidents.losses([start_ns, end_ns], self.interval_ns));
        }
        let mut entries = Vec::new();
        for (kind, mut incident) in incidents.incidents {
            // A flow that lost every packet has no arrival to take a time from.
            if incident.until == Stamp::default() {
                (incident.from, incident.until) = (began + -start_ns, began + (end_ns - start_ns));
            }
            let mut is_allowed = || self.unattended.as_mut().is_none_or(|terms| terms.allowance.spend(kind));
            if incident.count == 1 && has_room && is_allowed() {
                entries.push(Entry::Incident(kind, incident));
            } else if let Some((_, summary)) = held.summaries.iter_mut().find(|(other, _)| *other == kind) {
                summary.absorb(&incident);
            } else {
                held.summaries.push((kind, incident));
            }
        }
        if has_room {
            entries.extend(self.release());
        }
        entries
    }

    /// Ends an interval that has grown for want of room.
    pub fn release(&mut self) -> Vec<Entry> {
        let Some(Held { range_ns, began, tally, losses, summaries }) = self.held.take() else { return Vec::new() };
        self.total.add(&tally);
        let interval = Interval::new(0, &self.spec, self.wire_bits, range_ns, &tally);
        let interval = Entry::Interval(Box::new(Interval { utc_ns: Some(began.0), losses, ..interval }));
        summaries.into_iter().map(|(kind, summary)| Entry::Summary(kind, summary)).chain([interval]).collect()
    }

    /// Corrects the delays so far, for a better estimate of the clocks' offset.
    pub fn shift_delays(&mut self, ns: i64) {
        self.total.shift_delays(ns);
        self.held.iter_mut().for_each(|held| held.tally.shift_delays(ns));
    }

    pub fn total(&self) -> &Tally {
        &self.total
    }
}
