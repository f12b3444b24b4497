//! Opens sockets from the address, interface and ports that the user chose.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::num::NonZeroU32;
use std::thread;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use socket2::{Domain, Socket, Type};
use wirepace_core::findings::Error;
use wirepace_core::trial::{Family, LocalEnd, ZonedAddress, needs_zone, zone_wanted};
use wirepace_core::{Context, Failure, Result};
use wirepace_datapath::Nic;
use wirepace_datapath::link_named;
use wirepace_sys::{route, udp};

/// The last trial's worker may hold a port for a moment longer.
const BIND_TRIES: u32 = 50;
const BIND_PAUSE: Duration = Duration::from_millis(10);

/// Where a caller's test traffic goes.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ServerAddress {
    pub udp: SocketAddr,
    /// At the same address. A device before the server may forward TCP and UDP from different ports.
    pub tcp_port: u16,
    /// For the caller's hellos.
    pub nonce: [u8; 16],
}

impl ServerAddress {
    /// For an agent of this process.
    pub fn of(address: SocketAddr) -> Result<Self> {
        Ok(Self { udp: address, tcp_port: address.port(), nonce: wirepace_datapath::random()? })
    }
}

/// How this host reaches one peer.
#[derive(Clone, Copy, Debug)]
pub struct Source {
    /// With no port.
    local: SocketAddr,
    /// `None` if the routes' own choice is right.
    device: Option<NonZeroU32>,
    pub peer: SocketAddr,
}

/// A zone is an interface's name or its index.
fn index_of(zone: &str) -> Result<u32> {
    link_named(zone).map(|link| link.index).or_else(|why| zone.parse().map_err(|_| why))
}

/// The address with its zone as an index.
pub fn socket_address(zoned: &ZonedAddress, port: u16) -> Result<SocketAddr> {
    Ok(in_zone(SocketAddr::new(zoned.address, port), zoned.zone.as_deref().map(index_of).transpose()?))
}

fn in_zone(mut address: SocketAddr, index: Option<u32>) -> SocketAddr {
    if let (true, SocketAddr::V6(address), Some(index)) = (needs_zone(address.ip()), &mut address, index) {
        address.set_scope_id(index);
    }
    address
}

fn lacks_zone(address: SocketAddr) -> bool {
    matches!(address, SocketAddr::V6(v6) if v6.scope_id() == 0) && needs_zone(address.ip())
}

impl Source {
    /// As the kernel chooses.
    pub fn any(peer: SocketAddr) -> Self {
        let any: IpAddr = if peer.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
        Self { local: (any, 0).into(), device: None, peer }
    }

    pub fn choose(end: &LocalEnd, peer: SocketAddr) -> Result<Self> {
        let index = end.interface.as_deref().map(index_of).transpose()?;
        let mut source = Self::any(in_zone(peer, index));
        if lacks_zone(source.peer) {
            return Err(Failure::input(zone_wanted(peer.ip())));
        }
        if let Some(address) = end.address {
            if address.is_ipv4() != peer.is_ipv4() {
                let family = Family::of(address).title().into();
                return Err(Failure::of(Error::NoAddressInFamily { host: peer.ip().to_string(), family }));
            }
            source.local = in_zone((address, 0).into(), index);
            let not_ours = |_| Failure::of(Error::NotOwnAddress { address: address.to_string() });
            UdpSocket::bind(source.local).map_err(not_ours)?;
        }
        if let Some(index) = index {
            source.device = source.device_for(index)?;
        }
        Ok(source)
    }

    /// The same way, to another of the peer's ports.
    pub fn to_port(mut self, port: u16) -> Self {
        self.peer.set_port(port);
        self
    }

    /// A socket that is bound to a device hears nothing that comes by another, so it is bound only if it must be.
    fn device_for(&self, index: u32) -> Result<Option<NonZeroU32>> {
        if self.peer.ip().is_multicast() {
            return Ok(NonZeroU32::new(index));
        }
        let preferred =
            route::lookup(self.local, self.peer).ok().and_then(|route| Nic::with_index(route.interface).ok());
        if preferred.as_ref().is_some_and(|nic| [nic.link.index, nic.port.index].contains(&index)) {
            return Ok(None);
        }
        if route::leaves_by(index, self.local, self.peer) {
            return Ok(NonZeroU32::new(index));
        }
        let (peer, named) = (self.peer.ip().to_string(), Nic::with_index(index)?.link.name);
        let hint =
            format!("add a route to it by {named}, or give --data-address an address that is reached by {named}");
        let interface = preferred.map_or("no interface".into(), |nic| nic.link.name);
        Err(Failure::of(Error::RouteLeavesElsewhere { peer, interface, named }).hint(hint))
    }

    /// Binds by `open`. Port 0 is any.
    fn bind<T>(&self, port: u16, open: impl Fn(SocketAddr) -> io::Result<T>) -> Result<T> {
        let mut local = self.local;
        local.set_port(port);
        for _ in 0..BIND_TRIES {
            match open(local) {
                Err(error) if error.kind() == ErrorKind::AddrInUse && port > 0 => thread::sleep(BIND_PAUSE),
                opened => return opened.cannot(format!("open a UDP socket on {local}")),
            }
        }
        Err(Failure::of(Error::LocalPortInUse { port }))
    }

    /// A UDP socket that is connected to the peer.
    pub fn udp(&self, port: u16) -> Result<Socket> {
        let socket = self.bind(port, |local| udp::open(local, false))?;
        let connect = || {
            self.bind_device(&socket)?;
            socket.connect(&self.peer.into())
        };
        connect().cannot(format!("reach {}", self.peer)).map(|()| socket)
    }

    /// Keeps other programs off a port that only AF_XDP sends from.
    pub fn reserve(&self, port: u16) -> Result<UdpSocket> {
        self.bind(port, UdpSocket::bind)
    }

    /// A TCP socket that has yet to connect.
    pub fn tcp(&self) -> io::Result<Socket> {
        let socket = Socket::new(Domain::for_address(self.peer), Type::STREAM, None)?;
        self.bind_device(&socket)?;
        if !self.local.ip().is_unspecified() {
            socket.bind(&self.local.into())?;
        }
        Ok(socket)
    }

    fn bind_device(&self, socket: &Socket) -> io::Result<()> {
        self.device.map_or(Ok(()), |index| socket.bind_device_by_index_v4(Some(index)))
    }
}

/// Why a socket could not be bound. `action` is like "listen on", and `option` sets the port.
pub fn listen_failure(action: &str, local: SocketAddr, error: &io::Error, option: &str) -> Failure {
    let (action, address, kind, error) = (action.into(), local.to_string(), error.kind(), error.to_string());
    if kind == io::ErrorKind::AddrInUse {
        return Failure::of(Error::AddressInUse { action, address, error, option: option.into() });
    }
    Failure::of(Error::CannotListen { action, address, error }).hint(match kind {
        io::ErrorKind::AddrNotAvailable => "give --bind one of this host's addresses".into(),
        _ => format!("a port below 1024 needs root or cap_net_bind_service; or choose another {option}"),
    })
}
