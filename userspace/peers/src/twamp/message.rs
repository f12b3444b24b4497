//! The control messages of RFC 5357, section 3, and RFC 4656, section 3. Big-endian.

use std::net::{IpAddr, SocketAddr};

use wirepace_core::time::{SECOND, Stamp};

use crate::bytes::{field, put};
use crate::stamp::packet::Timestamp;

const UNAUTHENTICATED: u32 = 1;
/// What a sender's packet has before its padding.
const HEADER_BYTES: u32 = 14;

/// Why the server won't.
pub type Refusal = &'static str;

/// RFC 4656, section 3.3.
fn accepted(value: u8) -> Result<(), Refusal> {
    Err(match value {
        0 => return Ok(()),
        2 => "it had an internal error",
        3 => "it doesn't support some part of the request",
        4 => "the request is over its limits",
        5 => "it has no room at present",
        _ => "it gave no reason; check that it allows this host",
    })
}

/// The Set-Up-Response to a Server Greeting.
pub fn answer_greeting(greeting: &[u8; 64]) -> Result<[u8; 164], Refusal> {
    match field(greeting, 12).map_or(0, u32::from_be_bytes) {
        0 => Err("it offers this host no mode"),
        modes if modes & UNAUTHENTICATED == 0 => Err("it doesn't offer the unauthenticated mode"),
        _ => {
            let mut response = [0; 164];
            put(&mut response, 0, &UNAUTHENTICATED.to_be_bytes());
            Ok(response)
        }
    }
}

pub fn read_server_start(message: &[u8; 48]) -> Result<(), Refusal> {
    accepted(message[15])
}

pub struct SessionRequest {
    pub sender: SocketAddr,
    /// The server may choose another port.
    pub reflector: SocketAddr,
    pub payload_bytes: u32,
    pub start: Stamp,
    /// How long the reflector goes on after the session is stopped.
    pub timeout_ns: i64,
    pub dscp: u8,
}

impl SessionRequest {
    pub fn to_bytes(&self) -> [u8; 112] {
        let mut message = [0; 112];
        put(&mut message, 0, &[5, if self.sender.is_ipv4() { 4 } else { 6 }]);
        for (end, port_at, address_at) in [(self.sender, 12, 16), (self.reflector, 14, 32)] {
            put(&mut message, port_at, &end.port().to_be_bytes());
            match end.ip() {
                IpAddr::V4(address) => put(&mut message, address_at, &address.octets()),
                IpAddr::V6(address) => put(&mut message, address_at, &address.octets()),
            }
        }
        put(&mut message, 64, &self.payload_bytes.saturating_sub(HEADER_BYTES).to_be_bytes());
        put(&mut message, 68, &Timestamp::ntp(self.start).0.to_be_bytes());
        put(&mut message, 76, &(((i128::from(self.timeout_ns) << 32) / i128::from(SECOND)) as u64).to_be_bytes());
        message[84] = self.dscp;
        message
    }
}

/// The reflector's port, from an Accept-Session.
pub fn read_accept_session(message: &[u8; 48]) -> Result<u16, Refusal> {
    accepted(message[0])?;
    Some(u16::from_be_bytes([message[2], message[3]])).filter(|port| *port != 0).ok_or("it named no port")
}

pub fn start_sessions() -> [u8; 32] {
    let mut message = [0; 32];
    message[0] = 2;
    message
}

pub fn read_start_ack(message: &[u8; 32]) -> Result<(), Refusal> {
    accepted(message[0])
}

/// For one session.
pub fn stop_sessions() -> [u8; 32] {
    let mut message = [0; 32];
    put(&mut message, 0, &[3, 0, 0, 0, 0, 0, 0, 1]);
    message
}
