//! AF_XDP sockets. Four rings pass the ownership of UMEM chunks back and forth:
//!
//! ```text
//!             fill ring                        TX ring
//!   Inbox  ─────────────▶  kernel     Outbox  ─────────────────▶  kernel
//!          ◀─────────────                     ◀─────────────────
//!              RX ring                         completion ring
//! ```
//!
//! A chunk belongs to the kernel from the moment that it is published on a ring until it comes back on the other.
//! [`Inbox`] and [`Outbox`] touch only chunks that they hold, which is what makes their interfaces safe.

mod descriptor;
mod inbox;
mod kick;
pub mod model;
mod outbox;
mod release;
mod ring;
mod socket;
mod stamps;
mod umem;

pub use descriptor::Descriptor;
pub use inbox::{Frame, Inbox};
pub use kick::Kick;
pub use outbox::{Flushed, Layout, Outbox, PREFIX_BYTES, SINGLE_BUFFER_PAYLOAD};
pub use release::bind_when_free;
pub use socket::{Options, Queue, Socket, Stage};
pub use stamps::TransmitStamp;
pub use umem::CHUNK;
