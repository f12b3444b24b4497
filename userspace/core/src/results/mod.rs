//! From what the ends report to a trial's result and verdict, and the records that carry those to every output.

pub mod accumulator;
pub mod availability;
mod blame;
pub mod directions;
pub mod document;
pub mod interruptions;
pub mod journal;
pub mod multicast;
pub mod outages;
pub mod outcome;
pub mod record;
pub mod result;
mod stall_effects;
pub mod tcp;
pub mod tcp_stream;
pub mod trial;
pub mod verdict;
