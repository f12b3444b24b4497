//! What the sending loop needs of an engine.

use std::io;

use wirepace_core::packet::frame::FrameTemplate;
use wirepace_core::packet::probe::Kind;
use wirepace_core::packet::vdif::Framer;
use wirepace_core::time::Stamp;
use wirepace_sys::xsk::{Flushed, TransmitStamp};

/// An engine's way out for one flow.
pub trait Transmit {
    /// Takes up to `packets` with consecutive sequence numbers, and returns how many. An error ends the flow.
    fn send(&mut self, kind: Kind, first: u64, packets: usize, sent: Stamp) -> io::Result<usize>;
    /// The same for a VDIF flow, whose next frame `framer` is at.
    fn send_vdif(&mut self, framer: Framer, kind: Kind, first: u64, packets: usize, sent: Stamp) -> io::Result<usize>;
    /// Moves along what was taken, and says how many packets this host has dropped since the last call.
    fn flush(&mut self) -> io::Result<Flushed>;
    /// A number that changes whenever packets that `flush` left waiting move on.
    fn progress(&self) -> u32;
    /// The queue's frames whose sending has yet to be completed, if the engine can tell.
    fn in_flight(&mut self) -> Option<usize> {
        None
    }
    /// When a recent frame was queued and when it left, if the driver tells. Each call asks for one more frame's times.
    fn next_stamp(&mut self) -> Option<TransmitStamp> {
        None
    }
    /// Makes later frames from these templates, which differ from the present ones only in their addresses. The kernel
    /// addresses a socket's packets itself.
    fn readdress(&mut self, _templates: Vec<FrameTemplate>) {}

    /// Gives up on the packets that have not left, and returns how many.
    fn abandon(&mut self) -> u64;
}
