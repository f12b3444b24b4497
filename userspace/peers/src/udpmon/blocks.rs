//! The structures that a client fetches after a test, in slices that have no header.

use crate::bytes::{field, put};

pub const HISTOGRAM_BYTES: usize = 8064;
pub const SPACING_HISTOGRAM: i32 = 0;
pub const LOSS_HISTOGRAM: i32 = 1;
/// Bin 0 is the underflow, and the last is the overflow.
const BINS: usize = 1000;
pub const FIRST_BIN_AT: usize = 32;
pub const OVERFLOW_BIN_AT: usize = FIRST_BIN_AT + 8 * (BINS - 1);
pub const LOSS_BINS: i32 = 10;

pub const CPU_LOAD_BYTES: usize = 12_384;

pub const NIC_COUNTERS_BYTES: usize = 136;
const NIC_COUNTERS: usize = 12;
pub const OUT_OF_BUFFER_AT: usize = 64;

/// Two snapshots, each of three files' text and then of the numbers parsed from them.
pub const HOST_COUNTERS_BYTES: usize = 26_888;
pub const SNAPSHOTS_AT: [usize; 2] = [0, 13_440];
pub const TEXT_BYTES: usize = 4000;
/// The later snapshot's count of UDP input errors. Given no text, a client takes the numbers as they are.
pub const INPUT_ERRORS_AT: usize = 26_760;

pub struct Histogram {
    number: i32,
    title: &'static str,
    used_bins: i32,
    low_limit: i32,
    bin_width: i32,
    /// Of the values within the limits.
    sum: i64,
    bins: Vec<i64>,
}

impl Histogram {
    pub fn new(number: i32, title: &'static str, used_bins: i32) -> Self {
        Self { number, title, used_bins, low_limit: 0, bin_width: 1, sum: 0, bins: vec![0; BINS] }
    }

    pub fn clear(&mut self, low_limit: i32, bin_width: i32) {
        (self.low_limit, self.bin_width, self.sum) = (low_limit, bin_width, 0);
        self.bins.fill(0);
    }

    #[inline]
    pub fn add(&mut self, value: i64) {
        // With no sensible width it stays empty.
        if self.bin_width <= 0 {
            return;
        }
        let bin = match value.saturating_sub(self.low_limit.into()).div_euclid(self.bin_width.into()) {
            ..0 => 0,
            bin if bin >= self.used_bins.into() => BINS - 1,
            bin => {
                self.sum = self.sum.wrapping_add(value);
                bin as usize + 1
            }
        };
        self.bins[bin] += 1;
    }

    pub fn write(&self, block: &mut [u8]) {
        for (index, value) in [self.number, self.low_limit, self.bin_width, self.used_bins].iter().enumerate() {
            put(block, 4 * index, &value.to_le_bytes());
        }
        put(block, 16, &self.sum.to_le_bytes());
        for (index, count) in self.bins.iter().enumerate() {
            put(block, FIRST_BIN_AT + 8 * index, &count.to_le_bytes());
        }
        put(block, OVERFLOW_BIN_AT + 8, self.title.as_bytes());
    }
}

/// Marks every counter as unsupported, which a client shows as a dash.
pub fn write_no_nic_counters(block: &mut [u8]) {
    put(block, 0, &[0xff; 8 * NIC_COUNTERS]);
    put(block, 128, &(NIC_COUNTERS as i32).to_le_bytes());
}

/// The sum of a slice's 64-bit counters, unless one is negative.
pub fn sum_of_counters(slice: &[u8]) -> Option<u64> {
    let counter = |bytes| u64::try_from(i64::from_le_bytes(field(bytes, 0)?)).ok();
    slice.chunks(8).try_fold(0u64, |sum, bytes| sum.checked_add(counter(bytes)?))
}

/// UDP input errors, from the text of `/proc/net/snmp` or `/proc/net/snmp6`, which may have been cut short.
pub fn parse_input_errors(text: &[u8]) -> Option<u64> {
    let text = str::from_utf8(text.split(|byte| *byte == 0).next()?).ok()?;
    let lines = || text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    if let Some(value) = lines().find_map(|line| line.strip_prefix("Udp6InErrors")) {
        return value.trim().parse().ok();
    }
    let mut rows = lines().filter_map(|line| line.strip_prefix("Udp:")).map(str::split_whitespace);
    rows.next()?.zip(rows.next()?).find(|(name, _)| *name == "InErrors")?.1.parse().ok()
}
