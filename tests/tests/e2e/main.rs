//! The binary, end to end. Nothing here depends on how fast the machine is: expected values come from injected faults.

#![allow(clippy::unwrap_used)]

mod addresses;
mod blame;
mod circuits;
mod clocks;
mod conclusions;
mod counting;
mod diagnose;
mod endings;
mod experiments;
mod files;
mod inside;
mod inspect;
mod iperf3;
mod lab;
mod ledgers;
mod listen;
mod live;
mod loaded_delay;
mod locate;
mod loop_settings;
mod marks;
mod metrics;
mod middleboxes;
mod nightly;
mod outages;
mod own_queue;
mod page;
mod paths;
mod profile;
mod pscheduler;
mod refusals;
mod reports;
mod selftest;
mod soaks;
mod spreading;
mod stamp;
mod targets;
mod tcp;
mod tcp_soak;
mod traffic;
mod twamp;
mod udpmon;
mod vary;
mod vdif;

/// A second's worth of jumbo frames that any machine and the faulty link keep up with.
const SLOW: &str = "--size 8972 --rate 1000pps --count 600";
const BRIEF: &str = "--rate 1000pps --count 100";
/// The sender makes up every stall of the machine, so that its trial stays valid.
const PATIENT: &str = "--catch-up 10s";

/// The most that the hosts and the faulty link add to the quickest of many packets.
const LEAST_DELAY_SLACK_NS: f64 = 1.5e6;

#[track_caller]
fn assert_least_delay(measured_ns: f64, injected_ns: f64) {
    assert!(
        (injected_ns..injected_ns + LEAST_DELAY_SLACK_NS).contains(&measured_ns),
        "{measured_ns} for {injected_ns}"
    );
}
