//! A run through breaks in its path and its control connection.

use wirepace_core::measure::event::Place;
use wirepace_core::packet::frame::Encapsulation;
use wirepace_core::results::result::TrialResult;
use wirepace_core::results::verdict::Verdict;
use wirepace_core::time::SECOND;
use wirepace_core::trial::Thresholds;
use wirepace_datapath::lock;

use super::setup::{Notes, codes};
use super::simulation::Fault::{self, ControlDown, ControlUp, PathDown, PathUp, Restart};
use super::simulation::{Simulation, flow_start};
use crate::control::message::Persistence;
use crate::coordinator::links::End::Far;
use crate::coordinator::{load, setup};

struct Run {
    result: TrialResult,
    notes: Notes,
    took_s: i64,
    resumptions: usize,
}

fn run(seconds: i64, script: &[(i64, Fault)]) -> Run {
    let (simulation, mut notes, load_ns) = (Simulation::new(script), Notes::default(), seconds * SECOND);
    let ready = setup::Ready::of_start(&flow_start(load_ns), Encapsulation::default());
    let (_, result) =
        load::run(&mut simulation.agents(true), 0, ready, Persistence::Outages { load_ns }, &mut notes).unwrap();
    let world = lock(&simulation.world);
    Run { result, notes, took_s: world.now.0 / SECOND, resumptions: world.resumptions }
}

fn outcome(result: &TrialResult) -> String {
    Thresholds { max_loss: Some(0.01), max_delay_ns: None }.assess(result).unwrap().outcome.unwrap().to_string()
}

#[test]
fn what_a_broken_connection_lost_is_sent_again_once() {
    let script = [(5, ControlDown(Far)), (20, ControlUp(Far)), (55, ControlDown(Far)), (70, ControlUp(Far))];
    let Run { result, notes, resumptions, .. } = run(60, &script);
    let flow = &result.flows[0];
    assert_eq!((result.verdict, flow.receiver.packets, flow.lost.total, resumptions), (Verdict::Valid, 6000, 0, 2));
    assert_eq!(codes(&notes.0), ["redialling", "reconnected", "redialling", "reconnected"]);
}

#[test]
fn an_outage_is_the_paths_for_as_long_as_the_sender_paused() {
    let result = run(60, &[(10, PathDown), (10, ControlDown(Far)), (40, PathUp), (40, ControlUp(Far))]).result;
    let flow = &result.flows[0];
    assert_eq!((flow.lost.path, flow.lost.total, flow.receiver.packets), (800, 800, 3000));
    let [outage] = flow.outages.as_deref().unwrap() else { panic!("{flow:?}") };
    assert_eq!((outage.start_ns / SECOND, outage.duration_ns / SECOND, outage.place), (10, 30, Some(Place::Path)));
    assert_eq!(flow.availability.unwrap().unavailable_seconds_on_path, 30);
    assert_eq!(outcome(&result), "fail");
}

#[test]
fn an_outage_that_lasts_to_the_end_is_one_too() {
    let result = run(20, &[(5, PathDown)]).result;
    let [outage] = result.flows[0].outages.as_deref().unwrap() else { panic!("{result:?}") };
    assert_eq!((outage.start_ns / SECOND, outage.duration_ns / SECOND, outage.place), (5, 15, Some(Place::Path)));
}

#[test]
fn dialling_ends_30_s_after_the_load_or_after_a_quarter_of_an_hour() {
    for (seconds, ends_s) in [(60, 90), (3600, 10 + 8 + 900 + 30)] {
        let Run { result, took_s, .. } = run(seconds, &[(10, ControlDown(Far))]);
        assert_eq!((result.verdict, result.flows[0].lost.total, took_s), (Verdict::Failed, 0, ends_s));
    }
}

#[test]
fn a_server_that_has_forgotten_the_load_fails_the_trial_and_not_the_path() {
    let Run { result, took_s, .. } = run(60, &[(10, Restart(Far))]);
    assert_eq!((result.verdict, result.flows[0].receiver.packets, took_s), (Verdict::Failed, 1000, 10));
    assert_eq!(outcome(&result), "inconclusive");
}
