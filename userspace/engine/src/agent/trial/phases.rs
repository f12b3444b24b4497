//! A trial's phases, from its legs' sockets to their final totals.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use wirepace_core::findings::Error;
use wirepace_core::measure::event::Place;
use wirepace_core::measure::ledger::Lost;
use wirepace_core::packet::frame::Encapsulation;
use wirepace_core::results::journal::Unattended;
use wirepace_core::results::outcome::Sent;
use wirepace_core::results::record::TraceRow;
use wirepace_core::results::result::{ClockBasis, EndSetup};
use wirepace_core::time::{MILLISECOND, Mono, SECOND};
use wirepace_core::trial::{ClockChoice, Pattern};
use wirepace_core::{Failure, Result};
use wirepace_datapath::receive::{Echo, SharedOrigin};
use wirepace_datapath::send::Trigger;
use wirepace_datapath::{PortSet, ReceiveOptions, Route, SendOptions, require_memory};

use super::clocks::Clocks;
use super::counters::{HostCounters, RoleCounters};
use super::inside::Inside;
use super::receivers::Receivers;
use super::senders::Senders;
use super::watch::{Role, Watch};
use crate::agent::context::Context;
use crate::agent::limits::Reservation;
use crate::agent::peer_path::PeerPath;
use crate::agent::timebase::Timebase;
use crate::agent::waiting::out_of_turn;
use crate::control::message::{Event, HostClock, HostTotals, LONGEST_OUTAGE_NS, Leg, START_LEAD_NS};

/// Shared by a trial's receivers: 32 MiB.
const TRACE_ROWS: usize = 1 << 20;
/// Requests that can wait for their replies to be sent.
const WAITING_REQUESTS: usize = 1024;
/// How long after its time a soak's trial waits for a coordinator, before it winds itself up.
const WIND_UP_NS: i64 = 3 * SECOND;
/// The period of the probes by which a soak's sender knows that its receiver is there.
const HEARTBEAT_NS: i64 = 200 * MILLISECOND;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// Legs are being prepared and checked.
    SettingUp,
    /// The counters have been read, and the load awaits its order to start.
    Armed,
    Running {
        next_progress: Mono,
    },
    /// Every sender has finished, and the receivers wait for the last packets.
    Draining,
}

pub struct Trial {
    phase: Phase,
    pub clocks: Clocks,
    /// The legs that have yet to be prepared, by number.
    unprepared: BTreeMap<usize, (Leg, Route)>,
    leg_count: usize,
    senders: Senders,
    receivers: Receivers,
    /// By flow: what sets off the sender that is paired with a receiver here.
    triggers: BTreeMap<usize, Trigger>,
    interval_ns: i64,
    /// `None` until the trial is armed.
    counters: Option<HostCounters>,
    inside: Option<Inside>,
    /// Legs whose senders, here or at the peer, have yet to finish.
    unfinished: usize,
    reservation: Reservation,
    watch: Watch,
    /// For a soak: when its time is over.
    ends: Option<Mono>,
    /// When to stop senders that were set up for longer than that.
    cut_at: Option<Mono>,
    sent_until: Option<Mono>,
    was_stopped: bool,
}

fn reserve(context: &Context<'_>, legs: &[Leg]) -> Result<Reservation> {
    let PeerPath { side, side_channel, .. } = context.path;
    let bps = |Leg { spec, .. }: &Leg| {
        let bits = spec.wire_bits(Encapsulation { ipv6: side.ipv6, vlan: side.egress.vlan });
        // A round trip's packets go one at a time, and the rate that they really reach is watched.
        let round_trip_ns = spec.pattern.is_echo().then(|| side_channel.round_trip_ns().max(1) as f64);
        Some(bits * 1e9 / round_trip_ns.or(spec.pattern.peak_gap_ns())?)
    };
    let time_ns = legs.iter().filter_map(|leg| leg.spec.duration_ns()).max();
    context.agent.budget.reserve(legs.iter().map(bps).sum(), time_ns)
}

impl Trial {
    /// Reserves the trial's share of the host, and finds each leg's route.
    pub fn connect(context: &Context<'_>, legs: Vec<Leg>) -> Result<Self> {
        let reservation = reserve(context, &legs)?;
        let routes = context.path.find_routes(context.agent, context.link, &legs)?;
        Ok(Self {
            phase: Phase::SettingUp,
            clocks: Clocks::new(),
            leg_count: legs.len(),
            unfinished: legs.len(),
            unprepared: legs.into_iter().zip(routes).enumerate().collect(),
            senders: Senders::default(),
            receivers: Receivers::default(),
            triggers: BTreeMap::new(),
            interval_ns: SECOND,
            counters: None,
            inside: None,
            reservation,
            watch: Watch::default(),
            ends: None,
            cut_at: None,
            sent_until: None,
            was_stopped: false,
        })
    }

    /// Returns each leg's number, token and set-up.
    pub fn prepare_receivers(
        &mut self,
        context: &mut Context<'_>,
        (peer, choice): (HostClock, Option<ClockChoice>),
        interval_ns: i64,
        trace: bool,
        now: Mono,
    ) -> Result<Vec<(usize, u32, EndSetup)>> {
        self.interval_ns = interval_ns;
        Inside::load();
        let ours: Vec<_> = self.unprepared.extract_if(.., |_, (leg, _)| !context.sends(leg)).collect();
        if ours.iter().any(|(_, (leg, _))| !leg.spec.pattern.is_echo()) {
            let clocks = [self.clocks.own.clone(), peer];
            self.clocks.timebase = Some(Timebase::choose(context.path, context.link, clocks, choice)?);
        }
        let round_trip_ns = context.path.side_channel.round_trip_ns();
        let trace_rows = trace.then(|| TRACE_ROWS / ours.len().max(1));
        require_memory((trace_rows.unwrap_or(0) * ours.len() * size_of::<TraceRow>()) as u64)?;
        context.ports.restart_nic_clocks();

        let mut origins = BTreeMap::<usize, SharedOrigin>::new();
        let mut prepared = Vec::new();
        for (number, (leg, route)) in ours {
            let echo = self.pair_for_echo(&leg, round_trip_ns);
            let origin = origins.entry(leg.flow).or_default().clone();
            let options = ReceiveOptions {
                interval_ns,
                round_trip_ns,
                trace_rows,
                echo,
                origin,
                flows: self.leg_count,
                iperf3: None,
            };
            let (token, setup) = self.receivers.add(context, number, (leg, route), options)?;
            prepared.push((number, token, setup));
        }
        self.clocks.steer(&mut self.receivers, context, now);
        Ok(prepared)
    }

    /// Joins a round trip's receiver to the sender of the same flow, which is prepared later.
    fn pair_for_echo(&mut self, leg: &Leg, round_trip_ns: i64) -> Echo {
        let (echo, trigger) = match leg.spec.pattern {
            Pattern::Request => {
                let (requests, to_answer) = rtrb::RingBuffer::new(WAITING_REQUESTS);
                (Echo::Reflect(requests), Trigger::Requests(to_answer))
            }
            Pattern::Reply => {
                let answered = Arc::<AtomicU64>::default();
                let patience_ns = leg.spec.settings.wait_ns.unwrap_or(SECOND + round_trip_ns);
                (Echo::Notify(answered.clone()), Trigger::Answered(answered, patience_ns))
            }
            _ => return Echo::None,
        };
        self.triggers.insert(leg.flow, trigger);
        echo
    }

    pub fn prepare_senders(
        &mut self,
        context: &mut Context<'_>,
        tokens: &[(usize, u32)],
    ) -> Result<Vec<(usize, u32, EndSetup)>> {
        let bps = |(leg, route): &(Leg, Route)| {
            let wire_bits = leg.spec.wire_bits(route.encapsulation(&route.egress));
            Some(wire_bits * 1e9 / leg.spec.pattern.mean_gap_ns()?)
        };
        let port_bps = Some(self.unprepared.values().filter(|(leg, _)| context.sends(leg)).filter_map(bps).sum());
        let mut prepared = Vec::new();
        for &(number, token) in tokens {
            let (leg, route) =
                self.unprepared.remove(&number).filter(|(leg, _)| context.sends(leg)).ok_or_else(out_of_turn)?;
            let trigger = if leg.spec.pattern.is_echo() {
                self.triggers.remove(&leg.flow).ok_or_else(out_of_turn)?
            } else {
                Trigger::Schedule
            };
            let options = SendOptions { clock: self.clocks.own_map(), trigger, flows: self.leg_count, port_bps };
            prepared.push((number, token, self.senders.add(context, number, (leg, route), token, options)?));
        }
        Ok(prepared)
    }

    pub fn check(&mut self, legs: &[usize], by_socket: bool) {
        self.senders.check(legs, by_socket);
    }

    /// Rules out, for the session's later trials, the mode that this end of the leg has.
    pub fn refuse(&self, ports: &mut PortSet, leg: usize, reason: String) {
        let why = Failure::of(Error::ModeCarriesNoProbe { cause: reason });
        if let Some(sending) = self.senders.legs.get(&leg) {
            ports.refuse_sending(&sending.route.egress, sending.outbound.setup().mode, why);
        } else if let Some(receiving) = self.receivers.legs.get(&leg) {
            ports.refuse_receiving(&receiving.route.ingress, receiving.inbound.setup().mode, why);
        }
    }

    pub fn arm(&mut self, context: &mut Context<'_>, peer_cpus: Vec<usize>, now: Mono) -> Result<()> {
        self.receivers.check_setup(context)?;
        if let Some(warning) = self.senders.overload() {
            context.link.notify(warning)?;
        }
        context.path.side_channel.set_period(Some(self.clocks.probe_period_ns()));
        self.inside = Some(Inside::arm(context, &self.senders, &self.receivers));
        let sending = self.senders.nic().map(|nic| RoleCounters::start(nic, self.senders.workers())).transpose()?;
        let receiving =
            self.receivers.nic().map(|nic| RoleCounters::start(nic, self.receivers.workers())).transpose()?;
        self.counters = Some(HostCounters { sending, receiving, peer_cpus });
        self.phase = Phase::Armed;
        self.clocks.steer(&mut self.receivers, context, now);
        // The first request may come before the order to start, and must not wait for it.
        self.senders.start_replies(now);
        Ok(())
    }

    pub fn start(&mut self, path: &PeerPath, unattended: Option<Unattended>, now: Mono) -> Result<()> {
        self.counters.as_mut().ok_or_else(out_of_turn)?.begin_load(now);
        if let Some(Unattended { duration_ns, .. }) = unattended {
            let sent = self.senders.legs.values().map(|sending| &sending.leg);
            let legs = sent.chain(self.receivers.legs.values().map(|receiving| &receiving.leg));
            let whole_ns = legs.filter_map(|leg| leg.spec.duration_ns()).max().ok_or_else(out_of_turn)?;
            self.ends = Some(now + START_LEAD_NS + duration_ns.clamp(0, whole_ns));
            // The pacer ends a flow that has its whole time, to the packet.
            self.cut_at = self.ends.filter(|_| duration_ns < whole_ns);
            path.side_channel.quicken_to(HEARTBEAT_NS);
        }
        self.receivers.start(self.clocks.sender_map(), unattended);
        self.reservation.start(now);
        self.inside.iter_mut().for_each(|inside| inside.start(now + START_LEAD_NS));
        self.senders.start(now + START_LEAD_NS);
        if self.phase == Phase::Armed {
            self.phase = Phase::Running { next_progress: now + START_LEAD_NS + self.progress_period_ns() };
        }
        Ok(())
    }

    fn progress_period_ns(&self) -> i64 {
        self.interval_ns.min(SECOND)
    }

    pub fn stop(&mut self) {
        self.was_stopped |= self.senders.are_running();
        self.senders.stop();
    }

    /// The peer's sender of this leg has finished, or with no totals, has vanished.
    pub fn drain(&mut self, leg: usize, sent: Option<Sent>, now: Mono) -> Result<()> {
        let is_armed = self.phase != Phase::SettingUp;
        let receiving = self.receivers.legs.get_mut(&leg).filter(|_| is_armed).ok_or_else(out_of_turn)?;
        if receiving.drain(sent, self.clocks.sender_map().stamp(now)) {
            self.senders.stop_replies_of(receiving.leg.flow);
            self.count_finished(1);
        }
        Ok(())
    }

    fn count_finished(&mut self, senders: usize) {
        self.unfinished = self.unfinished.saturating_sub(senders);
        if self.unfinished == 0 && self.is_under_load() {
            self.phase = Phase::Draining;
            self.counters.iter_mut().for_each(HostCounters::end_load);
            self.inside.iter_mut().for_each(|inside| inside.poll(&self.clocks, wirepace_datapath::now()));
        }
    }

    /// This host's part in each flow.
    fn roles(&self) -> Vec<Role> {
        let sent = self.senders.legs.values().map(|sending| (sending.leg.flow, Place::Sender, self.clocks.own_map()));
        let received =
            self.receivers.legs.values().map(|own| (own.leg.flow, Place::Receiver, self.clocks.sender_map()));
        let mut roles: Vec<_> = sent.chain(received).collect();
        roles.dedup();
        roles
    }

    pub fn flow_count(&self) -> usize {
        self.roles().len()
    }

    /// Whether a soak's trial has nothing more to do or to wait for.
    pub fn is_wound_up(&self, now: Mono) -> bool {
        let is_overdue = self.ends.is_some_and(|ends| now - ends > WIND_UP_NS);
        is_overdue && !self.senders.are_running() && self.receivers.have_reported()
    }

    /// Ends a soak's trial at its time, and times the host's drops and the clocks' steps for its timeline.
    fn look_after_itself(&mut self, ends: Mono, context: &Context<'_>, now: Mono) -> Result<()> {
        if self.cut_at.take_if(|at| now > *at).is_some() {
            self.senders.stop();
        }
        if now - ends > WIND_UP_NS {
            let legs: Vec<_> = self.receivers.legs.keys().copied().collect();
            legs.into_iter().try_for_each(|leg| self.drain(leg, None, now))?;
        }
        if self.watch.are_drops_due(now) {
            self.sample_drops(now);
        }
        let steps =
            self.watch.find_clock_steps(&self.clocks.peer_steps_ns(context.path), self.clocks.sender_map(), now);
        steps.map_or(Ok(()), |steps| context.link.send(Event::ClockSteps(steps)))
    }

    /// Counters that can't be read leave the losses of that time unplaced.
    fn sample_drops(&mut self, now: Mono) {
        if let Ok(counters) = self.running_drops() {
            self.watch.sample_drops(&self.roles(), counters, now);
        }
    }

    pub fn is_running(&self) -> bool {
        matches!(self.phase, Phase::Running { .. })
    }

    pub fn is_under_load(&self) -> bool {
        matches!(self.phase, Phase::Armed | Phase::Running { .. })
    }

    /// Passes on what the workers have reported, and keeps the trial within the server's limits.
    pub fn tick(&mut self, context: &mut Context<'_>, now: Mono) -> Result<()> {
        self.clocks.steer_if_due(&mut self.receivers, context, now);
        self.reservation.raise_to(self.senders.round_trip_bps())?;
        if self.is_under_load() {
            self.reservation.check_time(now)?;
        }
        let progress_is_due = matches!(self.phase, Phase::Running { next_progress } if now >= next_progress);
        if progress_is_due {
            self.phase = Phase::Running { next_progress: now + self.progress_period_ns() };
        }
        if self.is_running() {
            self.inside.iter_mut().for_each(|inside| inside.poll(&self.clocks, now));
            self.senders.follow_routes(context, &mut self.watch, self.clocks.own_map(), now)?;
            self.senders.pause_in_outage(context, now);
        }
        let finished = self.senders.poll(context, &mut self.watch, progress_is_due)?;
        if finished > 0 {
            self.sent_until = Some(now);
        }
        if self.phase != Phase::SettingUp {
            self.watch.tick(&self.roles(), self.senders.are_paused(), now);
        }
        if self.watch.paused_ns(now) > LONGEST_OUTAGE_NS && !self.was_stopped {
            context.link.send(Event::Error(Failure::of(Error::ReceiverSilent {
                waited_s: (LONGEST_OUTAGE_NS / SECOND) as u64,
            })))?;
            self.stop();
        }
        self.ends.map_or(Ok(()), |ends| self.look_after_itself(ends, context, now))?;
        self.count_finished(finished);
        self.receivers.watch_link(self.clocks.sender_map(), now);
        for number in self.receivers.poll(context, self.clocks.timebase.as_mut())? {
            let basis = self.basis(number, context.path, context.ports, now);
            let counters = self.counters.as_mut().and_then(|counters| counters.receiving.as_mut());
            if let Some(counters) = counters {
                self.receivers.report(number, basis, &mut counters.drops, context)?;
            }
        }
        for number in self.receivers.due_totals() {
            let basis = self.basis(number, context.path, context.ports, now);
            self.receivers.send_total(number, basis, context)?;
        }
        Ok(())
    }

    /// The basis of all delays that a leg's receiver has measured so far.
    fn basis(&mut self, leg: usize, path: &PeerPath, ports: &mut PortSet, now: Mono) -> ClockBasis {
        let receiving = self.receivers.legs.get(&leg);
        receiving.map_or(ClockBasis::UNKNOWN, |receiving| self.clocks.basis(receiving, path, ports, now))
    }

    /// The host's drop counters while the load runs, by the place that each stands for.
    fn running_drops(&self) -> Result<Lost> {
        let counters = self.counters.as_ref().ok_or_else(out_of_turn)?;
        let mut drops = Lost { sender: self.senders.known_drops(), ..Lost::default() };
        if let Some(sending) = &counters.sending {
            drops.unattributed = sending.drops.sending(drops.sender)?.hosts;
        }
        if let Some(receiving) = &counters.receiving {
            let shared = receiving.drops.receiving_so_far()?;
            drops.nic = shared.nic;
            drops.unattributed += shared.hosts + shared.nic;
        }
        for receiving in self.receivers.legs.values() {
            drops.receiver += receiving.inbound.running_drops(&receiving.route)?;
        }
        Ok(drops)
    }

    pub fn finish(mut self, context: &Context<'_>, now: Mono) -> Result<HostTotals> {
        self.watch.tick(&self.roles(), false, now);
        if self.ends.is_some() {
            self.sample_drops(now);
        }
        let counters = self.counters.as_ref().ok_or_else(out_of_turn)?;
        self.clocks.warnings(context.path).into_iter().try_for_each(|warning| context.link.notify(warning))?;
        Ok(HostTotals {
            histories: self.watch.into_histories(),
            sent_until: self.sent_until.map(|time| self.clocks.own_map().stamp(time)),
            was_stopped: self.was_stopped,
            inside: self.inside.take().map(Inside::finish).unwrap_or_default(),
            ..counters.finish(&self.senders, context)?
        })
    }
}
