//! One trial at one agent: its legs, from their sockets to the final account.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use wirepace_core::clock::{ClockSource, Steering};
use wirepace_core::frame::Encapsulation;
use wirepace_core::outcome::{Drained, Sent};
use wirepace_core::record::Interval;
use wirepace_core::result::{ClockBasis, EndSetup, per_second};
use wirepace_core::time::{ClockMap, MILLISECOND, Mono, SECOND};
use wirepace_core::trial::{ClockChoice, Direction, FlowSpec, Mode, Pattern, Timestamp, TimestampChoice};
use wirepace_core::{Failure, Result, show};

use super::Agent;
use super::accounting::{DropSample, EffortSample};
use super::ladder::{Holdings, Ladder};
use super::limits::Reservation;
use super::meeting::{Meeting, Way, out_of_turn};
use super::nic::Nic;
use super::receiving::{self, Receiving, moderation_warning};
use super::sending::Sending;
use super::timebase::{Timebase, host_clock, wall_step_ns};
use crate::control::CoordinatorLink;
use crate::control::message::{Event, HostAccount, HostClock, Leg, RoleAccount};
use crate::kernel::most_merged;
use crate::now;
use crate::worker::Worker;
use crate::worker::receiver::Echo;
use crate::worker::sender::{Order, Trigger};

/// Time for the last path checks to clear and for the workers to wake.
const START_LEAD_NS: i64 = 10 * MILLISECOND;
/// Shared by a trial's receivers: 32 MiB.
const TRACE_ROWS: usize = 1 << 20;

/// What a session lends its trial.
pub struct Surroundings<'a> {
    pub agent: &'a Agent,
    pub link: &'a CoordinatorLink,
    pub meeting: &'a Meeting,
    pub holdings: &'a mut Holdings,
}

struct End<T> {
    leg: Leg,
    way: Way,
    mode: Mode,
    state: T,
}

impl<T> End<T> {
    fn wire_bits(&self, nic: &Nic) -> f64 {
        self.way.encapsulation(nic).wire_bits(self.leg.spec.payload_bytes)
    }
}

/// The shared counters of one role: as a sender, or as a receiver.
struct Books {
    nic: Nic,
    workers: Vec<Arc<Worker>>,
    drops: Option<DropSample>,
    effort: EffortSample,
    account: RoleAccount,
}

pub struct Trial {
    pub clock: HostClock,
    /// Those not yet prepared, by number.
    waiting: BTreeMap<usize, (Leg, Way)>,
    senders: BTreeMap<usize, End<Sending>>,
    receivers: BTreeMap<usize, End<Receiving>>,
    /// By flow: what sets off the sender that is paired with a receiver here.
    triggers: BTreeMap<usize, Trigger>,
    timebase: Option<Timebase>,
    interval_ns: i64,
    next_steer: Mono,
    next_progress: Mono,
    load: Option<Load>,
    reservation: Reservation,
}

struct Load {
    sending: Option<Books>,
    receiving: Option<Books>,
    peer_cpus: Vec<usize>,
    /// Legs whose senders, here or at the peer, have yet to finish.
    running: usize,
    /// The totals of the receivers that have reported.
    reported: Vec<usize>,
    reached_host: u64,
    dropped_after_xdp: u64,
    bad_checksums: u64,
    /// The most packets that sockets' drops can hide, where each is counted once but may be several merged.
    maybe_merged: u64,
}

impl Surroundings<'_> {
    fn sends(&self, leg: &Leg) -> bool {
        (leg.spec.direction == Direction::Forward) == self.meeting.is_near()
    }

    fn ladder<'a>(&'a mut self, leg: &Leg, nic: &'a Nic) -> Result<Ladder<'a>> {
        let sending = self.sends(leg);
        // Both legs of a round trip spin, so they share a CPU.
        let from_last_cpu = if leg.spec.pattern.is_echo() { !self.meeting.is_near() } else { !sending };
        Ladder::new(self.agent, self.link, self.holdings, nic, sending, from_last_cpu)
    }

    fn reserve(&self, legs: &[Leg]) -> Result<Reservation> {
        let side = &self.meeting.side;
        let bps = |Leg { spec, .. }: &Leg| {
            let bits = Encapsulation { ipv6: side.ipv6, vlan: side.egress.vlan }.wire_bits(spec.payload_bytes);
            // A round trip's packets go one at a time, and the rate that they really reach is watched.
            let round_trip_ns = spec.pattern.is_echo().then(|| self.meeting.side_channel.round_trip_ns().max(1) as f64);
            Some(bits * 1e9 / round_trip_ns.or(spec.pattern.peak_gap_ns())?)
        };
        self.agent
            .budget
            .reserve(legs.iter().map(bps).sum(), legs.iter().filter_map(|leg| leg.spec.duration_ns()).max())
    }

    fn warn(&self, text: String) -> Result<()> {
        self.link.send(Event::Warning(text))
    }
}

impl Trial {
    pub fn connect(around: &Surroundings<'_>, legs: Vec<Leg>) -> Result<Self> {
        let reservation = around.reserve(&legs)?;
        let tickets: Vec<_> = legs.iter().map(|leg| leg.ticket).collect();
        let ways = around.meeting.find_ways(around.agent, around.link, &tickets)?;
        let (senders, receivers, triggers) = Default::default();
        Ok(Self {
            clock: host_clock(),
            waiting: legs.into_iter().zip(ways).enumerate().collect(),
            senders,
            receivers,
            triggers,
            timebase: None,
            interval_ns: SECOND,
            next_steer: Mono::default(),
            next_progress: Mono::NEVER,
            load: None,
            reservation,
        })
    }

    pub fn prepare_receivers(
        &mut self,
        around: &mut Surroundings<'_>,
        (peer, choice): (HostClock, Option<ClockChoice>),
        interval_ns: i64,
        trace: bool,
    ) -> Result<Vec<(usize, u32, EndSetup)>> {
        self.interval_ns = interval_ns;
        let ours: Vec<_> = self.waiting.extract_if(.., |_, (leg, _)| !around.sends(leg)).collect();
        if ours.iter().any(|(_, (leg, _))| !leg.spec.pattern.is_echo()) {
            self.timebase = Some(Timebase::choose(around.meeting, around.link, [self.clock.clone(), peer], choice)?);
        }
        let round_trip_ns = around.meeting.side_channel.round_trip_ns();
        let shared =
            receiving::Shared { interval_ns, round_trip_ns, trace_rows: trace.then(|| TRACE_ROWS / ours.len().max(1)) };
        around.holdings.begin_trial();

        let mut prepared = Vec::new();
        for (number, (leg, way)) in ours {
            let echo = self.pair_for_echo(&leg, round_trip_ns);
            let (state, setup) =
                Receiving::prepare(around.ladder(&leg, &way.ingress)?, &way, &leg.spec, &shared, echo)?;
            prepared.push((number, state.token, setup.clone()));
            self.receivers.insert(number, End { leg, way, mode: setup.mode, state });
        }
        self.steer(around);
        Ok(prepared)
    }

    fn pair_for_echo(&mut self, leg: &Leg, round_trip_ns: i64) -> Echo {
        let (echo, trigger) = match leg.spec.pattern {
            Pattern::Request => {
                let (requests, to_answer) = rtrb::RingBuffer::new(1024);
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
        around: &mut Surroundings<'_>,
        tokens: &[(usize, u32)],
    ) -> Result<Vec<(usize, u32, EndSetup)>> {
        let mut prepared = Vec::new();
        for &(number, token) in tokens {
            let (leg, way) =
                self.waiting.remove(&number).filter(|(leg, _)| around.sends(leg)).ok_or_else(out_of_turn)?;
            let trigger = if leg.spec.pattern.is_echo() {
                self.triggers.remove(&leg.flow).ok_or_else(out_of_turn)?
            } else {
                Trigger::Schedule
            };
            let clock = ClockMap::fixed(self.clock.anchor_ns);
            let (state, setup) =
                Sending::prepare(around.ladder(&leg, &way.egress)?, &way, &leg.spec, token, clock, trigger)?;
            prepared.push((number, token, setup.clone()));
            self.senders.insert(number, End { leg, way, mode: setup.mode, state });
        }
        Ok(prepared)
    }

    pub fn check(&mut self, legs: &[usize], by_socket: bool) {
        for (_, End { leg, way, state, .. }) in self.senders.iter_mut().filter(|(number, _)| legs.contains(number)) {
            if by_socket { state.check_by_socket(way, leg.spec.payload_bytes) } else { state.order(Order::Check) }
        }
    }

    pub fn refuse(&self, holdings: &mut Holdings, leg: usize, reason: String) {
        let why = Failure::new(reason)
            .hint("check that no firewall drops test packets, or try a smaller --size, or another engine or mode");
        if let Some(end) = self.senders.get(&leg) {
            holdings.refuse(&end.way.egress, true, end.mode, why);
        } else if let Some(end) = self.receivers.get(&leg) {
            holdings.refuse(&end.way.ingress, false, end.mode, why);
        }
    }

    pub fn arm(&mut self, around: &mut Surroundings<'_>, peer_cpus: Vec<usize>) -> Result<()> {
        self.warn_of_setup(around)?;
        let needs_probes = self.timebase.as_ref().is_some_and(|timebase| !timebase.is_shared());
        around.meeting.side_channel.set_period(Some(if needs_probes { Steering::PERIOD_NS } else { SECOND }));
        let open_books = |nic: Option<&Nic>, mut cpus: Vec<usize>| -> Result<Option<Books>> {
            let Some(nic) = nic.cloned() else { return Ok(None) };
            cpus.sort_unstable();
            cpus.dedup();
            let workers = cpus.into_iter().map(|cpu| around.agent.pool.worker(cpu)).collect::<Result<Vec<_>>>()?;
            let (drops, effort) = (DropSample::take(&nic), EffortSample::take(&workers, &nic));
            Ok(Some(Books { nic, workers, drops, effort, account: RoleAccount::default() }))
        };
        let (senders, receivers) = (|| self.senders.values(), || self.receivers.values());
        self.load = Some(Load {
            sending: open_books(
                senders().next().map(|end| &end.way.egress),
                senders().map(|end| end.state.worker.cpu).collect(),
            )?,
            receiving: open_books(
                receivers().next().map(|end| &end.way.ingress),
                receivers().filter_map(|end| end.state.cpu).collect(),
            )?,
            peer_cpus,
            running: self.senders.len() + self.receivers.len(),
            reported: Vec::new(),
            reached_host: 0,
            dropped_after_xdp: 0,
            bad_checksums: 0,
            maybe_merged: 0,
        });
        self.steer(around);
        // The first request may come before the order to start, and must not wait for it.
        self.replies().for_each(|end| end.state.order(Order::Start(now())));
        Ok(())
    }

    fn replies(&mut self) -> impl Iterator<Item = &mut End<Sending>> {
        self.senders.values_mut().filter(|end| end.leg.spec.pattern == Pattern::Reply)
    }

    fn warn_of_setup(&self, around: &Surroundings<'_>) -> Result<()> {
        for End { leg, way, state, mode } in
            self.receivers.values().filter(|end| end.state.timestamp != Timestamp::Hardware)
        {
            let unstamped = format!("{} gave the packets no hardware timestamps in {mode} mode", way.ingress.port.name);
            if leg.spec.settings.timestamp == Some(TimestampChoice::Hardware) {
                return Err(Failure::new(unstamped).hint("try --rx-engine kernel, or --timestamps auto"));
            }
            if around.holdings.nic_times.contains_key(&way.ingress.port.index) && leg.spec.settings.timestamp.is_none()
            {
                around.warn(format!("{unstamped}, so {} timestamps are used.", state.timestamp))?;
            }
            moderation_warning(&way.ingress, &leg.spec).map_or(Ok(()), |text| around.warn(text))?;
        }
        if around.agent.options.busy_poll && self.receivers.values().any(|end| !end.state.can_busy_poll()) {
            around
                .warn("--busy-poll has no driver to poll in this mode, so packets are received by interrupt.".into())?;
        }
        let bps = |end: &End<Sending>| Some(end.wire_bits(&end.way.egress) * 1e9 / end.leg.spec.pattern.mean_gap_ns()?);
        let asked: f64 = self.senders.values().filter_map(bps).sum();
        let port = self
            .senders
            .values()
            .next()
            .and_then(|end| Some((&end.way.egress.port.name, end.way.egress.real_speed_bps()?)));
        port.filter(|(_, speed)| asked > speed * 1.0001).map_or(Ok(()), |(name, speed)| {
            let (asked, speed) = (show::bps(asked), show::bps(speed));
            around.warn(format!(
                "{asked} was asked of {name}, which runs at {speed}; the excess queues in the sender and adds to delay."
            ))
        })
    }

    /// Flows are staggered within one gap, so that their packets aren't all due at once.
    pub fn start(&mut self) -> Result<()> {
        let load = self.load.as_mut().ok_or_else(out_of_turn)?;
        // A soak's stint is armed well before its time.
        for books in load.sending.iter_mut().chain(&mut load.receiving).filter(|books| books.effort.age_ns() > SECOND) {
            books.effort = EffortSample::take(&books.workers, &books.nic);
        }
        self.receivers.values_mut().for_each(|end| end.state.start());
        self.reservation.start();
        let (start, flows) = (now() + START_LEAD_NS, self.senders.len() as f64);
        let scheduled = self.senders.values_mut().filter(|end| end.leg.spec.pattern != Pattern::Reply);
        for (index, End { leg, state, .. }) in scheduled.enumerate() {
            let gap_ns = leg.spec.pattern.peak_gap_ns().unwrap_or(0.0).min(START_LEAD_NS as f64);
            state.order(Order::Start(start + (gap_ns * index as f64 / flows) as i64));
        }
        self.next_progress = start + self.interval_ns.min(SECOND);
        Ok(())
    }

    /// Replies go on until their requests' leg is drained.
    pub fn stop(&mut self) {
        self.senders
            .values_mut()
            .filter(|end| end.leg.spec.pattern != Pattern::Reply)
            .for_each(|end| end.state.order(Order::Stop));
    }

    pub fn drain(&mut self, leg: usize, sent: Option<Sent>) -> Result<()> {
        let end = self.receivers.get_mut(&leg).ok_or_else(out_of_turn)?;
        end.state.drain(sent);
        let flow = end.leg.flow;
        self.replies().filter(|end| end.leg.flow == flow).for_each(|end| end.state.order(Order::Stop));
        self.load.as_mut().ok_or_else(out_of_turn).map(Load::one_has_finished)
    }

    fn steer(&mut self, around: &mut Surroundings<'_>) {
        self.next_steer = now() + Steering::PERIOD_NS;
        if let Some(timebase) = &mut self.timebase {
            timebase.steer(&around.meeting.side_channel.fit());
        }
        around.holdings.nic_times.values_mut().for_each(|time| time.steer());
        let own = ClockMap::fixed(self.clock.anchor_ns);
        for End { leg, way, state, .. } in self.receivers.values_mut() {
            let sender = self.timebase.as_ref().filter(|_| !leg.spec.pattern.is_echo()).map_or(own, Timebase::map);
            let nic_time = around.holdings.nic_times.get(&way.ingress.port.index);
            state.steer(
                sender,
                nic_time
                    .filter(|_| leg.spec.settings.timestamp != Some(TimestampChoice::Software))
                    .map(|time| time.map()),
            );
        }
    }

    fn keep_within_limits(&mut self) -> Result<()> {
        let sending = || self.senders.values().filter(|end| !end.state.finished);
        let echo_bps = |end: &End<Sending>| {
            Some(
                per_second(end.state.sent.packets, end.state.sent.span_ns.max(SECOND / 10))?
                    * end.wire_bits(&end.way.egress),
            )
        };
        self.reservation.raise_to(sending().filter(|end| end.leg.spec.pattern.is_echo()).filter_map(echo_bps).sum())?;
        if self.is_under_load() { self.reservation.check_time() } else { Ok(()) }
    }

    /// The flow of a trial that has just one, its bits on the wire, and whether this end sends it.
    pub fn only_flow(&self) -> Option<(FlowSpec, f64, bool)> {
        let sender = self.senders.get(&0).map(|end| (end.leg.spec.clone(), end.wire_bits(&end.way.egress), true));
        let receiver = self.receivers.get(&0).map(|end| (end.leg.spec.clone(), end.wire_bits(&end.way.ingress), false));
        sender.or(receiver).filter(|_| self.senders.len() + self.receivers.len() + self.waiting.len() == 1)
    }

    /// To the clock that a one-way flow's packets are stamped with.
    pub fn sender_clock(&self) -> ClockMap {
        self.timebase.as_ref().map_or(ClockMap::fixed(self.clock.anchor_ns), Timebase::map)
    }

    pub fn peer_steps_ns(&self, meeting: &Meeting) -> Vec<i64> {
        self.timebase.as_ref().map_or(Vec::new(), |timebase| timebase.steps_ns(&meeting.side_channel.fit()).into())
    }

    pub fn is_running(&self) -> bool {
        self.is_under_load() && self.next_progress != Mono::NEVER
    }

    pub fn is_under_load(&self) -> bool {
        self.load.as_ref().is_some_and(|load| load.running > 0)
    }

    /// Passes on what the workers have reported.
    pub fn tick(&mut self, around: &mut Surroundings<'_>) -> Result<()> {
        if now() >= self.next_steer {
            self.steer(around);
        }
        self.keep_within_limits()?;
        let progress_is_due = now() >= self.next_progress;
        if progress_is_due {
            self.next_progress = now() + self.interval_ns.min(SECOND);
        }
        for (&leg, End { state, .. }) in self.senders.iter_mut().filter(|(_, end)| !end.state.finished) {
            if let Some(outcome) = state.collect() {
                self.load.iter_mut().for_each(Load::one_has_finished);
                outcome.or_else(|failure| around.link.send(Event::Error(failure)))?;
                around.link.send(Event::SenderFinished { leg, sent: state.sent })?;
            } else if progress_is_due {
                around.link.send(Event::Progress { leg, sent: state.sent })?;
            }
        }
        let mut finished = Vec::new();
        for (&leg, end) in &mut self.receivers {
            let (spec, wire_bits) = (&end.leg.spec, end.wire_bits(&end.way.ingress));
            // A round trip is no one-way delay.
            let (witness, sender) =
                (around.agent.witness.as_ref().filter(|_| !spec.pattern.is_echo()), end.way.peer.ip());
            end.state.collect(leg, around.link, |range_ns, tally| {
                witness.iter().for_each(|witness| witness(&Interval::new(0, spec, wire_bits, range_ns, tally), sender))
            })?;
            if end.state.has_reported_all() && self.load.as_ref().is_some_and(|load| !load.reported.contains(&leg)) {
                finished.push(leg);
            }
        }
        finished.into_iter().try_for_each(|leg| self.close_receiver(around, leg))
    }

    /// Of all delays that a receiver has measured so far.
    pub fn basis(&mut self, leg: usize, meeting: &Meeting, holdings: &mut Holdings) -> ClockBasis {
        let Some(End { leg, way, state, .. }) = self.receivers.get(&leg) else { return ClockBasis::UNKNOWN };
        let end = state.totals.and_then(|totals| totals.last_arrival).unwrap_or_else(now);
        let mut basis = match self.timebase.as_mut().filter(|_| !leg.spec.pattern.is_echo()) {
            Some(timebase) => timebase.basis(&meeting.side_channel.fit(), end),
            None => ClockBasis { clock: ClockSource::Shared, error_bound: Some(self.clock.read_error_ns) },
        };
        if let Some(time) =
            holdings.nic_times.get_mut(&way.ingress.port.index).filter(|_| state.timestamp == Timestamp::Hardware)
        {
            basis.error_bound = basis.error_bound.zip(time.bound_ns()).map(|(hosts, nic)| hosts + nic);
        }
        basis
    }

    fn close_receiver(&mut self, around: &mut Surroundings<'_>, number: usize) -> Result<()> {
        let basis = self.basis(number, around.meeting, around.holdings);
        let (Some(End { leg, way, state, mode }), Some(load)) = (self.receivers.get(&number), &mut self.load) else {
            return Ok(());
        };
        let (totals, missed) = (state.totals.unwrap_or_default(), state.missed(way, leg.spec.pattern.kind())?);
        // A socket counts datagrams with bad checksums among its drops, and those are not the host's doing.
        let before = load.receiving.as_ref().and_then(|books| books.drops.as_ref()).filter(|_| missed.at_socket > 0);
        let bad_checksums =
            before.and_then(|before| Some(before.bad_checksums(&DropSample::take(&way.ingress)?))).unwrap_or(0);
        let doubtful = bad_checksums.min(missed.at_socket);
        load.bad_checksums = load.bad_checksums.max(doubtful);
        if *mode == Mode::Offload {
            load.maybe_merged += missed.at_socket * (most_merged(leg.spec.payload_bytes) - 1);
        }
        load.reached_host += totals.delivered + missed.after_xdp + missed.at_socket;
        load.dropped_after_xdp += missed.after_xdp;
        load.reported.push(number);

        let name = &leg.spec.name;
        if totals.unstamped > 0 {
            let packets = show::counted(totals.unstamped, "packet");
            around.warn(format!(
                "{packets} of {name} had no {} timestamp, and got a later one in software.",
                state.timestamp
            ))?;
        }
        if let Some(rows) = totals.trace_cut_at {
            around.warn(format!(
                "The trace of {name} could not keep up, and ends after {}.",
                show::counted(rows, "row")
            ))?;
        }
        let dropped = missed.after_xdp + missed.at_socket - doubtful;
        around.link.send(Event::Drained {
            leg: number,
            drained: Drained { queues: missed.queues, ..Drained::new(dropped, basis) },
        })
    }

    pub fn finish(self, around: &Surroundings<'_>) -> Result<HostAccount> {
        let load = self.load.as_ref().ok_or_else(out_of_turn)?;
        let fit_warnings =
            self.timebase.iter().flat_map(|timebase| timebase.warnings(&around.meeting.side_channel.fit()));
        let wall_warning = wall_step_ns(&self.clock).map(|step| {
            format!(
                "The wall clock was stepped by {} during the trial; packets' times ignore that.",
                show::ns(step as f64)
            )
        });
        fit_warnings.chain(wall_warning).try_for_each(|text| around.warn(text))?;

        let known_dropped: u64 = self.senders.values().map(|end| end.state.sent.dropped).sum();
        let mut account = HostAccount::default();
        for (books, role, sending) in
            [(&load.sending, &mut account.sending, true), (&load.receiving, &mut account.receiving, false)]
        {
            let Some(books) = books else { continue };
            let (before, after) = books
                .drops
                .as_ref()
                .zip(DropSample::take(&books.nic))
                .ok_or_else(|| Failure::new(format!("{} disappeared during the trial", books.nic.port.name)))?;
            before.link_changed(&after).map_or(Ok(()), |text| around.warn(text))?;
            *role = books.account;
            if sending {
                role.drops = before.sending_drops(&after, known_dropped);
            } else {
                role.drops = before.receiving_drops(&after, load.reached_host, load.dropped_after_xdp);
                role.drops.hosts += load.bad_checksums + load.maybe_merged;
            }
        }
        Ok(account)
    }
}

impl Load {
    /// Effort is counted until the last sender finishes, so that the drain doesn't dilute it.
    fn one_has_finished(&mut self) {
        self.running = self.running.saturating_sub(1);
        if self.running > 0 {
            return;
        }
        let cpus = |books: &Books| books.workers.iter().map(|worker| worker.cpu).collect::<Vec<_>>();
        let all: Vec<_> =
            self.sending.iter().chain(&self.receiving).flat_map(cpus).chain(self.peer_cpus.clone()).collect();
        for books in self.sending.iter_mut().chain(&mut self.receiving) {
            books.account.usage =
                books.effort.usage(&EffortSample::take(&books.workers, &books.nic), &cpus(books), &all);
        }
    }
}
