//! A session's path to the other agent, and each leg's route along it.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddr};

use wirepace_core::findings::{Error, ErrorCode, Note};
use wirepace_core::packet::frame::Encapsulation;
use wirepace_core::packet::probe::SERVER_PORT;
use wirepace_core::spread::QueueMap;
use wirepace_core::trial::{LocalEnd, MOST_SUBFLOWS, PortRange};
use wirepace_core::{Context, Failure, Result};
use wirepace_datapath::require_capabilities;
use wirepace_datapath::{NatTraversal, Nic, Route};
use wirepace_sys::packet_socket;
use wirepace_sys::privileges::Capability;

use super::calling::Caller;
use super::rendezvous::{Association, Expected, name_of};
use super::shared::Agent;
use super::side_channel::{Handshaking, ProbeSocket, SideChannel};
use super::subflow_ports::SubflowPorts;
use super::waiting::{Waiting, out_of_turn};
use crate::control::CoordinatorLink;
use crate::control::message::{Approach, Interface, Leg, Side, Ticket};
use crate::source::{ServerAddress, Source};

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
struct LegPorts {
    ticket: Ticket,
    ports: Vec<u16>,
    /// The first port is not the user's choice.
    is_free: bool,
}

/// How this end reaches the other, whichever sockets it is for.
struct Access {
    approach: Approach,
    /// `None` unless this end calls.
    caller: Option<Caller>,
    /// If this end listens: the callers of the latest routes, who may move to new ports.
    expected: RefCell<HashMap<Ticket, Expected>>,
    ports: Option<PortRange>,
    /// The ports that the user named.
    interfaces: Vec<String>,
}

fn route_of(Association { socket, local, peer, ingress }: Association, nat_traversal: NatTraversal) -> Result<Route> {
    let mut route = Route::of_socket(socket, local, peer, ingress)?;
    route.nat_traversal = Some(nat_traversal);
    Ok(route)
}

impl Access {
    fn new(agent: &Agent, approach: Approach, local: &LocalEnd) -> Result<Self> {
        let interfaces = agent.datapath.options().interfaces.clone();
        let (caller, ports) = match &approach {
            &Approach::Call(ServerAddress { udp, tcp_port, nonce }) => {
                agent.budget.check_call(udp.ip())?;
                (Some(Caller { source: Source::choose(local, udp)?, tcp_port, nonce }), local.ports)
            }
            Approach::Listen => (None, None),
            Approach::Direct { port, .. } if !interfaces.contains(port) || agent.udp_listener.is_some() => {
                return Err(Failure::of(Error::NotForDirectUse { interface: port.clone() }));
            }
            Approach::Direct { .. } => (None, local.ports.or(Some(DIRECT_PORTS))),
        };
        Ok(Self { approach, caller, expected: RefCell::default(), ports, interfaces })
    }

    /// Without a `side_channel`, the one leg is that channel's.
    fn routes(
        &self,
        (agent, link): (&Agent, &CoordinatorLink),
        legs: &[LegPorts],
        waiting: Waiting<'_>,
        side_channel: Option<&SideChannel>,
    ) -> Result<Vec<Route>> {
        if let Approach::Direct { port, peer_mac, is_near } = &self.approach {
            return legs.iter().map(|leg| direct_route(port, *peer_mac, *is_near, &leg.ports)).collect();
        }
        let Some(caller) = &self.caller else { return self.listen(agent, link, legs) };
        let first_ports: Vec<_> = legs.iter().map(|leg| (leg.ticket, leg.ports[0])).collect();
        let route = |(association, leg): (Association, &LegPorts)| {
            let mut route = route_of(association, NatTraversal::Caller(caller.credentials(leg.ticket)))?;
            for port in &leg.ports[1..] {
                route.add_port(caller.source.reserve(*port)?)?;
            }
            Ok(route)
        };
        let are_ports_free = legs.iter().all(|leg| leg.is_free);
        caller.call(&first_ports, are_ports_free, waiting, side_channel)?.into_iter().zip(legs).map(route).collect()
    }

    fn listen(&self, agent: &Agent, link: &CoordinatorLink, legs: &[LegPorts]) -> Result<Vec<Route>> {
        self.expected.borrow_mut().clear();
        let expected = legs.iter().map(|leg| agent.expect_call(leg.ticket)).collect::<Result<Vec<_>>>()?;
        let mut waiting = Waiting::outlasting_the_peer(link);
        let mut routes = Vec::new();
        for caller in &expected {
            let association = loop {
                if let Ok(association) = caller.admitted.try_recv() {
                    break association?;
                }
                waiting.step(|| Failure::of(Error::NoUdpFromCaller {}))?;
            };
            agent.budget.check_peer(association.peer.ip())?;
            routes.push(route_of(association, NatTraversal::Listener(caller.flow_directory()))?);
        }
        self.expected.replace(legs.iter().map(|leg| leg.ticket).zip(expected).collect());
        Ok(routes)
    }

    fn is_near(&self) -> bool {
        matches!(self.approach, Approach::Call(_) | Approach::Direct { is_near: true, .. })
    }

    fn handshaking(&self, ticket: Ticket) -> Option<Handshaking> {
        match &self.caller {
            Some(caller) => Some(Handshaking::Caller(caller.credentials(ticket))),
            None => self.expected.borrow_mut().remove(&ticket).map(Handshaking::Listener),
        }
    }
}

pub struct PeerPath {
    access: Access,
    /// A trial's set-up may have reset a link.
    has_had_trial: Cell<bool>,
    /// `None` if the user has chosen the ports, or if they are the other end's to choose.
    subflow_ports: RefCell<Option<SubflowPorts>>,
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
        let leg = LegPorts {
            ticket,
            ports: vec![access.ports.map_or(0, |range| range.last)],
            is_free: access.ports.is_none(),
        };
        let waiting = Waiting::new(link, &access.interfaces, false);
        let route = access.routes((agent, link), &[leg], waiting, None)?.pop().ok_or_else(out_of_turn)?;
        if let (Some(_), None, [named]) = (&access.caller, &local.interface, &access.interfaces[..])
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
        let is_near = access.is_near();
        let side = Side {
            ipv6: route.peer.is_ipv6(),
            egress: describe(&route.egress),
            ingress: describe(&route.ingress),
            cpus: agent.datapath.cpus_for_many(&route.egress, MOST_SUBFLOWS as usize)?.len() as u32,
            queue_map: route.ingress.queue_map(
                [route.peer, route.local],
                is_near,
                agent.datapath.is_named(&route.ingress),
            ),
        };
        let probes = match route.socket {
            Some(socket) => ProbeSocket { socket, to: None, padding: 0, handshaking: access.handshaking(ticket) },
            None => {
                require_capabilities("--loop", &[Capability::NetRaw])?;
                let port = route.egress.link.index;
                let socket = packet_socket::open(port).cannot("open a packet socket")?;
                ProbeSocket {
                    socket,
                    to: Some(packet_socket::address(port, route.next_hop_mac()?)),
                    padding: Encapsulation::default().ip_overhead() as usize,
                    handshaking: None,
                }
            }
        };
        let [a, b, c, d, ..] = name_of(&ticket);
        let token = u32::from_be_bytes([a, b, c, d]);
        let chooses_ports = local.ports.is_none() && !matches!(access.approach, Approach::Listen);
        let subflow_ports = RefCell::new(chooses_ports.then(SubflowPorts::default));
        let side_channel = SideChannel::start(probes, token)?;
        Ok(Self { access, has_had_trial: Cell::new(false), subflow_ports, side_channel, side })
    }

    /// Takes the receivers' maps, forward and in reverse.
    pub fn set_queue_maps(&self, maps: [Option<QueueMap>; 2]) {
        if let Some(ports) = &mut *self.subflow_ports.borrow_mut() {
            ports.maps = maps;
        }
    }

    /// How to call, if this end is the caller.
    pub fn caller(&self) -> Option<&Caller> {
        self.access.caller.as_ref()
    }

    /// A new address that a leg's caller has proved since the last call.
    pub fn take_new_address(&self, leg: &Leg) -> Option<SocketAddr> {
        self.access.expected.borrow().get(&leg.ticket)?.take_new_address()
    }

    pub fn is_near(&self) -> bool {
        self.access.is_near()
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

    fn ports_of(&self, legs: &[Leg]) -> Result<Vec<LegPorts>> {
        let count = |leg: &Leg| leg.spec.ports_in_turn().unwrap_or(1) as usize;
        let mut free = self.take_ports(legs.iter().map(count).sum())?.into_iter();
        let chosen = match &mut *self.subflow_ports.borrow_mut() {
            Some(ports) => ports.choose(legs, self.caller().map(|caller| &caller.source))?,
            None => vec![None; legs.len()],
        };
        let with_ports = |(leg, chosen): (&Leg, Option<u16>)| {
            let mut ports: Vec<_> = free.by_ref().take(count(leg)).collect();
            let is_free = ports[0] == 0 && leg.spec.settings.local_port.is_none();
            ports[0] = leg.spec.settings.local_port.or(chosen).unwrap_or(ports[0]);
            LegPorts { ticket: leg.ticket, ports, is_free }
        };
        Ok(legs.iter().zip(chosen).map(with_ports).collect())
    }

    pub fn find_routes(&self, agent: &Agent, link: &CoordinatorLink, legs: &[Leg]) -> Result<Vec<Route>> {
        let find =
            || self.access.routes((agent, link), &self.ports_of(legs)?, self.waiting(link), Some(&self.side_channel));
        let mut routes = find();
        if routes.as_ref().is_err_and(|why| why.is(ErrorCode::AddressInUse))
            && legs.iter().any(|leg| leg.spec.subflows() > 1)
        {
            self.subflow_ports.borrow_mut().iter_mut().for_each(SubflowPorts::forget);
            routes = find();
        }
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
