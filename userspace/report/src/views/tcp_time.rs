//! TCP's goodput, window, round trip and retransmits against time, and what held it back.

use std::collections::BTreeMap;

use wirepace_core::results::tcp_stream::TimeShares;

use crate::plots::chart::{Axis, Chart, Mark, Point, Scale, Series, Style, Unit};
use crate::plots::columns::{Band, Column};
use crate::plots::source::{Source, distinct};
use crate::plots::time_axis::{COLUMNS_A_PAGE, Clock, left_out, merged};
use crate::plots::timeline::{Stream, StreamLane};

/// Says what set one of several trials apart.
type Settings<S> = fn(&Source<S>, usize) -> Option<String>;

/// With more trials than this, their bars would be too thin to read.
const MOST_TRIALS_WITH_BARS: usize = 12;

pub fn charts<S>(sources: &[&Source<S>], settings: Settings<S>) -> Vec<Chart> {
    let lanes: usize = sources.iter().map(|source| source.detail.timeline.streams.len()).sum();
    let reduced: Vec<_> = sources.iter().flat_map(|source| streams(source, COLUMNS_A_PAGE / lanes.max(1))).collect();
    let merged = merged(reduced.iter().flat_map(|(_, columns)| columns));
    let marks: Vec<_> = sources.iter().flat_map(|source| trial_marks(source, settings)).collect();
    let over_time = |title: &str, y: Axis, series: Vec<Series>| {
        let label = if marks.is_empty() { "Time since the start" } else { "Time, with the trials end to end" };
        let x = Axis::new(label, Unit::Elapsed, Scale::Linear);
        Chart { marks: marks.clone(), ..Chart::new(title, x, y, series) }
    };
    let levels = |title: &str, label: &str, unit, of: fn(&Stream) -> Option<Band>| {
        let series = reduced.iter().map(|(name, columns)| Clock::Elapsed.levels(name, columns, of));
        over_time(title, Axis::from_zero(label, unit), series.collect()).saying_any(
            merged.as_ref().map(|merged| format!("{merged} The band spans their least and greatest value.")),
        )
    };
    let order: Vec<_> = marks.iter().map(|mark| mark.note.as_str()).collect();
    let order = (!order.is_empty()).then(|| format!("From the left: {}.", order.join("; ")));
    let sampled = "The sender's kernel is asked at the end of each interval.";
    let stems = reduced.iter().map(|(name, columns)| Clock::Elapsed.stems(name, columns, |stream| stream.retransmits));
    vec![
        levels("Goodput over time", "Goodput", Unit::Bps, |stream| stream.goodput_bps)
            .saying_any(order)
            .saying_any(left_out(sources)),
        levels("Congestion window", "Window", Unit::Bytes, |stream| stream.cwnd_bytes).saying(sampled),
        levels("TCP's round trip", "Smoothed RTT", Unit::Ns, |stream| stream.rtt_ns).saying(sampled),
        over_time("Retransmits", Axis::new("Segments sent again", Unit::Count, Scale::Log), stems.collect()),
        time_shares(sources, settings),
    ]
}

fn time_shares<S>(sources: &[&Source<S>], settings: Settings<S>) -> Chart {
    let mut series = Vec::new();
    for source in sources {
        for (number, trial) in source.document.trials.iter().enumerate() {
            let shares: Vec<_> = trial.streams.iter().filter_map(|stream| stream.time_shares).collect();
            if shares.is_empty() {
                continue;
            }
            let mean = |of: fn(&TimeShares) -> f64| shares.iter().map(of).sum::<f64>() / shares.len() as f64;
            let means = [mean(|it| it.send_buffer), mean(|it| it.receive_window), mean(|it| it.congestion)];
            let bars = (0..).zip(means).map(|(place, share)| Point::at(f64::from(place), share));
            let name = settings(source, number).unwrap_or_else(|| source.label("all streams"));
            series.push(Series::new(name, Style::Bars, bars));
        }
    }
    if series.len() > MOST_TRIALS_WITH_BARS {
        series.clear();
    }
    let limits = ["send buffer", "receive window", "congestion or pacing"].map(String::from).into();
    let y = Axis::from_zero("Share of the time", Unit::Share);
    Chart::new("What held TCP back", Axis::of_names("Limit", limits), y, series)
        .saying("The sender's kernel counts these times. Each bar is the mean of a trial's streams.")
}

/// Each trial's number and its start, with the trials laid end to end.
fn starts<S>(source: &Source<S>) -> BTreeMap<usize, i64> {
    let mut lengths = BTreeMap::new();
    for lane in &source.detail.timeline.streams {
        let longest = lengths.entry(lane.trial).or_insert(0);
        *longest = lane.columns.iter().map(|column| column.end_ns).fold(*longest, i64::max);
    }
    let mut next_ns = 0_i64;
    let mut place = |length_ns| {
        let start_ns = next_ns;
        next_ns = start_ns.saturating_add(length_ns);
        start_ns
    };
    lengths.into_iter().map(|(trial, length_ns)| (trial, place(length_ns))).collect()
}

/// Each stream through all trials, so that it has one colour.
fn streams<S>(source: &Source<S>, most_columns: usize) -> Vec<(String, Vec<Column<Stream>>)> {
    let (lanes, starts) = (&source.detail.timeline.streams, starts(source));
    let placed = |lane: &StreamLane| {
        let later = |ns: i64| ns.saturating_add(starts[&lane.trial]);
        let columns = lane.columns.at_most(most_columns).into_iter();
        columns
            .map(|column| Column { start_ns: later(column.start_ns), end_ns: later(column.end_ns), ..column })
            .collect()
    };
    let mut names = distinct(lanes.iter().map(|lane| &lane.name));
    names.sort_by_key(|name| (name.len(), *name));
    let whole = |name: &String| lanes.iter().filter(|lane| lane.name == *name).flat_map::<Vec<_>, _>(placed).collect();
    names.into_iter().map(|name| (source.label(name), whole(name))).collect()
}

fn trial_marks<S>(source: &Source<S>, settings: Settings<S>) -> Vec<Mark> {
    let mark = |(trial, start_ns): (usize, i64)| {
        Some(Mark { x: start_ns as f64, to: start_ns as f64, name: "start of a trial", note: settings(source, trial)? })
    };
    starts(source).into_iter().filter_map(mark).collect()
}
