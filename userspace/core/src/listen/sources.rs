//! Sorts a stream's packets by source. Memory is allocated at the first packet of each source or thread.

use std::net::{IpAddr, SocketAddr};

use super::format::{Format, Reading};
use super::source::{Source, SourceInterval, SourceTotals, StreamPacket};
use super::spec::ListenSpec;
use crate::time::Stamp;

pub const MOST_SOURCES: usize = 64;
/// In all sources together, where each thread has its own numbers.
pub const MOST_THREADS: usize = 256;

/// Packets that are in no flow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ignored {
    pub unreadable: u64,
    /// The `--format` that the first of those would have fitted.
    pub fitting_format: Option<&'static str>,
    pub beyond_caps: u64,
}

impl Ignored {
    pub fn add(&mut self, more: Self) {
        self.unreadable += more.unreadable;
        self.beyond_caps += more.beyond_caps;
        self.fitting_format = self.fitting_format.or(more.fitting_format);
    }
}

pub struct Sources {
    format: Format,
    only_from: Option<IpAddr>,
    wait_ns: i64,
    sources: Vec<Source>,
    /// That of the latest packet, which is likely that of the next.
    current: usize,
    streams: usize,
    numbered: u64,
    is_open: bool,
    pub ignored: Ignored,
}

impl Sources {
    pub fn new(spec: &ListenSpec) -> Self {
        Self {
            format: spec.format,
            only_from: spec.only_from,
            wait_ns: spec.wait_ns,
            sources: Vec::with_capacity(MOST_SOURCES),
            current: 0,
            streams: 0,
            numbered: 0,
            is_open: true,
            ignored: Ignored::default(),
        }
    }

    /// The packets that the sources are known to have sent.
    #[inline]
    pub fn numbered(&self) -> u64 {
        self.numbered
    }

    #[inline]
    pub fn wants(&self, source: SocketAddr) -> bool {
        self.only_from.is_none_or(|only| only == source.ip())
    }

    #[inline]
    pub fn accept(&mut self, packet: &StreamPacket<'_>) {
        let Some(reading) = self.format.read(packet.head, packet.payload_bytes) else { return self.unreadable(packet) };
        let current = self.sources.get(self.current).filter(|source| source.address == packet.source);
        let strand = current.and_then(|source| source.strand_of(&reading));
        if let Some(strand) = strand.or_else(|| self.find(packet, &reading)) {
            let more = self.sources[self.current].accept(strand, &reading, packet, self.is_open);
            self.numbered = self.numbered.saturating_add(more);
        }
    }

    #[inline(never)]
    fn unreadable(&mut self, packet: &StreamPacket<'_>) {
        if self.ignored.unreadable == 0 {
            let formats = [
                ("vtp", Format::Vtp),
                ("fila10g", Format::Fila10g),
                ("vdif", Format::Vdif { frames_per_second: None }),
            ];
            let fitting = formats.iter().find(|(_, format)| format.read(packet.head, packet.payload_bytes).is_some());
            self.ignored.fitting_format = fitting.map(|(name, _)| *name);
        }
        self.ignored.unreadable += u64::from(self.is_open);
    }

    /// Makes the packet's source the current one, and returns its strand there.
    fn find(&mut self, packet: &StreamPacket<'_>, reading: &Reading) -> Option<usize> {
        let known = self.sources.iter().position(|source| source.address == packet.source);
        self.current = known.unwrap_or(self.sources.len());
        let strand = known.and_then(|source| self.sources[source].strand_of(reading));
        if strand.is_some() || !self.is_open {
            return strand;
        }
        if self.current == MOST_SOURCES || self.streams == MOST_THREADS {
            self.ignored.beyond_caps += 1;
            return None;
        }
        self.sources.extend(known.is_none().then(|| Source::new(packet)));
        self.streams += 1;
        Some(self.sources[self.current].add_strand(&self.format, reading, self.wait_ns))
    }

    /// Every packet that arrived before `now` must have been accepted.
    pub fn book_overdue(&mut self, now: Stamp) {
        self.sources.iter_mut().for_each(|source| source.book_overdue(now));
    }

    /// From now on only packets that fill a gap count.
    pub fn close(&mut self) {
        self.is_open = false;
        self.sources.iter_mut().for_each(Source::close);
    }

    pub fn is_settled(&self) -> bool {
        self.sources.iter().all(Source::is_settled)
    }

    /// Ends an interval. `intervals` must have been emptied, and comes back with one for each source.
    pub fn end_interval(&mut self, intervals: &mut Vec<SourceInterval>) {
        intervals.resize_with(self.sources.len(), SourceInterval::default);
        self.sources.iter_mut().zip(intervals).for_each(|(source, interval)| source.end_interval(interval));
    }

    /// Books all that is still missing, for the last interval to take.
    pub fn finish(&mut self) -> Vec<SourceTotals> {
        self.close();
        self.sources.iter_mut().map(Source::finish).collect()
    }
}
