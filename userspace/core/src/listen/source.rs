//! The measurement of one source.

use std::net::SocketAddr;

use super::format::{Format, Reading};
use super::frame_clock::FrameClock;
use super::numbering::{Numbered, Numbering};
use crate::measure::incident::IntervalIncidents;
use crate::measure::meter::{Marks, Meter, Packet};
use crate::measure::recorder::Recorder;
use crate::measure::tally::{Block, Tally};
use crate::packet::vdif::{Header, station_name};
use crate::results::result::SourceFacts;
use crate::time::{SECOND, Stamp};

const MOST_GAPS: usize = 1 << 16;

/// Packets that share one numbering: a VDIF thread where there is no prefix, and otherwise all of a source's.
struct NumberedStream {
    thread: Option<(u16, FrameClock)>,
    numbering: Numbering,
    meter: Meter,
    /// Its first arrival and its latest.
    arrivals: Option<[Stamp; 2]>,
}

impl NumberedStream {
    /// For how long before its first frame, or after its last, its source sent without it.
    fn absence(&self, [first, last]: [Stamp; 2]) -> Option<Absence> {
        // A stray frame makes no sequence, and no thread.
        let arrivals = self.arrivals.filter(|_| self.numbering.next() > 0);
        let ((thread, clock), [own_first, own_last]) = self.thread.as_ref().zip(arrivals)?;
        let before_ns = own_first - first;
        let after_ns = last - own_last;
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

/// No send time is known. The delay of zero that this gives the meter is taken out again in [`SourceInterval::take`].
fn count_on(meter: &mut Meter) -> impl FnMut(u64, &Numbered) {
    |sequence, &Numbered { arrived, marks, .. }| {
        meter.record(&Packet { sequence, sent: arrived, arrived, intact: true, marks }, &mut ());
    }
}

/// What one source did in an interval. It goes back and forth between the worker and its reporter.
#[derive(Default)]
pub struct SourceInterval {
    /// With its first arrival. `None` until its numbers have made a sequence.
    pub source: Option<(SocketAddr, Stamp)>,
    #[expect(clippy::vec_box, reason = "meters take and give blocks as boxes")]
    blocks: Vec<Box<Block>>,
    /// Between the frames of all threads, where each has its own meter.
    spacing: Recorder,
    packets: u64,
    bytes: u64,
}

impl SourceInterval {
    pub fn mean_payload_bytes(&self) -> f64 {
        self.bytes as f64 / self.packets.max(1) as f64
    }

    /// The incidents of all threads. Call this before `take`, which discards them.
    pub fn take_incidents(&mut self, began: Stamp) -> IntervalIncidents {
        let incidents = self.blocks.iter_mut().flat_map(|block| block.take_incidents().incidents).collect();
        IntervalIncidents { began, incidents }
    }

    /// Empties it for reuse.
    pub fn take(&mut self) -> Tally {
        let threads: Vec<_> = self.blocks.iter_mut().map(|block| block.take()).collect();
        let mut sum = Tally::of_concurrent(threads.iter());
        sum.histograms.delay_ns = None;
        sum.histograms.ipdv_ns = None;
        sum.counts.jitter_ns = None;
        sum.counts.last_delay_ns = None;
        sum.histograms.spacing_ns = self.spacing.take().or(sum.histograms.spacing_ns.take());
        sum
    }
}

/// What is known of a source in the end, beside its intervals.
#[derive(Clone, Debug)]
pub struct SourceTotals {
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
    streams: Vec<NumberedStream>,
    first_arrival: Stamp,
    latest_arrival: Option<Stamp>,
    spacing: Recorder,
    payload_bytes: Option<usize>,
    /// Packets and bytes, in all and up to the end of the last interval.
    totals: (u64, u64),
    reported: (u64, u64),
    station: Option<u16>,
    /// A bit for each.
    threads: [u64; 16],
    invalid_frames: u64,
    beyond_frame_rate: u64,
}

impl Source {
    pub fn new(first: &StreamPacket<'_>) -> Self {
        Self {
            address: first.source,
            streams: Vec::new(),
            first_arrival: first.arrived,
            latest_arrival: None,
            spacing: Recorder::default(),
            payload_bytes: Some(first.payload_bytes),
            totals: (0, 0),
            reported: (0, 0),
            station: None,
            threads: [0; 16],
            invalid_frames: 0,
            beyond_frame_rate: 0,
        }
    }

    #[inline]
    pub fn strand_of(&self, reading: &Reading) -> Option<usize> {
        let thread = if let Reading::Timed(header) = reading { Some(header.thread) } else { None };
        self.streams.iter().position(|stream| stream.thread.as_ref().map(|(thread, _)| *thread) == thread)
    }

    pub fn add_strand(&mut self, format: &Format, first: &Reading, wait_ns: i64) -> usize {
        let thread = match (format, first) {
            (Format::Vdif { frames_per_second }, Reading::Timed(header)) => {
                Some((header.thread, FrameClock::new(*frames_per_second, header)))
            }
            _ => None,
        };
        let numbering = Numbering::new(format.bits_and_step());
        self.streams.push(NumberedStream { thread, numbering, meter: Meter::new(wait_ns, MOST_GAPS), arrivals: None });
        self.streams.len() - 1
    }

    /// Returns by how much the stream's sequence grew.
    #[inline]
    pub fn accept(&mut self, stream: usize, reading: &Reading, packet: &StreamPacket<'_>, is_open: bool) -> u64 {
        if is_open {
            self.describe(reading, packet);
            self.streams[stream].arrivals.get_or_insert([packet.arrived; 2])[1] = packet.arrived;
        }
        let NumberedStream { thread, numbering, meter, .. } = &mut self.streams[stream];
        let number = match reading {
            Reading::Numbered(number, _) => Some(*number),
            Reading::Timed(header) => thread.as_mut().and_then(|(_, clock)| clock.number(header)),
        };
        let before = numbering.next();
        match number {
            Some(number) => {
                numbering.take(Numbered { number, arrived: packet.arrived, marks: packet.marks }, &mut count_on(meter));
            }
            None => self.beyond_frame_rate += 1,
        }
        numbering.next() - before
    }

    #[inline]
    fn describe(&mut self, reading: &Reading, packet: &StreamPacket<'_>) {
        self.payload_bytes.take_if(|bytes| *bytes != packet.payload_bytes);
        self.totals = (self.totals.0 + 1, self.totals.1 + packet.payload_bytes as u64);
        if let Reading::Timed(header) | Reading::Numbered(_, Some(header)) = reading {
            let Header { station, thread, invalid, .. } = *header;
            self.station.get_or_insert(station);
            self.threads[usize::from(thread) / 64 % 16] |= 1 << (thread % 64);
            self.invalid_frames += u64::from(invalid);
        }
        if let (Reading::Timed(_), Some(earlier)) = (reading, self.latest_arrival.replace(packet.arrived)) {
            self.spacing.record(packet.arrived - earlier);
        }
    }

    pub fn book_overdue(&mut self, now: Stamp) {
        self.streams.iter_mut().for_each(|stream| stream.meter.book_overdue(now, &mut ()));
    }

    pub fn close(&mut self) {
        self.streams.iter_mut().for_each(|stream| stream.numbering.close(&mut count_on(&mut stream.meter)));
    }

    pub fn is_settled(&self) -> bool {
        self.streams.iter().all(|stream| stream.meter.is_settled(stream.numbering.next()))
    }

    /// Swaps what has been measured for the empty blocks in `interval`.
    pub fn end_interval(&mut self, interval: &mut SourceInterval) {
        if self.streams.iter().all(|stream| stream.numbering.next() == 0) {
            return;
        }
        interval.source = Some((self.address, self.first_arrival));
        interval.blocks.resize_with(self.streams.len(), Box::default);
        for stream in &mut self.streams {
            let empty = interval.blocks.remove(0);
            interval.blocks.push(stream.meter.swap(empty));
        }
        std::mem::swap(&mut self.spacing, &mut interval.spacing);
        let (packets, bytes) = std::mem::replace(&mut self.reported, self.totals);
        interval.packets = self.totals.0 - packets;
        interval.bytes = self.totals.1 - bytes;
    }

    /// Books all that is still missing.
    pub fn finish(&mut self) -> SourceTotals {
        self.streams.iter_mut().for_each(|stream| stream.meter.finish(stream.numbering.next(), &mut ()));
        let sum = |of: fn(&Numbering) -> u64| self.streams.iter().map(|stream| of(&stream.numbering)).sum::<u64>();
        let clocks = || self.streams.iter().filter_map(|stream| stream.thread.as_ref().map(|(_, clock)| clock));
        let has_thread = |thread: &u16| self.threads[usize::from(*thread) / 64] >> (thread % 64) & 1 == 1;
        let rate = clocks().filter_map(FrameClock::per_second).max();
        let whole = [self.first_arrival, self.latest_arrival.unwrap_or(self.first_arrival)];
        SourceTotals {
            address: self.address,
            facts: SourceFacts {
                silent_ns: None,
                // Threads restart together.
                restarts: self.streams.iter().map(|stream| stream.numbering.restarts).max().unwrap_or(0),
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
            longest_absence: self.streams.iter().filter_map(|stream| stream.absence(whole)).max_by_key(|gone| gone.ns),
        }
    }
}

/// One packet, from either engine.
#[derive(Clone, Copy, Debug)]
pub struct StreamPacket<'a> {
    pub source: SocketAddr,
    /// As much of the payload as the format reads, if it is that long.
    pub head: &'a [u8],
    pub payload_bytes: usize,
    pub arrived: Stamp,
    pub marks: Option<Marks>,
}
