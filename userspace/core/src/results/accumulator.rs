//! Folds what the two ends report of a flow into its result.
//!
//! A trial, a soak, a stream from other equipment and a file that was cut short are all this fold. They differ only in
//! which reports they have.

use super::outcome::{Drained, PacketCounts, Sent};
use super::record::{FlowStart, Interval};
use super::result::{ClockBasis, EndSetup, FlowResult, PacketSize, SizeResult, SubflowResult, per_second, ratio};
use crate::measure::distribution::Distribution;
use crate::measure::event::EventKind;
use crate::measure::incident::{Incident, IncidentList};
use crate::measure::ledger::History;
use crate::measure::parts::SizeTally;
use crate::measure::spikes::Spikes;
use crate::measure::tally::{Histograms, Tally};
use crate::packet::frame::{Encapsulation, PREAMBLE_AND_GAP, SENT_TTL};
use crate::time::Stamp;
use crate::trial::{Direction, Engine, FlowSettings, FlowSpec, Limit, Mix, MixedSize, Pattern};

/// Something that one end knows of a flow.
pub enum Report<'a> {
    Interval(&'a Interval),
    Incident(EventKind, Incident),
    /// All intervals so far, at full resolution.
    Total(&'a Tally, ClockBasis),
    Sent(Sent),
    /// Give it only if the receiver was listening for every packet that the sender counted.
    Drained(Drained),
    /// Packets that the sender's kernel took and that never left its port.
    Unsent(u64),
    History(History),
}

/// Which ends of a flow are the tester's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ends {
    Both,
    /// As for a multicast group.
    Sender,
    /// As for a stream from other equipment.
    Receiver,
}

#[derive(Clone)]
pub struct FlowAccumulator {
    pub spec: FlowSpec,
    pub ends: Ends,
    pub size: PacketSize,
    pub frame_bytes: Option<u32>,
    pub sender: Option<EndSetup>,
    pub receiver: Option<EndSetup>,
    pub responder: Option<EndSetup>,
    /// The near end's port for each sub-flow, if there are several.
    pub local_ports: Vec<u16>,
    pub sent: Sent,
    pub tally: Tally,
    pub drained: Option<Drained>,
    /// `None` if the flow was not counted at the sender's port.
    pub unsent: Option<u64>,
    pub basis: ClockBasis,
    /// The time that the intervals cover.
    pub length_ns: i64,
    pub(super) origin: Option<Stamp>,
    pub(super) losses: IncidentList,
    pub(super) silences: IncidentList,
    pub(super) spikes: Spikes,
    pub(super) history: History,
    /// Present if `tally` has intervals that no total covers.
    coarse: Option<Patterns>,
    centres: Histograms<Option<i64>>,
    trials_appended: usize,
}

/// The figures that intervals give without their distributions.
#[derive(Clone, Copy)]
struct Patterns {
    loss_periods: Option<u64>,
    reorder_extent_max: Option<u64>,
}

impl Patterns {
    fn add(self, later: Self) -> Self {
        Self {
            loss_periods: self.loss_periods.zip(later.loss_periods).map(|(sum, more)| sum.saturating_add(more)),
            reorder_extent_max: self.reorder_extent_max.zip(later.reorder_extent_max).map(|(a, b)| a.max(b)),
        }
    }
}

impl FlowAccumulator {
    pub fn new(spec: FlowSpec, encapsulation: Encapsulation) -> Self {
        let (wire_bits, frame_bytes) = (spec.wire_bits(encapsulation), encapsulation.frame_bytes(spec.payload_bytes));
        Self::of_frames(spec, wire_bits, frame_bytes)
    }

    pub fn of_start(start: &FlowStart) -> Self {
        let FlowStart { spec, frame_bytes, wire_bits, sender, receiver, local_ports } = start.clone();
        Self { sender: Some(sender), receiver, local_ports, ..Self::of_frames(spec, wire_bits, frame_bytes) }
    }

    /// For a stream of which nothing is known but what arrives.
    pub fn of_source(name: String, size: PacketSize) -> Self {
        let unknown = FlowSpec::new(Direction::Forward, 0, Pattern::Max, Limit::Count(0), FlowSettings::default());
        Self { ends: Ends::Receiver, size, frame_bytes: None, ..Self::of_frames(FlowSpec { name, ..unknown }, 0.0, 0) }
    }

    fn of_frames(spec: FlowSpec, wire_bits: f64, frame_bytes: u32) -> Self {
        Self {
            size: PacketSize { payload_bytes: Some(spec.payload_bytes), wire_bits: Some(wire_bits) },
            spec,
            ends: Ends::Both,
            frame_bytes: Some(frame_bytes),
            sender: None,
            receiver: None,
            responder: None,
            local_ports: Vec::new(),
            sent: Sent::default(),
            tally: Tally::default(),
            drained: None,
            unsent: None,
            basis: ClockBasis::UNKNOWN,
            length_ns: 0,
            origin: None,
            losses: IncidentList::default(),
            silences: IncidentList::default(),
            spikes: Spikes::default(),
            history: History::default(),
            coarse: None,
            trials_appended: 0,
            centres: Histograms::default(),
        }
    }

    pub fn add(&mut self, report: Report<'_>) {
        match report {
            Report::Interval(interval) => self.add_interval(interval),
            Report::Incident(EventKind::Loss, loss) => self.losses.push(loss),
            Report::Incident(EventKind::Outage, silence) => self.silences.push(silence),
            // These explain no loss, and reordering is in the intervals' counts.
            Report::Incident(EventKind::Reordering | EventKind::DelayStep | EventKind::ClockStep, _) => {}
            Report::Total(tally, basis) => self.add_total(tally, basis),
            Report::Sent(sent) => self.sent = sent,
            Report::Drained(drained) => self.drained = Some(drained),
            Report::Unsent(packets) => self.unsent = Some(packets),
            Report::History(history) => self.history.merge(history),
        }
    }

    fn add_interval(&mut self, interval: &Interval) {
        let began_ns = interval.utc_ns.map(|ns| ns.saturating_sub(interval.clock_offset_ns));
        self.origin = self.origin.or(began_ns.map(|ns| Stamp(ns.saturating_sub(interval.start_ns))));
        if let Some(delay) = interval.delay_ns {
            self.spikes.add([interval.start_ns, interval.end_ns], &interval.delay_bins, delay.p50, delay.max);
        }
        let Interval { loss_periods, reorder_extent_max, .. } = *interval;
        self.coarse = Some(self.patterns().add(Patterns { loss_periods, reorder_extent_max }));
        self.tally.add_on_grid(&interval.tally(), &mut self.centres);
        self.length_ns = self.length_ns.saturating_add(interval.end_ns.saturating_sub(interval.start_ns));
    }

    /// After a break, the latest total can be older than the intervals that came before it.
    fn add_total(&mut self, tally: &Tally, basis: ClockBasis) {
        self.basis = basis;
        if tally.counts.accounted() >= self.tally.counts.accounted() {
            (self.tally, self.centres) = (Tally::default(), Histograms::default());
            self.tally.add_on_grid(tally, &mut self.centres);
            self.coarse = None;
        }
    }

    /// Adds a later trial of the same flow. The trials' clocks have no common origin, so the sum has no incidents.
    pub fn append(&mut self, later: &Self) {
        self.trials_appended += 1;
        if later.tally.counts.received > 0 {
            let has_basis = self.tally.counts.received > 0;
            self.basis = if has_basis { self.basis.looser(later.basis()) } else { later.basis() };
        }
        self.coarse = (self.is_coarse() || later.is_coarse()).then(|| self.patterns().add(later.patterns()));
        self.tally.add_on_grid(&later.tally, &mut self.centres);
        self.length_ns = self.length_ns.saturating_add(later.length_ns);
        (self.sender, self.receiver) = (later.sender.clone(), later.receiver.clone());
    }

    /// Whether some delays are known only in the intervals' coarse bins, and the other distributions only in part.
    pub fn is_coarse(&self) -> bool {
        self.coarse.is_some()
    }

    fn patterns(&self) -> Patterns {
        let tally = &self.tally;
        self.coarse
            .unwrap_or(Patterns { loss_periods: tally.loss_periods(), reorder_extent_max: tally.reorder_extent_max() })
    }

    pub fn basis(&self) -> ClockBasis {
        self.drained.as_ref().map_or(self.basis, |drained| drained.basis)
    }

    /// When the first interval began.
    pub fn origin(&self) -> Option<Stamp> {
        self.origin
    }

    pub fn wire_bits(&self) -> f64 {
        self.size.wire_bits.unwrap_or(0.0)
    }

    /// The mean time between packets, as asked or else as sent.
    pub fn gap_ns(&self) -> f64 {
        let as_sent = per_second(self.sent.packets, self.sent.span_ns).map(|pps| 1e9 / pps);
        self.spec.pattern.mean_gap_ns().or(as_sent).unwrap_or(0.0)
    }

    /// The distributions that the result rests on.
    pub fn histograms(&self) -> Histograms<Option<Distribution>> {
        let mut histograms = self.tally.histograms.clone();
        histograms.delay_ns.take_if(|_| !self.basis().gives_delay());
        histograms
    }

    /// All that needs no other flow. Loss is left unattributed; `TrialAccumulator` books it.
    pub fn result(&self) -> FlowResult {
        // After a break, the sender's count runs further than the receiver's.
        let is_whole = self.drained.is_some() && self.ends == Ends::Both;
        let sending_ns = is_whole.then(|| self.sent.sending_ns().saturating_add(self.sent.paused_ns));
        let mut result = FlowResult::measured(&self.spec.name, &self.tally, self.size, sending_ns, self.basis());
        let counts = &self.tally.counts;
        if self.is_coarse() || self.trials_appended > 0 {
            let pps = ratio(counts.received, self.length_ns.max(0) as u64).map(|per_ns| per_ns * 1e9);
            result.receiver.set_rate(pps, self.size);
            result.receiver.span_ns.take_if(|_| self.is_coarse() || self.trials_appended > 1);
        }
        if let Some(Patterns { loss_periods, reorder_extent_max }) = self.coarse {
            (result.loss_periods, result.reorder_extent_max) = (loss_periods, reorder_extent_max);
            // Coarse bins would show as peaks.
            result.delay_peaks = None;
            result.replicated_rate.take_if(|_| counts.duplicates > 0);
        }
        result.frame_bytes = self.frame_bytes;
        result.receiver.setup = self.receiver.clone();
        result.receiver.queues = self.drained.as_ref().and_then(|drained| drained.queues.clone());
        if self.ends != Ends::Receiver {
            self.describe_what_was_asked(&mut result);
            self.describe_sending(&mut result);
            self.spec.settings.mix.into_iter().for_each(|mix| self.count_bytes(mix, &mut result));
        }
        result
    }

    fn describe_what_was_asked(&self, result: &mut FlowResult) {
        let Self { spec, tally, .. } = self;
        result.reply_bytes = spec.reply().map(|reply| reply.payload_bytes);
        result.pattern = Some(spec.pattern);
        result.vdif = spec.vdif;
        result.subflows = self.subflows();
        result.received_in_doubt =
            self.drained.as_ref().map(|drained| drained.unverified).filter(|packets| *packets > 0);
        let has_verified_all = spec.settings.verify && result.received_in_doubt.is_none();
        result.corrupt = has_verified_all.then_some(tally.counts.corrupt).or(result.corrupt);
        result.past_deadline = spec.settings.deadline_ns.map(|_| tally.counts.past_deadline);
        result.responder = self.responder.clone();
        result.dscp.iter_mut().for_each(|dscp| dscp.sent = Some(spec.settings.dscp));
        result.ttl.iter_mut().for_each(|ttl| ttl.sent = Some(SENT_TTL));
        result.sender.setup = self.sender.clone();
        result.sender.requested_wire_bps = self.requested_gap_ns().map(|gap_ns| tidy(self.wire_bits() * 1e9 / gap_ns));
    }

    fn describe_sending(&self, FlowResult { sender, .. }: &mut FlowResult) {
        let sent = &self.sent;
        if *sent == Sent::default() {
            return;
        }
        let positive = |ns: i64| (ns > 0).then_some(ns);
        sender.wire_bps = per_second(sent.packets, sent.sending_ns()).map(|pps| pps * self.wire_bits());
        sender.lateness =
            Some(sent.lateness).filter(|late| late.stalls > 0 || self.spec.pattern.mean_gap_ns().is_some());
        sender.blocked_ns = Some(sent.blocked_ns);
        sender.paused_ns = positive(sent.paused_ns);
        sender.held_ns = self.sender.as_ref().filter(|setup| setup.engine == Engine::Xdp).map(|_| sent.held_ns);
        sender.longest_send_ns = positive(sent.longest_send_ns);
        sender.large_batch_packets = sent.notable_large_batch_packets();
        sender.backlog_ns = positive(sent.backlog_ns);
        if self.ends == Ends::Sender {
            (sender.packets, sender.span_ns) = (sent.packets, Some(sent.span_ns));
        }
    }

    /// Gives a mixed flow its sizes, and rates that rest on the packets counted of each.
    fn count_bytes(&self, mix: Mix, result: &mut FlowResult) {
        let sizes = if self.is_coarse() { &[][..] } else { &self.tally.sizes };
        let cycle_bits = self.wire_bits();
        let sent_bits = cycle_bits + mix.excess_bits(sizes.iter().map(SizeTally::sent));
        result.sender.wire_bps = result.sender.wire_bps.map(|bps| bps * sent_bits / cycle_bits);
        let received_bits = cycle_bits + mix.excess_bits(sizes.iter().map(SizeTally::received));
        let overhead_bytes = self.frame_bytes.unwrap_or(0).saturating_sub(self.spec.payload_bytes);
        let payload_bits = received_bits - 8.0 * (f64::from(overhead_bytes) + f64::from(PREAMBLE_AND_GAP));
        let receiver = &mut result.receiver;
        receiver.wire_bps = receiver.packets_per_second.map(|pps| pps * received_bits);
        receiver.payload_bps = receiver.packets_per_second.map(|pps| pps * payload_bits);
        let of_size = |(size, tally): (&MixedSize, &SizeTally)| SizeResult {
            frame_bytes: size.frame_bytes.into(),
            sent: tally.sent(),
            received: tally.received(),
            lost: tally.lost,
            delay_ns: tally.delay_ns.as_ref().filter(|_| self.basis().gives_delay()).map(Distribution::stats),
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
            Pattern::Burst { packets, .. } if (1..=packets).contains(&self.sent.packets) => {
                self.spec.pattern.peak_gap_ns()
            }
            pattern => pattern.mean_gap_ns(),
        }
    }
}

/// Undoes the rounding of a rate that was turned into a gap and back.
fn tidy(bps: f64) -> f64 {
    (bps * 1e3).round() / 1e3
}
