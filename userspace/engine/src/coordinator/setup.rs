//! All that comes before a trial's load: sockets, engines, and the proof that they carry a full-size packet.

use std::collections::BTreeSet;

use wirepace_core::frame::Encapsulation;
use wirepace_core::record::{FlowStart, Record};
use wirepace_core::result::EndSetup;
use wirepace_core::time::{MILLISECOND, SECOND};
use wirepace_core::trial::{ClockChoice, FlowSpec, Mode, TrialSpec};
use wirepace_core::{Failure, Result};

use super::Observer;
use super::ends::{End, Ends};
use crate::control::Patience;
use crate::control::message::{Event, Leg, Request};
use crate::{now, random};

/// How long the engines get while the kernels hear each other, and how long a link gets to come back.
const PROOF_TIME_NS: i64 = 1500 * MILLISECOND;
const LINK_TIME_NS: i64 = 40 * SECOND;

pub struct ReadyLeg {
    pub flow: usize,
    pub spec: FlowSpec,
    pub sender: EndSetup,
    pub receiver: EndSetup,
}

/// The flows' own legs in order, and then those of any replies.
pub type Ready = Vec<ReadyLeg>;

impl ReadyLeg {
    /// `measured` is the leg whose arrivals count: this one, or that of its replies.
    pub fn start(&self, encapsulation: Encapsulation, measured: &Self) -> FlowStart {
        FlowStart {
            spec: self.spec.clone(),
            frame_bytes: encapsulation.frame_bytes(self.spec.payload_bytes),
            wire_bits: encapsulation.wire_bits(self.spec.payload_bytes),
            sender: self.sender.clone(),
            receiver: Some(measured.receiver.clone()),
            local_ports: Vec::new(),
        }
    }

    pub fn from(&self) -> End {
        End::sending(self.spec.direction)
    }

    pub fn to(&self) -> End {
        self.from().other()
    }
}

pub fn prepare(
    ends: &mut Ends,
    spec: &TrialSpec,
    clock: Option<ClockChoice>,
    round_trip_ns: i64,
    observer: &mut dyn Observer,
) -> Result<Ready> {
    // Each failed proof rules out one mode, and an end with none left says so.
    for _ in 0..16 {
        ends.warnings.clear();
        let (mut legs, same_kernel) = open_legs(ends, spec, clock, observer)?;
        let Some((number, end)) = prove(ends, &mut legs, round_trip_ns.clamp(0, 10 * SECOND), observer)? else {
            let cpus_of = |end: End| {
                let cpus =
                    legs.iter().filter_map(|leg| if leg.from() == end { leg.sender.cpu } else { leg.receiver.cpu });
                cpus.filter(|_| same_kernel).collect()
            };
            ends.done(|end| Request::Arm { peer_cpus: cpus_of(end.other()) }, observer)?;
            ends.set_patience(Patience::Usual);
            return Ok(legs);
        };
        let leg = &legs[number];
        let (setup, verb) = if end == leg.from() { (&leg.sender, "left") } else { (&leg.receiver, "arrived at") };
        let reason = format!("no full-size probe {verb} {} in {} mode", setup.interface, setup.mode);
        observer.record(Record::Note { text: ends.at(end, reason.clone()) });
        ends.send(end, Request::Refuse { leg: number, reason })?;
        ends.done(|_| Request::Cancel, observer)?;
    }
    Err(Failure::new("no engine carries a full-size probe"))
}

/// Also tells whether the two agents run under one kernel.
fn open_legs(
    ends: &mut Ends,
    spec: &TrialSpec,
    clock: Option<ClockChoice>,
    observer: &mut dyn Observer,
) -> Result<(Ready, bool)> {
    let flows = spec.flows.iter().cloned().enumerate();
    let replies = flows.clone().filter_map(|(flow, spec)| Some((flow, spec.reply()?)));
    let legs = flows
        .chain(replies)
        .map(|(flow, spec)| Ok(Leg { flow, spec, ticket: random()? }))
        .collect::<Result<Vec<_>>>()?;
    ends.send_both(Request::Connect { legs: legs.clone() })?;
    let clocks =
        ends.replies_to_call(observer, |event| if let Event::Connected(clock) = event { Some(clock) } else { None })?;

    let prepared = |event| if let Event::Prepared(legs) = event { Some(legs) } else { None };
    for end in End::BOTH {
        let (peer, interval_ns, trace) = (clocks[end.other() as usize].clone(), spec.interval_ns, spec.trace);
        ends.send(end, Request::PrepareReceivers { peer, clock, interval_ns, trace })?;
    }
    let receivers = ends.replies(observer, prepared)?;
    for end in End::BOTH {
        let tokens = receivers[end.other() as usize].iter().map(|(leg, token, _)| (*leg, *token)).collect();
        ends.send(end, Request::PrepareSenders { tokens })?;
    }
    let senders = ends.replies(observer, prepared)?;

    let ready = legs.into_iter().enumerate().map(|(number, Leg { flow, spec, .. })| {
        let setup = |all: &[Vec<(usize, u32, EndSetup)>]| {
            all.iter().flatten().find(|leg| leg.0 == number).map(|leg| leg.2.clone())
        };
        Some(ReadyLeg { flow, spec, sender: setup(&senders)?, receiver: setup(&receivers)? })
    });
    let ready = ready.collect::<Option<_>>().ok_or_else(|| Failure::new("an agent left a flow unprepared"))?;
    Ok((ready, clocks[0].same_boot(&clocks[1])))
}

/// Sends path checks until every leg has carried one. Otherwise returns a leg that didn't, and the end to blame.
fn prove(
    ends: &mut Ends,
    legs: &mut Ready,
    round_trip_ns: i64,
    observer: &mut dyn Observer,
) -> Result<Option<(usize, End)>> {
    let mut unproven: BTreeSet<usize> = (0..legs.len()).collect();
    let (start, allowed_ns) = (now(), PROOF_TIME_NS + 2 * round_trip_ns);
    let (mut pause_ns, mut alive_ns, mut noted) = (20 * MILLISECOND, 0, false);
    while let Some(&first) = unproven.first() {
        if alive_ns > 2 * allowed_ns || now() - start > LINK_TIME_NS {
            // Zero-copy is the likelier fault, where a sender has no socket to test the receiver with.
            let leg = &legs[first];
            let suspect_sender = leg.sender.mode == Mode::ZeroCopy && leg.receiver.mode != Mode::ZeroCopy;
            return Ok(Some((first, if suspect_sender { leg.from() } else { leg.to() })));
        }
        ends.send_both(Request::Check { legs: unproven.iter().copied().collect(), by_socket: alive_ns > allowed_ns })?;
        let (until, mut alive) = (now() + pause_ns, false);
        while now() < until && !unproven.is_empty() {
            let news = ends.next(until, observer);
            match ends.in_setup(news, observer)? {
                Some((End::Near, Event::CheckSent { path_alive })) => alive = path_alive,
                Some((_, Event::Checked { leg, by_socket, capture, timestamp, cpu })) if unproven.remove(&leg) => {
                    if by_socket {
                        return Ok(Some((leg, legs[leg].from())));
                    }
                    let setup = &mut legs[leg].receiver;
                    (setup.capture, setup.timestamp, setup.cpu) = (Some(capture), Some(timestamp), Some(cpu));
                }
                _ => {}
            }
        }
        // A link that drops a moment after attaching starts the engines' time afresh.
        alive_ns = if alive { alive_ns + pause_ns } else { 0 };
        pause_ns = (pause_ns * 2).min(200 * MILLISECOND);
        if !alive && now() - start > SECOND && !unproven.is_empty() && !std::mem::replace(&mut noted, true) {
            observer.record(Record::Note { text: "waiting up to 40 s for the link to carry packets again".into() });
        }
    }
    Ok(None)
}
