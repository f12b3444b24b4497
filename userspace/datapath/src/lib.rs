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
mod memory;
mod nic;
mod privileges;
pub mod receive;
pub mod send;
mod socket;
mod support;
mod worker;
pub mod xdp;

pub use clock::{WallClock, now};
pub use flow::{
    Datapath, Greeter, Heads, HostOptions, Inbound, InboundReport, Listener, NatTraversal, Outbound, PortSet,
    ReceiveOptions, Route, SendOptions, TooBig,
};
pub use memory::require_memory;
pub use nic::{
    Attribution, DropCounters, Missed, Nic, NicDrops, PortCounters, choose_cpus, counts_ring_overflows, link_named,
    moderation_warning,
};
pub use privileges::require_capabilities;
pub use socket::{FlowDirectory, HANDSHAKE_BYTES, Handshake, Payload, send_from_this_thread};
pub use support::{duration, lock, random, spawn};
pub use worker::{EffortSample, SHORTEST_FOR_SHARES_NS, Task, Wake, Worker};
