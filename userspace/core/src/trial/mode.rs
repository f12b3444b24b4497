//! The engines and modes that an end of a flow can run with, and the user's choice among them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::named::named;

named! {
    /// Forward is from the host that runs the command, or from OUT to IN.
    Direction { Forward = "forward", Reverse = "reverse" }
}

named! { Engine { Xdp = "xdp", Kernel = "kernel" } }

named! { XdpMode { ZeroCopy = "zero-copy", Native = "native", Generic = "generic" } }

named! { Capture { Head = "head", Full = "full" } }

named! {
    /// How the kernel engine uses its sockets: a call for each packet, for each batch, or batches with GSO and GRO.
    SocketMode { Plain = "plain", Batched = "batched", Offload = "offload" }
}

named! {
    /// What an end actually runs with.
    Mode {
        ZeroCopy = "zero-copy",
        Native = "native",
        Generic = "generic",
        /// An AF_XDP sender without zero-copy. It needs no XDP program, so is neither native nor generic.
        Copy = "copy",
        Plain = "plain",
        Batched = "batched",
        Offload = "offload",
    }
}

named! {
    /// Where arrivals are stamped.
    Timestamp { Hardware = "hardware", Xdp = "xdp", Kernel = "kernel" }
}

named! {
    /// How to relate two hosts' clocks, when not left to choose.
    ClockChoice { External = "external", Estimated = "estimated" }
}

named! {
    /// Where to stamp arrivals, when not left to choose.
    TimestampChoice { Hardware = "hardware", Software = "software" }
}

impl Direction {
    #[must_use]
    pub fn opposite(self) -> Self {
        match self {
            Self::Forward => Self::Reverse,
            Self::Reverse => Self::Forward,
        }
    }
}

impl Mode {
    pub fn engine(self) -> Engine {
        match self {
            Self::ZeroCopy | Self::Native | Self::Generic | Self::Copy => Engine::Xdp,
            Self::Plain | Self::Batched | Self::Offload => Engine::Kernel,
        }
    }
}

/// The user's wishes for one end of a flow. `None` leaves a choice to the agent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct EndChoice {
    pub engine: Option<Engine>,
    pub xdp_mode: Option<XdpMode>,
    pub socket_mode: Option<SocketMode>,
}

impl EndChoice {
    pub fn allows_kernel(&self) -> bool {
        self.ladder(true).iter().any(|mode| mode.engine() == Engine::Kernel)
    }

    /// The modes to try, best first. A named engine or mode is never stepped down from.
    pub fn ladder(&self, sending: bool) -> Vec<Mode> {
        let xdp: &[Mode] = match (self.xdp_mode, sending) {
            (Some(XdpMode::ZeroCopy), _) => &[Mode::ZeroCopy],
            (Some(_), true) => &[Mode::Copy],
            (Some(XdpMode::Native), false) => &[Mode::Native],
            (Some(XdpMode::Generic), false) => &[Mode::Generic],
            (None, true) => &[Mode::ZeroCopy, Mode::Copy],
            (None, false) => &[Mode::ZeroCopy, Mode::Native, Mode::Generic],
        };
        let kernel = match self.socket_mode {
            Some(SocketMode::Plain) => Mode::Plain,
            Some(SocketMode::Offload) => Mode::Offload,
            Some(SocketMode::Batched) | None => Mode::Batched,
        };
        match (self.engine, self.xdp_mode) {
            (Some(Engine::Kernel), _) => vec![kernel],
            (Some(Engine::Xdp), _) | (None, Some(_)) => xdp.to_vec(),
            (None, None) => [xdp, &[kernel]].concat(),
        }
    }
}
