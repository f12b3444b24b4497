//! One packet, as the readers of traces and captures give it.

use std::net::SocketAddr;

use wirepace_core::measure::meter::Marks;
use wirepace_core::results::result::PacketSize;
use wirepace_core::time::Stamp;

/// The addresses and the token of a captured packet.
#[derive(Clone, Copy, Debug)]
pub struct Origin {
    pub from: SocketAddr,
    pub to: SocketAddr,
    pub token: u32,
}

/// One row of a trace, or one probe in a capture.
#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    /// What tells its flow from others.
    pub flow: &'a str,
    /// For a captured packet.
    pub origin: Option<Origin>,
    /// Each sub-flow of a flow has a sequence of its own.
    pub subflow: u32,
    pub sequence: u64,
    /// When it was sent and when it arrived, unless it was lost.
    pub times: Option<(Stamp, Stamp)>,
    /// Not for a packet that the snap length cut from its batch.
    pub is_send_time_known: bool,
    /// It was captured in a GSO or GRO batch, whose packets share one time of arrival.
    pub is_batched: bool,
    pub intact: bool,
    pub size: PacketSize,
    pub marks: Option<Marks>,
}

pub type Visit<'a> = &'a mut dyn FnMut(Entry<'_>) -> wirepace_core::Result<()>;

/// Fails once the user has interrupted.
pub type GoOn<'a> = &'a dyn Fn() -> wirepace_core::Result<()>;
