//! The one stream of records behind the live display, the result file and the JSON document.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::result::{ClockBasis, EndSetup, TrialResult};
use super::tcp_stream::TcpInterval;
use crate::findings::{Failure, Level, Notice};
use crate::measure::distribution::{Distribution, Stats};
use crate::measure::event::{Event, EventPlace, is_zero};
use crate::measure::incident::LossSpan;
use crate::measure::parts::SizeTally;
use crate::measure::tally::{Counts, Histograms, Tally};
use crate::packet::frame::Encapsulation;
use crate::plan::Plan;
use crate::trial::{FlowSpec, TcpSpec};

/// The version of the JSON document and of the result file.
pub const SCHEMA: u32 = 1;
/// An interval keeps eight bins for each doubling of the distance from its median delay.
const INTERVAL_BIN_BITS: u32 = 3;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "record", rename_all = "snake_case")]
pub enum Record {
    Header(Header),
    /// Something that is being waited for or worked round.
    Notice(Box<Notice>),
    /// A trial's engines are proven and its load is about to start.
    Start {
        trial: usize,
        utc: String,
        flows: Vec<FlowStart>,
    },
    Interval(Box<Interval>),
    /// A soak's plan, with its start fixed. It takes the place of `Start`.
    Plan(Box<Plan>),
    #[serde(rename = "stint")]
    SoakTrial(Box<SoakTrial>),
    Checkpoint(Box<Checkpoint>),
    #[serde(rename = "stint_end")]
    SoakTrialEnd(Box<SoakTrialEnd>),
    /// Something on a soak's timeline.
    Event(Event),
    TcpStart {
        trial: usize,
        utc: String,
        spec: TcpSpec,
    },
    TcpInterval(TcpInterval),
    /// A flow's distributions at full resolution.
    Histograms {
        trial: usize,
        flow: String,
        histograms: Box<Histograms<Option<Distribution>>>,
    },
    Result {
        trial: usize,
        result: TrialResult,
    },
    /// The summary so far, which stands in for `End`'s in a file that is cut short.
    Progress {
        summary: Map<String, Value>,
    },
    /// The last record.
    End {
        summary: Map<String, Value>,
        error: Option<Failure>,
    },
}

impl Record {
    /// The values of the `record` key. A reader skips any other, which a later version wrote.
    pub const KINDS: &[&str] = &[
        "header",
        "notice",
        "start",
        "interval",
        "plan",
        "stint",
        "checkpoint",
        "stint_end",
        "event",
        "tcp_start",
        "tcp_interval",
        "histograms",
        "result",
        "progress",
        "end",
    ];

    pub fn of_note(note: impl Into<Notice>) -> Self {
        Self::Notice(Box::new(Notice { level: Level::Note, ..note.into() }))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Header {
    pub schema: u32,
    pub command: String,
    pub version: String,
    pub arguments: Vec<String>,
    pub started_utc: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FlowStart {
    pub spec: FlowSpec,
    pub frame_bytes: u32,
    pub wire_bits: f64,
    pub sender: EndSetup,
    /// `None` if it is another tool.
    pub receiver: Option<EndSetup>,
    /// The near end's port for each sub-flow, if there are several.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub local_ports: Vec<u16>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Interval {
    pub trial: usize,
    pub flow: String,
    /// The interval's start, counted from the flow's first arrival.
    pub start_ns: i64,
    pub end_ns: i64,
    /// When the interval began, in ns since 1970 on the clock of the host that ran the command. The earliest files
    /// give it only in soaks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub utc_ns: Option<i64>,
    /// How far that clock was ahead of the sender's.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub clock_offset_ns: i64,
    pub received: u64,
    /// Losses that became final in this interval.
    pub lost: u64,
    /// When those packets were due, which is earlier. A soak gives this in its events.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub losses: Vec<LossSpan>,
    pub loss_periods: Option<u64>,
    pub corrupt: Option<u64>,
    pub duplicates: u64,
    pub reordered: Option<u64>,
    pub reorder_extent_max: Option<u64>,
    pub too_late: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub past_deadline: Option<u64>,
    pub wire_bps: Option<f64>,
    pub delay_ns: Option<Stats>,
    /// The delays in coarse bins: the middle of each, and its count.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub delay_bins: Vec<(i64, u64)>,
    pub jitter_rfc3550_ns: Option<f64>,
}

impl Interval {
    pub fn new(trial: usize, flow: &FlowSpec, wire_bits: f64, [start_ns, end_ns]: [i64; 2], tally: &Tally) -> Self {
        let Tally { counts, histograms, .. } = tally;
        let length_ns = end_ns.saturating_sub(start_ns);
        let received_by_size = tally.sizes.iter().map(SizeTally::received);
        let wire_bits = wire_bits + flow.settings.mix.map_or(0.0, |mix| mix.excess_bits(received_by_size));
        Self {
            trial,
            flow: flow.name.clone(),
            start_ns,
            end_ns,
            utc_ns: None,
            clock_offset_ns: 0,
            received: counts.received,
            lost: counts.lost,
            losses: Vec::new(),
            loss_periods: tally.loss_periods(),
            corrupt: (flow.settings.verify || counts.corrupt > 0).then_some(counts.corrupt),
            duplicates: counts.duplicates,
            reordered: Some(counts.reordered),
            reorder_extent_max: tally.reorder_extent_max(),
            too_late: counts.too_late,
            past_deadline: flow.settings.deadline_ns.map(|_| counts.past_deadline),
            wire_bps: (length_ns > 0).then(|| counts.received as f64 * wire_bits * 1e9 / length_ns as f64),
            delay_ns: histograms.delay_ns.as_ref().map(Distribution::stats),
            delay_bins: histograms
                .delay_ns
                .as_ref()
                .map_or_else(Vec::new, |delay| delay.coarsened(INTERVAL_BIN_BITS).bins),
            jitter_rfc3550_ns: counts.jitter_ns,
        }
    }

    /// Its counts, and its delays in their coarse bins.
    pub(super) fn tally(&self) -> Tally {
        let counts = Counts {
            received: self.received,
            lost: self.lost,
            corrupt: self.corrupt.unwrap_or(0),
            duplicates: self.duplicates,
            reordered: self.reordered.unwrap_or(0),
            too_late: self.too_late,
            past_deadline: self.past_deadline.unwrap_or(0),
            jitter_ns: self.jitter_rfc3550_ns,
            ..Counts::default()
        };
        let delays = |stats: Stats| Distribution {
            min: stats.min,
            max: stats.max,
            mean: stats.mean,
            bins: self.delay_bins.clone(),
        };
        let delay_ns = self.delay_ns.filter(|_| !self.delay_bins.is_empty()).map(delays);
        Tally { counts, histograms: Histograms { delay_ns, ..Histograms::default() }, sizes: Vec::new() }
    }
}

/// One packet of a trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum TraceRow {
    /// The sequence number, the send time, and the delay.
    #[serde(rename = "r")]
    Received(u64, i64, i64),
    #[serde(rename = "c")]
    Corrupt(u64, i64, i64),
    /// The first sequence number, and how many.
    #[serde(rename = "l")]
    Lost(u64, u64),
}

/// One trial of a soak's flow. There is a new one for each repeat, and after a server has failed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SoakTrial {
    pub flow: String,
    /// What the agents know it by, in hexadecimal.
    pub ticket: String,
    pub utc_ns: i64,
    pub until_utc_ns: i64,
    pub encapsulation: Encapsulation,
    pub start: FlowStart,
    /// The warnings from the trial's set-up.
    pub warnings: Vec<String>,
    /// `warnings` with their codes. The earliest files have none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notices: Vec<Notice>,
}

/// The distributions of the flow's current trial so far. Each replaces the one before.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Checkpoint {
    pub flow: String,
    pub tally: Tally,
    pub basis: ClockBasis,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SoakTrialEnd {
    pub flow: String,
    /// The time up to which the flow was measured.
    pub utc_ns: i64,
    pub result: TrialResult,
    /// Where the trial's losses and outages were, in order of time for each kind.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub places: Vec<EventPlace>,
}

impl SoakTrialEnd {
    /// Gives an earlier event its place, if it is one of this trial's.
    pub fn place(&self, event: &mut Event) {
        if event.flow == self.flow && event.place.is_none() {
            let from_ns = event.incident().from.0;
            let entry = self.places.iter().rfind(|entry| entry.kind == event.kind && entry.from_utc_ns <= from_ns);
            event.place = entry.map(|entry| entry.place);
        }
    }
}
