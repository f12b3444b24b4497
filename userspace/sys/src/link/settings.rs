//! What is set on an interface beside its addresses. The kernel drops it when the interface changes its namespace.

use std::io;
use std::net::IpAddr;

use ipnet::IpNet;
use netlink_packet_core::NLM_F_DUMP;
use netlink_packet_route::neighbour::{NeighbourAddress, NeighbourAttribute, NeighbourFlags};
use netlink_packet_route::neighbour::{NeighbourMessage, NeighbourState};
use netlink_packet_route::route::{RouteAddress, RouteAttribute, RouteFlags, RouteMessage, RouteProtocol};
use netlink_packet_route::tc::{TcAttribute, TcHandle, TcMessage};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage as Message};

use super::Link;
use crate::netlink::request;

fn family(is_ipv6: bool) -> AddressFamily {
    if is_ipv6 { AddressFamily::Inet6 } else { AddressFamily::Inet }
}

fn ip(address: &RouteAddress) -> Option<IpAddr> {
    match address {
        RouteAddress::Inet(address) => Some((*address).into()),
        RouteAddress::Inet6(address) => Some((*address).into()),
        _ => None,
    }
}

pub struct AddedRoute(RouteMessage);

impl AddedRoute {
    /// `None` for a default route.
    pub fn destination(&self) -> Option<IpNet> {
        let address = |it: &RouteAttribute| if let RouteAttribute::Destination(to) = it { ip(to) } else { None };
        IpNet::new(self.0.attributes.iter().find_map(address)?, self.0.header.destination_prefix_length).ok()
    }

    fn covers(&self, address: IpAddr) -> bool {
        let is_of_its_family = self.0.header.address_family == family(address.is_ipv6());
        is_of_its_family && self.destination().is_none_or(|network| network.contains(&address))
    }

    fn gateway(&self) -> Option<IpAddr> {
        self.0.attributes.iter().find_map(|it| if let RouteAttribute::Gateway(via) = it { ip(via) } else { None })
    }

    /// Whether it has one next hop of its own, and no end to its life.
    pub fn can_be_restored(&self) -> bool {
        self.0.attributes.iter().all(|attribute| match attribute {
            RouteAttribute::CacheInfo(info) => info.expires == 0,
            RouteAttribute::Destination(_)
            | RouteAttribute::Gateway(_)
            | RouteAttribute::Metrics(_)
            | RouteAttribute::Oif(_)
            | RouteAttribute::Preference(_)
            | RouteAttribute::Priority(_)
            | RouteAttribute::Table(_) => true,
            _ => false,
        })
    }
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

    /// The routes by this interface, in any table, that the kernel would not make again by itself.
    pub fn added_routes(&self, is_ipv6: bool) -> io::Result<Vec<AddedRoute>> {
        let is_ours = |attribute: &RouteAttribute| match attribute {
            RouteAttribute::Oif(index) => *index == self.index,
            RouteAttribute::MultiPath(hops) => hops.iter().any(|hop| hop.interface_index == self.index),
            _ => false,
        };
        let added = |message| {
            let Message::NewRoute(route) = message else { return None };
            let is_added = ![RouteProtocol::Kernel, RouteProtocol::Ra].contains(&route.header.protocol);
            (is_added && route.attributes.iter().any(is_ours)).then_some(AddedRoute(route))
        };
        let mut query = RouteMessage::default();
        query.header.address_family = family(is_ipv6);
        Ok(request(Message::GetRoute(query), NLM_F_DUMP)?.into_iter().filter_map(added).collect())
    }

    /// The requests that make its routes again, those with a gateway last.
    pub(crate) fn route_requests(&self) -> io::Result<Vec<Message>> {
        let mut routes = self.added_routes(false)?;
        routes.extend(self.added_routes(true)?);
        routes.retain(AddedRoute::can_be_restored);
        routes.sort_by_key(|route| route.gateway().is_some());
        let is_on_link = |gateway: IpAddr| {
            let covers = |route: &AddedRoute| route.gateway().is_none() && route.covers(gateway);
            matches!(gateway, IpAddr::V6(gateway) if gateway.is_unicast_link_local()) || routes.iter().any(covers)
        };
        let request = |route: &AddedRoute| {
            let mut message = route.0.clone();
            message.attributes.retain(|attribute| !matches!(attribute, RouteAttribute::CacheInfo(_)));
            message.header.flags &= RouteFlags::Onlink;
            // An IPv6 route outlives the address that put its gateway on the link, but can't be added without one.
            if route.gateway().is_some_and(|gateway| !is_on_link(gateway)) {
                message.header.flags |= RouteFlags::Onlink;
            }
            Message::NewRoute(message)
        };
        Ok(routes.iter().map(request).collect())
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
