//! The handshake's messages, which are all the same size, and what it ends in.

use std::net::SocketAddr;

use blake2::{Blake2s256, Digest};
use socket2::Socket;
use wirepace_core::packet::probe::{Kind, PROBE_BYTES, Probe};
use wirepace_core::time::Stamp;
use wirepace_datapath::{HANDSHAKE_BYTES, Handshake};

use crate::control::message::Ticket;

pub type Secret = [u8; 16];

/// A socket that is connected to the other agent.
pub struct Association {
    pub socket: Socket,
    pub local: SocketAddr,
    pub peer: SocketAddr,
    /// The interface by which the peer's packets come in.
    pub ingress: u32,
}

pub fn write(kind: Kind, first: &Secret, second: &Secret) -> Handshake {
    let mut message = [0; HANDSHAKE_BYTES];
    let probe = Probe { token: 0, kind, sequence: 0, sent: Stamp(0) };
    message.copy_from_slice(&[&probe.to_bytes()[..], first, second].concat());
    message
}

pub fn parse(bytes: &[u8]) -> Option<(Kind, Secret, Secret)> {
    let secrets = bytes.get(PROBE_BYTES..).filter(|_| bytes.len() == HANDSHAKE_BYTES)?;
    Some((Probe::parse(bytes)?.kind, *secrets.first_chunk()?, *secrets.last_chunk()?))
}

/// BLAKE2 allows no extension of a message, so a key at its start makes a MAC.
pub fn sign(key: &Secret, text: &[u8]) -> Secret {
    let digest = Blake2s256::new().chain_update(key).chain_update(text).finalize();
    std::array::from_fn(|index| digest[index])
}

/// What stands for a ticket on the path. The ticket itself stays secret, so that only its holder can answer.
pub fn name_of(ticket: &Ticket) -> Secret {
    sign(ticket, b"name")
}
