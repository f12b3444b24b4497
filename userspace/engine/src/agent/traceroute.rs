//! Traces each of several ports' routes with the addresses and ports that its load will have.
//!
//! Routers limit and drop ICMP, so every hop is asked until it answers or nothing new has been heard for a while.

use std::net::IpAddr;

use socket2::Socket;
use wirepace_core::findings::Error;
use wirepace_core::packet::frame::Encapsulation;
use wirepace_core::packet::probe::{Kind, PROBE_BYTES, Probe};
use wirepace_core::time::{MILLISECOND, SECOND, Stamp};
use wirepace_core::trial::{Direction, Hops, MOST_FLOWS, Reach, RouteQuery};
use wirepace_core::{Context as _, Failure, Result};
use wirepace_datapath::now;
use wirepace_sys::udp::{self, icmp};

use super::calling::Caller;
use super::context::Context;
use super::rendezvous::{Call, Expected, Repeater};
use super::waiting::{Waiting, is_confirmed, pause};
use crate::control::message::{Event, Ticket};

const MOST_HOPS: usize = 30;
/// A port that doesn't get through is traced this far beyond its last answer.
const HOPS_BEYOND: usize = 3;
/// Time for some twenty tries from each port.
const CALLING_NS: i64 = 3 * SECOND;
const LEAST_ROUND_NS: i64 = 40 * MILLISECOND;
/// Linux answers once a second after its first few, and some routers less often.
const QUIET_NS: i64 = 4 * SECOND;
const LONGEST_NS: i64 = 75 * SECOND;

/// One port's route so far.
struct Trace {
    socket: Socket,
    is_answered: bool,
    hops: [Option<IpAddr>; MOST_HOPS],
    /// How many hops there are, once a probe has reached the far end or a dead end.
    length: Option<usize>,
    /// The index of the hop that was last asked.
    asked: Option<usize>,
}

fn probe(kind: Kind, ttl: u64) -> [u8; PROBE_BYTES] {
    Probe { token: 0, kind, sequence: ttl, sent: Stamp(0) }.to_bytes()
}

fn hop_of(bytes: &[u8], kind: Kind) -> Option<usize> {
    let ttl = Probe::parse(bytes).filter(|probe| probe.kind == kind)?.sequence;
    usize::try_from(ttl).ok()?.checked_sub(1).filter(|hop| *hop < MOST_HOPS)
}

impl Trace {
    fn deepest(&self) -> usize {
        self.hops.iter().rposition(Option::is_some).map_or(0, |hop| hop + 1)
    }

    /// The next hop that has yet to answer, after the last that was asked.
    fn next_hop(&self) -> Option<usize> {
        let unknown_length = if self.is_answered { MOST_HOPS } else { MOST_HOPS.min(self.deepest() + HOPS_BEYOND) };
        let (length, first) = (self.length.unwrap_or(unknown_length), self.asked.map_or(0, |hop| hop + 1));
        (first..length).chain(0..length).find(|hop| self.hops[*hop].is_none())
    }

    /// Returns whether there was anything to ask.
    fn ask(&mut self, traffic_class: u8) -> Result<bool> {
        let Some(hop) = self.next_hop() else { return Ok(false) };
        self.asked = Some(hop);
        udp::set_traffic_class(&self.socket, traffic_class, hop as u8 + 1).cannot("set a probe's TTL")?;
        // A probe that isn't sent is asked again, like one that is lost.
        let _ = self.socket.send_with_flags(&probe(Kind::TRACE, hop as u64 + 1), libc::MSG_DONTWAIT);
        Ok(true)
    }

    /// Returns whether anything new was learnt.
    fn listen(&mut self, inbox: &mut udp::Inbox) -> bool {
        let before = (self.hops, self.length);
        let mut length = self.length;
        let mut shorten = |hops: usize| length = Some(length.unwrap_or(hops).min(hops));
        while let Some(message) = icmp::read(&self.socket) {
            // A router need quote no payload, and only one probe is out at a time.
            let hop =
                if message.quoted.len() < PROBE_BYTES { self.asked } else { hop_of(&message.quoted, Kind::TRACE) };
            match hop {
                Some(hop) if message.kind == icmp::Kind::TimeExceeded => self.hops[hop] = Some(message.from),
                Some(hop) if !self.is_answered => shorten(hop),
                _ => {}
            }
        }
        // An error is ICMP's word, which has been read.
        let _ = inbox.receive(&self.socket, |datagram| {
            hop_of(datagram.bytes, Kind::TRACE_END).into_iter().for_each(&mut shorten)
        });
        self.length = length;
        before != (self.hops, self.length)
    }

    fn into_hops(self) -> Hops {
        let length = self.length.filter(|_| self.is_answered).unwrap_or(self.deepest());
        self.hops[..length].into()
    }
}

/// `None` is a port that nothing may be sent to. With each socket comes whether the peer has answered on it.
type Ports = Vec<Option<(Socket, bool)>>;

fn call(context: &Context<'_>, caller: &Caller, tickets: &[Ticket]) -> Result<Ports> {
    let ports = context.path.take_ports(tickets.len())?;
    let calls = ports
        .into_iter()
        .zip(tickets)
        .map(|(port, ticket)| Call::new(&caller.source, port, caller.credentials(*ticket)));
    let mut calls = calls.collect::<Result<Vec<_>>>()?;
    let (mut repeater, mut waiting) = (Repeater::default(), Waiting::outlasting_the_peer(context.link));
    while !waiting.step(|| Failure::of(Error::AgentGone {}))? {
        repeater.step(&mut calls);
    }
    context.link.send(Event::CalledFrom(calls.iter().map(Call::local_port).collect()))?;
    let with_answer = |call: Call| {
        let is_answered = call.is_answered();
        Some((call.into_socket(), is_answered))
    };
    Ok(calls.into_iter().map(with_answer).collect())
}

fn admit(context: &Context<'_>, tickets: &[Ticket]) -> Result<Ports> {
    let expected = tickets.iter().map(|ticket| context.agent.expect_call(*ticket)).collect::<Result<Vec<_>>>()?;
    let until = now() + CALLING_NS + 4 * context.path.side_channel.round_trip_ns();
    while now() < until && expected.iter().any(|expected| expected.admitted.is_empty()) {
        pause(context.link)?;
    }
    let (mut reached, mut ports) = (Vec::new(), Ports::new());
    for expected in &expected {
        let association = expected.admitted.try_recv().ok().transpose()?;
        association.iter().try_for_each(|association| context.agent.budget.check_peer(association.peer.ip()))?;
        let unadmitted = |expected: &Expected| if expected.was_heard() { Reach::ForwardOnly } else { Reach::Nowhere };
        reached.push(association.as_ref().map_or_else(|| unadmitted(expected), |_| Reach::BothWays));
        ports.push(association.map(|association| (association.socket, true)));
    }
    context.link.send(Event::Reached(reached)).map(|()| ports)
}

fn trace(context: &Context<'_>, query: &RouteQuery, ports: Ports) -> Result<Event> {
    let begin = |(socket, is_answered): (Socket, bool)| {
        icmp::keep(&socket).cannot("ask for ICMP's messages")?;
        Ok(Trace { socket, is_answered, hops: [None; MOST_HOPS], length: None, asked: None })
    };
    let mut traces = ports.into_iter().map(|port| port.map(begin).transpose()).collect::<Result<Vec<_>>>()?;
    let round_bits = traces.len() as f64 * Encapsulation { ipv6: true, vlan: true }.wire_bits(PROBE_BYTES as u32);
    let within_rate_ns = ((round_bits * 1e9 / query.wire_bps) as i64).clamp(0, LONGEST_NS);
    let round_ns = within_rate_ns.max(LEAST_ROUND_NS + context.path.side_channel.round_trip_ns());
    let (start, mut inbox) = (now(), udp::Inbox::new(8, PROBE_BYTES));
    let mut last_news = start;
    'rounds: while now() - start < LONGEST_NS && now() - last_news < QUIET_NS.max(MOST_HOPS as i64 * round_ns) {
        let mut has_asked = false;
        for trace in traces.iter_mut().flatten() {
            has_asked |= trace.ask(query.traffic_class)?;
        }
        if !has_asked {
            break;
        }
        let round_ends = now() + round_ns;
        while now() < round_ends {
            if is_confirmed(context.link)? {
                break 'rounds;
            }
        }
        for trace in traces.iter_mut().flatten() {
            if trace.listen(&mut inbox) {
                last_news = now();
            }
        }
    }
    Ok(Event::Routes(traces.into_iter().map(|trace| trace.map(Trace::into_hops).unwrap_or_default()).collect()))
}

/// Tells the tracer which of its probes have arrived, until the coordinator says that it has finished.
fn answer(context: &Context<'_>, ports: &Ports) -> Result<Event> {
    let (until, mut inbox) = (now() + 2 * LONGEST_NS, udp::Inbox::new(8, PROBE_BYTES));
    while !is_confirmed(context.link)? && now() < until {
        for (socket, _) in ports.iter().flatten() {
            let reply =
                |hop: usize| drop(socket.send_with_flags(&probe(Kind::TRACE_END, hop as u64 + 1), libc::MSG_DONTWAIT));
            // An error is ICMP's word on an earlier packet.
            let _ = inbox.receive(socket, |datagram| hop_of(datagram.bytes, Kind::TRACE).into_iter().for_each(reply));
        }
    }
    Ok(Event::Done)
}

/// Returns this end's last event.
pub fn run(context: &Context<'_>, query: &RouteQuery, tickets: &[Ticket]) -> Result<Event> {
    if tickets.len() > MOST_FLOWS {
        return Err(Failure::of(Error::TooManyFlows { most_flows: MOST_FLOWS as u32 }));
    }
    let ports = match context.path.caller() {
        Some(caller) => call(context, caller, tickets)?,
        None => admit(context, tickets)?,
    };
    if (query.direction == Direction::Forward) == context.path.is_near() {
        return trace(context, query, ports);
    }
    answer(context, &ports)
}
