//! One end of a soak's stint. It outlives the coordinator that set it up, and any coordinator with its ticket can
//! collect what it has measured.

mod flow;
mod registry;
mod state;

pub use flow::{Flow, FlowFacts};
pub use registry::Stints;
#[cfg(test)]
pub use state::Stint;
