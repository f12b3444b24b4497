//! Days-long flows between many hosts.
//!
//! A flow runs in *trials*: one for each repeat of the [plan](crate::plan), and a new one after each break. During a trial the
//! receiving agent writes a [`journal`], which the coordinator copies into its records. A [`log`] folds one flow's
//! records, and the [`timeline`] those of all flows, whether they are live or come from a file.

mod answer;
pub mod check;
mod cycles;
mod delay_steps;
mod grading;
pub mod journal;
pub mod log;
pub mod patterns;
pub mod places;
mod shared_losses;
mod summary;
pub mod timeline;
mod warnings;
