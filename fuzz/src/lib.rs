//! Each function hands any bytes to one of our parsers, and what it makes of them to the code that would use that.
//! None may panic. `seeds/` has inputs to start from, and those that once did harm.

#![allow(clippy::unwrap_used, reason = "a panic is how a target fails")]

mod files;
mod messages;
mod packets;
mod peers;

pub use files::{pci, plans, results, traces};
pub use messages::control;
pub use packets::{frames, stamp, streams, udpmon};
pub use peers::{iperf3, twamp};

/// Pieces with a one-byte length before each.
fn pieces(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (length, rest) = bytes.split_first()?;
        let piece;
        (piece, bytes) = rest.split_at(usize::from(*length).min(rest.len()));
        Some(piece)
    })
}
