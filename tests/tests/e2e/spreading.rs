//! One flow on several sub-flows, queues and CPUs. The faulty link goes by sequence number, and each sub-flow has its
//! own, so a fault strikes once in each.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use wirepace_sys::xsk;
use wirepace_tests::{B, ENGINES, Faults, Host, Process, Rig, Scratch, expect, number, wait_until};

fn of_subflows(flow: &Value, key: &str) -> Vec<u64> {
    flow["subflows"].as_array().unwrap().iter().map(|subflow| subflow[key].as_u64().unwrap()).collect()
}

/// A process maps the rings of each AF_XDP socket that it has.
fn bound_sockets(process: &Process) -> usize {
    let maps = std::fs::read_to_string(format!("/proc/{}/maps", process.id())).unwrap();
    maps.lines().filter_map(|line| line.split_once("socket:")).map(|(_, inode)| inode).collect::<BTreeSet<_>>().len()
}

#[test]
fn a_spread_flow_is_one_flow_and_only_the_paths_reordering_counts() {
    // So many overtake each held packet that its own sub-flow has one among them, even if its worker stalls.
    let rig = Rig::faulty(Faults { drop: vec![7, 8], hold: vec![(30, 90)], ..Faults::default() });
    for (engine, way) in ENGINES.into_iter().flat_map(|engine| [(engine, ""), (engine, "--reverse")]) {
        let scratch = Scratch::default();
        let options = format!("--engine {engine} {way} --size 1000 --rate 1000pps --count 302 --spread 3 --wait 600ms");
        let trial = rig.run(&format!("{options} --interval 50ms --output {}", scratch.path("run"))).trial();
        let [flow] = &trial["flows"].as_array().unwrap()[..] else { panic!("{trial}") };
        expect(
            flow,
            json!({"sender.packets": 302, "lost.path": 6, "loss_periods": 3, "reordered": 3, "duplicates": 0}),
        );
        expect(flow, json!({"delay_ns.count": 296, "sender.requested_wire_bps": 1066.0 * 8.0 * 1000.0}));
        assert_eq!((of_subflows(flow, "sent"), of_subflows(flow, "lost")), (vec![101, 101, 100], vec![2; 3]));
        assert_eq!(of_subflows(flow, "local_port").into_iter().collect::<BTreeSet<_>>().len(), 3);

        let intervals = scratch.records("run", "interval");
        let sum = |key: &str| intervals.iter().map(|interval| number(interval, key)).sum::<f64>();
        assert_eq!((sum("received"), sum("lost")), (296.0, 6.0));
        assert!(intervals.windows(2).all(|pair| pair[0]["end_ns"] == pair[1]["start_ns"]), "{intervals:?}");
    }
}

#[test]
fn the_sub_flow_that_loses_is_named_by_its_port_though_a_nat_changes_it() {
    let rig = Rig::routed();
    rig.b.sh("ip route del 198.18.1.0/24");
    rig.middle.sh("nft 'add table ip t; add chain ip t n { type nat hook postrouting priority 100; }
         add rule ip t n oifname mb masquerade fully-random; add chain ip t f { type filter hook forward priority 0; }
         add rule ip t f udp dport 7230 udp sport & 1 == 1 @th,96,48 { 5, 9 } drop
         add rule ip t f udp sport 7230 udp dport & 1 == 1 @th,96,48 { 5, 9 } drop'");
    for engine in ENGINES {
        let options =
            format!("--engine {engine} --bidir --spread 16 --size 100 --rate 2000pps --count 320 --wait 200ms");
        for flow in rig.run(&options).trial()["flows"].as_array().unwrap() {
            let wanted: Vec<_> = of_subflows(flow, "local_port").iter().map(|port| 2 * (port % 2)).collect();
            assert_eq!((of_subflows(flow, "lost"), of_subflows(flow, "sent")), (wanted, vec![20; 16]));
        }
    }
}

#[test]
fn sub_flows_take_a_queue_and_a_cpu_each() {
    let flow = Host::default().run("run --lab --cpus 0,1 --spread 2 --rate 1000pps --count 200").flow();
    expect(&flow, json!({"sender.cpus": [0, 1], "receiver.cpus": [0, 1], "receiver.capture": "full", "reordered": 0}));
    expect(&flow, json!({"receiver.queues": [{"queue": 0, "packets": 100}, {"queue": 1, "packets": 100}]}));
}

#[test]
fn an_experiment_keeps_its_sub_flows_ports() {
    let document = Host::default().run("sweep --lab --spread 3 --sizes 100,200,300 --rates 1M --count 30").document(0);
    let trials = document["trials"].as_array().unwrap();
    let ports: BTreeSet<_> = trials.iter().map(|trial| of_subflows(&trial["flows"][0], "local_port")).collect();
    assert_eq!((trials.len(), ports.len()), (3, 1), "{ports:?}");
}

#[test]
fn a_cpu_outside_the_inherited_mask_can_be_named() {
    let script = "exec taskset -c 0 \"$WIREPACE\" run --lab --cpus 1 --rate 1000pps --count 20 --json";
    expect(&Host::default().spawn(script).finish().flow(), json!({"sender.cpu": 1, "receiver.cpu": 1}));
}

#[test]
fn the_wait_for_a_queues_release_lasts_as_long_as_its_socket() {
    let host = Host::default();
    host.cable("out", &host, "in", 1);
    let options = xsk::Options {
        interface: host.link("in").unwrap().index,
        queue: 0,
        zero_copy: false,
        multi_buffer: false,
        receive_chunks: 64,
        send_chunks: 0,
        busy_poll: false,
    };
    let queue = host.inside(|| xsk::Queue::open(&options, &[]).unwrap());
    // veth has no zero-copy, but a socket in copy mode holds its queue in the same way.
    let probe = xsk::Options { zero_copy: true, ..options }.release_probe().unwrap();
    std::thread::scope(|scope| {
        let waiter = scope.spawn(|| host.inside(|| xsk::Queue::open(&probe, &[]).map(drop)));
        std::thread::sleep(std::time::Duration::from_millis(100));
        assert!(!waiter.is_finished());
        drop(queue);
        waiter.join().unwrap().unwrap();
    });
}

#[test]
fn a_spread_trace_analyses_to_the_live_result() {
    let (rig, scratch) = (Rig::faulty(Faults { drop: vec![10], ..Faults::default() }), Scratch::default());
    let trace = scratch.path("trace.csv");
    let live = rig.run(&format!("--spread 2 --rate 1000pps --count 200 --wait 200ms --trace {trace}")).flow();
    assert!(std::fs::read_to_string(&trace).unwrap().lines().next().unwrap().ends_with(",subflow"));
    let analysed = rig.a.run(&format!("analyze {trace}")).flow();
    expect(&analysed, json!({"sender.packets": 200, "lost.total": 2, "duplicates": 0, "reordered": 0}));
    for path in ["/delay_ns/min", "/delay_ns/max", "/ipdv_ns/max", "/spacing_ns/min"] {
        assert_eq!(analysed.pointer(path), live.pointer(path), "{path}");
    }
}

/// No core sends a packet every 20 ns, so this is out of reach on any machine.
const OUT_OF_REACH: &str = "--size 18 --spacing 20ns --time 200ms --wait 100ms";

#[test]
fn auto_ends_with_heads_when_whole_frames_cannot_reach_the_rate() {
    let finished = Host::default().run(&format!("run --lab --cpus 0,1 {OUT_OF_REACH}"));
    let trial = finished.trial();
    expect(&trial, json!({"flows.0.receiver.capture": "head"}));
    assert!(trial["verdict"] != "valid" && finished.err.contains("whole frames can't reach"), "{}", finished.err);
}

#[test]
fn auto_stays_at_one_flat_out_with_a_trace_and_in_bursts() {
    let (host, scratch) = (Host::default(), Scratch::default());
    for options in [
        "--rate max --count 2000".into(),
        format!("--size 18 --spacing 20ns --count 2000 --trace {}", scratch.path("trace.csv")),
        "--size 18 --spacing 20ns --count 2000 --burst 1000 --burst-period 10ms".into(),
    ] {
        expect(&host.run(&format!("run --lab --cpus 0,1 {options}")).flow(), json!({"subflows": null}));
    }
}

#[test]
fn a_warm_up_is_sent_only_for_a_heavy_rate_and_never_counts() {
    let rig = Rig::routed();
    rig.middle.sh("nft 'add table ip t; add chain ip t f { type filter hook forward priority 0; }
         add rule ip t f udp dport 7230 @th,96,8 0 counter; add rule ip t f udp dport 7230 @th,96,8 9 counter'");
    let counters = || -> Vec<u64> {
        let rules = rig.middle.sh("nft list ruleset");
        rules.split("counter packets ").skip(1).map(|rest| rest.split(' ').next().unwrap().parse().unwrap()).collect()
    };
    rig.run("--engine xdp --rate 500M --count 100").flow();
    assert_eq!(counters(), [100, 0]);
    expect(&rig.run("--engine xdp --size 18 --spacing 1us --count 100").flow(), json!({"sender.packets": 100}));
    let [data, warm_up] = counters()[..] else { panic!() };
    assert!(data == 200 && (100..=1000).contains(&warm_up), "{data} {warm_up}");
}

#[test]
fn sockets_are_bound_only_to_the_queues_in_use() {
    let rig = Rig::with_queues(8);
    for (capture, sockets) in [("head", 0), ("full", 1)] {
        let scratch = Scratch::default();
        let options = format!("--tx-engine kernel --rx-engine xdp --capture {capture} --rate 100pps --interval 50ms");
        let client = rig.a.start(&format!("run {B} {options} --time 60s --output {}", scratch.path("run")));
        scratch.await_intervals("run", 1);
        assert_eq!(bound_sockets(rig.server()), sockets);
        client.signal("INT");
        expect(&client.finish().document(130), json!({"trials.0.flows.0.lost.total": 0}));
    }
}

#[test]
fn a_flow_that_moves_to_another_queue_is_still_measured() {
    let (rig, scratch) = (Rig::with_queues(2), Scratch::default());
    // The kernel hashes each sub-flow to a send queue, and veth delivers it on the queue with the same number.
    let options = "--tx-engine kernel --rx-engine xdp --verify --spread 32 --size 1000 --rate 3000pps --interval 100ms";
    let client = rig.a.start(&format!("run {B} {options} --time 60s --output {}", scratch.path("run")));
    scratch.await_intervals("run", 2);
    rig.a.sh("ethtool -L va tx 1");
    scratch.await_intervals("run", scratch.busy_intervals("run") + 3);
    client.signal("INT");
    let trial = &client.finish().document(130)["trials"][0];
    let flow = &trial["flows"][0];
    // Changing its queues takes the sender's link down for a moment.
    expect(flow, json!({"lost.receiver": 0, "lost.path": 0, "corrupt": null, "reordered": 0}));
    assert!(number(flow, "received_in_doubt") > 0.0, "heads are not verified: {flow}");
    assert!(trial["warnings"].to_string().contains("arrived on another queue"), "{trial}");
}

#[test]
fn a_head_that_finds_no_room_is_the_receivers_loss() {
    let mut rig = Rig::direct();
    rig.restart_server("", "--ring 32");
    let scratch = Scratch::default();
    let options = "--engine xdp --capture head --rate 2000pps --time 60s --interval 100ms";
    let client = rig.a.start(&format!("run {B} {options} --output {}", scratch.path("run")));
    scratch.await_intervals("run", 1);
    rig.server().signal("STOP");
    let arrived = || rig.a.link("va").unwrap().counters.received + rig.b.link("vb").unwrap().counters.received;
    let before = arrived();
    wait_until("more was sent than the ring holds", || arrived() > before + 500);
    rig.server().signal("CONT");
    client.signal("INT");
    let flow = &client.finish().document(130)["trials"][0]["flows"][0];
    assert!(number(flow, "lost.receiver") > 300.0 && flow["lost"]["receiver"] == flow["lost"]["total"], "{flow}");
}

#[test]
fn the_lab_cuts_batches_into_frames_and_a_path_that_does_not_is_told() {
    let options = "--sizes 1000 --count 200 --repeats 1 --rate 10M --socket-mode offload --engine kernel";
    let summary = |document: Value| document["summary"]["contenders"][0]["uncut_batches"].clone();
    assert_eq!(summary(Host::default().run(&format!("compare --lab {options}")).document(0)), false);
    assert_eq!(summary(Rig::direct().a.run(&format!("compare {B} {options}")).document(0)), true);
}

#[test]
fn the_datapaths_example_measures_frames_between_two_ports() {
    let host = Host::default();
    host.cable("out", &host, "in", 1);
    let printed = host.sh("\"$(dirname \"$WIREPACE\")/examples/two_ports\" out in");
    let counts: Vec<u64> = printed.split([' ', ',', '\n']).filter_map(|word| word.parse().ok()).collect();
    assert!(matches!(counts[..], [sent @ 1..=8128, received, 0, _] if sent == received), "{printed}");
}
