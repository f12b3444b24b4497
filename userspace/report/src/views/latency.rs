//! What `latency` found: the round trip against size, with its fitted line.

use serde_json::Value;
use wirepace_core::experiment::latency::Summary;
use wirepace_core::measure::distribution::Stats;
use wirepace_core::results::directions::{Directions, OneWay};
use wirepace_core::results::result::{FlowResult, TrialResult};
use wirepace_core::show::{self, bps, count};

use super::view::{View, rows, slope, with_ends};
use crate::plots::chart::{Axis, Chart, Point, Scale, Series, Style, Unit, extremes};
use crate::plots::distributions::{Quantity, histogram, sample, tail};
use crate::plots::source::{NOT_VALID, Source, distinct, of_trial};
use crate::text::flow::ns;
use crate::text::histogram::draw;
use crate::text::table::{columns, indented, or_dash, table};

/// With more sizes than this, histograms are left to the JSON and the result file.
const MOST_SIZES_DRAWN: usize = 12;

/// What a TWAMP or STAMP reflector's numbers show of each direction, over all sizes.
fn each_way(trials: &[TrialResult]) -> Vec<String> {
    let flows = || trials.iter().filter_map(|trial| trial.flows.first());
    if flows().all(|flow| flow.directions.is_none()) {
        return Vec::new();
    }
    let row = |name: &str, way: fn(&Directions) -> OneWay| {
        let ways = || flows().map(|flow| flow.directions.as_deref().map(way));
        let lost = ways().try_fold(0, |sum: u64, way| Some(sum.saturating_add(way?.lost?)));
        let ipdv = || ways().filter_map(|way| way?.ipdv_ns);
        let (least, greatest) = (ipdv().map(|stats| stats.min).min(), ipdv().map(|stats| stats.max).max());
        vec![name.into(), or_dash(lost, count), or_dash(least, ns), or_dash(greatest, ns)]
    };
    let rows = vec![row("forward", |ways| ways.forward), row("reverse", |ways| ways.reverse)];
    [vec![String::new()], table(&["", "lost", "least IPDV", "greatest IPDV"], 1, rows)].concat()
}

impl View for Summary {
    fn answer(&self) -> Option<String> {
        Some(match (self.clear_slope(), self.intercept_ns) {
            (Some(found), Some(intercept)) => {
                let growth = slope(Some(found), self.slope_interval());
                format!("By a fit to each size's least, the round trip is {}, plus {growth}.", show::ns(intercept))
            }
            (None, Some(_)) => {
                let least = self.points.iter().filter_map(|point| point.round_trip_ns).map(|stats| stats.min).min()?;
                format!("The least round trip is {}, and no growth with size was found.", ns(least))
            }
            (_, None) => {
                let (bytes, stats) =
                    self.points.iter().find_map(|point| Some((point.request_bytes, point.round_trip_ns?)))?;
                format!("The median round trip of {bytes}-byte requests is {}.", ns(stats.p50))
            }
        })
    }

    fn details(&self, trials: &[TrialResult], is_brief: bool) -> Vec<String> {
        let mut lines = Vec::new();
        let flows = trials.iter().filter_map(|trial| trial.flows.first());
        for (point, flow) in
            self.points.iter().zip(flows).filter(|_| !is_brief && self.points.len() <= MOST_SIZES_DRAWN)
        {
            lines.push(format!("round trip, {} bytes out and {} back", point.request_bytes, point.reply_bytes));
            lines.extend(indented(draw(&flow.histograms.delay_ns)).chain([String::new()]));
        }
        lines.extend(columns(
            &self.points,
            0,
            &[
                ("request", &|point| point.request_bytes.to_string()),
                ("reply", &|point| point.reply_bytes.to_string()),
                ("asked", &|point| count(point.requests)),
                ("lost", &|point| count(point.lost)),
                ("too late", &|point| count(point.too_late)),
                ("min", &|point| or_dash(point.round_trip_ns, |stats| ns(stats.min))),
                ("median", &|point| or_dash(point.round_trip_ns, |stats| ns(stats.p50))),
                ("99%", &|point| or_dash(point.round_trip_ns, |stats| ns(stats.p99))),
                ("max", &|point| or_dash(point.round_trip_ns, |stats| ns(stats.max))),
            ],
        ));
        lines.extend(each_way(trials));
        lines.push(String::new());
        let Some(intercept) = self.intercept_ns else {
            return [lines, vec!["A slope needs answers at two sizes or more.".into()]].concat();
        };
        let speed = self.equivalent_bps.map(|speed| format!(", as of one link of {}", bps(speed))).unwrap_or_default();
        lines.push(format!("slope      {}{speed}", slope(self.clear_slope(), self.slope_interval())));
        lines.extend(self.hops_slope_ns_per_byte.map(|hops| {
            let remark = match (self.clear_slope(), self.slope_interval()) {
                (_, Some([_, high])) if hops > high => {
                    ", more than was measured: some hop is faster than listed, or cuts through".into()
                }
                (Some(slope), Some([low, _])) if hops < low => {
                    format!(", which leaves {:.4} to buses and copies", slope - hops)
                }
                _ => String::new(),
            };
            format!("hops       {hops:.4} ns a byte{remark}")
        }));
        let ends = self.intercept_error_ns.map(|error| [intercept - error, intercept + error]);
        lines.push(format!("intercept  {}", with_ends(intercept, ends, show::ns)));
        let error = if ends.is_some() {
            "Brackets hold 95% confidence intervals"
        } else {
            "With two sizes, its error is not known"
        };
        lines.push(format!("The line goes through each size's least round trip. {error}."));
        lines
    }

    fn figures(&self, add: &mut dyn FnMut(&str, Option<String>)) {
        add("slope", self.intercept_ns.map(|_| slope(self.clear_slope(), self.slope_interval())));
        add("intercept", self.intercept_ns.map(show::ns));
        for point in &self.points {
            let name = format!("{} B out, {} back: median round trip", point.request_bytes, point.reply_bytes);
            add(&name, point.round_trip_ns.map(|stats| ns(stats.p50)));
        }
    }

    fn rows(&self) -> Vec<Value> {
        rows(&self.points)
    }

    fn charts(sources: &[&Source<Self>]) -> Vec<Chart> {
        let mut samples = Vec::new();
        for source in sources {
            let (trials, size) = (&source.document.trials, varied(source));
            for number in distinct([0, trials.len() / 2, trials.len().saturating_sub(1)]) {
                let Some(flow) = trials.get(number).and_then(|trial| trial.flows.first()) else { continue };
                let name = size(flow).map(|bytes| source.label(format!("{bytes} B")));
                samples.extend(name.and_then(|name| sample(source, number, flow, Quantity::Delay, name)));
            }
        }
        let axes = (Axis::from_zero("UDP payload", Unit::Bytes), Axis::new("Round trip", Unit::Ns, Scale::Linear));
        vec![
            Chart::new("Round trip against size", axes.0, axes.1, sources.iter().flat_map(|source| series(source)))
                .saying("Queueing only adds time, so the line is fitted to each size's least round trip.")
                .hollow_means(NOT_VALID),
            histogram("Histogram of the round trip", "Round trip", &samples)
                .saying("These are the first, the middle and the last size."),
            tail("Tail of the round trip", "Round trip", &samples),
        ]
    }
}

/// The size that was varied, which is the reply's if the request's was held.
fn varied(source: &Source<Summary>) -> fn(&FlowResult) -> Option<u32> {
    let sizes = |of: fn(&FlowResult) -> Option<u32>| distinct(source.trials().map(|(_, flow)| of(flow))).len();
    if sizes(|flow| flow.reply_bytes) > sizes(|flow| flow.payload_bytes) {
        |flow| flow.reply_bytes
    } else {
        |flow| flow.payload_bytes
    }
}

fn series(source: &Source<Summary>) -> Vec<Series> {
    let size = varied(source);
    let of = |name: &str, style, figure: fn(&Stats) -> i64| {
        let point = |(trial, flow): (_, &FlowResult)| {
            Some(of_trial(trial, size(flow)?.into(), figure(&flow.delay_ns?.stats) as f64))
        };
        Series::new(source.label(name), style, source.trials().filter_map(point))
    };
    let least = of("least", Style::Markers, |stats| stats.min);
    let line = source.summary.and_then(|found| found.clear_slope().zip(found.intercept_ns));
    let fit = line.map(|(slope, intercept)| {
        let (_, largest) = extremes(least.points.iter().map(|point| point.x));
        let ends = [0.0, largest].map(|bytes| Point::at(bytes, intercept + slope * bytes));
        Series::new(source.label(format!("fit, {slope:.4} ns a byte")), Style::Guide, ends).in_group(&least.name)
    });
    [least].into_iter().chain(fit).chain([of("median", Style::Curve, |stats| stats.p50)]).collect()
}
