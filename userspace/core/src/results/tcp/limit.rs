//! Names what limited a TCP stream, from the evidence in its samples.

use super::stream::{Info, Sample, Stream, cpu_share, goodput};
use crate::findings::Reason;
use crate::results::tcp_stream::TcpLimit;
use crate::trial::TcpSpec;

/// Pacing gives a little less than it is asked for. Below `NEARLY_KEPT`, something else was the limit.
const RATE_KEPT: f64 = 0.98;
const NEARLY_KEPT: f64 = 0.9;
/// Streams that carry this share of a port's speed have filled it.
const PORT_FULL: std::ops::Range<f64> = 0.9..1.05;
/// The goodput through a full link stays within this share of its highest.
const STEADY: f64 = 0.95;
/// A window that loss keeps cutting gives less than this share of its best.
const HELD_DOWN: f64 = 0.8;
const BUSY: f64 = 0.9;
/// A stream that takes less of a CPU than this is not what keeps it busy.
const LITTLE_CPU: f64 = 0.1;
/// Other programs that have this share of a CPU are what keeps it busy.
const CROWDED: f64 = 0.15;
/// A stream that runs or waits to for this share of the time would go faster with a CPU of its own.
const ALWAYS_READY: f64 = 0.75;
const UDP_HEADER_BYTES: u32 = 8;
const TCP_HEADER_BYTES: u32 = 20;

/// All the streams that go one way, which share the links.
pub(super) struct Load {
    pub goodput_bps: f64,
    /// Their goodput in each period but the first, which is slow start.
    pub periods_bps: Vec<f64>,
    /// The speed of the slower host's port.
    pub port_bps: Option<f64>,
}

impl Load {
    /// The mean goodput and the least of all but one period, as shares of the highest.
    fn shares_of_peak(&self) -> Option<(f64, f64)> {
        let mut rates = self.periods_bps.clone();
        rates.sort_by(f64::total_cmp);
        let peak = *rates.last().filter(|peak| rates.len() >= 2 && **peak > 0.0)?;
        let mean = rates.iter().sum::<f64>() / rates.len() as f64;
        Some((mean / peak, rates[usize::from(rates.len() > 3)] / peak))
    }
}

pub(super) fn limit(stream: &Stream, spec: &TcpSpec, load: &Load) -> (TcpLimit, Reason) {
    if let Some(interface) = [&stream.sent, &stream.received].into_iter().find_map(|end| end.link_went_down.clone()) {
        return (TcpLimit::LinkDown, Reason::OwnLinkDown { interface });
    }
    let Some((info, rtt_ns)) = stream.sent.info.as_ref().zip(stream.mean_rtt_ns()) else {
        return (TcpLimit::Unknown, Reason::NoTcpInfo {});
    };
    if let Some(reason) = black_hole(stream, info, spec) {
        return (TcpLimit::Path, reason);
    }
    let goodput_bps = goodput(stream.received.bytes, stream.received.elapsed_ns).unwrap_or(0.0);
    let share_of_request = spec.paced_bytes_per_second().map(|asked| goodput_bps / 8.0 / asked);
    if share_of_request > Some(RATE_KEPT) {
        return (TcpLimit::Request, Reason::TcpKeptRate {});
    }
    let wire_bps = load.goodput_bps / 8.0 / f64::from(spec.segment_bytes()) * spec.wire_bits;
    if let Some(port_bps) = load.port_bps.filter(|port_bps| PORT_FULL.contains(&(wire_bps / port_bps))) {
        return (TcpLimit::Link, Reason::PortFull { port_bps });
    }
    if let Some(rate_bps) = info.shaper_bps.filter(|rate_bps| PORT_FULL.contains(&(wire_bps / rate_bps))) {
        return (TcpLimit::HostShaper, Reason::ShaperFull { rate_bps });
    }
    let ends = [(false, &stream.received), (true, &stream.sent)];
    if let Some((sending, end)) = ends.into_iter().find(|(_, end)| share(end.paused_ns, end) > 1.0 - RATE_KEPT) {
        return (TcpLimit::HostPaused, Reason::HostPaused { sending, paused_ns: end.paused_ns });
    }
    let by_path = by_path(info, rtt_ns, load);
    // A shaper whose timers fire late delivers well under its rate, and its queue then looks like the path's.
    let holds_queue = |rate_bps: &f64| stream.mean_shaper_wait_ns(*rate_bps) > (rtt_ns - info.min_rtt_ns as f64) / 2.0;
    if let Some(rate_bps) = info.shaper_bps.filter(|_| by_path.is_some()).filter(holds_queue) {
        return (TcpLimit::HostShaper, Reason::ShaperFull { rate_bps });
    }
    if let Some(share) = share_of_request.filter(|share| *share > NEARLY_KEPT && by_path.is_none()) {
        return (TcpLimit::Request, Reason::TcpNearlyKeptRate { share });
    }

    let (window, buffer) = (share(info.window_limited_ns, &stream.sent), share(info.buffer_limited_ns, &stream.sent));
    // Other programs can keep a CPU busy while a stream that needs little of it meets the path's limit.
    let has_met_path = by_path.is_some() || info.retransmits > 0 && window < 0.5;
    let busy = |end: &Sample| match end.idle_ns {
        Some(_) if share_of_others(end).is_some() => 0.0,
        Some(_) if has_met_path && cpu_share(end).is_some_and(|own| own < LITTLE_CPU) => 0.0,
        idle_ns => idle_ns.map_or(0.0, |ns| 1.0 - share(ns, end)),
    };
    let (sender, receiver) = (busy(&stream.sent), busy(&stream.received));
    if receiver > BUSY && receiver >= sender {
        (TcpLimit::ReceiverCpu, Reason::ReceiverCpuBusy { share: receiver })
    } else if sender > BUSY {
        (TcpLimit::SenderCpu, Reason::SenderCpuBusy { share: sender })
    } else if let Some(reason) = by_path {
        // A window that keeps a queue standing is large enough, however often it is reached.
        (TcpLimit::Path, reason)
    } else if let Some(reason) = ends.into_iter().find_map(crowded_out) {
        (TcpLimit::SharedCpu, reason)
    } else if window > 0.5 {
        (TcpLimit::ReceiveWindow, Reason::ReceiveWindowFull { share: window })
    } else if buffer > 0.5 {
        (TcpLimit::SendBuffer, Reason::SendBufferFull { share: buffer })
    } else if info.retransmits == 0 {
        (TcpLimit::Unknown, Reason::TcpUnexplained {})
    } else if load.shares_of_peak().is_some_and(|(mean, _)| mean < HELD_DOWN) {
        (TcpLimit::Path, Reason::TcpLoss { retransmits: info.retransmits })
    } else {
        (TcpLimit::Path, Reason::TcpLossOfUnknownCause { retransmits: info.retransmits })
    }
}

fn share(ns: i64, end: &Sample) -> f64 {
    (ns as f64 / end.elapsed_ns.max(1) as f64).min(1.0)
}

/// `None` unless other programs had much of the end's CPU.
fn share_of_others(end: &Sample) -> Option<f64> {
    end.others_ns.map(|ns| share(ns, end)).filter(|share| *share > CROWDED)
}

/// On a kernel that doesn't count the wait for a CPU, one that is never idle must be taken to have held the stream back.
fn crowded_out((sending, end): (bool, &Sample)) -> Option<Reason> {
    let was_held_back = match end.run_queue_ns {
        Some(ns) => share(ns.saturating_add(end.cpu_ns), end) > ALWAYS_READY,
        None => end.idle_ns.is_some_and(|ns| 1.0 - share(ns, end) > BUSY),
    };
    share_of_others(end).filter(|_| was_held_back).map(|share| Reason::CpuShared { sending, share })
}

/// The kernel kept to segments that are larger than the path's check found to pass, and none of them arrived.
fn black_hole(stream: &Stream, info: &Info, spec: &TcpSpec) -> Option<Reason> {
    let with_ip_header = |bytes: u32| bytes.saturating_add(info.ip_header_bytes);
    let packet_bytes =
        with_ip_header(info.segment_bytes.saturating_add(info.option_bytes).saturating_add(TCP_HEADER_BYTES));
    let mtu = with_ip_header(spec.largest_payload + UDP_HEADER_BYTES);
    let has_stalled = info.retransmits > 0 && stream.received.bytes < info.segment_bytes.into();
    (has_stalled && packet_bytes > mtu).then(|| Reason::MtuBlackHole { packet_bytes, mtu, mss: spec.segment_bytes() })
}

/// The evidence that a link on the path was full, if there is any.
fn by_path(info: &Info, rtt_ns: f64, load: &Load) -> Option<Reason> {
    let min_rtt_ns = info.min_rtt_ns;
    if rtt_ns > 1.5 * min_rtt_ns as f64 + 1e6 {
        return Some(Reason::StandingQueue { min_rtt_ns, mean_rtt_ns: rtt_ns as i64 });
    }
    // A shallow buffer adds little to the round trip, but it does hold a segment or more, and it overflows.
    let queued_bytes = (rtt_ns - min_rtt_ns as f64) * load.goodput_bps / 8e9;
    let is_steady = load.shares_of_peak().is_some_and(|(_, least)| least > STEADY);
    let is_full = is_steady && info.retransmits > 0 && queued_bytes > f64::from(info.segment_bytes);
    is_full.then_some(Reason::PathFull { retransmits: info.retransmits })
}
