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

pub mod in_agent {
    pub use crate::agent::{IntervalHook as Witness, ServerOptions as Duties};
}

pub mod in_channel {
    pub use crate::control::channel::Incoming as Visitor;
}

pub mod in_message {
    use wirepace_core::results::outcome::DirectionOutcome;

    pub use crate::control::message::{HostTotals as HostAccount, RoleTotals as RoleAccount};

    impl HostAccount {
        #[doc(hidden)]
        pub fn way_to(&self, receiver: &Self) -> DirectionOutcome {
            self.direction_to(receiver)
        }
    }
}

/// A program no longer has to run itself again to restore the ports of a loop, and nothing here starts this command.
pub mod in_looped {
    use std::io;
    use std::os::fd::AsFd;

    use wirepace_core::{Context, Result};
    use wirepace_sys::link::Link;
    use wirepace_sys::namespace::Namespace;

    use crate::coordinator::looped::{PREFIX_LENGTH, address};

    pub const RESTORE_COMMAND: &str = "restore-loop";

    /// Waits for standard input to close, then puts a loop's ports back. Standard output is the namespace of `input`.
    pub fn restore(out: &str, input: &str, subnet: u16) -> Result<()> {
        let namespace = Namespace::from(io::stdout().as_fd().try_clone_to_owned().cannot("get the namespace")?);
        let home = Namespace::current().cannot("open this namespace")?;
        // An error ends the wait as the end of input does.
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        // Set-up may have failed before either change was made.
        let _ = Link::by_name(out).and_then(|link| link.remove_address(address(subnet, 1).into(), PREFIX_LENGTH));
        let move_home = || Link::by_name(input).map_or(Ok(()), |link| link.move_to(&home));
        let moved = namespace.run(move_home).and_then(|moved| moved);
        moved.and_then(|()| Link::by_name(input)?.set_up()).cannot(format!("put {input} back"))
    }
}
