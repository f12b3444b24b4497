//! Talks to what is already there.
//!
//! - [`stamp`] and [`udpmon`]: each protocol's byte layouts and its responder's decisions, which do no I/O,
//! - [`responder`]: the sockets and threads that `serve` runs them on,
//! - [`peer`] and [`round_trips`]: the client's side, which yields the same records as a trial between two agents,
//! - [`iperf3`]: its client and its server, which set each test up over TCP,
//! - [`twamp`]: the control protocol that asks a router for a reflector, and [`directions`]: what its replies tell,
//! - [`pscheduler`]: perfSONAR's tool plugin.

mod admission;
mod bytes;
mod control;
pub mod directions;
pub mod iperf3;
pub mod peer;
pub mod pscheduler;
pub mod responder;
pub mod round_trips;
pub mod stamp;
mod timing;
pub mod twamp;
pub mod udpmon;
