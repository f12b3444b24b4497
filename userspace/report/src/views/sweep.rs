//! What `sweep` found. Its plots are made from the trials, so that a cut file has them too.

use std::collections::{BTreeMap, BTreeSet};

use maud::Markup;
use serde_json::Value;
use wirepace_core::experiment::sweep::{self, Summary};
use wirepace_core::results::result::{FlowResult, TrialResult, Usage};
use wirepace_core::results::verdict::Verdict;
use wirepace_core::show::{self, bps, counted, percent};

use super::vary;
use super::view::{View, rows};
use crate::plots::chart::{Axis, Chart, Point, Scale, Series, Style, Unit, extremes};
use crate::plots::source::{NOT_VALID, Source, distinct, of_trial};
use crate::text::flow::ns;
use crate::text::table::{columns, or_dash};

const THEORY_STEPS: usize = 80;

type Trial<'a> = (&'a TrialResult, &'a FlowResult);
type Cell<'a> = &'a dyn Fn(&sweep::Point) -> String;
type Figure = fn(&FlowResult) -> Option<f64>;

impl View for Summary {
    fn answer(&self) -> Option<String> {
        if let Some(found) = &self.varied {
            return Some(vary::answer(found));
        }
        // A policer's bucket can carry a whole point, so no rate counts above one that its size settled at.
        let settled = |bytes| {
            let alike = self.points.iter().filter(|point| point.payload_bytes == bytes);
            alike.filter_map(|point| point.sustained_wire_bps).reduce(f64::max)
        };
        let sizes: BTreeSet<_> = self.points.iter().map(|point| point.payload_bytes).collect();
        let ceilings: BTreeMap<_, _> = sizes.into_iter().filter_map(|bytes| Some((bytes, settled(bytes)?))).collect();
        let rates = self.points.iter().filter_map(|point| {
            let ceiling = ceilings.get(&point.payload_bytes).copied().unwrap_or(f64::INFINITY);
            Some((point.received_wire_bps?.min(ceiling), point))
        });
        let (rate, point) = rates.max_by(|a, b| a.0.total_cmp(&b.0))?;
        let lossy = self.points.iter().filter(|point| point.loss_ratio.is_some_and(|share| share > 0.0)).count();
        let background = self.points.iter().find_map(|point| point.background_loss_ratio);
        let pace = point.spacing_ns.map_or("flat out".into(), |gap| format!("every {}", show::ns(gap)));
        let verdict = if point.verdict == Verdict::Valid { String::new() } else { format!(" ({})", point.verdict) };
        Some(format!(
            "The highest rate {} was {}, with {}-byte payloads {pace}{verdict}; {lossy} of {} lost packets{}.",
            if ceilings.is_empty() { "received" } else { "sustained" },
            bps(rate),
            point.payload_bytes,
            counted(self.points.len() as u64, "point"),
            background.map(|share| format!(", and the path loses {} at any rate", percent(share))).unwrap_or_default()
        ))
    }

    fn details(&self, _: &[TrialResult], _: bool) -> Vec<String> {
        let setting = self.varied.as_ref().map(|found| found.setting.name());
        let mut lines = columns(
            &self.points,
            0,
            &[
                (
                    setting.unwrap_or_default(),
                    (&|point: &sweep::Point| point.value.clone().unwrap_or_default()) as Cell<'_>,
                ),
                ("payload", &|point| point.payload_bytes.to_string()),
                ("spacing", &|point| point.spacing_ns.map_or("max".into(), show::ns)),
                ("sent", &|point| or_dash(point.sent_wire_bps, bps)),
                ("received", &|point| or_dash(point.received_wire_bps, bps)),
                ("lost", &|point| or_dash(point.loss_ratio, percent)),
                ("reordered", &|point| or_dash(point.reorder_ratio, percent)),
                ("delay", &|point| or_dash(point.delay_p50_ns, ns)),
                ("tx CPU", &|point| load(&point.sender)),
                ("rx CPU", &|point| load(&point.receiver)),
                ("pkt/irq", &|point| or_dash(point.receiver.packets_per_interrupt, |packets| format!("{packets:.1}"))),
                ("verdict", &|point| point.verdict.to_string()),
            ][usize::from(setting.is_none())..],
        );
        lines.extend([
            String::new(),
            "Delay is the one-way median. CPU is each whole host's user/system/softirq, in percent of one core.".into(),
        ]);
        if let Some(found) = &self.varied {
            return [lines, vary::details(found)].concat();
        }
        for size in self.points.chunk_by(|a, b| a.payload_bytes == b.payload_bytes) {
            let bytes = size[0].payload_bytes;
            lines.extend(size.iter().find_map(|point| point.background_loss_ratio).map(|share| {
                format!(
                    "{bytes}-byte payloads lose {} at any rate. That is background loss, and no limit.",
                    percent(share)
                )
            }));
            let sustained = size.iter().filter_map(|point| point.sustained_wire_bps).reduce(f64::max);
            lines.extend(sustained.map(|rate| {
                format!("{bytes}-byte payloads settled at {}. Only a policer's bucket let more through.", bps(rate))
            }));
        }
        lines
    }

    fn figures(&self, add: &mut dyn FnMut(&str, Option<String>)) {
        if let Some(found) = &self.varied {
            for value in &found.values {
                let at = format!("{}={}", found.setting, value.value);
                add(&format!("{at}: mean received rate"), value.received_wire_bps.map(|rate| bps(rate.mean)));
            }
            return;
        }
        for point in &self.points {
            let at = format!("{} B, {}", point.payload_bytes, point.spacing_ns.map_or("flat out".into(), show::ns));
            add(&format!("{at}: received rate"), point.received_wire_bps.map(bps));
            add(&format!("{at}: loss ratio"), point.loss_ratio.map(percent));
        }
    }

    fn opening(&self) -> Markup {
        self.varied.as_ref().map(vary::opening).unwrap_or_default()
    }

    fn rows(&self) -> Vec<Value> {
        rows(&self.points)
    }

    fn charts(sources: &[&Source<Self>]) -> Vec<Chart> {
        let by_spacing = curves(sources, false);
        let is_by_size = by_spacing.len() > curves(sources, true).len()
            && by_spacing.iter().all(|(_, trials)| has_one_spacing(trials));
        let (curves, across, x, against): (_, Figure, _, _) = if is_by_size {
            (curves(sources, true), payload_bytes, Axis::from_zero("UDP payload", Unit::Bytes), "size")
        } else {
            let spacings: Vec<_> =
                by_spacing.iter().flat_map(|(_, trials)| trials).filter_map(|(_, flow)| spacing_ns(flow)).collect();
            (by_spacing, spacing_ns, spacing_axis(&spacings), "spacing")
        };
        let chart = |what: &str, y: Axis, figure: Figure| {
            let point = |(trial, flow): &Trial| Some(of_trial(trial, across(flow)?, figure(flow)?));
            let series = curves
                .iter()
                .map(|(name, trials)| Series::new(name, Style::Curve, mean_at_each_x(trials.iter().filter_map(point))));
            let chart = Chart::new(format!("{what} against {against}"), x.clone(), y, series).hollow_means(NOT_VALID);
            let has_repeats = chart.series.iter().flat_map(|series| &series.points).any(|point| point.range.is_some());
            chart.saying_any(has_repeats.then(|| "A marker is the mean of its repeats, and its bar spans them.".into()))
        };
        let share = |label| Axis::from_zero(label, Unit::Share);

        let mut rate =
            chart("Wire rate", Axis::from_zero("Received wire rate", Unit::Bps), |flow| flow.receiver.wire_bps);
        if !is_by_size {
            rate.series.extend(curves.iter().filter_map(|(name, trials)| theory(name, trials, x.scale)));
            let sentence = "Sizes are of the UDP payload. Theory is a packet's bits on the wire over its spacing, up to \
            the speed of a real port.";
            rate = rate.saying(sentence);
        }
        let cpu = "CPU is the whole host's user, system and softirq time, with spinning; 100% is one core.";
        vec![
            rate,
            chart("Loss", share("Packets lost"), |flow| flow.loss_ratio),
            chart("Sender's CPU", share("CPU"), |flow| busy(&flow.sender.usage)).saying(cpu),
            chart("Receiver's CPU", share("CPU"), |flow| busy(&flow.receiver.usage)).saying(cpu),
            chart("Delay", Axis::new("Median one-way delay", Unit::Ns, Scale::Linear), |flow| {
                Some(flow.delay_ns?.stats.p50 as f64)
            })
            .fitted(),
        ]
    }
}

fn load(usage: &Usage) -> String {
    let shares = usage.host_user_percent.zip(usage.host_system_percent).zip(usage.host_softirq_percent);
    or_dash(shares, |((user, system), softirq)| format!("{user:.0}/{system:.0}/{softirq:.0}"))
}

/// Flat out is a spacing of zero.
fn spacing_ns(flow: &FlowResult) -> Option<f64> {
    flow.pattern.map(|pattern| pattern.mean_gap_ns().unwrap_or(0.0))
}

fn payload_bytes(flow: &FlowResult) -> Option<f64> {
    flow.payload_bytes.map(f64::from)
}

fn busy(usage: &Usage) -> Option<f64> {
    Some((usage.host_user_percent? + usage.host_system_percent? + usage.host_softirq_percent?) / 100.0)
}

fn has_one_spacing(trials: &[Trial]) -> bool {
    trials.windows(2).all(|pair| spacing_ns(pair[0].1) == spacing_ns(pair[1].1))
}

fn mean_at_each_x(points: impl Iterator<Item = Point>) -> Vec<Point> {
    let mut points: Vec<_> = points.collect();
    points.sort_by(|a, b| a.x.total_cmp(&b.x));
    let mean = |repeats: &[Point]| Point {
        y: repeats.iter().map(|point| point.y).sum::<f64>() / repeats.len() as f64,
        range: (repeats.len() > 1).then(|| extremes(repeats.iter().map(|point| point.y))),
        ..repeats.iter().find(|point| point.hollow).unwrap_or(&repeats[0]).clone()
    };
    points.chunk_by(|a, b| a.x == b.x).map(mean).collect()
}

/// One curve for each size, or one for all of a run's sizes. Each value of a setting has curves of its own.
fn curves<'a>(sources: &[&'a Source<Summary>], is_by_size: bool) -> Vec<(String, Vec<Trial<'a>>)> {
    let mut curves = Vec::new();
    for source in sources {
        let name = |(trial, flow): &Trial| {
            let size = flow.payload_bytes.filter(|_| !is_by_size).map(|bytes| format!("{bytes} B"));
            let settings = trial.settings.iter().map(|(setting, value)| format!("{setting}={value}"));
            let parts: Vec<_> = size.into_iter().chain(settings).collect();
            if parts.is_empty() { flow.name.clone() } else { parts.join(", ") }
        };
        for wanted in distinct(source.trials().map(|trial| name(&trial))) {
            curves.push((source.label(&wanted), source.trials().filter(|trial| name(trial) == wanted).collect()));
        }
    }
    curves
}

fn spacing_axis(spacings: &[f64]) -> Axis {
    let (least, most) = extremes(spacings.iter().copied().filter(|spacing| *spacing > 0.0));
    let has_flat_out = spacings.contains(&0.0);
    let scale = match (most > 25.0 * least, has_flat_out) {
        (true, true) => Scale::Symlog { knee: 10_f64.powf(least.log10().floor()) },
        (true, false) => Scale::Log,
        (false, _) => Scale::FromZero,
    };
    let label = if has_flat_out { "Spacing of packets, where 0 is flat out" } else { "Spacing of packets" };
    Axis::new(label, Unit::Ns, scale)
}

/// A packet's bits on the wire over its spacing, up to the speed of the slower port.
fn theory(name: &str, trials: &[Trial], scale: Scale) -> Option<Series> {
    let bits = trials.iter().find_map(|(_, flow)| Some(flow.sender.requested_wire_bps? * spacing_ns(flow)? / 1e9))?;
    let hosts = trials.iter().flat_map(|(trial, _)| [&trial.hosts.near, &trial.hosts.far]).flatten();
    let line_bps = hosts.filter_map(|host| host.facts.nic.line_bps()).fold(f64::INFINITY, f64::min);
    let (least, most) = extremes(trials.iter().filter_map(|(_, flow)| spacing_ns(flow)));
    let points =
        scale.steps(least, most, THEORY_STEPS).map(|gap_ns| Point::at(gap_ns, (bits * 1e9 / gap_ns).min(line_bps)));
    Some(Series::new("theory", Style::Theory, points.filter(|point| point.y.is_finite())).in_group(name))
}
