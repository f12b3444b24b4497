//! iperf3's protocol, as its client and as its server.
//!
//! The client opens a TCP connection and sends a cookie. The server then leads, with one byte for each [`message::state`]:
//! it asks for the parameters, has the streams opened, and starts the test. The client ends it, and they swap results.

mod client;
pub mod datagram;
pub mod message;
mod server;
mod tcp;
mod udp;

pub use client::Client;
pub use server::Server;
pub use udp::arrivals;

pub const PORT: u16 = 5201;
