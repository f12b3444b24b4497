//! How a coordinator talks to its agents. `docs/protocol.md` describes the wire.

pub mod channel;
mod common;
mod connection;
pub mod key;
mod link;
pub mod message;
pub(crate) mod nonce;
pub(crate) mod redial;
pub mod stint;

pub use link::{AgentLink, CoordinatorLink, Link, Patience};
