//! Results, as they appear in JSON. `docs/measurements.md` defines each figure. What wasn't measured is `None`.

use std::collections::HashSet;
use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::availability::Availability;
use super::directions::Directions;
use super::interruptions::{HostDrop, Interruption, InterruptionTotal, Untraced};
use super::tcp_stream::StreamResult;
use super::verdict::{Judgement, Verdict};
use crate::findings::{Error, ErrorCode, Failure, Figures, Level, Notice};
use crate::host::{Hosts, Named};
use crate::measure::bars::{Bar, bars};
use crate::measure::clock::ClockSource;
use crate::measure::distribution::{Distribution, Stats};
use crate::measure::ecn::EcnCounts;
use crate::measure::event::Place;
use crate::measure::ledger::Lost;
use crate::measure::loaded_delay::LoadedDelay;
use crate::measure::peaks::Peaks;
use crate::measure::tally::Tally;
use crate::packet::vdif::Vdif;
use crate::trial::pacer::Lateness;
use crate::trial::{Capture, Engine, Mode, Pattern, Timestamp};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TrialResult {
    pub verdict: Verdict,
    pub reason: String,
    /// A stable name for `reason`. The earliest files have none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason_code: Option<String>,
    #[serde(default, skip_serializing_if = "Figures::is_empty")]
    pub reason_figures: Figures,
    /// The warnings among `notices`, as sentences.
    pub warnings: Vec<String>,
    #[serde(default)]
    pub notices: Vec<Notice>,
    pub flows: Vec<FlowResult>,
    /// A TCP trial has these, and no flows.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub streams: Vec<StreamResult>,
    /// What probes beside a TCP trial found.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub loaded_delay: Option<Box<LoadedDelay>>,
    #[serde(default)]
    pub hosts: Box<Hosts>,
    /// The longest stalls of the workers, longest first. Absent if the hosts didn't look for them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub interruptions: Option<Vec<Interruption>>,
    /// All stalls, added up by origin.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub interruption_totals: Vec<InterruptionTotal>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub untraced: Vec<Untraced>,
    /// With `--vary`: the setting, and its value in this trial.
    #[serde(default, skip_serializing_if = "Named::is_empty")]
    pub settings: Named<String>,
}

impl TrialResult {
    pub fn new(judgement: Judgement, flows: Vec<FlowResult>) -> Self {
        Self {
            verdict: judgement.verdict,
            reason: judgement.reason,
            reason_code: judgement.code,
            reason_figures: judgement.figures,
            warnings: Vec::new(),
            notices: Vec::new(),
            flows,
            streams: Vec::new(),
            loaded_delay: None,
            hosts: Box::default(),
            interruptions: None,
            interruption_totals: Vec::new(),
            untraced: Vec::new(),
            settings: Named::new(),
        }
    }

    pub fn judgement(&self) -> Judgement {
        Judgement {
            verdict: self.verdict,
            reason: self.reason.clone(),
            code: self.reason_code.clone(),
            figures: self.reason_figures.clone(),
        }
    }

    pub fn set_judgement(&mut self, judgement: Judgement) {
        self.verdict = judgement.verdict;
        self.reason = judgement.reason;
        self.reason_code = judgement.code;
        self.reason_figures = judgement.figures;
    }

    /// The error that a failed trial ends its command with.
    pub fn failure(&self) -> Option<Failure> {
        let error = || Error::TrialFailed { reason: self.reason.clone(), reason_code: self.reason_code.clone() };
        (self.verdict == Verdict::Failed).then(|| Failure::of(error()))
    }

    /// Adds a warning or note, or merges it with one that other flows share. The sentence in `warnings` names the
    /// flows only if the trial has several.
    pub fn add_notice(&mut self, notice: impl Into<Notice>) {
        self.insert_notice(notice.into(), self.flows.len() > 1);
    }

    /// As [`Self::add_notice`], but the sentence names even a lone flow.
    pub fn add_labelled_notice(&mut self, notice: Notice) {
        self.insert_notice(notice, true);
    }

    /// Takes out the notices with this code, once what they say no longer holds.
    pub fn withdraw_notice(&mut self, code: &str) {
        for notice in self.notices.extract_if(.., |notice| notice.code == code) {
            self.warnings.retain(|warning| !notice.is_worded_as(warning));
        }
    }

    fn insert_notice(&mut self, notice: Notice, names_flows: bool) {
        let sentence = |notice: &Notice| if names_flows { notice.sentence() } else { notice.sentence_without_flows() };
        for known in self.notices.iter_mut().filter(|known| known.is_like(&notice)) {
            let place = self.warnings.iter().position(|warning| known.is_worded_as(warning));
            if known.merge(&notice) {
                if let Some(place) = place {
                    self.warnings[place] = sentence(known);
                }
                return;
            }
        }
        if notice.level == Level::Warning {
            self.warnings.push(sentence(&notice));
        }
        self.notices.push(notice);
    }

    /// `notices`, and one without a code for each of `warnings` that has none, as in the earliest files.
    pub fn all_notices(&self) -> Vec<Notice> {
        let worded: HashSet<String> =
            self.notices.iter().flat_map(|notice| [notice.sentence(), notice.sentence_without_flows()]).collect();
        let bare = self.warnings.iter().filter(|warning| !worded.contains(*warning));
        let bare = bare.map(|warning| Notice::from_text(Level::Warning, warning));
        self.notices.iter().cloned().chain(bare).collect()
    }
}

/// How one end of a flow was set up.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct EndSetup {
    pub engine: Engine,
    pub mode: Mode,
    /// Each better mode that was tried, and why it isn't the one in use.
    pub passed_over: Vec<PassedOver>,
    pub interface: String,
    pub driver: Option<String>,
    pub cpu: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub capture: Option<Capture>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timestamp: Option<Timestamp>,
    /// How many of the flow's packets can wait for the receiving worker.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub buffer_packets: Option<u64>,
    /// The CPUs of all sub-flows, if the flow is spread. `cpu` is then the first one's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cpus: Vec<usize>,
    /// This end's own IP address, before any NAT. Ports of a `--loop` that need no address have none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<IpAddr>,
    /// This end's UDP port. A spread flow gives its first sub-flow's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    /// All ports of a sender that takes many in turn. Only agents give them; a result has them in `subflows`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ports: Vec<u16>,
    /// For a sender in offload mode: whether its GSO batches are cut into frames before they leave, as on a wire.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cuts_batches: Option<bool>,
}

impl EndSetup {
    pub fn new(mode: Mode, interface: String, driver: Option<String>) -> Self {
        Self {
            engine: mode.engine(),
            mode,
            passed_over: Vec::new(),
            interface,
            driver,
            cpu: None,
            capture: None,
            timestamp: None,
            buffer_packets: None,
            cpus: Vec::new(),
            address: None,
            port: None,
            ports: Vec::new(),
            cuts_batches: None,
        }
    }

    /// Whether GSO batches leave this end whole. The earliest files don't say, and veth never cuts them by default.
    pub fn sends_uncut_batches(&self) -> bool {
        self.mode == Mode::Offload && !self.cuts_batches.unwrap_or(self.driver.as_deref() != Some("veth"))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PassedOver {
    pub mode: Mode,
    pub reason: String,
    pub remedy: Option<String>,
    /// The error's code. The earliest files have none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub code: Option<String>,
}

impl PassedOver {
    pub fn new(mode: Mode, failure: Failure) -> Self {
        Self { mode, reason: failure.message, remedy: failure.hint, code: Some(failure.code) }
    }

    /// The remedy, unless it is only to use a lesser mode, which the end has done.
    pub fn remedy_worth_trying(&self) -> Option<&str> {
        let is_unsupported = self.code.as_deref() == Some(ErrorCode::XdpUnsupported.name());
        self.remedy.as_deref().filter(|_| !is_unsupported)
    }
}

/// What a host spent during a trial. Percentages are of one core, summed over all cores.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Usage {
    pub cpu_ns_per_packet: Option<f64>,
    pub host_user_percent: Option<f64>,
    pub host_system_percent: Option<f64>,
    pub host_softirq_percent: Option<f64>,
    pub packets_per_interrupt: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SenderResult {
    #[serde(flatten)]
    pub setup: Option<EndSetup>,
    pub packets: u64,
    pub wire_bps: Option<f64>,
    pub requested_wire_bps: Option<f64>,
    /// The time from the first packet to the last.
    pub span_ns: Option<i64>,
    /// Time for which packets were due and the interface's queue had no room.
    pub blocked_ns: Option<i64>,
    /// The longest time for which the driver took none of the frames in AF_XDP's ring. Their delay includes it.
    pub held_ns: Option<i64>,
    /// The longest that the sender took to hand stamped packets to the kernel. Their delay may include it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub longest_send_ns: Option<i64>,
    /// Packets that left in large batches because the sender was CPU-bound, if they were enough to show in the delay.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub large_batch_packets: Option<u64>,
    /// The longest backlog in the sender's own transmit queue, if it was long enough to show in the delay.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backlog_ns: Option<i64>,
    /// The share of the load asked for that reached the path, if it was under 99%.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub share_offered: Option<f64>,
    /// The part of `lost.unattributed` that was lost while the sender ran over its rate to make up a pause.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub catch_up_loss: Option<u64>,
    /// The time for which sending was paused, because the path had stopped answering.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub paused_ns: Option<i64>,
    #[serde(flatten)]
    pub lateness: Option<Lateness>,
    #[serde(flatten)]
    pub usage: Usage,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ReceiverResult {
    #[serde(flatten)]
    pub setup: Option<EndSetup>,
    pub packets: u64,
    pub packets_per_second: Option<f64>,
    pub wire_bps: Option<f64>,
    pub payload_bps: Option<f64>,
    /// The time from the first arrival to the last.
    pub span_ns: Option<i64>,
    pub queues: Option<Vec<QueueCount>>,
    #[serde(flatten)]
    pub usage: Usage,
}

/// A flow's packets as the XDP program counted them on one receive queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct QueueCount {
    pub queue: u32,
    pub packets: u64,
}

/// One of the sub-flows that a flow was spread over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SubflowResult {
    /// At the host that ran the command, before any NAT.
    pub local_port: u16,
    pub sent: u64,
    pub received: u64,
    pub lost: u64,
}

/// One of a mixed flow's sizes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SizeResult {
    pub frame_bytes: u32,
    pub sent: u64,
    pub received: u64,
    pub lost: u64,
    /// On the same clocks as the flow's.
    pub delay_ns: Option<Stats>,
}

/// A long time in which nothing arrived: from one arrival to the next, or to the flow's start or end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Outage {
    /// Counted from the same moment as an interval's `start_ns`.
    pub start_ns: i64,
    pub duration_ns: i64,
    /// Where the fault was. Files of version 0.1 don't say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub place: Option<Place>,
    /// The part of it in which the sender held its load back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub paused_ns: Option<i64>,
}

/// How the two ends' clocks were related.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ClockBasis {
    pub clock: ClockSource,
    pub error_bound: Option<i64>,
    /// The part of `error_bound` that is the same throughout, and so is no error in a difference between two delays.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub steady_error_bound: Option<i64>,
}

impl ClockBasis {
    pub const UNKNOWN: Self = Self::new(ClockSource::Unknown, None);

    pub const fn new(clock: ClockSource, error_bound: Option<i64>) -> Self {
        Self { clock, error_bound, steady_error_bound: None }
    }

    #[must_use]
    pub fn looser(self, other: Self) -> Self {
        std::cmp::max_by_key(other, self, |basis| basis.error_bound.unwrap_or(i64::MAX))
    }

    /// An estimate with no bound is of probes that all queued, so it would put one direction's delay in the other.
    pub fn gives_delay(self) -> bool {
        self.clock != ClockSource::Estimated || self.error_bound.is_some()
    }

    /// The most that the clocks can have added to the difference between two delays.
    pub fn variation_bound(self) -> Option<i64> {
        Some(self.error_bound?.saturating_sub(self.steady_error_bound.unwrap_or(0)).max(0).saturating_mul(2))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Delay {
    #[serde(flatten)]
    pub stats: Stats,
    #[serde(flatten)]
    pub basis: ClockBasis,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Dscp {
    pub sent: Option<u8>,
    pub received: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Ttl {
    pub sent: Option<u8>,
    pub received_min: u8,
    pub received_max: u8,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Bars {
    pub delay_ns: Vec<Bar>,
    pub ipdv_ns: Vec<Bar>,
    pub spacing_ns: Vec<Bar>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FlowResult {
    pub name: String,
    pub payload_bytes: Option<u32>,
    pub frame_bytes: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reply_bytes: Option<u32>,
    pub pattern: Option<Pattern>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vdif: Option<Vdif>,
    /// What is known of the source, for a stream from other equipment.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<SourceFacts>,
    pub sender: SenderResult,
    pub receiver: ReceiverResult,
    /// The far end of a round trip.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub responder: Option<EndSetup>,
    /// For round trips to a STAMP or TWAMP reflector.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub directions: Option<Box<Directions>>,
    pub lost: Lost,
    /// For a stream from other equipment: the part of `lost.unattributed` that was lost at the source or on the path.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lost_upstream: Option<u64>,
    /// What the kernels discarded, at the ends that use sockets and have tracepoints. Absent if neither does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host_drops: Option<Vec<HostDrop>>,
    pub loss_ratio: Option<f64>,
    pub loss_periods: Option<u64>,
    pub loss_period_length: Option<Stats>,
    pub loss_distance: Option<Stats>,
    /// Each long time in which nothing arrived. Absent if the receiver didn't look for them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outages: Option<Vec<Outage>>,
    /// After ITU-T Y.1563, for an evenly paced flow.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub availability: Option<Availability>,
    pub too_late: u64,
    /// Received, but with a delay longer than the deadline.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub past_deadline: Option<u64>,
    pub corrupt: Option<u64>,
    /// Packets that count as received, but may be corrupt or copies of others.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub received_in_doubt: Option<u64>,
    pub duplicates: u64,
    pub duplication_fraction: Option<f64>,
    pub replicated_rate: Option<f64>,
    /// `None` if the far end gives only totals, and they leave it open.
    pub reordered: Option<u64>,
    pub reorder_ratio: Option<f64>,
    pub reorder_extent_max: Option<u64>,
    pub reorder_extent: Option<Stats>,
    /// The one-way delay, or the round trip of a `Request` flow.
    pub delay_ns: Option<Delay>,
    /// Absent unless the histogram of delay has several.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delay_peaks: Option<Peaks>,
    /// Packets whose delay was 1 ms or more above their interval's median.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub late_packets: Option<u64>,
    pub ipdv_ns: Option<Stats>,
    pub pdv_ns: Option<Stats>,
    /// The most that the clocks can have added to, or taken from, a figure of `pdv_ns`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pdv_error_bound_ns: Option<i64>,
    pub spacing_ns: Option<Stats>,
    pub jitter_rfc3550_ns: Option<f64>,
    pub dscp: Option<Dscp>,
    /// Absent unless the ECN field of every received packet is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ecn: Option<EcnCounts>,
    pub ttl: Option<Ttl>,
    pub histograms: Bars,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub subflows: Vec<SubflowResult>,
    /// For a mixed flow, which has no `payload_bytes` or `frame_bytes` of its own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sizes: Vec<SizeResult>,
}

/// What turns packets into bits.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PacketSize {
    pub payload_bytes: Option<u32>,
    pub wire_bits: Option<f64>,
}

pub fn ratio(part: u64, whole: u64) -> Option<f64> {
    (whole > 0).then(|| part as f64 / whole as f64)
}

/// `packets` span one gap fewer than their number.
pub fn per_second(packets: u64, span_ns: i64) -> Option<f64> {
    (packets > 1 && span_ns > 0).then(|| (packets - 1) as f64 * 1e9 / span_ns as f64)
}

impl ReceiverResult {
    pub fn set_rate(&mut self, pps: Option<f64>, size: PacketSize) {
        self.packets_per_second = pps;
        self.wire_bps = pps.zip(size.wire_bits).map(|(pps, bits)| pps * bits);
        self.payload_bps = pps.zip(size.payload_bytes).map(|(pps, bytes)| pps * 8.0 * f64::from(bytes));
    }
}

impl FlowResult {
    /// All that follows from the arrivals alone. Loss is left unattributed.
    pub fn measured(name: &str, tally: &Tally, size: PacketSize, sending_ns: Option<i64>, basis: ClockBasis) -> Self {
        let Tally { counts, histograms, .. } = tally;
        let stats = |distribution: &Option<Distribution>| distribution.as_ref().map(Distribution::stats);
        let bars = |distribution: Option<&Distribution>| distribution.map(bars).unwrap_or_default();
        let delays = histograms.delay_ns.as_ref().filter(|_| basis.gives_delay());
        let span_ns = counts.last_arrival.zip(counts.first_arrival).map(|(last, first)| last - first);
        // Over the arrivals alone, a flow whose second half was lost would read as full rate.
        let pps = span_ns.max(sending_ns).and_then(|ns| per_second(counts.received, ns));
        let mut receiver = ReceiverResult { packets: counts.received, span_ns, ..ReceiverResult::default() };
        receiver.set_rate(pps, size);
        Self {
            name: name.into(),
            payload_bytes: size.payload_bytes,
            sender: SenderResult { packets: counts.accounted(), span_ns: sending_ns, ..SenderResult::default() },
            receiver,
            lost: Lost::somewhere(counts.lost),
            loss_ratio: ratio(counts.lost, counts.accounted()),
            loss_periods: tally.loss_periods(),
            loss_period_length: stats(&histograms.loss_period_length),
            loss_distance: stats(&histograms.loss_distance),
            too_late: counts.too_late,
            corrupt: (counts.corrupt > 0).then_some(counts.corrupt),
            duplicates: counts.duplicates,
            duplication_fraction: ratio(counts.duplicates, counts.received),
            replicated_rate: ratio(counts.replicated, counts.received),
            reordered: Some(counts.reordered),
            reorder_ratio: ratio(counts.reordered, counts.received),
            reorder_extent_max: tally.reorder_extent_max(),
            reorder_extent: stats(&histograms.reorder_extent),
            delay_ns: delays.map(|delays| Delay { stats: delays.stats(), basis }),
            delay_peaks: delays.and_then(Peaks::of),
            ipdv_ns: stats(&histograms.ipdv_ns),
            pdv_ns: histograms.delay_ns.as_ref().map(|delay| delay.above_minimum().stats()),
            pdv_error_bound_ns: basis.variation_bound().filter(|_| histograms.delay_ns.is_some()),
            spacing_ns: stats(&histograms.spacing_ns),
            jitter_rfc3550_ns: counts.jitter_ns,
            dscp: (counts.dscp_seen != 0)
                .then(|| Dscp { sent: None, received: (0..64).filter(|n| counts.dscp_seen >> n & 1 == 1).collect() }),
            ecn: Some(counts.ecn).filter(|ecn| counts.received > 0 && ecn.total() == counts.received),
            ttl: counts.ttl_range.map(|(received_min, received_max)| Ttl { sent: None, received_min, received_max }),
            histograms: Bars {
                delay_ns: bars(delays),
                ipdv_ns: bars(histograms.ipdv_ns.as_ref()),
                spacing_ns: bars(histograms.spacing_ns.as_ref()),
            },
            ..Self::default()
        }
    }
}

/// What a flow's result says of a source beside the usual figures.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SourceFacts {
    /// Times that its numbers began anew. Nothing is booked as lost across one.
    pub restarts: u64,
    /// Packets whose numbers fit no sequence.
    pub uncounted: u64,
    pub station: Option<String>,
    pub threads: Option<Vec<u16>>,
    /// Frames that the source marked as invalid. They count as received.
    pub invalid_frames: Option<u64>,
    /// Each thread's frame rate, where frames are counted by their times.
    pub frames_per_second: Option<u32>,
    /// The time from its last packet to the end, if that was far longer than any of its gaps.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub silent_ns: Option<i64>,
}
