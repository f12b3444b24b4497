//! Asks a TWAMP server for a session for each trial, since a session has one packet size.

use std::net::SocketAddr;

use wirepace_core::findings::Error;
use wirepace_core::results::result::TrialResult;
use wirepace_core::time::{SECOND, Stamp};
use wirepace_core::trial::{FlowSpec, PathFacts};
use wirepace_core::{Context, Failure, Result};
use wirepace_engine::coordinator::Observer;
use wirepace_sys::clock;

use super::message::{self, Refusal, SessionRequest};
use super::stream::{Sender, check_size};
use crate::control::{Control, broken};
use crate::peer::{Destination, Peer};

const TOOL: &str = "TWAMP server";

/// A far end that speaks TWAMP's control protocol.
pub struct Client {
    to: Destination,
    address: SocketAddr,
    path: PathFacts,
    trials: usize,
    /// The connection that found the path, until a session uses it.
    first: Option<Control>,
}

/// Sends `request`, and has `read` judge the reply.
fn ask<const N: usize, T>(
    control: &Control,
    request: &[u8],
    read: impl Fn(&[u8; N]) -> std::result::Result<T, Refusal>,
    observer: &dyn Observer,
) -> Result<T> {
    let far_end = format!("the {TOOL} at {}", control.peer);
    let reply = control.write(request).and_then(|()| control.message(&|| observer.is_interrupted()));
    let reply = reply.map_err(|error| broken(far_end.clone(), &error))?;
    read(&reply).map_err(|why| Failure::of(Error::PeerRefused { far_end, why: why.into() }))
}

fn connect(address: SocketAddr, to: &Destination, observer: &dyn Observer) -> Result<Control> {
    let control = Control::dial(TOOL, address, to)?;
    let response = ask(&control, &[], message::answer_greeting, observer)?;
    ask(&control, &response, message::read_server_start, observer).map(|()| control)
}

impl Client {
    pub fn reach(to: Destination, observer: &dyn Observer) -> Result<Self> {
        to.take_cpu()?;
        let control = to.try_each(|address| connect(address, &to, observer))?;
        Ok(Self { address: control.peer, path: control.path()?, to, trials: 0, first: Some(control) })
    }

    pub fn path(&self) -> PathFacts {
        self.path.clone()
    }

    pub fn check_size(&self, payload_bytes: u32) -> Result<()> {
        check_size(payload_bytes).and(self.path.check_size(payload_bytes))
    }

    /// Round trips one at a time, or a stream of them, as the flow's pattern says. Each reply is awaited for `wait_ns`.
    pub fn run(&mut self, spec: &FlowSpec, wait_ns: i64, observer: &mut dyn Observer) -> Result<TrialResult> {
        spec.validate().and(self.check_size(spec.payload_bytes))?;
        let control = self.first.take().map_or_else(|| connect(self.address, &self.to, observer), Ok)?;
        let mut peer = self.start_session(&control, spec, observer)?;
        let result = peer.greet(spec.payload_bytes, observer).and_then(|_| {
            if spec.pattern.is_echo() {
                peer.round_trips(spec, wait_ns, observer)
            } else {
                peer.stream(spec, wait_ns, observer)
            }
        });
        self.trials = peer.trials;
        // Closing the connection ends the session too.
        let _ = control.write(&message::stop_sessions());
        result
    }

    fn start_session(&self, control: &Control, spec: &FlowSpec, observer: &dyn Observer) -> Result<Peer<Sender>> {
        let to = Destination { local_address: Some(control.local.ip()), ..self.to.clone() };
        let mut peer = Peer::open(Sender::default(), self.address, &to)?;
        let sender = peer.socket.local_addr().cannot("read a socket's address")?.as_socket().unwrap_or(control.local);
        let mut reflector = self.address;
        // Some routers want to be asked for a port. On one host, the sender's own is taken.
        reflector.set_port(if sender.ip() == reflector.ip() { 0 } else { sender.port() });
        let (payload_bytes, start) = (spec.payload_bytes, Stamp(clock::wall()));
        let request = SessionRequest { sender, reflector, payload_bytes, start, timeout_ns: SECOND, dscp: to.dscp };
        reflector.set_port(ask(control, &request.to_bytes(), message::read_accept_session, observer)?);
        peer.socket.connect(&reflector.into()).cannot(format!("reach {reflector}"))?;
        (peer.address, peer.trials) = (reflector, self.trials);
        ask(control, &message::start_sessions(), message::read_start_ack, observer).map(|()| peer)
    }
}
