//! The AF_XDP engine. Whole frames pass through AF_XDP sockets, and heads through the XDP program's ring buffers.

mod diagnosis;
mod input;
mod lane;
mod merged_rings;
mod parser;
mod port;
mod queue;
mod ring_table;
mod setup;
mod users;

pub(crate) use input::XdpInput;
pub(crate) use port::{FlowRule, Port, QueueUse};
pub use queue::{FlowFrames, QueueOut, SharedQueue};
pub(crate) use ring_table::Arrivals;
pub(crate) use setup::{Attached, Need, check_usable, frames_in_queue, open_queue, open_rings};
pub(crate) use users::Users;
