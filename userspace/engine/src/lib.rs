//! Trials between two hosts, on top of `wirepace_datapath`:
//!
//! - [`agent`]: one host's end of a trial, the same in a server, a client, `--lab` and `--loop`,
//! - [`control`]: the messages between a coordinator and its agents, and the channel that carries them,
//! - [`coordinator`]: drives two agents through trials and turns their totals into records,
//! - [`listen`]: measures someone else's stream, with no agent,
//! - [`facts`]: reads what a host and its NICs are like.

pub mod agent;
mod compat;
pub mod control;
pub mod coordinator;
pub mod facts;
pub mod listen;
mod lobby;
pub mod scrape;
pub mod server;

pub use compat::*;
use wirepace_datapath::internal::{duration, lock, random, spawn};
pub use wirepace_datapath::now;
