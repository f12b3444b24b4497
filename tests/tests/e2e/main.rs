//! The binary, end to end. Nothing here depends on how fast the machine is: expected values come from injected faults.

#![allow(clippy::unwrap_used)]

mod clocks;
mod counting;
mod endings;
mod experiments;
mod files;
mod inspect;
mod listen;
mod live;
mod page;
mod paths;
mod profile;
mod pscheduler;
mod refusals;
mod reports;
mod soaks;
mod spreading;
mod stamp;
mod targets;
mod udpmon;
mod vdif;

/// A second's worth of jumbo frames that any machine and the faulty link keep up with.
const SLOW: &str = "--size 8972 --rate 1000pps --count 600";
const BRIEF: &str = "--rate 1000pps --count 100";
