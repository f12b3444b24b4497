//! Runs a protocol's responder on its UDP port, for `serve`.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::thread;

use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::socket::{setsockopt, sockopt};
use nix::sys::time::TimeSpec;
use socket2::Socket;
use tracing::warn;
use wirepace_core::access::AllowList;
use wirepace_core::packet::probe::LARGEST_PAYLOAD;
use wirepace_core::time::{Mono, SECOND, Stamp};
use wirepace_core::{Context, Failure, Result};
use wirepace_datapath::WallClock;
use wirepace_engine::agent::Budget;
use wirepace_engine::listen_failure;
use wirepace_engine::now;
use wirepace_sys::{cpu, udp};

use crate::admission::Admission;
use crate::timing::arrival;

/// Room for any datagram, over IPv6 too.
pub const BUFFER_BYTES: usize = LARGEST_PAYLOAD + 20;
const BATCH: usize = 16;
pub(crate) const RECEIVE_BUFFER_BYTES: i32 = 32 << 20;
/// So that the sender can count the hops back.
const REPLY_TTL: u8 = 255;
pub(crate) const STAMP_PORT: u16 = 862;
/// A peer must not be able to fill the log.
const QUIET_NS: i64 = 10 * SECOND;

#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    pub bytes: &'a [u8],
    pub source: SocketAddr,
    /// Whether the reply may be larger than the request.
    pub trusted: bool,
    pub arrived: Mono,
    pub arrived_wall: Stamp,
    pub ttl: u8,
}

/// What a responder may ask of its host.
pub trait ResponderHost {
    fn wall(&self) -> Stamp;
    /// Datagrams that its sockets had no room for, modulo 2^32.
    fn drops(&self) -> Option<u32>;
    /// Tells the operator why a peer didn't get what it asked for.
    fn complain(&mut self, why: &'static str);
}

pub trait Respond: Send + 'static {
    const NAME: &str;
    /// Whether its peers run tests that end, to which the server's longest time applies.
    const HAS_TESTS: bool = true;

    /// Writes the reply, if there is one, into a buffer of `BUFFER_BYTES`, and returns its length.
    fn respond(&mut self, request: &Request<'_>, reply: &mut [u8], host: &mut impl ResponderHost) -> Option<usize>;

    /// Whether a request starts a new test, which then has the server's longest time to itself.
    fn begins_test(_request: &[u8]) -> bool {
        false
    }

    /// The peer went over a limit, so some of its packets will go uncounted.
    fn abandon(&mut self, _peer: SocketAddr) {}
}

/// Has its port, but doesn't answer until it is started.
pub struct Responder<R> {
    protocol: R,
    sockets: Vec<Socket>,
    allowed: AllowList,
}

fn open(local: SocketAddr) -> io::Result<Socket> {
    let socket = udp::open(local, false)?;
    udp::Inbox::prepare(&socket, false)?;
    // A reply must come from the address that was asked.
    match local {
        SocketAddr::V4(_) => setsockopt(&socket, sockopt::Ipv4PacketInfo, &true)?,
        SocketAddr::V6(_) => setsockopt(&socket, sockopt::Ipv6RecvPacketInfo, &true)?,
    }
    udp::enlarge_receive_buffer(&socket, RECEIVE_BUFFER_BYTES)?;
    udp::set_marks(&socket, 0, REPLY_TTL).map(|()| socket)
}

fn bind_failure(name: &str, local: SocketAddr, error: &io::Error) -> Failure {
    listen_failure(&format!("answer {name} on"), local, error, &format!("--{}-port", name.to_lowercase()))
}

/// Opens a socket at `address`, or with none, one for each IP version that the host has.
pub(crate) fn bind_each(
    name: &str,
    address: Option<SocketAddr>,
    port: u16,
    open: impl Fn(SocketAddr) -> io::Result<Socket>,
) -> Result<Vec<Socket>> {
    let everywhere = vec![(Ipv4Addr::UNSPECIFIED, port).into(), (Ipv6Addr::UNSPECIFIED, port).into()];
    let mut sockets = Vec::new();
    for mut local in address.map_or(everywhere, |address| vec![address]) {
        local.set_port(port);
        match open(local) {
            Ok(socket) => sockets.push(socket),
            Err(error) if address.is_none() && error.raw_os_error() == Some(libc::EAFNOSUPPORT) => {}
            Err(error) => return Err(bind_failure(name, local, &error)),
        }
    }
    Ok(sockets)
}

/// Older services on these ports answer anything, so one forged packet would start an endless exchange.
pub(crate) fn may_be_a_service(port: u16) -> bool {
    port < 1024 && port != STAMP_PORT
}

impl<R: Respond> Responder<R> {
    /// With no `address`, on all of both IP versions.
    pub fn bind(protocol: R, address: Option<IpAddr>, port: u16, allowed: AllowList) -> Result<Self> {
        Self::bind_at(protocol, address.map(|address| (address, port).into()), port, allowed)
    }

    /// As [`Self::bind`], for an address that may have a zone. Its own port is not used.
    pub fn bind_at(protocol: R, address: Option<SocketAddr>, port: u16, allowed: AllowList) -> Result<Self> {
        Ok(Self { protocol, sockets: bind_each(R::NAME, address, port, open)?, allowed })
    }

    /// Answers within a server's limits until the process ends, on a thread that has the caller's capabilities.
    pub fn start(self, budget: Arc<Budget>, cpus: Option<Vec<usize>>) -> Result<()> {
        let work = move || {
            if let Some(Err(error)) = cpus.map(|cpus| cpu::confine(&cpus)) {
                warn!("cannot keep the {} responder to --cpus: {error}", R::NAME);
            }
            self.run(Admission::new(budget, R::HAS_TESTS));
        };
        thread::Builder::new().name(R::NAME.to_lowercase()).spawn(work).map(drop).cannot("start a thread")
    }

    fn run(mut self, mut admission: Admission) {
        let mut watched: Vec<_> =
            self.sockets.iter().map(|socket| PollFd::new(socket.as_fd(), PollFlags::POLLIN)).collect();
        let mut dscps = vec![0; self.sockets.len()];
        let (mut inbox, mut reply) = (udp::Inbox::new(BATCH, BUFFER_BYTES), vec![0; BUFFER_BYTES]);
        let mut host = SocketHost { sockets: &self.sockets, clock: WallClock::default(), complaint: None };
        let mut quiet_until = Mono(0);
        loop {
            // After an interruption the sockets are merely found empty.
            let _ = ppoll(&mut watched, admission.has_peers().then_some(TimeSpec::new(1, 0)), None);
            admission.forget_idle(now());
            host.clock.resynchronise();
            for (socket, marked) in self.sockets.iter().zip(&mut dscps) {
                // An unconnected socket has no errors of its own to report.
                let _ = inbox.receive(socket, |datagram| {
                    let Some(((source, (local, _)), ttl)) =
                        datagram.source().zip(datagram.destination).zip(datagram.ttl)
                    else {
                        return;
                    };
                    let (bytes, arrived) = (datagram.bytes, arrival(&mut host.clock, datagram));
                    let admitted = if !self.allowed.admits(source.ip()) {
                        host.complain("it is not on the allow list");
                        Ok(false)
                    } else if may_be_a_service(source.port()) {
                        host.complain("its port is below 1024, where a service might answer the reply");
                        Ok(false)
                    } else {
                        admission.admit(source, R::begins_test(bytes), arrived)
                    };
                    if admitted.is_err() {
                        self.protocol.abandon(source);
                    }
                    if matches!(admitted, Ok(true)) {
                        let trusted = self.allowed.trusts(source.ip());
                        let request =
                            Request { bytes, source, trusted, arrived, arrived_wall: host.clock.stamp(arrived), ttl };
                        let dscp = datagram.traffic_class.unwrap_or(0) >> 2;
                        if dscp != *marked && udp::set_marks(socket, dscp, REPLY_TTL).is_ok() {
                            *marked = dscp;
                        }
                        let length = self.protocol.respond(&request, &mut reply, &mut host);
                        admission.count(source, bytes.len(), length);
                        let answer = length.and_then(|length| reply.get(..length));
                        if answer.is_some_and(|answer| udp::send_from(socket, answer, local, source).is_err()) {
                            host.complain("the reply could not be sent; it may be larger than the MTU");
                        }
                    }
                    let why = host.complaint.take().or(admitted.as_ref().err().map(|why| why.message.as_str()));
                    if let Some(why) = why.filter(|_| now() >= quiet_until) {
                        quiet_until = now() + QUIET_NS;
                        warn!("{} request from {source}: {why}", R::NAME);
                    }
                });
            }
        }
    }
}

struct SocketHost<'a> {
    sockets: &'a [Socket],
    clock: WallClock,
    complaint: Option<&'static str>,
}

impl ResponderHost for SocketHost<'_> {
    fn wall(&self) -> Stamp {
        self.clock.stamp(now())
    }

    fn drops(&self) -> Option<u32> {
        self.sockets.iter().try_fold(0u32, |sum, socket| Some(sum.wrapping_add(udp::drops(socket).ok()?)))
    }

    fn complain(&mut self, why: &'static str) {
        self.complaint = Some(why);
    }
}
