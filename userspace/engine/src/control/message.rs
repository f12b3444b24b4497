//! The messages. A session is `Hello` and `Meet`, then any number of surveys and trials. A trial is `Connect`,
//! `PrepareReceivers`, `PrepareSenders`, `Check`, `Arm`, `StartLoad`, `Drain` and `Finish`; a TCP trial is
//! `OpenStreams`, `Start` and `Cancel`. After a break under a load, a new connection begins with `Resume`.

use serde::{Deserialize, Serialize};
use wirepace_core::Failure;
use wirepace_core::findings::Notice;
use wirepace_core::host::HostRecord;
use wirepace_core::measure::probe_log::ProbeLog;
use wirepace_core::measure::tally::Tally;
use wirepace_core::results::journal::Entry;
use wirepace_core::results::outcome::{Drained, Sent};
use wirepace_core::results::result::{ClockBasis, EndSetup};
use wirepace_core::results::tcp::Sample;
use wirepace_core::spread::QueueMap;
use wirepace_core::time::{MILLISECOND, Stamp};
use wirepace_core::trial::{Capture, ClockChoice, FlowSpec, LocalEnd, TcpSpec, Timestamp};
use wirepace_core::trial::{Hops, Reach, RouteQuery};

pub use super::load::{ClockStep, HostTotals, LONGEST_OUTAGE_NS, Persistence, Position, RoleTotals, Start, Ticket};
use crate::source::ServerAddress;

/// From `Start` to the first packet: time for the last path checks to clear and for the workers to wake.
pub(crate) const START_LEAD_NS: i64 = 10 * MILLISECOND;

/// One direction of a flow, or one of its sub-flows. A round trip has two legs, and a spread flow one for each sub-flow.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Leg {
    pub flow: usize,
    pub spec: FlowSpec,
    pub ticket: Ticket,
}

/// How an agent reaches the other one.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Approach {
    /// Each flow gets a port of its own and calls the listener's.
    Call(ServerAddress),
    Listen,
    /// Two ports of one host, with no addresses.
    Direct {
        port: String,
        peer_mac: [u8; 6],
        is_near: bool,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// `may_reset` warns that the link may drop during set-up, and the control connection with it.
    Hello {
        version: String,
        may_reset: bool,
    },
    /// Where this end's sockets are to call from. It comes before `Meet`.
    CallFrom(LocalEnd),
    Meet {
        approach: Approach,
        ticket: Ticket,
    },
    /// How the receivers give ports to their queues, forward and in reverse. It comes after `Meet`.
    QueueMaps(Box<[Option<QueueMap>; 2]>),
    /// Tells the caller that the listener has heard it.
    Confirm,
    /// Find the largest payload, up to this, that reaches the other agent.
    Survey {
        top: u32,
    },
    Connect {
        legs: Vec<Leg>,
    },
    PrepareReceivers {
        peer: HostClock,
        clock: Option<ClockChoice>,
        interval_ns: i64,
        trace: bool,
    },
    /// The token of each leg that this agent sends.
    PrepareSenders {
        tokens: Vec<(usize, u32)>,
    },
    Check {
        legs: Vec<usize>,
        by_socket: bool,
    },
    /// The mode of this end of the leg didn't work, so later trials do without it.
    Refuse {
        leg: usize,
        reason: String,
    },
    /// Ends any trial, with no totals.
    Cancel,
    /// The other agent's workers are on these CPUs of the same kernel.
    Arm {
        peer_cpus: Vec<usize>,
    },
    StartLoad(Start),
    /// Lets the agent forget entries, and asks for its `Clock`.
    Acknowledge(Position),
    /// Takes the place of the connection that started the load. The agent answers with its `Clock`.
    Resume {
        ticket: Ticket,
        position: Position,
    },
    /// Whether the coordinator has lost the other agent.
    PeerIsCutOff(bool),
    /// A soak's result file has the trial whole, so the agent needn't keep it long.
    Release,
    /// Of TCP streams.
    Start,
    Stop,
    /// `None` if the sender has vanished.
    Drain {
        leg: usize,
        sent: Option<Sent>,
    },
    Finish,
    /// The listener says `Done` once it expects the streams, and each end once it has them.
    OpenStreams {
        spec: TcpSpec,
        tickets: Vec<Ticket>,
    },
    /// The side channel's probes and answers take this DSCP.
    MarkProbes {
        dscp: u8,
    },
    /// Give the side channel's log since the last such request. With a period, probe that often and keep a new one.
    TimeProbes {
        period_ns: Option<i64>,
    },
    /// The caller calls from a port for each ticket, and the end that would send the load traces each port's route.
    TraceRoutes {
        query: RouteQuery,
        tickets: Vec<Ticket>,
    },
}

impl Request {
    pub fn hello(may_reset: bool) -> Self {
        Self::Hello { version: env!("CARGO_PKG_VERSION").into(), may_reset }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    Hello {
        version: String,
        may_reset: bool,
    },
    Met(Side),
    Surveyed {
        largest_payload: u32,
        round_trip_ns: i64,
    },
    Connected(HostClock),
    /// Each leg's number, token and set-up.
    Prepared(Vec<(usize, u32, EndSetup)>),
    /// Whether the two kernels hear each other, whatever the engines do.
    CheckSent {
        path_alive: bool,
    },
    Checked {
        leg: usize,
        by_socket: bool,
        capture: Capture,
        timestamp: Timestamp,
        cpu: usize,
    },
    Done,
    Progress {
        leg: usize,
        sent: Sent,
    },
    SenderFinished {
        leg: usize,
        sent: Sent,
    },
    /// The next of the trial's journal entries, each with its leg. All but a trace are under their flow's first leg.
    Entries(Vec<(usize, Entry)>),
    /// Of all of a flow's entries so far.
    Total {
        leg: usize,
        tally: Box<Tally>,
        basis: ClockBasis,
    },
    /// All since a soak's trial began.
    ClockSteps(Vec<ClockStep>),
    /// The time on the clock that the entries are timed by, and when the coordinator asked for it.
    Clock {
        asked_ns: i64,
        now: Stamp,
    },
    Drained {
        leg: usize,
        drained: Drained,
    },
    Finished(Box<HostTotals>),

    StreamSample {
        stream: usize,
        sample: Sample,
    },
    Probes(ProbeLog),
    /// The listener's word on each of the ports of `TraceRoutes`.
    Reached(Vec<Reach>),
    /// The caller's ports, once it has been told to stop calling.
    CalledFrom(Vec<u16>),
    /// Each port's hops.
    Routes(Vec<Hops>),
    /// Comes when the load has ended.
    Observed(Box<HostRecord>),
    Notice(Box<Notice>),
    /// The agent's process has been told to stop, and will wait a moment for the trial to wind up.
    Stopping,
    /// The trial has failed, but the agent can still wind it up.
    Error(Failure),
    /// The agent has given the trial up.
    Aborted(Failure),
}

/// One end of the path.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Side {
    pub ipv6: bool,
    pub egress: Interface,
    pub ingress: Interface,
    /// How many CPUs the agent's workers may use.
    pub cpus: u32,
    /// Which queue each of the near end's ports arrives on here.
    pub queue_map: Option<QueueMap>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Interface {
    pub name: String,
    pub mtu: u32,
    pub vlan: bool,
    pub speed_bps: Option<f64>,
    /// How many queues it has for both directions.
    pub queues: Option<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HostClock {
    pub boot_id: Option<String>,
    /// What this host adds to its monotonic clock to stamp the trial's packets.
    pub anchor_ns: i64,
    pub read_error_ns: i64,
    pub synchronised_within_ns: Option<i64>,
}

impl HostClock {
    pub fn same_boot(&self, other: &Self) -> bool {
        self.boot_id.is_some() && self.boot_id == other.boot_id
    }
}
