//! Turns a run's records into the result that its test's schema asks for.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use wirepace_core::results::record::Record;
use wirepace_core::results::result::{FlowResult, TrialResult};
use wirepace_core::results::verdict::Verdict;

use super::spec::Kind;

/// One stream over some time, or the sum of several. Rates are of the payload that was received.
#[derive(Clone, Default)]
struct Row {
    stream: Option<String>,
    start_ns: i64,
    end_ns: i64,
    bps: Option<f64>,
    bytes: u64,
    sent: Option<u64>,
    lost: Option<u64>,
    retransmits: Option<u64>,
    jitter_ns: Option<f64>,
    rtt_ns: Option<f64>,
    window_bytes: Option<u64>,
}

fn without_nulls(mut object: Value) -> Value {
    if let Value::Object(map) = &mut object {
        map.retain(|_, value| !value.is_null());
    }
    object
}

impl Row {
    /// In the units of pScheduler's iperf3 tool.
    fn to_json(&self) -> Value {
        without_nulls(json!({
            "stream-id": self.stream,
            "start": self.start_ns as f64 / 1e9,
            "end": self.end_ns as f64 / 1e9,
            "throughput-bits": self.bps,
            "receiver-throughput-bits": self.bps,
            "throughput-bytes": self.bytes,
            "sent": self.sent,
            "lost": self.lost,
            "retransmits": self.retransmits,
            "jitter": self.jitter_ns.map(|ns| ns / 1e6),
            "rtt": self.rtt_ns.map(|ns| ns / 1e3),
            "tcp-window-size": self.window_bytes,
        }))
    }

    fn sum(rows: &[Self]) -> Self {
        if let [only] = rows {
            return Self { stream: None, ..only.clone() };
        }
        let total = |of: fn(&Self) -> Option<u64>| rows.iter().try_fold(0u64, |sum, row| sum.checked_add(of(row)?));
        Self {
            start_ns: rows.iter().map(|row| row.start_ns).min().unwrap_or(0),
            end_ns: rows.iter().map(|row| row.end_ns).max().unwrap_or(0),
            bps: rows.iter().map(|row| row.bps).sum(),
            bytes: rows.iter().map(|row| row.bytes).fold(0, u64::saturating_add),
            sent: total(|row| row.sent),
            lost: total(|row| row.lost),
            retransmits: total(|row| row.retransmits),
            ..Self::default()
        }
    }
}

fn group(rows: &[Row]) -> Value {
    json!({"streams": rows.iter().map(Row::to_json).collect::<Vec<_>>(), "summary": Row::sum(rows).to_json()})
}

fn payload_bytes(flow: &FlowResult, packets: u64) -> u64 {
    packets.saturating_mul(flow.payload_bytes.unwrap_or(0).into())
}

fn interval_row(record: &Record, trial: &TrialResult) -> Option<Row> {
    match record {
        Record::Interval(interval) => {
            let bytes = payload_bytes(trial.flows.iter().find(|flow| flow.name == interval.flow)?, interval.received);
            let (start_ns, end_ns) = (interval.start_ns, interval.end_ns);
            Some(Row {
                stream: Some(interval.flow.clone()),
                start_ns,
                end_ns,
                bps: (end_ns > start_ns).then(|| bytes as f64 * 8e9 / end_ns.abs_diff(start_ns) as f64),
                bytes,
                sent: interval.received.checked_add(interval.lost),
                lost: Some(interval.lost),
                jitter_ns: interval.jitter_rfc3550_ns,
                ..Row::default()
            })
        }
        Record::TcpInterval(interval) => Some(Row {
            stream: Some(interval.stream.clone()),
            start_ns: interval.start_ns,
            end_ns: interval.end_ns,
            bps: interval.goodput_bps,
            bytes: interval.bytes,
            retransmits: interval.retransmits,
            rtt_ns: interval.rtt_ns.map(|ns| ns as f64),
            window_bytes: interval.cwnd_bytes,
            ..Row::default()
        }),
        _ => None,
    }
}

fn throughput(records: &[Record], trial: &TrialResult) -> Value {
    let mut by_stream: BTreeMap<_, Vec<Row>> = BTreeMap::new();
    for row in records.iter().filter_map(|record| interval_row(record, trial)).filter(|row| row.bps.is_some()) {
        by_stream.entry(row.stream.clone()).or_default().push(row);
    }
    let nth = |index| by_stream.values().filter_map(|rows| rows.get(index).cloned()).collect::<Vec<Row>>();
    let intervals: Vec<_> = (0..).map(nth).take_while(|rows| !rows.is_empty()).map(|rows| group(&rows)).collect();

    let whole = |name: &String| {
        let stream = Some(name.clone());
        let end_ns = by_stream.get(&stream).and_then(|rows| rows.last()).map_or(0, |row| row.end_ns);
        Row { stream, end_ns, ..Row::default() }
    };
    let flows = trial.flows.iter().map(|flow| Row {
        bps: flow.receiver.payload_bps.or((flow.receiver.packets == 0).then_some(0.0)),
        bytes: payload_bytes(flow, flow.receiver.packets),
        sent: Some(flow.sender.packets),
        lost: Some(flow.lost.total),
        jitter_ns: flow.jitter_rfc3550_ns,
        ..whole(&flow.name)
    });
    let streams = trial.streams.iter().map(|stream| Row {
        bps: stream.goodput_bps,
        bytes: stream.bytes,
        retransmits: stream.retransmits,
        rtt_ns: stream.mean_rtt_ns,
        ..whole(&stream.name)
    });
    json!({"intervals": intervals, "summary": group(&flows.chain(streams).collect::<Vec<_>>())})
}

fn latency(records: &[Record], flow: &FlowResult, bucket_seconds: f64) -> Result<Value, String> {
    let error_ns = flow.delay_ns.map(|delay| delay.basis.error_bound);
    if error_ns == Some(None) {
        return Err("the two clocks could not be related, so the delay is unknown".into());
    }
    let mut buckets: BTreeMap<String, u64> = BTreeMap::new();
    for record in records {
        let Record::Histograms { histograms, .. } = record else { continue };
        for (ns, packets) in histograms.delay_ns.iter().flat_map(|delay| &delay.bins) {
            // Adding zero turns -0 into 0.
            let bucket = (*ns as f64 / 1e7 / bucket_seconds).round() / 100.0 + 0.0;
            let count = buckets.entry(format!("{bucket:.2}")).or_default();
            *count = count.saturating_add(*packets);
        }
    }
    // Only the range of TTLs is kept.
    let ttl = flow.ttl.filter(|ttl| ttl.received_min == ttl.received_max);
    Ok(without_nulls(json!({
        "packets-sent": flow.sender.packets,
        "packets-received": flow.receiver.packets,
        "packets-lost": flow.lost.total,
        "packets-duplicated": flow.duplicates,
        "packets-reordered": flow.reordered,
        "max-clock-error": error_ns.flatten().map(|ns| ns as f64 / 1e6),
        "histogram-latency": buckets,
        "histogram-ttl": ttl.map(|ttl| json!({ttl.received_min.to_string(): flow.receiver.packets})),
    })))
}

/// The schemas have no place for a verdict, and an archive would take a host's drops for the path's. So they are an
/// error. TCP's goodput is what it is whichever CPU or link limits it, as with pScheduler's other tools.
pub fn figures(kind: Kind, records: &[Record]) -> Result<Value, String> {
    let trial = records.iter().find_map(|record| match record {
        Record::Result { result, .. } => Some(result),
        _ => None,
    });
    let trial = trial.ok_or("the run gave no result")?;
    let spoiled = Err(format!("{}: {}", trial.verdict, trial.reason));
    let is_cpu_bound = matches!(trial.reason_code.as_deref(), Some("sender-cpu-busy" | "receiver-cpu-busy"));
    match (kind, trial.verdict, &trial.flows[..]) {
        (Kind::Tcp, Verdict::SenderLimited | Verdict::ReceiverLimited, _) if is_cpu_bound => {
            Ok(throughput(records, trial))
        }
        (Kind::Tcp | Kind::Udp, Verdict::Valid, _) => Ok(throughput(records, trial)),
        // A sender that was merely late changes neither delay nor loss.
        (Kind::Latency { bucket_seconds }, Verdict::Valid | Verdict::SenderLimited, [flow])
            if flow.lost.sender == 0 =>
        {
            latency(records, flow, bucket_seconds)
        }
        _ => spoiled,
    }
}

pub(super) fn failure(test: &Value, error: &str, diags: &str) -> Value {
    let mut result = json!({"schema": 1, "succeeded": false, "error": error, "diags": never_empty(diags)});
    // Its schema requires these even of a failure.
    if test["type"] == "throughput" {
        (result["intervals"], result["summary"]) = (json!([]), json!({}));
    }
    result
}

pub(super) fn success(mut figures: Value, diags: &str) -> Value {
    (figures["schema"], figures["succeeded"], figures["diags"]) = (1.into(), true.into(), never_empty(diags).into());
    figures
}

/// The latency schema refuses an empty string.
fn never_empty(diags: &str) -> &str {
    if diags.is_empty() { "Wirepace printed nothing." } else { diags }
}
