//! The way between the two ends of a flow, as one end sees it.

use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use socket2::Socket;
use wirepace_core::findings::Error;
use wirepace_core::findings::Warning;
use wirepace_core::packet::frame::SENT_TTL;
use wirepace_core::packet::frame::{Addressing, Encapsulation, multicast_mac};
use wirepace_core::packet::probe::Probe;
use wirepace_core::time::{Mono, SECOND};
use wirepace_core::trial::{FlowSettings, FlowSpec};
use wirepace_core::{Context, Failure, Result};
use wirepace_sys::link::Link;
use wirepace_sys::route;
use wirepace_sys::udp::{self, icmp};

use super::keepalive::Greeter;
use crate::clock::now;
use crate::nic::Nic;
use crate::socket::FlowDirectory;
use crate::xdp::FlowFrames;

/// ARP and neighbour discovery ask again after a second.
const NEIGHBOUR_TRIES: u32 = 500;
const NEIGHBOUR_PAUSE: Duration = Duration::from_millis(5);
/// How long a port that has been down gets to have its routes back.
const ROUTE_RETURN_NS: i64 = 5 * SECOND;
/// A router may answer every packet of the load, so reading a socket must have an end.
const MOST_READ: usize = 64;

/// A router's word that a flow's packets don't fit its next link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TooBig {
    pub router: IpAddr,
    /// `None` if the router doesn't say.
    pub mtu: Option<u32>,
}

/// What a received flow needs to outlast a NAT that forgets its port, or gives it another.
pub enum NatTraversal {
    /// This end opened the way, so it must keep it open.
    Caller(Arc<dyn Greeter>),
    /// This end shares its port with a listening socket, which gets what comes from a new port.
    Listener(Arc<FlowDirectory>),
}

pub struct Route {
    /// Connected to the peer. `None` between ports with no addresses.
    pub socket: Option<Socket>,
    pub local: SocketAddr,
    pub peer: SocketAddr,
    pub egress: Nic,
    pub ingress: Nic,
    /// The source ports that a flow takes in turn, of which the first is `local`'s.
    pub ports: Vec<u16>,
    pub nat_traversal: Option<NatTraversal>,
    /// For a peer that is another tool: makes its header of each probe. The first two bytes must be zero, as must the
    /// flow's token.
    pub rewrite: Option<fn(&Probe) -> Probe>,
    /// They keep other programs off those ports.
    reservations: Vec<UdpSocket>,
    /// Looked up at once, since attaching may reset the link and make the kernel forget it.
    next_hop_mac: Result<[u8; 6]>,
    /// What the kernel last said. `None` without a socket.
    kernel_route: Option<route::Route>,
    /// A mark that gives the route which the firewall was seen to choose, or 0.
    firewall_mark: u32,
    /// When `egress` was last seen down while the kernel's route left by another interface.
    egress_down_at: Option<Mono>,
}

fn kernel_route(socket: &Socket, local: SocketAddr, peer: SocketAddr, mark: u32) -> Result<route::Route> {
    route::of_socket(socket, local, peer, mark).cannot(format!("find the route to {}", peer.ip()))
}

fn next_hop_mac(route: route::Route, peer: SocketAddr) -> Result<[u8; 6]> {
    match multicast_mac(peer.ip()) {
        Some(mac) => Ok(mac),
        None => route::next_hop_mac(route).cannot(format!("find the Ethernet address of {}", route.next_hop)),
    }
}

/// Has the kernel look for the next hop's Ethernet address, which AF_XDP's frames never do. The peer ignores it.
fn send_empty_datagram(socket: &Socket) {
    // What counts is whether the next hop answers.
    let _ = socket.send_with_flags(&[], libc::MSG_DONTWAIT);
}

impl Route {
    /// As the kernel routes a socket that is connected from `local` to `peer`. The peer's packets come in by the
    /// interface with the index `ingress`.
    pub fn of_socket(socket: Socket, local: SocketAddr, peer: SocketAddr, ingress: u32) -> Result<Self> {
        let route = kernel_route(&socket, local, peer, 0)?;
        let egress = Nic::with_index(route.interface)?;
        // Packets to one of the host's own addresses claim to come by that address's interface.
        let ingress = if egress.is_loopback() { egress.clone() } else { Nic::with_index(ingress)? };
        let next_hop_mac = next_hop_mac(route, peer);
        Ok(Self {
            socket: Some(socket),
            local,
            peer,
            egress,
            ingress,
            next_hop_mac,
            kernel_route: Some(route),
            firewall_mark: 0,
            egress_down_at: None,
            ports: vec![local.port()],
            nat_traversal: None,
            rewrite: None,
            reservations: Vec::new(),
        })
    }

    /// Straight out of a port, to the peer's Ethernet address. The port needs no addresses, and only AF_XDP can use it.
    pub fn direct(port: Nic, local: SocketAddr, peer: SocketAddr, peer_mac: [u8; 6]) -> Self {
        Self {
            socket: None,
            local,
            peer,
            egress: port.clone(),
            ingress: port,
            next_hop_mac: Ok(peer_mac),
            kernel_route: None,
            firewall_mark: 0,
            egress_down_at: None,
            ports: vec![local.port()],
            nat_traversal: None,
            rewrite: None,
            reservations: Vec::new(),
        }
    }

    /// Takes the socket's port as one more to send from.
    pub fn add_port(&mut self, reservation: UdpSocket) -> Result<()> {
        self.ports.push(reservation.local_addr().cannot("read a socket's address")?.port());
        self.reservations.push(reservation);
        Ok(())
    }

    /// Gives the socket a flow's DSCP and ECN, and takes the route that the kernel chooses for those.
    pub fn mark(&mut self, settings: &FlowSettings) -> Result<()> {
        let Some(socket) = &self.socket else { return Ok(()) };
        udp::set_traffic_class(socket, settings.traffic_class(), SENT_TTL).cannot("set the DSCP")?;
        self.take_firewall_mark(0)
    }

    /// Takes the route of packets that have this mark.
    pub(super) fn take_firewall_mark(&mut self, mark: u32) -> Result<()> {
        let Some(socket) = &self.socket else { return Ok(()) };
        self.firewall_mark = mark;
        let route = kernel_route(socket, self.local, self.peer, mark)?;
        if self.kernel_route.replace(route) == Some(route) {
            return Ok(());
        }
        self.egress = Nic::with_index(route.interface)?;
        send_empty_datagram(socket);
        for _ in (0..NEIGHBOUR_TRIES).take_while(|_| self.egress.link.mac.is_some() && route::neighbour(route).is_err())
        {
            thread::sleep(NEIGHBOUR_PAUSE);
        }
        self.next_hop_mac = next_hop_mac(route, self.peer);
        Ok(())
    }

    pub(super) fn move_peer(&mut self, peer: SocketAddr) -> Result<()> {
        self.socket.iter().try_for_each(|socket| socket.connect(&peer.into())).cannot(format!("reach {peer}"))?;
        self.peer = peer;
        Ok(())
    }

    /// The peer's keepalives would fill a sender's socket, and then show in the host's drop counters.
    pub(super) fn discard_input(&self) {
        let Some(socket) = &self.socket else { return };
        for _ in 0..MOST_READ {
            let read = socket.recv_with_flags(&mut [], libc::MSG_DONTWAIT);
            if read.is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
                break;
            }
        }
    }

    /// As [`route::by_marks`]. With more than one, no lookup can tell which way a socket's packets go.
    pub(super) fn by_marks(&self) -> Vec<(u32, route::Route)> {
        self.socket.as_ref().and_then(|socket| route::by_marks(socket, self.local, self.peer).ok()).unwrap_or_default()
    }

    /// Routers' messages come to the socket, even those about AF_XDP's frames.
    pub(super) fn keep_icmp(&self) -> Result<()> {
        self.socket.as_ref().map_or(Ok(()), icmp::keep).cannot("ask for ICMP's messages")
    }

    pub(super) fn take_too_big(&self, payload_bytes: u32) -> Option<TooBig> {
        let socket = self.socket.as_ref()?;
        let packet_bytes = payload_bytes + self.encapsulation(&self.egress).ip_overhead();
        let too_big = |message: icmp::Message| match message.kind {
            icmp::Kind::TooBig { mtu } if mtu < packet_bytes => {
                Some(TooBig { router: message.from, mtu: (mtu > 0).then_some(mtu) })
            }
            _ => None,
        };
        std::iter::from_fn(|| icmp::read(socket)).take(MOST_READ).filter_map(too_big).last()
    }

    /// Fails if the route that `follow` last saw has left a port that works. A port that is down loses its routes
    /// only until it is back.
    pub(super) fn check_egress(&mut self) -> Result<()> {
        let own = &self.egress.link;
        let Some(moved) = self.kernel_route.filter(|route| route.interface != own.index) else { return Ok(()) };
        if !Link::by_index(own.index).is_ok_and(|link| link.up && link.carrier) {
            self.egress_down_at = Some(now());
        }
        if self.egress_down_at.is_some_and(|down_at| now() - down_at < ROUTE_RETURN_NS) {
            return Ok(());
        }
        let moved_to = Nic::with_index(moved.interface)?.link.name;
        Err(Failure::of(Error::RouteLeftPort { interface: own.name.clone(), moved_to }))
    }

    /// Asks the kernel again, and says what has changed. While it has no route or neighbour, the last ones stand.
    pub(super) fn follow(&mut self, bypasses_kernel: bool) -> Option<Warning> {
        let socket = self.socket.as_ref().filter(|_| !self.peer.ip().is_multicast())?;
        let route = route::of_socket(socket, self.local, self.peer, self.firewall_mark).ok()?;
        let earlier = self.kernel_route.replace(route)?;
        if route.interface != self.egress.link.index {
            let moved_to = Nic::with_index(route.interface).ok().filter(|_| route.interface != earlier.interface)?;
            let (interface, moved_to) = (self.egress.link.name.clone(), moved_to.link.name);
            return Some(Warning::RouteMoved { interface, moved_to, is_followed: !bypasses_kernel });
        }
        let neighbour = route::neighbour(route).ok();
        if bypasses_kernel && neighbour.is_none_or(|neighbour| neighbour.is_stale) {
            send_empty_datagram(socket);
        }
        let mac = neighbour?.mac;
        let earlier_mac = std::mem::replace(&mut self.next_hop_mac, Ok(mac)).ok()?;
        (mac != earlier_mac).then(|| Warning::NextHopChanged {
            next_hop: route.next_hop.to_string(),
            mac: mac.map(|byte| format!("{byte:02x}")).join(":"),
        })
    }

    pub fn next_hop_mac(&self) -> Result<[u8; 6]> {
        self.next_hop_mac.clone()
    }

    /// The headers that the flow's packets have on `nic`, which is its egress or its ingress.
    pub fn encapsulation(&self, nic: &Nic) -> Encapsulation {
        Encapsulation { ipv6: self.peer.is_ipv6(), vlan: nic.vlan().is_some() }
    }

    /// Another handle on the socket.
    pub(super) fn copy_socket(&self) -> Result<Socket> {
        let socket = self.socket.as_ref().ok_or_else(|| Failure::of(Error::PortsLackAddresses {}))?;
        socket.try_clone().cannot("copy a socket")
    }

    /// The flow's frames, as AF_XDP sends them along this route.
    pub(super) fn frames(&self, spec: &FlowSpec, token: u32) -> Result<FlowFrames> {
        let addressing = Addressing {
            source_mac: self.egress.link.mac.unwrap_or_default(),
            next_hop_mac: self.next_hop_mac()?,
            vlan: self.egress.vlan(),
            source: self.local,
            destination: self.peer,
            dscp: spec.settings.dscp,
        };
        let frames = FlowFrames::of_flow(spec, &addressing, &self.ports, token)?;
        Ok(frames.rewritten(self.rewrite, self.local.port()))
    }
}
