//! Puts the sources' tallies and this host's drop counters together into a result.

use super::source::{Absence, SourceTotals};
use super::sources::{Ignored, MOST_SOURCES, MOST_THREADS};
use crate::findings::{Error, Failure, Notice, Reason, Warning};
use crate::measure::ledger::SharedDrops;
use crate::measure::port_evidence::PortEvidence;
use crate::measure::tally::Tally;
use crate::packet::frame::Encapsulation;
use crate::results::accumulator::{FlowAccumulator, Report};
use crate::results::outcome::Drained;
use crate::results::result::{ClockBasis, EndSetup, PacketSize, QueueCount, SourceFacts, TrialResult};
use crate::results::trial::TrialAccumulator;
use crate::results::verdict::{Ending, Judgement, Verdict};
use crate::time::{SECOND, Stamp};

const SHORTEST_FRAME: f64 = 64.0;

/// What this host dropped of all sources together.
#[derive(Clone, Debug, Default)]
pub struct HostDrops {
    pub shared: SharedDrops,
    pub lost_link: bool,
    pub port: PortEvidence,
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
        let flows: Vec<_> = self.measured().map(|(source, tally)| self.flow(source, tally)).collect();
        if flows.is_empty() {
            return Err(Failure::of(self.nothing_measured()));
        }
        let mut trial = TrialAccumulator::new(flows, self.ending.clone());
        (trial.forward.shared, trial.forward.lost_link) = (self.drops.shared, self.drops.lost_link);
        let mut trial = trial.result();
        for (flow, (source, tally)) in trial.flows.iter_mut().zip(self.measured()) {
            flow.source = Some(SourceFacts { silent_ns: final_silence_ns(tally, self.closed), ..source.facts.clone() });
            flow.receiver.payload_bps =
                flow.receiver.packets_per_second.map(|pps| pps * 8.0 * source.mean_payload_bytes);
        }
        if let Some(graver) = self.judgement().filter(|found| found.verdict.gravity() > trial.verdict.gravity()) {
            trial.set_judgement(graver);
        }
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
        } else if self.drops.shared.receiver > 0 {
            Error::NoneReachedEngine { packets: self.drops.shared.receiver, engine: self.setup.engine.to_string() }
        } else {
            Error::NoPacketCame {}
        }
    }

    fn flow(&self, source: &SourceTotals, tally: &Tally) -> FlowAccumulator {
        let SourceTotals { address, payload_bytes, mean_payload_bytes, .. } = *source;
        let size = PacketSize { payload_bytes, wire_bits: Some(self.encapsulation.mean_wire_bits(mean_payload_bytes)) };
        let mut flow = FlowAccumulator::of_source(address.to_string(), size);
        flow.frame_bytes = payload_bytes.map(|bytes| self.encapsulation.frame_bytes(bytes).max(SHORTEST_FRAME as u32));
        flow.receiver = Some(self.setup.clone());
        let queues = self.drops.queues.clone().filter(|_| self.sources.len() == 1);
        flow.add(Report::Total(tally, ClockBasis::UNKNOWN));
        flow.add(Report::Drained(Drained { queues, port: self.drops.port, ..Drained::new(0, ClockBasis::UNKNOWN) }));
        flow
    }

    /// The faults that only a stream from other equipment can have.
    fn judgement(&self) -> Option<Judgement> {
        let unknown = self.measured().find_map(|(source, _)| unknown_loss(source));
        let packets = self.ignored.beyond_caps;
        let too_many = Reason::TooManySources { packets, most_sources: MOST_SOURCES, most_threads: MOST_THREADS };
        let too_many = (packets > 0).then(|| Judgement::new(Verdict::ReceiverLimited, too_many));
        unknown.map(|reason| Judgement::new(Verdict::Failed, reason)).or(too_many)
    }

    fn add_warnings(&self, trial: &mut TrialResult) {
        if self.ignored.unreadable > 0 {
            trial.add_notice(Warning::OtherFormat { packets: self.ignored.unreadable });
        }
        for (source, tally) in &self.sources {
            for warning in source_warnings(source, tally, self.closed) {
                trial.add_labelled_notice(Notice::from(warning).of_flow(source.address.to_string()));
            }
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
    let mut warnings = Vec::new();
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
