//! An agent's side of one coordinator's control connection, and of those that take its place after a break.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use tracing::{info, warn};
use wirepace_core::findings::Error;
use wirepace_core::packet::frame::Encapsulation;
use wirepace_core::packet::probe::LARGEST_PAYLOAD;
use wirepace_core::time::{Mono, SECOND};
use wirepace_core::trial::{Limit, LocalEnd, MOST_PORTS, MOST_SUBFLOWS_IN_TRIAL, check_interval};
use wirepace_core::{Failure, Result, show};
use wirepace_datapath::PortSet;

use super::context::Context;
use super::limits::ClientSlot;
use super::load::{Found, Load, Registration};
use super::observation::Observation;
use super::peer_path::PeerPath;
use super::shared::Agent;
use super::streams::Streams;
use super::traceroute;
use super::trial::Trial;
use super::waiting::{out_of_turn, pause};
use crate::control::message::{Event, Leg, Persistence, Position, Request, Start, Ticket};
use crate::control::{CoordinatorLink, Patience};
use wirepace_datapath::now;

/// Longer than any pause of an experiment, or any wait for lost packets.
const LONGEST_IDLE_NS: i64 = 900 * SECOND;
const LONGEST_NAME_BYTES: usize = 1024;

struct Session {
    // Dropped in this order, so that flows end before their interfaces are let go.
    trial: Option<Trial>,
    streams: Option<Streams>,
    path: Option<PeerPath>,
    local_end: LocalEnd,
    ports: PortSet,
    observation: Observation,
    agent: Arc<Agent>,
    link: CoordinatorLink,
    /// For when no load runs.
    patience: Patience,
    said_stopping: bool,
    client_slot: Option<ClientSlot>,
    /// From a trial's arming until the next trial's set-up.
    load: Option<Box<Load>>,
    /// Present if the load can be resumed.
    registration: Option<Registration>,
    /// When the connection broke, while there is no new one.
    detached: Option<Mono>,
    /// When it last had a request, or a load to look after.
    busy: Mono,
}

impl Agent {
    /// Does as the coordinator says until it goes away.
    pub fn serve(self: Arc<Self>, link: CoordinatorLink) {
        let mut session = Session::new(self, link, now());
        while let ControlFlow::Continue(request) = session.next_request() {
            if session.step(request, now()).is_break() {
                break;
            }
        }
        if let Some((registration, load)) = session.registration.take().zip(session.load.take())
            && load.is_unattended()
            && session.trial.is_none()
        {
            registration.keep(load, now());
        }
    }
}

impl Session {
    fn new(agent: Arc<Agent>, link: CoordinatorLink, now: Mono) -> Self {
        let (ports, observation) = (PortSet::new(agent.datapath.clone()), Observation::default());
        Self {
            trial: None,
            streams: None,
            path: None,
            local_end: LocalEnd::default(),
            ports,
            observation,
            agent,
            link,
            patience: Patience::Usual,
            said_stopping: false,
            client_slot: None,
            load: None,
            registration: None,
            detached: None,
            busy: now,
        }
    }

    /// Waits for one tick at most. Breaks when the coordinator has gone for good.
    fn next_request(&mut self) -> ControlFlow<(), Option<Request>> {
        if let Some((link, request)) = self.registration.as_ref().and_then(|own| own.resumptions.try_recv().ok()) {
            (self.link, self.detached) = (link, None);
            return ControlFlow::Continue(Some(request));
        }
        if self.detached.is_none() {
            if let Ok(request) = self.link.receive(self.tick_period()) {
                return ControlFlow::Continue(request);
            }
            self.detached = Some(now());
            self.load.iter_mut().for_each(|load| load.outbox.detach());
        }
        if !self.awaits_coordinator(now()) {
            return ControlFlow::Break(());
        }
        thread::sleep(self.tick_period());
        ControlFlow::Continue(None)
    }

    fn awaits_coordinator(&self, now: Mono) -> bool {
        let started = self.load.as_ref().and_then(|load| load.started).filter(|_| !self.agent.is_stopping());
        let Some(((Start { persistence, .. }, started), since)) = started.zip(self.detached) else { return false };
        match persistence {
            Persistence::None => false,
            Persistence::Outages { .. } => {
                self.link.was_cut_off() && now < persistence.waits_until(since, persistence.load_ends(started))
            }
            Persistence::Unattended(_) => self.trial.is_some(),
        }
    }

    /// Under a load, events go by way of its outbox.
    fn events(&self) -> &CoordinatorLink {
        self.load.as_ref().map_or(&self.link, |load| &load.link)
    }

    /// Set-up is a chain of short waits, so it gets the shortest ticks.
    fn tick_period(&self) -> Duration {
        Duration::from_millis(match &self.trial {
            None => 20,
            Some(trial) if trial.is_under_load() => 10,
            Some(_) => 2,
        })
    }

    /// Answers the request, if there is one, and does what is due. Breaks when the session is over.
    fn step(&mut self, request: Option<Request>, now: Mono) -> ControlFlow<()> {
        let has_load = self.streams.as_ref().is_some_and(Streams::is_running)
            || self.trial.as_ref().is_some_and(Trial::is_running);
        if request.is_some() || has_load {
            self.busy = now;
        } else if now - self.busy > LONGEST_IDLE_NS {
            warn!("idle for too long");
            return ControlFlow::Break(());
        }
        let outcome = match request {
            Some(Request::Resume { ticket, position }) => return self.resume(ticket, position, now),
            Some(request) => self.answer(request, now),
            None => Ok(()),
        };
        let mut goes_on = true;
        if let Err(failure) = outcome.and_then(|()| self.tick(now)) {
            warn!("{}", show::printable(&failure.message));
            self.trial = None;
            self.streams = None;
            goes_on = self.events().send(Event::Aborted(failure)).is_ok() && self.client_slot.is_some();
        }
        self.flush();
        if goes_on { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    }

    fn flush(&mut self) {
        // A link that has closed shows when it is next read, and the outbox keeps what it missed.
        let _ = self.load.iter_mut().flat_map(|load| load.take_unsent()).try_for_each(|event| self.link.send(event));
    }

    /// Takes up a load that has ended, or hands the connection to the session that runs it.
    fn resume(&mut self, ticket: Ticket, position: Position, now: Mono) -> ControlFlow<()> {
        if !self.load.as_ref().is_some_and(|load| load.has_ticket(ticket)) {
            match self.agent.loads.find(ticket) {
                Found::Ended(load, registration) => (self.load, self.registration) = (Some(load), Some(registration)),
                Found::Running(session) => {
                    let link = std::mem::replace(&mut self.link, CoordinatorLink::pair().0);
                    // If that fails, the connection closes and the coordinator dials again.
                    let _ = session.try_send((link, Request::Resume { ticket, position }));
                    return ControlFlow::Break(());
                }
                Found::Unknown => {
                    let _ = self.link.send(Event::Aborted(Failure::of(Error::ServerRestarted {})));
                    return ControlFlow::Break(());
                }
            }
        }
        if let Some(load) = &mut self.load {
            info!("resumed");
            load.peer_is_cut_off = false;
            load.outbox.detach();
            let answer =
                load.outbox.resume(position).map_or_else(Event::Aborted, |()| load.clock_reading(position, now));
            // A link that has closed shows when it is next read.
            let _ = self.link.send(answer);
        }
        self.flush();
        ControlFlow::Continue(())
    }

    fn tick(&mut self, now: Mono) -> Result<()> {
        if self.agent.is_stopping() && !self.said_stopping {
            self.said_stopping = true;
            self.events().send(Event::Stopping)?;
        }
        self.streams.iter().flat_map(Streams::events).try_for_each(|event| self.link.send(event?))?;
        let (Some(trial), Some(path)) = (&mut self.trial, &self.path) else { return Ok(()) };
        let mut context = Context::new(&self.agent, &self.link, path, &mut self.ports);
        if let Some(load) = &mut self.load {
            load.clock = trial.clocks.sender_map();
            context.is_cut_off = load.is_unattended() || load.peer_is_cut_off || self.detached.is_some();
            (context.link, context.room) = (&load.link, load.outbox.room());
        }
        if !trial.is_under_load() {
            send_host_record(&mut self.observation, context.link)?;
        }
        trial.tick(&mut context, now)?;
        if trial.is_wound_up(now) { self.finish(now) } else { Ok(()) }
    }

    /// Ends the trial with its totals. It may have been wound up already.
    fn finish(&mut self, now: Mono) -> Result<()> {
        let (Some(trial), Some(path), Some(load)) = (self.trial.take(), &self.path, &self.load) else { return Ok(()) };
        let totals = trial.finish(&Context::new(&self.agent, &load.link, path, &mut self.ports), now)?;
        send_host_record(&mut self.observation, &load.link)?;
        path.side_channel.set_period(None);
        self.link.set_patience(self.patience);
        if load.is_unattended() {
            info!("ended");
            // The coordinator may be days away, and other trials need the port.
            (self.path, self.ports) = (None, PortSet::new(self.agent.datapath.clone()));
        }
        load.link.send(Event::Finished(Box::new(totals)))
    }

    /// Takes the requests that belong to a load, and gives any other back. One may come twice, after a break.
    fn answer_under_load(&mut self, request: Request, now: Mono) -> Result<Option<Request>> {
        let Some(load) = &mut self.load else { return Ok(Some(request)) };
        match request {
            Request::StartLoad(start) if load.started.is_none() => {
                let (trial, path) = self.trial.as_mut().zip(self.path.as_ref()).ok_or_else(out_of_turn)?;
                if !matches!(start.persistence, Persistence::None) {
                    self.registration = Some(self.agent.loads.register(start.ticket)?);
                }
                load.started = Some((start, now));
                load.outbox.keeps_stored_entries = load.is_unattended();
                trial.start(path, start.persistence.unattended(), now)?;
            }
            Request::Acknowledge(position) => {
                load.outbox.acknowledge(position);
                self.link.send(load.clock_reading(position, now)).ok();
            }
            Request::PeerIsCutOff(is_cut_off) => load.peer_is_cut_off = is_cut_off,
            Request::Stop => self.trial.iter_mut().for_each(Trial::stop),
            Request::Drain { leg, sent } => self.trial.iter_mut().try_for_each(|trial| trial.drain(leg, sent, now))?,
            Request::Finish => self.finish(now)?,
            Request::Release => {
                load.is_released = true;
                self.link.send(Event::Done)?;
            }
            Request::Cancel => return Ok(self.end_load(request)),
            _ if self.trial.is_some() => return Err(out_of_turn()),
            _ => return Ok(self.end_load(request)),
        }
        Ok(None)
    }

    fn end_load(&mut self, next: Request) -> Option<Request> {
        self.flush();
        (self.load, self.registration) = (None, None);
        Some(next)
    }

    fn answer(&mut self, request: Request, now: Mono) -> Result<()> {
        let Some(request) = self.answer_under_load(request, now)? else { return Ok(()) };
        let reply = match request {
            Request::Hello { version, may_reset } => {
                if self.client_slot.is_none() {
                    self.client_slot = Some(self.agent.budget.admit_client()?);
                    info!("connected, with version {}", show::printable(&version.chars().take(40).collect::<String>()));
                }
                let own_may_reset = self.agent.datapath.may_reset();
                self.patience = Patience::between_trials(may_reset || own_may_reset);
                self.link.set_patience(self.patience);
                Some(Event::Hello { version: env!("CARGO_PKG_VERSION").into(), may_reset: own_may_reset })
            }
            _ if self.client_slot.is_none() => return Err(out_of_turn()),
            Request::CallFrom(local_end) => {
                self.local_end = local_end;
                None
            }
            Request::Meet { approach, ticket } => {
                let path =
                    self.path.insert(PeerPath::open(&self.agent, &self.link, (approach, &self.local_end), ticket)?);
                self.ports.start_from_last_cpu(!path.is_near());
                Some(Event::Met(path.side.clone()))
            }
            Request::QueueMaps(maps) => {
                self.path.as_ref().ok_or_else(out_of_turn)?.set_queue_maps(*maps);
                None
            }
            // A caller with nothing to wait for has no use for it.
            Request::Confirm => None,
            request => self.answer_on_path(request, now)?,
        };
        reply.map_or(Ok(()), |event| self.link.send(event))
    }

    fn answer_on_path(&mut self, request: Request, now: Mono) -> Result<Option<Event>> {
        let path = self.path.as_ref().ok_or_else(out_of_turn)?;
        let (link, side_channel) = (&self.link, &path.side_channel);
        let context = &mut Context::new(&self.agent, link, path, &mut self.ports);
        Ok(Some(match (request, &mut self.trial) {
            (Request::Survey { top }, None) => {
                path.await_exchanges(link, 1)?;
                let overhead = Encapsulation { ipv6: path.side.ipv6, vlan: false }.ip_overhead();
                let largest_payload = side_channel.survey(top.min(LARGEST_PAYLOAD as u32), overhead, || pause(link))?;
                Event::Surveyed { largest_payload, round_trip_ns: side_channel.round_trip_ns() }
            }
            (Request::Connect { legs }, None) => {
                check_legs(&legs)?;
                Event::Connected(self.trial.insert(Trial::connect(context, legs)?).clocks.own.clone())
            }
            (Request::PrepareReceivers { peer, clock, interval_ns, trace }, Some(trial)) => Event::Prepared(
                trial.prepare_receivers(context, (peer, clock), check_interval(interval_ns)?, trace, now)?,
            ),
            (Request::PrepareSenders { tokens }, Some(trial)) => {
                Event::Prepared(trial.prepare_senders(context, &tokens)?)
            }
            (Request::Check { legs, by_socket }, Some(trial)) => {
                trial.check(&legs, by_socket);
                Event::CheckSent { path_alive: side_channel.is_alive(now) }
            }
            (Request::Refuse { leg, reason }, Some(trial)) => {
                trial.refuse(context.ports, leg, reason);
                return Ok(None);
            }
            (Request::Cancel, _) => {
                send_host_record(&mut self.observation, link)?;
                self.trial = None;
                self.streams = None;
                side_channel.set_period(None);
                link.set_patience(self.patience);
                Event::Done
            }
            (Request::Arm { peer_cpus }, Some(trial)) => {
                self.observation.begin(&path.side.egress.name)?;
                trial.arm(context, peer_cpus, now)?;
                link.set_patience(Patience::Usual);
                self.load = Some(Box::new(Load::new(trial.flow_count(), trial.clocks.sender_map())));
                Event::Done
            }
            (Request::OpenStreams { spec, tickets }, None) => {
                info!(
                    "{} for {}",
                    show::counted(spec.directions.len() as u64, "TCP stream"),
                    show::ns(spec.duration_ns as f64)
                );
                self.streams = Some(Streams::open(context, spec, &tickets)?);
                self.observation.begin(&path.side.egress.name)?;
                Event::Done
            }
            (Request::MarkProbes { dscp }, None) => return side_channel.mark(dscp).map(|()| None),
            (Request::TimeProbes { period_ns }, None) => Event::Probes(side_channel.keep_exchanges(period_ns)),
            (Request::TraceRoutes { query, tickets }, None) => {
                info!("tracing the routes of {}", show::counted(tickets.len() as u64, "port"));
                traceroute::run(context, &query, &tickets)?
            }
            (Request::Start, None) => {
                side_channel.set_period(Some(SECOND));
                link.set_patience(Patience::Usual);
                return self.streams.as_mut().ok_or_else(out_of_turn)?.start().map(|()| None);
            }
            (Request::Stop, None) => {
                self.streams.iter().for_each(Streams::stop);
                return Ok(None);
            }
            _ => return Err(out_of_turn()),
        }))
    }
}

/// Ends the observation of the host, if one is open, and sends its record.
fn send_host_record(observation: &mut Observation, link: &CoordinatorLink) -> Result<()> {
    observation.end().map_or(Ok(()), |record| link.send(Event::Observed(Box::new(record))))
}

fn check_legs(legs: &[Leg]) -> Result<()> {
    if legs.len() > MOST_SUBFLOWS_IN_TRIAL as usize {
        return Err(Failure::of(Error::TooManyFlows { most_flows: MOST_SUBFLOWS_IN_TRIAL }));
    }
    if legs.iter().filter_map(|leg| leg.spec.ports_in_turn()).map(u64::from).sum::<u64>() > MOST_PORTS.into() {
        return Err(Failure::of(Error::TooManyFlows { most_flows: MOST_PORTS }));
    }
    if legs.iter().any(|leg| leg.spec.name.len() > LONGEST_NAME_BYTES) {
        return Err(Failure::of(Error::NameTooLong { most_bytes: LONGEST_NAME_BYTES }));
    }
    legs.iter().try_for_each(|leg| leg.spec.validate_subflow())?;
    if let Some(Leg { spec, .. }) = legs.first() {
        let flows = show::counted(legs.len() as u64, if spec.subflows() > 1 { "sub-flow" } else { "flow" });
        let purpose = if spec.settings.warm_up { " to warm up" } else { "" };
        let pace =
            spec.pattern.mean_gap_ns().map_or("unpaced".into(), |gap_ns| format!("at {}", show::pps(1e9 / gap_ns)));
        let limit = match spec.limit {
            Limit::TimeNs(ns) => show::ns(ns as f64),
            Limit::Count(packets) => show::counted(packets, "packet"),
        };
        info!(
            "{flows}{purpose}; '{}' goes {}, {} bytes {pace}, for {limit}",
            show::printable(&spec.name),
            spec.direction,
            spec.payload_bytes
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests;
