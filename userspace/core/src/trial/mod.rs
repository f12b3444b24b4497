//! What a trial is asked to do, and when each of its packets is due.

mod catch_up;
mod data_address;
pub mod lab;
mod local_end;
mod marking;
mod mix;
mod mode;
pub mod pacer;
mod path;
pub mod path_size;
mod pattern;
mod routes;
mod spec;
mod tcp;
mod thresholds;
mod vdif;

pub use catch_up::CatchUpPeriod;
pub use data_address::DataAddress;
pub use local_end::{Family, LocalEnd, PortRange, ZonedAddress, needs_zone, zone_wanted};
pub use marking::{Ecn, parse_dscp, parse_ecn};
pub use mix::{Mix, MixedSize};
pub use mode::{
    Capture, ClockChoice, Direction, EndChoice, Engine, Mode, SocketMode, Timestamp, TimestampChoice, XdpMode,
};
pub use path::PathFacts;
pub use pattern::{Limit, Pattern};
pub use routes::{Hops, PortRoute, Reach, RouteQuery};
pub use spec::{
    DEFAULT_CATCH_UP_NS, FlowSettings, FlowSpec, LONGEST_WAIT_NS, MOST_FLOWS, MOST_PACKETS, MOST_PORTS, MOST_SUBFLOWS,
    MOST_SUBFLOWS_IN_TRIAL, SHORTEST_INTERVAL_NS, TrialSpec, check_flow_count, check_interval, check_payload,
    check_spread, parse_spread,
};
pub use tcp::TcpSpec;
pub use thresholds::Thresholds;
