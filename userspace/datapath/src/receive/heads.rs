//! The sink that hands each datagram's first bytes to another thread, for a protocol that the datapath doesn't know.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use rtrb::Producer;
use wirepace_core::measure::meter::Marks;
use wirepace_core::packet::probe::Probe;
use wirepace_core::time::{MICROSECOND, Mono};
use wirepace_sys::ebpf::StreamRule;

use super::sink::{Arrival, Datagram, DatagramSink, Times};
use super::task::Measure;

const NAP_NS: i64 = 100 * MICROSECOND;

#[derive(Clone, Copy, Debug)]
pub struct Head {
    /// Zeros, if the payload is shorter.
    pub bytes: [u8; Head::BYTES],
    pub payload_bytes: usize,
    pub at: Mono,
    pub marks: Option<Marks>,
}

impl Head {
    pub const BYTES: usize = 16;
}

#[derive(Default)]
pub(crate) struct HeadCounts {
    /// From any source.
    pub delivered: AtomicU64,
    /// The reader had left no room for them.
    pub overflowed: AtomicU64,
}

pub(crate) struct HeadSink {
    pub rule: StreamRule,
    pub peer: SocketAddr,
    pub heads: Producer<Head>,
    pub counts: Arc<HeadCounts>,
    /// Since the last `advance`.
    pub taken: u64,
}

impl DatagramSink for HeadSink {
    const NEEDS_ORDER: bool = true;

    #[inline]
    fn take(&mut self, datagram: &Datagram<'_>, _: impl FnOnce(&Probe) -> bool) -> Option<Arrival> {
        let source = datagram.origin.source(&self.rule)?;
        self.taken += 1;
        let Datagram { head, payload_bytes, at, marks, .. } = *datagram;
        let head = Head { bytes: head.first_chunk().copied().unwrap_or_default(), payload_bytes, at, marks };
        if (source.ip(), source.port()) == (self.peer.ip(), self.peer.port()) && self.heads.push(head).is_err() {
            self.counts.overflowed.fetch_add(1, Ordering::Relaxed);
        }
        None
    }

    /// Never called, since `take` allows no run.
    fn take_run(&mut self, _: &Arrival, _: &[Times]) {}
}

impl Measure for HeadSink {
    fn advance(&mut self, _: Mono, _: i64) -> (u64, i64) {
        self.counts.delivered.fetch_add(self.taken, Ordering::Relaxed);
        (std::mem::take(&mut self.taken), NAP_NS)
    }

    fn has_finished(&self) -> bool {
        self.heads.is_abandoned()
    }
}
