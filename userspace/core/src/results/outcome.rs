//! What the two ends report of a trial, and each flow's result from that.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::outage::{Outage, outages};
use super::result::SizeResult;
use super::result::{ClockBasis, EndSetup, FlowResult, PacketSize, QueueCount, SubflowResult, Usage, per_second};
use super::verdict::Ending;
use crate::measure::distribution::Distribution;
use crate::measure::ledger::SharedDrops;
use crate::measure::parts::SizeTally;
use crate::measure::port_evidence::PortEvidence;
use crate::measure::tally::{Counts, Tally};
use crate::packet::frame::{Encapsulation, SENT_TTL};
use crate::time::MILLISECOND;
use crate::trial::pacer::{Bursts, Lateness, Pacer};
use crate::trial::{Direction, Engine, FlowSpec, Pattern};
use crate::trial::{Mix, MixedSize};

/// A driver that is working takes frames more often than this.
pub const LEAST_HOLD_NS: i64 = MILLISECOND;

/// The sender's totals for a flow, so far or in the end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Sent {
    /// Every packet given a sequence number, `dropped` among them.
    pub packets: u64,
    pub dropped: u64,
    /// The time from the first packet to the last.
    pub span_ns: i64,
    /// The time from the first packet until the sender finished.
    pub elapsed_ns: i64,
    /// When the last packet was due, from when the first was, had there been no stalls.
    pub scheduled_ns: i64,
    pub blocked_ns: i64,
    pub held_ns: i64,
    pub lateness: Lateness,
    pub bursts: Bursts,
    /// The worker's time spent handing packets to the kernel. Only a warm-up measures it.
    #[serde(skip_serializing_if = "is_zero")]
    pub busy_ns: i64,
    /// The time given up because the path had stopped answering. No other time here includes it.
    #[serde(skip_serializing_if = "is_zero")]
    pub paused_ns: i64,
    /// The longest time from a batch's send time until the kernel had taken it. A flow with no set rate has none.
    #[serde(skip_serializing_if = "is_zero")]
    pub longest_send_ns: i64,
}

/// A released agent refuses a field that it doesn't know, even a zero.
fn is_zero(ns: &i64) -> bool {
    *ns == 0
}

impl Sent {
    /// How long the sender took. A stall that ran into the flow's end counts, though no packet followed it.
    pub fn sending_ns(&self) -> i64 {
        if self.lateness.stalls > 0 { self.span_ns.max(self.elapsed_ns) } else { self.span_ns }
    }

    /// Takes in how well the schedule has been kept so far.
    pub fn account_for(&mut self, pacer: &Pacer) {
        self.scheduled_ns = pacer.scheduled_ns();
        self.lateness = pacer.lateness();
        self.bursts = pacer.bursts();
    }
}

/// The receiver's final totals for a flow, beside its tallies.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Drained {
    /// The flow's packets that reached the host but not the worker.
    pub dropped: u64,
    pub queues: Option<Vec<QueueCount>>,
    pub basis: ClockBasis,
    /// The worker's time spent reading and measuring packets.
    #[serde(default)]
    pub busy_ns: i64,
    /// What became of each sub-flow's packets.
    #[serde(default)]
    pub subflows: Vec<PacketCounts>,
    /// `None` from release 0.1.0, and from another tool.
    #[serde(default)]
    pub port: Option<PortEvidence>,
    /// The long times in which nothing of the flow arrived. Its last sub-flow to finish gives them.
    #[serde(default)]
    pub silences: Option<Vec<Outage>>,
}

impl Drained {
    pub fn new(dropped: u64, basis: ClockBasis) -> Self {
        Self { dropped, queues: None, basis, busy_ns: 0, subflows: Vec::new(), port: None, silences: None }
    }

    pub fn port_evidence(&self) -> PortEvidence {
        // The XDP program of every release counts at the port.
        self.port.unwrap_or(PortEvidence { is_counted: self.queues.is_some(), ..PortEvidence::default() })
    }
}

/// Every packet that was sent is in one of these counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PacketCounts {
    pub received: u64,
    pub corrupt: u64,
    pub lost: u64,
}

impl PacketCounts {
    pub fn add(&mut self, counts: &Counts) {
        self.received = self.received.saturating_add(counts.received);
        self.corrupt = self.corrupt.saturating_add(counts.corrupt);
        self.lost = self.lost.saturating_add(counts.lost);
    }

    fn total(&self) -> u64 {
        self.received.saturating_add(self.corrupt).saturating_add(self.lost)
    }
}

pub struct FlowOutcome {
    pub spec: FlowSpec,
    pub encapsulation: Encapsulation,
    pub sender: Option<EndSetup>,
    pub receiver: Option<EndSetup>,
    pub responder: Option<EndSetup>,
    pub sent: Sent,
    pub tally: Tally,
    /// `None` if the trial broke off before the receiver had finished.
    pub drained: Option<Drained>,
    /// The near end's port for each sub-flow, if there are several.
    pub local_ports: Vec<u16>,
    /// The lost packets that the sender's catching up could explain.
    pub catch_up_loss: u64,
    /// The lost packets that a change of the sender's route could explain.
    pub route_change_loss: u64,
    /// Packets that the sender's kernel took and that never left its port. `None` if they weren't counted there.
    pub unsent: Option<u64>,
}

/// What the hosts' own counters say about the flows that went one way.
#[derive(Clone, Copy, Debug, Default)]
pub struct DirectionOutcome {
    pub shared: SharedDrops,
    pub sender: Usage,
    pub receiver: Usage,
    /// The sender's link went down, so its port may have sent packets that no wire carried.
    pub sender_lost_link: bool,
}

pub struct TrialOutcome {
    pub flows: Vec<FlowOutcome>,
    pub forward: DirectionOutcome,
    pub reverse: DirectionOutcome,
    pub ending: Ending,
    pub warnings: Vec<String>,
}

impl FlowOutcome {
    pub fn new(spec: FlowSpec, encapsulation: Encapsulation) -> Self {
        let (sender, receiver, responder, sent, tally, drained, local_ports) = Default::default();
        Self {
            spec,
            encapsulation,
            sender,
            receiver,
            responder,
            sent,
            tally,
            drained,
            local_ports,
            catch_up_loss: 0,
            route_change_loss: 0,
            unsent: None,
        }
    }

    pub fn wire_bits(&self) -> f64 {
        self.spec.wire_bits(self.encapsulation)
    }

    /// The share of the rate asked for that the sender kept up.
    pub fn share_of_request(&self) -> Option<f64> {
        self.spec.pattern.peak_gap_ns()?;
        let Sent { scheduled_ns, lateness, .. } = self.sent;
        let taken_ns = self.sent.sending_ns();
        (taken_ns > 0 && (scheduled_ns > 0 || lateness.stalls > 0)).then(|| scheduled_ns as f64 / taken_ns as f64)
    }

    /// The share of their rate that the slow bursts had, if most of several were slow.
    pub fn share_in_most_bursts(&self) -> Option<f64> {
        let (Pattern::Burst { gap_ns, packets, .. }, Bursts { sent, slow, slow_ns }) =
            (self.spec.pattern, self.sent.bursts)
        else {
            return None;
        };
        (sent > 1 && slow > sent / 2).then(|| gap_ns * packets.saturating_sub(1) as f64 * slow as f64 / slow_ns as f64)
    }

    pub(super) fn result(&self, way: &DirectionOutcome) -> FlowResult {
        let Self { spec, sent, tally, drained, .. } = self;
        let bits = self.wire_bits();
        let size = PacketSize { payload_bytes: Some(spec.payload_bytes), wire_bits: Some(bits) };
        let basis = drained.as_ref().map_or(ClockBasis::UNKNOWN, |drained| drained.basis);
        // After a break, the sender's count runs further than the receiver's.
        let sending_ns = drained.as_ref().map(|_| sent.sending_ns().saturating_add(sent.paused_ns));
        let mut result = FlowResult::measured(&spec.name, tally, size, sending_ns, basis);

        result.frame_bytes = Some(self.encapsulation.frame_bytes(spec.payload_bytes));
        result.reply_bytes = spec.reply().map(|reply| reply.payload_bytes);
        result.pattern = Some(spec.pattern);
        result.vdif = spec.vdif;
        result.subflows = self.subflows();
        let silences = drained.as_ref().and_then(|drained| drained.silences.as_deref());
        result.outages = silences.map(|silences| outages(silences, sent.lateness));
        result.corrupt = spec.settings.verify.then_some(tally.counts.corrupt).or(result.corrupt);
        result.past_deadline = spec.settings.deadline_ns.map(|_| tally.counts.past_deadline);
        result.responder = self.responder.clone();
        result.dscp.iter_mut().for_each(|dscp| dscp.sent = Some(spec.settings.dscp));
        result.ttl.iter_mut().for_each(|ttl| ttl.sent = Some(SENT_TTL));

        let sender = &mut result.sender;
        sender.setup = self.sender.clone();
        sender.wire_bps = per_second(sent.packets, self.sent.sending_ns()).map(|pps| pps * bits);
        sender.requested_wire_bps = self.requested_gap_ns().map(|gap_ns| tidy(bits * 1e9 / gap_ns));
        sender.lateness = Some(sent.lateness).filter(|late| late.stalls > 0 || spec.pattern.mean_gap_ns().is_some());
        sender.blocked_ns = Some(sent.blocked_ns);
        sender.paused_ns = (sent.paused_ns > 0).then_some(sent.paused_ns);
        sender.held_ns = self.sender.as_ref().filter(|setup| setup.engine == Engine::Xdp).map(|_| sent.held_ns);
        sender.longest_send_ns = Some(sent.longest_send_ns).filter(|ns| *ns > 0);
        sender.usage = way.sender;
        result.receiver.setup = self.receiver.clone();
        result.receiver.queues = drained.as_ref().and_then(|drained| drained.queues.clone());
        result.receiver.usage = way.receiver;
        if let Some(mix) = spec.settings.mix {
            self.count_bytes(mix, &mut result);
        }
        result
    }

    /// Gives a mixed flow its sizes, and rates that rest on the packets counted of each.
    fn count_bytes(&self, mix: Mix, result: &mut FlowResult) {
        let (sizes, cycle_bits) = (&self.tally.sizes, self.wire_bits());
        let sent_bits = cycle_bits + mix.excess_bits(sizes.iter().map(SizeTally::sent));
        result.sender.wire_bps = result.sender.wire_bps.map(|bps| bps * sent_bits / cycle_bits);
        let received_bits = cycle_bits + mix.excess_bits(sizes.iter().map(SizeTally::received));
        let receiver = &mut result.receiver;
        receiver.wire_bps = receiver.packets_per_second.map(|pps| pps * received_bits);
        let payload_bits = received_bits - self.encapsulation.wire_bits(0);
        receiver.payload_bps = receiver.packets_per_second.map(|pps| pps * payload_bits);
        let of_size = |(size, tally): (&MixedSize, &SizeTally)| SizeResult {
            frame_bytes: size.frame_bytes.into(),
            sent: tally.sent(),
            received: tally.received(),
            lost: tally.lost,
            delay_ns: tally.delay_ns.as_ref().map(Distribution::stats),
        };
        result.sizes = mix.sizes().iter().zip(sizes).map(of_size).collect();
        result.payload_bytes = None;
        result.frame_bytes = None;
    }

    /// Empty unless the sub-flows' counts are all known, and so add up to the flow's.
    fn subflows(&self) -> Vec<SubflowResult> {
        let all = self.drained.as_ref().map_or(&[][..], |drained| &drained.subflows);
        if all.iter().map(PacketCounts::total).fold(0, u64::saturating_add) != self.tally.counts.accounted() {
            return Vec::new();
        }
        let result = |(&local_port, counts): (&u16, &PacketCounts)| SubflowResult {
            local_port,
            sent: counts.total(),
            received: counts.received,
            lost: counts.lost,
        };
        self.local_ports.iter().zip(all).map(result).collect()
    }

    fn requested_gap_ns(&self) -> Option<f64> {
        match self.spec.pattern {
            Pattern::Burst { packets, .. } if self.sent.packets <= packets => self.spec.pattern.peak_gap_ns(),
            pattern => pattern.mean_gap_ns(),
        }
    }
}

/// Undoes the rounding of a rate that was turned into a gap and back.
fn tidy(bps: f64) -> f64 {
    (bps * 1e3).round() / 1e3
}

impl TrialOutcome {
    pub fn way(&self, direction: Direction) -> &DirectionOutcome {
        match direction {
            Direction::Forward => &self.forward,
            Direction::Reverse => &self.reverse,
        }
    }
}
