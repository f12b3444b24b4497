//! STAMP in both roles.

use std::net::UdpSocket;
use std::thread;
use std::time::{Duration, Instant};

use serde_json::json;
use wirepace_tests::{A, B, B6, Faults, Host, Rig, Scratch, expect, number};

pub fn answering(mut rig: Rig, options: &str) -> Rig {
    rig.restart_server("", options);
    rig
}

/// Drops the fourth of every ten packets of one size.
pub fn drop_a_tenth(host: &Host, payload_bytes: usize) {
    let rule = format!("udp length {} numgen inc mod 10 3 drop", payload_bytes + 8);
    host.sh(&format!(
        "nft 'add table inet t; add chain inet t c {{ type filter hook input priority 0; }}; add rule inet t c {rule}'"
    ));
}

#[test]
fn delay_loss_and_a_small_hop_are_measured_to_a_reflector() {
    let faults = Faults { delay: Duration::from_millis(2), mtu: Some(1500), ..Faults::default() };
    let rig = answering(Rig::faulty(faults), "--protocol stamp");
    drop_a_tenth(&rig.b, 301);
    let scratch = Scratch::default();
    let options = format!("--protocol stamp --count 100 --output {}", scratch.path("r"));
    let document = rig.a.run(&format!("latency {B} {options} --sizes 44,301,1472")).document(0);
    for (index, lost) in [0, 10, 0].into_iter().enumerate() {
        let flow = &document["trials"][index]["flows"][0];
        expect(flow, json!({"sender.packets": 100, "lost.unattributed": lost, "lost.path": 0, "loss_periods": lost}));
        crate::assert_least_delay(number(flow, "delay_ns.min"), 4e6);
    }
    assert_eq!(
        scratch.records("r", "interval").iter().map(|interval| number(interval, "received")).sum::<f64>(),
        290.0
    );
    rig.a.run(&format!("latency {B6} --protocol stamp --size 1453")).assert_refused(3, &["--size 1452"]);
}

/// A stateful reflector with PTP timestamps. It holds requests of 100 bytes, and answers those of 101 twice.
fn reflect_slowly(socket: &UdpSocket, hold: Duration) {
    let (start, mut packet, mut own_sequence) = (Instant::now(), vec![0; 1 << 16], 500u32);
    let time = || {
        let elapsed = start.elapsed();
        (elapsed.as_secs() << 32 | u64::from(elapsed.subsec_nanos())).to_be_bytes()
    };
    while let Ok((length @ 44.., sender)) = socket.recv_from(&mut packet) {
        packet.copy_within(..14, 24);
        packet[16..24].copy_from_slice(&time());
        thread::sleep(hold * u32::from(length == 100));
        own_sequence += 1;
        packet[..14].copy_from_slice(&[&own_sequence.to_be_bytes()[..], &time(), &[0x40, 1]].concat());
        (0..if length == 101 { 2 } else { 1 }).for_each(|_| drop(socket.send_to(&packet[..length], sender)));
    }
}

#[test]
fn the_reflectors_own_time_is_left_out_and_late_replies_stay_lost() {
    let host = Host::default();
    let socket = host.inside(|| UdpSocket::bind("127.0.0.1:8620").unwrap());
    let reflector = thread::spawn(move || reflect_slowly(&socket, Duration::from_millis(300)));
    let flow = |options: &str| host.run(&format!("latency 127.0.0.1:8620 --protocol stamp --count 3 {options}")).flow();
    assert!(number(&flow("--size 100"), "delay_ns.min") < 300e6);
    // The last copy comes after the trial's end.
    expect(&flow("--size 101"), json!({"receiver.packets": 3, "duplicates": 2}));
    let impatient = flow("--size 100 --wait 150ms");
    assert!(number(&impatient, "lost.total") == 3.0 && number(&impatient, "too_late") >= 1.0, "{impatient}");
    host.inside(|| UdpSocket::bind("127.0.0.1:0").unwrap().send_to(b"stop", "127.0.0.1:8620").unwrap());
    reflector.join().unwrap();
}

#[test]
fn tshark_reads_both_packets() {
    let (rig, scratch) = (answering(Rig::direct(), "--protocol stamp,udpmon"), Scratch::default());
    let file = scratch.path("stamp.pcap");
    let mut capture = rig.b.spawn(&format!("exec tcpdump -Z root --immediate-mode -i vb -c 2 -w {file} udp port 862"));
    capture.await_text("listening");
    rig.a.run(&format!("latency {B} --protocol stamp --size 44 --count 1 --dscp 46")).document(0);
    assert_eq!(capture.finish().status, Some(0));
    let fields = "ip.dsfield.dscp twamp.test.sender_ttl twamp.test.seq_number twamp.test.timestamp \
        twamp.test.sender_seq_number twamp.test.sender_timestamp frame.time";
    let fields: String = fields.split_whitespace().map(|field| format!(" -e {field}")).collect();
    let text = rig.b.sh(&format!("TZ=UTC tshark -r {file} -d udp.port==862,twamp.test -T fields {fields}"));
    let rows: Vec<Vec<_>> = text.lines().map(|line| line.split('\t').collect()).collect();
    let [request, reply] = &rows[..] else { panic!("{text}") };
    assert_eq!((&reply[..2], &reply[4..6]), (&["46", "64"][..], &request[2..4]), "{text}");
    let seconds = |time: &str| rig.b.sh(&format!("date -u +%s -d '{time}'")).trim().parse::<i64>().unwrap();
    assert!([request[3], reply[3]].iter().all(|time| (seconds(time) - seconds(reply[6])).abs() < 10), "{text}");
}

#[test]
fn the_reflector_answers_only_whom_it_may_and_from_the_address_asked() {
    let rig = answering(Rig::direct(), &format!("--protocol stamp --stamp-port 8620 --allow {A}"));
    rig.a.sh("ip addr add 198.18.0.11/24 dev va");
    rig.b.sh("ip addr add 198.18.0.12/24 dev vb");
    let ask = |from: &str| {
        let socket = rig.a.inside(|| UdpSocket::bind(from).unwrap());
        socket.connect("198.18.0.12:8620").and_then(|()| socket.send(&[0; 14])).unwrap();
        socket
    };
    // Requests are taken in order, so the last one's reply shows that the others have been dealt with.
    let [stranger, service, allowed] = ["198.18.0.11:0", &format!("{A}:19"), &format!("{A}:862")].map(ask);
    allowed.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    assert_eq!(allowed.recv(&mut [0; 99]).unwrap(), 44);
    for socket in [stranger, service] {
        socket.set_read_timeout(Some(Duration::from_millis(100))).unwrap();
        assert!(socket.recv(&mut [0; 99]).is_err());
    }
    assert!(rig.server().printed().contains("not on the allow list"));
}

#[test]
fn the_sender_takes_the_addresses_and_ports_that_a_reflector_is_configured_for() {
    let rig = answering(Rig::direct(), "--protocol stamp --stamp-port 8620");
    rig.a.sh("ip addr add 198.18.0.11/24 dev va");
    rig.b.filter("input", "udp dport 8620 ip saddr . udp sport != { 198.18.0.11 . 40000 } drop");
    let options = "--protocol stamp --size 44 --count 5 --bind 198.18.0.11 --local-ports 40000..40001";
    expect(&rig.a.run(&format!("latency {B}:8620 {options}")).flow(), json!({"receiver.packets": 5}));
}

#[test]
fn what_stamp_cannot_do_is_refused() {
    let host = Host::default();
    host.run("latency 127.0.0.1 --protocol stamp").assert_refused(3, &["no STAMP reflector", "127.0.0.1:862"]);
    let _server = host.serve("--protocol stamp");
    for (arguments, word) in [
        ("run 127.0.0.1", "latency"),
        ("latency --lab", "--lab"),
        ("latency 127.0.0.1 --reply-size 100", "--reply-size"),
        ("latency 127.0.0.1 --engine xdp", "xdp"),
        ("latency 127.0.0.1 --sizes 64,43", "44"),
        ("latency 127.0.0.1 --interface eth9", "eth9"),
    ] {
        host.run(&format!("{arguments} --protocol stamp")).assert_refused(2, &[word]);
    }
}
