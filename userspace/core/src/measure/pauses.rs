//! Finds pauses in a flow's timing, and whether they come at a regular period.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::time::MICROSECOND;

const MOST_GAPS: usize = 1 << 21;
/// A pause is this many usual gaps long, and no shorter than an interrupt can make one.
const PAUSE_GAPS: i64 = 10;
const SHORTEST_PAUSE_NS: i64 = 30 * MICROSECOND;
/// Pauses that take less of the time than this don't matter to the rate.
const LEAST_SHARE: f64 = 0.03;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Pauses {
    pub count: usize,
    /// The median pause, and their share of the time.
    pub pause_ns: i64,
    pub share: f64,
    /// If they are regular: from one to the next, and the burst between them.
    pub period_ns: Option<i64>,
    pub burst_ns: Option<i64>,
    /// Whether the send times pause too. If not, the path or the receiver's interrupts bunch the packets.
    pub at_sender: bool,
}

#[derive(Clone, Copy)]
struct Gap {
    ends: i64,
    arrival_ns: i64,
    send_ns: i64,
}

#[derive(Default)]
pub struct Timing {
    previous: Option<(i64, i64)>,
    gaps: Vec<Gap>,
}

fn median(mut values: Vec<i64>) -> Option<i64> {
    let middle = values.len().checked_sub(1)? / 2;
    Some(*values.select_nth_unstable(middle).1)
}

impl Timing {
    pub fn add(&mut self, sent: i64, arrived: i64) {
        if let Some((last_sent, last_arrived)) =
            self.previous.replace((sent, arrived)).filter(|_| self.gaps.len() < MOST_GAPS)
        {
            self.gaps.push(Gap {
                ends: arrived,
                arrival_ns: arrived.wrapping_sub(last_arrived),
                send_ns: sent.wrapping_sub(last_sent),
            });
        }
    }

    pub fn pauses(&self) -> Option<Pauses> {
        let least_ns = median(self.gaps.iter().map(|gap| gap.arrival_ns).collect())?
            .saturating_mul(PAUSE_GAPS)
            .max(SHORTEST_PAUSE_NS);
        let mut pauses: Vec<_> = self.gaps.iter().filter(|gap| gap.arrival_ns > least_ns).collect();
        let total = |gaps: &mut dyn Iterator<Item = &Gap>| gaps.map(|gap| gap.arrival_ns as f64).sum::<f64>();
        // Keep the length that takes most of the paused time, so that a host's short hiccups don't hide a rhythm.
        pauses.sort_by_key(|gap| gap.arrival_ns);
        let mut left = total(&mut pauses.iter().copied()) / 2.0;
        let weighty_ns = pauses.iter().map(|gap| gap.arrival_ns).find(|ns| {
            left -= *ns as f64;
            left <= 0.0
        })?;
        pauses.retain(|gap| gap.arrival_ns > weighty_ns / 2);
        pauses.sort_by_key(|gap| gap.ends);

        let share = total(&mut pauses.iter().copied()) / total(&mut self.gaps.iter());
        let periods: Vec<_> = pauses.windows(2).map(|pair| pair[1].ends.wrapping_sub(pair[0].ends)).collect();
        let is_regular = |usual: &i64| {
            periods.len() >= 3
                && 10 * periods.iter().filter(|period| period.abs_diff(*usual) <= usual.unsigned_abs() / 8).count()
                    >= 7 * periods.len()
        };
        let period_ns = median(periods.clone()).filter(is_regular);
        let pause_ns = median(pauses.iter().map(|gap| gap.arrival_ns).collect())?;
        let at_sender = 2 * pauses.iter().filter(|gap| gap.send_ns > gap.arrival_ns / 2).count() > pauses.len();
        let burst_ns = period_ns.map(|period| period.saturating_sub(pause_ns));
        (share >= LEAST_SHARE).then_some(Pauses {
            count: pauses.len(),
            pause_ns,
            share,
            period_ns,
            burst_ns,
            at_sender,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pauses(times: impl Iterator<Item = (i64, i64)>) -> Option<Pauses> {
        let mut timing = Timing::default();
        times.for_each(|(sent, arrived)| timing.add(sent, arrived));
        timing.pauses()
    }

    #[test]
    fn a_sender_that_runs_in_bursts() {
        // 647 µs of packets and 343 µs of nothing, as one of the classic 10GbE senders had.
        let found = pauses(
            (0..100_000)
                .map(|step| step * 1000)
                .filter(|time| time % 990_000 <= 647_000)
                .map(|time| (time, time + 5000)),
        )
        .unwrap();
        assert_eq!(
            (found.period_ns, found.burst_ns, found.pause_ns, found.at_sender),
            (Some(990_000), Some(647_000), 343_000, true)
        );
    }

    #[test]
    fn interrupt_moderation_is_not_the_senders_doing() {
        let found = pauses((0..10_000).map(|step| (step * 5000, (step / 25 + 1) * 125_000 + step % 25 * 200))).unwrap();
        assert_eq!((found.period_ns, found.at_sender), (Some(125_000), false));
    }

    #[test]
    fn an_even_flow_has_none_and_random_ones_have_no_period() {
        assert_eq!(pauses((0..1000).map(|step| (step * 7000, step * 7000 + step % 3 * 900))), None);
        let (mut random, mut time) = (fastrand::Rng::with_seed(5), 0);
        let found = pauses((0..100_000).map(|_| {
            time += if random.u16(..1000) == 0 { 2_000_000 } else { 7000 };
            (time, time)
        }));
        assert_eq!(found.map(|found| (found.period_ns, found.pause_ns)), Some((None, 2_000_000)));
    }
}
