//! Where the kernel would send a packet. AF_XDP does no routing or ARP of its own.

use std::collections::BTreeSet;
use std::io;
use std::net::{IpAddr, SocketAddr};

use netlink_packet_core::{NLM_F_CREATE, NLM_F_DUMP};
use netlink_packet_route::neighbour::NeighbourState;
use netlink_packet_route::neighbour::{NeighbourAddress, NeighbourAttribute, NeighbourMessage};
use netlink_packet_route::route::{RouteAddress, RouteAttribute, RouteMessage, RouteVia};
use netlink_packet_route::route::{RouteFlags, RouteHeader, RouteProtocol, RouteType};
use netlink_packet_route::rule::{RuleAttribute, RuleMessage};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage as Message};
use netlink_sys::protocols::NETLINK_ROUTE;
use socket2::Socket;

use crate::netlink::request;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    pub interface: u32,
    pub next_hop: IpAddr,
}

pub(crate) fn family(address: IpAddr) -> AddressFamily {
    if address.is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 }
}

/// The route of a UDP flow.
pub fn lookup(from: SocketAddr, to: SocketAddr) -> io::Result<Route> {
    find(query(from, to), to)
}

/// The route of a connected socket's packets, which rules may choose by their DSCP and by the mark that a firewall gives
/// them, and its device may too. The mark 0 is none.
pub fn of_socket(socket: &Socket, from: SocketAddr, to: SocketAddr, mark: u32) -> io::Result<Route> {
    const DSCP_BITS: u32 = 0xfc;
    let mut message = query(from, to);
    let traffic_class = if to.is_ipv4() { socket.tos_v4()? } else { socket.tclass_v6()? };
    message.header.tos = (traffic_class & DSCP_BITS) as u8;
    message.attributes.extend(socket.device_index_v4()?.map(|index| RouteAttribute::Oif(index.get())));
    message.attributes.push(RouteAttribute::Mark(mark));
    find(message, to)
}

/// Whether any route to `to` leaves by the interface, however many others are preferred.
pub fn leaves_by(interface: u32, from: SocketAddr, to: SocketAddr) -> bool {
    let mut message = query(from, to);
    // Without this flag, IPv4 takes an address that has no route to be on the link.
    message.header.flags = RouteFlags::FibMatch;
    message.attributes.push(RouteAttribute::Oif(interface));
    find(message, to).is_ok_and(|route| [0, interface].contains(&route.interface))
}

/// Each route that a firewall could give the socket's packets by marking them, with such a mark. The first is that of
/// packets with no mark.
pub fn by_marks(socket: &Socket, from: SocketAddr, to: SocketAddr) -> io::Result<Vec<(u32, Route)>> {
    let mut routes = vec![(0, of_socket(socket, from, to, 0)?)];
    for mark in marks_in_rules(to.ip())? {
        // A mark that has no route gets its packets dropped, and takes them nowhere else.
        let Ok(route) = of_socket(socket, from, to, mark) else { continue };
        if routes.iter().all(|(_, known)| *known != route) {
            routes.push((mark, route));
        }
    }
    Ok(routes)
}

fn marks_in_rules(to: IpAddr) -> io::Result<BTreeSet<u32>> {
    let mut message = RuleMessage::default();
    message.header.family = family(to);
    let mut marks = BTreeSet::new();
    for answer in request(Message::GetRule(message), NLM_F_DUMP)? {
        let Message::NewRule(rule) = answer else { continue };
        for attribute in rule.attributes {
            // A rule for the mark 0 has only its mask, and the mask is then a mark that it treats differently.
            if let RuleAttribute::FwMark(mark) | RuleAttribute::FwMask(mark) = attribute {
                marks.insert(mark);
            }
        }
    }
    Ok(marks)
}

fn query(from: SocketAddr, to: SocketAddr) -> RouteMessage {
    let mut message = RouteMessage::default();
    let host_prefix = if to.is_ipv4() { 32 } else { 128 };
    message.header.address_family = family(to.ip());
    (message.header.destination_prefix_length, message.header.source_prefix_length) = (host_prefix, host_prefix);
    message.attributes = vec![
        RouteAttribute::Destination(to.ip().into()),
        RouteAttribute::Source(from.ip().into()),
        RouteAttribute::IpProto(libc::IPPROTO_UDP as u8),
        RouteAttribute::Sport(from.port()),
        RouteAttribute::Dport(to.port()),
    ];
    let scope = if let SocketAddr::V6(to) = to { Some(to.scope_id()).filter(|id| *id != 0) } else { None };
    message.attributes.extend(scope.map(RouteAttribute::Oif));
    message
}

fn find(message: RouteMessage, to: SocketAddr) -> io::Result<Route> {
    let mut route = Route { interface: 0, next_hop: to.ip() };
    for answer in request(Message::GetRoute(message), 0)? {
        let Message::NewRoute(answer) = answer else { continue };
        for attribute in answer.attributes {
            match attribute {
                RouteAttribute::Oif(index) => route.interface = index,
                RouteAttribute::Gateway(RouteAddress::Inet(hop)) | RouteAttribute::Via(RouteVia::Inet(hop)) => {
                    route.next_hop = hop.into();
                }
                RouteAttribute::Gateway(RouteAddress::Inet6(hop)) | RouteAttribute::Via(RouteVia::Inet6(hop)) => {
                    route.next_hop = hop.into();
                }
                _ => {}
            }
        }
    }
    Ok(route)
}

/// Adds a default route to the main table.
pub fn add_default(route: Route) -> io::Result<()> {
    let mut message = RouteMessage::default();
    message.header.address_family = family(route.next_hop);
    message.header.table = RouteHeader::RT_TABLE_MAIN;
    message.header.protocol = RouteProtocol::Static;
    message.header.kind = RouteType::Unicast;
    message.attributes = vec![RouteAttribute::Gateway(route.next_hop.into()), RouteAttribute::Oif(route.interface)];
    request(Message::NewRoute(message), NLM_F_CREATE).map(drop)
}

/// The next hop's Ethernet address, which the kernel knows once it has sent something that way.
pub fn next_hop_mac(route: Route) -> io::Result<[u8; 6]> {
    neighbour(route).map(|neighbour| neighbour.mac)
}

#[derive(Clone, Copy, Debug)]
pub struct Neighbour {
    pub mac: [u8; 6],
    /// The kernel will check the address when it next sends that way, and not before.
    pub is_stale: bool,
}

pub fn neighbour(route: Route) -> io::Result<Neighbour> {
    let mut message = NeighbourMessage::default();
    (message.header.family, message.header.ifindex) = (family(route.next_hop), route.interface);
    message.attributes.push(NeighbourAttribute::Destination(match route.next_hop {
        IpAddr::V4(address) => NeighbourAddress::Inet(address),
        IpAddr::V6(address) => NeighbourAddress::Inet6(address),
    }));
    let mac = |answer| {
        let Message::NewNeighbour(NeighbourMessage { header, attributes, .. }) = answer else { return None };
        let is_stale = header.state == NeighbourState::Stale;
        attributes.into_iter().find_map(|attribute| match attribute {
            NeighbourAttribute::LinkLayerAddress(mac) => Some(Neighbour { mac: mac.try_into().ok()?, is_stale }),
            _ => None,
        })
    };
    let found = request(Message::GetNeighbour(message), 0)?.into_iter().find_map(mac);
    found.ok_or_else(|| io::Error::new(io::ErrorKind::NotFound, "the neighbour has not answered"))
}

/// Hears of changes to the routes, rules and neighbours of the namespace that it was opened in.
pub struct Changes(netlink_sys::Socket);

impl Changes {
    pub fn watch() -> io::Result<Self> {
        let mut socket = netlink_sys::Socket::new(NETLINK_ROUTE)?;
        socket.bind_auto()?;
        let routes = [libc::RTNLGRP_IPV4_ROUTE, libc::RTNLGRP_IPV6_ROUTE];
        for group in [libc::RTNLGRP_NEIGH, libc::RTNLGRP_IPV4_RULE, libc::RTNLGRP_IPV6_RULE].into_iter().chain(routes) {
            socket.add_membership(group)?;
        }
        Ok(Self(socket))
    }

    /// Whether there has been one since the last call. An overflow of the socket counts as one.
    pub fn any(&self) -> bool {
        let has_news = |_: &u32| {
            let read = self.0.recv(&mut &mut [0; 16][..], libc::MSG_DONTWAIT);
            !read.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
        };
        (0..1024).take_while(has_news).count() > 0
    }
}
