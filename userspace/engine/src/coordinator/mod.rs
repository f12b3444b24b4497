//! Drives two agents through trials, and turns their totals into records.

mod agents;
mod experiment;
mod links;
mod load;
pub mod looped;
mod observer;
mod remote;
mod setup;
pub mod soak;
mod tcp;
mod testbed;
#[cfg(test)]
mod tests;
mod trials;
mod warm_up;

pub use observer::Observer;
pub use remote::Remote;
pub use testbed::Target;
pub use trials::Coordinator;
