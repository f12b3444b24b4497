//! The legs of a trial that this agent receives.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use wirepace_core::findings::{Error, Notice, Warning};
use wirepace_core::measure::catch_up_loss::TimedLoss;
use wirepace_core::measure::link_history::LinkLoss;
use wirepace_core::measure::port_evidence::PortEvidence;
use wirepace_core::measure::tally::Tally;
use wirepace_core::results::outage::{Outage, Silences};
use wirepace_core::results::outcome::{Drained, PacketCounts};
use wirepace_core::results::record::Interval;
use wirepace_core::results::result::{ClockBasis, EndSetup};
use wirepace_core::spread::{IntervalMerger, IntervalReport};
use wirepace_core::time::{ClockMap, Mono};
use wirepace_core::trial::{Capture, Timestamp, TimestampChoice};
use wirepace_core::{Failure, Result};
use wirepace_datapath::{DropCounters, Missed, Worker, moderation_warning};
use wirepace_datapath::{Inbound, InboundReport, Nic, ReceiveOptions, Route};

use super::link_watch::LinkWatch;
use crate::agent::context::{Context, notifier};
use crate::agent::timebase::Timebase;
use crate::control::message::{Event, Leg};

const TRACE_ROWS_IN_MESSAGE: usize = 4096;

pub struct ReceivingLeg {
    pub leg: Leg,
    pub route: Route,
    pub inbound: Inbound,
    /// Its place among its flow's sub-flows.
    subflow: usize,
    interval_ns: i64,
    counts: PacketCounts,
    link_loss: LinkLoss,
    phase: Phase,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Measuring,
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

    fn pass_on_trace(&mut self, leg: usize, context: &Context<'_>) -> Result<()> {
        while self.inbound.has_trace_rows() && context.link.has_room() {
            let rows = self.inbound.take_trace(TRACE_ROWS_IN_MESSAGE);
            let was_all = rows.len() < TRACE_ROWS_IN_MESSAGE;
            context.link.send(Event::Trace { leg, rows })?;
            if was_all {
                break;
            }
        }
        Ok(())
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
    fn report(
        &mut self,
        leg: usize,
        (basis, silences): (ClockBasis, Option<Vec<Outage>>),
        drops: &mut DropCounters,
        context: &Context<'_>,
    ) -> Result<()> {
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
        if let packets @ 1.. = self.inbound.heads_from_other_queues(&missed) {
            warn(Warning::OtherQueue { packets, verify: self.leg.spec.settings.verify })?;
        }
        let dropped = drops.add_received(totals.delivered, &missed);
        let Missed { is_counted, discarded, has_other_xdp_program, queues, .. } = missed;
        let port = Some(PortEvidence { is_counted, discarded, link: self.link_loss, has_other_xdp_program });
        let subflows = self.inbound.counts_by_port(self.counts);
        let drained = Drained { dropped, queues, basis, busy_ns: totals.busy_ns, subflows, port, silences };
        context.link.send(Event::Drained { leg, drained })
    }
}

/// One received flow. Its intervals are reported under the number of its first leg.
struct Flow {
    first_leg: usize,
    intervals: IntervalMerger,
    silences: Option<Silences>,
    /// The clocks' correction that the delays passed on so far have.
    correction_ns: i64,
}

impl Flow {
    fn correct_delays(&mut self, tally: &mut Tally, timebase: &mut Timebase, context: &Context<'_>) -> Result<()> {
        let correction_ns = timebase.correction_ns(tally.histograms.delay_ns.as_ref().map(|delay| delay.min));
        tally.shift_delays(correction_ns);
        match correction_ns - std::mem::replace(&mut self.correction_ns, correction_ns) {
            0 => Ok(()),
            shift_ns => context.link.send(Event::ClockCorrected { leg: self.first_leg, shift_ns }),
        }
    }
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
        let (intervals, silences) = (IntervalMerger::new(subflow + 1), Silences::new(&leg.spec, subflow + 1));
        self.flows.insert(leg.flow, Flow { first_leg, intervals, silences, correction_ns: 0 });
        let (counts, link_loss, phase) = (PacketCounts::default(), LinkLoss::default(), Phase::Measuring);
        self.legs.insert(number, ReceivingLeg { leg, route, inbound, subflow, interval_ns, counts, link_loss, phase });
        Ok(prepared)
    }

    pub fn start(&mut self, sender_clock: ClockMap) {
        self.link = self.nic().map(|nic| LinkWatch::start(nic, sender_clock));
        self.legs.values_mut().for_each(|receiving| receiving.inbound.start());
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
        let used = subflows.iter().map(|receiving| receiving.inbound.queue()).collect::<Option<BTreeSet<_>>>()?;
        let ReceivingLeg { leg, route, .. } = subflows.first()?;
        let (queues, _) = route.ingress.queues();
        let warning = Warning::SubflowsOnOneQueue { interface: route.ingress.port.name.clone(), queues };
        (subflows.len() > 1 && used.len() == 1 && queues > 1).then(|| Notice::from(warning).of_flow(&leg.spec.name))
    }

    /// Sends the totals of a leg that `poll` has returned.
    pub fn report(
        &mut self,
        leg: usize,
        basis: ClockBasis,
        drops: &mut DropCounters,
        context: &Context<'_>,
    ) -> Result<()> {
        let Some(flow) = self.legs.get(&leg).map(|receiving| receiving.leg.flow) else { return Ok(()) };
        let is_whole = self.legs.values().all(|other| other.leg.flow != flow || other.phase != Phase::Measuring);
        let silences = self.flows.get_mut(&flow).filter(|_| is_whole).and_then(|flow| flow.silences.take());
        let found = (basis, silences.map(Silences::finish));
        self.legs.get_mut(&leg).map_or(Ok(()), |receiving| receiving.report(leg, found, drops, context))
    }

    /// Passes on what the workers have reported. Returns the legs that have just become ready for `report`.
    pub fn poll(&mut self, context: &Context<'_>, mut timebase: Option<&mut Timebase>) -> Result<Vec<usize>> {
        let mut finished = Vec::new();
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
            if receiving.phase == Phase::Measuring && receiving.inbound.totals().is_some() {
                receiving.phase = Phase::Measured;
                flow.intervals.finish_one();
            }
            while let Some(mut interval) = flow.intervals.take() {
                if let Some(timebase) = timebase.as_mut().filter(|_| !receiving.leg.spec.pattern.is_echo()) {
                    flow.correct_delays(&mut interval.tally, timebase, context)?;
                }
                if let Some(silences) = &mut flow.silences {
                    silences.add(interval.range_ns, &interval.tally.counts, &interval.incidents);
                }
                pass_on_interval(interval, flow.first_leg, receiving, context)?;
            }
            receiving.pass_on_trace(number, context)?;
            if receiving.phase == Phase::Measured && !receiving.inbound.has_trace_rows() {
                finished.push(number);
            }
        }
        Ok(finished)
    }
}

/// `receiving` is any of the flow's legs.
fn pass_on_interval(
    interval: IntervalReport,
    leg: usize,
    receiving: &ReceivingLeg,
    context: &Context<'_>,
) -> Result<()> {
    let (IntervalReport { range_ns, tally, incidents }, spec) = (interval, &receiving.leg.spec);
    // A round trip is no one-way delay, and a warm-up is no measurement.
    let is_one_way_test = !spec.pattern.is_echo() && !spec.settings.warm_up;
    if let Some(on_interval) = context.agent.on_interval.as_ref().filter(|_| is_one_way_test) {
        on_interval(&Interval::new(0, spec, receiving.wire_bits(), range_ns, &tally), receiving.route.peer.ip());
    }
    if tally.counts.lost > 0 && is_one_way_test {
        context.link.send(Event::Losses { leg, losses: TimedLoss::all_of(&incidents) })?;
    }
    let losses = incidents.losses(range_ns, receiving.interval_ns);
    context.link.send(Event::Interval { leg, range_ns, tally: Box::new(tally), losses, incidents })
}
