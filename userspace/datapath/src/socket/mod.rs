//! The kernel engine: a UDP socket for each flow.

mod input;
mod output;
mod rebinding;

pub use input::{HANDSHAKE_BYTES, Handshake};
pub(crate) use input::{RECEIVE_BUFFER_BYTES, SocketInput, most_merged};
pub use output::{Payload, send_from_this_thread};
pub(crate) use output::{Probes, SendTask, SocketOutput};
pub use rebinding::FlowDirectory;
