//! What an engine passes on for each packet, and what takes it.

use std::net::SocketAddr;

use wirepace_core::measure::meter::Marks;
use wirepace_core::packet::probe::Probe;
use wirepace_core::time::{Mono, Stamp};
use wirepace_sys::ebpf::StreamRule;
use wirepace_sys::udp;

/// An engine's way in, for our own probes.
pub trait Receive {
    /// Passes on one batch. Returns a time up to which all arrivals are now passed on: `now`, unless more wait. It can
    /// be earlier than the last call's, as when the batch held no whole frame.
    fn receive(&mut self, now: Mono, sink: &mut impl Sink) -> Mono;
}

/// Takes packets that carry our probe.
pub trait Sink {
    /// `is_intact` compares the payload with the pattern. Returns whether `accept_run` may follow.
    fn accept(&mut self, arrival: &Arrival, is_intact: impl FnOnce() -> bool) -> bool;

    /// Whether the flow of `first` has several sizes, so that a change of size need not end its run.
    fn is_mixed(&self, first: &Arrival) -> bool;

    /// Packets that came straight after `first`, each with the next sequence number. They are alike in all but their
    /// times and, in a mixed flow, their sizes.
    fn accept_run(&mut self, first: &Arrival, run: &[Times]);
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Times {
    pub at: Mono,
    /// The arrival on the NIC's own clock, or 0.
    pub nic_at: i64,
    pub sent: Stamp,
    pub payload_bytes: u16,
}

#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    pub probe: Probe,
    pub payload_bytes: usize,
    pub at: Mono,
    /// Whether the kernel gave a time. If not, `at` is when the packet was read.
    pub stamped: bool,
    /// The arrival on the NIC's own clock.
    pub nic_at: Option<i64>,
    pub marks: Option<Marks>,
}

impl Times {
    #[inline(always)]
    pub(super) fn nic_at(&self) -> Option<i64> {
        Some(self.nic_at).filter(|at| *at != 0)
    }
}

impl Arrival {
    /// The arrival of the packet that is so many later in a run.
    pub(super) fn later(&self, packets: u64, times: &Times) -> Self {
        let probe = Probe { sequence: self.probe.sequence + packets, sent: times.sent, ..self.probe };
        Self { probe, at: times.at, nic_at: times.nic_at(), payload_bytes: times.payload_bytes.into(), ..*self }
    }
}

/// A UDP datagram of any kind, as either engine hands it over.
#[derive(Clone, Copy)]
pub(crate) struct Datagram<'a> {
    /// The start of the payload.
    pub head: &'a [u8],
    pub payload_bytes: usize,
    /// Where in the payload our probe is, if it has one.
    pub probe_at: usize,
    pub at: Mono,
    /// As in [`Arrival`].
    pub stamped: bool,
    pub nic_at: Option<i64>,
    pub marks: Option<Marks>,
    pub origin: Origin<'a>,
}

/// What tells where a datagram came from. Only streams ask, so it is worked out on demand.
#[derive(Clone, Copy)]
pub(crate) enum Origin<'a> {
    /// All that precedes the payload in a frame from the XDP program.
    Headers(&'a [u8]),
    Socket(&'a udp::Datagram<'a>),
}

impl Origin<'_> {
    #[inline]
    pub fn source(self, rule: &StreamRule) -> Option<SocketAddr> {
        match self {
            Self::Headers(headers) => rule.source(headers),
            Self::Socket(datagram) => datagram.source(),
        }
    }

    /// The interface that the datagram came by, which only a socket needs to be told.
    pub fn interface(self) -> Option<u32> {
        match self {
            Self::Headers(_) => None,
            Self::Socket(datagram) => datagram.destination.map(|(_, interface)| interface),
        }
    }
}

/// Takes datagrams of any kind.
pub(crate) trait DatagramSink {
    /// Whether datagrams from different queues must come in the order of their arrival.
    const NEEDS_ORDER: bool;

    /// Returns the datagram as an arrival if `take_run` may follow.
    fn take(&mut self, datagram: &Datagram<'_>, is_intact: impl FnOnce(&Probe) -> bool) -> Option<Arrival>;

    /// As [`Sink::is_mixed`].
    fn takes_any_size(&self, _first: &Arrival) -> bool {
        false
    }

    /// As [`Sink::accept_run`].
    fn take_run(&mut self, first: &Arrival, run: &[Times]);
}

impl<S: Sink> DatagramSink for S {
    const NEEDS_ORDER: bool = false;

    #[inline]
    fn take(&mut self, datagram: &Datagram<'_>, is_intact: impl FnOnce(&Probe) -> bool) -> Option<Arrival> {
        let Datagram { head, probe_at, payload_bytes, at, stamped, nic_at, marks, .. } = *datagram;
        let probe = Probe::parse(head.get(probe_at..)?)?;
        let arrival = Arrival { probe, payload_bytes, at, stamped, nic_at, marks };
        self.accept(&arrival, || is_intact(&probe)).then_some(arrival)
    }

    #[inline]
    fn takes_any_size(&self, first: &Arrival) -> bool {
        self.is_mixed(first)
    }

    #[inline]
    fn take_run(&mut self, first: &Arrival, run: &[Times]) {
        self.accept_run(first, run);
    }
}
