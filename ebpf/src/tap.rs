//! The program that counts sockets' packets at a port, and the keys of its counters.

use std::net::{IpAddr, SocketAddr};

pub const PROGRAM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/tap.o"));

/// Which packets one counter counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counted {
    /// `probe_at` is the probe's offset in the payload.
    Probes { token: u32, probe_at: u8, kind: u8, leaving: bool },
    /// All that arrives for an address and port.
    Stream(SocketAddr),
}

impl Counted {
    pub fn key(self) -> [u8; 8] {
        let (name, detail, kind, subject) = match self {
            Self::Probes { token, probe_at, kind, leaving } => (token, probe_at.into(), kind, leaving.into()),
            Self::Stream(destination) => (folded(destination.ip()), destination.port(), 0, 2_u8),
        };
        (u64::from(name) << 32 | u64::from(detail) << 16 | u64::from(kind) << 8 | u64::from(subject)).to_ne_bytes()
    }
}

fn folded(address: IpAddr) -> u32 {
    match address {
        IpAddr::V4(address) => address.to_bits(),
        IpAddr::V6(address) => {
            address.octets().as_chunks().0.iter().fold(0, |sum, word| sum ^ u32::from_be_bytes(*word))
        }
    }
}
