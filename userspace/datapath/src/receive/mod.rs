//! The one receiving loop. An engine reads packets in batches and passes them to a sink, which measures them.
//!
//! A [`Receiver`] is the sink for one of our own flows, and [`Flows`] for several that share a queue. A
//! [`stream::StreamReceiver`] is the sink for other equipment's packets.

mod flows;
pub mod heads;
mod intervals;
mod nap;
mod nic_stamps;
mod receiver;
mod sink;
pub mod stream;
mod task;
mod tracer;

pub use flows::Flows;
pub use intervals::SharedOrigin;
pub use receiver::{Echo, Handle, Order, Receiver, Report, Setup, Totals};
pub use sink::{Arrival, Receive, Sink, Times};
pub(crate) use sink::{Datagram, DatagramSink, Origin};
pub(crate) use task::{Input, ReceiveTask};
