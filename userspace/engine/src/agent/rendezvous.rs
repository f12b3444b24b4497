//! How two agents find each other's UDP address, through any NAT and on a host with several addresses.
//!
//! The caller says `HELLO` with the name of a ticket that came over the control channel. The listener answers whatever
//! address that came from with a `CHALLENGE`, and sends there only once an `ANSWER` has signed it with the ticket. The
//! same exchange proves a new port that a NAT gives the caller later.

mod caller;
mod listener;
mod message;

pub use caller::{Call, Credentials, Repeater, is_any_new_port_answered};
pub use listener::{Expected, UdpListener};
pub use message::{Association, name_of};
