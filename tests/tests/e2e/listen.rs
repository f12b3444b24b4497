//! `listen`, against senders that are written here from the documented layouts.

use std::net::{SocketAddr, UdpSocket};
use std::thread::{self, sleep};
use std::time::Duration;

use serde_json::{Value, json};
use socket2::SockRef;
use wirepace_tests::{A, B, B6, ENGINES, Process, Rig, Scratch, expect, number, wait_until};

fn rig(queues: u32) -> Rig {
    let mut rig = Rig::with_queues(queues);
    rig.server = None;
    // So that no packet waits for a neighbour, where the sender's kernel would drop it.
    let mac = rig.b.link("vb").unwrap().mac.unwrap().map(|byte| format!("{byte:02x}")).join(":");
    rig.a.sh(&format!("ip neigh add {B} lladdr {mac} dev va; ip neigh add {B6} lladdr {mac} dev va"));
    // A new link's multicast reports would count among the receiver's discards.
    rig.a.filter("output", "meta l4proto ipv6-icmp drop");
    rig
}

fn listen(rig: &Rig, options: &str) -> Process {
    let mut listener = rig.b.start(&format!("listen {options} --wait 300ms"));
    listener.await_text("listening to");
    listener
}

fn socket(rig: &Rig, from: &str, to: &str) -> UdpSocket {
    let interface = rig.a.link("va").unwrap().index;
    let socket = rig.a.inside(|| UdpSocket::bind(from.parse::<SocketAddr>().unwrap()).unwrap());
    SockRef::from(&socket).bind_device_by_index_v4(interface.try_into().ok()).unwrap();
    socket.connect(to).unwrap();
    socket
}

fn send(socket: &UdpSocket, payloads: impl IntoIterator<Item = Vec<u8>>) {
    for payload in payloads {
        socket.send(&payload).unwrap();
        sleep(Duration::from_micros(100));
    }
}

/// Frame `n` of a thread with 100 frames a second.
fn frame(n: u64, thread: u32, sample_bytes: u32) -> Vec<u8> {
    let (second, frame) = ((n / 100 % 1000) as u32, (n % 100) as u32);
    let words = [5_140_800 + second, 50 << 24 | frame, 1 << 29 | (4 + sample_bytes / 8), thread << 16 | 0x4a62];
    words.iter().flat_map(|word| word.to_le_bytes()).chain(vec![0; 16 + sample_bytes as usize]).collect()
}

fn vtp(n: u64) -> Vec<u8> {
    [&n.to_le_bytes()[..], &frame(n, 0, 8000)].concat()
}

/// Of 300, four are lost in two periods, one is overtaken by three, and one comes twice.
fn faulty(first: u64) -> impl Iterator<Item = u64> {
    let order = (0..40).chain(43..150).chain([151, 152, 153, 150, 154, 154]).chain(155..200).chain(201..300);
    order.map(move |n| first + n)
}

#[track_caller]
fn expect_faults(flow: &Value) {
    expect(
        flow,
        json!({"sender.packets": 300, "receiver.packets": 296, "lost_upstream": 4, "lost.path": 0, "loss_periods": 2}),
    );
    expect(flow, json!({"reordered": 1, "reorder_extent_max": 3, "duplicates": 1, "source.restarts": 0}));
    expect(flow, json!({"delay_ns": null, "ipdv_ns": null, "jitter_rfc3550_ns": null, "spacing_ns.count": 295}));
    assert!((100e3..5e6).contains(&number(flow, "spacing_ns.p50")), "{flow}");
}

#[test]
fn each_fault_in_a_vtp_stream_is_counted_as_what_it_is() {
    let rig = rig(4);
    for (options, mode) in [("--engine kernel", "batched"), ("", "native"), ("--xdp-mode generic", "generic")] {
        let scratch = Scratch::default();
        let output = scratch.path("result");
        let listener = listen(&rig, &format!("{B}:2630 {options} --count 300 --interval 10ms --output {output}"));
        send(&socket(&rig, "198.18.0.1:5000", "198.18.0.2:2630"), faulty(1 << 40).map(vtp));
        let trial = listener.finish().trial();
        expect(&trial, json!({"verdict": "valid", "flows.0.name": "198.18.0.1:5000", "flows.0.receiver.mode": mode}));
        expect(&trial["flows"][0], json!({"payload_bytes": 8040, "source.station": "Jb", "receiver.interface": "vb"}));
        expect_faults(&trial["flows"][0]);
        let intervals = scratch.records("result", "interval");
        let sum = |key| intervals.iter().map(|interval| number(interval, key)).sum::<f64>();
        assert_eq!((intervals.len() > 1, sum("received"), sum("lost")), (true, 296.0, 4.0));
        assert!(!rig.b.has_xdp("vb"));
    }
}

#[test]
fn a_stream_that_runs_before_and_after_loses_nothing_at_the_edges() {
    let rig = rig(1);
    let source = socket(&rig, "198.18.0.1:5000", "198.18.0.2:2630");
    for engine in ENGINES {
        let trial = thread::scope(|scope| {
            let listener = scope.spawn(|| rig.b.run(&format!("listen {B} --engine {engine} --time 1s")));
            for n in (0..).take_while(|_| !listener.is_finished()) {
                // While nobody listens, ICMP makes some sends fail.
                wait_until("it is sent", || source.send(&vtp(n)).is_ok());
                sleep(Duration::from_micros(500));
            }
            listener.join().unwrap().trial()
        });
        expect(&trial, json!({"verdict": "valid", "flows.0.lost.total": 0, "flows.0.source.uncounted": 0}));
        assert!(number(&trial, "flows.0.receiver.span_ns") < 1e9);
    }
}

#[test]
fn short_counters_wrap_and_may_lie_anywhere() {
    let fila = |n: u64| [&[0xff; 4], &(n as u32).to_le_bytes()[..], &frame(n, 0, 1000)].concat();
    let tiny = |n: u64| (n as u16).to_be_bytes().to_vec();
    let deep = |n: u64| [&[0; 8000][..], &(n * 512).to_le_bytes()[..5], &[0xff; 3]].concat();
    let formats: [(_, _, &dyn Fn(u64) -> Vec<u8>); 3] = [
        ("--format fila10g", 1 << 32, &fila),
        ("--counter 0 --counter-bytes 2", 1 << 16, &tiny),
        ("--counter 8000 --counter-bytes 5 --little-endian --step 512", 1 << 31, &deep),
    ];
    let rig = rig(1);
    for (engine, (format, wrap, payload)) in ENGINES.iter().flat_map(|engine| formats.map(|format| (engine, format))) {
        let listener = listen(&rig, &format!("[::]:2630 --interface vb --engine {engine} {format} --count 300"));
        send(&socket(&rig, "[2001:2::1]:5000", "[2001:2::2]:2630"), faulty(wrap - 42).map(payload));
        let flow = listener.finish().flow();
        expect(&flow, json!({"name": "[2001:2::1]:5000", "receiver.engine": engine}));
        expect_faults(&flow);
    }
}

#[test]
fn several_workers_share_the_sources_and_one_timeline() {
    let rig = rig(4);
    for engine in ENGINES {
        let scratch = Scratch::default();
        let options = format!("{B}:2630 --engine {engine} --cpus 0,1 --time 60s --output {}", scratch.path("result"));
        let listener = listen(&rig, &options);
        let sources: Vec<_> =
            (5000..5008).map(|port| socket(&rig, &format!("{A}:{port}"), "198.18.0.2:2630")).collect();
        sources.iter().for_each(|source| send(source, faulty(0).map(vtp)));
        listener.signal("INT");
        let flows = listener.finish().document(130)["trials"][0]["flows"].take();
        for (flow, port) in flows.as_array().unwrap().iter().zip(5000..) {
            expect_faults(flow);
            expect(flow, json!({"name": format!("{A}:{port}"), "receiver.cpus": [0, 1]}));
        }
        assert_eq!(flows.as_array().unwrap().len(), 8);
        let intervals = scratch.records("result", "interval");
        assert_eq!(intervals.iter().filter(|interval| interval["start_ns"] == 0).count(), 1, "{intervals:?}");
    }
}

#[test]
fn threads_with_no_prefix_and_two_sources_are_kept_apart() {
    let rig = rig(1);
    rig.b.sh("ip link set dev vb mtu 1500");
    rig.a.sh("ip link set dev va mtu 1500");
    for options in ["--engine kernel", "--interface vb --engine xdp"] {
        let listener = listen(&rig, &format!("{options} --format vdif --count 1200 --max-loss 0.5%"));
        let [clean, lossy] = [5000, 5001].map(|port| socket(&rig, &format!("{A}:{port}"), "198.18.0.2:2630"));
        for n in 50..350 {
            send(&clean, [frame(n, 0, 1000)]);
            let is_kept = |thread: &u32| *thread != 7 || !(195..205).contains(&n);
            send(&lossy, [2, 7, 1].into_iter().filter(is_kept).map(|thread| frame(n, thread, 1000)));
        }
        let document = listener.finish().document(1);
        let flows = &document["trials"][0]["flows"];
        expect(&flows[0], json!({"receiver.packets": 300, "lost.total": 0, "receiver.capture": "head"}));
        expect(
            &flows[1],
            json!({"receiver.packets": 890, "lost_upstream": 10, "reordered": 0, "receiver.interface": "vb"}),
        );
        expect(&flows[1], json!({"source.threads": [1, 2, 7], "source.frames_per_second": 100}));
        assert_eq!(document["summary"]["unmet"].as_array().unwrap().len(), 1);
    }
}

#[test]
fn multicast_groups_are_joined_for_any_source_or_for_one() {
    let rig = rig(1);
    rig.a.sh("ip addr add 198.18.0.3/24 dev va; ip addr add 2001:2::3/64 dev va nodad");
    for engine in ENGINES {
        for (group, wanted, other, source) in [
            ("233.252.0.1", "198.18.0.1", "198.18.0.3", ""),
            ("232.1.1.1", "198.18.0.1", "198.18.0.3", "--source 198.18.0.1"),
            ("[ff15::1]", "[2001:2::1]", "[2001:2::3]", ""),
            ("[ff35::1]", "[2001:2::1]", "[2001:2::3]", "--source 2001:2::1"),
        ] {
            let count = if source.is_empty() { 310 } else { 300 };
            let listener =
                listen(&rig, &format!("{group}:2630 --interface vb --engine {engine} {source} --count {count}"));
            assert!(rig.b.sh("ip maddr show dev vb").contains(group.trim_matches(['[', ']'])));
            let from = |address| socket(&rig, &format!("{address}:5000"), &format!("{group}:2630"));
            send(&from(other), (0..10).map(vtp));
            send(&from(wanted), faulty(0).map(vtp));
            let flows = listener.finish().trial()["flows"].as_array().unwrap().clone();
            assert_eq!(flows.len(), if source.is_empty() { 2 } else { 1 });
            if engine == "kernel" && !source.is_empty() {
                // The host discards the other source's packets, and its counters don't say whose they were.
                expect(&flows[0], json!({"receiver.packets": 296, "lost.total": 4, "lost.receiver": 0}));
            } else {
                expect_faults(flows.last().unwrap());
            }
        }
    }
}

#[test]
fn what_a_stopped_listener_drops_is_not_the_paths_loss() {
    let rig = rig(1);
    for options in ["--engine xdp --ring 256", "--engine kernel"] {
        let scratch = Scratch::default();
        let listener =
            listen(&rig, &format!("{B} {options} --count 10200 --interval 50ms --output {}", scratch.path("r")));
        let source = socket(&rig, "198.18.0.1:5000", "198.18.0.2:2630");
        listener.signal("STOP");
        let status = format!("/proc/{}/status", listener.id());
        wait_until("it has stopped", || std::fs::read_to_string(&status).unwrap().contains("(stopped)"));
        for hundred in 0..101 {
            let numbers = (100 * hundred..).take(100).filter(|n| !(50..53).contains(n));
            numbers.for_each(|n| _ = source.send(&vtp(n)).unwrap());
            sleep(Duration::from_millis(1));
        }
        listener.signal("CONT");
        // Time to empty its buffers.
        scratch.await_intervals("r", 1);
        let so_far = scratch.records("r", "interval").len();
        wait_until("four more intervals end", || scratch.records("r", "interval").len() >= so_far + 4);
        send(&source, (10_100..10_200).map(vtp));
        let trial = listener.finish().trial();
        expect(&trial, json!({"verdict": "receiver-limited", "flows.0.sender.packets": 10_200}));
        let lost = &trial["flows"][0]["lost"];
        assert!(number(lost, "receiver") > 1000.0, "{lost}");
        assert_eq!(number(lost, "path") + number(lost, "unattributed"), 3.0, "{lost}");
    }
}

#[test]
fn a_backlog_on_several_queues_is_booked_to_the_intervals_in_which_it_came() {
    let (rig, scratch) = (rig(4), Scratch::default());
    let listener =
        listen(&rig, &format!("{B} --engine xdp --time 1min --interval 100ms --output {}", scratch.path("r")));
    let sources: Vec<_> = (5000..5008).map(|port| socket(&rig, &format!("{A}:{port}"), "198.18.0.2:2630")).collect();
    let round = |n| sources.iter().for_each(|source| _ = source.send(&vtp(n)).unwrap());
    (0..2).for_each(round);
    scratch.await_intervals("r", 8);
    listener.signal("STOP");
    for n in 2..22 {
        round(n);
        sleep(Duration::from_millis(10));
    }
    listener.signal("CONT");
    let received = || scratch.records("r", "interval").iter().map(|interval| number(interval, "received")).sum::<f64>();
    wait_until("all are reported", || received() == 176.0);
    listener.signal("INT");
    listener.finish().document(130);
    // The sources sent in turn, so a boundary can part them by one packet at most.
    let intervals = scratch.records("r", "interval");
    for together in intervals.chunk_by(|a, b| a["start_ns"] == b["start_ns"]) {
        let counts = || together.iter().map(|interval| interval["received"].as_u64().unwrap());
        assert!(counts().max().unwrap() - counts().min().unwrap() <= 1, "{:?}", counts().collect::<Vec<_>>());
    }
}

#[test]
fn a_restart_is_no_loss_and_an_interruption_keeps_the_counts() {
    let (rig, scratch) = (rig(1), Scratch::default());
    let listener = listen(&rig, &format!("{B} --time 1min --interval 50ms --output {}", scratch.path("r")));
    send(&socket(&rig, "198.18.0.1:5000", "198.18.0.2:2630"), (900..1000).chain(0..100).map(vtp));
    let received = || scratch.records("r", "interval").iter().map(|interval| number(interval, "received")).sum::<f64>();
    wait_until("all are reported", || received() == 200.0);
    listener.signal("INT");
    let trial = &listener.finish().document(130)["trials"][0];
    expect(trial, json!({"verdict": "interrupted", "flows.0.lost.total": 0, "flows.0.source.restarts": 1}));
}

#[test]
fn what_cannot_be_measured_is_refused_with_a_remedy() {
    let rig = rig(1);
    for (options, status, word) in [
        ("--time 100ms", 3, "no packet came"),
        ("233.252.0.1:2630", 2, "--interface"),
        ("198.18.0.9:2630", 2, "not an address of this host"),
        ("--engine xdp", 2, "--interface"),
        ("--counter 0 --counter-bytes 9", 2, "1 to 8 bytes"),
        ("--frame-rate 100", 2, "--format vdif"),
        ("--source 2001:2::1", 2, "IP versions"),
    ] {
        rig.b.run(&format!("listen {options}")).assert_refused(status, &[word]);
    }
    let listener = listen(&rig, "--time 2s");
    send(&socket(&rig, "198.18.0.1:5000", "198.18.0.2:2630"), (0..10).map(|n| frame(n, 0, 1000)));
    listener.finish().assert_refused(3, &["10 packets", "--format vdif"]);
    let _holder = rig.b.inside(|| UdpSocket::bind("0.0.0.0:2630").unwrap());
    rig.b.run(&format!("listen {B}")).assert_refused(3, &["another program"]);
}

#[test]
fn a_source_that_falls_silent_meets_no_threshold_on_loss() {
    let rig = rig(1);
    let listener = listen(&rig, &format!("{B}:2630 --time 4s --max-loss 10%"));
    send(&socket(&rig, "198.18.0.1:5000", "198.18.0.2:2630"), (0..100).map(vtp));
    let document = listener.finish().document(1);
    expect(&document, json!({"trials.0.flows.0.lost.total": 0, "summary.shortfalls.0.code": "excess-silence"}));
}
