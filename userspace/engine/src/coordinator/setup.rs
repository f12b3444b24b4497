//! All that comes before a trial's load: sockets, engines, and the proof that they carry a full-size packet.

use std::collections::BTreeSet;

use wirepace_core::findings::{Error, Note};
use wirepace_core::packet::frame::Encapsulation;
use wirepace_core::results::record::FlowStart;
use wirepace_core::results::result::EndSetup;
use wirepace_core::spread::split;
use wirepace_core::time::{MILLISECOND, SECOND};
use wirepace_core::trial::{ClockChoice, FlowSpec, Mode, Pattern, TrialSpec};
use wirepace_core::{Failure, Result};

use super::agents::Agents;
use super::links::End;
use super::observer::Observer;
use crate::control::Patience;
use crate::control::message::{Event, Leg, Request};
use wirepace_datapath::random;

/// How long the engines get while the kernels hear each other, and how long a link gets to come back.
const PROOF_TIME_NS: i64 = 1500 * MILLISECOND;
const LINK_TIME_NS: i64 = 40 * SECOND;
/// The same for a link that no end resets.
const STEADY_LINK_TIME_NS: i64 = 8 * SECOND;

pub struct ReadyLeg {
    pub flow: usize,
    pub spec: FlowSpec,
    pub sender: EndSetup,
    pub receiver: EndSetup,
    /// The sender's ports, if it takes many in turn.
    pub ports: Vec<u16>,
}

/// A trial whose agents are armed.
pub struct Ready {
    pub flows: Vec<(FlowSpec, Encapsulation)>,
    /// The flows' own legs in order, one for each sub-flow, and then those of any replies.
    pub legs: Vec<ReadyLeg>,
}

impl Ready {
    /// The trial of one flow that goes one way, from the record of its start.
    pub fn of_start(start: &FlowStart, encapsulation: Encapsulation) -> Self {
        let FlowStart { spec, sender, receiver, local_ports, .. } = start;
        let leg = |(number, subflow): (usize, FlowSpec)| ReadyLeg {
            flow: 0,
            spec: subflow,
            sender: EndSetup { port: local_ports.get(number).copied().or(sender.port), ..sender.clone() },
            receiver: receiver.as_ref().unwrap_or(sender).clone(),
            ports: local_ports.clone(),
        };
        Self {
            flows: vec![(spec.clone(), encapsulation)],
            legs: split(spec).into_iter().enumerate().map(leg).collect(),
        }
    }

    /// The numbers of a flow's own legs.
    pub fn legs_of(&self, flow: usize) -> Vec<usize> {
        let is_own = |number: &usize| self.legs[*number].flow == flow && !self.legs[*number].is_reply();
        (0..self.legs.len()).filter(is_own).collect()
    }

    /// The leg whose arrivals are the measurements of this one: itself, or that of its replies.
    pub fn measured_leg(&self, number: usize) -> usize {
        let flow = self.legs[number].flow;
        self.legs.iter().position(|leg| leg.flow == flow && leg.is_reply()).unwrap_or(number)
    }

    pub fn starts(&self) -> Vec<FlowStart> {
        (0..self.flows.len()).filter_map(|flow| self.start(flow)).collect()
    }

    fn start(&self, flow: usize) -> Option<FlowStart> {
        let (spec, encapsulation) = &self.flows[flow];
        let numbers = self.legs_of(flow);
        let own = || numbers.iter().map(|number| &self.legs[*number]);
        let measured = numbers.iter().map(|number| &self.legs[self.measured_leg(*number)]);
        Some(FlowStart {
            spec: spec.clone(),
            frame_bytes: encapsulation.frame_bytes(spec.payload_bytes),
            wire_bits: spec.wire_bits(*encapsulation),
            sender: join_setups(own().map(|leg| &leg.sender).collect())?,
            receiver: join_setups(measured.map(|leg| &leg.receiver).collect()),
            local_ports: match numbers[..] {
                [only] => self.legs[only].ports.clone(),
                _ => own().filter_map(ReadyLeg::local_port).collect(),
            },
        })
    }
}

/// The set-up of a flow's end: its first sub-flow's, with the CPUs of all.
fn join_setups(subflows: Vec<&EndSetup>) -> Option<EndSetup> {
    let mut setup = (*subflows.first()?).clone();
    if subflows.len() > 1 && setup.cpus.is_empty() {
        let cpus: BTreeSet<_> = subflows.iter().filter_map(|subflow| subflow.cpu).collect();
        setup.cpus = cpus.into_iter().collect();
    }
    Some(setup)
}

impl ReadyLeg {
    pub fn is_reply(&self) -> bool {
        self.spec.pattern == Pattern::Reply
    }

    /// The near end's port, which is the one that differs from leg to leg.
    fn local_port(&self) -> Option<u16> {
        if self.from() == End::Near { self.sender.port } else { self.receiver.port }
    }

    pub fn from(&self) -> End {
        End::sending(self.spec.direction)
    }

    pub fn to(&self) -> End {
        self.from().other()
    }
}

pub fn prepare(
    agents: &mut Agents,
    spec: &TrialSpec,
    clock: Option<ClockChoice>,
    round_trip_ns: i64,
    observer: &mut dyn Observer,
) -> Result<Vec<ReadyLeg>> {
    let round_trip_ns = round_trip_ns.clamp(0, 10 * SECOND);
    // Each failed proof rules out one mode, and an end with none left says so.
    for _ in 0..16 {
        agents.warnings.clear();
        let (mut legs, same_kernel) = open_legs(agents, spec, clock, observer)?;
        let Some(Unproven { leg: number, end, was_path_alive }) = prove(agents, &mut legs, round_trip_ns, observer)?
        else {
            let cpus_of = |end: End| {
                let cpus =
                    legs.iter().filter_map(|leg| if leg.from() == end { leg.sender.cpu } else { leg.receiver.cpu });
                cpus.filter(|_| same_kernel).collect()
            };
            agents.done(|end| Request::Arm { peer_cpus: cpus_of(end.other()) }, observer)?;
            agents.set_patience(Patience::Usual);
            return Ok(legs);
        };
        let leg = &legs[number];
        let sending = end == leg.from();
        let EndSetup { interface, mode, .. } = if sending { &leg.sender } else { &leg.receiver };
        let note = Note::ProbeNotCarried { interface: interface.clone(), mode: mode.to_string(), sending };
        for (unmarked, blocked) in without_marks(spec, &leg.spec).into_iter().filter(|_| was_path_alive) {
            agents.done(|_| Request::Cancel, observer)?;
            // The legs are the same but for their marks, so a refusal below still finds its mode.
            let (mut legs, _) = open_legs(agents, &unmarked, clock, observer)?;
            if prove(agents, &mut legs, round_trip_ns, observer)?.is_none() {
                return Err(Failure::of(blocked));
            }
        }
        agents.send(end, Request::Refuse { leg: number, reason: note.to_string() })?;
        observer.note(agents.locate(end, note.into()));
        agents.done(|_| Request::Cancel, observer)?;
    }
    Err(Failure::of(Error::NoEngineCarriesProbe {}))
}

/// The trial without ECN, and then without a DSCP too, if `leg` has them. With each, the error if only then it passes.
fn without_marks(spec: &TrialSpec, leg: &FlowSpec) -> Vec<(TrialSpec, Error)> {
    let direction = leg.direction.to_string();
    let mut unmarked = spec.clone();
    let mut trials = Vec::new();
    if let Some(ecn) = leg.settings.ecn {
        unmarked.flows.iter_mut().for_each(|flow| flow.settings.ecn = None);
        trials.push((unmarked.clone(), Error::EcnBlocked { ecn: ecn.to_string(), direction: direction.clone() }));
    }
    if leg.settings.dscp != 0 {
        unmarked.flows.iter_mut().for_each(|flow| flow.settings.dscp = 0);
        trials.push((unmarked, Error::DscpBlocked { dscp: leg.settings.dscp, direction }));
    }
    trials
}

/// Also tells whether the two agents run under one kernel.
fn open_legs(
    agents: &mut Agents,
    spec: &TrialSpec,
    clock: Option<ClockChoice>,
    observer: &mut dyn Observer,
) -> Result<(Vec<ReadyLeg>, bool)> {
    let flows = &spec.flows;
    let subflows =
        flows.iter().enumerate().flat_map(|(flow, spec)| split(spec).into_iter().map(move |spec| (flow, spec)));
    let replies = flows.iter().enumerate().filter_map(|(flow, spec)| Some((flow, spec.reply()?)));
    let legs = subflows
        .chain(replies)
        .map(|(flow, spec)| Ok(Leg { flow, spec, ticket: random()? }))
        .collect::<Result<Vec<_>>>()?;
    agents.send_both(Request::Connect { legs: legs.clone() })?;
    let clocks = agents
        .replies_to_call(observer, |event| if let Event::Connected(clock) = event { Some(clock) } else { None })?;

    let prepared = |event| if let Event::Prepared(legs) = event { Some(legs) } else { None };
    for end in End::BOTH {
        let (peer, interval_ns, trace) = (clocks[end.other() as usize].clone(), spec.interval_ns, spec.trace);
        agents.send(end, Request::PrepareReceivers { peer, clock, interval_ns, trace })?;
    }
    let receivers = agents.replies(observer, prepared)?;
    for end in End::BOTH {
        let tokens = receivers[end.other() as usize].iter().map(|(leg, token, _)| (*leg, *token)).collect();
        agents.send(end, Request::PrepareSenders { tokens })?;
    }
    let senders = agents.replies(observer, prepared)?;

    let ready = legs.into_iter().enumerate().map(|(number, Leg { flow, spec, .. })| {
        let setup = |all: &[Vec<(usize, u32, EndSetup)>]| {
            all.iter().flatten().find(|leg| leg.0 == number).map(|leg| leg.2.clone())
        };
        let mut sender = setup(&senders)?;
        let ports = std::mem::take(&mut sender.ports);
        Some(ReadyLeg { flow, spec, sender, receiver: setup(&receivers)?, ports })
    });
    let ready = ready
        .collect::<Option<_>>()
        .ok_or_else(|| Failure::of(Error::Internal { what: "an agent left a flow unprepared".into() }))?;
    Ok((ready, clocks[0].same_boot(&clocks[1])))
}

/// A leg that carried no path check.
struct Unproven {
    leg: usize,
    /// The end whose mode is to be ruled out.
    end: End,
    /// No check arrived by any means, while the two kernels' own probes did.
    was_path_alive: bool,
}

/// Sends path checks until every leg has carried one, or one has shown that it won't.
fn prove(
    agents: &mut Agents,
    legs: &mut [ReadyLeg],
    round_trip_ns: i64,
    observer: &mut dyn Observer,
) -> Result<Option<Unproven>> {
    let mut unproven: BTreeSet<usize> = (0..legs.len()).collect();
    let (start, allowed_ns) = (agents.now(), PROOF_TIME_NS + 2 * round_trip_ns);
    let (mut pause_ns, mut alive_ns, mut noted) = (10 * MILLISECOND, 0, false);
    let limit_ns = match agents.patience {
        Patience::LinkMayReset => LINK_TIME_NS,
        Patience::Usual => STEADY_LINK_TIME_NS.max(3 * allowed_ns),
    };
    while let Some(&first) = unproven.first() {
        if alive_ns > 2 * allowed_ns || agents.now() - start > limit_ns {
            // Zero-copy is the likelier fault, where a sender has no socket to test the receiver with.
            let leg = &legs[first];
            let suspect_sender = leg.sender.mode == Mode::ZeroCopy && leg.receiver.mode != Mode::ZeroCopy;
            let end = if suspect_sender { leg.from() } else { leg.to() };
            return Ok(Some(Unproven { leg: first, end, was_path_alive: alive_ns > 2 * allowed_ns }));
        }
        agents
            .send_both(Request::Check { legs: unproven.iter().copied().collect(), by_socket: alive_ns > allowed_ns })?;
        let (until, mut alive) = (agents.now() + pause_ns, false);
        while agents.now() < until && !unproven.is_empty() {
            let news = agents.next(until, observer);
            match agents.in_setup(news, observer)? {
                Some((End::Near, Event::CheckSent { path_alive })) => alive = path_alive,
                Some((_, Event::Checked { leg, by_socket, capture, timestamp, cpu })) if unproven.remove(&leg) => {
                    if by_socket {
                        return Ok(Some(Unproven { leg, end: legs[leg].from(), was_path_alive: false }));
                    }
                    let setup = &mut legs[leg].receiver;
                    setup.capture = Some(capture);
                    setup.timestamp = Some(timestamp);
                    setup.cpu = Some(cpu);
                }
                _ => {}
            }
        }
        // A link that drops a moment after attaching starts the engines' time afresh.
        alive_ns = if alive { alive_ns + pause_ns } else { 0 };
        pause_ns = (pause_ns * 2).min(200 * MILLISECOND);
        if !alive && !noted && agents.now() - start > SECOND && !unproven.is_empty() {
            noted = true;
            observer.note(Note::WaitingForLink { limit_ns }.into());
        }
    }
    Ok(None)
}
