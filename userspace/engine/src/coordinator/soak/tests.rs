//! A flow's runner through the failures of its servers, on virtual time.

#![allow(clippy::unwrap_used)]

use std::sync::atomic::Ordering;

use wirepace_core::findings::Error;
use wirepace_core::measure::event::{Event, EventKind, Place};
use wirepace_core::packet::frame::Encapsulation;
use wirepace_core::plan::Plan;
use wirepace_core::results::record::Record;
use wirepace_core::results::result::TrialResult;
use wirepace_core::results::verdict::Verdict;
use wirepace_core::soak::timeline::Timeline;
use wirepace_core::time::SECOND;
use wirepace_core::{Failure, Result};
use wirepace_datapath::lock;

use super::preparation::{FlowSetup, Prepared, Purpose};
use super::runner::{Records, Runner};
use super::servers::Servers;
use super::threads::{Flags, FlowObserver};
use crate::coordinator::agents::Agents;
use crate::coordinator::links::End::{self, Far as Receiver, Near as Sender};
use crate::coordinator::links::Links;
use crate::coordinator::tests::simulation::Fault::{
    self, ControlDown, ControlUp, PathDown, PathUp, Restart, StepWallClock, UserStops,
};
use crate::coordinator::tests::simulation::{EPOCH_NS, Simulation, flow_start};

impl Servers for Simulation {
    fn wall_ns(&self) -> i64 {
        Links::wall_ns(self)
    }

    fn sleep(&mut self, ns: i64) {
        let until = self.now() + ns;
        while self.now() < until {
            self.tick();
        }
    }

    fn prepare(&mut self, _: Purpose<'_>, [duration_ns, _]: [i64; 2], _: &mut FlowObserver<'_>) -> Result<Prepared> {
        if !End::BOTH.into_iter().all(|end| self.is_in_reach(end)) {
            return Err(Failure::of(Error::NoGreeting { error: "out of reach".into() }));
        }
        if lock(&self.world).is_path_down {
            return Err(Failure::of(Error::UdpBlocked { listener: "the receiver".into(), port: 7230 }));
        }
        let setup =
            FlowSetup { start: flow_start(duration_ns), encapsulation: Encapsulation::default(), warnings: Vec::new() };
        Ok(Prepared { agents: self.agents(true), ports: [(); 2].map(|()| (String::new(), None)), setup })
    }

    fn unconnected(&mut self) -> Agents {
        self.agents(false)
    }
}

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
        let flags = Flags { stop: self.simulation.user_has_stopped.clone(), ..Flags::default() };
        flags.stop.store(false, Ordering::Relaxed);
        let log = self.timeline().logs().next().unwrap().clone();
        let records = Records { flow: "one", log, observer: FlowObserver::new("one", records, &flags) };
        Runner { plan: &self.plan, servers: self.simulation.clone(), armed: None, records }.run();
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

    fn trial_seconds(&self) -> Vec<i64> {
        let trials = self
            .records
            .iter()
            .filter_map(|record| if let Record::SoakTrial(trial) = record { Some(trial) } else { None });
        trials.map(|trial| (trial.utc_ns - EPOCH_NS) / SECOND).collect()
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
    assert_eq!(soak.trial_seconds(), [0, 3600, 7200]);
    assert_eq!((soak.result().verdict, soak.counts()), (Verdict::Valid, (3000, 0)));
}

#[test]
fn flows_go_on_without_a_coordinator_and_nothing_is_missed() {
    let script =
        [(5, ControlDown(Sender)), (5, ControlDown(Receiver)), (90, ControlUp(Sender)), (90, ControlUp(Receiver))];
    let soak = Soak::run("duration = '60s'", &script);
    assert_eq!((soak.result().verdict, soak.counts(), soak.trial_seconds()), (Verdict::Valid, (6000, 0), vec![0]));
}

#[test]
fn a_sender_with_no_coordinator_pauses_8_s_after_its_path_goes_and_goes_on_when_it_is_back() {
    let alone = [(4, ControlDown(Sender)), (4, ControlDown(Receiver)), (5, PathDown)];
    let mended = [(35, PathUp), (40, ControlUp(Sender)), (40, ControlUp(Receiver))];
    let soak = Soak::run("duration = '60s'", &[alone, mended].concat());
    assert_eq!((soak.counts(), soak.trial_seconds()), ((3000, 800), vec![0]));
    let summary = soak.timeline().conclude().summary;
    let events: Vec<_> =
        summary.events.iter().map(|event| (event.kind, event.duration_ns / SECOND, event.place)).collect();
    assert_eq!(events, [EventKind::Outage, EventKind::Loss].map(|kind| (kind, 30, Some(Place::Path))));
    assert_eq!((summary.time_missed[0].place, summary.time_missed[0].duration_ns / SECOND), (Place::Path, 22));
}

#[test]
fn the_last_packets_are_lost_too_though_no_coordinator_told_the_receiver_of_them() {
    let alone = [(4, ControlDown(Sender)), (4, ControlDown(Receiver)), (57, PathDown)];
    let soak =
        Soak::run("duration = '60s'", &[&alone[..], &[(90, ControlUp(Sender)), (90, ControlUp(Receiver))]].concat());
    assert_eq!((soak.result().flows[0].lost.path, soak.counts()), (300, (5700, 300)));
    assert_eq!(soak.events(EventKind::Outage).iter().map(|event| event.duration_ns).collect::<Vec<_>>(), [3 * SECOND]);
}

#[test]
fn a_server_that_restarts_is_an_outage_and_no_loss() {
    for role in [Sender, Receiver] {
        let soak =
            Soak::run("duration = '60s'", &[(10, ControlDown(role)), (10, Restart(role)), (30, ControlUp(role))]);
        assert_eq!((soak.result().verdict, soak.counts().1), (Verdict::Interrupted, 0), "{role:?}");
        assert_eq!((soak.trial_seconds(), soak.outage_causes()), (vec![0, 30], vec!["server-stopped"]), "{role:?}");
    }
}

#[test]
fn a_flow_that_cannot_start_is_tried_until_it_can() {
    let soak = Soak::run("duration = '60s'", &[(-1, PathDown), (21, PathUp)]);
    assert_eq!((soak.trial_seconds(), soak.outage_causes()), (vec![22], vec!["udp-blocked"]));
    assert!(soak.has_note("retrying"));
}

#[test]
fn a_user_who_stops_the_soak_loses_no_packet() {
    let soak = Soak::run("duration = '1h'", &[(10, UserStops)]);
    assert_eq!((soak.result().verdict, soak.counts()), (Verdict::Interrupted, (1001, 0)));
}

#[test]
fn a_receiver_out_of_reach_keeps_its_results_and_resume_records_each_thing_once() {
    let steps = [(2, StepWallClock(Receiver, SECOND)), (3, StepWallClock(Sender, SECOND))];
    let away = [(5, ControlDown(Receiver)), (20, StepWallClock(Receiver, SECOND)), (1000, ControlUp(Receiver))];
    let mut soak = Soak::run("duration = '60s'", &[&steps[..], &away].concat());
    assert!(soak.has_note("results-pending"));

    soak.simulation.sleep(1000 * SECOND);
    soak.resume();
    assert_eq!((soak.result().verdict, soak.counts()), (Verdict::Valid, (6000, 0)));
    let hosts: Vec<_> = soak.events(EventKind::ClockStep).iter().map(|event| event.host.as_deref().unwrap()).collect();
    assert_eq!(hosts, ["b.example.org", "a.example.org", "b.example.org"]);
}
