//! The way between the two ends of a flow, as one end sees it.

use std::net::SocketAddr;

use socket2::Socket;
use wirepace_core::findings::Error;
use wirepace_core::packet::frame::{Addressing, Encapsulation};
use wirepace_core::{Context, Failure, Result};
use wirepace_sys::route;

use crate::nic::Nic;

pub struct Route {
    /// Connected to the peer. `None` between ports with no addresses.
    pub socket: Option<Socket>,
    pub local: SocketAddr,
    pub peer: SocketAddr,
    pub egress: Nic,
    pub ingress: Nic,
    /// Looked up at once, since attaching may reset the link and make the kernel forget it.
    next_hop_mac: Result<[u8; 6]>,
}

impl Route {
    /// As the kernel routes a socket that is connected from `local` to `peer`. The peer's packets come in by the
    /// interface with the index `ingress`.
    pub fn of_socket(socket: Socket, local: SocketAddr, peer: SocketAddr, ingress: u32) -> Result<Self> {
        let route = route::lookup(local, peer).cannot(format!("find the route to {}", peer.ip()))?;
        let egress = Nic::with_index(route.interface)?;
        // Packets to one of the host's own addresses claim to come by that address's interface.
        let ingress = if egress.is_loopback() { egress.clone() } else { Nic::with_index(ingress)? };
        let next_hop_mac =
            route::next_hop_mac(route).cannot(format!("find the Ethernet address of {}", route.next_hop));
        Ok(Self { socket: Some(socket), local, peer, egress, ingress, next_hop_mac })
    }

    /// Straight out of a port, to the peer's Ethernet address. The port needs no addresses, and only AF_XDP can use it.
    pub fn direct(port: Nic, local: SocketAddr, peer: SocketAddr, peer_mac: [u8; 6]) -> Self {
        Self { socket: None, local, peer, egress: port.clone(), ingress: port, next_hop_mac: Ok(peer_mac) }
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

    pub(super) fn addressing(&self, dscp: u8) -> Result<Addressing> {
        Ok(Addressing {
            source_mac: self.egress.link.mac.unwrap_or_default(),
            next_hop_mac: self.next_hop_mac()?,
            vlan: self.egress.vlan(),
            source: self.local,
            destination: self.peer,
            dscp,
        })
    }
}
