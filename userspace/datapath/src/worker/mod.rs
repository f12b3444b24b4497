//! Pinned threads that poll tasks. One worker runs all the tasks on its CPU, so two never spin against each other.

mod effort;
mod pool;
mod sleep;
mod stalls;
mod thread;

pub use effort::{EffortSample, SHORTEST_FOR_SHARES_NS};
pub use pool::{Lease, Pool};
pub use sleep::{Sleeper, Wake};
pub use thread::{Task, Worker};
