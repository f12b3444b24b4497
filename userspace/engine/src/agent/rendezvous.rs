//! How two agents find each other's UDP address, through any NAT and on a host with several addresses.
//!
//! The caller says `HELLO` with a ticket that came over the control channel. The listener answers whatever address that
//! came from with a `CHALLENGE`, and sends there only once the `ANSWER` has echoed it. All three are the same size.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use blake2::{Blake2s256, Digest};
use crossbeam_channel::{Receiver, Sender};
use socket2::Socket;
use wirepace_core::packet::probe::{Kind, PROBE_BYTES, Probe};
use wirepace_core::time::{MILLISECOND, Mono, Stamp};
use wirepace_core::{Context, Result};
use wirepace_datapath::now;
use wirepace_sys::udp::{self, Datagram};

use crate::control::message::Ticket;
use crate::source::Source;
use wirepace_datapath::{lock, random, spawn};

type Secret = [u8; 16];
const MESSAGE_BYTES: usize = PROBE_BYTES + 32;

/// A socket that is connected to the other agent.
pub struct Association {
    pub socket: Socket,
    pub local: SocketAddr,
    pub peer: SocketAddr,
    /// The interface by which the peer's packets come in.
    pub ingress: u32,
}

fn message(kind: Kind, first: &Secret, second: &Secret) -> Vec<u8> {
    [&Probe { token: 0, kind, sequence: 0, sent: Stamp(0) }.to_bytes()[..], first, second].concat()
}

fn parse(datagram: &Datagram<'_>) -> Option<(Kind, Secret, Secret)> {
    let secrets = datagram.bytes.get(PROBE_BYTES..MESSAGE_BYTES).filter(|_| datagram.length == MESSAGE_BYTES)?;
    Some((Probe::parse(datagram.bytes)?.kind, *secrets.first_chunk()?, *secrets.last_chunk()?))
}

pub struct Call {
    socket: Socket,
    peer: SocketAddr,
    ticket: Ticket,
    nonce: Secret,
    /// The listener's challenge, and the interface that it came in by.
    challenge: Option<(Secret, u32)>,
}

impl Call {
    /// Port 0 is any.
    pub fn new(source: &Source, port: u16, ticket: Ticket) -> Result<Self> {
        Ok(Self { socket: source.udp(port)?, peer: source.peer, ticket, nonce: random()?, challenge: None })
    }

    pub fn is_answered(&self) -> bool {
        self.challenge.is_some()
    }

    pub fn local_port(&self) -> u16 {
        self.socket.local_addr().ok().and_then(|local| local.as_socket()).map_or(0, |local| local.port())
    }

    /// Answers a challenge that has come, and with `repeat`, says its last message again.
    pub fn step(&mut self, inbox: &mut udp::Inbox, repeat: bool) {
        let earlier = self.challenge;
        // Errors here are a link that is down, or ICMP's word on an earlier try. The caller has a deadline.
        let _ = inbox.receive(&self.socket, |datagram| match (parse(datagram), datagram.destination) {
            (Some((Kind::CHALLENGE, nonce, challenge)), Some((_, ingress))) if nonce == self.nonce => {
                self.challenge = Some((challenge, ingress));
            }
            _ => {}
        });
        if repeat || self.challenge != earlier {
            let (kind, secret) =
                self.challenge.map_or((Kind::HELLO, self.nonce), |(challenge, _)| (Kind::ANSWER, challenge));
            let _ = self.socket.send_with_flags(&message(kind, &self.ticket, &secret), libc::MSG_DONTWAIT);
        }
    }

    pub fn into_socket(self) -> Socket {
        self.socket
    }

    /// `None` unless the listener has shown that it is there.
    pub fn into_association(self) -> Option<Association> {
        let local = self.socket.local_addr().ok()?.as_socket()?;
        Some(Association { local, peer: self.peer, ingress: self.challenge?.1, socket: self.socket })
    }
}

struct Caller {
    /// Makes the challenge for each address, so that none has to be remembered.
    secret: Secret,
    admit: Sender<Result<Association>>,
    was_heard: bool,
}

type Callers = Mutex<HashMap<Ticket, Caller>>;

/// Answers callers on the listener's port. Each that is admitted gets its own socket on that port.
pub struct UdpListener {
    callers: Arc<Callers>,
}

/// A caller that may come, for as long as this lives.
pub struct Expected {
    callers: Arc<Callers>,
    ticket: Ticket,
    pub admitted: Receiver<Result<Association>>,
}

impl Expected {
    /// Whether a `HELLO` has come from a caller that has yet to be admitted.
    pub fn was_heard(&self) -> bool {
        lock(&self.callers).get(&self.ticket).is_some_and(|caller| caller.was_heard)
    }
}

impl Drop for Expected {
    fn drop(&mut self) {
        lock(&self.callers).remove(&self.ticket);
    }
}

impl UdpListener {
    pub fn start(addresses: &[SocketAddr]) -> Result<Self> {
        let open = |address: &SocketAddr| udp::open(*address, true).cannot(format!("listen on UDP {address}"));
        let sockets = addresses.iter().map(open).collect::<Result<Vec<_>>>()?;
        let (callers, port) = (Arc::<Callers>::default(), addresses[0].port());
        let watched = Arc::downgrade(&callers);
        spawn("udp-listener", move || watch(&sockets, port, &watched))?;
        Ok(Self { callers })
    }

    pub fn expect(&self, ticket: Ticket) -> Result<Expected> {
        let (admit, admitted) = crossbeam_channel::bounded(1);
        lock(&self.callers).insert(ticket, Caller { secret: random()?, admit, was_heard: false });
        Ok(Expected { callers: self.callers.clone(), ticket, admitted })
    }
}

fn watch(sockets: &[Socket], port: u16, callers: &Weak<Callers>) {
    let mut inbox = udp::Inbox::new(16, MESSAGE_BYTES);
    loop {
        udp::wait_readable(sockets, Duration::from_millis(250));
        let Some(callers) = callers.upgrade() else { return };
        for socket in sockets {
            let _ = inbox.receive(socket, |datagram| answer_caller(socket, port, &callers, datagram).unwrap_or(()));
        }
    }
}

fn answer_caller(listening: &Socket, port: u16, callers: &Callers, datagram: &Datagram<'_>) -> Option<()> {
    let (kind, ticket, secret) = parse(datagram)?;
    let (peer, (ip, ingress)) = datagram.source().zip(datagram.destination)?;
    let mut callers = lock(callers);
    let caller = callers.get_mut(&ticket)?;
    caller.was_heard = true;
    let digest = Blake2s256::new().chain_update(caller.secret).chain_update(peer.to_string()).finalize();
    let challenge: Secret = *digest.first_chunk()?;
    match kind {
        Kind::HELLO => udp::send_from(listening, &message(Kind::CHALLENGE, &secret, &challenge), ip, peer).ok(),
        Kind::ANSWER if secret == challenge => {
            let mut local = SocketAddr::new(ip, port);
            if let (SocketAddr::V6(local), SocketAddr::V6(peer)) = (&mut local, peer) {
                local.set_scope_id(peer.scope_id());
            }
            let socket = udp::open(local, true).and_then(|socket| socket.connect(&peer.into()).map(|()| socket));
            let association = socket.map(|socket| Association { socket, local, peer, ingress });
            callers.remove(&ticket)?.admit.try_send(association.cannot(format!("open a socket to {peer}"))).ok()
        }
        _ => None,
    }
}

/// Repeats calls, ever less often.
pub struct Repeater {
    inbox: udp::Inbox,
    next_try: Mono,
    pause_ns: i64,
}

impl Default for Repeater {
    fn default() -> Self {
        Self { inbox: udp::Inbox::new(4, 64), next_try: now(), pause_ns: 5 * MILLISECOND }
    }
}

impl Repeater {
    pub fn step(&mut self, calls: &mut [Call]) {
        let is_due = now() >= self.next_try;
        if is_due {
            self.next_try = now() + self.pause_ns;
            self.pause_ns = (self.pause_ns * 3 / 2).min(250 * MILLISECOND);
        }
        calls.iter_mut().for_each(|call| call.step(&mut self.inbox, is_due));
    }
}
