//! Reads a socket's datagrams, each with its time of arrival.

use std::io;

use socket2::Socket;
use wirepace_core::measure::meter::Marks;
use wirepace_core::packet::probe::{PROBE_BYTES, Probe, matches_pattern};
use wirepace_core::packet::vdif;
use wirepace_core::time::Mono;
use wirepace_core::trial::{Capture, FlowSpec, Mode};
use wirepace_sys::udp;

use crate::clock::WallClock;
use crate::receive::{Datagram, DatagramSink, Input, Origin};

pub const RECEIVE_BUFFER_BYTES: i32 = 32 << 20;
const MOST_IN_BATCH: usize = 64;
/// Buffers that stay in the cache matter more than long batches.
const MOST_BATCH_BYTES: usize = 512 << 10;

/// The most datagrams that GRO merges into one.
pub fn most_merged(payload_bytes: u32) -> u64 {
    (u64::from(u16::MAX) / u64::from(payload_bytes.max(1))).clamp(1, 64)
}

pub struct SocketInput {
    socket: Socket,
    inbox: udp::Inbox,
    wall: WallClock,
    probe_at: usize,
}

impl SocketInput {
    /// Keeps the first `bytes` of each datagram.
    pub fn new(socket: Socket, mode: Mode, bytes: usize) -> Self {
        let batch = if mode == Mode::Plain { 1 } else { MOST_IN_BATCH.min(MOST_BATCH_BYTES / bytes) };
        Self { socket, inbox: udp::Inbox::new(batch, bytes), wall: WallClock::default(), probe_at: 0 }
    }

    pub fn for_flow(socket: Socket, mode: Mode, capture: Capture, spec: &FlowSpec) -> io::Result<Self> {
        udp::Inbox::prepare(&socket, mode == Mode::Offload)?;
        let bytes = match capture {
            _ if mode == Mode::Offload => u16::MAX.into(),
            Capture::Full => spec.payload_bytes as usize,
            Capture::Head => spec.probe_at() + PROBE_BYTES,
        };
        Ok(Self { probe_at: spec.probe_at(), ..Self::new(socket, mode, bytes) })
    }
}

fn is_intact(datagram: &Datagram<'_>, probe: &Probe) -> bool {
    let Some((lead, rest)) = datagram.head.split_at_checked(datagram.probe_at) else { return false };
    matches_pattern(0, rest) && (lead.is_empty() || vdif::is_intact(lead, datagram.payload_bytes, probe))
}

impl Input for SocketInput {
    #[inline]
    fn read(&mut self, now: Mono, sink: &mut impl DatagramSink) -> Mono {
        let mut latest = self.wall.read_until;
        let mut is_first = true;
        let drained = self.inbox.receive(&self.socket, |read| {
            if is_first {
                self.wall.watch_for_step();
                is_first = false;
            }
            latest = read.stamp.map_or(now, |stamp| self.wall.monotonic(stamp));
            let whole = Datagram {
                head: read.bytes,
                payload_bytes: read.length,
                probe_at: self.probe_at,
                at: latest,
                stamped: read.stamp.is_some(),
                nic_at: read.nic_stamp,
                marks: read.traffic_class.zip(read.ttl).map(|(traffic_class, ttl)| Marks { traffic_class, ttl }),
                origin: Origin::Socket(read),
            };
            let mut pass = |datagram: Datagram<'_>| {
                sink.take(&datagram, |probe| is_intact(&datagram, probe));
            };
            match read.segment {
                // GRO has merged datagrams of this size.
                Some(bytes @ 1..) => {
                    read.bytes
                        .chunks(bytes)
                        .for_each(|head| pass(Datagram { head, payload_bytes: head.len(), ..whole }));
                }
                _ => pass(whole),
            }
        });
        self.wall.read_until = if drained.unwrap_or(false) { now } else { latest.min(now + -1) };
        self.wall.read_until
    }
}
