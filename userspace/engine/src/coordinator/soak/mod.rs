//! Runs a soak. Each flow has a thread and connections of its own, so that one site's trouble holds up no other.

mod breaks;
mod closing;
mod flows;
mod preparation;
mod runner;
mod servers;
mod tcp_flow;
#[cfg(test)]
mod tests;
mod threads;

pub use flows::{begin, check, resume};
pub use preparation::{Route, check_access};
