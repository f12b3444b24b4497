//! A session's path to the other agent, and each leg's route along it.

use std::cell::Cell;
use std::net::Ipv4Addr;

use wirepace_core::findings::{Error, Note};
use wirepace_core::packet::frame::Encapsulation;
use wirepace_core::packet::probe::SERVER_PORT;
use wirepace_core::time::MILLISECOND;
use wirepace_core::trial::{LocalEnd, PortRange};
use wirepace_core::{Context, Failure, Result};
use wirepace_datapath::require_capabilities;
use wirepace_datapath::{Nic, Route};
use wirepace_sys::packet_socket;
use wirepace_sys::privileges::Capability;

use super::rendezvous::{Association, Call, Repeater};
use super::shared::Agent;
use super::side_channel::{ProbeSocket, SideChannel};
use super::waiting::{Waiting, out_of_turn};
use crate::control::CoordinatorLink;
use crate::control::message::{Approach, Interface, Leg, Side, Ticket};
use crate::source::Source;
use wirepace_datapath::now;

/// How long the side channel's first port gets, before it tries one that may take another of several parallel paths.
const FIRST_PORT_TIME_NS: i64 = 500 * MILLISECOND;
const DIRECT_ADDRESSES: [Ipv4Addr; 2] = [Ipv4Addr::new(198, 18, 0, 1), Ipv4Addr::new(198, 18, 0, 2)];
/// The dynamic ports (RFC 6335).
const DIRECT_PORTS: PortRange = PortRange { first: 49_152, last: u16::MAX };

/// The route of a leg between two ports with no addresses, which get made-up ones.
fn direct_route(port: &str, peer_mac: [u8; 6], is_near: bool, near_ports: &[u16]) -> Result<Route> {
    let near = (DIRECT_ADDRESSES[0], near_ports[0]).into();
    let far = (DIRECT_ADDRESSES[1], SERVER_PORT).into();
    let (local, peer) = if is_near { (near, far) } else { (far, near) };
    let mut route = Route::direct(Nic::named(port)?, local, peer, peer_mac);
    route.ports = near_ports.into();
    Ok(route)
}

fn describe(nic: &Nic) -> Interface {
    let (receiving, sending) = nic.queues();
    Interface {
        name: nic.link.name.clone(),
        mtu: nic.link.mtu,
        vlan: nic.vlan().is_some(),
        speed_bps: nic.speed_bps(),
        queues: Some(receiving.min(sending)),
    }
}

/// The ports of this host that one leg calls from, of which all but the first are only reserved. Port 0 is any.
pub struct LegPorts {
    pub ticket: Ticket,
    pub ports: Vec<u16>,
}

/// Calls until the coordinator says that the listener has heard every call.
fn call(
    source: &Source,
    legs: &[LegPorts],
    mut waiting: Waiting<'_>,
    is_side_channel: bool,
) -> Result<Vec<Association>> {
    let open = |leg: &LegPorts| Call::new(source, leg.ports[0], leg.ticket);
    let mut calls = legs.iter().map(open).collect::<Result<Vec<_>>>()?;
    let listener = source.peer.to_string();
    waiting.announce(|limit_ns| Note::WaitingForUdp { listener: listener.clone(), limit_ns });
    let unanswered = |calls: &[Call]| {
        Failure::of(match calls.iter().find(|call| !call.is_answered()).filter(|_| !is_side_channel) {
            Some(call) => Error::PortBlocked { listener: listener.clone(), local_port: call.local_port() },
            None => Error::UdpBlocked { listener: listener.clone(), port: source.peer.port() },
        })
    };
    let mut repeater = Repeater::default();
    let (mut port_chosen, mut port_time_ns) = (now(), FIRST_PORT_TIME_NS);
    while !waiting.step(|| unanswered(&calls))? {
        repeater.step(&mut calls);
        if let ([call], [leg]) = (&mut calls[..], legs)
            && is_side_channel
            && leg.ports[0] == 0
            && !call.is_answered()
            && now() - port_chosen > port_time_ns
        {
            *call = open(leg)?;
            port_chosen = now();
            port_time_ns = port_time_ns * 3 / 2;
        }
    }
    let failure = unanswered(&calls);
    calls.into_iter().map(|call| call.into_association().ok_or_else(|| failure.clone())).collect()
}

fn listen(agent: &Agent, link: &CoordinatorLink, legs: &[LegPorts]) -> Result<Vec<Association>> {
    let expected = legs.iter().map(|leg| agent.expect_call(leg.ticket)).collect::<Result<Vec<_>>>()?;
    let mut waiting = Waiting::outlasting_the_peer(link);
    let mut admit = |expected: &super::rendezvous::Expected| loop {
        if let Ok(association) = expected.admitted.try_recv() {
            return association;
        }
        waiting.step(|| Failure::of(Error::NoUdpFromCaller {}))?;
    };
    let check = |association: Association| agent.budget.check_peer(association.peer.ip()).map(|()| association);
    expected.iter().map(|expected| admit(expected).and_then(check)).collect()
}

/// How this end reaches the other, whichever sockets it is for.
struct Access {
    approach: Approach,
    /// `None` unless this end calls.
    source: Option<Source>,
    ports: Option<PortRange>,
    /// The ports that the user named.
    interfaces: Vec<String>,
}

impl Access {
    fn new(agent: &Agent, approach: Approach, local: &LocalEnd) -> Result<Self> {
        let interfaces = agent.datapath.options().interfaces.clone();
        let (source, ports) = match &approach {
            Approach::Call(listener) => {
                agent.budget.check_call(listener.ip())?;
                (Some(Source::choose(local, *listener)?), local.ports)
            }
            Approach::Listen => (None, None),
            Approach::Direct { port, .. } if !interfaces.contains(port) || agent.udp_listener.is_some() => {
                return Err(Failure::of(Error::NotForDirectUse { interface: port.clone() }));
            }
            Approach::Direct { .. } => (None, local.ports.or(Some(DIRECT_PORTS))),
        };
        Ok(Self { approach, source, ports, interfaces })
    }

    /// `waiting` is `None` for the side channel, which comes before any reset.
    fn routes(
        &self,
        agent: &Agent,
        link: &CoordinatorLink,
        legs: &[LegPorts],
        waiting: Option<Waiting<'_>>,
    ) -> Result<Vec<Route>> {
        let associations = match (&self.approach, &self.source) {
            (Approach::Direct { port, peer_mac, is_near }, _) => {
                return legs.iter().map(|leg| direct_route(port, *peer_mac, *is_near, &leg.ports)).collect();
            }
            (_, Some(source)) => {
                let is_side_channel = waiting.is_none();
                call(
                    source,
                    legs,
                    waiting.unwrap_or_else(|| Waiting::new(link, &self.interfaces, false)),
                    is_side_channel,
                )?
            }
            (_, None) => listen(agent, link, legs)?,
        };
        let route = |(Association { socket, local, peer, ingress }, leg): (Association, &LegPorts)| {
            let mut route = Route::of_socket(socket, local, peer, ingress)?;
            if let Some(source) = &self.source {
                for port in &leg.ports[1..] {
                    route.add_port(source.reserve(*port)?)?;
                }
            }
            Ok(route)
        };
        associations.into_iter().zip(legs).map(route).collect()
    }
}

pub struct PeerPath {
    access: Access,
    /// A trial's set-up may have reset a link.
    has_had_trial: Cell<bool>,
    pub side_channel: SideChannel,
    pub side: Side,
}

impl PeerPath {
    pub fn open(
        agent: &Agent,
        link: &CoordinatorLink,
        (approach, local): (Approach, &LocalEnd),
        ticket: Ticket,
    ) -> Result<Self> {
        let access = Access::new(agent, approach, local)?;
        let leg = LegPorts { ticket, ports: vec![access.ports.map_or(0, |range| range.last)] };
        let route = access.routes(agent, link, &[leg], None)?.pop().ok_or_else(out_of_turn)?;
        if let (Some(_), None, [named]) = (&access.source, &local.interface, &access.interfaces[..])
            && !agent.datapath.is_named(&route.egress)
        {
            let (peer, interface) = (route.peer.ip().to_string(), route.egress.link.name);
            let failure = Failure::of(Error::RouteLeavesElsewhere { peer, interface, named: named.clone() });
            return Err(
                failure.hint(format!("give --data-address an address of the server that is reached by {named}"))
            );
        }
        // The survey of the path's MTU sends full-size probes to the stack.
        agent.datapath.make_jumbo_frames_safe(&route.ingress)?;
        let side = Side {
            ipv6: route.peer.is_ipv6(),
            egress: describe(&route.egress),
            ingress: describe(&route.ingress),
            cpus: agent.datapath.cpus_for(&route.egress)?.len() as u32,
        };
        let probes = match route.socket {
            Some(socket) => ProbeSocket { socket, to: None, padding: 0 },
            None => {
                require_capabilities("--loop", &[Capability::NetRaw])?;
                let port = route.egress.link.index;
                let socket = packet_socket::open(port).cannot("open a packet socket")?;
                ProbeSocket {
                    socket,
                    to: Some(packet_socket::address(port, route.next_hop_mac()?)),
                    padding: Encapsulation::default().ip_overhead() as usize,
                }
            }
        };
        let token = u32::from_be_bytes([ticket[0], ticket[1], ticket[2], ticket[3]]);
        Ok(Self { access, has_had_trial: Cell::new(false), side_channel: SideChannel::start(probes, token)?, side })
    }

    /// How to call, if this end is the caller.
    pub fn source(&self) -> Option<&Source> {
        self.access.source.as_ref()
    }

    pub fn is_near(&self) -> bool {
        matches!(self.access.approach, Approach::Call(_) | Approach::Direct { is_near: true, .. })
    }

    fn waiting<'a>(&self, link: &'a CoordinatorLink) -> Waiting<'a> {
        Waiting::new(link, &self.access.interfaces, self.has_had_trial.get() && link.expects_resets())
    }

    /// This many of the ports for flows, in order. Port 0 is any.
    pub fn take_ports(&self, count: usize) -> Result<Vec<u16>> {
        let Some(range) = self.access.ports else { return Ok(vec![0; count]) };
        if range.for_flows().len() < count {
            return Err(Failure::of(Error::TooFewPorts { ports: range.to_string(), needed_ports: count as u32 + 1 }));
        }
        Ok(range.for_flows().take(count).collect())
    }

    pub fn find_routes(&self, agent: &Agent, link: &CoordinatorLink, legs: &[Leg]) -> Result<Vec<Route>> {
        let count = |leg: &Leg| leg.spec.ports_in_turn().unwrap_or(1) as usize;
        let mut free = self.take_ports(legs.iter().map(count).sum())?.into_iter();
        let with_ports = |leg: &Leg| {
            let mut ports: Vec<_> = free.by_ref().take(count(leg)).collect();
            ports[0] = leg.spec.settings.local_port.unwrap_or(ports[0]);
            LegPorts { ticket: leg.ticket, ports }
        };
        let routes =
            self.access.routes(agent, link, &legs.iter().map(with_ports).collect::<Vec<_>>(), Some(self.waiting(link)));
        self.has_had_trial.set(true);
        routes
    }

    /// Waits until the clocks have been compared this often.
    pub fn await_exchanges(&self, link: &CoordinatorLink, exchanges: usize) -> Result<()> {
        let port = &self.side.egress.name;
        let mut waiting = self.waiting(link);
        waiting.announce(|limit_ns| Note::WaitingForProbes { interface: port.clone(), limit_ns });
        while self.side_channel.fit().exchanges() < exchanges {
            waiting.step(|| Failure::of(Error::ProbesUnanswered { interface: port.clone() }))?;
        }
        Ok(())
    }
}
