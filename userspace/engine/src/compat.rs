//! Paths of earlier releases, whose items have moved.

/// Now in `wirepace_datapath`.
pub mod worker {
    pub use wirepace_datapath::Wake;
    pub use wirepace_datapath::receive::{Arrival, Receive, Sink, Times};
    pub use wirepace_datapath::send::Transmit;

    pub mod receiver {
        pub use wirepace_datapath::receive::{Echo, Handle, Order, Receiver, Report, Setup, Totals};
    }

    pub mod sender {
        pub use wirepace_datapath::send::{Handle, LONGEST_BLOCKAGE_NS, MOST_IN_BATCH, Order, Report, Sender, Trigger};
    }
}

/// Now in `wirepace_datapath`.
pub mod xdp {
    pub use wirepace_datapath::receive::Flows;
    pub use wirepace_datapath::xdp::{FlowFrames, QueueOut, SharedQueue};
}
