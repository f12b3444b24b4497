//! Records as plain lines that suit a terminal or a log.

use wirepace_core::results::record::{FlowStart, Interval, Record};
use wirepace_core::results::result::TrialResult;
use wirepace_core::show::{self, count};

use super::flow::{self, WIDEST_NAME, ends, ns, oddities};
use super::soak::SoakText;
use super::table::{indented, or_dash};
use super::tcp;

/// With more flows than this, histograms are left to the JSON and the result file.
const MOST_FLOWS_DRAWN: usize = 2;

/// Follows one trial in full: its set-up, each interval, and its results.
#[derive(Default)]
pub struct TrialText {
    /// The width of the column of flows' names, which is 0 for a lone flow.
    name_width: usize,
    time_decimals: Option<usize>,
    soak: SoakText,
}

impl TrialText {
    pub fn lines(&mut self, record: &Record) -> Vec<String> {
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
                let heading = self.columns(
                    ["time", "flow", "received", "packets", "lost", "delay", "99% delay", "jitter"].map(String::from),
                );
                starts(flows).into_iter().chain([String::new(), heading]).collect()
            }
            Record::Interval(interval) => vec![self.interval(interval)],
            Record::TcpStart { trial, spec, .. } => {
                (*trial > 0).then(String::new).into_iter().chain(tcp::start(spec)).collect()
            }
            Record::TcpInterval(interval) => vec![tcp::interval(interval)],
            Record::Result { result, .. } => results(result),
            _ => Vec::new(),
        }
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
        line + &oddities(interval)
    }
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

fn results(trial: &TrialResult) -> Vec<String> {
    let mut lines = Vec::new();
    for flow in &trial.flows {
        lines.extend([String::new(), flow.name.clone()]);
        lines.extend(indented(flow::results(flow)));
        if trial.flows.len() <= MOST_FLOWS_DRAWN {
            lines.extend(indented(flow::histograms(flow)));
        }
    }
    if trial.flows.len() > MOST_FLOWS_DRAWN {
        lines.push(String::new());
        lines.extend(flow::overview(&trial.flows));
    }
    lines.push(String::new());
    lines.extend(trial.streams.iter().flat_map(tcp::results));
    lines.extend(trial.warnings.iter().map(|warning| format!("warning: {warning}")));
    lines.push(format!("{}: {}", trial.verdict, trial.reason));
    lines
}
