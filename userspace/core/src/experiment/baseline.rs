//! Holds a run to an earlier one. Each limit is the earlier figure, made worse by the noise of both runs.

use std::collections::BTreeMap;

use super::loss::{LossCount, LossTimes};
use crate::findings::Shortfall;
use crate::judge::{Assessment, Bound, Check, Measured, ThresholdOutcome};
use crate::plan::circuit::Percentile;
use crate::results::record::Record;
use crate::results::result::{FlowResult, TrialResult};
use crate::results::tcp_stream::{StreamResult, TcpLimit};
use crate::results::verdict::Verdict;
use crate::show::Unit;
use crate::trial::{Direction, MOST_FLOWS, Pattern};

/// From one day to the next, each figure wanders by more than it does within a run: by these shares of itself.
const LOSS_WANDER: f64 = 0.5;
const DELAY_WANDER: f64 = 0.1;
const RATE_WANDER: f64 = 0.05;
/// The hosts' own part of a median delay, and of its variation, wanders by this much.
const HOSTS_DELAY_NS: f64 = 200e3;
const HOSTS_VARIATION_NS: f64 = 1e6;
/// That of bursts of ten packets. With no such limit, one long outage would count as chance.
const MOST_DISPERSION: f64 = 19.0;
/// Only a damaged file has more series than this.
const MOST_SERIES: usize = 1000 * MOST_FLOWS;

/// Welford's running mean and sum of squares, weighted by time, so that a short last interval counts for little.
#[derive(Clone, Copy, Default)]
struct Moments {
    weight: f64,
    mean: f64,
    squares: f64,
}

impl Moments {
    fn add(&mut self, value: f64, weight: f64) {
        let step = value - self.mean;
        self.weight += weight;
        self.mean += step * weight / self.weight;
        self.squares += weight * step * (value - self.mean);
    }

    fn deviation(self) -> f64 {
        (self.squares / self.weight.max(1.0)).max(0.0).sqrt()
    }
}

#[derive(Clone, Copy, Default)]
struct Series {
    bps: Moments,
    delay_ns: Moments,
}

/// How much each flow's and stream's figures varied from one interval to the next, by trial and name.
#[derive(Default)]
pub struct Noise(BTreeMap<(usize, String), Series>);

impl Noise {
    pub fn add(&mut self, record: &Record) {
        let (trial, name, [start_ns, end_ns], bps, delay_ns) = match record {
            Record::Interval(it) => {
                (it.trial, &it.flow, [it.start_ns, it.end_ns], it.wire_bps, it.delay_ns.map(|delay| delay.p50))
            }
            // The first interval has slow start in it.
            Record::TcpInterval(it) if it.start_ns > 0 => {
                (it.trial, &it.stream, [it.start_ns, it.end_ns], it.goodput_bps, None)
            }
            _ => return,
        };
        if self.0.len() < MOST_SERIES && end_ns > start_ns {
            let (series, weight) = (self.0.entry((trial, name.clone())).or_default(), end_ns.abs_diff(start_ns) as f64);
            bps.into_iter().for_each(|bps| series.bps.add(bps, weight));
            delay_ns.into_iter().for_each(|ns| series.delay_ns.add(ns as f64, weight));
        }
    }

    fn of(&self, trial: usize, name: &str) -> Series {
        self.0.get(&(trial, name.into())).copied().unwrap_or_default()
    }
}

/// A run, as a comparison needs it.
#[derive(Clone, Copy)]
pub struct Run<'a> {
    pub trials: &'a [TrialResult],
    pub noise: &'a Noise,
}

/// The same trial of both runs, with the baseline first.
struct Pair<'a> {
    number: usize,
    trials: [&'a TrialResult; 2],
    noises: [&'a Noise; 2],
}

/// The runs must have been set up alike. It adds to what other thresholds gave.
pub fn assess(baseline: Run<'_>, run: Run<'_>, others: Option<Assessment>) -> Assessment {
    let mut assessment = others.unwrap_or_else(Assessment::passed);
    for (number, trials) in baseline.trials.iter().zip(run.trials).enumerate() {
        let pair = Pair { number, trials: trials.into(), noises: [baseline.noise, run.noise] };
        let of_trial = if run.trials.len() > 1 { format!("trial {}, ", number + 1) } else { String::new() };
        for (subject, check) in pair.of_flows().chain(pair.of_streams()) {
            assessment.add_explained(check.of(format!("{of_trial}{subject}")));
        }
    }
    let is_whole = |trial: &TrialResult| !matches!(trial.verdict, Verdict::Interrupted | Verdict::Failed);
    if run.trials.len() < baseline.trials.len() || !run.trials.iter().all(is_whole) {
        assessment.add(ThresholdOutcome::Inconclusive, Shortfall::Unfinished {}.into());
    }
    assessment
}

impl Pair<'_> {
    /// The sum of both runs' standard deviations.
    fn noise(&self, name: &str, of: fn(Series) -> Moments) -> f64 {
        self.noises.iter().map(|noise| of(noise.of(self.number, name)).deviation()).sum()
    }

    fn of_flows(&self) -> impl Iterator<Item = (String, Check)> {
        self.trials[0].flows.iter().zip(&self.trials[1].flows).flat_map(|(before, flow)| {
            let checks = match flow.pattern {
                Some(Pattern::Max) => vec![self.flat_out_rate(before, flow)],
                _ => vec![Some(self.loss(before, flow)), self.delay(before, flow), self.variation(before, flow)],
            };
            checks.into_iter().flatten().map(|check| (flow.name.clone(), check))
        })
    }

    fn loss(&self, before: &FlowResult, flow: &FlowResult) -> Check {
        let count = |flow: &FlowResult| LossCount::of([flow], &LossTimes::default());
        let (earlier, now) = (count(before).with_more_lost(before.lost.unattributed), count(flow));
        let [_, most_before] = earlier.interval_with(earlier.dispersion().min(MOST_DISPERSION));
        let [least_now, _] = now.interval_with(now.dispersion().min(MOST_DISPERSION));
        let limit = most_before + LOSS_WANDER * earlier.ratio().min(1.0 - earlier.ratio()) + now.ratio() - least_now;
        Measured::of(self.trials[1], flow).loss("loss against the baseline", limit.min(1.0))
    }

    /// The clocks' error goes into the limit, but for the part that one path gives to both runs alike.
    fn delay(&self, before: &FlowResult, flow: &FlowResult) -> Option<Check> {
        let clocks_ns = |flow: &FlowResult| Some(flow.delay_ns?.basis.variation_bound()? as f64 / 2.0);
        let earlier_ns = before.delay_ns?.stats.p50 as f64;
        let noise_ns =
            self.noise(&flow.name, |series| series.delay_ns) + clocks_ns(before)? + clocks_ns(flow).unwrap_or(0.0);
        let limit_ns = earlier_ns + DELAY_WANDER * earlier_ns.abs() + HOSTS_DELAY_NS + noise_ns;
        let mut flow = flow.clone();
        flow.delay_ns.iter_mut().for_each(|delay| delay.basis.error_bound = delay.basis.error_bound.map(|_| 0));
        let check = Measured::of(self.trials[1], &flow).delay(Percentile::Median, limit_ns as i64);
        Some(Check { figure: "median delay against the baseline".into(), ..check })
    }

    /// The baseline's own tail says how far its 90th percentile can move.
    fn variation(&self, before: &FlowResult, flow: &FlowResult) -> Option<Check> {
        let (earlier, clocks_ns) =
            (before.pdv_ns?, before.pdv_error_bound_ns? as f64 + flow.pdv_error_bound_ns? as f64);
        let limit_ns = earlier.p90 as f64 + earlier.p99 as f64 + HOSTS_VARIATION_NS + clocks_ns;
        let check = Measured::of(self.trials[1], flow).delay_variation(Percentile::P90, limit_ns as i64);
        Some(Check { figure: format!("{} against the baseline", check.figure), ..check })
    }

    /// A flow with no set rate loses what the path has no room for, so its rate stands for its loss.
    fn flat_out_rate(&self, before: &FlowResult, flow: &FlowResult) -> Option<Check> {
        let limit = (1.0 - RATE_WANDER) * before.receiver.wire_bps? - self.noise(&flow.name, |series| series.bps);
        let (bps, is_paths) = (flow.receiver.wire_bps, flow.lost.path > flow.lost.off_path());
        let check = Check::new("rate against the baseline", Unit::Bps, bps, Bound::AtLeast, limit.max(0.0));
        Some(check.between(bps, bps.filter(|_| is_paths)))
    }

    /// Streams share a path unevenly, so those that go one way count together.
    fn of_streams(&self) -> impl Iterator<Item = (String, Check)> {
        [Direction::Forward, Direction::Reverse].into_iter().flat_map(|direction| {
            let [before, streams] = self
                .trials
                .map(|trial| trial.streams.iter().filter(|stream| stream.direction == direction).collect::<Vec<_>>());
            let checks = [self.goodput(&before, &streams), least_round_trip(&before, &streams)];
            checks.into_iter().flatten().map(move |check| (direction.to_string(), check))
        })
    }

    fn goodput(&self, before: &[&StreamResult], streams: &[&StreamResult]) -> Option<Check> {
        let sum = |streams: &[&StreamResult]| streams.iter().filter_map(|it| it.goodput_bps).reduce(|a, b| a + b);
        let squares = before.iter().map(|stream| self.noise(&stream.name, |series| series.bps).powi(2));
        // However unsteady both runs are, half the rate is no noise.
        let limit = ((1.0 - RATE_WANDER) * sum(before)? - squares.sum::<f64>().sqrt()).max(sum(before)? / 2.0);
        let is_paths = streams.iter().all(|stream| stream.limited_by == TcpLimit::Path);
        let check = Check::new("goodput against the baseline", Unit::Bps, sum(streams), Bound::AtLeast, limit);
        Some(check.between(sum(streams), sum(streams).filter(|_| is_paths)))
    }
}

fn least_round_trip(before: &[&StreamResult], streams: &[&StreamResult]) -> Option<Check> {
    let least = |streams: &[&StreamResult]| streams.iter().filter_map(|stream| stream.min_rtt_ns).min();
    let limit_ns = (1.0 + DELAY_WANDER) * least(before)? as f64 + 2.0 * HOSTS_DELAY_NS;
    Some(Check::of_delay("least round trip against the baseline", least(streams), Some(0), limit_ns as i64))
}
