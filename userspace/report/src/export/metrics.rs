//! Records as Prometheus metrics. `docs/soak.md` lists them.

use std::collections::{BTreeMap, VecDeque};
use std::net::IpAddr;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;
use wirepace_core::measure::event::EventKind;
use wirepace_core::results::record::{Interval, Record};
use wirepace_core::show;

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
/// A server's clients choose the names. The one longest unheard of makes room.
const MOST_FLOWS: usize = 256;
/// How long a spike stays in the greatest delay: two scrapes at Prometheus's default of one a minute.
const PEAK_WINDOW: Duration = Duration::from_secs(120);

type Labels = Vec<(&'static str, String)>;
type Count = fn(&Interval) -> Option<u64>;
type Level = fn(&Interval) -> Option<f64>;

/// The first of `COUNTS`, which every flow has.
const ALWAYS_COUNTED: usize = 4;
const COUNTS: [(&str, &str, Count); 7] = [
    ("received_packets", "Distinct intact packets", |interval| Some(interval.received)),
    ("lost_packets", "Packets whose loss is final, wherever they were lost", |interval| Some(interval.lost)),
    ("reordered_packets", "Packets that a later one overtook", |interval| interval.reordered),
    ("duplicate_packets", "Further copies of packets", |interval| Some(interval.duplicates)),
    ("loss_periods", "Runs of consecutive lost packets", |interval| interval.loss_periods),
    ("corrupt_packets", "Packets whose payload was changed", |interval| interval.corrupt),
    ("past_deadline_packets", "Packets that came too late to use", |interval| interval.past_deadline),
];

const LEVELS: [(&str, &str, Level); 5] = [
    ("wire_bits_per_second", "The rate received in the latest interval", |interval| interval.wire_bps),
    ("delay_min_seconds", "The least delay in the latest interval", |interval| seconds(interval.delay_ns?.min)),
    ("delay_median_seconds", "The median delay in the latest interval", |interval| seconds(interval.delay_ns?.p50)),
    ("delay_p99_seconds", "The 99th percentile of delay in the latest interval", |interval| {
        seconds(interval.delay_ns?.p99)
    }),
    ("jitter_seconds", "Jitter as RFC 3550 defines it", |interval| Some(interval.jitter_rfc3550_ns? / 1e9)),
];

fn seconds(ns: i64) -> Option<f64> {
    Some(ns as f64 / 1e9)
}

struct Flow {
    counts: [Option<u64>; COUNTS.len()],
    events: BTreeMap<String, u64>,
    latest: Option<Interval>,
    /// Each interval's greatest delay that no later one has reached, with when it came.
    peaks_ns: VecDeque<(Instant, i64)>,
    updated: Instant,
}

impl Flow {
    /// A flow that has stopped has no rate and no delay.
    fn current(&self, now: Instant) -> Option<&Interval> {
        let is_fresh = |interval: &&Interval| {
            now.duration_since(self.updated).as_secs_f64()
                < 5.0 + 2.0 * interval.end_ns.saturating_sub(interval.start_ns) as f64 / 1e9
        };
        self.latest.as_ref().filter(is_fresh)
    }

    fn greatest_delay_ns(&self, now: Instant) -> Option<i64> {
        let peak = self.peaks_ns.iter().find(|(at, _)| now.duration_since(*at) < PEAK_WINDOW).map(|(_, ns)| *ns);
        peak.or(self.current(now).and_then(|interval| interval.delay_ns).map(|delay| delay.max))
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
    /// Of all flows. These are there from the start, so that `increase` sees what a flow lost before its first scrape.
    received: u64,
    lost: u64,
}

impl Metrics {
    fn flow(&mut self, name: &str, sender: Option<IpAddr>) -> &mut Flow {
        let sender = sender.map(|address| ("sender", address.to_canonical().to_string()));
        let labels: Labels = [("flow", show::printable(name))].into_iter().chain(sender).collect();
        if self.flows.len() >= MOST_FLOWS && !self.flows.contains_key(&labels) {
            let oldest = self.flows.iter().min_by_key(|(_, flow)| flow.updated).map(|(labels, _)| labels.clone());
            self.flows.remove(&oldest.unwrap_or_default());
        }
        let new = || Flow {
            counts: [None; COUNTS.len()],
            events: BTreeMap::new(),
            latest: None,
            peaks_ns: VecDeque::new(),
            updated: Instant::now(),
        };
        self.flows.entry(labels).or_insert_with(new)
    }

    pub fn add(&mut self, record: &Record) {
        match record {
            Record::Interval(interval) => self.add_interval(interval, None),
            // `increase` doesn't see the step by which a counter appears, so each starts at 0.
            Record::Plan(plan) => {
                for planned in &plan.flows {
                    let flow = self.flow(&planned.name, None);
                    flow.counts[..ALWAYS_COUNTED].iter_mut().for_each(|count| *count = count.or(Some(0)));
                    for (kind, _) in EventKind::NAMED {
                        flow.events.entry(kind.to_string()).or_default();
                    }
                }
            }
            Record::Event(event) => {
                let count = self.flow(&event.flow, None).events.entry(event.kind.to_string()).or_default();
                *count = count.saturating_add(event.summarises.unwrap_or(1));
            }
            _ => {}
        }
    }

    /// A server gives the `sender`, since its clients' flows have the same names.
    pub fn add_interval(&mut self, interval: &Interval, sender: Option<IpAddr>) {
        self.received = self.received.saturating_add(interval.received);
        self.lost = self.lost.saturating_add(interval.lost);
        let flow = self.flow(&interval.flow, sender);
        for (sum, (.., count)) in flow.counts.iter_mut().zip(COUNTS) {
            *sum = count(interval).map(|more| sum.unwrap_or(0).saturating_add(more)).or(*sum);
        }
        flow.latest = Some(interval.clone());
        let now = Instant::now();
        flow.updated = now;
        if let Some(delay) = interval.delay_ns {
            flow.peaks_ns.retain(|(at, ns)| *ns > delay.max && now.duration_since(*at) < PEAK_WINDOW);
            flow.peaks_ns.push_back((now, delay.max));
        }
    }

    pub fn page(&self, own: &[ProcessMetric]) -> String {
        self.page_at(Instant::now(), own)
    }

    fn page_at(&self, now: Instant, own: &[ProcessMetric]) -> String {
        let mut registry = Registry::with_prefix("wirepace");
        for (index, (name, help, _)) in COUNTS.into_iter().enumerate() {
            let family = Family::<Labels, Counter>::default();
            for (labels, count) in self.flows.iter().filter_map(|(labels, flow)| Some((labels, flow.counts[index]?))) {
                family.get_or_create(labels).inc_by(count);
            }
            registry.register(name, help, family);
        }
        let mut gauge = |name, help, level: &dyn Fn(&Flow) -> Option<f64>| {
            let family = Family::<Labels, Gauge<f64, AtomicU64>>::default();
            for (labels, value) in self.flows.iter().filter_map(|(labels, flow)| Some((labels, level(flow)?))) {
                family.get_or_create(labels).set(value);
            }
            registry.register(name, help, family);
        };
        for (name, help, level) in LEVELS {
            gauge(name, help, &|flow| level(flow.current(now)?));
        }
        gauge("delay_max_seconds", "The greatest delay in the last two minutes", &|flow| {
            seconds(flow.greatest_delay_ns(now)?)
        });
        registry.register(
            "all_received_packets",
            "Distinct intact packets of all flows",
            ConstCounter::new(self.received),
        );
        registry.register("all_lost_packets", "Lost packets of all flows", ConstCounter::new(self.lost));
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

#[cfg(test)]
#[allow(clippy::unwrap_used)]
mod tests {
    use serde_json::json;
    use wirepace_core::plan::Plan;

    use super::*;

    fn interval(max_ns: i64) -> Record {
        let delay = json!({"count": 9, "min": 1, "mean": 1, "p50": 1, "p90": 1, "p99": 1, "p999": 1, "max": max_ns});
        serde_json::from_value(json!({"record": "interval", "trial": 0, "flow": "a", "start_ns": 0, "end_ns": 1,
            "received": 9, "lost": 1, "duplicates": 0, "reordered": 0, "too_late": 0, "delay_ns": delay}))
        .unwrap()
    }

    #[test]
    fn a_spike_between_scrapes_is_seen_by_each_scraper_even_after_the_flow_stops() {
        let mut metrics = Metrics::default();
        [1000, 250_000_000, 1000].iter().for_each(|max_ns| metrics.add(&interval(*max_ns)));
        let after = |seconds| metrics.page_at(Instant::now() + Duration::from_secs(seconds), &[]);
        for seconds in [0, 15, 60] {
            assert!(after(seconds).contains("delay_max_seconds{flow=\"a\"} 0.25\n"), "{}", after(seconds));
        }
        assert!(!after(121).contains("delay_max_seconds{"));
    }

    #[test]
    fn counters_are_there_at_zero_before_anything_is_counted() {
        let mut metrics = Metrics::default();
        assert!(metrics.page(&[]).contains("wirepace_all_lost_packets_total 0\n"));
        let plan = Plan::parse("duration = '1h'\n[[flow]]\nname = 'a'\nfrom = 'b'\nto = 'c'\nrate = '1G'").unwrap();
        metrics.add(&Record::Plan(plan.into()));
        let page = metrics.page(&[]);
        assert!(page.contains("events_total{flow=\"a\",kind=\"outage\"} 0\n"), "{page}");
        assert!(page.contains("lost_packets_total{flow=\"a\"} 0\n") && !page.contains("corrupt_packets_total{"));
        metrics.add(&interval(1));
        assert!(metrics.page(&[]).contains("wirepace_all_lost_packets_total 1\n"));
    }
}
