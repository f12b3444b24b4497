//! What an agent has reported of a load, kept so that a coordinator can take it up again after a break.
//!
//! Journal entries are numbered, and are sent again from any number that is still kept. Every other event that matters
//! can be repeated without harm, so all of those are.

use std::collections::VecDeque;
use std::mem::discriminant;

use wirepace_core::findings::{Error, Level};
use wirepace_core::results::journal::Entry;
use wirepace_core::{Failure, Result};

use crate::control::message::{Event, Position};

/// For each flow. With this many unread, the current interval grows until there is room.
const MOST_UNREAD: usize = 8192;
/// Kept after they were stored, for a soak whose disk lost the end of its file.
const KEPT_FOR_RESUME: u64 = 2048;
/// Kept beyond those, for a soak that has read them and whose disk is full.
const MOST_UNSTORED: u64 = 65_536;
const MOST_UNREAD_ROWS: usize = 1 << 18;
const MOST_WARNINGS: usize = 256;
const ENTRIES_IN_MESSAGE: usize = 256;
const ROWS_IN_MESSAGE: usize = 1 << 14;

/// How much more a trial may report.
#[derive(Clone, Copy)]
pub struct Room {
    pub has_room_for_entries: bool,
    pub trace_rows: usize,
}

impl Room {
    pub const NONE: Self = Self { has_room_for_entries: false, trace_rows: 0 };
}

pub struct Outbox {
    flows: usize,
    /// Each with its leg.
    entries: VecDeque<(usize, Entry)>,
    /// The numbers of the first of `entries`, and of the first that the coordinator has not read.
    first: u64,
    read: u64,
    unread_rows: usize,
    pub keeps_stored_entries: bool,
    repeatable: Vec<Event>,
    /// `None` while there is no coordinator.
    unsent: Option<Vec<Event>>,
}

fn rows<'a>(entries: impl IntoIterator<Item = &'a (usize, Entry)>) -> usize {
    entries.into_iter().map(|(_, entry)| if let Entry::Trace(rows) = entry { rows.len() } else { 0 }).sum()
}

/// Adds to the last message if that has room.
fn queue(unsent: &mut Vec<Event>, entry: (usize, Entry)) {
    match unsent.last_mut() {
        Some(Event::Entries(batch)) if batch.len() < ENTRIES_IN_MESSAGE && rows(&*batch) < ROWS_IN_MESSAGE => {
            batch.push(entry)
        }
        _ => unsent.push(Event::Entries(vec![entry])),
    }
}

fn supersedes(event: &Event, earlier: &Event) -> bool {
    match (event, earlier) {
        (Event::Progress { leg, .. }, Event::Progress { leg: other, .. }) => leg == other,
        (Event::Total { leg, .. }, Event::Total { leg: other, .. }) => leg == other,
        (Event::Notice(notice), Event::Notice(other)) => notice == other,
        (Event::ClockSteps(_) | Event::Aborted(_), _) => discriminant(event) == discriminant(earlier),
        _ => false,
    }
}

impl Outbox {
    pub fn new(flows: usize) -> Self {
        Self {
            flows,
            entries: VecDeque::new(),
            first: 0,
            read: 0,
            unread_rows: 0,
            keeps_stored_entries: false,
            repeatable: Vec::new(),
            unsent: Some(Vec::new()),
        }
    }

    fn end(&self) -> u64 {
        self.first + self.entries.len() as u64
    }

    fn entries_from(&self, number: u64) -> impl Iterator<Item = &(usize, Entry)> {
        self.entries.range((number.clamp(self.first, self.end()) - self.first) as usize..)
    }

    pub fn room(&self) -> Room {
        Room {
            has_room_for_entries: self.end().saturating_sub(self.read) < (MOST_UNREAD * self.flows) as u64,
            trace_rows: MOST_UNREAD_ROWS.saturating_sub(self.unread_rows),
        }
    }

    pub fn add(&mut self, event: Event) {
        if let Event::Entries(entries) = event {
            self.unread_rows += rows(&entries);
            self.unsent.iter_mut().for_each(|unsent| entries.iter().for_each(|entry| queue(unsent, entry.clone())));
            return self.entries.extend(entries);
        }
        self.unsent.iter_mut().for_each(|unsent| unsent.push(event.clone()));
        let warnings = self.repeatable.iter().filter(|kept| matches!(kept, Event::Notice(_))).count();
        if matches!(&event, Event::Notice(notice) if notice.level == Level::Note || warnings >= MOST_WARNINGS) {
            return;
        }
        match self.repeatable.iter_mut().find(|earlier| supersedes(&event, earlier)) {
            Some(earlier) => *earlier = event,
            None => self.repeatable.push(event),
        }
    }

    pub fn take_unsent(&mut self) -> Vec<Event> {
        self.unsent.as_mut().map(std::mem::take).unwrap_or_default()
    }

    /// Forgets the entries that the coordinator will not ask for again.
    pub fn acknowledge(&mut self, Position { read, stored, .. }: Position) {
        self.read = read.clamp(self.first, self.end());
        self.unread_rows = rows(self.entries_from(self.read));
        let needed = match self.keeps_stored_entries {
            true => stored.min(self.read).max(self.read.saturating_sub(MOST_UNSTORED)).saturating_sub(KEPT_FOR_RESUME),
            false => self.read,
        };
        self.entries.drain(..needed.saturating_sub(self.first) as usize);
        self.first = self.first.max(needed);
    }

    pub fn detach(&mut self) {
        self.unsent = None;
    }

    /// For a coordinator on a new connection.
    pub fn resume(&mut self, position: Position) -> Result<()> {
        if position.read < self.first {
            return Err(Failure::of(Error::BacklogOvertaken {}));
        }
        self.acknowledge(position);
        let mut unsent = Vec::new();
        self.entries_from(position.read).for_each(|entry| queue(&mut unsent, entry.clone()));
        unsent.extend(self.repeatable.iter().cloned());
        self.unsent = Some(unsent);
        Ok(())
    }
}
