//! Reads a socket's datagrams, each with its time of arrival.

use std::io;

use rtrb::{Consumer, Producer, RingBuffer};
use socket2::Socket;
use wirepace_core::measure::meter::Marks;
use wirepace_core::packet::probe::{PROBE_BYTES, Probe, matches_pattern};
use wirepace_core::packet::vdif;
use wirepace_core::time::Mono;
use wirepace_core::trial::{Capture, FlowSpec, Mode};
use wirepace_sys::udp;

use super::rebinding::Rebinding;
use crate::clock::WallClock;
use crate::receive::{Datagram, DatagramSink, Input, Origin};

pub const RECEIVE_BUFFER_BYTES: i32 = 32 << 20;
const MOST_IN_BATCH: usize = 64;
/// Buffers that stay in the cache matter more than long batches.
const MOST_BATCH_BYTES: usize = 512 << 10;

/// A message by which two ends prove their addresses: a probe with the token 0, and two secrets.
pub type Handshake = [u8; HANDSHAKE_BYTES];
pub const HANDSHAKE_BYTES: usize = PROBE_BYTES + 32;

/// The most datagrams that GRO merges into one.
pub fn most_merged(payload_bytes: u32) -> u64 {
    (u64::from(u16::MAX) / u64::from(payload_bytes.max(1))).clamp(1, 64)
}

pub struct SocketInput {
    socket: Socket,
    inbox: udp::Inbox,
    decoder: Decoder,
    /// Only for a server's flow.
    rebinding: Option<Rebinding>,
}

/// Turns what was read into a sink's datagrams.
struct Decoder {
    wall: WallClock,
    probe_at: usize,
    handshakes: Option<Producer<Handshake>>,
}

impl SocketInput {
    /// Keeps the first `bytes` of each datagram.
    pub fn new(socket: Socket, mode: Mode, bytes: usize) -> Self {
        let batch = if mode == Mode::Plain { 1 } else { MOST_IN_BATCH.min(MOST_BATCH_BYTES / bytes) };
        let decoder = Decoder { wall: WallClock::default(), probe_at: 0, handshakes: None };
        Self { socket, inbox: udp::Inbox::new(batch, bytes), decoder, rebinding: None }
    }

    pub fn for_flow(socket: Socket, mode: Mode, capture: Capture, spec: &FlowSpec) -> io::Result<Self> {
        udp::Inbox::prepare(&socket, mode == Mode::Offload)?;
        let bytes = match capture {
            _ if mode == Mode::Offload => u16::MAX.into(),
            Capture::Full => spec.payload_bytes as usize,
            Capture::Head => spec.probe_at() + PROBE_BYTES,
        };
        let mut input = Self::new(socket, mode, bytes.max(HANDSHAKE_BYTES));
        input.decoder.probe_at = spec.probe_at();
        Ok(input)
    }

    /// Gives the handshakes that come among the load.
    pub fn watch_handshakes(&mut self) -> Consumer<Handshake> {
        let (handshakes, reader) = RingBuffer::new(4);
        self.decoder.handshakes = Some(handshakes);
        reader
    }

    pub fn follow_rebinding(&mut self, rebinding: Rebinding) {
        self.rebinding = Some(rebinding);
    }

    #[inline]
    fn read_socket(&mut self, now: Mono, sink: &mut impl DatagramSink) -> Mono {
        let decoder = &mut self.decoder;
        let mut latest = decoder.wall.read_until;
        let mut is_first = true;
        let drained = self.inbox.receive(&self.socket, |read| {
            if is_first {
                decoder.wall.watch_for_step();
                is_first = false;
            }
            latest = decoder.pass_on(read, now, sink);
        });
        decoder.wall.read_until = if drained.unwrap_or(false) { now } else { latest.min(now + -1) };
        decoder.wall.read_until
    }

    /// Reads the rest of what came from the sender's old port, and then what was forwarded from its new one.
    #[cold]
    #[inline(never)]
    fn read_while_rebinding(&mut self, now: Mono, sink: &mut impl DatagramSink) -> Mono {
        let new_source = self.rebinding.as_ref().and_then(Rebinding::new_source);
        let has_more_from_old_port = new_source.is_some() && self.read_socket(now, sink) < now;
        if let Some(rebinding) = self.rebinding.as_mut().filter(|_| !has_more_from_old_port) {
            if let Some(source) = new_source {
                rebinding.connect(&self.socket, source);
            }
            self.decoder.wall.watch_for_step();
            rebinding.receive(|read| _ = self.decoder.pass_on(read, now, sink));
        }
        self.decoder.wall.read_until.min(now + -1)
    }
}

fn is_intact(datagram: &Datagram<'_>, probe: &Probe) -> bool {
    let Some((lead, rest)) = datagram.head.split_at_checked(datagram.probe_at) else { return false };
    matches_pattern(0, rest) && (lead.is_empty() || vdif::is_intact(lead, datagram.payload_bytes, probe))
}

impl Decoder {
    /// Returns the time of arrival.
    #[inline(always)]
    fn pass_on(&mut self, read: &udp::Datagram<'_>, now: Mono, sink: &mut impl DatagramSink) -> Mono {
        if read.length == HANDSHAKE_BYTES {
            self.keep_handshake(read.bytes);
        }
        let whole = Datagram {
            head: read.bytes,
            payload_bytes: read.length,
            probe_at: self.probe_at,
            at: read.stamp.map_or(now, |stamp| self.wall.monotonic(stamp)),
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
                read.bytes.chunks(bytes).for_each(|head| pass(Datagram { head, payload_bytes: head.len(), ..whole }));
            }
            _ => pass(whole),
        }
        whole.at
    }

    fn keep_handshake(&mut self, bytes: &[u8]) {
        if let (Some(handshakes), Ok(message @ [0, 0, 0, 0, ..])) = (&mut self.handshakes, Handshake::try_from(bytes)) {
            // One that finds the queue full is sent again.
            let _ = handshakes.push(message);
        }
    }
}

impl Input for SocketInput {
    #[inline]
    fn read(&mut self, now: Mono, sink: &mut impl DatagramSink) -> Mono {
        if self.rebinding.as_ref().is_some_and(Rebinding::is_under_way) {
            return self.read_while_rebinding(now, sink);
        }
        self.read_socket(now, sink)
    }
}
