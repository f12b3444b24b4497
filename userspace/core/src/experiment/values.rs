//! Compares the values of a setting, and finds which of their differences are beyond the noise.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::line::student_t;
use crate::host::setting::Setting;
use crate::named::named;

/// A smaller difference is of no use, however steady it is.
const LEAST_DIFFERENCE: f64 = 0.01;

/// The mean of a figure over a value's sweeps.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Mean {
    pub mean: f64,
    /// Its 95% confidence interval, which needs two sweeps.
    pub interval: Option<[f64; 2]>,
}

impl Mean {
    /// `error` is one that repeating doesn't show.
    pub(super) fn of(values: &[f64], error: f64) -> Option<Self> {
        let (count, freedom) = (values.len() as f64, values.len().checked_sub(1)?);
        let mean = values.iter().sum::<f64>() / count;
        let variance = values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / freedom as f64;
        let margin = (freedom > 0).then(|| student_t(freedom) * (variance / count).sqrt() + error);
        Some(Self { mean, interval: margin.map(|margin| [mean - margin, mean + margin]) })
    }

    /// Intervals that don't meet are a stricter test than one at 95%, which allows for comparing several values.
    fn is_clearly_above(self, other: Self) -> bool {
        let are_apart = self.interval.zip(other.interval).is_some_and(|([low, _], [_, high])| low > high);
        are_apart && self.mean - other.mean > LEAST_DIFFERENCE * other.mean.abs()
    }
}

/// One value's whole sweeps. Each figure is first averaged over a sweep's points.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ValueResult {
    pub value: String,
    pub sweeps: usize,
    pub received_wire_bps: Option<Mean>,
    /// Its interval includes the clocks' error.
    pub delay_p50_ns: Option<Mean>,
}

named! { Figure { Rate = "rate", Delay = "delay" } }

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Best {
    pub value: String,
    pub by: Figure,
    /// The values that are worse beyond the noise. It can't be told from the others.
    pub better_than: Vec<String>,
    /// Sets it.
    pub command: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Comparison {
    pub setting: Setting,
    pub interface: String,
    /// What the port had before.
    pub original: String,
    pub values: Vec<ValueResult>,
    /// `None` if no difference is beyond the noise.
    pub best: Option<Best>,
}

/// The best value's index, and the indices of those that it clearly beats. The rate decides, and then the delay.
pub(super) fn best_of(values: &[ValueResult]) -> Option<(usize, Figure, Vec<usize>)> {
    let by = |figure| {
        let merit = |value: &ValueResult| match figure {
            Figure::Rate => value.received_wire_bps,
            Figure::Delay => value.delay_p50_ns.map(|Mean { mean, interval }| Mean {
                mean: -mean,
                interval: interval.map(|[low, high]| [-high, -low]),
            }),
        };
        let merits = || values.iter().map(merit).enumerate().filter_map(|(index, merit)| Some((index, merit?)));
        let beaten_by =
            |own: Mean| merits().filter(|(_, other)| own.is_clearly_above(*other)).map(|(index, _)| index).collect();
        let winners = merits().map(|(index, own)| (index, own.mean, beaten_by(own)));
        let winners = winners.filter(|(_, _, beaten): &(_, _, Vec<_>)| !beaten.is_empty());
        winners.max_by(|a, b| a.1.total_cmp(&b.1)).map(|(index, _, beaten)| (index, figure, beaten))
    };
    by(Figure::Rate).or_else(|| by(Figure::Delay))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn value(rates: &[f64], delays: &[f64]) -> ValueResult {
        let [received_wire_bps, delay_p50_ns] = [rates, delays].map(|values| Mean::of(values, 0.0));
        ValueResult { value: String::new(), sweeps: rates.len(), received_wire_bps, delay_p50_ns }
    }

    #[test]
    fn the_interval_is_students() {
        // The standard error is 1/√3, and t is 4.303 for two degrees of freedom.
        let [low, high] = Mean::of(&[9.0, 10.0, 11.0], 0.0).unwrap().interval.unwrap();
        assert!((low - 7.516).abs() < 1e-3 && (high - 12.484).abs() < 1e-3, "{low} to {high}");
    }

    #[test]
    fn the_classic_read_bursts_differ_only_at_512() {
        let values = [[2.9, 2.8, 3.0], [5.4, 5.6, 5.5], [5.7, 5.5, 5.6]].map(|rates| value(&rates, &[]));
        assert_eq!(best_of(&values), Some((2, Figure::Rate, vec![0])));
    }

    #[test]
    fn equal_rates_leave_it_to_the_delay_and_one_sweep_decides_nothing() {
        let values = [value(&[1.0; 3], &[125.0, 126.0, 127.0]), value(&[1.001; 3], &[20.0, 21.0, 22.0])];
        assert_eq!(best_of(&values), Some((1, Figure::Delay, vec![0])));
        assert_eq!(best_of(&[value(&[1.0], &[9.0]), value(&[5.0], &[1.0])]), None);
    }

    #[test]
    fn noise_alone_rarely_gives_a_best() {
        let mut random = fastrand::Rng::with_seed(3);
        let mut sweeps = || [(); 3].map(|()| 10.0 + (0..12).map(|_| random.f64()).sum::<f64>());
        let mut has_best = |_: &u32| best_of(&[(); 4].map(|()| value(&sweeps(), &sweeps()))).is_some();
        let false_findings = (0..2000).filter(&mut has_best).count();
        assert!(false_findings < 140, "{false_findings} of 2000");
    }
}
