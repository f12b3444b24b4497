//! The measurement of one source.

use std::net::SocketAddr;

use super::format::{Format, Reading};
use super::frame_clock::FrameClock;
use super::numbering::{Numbered, Numbering};
use super::{Heard, SourceFacts};
use crate::meter::{Meter, Packet};
use crate::recorder::Recorder;
use crate::tally::{Block, Tally};
use crate::time::{SECOND, Stamp};
use crate::vdif::{Header, station_name};

const MOST_GAPS: usize = 1 << 16;

/// Packets that share one numbering: a VDIF thread where there is no prefix, and otherwise all of a source's.
struct Strand {
    thread: Option<(u16, FrameClock)>,
    numbering: Numbering,
    meter: Meter,
    /// Its first arrival and its latest.
    heard: Option<[Stamp; 2]>,
}

impl Strand {
    /// For how long before its first frame, or after its last, its source sent without it.
    fn absence(&self, [first, last]: [Stamp; 2]) -> Option<Absence> {
        // A stray frame makes no sequence, and no thread.
        let heard = self.heard.filter(|_| self.numbering.next() > 0);
        let ((thread, clock), [own_first, own_last]) = self.thread.as_ref().zip(heard)?;
        let (before_ns, after_ns) = (own_first - first, last - own_last);
        let frame_ns = SECOND / i64::from(clock.per_second().unwrap_or(1).max(1));
        let ns = before_ns.max(after_ns);
        (ns > SECOND / 10 + 2 * frame_ns).then_some(Absence { thread: *thread, ns, is_at_end: after_ns >= before_ns })
    }
}

/// A thread's own numbers show no loss before its first frame or after its last.
#[derive(Clone, Copy, Debug)]
pub struct Absence {
    pub thread: u16,
    pub ns: i64,
    pub is_at_end: bool,
}

/// No send time is known. The delay of zero that this gives the meter is taken out again in [`Harvest::take`].
fn count_on(meter: &mut Meter) -> impl FnMut(u64, &Numbered) {
    |sequence, &Numbered { arrived, marks, .. }| {
        meter.record(&Packet { sequence, sent: arrived, arrived, intact: true, marks }, &mut ());
    }
}

/// What one source did in an interval. It goes back and forth between the worker and its reporter.
#[derive(Default)]
pub struct Harvest {
    /// With its first arrival. `None` until its numbers have made a sequence.
    pub source: Option<(SocketAddr, Stamp)>,
    #[expect(clippy::vec_box, reason = "meters take and give blocks as boxes")]
    blocks: Vec<Box<Block>>,
    /// Between the frames of all threads, where each has its own meter.
    spacing: Recorder,
    packets: u64,
    bytes: u64,
}

impl Harvest {
    pub fn mean_payload_bytes(&self) -> f64 {
        self.bytes as f64 / self.packets.max(1) as f64
    }

    /// Empties it for reuse.
    pub fn take(&mut self) -> Tally {
        let threads: Vec<_> = self.blocks.iter_mut().map(|block| block.take()).collect();
        let mut sum = Tally::of_concurrent(threads.iter());
        (sum.histograms.delay_ns, sum.histograms.ipdv_ns, sum.counts.jitter_ns) = (None, None, None);
        sum.counts.last_delay_ns = None;
        sum.histograms.spacing_ns = self.spacing.take().or(sum.histograms.spacing_ns.take());
        sum
    }
}

/// What is known of a source in the end, beside its harvests.
#[derive(Clone, Debug)]
pub struct SourceAccount {
    pub address: SocketAddr,
    pub facts: SourceFacts,
    /// `None` if they differ.
    pub payload_bytes: Option<u32>,
    pub mean_payload_bytes: f64,
    pub blind_spells: u64,
    pub doubtful_jumps: u64,
    pub frame_rate_is_contradicted: bool,
    pub frame_rate_shortfall: Option<u32>,
    pub booked_late: u64,
    pub longest_absence: Option<Absence>,
}

pub(super) struct Source {
    pub address: SocketAddr,
    strands: Vec<Strand>,
    first_arrival: Stamp,
    latest_arrival: Option<Stamp>,
    spacing: Recorder,
    payload_bytes: Option<usize>,
    /// Packets and bytes, ever and at the last harvest.
    totals: (u64, u64),
    harvested: (u64, u64),
    station: Option<u16>,
    /// A bit for each.
    threads: [u64; 16],
    invalid_frames: u64,
    beyond_frame_rate: u64,
}

impl Source {
    pub fn new(first: &Heard<'_>) -> Self {
        Self {
            address: first.source,
            strands: Vec::new(),
            first_arrival: first.arrived,
            latest_arrival: None,
            spacing: Recorder::default(),
            payload_bytes: Some(first.payload_bytes),
            totals: (0, 0),
            harvested: (0, 0),
            station: None,
            threads: [0; 16],
            invalid_frames: 0,
            beyond_frame_rate: 0,
        }
    }

    #[inline]
    pub fn strand_of(&self, reading: &Reading) -> Option<usize> {
        let thread = if let Reading::Timed(header) = reading { Some(header.thread) } else { None };
        self.strands.iter().position(|strand| strand.thread.as_ref().map(|(thread, _)| *thread) == thread)
    }

    pub fn add_strand(&mut self, format: &Format, first: &Reading, wait_ns: i64) -> usize {
        let thread = match (format, first) {
            (Format::Vdif { frames_per_second }, Reading::Timed(header)) => {
                Some((header.thread, FrameClock::new(*frames_per_second, header)))
            }
            _ => None,
        };
        let numbering = Numbering::new(format.bits_and_step());
        self.strands.push(Strand { thread, numbering, meter: Meter::new(wait_ns, MOST_GAPS), heard: None });
        self.strands.len() - 1
    }

    /// Returns by how much the strand's sequence grew.
    #[inline]
    pub fn accept(&mut self, strand: usize, reading: &Reading, heard: &Heard<'_>, is_open: bool) -> u64 {
        if is_open {
            self.describe(reading, heard);
            self.strands[strand].heard.get_or_insert([heard.arrived; 2])[1] = heard.arrived;
        }
        let Strand { thread, numbering, meter, .. } = &mut self.strands[strand];
        let number = match reading {
            Reading::Numbered(number, _) => Some(*number),
            Reading::Timed(header) => thread.as_mut().and_then(|(_, clock)| clock.number(header)),
        };
        let before = numbering.next();
        match number {
            Some(number) => {
                numbering.take(Numbered { number, arrived: heard.arrived, marks: heard.marks }, &mut count_on(meter));
            }
            None => self.beyond_frame_rate += 1,
        }
        numbering.next() - before
    }

    #[inline]
    fn describe(&mut self, reading: &Reading, heard: &Heard<'_>) {
        self.payload_bytes.take_if(|bytes| *bytes != heard.payload_bytes);
        self.totals = (self.totals.0 + 1, self.totals.1 + heard.payload_bytes as u64);
        if let Reading::Timed(header) | Reading::Numbered(_, Some(header)) = reading {
            let Header { station, thread, invalid, .. } = *header;
            self.station.get_or_insert(station);
            self.threads[usize::from(thread) / 64 % 16] |= 1 << (thread % 64);
            self.invalid_frames += u64::from(invalid);
        }
        if let (Reading::Timed(_), Some(earlier)) = (reading, self.latest_arrival.replace(heard.arrived)) {
            self.spacing.record(heard.arrived - earlier);
        }
    }

    pub fn book_overdue(&mut self, now: Stamp) {
        self.strands.iter_mut().for_each(|strand| strand.meter.book_overdue(now, &mut ()));
    }

    pub fn close(&mut self) {
        self.strands.iter_mut().for_each(|strand| strand.numbering.close(&mut count_on(&mut strand.meter)));
    }

    pub fn is_settled(&self) -> bool {
        self.strands.iter().all(|strand| strand.meter.is_settled(strand.numbering.next()))
    }

    /// Swaps what has been measured for the empty blocks in `harvest`.
    pub fn harvest(&mut self, harvest: &mut Harvest) {
        if self.strands.iter().all(|strand| strand.numbering.next() == 0) {
            return;
        }
        harvest.source = Some((self.address, self.first_arrival));
        harvest.blocks.resize_with(self.strands.len(), Box::default);
        for strand in &mut self.strands {
            let empty = harvest.blocks.remove(0);
            harvest.blocks.push(strand.meter.swap(empty));
        }
        std::mem::swap(&mut self.spacing, &mut harvest.spacing);
        let (packets, bytes) = std::mem::replace(&mut self.harvested, self.totals);
        (harvest.packets, harvest.bytes) = (self.totals.0 - packets, self.totals.1 - bytes);
    }

    /// Books all that is still missing.
    pub fn finish(&mut self) -> SourceAccount {
        self.strands.iter_mut().for_each(|strand| strand.meter.finish(strand.numbering.next(), &mut ()));
        let sum = |of: fn(&Numbering) -> u64| self.strands.iter().map(|strand| of(&strand.numbering)).sum::<u64>();
        let clocks = || self.strands.iter().filter_map(|strand| strand.thread.as_ref().map(|(_, clock)| clock));
        let has_thread = |thread: &u16| self.threads[usize::from(*thread) / 64] >> (thread % 64) & 1 == 1;
        let rate = clocks().filter_map(FrameClock::per_second).max();
        let whole = [self.first_arrival, self.latest_arrival.unwrap_or(self.first_arrival)];
        SourceAccount {
            address: self.address,
            facts: SourceFacts {
                // Threads restart together.
                restarts: self.strands.iter().map(|strand| strand.numbering.restarts).max().unwrap_or(0),
                uncounted: sum(|numbering| numbering.uncounted) + self.beyond_frame_rate,
                station: self.station.map(station_name),
                threads: self.station.map(|_| (0..1024).filter(has_thread).collect()),
                invalid_frames: self.station.map(|_| self.invalid_frames),
                frames_per_second: rate.filter(|_| clocks().all(|clock| clock.per_second() == rate)),
            },
            payload_bytes: self.payload_bytes.map(|bytes| bytes as u32),
            mean_payload_bytes: self.totals.1 as f64 / self.totals.0.max(1) as f64,
            blind_spells: sum(|numbering| numbering.blind_spells),
            doubtful_jumps: sum(|numbering| numbering.doubtful_jumps),
            frame_rate_is_contradicted: clocks().any(|clock| clock.is_contradicted),
            frame_rate_shortfall: clocks().find_map(FrameClock::shortfall),
            booked_late: clocks().map(|clock| clock.booked_late).sum(),
            longest_absence: self.strands.iter().filter_map(|strand| strand.absence(whole)).max_by_key(|gone| gone.ns),
        }
    }
}
