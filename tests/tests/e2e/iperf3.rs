//! iperf3's protocol, against iperf3 itself in both roles.

use std::io::{Read, Write};
use std::net::{TcpStream, UdpSocket};
use std::time::Duration;

use serde_json::{Value, json};
use wirepace_tests::{B, Host, Process, Rig, codes, expect, number, wait_until};

use crate::stamp::answering;

const A_TENTH: &str = "udp length 1008 numgen inc mod 10 3 counter drop";

fn iperf3_server(host: &Host) -> Process {
    let mut server = host.spawn("exec iperf3 --server --forceflush");
    server.await_text("listening");
    server
}

fn iperf3_client(rig: &Rig, options: &str) -> Value {
    serde_json::from_str(&rig.a.sh(&format!("iperf3 --client {B} --json {options} || true"))).unwrap()
}

#[test]
fn udp_to_iperf3_is_counted_and_its_loss_is_not_placed() {
    let rig = Rig::direct();
    let _server = iperf3_server(&rig.b);
    rig.b.filter("input", A_TENTH);
    for engine in ["xdp", "kernel"] {
        let options = format!("--protocol iperf3 --engine {engine} --size 1000 --rate 500pps --count 50 --wait 200ms");
        let trial = rig.run(&options).trial();
        expect(&trial["flows"][0], json!({"sender.engine": engine, "receiver.packets": 45, "lost.unattributed": 5}));
        expect(&trial["flows"][0], json!({"delay_ns": null, "loss_periods": null, "reorder_ratio": 0.0}));
        assert!(codes(&trial).contains(&"totals-only"), "{trial}");
    }
}

#[test]
fn a_duplicate_that_hides_a_loss_from_iperf3_passes_no_limit() {
    let rig = Rig::routed();
    // Bytes 8 to 12 of the payload are iperf3's count, so packet 10 is lost and packet 20 comes twice.
    // The second change takes the checksum off.
    rig.middle.filter("forward", "udp length 1008 @th,128,32 10 @th,128,32 set 20 @th,48,16 set 0");
    for form in ["", "--json"] {
        let _server = rig.b.spawn(&format!("exec iperf3 --server {form}"));
        wait_until("iperf3 listens", || rig.b.sh("ss -Hltn").contains(":5201"));
        let options = "--protocol iperf3 --size 1000 --rate 500pps --count 50 --wait 200ms --max-loss 0";
        let document = rig.run(options).document(1);
        assert!(codes(&document["trials"][0]).contains(&"reordered-or-duplicated"), "{document}");
        expect(&document["trials"][0]["flows"][0], json!({"reordered": null, "reorder_ratio": null}));
    }
}

#[test]
fn a_diagnosis_against_iperf3_names_this_hosts_shaper_and_what_it_could_not_test() {
    let rig = Rig::direct();
    let _server = iperf3_server(&rig.b);
    rig.a.sh("ip link set dev va mtu 1500; tc qdisc add dev va root tbf rate 10mbit burst 10000 limit 60000");
    let summary = rig.a.summary(&format!("diagnose {B} --protocol iperf3 --rate 40M --time 500ms"));
    expect(&summary, json!({"causes.0.code": "host-shaper", "causes.0.where": "near", "is_finished": true}));
    assert!(summary["causes"].as_array().unwrap().iter().all(|cause| cause["where"] == "near"), "{summary}");
    let untested = summary["ways"][0]["untested"].as_array().unwrap();
    assert!(["bad-member", "narrow-slot"].iter().all(|code| untested.contains(&json!(code))), "{summary}");
}

#[test]
fn a_diagnosis_against_iperf3_points_to_a_black_hole_and_names_no_cause() {
    let rig = Rig::routed();
    let _server = iperf3_server(&rig.b);
    rig.middle.filter("forward", "meta length > 1492 drop");
    let summary = rig.a.summary(&format!("diagnose {B} --protocol iperf3 --rate 4M --time 500ms"));
    expect(&summary, json!({"causes": [], "is_finished": true, "ways.0.goodput_bps": 0.0, "ways.1.goodput_bps": 0.0}));
    assert!(summary["remarks"].to_string().contains("smaller MTU"), "{summary}");
}

#[test]
fn xdp_receives_from_iperf3_clients_and_sockets_take_their_fragments() {
    let mut rig = answering(Rig::routed_with_queues(4), "--protocol iperf3 --open");
    // Only what reaches a socket is counted here.
    rig.b.filter("input", "udp length > 100 counter");
    rig.middle.filter("forward", "udp length 1008 @th,128,32 { 5, 6, 70 } drop");
    let sum = |options: &str| iperf3_client(&rig, &format!("--udp --bitrate 20M {options}"))["end"]["sum"].take();
    expect(&sum("--length 1000 --time 1 --parallel 2"), json!({"lost_packets": 6}));
    rig.middle.clear_filters();
    rig.middle.filter("forward", "udp length 1008 @th,128,64 { 5, 6, 70 } drop");
    let wide = sum("--length 1000 --time 1 --udp-counters-64bit");
    assert!(wide["lost_packets"] == 3 && (0.0..50.0).contains(&number(&wide, "jitter_ms")), "{wide}");
    assert_eq!(rig.b.filtered(), [0]);
    expect(&sum("--length 20000 --blockcount 50"), json!({"lost_packets": 0}));
    assert!(rig.b.filtered()[0] >= 49);
    rig.server.as_mut().unwrap().await_text("XDP receives it");
}

#[test]
fn udp_from_iperf3_is_measured_packet_by_packet() {
    let rig = Rig::direct();
    let _server = iperf3_server(&rig.b);
    let options = "--protocol iperf3 --reverse --size 1000 --rate 500pps --count 100 --wait 200ms";
    let flow = rig.run(&format!("{options} --engine xdp")).flow();
    expect(&flow, json!({"receiver.engine": "xdp", "receiver.packets": 100, "ipdv_ns.count": 99, "delay_ns": null}));
    rig.a.filter("input", A_TENTH);
    let flow = rig.run(&format!("{options} --engine kernel")).flow();
    expect(&flow, json!({"receiver.packets": 90, "lost.unattributed": 10, "loss_periods": 10}));
}

#[test]
fn tcp_goes_both_ways_and_waits_for_a_busy_server() {
    let rig = Rig::direct();
    let mut server = iperf3_server(&rig.b);
    let _other = rig.a.spawn(&format!("exec iperf3 --client {B} --time 1 --bitrate 1M"));
    server.await_text("Accepted");
    let client = rig.a.start(&format!("tcp {B} --protocol iperf3 --bidir --flows 2 --rate 10M --time 500ms"));
    let trial = client.finish().trial();
    for (index, direction) in ["forward", "forward", "reverse", "reverse"].into_iter().enumerate() {
        let stream = &trial["streams"][index];
        assert!(stream["direction"] == direction && number(stream, "bytes") > 0.0, "{stream}");
    }
    expect(&trial, json!({"streams.0.receiver_cpu_percent": null, "streams.2.sender_cpu_percent": null}));
}

#[test]
fn iperf3_clients_are_served_at_once_and_within_the_limits() {
    let rig = answering(Rig::routed(), "--protocol iperf3 --allow 198.18.0.0/15 --max-rate 100M --max-time 5s");
    let iperf3 = |options: &str| iperf3_client(&rig, options);
    rig.middle.filter("forward", A_TENTH);
    let options = [
        "--udp --length 1000 --bitrate 4M --blockcount 100",
        "--udp --reverse --length 500 --time 1",
        "--bidir --bitrate 5M --time 1",
    ];
    let [forward, reverse, tcp] = std::thread::scope(|scope| {
        options.map(|options| scope.spawn(move || iperf3(options))).map(|thread| thread.join().unwrap())
    });
    assert_eq!(number(&forward, "end.sum.lost_packets"), rig.middle.filtered()[0] as f64, "{forward}");
    assert!(number(&reverse, "end.sum.packets") > 0.0 && number(&reverse, "end.sum.lost_packets") == 0.0, "{reverse}");
    assert!(number(&tcp, "end.sum_received.bytes") > 0.0, "{tcp}");
    for (options, words) in
        [("-u -R -b 200M -t 1", "server limit"), ("-u -R -b 0 -t 1", "server limit"), ("-t 6", "duration")]
    {
        let error = iperf3(options)["error"].to_string();
        assert!(error.contains(words) || error.contains("SERVER ERROR"), "{options}: {error}");
    }
}

#[test]
fn reverse_udp_goes_only_to_the_address_that_connected() {
    let host = Host::default();
    let refusal = host.sh("\"$WIREPACE\" serve --protocol iperf3 2>&1 || true");
    assert!(refusal.contains("--allow") && refusal.contains("--open"), "{refusal}");
    let mut server = host.serve("--protocol iperf3 --allow 127.0.0.0/8");
    server.await_text("iperf3");
    host.inside(|| {
        let mut control = TcpStream::connect("127.0.0.1:5201").unwrap();
        let test = json!({"udp": true, "reverse": true, "parallel": 1, "len": 100, "bandwidth": 80_000, "time": 5})
            .to_string();
        control.write_all(&[&[b'c'; 37][..], &(test.len() as u32).to_be_bytes(), test.as_bytes()].concat()).unwrap();
        control.read_exact(&mut [0; 2]).unwrap();
        let [other, own] = ["127.0.0.2:0", "127.0.0.1:0"].map(|address| {
            let socket = UdpSocket::bind(address).unwrap();
            socket.set_read_timeout(Some(Duration::from_secs(5))).unwrap();
            socket.send_to(b"9876", "127.0.0.1:5201").unwrap();
            socket
        });
        assert_eq!([(); 2].map(|()| own.recv(&mut [0; 200]).unwrap()), [4, 100]);
        other.set_nonblocking(true).unwrap();
        assert!(other.recv(&mut [0; 200]).is_err());
        // The test asked for 500 packets, and they stop with its connection.
        drop(control);
        own.set_read_timeout(Some(Duration::from_millis(300))).unwrap();
        assert!(std::iter::from_fn(|| own.recv(&mut [0; 200]).ok()).count() < 250);
    });
}
