//! One burst, and what it alone shows of the bottleneck.

use crate::experiment::loss::LossCount;
use crate::experiment::trend::Trend;
use crate::experiment::{LimitedBy, harmed_on_path};
use crate::results::result::FlowResult;

/// Fewer loss periods than this give no rate.
const FEWEST_PERIODS: u64 = 5;

pub struct Sent {
    pub packets: u64,
    pub sending_ns: f64,
    pub received: u64,
    pub receiving_ns: f64,
    pub harmed: u64,
    pub loss: LossCount,
    /// The host that dropped packets, if one did, or `Unknown` if one may have.
    pub host: Option<LimitedBy>,
    /// How far the delay rose above its least.
    pub queueing_ns: f64,
    pub jitter_ns: f64,
    /// Packets a nanosecond that got through once the burst had begun to overflow.
    pub overflow_rate: Option<f64>,
}

impl Sent {
    pub fn new(flow: &FlowResult, trend: Trend, loss: &LossCount) -> Self {
        let lost = flow.lost;
        // A sender that is merely slower than asked still fills the buffer, at the rate that was measured.
        let hosts = [
            (lost.sender, LimitedBy::Sender),
            (lost.receiver + lost.nic, LimitedBy::Receiver),
            (lost.unattributed, LimitedBy::Unknown),
        ];
        let host = hosts.into_iter().find(|(packets, _)| *packets > 0).map(|(_, host)| host);
        let loss = loss.without_outage();
        let sending_ns = flow.sender.span_ns.unwrap_or(0) as f64;
        // From the first loss on, one packet in each mean loss distance is lost.
        let by_loss_distance = flow
            .loss_distance
            .filter(|_| loss.periods >= FEWEST_PERIODS && loss.lost == lost.total)
            .map(|distance| (1.0 - 1.0 / distance.mean) * flow.sender.packets as f64 / sending_ns);
        let overflow_rate = trend.sustained_pps.map(|pps| pps / 1e9).or(by_loss_distance);
        Self {
            packets: flow.sender.packets,
            sending_ns,
            received: flow.receiver.packets,
            receiving_ns: flow.receiver.span_ns.unwrap_or(0) as f64,
            harmed: harmed_on_path(flow),
            loss,
            host,
            queueing_ns: flow.pdv_ns.map_or(0.0, |above_least| above_least.p99 as f64),
            jitter_ns: flow.jitter_rfc3550_ns.unwrap_or(0.0),
            overflow_rate: overflow_rate.filter(|rate| rate.is_finite() && *rate > 0.0 && host.is_none()),
        }
    }

    /// Whether it lost more than any `background` loss explains.
    pub fn is_lossy(&self, background: Option<&LossCount>) -> bool {
        self.host.is_some() || background.map_or(self.harmed > 0, |background| self.loss.exceeds(background))
    }

    /// The packets that a bottleneck of `rate` held. One was on its way out, and in no buffer.
    pub fn held(&self, rate: f64) -> f64 {
        (self.received as f64 - rate * self.sending_ns - 1.0).max(0.0)
    }

    /// How long a token bucket needs to win back what the burst took from it. What a queue held took no tokens.
    pub fn refill_ns(&self) -> Option<f64> {
        self.overflow_rate.map(|rate| self.held(rate) / rate - self.queueing_ns)
    }
}
