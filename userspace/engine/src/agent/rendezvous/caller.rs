//! The side of the handshake that opens the way.

use std::sync::Arc;

use socket2::Socket;
use wirepace_core::Result;
use wirepace_core::packet::probe::Kind;
use wirepace_core::time::{MILLISECOND, Mono, SECOND};
use wirepace_datapath::{Greeter, HANDSHAKE_BYTES, Handshake, duration, now};
use wirepace_sys::udp;

use super::message::{Association, Secret, name_of, parse, sign, write};
use crate::control::message::Ticket;
use crate::source::Source;

/// The right server too is a stranger to a ticket until the control channel has brought it, so only late word counts.
const RECENT_NS: i64 = 2 * SECOND;
const HELLOS_FROM_NEW_PORT: u32 = 4;

pub struct Credentials {
    ticket: Ticket,
    /// The listener echoes it, which nobody off the path can.
    nonce: Secret,
}

impl Credentials {
    pub fn new(ticket: Ticket, nonce: Secret) -> Arc<Self> {
        Arc::new(Self { ticket, nonce })
    }

    /// The message's second secret, if it is a reply of this kind to this caller.
    fn reply(&self, wanted: Kind, message: &[u8]) -> Option<Secret> {
        parse(message).filter(|(kind, nonce, _)| *kind == wanted && *nonce == self.nonce).map(|(_, _, secret)| secret)
    }
}

impl Greeter for Credentials {
    fn hello(&self) -> Handshake {
        write(Kind::HELLO, &name_of(&self.ticket), &self.nonce)
    }

    fn answer(&self, message: &[u8]) -> Option<Handshake> {
        let challenge = self.reply(Kind::CHALLENGE, message)?;
        Some(write(Kind::ANSWER, &name_of(&self.ticket), &sign(&self.ticket, &challenge)))
    }
}

pub struct Call {
    socket: Socket,
    source: Source,
    credentials: Arc<Credentials>,
    /// The answer to the listener's challenge, and the interface that the challenge came in by.
    answer: Option<(Handshake, u32)>,
    /// When a server last said that it doesn't know the ticket.
    unknown_at: Option<Mono>,
}

impl Call {
    /// Port 0 is any.
    pub fn new(source: &Source, port: u16, credentials: Arc<Credentials>) -> Result<Self> {
        Ok(Self { socket: source.udp(port)?, source: *source, credentials, answer: None, unknown_at: None })
    }

    pub fn is_answered(&self) -> bool {
        self.answer.is_some()
    }

    /// Whether the call goes to a server with the same key that expects no such call.
    pub fn reaches_another_server(&self) -> bool {
        !self.is_answered() && self.unknown_at.is_some_and(|at| now() - at < RECENT_NS)
    }

    pub fn local_port(&self) -> u16 {
        self.socket.local_addr().ok().and_then(|local| local.as_socket()).map_or(0, |local| local.port())
    }

    fn read(&mut self, inbox: &mut udp::Inbox) {
        // Errors here are a link that is down, or ICMP's word on an earlier try. The caller has a deadline.
        let _ = inbox.receive(&self.socket, |datagram| {
            let ingress = datagram.destination.map(|(_, ingress)| ingress);
            self.answer = self.credentials.answer(datagram.bytes).zip(ingress).or(self.answer);
            if self.credentials.reply(Kind::UNKNOWN_TICKET, datagram.bytes).is_some() {
                self.unknown_at = Some(now());
            }
        });
    }

    fn send_last_message(&self) {
        let message = self.answer.map_or_else(|| self.credentials.hello(), |(answer, _)| answer);
        let _ = self.socket.send_with_flags(&message, libc::MSG_DONTWAIT);
    }

    /// Answers a challenge that has come, and with `repeat`, says its last message again.
    fn step(&mut self, inbox: &mut udp::Inbox, repeat: bool) {
        let earlier = self.answer;
        self.read(inbox);
        if repeat || self.answer != earlier {
            self.send_last_message();
        }
    }

    pub fn into_socket(self) -> Socket {
        self.socket
    }

    /// `None` unless the listener has shown that it is there.
    pub fn into_association(self) -> Option<Association> {
        let local = self.socket.local_addr().ok()?.as_socket()?;
        Some(Association { local, peer: self.source.peer, ingress: self.answer?.1, socket: self.socket })
    }
}

/// Repeats a call from so many ports that the kernel chooses. It answers no challenge, so none of them is admitted.
pub fn is_any_new_port_answered(call: &Call, ports: u32, round_trip_ns: i64) -> Result<bool> {
    let open = |_| Call::new(&call.source, 0, call.credentials.clone());
    let mut calls = (0..ports).map(open).collect::<Result<Vec<_>>>()?;
    let mut inbox = udp::Inbox::new(4, HANDSHAKE_BYTES);
    for _ in 0..HELLOS_FROM_NEW_PORT {
        calls.iter().for_each(Call::send_last_message);
        std::thread::sleep(duration(100 * MILLISECOND + round_trip_ns.min(SECOND)));
        calls.iter_mut().for_each(|call| call.read(&mut inbox));
        if calls.iter().any(Call::is_answered) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Repeats calls, ever less often.
pub struct Repeater {
    inbox: udp::Inbox,
    next_try: Mono,
    pause_ns: i64,
}

impl Default for Repeater {
    fn default() -> Self {
        Self { inbox: udp::Inbox::new(4, HANDSHAKE_BYTES), next_try: now(), pause_ns: 5 * MILLISECOND }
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
