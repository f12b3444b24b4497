//! Finds the loss that a sender may have caused itself, by running over its rate to make up a pause.

use super::history::History;
use crate::measure::incident::Incident;
use crate::time::MILLISECOND;
use crate::trial::CatchUpPeriod;

/// Allows for a queue that is still full just after a period, and for the gaps around a loss.
const MARGIN_NS: i64 = MILLISECOND;
/// Loss within the periods is background loss if that would put as much there with more than this probability.
const SIGNIFICANCE: f64 = 0.05;

/// A flow's losses, matched with its sender's periods of catching up.
pub struct CatchUpLoss {
    /// In order of time, and apart.
    periods: Vec<CatchUpPeriod>,
    /// How many lost packets the periods could explain.
    pub packets: u64,
}

/// Sub-flows pause together, and their periods are one of the flow.
fn joined(mut periods: Vec<CatchUpPeriod>) -> Vec<CatchUpPeriod> {
    periods.sort_by_key(|period| period.from);
    periods.dedup_by(|later, earlier| {
        let overlaps = later.from <= earlier.until;
        if overlaps {
            earlier.until = earlier.until.max(later.until);
            earlier.packets = earlier.packets.saturating_add(later.packets);
            earlier.extra_packets = earlier.extra_packets.saturating_add(later.extra_packets);
        }
        overlaps
    });
    periods
}

/// The share of a loss that fell in a period.
fn share_in(loss: &Incident, period: &CatchUpPeriod) -> f64 {
    let from_ns = (period.from - loss.sent_from()).saturating_sub(MARGIN_NS);
    let until_ns = (period.until - loss.sent_from()).saturating_add(MARGIN_NS);
    if loss.count > 1 && loss.length_ns() > 0 {
        return until_ns.min(loss.length_ns()).saturating_sub(from_ns.max(0)).max(0) as f64 / loss.length_ns() as f64;
    }
    let is_within = from_ns <= 0 && 0 <= until_ns;
    // A longer run of losses is an outage that only began there.
    if is_within && loss.packets <= period.extra_packets { 1.0 } else { 0.0 }
}

impl CatchUpLoss {
    pub fn find(history: &History, losses: &[Incident], sent: u64) -> Self {
        let mut found = Self { periods: joined(history.catch_ups.clone()), packets: 0 };
        let sum = |of: fn(&CatchUpPeriod) -> u64| found.periods.iter().map(|period| of(period) as f64).sum::<f64>();
        let (sent_within, extra_packets) = (sum(|period| period.packets), sum(|period| period.extra_packets));
        let (mut runs, mut runs_within, mut lost_within, mut summarised) = (0.0, 0.0, 0.0, 0.0);
        for loss in losses {
            let share = found.share_of(loss);
            runs += loss.count as f64;
            runs_within += share * loss.count as f64;
            lost_within += share * loss.packets as f64;
            summarised += if share > 0.0 && loss.is_sparse_summary() { loss.packets as f64 } else { 0.0 };
        }
        let expected = (runs - runs_within) * sent_within / (sent as f64 - sent_within).max(1.0);
        // Chernoff's bound on the tail of a Poisson distribution.
        let chance = (runs_within - expected + runs_within * (expected / runs_within).ln()).exp();
        let stands_out = runs_within > expected && chance < SIGNIFICANCE;
        // If the periods with times cost packets, so may those without.
        let (timed, untimed) = match stands_out {
            true => (lost_within * (1.0 - expected / runs_within), history.untimed_extra_packets),
            false => (0.0, 0),
        };
        found.packets = ((timed + summarised).min(extra_packets).ceil() as u64).saturating_add(untimed);
        found
    }

    fn share_of(&self, loss: &Incident) -> f64 {
        let (from, until) = (loss.sent_from() + -MARGIN_NS, loss.sent_from() + loss.length_ns() + MARGIN_NS);
        let first = self.periods.partition_point(|period| period.until < from);
        let near = self.periods[first..].iter().take_while(|period| period.from <= until);
        near.map(|period| share_in(loss, period)).sum::<f64>().min(1.0)
    }

    pub fn may_explain(&self, loss: &Incident) -> bool {
        self.packets > 0 && self.share_of(loss) > 0.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::measure::ledger::Evidence;
    use crate::time::Stamp;

    fn at(ms: i64) -> Stamp {
        Stamp(ms * MILLISECOND)
    }

    /// Of 10 s at 10,000 packets a second, whose sender made up 60 packets from 1.0 s to 1.12 s.
    fn explained_of(losses: &[Incident]) -> u64 {
        let mut history = History::default();
        history.add(Evidence::CaughtUp(CatchUpPeriod {
            from: at(1000),
            until: at(1120),
            packets: 1260,
            extra_packets: 60,
        }));
        CatchUpLoss::find(&history, losses, 100_000).packets
    }

    fn explained(losses: impl IntoIterator<Item = (i64, u64)>) -> u64 {
        let loss = |(ms, packets)| Incident::loss([at(ms), at(ms) + 200_000], packets);
        explained_of(&losses.into_iter().map(loss).collect::<Vec<_>>())
    }

    #[test]
    fn only_loss_while_catching_up_may_be_the_senders() {
        assert_eq!(explained([(1000, 25)]), 25);
        assert_eq!(explained([(900, 25), (1200, 1)]), 0);
        assert_eq!(explained((1050..1070).map(|ms| (ms, 1)).chain([(5000, 700)])), 20);
    }

    #[test]
    fn background_loss_and_an_outage_stay_the_paths() {
        assert_eq!(explained((0..10_000).step_by(10).map(|ms| (ms, 1))), 0);
        assert_eq!(explained([(1010, 5000)]), 0);
    }

    #[test]
    fn it_explains_no_more_than_was_sent_over_the_rate() {
        assert_eq!(explained((1000..1100).map(|ms| (ms, 1))), 60);
    }

    #[test]
    fn a_few_losses_that_were_summarised_may_all_have_been_in_the_period() {
        assert_eq!(explained_of(&[Incident { count: 7, ..Incident::loss([at(0), at(5000)], 7) }]), 7);
    }
}
