//! UDP sockets: their options, and batches of datagrams in and out.

pub mod icmp;
mod inbox;
mod listening;
mod outbox;
mod socket;

pub use inbox::{Datagram, Inbox, OwnedDatagram};
pub use listening::Listening;
pub use outbox::{Outbox, PREFIX_BYTES, Sending};
pub(crate) use socket::stamp_arrivals;
pub use socket::{
    drops, enlarge_receive_buffer, open, report_marks, send_from, set_marks, set_traffic_class, unsent_bytes,
    wait_readable,
};
