//! A TCP stream's intervals and result, as they appear in JSON.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::named::named;
use crate::trial::Direction;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TcpInterval {
    pub trial: usize,
    pub stream: String,
    pub start_ns: i64,
    pub end_ns: i64,
    /// When the interval began, in ns since 1970 on the clock of the host that ran the command.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub utc_ns: Option<i64>,
    pub bytes: u64,
    pub goodput_bps: Option<f64>,
    pub retransmits: Option<u64>,
    pub cwnd_bytes: Option<u64>,
    pub rtt_ns: Option<i64>,
}

named! {
    TcpLimit {
        Request = "request",
        SenderCpu = "sender-cpu",
        ReceiverCpu = "receiver-cpu",
        /// Other programs took the CPU from a stream that was ready to run.
        SharedCpu = "shared-cpu",
        /// An end's process or machine stood still.
        HostPaused = "host-paused",
        /// The streams filled a host's own port.
        Link = "link",
        /// The streams filled a shaper on the sender's own port.
        HostShaper = "host-shaper",
        /// A host's own link went down.
        LinkDown = "link-down",
        Path = "path",
        ReceiveWindow = "receive-window",
        SendBuffer = "send-buffer",
        Unknown = "unknown",
    }
}

impl TcpLimit {
    /// Those that make a host the trial's limit, the gravest first.
    pub const OF_HOSTS: [Self; 6] =
        [Self::LinkDown, Self::HostShaper, Self::HostPaused, Self::ReceiverCpu, Self::SenderCpu, Self::SharedCpu];
}

/// The share of a stream's time for which each limit held its sender back. In the rest it had nothing to send.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TimeShares {
    pub send_buffer: f64,
    pub receive_window: f64,
    /// The congestion window, or the pacing: the kernel counts them as one.
    pub congestion: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StreamResult {
    pub name: String,
    pub direction: Direction,
    /// The bytes that the receiver read.
    pub bytes: u64,
    pub goodput_bps: Option<f64>,
    /// In the second half of the time. A stream of under a second has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub settled_goodput_bps: Option<f64>,
    pub retransmits: Option<u64>,
    pub congestion: Option<String>,
    pub segment_bytes: Option<u32>,
    pub min_rtt_ns: Option<i64>,
    /// The mean of the round trips sampled at the intervals' ends.
    pub mean_rtt_ns: Option<f64>,
    pub max_cwnd_bytes: Option<u64>,
    /// The stream's CPU time, in percent of one core.
    pub sender_cpu_percent: Option<f64>,
    pub receiver_cpu_percent: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_shares: Option<TimeShares>,
    /// The most of the sender's `tcp_wmem` and of the receiver's `tcp_rmem`, unless the trial set the buffers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub send_buffer_limit_bytes: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub receive_buffer_limit_bytes: Option<u64>,
    /// The share of the time for which a CPU quota stopped each end. It is summed over CPUs, so can be over 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sender_throttled_share: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub receiver_throttled_share: Option<f64>,
    pub limited_by: TcpLimit,
    pub reason: String,
    /// A stable name for `reason`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason_code: Option<String>,
}
