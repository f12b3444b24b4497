//! A far end that runs no agent: the socket to it, and what its echoes tell of the path.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::time::SystemTime;

use socket2::Socket;
use wirepace_core::findings::{Error, Note, Reason, Warning};
use wirepace_core::packet::frame::{Encapsulation, SENT_TTL};
use wirepace_core::results::record::{FlowStart, Record};
use wirepace_core::results::result::{EndSetup, TrialResult};
use wirepace_core::results::verdict::{Judgement, Verdict};
use wirepace_core::time::{MILLISECOND, Mono, SECOND, Stamp, utc};
use wirepace_core::trial::path_size::SizeSearch;
use wirepace_core::trial::{FlowSpec, Mode, PathFacts};
use wirepace_core::{Context, Failure, Result};
use wirepace_datapath::WallClock;
use wirepace_engine::coordinator::{Observer, interrupted};
use wirepace_engine::listen_failure;
use wirepace_engine::now;
use wirepace_sys::link::Link;
use wirepace_sys::{cpu, ethtool, route, udp};

use crate::responder::BUFFER_BYTES;
use crate::timing::{approach, arrival, await_datagram};

pub(crate) const TRIES: u32 = 5;
const MOST_SURVEY_ROUNDS: u32 = 60;

/// A protocol's request and reply.
pub trait Echo {
    const FAR_END: &str;
    const LEAST_BYTES: u32;
    const LEAST_GAP_NS: i64;
    const WRONG_SIZE_HINT: &str;

    /// `packet` is all zeros, or an earlier request of the same size.
    fn write_request(&self, packet: &mut [u8], sequence: u32, reply_bytes: u32, sent: Stamp);
    fn parse_reply(&self, packet: &[u8]) -> Option<Answer>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Answer {
    /// The request's.
    pub sequence: u32,
    /// The time that the far end took to answer, if it says.
    pub held_ns: Option<i64>,
    /// A reflector's own number for the reply, and its [`far_ns`](crate::directions::Reflection::far_ns).
    pub reflected: Option<(u32, [i64; 2])>,
}

/// Where the far end is, and how this host is to reach it.
#[derive(Clone)]
pub struct Destination {
    pub name: String,
    pub port: u16,
    /// If any are named, the route must be through one of them.
    pub interfaces: Vec<String>,
    pub cpu: Option<usize>,
    pub dscp: u8,
    /// This host's address and port. A router's reflector may answer only the ones that it is configured for.
    pub local_address: Option<IpAddr>,
    pub local_port: Option<u16>,
}

impl Destination {
    /// Gives `attempt` each of the name's addresses, until it succeeds.
    pub(crate) fn try_each<T>(&self, mut attempt: impl FnMut(SocketAddr) -> Result<T>) -> Result<T> {
        let unknown = |why: &dyn std::fmt::Display| {
            Failure::of(Error::UnknownHost { host: self.name.clone(), error: why.to_string() })
        };
        let mut failure = unknown(&if self.local_address.is_some() {
            "it has no address of --bind's family"
        } else {
            "it has no address"
        });
        for mut address in (self.name.as_str(), self.port).to_socket_addrs().map_err(|error| unknown(&error))? {
            if address.ip().to_canonical().is_ipv4() {
                address.set_ip(address.ip().to_canonical());
            }
            if self.local_address.is_some_and(|local| local.is_ipv4() != address.is_ipv4()) {
                continue;
            }
            match attempt(address) {
                Ok(reached) => return Ok(reached),
                Err(why) => failure = why,
            }
        }
        Err(failure)
    }

    pub(crate) fn check_link(&self, link: &Link, address: SocketAddr) -> Result<()> {
        if self.interfaces.is_empty() || self.interfaces.contains(&link.name) {
            return Ok(());
        }
        let message = format!("the route to {} is through {}, not {}", address.ip(), link.name, self.interfaces[0]);
        Err(Failure::input(message).hint("leave out --interface, or give an address on its network"))
    }

    pub(crate) fn take_cpu(&self) -> Result<()> {
        let Some(number) = self.cpu else { return Ok(()) };
        cpu::become_worker(number).map_err(|error| {
            Failure::input(format!("cannot run on CPU {number}: {error}")).hint("give --cpus one of this host's")
        })
    }
}

pub struct Peer<E> {
    pub(crate) echo: E,
    pub(crate) socket: Socket,
    pub(crate) clock: WallClock,
    pub(crate) address: SocketAddr,
    /// Numbers run on from trial to trial, so that a late reply is never taken for a later request's.
    pub(crate) next_sequence: u32,
    pub(crate) trials: usize,
    inbox: udp::Inbox,
    pub(crate) link: Link,
    cpu: Option<usize>,
}

fn bind(address: SocketAddr, to: &Destination) -> Result<Socket> {
    let any: IpAddr = if address.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let mut local = address;
    local.set_ip(to.local_address.unwrap_or(any));
    local.set_port(to.local_port.unwrap_or(0));
    udp::open(local, false).map_err(|error| listen_failure("send from", local, &error, "--local-ports"))
}

fn connect(socket: Socket, address: SocketAddr, dscp: u8) -> io::Result<(Socket, Link)> {
    socket.connect(&address.into())?;
    udp::set_marks(&socket, dscp, SENT_TTL)?;
    udp::enlarge_receive_buffer(&socket, 1 << 20)?;
    let local = socket.local_addr()?.as_socket().ok_or(ErrorKind::AddrNotAvailable)?;
    Ok((socket, Link::by_index(route::lookup(local, address)?.interface)?))
}

impl<E: Echo> Peer<E> {
    /// Takes the first of the name's addresses that answers, and returns the round trip too.
    pub fn reach(echo: impl Fn() -> E, to: &Destination, observer: &dyn Observer) -> Result<(Self, i64)> {
        to.take_cpu()?;
        to.try_each(|address| {
            let mut peer = Self::open(echo(), address, to)?;
            peer.greet(E::LEAST_BYTES, observer).map(|round_trip_ns| (peer, round_trip_ns))
        })
    }

    pub(crate) fn open(echo: E, address: SocketAddr, to: &Destination) -> Result<Self> {
        let (socket, link) = connect(bind(address, to)?, address, to.dscp)
            .cannot(format!("reach {address}"))
            .map_err(|why| why.hint("check the address, and this host's routes"))?;
        to.check_link(&link, address)?;
        let (clock, inbox) = (WallClock::default(), udp::Inbox::new(1, BUFFER_BYTES));
        Ok(Self { echo, socket, clock, address, next_sequence: 0, trials: 0, inbox, link, cpu: to.cpu })
    }

    pub(crate) fn far_end(&self) -> String {
        format!("the {} at {}", E::FAR_END, self.address)
    }

    pub(crate) fn silence(&self) -> Failure {
        Failure::of(Error::PeerSilent { far_end: self.far_end() })
    }

    pub(crate) fn wrong_size(&self, asked: u32, got: usize) -> Failure {
        Failure::of(Error::WrongReplySize {
            far_end: self.far_end(),
            reply_bytes: got as u64,
            asked_bytes: asked.into(),
        })
        .hint(E::WRONG_SIZE_HINT)
    }

    pub(crate) fn refusal(&self) -> Failure {
        Failure::of(Error::NoPeerListening { tool: E::FAR_END.into(), address: self.address.to_string() })
    }

    /// Whether the packet left this host.
    pub(crate) fn send(&self, packet: &[u8]) -> Result<bool> {
        // The first try may only collect what ICMP said of an earlier packet.
        match self.socket.send(packet).or_else(|_| self.socket.send(packet)) {
            Ok(_) => Ok(true),
            Err(error) if matches!(error.raw_os_error(), Some(libc::ENOBUFS | libc::EPERM)) => Ok(false),
            Err(error) => Err(error).cannot(format!("send to {}", self.address)),
        }
    }

    /// Shows each datagram and its arrival time to `visit`, until that returns something or `deadline` passes. What
    /// is already waiting is shown even then.
    pub(crate) fn receive<T>(
        &mut self,
        deadline: Mono,
        observer: &dyn Observer,
        mut visit: impl FnMut(&E, &[u8], Mono) -> Option<T>,
    ) -> Result<Option<T>> {
        loop {
            let (mut found, mut latest, is_over) = (None, None, now() >= deadline || observer.is_interrupted());
            self.clock.resynchronise();
            let received = self.inbox.receive(&self.socket, |datagram| {
                found = visit(&self.echo, datagram.bytes, *latest.insert(arrival(&mut self.clock, datagram)));
            });
            // Other ICMP errors say only that a packet was lost.
            if received.is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused) {
                return Err(self.refusal());
            }
            match latest {
                _ if found.is_some() => return Ok(found),
                // The second condition keeps a flood from holding us here.
                Some(arrived) if !is_over || arrived < deadline => {}
                _ if is_over => return Ok(None),
                _ => await_datagram(&self.socket, deadline),
            }
        }
    }

    fn probe(&mut self, request_bytes: u32, reply_bytes: u32) -> Result<u32> {
        let (sequence, mut packet) = (self.next_sequence, vec![0; request_bytes as usize]);
        self.next_sequence = sequence.wrapping_add(1);
        self.echo.write_request(&mut packet, sequence, reply_bytes, self.clock.stamp(now()));
        self.send(&packet).map(|_| sequence)
    }

    pub(crate) fn greet(&mut self, size: u32, observer: &dyn Observer) -> Result<i64> {
        let mut asked = Vec::new();
        for _ in 0..TRIES {
            asked.push((now(), self.probe(size, size)?));
            let answer = self.receive(now() + SECOND, observer, |echo, packet, arrived| {
                let answered = echo.parse_reply(packet)?.sequence;
                asked
                    .iter()
                    .find(|(_, sequence)| *sequence == answered)
                    .map(|(sent, _)| (arrived - *sent, packet.len()))
            })?;
            match answer {
                Some((round_trip_ns, bytes)) if bytes == size as usize => {
                    // From this gap on, a reflector that counts for itself differs from one that copies our numbers.
                    self.next_sequence = self.next_sequence.wrapping_add(1);
                    return Ok(round_trip_ns.max(0));
                }
                Some((_, bytes)) => return Err(self.wrong_size(size, bytes)),
                None if observer.is_interrupted() => return Err(interrupted()),
                None => {}
            }
        }
        Err(self.silence())
    }

    pub(crate) fn encapsulation(&self) -> Encapsulation {
        Encapsulation { ipv6: self.address.is_ipv6(), vlan: self.link.vlan.is_some() }
    }

    /// Finds the largest request that is answered: in kind if `both_ways`, else with a small reply.
    pub fn survey(&mut self, round_trip_ns: i64, both_ways: bool, observer: &mut dyn Observer) -> Result<PathFacts> {
        let encapsulation = self.encapsulation();
        let top = encapsulation.largest_payload(self.link.mtu);
        let largest_payload = self.largest_payload(top, round_trip_ns, both_ways, observer)?;
        let limited_by = if largest_payload == top {
            format!("the MTU of {} is {}", self.link.name, self.link.mtu)
        } else {
            observer.note(Note::PeerPathMtu { far_end: self.far_end(), largest_payload_bytes: largest_payload }.into());
            format!("a hop, or {}, passes nothing larger", self.far_end())
        };
        let line_bps = ethtool::speed_bps(&self.link.name);
        Ok(PathFacts { encapsulation, largest_payload, limited_by, line_bps, round_trip_ns })
    }

    fn largest_payload(&mut self, top: u32, round_trip: i64, both_ways: bool, observer: &dyn Observer) -> Result<u32> {
        let mut search = SizeSearch::new(top, self.encapsulation().ip_overhead());
        let reply_to = |size| if both_ways { size } else { E::LEAST_BYTES };
        let mut asked = Vec::new();
        search.on_answer(E::LEAST_BYTES.min(top));
        for _ in 0..MOST_SURVEY_ROUNDS {
            if let Some(largest) = search.largest() {
                return Ok(largest);
            }
            for size in search.next_round() {
                asked.push((self.probe(size, reply_to(size))?, size));
                // A responder's buffer may hold only a few large packets.
                approach(now() + MILLISECOND);
            }
            self.receive(now() + 2 * round_trip + 50 * MILLISECOND, observer, |echo, packet, _| {
                let answered = echo.parse_reply(packet)?.sequence;
                let (_, size) = *asked.iter().find(|(sequence, _)| *sequence == answered)?;
                (packet.len() == reply_to(size) as usize).then(|| search.on_answer(size))?;
                (size == top).then_some(())
            })?;
            if observer.is_interrupted() {
                return Err(interrupted());
            }
        }
        search.largest().ok_or_else(|| self.silence())
    }

    pub fn check_size(&self, payload_bytes: u32) -> Result<()> {
        let least = E::LEAST_BYTES;
        if payload_bytes >= least {
            return Ok(());
        }
        Err(Failure::of(Error::PayloadTooSmall { tool: E::FAR_END.into(), least_bytes: least, payload_bytes }))
    }

    pub(crate) fn setup(&self, mode: Mode) -> EndSetup {
        let driver = ethtool::driver(&self.link.name).map(|driver| driver.name);
        EndSetup { cpu: self.cpu, ..EndSetup::new(mode, self.link.name.clone(), driver) }
    }

    pub(crate) fn announce(
        &self,
        spec: &FlowSpec,
        sender: EndSetup,
        receiver: Option<EndSetup>,
        observer: &mut dyn Observer,
    ) {
        let (encapsulation, bytes) = (self.encapsulation(), spec.payload_bytes);
        let (frame_bytes, wire_bits) = (encapsulation.frame_bytes(bytes), encapsulation.wire_bits(bytes));
        let flows =
            vec![FlowStart { spec: spec.clone(), frame_bytes, wire_bits, sender, receiver, local_ports: Vec::new() }];
        observer.record(Record::Start { trial: self.trials, utc: utc(SystemTime::now()), flows });
    }

    pub(crate) fn publish(&mut self, result: TrialResult, observer: &mut dyn Observer) -> TrialResult {
        observer.record(Record::Result { trial: self.trials, result: result.clone() });
        self.trials += 1;
        result
    }
}

/// Without a count at the far host's port, no loss can be laid on the path.
pub(crate) fn doubt_far_end(result: &mut TrialResult) {
    if result.flows.iter().any(|flow| flow.lost.path > 0 || flow.lost.unattributed > 0) {
        result.add_notice(Warning::FarEndDropsUnknown {});
    }
    for flow in &mut result.flows {
        flow.lost.doubt(u64::MAX);
    }
    result.withdraw_notice("path-unproven");
    if result.verdict == Verdict::Valid {
        result.set_judgement(Judgement::new(Verdict::Valid, Reason::NearEndKeptUp {}));
    }
}
