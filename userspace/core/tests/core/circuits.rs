//! `accept`, on a simulated link.

use wirepace_core::experiment::accept::{Accept, Way};
use wirepace_core::experiment::{Experiment, Step};
use wirepace_core::judge::ThresholdOutcome;
use wirepace_core::plan::circuit::Circuit;
use wirepace_core::time::MILLISECOND;
use wirepace_core::trial::{Direction, FlowSettings};

use crate::link::{CLEAN, Link, path};

const ORDER: &str = "circuit = 'LAB-1'\ndirection = 'forward'\nsteps = 1\nhold_time = '3s'
[[service]]\nname = 'voice'\ncir = '1M'\nmax_delay_variation = '2ms'";

/// One packet is 5 ms late in each of the first `late_trials`, in which the sender's longest send takes `send_ns`.
fn outcome(late_trials: usize, send_ns: i64) -> (ThresholdOutcome, u32) {
    let way = Way { direction: Direction::Forward, path: path(), hosts_mtu: 9000 };
    let mut accept = Accept::new(Circuit::parse(ORDER).unwrap(), vec![way], FlowSettings::default()).unwrap();
    let late = Link { extra_delay_ns: |sequence| Some(if sequence == 9 { 5 * MILLISECOND } else { 0 }), ..CLEAN };
    let mut trials = 0;
    while let Some(step) = accept.next() {
        let Step::Flows(spec) = step else { continue };
        let mut outcome = if trials < late_trials { &late } else { &CLEAN }.outcome(&spec.flows[0]);
        outcome.flows[0].sent.longest_send_ns = send_ns;
        accept.absorb(&outcome.result());
        trials += 1;
    }
    let service = &accept.summary().services[0];
    (service.outcome, service.steps[0].attempts)
}

#[test]
fn a_late_packet_fails_the_circuit_unless_the_sender_held_it() {
    assert_eq!(outcome(1, MILLISECOND), (ThresholdOutcome::Fail, 1));
    assert_eq!(outcome(1, 5 * MILLISECOND), (ThresholdOutcome::Pass, 2));
    assert_eq!(outcome(3, 5 * MILLISECOND), (ThresholdOutcome::Inconclusive, 3));
}
