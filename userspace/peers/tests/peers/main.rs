//! The byte layouts and the responders' decisions, with no sockets.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod iperf3;
mod pscheduler;
mod stamp;
mod twamp;
mod udpmon;

use wirepace_core::time::{Mono, SECOND, Stamp};
use wirepace_peers::responder::{BUFFER_BYTES, Request, Respond, ResponderHost};

/// 2025-01-01 00:00:00 UTC.
const NEW_YEAR: i64 = 1_735_689_600 * SECOND;

/// A responder's host, and the peer that is asking it.
struct Scene {
    port: u16,
    trusted: bool,
    arrived_ns: i64,
    now_ns: i64,
    drops: u32,
    complaints: usize,
    reply: Vec<u8>,
}

impl Scene {
    fn new(trusted: bool) -> Self {
        // What an earlier reply left in the buffer must not show.
        Self {
            port: 40_000,
            trusted,
            arrived_ns: 0,
            now_ns: 0,
            drops: 0,
            complaints: 0,
            reply: vec![0xaa; BUFFER_BYTES],
        }
    }

    fn ask(&mut self, responder: &mut impl Respond, bytes: &[u8]) -> Option<Vec<u8>> {
        let (arrived, arrived_wall) = (Mono(self.arrived_ns), Stamp(NEW_YEAR + self.arrived_ns));
        let source = ([198, 18, 0, 1], self.port).into();
        let request = Request { bytes, source, trusted: self.trusted, arrived, arrived_wall, ttl: 255 };
        let mut reply = std::mem::take(&mut self.reply);
        let answer = responder.respond(&request, &mut reply, self).map(|length| reply[..length].to_vec());
        self.reply = reply;
        answer
    }
}

impl ResponderHost for Scene {
    fn wall(&self) -> Stamp {
        Stamp(NEW_YEAR + self.now_ns)
    }

    fn drops(&self) -> Option<u32> {
        Some(self.drops)
    }

    fn complain(&mut self, _: &'static str) {
        self.complaints += 1;
    }
}

fn bytes(text: &str) -> Vec<u8> {
    hex::decode(text.replace(' ', "")).unwrap()
}
