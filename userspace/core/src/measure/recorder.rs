//! A histogram for the packet path.
//!
//! Its bins are HdrHistogram's for three significant digits, on either side of a baseline. That crate's own `record`
//! takes about a hundred instructions, and a packet has three values, so the counting is done here.
//!
//! At the rates where that matters, most values lie close to the baseline. Those are counted one to a value, which takes
//! no logarithm, sum or test for an extreme, and are put in their bins when the histogram is taken.

use super::distribution::{Distribution, FINE_BITS};

/// Room is made in advance for values within 2^16 of the baseline. One beyond grows the histogram, which then stays so.
const PREALLOCATED: usize = slot_of((1 << 16) - 1) + 2;
/// How far from the baseline, on either side, each value has a count of its own.
const CLOSE: usize = 1 << 12;

pub struct Recorder {
    baseline: i64,
    /// From `baseline - CLOSE` up. These values are in none of the fields below yet.
    close: Vec<u64>,
    /// The bins above the baseline and those below it take turns.
    counts: Vec<u64>,
    min: i64,
    max: i64,
    /// How many values lie from `min` to `max`, so that one comparison shows a value to be neither extreme.
    width: u64,
    sum: i128,
}

#[inline]
const fn slot_of(distance: i64) -> usize {
    let sign = distance >> 63;
    let magnitude = (distance ^ sign) as u64;
    let shift = (magnitude | 1 << FINE_BITS).ilog2() - FINE_BITS;
    let bin = ((shift as u64) << FINE_BITS) + (magnitude >> shift);
    (2 * bin as i64 - sign) as usize
}

fn middle_of(slot: usize) -> i64 {
    let bin = slot as u64 / 2;
    let shift = (bin >> FINE_BITS).saturating_sub(1);
    let magnitude = ((bin - (shift << FINE_BITS)) << shift) + (1 << shift) / 2;
    magnitude as i64 ^ -(slot as i64 % 2)
}

impl Default for Recorder {
    fn default() -> Self {
        let (close, counts) = (vec![0; 2 * CLOSE], vec![0; PREALLOCATED]);
        Self { baseline: 0, close, counts, min: i64::MAX, max: i64::MIN, width: 0, sum: 0 }
    }
}

impl Recorder {
    /// Moves the point of finest resolution. The recorder must be empty.
    pub fn set_baseline(&mut self, baseline: i64) {
        self.baseline = baseline;
    }

    #[inline(always)]
    pub fn record(&mut self, value: i64) {
        self.record_many(value, 1);
    }

    #[inline(always)]
    pub fn record_many(&mut self, value: i64, times: u64) {
        match self.close.get_mut(value.wrapping_sub(self.baseline).wrapping_add(CLOSE as i64) as usize) {
            Some(count) => *count = count.wrapping_add(times),
            None => self.add_to_bin(value, times),
        }
    }

    #[inline(always)]
    fn add_to_bin(&mut self, value: i64, times: u64) {
        let slot = slot_of(value.wrapping_sub(self.baseline));
        self.sum = self.sum.wrapping_add(i128::from(value) * i128::from(times));
        match self.counts.get_mut(slot) {
            Some(count) if (value.wrapping_sub(self.min) as u64) < self.width => *count = count.wrapping_add(times),
            _ => self.widen(value, slot, times),
        }
    }

    #[cold]
    #[inline(never)]
    fn widen(&mut self, value: i64, slot: usize, times: u64) {
        self.min = self.min.min(value);
        self.max = self.max.max(value);
        self.width = self.max.abs_diff(self.min).saturating_add(1);
        if slot >= self.counts.len() {
            self.counts.resize((slot + 1).next_multiple_of(2 << FINE_BITS), 0);
        }
        self.counts[slot] = self.counts[slot].wrapping_add(times);
    }

    fn bin_close_values(&mut self) {
        let (mut close, first) = (std::mem::take(&mut self.close), self.baseline.wrapping_sub(CLOSE as i64));
        for (place, count) in close.iter_mut().enumerate().filter(|(_, count)| **count > 0) {
            self.add_to_bin(first.wrapping_add(place as i64), std::mem::take(count));
        }
        self.close = close;
    }

    /// Adds all that `other` has recorded. It must have the same baseline.
    pub fn add(&mut self, other: &mut Self) {
        other.bin_close_values();
        self.counts.resize(self.counts.len().max(other.counts.len()), 0);
        for (sum, count) in self.counts.iter_mut().zip(&other.counts).filter(|(_, count)| **count > 0) {
            *sum = sum.wrapping_add(*count);
        }
        self.min = self.min.min(other.min);
        self.max = self.max.max(other.max);
        self.sum = self.sum.wrapping_add(other.sum);
    }

    /// Returns what was recorded and starts afresh.
    pub fn take(&mut self) -> Option<Distribution> {
        self.bin_close_values();
        if self.min > self.max {
            return None;
        }
        let baseline = self.baseline;
        let min = self.min;
        let max = self.max;
        let filled = self.counts.iter_mut().enumerate().filter(|(_, count)| **count > 0);
        let bin = |(slot, count)| (baseline.wrapping_add(middle_of(slot)).clamp(min, max), std::mem::take(count));
        let mut distribution = Distribution { min, max, mean: 0.0, bins: filled.map(bin).collect() };
        distribution.bins.sort_unstable();
        distribution.mean = std::mem::take(&mut self.sum) as f64 / distribution.count().max(1) as f64;
        self.min = i64::MAX;
        self.max = i64::MIN;
        self.width = 0;
        Some(distribution)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bins_are_hdrhistograms() {
        let (reference, mut random) = (hdrhistogram::Histogram::<u64>::new(3).unwrap(), fastrand::Rng::with_seed(1));
        for _ in 0..100_000 {
            let distance = random.i64(0..) >> random.u32(1..63);
            let middle = reference.median_equivalent(distance as u64) as i64;
            assert_eq!([middle_of(slot_of(distance)), middle_of(slot_of(-1 - distance))], [middle, -1 - middle]);
        }
    }

    #[test]
    fn values_on_both_sides_of_the_close_ones_keep_their_extremes_and_mean() {
        let (mut recorder, mut other) = (Recorder::default(), Recorder::default());
        [&mut recorder, &mut other].into_iter().for_each(|recorder| recorder.set_baseline(10_000));
        [5903, 5904, 10_000].into_iter().for_each(|value| recorder.record(value));
        [14_095, 14_096, 10_000].into_iter().for_each(|value| other.record(value));
        recorder.add(&mut other);
        let all = recorder.take().unwrap();
        assert_eq!((all.min, all.max, all.mean, all.count()), (5903, 14_096, 59_998.0 / 6.0, 6));
        assert!(all.bins.contains(&(10_000, 2)) && recorder.take().is_none());
    }
}
