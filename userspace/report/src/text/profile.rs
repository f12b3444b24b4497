//! What `profile` found, as text.

use wirepace_core::experiment::bottleneck::Diagnosis;
use wirepace_core::experiment::profile::{Cost, Point, Summary};
use wirepace_core::results::result::TrialResult;
use wirepace_core::show::{self, bps, percent};

use super::experiment::{Describe, slope, with_ends};
use super::table::{indented, or_dash, table};

pub(crate) fn limit(found: &Diagnosis) -> String {
    if found.reached_no_limit() { "not reached".into() } else { found.bottleneck.to_string() }
}

/// The answer, when the main point met no limit.
pub(crate) fn no_limit(point: &Point) -> String {
    let rate = point.wire_bps.map(|rate| format!(" at {}", bps(rate))).unwrap_or_default();
    let background =
        point.background_loss_ratio.map(|share| format!(" The path loses {} at any rate.", percent(share)));
    let background = background.unwrap_or_default();
    format!("No {} limit was reached{rate}, with {}-byte payloads.{background}", point.direction, point.payload_bytes)
}

impl Describe for Summary {
    fn describe(&self, _: &[TrialResult]) -> Vec<String> {
        let row = |point: &Point| {
            let rates =
                [point.ethernet_bps, point.sender_pcie_bps, point.receiver_pcie_bps].map(|rate| or_dash(rate, bps));
            let measured = [
                point.direction.to_string(),
                point.payload_bytes.to_string(),
                or_dash(point.wire_bps, bps),
                or_dash(point.loss_ratio, percent),
            ];
            measured.into_iter().chain(rates).chain([limit(&point.diagnosis)]).collect()
        };
        let headings = ["way", "payload", "received", "lost", "Ethernet", "sender's PCIe", "receiver's PCIe", "limit"];
        let mut lines = table(&headings, 1, &self.points.iter().map(row).collect::<Vec<_>>());
        lines.push(String::new());
        let cost = |cost: &Cost| {
            let is_clear = |ends: Option<[f64; 2]>| ends.is_none_or(|[low, high]| low > 0.0 || high < 0.0);
            let per_packet = match cost.ns_per_packet.filter(|ns| *ns >= 0.0 && is_clear(cost.ns_per_packet_interval)) {
                Some(ns) => with_ends(ns, cost.ns_per_packet_interval, show::ns),
                None => "none found".into(),
            };
            let ends = cost.ns_per_byte_interval;
            let per_byte = slope(cost.ns_per_byte.filter(|_| is_clear(ends)), ends);
            format!(
                "{}, {}: time for each packet {per_packet}; for its bytes {per_byte}.",
                cost.direction, cost.bottleneck
            )
        };
        lines.extend(self.costs.iter().map(cost).chain(self.costs.first().map(|_| String::new())));
        if let Some((found, point)) = self.diagnosis.as_ref().zip(self.points.first()) {
            lines.push(if found.reached_no_limit() {
                no_limit(point)
            } else {
                let Diagnosis { bottleneck, confidence, .. } = found;
                format!(
                    "The {} limit at {} bytes: {bottleneck} ({confidence} confidence)",
                    point.direction, point.payload_bytes
                )
            });
            lines.extend(indented(found.evidence.clone()));
            lines.push(format!("Try: {}", found.suggestion));
        }
        lines
    }
}
