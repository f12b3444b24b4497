//! Results as CSV tables. A column's name is its place in the JSON, with underscores for dots.

use std::io::Write;

use serde_json::{Value, json};
use wirepace_core::measure::event::Event;
use wirepace_core::results::document::Document;
use wirepace_core::results::record::Record;
use wirepace_core::results::result::TrialResult;
use wirepace_core::time::utc_of_ns;
use wirepace_core::{Context, Result, show};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CsvTable {
    Trials,
    Intervals,
    Histograms,
    Events,
}

const TRIALS: &str = "file trial verdict flow payload_bytes frame_bytes reply_bytes pattern.kind pattern.gap_ns \
    sender.engine sender.mode sender.packets sender.requested_wire_bps sender.wire_bps sender.cpu_ns_per_packet \
    receiver.engine receiver.mode receiver.timestamp receiver.packets receiver.wire_bps receiver.payload_bps \
    receiver.cpu_ns_per_packet lost.total lost.sender lost.nic lost.receiver lost.unattributed lost.path loss_ratio \
    loss_periods too_late past_deadline corrupt duplicates reordered reorder_extent_max delay_ns.min delay_ns.mean delay_ns.p50 \
    delay_ns.p99 delay_ns.p999 delay_ns.max delay_ns.clock delay_ns.error_bound ipdv_ns.min ipdv_ns.p99 ipdv_ns.max \
    pdv_ns.p50 pdv_ns.p99 pdv_ns.p999 spacing_ns.min spacing_ns.p50 spacing_ns.p99 spacing_ns.max jitter_rfc3550_ns \
    goodput_bps retransmits congestion min_rtt_ns mean_rtt_ns max_cwnd_bytes limited_by ecn.not_ect ecn.ect0 ecn.ect1 ecn.ce \
    receiver.packets_per_second receiver.capture round phase";
const INTERVALS: &str = "file trial flow utc start_ns end_ns received lost loss_periods corrupt duplicates reordered \
    too_late past_deadline wire_bps delay_ns.min delay_ns.mean delay_ns.p50 delay_ns.p99 delay_ns.p999 delay_ns.max \
    jitter_rfc3550_ns goodput_bps retransmits cwnd_bytes rtt_ns";
const HISTOGRAMS: &str = "file trial flow quantity value count";
const EVENTS: &str = "file flow kind utc utc_ns duration_ns packets summarises delay_before_ns step_ns detail place";

/// Writes rows as their records arrive.
pub struct CsvWriter<W: Write> {
    table: CsvTable,
    columns: Vec<&'static str>,
    writer: csv::Writer<W>,
    /// A soak's events wait for the end of their file, since they learn their places from later records.
    events: Vec<Event>,
    pub rows: u64,
}

/// A spreadsheet runs a cell that starts like a formula, even a quoted one. An apostrophe makes it text.
pub(super) fn inert(text: &str) -> String {
    let text = show::printable(text);
    if text.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{text}") } else { text }
}

/// For each of a comparison's trials: how many times its contender has run in its phase, and the phase. Each size
/// starts at the top rate, so any other pace is the paced phase.
fn rounds(trials: &[TrialResult]) -> Vec<Option<(usize, &'static str)>> {
    let flows = || trials.iter().filter_map(|trial| trial.flows.first());
    let mut earlier = Vec::new();
    let place = |trial: &TrialResult| {
        let flow = trial.flows.first()?;
        let top = flows().find(|first| first.payload_bytes == flow.payload_bytes)?.pattern;
        let phase = if flow.pattern == top { "top" } else { "paced" };
        let case = (flow.payload_bytes, flow.receiver.setup.as_ref().map(|end| (end.mode, end.capture)), phase);
        earlier.push(case);
        Some((earlier.iter().filter(|other| **other == case).count(), phase))
    };
    trials.iter().map(place).collect()
}

impl<W: Write> CsvWriter<W> {
    pub fn new(table: CsvTable, out: W) -> Result<Self> {
        let columns = match table {
            CsvTable::Trials => TRIALS,
            CsvTable::Intervals => INTERVALS,
            CsvTable::Histograms => HISTOGRAMS,
            CsvTable::Events => EVENTS,
        };
        let columns = columns.split(' ').collect::<Vec<_>>();
        let mut writer = csv::Writer::from_writer(out);
        writer.write_record(columns.iter().map(|column| column.replace('.', "_"))).cannot("write the table")?;
        Ok(Self { table, columns, writer, events: Vec::new(), rows: 0 })
    }

    /// Each column is taken from `own` if it is there, and otherwise from `rest`.
    fn row(&mut self, own: &Value, rest: &Value) -> Result<()> {
        let cell =
            |column: &&str| match own.get(column).unwrap_or_else(|| column.split('.').fold(rest, |at, key| &at[key])) {
                Value::Null => String::new(),
                Value::String(text) => inert(text),
                other => other.to_string(),
            };
        self.rows += 1;
        self.writer.write_record(self.columns.iter().map(cell)).cannot("write the table")
    }

    pub fn add(&mut self, file: &str, record: &Record) -> Result<()> {
        match (self.table, record) {
            (CsvTable::Intervals, Record::Interval(interval)) => {
                let bare = wirepace_core::results::record::Interval { delay_bins: Vec::new(), ..(**interval).clone() };
                self.row(&json!({"file": file, "utc": interval.utc_ns.map(utc_of_ns)}), &json!(bare))
            }
            (CsvTable::Intervals, Record::TcpInterval(interval)) => {
                let own = json!({"file": file, "flow": interval.stream, "utc": interval.utc_ns.map(utc_of_ns)});
                self.row(&own, &json!(interval))
            }
            (CsvTable::Events, Record::Event(event)) => {
                self.events.push(event.clone());
                Ok(())
            }
            (CsvTable::Events, Record::SoakTrialEnd(end)) => {
                if !end.places.is_empty() {
                    self.events.iter_mut().for_each(|event| end.place(event));
                }
                Ok(())
            }
            (CsvTable::Histograms, Record::Histograms { trial, flow, histograms }) => {
                for (quantity, distribution) in json!(histograms).as_object().into_iter().flatten() {
                    let own = json!({"file": file, "trial": trial, "flow": flow, "quantity": quantity});
                    for bin in distribution["bins"].as_array().into_iter().flatten() {
                        self.row(&own, &json!({"value": bin[0], "count": bin[1]}))?;
                    }
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// After a file's records. Trials come from its document, so that one that was cut has its row too.
    pub fn add_document(&mut self, file: &str, document: &Document) -> Result<()> {
        for event in std::mem::take(&mut self.events) {
            self.row(&json!({"file": file}), &json!(event))?;
        }
        if self.table != CsvTable::Trials {
            return Ok(());
        }
        let rounds = if document.header.command == "compare" { rounds(&document.trials) } else { Vec::new() };
        for (number, trial) in document.trials.iter().enumerate() {
            let (round, phase) = rounds.get(number).copied().flatten().unzip();
            for flow in
                trial.flows.iter().map(|flow| json!(flow)).chain(trial.streams.iter().map(|stream| json!(stream)))
            {
                self.row(
                    &json!({"file": file, "trial": number, "verdict": trial.verdict, "flow": flow["name"],
                        "round": round, "phase": phase}),
                    &flow,
                )?;
            }
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<()> {
        self.writer.flush().cannot("write the table")
    }
}
