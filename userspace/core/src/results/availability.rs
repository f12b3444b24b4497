//! The availability that ITU-T Y.1563 derives from a flow's loss.

use std::collections::BTreeMap;
use std::ops::Range;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::time::SECOND;

/// A second is severely errored if it loses more than this share of its frames.
const SEVERE_LOSS: f64 = 0.5;
/// Unavailable time begins with this many severely errored seconds in a row, and ends with as many others.
const SECONDS_TO_CHANGE: i64 = 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Availability {
    pub severely_errored_seconds: u64,
    pub unavailable_seconds: u64,
    /// The part of those that is proven to be the path's.
    pub unavailable_seconds_on_path: u64,
    /// The packets that were lost, or held back, outside the unavailable time.
    pub lost_while_available: u64,
}

/// Packets that were due evenly over a time, and never came.
pub(super) struct Missing {
    pub times_ns: [i64; 2],
    pub packets: f64,
    pub is_paths: bool,
}

/// Runs of seconds, each with the packets that a second of it lost: in all, and on the path.
fn seconds(missing: &[Missing]) -> Vec<(Range<i64>, [f64; 2])> {
    let mut changes = BTreeMap::<i64, [f64; 2]>::new();
    for &Missing { times_ns, packets, is_paths } in missing {
        let from_ns = times_ns[0].clamp(0, i64::MAX / 4);
        let until_ns = times_ns[1].clamp(from_ns + 1, i64::MAX / 2);
        let per_ns = packets / (until_ns - from_ns) as f64;
        for (ns, sign) in [(from_ns, 1.0), (until_ns, -1.0)] {
            let (second, into_ns) = (ns / SECOND, ns % SECOND);
            for (second, part_ns) in [(second, SECOND - into_ns), (second + 1, into_ns)] {
                let [all, on_path] = changes.entry(second).or_default();
                *all += sign * per_ns * part_ns as f64;
                *on_path += if is_paths { sign * per_ns * part_ns as f64 } else { 0.0 };
            }
        }
    }
    let mut lost = [0.0; 2];
    let run = |((&from, change), &until): ((&i64, &[f64; 2]), &i64)| {
        lost = [lost[0] + change[0], lost[1] + change[1]];
        (from..until, lost)
    };
    changes.iter().zip(changes.keys().skip(1)).map(run).collect()
}

/// `errored` are the severely errored seconds, in order.
fn unavailable(errored: impl Iterator<Item = Range<i64>>) -> Vec<Range<i64>> {
    let mut runs: Vec<Range<i64>> = Vec::new();
    for seconds in errored {
        match runs.last_mut() {
            Some(run) if run.end == seconds.start => run.end = seconds.end,
            _ => runs.push(seconds),
        }
    }
    let mut periods: Vec<Range<i64>> = Vec::new();
    for run in runs {
        match periods.last_mut() {
            Some(period) if run.start - period.end < SECONDS_TO_CHANGE => period.end = run.end,
            _ if run.end - run.start >= SECONDS_TO_CHANGE => periods.push(run),
            _ => {}
        }
    }
    periods
}

fn total(periods: impl IntoIterator<Item = Range<i64>>) -> u64 {
    periods.into_iter().map(|period| (period.end - period.start) as u64).sum()
}

impl Availability {
    /// Of all the lost packets, no more than `off_path` were lost anywhere but on the path.
    pub(super) fn of(missing: &[Missing], packets_per_second: f64, off_path: f64) -> Self {
        let seconds = seconds(missing);
        let errored = |lost_of: &dyn Fn([f64; 2]) -> f64| -> Vec<_> {
            let severe = seconds.iter().filter(|(_, lost)| lost_of(*lost) > SEVERE_LOSS * packets_per_second);
            severe.map(|(run, _)| run.clone()).collect()
        };
        let (all, on_path) = (errored(&|[all, _]| all), errored(&|[all, on_path]| on_path.max(all - off_path)));
        let periods = unavailable(all.iter().cloned());
        let is_available = |second: i64| {
            let next = periods.partition_point(|period| period.end <= second);
            periods.get(next).is_none_or(|period| period.start > second)
        };
        let available = seconds.iter().filter(|(run, _)| is_available(run.start));
        let lost: f64 = available.map(|(run, [lost, _])| (run.end - run.start) as f64 * lost).sum();
        Self {
            severely_errored_seconds: total(all),
            unavailable_seconds_on_path: total(unavailable(on_path.into_iter())),
            unavailable_seconds: total(periods),
            lost_while_available: lost.round() as u64,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of a flow of 100 packets a second, whose path was down for each of these times in tenths of a second.
    fn figures(outages: &[Range<i64>]) -> [u64; 3] {
        let missing = |outage: &Range<i64>| Missing {
            times_ns: [outage.start, outage.end].map(|tenths| tenths * SECOND / 10),
            packets: 10.0 * (outage.end - outage.start) as f64,
            is_paths: true,
        };
        let found = Availability::of(&outages.iter().map(missing).collect::<Vec<_>>(), 100.0, 0.0);
        assert_eq!(found.unavailable_seconds, found.unavailable_seconds_on_path);
        [found.severely_errored_seconds, found.unavailable_seconds, found.lost_while_available]
    }

    #[test]
    fn unavailable_time_begins_and_ends_with_ten_seconds_in_a_row() {
        assert_eq!(figures(&[20..50, 60..150]), [12, 0, 1200], "three seconds and nine are only loss");
        assert_eq!(figures(&[20..120, 210..220]), [11, 20, 0], "nine good seconds don't end it");
        assert_eq!(figures(&[20..120, 220..230]), [11, 10, 100]);
        assert_eq!(figures(&[27..134, 500..501]), [10, 10, 80], "a second that loses under half is available");
    }
}
