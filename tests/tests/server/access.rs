//! Who gets in, what they may have, and what strangers can make the server do.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::time::Duration;

use serde_json::json;
use wirepace_tests::{A, B, Rig, Scratch, expect, wait_until};

use crate::{BRIEF, status};

#[test]
fn a_request_beyond_a_limit_is_refused_with_the_limit_named() {
    let (mut rig, scratch) = (Rig::direct(), Scratch::default());
    rig.restart_server("", "--max-rate 13.7M --max-time 2min --max-clients 2");
    for (command, words) in [
        ("run --reverse --rate 14M", &["14.00 Mbit/s", "--max-rate of 13.70 Mbit/s"][..]),
        ("run --rate 7M --bidir", &["14.00 Mbit/s", "--max-rate"]),
        ("run --rate max", &["unpaced", "--max-rate"]),
        ("run --rate max --burst 10 --burst-period 1s", &["unpaced"]),
        ("tcp --reverse", &["unpaced"]),
        ("latency --size 8972 --count 1000000", &["--max-rate"]),
        ("run --rate 1M --time 121s", &["--max-time of 2.000 min"]),
        ("run --rate 1pps --count 200", &["--max-time"]),
        ("tcp --rate 1M --time 3min", &["--max-time"]),
    ] {
        rig.a.run(&format!("{command} {B}")).assert_refused(3, words);
    }
    expect(&rig.run("--rate 13.7M --count 5").flow(), json!({"receiver.packets": 5}));

    let hold = |name: &str| {
        let client = rig.a.start(&format!(
            "run {B} --engine kernel --rate 5M --time 2min --interval 50ms --output {}",
            scratch.path(name)
        ));
        scratch.await_intervals(name, 1);
        client
    };
    let _first = hold("first");
    rig.run("--engine kernel --rate 9M").assert_refused(3, &["beside 5.000 Mbit/s in use"]);
    wait_until("the others have left", || {
        let log = rig.server().printed();
        log.matches("connected").count() == log.matches(" left").count() + 1
    });
    let _second = hold("second");
    rig.run("--engine kernel --rate 1M").assert_refused(3, &["2 clients", "--max-clients"]);
}

#[test]
fn an_open_server_has_modest_limits_and_calls_no_third_host() {
    let (mut rig, scratch) = (Rig::direct(), Scratch::default());
    rig.restart_server("", "--open");
    rig.run("--rate 101M").assert_refused(3, &["--max-rate of 100.0 Mbit/s"]);
    rig.run("--time 61s").assert_refused(3, &["--max-time"]);
    expect(&rig.run(BRIEF).flow(), json!({"receiver.packets": 20}));
    let _receiver = rig.a.serve("");
    std::fs::write(scratch.path("plan"), format!("duration = '5s'\n[[flow]]\nfrom = '{B}'\nto = '{A}'\nrate = '1M'"))
        .unwrap();
    rig.a.run(&format!("soak {}", scratch.path("plan"))).assert_refused(3, &["third host", "--allow"]);
}

#[test]
fn only_the_allow_list_is_answered() {
    let mut rig = Rig::direct();
    rig.restart_server("", "--allow 2001:2::/48,198.18.0.77");
    rig.run(BRIEF).assert_refused(3, &["--allow"]);
    expect(&rig.a.run(&format!("run 2001:2::2 {BRIEF}")).flow(), json!({"receiver.packets": 20}));
    rig.a.run(&format!("run 2001:2::2 --data-address {B} {BRIEF}")).assert_refused(3, &[A, "--allow"]);
}

#[test]
fn every_thread_has_only_the_documented_capabilities_and_the_log_has_no_key() {
    let (rig, scratch) = (Rig::direct(), Scratch::default());
    let run = rig.run(&format!("--engine xdp --bidir {BRIEF} --output {}", scratch.path("run")));
    run.trial();
    for thread in std::fs::read_dir(format!("/proc/{}/task", rig.server().id())).unwrap() {
        // CAP_NET_ADMIN, CAP_NET_RAW and CAP_IPC_LOCK are bits 12 to 14, and CAP_BPF is 39. A thread may just have ended.
        let permitted = status(thread.unwrap().path().to_str().unwrap(), "CapPrm:");
        assert!(["0000008000007000", ""].contains(&&*permitted), "{permitted}");
    }
    assert_eq!(status(&format!("/proc/{}", rig.server().id()), "NoNewPrivs:"), "1");
    let log = rig.server().printed();
    assert!(
        log.lines().any(|line| line.starts_with("20") && line.contains(A) && line.contains("1000 bytes at 1.000 kpps")),
        "{log}"
    );
    assert!(
        !(log + &run.out + &run.err + &std::fs::read_to_string(scratch.path("run")).unwrap()).contains("tests share")
    );
}

#[test]
fn a_recorded_connection_is_unreadable_and_starts_nothing_when_played_again() {
    let rig = Rig::direct();
    let door = rig.a.inside(|| TcpListener::bind("127.0.0.1:7230").unwrap());
    let client = rig.a.start(&format!("run 127.0.0.1 --data-address {B} {BRIEF}"));
    let (mut near, mut far) = (door.accept().unwrap().0, rig.a.inside(|| TcpStream::connect((B, 7230)).unwrap()));
    let (mut from_server, mut to_client) = (far.try_clone().unwrap(), near.try_clone().unwrap());
    std::thread::spawn(move || std::io::copy(&mut from_server, &mut to_client));
    let (mut recording, mut buffer) = (Vec::new(), [0; 4096]);
    while let Ok(length @ 1..) = near.read(&mut buffer) {
        recording.extend(&buffer[..length]);
        far.write_all(&buffer[..length]).unwrap();
    }
    client.finish().trial();
    assert!(!String::from_utf8_lossy(&recording).contains("payload_bytes"));

    let mut again = rig.a.inside(|| TcpStream::connect((B, 7230)).unwrap());
    again.write_all(&recording).unwrap();
    wait_until("it is refused", || rig.server().printed().contains("cannot authenticate"));
    assert_eq!(rig.server().printed().matches("connected").count(), 1);
}

#[test]
fn a_client_of_a_later_protocol_is_told_this_one() {
    let rig = Rig::direct();
    let (mut stream, mut greeting) = (rig.a.inside(|| TcpStream::connect((B, 7230)).unwrap()), [0; 10]);
    stream.write_all(b"WIREPACE\x09\x00").and_then(|()| stream.read_exact(&mut greeting)).unwrap();
    assert_eq!(&greeting, b"WIREPACE\x02\x01");

    let door = rig.a.inside(|| TcpListener::bind("127.0.0.1:7230").unwrap());
    let client = rig.a.start("run 127.0.0.1");
    let mut later_server = door.accept().unwrap().0;
    later_server.write_all(b"WIREPACE\x09\x01").unwrap();
    client.finish().assert_refused(3, &["protocol 9", "upgrade"]);
}

#[test]
fn strays_get_no_answer_and_change_no_count() {
    let rig = Rig::direct();
    let stranger = rig.a.inside(|| UdpSocket::bind((A, 0)).unwrap());
    stranger.set_read_timeout(Some(Duration::from_millis(1))).unwrap();
    for engine in ["xdp", "kernel"] {
        let mut client = rig.a.start(&format!("run {B} --rx-engine {engine} --size 50 --rate 1000pps --count 1000"));
        for round in (0_u32..).take_while(|_| client.is_running()) {
            // Every kind of probe, at the flow's size, with tokens that sweep the XDP program's slots.
            let mut probe = [0; 50];
            probe[..4].copy_from_slice(&round.to_be_bytes());
            (probe[4], probe[9]) = ((round / 7 % 16) as u8, round as u8);
            stranger.send_to(&probe, (B, 7230)).unwrap();
            assert!(stranger.recv(&mut [0; 64]).is_err());
        }
        expect(&client.finish().flow(), json!({"receiver.packets": 1000, "duplicates": 0, "lost.total": 0}));
    }
}

#[test]
fn a_udpmon_client_gets_no_answers_beyond_the_time_limit() {
    let mut rig = Rig::direct();
    rig.restart_server("", &format!("--protocol udpmon --allow {A} --max-time 1s"));
    let latency =
        |time: &str| rig.a.run(&format!("latency {B} --protocol udpmon --size 64 --wait 200ms --time {time}")).flow();
    assert_eq!(latency("200ms")["lost"]["total"], 0);
    assert_ne!(latency("8s")["lost"]["total"], 0);
    assert!(rig.server().printed().contains("--max-time"), "{}", rig.server().printed());
}
