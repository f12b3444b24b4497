//! The samples from a TCP stream's two ends, and what is gathered from them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::results::tcp_stream::{TcpInterval, TimeShares};
use crate::time::MILLISECOND;

/// Goodput is compared over periods of at least this length, since shorter ones show single windows.
const SHORTEST_PERIOD_NS: i64 = 450 * MILLISECOND;
const MOST_PERIODS: usize = 1000;

/// One end's running totals for a stream.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Sample {
    /// The time since the stream's first byte.
    pub elapsed_ns: i64,
    pub bytes: u64,
    /// The stream's own, and the time for which its CPU had nothing at all to do.
    pub cpu_ns: i64,
    pub idle_ns: Option<i64>,
    /// The time for which it was ready to run and another thread had its CPU.
    pub run_queue_ns: Option<i64>,
    /// The least time that other programs, or other guests of the hypervisor, had on its CPU.
    pub others_ns: Option<i64>,
    /// The time in which it did not run at all, for a fifth of a second or more at once.
    pub paused_ns: i64,
    /// The time for which a CPU quota stopped its process, summed over the CPUs.
    pub throttled_ns: Option<i64>,
    /// The size up to which the kernel tunes this end's buffer. `None` if the trial set the buffer.
    pub buffer_limit_bytes: Option<u64>,
    /// Only the sender gives this.
    pub info: Option<Info>,
    pub is_last: bool,
    /// In the last sample, this end's interface, if its link went down during the trial.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub link_went_down: Option<String>,
}

/// From the kernel's `TCP_INFO`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Info {
    pub congestion: String,
    pub segment_bytes: u32,
    /// What each segment has beside its data and TCP's fixed header.
    pub option_bytes: u32,
    pub ip_header_bytes: u32,
    pub cwnd_bytes: u64,
    pub rtt_ns: i64,
    pub min_rtt_ns: i64,
    pub retransmits: u64,
    /// The time with data to send or in flight, which includes the next two.
    pub busy_ns: i64,
    /// Time held back by the receiver's window, and by the sender's buffer.
    pub window_limited_ns: i64,
    pub buffer_limited_ns: i64,
    /// Not from `TCP_INFO`: the rate of a shaper on the sender's own port, and what waits in it now.
    pub shaper_bps: Option<f64>,
    pub shaper_backlog_bytes: u32,
}

/// A stream's latest samples, and what has been gathered from the earlier ones.
#[derive(Clone, Debug, Default)]
pub struct Stream {
    pub(super) sent: Sample,
    pub(super) received: Sample,
    /// The receiver's time and bytes at the end of each period.
    periods: Vec<(i64, u64)>,
    rtt_sum_ns: f64,
    shaper_backlog_sum_bytes: f64,
    rtt_samples: u32,
    pub(super) max_cwnd_bytes: Option<u64>,
}

pub(super) fn goodput(bytes: u64, ns: i64) -> Option<f64> {
    (ns > 0).then(|| bytes as f64 * 8e9 / ns as f64)
}

impl Stream {
    /// Takes the next interval's samples. The sender's may be missing when a trial is cut short.
    pub fn advance(&mut self, trial: usize, stream: String, sent: Option<Sample>, received: Sample) -> TcpInterval {
        let earlier_retransmits = self.sent.info.as_ref().map_or(0, |info| info.retransmits);
        let info = sent.as_ref().and_then(|sent| sent.info.clone());
        if let Some(info) = &info {
            self.rtt_sum_ns += info.rtt_ns as f64;
            self.shaper_backlog_sum_bytes += f64::from(info.shaper_backlog_bytes);
            self.rtt_samples = self.rtt_samples.saturating_add(1);
            self.max_cwnd_bytes = self.max_cwnd_bytes.max(Some(info.cwnd_bytes));
        }
        self.sent = sent.unwrap_or_else(|| self.sent.clone());
        let earlier = std::mem::replace(&mut self.received, received);
        let bytes = self.received.bytes.saturating_sub(earlier.bytes);
        let end_ns = self.received.elapsed_ns;
        let period_ns = end_ns.saturating_sub(self.periods.last().map_or(0, |last| last.0));
        if period_ns >= SHORTEST_PERIOD_NS && self.periods.len() < MOST_PERIODS {
            self.periods.push((end_ns, self.received.bytes));
        }
        TcpInterval {
            utc_ns: None,
            trial,
            stream,
            start_ns: earlier.elapsed_ns,
            end_ns,
            bytes,
            goodput_bps: goodput(bytes, end_ns.saturating_sub(earlier.elapsed_ns)),
            retransmits: info.as_ref().map(|info| info.retransmits.saturating_sub(earlier_retransmits)),
            cwnd_bytes: info.as_ref().map(|info| info.cwnd_bytes),
            rtt_ns: info.map(|info| info.rtt_ns),
        }
    }

    pub(super) fn mean_rtt_ns(&self) -> Option<f64> {
        (self.rtt_samples > 0).then(|| self.rtt_sum_ns / f64::from(self.rtt_samples))
    }

    /// The mean wait in a shaper of this rate on the sender's own port, at the times when the round trip was sampled.
    pub(super) fn mean_shaper_wait_ns(&self, rate_bps: f64) -> f64 {
        self.shaper_backlog_sum_bytes * 8e9 / rate_bps / f64::from(self.rtt_samples.max(1))
    }

    /// The goodput in the second half of the time, when slow start is over and a policer's bucket is empty.
    pub(super) fn settled_bps(&self) -> Option<f64> {
        let Sample { elapsed_ns, bytes, .. } = self.received;
        let (start_ns, earlier) = self.periods.iter().rfind(|(end_ns, _)| *end_ns <= elapsed_ns / 2)?;
        goodput(bytes.saturating_sub(*earlier), elapsed_ns - start_ns)
    }

    /// `None` if the sender's kernel counted no time.
    pub(super) fn time_shares(&self) -> Option<TimeShares> {
        let info = self.sent.info.as_ref().filter(|info| info.busy_ns > 0)?;
        // The kernel counts in ticks, so its total can be a little more than the stream's time.
        let share = |ns: i64| ns.max(0) as f64 / self.sent.elapsed_ns.max(info.busy_ns) as f64;
        let by_ends_ns = info.window_limited_ns.saturating_add(info.buffer_limited_ns);
        Some(TimeShares {
            send_buffer: share(info.buffer_limited_ns),
            receive_window: share(info.window_limited_ns),
            congestion: share(info.busy_ns.saturating_sub(by_ends_ns)),
        })
    }

    pub(super) fn periods_bps(&self) -> impl Iterator<Item = f64> {
        let rate = |ends: &[(i64, u64)]| goodput(ends[1].1.saturating_sub(ends[0].1), ends[1].0 - ends[0].0);
        self.periods.windows(2).filter_map(rate)
    }
}

pub(super) fn cpu_share(sample: &Sample) -> Option<f64> {
    (sample.elapsed_ns > 0).then(|| sample.cpu_ns as f64 / sample.elapsed_ns as f64)
}

pub(super) fn throttled_share(sample: &Sample) -> Option<f64> {
    let throttled_ns = sample.throttled_ns.filter(|_| sample.elapsed_ns > 0)?;
    Some((throttled_ns as f64 / sample.elapsed_ns as f64).max(0.0))
}
