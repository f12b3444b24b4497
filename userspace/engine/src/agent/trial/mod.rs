//! One trial at one agent.

mod clocks;
mod counters;
mod link_watch;
mod phases;
mod receivers;
mod senders;
mod watch;

pub use phases::Trial;
