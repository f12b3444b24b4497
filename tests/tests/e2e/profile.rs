//! `profile` on limits that the test imposes, and the hosts' records that it rests on.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};
use wirepace_tests::{B, DATA, Process, Rig, Scratch, expect, number, wait_until};

use crate::experiments::assert_measures;

/// The summary after the first `trials`, with `starved` stopped for 60 ms in every 100.
fn profile(
    rig: &Rig,
    options: &str,
    trials: usize,
    starved: for<'a> fn(&'a Process, &'a Process) -> Option<&'a Process>,
) -> Value {
    let (scratch, done) = (Scratch::default(), AtomicBool::new(false));
    let client = rig.a.start(&format!("profile {B} {options} --wait 300ms --output {}", scratch.path("run")));
    thread::scope(|scope| {
        scope.spawn(|| {
            while let Some(process) = starved(&client, rig.server()).filter(|_| !done.load(Ordering::Relaxed)) {
                for (signal, ms) in [("STOP", 60), ("CONT", 40)] {
                    process.signal(signal);
                    thread::sleep(Duration::from_millis(ms));
                }
            }
        });
        wait_until("the trials have run", || {
            scratch.records("run", "result").len() >= trials || client.printed().contains("error")
        });
        done.store(true, Ordering::Relaxed);
    });
    client.signal("INT");
    client.finish().document(130)["summary"].take()
}

#[test]
fn a_shaper_is_the_paths_limit_one_way_and_costs_its_time_per_byte() {
    let rig = Rig::shaped("tbf rate 20mbit burst 30000 limit 30000");
    assert_measures(&[400.0], 0.15, || {
        let found =
            rig.a.run(&format!("profile {B} --size 8972 --rate 60M --time 500ms --wait 200ms")).document(0)["summary"]
                .take();
        expect(&found, json!({"bottleneck": "path", "confidence": "high", "points.5.direction": "reverse"}));
        assert_ne!(found["points"][5]["bottleneck"], "path");
        vec![found["costs"][0]["ns_per_byte"].as_f64()]
    });
}

#[test]
fn a_starved_sender_is_named_and_its_rhythm_found() {
    let rig = Rig::direct();
    assert_measures(&[100e6, 60e6], 0.25, || {
        let found = profile(&rig, "--rate 500M --time 1500ms", 2, |client, _| Some(client));
        expect(&found, json!({"bottleneck": "sender-cpu", "pauses.at_sender": true}));
        vec![found["pauses"]["period_ns"].as_f64(), found["pauses"]["pause_ns"].as_f64()]
    });
}

#[test]
fn a_starved_receiver_and_a_tiny_ring_are_told_apart() {
    let mut rig = Rig::direct();
    for (ring, remedy) in [("1024", "receiver's"), ("32", "--ring")] {
        rig.restart_server("", &format!("--ring {ring}"));
        let found = profile(&rig, "--engine xdp --capture full --rate 2G --time 1s", 1, |_, server| Some(server));
        expect(&found, json!({"bottleneck": "receiver-cpu"}));
        let suggestion = found["suggestion"].as_str().unwrap();
        assert!(suggestion.contains(remedy) && suggestion.contains("--ring") == (ring == "32"), "{found}");
    }
}

#[test]
fn a_hosts_own_firewall_and_shaper_are_named() {
    let rig = Rig::direct();
    let limit = || profile(&rig, "--engine kernel --size 1472 --rate 20M --time 300ms", 1, |_, _| None);
    for (host, hook, role) in [(&rig.b, "input", "receiver"), (&rig.a, "output", "sender")] {
        host.filter(hook, &format!("{DATA} numgen inc mod 3 0 drop"));
        let found = limit();
        expect(&found, json!({"bottleneck": "firewall", "confidence": "high"}));
        assert!(found["suggestion"].as_str().unwrap().contains(role), "{found}");
        host.clear_filters();
    }
    for queue_bytes in [10_000, 10_000_000] {
        rig.a.sh(&format!("tc qdisc replace dev va root tbf rate 10mbit burst 10000 limit {queue_bytes}"));
        expect(&limit(), json!({"bottleneck": "shaper", "confidence": "high"}));
    }
}

#[test]
fn every_trial_records_both_hosts() {
    let rig = Rig::direct();
    let hosts = rig.run("--engine kernel --size 100 --rate 1000pps --count 300").trial()["hosts"].take();
    expect(&hosts, json!({"near.facts.nic.name": "va", "far.facts.nic.name": "vb", "far.facts.nic.driver": "veth"}));
    // The clock probes are datagrams too.
    assert!((300.0..400.0).contains(&number(&hosts, "near.counters.udp.OutDatagrams")), "{hosts}");
    assert!(
        number(&hosts, "far.counters.elapsed_ns") > 290e6 && hosts["far"]["counters"]["cpus"][0]["idle_ns"].is_i64(),
        "{hosts}"
    );
    expect(&rig.a.run(&format!("tcp {B} --rate 10M --time 100ms")).trial(), json!({"hosts.far.facts.nic.name": "vb"}));
}

#[test]
fn a_profile_that_reaches_no_limit_says_so_and_what_to_ask_for() {
    let rig = Rig::direct();
    let text = rig.a.sh(&format!("\"$WIREPACE\" profile {B} --rate 200pps --count 40 --catch-up 1s"));
    assert!(text.contains("No forward limit was reached") && text.contains("--rate max"), "{text}");
    assert!(!text.contains("high confidence"), "{text}");
}
