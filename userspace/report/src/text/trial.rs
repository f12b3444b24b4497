//! Records as plain lines that suit a terminal or a log.

use wirepace_core::measure::distribution::Stats;
use wirepace_core::results::record::{FlowStart, Interval, Record};
use wirepace_core::results::result::TrialResult;
use wirepace_core::show::{self, count};
use wirepace_core::trial::Direction;

use super::flow::{self, WIDEST_NAME, anomalies, ends, ns};
use super::many::{Batches, total};
use super::soak::SoakText;
use super::table::{indented, or_dash};
use super::{inside, tcp};

/// With more flows than this, histograms are left to the JSON and the result file.
const MOST_FLOWS_DRAWN: usize = 2;
/// With more flows than this, a terminal gets their sums and a table.
const MOST_FLOWS_LISTED: usize = 4;

/// Follows one trial in full: its set-up, each interval, and its results.
#[derive(Default)]
pub struct TrialText {
    /// The width of the column of flows' names, which is 0 for a lone flow.
    name_width: usize,
    time_decimals: Option<usize>,
    soak: SoakText,
    is_brief: bool,
    /// For `listen`, whose sources aren't known at the start and have no delay: whether their table has begun.
    has_source_table: Option<bool>,
    /// The flows of each direction, when there are too many for a line each.
    groups: Vec<(Direction, Vec<String>, Batches<Interval>)>,
    streams: Option<tcp::Streams>,
}

impl TrialText {
    /// Brief text has no histograms, and summarises many flows and dense events.
    pub fn new(command: &str, is_brief: bool) -> Self {
        let soak = if is_brief { SoakText::brief() } else { SoakText::default() };
        Self { is_brief, soak, has_source_table: (command == "listen").then_some(false), ..Self::default() }
    }

    fn summarises(&self, flows: usize) -> bool {
        self.is_brief && flows > MOST_FLOWS_LISTED
    }

    pub fn lines(&mut self, record: &Record) -> Vec<String> {
        if let (Record::Interval(interval), Some(has_table)) = (record, &mut self.has_source_table) {
            let headings = ["time", "received", "packets", "lost", "reordered", "duplicates", "source"];
            let heading = (!std::mem::replace(has_table, true)).then(|| source_columns(headings.map(String::from)));
            return heading.into_iter().chain([source_row(interval)]).collect();
        }
        if let Some(lines) = self.soak.lines(record) {
            return lines;
        }
        match record {
            Record::Start { flows, .. } => {
                self.name_width = flows
                    .iter()
                    .map(|flow| flow.spec.name.len().min(WIDEST_NAME) + 2)
                    .max()
                    .filter(|_| flows.len() > 1)
                    .unwrap_or(0);
                let group = |flows: &[FlowStart]| {
                    let names = flows.iter().map(|flow| flow.spec.name.clone()).collect();
                    (flows[0].spec.direction, names, Batches::new(flows.len()))
                };
                self.groups.clear();
                if self.summarises(flows.len()) {
                    self.groups.extend(flows.chunk_by(|a, b| a.spec.direction == b.spec.direction).map(group));
                    self.name_width = "  forward, 64 flows".len();
                }
                let key = (!self.groups.is_empty())
                    .then(|| "Each line adds the flows up, and gives the worst flow's delay and jitter.".into());
                let heading = self.columns(
                    ["time", "flow", "received", "packets", "lost", "delay", "99% delay", "jitter"].map(String::from),
                );
                // A flow to a multicast group has no intervals.
                if flows.iter().any(|flow| flow.spec.settings.ttl.is_some()) {
                    return starts(flows);
                }
                starts(flows).into_iter().chain([String::new()]).chain(key).chain([heading]).collect()
            }
            Record::Interval(interval) => {
                let group = self.groups.iter_mut().find(|(_, names, _)| names.contains(&interval.flow));
                let Some((direction, _, batches)) = group else { return vec![self.interval(interval)] };
                let (direction, due) = (*direction, batches.add(interval.start_ns, Interval::clone(interval)));
                due.into_iter().filter_map(|batch| sum(direction, batch)).map(|sum| self.interval(&sum)).collect()
            }
            Record::TcpStart { trial, spec, .. } => {
                self.streams = self.summarises(spec.directions.len()).then(|| tcp::Streams::new(spec.directions.len()));
                (*trial > 0).then(String::new).into_iter().chain(tcp::start(spec)).collect()
            }
            Record::TcpInterval(interval) => match &mut self.streams {
                Some(streams) => streams.add(interval),
                None => vec![tcp::interval(interval)],
            },
            // The trial's intervals have all come.
            Record::Histograms { .. } => self.last_sums(),
            Record::Result { result, .. } => [self.last_sums(), results(result, self.is_brief)].concat(),
            _ => Vec::new(),
        }
    }

    fn last_sums(&mut self) -> Vec<String> {
        let mut lines = self.streams.take().map(tcp::Streams::finish).unwrap_or_default();
        for (direction, _, mut batches) in std::mem::take(&mut self.groups) {
            let sums = batches.take_rest().into_iter().filter_map(|batch| sum(direction, batch));
            lines.extend(sums.map(|sum| self.interval(&sum)));
        }
        lines
    }

    fn columns(&self, [time, name, rate, packets, lost, delay, tail, jitter]: [String; 8]) -> String {
        let name = if self.name_width > 0 { format!("{name:>0$}", self.name_width) } else { String::new() };
        format!("{time:>8}{name}{rate:>14}{packets:>12}{lost:>9}{delay:>11}{tail:>11}{jitter:>11}")
    }

    fn interval(&mut self, interval: &Interval) -> String {
        let decimals = *self.time_decimals.get_or_insert(if interval.end_ns % 100_000_000 == 0 { 1 } else { 2 });
        let line = self.columns([
            format!("{:.decimals$} s", interval.end_ns as f64 / 1e9),
            interval.flow.clone(),
            or_dash(interval.wire_bps, show::bps),
            count(interval.received),
            count(interval.lost),
            or_dash(interval.delay_ns, |delay| ns(delay.p50)),
            or_dash(interval.delay_ns, |delay| ns(delay.p99)),
            or_dash(interval.jitter_rfc3550_ns, show::ns),
        ]);
        line + &anomalies(interval)
    }
}

fn source_columns([time, rate, packets, lost, reordered, duplicates, source]: [String; 7]) -> String {
    format!("{time:>9}{rate:>14}{packets:>12}{lost:>10}{reordered:>11}{duplicates:>12}  {source}")
}

fn source_row(interval: &Interval) -> String {
    source_columns([
        format!("{:.2} s", interval.end_ns as f64 / 1e9),
        interval.wire_bps.map_or("-".into(), show::bps),
        count(interval.received),
        count(interval.lost),
        or_dash(interval.reordered, count),
        count(interval.duplicates),
        interval.flow.clone(),
    ])
}

/// The counts and rates of several flows in one interval, with the worst of their delays.
fn sum(direction: Direction, batch: Vec<Interval>) -> Option<Interval> {
    let count = |of: fn(&Interval) -> u64| total(batch.iter().map(of));
    let delays = || batch.iter().filter_map(|one| one.delay_ns);
    let slowest = delays().max_by_key(|delay| delay.p50);
    Some(Interval {
        flow: format!("{direction}, {}", show::counted(batch.len() as u64, "flow")),
        end_ns: batch.iter().map(|one| one.end_ns).max()?,
        wire_bps: batch.iter().filter_map(|one| one.wire_bps).reduce(|a, b| a + b),
        received: count(|one| one.received),
        lost: count(|one| one.lost),
        reordered: batch.iter().filter_map(|one| one.reordered).reduce(u64::saturating_add),
        duplicates: count(|one| one.duplicates),
        too_late: count(|one| one.too_late),
        corrupt: Some(count(|one| one.corrupt.unwrap_or(0))),
        past_deadline: Some(count(|one| one.past_deadline.unwrap_or(0))),
        delay_ns: slowest.zip(delays().map(|delay| delay.p99).max()).map(|(slowest, p99)| Stats { p99, ..slowest }),
        jitter_rfc3550_ns: batch.iter().filter_map(|one| one.jitter_rfc3550_ns).reduce(f64::max),
        ..batch.first()?.clone()
    })
}

/// The flows that go one way are alike, so the first stands for them all.
fn starts(flows: &[FlowStart]) -> Vec<String> {
    let describe = |group: &[FlowStart]| {
        let first = &group[0];
        let direction = group[0].spec.direction;
        let title =
            if group.len() > 1 { format!("{direction}, {} flows, each", group.len()) } else { direction.to_string() };
        std::iter::once(format!("{title}: {}", flow::plan(first))).chain(indented(ends(first)))
    };
    flows.chunk_by(|a, b| a.spec.direction == b.spec.direction).flat_map(describe).collect()
}

fn results(trial: &TrialResult, is_brief: bool) -> Vec<String> {
    let is_summary = is_brief && trial.flows.len() > MOST_FLOWS_LISTED;
    let mut lines = Vec::new();
    for flow in trial.flows.iter().filter(|_| !is_summary) {
        lines.extend([String::new(), flow.name.clone()]);
        lines.extend(indented(flow::results(flow)));
        if !is_brief && trial.flows.len() <= MOST_FLOWS_DRAWN {
            lines.extend(indented(flow::histograms(flow)));
        }
    }
    if trial.flows.len() > MOST_FLOWS_DRAWN {
        lines.push(String::new());
        lines.extend(flow::overview(&trial.flows));
    }
    if is_summary {
        lines.extend([String::new(), "all flows".into()]);
        lines.extend(indented(flow::totals(&trial.flows)));
        lines.push("--verbose gives each flow in full, and so does `wirepace report`.".into());
    }
    lines.push(String::new());
    lines.extend(trial.streams.iter().flat_map(tcp::results));
    lines.extend(trial.loaded_delay.iter().flat_map(|delay| tcp::loaded_delay(delay)));
    lines.extend(inside::lines(trial));
    lines.extend(trial.warnings.iter().map(|warning| format!("warning: {warning}")));
    lines.push(format!("{}: {}", trial.verdict, trial.reason));
    lines
}
