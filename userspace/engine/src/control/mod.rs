//! How a coordinator talks to its agents. `docs/protocol.md` describes the wire.

pub mod channel;
mod connection;
pub mod key;
mod link;
mod load;
pub mod message;
pub(crate) mod nonce;

pub use link::{AgentLink, CoordinatorLink, Link, Patience};
