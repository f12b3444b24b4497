//! What `profile` found, beside the ceilings that theory sets.

use serde_json::Value;
use wirepace_core::experiment::bottleneck::{Bottleneck, Diagnosis};
use wirepace_core::experiment::profile::{self, Cost, Summary};
use wirepace_core::results::result::TrialResult;
use wirepace_core::show::{self, bps, percent};

use super::view::{View, rows, slope, with_ends};
use crate::plots::chart::{Axis, Chart, Point, Series, Style, Unit, ceiling};
use crate::plots::source::{Source, distinct};
use crate::text::table::{columns, or_dash};

impl View for Summary {
    fn answer(&self) -> Option<String> {
        let (found, point) = self.diagnosis.as_ref().zip(self.points.first())?;
        if found.reached_no_limit() {
            return Some(format!("{} {}", no_limit(point), found.suggestion));
        }
        let rate =
            point.sustained_wire_bps.or(point.wire_bps).map(|rate| format!(", at {}", bps(rate))).unwrap_or_default();
        Some(format!(
            "The {} limit for {}-byte payloads is “{}”{rate}, with {} confidence.",
            point.direction, point.payload_bytes, found.bottleneck, found.confidence
        ))
    }

    fn details(&self, _: &[TrialResult], _: bool) -> Vec<String> {
        let mut lines = columns(
            &self.points,
            1,
            &[
                ("way", &|point| point.direction.to_string()),
                ("payload", &|point| point.payload_bytes.to_string()),
                ("received", &|point| or_dash(point.wire_bps, bps)),
                ("lost", &|point| or_dash(point.loss_ratio, percent)),
                ("Ethernet", &|point| or_dash(point.ethernet_bps, bps)),
                ("sender's PCIe", &|point| or_dash(point.sender_pcie_bps, bps)),
                ("receiver's PCIe", &|point| or_dash(point.receiver_pcie_bps, bps)),
                ("limit", &|point| limit(&point.diagnosis)),
            ],
        );
        lines.push(String::new());
        let cost = |cost: &Cost| {
            let is_clear = |ends: Option<[f64; 2]>| ends.is_none_or(|[low, high]| low > 0.0 || high < 0.0);
            let per_packet = match cost.ns_per_packet.filter(|ns| *ns >= 0.0 && is_clear(cost.ns_per_packet_interval)) {
                Some(ns) => with_ends(ns, cost.ns_per_packet_interval, show::ns),
                None => "too small to tell from zero".into(),
            };
            let ends = cost.ns_per_byte_interval;
            let per_byte = slope(cost.ns_per_byte.filter(|_| is_clear(ends)), ends);
            format!(
                "{}, {}: time for each packet {per_packet}; for its bytes {per_byte}.",
                cost.direction, cost.bottleneck
            )
        };
        lines.extend(self.costs.iter().map(cost).chain(self.costs.first().map(|_| String::new())));
        if let Some(found) = &self.diagnosis {
            lines.extend(found.evidence.iter().map(|evidence| format!("Evidence: {evidence}")));
            lines.extend((!found.reached_no_limit()).then(|| format!("Try: {}", found.suggestion)));
        }
        lines
    }

    fn figures(&self, add: &mut dyn FnMut(&str, Option<String>)) {
        for point in &self.points {
            let at = format!("{} B, {}", point.payload_bytes, point.direction);
            add(&format!("{at}: received rate"), point.wire_bps.map(bps));
            add(&format!("{at}: limit"), Some(limit(&point.diagnosis)));
        }
    }

    fn rows(&self) -> Vec<Value> {
        rows(&self.points)
    }

    fn charts(sources: &[&Source<Self>]) -> Vec<Chart> {
        let mut series = Vec::new();
        for source in sources {
            let Some(summary) = source.summary else { continue };
            for direction in distinct(summary.points.iter().map(|point| point.direction)) {
                let points = || summary.points.iter().filter(|point| point.direction == direction);
                let of = |figure: fn(&profile::Point) -> Option<f64>| -> Vec<_> {
                    points().filter_map(|point| Some(Point::at(point.frame_bytes?.into(), figure(point)?))).collect()
                };
                let measured = points().filter_map(|point| {
                    let note = Some(format!("limit: {}", point.diagnosis.bottleneck));
                    let is_paths = matches!(point.diagnosis.bottleneck, Bottleneck::Path | Bottleneck::Link);
                    Some(Point {
                        note,
                        hollow: !is_paths && !point.diagnosis.reached_no_limit(),
                        ..Point::at(point.frame_bytes?.into(), point.sustained_wire_bps.or(point.wire_bps)?)
                    })
                });
                let name = source.label(direction);
                series.extend([
                    Series::new(&name, Style::Curve, measured),
                    ceiling(format!("{name}, sender's PCIe"), of(|point| point.sender_pcie_bps)).in_group(&name),
                    ceiling(format!("{name}, receiver's PCIe"), of(|point| point.receiver_pcie_bps)).in_group(&name),
                    ceiling(source.label("Ethernet"), of(|point| point.ethernet_bps)),
                ]);
            }
        }
        let x = Axis::from_zero("Ethernet frame", Unit::Bytes);
        let chart = Chart::new("Measured rate and its ceilings", x, Axis::from_zero("Wire rate", Unit::Bps), series);
        let has_none = chart.series.iter().all(|series| series.style != Style::Guide);
        let none = "Neither host showed a port's speed or a PCIe slot, so no ceiling is drawn.";
        vec![chart.hollow_means("a rate that a host limited, or may have").saying_any(has_none.then(|| none.into()))]
    }
}

fn limit(found: &Diagnosis) -> String {
    if found.reached_no_limit() { "not reached".into() } else { found.bottleneck.to_string() }
}

/// The answer, when the main point met no limit.
fn no_limit(point: &profile::Point) -> String {
    let rate = point.wire_bps.map(|rate| format!(" at {}", bps(rate))).unwrap_or_default();
    let background =
        point.background_loss_ratio.map(|share| format!(" The path loses {} at any rate.", percent(share)));
    let background = background.unwrap_or_default();
    format!("No {} limit was reached{rate}, with {}-byte payloads.{background}", point.direction, point.payload_bytes)
}
