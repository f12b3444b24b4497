//! What a TCP trial is asked to do.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::mode::Direction;
use super::spec::{check_flow_count, check_interval};
use crate::findings::{Failure, Result};
use crate::time::MILLISECOND;
use crate::units::LONGEST_DURATION_NS;

const WINDOWS: std::ops::RangeInclusive<u32> = 4096..=1 << 29;
const TIMESTAMP_OPTION_BYTES: u32 = 12;
/// With fewer segments a second, the pairs in which the kernel paces them would show in the goodput.
const LEAST_KERNEL_PACED: f64 = 100.0;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TcpSpec {
    /// The direction of each stream.
    pub directions: Vec<Direction>,
    pub duration_ns: i64,
    pub interval_ns: i64,
    pub congestion: Option<String>,
    /// The socket buffers at both ends. `None` leaves them to the kernel's tuning.
    pub window_bytes: Option<u32>,
    /// The pacing rate of each stream.
    pub wire_bps: Option<f64>,
    /// Segments are kept to what the path carries, as by a router that clamps the MSS.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub clamps_mss: bool,
    pub zero_copy: bool,
    pub dscp: u8,
    /// The largest UDP payload that the path carries. The streams aren't told, since an application isn't.
    pub largest_payload: u32,
    /// The bits on the wire of a packet with `largest_payload`.
    pub wire_bits: f64,
}

impl TcpSpec {
    pub fn validate(&self) -> Result<()> {
        check_flow_count(self.directions.len())?;
        check_interval(self.interval_ns)?;
        let refusal = if !(10 * MILLISECOND..=LONGEST_DURATION_NS).contains(&self.duration_ns) {
            "a TCP trial lasts between 10ms and 366d"
        } else if self.window_bytes.is_some_and(|bytes| !WINDOWS.contains(&bytes)) {
            "a window is between 4K and 512M"
        } else if self.wire_bps.is_some_and(|bps| !(1e4..=1e13).contains(&bps)) {
            "TCP is paced at between 10k and 10T"
        } else if self.dscp > 63
            || !(100..=65_535).contains(&self.largest_payload)
            || !(1.0..1e6).contains(&self.wire_bits)
        {
            "the DSCP or the path's MTU is out of range"
        } else {
            return Ok(());
        };
        Err(Failure::input(refusal))
    }

    /// TCP's header is 12 bytes longer than UDP's.
    pub fn segment_bytes(&self) -> u32 {
        self.largest_payload - 12
    }

    /// The data in each segment of a stream that is too slow for one full segment a second.
    pub fn short_segment_bytes(&self) -> Option<u32> {
        let lacking_bytes = (self.wire_bits - self.wire_bps?) / 8.0;
        (lacking_bytes > 0.0).then(|| (self.full_data_bytes() - lacking_bytes).max(1.0) as u32)
    }

    pub fn full_data_bytes(&self) -> f64 {
        f64::from(self.segment_bytes() - TIMESTAMP_OPTION_BYTES)
    }

    /// The data in a stream paced at `wire_bps`.
    pub fn paced_bytes_per_second(&self) -> Option<f64> {
        let in_full_segments = self.wire_bps? / self.wire_bits * self.full_data_bytes();
        Some(self.short_segment_bytes().map_or(in_full_segments, f64::from))
    }

    /// Whether the sender keeps to the rate by when it writes, in place of the kernel's pacing.
    pub fn is_paced_by_writes(&self) -> bool {
        self.wire_bps.is_some_and(|bps| bps / self.wire_bits < LEAST_KERNEL_PACED)
    }

    pub fn stream_name(&self, stream: usize) -> String {
        let direction = self.directions[stream];
        let same_way = |streams: &[Direction]| streams.iter().filter(|way| **way == direction).count();
        if same_way(&self.directions) > 1 {
            format!("{direction}-{}", same_way(&self.directions[..=stream]))
        } else {
            direction.to_string()
        }
    }
}
