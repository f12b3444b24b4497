//! Turns the samples from a TCP trial's two ends into its result.

mod limit;
mod stream;

pub use self::stream::{Info, Sample, Stream};

use self::limit::{Load, limit};
use self::stream::{cpu_share, goodput, throttled_share};
use super::result::TrialResult;
use super::tcp_stream::{StreamResult, TcpLimit};
use super::verdict::{Ending, Judgement, Verdict};
use crate::findings::Reason;
use crate::trial::{Direction, TcpSpec};

fn load(spec: &TcpSpec, streams: &[Stream], direction: Direction, port_bps: Option<f64>) -> Load {
    let one_way = || streams.iter().zip(&spec.directions).filter(|(_, way)| **way == direction).map(|pair| pair.0);
    let add = |sum: Vec<f64>, more: Vec<f64>| sum.iter().zip(more).map(|(a, b)| a + b).collect();
    Load {
        goodput_bps: one_way().filter_map(|stream| goodput(stream.received.bytes, stream.received.elapsed_ns)).sum(),
        periods_bps: one_way().map(|stream| stream.periods_bps().collect()).reduce(add).unwrap_or_default(),
        port_bps,
    }
}

/// What the stream's limit makes of the trial, if anything.
fn verdict(stream: &Stream, reason: &Reason) -> Option<Verdict> {
    let limited_by = |sending| if sending { Verdict::SenderLimited } else { Verdict::ReceiverLimited };
    match reason {
        // On a direct cable both links go down together, and the sender's is named.
        Reason::OwnLinkDown { .. } => Some(limited_by(stream.sent.link_went_down.is_some())),
        Reason::HostPaused { sending, .. } | Reason::CpuShared { sending, .. } => Some(limited_by(*sending)),
        Reason::SenderCpuBusy { .. } | Reason::ShaperFull { .. } => Some(Verdict::SenderLimited),
        Reason::ReceiverCpuBusy { .. } => Some(Verdict::ReceiverLimited),
        Reason::MtuBlackHole { .. } => Some(Verdict::Valid),
        _ => None,
    }
}

/// `port_bps` is the speed of the slower of the two hosts' ports.
pub fn result(spec: &TcpSpec, streams: &[Stream], ending: Ending, port_bps: Option<f64>) -> TrialResult {
    let limits: Vec<_> = streams
        .iter()
        .zip(&spec.directions)
        .map(|(stream, direction)| limit(stream, spec, &load(spec, streams, *direction, port_bps)))
        .collect();
    let one = |(index, stream): (usize, &Stream)| {
        let info = stream.sent.info.as_ref();
        let (limited_by, reason) = limits[index].clone();
        StreamResult {
            name: spec.stream_name(index),
            direction: spec.directions[index],
            bytes: stream.received.bytes,
            goodput_bps: goodput(stream.received.bytes, stream.received.elapsed_ns),
            settled_goodput_bps: stream.settled_bps(),
            retransmits: info.map(|info| info.retransmits),
            congestion: info.map(|info| info.congestion.clone()),
            segment_bytes: info.map(|info| info.segment_bytes),
            min_rtt_ns: info.map(|info| info.min_rtt_ns),
            mean_rtt_ns: stream.mean_rtt_ns(),
            max_cwnd_bytes: stream.max_cwnd_bytes,
            sender_cpu_percent: cpu_share(&stream.sent).map(|share| share * 100.0),
            receiver_cpu_percent: cpu_share(&stream.received).map(|share| share * 100.0),
            time_shares: stream.time_shares(),
            send_buffer_limit_bytes: stream.sent.buffer_limit_bytes,
            receive_buffer_limit_bytes: stream.received.buffer_limit_bytes,
            sender_throttled_share: throttled_share(&stream.sent),
            receiver_throttled_share: throttled_share(&stream.received),
            limited_by,
            reason: reason.to_string(),
            reason_code: Some(reason.code().into()),
        }
    };
    let limited_by = |wanted: TcpLimit| {
        let mut found = streams.iter().zip(&limits).filter(|(_, (limit, _))| *limit == wanted);
        found.find_map(|(stream, (_, reason))| Some(Judgement::new(verdict(stream, reason)?, reason.clone())))
    };
    let judgement = ending
        .judgement()
        .or_else(|| TcpLimit::OF_HOSTS.into_iter().chain([TcpLimit::Path]).find_map(limited_by))
        .unwrap_or_else(|| Judgement::new(Verdict::Valid, Reason::CpusKeptUp {}));
    let mut trial = TrialResult::new(judgement, Vec::new());
    trial.streams = streams.iter().enumerate().map(one).collect();
    trial
}
