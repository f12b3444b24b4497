//! Tells background loss, which takes the same share at any rate, from the loss of an overloaded path.

use super::loss::LossCount;

/// Loss is independent of the rate only if it was seen at two rates about a factor of two apart.
const RATES_APART: f64 = 1.9;
const FEWEST_PERIODS_AT_LOW_RATE: u64 = 2;

/// The trials that lost the same share as the slowest did.
#[derive(Clone, Debug, Default)]
pub struct Floor {
    /// Their loss, without an outage.
    pub all: LossCount,
    /// The highest rate among them that lost packets.
    pub highest_bps: f64,
    /// The loss periods of those at about half of that rate, or less.
    slow_periods: u64,
    /// Every trial lost packets exactly once, however long it was, as when a device drops a new flow's first packet.
    is_once_a_trial: bool,
}

impl Floor {
    /// Takes each trial's rate and loss.
    pub fn of<'a>(trials: impl IntoIterator<Item = (f64, &'a LossCount)>) -> Self {
        let mut trials: Vec<_> = trials.into_iter().collect();
        trials.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut floor = Self { is_once_a_trial: true, ..Self::default() };
        let mut pooled = LossCount::default();
        let mut members = Vec::new();
        for at_one_rate in trials.chunk_by(|a, b| a.0 == b.0) {
            let bps = at_one_rate[0].0;
            let whole: LossCount = at_one_rate.iter().map(|trial| trial.1).sum();
            let usual = whole.without_outage();
            if usual.exceeds(&floor.all) || floor.all.exceeds(&whole) {
                continue;
            }
            // What stands out in one trial may be an ordinary burst among all of them.
            pooled.add(&whole);
            floor.all = pooled.without_outage();
            floor.is_once_a_trial &= at_one_rate.iter().all(|trial| trial.1.periods == 1);
            members.push((bps, whole.periods));
            if whole.lost > 0 {
                floor.highest_bps = bps;
            }
        }
        let slow = members.iter().filter(|(bps, _)| bps * RATES_APART <= floor.highest_bps);
        Self { slow_periods: slow.map(|member| member.1).sum(), ..floor }
    }

    /// `None` unless the loss was seen at rates far apart.
    pub fn background(&self) -> Option<LossCount> {
        let is_at_any_rate = self.all.is_measurable() && self.slow_periods >= FEWEST_PERIODS_AT_LOW_RATE;
        (is_at_any_rate && !self.is_once_a_trial).then(|| self.all.clone())
    }
}
