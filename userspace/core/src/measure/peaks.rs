//! The separate peaks of a histogram of delay. Interrupt moderation and polling show as peaks at an even spacing.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::distribution::Distribution;

const CELLS: i64 = 256;
/// A peak with less of the packets is part of the tail.
const LEAST_SHARE: f64 = 0.02;
/// How many standard deviations of counting noise a peak stands above the valley beside it.
const LEAST_SIGNIFICANCE: f64 = 5.0;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Peak {
    pub delay_ns: i64,
    /// Of the packets, from the valley before it to the one after.
    pub share: f64,
}

/// At least two.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Peaks {
    pub peaks: Vec<Peak>,
    /// From one to the next, if that is the same for all to within an eighth.
    pub spacing_ns: Option<i64>,
}

#[derive(Clone, Copy, Default)]
struct Cell {
    count: f64,
    sum_ns: f64,
}

/// Even cells over all but the tails. Each is at least two of the clock's steps wide, or those would show as peaks.
fn cells(delays: &Distribution) -> Vec<Cell> {
    let (low, high) = (delays.quantile(5_000), delays.quantile(995_000));
    let body = || delays.bins.iter().filter(|bin| (low..=high).contains(&bin.0));
    let step = body().zip(body().skip(1)).map(|(a, b)| b.0.saturating_sub(a.0)).min().unwrap_or(1);
    let width = (high.abs_diff(low) / CELLS as u64 + 1).max(step.unsigned_abs().saturating_mul(2));
    // A batch of packets with one timestamp is one observation, and the sparsest bins show how large a batch is.
    let mut counts: Vec<_> = body().map(|bin| bin.1).collect();
    counts.sort_unstable();
    let batch = counts.get(counts.len() / 10).map_or(1, |count| *count.max(&1)) as f64;
    let mut cells = vec![Cell::default(); CELLS as usize];
    for &(delay_ns, count) in body() {
        let cell = &mut cells[(delay_ns.abs_diff(low) / width) as usize];
        cell.count += count as f64 / batch;
        cell.sum_ns += count as f64 / batch * delay_ns as f64;
    }
    cells
}

fn stands_out(top: f64, valley: f64) -> bool {
    top >= 3.0 * valley && top - valley > LEAST_SIGNIFICANCE * (top + valley).sqrt()
}

/// Each peak's first cell and its highest.
fn summits(cells: &[Cell]) -> Vec<(usize, usize)> {
    let (mut summits, mut valley) = (vec![(0, 0)], 0);
    for (index, cell) in cells.iter().enumerate() {
        let last = summits.len() - 1;
        let (top, low) = (cells[summits[last].1].count, cells[valley].count);
        if stands_out(top, low) && stands_out(cell.count, low) {
            summits.push((valley, index));
            valley = index;
        } else if cell.count > top {
            (summits[last].1, valley) = (index, index);
        } else if cell.count < low {
            valley = index;
        }
    }
    summits
}

impl Peaks {
    /// `None` if there is only one.
    pub fn of(delays: &Distribution) -> Option<Self> {
        let cells = cells(delays);
        let all: f64 = cells.iter().map(|cell| cell.count).sum();
        let summits = summits(&cells);
        let ends = summits.iter().skip(1).map(|(first, _)| *first).chain([cells.len()]);
        let peak = |(&(first, top), end): (&(usize, usize), usize)| {
            let own = &cells[first..end];
            let upper = || own.iter().filter(|cell| 2.0 * cell.count >= cells[top].count);
            let delay_ns = upper().map(|cell| cell.sum_ns).sum::<f64>() / upper().map(|cell| cell.count).sum::<f64>();
            Peak { delay_ns: delay_ns.round() as i64, share: own.iter().map(|cell| cell.count).sum::<f64>() / all }
        };
        let peaks: Vec<_> = summits.iter().zip(ends).map(peak).filter(|peak| peak.share >= LEAST_SHARE).collect();
        let [first, .., last] = peaks[..] else { return None };
        let mean_ns = last.delay_ns.saturating_sub(first.delay_ns) / (peaks.len() as i64 - 1);
        let is_even = |pair: &[Peak]| {
            pair[1].delay_ns.saturating_sub(pair[0].delay_ns).abs_diff(mean_ns) <= mean_ns.unsigned_abs() / 8
        };
        Some(Self { spacing_ns: peaks.windows(2).all(is_even).then_some(mean_ns), peaks })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::measure::recorder::Recorder;

    /// `delay` is given each packet's number, and noise of a normal distribution with a deviation of one.
    fn peaks(packets: i64, delay: impl Fn(i64, f64) -> f64) -> Option<Peaks> {
        let (mut recorder, mut random) = (Recorder::default(), fastrand::Rng::with_seed(7));
        recorder.set_baseline(delay(0, 0.0) as i64);
        for number in 0..packets {
            recorder.record(delay(number, (0..12).map(|_| random.f64()).sum::<f64>() - 6.0) as i64);
        }
        Peaks::of(&recorder.take().unwrap())
    }

    #[test]
    fn the_classic_peaks_are_120_us_apart() {
        let found = peaks(20_000, |number, noise| 5.2e6 + (number % 4) as f64 * 120e3 + noise * 8e3).unwrap();
        assert_eq!(found.peaks.len(), 4);
        assert!(found.spacing_ns.unwrap().abs_diff(120_000) < 2_000, "{found:?}");
        assert!(found.peaks.iter().all(|peak| (peak.share - 0.25).abs() < 0.01), "{found:?}");
    }

    #[test]
    fn uneven_peaks_have_no_spacing() {
        let found = peaks(9_000, |number, noise| [10e3, 30e3, 200e3][number as usize % 3] + noise * 1e3).unwrap();
        assert_eq!((found.peaks.len(), found.spacing_ns), (3, None));
    }

    #[test]
    fn batches_that_share_a_timestamp_are_no_peaks() {
        let of_batch = |batch: i64| 1e4 + fastrand::Rng::with_seed(batch as u64).f64() * 3e4;
        assert_eq!(peaks(40 * 64, |number, _| of_batch(number / 64)), None);
    }

    #[test]
    fn noise_a_tail_a_ramp_and_a_coarse_clock_are_no_peaks() {
        for packets in [1, 30, 1000, 50_000] {
            assert_eq!(peaks(packets, |_, noise| 1e5 + noise * 5e3), None);
            assert_eq!(peaks(packets, |_, noise| 1e4 * noise.exp()), None);
            assert_eq!(peaks(packets, |number, _| number as f64 * 100.0), None);
            assert_eq!(peaks(packets, |_, noise| (100.0 + noise * 5.0).round() * 1e3), None);
        }
    }
}
