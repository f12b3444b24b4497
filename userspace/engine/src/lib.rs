//! Trials between two hosts, on top of `wirepace_datapath`.
//!
//! A [`Coordinator`](coordinator::Coordinator) is the way in. It reaches a [`Target`](coordinator::Target), runs trials
//! and experiments there, and gives each record to an [`Observer`](coordinator::Observer). `examples/lab_trial.rs` does so.
//!
//! - [`coordinator`]: drives two agents through trials and turns their totals into records,
//! - [`agent`]: one host's end of a trial, the same in a [`server`], a client, `--lab` and `--loop`,
//! - [`control`]: the messages between a coordinator and its agents, and the channel that carries them,
//! - [`listen`]: measures someone else's stream, with no agent,
//! - [`multicast`]: sends one flow to a group, for any number of hosts to listen to,
//! - [`facts`]: reads what a host and its NICs are like.

pub mod agent;
pub mod control;
pub mod coordinator;
pub mod facts;
pub mod listen;
pub mod multicast;
mod pending;
pub mod port_setting;
pub mod scrape;
pub mod server;
mod source;

pub use source::{listen_failure, socket_address};
pub use wirepace_datapath::now;
