//! The confidence interval of a loss ratio, and the test of whether two ratios differ. Both allow for bursts.
//!
//! Packets that are lost in one burst are one piece of evidence, not many. So a count is divided by its index of
//! dispersion (its variance over its mean), and the rest is as for a Poisson count. The index comes from the method of
//! batch means, which also sees bursts that lose only some of their packets, or that hit several ports at once.

mod times;

use self::times::Batch;
pub use self::times::LossTimes;
use super::harmed_on_path;
use super::line::student_t;
use crate::results::result::FlowResult;

/// The two-sided 95% point of the normal distribution.
const Z: f64 = 1.96;
/// A log likelihood ratio above this comes by chance once in a thousand comparisons.
const SIGNIFICANT: f64 = 5.4;
/// Real loss wanders, so two ratios differ only if by this share of the lower, or by `CLEAR_STEP`.
const WANDER: f64 = 0.5;
const CLEAR_STEP: f64 = 0.003;
/// A loss period this many times the others' mean length is an outage.
const OUTAGE_FACTOR: f64 = 8.0;
/// Fewer loss periods, or fewer bursts, give no ratio worth the name.
const FEWEST_PERIODS: u64 = 5;
const FEWEST_BURSTS: f64 = 1.5;

/// The path's loss in one trial or several.
#[derive(Clone, Debug, Default)]
pub struct LossCount {
    pub sent: u64,
    pub lost: u64,
    /// Runs of consecutive losses.
    pub periods: u64,
    longest_period: u64,
    /// Each trial's batches, in order of time.
    trials: Vec<Vec<Batch>>,
}

impl LossCount {
    /// Of flows that ran at once, whose intervals are in `times`.
    pub fn of<'a>(flows: impl IntoIterator<Item = &'a FlowResult>, times: &LossTimes) -> Self {
        let mut count = Self::default();
        for flow in flows {
            let lost = harmed_on_path(flow);
            let periods = flow.loss_periods.unwrap_or(lost).saturating_add(flow.corrupt.unwrap_or(0));
            let longest = flow.loss_period_length.map_or(0, |lengths| lengths.max.unsigned_abs());
            count.add(&Self {
                sent: flow.sender.packets.saturating_sub(flow.lost.sender),
                lost,
                periods: periods.clamp(lost.min(1), lost),
                // A longer one was a host's.
                longest_period: if longest <= lost { longest } else { 0 },
                trials: Vec::new(),
            });
        }
        count.trials.push(times.batches(count.lost));
        count
    }

    /// Takes in trials that ran at other times.
    pub fn add(&mut self, other: &Self) {
        self.sent = self.sent.saturating_add(other.sent);
        self.lost = self.lost.saturating_add(other.lost);
        self.periods = self.periods.saturating_add(other.periods);
        self.longest_period = self.longest_period.max(other.longest_period);
        self.trials.extend_from_slice(&other.trials);
    }

    /// As if the path had lost so many more packets, at the same times.
    #[must_use]
    pub fn with_more_lost(mut self, packets: u64) -> Self {
        let factor = 1.0 + packets as f64 / self.lost.max(1) as f64;
        self.trials.iter_mut().flatten().for_each(|batch| batch.lost *= factor);
        self.lost = self.lost.saturating_add(packets);
        self.periods = self.periods.saturating_add(packets);
        self
    }

    /// Leaves out the longest loss period, if it is unlike the others.
    #[must_use]
    pub fn without_outage(&self) -> Self {
        let (outage, mut rest) = (self.longest_period, self.clone());
        let others_mean = (self.lost - outage) as f64 / self.periods.saturating_sub(1).max(1) as f64;
        if outage as f64 <= OUTAGE_FACTOR * others_mean.max(1.0) {
            return rest;
        }
        rest.sent = self.sent.saturating_sub(outage);
        rest.lost -= outage;
        rest.periods -= 1;
        rest.longest_period = 0;
        let mut batches: Vec<_> = rest.trials.iter_mut().flatten().collect();
        batches.sort_by(|a, b| (b.lost / b.sent).total_cmp(&(a.lost / a.sent)));
        let mut left = outage as f64;
        for batch in batches {
            let taken = batch.lost.min(left);
            left -= taken;
            *batch = Batch { sent: (batch.sent - taken).max(1.0), lost: batch.lost - taken };
        }
        rest
    }

    pub fn ratio(&self) -> f64 {
        self.lost as f64 / self.sent.max(1) as f64
    }

    /// The index of dispersion: 1 for independent losses, and up to twice the mean size of a burst.
    pub fn dispersion(&self) -> f64 {
        self.dispersion_by(|batches, ratio| batches.iter().map(|batch| (batch.lost - ratio * batch.sent).powi(2)).sum())
    }

    /// The same, from loss that subsided again. An overload's loss begins when a buffer is full and then lasts, which
    /// is no burst. Chance makes as many falls as rises, so the falls alone hold the variance.
    fn transient_dispersion(&self) -> f64 {
        self.dispersion_by(|batches, _| {
            let fall = |pair: &[Batch]| {
                let ratio_fall = (pair[0].lost / pair[0].sent - pair[1].lost / pair[1].sent).max(0.0);
                ratio_fall * pair[0].sent.min(pair[1].sent)
            };
            batches.windows(2).map(|pair| fall(pair).powi(2)).sum()
        })
    }

    /// `squares` gives a trial's sum of squares about a loss ratio.
    fn dispersion_by(&self, squares: impl Fn(&[Batch], f64) -> f64) -> f64 {
        // As if the periods' lengths were geometric.
        let of_periods = (2.0 * self.lost as f64 / self.periods.max(1) as f64 - 1.0).max(1.0);
        let sum = |of: fn(&Batch) -> f64| self.trials.iter().flatten().map(of).sum::<f64>();
        let (sent, lost) = (sum(|batch| batch.sent), sum(|batch| batch.lost));
        // Batches of unequal size tell less than their number says.
        let batches = (sent * sent / sum(|batch| batch.sent.powi(2))).round();
        if lost == 0.0 || batches < 2.0 {
            return of_periods;
        }
        let variance = self.trials.iter().map(|trial| squares(trial, lost / sent)).sum::<f64>();
        let variance = variance * batches / (batches - 1.0);
        // The variance is itself an estimate, which Korn and Graubard allow for like this.
        let allowance = (student_t(batches as usize - 1) / Z).powi(2);
        of_periods.max(allowance * variance / lost)
    }

    /// The number of independent losses that would tell as much as these do.
    pub fn bursts(&self) -> f64 {
        self.lost as f64 / self.dispersion()
    }

    /// Whether packets were lost often enough to give a ratio.
    pub fn is_measurable(&self) -> bool {
        self.periods >= FEWEST_PERIODS && self.bursts() >= FEWEST_BURSTS
    }

    /// The ratio's 95% confidence interval.
    pub fn interval(&self) -> [f64; 2] {
        self.interval_with(self.dispersion())
    }

    /// The same for a given index of dispersion, by Byar's form of the Poisson interval.
    pub fn interval_with(&self, dispersion: f64) -> [f64; 2] {
        let end = |bursts: f64, z: f64| bursts * (1.0 - 1.0 / (9.0 * bursts) + z / (3.0 * bursts.sqrt())).powi(3);
        let bursts = self.lost as f64 / dispersion;
        let ends = [if bursts > 0.0 { end(bursts, -Z) } else { 0.0 }, end(bursts + 1.0, Z)];
        ends.map(|bursts| (bursts * dispersion / self.sent.max(1) as f64).clamp(0.0, 1.0))
    }

    /// For this having lost a clearly greater share than `other`, if losses were independent. 0 if it has not.
    pub fn log_likelihood_ratio(&self, other: &Self) -> f64 {
        if other.sent == 0 || self.ratio() - other.ratio() <= (WANDER * other.ratio()).min(CLEAR_STEP) {
            return 0.0;
        }
        let common_ratio = (self.lost as f64 + other.lost as f64) / (self.sent as f64 + other.sent as f64);
        let term = |part: &Self| match part.lost {
            0 => 0.0,
            lost => lost as f64 * (part.ratio() / common_ratio).ln(),
        };
        term(self) + term(other)
    }

    /// The same, allowing for bursts. Chance gives a value above `x` less often than `exp(-x)`.
    pub fn evidence_of_exceeding(&self, other: &Self) -> f64 {
        self.log_likelihood_ratio(other) / self.dispersion().max(other.dispersion())
    }

    /// Whether these trials lost a greater share than `other`, by more than chance explains. Either may have overloaded
    /// the path, so loss that lasts until a trial's end isn't taken for a burst.
    pub fn exceeds(&self, other: &Self) -> bool {
        self.log_likelihood_ratio(other) > SIGNIFICANT * self.transient_dispersion().max(other.transient_dispersion())
    }
}

impl<'a> std::iter::Sum<&'a Self> for LossCount {
    fn sum<I: Iterator<Item = &'a Self>>(counts: I) -> Self {
        let mut sum = Self::default();
        counts.for_each(|count| sum.add(count));
        sum
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lone_losses_get_the_tabled_poisson_interval() {
        for (lost, [low, high]) in [(0, [0.0, 3.689]), (5, [1.623, 11.668]), (100, [81.36, 121.63])] {
            let count = LossCount { sent: 1_000_000, lost, periods: lost, ..LossCount::default() };
            let [got_low, got_high] = count.interval().map(|ratio| ratio * 1e6);
            assert!((got_low - low).abs() < 0.03 && (got_high - high).abs() < 0.03, "{got_low} to {got_high}");
        }
    }
}
