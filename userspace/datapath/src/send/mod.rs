//! The one sending loop. A [`Sender`] keeps a flow's schedule, and an engine's [`Transmit`] takes the packets.

mod backlog;
mod backlog_gauge;
mod batch;
mod sender;
mod socket_backlog;
mod stamped_backlog;
mod transmit;

pub use backlog::Backlog;
pub use backlog_gauge::BacklogGauge;
pub use batch::MOST_IN_BATCH;
pub use sender::{Handle, LONGEST_BLOCKAGE_NS, Order, Report, Sender, Trigger, sending_failure};
pub(crate) use socket_backlog::SocketBacklog;
pub(crate) use stamped_backlog::StampedBacklog;
pub use transmit::Transmit;
