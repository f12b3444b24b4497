//! A sweep for each value of a setting, several times over, and which of their differences are beyond the noise.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::line::student_t;
use super::sweep::{self, Sweep};
use super::{Experiment, Step};
use crate::findings::{Failure, Result};
use crate::host::setting::{Port, Setting, Value, Variation};
use crate::named::named;
use crate::results::record::Interval;
use crate::results::result::TrialResult;
use crate::trial::FlowSpec;
use crate::units::MOST_LIST_ITEMS;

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
    fn of(values: &[f64], error: f64) -> Option<Self> {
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
fn best_of(values: &[ValueResult]) -> Option<(usize, Figure, Vec<usize>)> {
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

/// One sweep at one value.
struct Pass {
    value: usize,
    sweep: Sweep,
    /// The greatest of its trials. `None` if one had no bound.
    clock_error_ns: Option<i64>,
}

pub struct Varied {
    variation: Variation,
    port: Port,
    original: u32,
    /// One that has not begun.
    sweep: Sweep,
    rounds: usize,
    passes: Vec<Pass>,
}

impl Varied {
    /// `original` is the port's own value.
    pub fn new(sweep: Sweep, variation: Variation, rounds: usize, port: Port, original: u32) -> Result<Self> {
        if sweep.point_count() * variation.values.len() * rounds > MOST_LIST_ITEMS {
            let message = format!("a sweep has at most {MOST_LIST_ITEMS} points, with those of every value and repeat");
            return Err(Failure::input(message).hint("use larger steps, or fewer values"));
        }
        Ok(Self { variation, port, original, sweep, rounds, passes: Vec::new() })
    }

    /// Begins the next sweep, and gives the value that it needs. The values take turns, and each round goes the other
    /// way, so that a drift favours none.
    pub fn next_value(&mut self) -> Option<Value> {
        let count = self.variation.values.len();
        let (round, turn) = (self.passes.len() / count, self.passes.len() % count);
        let value = (round < self.rounds).then_some(if round.is_multiple_of(2) { turn } else { count - 1 - turn })?;
        self.passes.push(Pass { value, sweep: self.sweep.unstarted(), clock_error_ns: Some(0) });
        Some(self.variation.values[value].clone())
    }

    /// Leaves the latest sweep out, since the port did not keep its value.
    pub fn forget_sweep(&mut self) {
        self.passes.pop();
    }

    fn result_of(&self, index: usize) -> ValueResult {
        let whole: Vec<_> = self.passes.iter().filter(|pass| pass.value == index && pass.sweep.is_finished()).collect();
        let mean = |figure: fn(&sweep::Point) -> Option<f64>, error: f64| {
            let over_points = |pass: &&Pass| {
                let points = pass.sweep.summary().points;
                Some(points.iter().map(figure).sum::<Option<f64>>()? / points.len() as f64)
            };
            Mean::of(&whole.iter().map(over_points).collect::<Option<Vec<_>>>()?, error)
        };
        let clock_error_ns = whole.iter().try_fold(0, |most, pass| Some(pass.clock_error_ns?.max(most)));
        ValueResult {
            value: self.variation.values[index].text.clone(),
            sweeps: whole.len(),
            received_wire_bps: mean(|point| point.sustained_wire_bps.or(point.received_wire_bps), 0.0),
            delay_p50_ns: clock_error_ns.and_then(|ns| mean(|point| Some(point.delay_p50_ns? as f64), ns as f64)),
        }
    }

    fn comparison(&self) -> Comparison {
        let Variation { setting, values: asked } = &self.variation;
        let values: Vec<_> = (0..asked.len()).map(|index| self.result_of(index)).collect();
        let best = best_of(&values).map(|(index, by, beaten)| Best {
            value: asked[index].text.clone(),
            by,
            better_than: beaten.into_iter().map(|index| asked[index].text.clone()).collect(),
            command: setting.command(&self.port, asked[index].number),
        });
        let original = if self.port.is_adaptive { "adaptive".into() } else { setting.show(self.original) };
        Comparison { setting: *setting, interface: self.port.interface.clone(), original, values, best }
    }
}

/// It pauses at the end of each sweep, until [`Varied::next_value`] begins another.
impl Experiment for Varied {
    type Summary = sweep::Summary;

    fn next(&mut self) -> Option<Step> {
        self.passes.last_mut()?.sweep.next()
    }

    fn interval_ns(&self, flow: &FlowSpec) -> i64 {
        self.sweep.interval_ns(flow)
    }

    fn interval(&mut self, interval: &Interval) {
        self.passes.last_mut().into_iter().for_each(|pass| pass.sweep.interval(interval));
    }

    fn absorb(&mut self, trial: &TrialResult) {
        let Some(pass) = self.passes.last_mut() else { return };
        let error_ns = trial.flows.first().and_then(|flow| flow.delay_ns?.basis.error_bound);
        pass.clock_error_ns = pass.clock_error_ns.zip(error_ns).map(|(most, own)| most.max(own));
        pass.sweep.absorb(trial);
    }

    fn time_left_ns(&self) -> i64 {
        let to_begin = self.rounds * self.variation.values.len() - self.passes.len();
        let running_ns = self.passes.last().map_or(0, |pass| pass.sweep.time_left_ns());
        self.sweep.time_left_ns().saturating_mul(to_begin as i64).saturating_add(running_ns)
    }

    fn summary(&self) -> sweep::Summary {
        let mut points = Vec::new();
        for pass in &self.passes {
            let value = Some(self.variation.values[pass.value].text.clone());
            points.extend(
                pass.sweep.summary().points.into_iter().map(|point| sweep::Point { value: value.clone(), ..point }),
            );
        }
        sweep::Summary { points, varied: Some(self.comparison()) }
    }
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
