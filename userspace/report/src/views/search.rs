//! What `search` found, beside the line rate.

use serde_json::Value;
use wirepace_core::experiment::LimitedBy;
use wirepace_core::experiment::search::{Found, Summary};
use wirepace_core::results::result::TrialResult;
use wirepace_core::show::{bps, count, counted, percent};

use super::view::{View, rows};
use crate::plots::chart::{Axis, Chart, Point, Series, Style, Unit, ceiling};
use crate::plots::source::{NOT_VALID, Source, distinct, of_trial};
use crate::text::progress::Progress;
use crate::text::table::{or_dash, table};

impl View for Summary {
    fn progress() -> Option<Progress> {
        Some(Progress { show_setup: true, show_trials: true })
    }

    fn answer(&self) -> Option<String> {
        self.results.iter().max_by_key(|found| found.frame_bytes).map(search_sentence)
    }

    fn details(&self, _: &[TrialResult], _: bool) -> Vec<String> {
        let has_background = self.results.iter().any(|found| found.background_loss_ratio.is_some());
        let row = |found: &Found| {
            let share_of_line = found.lossless_wire_bps.zip(self.line_bps).map(|(rate, line)| 100.0 * rate / line);
            let mut row = vec![
                found.mix.map_or(found.frame_bytes.to_string(), |_| "mix".into()),
                found.mix.map_or(found.payload_bytes.to_string(), |_| "-".into()),
                or_dash(found.lossless_wire_bps, bps),
                or_dash(found.lossless_pps, |pps| count(pps as u64)),
                or_dash(share_of_line, |share| format!("{share:.1}%")),
                found.limited_by.to_string(),
            ];
            if has_background {
                row.extend([or_dash(found.background_loss_ratio, percent), or_dash(found.capacity_wire_bps, bps)]);
            }
            row.extend(
                found.with_loss.iter().flat_map(|lossy| [or_dash(lossy.wire_bps, bps), lossy.limited_by.to_string()]),
            );
            row
        };
        let lossy = self.results.iter().find_map(|found| found.with_loss);
        let lossy = lossy.map(|lossy| format!("with {} loss", percent(lossy.loss_ratio)));
        let mut headings = vec!["frame", "payload", "no loss", "frames/s", "of line rate", "limited by"];
        if has_background {
            headings.extend(["background loss", "capacity"]);
        }
        headings.extend(lossy.iter().flat_map(|heading| [heading, "limited by"]));
        let mut lines = table(&headings, 0, self.results.iter().map(row));
        lines.push(String::new());
        for found in &self.results {
            lines.extend((self.results.len() > 1).then(|| search_sentence(found)));
            lines.extend(search_details(found));
        }
        lines.extend(super::rfc2544::lines(self));
        lines
    }

    fn figures(&self, add: &mut dyn FnMut(&str, Option<String>)) {
        for found in &self.results {
            add(&format!("{} B frames: rate without loss", found.frame_bytes), found.lossless_wire_bps.map(bps));
            add(&format!("{} B frames: background loss", found.frame_bytes), found.background_loss_ratio.map(percent));
            let capacity = found.background_loss_ratio.and(found.capacity_wire_bps);
            add(&format!("{} B frames: capacity", found.frame_bytes), capacity.map(bps));
            add(&format!("{} B frames: limited by", found.frame_bytes), Some(found.limited_by.to_string()));
        }
    }

    fn rows(&self) -> Vec<Value> {
        rows(&self.results)
    }

    fn charts(sources: &[&Source<Self>]) -> Vec<Chart> {
        let (mut rates, mut trials, mut losses) = (Vec::new(), Vec::new(), Vec::new());
        for source in sources {
            for bytes in distinct(source.trials().filter_map(|(_, flow)| flow.frame_bytes)) {
                let points = source.trials().filter(|(_, flow)| flow.frame_bytes == Some(bytes));
                let points =
                    points.filter_map(|(trial, flow)| Some(of_trial(trial, flow.sender.wire_bps?, flow.loss_ratio?)));
                trials.push(Series::new(source.label(format!("{bytes} B frames")), Style::Markers, points));
            }
            let Some(summary) = source.summary else { continue };
            for size in &summary.rfc2544 {
                let points =
                    size.frame_loss.iter().filter_map(|point| Some(Point::at(point.share_of_top, point.loss_ratio?)));
                losses.push(Series::new(source.label(format!("{} B frames", size.frame_bytes)), Style::Curve, points));
            }
            let point = |bytes: u32, rate: Option<f64>, limit: LimitedBy| {
                let note = Some(format!("limit: {limit}"));
                Some(Point { note, hollow: limit != LimitedBy::Path, ..Point::at(bytes.into(), rate?) })
            };
            let found = || summary.results.iter();
            let lossless =
                found().filter_map(|found| point(found.frame_bytes, found.lossless_wire_bps, found.limited_by));
            let with_background = found().filter(|found| found.background_loss_ratio.is_some());
            let with_only_background = with_background
                .filter_map(|found| point(found.frame_bytes, found.capacity_wire_bps, found.capacity_limited_by?));
            let lossy = found()
                .filter_map(|found| point(found.frame_bytes, found.with_loss?.wire_bps, found.with_loss?.limited_by));
            let line = found().filter_map(|found| Some(Point::at(found.frame_bytes.into(), summary.line_bps?)));
            let mut line =
                ceiling(source.label(format!("line rate, {}", or_dash(summary.line_bps, bps))), line.collect());
            // A port far faster than the path would flatten what was found.
            if found().all(|found| capacity(found).map(|(rate, _)| 4.0 * rate) < summary.line_bps) {
                line.style = Style::Theory;
            }
            rates.extend([
                Series::new(source.label("no loss"), Style::Curve, lossless),
                Series::new(source.label("with only background loss"), Style::Curve, with_only_background),
                Series::new(source.label("with the loss allowed"), Style::Curve, lossy),
                line,
            ]);
        }
        let rate = |label| Axis::from_zero(label, Unit::Bps);
        let share = |label| Axis::from_zero(label, Unit::Share);
        let size = Axis::from_zero("Ethernet frame", Unit::Bytes);
        vec![
            Chart::new("Highest rate without loss", size, rate("Wire rate"), rates)
                .hollow_means("a lower bound: a host, or the top of the search, was the limit"),
            Chart::new("Frame loss rate", share("Offered rate, of the top"), share("Frames lost"), losses),
            Chart::new("The search's trials", rate("Sent wire rate"), share("Packets lost"), trials)
                .hollow_means(NOT_VALID),
        ]
    }
}

/// The rate that the path carries, with what kept the search from going higher. Early files of format 1 have no capacity.
fn capacity(found: &Found) -> Option<(f64, LimitedBy)> {
    let rate = found.capacity_wire_bps.or(found.lossless_wire_bps)?;
    Some((rate, found.capacity_limited_by.unwrap_or(found.limited_by)))
}

/// The answer for one size.
fn search_sentence(found: &Found) -> String {
    let size = found.mix.map_or_else(|| format!("{}-byte frames", found.frame_bytes), |mix| format!("the mix {mix}"));
    let (lead, condition) = match found.background_loss_ratio {
        Some(share) => (format!("The path loses {} at any rate, and", percent(share)), "with no more loss than that"),
        None => ("The path".into(), "without loss"),
    };
    match (capacity(found).map(|(rate, limit)| (bps(rate), limit)), found.limited_by) {
        (None, LimitedBy::RandomLoss) => format!("{lead} no capacity for {size} was found."),
        (None, LimitedBy::Unknown) => format!(
            "No rate of {size} passed, down to a thousandth of the top; the loss may be the path's or a host's."
        ),
        (None, limit) => {
            format!("No rate of {size} passed, down to a thousandth of the top; the {limit} was the limit.")
        }
        (Some((rate, LimitedBy::Path | LimitedBy::RandomLoss)), _) => {
            format!("{lead} carries {rate} of {size} {condition}.")
        }
        (Some((rate, LimitedBy::Request)), _) => {
            format!("{lead} carries at least {rate} of {size} {condition}, which was the top of the search.")
        }
        (Some((rate, LimitedBy::Unknown)), _) => format!(
            "{lead} carries at least {rate} of {size} {condition}; the loss above that may be the path's or a host's."
        ),
        (Some((rate, host)), _) => {
            format!("{lead} carries at least {rate} of {size} {condition}; the {host} can test no higher.")
        }
    }
}

fn search_details(found: &Found) -> impl Iterator<Item = String> {
    let background = found.background_loss_interval.map(|[low, high]| {
        format!("The background loss is between {} and {}, with 95% confidence.", percent(low), percent(high))
    });
    let bound = found.lossless_packets.zip(found.loss_ratio_below).map(|(packets, bound)| {
        format!("No loss in {} packets puts the loss ratio below {bound:.1e}, with 95% confidence, if a burst counts as one loss.", count(packets))
    });
    let strays = (found.stray_losses > 0).then(|| {
        format!(
            "Other trials at this rate or below lost {}. That did not repeat, so it is no limit of rate.",
            counted(found.stray_losses, "packet")
        )
    });
    let unsustained = found.unsustained_wire_bps.map(|rate| {
        format!("A trial at {} passed too, but only because a buffer or a policer's bucket took the excess.", bps(rate))
    });
    [background, bound, strays, unsustained].into_iter().flatten().map(|line| format!("  {line}"))
}
