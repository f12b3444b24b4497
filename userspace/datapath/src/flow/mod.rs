//! Flows as their users see them: set up in the best mode that works, started, read, and wound up.

mod heads;
mod host;
mod host_rules;
mod inbound;
mod keepalive;
mod listener;
mod open_receiver;
mod outbound;
mod port_count;
mod port_set;
mod role;
mod route;

pub use heads::Heads;
pub use host::{Datapath, HostOptions};
pub use inbound::{Inbound, InboundReport, ReceiveOptions};
pub use keepalive::Greeter;
pub use listener::Listener;
pub use outbound::{Outbound, SendOptions};
pub use port_set::PortSet;
pub use route::{NatTraversal, Route, TooBig};
