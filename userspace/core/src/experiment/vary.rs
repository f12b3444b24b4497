//! A sweep for each value of a setting, several times over.

use super::sweep::{self, Sweep};
use super::values::{Best, Comparison, Mean, ValueResult, best_of};
use super::{Experiment, Step};
use crate::findings::{Failure, Result};
use crate::host::setting::{Port, Value, Variation};
use crate::results::record::Interval;
use crate::results::result::TrialResult;
use crate::trial::FlowSpec;
use crate::units::MOST_LIST_ITEMS;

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
