//! VDIF, the frame format of radio astronomy, behind VTP's sequence number. All of it is little-endian.
//!
//! In our own flows the samples are an ordinary test payload: the probe, and then the pattern.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::probe::{PROBE_BYTES, Probe, SEQUENCE_BITS};
use crate::findings::{Error, Failure, Result};
use crate::show;
use crate::time::{SECOND, Stamp};
use crate::units::parse_bps;

pub const VTP_BYTES: usize = 8;
const HEADER_BYTES: usize = 32;
/// The header's first four words, which are all that a legacy header has.
pub const SHORT_HEADER_BYTES: usize = 16;
/// What comes before the probe.
pub const LEAD_BYTES: usize = VTP_BYTES + HEADER_BYTES;
pub const USUAL_STATION: u16 = u16::from_be_bytes(*b"WP");
/// The frame number has 24 bits.
pub const MOST_FRAMES_PER_SECOND: u32 = 1 << 24;
pub(crate) const USUAL_SAMPLE_BYTES: u32 = 8000;
const SAMPLE_BPS: std::ops::RangeInclusive<u64> = 128_000_000..=8_192_000_000;
const INVALID: u32 = 1 << 31;
/// Version 1, and 2^4 channels.
const OUR_WORD_2: u32 = 1 << 29 | 4 << 24;
/// Real samples of two bits, in thread 0.
const OUR_WORD_3: u32 = 1 << 26;
/// 2000-01-01, in seconds since 1970.
const FIRST_EPOCH: i64 = 946_684_800;

/// The fields that identify a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub invalid: bool,
    /// Half-years since 2000.
    pub epoch: u8,
    /// Since the epoch.
    pub seconds: u32,
    /// Within the second.
    pub frame: u32,
    /// The frame's length, with its header.
    pub frame_bytes: u32,
    pub thread: u16,
    pub station: u16,
}

impl Header {
    #[inline]
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let (words, _) = bytes.first_chunk::<SHORT_HEADER_BYTES>()?.as_chunks();
        let word = |index: usize| u32::from_le_bytes(words[index]);
        Some(Self {
            invalid: word(0) & INVALID != 0,
            epoch: (word(1) >> 24 & 63) as u8,
            seconds: word(0) & 0x3fff_ffff,
            frame: word(1) & 0xff_ffff,
            frame_bytes: (word(2) & 0xff_ffff) * 8,
            thread: (word(3) >> 16 & 1023) as u16,
            station: word(3) as u16,
        })
    }

    /// Seconds since 1970, ahead of UTC by any leap seconds since the epoch.
    #[inline]
    pub fn second(&self) -> i64 {
        epoch_start(self.epoch) + i64::from(self.seconds)
    }
}

/// In seconds since 1970. Every fourth year is a leap year until long after the last epoch.
#[inline]
fn epoch_start(epoch: u8) -> i64 {
    let years = i64::from(epoch >> 1);
    let is_july = i64::from(epoch & 1);
    FIRST_EPOCH + 86_400 * (365 * years + ((years + 3) >> 2) + is_july * (181 + i64::from(years & 3 == 0)))
}

/// What makes a flow one of VDIF frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Vdif {
    /// The rate of the samples alone, without any header.
    pub sample_bps: u64,
    pub station: u16,
}

pub fn parse_sample_rate(text: &str) -> std::result::Result<u64, String> {
    let bps = parse_bps(text)?.round() as u64;
    SAMPLE_BPS.contains(&bps).then_some(bps).ok_or_else(|| "VDIF flows carry 128M to 8192M of samples".into())
}

pub fn parse_station(text: &str) -> std::result::Result<u16, String> {
    match (text.parse(), text.as_bytes()) {
        (Ok(number), _) => Ok(number),
        (_, &[first, second]) if first.is_ascii_alphabetic() && second.is_ascii_alphanumeric() => {
            Ok(u16::from_be_bytes([first, second]))
        }
        _ => Err("a station is two letters, like Jb, or a number up to 65535".into()),
    }
}

pub fn station_name(station: u16) -> String {
    match station.to_be_bytes() {
        [first, second] if first.is_ascii_alphabetic() && second.is_ascii_alphanumeric() => {
            [first, second].map(char::from).iter().collect()
        }
        _ => station.to_string(),
    }
}

impl Vdif {
    /// `None` unless that is a whole number, of frames that VDIF allows and that hold a probe.
    pub fn frames_per_second(self, payload_bytes: u32) -> Option<u32> {
        let samples = u64::from(payload_bytes).checked_sub(LEAD_BYTES as u64)?;
        let is_whole =
            samples >= PROBE_BYTES as u64 && samples.is_multiple_of(8) && self.sample_bps.is_multiple_of(8 * samples);
        let frames = is_whole.then(|| self.sample_bps / (8 * samples))?;
        u32::try_from(frames).ok().filter(|frames| (1..=MOST_FRAMES_PER_SECOND).contains(frames))
    }

    pub(crate) fn largest_payload(self, most: u32) -> Option<u32> {
        (0..=most).rev().find(|bytes| self.frames_per_second(*bytes).is_some())
    }

    /// The gap between frames of this size.
    pub(crate) fn gap_ns(self, payload_bytes: u32) -> Result<f64> {
        if !SAMPLE_BPS.contains(&self.sample_bps) {
            return Err(Failure::input("VDIF flows carry 128M to 8192M of samples"));
        }
        let frames = self.frames_per_second(payload_bytes).ok_or_else(|| {
            let rate = show::bps(self.sample_bps as f64);
            let remedy = self.largest_payload(payload_bytes).map_or_else(
                || "use a round rate like 1024M, and the default size".into(),
                |bytes| format!("use a payload of {bytes} bytes"),
            );
            Failure::input(format!(
                "a payload of {payload_bytes} bytes gives no whole number of VDIF frames a second at {rate}: \
                 it holds {LEAD_BYTES} bytes of headers, and samples in units of 8 bytes"
            ))
            .hint(remedy)
        })?;
        Ok(1e9 / f64::from(frames))
    }
}

pub fn check_clock(now: Stamp) -> Result<()> {
    if now.0 < FIRST_EPOCH * SECOND {
        return Err(Failure::of(Error::ClockBeforeVdif {}));
    }
    Ok(())
}

/// Writes the headers of one flow's successive frames.
#[derive(Clone, Copy, Debug)]
pub struct Framer {
    /// Word 0: the invalid flag and the seconds.
    seconds: u32,
    frame: u32,
    epoch: u8,
    frames_per_second: u32,
    words_2_and_3: u64,
    /// The stalls that have been skipped, and the frames that they came to.
    skipped: (i64, u64),
}

impl Framer {
    /// `None` unless the payload holds a whole frame at the rate of `vdif`.
    pub(crate) fn with_payload(vdif: Vdif, payload_bytes: u32) -> Option<Self> {
        Some(Self {
            seconds: INVALID,
            frame: 0,
            epoch: 0,
            frames_per_second: vdif.frames_per_second(payload_bytes)?,
            words_2_and_3: words_2_and_3(payload_bytes as usize, vdif.station),
            skipped: (0, 0),
        })
    }

    /// Moves to the first frame that begins at `time` or later, and returns how much later.
    pub fn start(&mut self, time: Stamp) -> i64 {
        let second = time.0.div_euclid(SECOND);
        let within_ns = time.0.rem_euclid(SECOND) as u64;
        // The current half-year, since the seconds of an earlier one would have to count leap seconds.
        self.epoch = (0..64).rfind(|epoch| epoch_start(*epoch) <= second).unwrap_or(0);
        self.seconds = (second - epoch_start(self.epoch)) as u32 & 0x3fff_ffff;
        self.frame = 0;
        let per_second = u64::from(self.frames_per_second);
        let frames = (within_ns * per_second).div_ceil(SECOND as u64);
        self.advance(frames);
        ((frames * SECOND as u64).div_ceil(per_second) - within_ns) as i64
    }

    /// Leaves out the frames of the time that the sender gave up, so that those after a stall still tell the time.
    #[inline]
    pub fn skip_stalls(&mut self, stalled_ns: i64) {
        if stalled_ns > self.skipped.0 {
            let frames = (i128::from(stalled_ns) * i128::from(self.frames_per_second) / i128::from(SECOND)) as u64;
            self.advance(frames - self.skipped.1);
            self.skipped = (stalled_ns, frames);
        }
    }

    #[inline]
    pub fn advance(&mut self, frames: u64) {
        let mut frame = u64::from(self.frame) + frames;
        let per_second = u64::from(self.frames_per_second);
        while frame >= per_second {
            frame -= per_second;
            self.seconds = self.seconds.wrapping_add(1);
        }
        self.frame = frame as u32;
    }

    /// The VTP prefix and VDIF header of the current frame. Then it moves to the next.
    #[inline]
    pub fn lead(&mut self, sequence: u64) -> [u8; LEAD_BYTES] {
        let mut lead = [0; LEAD_BYTES];
        lead[..8].copy_from_slice(&sequence.to_le_bytes());
        lead[8..12].copy_from_slice(&self.seconds.to_le_bytes());
        lead[12..16].copy_from_slice(&(u32::from(self.epoch) << 24 | self.frame).to_le_bytes());
        lead[16..24].copy_from_slice(&self.words_2_and_3.to_le_bytes());
        self.advance(1);
        lead
    }

    /// All of a payload that comes before the pattern.
    #[inline]
    pub fn head(&mut self, probe: &Probe) -> [u8; LEAD_BYTES + PROBE_BYTES] {
        let mut head = [0; LEAD_BYTES + PROBE_BYTES];
        head[..LEAD_BYTES].copy_from_slice(&self.lead(probe.sequence));
        head[LEAD_BYTES..].copy_from_slice(&probe.to_bytes());
        head
    }
}

fn words_2_and_3(payload_bytes: usize, station: u16) -> u64 {
    let length = (payload_bytes.saturating_sub(VTP_BYTES) / 8) as u32;
    u64::from(OUR_WORD_3 | u32::from(station)) << 32 | u64::from(OUR_WORD_2 | length)
}

/// Whether a payload begins as those of our own flows do, whatever its sequence number, time and station.
pub fn is_ours(head: &[u8], payload_bytes: usize) -> bool {
    let fixed = words_2_and_3(payload_bytes, 0).to_le_bytes();
    head.first_chunk::<LEAD_BYTES>()
        .is_some_and(|lead| lead[16..20] == fixed[..4] && lead[22..24] == fixed[6..] && lead[24..] == [0; 16])
}

/// Whether all that a receiver can know of the headers before `probe` is right.
pub fn is_intact(head: &[u8], payload_bytes: usize, probe: &Probe) -> bool {
    let differs = |prefix: &[u8; VTP_BYTES]| (u64::from_le_bytes(*prefix) ^ probe.sequence) << (64 - SEQUENCE_BITS);
    is_ours(head, payload_bytes) && head.first_chunk().map(differs) == Some(0)
}
