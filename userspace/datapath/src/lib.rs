//! Wirepace's packet engine. Pinned workers send paced UDP flows and measure every packet that arrives, over AF_XDP or
//! kernel sockets. It knows nothing of agents, control protocols or commands.
//!
//! A [`Datapath`] owns a host's workers and ports. Each user of it opens flows through a [`PortSet`]:
//!
//! 1. [`PortSet::receive`] gives an [`Inbound`] flow and its token, and [`PortSet::send`] an [`Outbound`] one.
//! 2. [`Outbound::check`] sends path checks until [`Inbound::poll`] reports that one has arrived.
//! 3. [`Outbound::start`] starts the load, and [`Inbound::poll`] gives what was measured in each interval.
//! 4. When [`Outbound::poll`] has the sender's totals, [`Inbound::drain`] waits for the last packets.
//!
//! `examples/two_ports.rs` does all of that between two ports of one host. [`PortSet::listen`] measures a stream from
//! other equipment.
//!
//! Under those, [`send`] and [`receive`] hold the one loop for each direction. Both are generic over their engine, and
//! [`xdp`] can run them on in-memory rings.

mod clock;
mod flow;
mod nic;
mod privileges;
pub mod receive;
pub mod send;
mod socket;
mod support;
mod worker;
pub mod xdp;

pub use clock::now;
pub use flow::{
    Datapath, HostOptions, Inbound, InboundReport, Listener, Outbound, PortSet, ReceiveOptions, Route, SendOptions,
};
pub use nic::Nic;
pub use worker::Wake;

/// What only Wirepace's own crates share. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::clock::WallClock;
    pub use crate::nic::{
        Attribution, DropCounters, Missed, NicDrops, PortCounters, choose_cpus, link_named, moderation_warning,
    };
    pub use crate::privileges::require_capabilities;
    pub use crate::socket::{Payload, send_from_this_thread};
    pub use crate::support::{duration, lock, random, spawn};
    pub use crate::worker::{EffortSample, SHORTEST_FOR_SHARES_NS, Task, Worker};
}
