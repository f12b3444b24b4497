//! An agent's side of one control connection. Whatever the coordinator has set up ends with the connection.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use tracing::{info, warn};
use wirepace_core::findings::Error;
use wirepace_core::packet::frame::Encapsulation;
use wirepace_core::packet::probe::LARGEST_PAYLOAD;
use wirepace_core::time::{Mono, SECOND};
use wirepace_core::trial::{Limit, LocalEnd, MOST_PORTS, MOST_SUBFLOWS_IN_TRIAL, check_interval};
use wirepace_core::units::LONGEST_DURATION_NS;
use wirepace_core::{Failure, Result, show};
use wirepace_datapath::PortSet;
use wirepace_datapath::{duration, lock};

use super::context::Context;
use super::entrusted::EntrustedFlow;
use super::limits::ClientSlot;
use super::observation::Observation;
use super::peer_path::PeerPath;
use super::shared::Agent;
use super::streams::Streams;
use super::traceroute;
use super::trial::Trial;
use super::waiting::{out_of_turn, pause};
use crate::control::message::{Event, Leg, Request, Ticket};
use crate::control::redial::Redial;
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
    /// What the coordinator will dial again with, if the running trial's path fails.
    redial_ticket: Option<Ticket>,
    /// When it last had a request, or a load to look after.
    busy: Mono,
}

impl Agent {
    /// Does as the coordinator says until it goes away.
    pub fn serve(self: Arc<Self>, link: CoordinatorLink) {
        let mut session = Session::new(self, link, now());
        while let Ok(request) = session.link.receive(session.tick_period()) {
            if session.step(request, now()).is_break() {
                break;
            }
        }
        session.expect_redial(None);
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
            redial_ticket: None,
            busy: now,
        }
    }

    /// Takes the ticket, and the length of the load in ns.
    fn expect_redial(&mut self, redial: Option<(Ticket, i64)>) {
        let mut awaited = lock(&self.agent.awaited_redials);
        if let Some(earlier) = std::mem::replace(&mut self.redial_ticket, redial.map(|(ticket, _)| ticket)) {
            awaited.remove(&earlier);
        }
        self.link.outlive_outages(redial.map(|(ticket, load_ns)| {
            let (admit, admitted) = crossbeam_channel::bounded(1);
            awaited.insert(ticket, admit);
            (Redial::Await(admitted), duration(load_ns.clamp(0, LONGEST_DURATION_NS)))
        }));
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
            Some(request) => self.answer(request, now),
            None => Ok(()),
        };
        let Err(failure) = outcome.and_then(|()| self.tick(now)) else { return ControlFlow::Continue(()) };
        warn!("{}", show::printable(&failure.message));
        self.trial = None;
        self.streams = None;
        let is_told = self.link.send(Event::Aborted(failure)).is_ok();
        if is_told && self.client_slot.is_some() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    }

    fn tick(&mut self, now: Mono) -> Result<()> {
        if self.agent.is_stopping() && !self.said_stopping {
            self.said_stopping = true;
            self.link.send(Event::Stopping)?;
        }
        self.streams.iter().flat_map(Streams::events).try_for_each(|event| self.link.send(event?))?;
        let (Some(trial), Some(path)) = (&mut self.trial, &self.path) else { return Ok(()) };
        if !trial.is_under_load() {
            send_host_record(&mut self.observation, &self.link)?;
        }
        trial.tick(&mut Context { agent: &self.agent, link: &self.link, path, ports: &mut self.ports }, now)
    }

    fn answer(&mut self, request: Request, now: Mono) -> Result<()> {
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
            Request::Collect(request) => Some(Event::Collected(self.agent.stints.collect(&request, now).map(Box::new))),
            Request::Entrust(order) => {
                let (trial, path) = self.trial.take().zip(self.path.take()).ok_or_else(out_of_turn)?;
                let ports = std::mem::replace(&mut self.ports, PortSet::new(self.agent.datapath.clone()));
                let observation = std::mem::take(&mut self.observation);
                EntrustedFlow::new(self.agent.clone(), trial, path, ports, observation).start(&order, now)?;
                Some(Event::Done)
            }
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
            Request::ExpectRedial { ticket, load_ns } => {
                self.expect_redial(Some((ticket, load_ns)));
                None
            }
            Request::Finish | Request::Cancel => {
                self.expect_redial(None);
                self.answer_on_path(request, now)?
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
        let context = &mut Context { agent: &self.agent, link, path, ports: &mut self.ports };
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
                Event::Done
            }
            (Request::Start, Some(trial)) => return trial.start(now).map(|()| None),
            (Request::Stop, Some(trial)) => {
                trial.stop();
                return Ok(None);
            }
            (Request::Drain { leg, sent }, Some(trial)) => return trial.drain(leg, sent).map(|()| None),
            (Request::Finish, trial) => {
                let totals = trial.take().ok_or_else(out_of_turn)?.finish(context)?;
                side_channel.set_period(None);
                link.set_patience(self.patience);
                Event::Finished(Box::new(totals))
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
