//! What a soak's TCP flows delivered.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::results::tcp_stream::TcpInterval;
use crate::show;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TcpFlowSummary {
    pub name: String,
    /// The time for which it ran. Its rates are over this.
    pub measured_ns: i64,
    /// The bytes that the receiver read.
    pub bytes: u64,
    pub goodput_bps: Option<f64>,
    /// That of its worst interval.
    pub least_goodput_bps: Option<f64>,
    pub retransmits: Option<u64>,
    /// The greatest of the smoothed round trips at the intervals' ends.
    pub greatest_rtt_ns: Option<i64>,
}

impl TcpFlowSummary {
    /// `usual_ns` is the plan's interval. A much shorter one, which ends a run, may hold no whole segment.
    pub(super) fn add(&mut self, interval: &TcpInterval, usual_ns: i64) {
        let length_ns = interval.end_ns.saturating_sub(interval.start_ns).max(0);
        self.measured_ns = self.measured_ns.saturating_add(length_ns);
        self.bytes = self.bytes.saturating_add(interval.bytes);
        self.goodput_bps = (self.measured_ns > 0).then(|| self.bytes as f64 * 8e9 / self.measured_ns as f64);
        let whole_bps = interval.goodput_bps.filter(|_| length_ns >= usual_ns / 2);
        self.least_goodput_bps = self.least_goodput_bps.into_iter().chain(whole_bps).reduce(f64::min);
        self.retransmits = self.retransmits.into_iter().chain(interval.retransmits).reduce(u64::saturating_add);
        self.greatest_rtt_ns = self.greatest_rtt_ns.max(interval.rtt_ns);
    }
}

/// For the soak's answer. `None` if it has no TCP flows.
pub(super) fn phrase(flows: &[TcpFlowSummary]) -> Option<String> {
    let slowest =
        flows.iter().min_by(|a, b| a.goodput_bps.unwrap_or(-1.0).total_cmp(&b.goodput_bps.unwrap_or(-1.0)))?;
    let which = if flows.len() > 1 { "the slowest TCP flow" } else { "the TCP flow" };
    Some(match slowest.goodput_bps {
        Some(bps) => {
            let (rate, time) = (show::bps(bps), show::ns(slowest.measured_ns as f64));
            format!("{which}, {}, delivered {rate} for {time}", slowest.name)
        }
        None => format!("the TCP flow {} never ran", slowest.name),
    })
}
