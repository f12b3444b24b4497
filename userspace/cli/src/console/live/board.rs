//! What the live view shows, folded from the records. Its size doesn't depend on the run's length.

use std::collections::VecDeque;
use std::time::Instant;

use wirepace_core::measure::distribution::{Distribution, Stats};
use wirepace_core::results::record::{Header, Interval, Record};
use wirepace_core::results::result::TrialResult;
use wirepace_core::results::tcp_stream::TcpInterval;
use wirepace_core::show::{self, counted};
use wirepace_report::text::command::command_line;
use wirepace_report::text::flow::total_loss;

/// A histogram covers this many intervals.
const RECENT: usize = 10;
const RATES_KEPT: usize = 400;
const NOTES_KEPT: usize = 3;

#[derive(Default)]
pub struct Board {
    pub command: String,
    pub trial: Option<usize>,
    pub expected_end: Option<Instant>,
    pub flows: Vec<Flow>,
    pub streams: Vec<Stream>,
    pub notes: VecDeque<String>,
    /// Where the last finished trial's packets were lost, which is known only at its end.
    pub last_ledger: Option<String>,
}

#[derive(Default)]
pub struct Flow {
    pub name: String,
    pub received: u64,
    pub lost: u64,
    pub reordered: Option<u64>,
    pub duplicates: u64,
    pub too_late: u64,
    pub corrupt: Option<u64>,
    pub rates: VecDeque<Option<f64>>,
    pub recent: VecDeque<Interval>,
}

pub struct Stream {
    pub latest: TcpInterval,
    pub retransmits: Option<u64>,
    pub rates: VecDeque<Option<f64>>,
}

fn push<T>(queue: &mut VecDeque<T>, item: T, most: usize) {
    if queue.len() == most {
        queue.pop_front();
    }
    queue.push_back(item);
}

fn plus(sum: Option<u64>, more: Option<u64>) -> Option<u64> {
    more.map(|more| more.saturating_add(sum.unwrap_or(0))).or(sum)
}

impl Flow {
    fn add(&mut self, interval: &Interval) {
        for (sum, more) in [
            (&mut self.received, interval.received),
            (&mut self.lost, interval.lost),
            (&mut self.duplicates, interval.duplicates),
            (&mut self.too_late, interval.too_late),
        ] {
            *sum = sum.saturating_add(more);
        }
        self.reordered = plus(self.reordered, interval.reordered);
        self.corrupt = plus(self.corrupt, interval.corrupt);
        push(&mut self.rates, interval.wire_bps, RATES_KEPT);
        push(&mut self.recent, interval.clone(), RECENT);
    }

    pub fn recent_delays(&self) -> Option<Distribution> {
        let mut sum = None;
        for interval in self.recent.iter().filter(|interval| !interval.delay_bins.is_empty()) {
            let bins = interval.delay_bins.clone();
            let one = interval.delay_ns.map(|Stats { min, max, mean, .. }| Distribution { min, max, mean, bins });
            Distribution::merge(&mut sum, &one);
        }
        sum
    }
}

fn ledger(trial: usize, result: &TrialResult) -> String {
    let lost = (!result.flows.is_empty()).then(|| format!("; lost: {}", total_loss(&result.flows)));
    format!("trial {}: {}{}", trial + 1, result.verdict, lost.unwrap_or_default())
}

impl Board {
    pub fn new(header: &Header) -> Self {
        Self { command: command_line(header), ..Self::default() }
    }

    pub fn rows(&self) -> usize {
        self.flows.len() + self.streams.len()
    }

    pub fn add(&mut self, record: &Record) {
        match record {
            Record::Notice(note) => push(&mut self.notes, note.sentence(), NOTES_KEPT),
            Record::Event(event) => {
                let packets =
                    event.packets.map(|packets| format!(" of {}", counted(packets, "packet"))).unwrap_or_default();
                let length = show::ns(event.duration_ns as f64);
                let note = format!("{} {}: {}{packets}, for {length}", event.utc, event.flow, event.kind);
                push(&mut self.notes, note, NOTES_KEPT);
            }
            Record::Start { trial, flows, .. } => {
                self.begin(*trial);
                for start in flows {
                    self.flow(&start.spec.name);
                }
            }
            Record::TcpStart { trial, .. } => self.begin(*trial),
            Record::Interval(interval) => self.flow(&interval.flow).add(interval),
            Record::TcpInterval(interval) => self.add_tcp(interval),
            Record::Result { trial, result } => self.last_ledger = Some(ledger(*trial, result)),
            _ => {}
        }
    }

    /// A soak's flows can start one by one, and again, within one trial.
    fn begin(&mut self, trial: usize) {
        if self.trial.replace(trial).is_some_and(|last| last != trial) {
            self.flows.clear();
            self.streams.clear();
        }
    }

    fn flow(&mut self, name: &str) -> &mut Flow {
        let index = self.flows.iter().position(|flow| flow.name == name).unwrap_or_else(|| {
            self.flows.push(Flow { name: name.into(), ..Flow::default() });
            self.flows.len() - 1
        });
        &mut self.flows[index]
    }

    fn add_tcp(&mut self, interval: &TcpInterval) {
        let index =
            self.streams.iter().position(|stream| stream.latest.stream == interval.stream).unwrap_or_else(|| {
                self.streams.push(Stream { latest: interval.clone(), retransmits: None, rates: VecDeque::new() });
                self.streams.len() - 1
            });
        let stream = &mut self.streams[index];
        (stream.latest, stream.retransmits) = (interval.clone(), plus(stream.retransmits, interval.retransmits));
        push(&mut stream.rates, interval.goodput_bps, RATES_KEPT);
    }
}
