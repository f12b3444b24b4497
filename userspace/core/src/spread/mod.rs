//! One flow shared among sub-flows. Each has its own port and sequence, so it can have a queue and a CPU of its own.

mod intervals;
mod rss;
mod search;
mod split;
mod warm_up;

pub use crate::measure::tally::IntervalReport;
pub use intervals::IntervalMerger;
pub use rss::{PortPicker, QueueMap, Rss, Symmetry};
pub use search::{Decision, Options, Search};
pub use split::{merge_drained, merge_sent, split};
pub use warm_up::{Choice, Reading, WarmUpHistory, is_light, warm_up_flow};
