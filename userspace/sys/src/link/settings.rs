//! What is set on an interface beside its addresses. The kernel drops it when the interface changes its namespace.

use std::io;
use std::net::IpAddr;

use netlink_packet_core::NLM_F_DUMP;
use netlink_packet_route::neighbour::{NeighbourAddress, NeighbourAttribute, NeighbourFlags};
use netlink_packet_route::neighbour::{NeighbourMessage, NeighbourState};
use netlink_packet_route::route::{RouteAddress, RouteAttribute, RouteMessage, RouteProtocol};
use netlink_packet_route::tc::{TcAttribute, TcHandle, TcMessage};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage as Message};

use super::Link;
use crate::netlink::request;

fn family(is_ipv6: bool) -> AddressFamily {
    if is_ipv6 { AddressFamily::Inet6 } else { AddressFamily::Inet }
}

impl Link {
    /// The kind of a qdisc that someone added. The kernel's own have no handle.
    pub fn added_qdisc(&self) -> io::Result<Option<String>> {
        let kind = |message| match message {
            Message::NewQueueDiscipline(TcMessage { header, attributes, .. })
                if header.index as u32 == self.index && header.handle != TcHandle::UNSPEC =>
            {
                attributes.into_iter().find_map(|it| if let TcAttribute::Kind(kind) = it { Some(kind) } else { None })
            }
            _ => None,
        };
        Ok(request(Message::GetQueueDiscipline(TcMessage::default()), NLM_F_DUMP)?.into_iter().find_map(kind))
    }

    /// The destination of a route by this interface, in any table, that the kernel would not make again by itself.
    pub fn added_route(&self, is_ipv6: bool) -> io::Result<Option<String>> {
        let is_ours = |attribute: &RouteAttribute| match attribute {
            RouteAttribute::Oif(index) => *index == self.index,
            RouteAttribute::MultiPath(hops) => hops.iter().any(|hop| hop.interface_index == self.index),
            _ => false,
        };
        let address = |attribute: &RouteAttribute| match attribute {
            RouteAttribute::Destination(RouteAddress::Inet(address)) => Some(IpAddr::from(*address)),
            RouteAttribute::Destination(RouteAddress::Inet6(address)) => Some(IpAddr::from(*address)),
            _ => None,
        };
        let destination = |message| {
            let Message::NewRoute(RouteMessage { header, attributes, .. }) = message else { return None };
            let is_added = ![RouteProtocol::Kernel, RouteProtocol::Ra].contains(&header.protocol);
            let prefix =
                attributes.iter().find_map(address).map(|it| format!("{it}/{}", header.destination_prefix_length));
            (is_added && attributes.iter().any(is_ours)).then(|| prefix.unwrap_or_else(|| "default".into()))
        };
        let mut query = RouteMessage::default();
        query.header.address_family = family(is_ipv6);
        Ok(request(Message::GetRoute(query), NLM_F_DUMP)?.into_iter().find_map(destination))
    }

    /// The address of a permanent or a proxy neighbour entry.
    pub fn added_neighbour(&self, is_ipv6: bool) -> io::Result<Option<IpAddr>> {
        let address = |message| {
            let Message::NewNeighbour(NeighbourMessage { header, attributes, .. }) = message else { return None };
            let is_added = header.state == NeighbourState::Permanent || header.flags.contains(NeighbourFlags::Proxy);
            let address = attributes.into_iter().find_map(|attribute| match attribute {
                NeighbourAttribute::Destination(NeighbourAddress::Inet(address)) => Some(address.into()),
                NeighbourAttribute::Destination(NeighbourAddress::Inet6(address)) => Some(address.into()),
                _ => None,
            });
            address.filter(|_| is_added && header.ifindex == self.index)
        };
        let mut entries = Vec::new();
        for flags in [NeighbourFlags::empty(), NeighbourFlags::Proxy] {
            let mut query = NeighbourMessage::default();
            query.header.family = family(is_ipv6);
            query.header.flags = flags;
            entries.extend(request(Message::GetNeighbour(query), NLM_F_DUMP)?);
        }
        Ok(entries.into_iter().find_map(address))
    }
}
