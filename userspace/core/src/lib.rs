//! Wirepace's measuring logic: what to send and when, what arrivals mean, and what may be claimed about them.
//!
//! Nothing here does I/O or reads a clock. Time is an argument, so everything runs on a simulated link as well.

pub mod access;
pub mod bars;
pub mod clock;
pub mod distribution;
pub mod drift;
pub mod event;
pub mod experiment;
pub mod failure;
pub mod frame;
pub mod host;
pub mod incident;
pub mod ledger;
pub mod listen;
pub mod meter;
pub mod outcome;
pub mod pacer;
pub mod path_size;
pub mod pauses;
pub mod probe;
pub mod record;
pub mod recorder;
pub mod replay;
pub mod result;
pub mod sequence;
pub mod show;
pub mod soak;
pub mod spread;
pub mod tally;
pub mod tcp;
pub mod time;
pub mod trial;
pub mod units;
pub mod vdif;
pub mod verdict;

pub use failure::{Context, Failure, Result};
