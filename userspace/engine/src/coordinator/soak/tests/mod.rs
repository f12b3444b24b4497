//! A flow's runner and both ends of its stints, through their failures, on virtual time.

#![allow(clippy::unwrap_used)]

mod simulation;

use std::sync::atomic::Ordering;

use wirepace_core::measure::event::{Event, EventKind};
use wirepace_core::plan::Plan;
use wirepace_core::results::record::Record;
use wirepace_core::results::result::TrialResult;
use wirepace_core::results::verdict::Verdict;
use wirepace_core::soak::timeline::Timeline;
use wirepace_core::time::{Mono, SECOND};

use super::runner::Runner;
use super::servers::Role::{Receiver, Sender};
use super::servers::Servers;
use super::threads::FlowObserver;
use simulation::Fault::{self, ControlDown, ControlUp, PathDown, PathUp, Restart, StepWallClock, UserStops};
use simulation::{EPOCH_NS, Simulation};

struct Soak {
    plan: Plan,
    simulation: Simulation,
    records: Vec<Record>,
}

impl Soak {
    fn run(schedule: &str, script: &[(i64, Fault)]) -> Self {
        let flow = "[[flow]]\nname = 'one'\nfrom = 'a.example.org'\nto = 'b.example.org'\nrate = '100pps'";
        let plan = Plan { start_utc_ns: Some(EPOCH_NS), ..Plan::parse(&format!("{schedule}\n{flow}")).unwrap() };
        let mut soak = Self { plan, simulation: Simulation::new(script), records: Vec::new() };
        soak.resume();
        soak
    }

    fn timeline(&self) -> Timeline {
        let mut timeline = Timeline::new(self.plan.clone());
        self.records.iter().for_each(|record| timeline.add(record));
        timeline
    }

    /// As a new coordinator, which knows only the records.
    fn resume(&mut self) {
        let (records, stored) = crossbeam_channel::unbounded();
        let (flags, log) = (self.simulation.flags.clone(), self.timeline().logs().next().unwrap().clone());
        flags.stop.store(false, Ordering::Relaxed);
        let observer = FlowObserver::new("one", records, &flags);
        Runner { plan: &self.plan, flow: "one", servers: &mut self.simulation, log, observer }.run();
        self.records.extend(stored.try_iter().flatten());
    }

    fn result(&self) -> TrialResult {
        self.timeline().conclude().trial
    }

    /// The packets received and lost.
    fn counts(&self) -> (u64, u64) {
        let flow = &self.result().flows[0];
        (flow.receiver.packets, flow.lost.total)
    }

    fn stint_seconds(&self) -> Vec<i64> {
        let stints = self
            .records
            .iter()
            .filter_map(|record| if let Record::SoakTrial(stint) = record { Some(stint) } else { None });
        stints.map(|stint| (stint.utc_ns - EPOCH_NS) / SECOND).collect()
    }

    fn events(&self, kind: EventKind) -> Vec<&Event> {
        let events =
            self.records.iter().filter_map(|record| if let Record::Event(event) = record { Some(event) } else { None });
        events.filter(|event| event.kind == kind).collect()
    }

    fn outage_causes(&self) -> Vec<&str> {
        self.events(EventKind::Outage).iter().filter_map(|event| event.cause_code.as_deref()).collect()
    }

    fn has_note(&self, code: &str) -> bool {
        self.records.iter().any(|record| matches!(record, Record::Notice(notice) if notice.code == code))
    }
}

#[test]
fn a_repeated_plan_runs_whole_at_each_of_its_times() {
    let soak = Soak::run("duration = '3h'\nrepeat = { every = '1h', for = '10s' }", &[]);
    assert_eq!(soak.stint_seconds(), [0, 3600, 7200]);
    assert_eq!((soak.result().verdict, soak.counts()), (Verdict::Valid, (3000, 0)));
}

#[test]
fn flows_go_on_without_a_coordinator_and_nothing_is_missed() {
    let script =
        [(5, ControlDown(Sender)), (5, ControlDown(Receiver)), (90, ControlUp(Sender)), (90, ControlUp(Receiver))];
    let soak = Soak::run("duration = '60s'", &script);
    assert_eq!((soak.result().verdict, soak.counts(), soak.stint_seconds()), (Verdict::Valid, (6000, 0), vec![0]));
}

#[test]
fn a_sender_with_no_coordinator_stops_8_s_after_its_path_goes_and_those_packets_are_one_loss() {
    let alone = [(4, ControlDown(Sender)), (4, ControlDown(Receiver)), (5, PathDown)];
    let mended = [(35, PathUp), (40, ControlUp(Sender)), (40, ControlUp(Receiver))];
    let soak = Soak::run("duration = '60s'", &[alone, mended].concat());
    assert_eq!(soak.counts().1, 800);
    assert_eq!(soak.events(EventKind::Loss).iter().map(|event| event.packets).collect::<Vec<_>>(), [Some(800)]);
    assert_eq!((soak.stint_seconds(), soak.outage_causes()), (vec![0, 40], vec!["no-answer", "server-unreachable"]));
}

#[test]
fn a_server_that_restarts_is_an_outage_and_no_loss() {
    for role in [Sender, Receiver] {
        let soak =
            Soak::run("duration = '60s'", &[(10, ControlDown(role)), (10, Restart(role)), (30, ControlUp(role))]);
        assert_eq!((soak.result().verdict, soak.counts().1), (Verdict::Interrupted, 0), "{role:?}");
        assert_eq!((soak.stint_seconds(), soak.outage_causes()), (vec![0, 30], vec!["server-stopped"]), "{role:?}");
    }
}

#[test]
fn a_flow_that_cannot_start_is_tried_until_it_can() {
    let soak = Soak::run("duration = '60s'", &[(-1, PathDown), (21, PathUp)]);
    assert_eq!((soak.stint_seconds(), soak.outage_causes()), (vec![22], vec!["udp-blocked"]));
    assert!(soak.has_note("retrying"));
}

#[test]
fn a_user_who_stops_the_soak_loses_no_packet() {
    let soak = Soak::run("duration = '1h'", &[(10, UserStops)]);
    let (received, lost) = soak.counts();
    assert!((1000..=1026).contains(&received), "the sender is asked four times a second: {received}");
    assert_eq!((soak.result().verdict, lost), (Verdict::Interrupted, 0));
}

#[test]
fn a_receiver_out_of_reach_keeps_its_results_for_a_week_and_resume_records_each_thing_once() {
    let steps = [(2, StepWallClock(Receiver, SECOND)), (3, StepWallClock(Sender, SECOND))];
    let away = [(5, ControlDown(Receiver)), (20, StepWallClock(Receiver, SECOND)), (1000, ControlUp(Receiver))];
    let mut soak = Soak::run("duration = '60s'", &[&steps[..], &away].concat());
    assert!(soak.has_note("results-pending"));
    let expires = |soak: &Soak| soak.simulation.stints[Receiver as usize].values().next().unwrap().expires().unwrap();
    assert_eq!((expires(&soak) - Mono(0)) / (86_400 * SECOND), 7);

    (&mut soak.simulation).sleep(1000 * SECOND);
    soak.resume();
    assert_eq!((soak.result().verdict, soak.counts()), (Verdict::Valid, (6000, 0)));
    let hosts: Vec<_> = soak.events(EventKind::ClockStep).iter().map(|event| event.host.as_deref().unwrap()).collect();
    assert_eq!(hosts, ["b.example.org", "a.example.org", "b.example.org"]);
    assert_eq!(expires(&soak) - soak.simulation.now, 60 * SECOND, "once it is recorded");
}
