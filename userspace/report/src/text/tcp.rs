//! A TCP trial as text.

use wirepace_core::results::tcp_stream::{StreamResult, TcpInterval};
use wirepace_core::show::{self, bps, count};
use wirepace_core::trial::TcpSpec;

use super::flow::ns;
use super::table::or_dash;

fn columns([time, name, goodput, retransmits, cwnd, rtt]: [String; 6]) -> String {
    format!("{time:>8}{name:>12}{goodput:>14}{retransmits:>13}{cwnd:>11}{rtt:>11}")
}

pub fn start(spec: &TcpSpec) -> Vec<String> {
    let mut parts =
        vec![format!("{} for {}", show::counted(spec.directions.len() as u64, "TCP stream"), ns(spec.duration_ns))];
    parts.extend(spec.window_bytes.map(|bytes| format!("{}-byte window", count(bytes.into()))));
    parts.extend(spec.wire_bps.map(|rate| format!("paced at {}", bps(rate))));
    parts.extend(spec.zero_copy.then(|| "sent without copying".into()));
    vec![
        parts.join(", "),
        String::new(),
        columns(["time", "stream", "goodput", "retransmits", "cwnd", "RTT"].map(String::from)),
    ]
}

pub fn interval(interval: &TcpInterval) -> String {
    columns([
        format!("{:.2} s", interval.end_ns as f64 / 1e9),
        interval.stream.clone(),
        or_dash(interval.goodput_bps, bps),
        or_dash(interval.retransmits, count),
        or_dash(interval.cwnd_bytes, |bytes| show::bytes(bytes as f64)),
        or_dash(interval.rtt_ns, ns),
    ])
}

pub fn results(stream: &StreamResult) -> Vec<String> {
    let congestion = stream.congestion.as_ref().map(|name| format!(", with {name}")).unwrap_or_default();
    let retransmits = or_dash(stream.retransmits, |packets| show::counted(packets, "retransmit"));
    vec![
        format!("{}: {}, {retransmits}{congestion}", stream.name, or_dash(stream.goodput_bps, bps)),
        format!("  limited by {}: {}", stream.limited_by, stream.reason),
    ]
}
