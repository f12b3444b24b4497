//! A trial's result and verdict, and the records that carry them to every output.

mod blame;
pub mod document;
pub(crate) mod interval_sum;
pub mod multicast;
pub mod outage;
pub mod outcome;
pub mod record;
pub mod result;
pub mod tcp;
pub mod tcp_stream;
pub(crate) mod validity;
pub mod verdict;
