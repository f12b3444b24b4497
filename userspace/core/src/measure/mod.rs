//! Turns arrivals into counts, distributions and events, and relates two hosts' clocks.

pub mod bars;
pub mod clock;
pub mod distribution;
pub mod drift;
pub mod ecn;
pub mod event;
pub mod incident;
pub mod ledger;
pub mod link_history;
pub mod loaded_delay;
pub mod meter;
pub mod parts;
pub mod pauses;
pub mod peaks;
pub mod port_evidence;
pub mod probe_log;
pub mod recorder;
pub mod sequence;
pub mod spikes;
pub mod stalls;
pub mod tally;
