//! One host's end of any number of trials. Each coordinator drives it through a session of its own.

mod calling;
mod context;
mod limits;
mod load;
mod observation;
pub(crate) mod outbox;
mod peer_path;
mod rendezvous;
mod session;
mod shared;
mod side_channel;
mod streams;
mod subflow_ports;
mod timebase;
mod traceroute;
mod trial;
mod waiting;

pub use limits::{Activity, Budget, Limits, Reservation};
pub use observation::Observation;
pub use shared::{Agent, IntervalHook, ServerOptions};
pub use streams::{configure as configure_stream, transfer};
pub use wirepace_datapath::HostOptions;
