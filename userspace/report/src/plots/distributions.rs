//! Histograms on a logarithmic count axis, and the tail of delay by percentile.

use wirepace_core::measure::bars::Bar;
use wirepace_core::measure::distribution::{Distribution, Stats};
use wirepace_core::measure::peaks::Peaks;
use wirepace_core::measure::tally::Histograms;
use wirepace_core::results::result::FlowResult;

use super::chart::{Axis, Chart, Point, Scale, Series, Style, Unit, extremes};
use super::source::Source;
use super::time_axis::unknown_clock;
use crate::text::flow;

const BINS: usize = 100;
const MOST_DRAWN: usize = 14;
/// Of each decade of the tail, in tenths.
const TAIL_STEPS: [u32; 4] = [10, 5, 3, 2];

/// One flow's values of one quantity.
pub struct Sample<'a> {
    name: String,
    /// Absent from a cut file, and from what `--json` printed. These have only the bars and the percentiles.
    fine: Option<&'a Distribution>,
    bars: &'a [Bar],
    stats: Stats,
    peaks: Option<&'a Peaks>,
}

#[derive(Clone, Copy)]
pub enum Quantity {
    Delay,
    Ipdv,
    Spacing,
}

pub fn sample<'a, S>(
    source: &'a Source<S>,
    trial: usize,
    flow: &'a FlowResult,
    quantity: Quantity,
    name: String,
) -> Option<Sample<'a>> {
    let stored = source.detail.distributions.iter().find(|(number, name, _)| *number == trial && *name == flow.name);
    let fine = |of: fn(&Histograms<Option<Distribution>>) -> &Option<Distribution>| of(&stored?.2).as_ref();
    let (fine, bars, stats) = match quantity {
        Quantity::Delay => (fine(|all| &all.delay_ns), &flow.histograms.delay_ns, flow.delay_ns?.stats),
        Quantity::Ipdv => (fine(|all| &all.ipdv_ns), &flow.histograms.ipdv_ns, flow.ipdv_ns?),
        Quantity::Spacing => (fine(|all| &all.spacing_ns), &flow.histograms.spacing_ns, flow.spacing_ns?),
    };
    let peaks = flow.delay_peaks.as_ref().filter(|_| matches!(quantity, Quantity::Delay));
    Some(Sample { name, fine, bars, stats, peaks })
}

pub fn of_flows(sources: &[&Source]) -> Vec<Chart> {
    let samples = |quantity| -> Vec<_> {
        let flows = sources.iter().flat_map(|source| {
            source.document.trials.iter().take(1).flat_map(|trial| &trial.flows).map(move |flow| (source, flow))
        });
        flows.filter_map(|(source, flow)| sample(source, 0, flow, quantity, source.label(&flow.name))).collect()
    };
    let delays = samples(Quantity::Delay);
    vec![
        histogram("Histogram of delay", "One-way delay", &delays).saying_any(unknown_clock(sources)),
        tail("Tail of delay", "One-way delay", &delays),
        histogram("Histogram of IPDV", "Change in delay from one packet to the next", &samples(Quantity::Ipdv)),
        histogram("Histogram of spacing", "Time between arrivals", &samples(Quantity::Spacing)),
    ]
}

fn drawn<'a, 'b>(samples: &'a [Sample<'b>]) -> (&'a [Sample<'b>], Option<String>) {
    let note = (samples.len() > MOST_DRAWN).then(|| format!("The first {MOST_DRAWN} of {} are drawn.", samples.len()));
    (&samples[..samples.len().min(MOST_DRAWN)], note)
}

/// A scale that shows both the body and the furthest outlier, and the value from which it is measured.
fn layout(samples: &[Sample]) -> (Scale, i64) {
    let least = samples.iter().map(|sample| sample.stats.min).min().unwrap_or(0);
    let (min, max) = extremes(samples.iter().flat_map(|sample| [sample.stats.min as f64, sample.stats.max as f64]));
    let (low, high) = extremes(samples.iter().flat_map(|sample| [sample.stats.p50 as f64, sample.stats.p90 as f64]));
    let knee = 10_f64.powf((high - low).max(1.0).log10().floor());
    if (high - low) * 12.0 >= max - min || max - min < BINS as f64 {
        (Scale::Linear, 0)
    } else if min > 0.0 && max >= 3.0 * min {
        (Scale::Log, 0)
    } else {
        // On a long path, the body is a speck far from zero.
        (Scale::Symlog { knee }, if min > 0.0 || max < 0.0 { least } else { 0 })
    }
}

pub fn histogram(title: &str, quantity: &str, samples: &[Sample]) -> Chart {
    let mut chart = bare_histogram(title, quantity, samples);
    let peaks = |sample: &Sample| Some(format!("Peaks of {}: {}.", sample.name, flow::peaks(sample.peaks?)));
    chart.caption.extend(drawn(samples).0.iter().filter_map(peaks));
    chart
}

fn bare_histogram(title: &str, quantity: &str, samples: &[Sample]) -> Chart {
    let (samples, left_out) = drawn(samples);
    let (scale, origin) = layout(samples);
    let from_origin = |value: i64| value.saturating_sub(origin) as f64;
    let (min, max) = extremes(samples.iter().flat_map(|sample| [sample.stats.min, sample.stats.max].map(from_origin)));
    let mut edges: Vec<_> = scale.steps(min, max + 1.0, BINS).map(f64::round).collect();
    edges.dedup();

    let bin =
        |from: f64, to: f64, count: u64| (count > 0).then(|| Point { to: Some(to), ..Point::at(from, count as f64) });
    let series = |sample: &Sample| {
        let points: Vec<_> = match sample.fine {
            Some(fine) => {
                let count = |edges: &[f64]| {
                    let inside = fine.bins.iter().filter(|bin| (edges[0]..edges[1]).contains(&from_origin(bin.0)));
                    bin(edges[0], edges[1], inside.fold(0, |sum, bin| bin.1.saturating_add(sum)))
                };
                edges.windows(2).filter_map(count).collect()
            }
            // A bar's round edge can lie below the least value, and so off a logarithmic axis.
            None => (sample.bars.iter())
                .filter_map(|bar| bin(from_origin(bar.from.max(sample.stats.min)), from_origin(bar.to), bar.count))
                .collect(),
        };
        Series::new(&sample.name, Style::Histogram, points)
    };
    let bins = if samples.iter().any(|sample| sample.fine.is_none()) {
        Some("The file lacks some histograms at full resolution, so these bins are coarse and of unequal widths.")
    } else {
        match scale {
            Scale::Log => Some("Bins are of equal width on the logarithmic axis."),
            Scale::Symlog { .. } => {
                Some("The axis is linear near zero and logarithmic beyond, and bins widen with it.")
            }
            _ => None,
        }
    };
    let counts = Axis::new("Packets in the bin", Unit::Count, Scale::Log);
    Chart::new(title, Axis::above(quantity, origin as f64, scale), counts, samples.iter().map(series))
        .saying_any(bins.map(String::from))
        .saying_any(left_out)
}

pub fn tail(title: &str, quantity: &str, samples: &[Sample]) -> Chart {
    let (samples, left_out) = drawn(samples);
    let series = |Sample { name, fine, stats, .. }: &Sample| {
        let beyond = (0..6).flat_map(|decade| TAIL_STEPS.map(|step| 10_u32.pow(5 - decade) * step)).chain([1]);
        let coarse =
            [(0, stats.min), (500_000, stats.p50), (900_000, stats.p90), (990_000, stats.p99), (999_000, stats.p999)];
        let quantiles: Vec<_> = match fine {
            Some(fine) => beyond.map(|beyond| 1_000_000 - beyond).map(|share| (share, fine.quantile(share))).collect(),
            None => coarse.into(),
        };
        // Beyond this, there were too few packets to tell.
        let last = 1.0 - 1.0 / (stats.count as f64 + 1.0).min(1e15);
        let known = quantiles.into_iter().map(|(share, value)| Point::at(f64::from(share) / 1e6, value as f64));
        let greatest = Point { note: Some("the greatest".into()), ..Point::at(last, stats.max as f64) };
        Series::new(name, Style::Curve, known.filter(|point| point.x < last).chain([greatest]))
    };
    let axes = (Axis::new("Percentile", Unit::Share, Scale::Nines), Axis::new(quantity, Unit::Ns, Scale::Linear));
    Chart::new(title, axes.0, axes.1, samples.iter().map(series))
        .fitted()
        .saying("A curve ends with the greatest value, at the percentile that its number of packets reaches.")
        .saying_any(left_out)
}
