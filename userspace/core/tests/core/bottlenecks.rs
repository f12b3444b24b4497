//! Findings and diagnoses for hosts that no test machine has.

use wirepace_core::experiment::bottleneck::{Bottleneck, Confidence, Diagnosis, Discarded, ceilings, diagnose};
use wirepace_core::experiment::profile::Profile;
use wirepace_core::experiment::{Common, Experiment, Step};
use wirepace_core::host::counters::{Counters, CpuTime, Shaper};
use wirepace_core::host::findings::{self, Severity};
use wirepace_core::host::pci::{Device, Pcie, Role};
use wirepace_core::host::pcie_model::tlp_bps;
use wirepace_core::host::{Facts, HostRecord, Interrupt, Nic, SleepState, System, UpTo};
use wirepace_core::measure::ledger::Lost;
use wirepace_core::results::result::{EndSetup, FlowResult, SubflowResult};
use wirepace_core::time::SECOND;
use wirepace_core::trial::pacer::Lateness;
use wirepace_core::trial::{Direction, FlowSettings, FlowSpec, Limit, Mode, Pattern};
use wirepace_core::units::Rate;

/// A card that can do 5 GT/s x8 with an MPS of 512, under a port that can too.
fn slot(speed_gts: f64, width: u32, mps: u32) -> Vec<Device> {
    let pcie = |role| Pcie {
        role: Some(role),
        speed_gts: Some(speed_gts),
        width: Some(width),
        max_speed_gts: Some(5.0),
        max_width: Some(8),
        mps: Some(mps),
        max_mps: Some(512),
        mrrs: Some(512),
        aspm: Some(Vec::new()),
        tlp_bps: tlp_bps(speed_gts, width, mps),
    };
    let device = |address: &str, role| Device {
        address: address.into(),
        is_network: role == Role::Lower,
        pcie: Some(pcie(role)),
        ..Device::default()
    };
    vec![device("0000:03:00.0", Role::Lower), device("0000:00:02.0", Role::Upper)]
}

fn healthy() -> HostRecord {
    let nic = Nic {
        name: "eth2".into(),
        carrier: true,
        speed_bps: Some(1e10),
        mtu: 9000,
        rx_ring: Some(UpTo { now: 4096, max: 4096 }),
        near_cpus: Some(vec![0, 1, 2, 3]),
        interrupts: vec![Interrupt { number: 40, cpus: vec![1] }],
        pci: slot(5.0, 8, 256),
        ..Nic::default()
    };
    HostRecord {
        facts: Facts { nic, ..Facts::default() },
        counters: Counters { elapsed_ns: SECOND, ..Counters::default() },
    }
}

fn host(change: impl FnOnce(&mut HostRecord)) -> HostRecord {
    let mut host = healthy();
    change(&mut host);
    host
}

fn counted(name: &str) -> HostRecord {
    host(|host| host.counters.nic = Some([(name.into(), 500)].into()))
}

/// A second of jumbo frames, asked for at 10G, with both workers on CPU 2.
fn flow(sent_gbps: f64, received_gbps: f64, book: impl FnOnce(&mut FlowResult, u64)) -> FlowResult {
    let packets = |gbps: f64| (gbps * 1e9 / 9038.0 / 8.0) as u64;
    let setup =
        EndSetup { cpu: Some(2), buffer_packets: Some(8192), ..EndSetup::new(Mode::Native, "eth2".into(), None) };
    let mut flow = FlowResult { frame_bytes: Some(9018), lost: Lost::default(), ..FlowResult::default() };
    (flow.sender.packets, flow.sender.wire_bps, flow.sender.requested_wire_bps) =
        (packets(sent_gbps), Some(sent_gbps * 1e9), Some(1e10));
    (flow.sender.span_ns, flow.sender.blocked_ns, flow.sender.setup) = (Some(SECOND), Some(0), Some(setup.clone()));
    (flow.receiver.wire_bps, flow.receiver.setup) = (Some(received_gbps * 1e9), Some(setup));
    book(&mut flow, packets(sent_gbps) - packets(received_gbps));
    flow
}

#[test]
fn each_constructed_limit_is_named_with_its_remedy() {
    use Bottleneck::*;
    let held = |gbps| flow(gbps, gbps, |flow, _| flow.sender.blocked_ns = Some(SECOND / 2));
    let in_nic = |gbps| flow(10.0, gbps, |flow, lost| flow.lost.nic = lost);
    let slow = || flow(6.0, 6.0, |_, _| ());
    let stalled_at = |gbps: f64, stalls| {
        let stalled_ns = ((1.0 - gbps / 10.0) * 1e9) as i64;
        flow(gbps, gbps, |flow, _| flow.sender.lateness = Some(Lateness { stalls, stalled_ns, max_late_ns: 0 }))
    };
    let at_1g = |lost| flow(1.0, 1.0, |flow, _| (flow.sender.requested_wire_bps, flow.lost) = (Some(1e9), lost));
    let unread = |width| {
        host(|host| {
            host.facts.nic.pci = slot(5.0, width, 256);
            let devices = host.facts.nic.pci.iter_mut().flat_map(|device| &mut device.pcie);
            devices.for_each(|pcie| (pcie.mps, pcie.mrrs, pcie.tlp_bps) = (None, None, None));
        })
    };
    let nominal = || host(|host| host.facts.nic.speed_bps = Some(1e9));
    let at_x2 = || host(|host| host.facts.nic.pci = slot(5.0, 2, 256));
    let far = || host(|host| host.facts.nic.near_cpus = Some(vec![8, 9]));
    let idle = || {
        let time = CpuTime { cpu: 2, user_ns: SECOND / 10, idle_ns: SECOND / 10 * 9, ..CpuTime::default() };
        host(|host| host.counters.cpus = Some(vec![time]))
    };
    // The load's second, and a second's wait for the lost packets.
    let full_and_then_idle = host(|host| {
        host.counters.elapsed_ns = 2 * SECOND;
        host.counters.cpus = Some(vec![CpuTime { cpu: 2, user_ns: SECOND, idle_ns: SECOND, ..CpuTime::default() }]);
    });
    let swamped =
        host(|host| host.counters.cpus = Some(vec![CpuTime { cpu: 1, softirq_ns: SECOND, ..CpuTime::default() }]));
    let stalled = host(|host| host.counters.nic_gauges = [("outbound_pci_stalled_wr".into(), 70)].into());
    // 5 GT/s x2 at MPS 256 carries about 6.8 Gbit/s of jumbo frames, and 2.5 GT/s x8 at MPS 128 about 10.2.
    let mps_128 = host(|host| {
        host.facts.nic.pci = slot(2.5, 8, 128);
        host.facts
            .nic
            .pci
            .iter_mut()
            .flat_map(|device| &mut device.pcie)
            .for_each(|pcie| pcie.max_speed_gts = Some(2.5));
    });
    for (flow, sender, receiver, wanted, remedy) in [
        (flow(10.0, 10.0, |_, _| ()), healthy(), healthy(), Link, "faster link"),
        (flow(10.0, 4.0, |flow, lost| flow.lost.path = lost), at_x2(), healthy(), Path, "burst"),
        (held(6.5), at_x2(), healthy(), Pcie, "trained at 5 GT/s x2"),
        (in_nic(6.5), healthy(), at_x2(), Pcie, "On the receiver"),
        (in_nic(9.1), healthy(), mps_128, Pcie, "pcie_bus_perf"),
        (in_nic(7.0), healthy(), stalled, Pcie, "faster slot"),
        (in_nic(7.0), healthy(), far(), Pcie, "--cpus from 8-9"),
        (
            in_nic(7.0),
            healthy(),
            host(|host| host.facts.nic.rx_ring = Some(UpTo { now: 64, max: 4096 })),
            Nic,
            "ethtool -G eth2 rx 4096",
        ),
        (in_nic(7.0), healthy(), swamped, ReceiverCpu, "--spread"),
        (held(6.0), counted("rx_flow_control_xoff"), healthy(), Path, "first switch"),
        (held(6.0), counted("rx_pause_ctrl_phy"), counted("tx_pause_ctrl_phy"), Nic, "inspect eth2"),
        (held(6.0), healthy(), healthy(), Nic, "inspect eth2"),
        (slow(), healthy(), healthy(), SenderCpu, "more cores"),
        (stalled_at(9.5, 0), healthy(), healthy(), Unknown, "longer --time"),
        (stalled_at(6.0, 40), idle(), healthy(), SenderCpu, "throttles"),
        (slow(), idle(), healthy(), Unknown, "throttles"),
        (stalled_at(9.5, 1), healthy(), healthy(), Unknown, "longer --time"),
        (stalled_at(6.0, 40), healthy(), healthy(), SenderCpu, "more cores"),
        (at_1g(Lost { sender: 1, ..Lost::default() }), healthy(), healthy(), Unknown, "--rate max"),
        (at_1g(Lost { sender: 12_000, path: 50, ..Lost::default() }), healthy(), healthy(), Nic, "inspect eth2"),
        (at_1g(Lost { path: 70, ..Lost::default() }), healthy(), healthy(), Path, "lower rate"),
        (in_nic(6.5), healthy(), unread(8), Unknown, "as root"),
        (in_nic(6.5), healthy(), unread(2), Unknown, "trained at 5 GT/s x2"),
        (flow(10.0, 5.0, |flow, lost| flow.lost.receiver = lost), nominal(), nominal(), ReceiverCpu, "longer --time"),
        (slow(), far(), healthy(), SenderCpu, "--cpus from 8-9"),
        (flow(2.0, 2.0, |_, _| ()), at_x2(), healthy(), SenderCpu, "more cores"),
        (flow(10.0, 5.0, |flow, lost| flow.lost.receiver = lost), healthy(), idle(), ReceiverCpu, "throttles"),
        (flow(10.0, 5.0, |flow, lost| flow.lost.receiver = lost), healthy(), full_and_then_idle, ReceiverCpu, "own"),
        (flow(10.0, 5.0, |flow, lost| flow.lost.unattributed = lost), healthy(), healthy(), Unknown, "nothing else"),
        (
            flow(1.0, 1.0, |flow, _| flow.sender.requested_wire_bps = Some(1e9)),
            healthy(),
            healthy(),
            Unknown,
            "--rate max",
        ),
    ] {
        let found = diagnose(&flow, [&sender, &receiver], Discarded::default());
        assert!(
            found.bottleneck == wanted && found.suggestion.contains(remedy),
            "not {wanted} with '{remedy}': {found:?}"
        );
    }
}

/// The same flow between kernel sockets.
fn by_sockets(mut flow: FlowResult) -> FlowResult {
    let setup = Some(EndSetup::new(Mode::Batched, "eth2".into(), None));
    flow.sender.setup = setup.clone();
    flow.receiver.setup = setup;
    flow.receiver.packets_per_second = flow.receiver.wire_bps.map(|bps| bps / 9038.0 / 8.0);
    flow
}

#[test]
fn a_shaper_is_named_only_if_it_held_the_flow_back() {
    let shaped = |gbps: u64, drops, overlimits| {
        let shaper = Shaper { kind: "tbf".into(), rate_bps: Some(gbps * 1_000_000_000), drops, overlimits };
        host(|host| host.counters.shapers = vec![shaper])
    };
    let held = || flow(4.0, 4.0, |flow, _| flow.sender.blocked_ns = Some(SECOND / 2));
    let lossy = |book: fn(&mut FlowResult, u64)| by_sockets(flow(10.0, 4.0, book));
    let kept_up = by_sockets(flow(3.9, 3.9, |flow, _| flow.sender.requested_wire_bps = Some(3.9e9)));
    for (flow, sender, wanted) in [
        (by_sockets(held()), shaped(4, 0, 900), Bottleneck::Shaper),
        (lossy(|flow, lost| flow.lost.sender = lost), shaped(4, 83_000, 900), Bottleneck::Shaper),
        (lossy(|flow, lost| flow.lost.unattributed = lost), shaped(4, 83_000, 900), Bottleneck::Shaper),
        (lossy(|_, _| ()), shaped(4, 0, 900), Bottleneck::Shaper),
        (lossy(|flow, lost| flow.lost.path = lost), shaped(20, 0, 3), Bottleneck::Path),
        (held(), shaped(4, 0, 900), Bottleneck::Nic),
        (kept_up, shaped(4, 0, 900), Bottleneck::Unknown),
    ] {
        let found = diagnose(&flow, [&sender, &healthy()], Discarded::default());
        assert_eq!(found.bottleneck, wanted, "{found:?}");
    }
}

#[test]
fn a_firewall_is_named_only_if_the_stack_dropped_packets_and_a_chain_can() {
    let filtering = || {
        host(|host| {
            host.facts.nic.input_firewall = Some("filter input".into());
            host.facts.nic.output_firewall = Some("filter output".into());
        })
    };
    let at_receiver = || by_sockets(flow(10.0, 4.0, |flow, lost| flow.lost.receiver = lost));
    let at_sender = || by_sockets(flow(10.0, 4.0, |flow, lost| flow.lost.sender = lost));
    let (none, all) = (Discarded::default(), at_receiver().lost.receiver);
    for (flow, hosts, discarded, wanted) in [
        (at_receiver(), filtering(), Discarded { receiver: all, ..none }, Bottleneck::Firewall),
        (at_receiver(), healthy(), Discarded { receiver: all, ..none }, Bottleneck::Unknown),
        (at_receiver(), filtering(), none, Bottleneck::ReceiverCpu),
        (at_sender(), filtering(), none, Bottleneck::Firewall),
        (at_sender(), healthy(), none, Bottleneck::Unknown),
        (at_sender(), filtering(), Discarded { sender: all, ..none }, Bottleneck::Unknown),
    ] {
        let found = diagnose(&flow, [&hosts, &hosts], discarded);
        assert_eq!(found.bottleneck, wanted, "{found:?}");
    }
}

#[test]
fn a_flat_out_flow_with_unattributed_loss_is_repeated_at_a_set_rate() {
    let way = |direction| Common { direction, settings: FlowSettings::default(), path: crate::link::path() };
    let ways = [Direction::Forward, Direction::Reverse].map(way);
    let mut profile = Profile::new(ways, &[8972], Rate::Max, Limit::Count(3000)).unwrap();
    let link = crate::link::Link { bottleneck: Some((1e9, 2e4)), send_cost_ns: 20_000, ..crate::link::CLEAN };
    while let Some(Step::Udp(spec) | Step::Traced(spec)) = profile.next() {
        let mut trial = link.run(&spec);
        if spec.pattern == Pattern::Max {
            let lost = &mut trial.flows[0].lost;
            lost.unattributed += std::mem::take(&mut lost.path);
        }
        profile.absorb(&trial);
    }
    assert_eq!(profile.summary().diagnosis.unwrap().bottleneck, Bottleneck::Path);
}

/// Profiles jumbo frames at 10G into a receiver whose slot is 5 GT/s x`width`, and whose NIC drops what its `workers`,
/// of `worker_gbps` each, don't take.
fn profile_of_receiver(width: u32, workers: usize, worker_gbps: f64) -> Diagnosis {
    let receiver = host(|host| host.facts.nic.pci = slot(5.0, width, 256));
    let slot_gbps = ceilings(9018, [&healthy(), &receiver])[1].unwrap() / 1e9;
    let way = |direction| Common { direction, settings: FlowSettings::default(), path: crate::link::path() };
    let ways = [Direction::Forward, Direction::Reverse].map(way);
    let mut profile = Profile::new(ways, &[8972], Rate::WireBps(1e10), Limit::TimeNs(SECOND)).unwrap();
    while let Some(Step::Udp(spec) | Step::Traced(spec)) = profile.next() {
        let busy = workers.min(spec.subflows() as usize);
        let mut flow =
            flow(10.0, (busy as f64 * worker_gbps).min(slot_gbps).min(10.0), |flow, lost| flow.lost.nic = lost);
        flow.subflows = vec![SubflowResult { local_port: 0, sent: 0, received: 0, lost: 0 }; spec.subflows() as usize];
        flow.receiver.setup.as_mut().unwrap().cpus = (0..busy).collect();
        let mut trial = crate::link::CLEAN.run(&FlowSpec { limit: Limit::Count(100), ..spec });
        trial.flows = vec![flow];
        (trial.hosts.near, trial.hosts.far) = (Some(healthy()), Some(receiver.clone()));
        profile.absorb(&trial);
    }
    profile.summary().diagnosis.unwrap()
}

#[test]
fn spreading_tells_a_slow_worker_from_a_narrow_slot() {
    let verdict = |found: Diagnosis| (found.bottleneck, found.confidence);
    assert_eq!(verdict(profile_of_receiver(2, 4, 20.0)), (Bottleneck::Pcie, Confidence::High), "the slot alone");
    assert_eq!(verdict(profile_of_receiver(8, 4, 4.0)).0, Bottleneck::ReceiverCpu, "the worker alone");
    // The slot carries about 6.8 Gbit/s, so one worker's 6 looks like its ceiling.
    let near_ceiling = profile_of_receiver(2, 4, 6.0);
    assert!(near_ceiling.bottleneck == Bottleneck::ReceiverCpu && near_ceiling.suggestion.contains("--spread 2"));
    assert_eq!(verdict(profile_of_receiver(2, 1, 6.0)), (Bottleneck::Pcie, Confidence::Medium), "no second worker");
}

#[test]
fn a_rate_that_got_through_is_no_limit() {
    let at_100m = flow(0.1, 0.1, |flow, _| flow.sender.requested_wire_bps = Some(1e8));
    assert!(diagnose(&at_100m, [&healthy(), &healthy()], Discarded::default()).no_limit_reached);
    assert!(!diagnose(&flow(6.0, 6.0, |_, _| ()), [&healthy(), &healthy()], Discarded::default()).reached_no_limit());
}

#[test]
fn findings_come_worst_first_and_a_healthy_host_has_none() {
    let system = System {
        clock_source: Some("tsc".into()),
        synchronised_within_ns: Some(1000),
        governors: vec!["performance".into()],
        ..System::default()
    };
    assert_eq!([findings::of_nic(&healthy().facts.nic), findings::of_system(&system)].concat(), []);

    let system = System {
        deepest_sleep: Some(SleepState { name: "C6".into(), exit_ns: 133_000 }),
        synchronised_within_ns: None,
        ..system
    };
    let interrupts = vec![Interrupt { number: 40, cpus: vec![9] }, Interrupt { number: 41, cpus: vec![0, 9] }];
    let nic = Nic { name: "a;b".into(), mtu: 1500, pci: slot(5.0, 2, 128), interrupts, ..healthy().facts.nic };
    let all = findings::worst_first([findings::of_system(&system), findings::of_nic(&nic)].concat());
    let kinds: Vec<_> = all.iter().map(|finding| finding.kind).collect();
    assert_eq!(
        kinds,
        [
            "link-downgraded",
            "below-line-rate",
            "deep-sleep",
            "small-mps",
            "small-mtu",
            "far-interrupts",
            "unsynchronised"
        ]
    );
    assert_eq!((all[1].severity, all[2].severity), (Severity::Limit, Severity::Warning));
    assert!(all[4].fix.contains("dev 'a;b' mtu") && all[5].fix.starts_with("for irq in 40; do echo 0-3"), "{all:?}");
}

#[test]
fn no_configuration_space_upsets_the_decoder() {
    let mut random = fastrand::Rng::with_seed(9);
    for _ in 0..20_000 {
        let mut bytes: Vec<u8> = (0..random.usize(..600))
            .map(|_| [0, 1, 0x07, 0x10, 0x40, 0x44, random.u8(..)][random.usize(..7)])
            .collect();
        bytes.iter_mut().skip(6).take(1).for_each(|status| *status = 0x10);
        let device = Device::decode("0000:01:00.0".into(), &bytes);
        assert_eq!(device.id.is_some(), bytes.len() > 0x34);
        assert!(
            wirepace_core::host::pci_findings::of_chain(&[device], Some(1e10))
                .iter()
                .all(|finding| !finding.fix.is_empty())
        );
    }
}
