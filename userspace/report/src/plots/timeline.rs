//! Intervals and events, reduced as they stream to what a plot can show.

use std::collections::BTreeMap;

use wirepace_core::measure::event::{Event, EventKind};
use wirepace_core::measure::incident::LossSpan;
use wirepace_core::results::record::Interval;
use wirepace_core::results::tcp_stream::TcpInterval;
use wirepace_core::trial::MOST_FLOWS;

use super::columns::{Band, Columns, Merge, either};

/// Only so many flows keep their delays' bins, which take most of the memory.
pub const MOST_HEAT_MAPS: usize = 6;
/// Sixteen cells for each doubling of the distance from a flow's first median: finer than an interval's own bins.
const CELL_BITS: u32 = 4;
/// Only a damaged file has more between two intervals of a flow.
const MOST_LOSSES_WAITING: usize = 1 << 14;

#[derive(Default)]
pub struct Timeline {
    pub is_soak: bool,
    /// By flow, in a soak: the sender and the receiver, in a phrase.
    pub hosts: BTreeMap<String, String>,
    pub flows: Vec<FlowLane>,
    pub streams: Vec<StreamLane>,
    pub events: Vec<EventLane>,
    /// There were more than [`MOST_FLOWS`] flows or streams.
    pub is_partial: bool,
    /// The file doesn't say when some losses happened, so they are where they became final.
    pub has_undated_losses: bool,
    /// By flow. A soak's loss events come just before the interval that counts their packets.
    waiting_losses: BTreeMap<String, Vec<LossSpan>>,
}

pub struct FlowLane {
    pub name: String,
    /// Its times are since 1970, and not since its first arrival.
    pub is_utc: bool,
    pub traffic: Columns<Traffic>,
    pub delays: Option<Columns<Delays>>,
    baseline_ns: Option<i64>,
}

#[derive(Clone)]
pub struct Traffic {
    pub wire_bps: Option<Band>,
    pub lost: u64,
    pub delay_ns: Option<Band>,
}

/// Counts by the middle of each cell.
#[derive(Clone)]
pub struct Delays(pub BTreeMap<i64, u64>);

pub struct StreamLane {
    pub trial: usize,
    pub name: String,
    pub columns: Columns<Stream>,
}

#[derive(Clone)]
pub struct Stream {
    pub goodput_bps: Option<Band>,
    pub cwnd_bytes: Option<Band>,
    pub rtt_ns: Option<Band>,
    pub retransmits: u64,
}

pub struct EventLane {
    pub flow: String,
    pub kind: EventKind,
    pub columns: Columns<Events>,
}

#[derive(Clone)]
pub struct Events {
    pub count: u64,
    pub packets: Option<u64>,
    pub first: Event,
}

impl Merge for Traffic {
    fn merge(&mut self, other: Self) {
        self.wire_bps = either(self.wire_bps, other.wire_bps, Band::with);
        self.delay_ns = either(self.delay_ns, other.delay_ns, Band::with);
        self.lost = self.lost.saturating_add(other.lost);
    }
}

impl Delays {
    fn count(&mut self, cell: i64, packets: u64) {
        let sum = self.0.entry(cell).or_default();
        *sum = sum.saturating_add(packets);
    }
}

impl Merge for Delays {
    fn merge(&mut self, other: Self) {
        other.0.into_iter().for_each(|(cell, packets)| self.count(cell, packets));
    }
}

impl Merge for Stream {
    fn merge(&mut self, other: Self) {
        self.goodput_bps = either(self.goodput_bps, other.goodput_bps, Band::with);
        self.cwnd_bytes = either(self.cwnd_bytes, other.cwnd_bytes, Band::with);
        self.rtt_ns = either(self.rtt_ns, other.rtt_ns, Band::with);
        self.retransmits = self.retransmits.saturating_add(other.retransmits);
    }
}

impl Merge for Events {
    fn merge(&mut self, other: Self) {
        self.count = self.count.saturating_add(other.count);
        self.packets = either(self.packets, other.packets, u64::saturating_add);
    }
}

fn cell(delay_ns: i64, baseline_ns: i64) -> i64 {
    let distance = delay_ns.abs_diff(baseline_ns);
    let shift = distance.checked_ilog2().unwrap_or(0).saturating_sub(CELL_BITS);
    let middle = (distance >> shift << shift) + (1 << shift >> 1);
    if delay_ns < baseline_ns {
        baseline_ns.saturating_sub_unsigned(middle)
    } else {
        baseline_ns.saturating_add_unsigned(middle)
    }
}

/// The lane that `is_it` picks, or a new one if there is room.
fn lane<T>(lanes: &mut Vec<T>, most: usize, is_it: impl Fn(&T) -> bool, new: impl FnOnce() -> T) -> Option<&mut T> {
    let index = lanes.iter().position(is_it).unwrap_or(lanes.len());
    if index == lanes.len() && index < most {
        lanes.push(new());
    }
    lanes.get_mut(index)
}

impl Timeline {
    pub fn add_interval(&mut self, interval: &Interval) {
        // Other runs are plotted from their own starts, so that they can be laid over each other.
        let utc_ns = interval.utc_ns.filter(|_| self.is_soak);
        let has_heat_map = self.flows.len() < MOST_HEAT_MAPS;
        let new = || FlowLane {
            name: interval.flow.clone(),
            is_utc: utc_ns.is_some(),
            traffic: Columns::default(),
            delays: has_heat_map.then(Columns::default),
            baseline_ns: None,
        };
        let Some(lane) = lane(&mut self.flows, MOST_FLOWS, |lane| lane.name == interval.flow, new) else {
            return self.is_partial = true;
        };
        let length_ns = interval.end_ns.saturating_sub(interval.start_ns);
        let start_ns = utc_ns.unwrap_or(interval.start_ns);
        let end_ns = start_ns.saturating_add(length_ns);
        let traffic = Traffic {
            wire_bps: interval.wire_bps.map(|rate| Band::of(rate, length_ns as f64)),
            lost: 0,
            delay_ns: interval.delay_ns.map(|delay| Band {
                mean: delay.mean,
                least: delay.min as f64,
                most: delay.max as f64,
                weight: delay.count as f64,
            }),
        };
        let of_events = self.waiting_losses.remove(&interval.flow).unwrap_or_default();
        let losses = if utc_ns.is_some() { &of_events } else { &interval.losses };
        if losses.iter().map(|loss| loss.packets).fold(0, u64::saturating_add) == interval.lost {
            lane.traffic.add(start_ns, end_ns, traffic);
            let only = |lost| Traffic { wire_bps: None, lost, delay_ns: None };
            losses.iter().for_each(|loss| lane.traffic.share_out(loss.start_ns, loss.end_ns, loss.packets, only));
        } else {
            lane.traffic.add(start_ns, end_ns, Traffic { lost: interval.lost, ..traffic });
            self.has_undated_losses |= interval.lost > 0;
        }

        let stats = interval.delay_ns.filter(|_| !interval.delay_bins.is_empty());
        if let Some((columns, stats)) = lane.delays.as_mut().zip(stats) {
            let baseline_ns = *lane.baseline_ns.get_or_insert(stats.p50);
            let mut delays = Delays(BTreeMap::new());
            interval.delay_bins.iter().for_each(|(delay, packets)| delays.count(cell(*delay, baseline_ns), *packets));
            columns.add(start_ns, end_ns, delays);
        }
    }

    pub fn add_tcp_interval(&mut self, interval: &TcpInterval) {
        let is_it = |lane: &StreamLane| lane.trial == interval.trial && lane.name == interval.stream;
        let new = || StreamLane { trial: interval.trial, name: interval.stream.clone(), columns: Columns::default() };
        let Some(lane) = lane(&mut self.streams, MOST_FLOWS, is_it, new) else { return self.is_partial = true };
        let spread = |value: f64| Band::of(value, interval.end_ns.saturating_sub(interval.start_ns) as f64);
        let stream = Stream {
            goodput_bps: interval.goodput_bps.map(spread),
            cwnd_bytes: interval.cwnd_bytes.map(|bytes| spread(bytes as f64)),
            rtt_ns: interval.rtt_ns.map(|ns| spread(ns as f64)),
            retransmits: interval.retransmits.unwrap_or(0),
        };
        lane.columns.add(interval.start_ns, interval.end_ns, stream);
    }

    pub fn add_event(&mut self, event: &Event) {
        let is_it = |lane: &EventLane| lane.kind == event.kind && lane.flow == event.flow;
        let new = || EventLane { flow: event.flow.clone(), kind: event.kind, columns: Columns::default() };
        let Some(lane) = lane(&mut self.events, MOST_FLOWS * EventKind::NAMED.len(), is_it, new) else {
            return self.is_partial = true;
        };
        let events = Events { count: event.summarises.unwrap_or(1), packets: event.packets, first: event.clone() };
        let (start_ns, end_ns) = (event.utc_ns, event.utc_ns.saturating_add(event.duration_ns));
        lane.columns.add(start_ns, end_ns, events);
        if event.kind == EventKind::Loss {
            let waiting = self.waiting_losses.entry(event.flow.clone()).or_default();
            waiting.truncate(MOST_LOSSES_WAITING);
            waiting.push(LossSpan { start_ns, end_ns, packets: event.packets.unwrap_or(0) });
        }
    }
}
