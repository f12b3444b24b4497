//! What `diagnose` found: the transfer beside the path, and the causes in order of cost.

use maud::{Markup, html};
use serde_json::Value;
use wirepace_core::experiment::diagnose::{Cause, CauseCode, Location, Purpose, Summary, TrialPoint, Way};
use wirepace_core::results::result::TrialResult;
use wirepace_core::show::{self, bps, counted};
use wirepace_core::trial::Direction;

use super::tcp_time;
use super::view::{View, grid, rows};
use crate::plots::chart::{Axis, Chart, Point, Scale, Series, Style, Unit};
use crate::plots::source::Source;
use crate::text::progress::Progress;
use crate::text::table::{columns, or_dash, table};

/// What fits one screen. Further causes get a line each.
const MOST_CAUSES_IN_FULL: usize = 3;
const MOST_EVIDENCE: usize = 2;
const MOST_REMARKS: usize = 3;
const HEADINGS: [&str; 6] = ["", "TCP gets", "the path carries", "round trip", "MTU", "congestion control"];

fn way_rows(summary: &Summary) -> Vec<Vec<String>> {
    let row = |way: &Way| {
        vec![
            way.direction.to_string(),
            bps(way.wire_bps),
            path_rate(way),
            show::ns(way.round_trip_ns as f64),
            way.mtu.to_string(),
            way.congestion.clone().unwrap_or("-".into()),
        ]
    };
    summary.ways.iter().map(row).collect()
}

fn path_rate(way: &Way) -> String {
    way.bottleneck_wire_bps.map_or_else(|| format!("at least {}", bps(way.carried_wire_bps)), bps)
}

/// The cause's code, place and direction.
fn title(cause: &Cause) -> String {
    let place = match cause.location {
        Location::Path => "on the path".into(),
        host => format!("at the {host} host"),
    };
    match cause.directions[..] {
        [only] => format!("{} {place}, {only}", cause.code),
        _ => format!("{} {place}, both ways", cause.code),
    }
}

fn names(codes: &[CauseCode]) -> String {
    codes.iter().map(|code| code.name()).collect::<Vec<_>>().join(", ")
}

/// For each direction that is slow for no cause that was shown.
fn ruled_out(summary: &Summary) -> impl Iterator<Item = String> {
    let ways = summary.unexplained().filter(|way| !way.ruled_out.is_empty());
    ways.map(|way| format!("{}: No cause was shown. Ruled out: {}.", way.direction, names(&way.ruled_out)))
}

/// For those directions too, and for both if the far end was iperf3.
fn untested(summary: &Summary) -> Vec<String> {
    let ways: Vec<_> =
        if summary.has_totals_only { summary.ways.iter().collect() } else { summary.unexplained().collect() };
    let lines = ways.iter().filter(|way| !way.untested.is_empty());
    let lines = lines.map(|way| format!("{}: Not tested: {}.", way.direction, names(&way.untested)));
    let why = "iperf3 tells nothing of the far host, nor where a packet was lost. To test more causes, run `wirepace serve` there.";
    lines.chain(summary.has_totals_only.then(|| why.into())).collect()
}

fn cause_lines(number: usize, cause: &Cause, is_brief: bool) -> Vec<String> {
    if is_brief && number > MOST_CAUSES_IN_FULL {
        return vec![format!("{number}. {}; --verbose has the rest", title(cause))];
    }
    let evidence = cause.evidence.iter().take(if is_brief { MOST_EVIDENCE } else { usize::MAX });
    let mut lines = vec![format!("{number}. {}", title(cause)), format!("   {}", cause.text)];
    lines.extend(evidence.map(|fact| format!("   - {fact}")));
    lines.push(format!("   fix: {}", cause.fix));
    lines
}

fn trial_lines(trials: &[TrialPoint]) -> Vec<String> {
    columns(
        trials,
        2,
        &[
            ("direction", &|trial| trial.direction.to_string()),
            ("trial", &|trial| trial.purpose.to_string()),
            ("offered", &|trial| trial.offered_wire_bps.map_or("unpaced".into(), bps)),
            ("delivered", &|trial| or_dash(trial.delivered_wire_bps, bps)),
        ],
    )
}

impl View for Summary {
    fn progress() -> Option<Progress> {
        Some(Progress::default())
    }

    fn answer(&self) -> Option<String> {
        let slowest = self.ways.iter().min_by(|a, b| a.wire_bps.total_cmp(&b.wire_bps))?;
        let gets = format!("TCP gets {} {}", bps(slowest.wire_bps), slowest.direction);
        let unfinished = if self.is_finished { "" } else { " The diagnosis was cut short." };
        Some(match self.causes.first() {
            Some(first) => {
                let of_how_many = match self.causes.len() {
                    1 => "The cause".into(),
                    causes => format!("The costliest of {}", counted(causes as u64, "cause")),
                };
                format!("{of_how_many}: {}.{unfinished}", title(first))
            }
            None if !self.is_finished => format!("{gets}.{unfinished}"),
            None if self.ways.iter().any(|way| way.is_slow) => format!("{gets}, and no trial showed why."),
            None => {
                // A virtual port's speed is made up, and TCP can pass it.
                let most = self.most_wire_bps.filter(|most| slowest.wire_bps <= *most);
                let tried = most.map(|most| format!(", of the {} tried", bps(most))).unwrap_or_default();
                format!("Nothing was found to hold a transfer back: TCP gets {} or more{tried}.", bps(slowest.wire_bps))
            }
        })
    }

    fn details(&self, _: &[TrialResult], is_brief: bool) -> Vec<String> {
        if self.ways.is_empty() {
            return Vec::new();
        }
        let mut lines = table(&HEADINGS, 1, way_rows(self));
        lines.push(String::new());
        lines.extend((1..).zip(&self.causes).flat_map(|(number, cause)| cause_lines(number, cause, is_brief)));
        lines.extend(ruled_out(self));
        let shown = if is_brief { MOST_REMARKS.min(self.remarks.len()) } else { self.remarks.len() };
        lines.extend_from_slice(&self.remarks[..shown]);
        if shown < self.remarks.len() {
            lines.push(format!("--verbose has {}.", counted((self.remarks.len() - shown) as u64, "more remark")));
        }
        lines.extend(untested(self));
        if !is_brief {
            lines.push(String::new());
            lines.extend(trial_lines(&self.trials));
        }
        // A port's or a chain's name comes from the far host.
        lines.iter().map(|line| show::printable(line)).collect()
    }

    fn figures(&self, add: &mut dyn FnMut(&str, Option<String>)) {
        for way in &self.ways {
            add(&format!("TCP gets, {}", way.direction), Some(bps(way.wire_bps)));
            add(&format!("the path carries, {}", way.direction), Some(path_rate(way)));
        }
        let titles: Vec<_> = self.causes.iter().map(title).collect();
        add("causes", Some(if titles.is_empty() { "none shown".into() } else { titles.join("; ") }));
    }

    fn rows(&self) -> Vec<Value> {
        rows(&self.causes)
    }

    fn charts(sources: &[&Source<Self>]) -> Vec<Chart> {
        let mut charts = vec![transfers(sources), ramp(sources)];
        charts.extend(tcp_time::charts(sources, |source, number| {
            let trial = source.summary?.trials.get(number)?;
            Some(source.label(format!("{}, {}", trial.direction, trial.purpose)))
        }));
        charts
    }

    fn opening(&self) -> Markup {
        html! {
            (grid(&HEADINGS, &way_rows(self)))
            ol { @for cause in &self.causes {
                li {
                    p { strong { (title(cause)) } ". " (cause.text) }
                    ul { @for fact in &cause.evidence { li { (fact) } } }
                    p { strong { "Fix: " } (cause.fix) }
                }
            } }
            @for line in ruled_out(self).chain(self.remarks.iter().cloned()).chain(untested(self)) { p { (line) } }
        }
    }
}

fn of_way<'a>(source: &Source<'a, Summary>, direction: Direction) -> impl Iterator<Item = &'a TrialPoint> {
    source.summary.into_iter().flat_map(|summary| &summary.trials).filter(move |trial| trial.direction == direction)
}

/// The transfer, each remedy that was tried, and the path.
fn transfers(sources: &[&Source<Summary>]) -> Chart {
    let mut purposes =
        vec![Purpose::Transfer, Purpose::ClampedMss, Purpose::LargerBuffers, Purpose::MoreStreams, Purpose::Paced];
    let all = || sources.iter().filter_map(|source| source.summary).flat_map(|summary| &summary.trials);
    purposes.retain(|purpose| all().any(|trial| trial.purpose == *purpose));
    let mut series = Vec::new();
    for source in sources {
        for way in source.summary.iter().flat_map(|summary| &summary.ways) {
            let rate = |purpose: &Purpose| {
                of_way(source, way.direction).filter(|trial| trial.purpose == *purpose).last()?.delivered_wire_bps
            };
            let rates = purposes.iter().map(rate).chain([Some(way.carried_wire_bps)]);
            let bars = rates.enumerate().filter_map(|(place, rate)| Some(Point::at(place as f64, rate?)));
            series.push(Series::new(source.label(way.direction), Style::Bars, bars));
        }
    }
    let names = purposes.iter().map(Purpose::to_string).chain(["the path".into()]).collect();
    let y = Axis::from_zero("Rate on the wire", Unit::Bps);
    Chart::new("The transfer, its remedies and the path", Axis::of_names("Trial", names), y, series)
        .saying("TCP's rates are of each trial's second half. The path's is the most that it was seen to carry.")
}

fn ramp(sources: &[&Source<Summary>]) -> Chart {
    let is_udp = |trial: &&TrialPoint| {
        matches!(trial.purpose, Purpose::Capacity | Purpose::Loss | Purpose::LossOnOnePort | Purpose::LossAtLowRate)
    };
    let point = |trial: &TrialPoint| {
        let note = Some(trial.purpose.to_string());
        Some(Point { note, ..Point::at(trial.offered_wire_bps?, trial.delivered_wire_bps?) })
    };
    let mut series = Vec::new();
    for source in sources {
        let has_ramp = |direction: &Direction| of_way(source, *direction).any(|it| it.purpose == Purpose::Capacity);
        for direction in [Direction::Forward, Direction::Reverse].into_iter().filter(has_ramp) {
            let points = of_way(source, direction).filter(is_udp).filter_map(point);
            series.push(Series::new(source.label(direction), Style::Curve, points));
        }
    }
    let scale = Scale::to_suit(series.iter().flat_map(|series| &series.points).map(|point| point.x), Scale::FromZero);
    let y = Axis::from_zero("Delivered", Unit::Bps);
    Chart::new("UDP delivered against offered", Axis::new("Offered", Unit::Bps, scale), y, series).fitted()
}
