//! One trial at one agent.

mod clocks;
mod counters;
mod drop_watch;
mod inside;
mod link_watch;
mod phases;
mod receivers;
mod senders;
mod stall_watch;
mod watch;

pub use phases::Trial;
