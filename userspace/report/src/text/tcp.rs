//! A TCP trial as text.

use std::collections::BTreeMap;

use wirepace_core::measure::loaded_delay::{IdleAndLoaded, LoadedDelay, QueueSide};
use wirepace_core::results::tcp_stream::{StreamResult, TcpInterval};
use wirepace_core::show::{self, bps, count};
use wirepace_core::trial::TcpSpec;

use super::flow::ns;
use super::many::Batches;
use super::table::{or_dash, table};

fn columns([time, name, goodput, retransmits, cwnd, rtt]: [String; 6]) -> String {
    format!("{time:>8}{name:>12}{goodput:>14}{retransmits:>13}{cwnd:>11}{rtt:>11}")
}

pub fn start(spec: &TcpSpec) -> Vec<String> {
    let mut parts =
        vec![format!("{} for {}", show::counted(spec.directions.len() as u64, "TCP stream"), ns(spec.duration_ns))];
    parts.extend(spec.window_bytes.map(|bytes| format!("{}-byte window", count(bytes.into()))));
    parts.extend(spec.wire_bps.map(|rate| format!("paced at {}", bps(rate))));
    parts.extend(spec.clamps_mss.then(|| format!("MSS {}", spec.segment_bytes())));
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

/// Many streams, with one line for each interval: their sums, and the longest of their round trips.
pub struct Streams {
    batches: Batches<TcpInterval>,
    /// How many intervals each has had. Streams are sampled together, but each has its own times.
    seen: BTreeMap<String, i64>,
}

impl Streams {
    pub fn new(streams: usize) -> Self {
        Self { batches: Batches::new(streams), seen: BTreeMap::new() }
    }

    pub fn add(&mut self, interval: &TcpInterval) -> Vec<String> {
        let seen = self.seen.entry(interval.stream.clone()).or_default();
        *seen += 1;
        self.batches.add(*seen, interval.clone()).iter().filter_map(|batch| sum(batch)).collect()
    }

    pub fn finish(mut self) -> Vec<String> {
        self.batches.take_rest().iter().filter_map(|batch| sum(batch)).collect()
    }
}

fn sum(batch: &[TcpInterval]) -> Option<String> {
    Some(interval(&TcpInterval {
        stream: format!("sum of {}", batch.len()),
        goodput_bps: batch.iter().filter_map(|one| one.goodput_bps).reduce(|a, b| a + b),
        retransmits: batch.iter().filter_map(|one| one.retransmits).reduce(u64::saturating_add),
        cwnd_bytes: batch.iter().filter_map(|one| one.cwnd_bytes).reduce(u64::saturating_add),
        rtt_ns: batch.iter().filter_map(|one| one.rtt_ns).max(),
        ..batch.last()?.clone()
    }))
}

pub fn results(stream: &StreamResult) -> Vec<String> {
    let congestion = stream.congestion.as_ref().map(|name| format!(", with {name}")).unwrap_or_default();
    let retransmits = or_dash(stream.retransmits, |packets| show::counted(packets, "retransmit"));
    let mut lines = vec![
        format!("{}: {}, {retransmits}{congestion}", stream.name, or_dash(stream.goodput_bps, bps)),
        format!("  limited by {}: {}", stream.limited_by, stream.reason),
    ];
    lines.extend(stream.time_shares.map(|shares| {
        let [buffer, window, congestion] =
            [shares.send_buffer, shares.receive_window, shares.congestion].map(|share| (share * 100.0).round());
        format!("  time held back: {buffer}% by the send buffer, {window}% by the receive window, {congestion}% by congestion or pacing")
    }));
    lines
}

/// What the load added, and where.
pub fn queue_sentence(delay: &LoadedDelay) -> String {
    let IdleAndLoaded { idle_ns, loaded_ns, .. } = delay.round_trip;
    let side = match delay.queue {
        QueueSide::NoneFound => "no queue was found",
        QueueSide::Forward => "the queue stands in the forward direction",
        QueueSide::Reverse => "the queue stands in the reverse direction",
        QueueSide::Both => "queues stand in both directions",
        QueueSide::Unknown => "the clocks can't tell which way the queue stands",
    };
    format!("The median round trip is {} idle and {} under load: {side}.", ns(idle_ns.p50), ns(loaded_ns.p50))
}

pub fn loaded_delay(delay: &LoadedDelay) -> Vec<String> {
    let row = |name: &str, way: IdleAndLoaded| {
        let figures = [way.idle_ns.p50, way.loaded_ns.p50, way.loaded_ns.p99, way.loaded_ns.max, way.added_ns];
        std::iter::once(name.to_owned()).chain(figures.map(ns)).collect()
    };
    let ways = delay.one_way.iter().flat_map(|ways| [row("forward", ways.forward), row("reverse", ways.reverse)]);
    let rows: Vec<_> = [row("round trip", delay.round_trip)].into_iter().chain(ways).collect();
    let mut lines = vec![String::new()];
    lines.extend(table(&["probes", "idle", "loaded", "loaded 99%", "loaded max", "added"], 1, rows));
    lines.extend(delay.one_way.map(|ways| {
        format!(
            "Each one-way delay is right to within ±{}, by an offset estimated while idle.",
            ns(ways.error_bound_ns)
        )
    }));
    lines.extend(delay.coverage.map(|coverage| {
        let (answered, sent) = (count(coverage.probes_answered), show::counted(coverage.probes_sent, "probe"));
        let paused = match coverage.near_paused_ns.saturating_add(coverage.far_paused_ns) {
            0 => String::new(),
            paused_ns => format!("; those that the hosts' pauses of {} held up are left out", ns(paused_ns)),
        };
        format!("Under load, {answered} of {sent} came back{paused}.")
    }));
    lines.extend([queue_sentence(delay), String::new()]);
    lines
}
