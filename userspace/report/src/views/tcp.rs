//! What `tcp` found: goodput, window and round trip over time, and goodput against what was varied.

use serde_json::Value;
use wirepace_core::experiment::tcp::{self, Summary};
use wirepace_core::results::result::TrialResult;
use wirepace_core::show::{self, bps, count, counted};

use super::tcp_time;
use super::view::{View, rows};
use crate::plots::chart::{Axis, Chart, Point, Scale, Series, Style, Unit};
use crate::plots::source::{Source, distinct};
use crate::text::progress::Progress;
use crate::text::table::{columns, or_dash};
use crate::text::tcp::queue_sentence;

impl View for Summary {
    fn progress() -> Option<Progress> {
        None
    }

    fn answer(&self) -> Option<String> {
        let best = if self.points.len() > 1 { " at best" } else { "" };
        let delay =
            self.points.iter().find(|point| point.goodput_bps == self.goodput_bps).and_then(|point| point.delay);
        let again = self.retransmits.map(|again| format!(", with {}", counted(again, "retransmit")));
        let limit = self.limited_by.map(|limit| format!(" (limit: {limit})"));
        Some(format!(
            "TCP delivered {}{best}{}{}.{}",
            bps(self.goodput_bps?),
            again.unwrap_or_default(),
            limit.unwrap_or_default(),
            delay.map(|delay| format!(" {}", queue_sentence(&delay))).unwrap_or_default()
        ))
    }

    fn details(&self, _: &[TrialResult], _: bool) -> Vec<String> {
        columns(
            &self.points,
            0,
            &[
                ("window", &|point| point.window_bytes.map_or("auto".into(), |bytes| count(bytes.into()))),
                ("pacing", &|point| point.requested_wire_bps.map_or("none".into(), bps)),
                ("goodput", &|point| or_dash(point.goodput_bps, bps)),
                ("retransmits", &|point| or_dash(point.retransmits, count)),
                ("added delay", &|point| or_dash(point.delay, |delay| show::ns(delay.round_trip.added_ns as f64))),
                ("limited by", &|point| point.limited_by.to_string()),
            ],
        )
    }

    fn figures(&self, add: &mut dyn FnMut(&str, Option<String>)) {
        add("goodput", self.goodput_bps.map(bps));
        add("retransmits", self.retransmits.map(count));
        add("limited by", self.limited_by.map(|limit| limit.to_string()));
    }

    fn rows(&self) -> Vec<Value> {
        rows(&self.points)
    }

    fn charts(sources: &[&Source<Self>]) -> Vec<Chart> {
        let mut charts = vec![
            against(sources, "Window", Unit::Bytes, |point| point.window_bytes.map(f64::from), pacing),
            against(sources, "Pacing rate", Unit::Bps, |point| point.requested_wire_bps, window),
            against_added_delay(sources),
            idle_and_loaded(sources),
        ];
        charts.extend(tcp_time::charts(sources, settings));
        charts
    }
}

type Setting = fn(&tcp::Point) -> Option<f64>;

fn points<'a>(source: &'a Source<Summary>) -> &'a [tcp::Point] {
    source.summary.map_or(&[], |summary| &summary.points)
}

fn window(point: &tcp::Point) -> Option<String> {
    point.window_bytes.map(|bytes| format!("{} window", show::bytes(bytes.into())))
}

fn pacing(point: &tcp::Point) -> Option<String> {
    point.requested_wire_bps.map(|rate| format!("paced at {}", show::bps(rate)))
}

/// What set one of several trials apart.
fn settings(source: &Source<Summary>, trial: usize) -> Option<String> {
    let varied = points(source).get(trial).into_iter().flat_map(|point| [window(point), pacing(point)]).flatten();
    let words: Vec<_> = [format!("trial {}", trial.saturating_add(1))].into_iter().chain(varied).collect();
    (source.document.trials.len() > 1).then(|| source.label(words.join(", ")))
}

/// A curve for each value of the other setting.
fn against(
    sources: &[&Source<Summary>],
    what: &str,
    unit: Unit,
    setting: Setting,
    other: fn(&tcp::Point) -> Option<String>,
) -> Chart {
    let mut series = Vec::new();
    for source in sources.iter().filter(|source| distinct(points(source).iter().filter_map(setting)).len() > 1) {
        for held in distinct(points(source).iter().map(other)) {
            let point = |point: &tcp::Point| {
                Some(Point {
                    note: Some(format!("limit: {}", point.limited_by)),
                    ..Point::at(setting(point)?, point.goodput_bps?)
                })
            };
            let curve = points(source).iter().filter(|point| other(point) == held).filter_map(point);
            series.push(Series::new(source.label(held.as_deref().unwrap_or("all streams")), Style::Curve, curve));
        }
    }
    let scale = Scale::to_suit(series.iter().flat_map(|series| &series.points).map(|point| point.x), Scale::FromZero);
    let y = Axis::from_zero("Goodput", Unit::Bps);
    Chart::new(format!("Goodput against {}", what.to_lowercase()), Axis::new(what, unit, scale), y, series)
}

/// A small buffer shows as goodput that stops rising while the delay stays low.
fn against_added_delay(sources: &[&Source<Summary>]) -> Chart {
    let point = |point: &tcp::Point| {
        let note = [window(point), pacing(point)].into_iter().flatten().collect::<Vec<_>>().join(", ");
        Some(Point { note: Some(note), ..Point::at(point.delay?.round_trip.added_ns as f64, point.goodput_bps?) })
    };
    let several = sources.iter().filter(|source| points(source).len() > 1 || sources.len() > 1);
    let series = several
        .map(|source| Series::new(source.label("trials"), Style::Markers, points(source).iter().filter_map(point)));
    let x = Axis::from_zero("Added to the median round trip", Unit::Ns);
    Chart::new("Goodput against added delay", x, Axis::from_zero("Goodput", Unit::Bps), series)
}

fn idle_and_loaded(sources: &[&Source<Summary>]) -> Chart {
    let mut series = Vec::new();
    for source in sources {
        let best =
            points(source).iter().max_by(|a, b| a.goodput_bps.unwrap_or(0.0).total_cmp(&b.goodput_bps.unwrap_or(0.0)));
        let Some(delay) = best.and_then(|point| point.delay) else { continue };
        let one_way = delay.one_way.iter().flat_map(|ways| [ways.forward, ways.reverse]);
        let ways: Vec<_> = [delay.round_trip].into_iter().chain(one_way).collect();
        for (name, is_loaded) in [("idle", false), ("loaded", true)] {
            let bars = ways.iter().enumerate().map(|(place, way)| {
                let stats = if is_loaded { way.loaded_ns } else { way.idle_ns };
                Point { range: Some((stats.min as f64, stats.max as f64)), ..Point::at(place as f64, stats.p50 as f64) }
            });
            series.push(Series::new(source.label(name), Style::Bars, bars));
        }
    }
    let x = Axis::of_names("Probes beside the streams", ["round trip", "forward", "reverse"].map(String::from).into());
    Chart::new("Delay under load", x, Axis::from_zero("Delay", Unit::Ns), series)
        .saying("Bars are medians, and whiskers the least and the greatest, in the trial with the most goodput.")
}
