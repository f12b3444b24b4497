//! What a receiving agent keeps of a trial until the coordinator fetches it.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::measure::event::{Event, EventKind};
use crate::measure::incident::{Incident, IntervalIncidents};
use crate::measure::tally::Tally;
use crate::results::record::Interval;
use crate::time::Stamp;
use crate::trial::FlowSpec;

/// Of each kind, for a flow. After these, each interval gets one event that summarises its own.
pub const MOST_EXACT_EVENTS: u64 = 10_000;
/// With this many waiting, the current interval grows until there is room, and its events are summarised.
pub const MOST_ENTRIES: usize = 8192;
/// Kept after they were fetched, for a coordinator whose disk lost the end of its file.
const KEPT_FOR_RESUME: u64 = 2048;
/// Kept beyond those, for a coordinator that has fetched them and whose disk is full.
const MOST_UNSTORED: u64 = 65_536;

/// Times are on the sender's clock.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    Interval(Box<Interval>),
    Event(Event),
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
    pub(super) fn spend(&mut self, kind: EventKind) -> bool {
        let left = match kind {
            EventKind::Loss => &mut self.0[0],
            EventKind::Reordering => &mut self.0[1],
            _ => &mut self.0[2],
        };
        std::mem::replace(left, left.saturating_sub(1)) > 0
    }
}

/// An interval that is not yet an entry.
struct Held {
    range_ns: [i64; 2],
    began: Stamp,
    tally: Tally,
    summaries: Vec<(EventKind, Incident)>,
}

pub struct Journal {
    spec: FlowSpec,
    wire_bits: f64,
    duration_ns: i64,
    allowance: Allowance,
    entries: VecDeque<Entry>,
    /// The number of the first of `entries`.
    first: u64,
    /// How many of `entries` are kept only because the coordinator could not store them.
    unstored: u64,
    held: Option<Held>,
    /// Of all that has become an entry.
    total: Tally,
}

impl Journal {
    pub fn new(spec: FlowSpec, wire_bits: f64, duration_ns: i64, allowance: Allowance) -> Self {
        let (entries, total) = Default::default();
        Self { spec, wire_bits, duration_ns, allowance, entries, first: 0, unstored: 0, held: None, total }
    }

    fn has_room(&self) -> bool {
        self.entries.len() < MOST_ENTRIES + self.unstored as usize
    }

    pub fn add(
        &mut self,
        [start_ns, end_ns]: [i64; 2],
        tally: &Tally,
        IntervalIncidents { began, incidents }: IntervalIncidents,
    ) {
        // With no coordinator to say that the sender has finished, the receiver waits on after the end.
        let last_arrival_ns = tally.counts.last_arrival.map_or(0, |at| start_ns.saturating_add(at - began));
        let end_ns = end_ns.min(self.duration_ns.max(last_arrival_ns)).max(start_ns);
        let counts = tally.counts;
        if end_ns == start_ns && counts.accounted() + counts.duplicates + counts.too_late == 0 {
            return;
        }
        let new = || Held { range_ns: [start_ns; 2], began, tally: Tally::default(), summaries: Vec::new() };
        let mut held = self.held.take().unwrap_or_else(new);
        held.range_ns[1] = end_ns;
        held.tally.add(tally);
        for (kind, mut incident) in incidents {
            // A flow that lost every packet has no arrival to take a time from.
            if incident.until == Stamp::default() {
                (incident.from, incident.until) = (began + -start_ns, began + (end_ns - start_ns));
            }
            if incident.count == 1 && self.has_room() && self.allowance.spend(kind) {
                self.list(kind, incident, None);
            } else if let Some((_, summary)) = held.summaries.iter_mut().find(|(other, _)| *other == kind) {
                summary.absorb(&incident);
            } else {
                held.summaries.push((kind, incident));
            }
        }
        self.held = Some(held);
        self.release();
    }

    fn list(&mut self, kind: EventKind, incident: Incident, summarises: Option<u64>) {
        self.entries.push_back(Entry::Event(Event {
            packets: (kind != EventKind::Outage).then_some(incident.packets),
            summarises,
            delay_before_ns: incident.delay_before_ns,
            ..Event::new(&self.spec.name, kind, incident.from.0, incident.until - incident.from)
        }));
    }

    fn release(&mut self) {
        let has_room = self.has_room();
        let Some(Held { range_ns, began, tally, summaries }) = self.held.take_if(|_| has_room) else { return };
        summaries.into_iter().for_each(|(kind, summary)| self.list(kind, summary, Some(summary.count)));
        let interval =
            Interval { utc_ns: Some(began.0), ..Interval::new(0, &self.spec, self.wire_bits, range_ns, &tally) };
        self.entries.push_back(Entry::Interval(Box::new(interval)));
        self.total.add(&tally);
    }

    /// Up to `most` entries from number `from` on, and whether there are more. `None` if they are no longer kept.
    pub fn fetch(&mut self, from: u64, most: usize) -> Option<(Vec<Entry>, bool)> {
        self.fetch_keeping(from, from, most)
    }

    /// As [`Self::fetch`], for a coordinator whose file has only the entries before number `stored`.
    pub fn fetch_keeping(&mut self, from: u64, stored: u64, most: usize) -> Option<(Vec<Entry>, bool)> {
        let fetched = from.checked_sub(self.first)?;
        self.unstored = from.saturating_sub(stored).min(MOST_UNSTORED);
        let done_with = fetched.saturating_sub(KEPT_FOR_RESUME + self.unstored).min(self.entries.len() as u64);
        self.entries.drain(..done_with as usize);
        self.first += done_with;
        self.release();
        let mut rest = self.entries.iter().skip(usize::try_from(from - self.first).unwrap_or(usize::MAX));
        let page = rest.by_ref().take(most).cloned().collect();
        Some((page, rest.next().is_some() || self.held.is_some()))
    }

    pub fn total(&self) -> &Tally {
        &self.total
    }
}
