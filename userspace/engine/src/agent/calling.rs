//! Opens a caller's UDP sessions and TCP streams, and finds what stood in the way of one that didn't get through.

use std::io;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use socket2::Socket;
use wirepace_core::findings::{Error, Note};
use wirepace_core::time::MILLISECOND;
use wirepace_core::{Failure, Result};
use wirepace_datapath::now;

use super::rendezvous::{Association, Call, Credentials, Repeater, is_any_new_port_answered};
use super::side_channel::SideChannel;
use super::waiting::Waiting;
use crate::control::message::Ticket;
use crate::source::Source;

/// How long the side channel's first port gets, before it tries one that may take another of several parallel paths.
const FIRST_PORT_TIME_NS: i64 = 500 * MILLISECOND;
/// If some of several parallel paths were dead, the first session would work and this many more all fail at most once
/// in 90 times.
const NEW_PORTS: u32 = 32;
/// Long enough for a SYN to be sent again.
const CONNECTING_TIME: Duration = Duration::from_millis(1500);

/// How this end calls the other.
pub struct Caller {
    pub source: Source,
    pub tcp_port: u16,
    pub nonce: [u8; 16],
}

impl Caller {
    pub fn credentials(&self, ticket: Ticket) -> Arc<Credentials> {
        Credentials::new(ticket, self.nonce)
    }

    /// Calls with each ticket from its port, of which 0 is any, until the coordinator says that the listener has heard
    /// every call. Without a `side_channel`, the one call is that channel's. Free ports are not the user's choice.
    pub fn call(
        &self,
        ports: &[(Ticket, u16)],
        are_ports_free: bool,
        mut waiting: Waiting<'_>,
        side_channel: Option<&SideChannel>,
    ) -> Result<Vec<Association>> {
        let open = |&(ticket, port): &(Ticket, u16)| Call::new(&self.source, port, self.credentials(ticket));
        let mut calls = ports.iter().map(open).collect::<Result<Vec<_>>>()?;
        waiting.announce(|limit_ns| Note::WaitingForUdp { listener: self.source.peer.to_string(), limit_ns });
        let mut repeater = Repeater::default();
        let (mut port_chosen, mut port_time_ns) = (now(), FIRST_PORT_TIME_NS);
        while !waiting.step(|| self.why_unanswered(&calls, are_ports_free, side_channel))? {
            repeater.step(&mut calls);
            if let ([call], [port], None) = (&mut calls[..], ports, side_channel)
                && are_ports_free
                && !call.is_answered()
                && now() - port_chosen > port_time_ns
            {
                *call = open(port)?;
                port_chosen = now();
                port_time_ns = port_time_ns * 3 / 2;
            }
        }
        calls.into_iter().map(|call| call.into_association().ok_or_else(|| self.udp_blocked())).collect()
    }

    fn udp_blocked(&self) -> Failure {
        Failure::of(Error::UdpBlocked { listener: self.source.peer.to_string(), port: self.source.peer.port() })
    }

    /// Ports that the user chose may be the only ones that a firewall admits, so others prove nothing then.
    fn why_unanswered(&self, calls: &[Call], are_ports_free: bool, side_channel: Option<&SideChannel>) -> Failure {
        let listener = self.source.peer.to_string();
        if calls.iter().any(Call::reaches_another_server) {
            return Failure::of(Error::UdpReachesOtherServer { listener });
        }
        let working = side_channel.filter(|side_channel| side_channel.has_recent_answer(now()));
        let Some((call, side_channel)) = calls.iter().find(|call| !call.is_answered()).zip(working) else {
            return self.udp_blocked();
        };
        if are_ports_free && is_any_new_port_answered(call, NEW_PORTS, side_channel.round_trip_ns()) == Ok(false) {
            let sessions = calls.iter().filter(|call| call.is_answered()).count() as u32 + 1;
            return Failure::of(Error::SessionLimit { listener, protocol: "UDP".into(), sessions });
        }
        Failure::of(Error::PortBlocked { listener, local_port: call.local_port() })
    }

    pub fn tcp_source(&self) -> Source {
        self.source.to_port(self.tcp_port)
    }

    /// Why a TCP stream could not connect, after `earlier` had.
    pub fn why_unconnected(&self, earlier: u32, error: &io::Error) -> Failure {
        let listener = self.tcp_source().peer.to_string();
        if earlier > 0 && self.is_any_new_connection_accepted().is_ok_and(|is_accepted| !is_accepted) {
            return Failure::of(Error::SessionLimit { listener, protocol: "TCP".into(), sessions: earlier });
        }
        Failure::of(Error::StreamBlocked { listener, error: error.to_string() })
    }

    fn is_any_new_connection_accepted(&self) -> io::Result<bool> {
        let source = self.tcp_source();
        let begin = |_| {
            let socket = source.tcp()?;
            socket.set_nonblocking(true)?;
            // How it went shows in whether the socket gets a peer.
            let _ = socket.connect(&source.peer.into());
            Ok(socket)
        };
        let sockets = (0..NEW_PORTS).map(begin).collect::<io::Result<Vec<Socket>>>()?;
        thread::sleep(CONNECTING_TIME);
        Ok(sockets.iter().any(|socket| socket.peer_addr().is_ok()))
    }
}
