//! The two packets of RFC 8762, sections 4.2.1 and 4.3.1. Big-endian.

use wirepace_core::time::{SECOND, Stamp};

use crate::bytes::{field, put};

pub const BASE_BYTES: usize = 44;
/// TWAMP Light's packets lack STAMP's trailing zeros.
pub const LEAST_REPLY_BYTES: usize = 41;

const SECONDS_FROM_1900_TO_1970: i64 = 2_208_988_800;
const SYNCHRONISED: u16 = 0x8000;
const PTP_FORMAT: u16 = 0x4000;
/// RFC 8972, section 4.1: a padding extension, flagged as unrecognised until a reflector says otherwise.
const PADDING: [u8; 2] = [0x80, 1];

/// Seconds and a fraction, in the format that the packet's error estimate names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Timestamp(pub u64);

impl Timestamp {
    /// The seconds wrap in 2036, as NTP's do.
    pub fn ntp(time: Stamp) -> Self {
        let seconds = (time.0.div_euclid(SECOND) + SECONDS_FROM_1900_TO_1970) as u64;
        Self(seconds << 32 | ((time.0.rem_euclid(SECOND) as u64) << 32).div_ceil(SECOND as u64))
    }

    /// The nanoseconds from `earlier`, where both are of one clock.
    pub fn since(self, earlier: Self, format: ErrorEstimate) -> i64 {
        if format.0 & PTP_FORMAT == 0 {
            return ((i128::from(self.0.wrapping_sub(earlier.0) as i64) * i128::from(SECOND)) >> 32) as i64;
        }
        let seconds = ((self.0 >> 32) as u32).wrapping_sub((earlier.0 >> 32) as u32) as i32;
        i64::from(seconds) * SECOND + i64::from(self.0 as u32) - i64::from(earlier.0 as u32)
    }
}

/// RFC 4656, section 4.1.2, with RFC 8186's format bit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ErrorEstimate(pub u16);

impl ErrorEstimate {
    /// For NTP timestamps of a clock that is within `bound_ns` of UTC. With no bound, the largest that can be written.
    pub fn of(bound_ns: Option<i64>) -> Self {
        let Some(ns) = bound_ns else { return Self(0x3fff) };
        let units = (u128::from(ns.unsigned_abs().max(1)) << 32).div_ceil(SECOND as u128);
        let scale = (0..63).find(|scale| units.div_ceil(1 << scale) <= 255).unwrap_or(63);
        Self(SYNCHRONISED | scale << 8 | units.div_ceil(1 << scale).min(255) as u16)
    }
}

/// What a sender's packet holds, and how a reflector's begins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Header {
    pub sequence: u32,
    pub sent: Timestamp,
    pub error: ErrorEstimate,
}

impl Header {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        Some(Self {
            sequence: u32::from_be_bytes(field(bytes, 0)?),
            sent: Timestamp(u64::from_be_bytes(field(bytes, 4)?)),
            error: ErrorEstimate(u16::from_be_bytes(field(bytes, 12)?)),
        })
    }

    fn write(&self, packet: &mut [u8], offset: usize) {
        put(packet, offset, &self.sequence.to_be_bytes());
        put(packet, offset + 4, &self.sent.0.to_be_bytes());
        put(packet, offset + 12, &self.error.0.to_be_bytes());
    }

    /// Makes a sender's packet of one that is zero from byte 14 on, or was one of the same size.
    pub fn write_request(&self, packet: &mut [u8]) {
        self.write(packet, 0);
        if let Some(padding) = packet.len().checked_sub(BASE_BYTES + 4) {
            put(packet, BASE_BYTES, &PADDING);
            put(packet, BASE_BYTES + 2, &(padding as u16).to_be_bytes());
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reply {
    pub reflector: Header,
    /// RFC 8972's session identifier.
    pub session: u16,
    pub received: Timestamp,
    pub sender: Header,
    pub sender_ttl: u8,
}

impl Reply {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        Some(Self {
            reflector: Header::parse(bytes)?,
            session: u16::from_be_bytes(field(bytes, 14)?),
            received: Timestamp(u64::from_be_bytes(field(bytes, 16)?)),
            sender: Header::parse(bytes.get(24..)?)?,
            sender_ttl: *bytes.get(40)?,
        })
    }

    pub fn to_bytes(&self) -> [u8; BASE_BYTES] {
        let mut packet = [0; BASE_BYTES];
        self.reflector.write(&mut packet, 0);
        put(&mut packet, 14, &self.session.to_be_bytes());
        put(&mut packet, 16, &self.received.0.to_be_bytes());
        self.sender.write(&mut packet, 24);
        packet[40] = self.sender_ttl;
        packet
    }

    /// When the reflector had the request and when it replied, from an origin of its own.
    pub fn times_ns(&self) -> [i64; 2] {
        [self.received, self.reflector.sent].map(|time| time.since(Timestamp(0), self.reflector.error))
    }

    /// How long the reflector says that it held the packet.
    pub fn held_ns(&self) -> i64 {
        self.reflector.sent.since(self.received, self.reflector.error)
    }
}
