//! Drives two agents through trials, and turns their totals into records.

mod agents;
mod delay_line;
mod delay_probes;
mod experiment;
mod links;
mod load;
pub mod looped;
mod observer;
mod remote;
mod routed_loop;
mod routes;
mod selftest;
mod session;
mod setup;
pub mod soak;
mod tcp;
mod testbed;
#[cfg(test)]
mod tests;
mod totals;
mod trials;
mod vary;
mod warm_up;

pub use agents::interrupted;
pub use experiment::{FarHost, rest};
pub use observer::{Observer, Undisturbed};
pub use remote::Remote;
pub use routed_loop::Router;
pub use selftest::SelfTest;
pub use testbed::{PathOptions, Target};
pub use trials::Coordinator;
pub use vary::run_varied;
