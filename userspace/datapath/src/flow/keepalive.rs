//! Keeps a NAT's mapping for a port that only receives. RFC 4787 lets a NAT heed only the packets that go out.

use std::sync::Arc;

use rtrb::Consumer;
use socket2::Socket;
use wirepace_core::time::{Mono, SECOND};

use crate::socket::Handshake;

/// It is also the longest that load goes to a port that a NAT has taken away.
const PERIOD_NS: i64 = SECOND;

/// What a caller says to the far end, which follows it to a new port once it has answered a challenge from there.
pub trait Greeter: Send + Sync {
    fn hello(&self) -> Handshake;
    /// `None` unless `message` is a challenge to this caller.
    fn answer(&self, message: &[u8]) -> Option<Handshake>;
}

pub(super) struct Keepalive {
    pub socket: Socket,
    greeter: Arc<dyn Greeter>,
    /// From the worker, if one reads the socket.
    handshakes: Option<Consumer<Handshake>>,
    greeted: Mono,
}

impl Keepalive {
    pub fn new(socket: Socket, greeter: Arc<dyn Greeter>, handshakes: Option<Consumer<Handshake>>, now: Mono) -> Self {
        Self { socket, greeter, handshakes, greeted: now }
    }

    /// Says hello if that is due, and answers the challenges that the worker has read.
    pub fn poll(&mut self, now: Mono) {
        if now - self.greeted >= PERIOD_NS {
            self.greeted = now;
            self.send(&self.greeter.hello());
        }
        while let Some(message) = self.handshakes.as_mut().and_then(|handshakes| handshakes.pop().ok()) {
            self.answer(&message);
        }
    }

    pub fn answer(&self, message: &[u8]) {
        if let Some(answer) = self.greeter.answer(message) {
            self.send(&answer);
        }
    }

    fn send(&self, message: &Handshake) {
        // The next hello starts the exchange again.
        let _ = self.socket.send_with_flags(message, libc::MSG_DONTWAIT);
    }
}
