//! The XDP program, and the layouts that it shares with user space.

pub mod tap;
pub mod tracepoints;

use std::net::{IpAddr, SocketAddr};
use std::ops::Range;

macro_rules! object {
    ($name:literal) => {
        include_bytes!(concat!(env!("OUT_DIR"), "/", $name, ".o"))
    };
}

/// How the program reads the usual packet. The results are the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    /// Quicker, but older kernels refuse it to a process without CAP_PERFMON.
    InPlace,
    ByHelpers,
}

/// With `nic_stamps`, it also asks the driver for the NIC's timestamp.
pub fn program(reading: Reading, nic_stamps: bool) -> &'static [u8] {
    match (reading, nic_stamps) {
        (Reading::InPlace, false) => object!("in-place"),
        (Reading::InPlace, true) => object!("nic-stamps-in-place"),
        (Reading::ByHelpers, false) => object!("plain"),
        (Reading::ByHelpers, true) => object!("nic-stamps"),
    }
}

/// The benchmark's yardsticks, by what they do with a frame once it is stamped. The product loads none.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Bare {
    Redirect,
    /// Cuts it down to a head, and redirects that.
    Trim,
    /// Redirects only one in [`Bare::SAMPLE`], by which the rate is told.
    Drop,
}

impl Bare {
    pub const SAMPLE: u32 = 1024;

    pub fn program(self) -> &'static [u8] {
        match self {
            Self::Redirect => object!("bare"),
            Self::Trim => object!("bare-trim"),
            Self::Drop => object!("bare-drop"),
        }
    }
}

/// Flows that one interface can receive at once.
pub const SLOTS: usize = 256;
pub const QUEUES: usize = 256;
/// Ring buffers for heads that one interface can have.
pub const RINGS: usize = 1024;
/// How much of a frame a ring buffer takes.
pub const HEAD_BYTES: usize = 128;
pub const NOTE_BYTES: usize = 32;
const CHECKED_QUEUE_AT: usize = 16;
const QUEUE_RINGS_AT: usize = 24;
const PACKETS_AT: usize = 80;
/// Each queue's counter has a cache line to itself.
const COUNTER_BYTES: usize = 64;
const ANY_QUEUE: u32 = u32::MAX;
const VDIF_LEAD_BYTES: u8 = 40;
const NOTE_MAGIC: u32 = 0x5750_4e31;

#[inline]
pub fn slot_of(token: u32) -> usize {
    token as usize % SLOTS
}

/// Which packets belong to a flow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rule {
    pub token: u32,
    pub port: u16,
    /// Probes of other kinds are delivered, but not counted.
    pub counted_kind: u8,
    /// The probe follows a VTP prefix and a VDIF header.
    pub vdif: bool,
}

/// Where a flow's packets go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery {
    /// They are dropped. That serves to learn which queue the flow arrives on.
    Nowhere,
    /// Whole, to the socket of whichever queue they arrive on.
    AnySocket,
    /// Whole, to the socket of this queue. Those that arrive on another go to the ring buffer as heads.
    Socket { queue: u32, ring: u32 },
    /// As heads, to a ring buffer for each of so many queues. Their indices follow one another.
    Heads { first_ring: u32, queues: u32 },
}

impl Rule {
    /// The map's value, with its counters at zero.
    pub fn to_bytes(self, delivery: Delivery) -> Vec<u8> {
        let (no_queue, no_ring) = (ANY_QUEUE - 1, RINGS as u32);
        let (queue, ring) = match delivery {
            Delivery::Nowhere => (no_queue, no_ring),
            Delivery::AnySocket => (ANY_QUEUE, no_ring),
            Delivery::Socket { queue, ring } => (queue, ring),
            Delivery::Heads { first_ring, .. } => (no_queue, first_ring),
        };
        let mut bytes = vec![0; PACKETS_AT + QUEUES * COUNTER_BYTES];
        bytes[..4].copy_from_slice(&self.token.to_ne_bytes());
        bytes[4..6].copy_from_slice(&self.port.to_ne_bytes());
        bytes[6..8].copy_from_slice(&[self.counted_kind, u8::from(self.vdif) * VDIF_LEAD_BYTES]);
        bytes[8..12].copy_from_slice(&queue.to_ne_bytes());
        bytes[12..CHECKED_QUEUE_AT].copy_from_slice(&ring.to_ne_bytes());
        if let Delivery::Heads { queues, .. } = delivery {
            bytes[QUEUE_RINGS_AT..][..8].copy_from_slice(&u64::from(queues).to_ne_bytes());
        }
        bytes
    }

    /// The queue of the latest packet that was not counted, in one of the map's values.
    pub fn checked_queue(value: &[u8]) -> Option<u32> {
        let one_more = u64::from_ne_bytes(*value.get(CHECKED_QUEUE_AT..)?.first_chunk()?);
        one_more.checked_sub(1)?.try_into().ok()
    }

    /// The count for each queue in one of the map's values.
    pub fn packets(value: &[u8]) -> Vec<u64> {
        let counters = value.get(PACKETS_AT..).unwrap_or_default().chunks(COUNTER_BYTES);
        counters.filter_map(|counter| counter.first_chunk().copied()).map(u64::from_ne_bytes).collect()
    }
}

/// An iperf3 client's UDP stream. The program rewrites its headers as probes of a [`Rule`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Iperf3Stream {
    pub source: SocketAddr,
    pub has_64_bit_count: bool,
}

impl Iperf3Stream {
    /// The map's key and value.
    pub fn to_bytes(self, rule: Rule) -> ([u8; 24], [u8; 8]) {
        let (mut key, mut value) = ([0; 24], [0; 8]);
        key[..16].copy_from_slice(&padded(self.source.ip()));
        let ports = u64::from(self.source.is_ipv6()) << 32 | u64::from(self.source.port()) << 16 | u64::from(rule.port);
        key[16..].copy_from_slice(&ports.to_ne_bytes());
        value[..4].copy_from_slice(&rule.token.to_ne_bytes());
        value[4..].copy_from_slice(&u32::from(self.has_64_bit_count).to_ne_bytes());
        (key, value)
    }
}

fn padded(address: IpAddr) -> [u8; 16] {
    let mut bytes = [0; 16];
    match address {
        IpAddr::V4(address) => bytes[..4].copy_from_slice(&address.octets()),
        IpAddr::V6(address) => bytes = address.octets(),
    }
    bytes
}

/// Which packets are someone else's stream. An interface has at most one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StreamRule {
    /// An unspecified address matches any of its IP version.
    pub destination: SocketAddr,
}

/// The ring buffers that take a stream's heads. Each source keeps to one worker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StreamRings {
    pub workers: u8,
    /// The queues take a worker's rings in turn.
    pub for_each_worker: u32,
}

impl StreamRings {
    /// Bounds their memory, at 4 MiB each.
    const MOST: u32 = 64;

    /// One for each worker and queue, as far as the memory goes, so that no two queues share a ring's lock.
    pub fn new(workers: u8, queues: u32) -> Self {
        Self { workers, for_each_worker: queues.min(Self::MOST / u32::from(workers.max(1))).max(1) }
    }

    /// The indices of one worker's rings.
    pub fn of_worker(self, worker: u32) -> Range<u32> {
        worker * self.for_each_worker..(worker + 1) * self.for_each_worker
    }
}

impl StreamRule {
    /// The map's value. Without `rings`, whole frames go to sockets.
    pub fn to_bytes(rule: Option<Self>, rings: Option<StreamRings>) -> [u8; 24] {
        let mut bytes = [0; 24];
        let Some(Self { destination }) = rule else { return bytes };
        bytes[..16].copy_from_slice(&padded(destination.ip()));
        bytes[16..18].copy_from_slice(&destination.port().to_ne_bytes());
        bytes[18] = destination.is_ipv6().into();
        if let Some(StreamRings { workers, for_each_worker }) = rings {
            bytes[19] = workers;
            bytes[20..].copy_from_slice(&for_each_worker.to_ne_bytes());
        }
        bytes
    }

    /// Where a packet came from, given all that precedes its payload in the frame that the program handed over.
    #[inline]
    pub fn source(&self, headers: &[u8]) -> Option<SocketAddr> {
        let (ip, udp) = headers.split_last_chunk::<8>()?;
        let address = match self.destination {
            SocketAddr::V4(_) => IpAddr::from(*udp.last_chunk::<4>()?),
            SocketAddr::V6(_) => IpAddr::from(*ip.last_chunk::<16>()?),
        };
        Some(SocketAddr::new(address, u16::from_be_bytes([udp[0], udp[1]])))
    }
}

/// What the program writes over the start of each frame that it delivers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Note {
    /// `CLOCK_MONOTONIC`, outside any time namespace.
    pub arrived: i64,
    /// The NIC's own clock, or 0.
    pub nic_arrived: i64,
    /// Of the whole frame, even where only its head is delivered.
    pub frame_bytes: u32,
    pub payload_at: u8,
    pub traffic_class: u8,
    pub ttl: u8,
    /// In the payload.
    pub probe_at: u8,
    /// As the UDP header has it.
    pub payload_bytes: u16,
}

impl Note {
    /// `arrived` and `nic_arrived`, which are its first half.
    #[inline(always)]
    pub fn times(note: &[u8; NOTE_BYTES]) -> (i64, i64) {
        let (words, _) = note.as_chunks();
        (i64::from_ne_bytes(words[0]), i64::from_ne_bytes(words[1]))
    }

    /// `frame_bytes` and `payload_bytes`.
    #[inline(always)]
    pub fn sizes(note: &[u8; NOTE_BYTES]) -> (usize, u16) {
        let (words, _) = note.as_chunks();
        (u32::from_ne_bytes(words[5]) as usize, u16::from_ne_bytes([note[28], note[29]]))
    }

    #[inline(always)]
    pub fn payload_at(note: &[u8; NOTE_BYTES]) -> usize {
        note[24].into()
    }

    /// All but the times, which is its second half.
    #[inline(always)]
    pub fn description(note: &[u8; NOTE_BYTES]) -> u128 {
        let (halves, _) = note.as_chunks();
        u128::from_le_bytes(halves[1])
    }

    /// The words of a [`Self::description`] that hold no size.
    #[inline(always)]
    pub fn without_sizes(description: u128) -> (u32, u32) {
        (description as u32, (description >> 64) as u32)
    }

    #[inline]
    pub fn parse(frame: &[u8]) -> Option<Self> {
        let note: &[u8; NOTE_BYTES] = frame.first_chunk()?;
        let (arrived, nic_arrived) = Self::times(note);
        (u32::from_ne_bytes(*note[16..].first_chunk()?) == NOTE_MAGIC).then_some(Self {
            arrived,
            nic_arrived,
            frame_bytes: u32::from_ne_bytes(*note[20..].first_chunk()?),
            payload_at: note[24],
            traffic_class: note[25],
            ttl: note[26],
            probe_at: note[27],
            payload_bytes: u16::from_ne_bytes(*note[28..].first_chunk()?),
        })
    }

    /// For models of the kernel's side.
    pub fn to_bytes(self) -> [u8; NOTE_BYTES] {
        let mut note = [0; NOTE_BYTES];
        note[..8].copy_from_slice(&self.arrived.to_ne_bytes());
        note[8..16].copy_from_slice(&self.nic_arrived.to_ne_bytes());
        note[16..20].copy_from_slice(&NOTE_MAGIC.to_ne_bytes());
        note[20..24].copy_from_slice(&self.frame_bytes.to_ne_bytes());
        note[24..28].copy_from_slice(&[self.payload_at, self.traffic_class, self.ttl, self.probe_at]);
        note[28..30].copy_from_slice(&self.payload_bytes.to_ne_bytes());
        note
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_streams_queues_share_rings_only_beyond_64_in_all() {
        let rings = |workers, queues| StreamRings::new(workers, queues).of_worker(u32::from(workers) - 1);
        assert_eq!([rings(4, 16), rings(4, 17), rings(3, 128), rings(64, 64)], [48..64, 48..64, 42..63, 63..64]);
    }
}
