//! What `profile` found, as text.

use wirepace_core::experiment::bottleneck::Diagnosis;
use wirepace_core::experiment::profile::{Cost, Point, Summary};
use wirepace_core::results::result::TrialResult;
use wirepace_core::show::{self, bps, percent};

use super::experiment::Describe;
use super::table::{indented, or_dash, table};

pub(crate) fn limit(found: &Diagnosis) -> String {
    if found.reached_no_limit() { "not reached".into() } else { found.bottleneck.to_string() }
}

/// The answer, when the main point met no limit.
pub(crate) fn no_limit(point: &Point) -> String {
    let rate = point.wire_bps.map(|rate| format!(" at {}", bps(rate))).unwrap_or_default();
    format!("No {} limit was reached{rate}, with {}-byte payloads.", point.direction, point.payload_bytes)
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
            format!(
                "{}: {} takes {} a packet and {:.3} ns a byte.",
                cost.direction,
                cost.bottleneck,
                show::ns(cost.ns_per_packet),
                cost.ns_per_byte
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
