//! TWAMP (RFC 5357) without authentication, as the control client and the session sender.

mod client;
pub mod message;
mod stream;

pub use client::Client;

pub const PORT: u16 = 862;
