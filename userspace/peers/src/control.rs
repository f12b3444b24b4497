//! The TCP connection over which iperf3 and TWAMP set a test up.

use std::io::{self, ErrorKind, Read, Write};
use std::net::SocketAddr;
use std::time::Duration;

use socket2::{Domain, Socket, Type};
use wirepace_core::findings::Error;
use wirepace_core::packet::frame::Encapsulation;
use wirepace_core::time::{MICROSECOND, Mono, SECOND};
use wirepace_core::trial::PathFacts;
use wirepace_core::{Context, Failure, Result};
use wirepace_datapath::{duration, now};
use wirepace_engine::coordinator::interrupted;
use wirepace_sys::link::Link;
use wirepace_sys::{ethtool, route, tcp};

use crate::peer::Destination;
use crate::timing::await_datagram;

/// For a connection, or for any one message.
pub const PATIENCE_NS: i64 = 10 * SECOND;
/// TCP's header is this much longer than UDP's, and its timestamps take as much again.
const EXTRA_HEADER_BYTES: u32 = 12;

pub struct Control {
    pub socket: Socket,
    pub local: SocketAddr,
    pub peer: SocketAddr,
}

/// A TCP socket that will connect from the address that the user chose.
pub fn tcp_socket(peer: SocketAddr, to: &Destination) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(peer), Type::STREAM, None)?;
    if let Some(address) = to.local_address {
        let mut local = peer;
        local.set_ip(address);
        local.set_port(0);
        socket.bind(&local.into())?;
    }
    Ok(socket)
}

/// What a failed read or write means to the user of a client.
pub fn broken(far_end: String, error: &io::Error) -> Failure {
    let why = match error.kind() {
        ErrorKind::Interrupted => return interrupted(),
        ErrorKind::UnexpectedEof => "it closed the connection".into(),
        ErrorKind::TimedOut => "it did not answer".into(),
        _ => error.to_string(),
    };
    Failure::of(Error::PeerBrokeOff { far_end, why })
}

impl Control {
    pub fn new(socket: Socket) -> io::Result<Self> {
        let canonical = |address: socket2::SockAddr| {
            let mut address = address.as_socket().ok_or(ErrorKind::AddrNotAvailable)?;
            if address.ip().to_canonical().is_ipv4() {
                address.set_ip(address.ip().to_canonical());
            }
            io::Result::Ok(address)
        };
        socket.set_write_timeout(Some(duration(PATIENCE_NS)))?;
        Ok(Self { local: canonical(socket.local_addr()?)?, peer: canonical(socket.peer_addr()?)?, socket })
    }

    pub fn dial(tool: &str, peer: SocketAddr, to: &Destination) -> Result<Self> {
        let connect = || {
            let socket = tcp_socket(peer, to)?;
            socket.set_tcp_nodelay(true)?;
            socket.connect_timeout(&peer.into(), duration(PATIENCE_NS))?;
            Self::new(socket)
        };
        connect().map_err(|error| match error.kind() {
            ErrorKind::ConnectionRefused => {
                Failure::of(Error::NoPeerListening { tool: tool.into(), address: peer.to_string() })
            }
            _ => broken(format!("the {tool} at {peer}"), &error),
        })
    }

    pub fn write(&self, bytes: &[u8]) -> io::Result<()> {
        (&self.socket).write_all(bytes)
    }

    /// Fills `buffer`, or fails with `TimedOut` at `deadline`, or with `Interrupted` when `should_stop` says so.
    pub fn read(&self, mut buffer: &mut [u8], deadline: Mono, should_stop: &dyn Fn() -> bool) -> io::Result<()> {
        self.socket.set_read_timeout(Some(Duration::from_millis(1)))?;
        while !buffer.is_empty() {
            await_datagram(&self.socket, deadline);
            match (&self.socket).read(buffer) {
                Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
                Ok(bytes) => buffer = &mut buffer[bytes..],
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                Err(error) => return Err(error),
            }
            if !buffer.is_empty() && should_stop() {
                return Err(ErrorKind::Interrupted.into());
            }
            if !buffer.is_empty() && now() >= deadline {
                return Err(ErrorKind::TimedOut.into());
            }
        }
        Ok(())
    }

    pub fn message<const N: usize>(&self, should_stop: &dyn Fn() -> bool) -> io::Result<[u8; N]> {
        let mut message = [0; N];
        self.read(&mut message, now() + PATIENCE_NS, should_stop).map(|()| message)
    }

    /// Whether a read would return at once, with bytes or with the connection's end.
    pub fn has_news(&self) -> bool {
        let peeked =
            self.socket.recv_with_flags(&mut [std::mem::MaybeUninit::uninit()], libc::MSG_PEEK | libc::MSG_DONTWAIT);
        !peeked.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }

    pub fn link(&self) -> Result<Link> {
        let find = || Link::by_index(route::lookup(self.local, self.peer)?.interface);
        find().cannot(format!("find the route to {}", self.peer.ip()))
    }

    /// With nothing to echo probes, the segment size is all that tells of the MTU beyond this host.
    pub fn path(&self) -> Result<PathFacts> {
        let (link, info) = (self.link()?, tcp::info(&self.socket).cannot("read TCP_INFO")?);
        let encapsulation = Encapsulation { ipv6: self.peer.is_ipv6(), vlan: link.vlan.is_some() };
        let by_link = encapsulation.largest_payload(link.mtu);
        let by_tcp = info.segment_bytes + EXTRA_HEADER_BYTES * (1 + u32::from(info.has_timestamps));
        let limited_by = if by_tcp < by_link {
            format!("TCP to {} has segments of {} bytes", self.peer.ip(), info.segment_bytes)
        } else {
            format!("the MTU of {} is {}", link.name, link.mtu)
        };
        let (line_bps, round_trip_ns) = (ethtool::speed_bps(&link.name), i64::from(info.min_rtt_us) * MICROSECOND);
        Ok(PathFacts { encapsulation, largest_payload: by_link.min(by_tcp), limited_by, line_bps, round_trip_ns })
    }
}
