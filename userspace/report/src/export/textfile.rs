//! Stored results as gauges, in a file for node_exporter's textfile collector. `docs/nightly.md` lists them.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::time::UNIX_EPOCH;

use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use wirepace_core::judge::ThresholdOutcome;
use wirepace_core::results::result::FlowResult;
use wirepace_core::results::tcp_stream::StreamResult;
use wirepace_core::results::verdict::Verdict;
use wirepace_core::show;

use crate::store::stored::Stored;
use crate::text::outcome;
use crate::views::Summary;

type Labels = Vec<(&'static str, String)>;
/// A gauge's name and help, and how to read it.
type Figure<T> = (&'static str, &'static str, fn(&T) -> Option<f64>);

const OF_FLOWS: [Figure<FlowResult>; 12] = [
    ("sent_packets", "Packets sent", |flow| Some(flow.sender.packets as f64)),
    ("received_packets", "Distinct intact packets", |flow| Some(flow.receiver.packets as f64)),
    ("lost_packets", "Packets lost, wherever that was", |flow| Some(flow.lost.total as f64)),
    ("path_lost_packets", "Packets that the path is proven to have lost", |flow| Some(flow.lost.path as f64)),
    ("loss_ratio", "The share of packets lost", |flow| flow.loss_ratio),
    ("reordered_packets", "Packets that a later one overtook", |flow| flow.reordered.map(|packets| packets as f64)),
    ("wire_bits_per_second", "The rate received", |flow| flow.receiver.wire_bps),
    ("delay_min_seconds", "The least delay", |flow| seconds(flow.delay_ns?.stats.min)),
    ("delay_median_seconds", "The median delay", |flow| seconds(flow.delay_ns?.stats.p50)),
    ("delay_p99_seconds", "The 99th percentile of delay", |flow| seconds(flow.delay_ns?.stats.p99)),
    ("delay_error_seconds", "The most that the clocks are out", |flow| seconds(flow.delay_ns?.basis.error_bound?)),
    ("jitter_seconds", "Jitter as RFC 3550 defines it", |flow| Some(flow.jitter_rfc3550_ns? / 1e9)),
];

const OF_STREAMS: [Figure<StreamResult>; 3] = [
    ("goodput_bits_per_second", "What TCP delivered", |stream| stream.goodput_bps),
    ("retransmitted_segments", "Segments sent again", |stream| Some(stream.retransmits? as f64)),
    ("round_trip_min_seconds", "TCP's least round trip", |stream| seconds(stream.min_rtt_ns?)),
];

fn seconds(ns: i64) -> Option<f64> {
    Some(ns as f64 / 1e9)
}

type GaugeFamily = Family<Labels, Gauge<f64, AtomicU64>>;

/// By name, each with its help.
#[derive(Default)]
struct Gauges(BTreeMap<&'static str, (&'static str, GaugeFamily)>);

fn with(labels: &Labels, name: &'static str, value: impl ToString) -> Labels {
    [labels.clone(), vec![(name, show::printable(&value.to_string()))]].concat()
}

impl Gauges {
    /// What wasn't measured gets no series.
    fn set(&mut self, name: &'static str, help: &'static str, labels: &Labels, value: Option<f64>) {
        let Some(value) = value else { return };
        self.0.entry(name).or_insert_with(|| (help, Family::default())).1.get_or_create(labels).set(value);
    }

    fn set_flag(&mut self, name: &'static str, help: &'static str, labels: &Labels, is_set: bool) {
        self.set(name, help, labels, Some(u8::from(is_set).into()));
    }

    fn add_run(&mut self, run: &Stored) {
        let document = &run.document;
        let labels = with(&with(&Labels::new(), "run", &run.name), "command", &document.header.command);
        let started = humantime::parse_rfc3339(&document.header.started_utc).ok();
        let started = started.and_then(|time| time.duration_since(UNIX_EPOCH).ok()).map(|since| since.as_secs_f64());
        self.set("start_timestamp_seconds", "When the run began", &labels, started);
        let is_finished = !run.is_cut && document.error.is_none();
        self.set_flag("finished", "1 if the run ended without an error", &labels, is_finished);
        if let Some(found) = &run.assessment {
            for (name, one) in ThresholdOutcome::NAMED {
                let is_it = outcome::of(found) == Some(*one);
                self.set_flag("outcome", "1 for the outcome of its thresholds", &with(&labels, "outcome", name), is_it);
            }
        }
        for (key, value) in &document.summary {
            self.set("figure", "A number of the JSON's summary", &with(&labels, "key", key), value.as_f64());
        }
        if let Some(Summary::Diagnose(found)) = &run.summary {
            self.set("causes", "How many causes were named", &labels, Some(found.causes.len() as f64));
            for cause in &found.causes {
                let labels = with(&with(&labels, "code", cause.code), "where", cause.location);
                self.set_flag("cause", "1 for each cause that was named", &labels, true);
            }
        }
        for (number, trial) in (1..).zip(&document.trials) {
            let labels = with(&labels, "trial", number);
            self.set_flag("valid", "1 if both hosts kept up", &labels, trial.verdict == Verdict::Valid);
            trial.flows.iter().for_each(|flow| self.add(&OF_FLOWS, &with(&labels, "flow", &flow.name), flow));
            trial.streams.iter().for_each(|stream| self.add(&OF_STREAMS, &with(&labels, "flow", &stream.name), stream));
        }
    }

    fn add<T>(&mut self, figures: &[Figure<T>], labels: &Labels, subject: &T) {
        figures.iter().for_each(|(name, help, read)| self.set(name, help, labels, read(subject)));
    }
}

pub fn page(runs: &[&Stored]) -> String {
    let mut gauges = Gauges::default();
    runs.iter().for_each(|run| gauges.add_run(run));
    let mut registry = Registry::with_prefix("wirepace_result");
    gauges.0.into_iter().for_each(|(name, (help, family))| registry.register(name, help, family));
    let mut page = String::new();
    // Writing to a string can't fail.
    let _ = prometheus_client::encoding::text::encode(&mut page, &registry);
    page
}
