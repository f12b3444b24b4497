//! Rate, loss, CPU and delay against spacing, with a curve for each size.
//!
//! The points come from the trials and not the summary, so that a cut file has them too.

use wirepace_core::results::result::{FlowResult, TrialResult, Usage};

use super::source::{NOT_VALID, Source, distinct, of_trial};
use crate::page::chart::{Axis, Chart, Point, Scale, Series, Style, Unit, extremes};

const THEORY_STEPS: usize = 80;

type Trial<'a> = (&'a TrialResult, &'a FlowResult);
type Figure = fn(&FlowResult) -> Option<f64>;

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

/// One curve for each size, or one for all of a run's sizes if each was tried only once.
fn curves<'a>(sources: &[&'a Source], is_by_size: bool) -> Vec<(String, Vec<Trial<'a>>)> {
    let mut curves = Vec::new();
    for source in sources {
        let name = |flow: &FlowResult| match flow.payload_bytes.filter(|_| !is_by_size) {
            Some(bytes) => format!("{bytes} B"),
            None => flow.name.clone(),
        };
        for wanted in distinct(source.trials().map(|(_, flow)| name(flow))) {
            curves.push((source.label(&wanted), source.trials().filter(|(_, flow)| name(flow) == wanted).collect()));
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
    Axis::new(
        if has_flat_out { "Spacing of packets, where 0 is flat out" } else { "Spacing of packets" },
        Unit::Ns,
        scale,
    )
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

pub fn charts(sources: &[&Source]) -> Vec<Chart> {
    let by_spacing = curves(sources, false);
    let is_by_size = by_spacing.len() > sources.len() && by_spacing.iter().all(|(_, trials)| trials.len() == 1);
    let (curves, across, x, against): (_, Figure, _, _) = if is_by_size {
        (curves(sources, true), payload_bytes, Axis::new("UDP payload", Unit::Bytes, Scale::FromZero), "size")
    } else {
        let spacings: Vec<_> =
            by_spacing.iter().flat_map(|(_, trials)| trials).filter_map(|(_, flow)| spacing_ns(flow)).collect();
        (by_spacing, spacing_ns, spacing_axis(&spacings), "spacing")
    };
    let chart = |what: &str, y: Axis, figure: Figure| {
        let point = |(trial, flow): &Trial| Some(of_trial(trial, across(flow)?, figure(flow)?));
        let series = curves
            .iter()
            .map(|(name, trials)| Series::new(name, Style::Curve, trials.iter().filter_map(point)).sorted());
        Chart::new(format!("{what} against {against}"), x.clone(), y, series).hollow_means(NOT_VALID)
    };
    let share = |label| Axis::new(label, Unit::Share, Scale::FromZero);

    let mut rate =
        chart("Wire rate", Axis::new("Received wire rate", Unit::Bps, Scale::FromZero), |flow| flow.receiver.wire_bps);
    if !is_by_size {
        rate.series.extend(curves.iter().filter_map(|(name, trials)| theory(name, trials, x.scale)));
        let sentence = "Sizes are of the UDP payload. Theory is a packet's bits on the wire over its spacing, up to \
            the speed of a real port.";
        rate = rate.saying(sentence.to_owned());
    }
    let cpu = "CPU is the whole host's user, system and softirq time, with spinning; 100% is one core.";
    vec![
        rate,
        chart("Loss", share("Packets lost"), |flow| flow.loss_ratio),
        chart("Sender's CPU", share("CPU"), |flow| busy(&flow.sender.usage)).saying(cpu.to_owned()),
        chart("Receiver's CPU", share("CPU"), |flow| busy(&flow.receiver.usage)).saying(cpu.to_owned()),
        chart("Delay", Axis::new("Median one-way delay", Unit::Ns, Scale::Linear), |flow| {
            Some(flow.delay_ns?.stats.p50 as f64)
        })
        .fitted(),
    ]
}
