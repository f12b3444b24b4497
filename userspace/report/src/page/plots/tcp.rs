//! TCP's goodput, window and round trip over time, and its goodput against what was varied.

use wirepace_core::experiment::tcp;
use wirepace_core::show;

use super::source::{Source, distinct};
use super::time_axis::{COLUMNS_A_PAGE, Clock, left_out, merged};
use crate::page::chart::{Axis, Chart, Point, Scale, Series, Style, Unit};
use crate::page::columns::Spread;
use crate::page::timeline::{Stream, StreamLane};
use crate::store::summary::Summary;

type Setting = fn(&tcp::Point) -> Option<f64>;

fn points<'a>(source: &'a Source) -> &'a [tcp::Point] {
    if let Some(Summary::Tcp(summary)) = &source.findings { &summary.points } else { &[] }
}

fn window(point: &tcp::Point) -> Option<String> {
    point.window_bytes.map(|bytes| format!("{} window", show::bytes(bytes.into())))
}

fn pacing(point: &tcp::Point) -> Option<String> {
    point.requested_wire_bps.map(|rate| format!("paced at {}", show::bps(rate)))
}

fn name(source: &Source, lane: &StreamLane) -> String {
    if source.document.trials.len() < 2 {
        return source.label(&lane.name);
    }
    let settings =
        points(source).get(lane.trial).into_iter().flat_map(|point| [window(point), pacing(point)]).flatten();
    let settings = Some(settings.collect::<Vec<_>>().join(", ")).filter(|settings| !settings.is_empty());
    source.label(format!(
        "{}, {}",
        lane.name,
        settings.unwrap_or_else(|| format!("trial {}", lane.trial.saturating_add(1)))
    ))
}

/// A curve for each value of the other setting.
fn against(
    sources: &[&Source],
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
            series.push(
                Series::new(source.label(held.as_deref().unwrap_or("all streams")), Style::Curve, curve).sorted(),
            );
        }
    }
    let scale = Scale::to_suit(series.iter().flat_map(|series| &series.points).map(|point| point.x), Scale::FromZero);
    let y = Axis::new("Goodput", Unit::Bps, Scale::FromZero);
    Chart::new(format!("Goodput against {}", what.to_lowercase()), Axis::new(what, unit, scale), y, series)
}

pub fn charts(sources: &[&Source]) -> Vec<Chart> {
    let lanes =
        || sources.iter().flat_map(|source| source.detail.timeline.streams.iter().map(move |lane| (source, lane)));
    let most_columns = COLUMNS_A_PAGE / lanes().count().max(1);
    let reduced: Vec<_> =
        lanes().map(|(source, lane)| (name(source, lane), lane.columns.at_most(most_columns))).collect();
    let merged = merged(reduced.iter().flat_map(|(_, columns)| columns));
    let time = || Axis::new("Time since the first byte", Unit::Elapsed, Scale::Linear);
    let levels = |title: &str, label: &str, unit, of: fn(&Stream) -> Option<Spread>| {
        let series = reduced.iter().map(|(name, columns)| Clock::Elapsed.levels(name, columns, of));
        Chart::new(title, time(), Axis::new(label, unit, Scale::FromZero), series).saying(merged.clone())
    };
    let sampled = || "The sender's kernel is asked at the end of each interval.".to_owned();
    let stems = reduced.iter().map(|(name, columns)| Clock::Elapsed.stems(name, columns, |stream| stream.retransmits));
    vec![
        against(sources, "Window", Unit::Bytes, |point| point.window_bytes.map(f64::from), pacing),
        against(sources, "Pacing rate", Unit::Bps, |point| point.requested_wire_bps, window),
        levels("Goodput over time", "Goodput", Unit::Bps, |stream| stream.goodput_bps).saying(left_out(sources)),
        levels("Congestion window", "Window", Unit::Bytes, |stream| stream.cwnd_bytes).saying(sampled()),
        levels("TCP's round trip", "Smoothed RTT", Unit::Ns, |stream| stream.rtt_ns).saying(sampled()),
        Chart::new("Retransmits", time(), Axis::new("Segments sent again", Unit::Count, Scale::Log), stems),
    ]
}
