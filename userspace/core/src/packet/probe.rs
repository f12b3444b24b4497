//! The 18 bytes that open every test packet, and the pattern that fills the rest.

use std::sync::LazyLock;

use crate::time::Stamp;

pub const PROBE_BYTES: usize = 18;
/// The most that a UDP datagram carries over IPv4.
pub const LARGEST_PAYLOAD: usize = 65_507;
pub const SERVER_PORT: u16 = 7230;
pub const SEQUENCE_BITS: u32 = 40;
pub(crate) const SEQUENCE_MASK: u64 = (1 << SEQUENCE_BITS) - 1;

/// The probe's fifth byte. Its top four bits are the layout's version, 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kind(pub u8);

impl Kind {
    /// A packet that counts.
    pub const DATA: Self = Self(0);
    /// Full size, through the engines: proves the path and warms it up.
    pub const CHECK: Self = Self(1);
    /// Full size, from a kernel socket: tells a deaf receiver from a mute sender.
    pub const SOCKET_CHECK: Self = Self(2);
    /// A request or reply of a round-trip test.
    pub const ECHO: Self = Self(3);
    /// The three steps by which two ends find each other's address.
    pub const HELLO: Self = Self(4);
    pub const CHALLENGE: Self = Self(5);
    pub const ANSWER: Self = Self(6);
    /// Measures the clocks, and with padding, the largest size that the path carries.
    pub const PING: Self = Self(7);
    pub const PONG: Self = Self(8);
    /// A packet of a warm-up trial, which shows what the rate costs the hosts.
    pub const WARM_UP: Self = Self(9);
    /// A traceroute probe, whose sequence number is its TTL, and the far end's answer to one that reaches it.
    pub const TRACE: Self = Self(10);
    pub const TRACE_END: Self = Self(11);
    /// A server's reply to the hello of another server's client.
    pub const UNKNOWN_TICKET: Self = Self(12);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Probe {
    pub token: u32,
    pub kind: Kind,
    /// Only the low 40 bits of the sequence number are sent.
    pub sequence: u64,
    pub sent: Stamp,
}

impl Probe {
    /// Bytes 2 to 10: half the token, the kind and the sequence number.
    #[inline]
    pub fn middle_word(&self) -> u64 {
        u64::from(self.token) << 48 | u64::from(self.kind.0) << SEQUENCE_BITS | self.sequence & SEQUENCE_MASK
    }

    #[inline]
    pub fn to_bytes(&self) -> [u8; PROBE_BYTES] {
        let mut bytes = [0; PROBE_BYTES];
        bytes[..2].copy_from_slice(&self.token.to_be_bytes()[..2]);
        bytes[2..10].copy_from_slice(&self.middle_word().to_be_bytes());
        bytes[10..].copy_from_slice(&self.sent.0.to_be_bytes());
        bytes
    }

    #[inline]
    pub fn parse(payload: &[u8]) -> Option<Self> {
        let bytes: &[u8; PROBE_BYTES] = payload.first_chunk()?;
        Some(Self {
            token: u32::from_be_bytes(*bytes.first_chunk()?),
            kind: Kind(bytes[4]),
            sequence: u64::from_be_bytes(*bytes[2..].first_chunk()?) & SEQUENCE_MASK,
            sent: Stamp(i64::from_be_bytes(*bytes.last_chunk()?)),
        })
    }
}

/// The number nearest to `near` that ends in the `bits` low bits of `low`.
#[inline]
pub fn extend(low: u64, bits: u32, near: u64) -> u64 {
    let unused = 64 - bits;
    near.wrapping_add_signed((low.wrapping_sub(near) << unused) as i64 >> unused)
}

/// What each payload byte holds, by its offset from the probe's start. The probe covers the first 18.
///
/// No part repeats, so a shifted or swapped piece of a frame shows, and a link can't compress it.
pub fn pattern() -> &'static [u8] {
    static PATTERN: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let mut state: u32 = 1;
        let mut xorshift = move || {
            state ^= state << 13;
            state ^= state >> 17;
            state ^= state << 5;
            state as u8
        };
        (0..=u16::MAX).map(|_| xorshift()).collect()
    });
    &PATTERN
}

/// Whether `piece`, found at `offset` in a payload, is what was sent.
#[inline]
pub fn matches_pattern(offset: usize, piece: &[u8]) -> bool {
    let skip = PROBE_BYTES.saturating_sub(offset).min(piece.len());
    pattern().get(offset + skip..offset + piece.len()) == Some(&piece[skip..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_layout_is_big_endian_with_forty_bits_of_sequence() {
        let probe = Probe { token: 0x0102_0304, kind: Kind::ECHO, sequence: 0xff0a_0b0c_0d0e, sent: Stamp(0x1122) };
        let bytes = [1, 2, 3, 4, 3, 0x0a, 0x0b, 0x0c, 0x0d, 0x0e, 0, 0, 0, 0, 0, 0, 0x11, 0x22];
        assert_eq!(probe.to_bytes(), bytes);
        assert_eq!(Probe::parse(&bytes), Some(Probe { sequence: 0x0a_0b0c_0d0e, ..probe }));
        assert_eq!(Probe::parse(&bytes[..17]), None);
    }

    #[test]
    fn sequence_numbers_extend_across_the_wrap() {
        assert_eq!(extend(2, 40, (1 << 40) - 1), (1 << 40) + 2);
        assert_eq!(extend((1 << 40) - 3, 40, (1 << 40) + 5), (1 << 40) - 3);
        assert_eq!(extend(7, 64, 1 << 50), 7);
    }

    #[test]
    fn the_pattern_is_marsaglias_xorshift32_and_shows_a_shift() {
        // From seed 1 that generator gives 270369, 67634689, 2647435461.
        assert_eq!(pattern()[..3], [270_369_u32 as u8, 67_634_689_u32 as u8, 2_647_435_461_u32 as u8]);
        assert!(matches_pattern(4096, &pattern()[4096..4200]));
        assert!(!matches_pattern(4096, &pattern()[8192..8296]));
        assert!(matches_pattern(0, &[0xee; PROBE_BYTES]));
    }
}
