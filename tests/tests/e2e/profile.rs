//! `profile` on limits that the test imposes, and the hosts' records that it rests on.

use serde_json::json;
use wirepace_tests::{B, DATA, Rig, expect, number, profile};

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
