//! The legs of a trial that this agent receives.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use wirepace_core::findings::{Error, Notice, Warning};
use wirepace_core::measure::incident::least_outage_ns;
use wirepace_core::measure::link_history::LinkLoss;
use wirepace_core::measure::port_evidence::PortEvidence;
use wirepace_core::results::journal::{Entry, Journal, Unattended};
use wirepace_core::results::outcome::{Drained, PacketCounts, Sent};
use wirepace_core::results::record::Interval;
use wirepace_core::results::result::{ClockBasis, EndSetup};
use wirepace_core::spread::{IntervalMerger, IntervalReport};
use wirepace_core::time::{ClockMap, Mono, SECOND, Stamp};
use wirepace_core::trial::{Capture, Timestamp, TimestampChoice};
use wirepace_core::{Failure, Result};
use wirepace_datapath::{DropCounters, Missed, Worker, moderation_warning};
use wirepace_datapath::{Inbound, InboundReport, Nic, ReceiveOptions, Route};

use super::link_watch::LinkWatch;
use crate::agent::context::{Context, notifier};
use crate::agent::timebase::Timebase;
use crate::control::message::{Event, Leg};

const TRACE_ROWS_IN_ENTRY: usize = 4096;
/// A flow's total is sent at this age and at each doubling, so that a break loses little and a week has a few dozen.
const FIRST_TOTAL_NS: i64 = 4 * SECOND;
const LEAST_TOTALS: i64 = 24;
/// A total before the last has 2^7 bins for each doubling.
const INTERIM_TOTAL_BITS: u32 = 7;

pub struct ReceivingLeg {
    pub leg: Leg,
    pub route: Route,
    pub inbound: Inbound,
    /// Its place among its flow's sub-flows.
    subflow: usize,
    /// When it stopped waiting, if it never had the sender's totals.
    gave_up: Option<Stamp>,
    counts: PacketCounts,
    link_loss: LinkLoss,
    phase: Phase,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Measuring,
    /// It waits for the last packets.
    Draining,
    /// The last interval is in, and the trace may still have rows to pass on.
    Measured,
    Reported,
}

impl ReceivingLeg {
    pub fn wire_bits(&self) -> f64 {
        self.leg.spec.wire_bits(self.route.encapsulation(&self.route.ingress))
    }

    pub fn timestamp(&self) -> Timestamp {
        self.inbound.setup().timestamp.unwrap_or(Timestamp::Kernel)
    }

    fn checked_event(&self, leg: usize, by_socket: bool) -> Event {
        let EndSetup { capture, cpu, .. } = *self.inbound.setup();
        let (capture, cpu) = (capture.unwrap_or(Capture::Head), cpu.unwrap_or_default());
        Event::Checked { leg, by_socket, capture, timestamp: self.timestamp(), cpu }
    }

    /// Returns whether it had not been told before.
    pub fn drain(&mut self, sent: Option<Sent>, now: Stamp) -> bool {
        if self.phase != Phase::Measuring {
            return false;
        }
        (self.phase, self.gave_up) = (Phase::Draining, sent.is_none().then_some(now));
        self.inbound.drain(sent);
        true
    }

    fn take_trace(&mut self, room: &mut usize) -> Vec<Entry> {
        let mut entries = Vec::new();
        while self.inbound.has_trace_rows() && *room > 0 {
            let rows = self.inbound.take_trace(TRACE_ROWS_IN_ENTRY);
            let was_all = rows.len() < TRACE_ROWS_IN_ENTRY;
            *room = room.saturating_sub(rows.len());
            entries.push(Entry::Trace(rows));
            if was_all {
                break;
            }
        }
        entries
    }

    /// Fails if the user asked for the NIC's timestamps, and warns of what the others include.
    fn check_timestamps(&self, context: &Context<'_>) -> Result<()> {
        if self.timestamp() == Timestamp::Hardware {
            return Ok(());
        }
        let (nic, spec, mode) = (&self.route.ingress, &self.leg.spec, self.inbound.setup().mode);
        let (interface, mode) = (nic.port.name.clone(), mode.to_string());
        match spec.settings.timestamp {
            Some(TimestampChoice::Hardware) => return Err(Failure::of(Error::PacketsUnstamped { interface, mode })),
            None if context.ports.nic_clock(nic).is_some() => {
                let timestamp = self.timestamp().to_string();
                context.warn_of_flow(&self.leg, Warning::NoHardwareTimestamps { interface, mode, timestamp })?;
            }
            _ => {}
        }
        let moderation = moderation_warning(nic, spec.pattern.peak_gap_ns().unwrap_or(0.0));
        moderation.map_or(Ok(()), |warning| context.warn_of_flow(&self.leg, warning))
    }

    /// Books the leg's drops, warns of what its measurement lacks, and sends its totals.
    fn report(&mut self, leg: usize, basis: ClockBasis, drops: &mut DropCounters, context: &Context<'_>) -> Result<()> {
        self.phase = Phase::Reported;
        let totals = self.inbound.totals().unwrap_or_default();
        let missed = Missed { lost: Some(self.counts.lost), ..self.inbound.missed(&self.route)? };
        let warn = |warning| context.warn_of_flow(&self.leg, warning);
        if totals.unstamped > 0 {
            warn(Warning::UnstampedPackets { packets: totals.unstamped, timestamp: self.timestamp().to_string() })?;
        }
        if let Some(rows) = totals.trace_cut_at {
            warn(Warning::TraceTruncated { rows })?;
        }
        let (heads, verify) = (self.inbound.heads_from_other_queues(&missed), self.leg.spec.settings.verify);
        if heads > 0 {
            warn(Warning::OtherQueue { packets: heads, verify })?;
        }
        let unverified = if verify { heads } else { 0 };
        let dropped = drops.add_received(totals.delivered, &missed);
        let Missed { is_counted, discarded, has_other_xdp_program, queues, .. } = missed;
        let port = PortEvidence { is_counted, discarded, link: self.link_loss, has_other_xdp_program };
        let subflows = self.inbound.counts_by_port(self.counts);
        let drained = Drained {
            dropped,
            queues,
            basis,
            busy_ns: totals.busy_ns,
            subflows,
            port,
            unverified,
            gave_up: self.gave_up,
        };
        context.link.send(Event::Drained { leg, drained })
    }
}

/// One received flow. Its intervals are reported under the number of its first leg.
struct Flow {
    first_leg: usize,
    intervals: IntervalMerger,
    journal: Journal,
    /// The clocks' correction that the delays in the journal have.
    correction_ns: i64,
    /// The flow's age at its latest interval, and the age at which its next total is due.
    age_ns: i64,
    next_total_ns: i64,
    has_given_last_total: bool,
}

impl Flow {
    fn correct_delays(&mut self, interval: &mut IntervalReport, timebase: &mut Timebase) {
        let correction_ns = timebase.correction_ns(interval.tally.histograms.delay_ns.as_ref().map(|delay| delay.min));
        interval.tally.shift_delays(correction_ns);
        match correction_ns - std::mem::replace(&mut self.correction_ns, correction_ns) {
            0 => {}
            shift_ns => self.journal.shift_delays(shift_ns),
        }
    }
}

fn send_entries(leg: usize, entries: Vec<Entry>, context: &Context<'_>) -> Result<()> {
    if entries.is_empty() {
        return Ok(());
    }
    context.link.send(Event::Entries(entries.into_iter().map(|entry| (leg, entry)).collect()))
}

#[derive(Default)]
pub struct Receivers {
    /// By the legs' numbers.
    pub legs: BTreeMap<usize, ReceivingLeg>,
    /// By the flows' numbers.
    flows: BTreeMap<usize, Flow>,
    /// `None` until the load starts.
    link: Option<LinkWatch>,
}

impl Receivers {
    /// Returns the leg's token and its set-up. A flow's legs are added in the order of its sub-flows.
    pub fn add(
        &mut self,
        context: &mut Context<'_>,
        number: usize,
        (leg, route): (Leg, Route),
        options: ReceiveOptions,
    ) -> Result<(u32, EndSetup)> {
        let interval_ns = options.interval_ns;
        let inbound = context.ports.receive(&route, &leg.spec, options, &notifier(context.link, &leg))?;
        let prepared = (inbound.token(), inbound.setup().clone());
        let subflow = self.legs.values().filter(|earlier| earlier.leg.flow == leg.flow).count();
        let first_leg = self.flows.get(&leg.flow).map_or(number, |flow| flow.first_leg);
        let least_outage_ns = least_outage_ns(leg.spec.pattern, leg.spec.subflows()).unwrap_or(i64::MAX);
        let (counts, link_loss, phase) = (PacketCounts::default(), LinkLoss::default(), Phase::Measuring);
        let receiving = ReceivingLeg { leg, route, inbound, subflow, gave_up: None, counts, link_loss, phase };
        let flow = Flow {
            first_leg,
            intervals: IntervalMerger::new(subflow + 1, least_outage_ns),
            journal: Journal::new(receiving.leg.spec.clone(), receiving.wire_bits(), interval_ns),
            correction_ns: 0,
            age_ns: 0,
            next_total_ns: FIRST_TOTAL_NS,
            has_given_last_total: false,
        };
        self.flows.insert(receiving.leg.flow, flow);
        self.legs.insert(number, receiving);
        Ok(prepared)
    }

    pub fn start(&mut self, sender_clock: ClockMap, unattended: Option<Unattended>) {
        self.flows.values_mut().for_each(|flow| flow.journal.unattended = unattended);
        self.link = self.nic().map(|nic| LinkWatch::start(nic, sender_clock));
        self.legs.values_mut().for_each(|receiving| receiving.inbound.start());
    }

    pub fn have_reported(&self) -> bool {
        self.legs.values().all(|receiving| receiving.phase == Phase::Reported)
    }

    pub fn watch_link(&mut self, sender_clock: ClockMap, now: Mono) {
        self.link.iter_mut().for_each(|link| link.look_if_due(sender_clock, now));
    }

    pub fn nic(&self) -> Option<&Nic> {
        self.legs.values().next().map(|receiving| &receiving.route.ingress)
    }

    pub fn workers(&self) -> Vec<Arc<Worker>> {
        self.legs.values().filter_map(|receiving| receiving.inbound.worker()).collect()
    }

    /// Warns of whatever in the proven set-up bears on the figures.
    pub fn check_setup(&self, context: &Context<'_>) -> Result<()> {
        self.legs.values().try_for_each(|receiving| receiving.check_timestamps(context))?;
        let busy_poll = context.agent.datapath.options().busy_poll;
        if busy_poll && self.legs.values().any(|receiving| !receiving.inbound.can_busy_poll()) {
            context.link.notify(Warning::BusyPollUnused {})?;
        }
        self.flows
            .keys()
            .filter_map(|flow| self.one_queue_warning(*flow))
            .try_for_each(|notice| context.link.notify(notice))
    }

    fn one_queue_warning(&self, flow: usize) -> Option<Notice> {
        let subflows: Vec<_> = self.legs.values().filter(|receiving| receiving.leg.flow == flow).collect();
        let ReceivingLeg { leg, route, .. } = subflows.first().filter(|_| subflows.len() > 1)?;
        let (nic, is_ipv6) = (&route.ingress, route.peer.is_ipv6());
        let used: Option<BTreeSet<_>> = subflows.iter().map(|receiving| receiving.inbound.arrival_queue()).collect();
        let share_one = used.map_or_else(|| nic.hashes_udp_ports(is_ipv6) == Some(false), |used| used.len() == 1);
        let (queues, _) = nic.queues();
        let flow_type = if is_ipv6 { "udp6" } else { "udp4" }.into();
        let warning = Warning::SubflowsOnOneQueue { interface: nic.port.name.clone(), queues, flow_type };
        (share_one && queues > 1).then(|| Notice::from(warning).of_flow(&leg.spec.name))
    }

    /// The first legs of the flows whose totals so far are due.
    pub fn due_totals(&self) -> Vec<usize> {
        let due = self.flows.values().filter(|flow| flow.age_ns >= flow.next_total_ns && !flow.has_given_last_total);
        due.map(|flow| flow.first_leg).collect()
    }

    pub fn send_total(&mut self, leg: usize, basis: ClockBasis, context: &Context<'_>) -> Result<()> {
        let Some(Leg { flow, spec, .. }) = self.legs.get(&leg).map(|receiving| &receiving.leg) else { return Ok(()) };
        let is_last = self.legs.values().all(|other| other.leg.flow != *flow || other.phase >= Phase::Measured);
        let Some(flow) = self.flows.get_mut(flow).filter(|flow| !flow.has_given_last_total) else { return Ok(()) };
        if is_last {
            send_entries(flow.first_leg, flow.journal.release(), context)?;
        } else if flow.age_ns < flow.next_total_ns {
            return Ok(());
        }
        let longest_ns = spec.duration_ns().map_or(i64::MAX, |ns| ns / LEAST_TOTALS);
        flow.next_total_ns = flow.age_ns + flow.age_ns.min(longest_ns).max(FIRST_TOTAL_NS);
        flow.has_given_last_total = is_last;
        let total = flow.journal.total().clone();
        let tally = Box::new(if is_last { total } else { total.coarsened(INTERIM_TOTAL_BITS) });
        context.link.send(Event::Total { leg: flow.first_leg, tally, basis })
    }

    /// Sends the totals of a leg that `poll` has returned.
    pub fn report(
        &mut self,
        leg: usize,
        basis: ClockBasis,
        drops: &mut DropCounters,
        context: &Context<'_>,
    ) -> Result<()> {
        self.send_total(leg, basis, context)?;
        self.legs.get_mut(&leg).map_or(Ok(()), |receiving| receiving.report(leg, basis, drops, context))
    }

    /// Passes on what the workers have reported. Returns the legs that have just become ready for `report`.
    pub fn poll(&mut self, context: &Context<'_>, mut timebase: Option<&mut Timebase>) -> Result<Vec<usize>> {
        let (mut finished, mut trace_room) = (Vec::new(), context.room.trace_rows);
        for (&number, receiving) in &mut self.legs {
            let Some(flow) = self.flows.get_mut(&receiving.leg.flow) else { continue };
            while let Some(report) = receiving.inbound.poll()? {
                match report {
                    InboundReport::Checked { by_socket } => {
                        context.link.send(receiving.checked_event(number, by_socket))?
                    }
                    InboundReport::Interval(interval) => {
                        receiving.counts.add(&interval.tally.counts);
                        if let Some(link) = self.link.as_mut().filter(|_| interval.tally.counts.lost > 0) {
                            receiving.link_loss.add(link.loss_in(&interval.incidents));
                        }
                        flow.intervals.add(receiving.subflow, *interval);
                    }
                }
            }
            if receiving.phase < Phase::Measured && receiving.inbound.totals().is_some() {
                receiving.phase = Phase::Measured;
                flow.intervals.finish_one();
            }
            while let Some(mut interval) = flow.intervals.take() {
                if let Some(timebase) = timebase.as_mut().filter(|_| !receiving.leg.spec.pattern.is_echo()) {
                    flow.correct_delays(&mut interval, timebase);
                }
                give_to_metrics(&interval, receiving, context);
                flow.age_ns = interval.range_ns[1];
                send_entries(flow.first_leg, flow.journal.add(interval, context.room.has_room_for_entries), context)?;
            }
            send_entries(number, receiving.take_trace(&mut trace_room), context)?;
            if receiving.phase == Phase::Measured && !receiving.inbound.has_trace_rows() {
                finished.push(number);
            }
        }
        Ok(finished)
    }
}

/// `receiving` is any of the flow's legs.
fn give_to_metrics(report: &IntervalReport, receiving: &ReceivingLeg, context: &Context<'_>) {
    let spec = &receiving.leg.spec;
    // A round trip is no one-way delay, and a warm-up is no measurement.
    let is_one_way_test = !spec.pattern.is_echo() && !spec.settings.warm_up;
    if let Some(on_interval) = context.agent.on_interval.as_ref().filter(|_| is_one_way_test) {
        on_interval(
            &Interval::new(0, spec, receiving.wire_bits(), report.range_ns, &report.tally),
            receiving.route.peer.ip(),
        );
    }
}
