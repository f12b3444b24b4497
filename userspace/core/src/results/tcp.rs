//! Turns the samples from a TCP trial's two ends into its result, and finds what limited each stream.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::result::TrialResult;
use super::tcp_stream::{StreamResult, TcpInterval, TcpLimit};
use super::verdict::{Ending, Judgement, Verdict};
use crate::findings::Reason;
use crate::trial::TcpSpec;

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
    /// Only the sender gives this.
    pub info: Option<Info>,
    pub is_last: bool,
}

/// From the kernel's `TCP_INFO`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Info {
    pub congestion: String,
    pub segment_bytes: u32,
    pub cwnd_bytes: u64,
    pub rtt_ns: i64,
    pub min_rtt_ns: i64,
    pub retransmits: u64,
    /// Time held back by the receiver's window, and by the sender's buffer.
    pub window_limited_ns: i64,
    pub buffer_limited_ns: i64,
}

/// A stream's latest samples, and what has been gathered from the earlier ones.
#[derive(Clone, Debug, Default)]
pub struct Stream {
    sent: Sample,
    received: Sample,
    rtt_sum_ns: f64,
    rtt_samples: u32,
    max_cwnd_bytes: Option<u64>,
}

fn goodput(bytes: u64, ns: i64) -> Option<f64> {
    (ns > 0).then(|| bytes as f64 * 8e9 / ns as f64)
}

impl Stream {
    /// Takes the next interval's samples. The sender's may be missing when a trial is cut short.
    pub fn advance(&mut self, trial: usize, stream: String, sent: Option<Sample>, received: Sample) -> TcpInterval {
        let earlier_retransmits = self.sent.info.as_ref().map_or(0, |info| info.retransmits);
        let info = sent.as_ref().and_then(|sent| sent.info.clone());
        if let Some(info) = &info {
            self.rtt_sum_ns += info.rtt_ns as f64;
            self.rtt_samples = self.rtt_samples.saturating_add(1);
            self.max_cwnd_bytes = self.max_cwnd_bytes.max(Some(info.cwnd_bytes));
        }
        self.sent = sent.unwrap_or_else(|| self.sent.clone());
        let earlier = std::mem::replace(&mut self.received, received);
        let bytes = self.received.bytes.saturating_sub(earlier.bytes);
        let end_ns = self.received.elapsed_ns;
        TcpInterval {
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

    fn mean_rtt_ns(&self) -> Option<f64> {
        (self.rtt_samples > 0).then(|| self.rtt_sum_ns / f64::from(self.rtt_samples))
    }

    fn limit(&self, spec: &TcpSpec) -> (TcpLimit, Reason) {
        let Some((info, rtt_ns)) = self.sent.info.as_ref().zip(self.mean_rtt_ns()) else {
            return (TcpLimit::Unknown, Reason::NoTcpInfo {});
        };
        let queue_stood = rtt_ns > 1.5 * info.min_rtt_ns as f64 + 1e6;
        // Other programs can keep a CPU busy while a stream that needs little of it fills the path.
        let fills_the_path = queue_stood && info.retransmits > 0;
        let busy = [&self.sent, &self.received].map(|end| match end.idle_ns {
            Some(_) if fills_the_path && cpu_share(end).is_some_and(|own| own < 0.1) => 0.0,
            idle_ns => idle_ns.map_or(0.0, |ns| 1.0 - ns as f64 / end.elapsed_ns.max(1) as f64),
        });
        let share = |ns: i64| ns as f64 / self.sent.elapsed_ns.max(1) as f64;

        let bytes_per_second = goodput(self.received.bytes, self.received.elapsed_ns).unwrap_or(0.0) / 8.0;

        if spec.paced_bytes_per_second().is_some_and(|asked| bytes_per_second > 0.9 * asked) {
            (TcpLimit::Request, Reason::TcpKeptRate {})
        } else if busy[1] > 0.9 && busy[1] >= busy[0] {
            (TcpLimit::ReceiverCpu, Reason::ReceiverCpuBusy { share: busy[1] })
        } else if busy[0] > 0.9 {
            (TcpLimit::SenderCpu, Reason::SenderCpuBusy { share: busy[0] })
        } else if queue_stood {
            // A window that keeps a queue standing is large enough, however often it is reached.
            (TcpLimit::Path, Reason::StandingQueue { min_rtt_ns: info.min_rtt_ns, mean_rtt_ns: rtt_ns as i64 })
        } else if share(info.window_limited_ns) > 0.5 {
            (TcpLimit::ReceiveWindow, Reason::ReceiveWindowFull { share: share(info.window_limited_ns).min(1.0) })
        } else if share(info.buffer_limited_ns) > 0.5 {
            (TcpLimit::SendBuffer, Reason::SendBufferFull { share: share(info.buffer_limited_ns).min(1.0) })
        } else if info.retransmits > 0 {
            (TcpLimit::Path, Reason::TcpLoss { retransmits: info.retransmits })
        } else {
            (TcpLimit::Unknown, Reason::TcpUnexplained {})
        }
    }
}

fn cpu_share(sample: &Sample) -> Option<f64> {
    (sample.elapsed_ns > 0).then(|| sample.cpu_ns as f64 / sample.elapsed_ns as f64)
}

pub fn result(spec: &TcpSpec, streams: &[Stream], ending: Ending, warnings: Vec<String>) -> TrialResult {
    let one = |(index, stream): (usize, &Stream)| {
        let info = stream.sent.info.as_ref();
        let (limited_by, reason) = stream.limit(spec);
        StreamResult {
            name: spec.stream_name(index),
            direction: spec.directions[index],
            bytes: stream.received.bytes,
            goodput_bps: goodput(stream.received.bytes, stream.received.elapsed_ns),
            retransmits: info.map(|info| info.retransmits),
            congestion: info.map(|info| info.congestion.clone()),
            segment_bytes: info.map(|info| info.segment_bytes),
            min_rtt_ns: info.map(|info| info.min_rtt_ns),
            mean_rtt_ns: stream.mean_rtt_ns(),
            max_cwnd_bytes: stream.max_cwnd_bytes,
            sender_cpu_percent: cpu_share(&stream.sent).map(|share| share * 100.0),
            receiver_cpu_percent: cpu_share(&stream.received).map(|share| share * 100.0),
            limited_by,
            reason: reason.to_string(),
            reason_code: Some(reason.code().into()),
        }
    };
    let limited = |limit, verdict| {
        let (_, reason) = streams.iter().map(|stream| stream.limit(spec)).find(|(found, _)| *found == limit)?;
        Some(Judgement::new(verdict, reason))
    };
    let judgement = ending
        .judgement()
        .or_else(|| limited(TcpLimit::ReceiverCpu, Verdict::ReceiverLimited))
        .or_else(|| limited(TcpLimit::SenderCpu, Verdict::SenderLimited))
        .unwrap_or_else(|| Judgement::new(Verdict::Valid, Reason::CpusKeptUp {}));
    let mut trial = TrialResult::new(judgement, Vec::new());
    trial.streams = streams.iter().enumerate().map(one).collect();
    trial.add_sentences(&warnings);
    trial
}
