//! One trial at one agent.

mod clocks;
mod counters;
mod phases;
mod receivers;
mod senders;

pub use phases::Trial;
