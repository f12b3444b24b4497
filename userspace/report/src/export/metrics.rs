//! Records as Prometheus metrics. `docs/soak.md` lists them.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::atomic::AtomicU64;
use std::time::Instant;

use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;
use wirepace_core::results::record::{Interval, Record};
use wirepace_core::show;

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
/// A server's clients choose the names. The one longest unheard of makes room.
const MOST_FLOWS: usize = 256;

type Labels = Vec<(&'static str, String)>;
type Count = fn(&Interval) -> Option<u64>;
type Level = fn(&Interval) -> Option<f64>;

const COUNTS: [(&str, &str, Count); 7] = [
    ("received_packets", "Distinct intact packets", |interval| Some(interval.received)),
    ("lost_packets", "Packets whose loss is final, wherever they were lost", |interval| Some(interval.lost)),
    ("loss_periods", "Runs of consecutive lost packets", |interval| interval.loss_periods),
    ("reordered_packets", "Packets that a later one overtook", |interval| Some(interval.reordered)),
    ("duplicate_packets", "Further copies of packets", |interval| Some(interval.duplicates)),
    ("corrupt_packets", "Packets whose payload was changed", |interval| interval.corrupt),
    ("past_deadline_packets", "Packets that came too late to use", |interval| interval.past_deadline),
];

const LEVELS: [(&str, &str, Level); 6] = [
    ("wire_bits_per_second", "The rate received in the latest interval", |interval| interval.wire_bps),
    ("delay_min_seconds", "The least delay in the latest interval", |interval| seconds(interval.delay_ns?.min)),
    ("delay_median_seconds", "The median delay in the latest interval", |interval| seconds(interval.delay_ns?.p50)),
    ("delay_p99_seconds", "The 99th percentile of delay in the latest interval", |interval| {
        seconds(interval.delay_ns?.p99)
    }),
    ("delay_max_seconds", "The greatest delay in the latest interval", |interval| seconds(interval.delay_ns?.max)),
    ("jitter_seconds", "Jitter as RFC 3550 defines it", |interval| Some(interval.jitter_rfc3550_ns? / 1e9)),
];

fn seconds(ns: i64) -> Option<f64> {
    Some(ns as f64 / 1e9)
}

struct Flow {
    counts: [Option<u64>; COUNTS.len()],
    events: BTreeMap<String, u64>,
    latest: Option<Interval>,
    updated: Instant,
}

impl Flow {
    /// A flow that has stopped has no rate and no delay.
    fn current(&self) -> Option<&Interval> {
        let is_fresh = |interval: &&Interval| {
            self.updated.elapsed().as_secs_f64()
                < 5.0 + 2.0 * interval.end_ns.saturating_sub(interval.start_ns) as f64 / 1e9
        };
        self.latest.as_ref().filter(is_fresh)
    }
}

/// A figure of the process as a whole: its name, its help and its value.
pub enum ProcessMetric {
    Counter(&'static str, &'static str, u64),
    Gauge(&'static str, &'static str, f64),
}

#[derive(Default)]
pub struct Metrics {
    flows: BTreeMap<Labels, Flow>,
}

impl Metrics {
    fn flow(&mut self, name: &str, sender: Option<IpAddr>) -> &mut Flow {
        let sender = sender.map(|address| ("sender", address.to_canonical().to_string()));
        let labels: Labels = [("flow", show::printable(name))].into_iter().chain(sender).collect();
        if self.flows.len() >= MOST_FLOWS && !self.flows.contains_key(&labels) {
            let oldest = self.flows.iter().min_by_key(|(_, flow)| flow.updated).map(|(labels, _)| labels.clone());
            self.flows.remove(&oldest.unwrap_or_default());
        }
        let new =
            || Flow { counts: [None; COUNTS.len()], events: BTreeMap::new(), latest: None, updated: Instant::now() };
        self.flows.entry(labels).or_insert_with(new)
    }

    pub fn add(&mut self, record: &Record) {
        match record {
            Record::Interval(interval) => self.add_interval(interval, None),
            Record::Event(event) => {
                let count = self.flow(&event.flow, None).events.entry(event.kind.to_string()).or_default();
                *count = count.saturating_add(event.summarises.unwrap_or(1));
            }
            _ => {}
        }
    }

    /// A server gives the `sender`, since its clients' flows have the same names.
    pub fn add_interval(&mut self, interval: &Interval, sender: Option<IpAddr>) {
        let flow = self.flow(&interval.flow, sender);
        for (sum, (.., count)) in flow.counts.iter_mut().zip(COUNTS) {
            *sum = count(interval).map(|more| sum.unwrap_or(0).saturating_add(more)).or(*sum);
        }
        flow.latest = Some(interval.clone());
        flow.updated = Instant::now();
    }

    pub fn page(&self, own: &[ProcessMetric]) -> String {
        let mut registry = Registry::with_prefix("wirepace");
        for (index, (name, help, _)) in COUNTS.into_iter().enumerate() {
            let family = Family::<Labels, Counter>::default();
            for (labels, count) in self.flows.iter().filter_map(|(labels, flow)| Some((labels, flow.counts[index]?))) {
                family.get_or_create(labels).inc_by(count);
            }
            registry.register(name, help, family);
        }
        for (name, help, level) in LEVELS {
            let family = Family::<Labels, Gauge<f64, AtomicU64>>::default();
            for (labels, value) in
                self.flows.iter().filter_map(|(labels, flow)| Some((labels, level(flow.current()?)?)))
            {
                family.get_or_create(labels).set(value);
            }
            registry.register(name, help, family);
        }
        let events = Family::<Labels, Counter>::default();
        for (labels, flow) in &self.flows {
            for (kind, count) in &flow.events {
                events.get_or_create(&[labels.clone(), vec![("kind", kind.clone())]].concat()).inc_by(*count);
            }
        }
        registry.register("events", "Events on a soak's timeline", events);
        for figure in own {
            match *figure {
                ProcessMetric::Counter(name, help, value) => registry.register(name, help, ConstCounter::new(value)),
                ProcessMetric::Gauge(name, help, value) => registry.register(name, help, ConstGauge::new(value)),
            }
        }
        let mut page = String::new();
        // Writing to a string can't fail.
        let _ = prometheus_client::encoding::text::encode(&mut page, &registry);
        page
    }
}
