//! Puts the sources' tallies and this host's drop counters together into a result.

use super::source::{Absence, SourceTotals};
use super::sources::{Ignored, MOST_SOURCES, MOST_THREADS};
use crate::findings::{Error, Failure, Notice, Reason, Warning};
use crate::measure::ledger::{Lost, OwnDrops, SharedDrops, attribute};
use crate::measure::tally::Tally;
use crate::packet::frame::Encapsulation;
use crate::results::result::{ClockBasis, EndSetup, FlowResult, PacketSize, QueueCount, SourceFacts, TrialResult};
use crate::results::validity::receiver_drops;
use crate::results::verdict::{Ending, Judgement, Verdict};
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
            return Err(Failure::of(self.nothing_measured()));
        }
        let ledgers = self.ledgers(&flows);
        flows.iter_mut().zip(ledgers).for_each(|(flow, lost)| flow.lost = lost);
        let mut trial = TrialResult::new(self.judgement(&flows), flows);
        self.add_warnings(&mut trial);
        Ok(trial)
    }

    fn nothing_measured(&self) -> Error {
        let unnumbered: u64 = self.sources.iter().map(|(source, _)| source.facts.uncounted).sum();
        if unnumbered > 0 {
            Error::NoSequence { packets: unnumbered }
        } else if self.ignored.unreadable > 0 {
            let fitting_format = self.ignored.fitting_format.map(String::from);
            Error::WrongFormat { packets: self.ignored.unreadable, fitting_format }
        } else if self.drops.receiver > 0 {
            Error::NoneReachedEngine { packets: self.drops.receiver, engine: self.setup.engine.to_string() }
        } else {
            Error::NoPacketCame {}
        }
    }

    fn flow(&self, source: &SourceTotals, tally: &Tally) -> FlowResult {
        let SourceTotals { address, payload_bytes, mean_payload_bytes, .. } = *source;
        let size = PacketSize { payload_bytes, wire_bits: Some(self.encapsulation.mean_wire_bits(mean_payload_bytes)) };
        let mut flow = FlowResult::measured(&address.to_string(), tally, size, None, ClockBasis::UNKNOWN);
        flow.frame_bytes = payload_bytes.map(|bytes| self.encapsulation.frame_bytes(bytes).max(SHORTEST_FRAME as u32));
        flow.source = Some(SourceFacts { silent_ns: final_silence_ns(tally, self.closed), ..source.facts.clone() });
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

    fn judgement(&self, flows: &[FlowResult]) -> Judgement {
        let HostDrops { receiver, shared, .. } = self.drops;
        if let Some(reason) = self.measured().find_map(|(source, _)| unknown_loss(source)) {
            Judgement::new(Verdict::Failed, reason)
        } else if let Some(cut_short) = self.ending.judgement() {
            cut_short
        } else if let Some(reason) = receiver_drops(receiver, flows.iter().any(|flow| flow.lost.total > 0), shared) {
            Judgement::new(Verdict::ReceiverLimited, reason)
        } else if self.ignored.beyond_caps > 0 {
            let packets = self.ignored.beyond_caps;
            let reason = Reason::TooManySources { packets, most_sources: MOST_SOURCES, most_threads: MOST_THREADS };
            Judgement::new(Verdict::ReceiverLimited, reason)
        } else {
            Judgement::new(Verdict::Valid, Reason::ListenerKeptUp {})
        }
    }

    fn add_warnings(&self, trial: &mut TrialResult) {
        trial.add_sentences(&self.warnings);
        if self.ignored.unreadable > 0 {
            trial.add_notice(Warning::OtherFormat { packets: self.ignored.unreadable });
        }
        for (source, tally) in &self.sources {
            for warning in source_warnings(source, tally, self.closed) {
                trial.add_labelled_notice(Notice::from(warning).of_flow(source.address.to_string()));
            }
        }
        let unattributed = trial.flows.iter().map(|flow| flow.lost.unattributed).fold(0, u64::saturating_add);
        if unattributed > 0 && self.drops.shared.hosts == u64::MAX {
            trial.add_notice(Warning::LostNearLinkChange { packets: unattributed });
        } else if unattributed > 0 {
            trial.add_notice(Warning::OwnSharedDrops { packets: unattributed });
        }
        let on_path = trial.flows.iter().map(|flow| flow.lost.path).fold(0, u64::saturating_add);
        if on_path > 0 {
            trial.add_notice(Warning::SourceUncounted { packets: on_path });
        }
    }
}

fn unknown_loss(totals: &SourceTotals) -> Option<Reason> {
    let source = totals.address.to_string();
    if totals.frame_rate_is_contradicted {
        Some(Reason::FrameRateContradicted { source })
    } else if totals.blind_spells > 0 {
        Some(Reason::CounterMayHaveWrapped { source })
    } else if totals.doubtful_jumps > 0 {
        Some(Reason::NumbersJumped { source })
    } else {
        let Absence { thread, ns, is_at_end } = totals.longest_absence.filter(|absence| absence.ns > SECOND)?;
        Some(Reason::ThreadLongMissing { source, thread, missing_ns: ns, at_end: is_at_end })
    }
}

/// `None` unless the source fell silent before the end.
fn final_silence_ns(tally: &Tally, closed: Stamp) -> Option<i64> {
    let longest_gap_ns = tally.histograms.spacing_ns.as_ref().map_or(0, |spacing| spacing.max);
    let silent_ns = closed - tally.counts.last_arrival?;
    (silent_ns > longest_gap_ns.saturating_mul(2).max(SECOND / 10)).then_some(silent_ns)
}

fn source_warnings(source: &SourceTotals, tally: &Tally, closed: Stamp) -> Vec<Warning> {
    let mut warnings = tally.counts.warnings();
    let mut warn_if_any = |count: u64, warning: fn(u64) -> Warning| {
        if count > 0 {
            warnings.push(warning(count));
        }
    };
    warn_if_any(source.facts.restarts, |restarts| Warning::SourceRestarted { restarts });
    warn_if_any(source.facts.uncounted, |packets| Warning::UnnumberedPackets { packets });
    warn_if_any(source.facts.invalid_frames.unwrap_or(0), |frames| Warning::InvalidFrames { frames });
    warn_if_any(source.booked_late, |frames| Warning::FrameRateLearntLate { frames });
    warn_if_any(source.frame_rate_shortfall.unwrap_or(0).into(), |frames| Warning::FrameRateNotReached { frames });
    if let Some(Absence { thread, ns, is_at_end }) = source.longest_absence {
        warnings.push(Warning::ThreadMissing { thread, missing_ns: ns, at_end: is_at_end });
    }
    if source.payload_bytes.is_none() {
        warnings.push(Warning::MeanSizeUsed {});
    }
    warnings.extend(final_silence_ns(tally, closed).map(|silent_ns| Warning::SourceSilent { silent_ns }));
    warnings
}
