//! One coordinator's dealings with an agent. Whatever it set up ends with it.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tracing::{info, warn};
use wirepace_core::packet::frame::Encapsulation;
use wirepace_core::packet::probe::LARGEST_PAYLOAD;
use wirepace_core::time::{Mono, SECOND};
use wirepace_core::trial::{Limit, MOST_SUBFLOWS_IN_TRIAL, check_interval};
use wirepace_core::{Failure, Result, show};
use wirepace_datapath::PortSet;

use super::Agent;
use super::context::Context;
use super::limits::Seat;
use super::meeting::{Meeting, out_of_turn, pause};
use super::observation::Observation;
use super::stint::{Handover, Stints};
use super::streams::Streams;
use super::trial::Trial;
use crate::control::message::{Event, Leg, Request};
use crate::control::{CoordinatorLink, Patience};
use crate::now;

/// Longer than any pause of an experiment, or any wait for lost packets.
const LONGEST_IDLE_NS: i64 = 900 * SECOND;
const LONGEST_NAME_BYTES: usize = 1024;

pub struct Session {
    // Dropped in this order, so that flows end before their interfaces are let go.
    trial: Option<Trial>,
    streams: Option<Streams>,
    meeting: Option<Meeting>,
    ports: PortSet,
    observation: Observation,
    agent: Arc<Agent>,
    link: CoordinatorLink,
    /// For when no load runs.
    patience: Patience,
    said_stopping: bool,
    seat: Option<Seat>,
    /// When it last had a request, or a load to look after.
    busy: Mono,
}

impl Session {
    pub fn new(agent: Arc<Agent>, link: CoordinatorLink) -> Self {
        let (ports, observation) = (PortSet::new(agent.datapath.clone()), Observation::default());
        Self {
            trial: None,
            streams: None,
            meeting: None,
            ports,
            observation,
            agent,
            link,
            patience: Patience::Usual,
            said_stopping: false,
            seat: None,
            busy: now(),
        }
    }

    pub fn run(mut self) {
        loop {
            let tick_ms = self.trial.as_ref().map_or(20, |trial| if trial.is_under_load() { 10 } else { 2 });
            let Ok(request) = self.link.receive(Duration::from_millis(tick_ms)) else { return };
            if request.is_some()
                || self.streams.as_ref().is_some_and(Streams::is_running)
                || self.trial.as_ref().is_some_and(Trial::is_running)
            {
                self.busy = now();
            } else if now() - self.busy > LONGEST_IDLE_NS {
                return warn!("idle for too long");
            }
            if let Err(failure) = request.map_or(Ok(()), |request| self.answer(request)).and_then(|()| self.tick()) {
                warn!("{}", show::printable(&failure.message));
                (self.trial, self.streams) = (None, None);
                if self.link.send(Event::Aborted(failure)).is_err() || self.seat.is_none() {
                    return;
                }
            }
        }
    }

    fn tick(&mut self) -> Result<()> {
        if self.agent.stopping.load(Ordering::Relaxed) && !std::mem::replace(&mut self.said_stopping, true) {
            self.link.send(Event::Stopping)?;
        }
        self.streams.iter().flat_map(Streams::events).try_for_each(|event| self.link.send(event?))?;
        let (Some(trial), Some(meeting)) = (&mut self.trial, &self.meeting) else { return Ok(()) };
        if !trial.is_under_load() {
            report(&mut self.observation, &self.link)?;
        }
        trial.tick(&mut Context { agent: &self.agent, link: &self.link, meeting, ports: &mut self.ports }, now())
    }

    fn answer(&mut self, request: Request) -> Result<()> {
        let reply = match request {
            Request::Hello { version, may_reset } => {
                if self.seat.is_none() {
                    self.seat = Some(self.agent.budget.seat()?);
                    info!("connected, with version {}", show::printable(&version.chars().take(40).collect::<String>()));
                }
                let own_may_reset = self.agent.datapath.may_reset();
                self.patience = Patience::between_trials(may_reset || own_may_reset);
                self.link.set_patience(self.patience);
                Some(Event::Hello { version: env!("CARGO_PKG_VERSION").into(), may_reset: own_may_reset })
            }
            Request::NotUnderstood(what) => {
                let version = env!("CARGO_PKG_VERSION");
                return Err(Failure::new(format!("the server, version {version}, can't do what was asked: {what}"))
                    .hint("upgrade it, or leave out the newer option"));
            }
            _ if self.seat.is_none() => return Err(out_of_turn()),
            Request::Collect(request) => Some(Event::Collected(self.agent.stints.collect(&request).map(Box::new))),
            Request::Entrust(order) => {
                let (trial, meeting) = self.trial.take().zip(self.meeting.take()).ok_or_else(out_of_turn)?;
                let ports = std::mem::replace(&mut self.ports, PortSet::new(self.agent.datapath.clone()));
                let observation = std::mem::take(&mut self.observation);
                Stints::start(&self.agent, Handover { trial, meeting, ports, observation }, &order)?;
                Some(Event::Done)
            }
            Request::Meet { approach, ticket } => {
                let meeting = self.meeting.insert(Meeting::open(&self.agent, &self.link, approach, ticket)?);
                self.ports.start_from_last_cpu(!meeting.is_near());
                Some(Event::Met(meeting.side.clone()))
            }
            // A caller with nothing to wait for has no use for it.
            Request::Confirm => None,
            request => self.answer_in_meeting(request)?,
        };
        reply.map_or(Ok(()), |event| self.link.send(event))
    }

    fn answer_in_meeting(&mut self, request: Request) -> Result<Option<Event>> {
        let meeting = self.meeting.as_ref().ok_or_else(out_of_turn)?;
        let (link, side_channel) = (&self.link, &meeting.side_channel);
        let context = &mut Context { agent: &self.agent, link, meeting, ports: &mut self.ports };
        Ok(Some(match (request, &mut self.trial) {
            (Request::Survey { top }, None) => {
                meeting.await_exchanges(link, 1)?;
                let overhead = Encapsulation { ipv6: meeting.side.ipv6, vlan: false }.ip_overhead();
                let largest_payload = side_channel.survey(top.min(LARGEST_PAYLOAD as u32), overhead, || pause(link))?;
                Event::Surveyed { largest_payload, round_trip_ns: side_channel.round_trip_ns() }
            }
            (Request::Connect { legs }, None) => {
                check_legs(&legs)?;
                Event::Connected(self.trial.insert(Trial::connect(context, legs)?).clocks.own.clone())
            }
            (Request::PrepareReceivers { peer, clock, interval_ns, trace }, Some(trial)) => Event::Prepared(
                trial.prepare_receivers(context, (peer, clock), check_interval(interval_ns)?, trace, now())?,
            ),
            (Request::PrepareSenders { tokens }, Some(trial)) => {
                Event::Prepared(trial.prepare_senders(context, &tokens)?)
            }
            (Request::Check { legs, by_socket }, Some(trial)) => {
                trial.check(&legs, by_socket);
                Event::CheckSent { path_alive: side_channel.is_alive() }
            }
            (Request::Refuse { leg, reason }, Some(trial)) => {
                trial.refuse(context.ports, leg, reason);
                return Ok(None);
            }
            (Request::Cancel, _) => {
                report(&mut self.observation, link)?;
                (self.trial, self.streams) = (None, None);
                side_channel.set_period(None);
                link.set_patience(self.patience);
                Event::Done
            }
            (Request::Arm { peer_cpus }, Some(trial)) => {
                self.observation.begin(&meeting.side.egress.name)?;
                trial.arm(context, peer_cpus, now())?;
                link.set_patience(Patience::Usual);
                Event::Done
            }
            (Request::Start, Some(trial)) => return trial.start(now()).map(|()| None),
            (Request::Stop, Some(trial)) => {
                trial.stop();
                return Ok(None);
            }
            (Request::Drain { leg, sent }, Some(trial)) => return trial.drain(leg, sent).map(|()| None),
            (Request::Finish, trial) => {
                let account = trial.take().ok_or_else(out_of_turn)?.finish(context)?;
                side_channel.set_period(None);
                link.set_patience(self.patience);
                Event::Finished(Box::new(account))
            }
            (Request::OpenStreams { spec, tickets }, None) => {
                info!(
                    "{} for {}",
                    show::counted(spec.directions.len() as u64, "TCP stream"),
                    show::ns(spec.duration_ns as f64)
                );
                self.streams = Some(Streams::open(context, spec, &tickets)?);
                self.observation.begin(&meeting.side.egress.name)?;
                Event::Done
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

fn report(observation: &mut Observation, link: &CoordinatorLink) -> Result<()> {
    observation.end().map_or(Ok(()), |record| link.send(Event::Observed(Box::new(record))))
}

fn check_legs(legs: &[Leg]) -> Result<()> {
    if legs.len() > MOST_SUBFLOWS_IN_TRIAL as usize {
        return Err(Failure::new(format!("a trial has at most {MOST_SUBFLOWS_IN_TRIAL} sub-flows")));
    }
    if legs.iter().any(|leg| leg.spec.name.len() > LONGEST_NAME_BYTES) {
        return Err(Failure::new(format!("a flow's name has at most {LONGEST_NAME_BYTES} bytes")));
    }
    legs.iter().try_for_each(|leg| leg.spec.validate())?;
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
