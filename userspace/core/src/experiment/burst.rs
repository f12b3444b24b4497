//! The bottleneck's rate and buffer, from the longest burst that loses nothing (RFC 9004).
//!
//! A burst that overflows delivers the buffer plus what drained while it was being sent. Two such bursts of different
//! lengths give the rate, and with it the buffer.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Common, Experiment, LimitedBy, Step, harmed_on_path, median};
use crate::findings::{Reason, Result};
use crate::results::result::TrialResult;
use crate::time::{MILLISECOND, SECOND};
use crate::trial::{FlowSpec, Limit, Pattern};
use crate::units::{LONGEST_DURATION_NS, Rate};

/// Lengths are narrowed down to this share.
const RESOLUTION: f64 = 0.02;
/// A loss counts once it has been repeated, so that a stray one doesn't end the search.
const TRIES: usize = 2;
const RATE_TRIES: usize = 3;
/// Bursts no faster than this against the bottleneck don't fill its buffer in a measurable way.
const CLEAR_MARGIN: f64 = 0.95;
/// For a sender with no set rate, whose bursts must have some limit.
const UNPACED_GAP_NS: f64 = 2000.0;

struct Sent {
    packets: u64,
    sending_ns: f64,
    received: u64,
    receiving_ns: f64,
    lost_on_path: bool,
    /// The host that dropped packets, if one did.
    host: Option<LimitedBy>,
}

impl Sent {
    fn is_lossy(&self) -> bool {
        self.lost_on_path || self.host.is_some()
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Summary {
    pub payload_bytes: u32,
    pub bottleneck_wire_bps: Option<f64>,
    /// Of Ethernet frames.
    pub buffer_bytes: Option<u64>,
    /// The time that the full buffer takes to drain.
    pub buffer_ns: Option<f64>,
    pub longest_lossless_packets: Option<u64>,
    /// The rate within the bursts, as sent.
    pub burst_wire_bps: Option<f64>,
    pub limited_by: Option<LimitedBy>,
    /// Why figures are missing, if they are.
    pub reason: Option<String>,
    /// A stable name for `reason`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason_code: Option<String>,
}

pub struct Burst {
    common: Common,
    payload_bytes: u32,
    gap_ns: f64,
    most_packets: u64,
    bursts: Vec<Sent>,
}

impl Burst {
    /// `limit` is that of the longest burst.
    pub fn new(common: Common, payload_bytes: u32, rate: Rate, limit: Limit) -> Result<Self> {
        let gap_ns = common.path.gap_ns(rate, payload_bytes)?.unwrap_or(0.0);
        let most_packets = match limit {
            Limit::Count(count) => count,
            Limit::TimeNs(ns) => (ns as f64 / if gap_ns > 0.0 { gap_ns } else { UNPACED_GAP_NS }) as u64,
        };
        let burst = Self { common, payload_bytes, gap_ns, most_packets: most_packets.max(2), bursts: Vec::new() };
        burst.flow(burst.most_packets).validate().map(|()| burst)
    }

    fn flow(&self, packets: u64) -> FlowSpec {
        let period_ns = (self.gap_ns.max(1.0) * packets as f64).min(LONGEST_DURATION_NS as f64);
        self.common.flow(
            self.payload_bytes,
            Pattern::Burst { gap_ns: self.gap_ns, packets, period_ns },
            Limit::Count(packets),
        )
    }

    fn of_length(&self, packets: u64) -> impl Iterator<Item = &Sent> {
        self.bursts.iter().filter(move |burst| burst.packets == packets)
    }

    /// The longest lossless burst below the shortest that lost packets every time, and that one.
    fn bracket(&self) -> (u64, Option<u64>) {
        let always_loses =
            |packets: &u64| self.of_length(*packets).count() >= TRIES && self.of_length(*packets).all(Sent::is_lossy);
        let high = self.bursts.iter().map(|burst| burst.packets).filter(always_loses).min();
        let lossless =
            self.bursts.iter().filter(|burst| !burst.is_lossy() && high.is_none_or(|high| burst.packets < high));
        (lossless.map(|burst| burst.packets).max().unwrap_or(0), high)
    }

    /// Two lengths that overflow by far, for the rate.
    fn long_lengths(&self, high: u64) -> [u64; 2] {
        let longest = (32 * high).max(1000).min(self.most_packets.max(2 * high));
        [(longest / 16).max(high), longest]
    }

    fn next_length(&self) -> Option<u64> {
        let (low, high) = self.bracket();
        let unconfirmed = self
            .bursts
            .last()
            .filter(|last| last.is_lossy() && last.packets > low && high.is_none_or(|high| last.packets < high));
        match (unconfirmed, high) {
            (Some(last), _) => Some(last.packets),
            (None, None) => (low < self.most_packets).then(|| (2 * low).clamp(2, self.most_packets)),
            (None, Some(high)) if high - low > 1.max((high as f64 * RESOLUTION) as u64) => Some(low.midpoint(high)),
            (None, Some(high)) => {
                self.long_lengths(high).into_iter().find(|packets| self.of_length(*packets).count() < RATE_TRIES)
            }
        }
    }

    /// Packets a nanosecond. The difference between two lengths cancels a shaper's allowance at the start.
    fn drain_rate(&self, high: u64) -> Option<f64> {
        // Other traffic and a busy host only slow a burst down, so each length is represented by its fastest.
        let pace = |burst: &&Sent| burst.receiving_ns / burst.received as f64;
        let fastest = |packets| {
            self.of_length(packets).filter(|burst| burst.host.is_none()).min_by(|a, b| pace(a).total_cmp(&pace(b)))
        };
        let [shorter, longer] = self.long_lengths(high).map(fastest);
        let rate = |(a, b): (&Sent, &Sent)| (b.received as f64 - a.received as f64) / (b.receiving_ns - a.receiving_ns);
        shorter.zip(longer).map(rate).filter(|rate| rate.is_finite() && *rate > 0.0)
    }

    fn conclude(&self, summary: &mut Summary) -> std::result::Result<(), Reason> {
        let (low, high) = self.bracket();
        let encapsulation = self.common.path.encapsulation;
        let bps = |per_ns: f64| per_ns * 1e9 * encapsulation.wire_bits(self.payload_bytes);
        let rates = self.bursts.iter().filter(|burst| burst.sending_ns > 0.0 && burst.packets >= low);
        let sent_rate = median(rates.map(|burst| (burst.packets - 1) as f64 / burst.sending_ns));
        (summary.longest_lossless_packets, summary.burst_wire_bps) = ((low > 0).then_some(low), sent_rate.map(bps));
        if self.next_length().is_some() {
            return Err(Reason::ExperimentCutShort {});
        }
        let Some(high) = high else {
            let kept_up = sent_rate.is_some_and(|rate| rate * self.gap_ns > CLEAR_MARGIN);
            summary.limited_by = Some(if kept_up { LimitedBy::Request } else { LimitedBy::Sender });
            return Err(Reason::NoBurstLost {});
        };
        if let Some(host) = self.of_length(high).find_map(|burst| burst.host) {
            summary.limited_by = Some(host);
            return Err(Reason::HostDroppedFirst { host: host.to_string() });
        }
        summary.limited_by = Some(LimitedBy::Path);

        let unlike = || Reason::LossUnlikeBuffer {};
        let rate = self.drain_rate(high).ok_or(Reason::HostsDroppedLongBursts {})?;
        let sent_rate = sent_rate.filter(|sent_rate| rate < CLEAR_MARGIN * sent_rate).ok_or_else(unlike)?;
        let overflowing = self
            .bursts
            .iter()
            .filter(|burst| burst.lost_on_path && burst.host.is_none() && (high..=2 * high).contains(&burst.packets));
        // One packet was on its way out, and in no buffer.
        let held = median(overflowing.map(|burst| burst.received as f64 - rate * burst.sending_ns - 1.0))
            .ok_or_else(unlike)?
            .max(0.0);
        let by_rfc_9004 = low as f64 * (1.0 - rate / sent_rate);
        let all_overflow = self.bursts.iter().all(|burst| burst.is_lossy() || burst.packets < 2 * high);
        if (held - by_rfc_9004).abs() > 0.3 * by_rfc_9004 + 3.0 || !all_overflow {
            return Err(unlike());
        }
        summary.bottleneck_wire_bps = Some(bps(rate));
        summary.buffer_bytes = Some((held * f64::from(encapsulation.frame_bytes(self.payload_bytes))) as u64);
        summary.buffer_ns = Some(held / rate);
        Ok(())
    }
}

impl Experiment for Burst {
    type Summary = Summary;

    fn next(&mut self) -> Option<Step> {
        self.next_length().map(|packets| Step::Udp(self.flow(packets)))
    }

    fn absorb(&mut self, trial: &TrialResult) {
        let Some(flow) = trial.flows.first() else { return };
        let lost = flow.lost;
        // A sender that is merely slower than asked still fills the buffer, at the rate that was measured.
        let host =
            [(lost.sender, LimitedBy::Sender), (lost.receiver + lost.nic + lost.unattributed, LimitedBy::Receiver)];
        self.bursts.push(Sent {
            packets: flow.sender.packets,
            sending_ns: flow.sender.span_ns.unwrap_or(0) as f64,
            received: flow.receiver.packets,
            receiving_ns: flow.receiver.span_ns.unwrap_or(0) as f64,
            lost_on_path: harmed_on_path(flow) > 0,
            host: host.into_iter().find(|(packets, _)| *packets > 0).map(|(_, host)| host),
        });
    }

    fn time_left_ns(&self) -> i64 {
        let trials_left =
            if self.next_length().is_some() { 24_i64.saturating_sub(self.bursts.len() as i64).max(2) } else { 0 };
        trials_left * self.common.whole_ns(self.common.settings.wait_ns.unwrap_or(SECOND) / 2 + 10 * MILLISECOND)
    }

    fn summary(&self) -> Summary {
        let mut summary = Summary { payload_bytes: self.payload_bytes, ..Summary::default() };
        if let Err(reason) = self.conclude(&mut summary) {
            summary.reason = Some(reason.to_string());
            summary.reason_code = Some(reason.code().into());
        }
        summary
    }
}
