//! What the first reading of a file learns of each flow.

use std::collections::HashSet;
use std::net::SocketAddr;

use wirepace_core::measure::drift::LowerHull;
use wirepace_core::packet::probe::{SEQUENCE_BITS, extend};
use wirepace_core::results::result::PacketSize;
use wirepace_core::time::Stamp;

use crate::entry::{Entry, Origin};

/// Follows a counter of some width across its wrap.
#[derive(Clone, Copy)]
pub struct Unwrapper {
    pub bits: u32,
    pub first: u64,
    pub latest: u64,
    /// As distances from `first`.
    pub least: i64,
    pub most: i64,
}

impl Unwrapper {
    fn new(bits: u32, first: u64) -> Self {
        Self { bits, first, latest: first, least: 0, most: 0 }
    }

    pub fn follow(&mut self, sequence: u64) -> i64 {
        self.latest = extend(sequence, self.bits, self.latest);
        let distance = self.latest.wrapping_sub(self.first) as i64;
        (self.least, self.most) = (self.least.min(distance), self.most.max(distance));
        distance
    }

    pub fn span(&self) -> u64 {
        self.most.abs_diff(self.least)
    }
}

/// What the first reading learns of a flow.
pub struct Survey {
    /// What tells it from other flows.
    pub flow: String,
    origin: Option<Origin>,
    /// The source ports and the destination ports of a captured flow.
    ports: [HashSet<u16>; 2],
    pub rows: u64,
    /// The counter's width isn't stated, so each that it might have is followed.
    widths: [Unwrapper; 3],
    highest: u64,
    /// `None` once two packets have differed.
    pub size: Option<PacketSize>,
    pub least_delay_ns: i64,
    pub sent: Option<(Stamp, Stamp)>,
    latest_arrival: Option<Stamp>,
    pub out_of_order: u64,
    pub hull: LowerHull,
    pub lacks_send_times: bool,
    pub has_batches: bool,
    /// The number of the file that had the latest row.
    file: Option<usize>,
    rows_in_file: u64,
    most_rows_in_file: u64,
    /// The most sequence numbers that were skipped from the end of one file to the start of the next.
    skipped_between_files: u64,
}

impl Survey {
    pub fn new(entry: &Entry<'_>) -> Self {
        Self {
            flow: entry.flow.into(),
            origin: entry.origin,
            ports: [HashSet::new(), HashSet::new()],
            rows: 0,
            widths: [64, SEQUENCE_BITS, 32].map(|bits| Unwrapper::new(bits, entry.sequence)),
            highest: 0,
            size: Some(entry.size),
            least_delay_ns: i64::MAX,
            sent: None,
            latest_arrival: None,
            out_of_order: 0,
            hull: LowerHull::default(),
            lacks_send_times: false,
            has_batches: false,
            file: None,
            rows_in_file: 0,
            most_rows_in_file: 0,
            skipped_between_files: 0,
        }
    }

    pub fn add(&mut self, file: usize, entry: &Entry<'_>, remove_drift: bool) {
        let span_before = self.file.replace(file).filter(|before| *before != file).map(|_| self.width().span());
        self.lacks_send_times |= !entry.is_send_time_known;
        self.has_batches |= entry.is_batched;
        if let Some(origin) = entry.origin {
            self.ports[0].insert(origin.from.port());
            self.ports[1].insert(origin.to.port());
        }
        self.rows += 1;
        self.highest = self.highest.max(entry.sequence);
        for width in &mut self.widths {
            width.follow(entry.sequence);
        }
        if let Some(span) = span_before {
            let skipped = self.width().span().saturating_sub(span).saturating_sub(1);
            self.skipped_between_files = self.skipped_between_files.max(skipped);
            self.rows_in_file = 0;
        }
        self.rows_in_file += 1;
        self.most_rows_in_file = self.most_rows_in_file.max(self.rows_in_file);
        let Some((sent, arrived)) = entry.times else { return };
        if self.sent.is_none() {
            self.size = Some(entry.size);
        }
        self.size.take_if(|size| *size != entry.size);
        self.least_delay_ns = self.least_delay_ns.min(arrived - sent);
        self.sent = Some(self.sent.map_or((sent, sent), |(first, last)| (first.min(sent), last.max(sent))));
        self.out_of_order += u64::from(self.latest_arrival.replace(arrived).is_some_and(|latest| arrived < latest));
        if remove_drift {
            self.hull.add(sent, arrived - sent);
        }
    }

    pub fn name(&self) -> String {
        let end = |address: SocketAddr, ports: &HashSet<u16>| match ports.len() {
            1 => address.to_string(),
            count => format!("{} ({count} ports)", address.ip()),
        };
        match self.origin {
            Some(Origin { from, to, token }) => {
                format!("{} to {}, token {token:08x}", end(from, &self.ports[0]), end(to, &self.ports[1]))
            }
            None if self.flow.is_empty() => "trace".into(),
            None => self.flow.clone(),
        }
    }

    /// The packets of a gap between two files, if it is so large that a whole file may be missing.
    pub fn missing_file(&self) -> Option<u64> {
        Some(self.skipped_between_files).filter(|skipped| *skipped > (self.most_rows_in_file / 2).max(1))
    }

    /// The width that makes the flow shortest, among those that hold its numbers.
    pub fn width(&self) -> Unwrapper {
        let holds = |width: &&Unwrapper| self.highest.checked_shr(width.bits).unwrap_or(0) == 0;
        *self.widths.iter().filter(holds).min_by_key(|width| width.span()).unwrap_or(&self.widths[0])
    }
}
