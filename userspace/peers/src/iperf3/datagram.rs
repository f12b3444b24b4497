//! A UDP stream's packets: seconds, microseconds and a count from 1, big-endian.

use wirepace_core::packet::probe::{PROBE_BYTES, Probe};
use wirepace_core::time::{MICROSECOND, SECOND, Stamp};

use crate::bytes::{field, put};

/// The client's first datagram, and the server's answer. Each is a number in its sender's byte order.
pub const HELLO: [u8; 4] = *b"9876";
/// The answer that every version of the client takes.
pub const WELCOME: [u8; 4] = 987_654_321u32.to_le_bytes();

/// The width of the count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counter {
    Bits32,
    Bits64,
}

impl Counter {
    /// `sequence` is from 0.
    #[inline]
    pub fn header(self, sequence: u64, sent: Stamp) -> [u8; PROBE_BYTES] {
        let (mut header, count) = ([0; PROBE_BYTES], sequence.wrapping_add(1));
        put(&mut header, 0, &(sent.0.div_euclid(SECOND) as u32).to_be_bytes());
        put(&mut header, 4, &((sent.0.rem_euclid(SECOND) / MICROSECOND) as u32).to_be_bytes());
        put(&mut header, 8, &if self == Self::Bits32 { count << 32 } else { count }.to_be_bytes());
        header
    }

    /// The sequence number from 0, and the send time on the sender's own clock. `near` places a count that has wrapped.
    #[inline]
    pub fn parse(self, payload: &[u8], near: u64) -> Option<(u64, Stamp)> {
        let word = |offset| field(payload, offset).map(u32::from_be_bytes);
        let count = match self {
            Self::Bits32 => wirepace_core::packet::probe::extend(word(8)?.into(), 32, near),
            Self::Bits64 => u64::from_be_bytes(field(payload, 8)?),
        };
        Some((count.checked_sub(1)?, Stamp(i64::from(word(0)?) * SECOND + i64::from(word(4)?) * MICROSECOND)))
    }

    /// For the datapath, which wants two zeros first. The seconds so wrap after 18 hours, which only jitter shows.
    pub(super) fn rewrite(self) -> fn(&Probe) -> Probe {
        fn as_probe(counter: Counter, probe: &Probe) -> Probe {
            let mut header = counter.header(probe.sequence, probe.sent);
            header[..2].fill(0);
            Probe::parse(&header).unwrap_or(*probe)
        }
        match self {
            Self::Bits32 => |probe| as_probe(Self::Bits32, probe),
            Self::Bits64 => |probe| as_probe(Self::Bits64, probe),
        }
    }
}
