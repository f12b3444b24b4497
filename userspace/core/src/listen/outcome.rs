//! Puts the sources' tallies and this host's drop counters together into a result.

use super::source::{Absence, SourceTotals};
use super::sources::{Ignored, MOST_SOURCES, MOST_THREADS};
use crate::findings::Failure;
use crate::measure::ledger::{Lost, OwnDrops, SharedDrops, attribute};
use crate::measure::tally::Tally;
use crate::packet::frame::Encapsulation;
use crate::results::judge::{counting_warnings, receiver_drops};
use crate::results::result::{ClockBasis, EndSetup, FlowResult, PacketSize, QueueCount, TrialResult};
use crate::results::verdict::{Ending, Verdict};
use crate::show::{self, counted};
use crate::time::{SECOND, Stamp};

const SHORTEST_FRAME: f64 = 64.0;

/// What this host dropped of all sources together.
#[derive(Clone, Debug, Default)]
pub struct HostDrops {
    /// Packets of the stream that reached the host but not the worker.
    pub receiver: u64,
    pub shared: SharedDrops,
    pub queues: Option<Vec<QueueCount>>,
}

pub struct ListenOutcome {
    pub setup: EndSetup,
    pub encapsulation: Encapsulation,
    pub sources: Vec<(SourceTotals, Tally)>,
    pub ignored: Ignored,
    pub drops: HostDrops,
    pub closed: Stamp,
    pub ending: Ending,
    pub warnings: Vec<String>,
}

impl Encapsulation {
    /// Other senders' payloads may vary, and may be so small that the frame is padded.
    pub fn mean_wire_bits(self, mean_payload_bytes: f64) -> f64 {
        let padded_below = SHORTEST_FRAME - f64::from(self.frame_bytes(0));
        self.wire_bits(0) + 8.0 * mean_payload_bytes.max(padded_below)
    }
}

impl ListenOutcome {
    fn measured(&self) -> impl Iterator<Item = &(SourceTotals, Tally)> {
        self.sources.iter().filter(|(_, tally)| tally.counts.received > 0)
    }

    /// Fails if no source could be measured.
    pub fn result(&self) -> Result<TrialResult, Failure> {
        let mut flows: Vec<_> = self.measured().map(|(source, tally)| self.flow(source, tally)).collect();
        if flows.is_empty() {
            return Err(self.nothing_measured());
        }
        let ledgers = self.ledgers(&flows);
        flows.iter_mut().zip(ledgers).for_each(|(flow, lost)| flow.lost = lost);
        let (verdict, reason) = self.verdict(&flows);
        let warnings = self.all_warnings(&flows);
        Ok(TrialResult { verdict, reason, warnings, flows, streams: Vec::new(), hosts: Box::default() })
    }

    fn nothing_measured(&self) -> Failure {
        let unnumbered: u64 = self.sources.iter().map(|(source, _)| source.facts.uncounted).sum();
        if unnumbered > 0 {
            Failure::new(format!("{} came, but no two in a row had consecutive numbers", counted(unnumbered, "packet")))
                .hint("check --format and --frame-rate, or the counter's offset, width, byte order and step")
        } else if self.ignored.unreadable > 0 {
            let hint = self.ignored.fitting_format.map_or_else(
                || "check --format, or say where the packets carry a number with --counter".into(),
                |name| format!("use --format {name}"),
            );
            Failure::new(format!("{} came, but none in that format", counted(self.ignored.unreadable, "packet")))
                .hint(hint)
        } else if self.drops.receiver > 0 {
            let packets = counted(self.drops.receiver, "packet");
            Failure::new(format!("{packets} reached this host, but none reached the {} engine", self.setup.engine))
                .hint("XDP misses fragments and what comes by another interface; try --engine kernel")
        } else {
            Failure::new("no packet came")
                .hint("check the source's destination address and port, the firewall, and the MTU along the path")
        }
    }

    fn flow(&self, source: &SourceTotals, tally: &Tally) -> FlowResult {
        let SourceTotals { address, payload_bytes, mean_payload_bytes, .. } = *source;
        let size = PacketSize { payload_bytes, wire_bits: Some(self.encapsulation.mean_wire_bits(mean_payload_bytes)) };
        let mut flow = FlowResult::measured(&address.to_string(), tally, size, None, ClockBasis::UNKNOWN);
        flow.frame_bytes = payload_bytes.map(|bytes| self.encapsulation.frame_bytes(bytes).max(SHORTEST_FRAME as u32));
        flow.source = Some(source.facts.clone());
        flow.receiver.payload_bps = flow.receiver.packets_per_second.map(|pps| pps * 8.0 * mean_payload_bytes);
        flow.receiver.setup = Some(self.setup.clone());
        flow.receiver.queues = self.drops.queues.clone().filter(|_| self.sources.len() == 1);
        flow
    }

    /// The receiver's counter is for all sources, so it is shared out just as a NIC's is.
    fn ledgers(&self, flows: &[FlowResult]) -> Vec<Lost> {
        let losses: Vec<_> =
            flows.iter().map(|flow| OwnDrops { lost: flow.lost.total, ..OwnDrops::default() }).collect();
        let own = attribute(&losses, SharedDrops { nic: self.drops.receiver, nic_was_ours: true, hosts: 0 });
        let rest: Vec<_> = own.iter().map(|own| OwnDrops { lost: own.path, ..OwnDrops::default() }).collect();
        let join = |(own, rest): (&Lost, Lost)| Lost {
            total: own.total,
            receiver: own.nic,
            unattributed: own.unattributed + rest.unattributed,
            ..rest
        };
        own.iter().zip(attribute(&rest, self.drops.shared)).map(join).collect()
    }

    fn verdict(&self, flows: &[FlowResult]) -> (Verdict, String) {
        let HostDrops { receiver, shared, .. } = self.drops;
        let limited = |reason: String| (Verdict::ReceiverLimited, reason);
        if let Some(why) = self.measured().find_map(|(source, _)| unknown_loss(source)) {
            (Verdict::Failed, why)
        } else if let Some(cut_short) = self.ending.verdict() {
            cut_short
        } else if let Some(why) = receiver_drops(receiver, flows.iter().any(|flow| flow.lost.total > 0), shared) {
            limited(why)
        } else if self.ignored.beyond_caps > 0 {
            limited(format!(
                "{} came from beyond the first {MOST_SOURCES} sources or {MOST_THREADS} threads; narrow it with --source.",
                counted(self.ignored.beyond_caps, "packet")
            ))
        } else {
            (Verdict::Valid, "This host kept up, so the figures describe the source and the path.".into())
        }
    }

    fn all_warnings(&self, flows: &[FlowResult]) -> Vec<String> {
        let mut warnings = self.warnings.clone();
        if self.ignored.unreadable > 0 {
            warnings.push(format!("Ignored {} of another format.", counted(self.ignored.unreadable, "packet")));
        }
        for (source, tally) in &self.sources {
            let own = source_warnings(source, tally, self.closed);
            warnings.extend(own.into_iter().map(|text| format!("{}: {text}", source.address)));
        }
        let unattributed: u64 = flows.iter().map(|flow| flow.lost.unattributed).fold(0, u64::saturating_add);
        if unattributed > 0 {
            let packets = counted(unattributed, "lost packet");
            warnings.push(format!("This host's shared drop counters rose, and could explain {packets}."));
        }
        warnings
    }
}

fn describe(Absence { thread, ns, is_at_end }: Absence) -> String {
    let end = if is_at_end { "last" } else { "first" };
    format!("thread {thread} was missing for the {end} {} in which others came", show::ns(ns as f64))
}

fn unknown_loss(source: &SourceTotals) -> Option<String> {
    let long_absence = source.longest_absence.filter(|absence| absence.ns > SECOND).map(describe);
    let why = if source.frame_rate_is_contradicted {
        "its frame numbers don't keep to one rate, or not to the one given with --frame-rate"
    } else if source.blind_spells > 0 {
        "it was silent for so long that its counter may have gone right round"
    } else if source.doubtful_jumps > 0 {
        "its numbers jumped further than its rate explains, which may be a restart or a loss"
    } else {
        long_absence.as_ref()?
    };
    Some(format!("The loss of {} is not known: {why}.", source.address))
}

fn source_warnings(source: &SourceTotals, tally: &Tally, closed: Stamp) -> Vec<String> {
    let facts = &source.facts;
    let mut warnings = counting_warnings(&tally.counts);
    let mut warn = |number: u64, noun: &str, text: &str| {
        warnings.extend((number > 0).then(|| text.replace("{}", &counted(number, noun))));
    };
    warn(facts.restarts, "time", "Its numbers began anew {}; nothing is booked as lost across a restart.");
    warn(facts.uncounted, "packet", "Ignored {} with a number that fitted no sequence.");
    warn(facts.invalid_frames.unwrap_or(0), "frame", "It marked {} as invalid.");
    warn(
        source.booked_late,
        "frame",
        "The loss of {} showed only once the frame rate was learnt, so loss periods are off; give --frame-rate.",
    );
    warn(
        source.frame_rate_shortfall.unwrap_or(0).into(),
        "frame",
        "No second had more than {}; if --frame-rate is wrong, so is the loss.",
    );
    if let Some(absence) = source.longest_absence {
        warnings.push(format!("Its {}; those frames are not booked as lost.", describe(absence)));
    }
    if source.payload_bytes.is_none() {
        warnings.push("The packets differ in size, so bit rates are for their mean.".into());
    }
    let longest_gap_ns = tally.histograms.spacing_ns.as_ref().map_or(0, |spacing| spacing.max);
    let silence_ns = tally.counts.last_arrival.map_or(0, |last| closed - last);
    if silence_ns > longest_gap_ns.saturating_mul(2).max(SECOND / 10) {
        let silence = show::ns(silence_ns as f64);
        warnings.push(format!("Nothing came in the last {silence}; loss after a source's last packet can't be seen."));
    }
    warnings
}
