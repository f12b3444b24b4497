//! Days-long flows between many hosts.
//!
//! A flow runs as one long trial for each repeat of the [plan](crate::plan), and as a new one after a server has failed.
//! A [`log`] folds one flow's records, and the [`timeline`] those of all flows, whether they are live or come from a file.

mod answer;
pub mod check;
mod cycles;
mod delay_steps;
pub mod log;
pub mod patterns;
mod shared_losses;
mod summary;
pub mod tcp_flows;
pub mod timeline;
mod warnings;
