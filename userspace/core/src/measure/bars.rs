//! A distribution as a few bars that a person can read.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::distribution::Distribution;

const MOST_EVEN_BARS: i128 = 12;

/// The count of values in `from..to`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Bar {
    pub from: i64,
    pub to: i64,
    pub count: u64,
}

/// Bars of one round width over the body of the distribution, and a wider one for each tail.
pub fn bars(distribution: &Distribution) -> Vec<Bar> {
    let range = |tail: u32| [tail, 1_000_000 - tail].map(|share| i128::from(distribution.quantile(share)));
    let width = |[low, high]: [i128; 2]| high - low;
    // As much of the tails as leaves the middle half more than a bar or so.
    let [low, high] = [0, 1_000, 10_000, 50_000]
        .into_iter()
        .map(range)
        .find(|wide| width(*wide) <= 8 * width(range(250_000)))
        .unwrap_or_else(|| range(100_000));

    // Bars narrower than the bins would show gaps that aren't there.
    let values = distribution.bins.iter().map(|bin| i128::from(bin.0)).filter(|value| (low..=high).contains(value));
    let resolution = values.clone().zip(values.skip(1)).map(|(a, b)| b - a).min().unwrap_or(1);
    let least_step = ((high - low) / MOST_EVEN_BARS + 1).max(resolution);
    let mut round_steps = (0..21).flat_map(|power| [1, 2, 5].map(|digit| digit * 10_i128.pow(power)));
    let step = round_steps.find(|step| *step >= least_step).unwrap_or(least_step);

    let mut edges: Vec<i128> = (low.div_euclid(step)..=high.div_euclid(step) + 1).map(|index| index * step).collect();
    let min = i128::from(distribution.min);
    let end = i128::from(distribution.max) + 1;
    if edges.first().is_some_and(|first| min < *first) {
        edges.insert(0, min);
    }
    if edges.last().is_some_and(|last| end > *last) {
        edges.push(end);
    }
    let narrow = |edge: i128| edge.clamp(i64::MIN.into(), i64::MAX.into()) as i64;
    let bar = |edges: &[i128]| {
        let inside = distribution.bins.iter().filter(|bin| (edges[0]..edges[1]).contains(&bin.0.into()));
        Bar {
            from: narrow(edges[0]),
            to: narrow(edges[1]),
            count: inside.fold(0, |sum, bin| bin.1.saturating_add(sum)),
        }
    };
    edges.windows(2).map(bar).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::measure::recorder::Recorder;

    #[test]
    fn an_outlier_gets_its_own_bar_and_leaves_the_body_resolved() {
        let mut recorder = Recorder::default();
        (1000..2000).chain([5_000_000]).for_each(|value| recorder.record(value));
        let bars = bars(&recorder.take().unwrap());
        assert_eq!(bars[0], Bar { from: 1000, to: 1100, count: 100 });
        assert_eq!(bars[10..], [Bar { from: 2000, to: 5_000_001, count: 1 }]);
    }
}
