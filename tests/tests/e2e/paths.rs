//! Paths as they really are.

use serde_json::json;
use wirepace_tests::{B6, ENGINES, Faults, Rig, expect};

use crate::BRIEF;

#[test]
fn a_silent_small_hop_is_found_and_named() {
    for (mtu, largest) in [(1500, 1472), (4321, 4293), (700, 672)] {
        let rig = Rig::faulty(Faults { mtu: Some(mtu), ..Faults::default() });
        expect(&rig.run(BRIEF).flow(), json!({"payload_bytes": largest, "lost.total": 0}));
        rig.run(&format!("{BRIEF} --reverse --size 8972")).assert_refused(3, &[&format!("--size {largest}"), "hop"]);
    }
}

#[test]
fn both_ways_at_once_over_ipv6_are_counted_apart() {
    let rig = Rig::faulty(Faults { drop: vec![3, 4], ..Faults::default() });
    for engine in ENGINES {
        let trial = rig.a.run(&format!("run [{B6}]:7230 --engine {engine} --bidir --flows 2 {BRIEF}")).trial();
        for (index, name) in ["forward-1", "forward-2", "reverse-1", "reverse-2"].into_iter().enumerate() {
            expect(
                &trial["flows"][index],
                json!({"name": name, "payload_bytes": 8952, "receiver.packets": 98, "lost.path": 2}),
            );
        }
    }
}

#[test]
fn every_queue_is_served() {
    let rig = Rig::with_queues(4);
    let trial = rig.run(&format!("--tx-engine kernel --rx-engine xdp --flows 32 {BRIEF}")).trial();
    let mut per_queue = [0; 4];
    for flow in trial["flows"].as_array().unwrap() {
        expect(flow, json!({"receiver.packets": 100, "receiver.queues.0.packets": 100}));
        per_queue[flow["receiver"]["queues"][0]["queue"].as_u64().unwrap() as usize] += 100;
    }
    // The driver's counts also hold the control traffic.
    let statistics = rig.b.inside(|| wirepace_sys::ethtool::statistics("vb")).unwrap();
    assert!(
        (0..4).all(|queue| statistics[&format!("rx_queue_{queue}_xdp_packets")] >= per_queue[queue]),
        "{per_queue:?} {statistics:?}"
    );
    assert!(per_queue.iter().filter(|packets| **packets > 0).count() > 1, "{per_queue:?}");
}

#[test]
fn the_most_flows_share_one_af_xdp_queue() {
    let trial = Rig::direct().run("--engine xdp --flows 64 --rate 100pps --count 20").trial();
    (0..64).for_each(|index| expect(&trial["flows"][index], json!({"receiver.packets": 20})));
}

#[test]
fn a_router_shows_in_the_ttl_and_a_remarking_is_reported() {
    let rig = Rig::routed();
    for engine in ENGINES {
        let flow = rig.run(&format!("--engine {engine} --dscp 46 {BRIEF}")).flow();
        expect(&flow, json!({"receiver.packets": 100, "ttl.sent": 64, "ttl.received_max": 63, "dscp.received": [46]}));
    }
    rig.middle.sh("nft 'add table ip t; add chain ip t c { type filter hook forward priority 0; }; add rule ip t c ip dscp 46 ip dscp set 10'");
    for engine in ENGINES {
        let trial = rig.run(&format!("--engine {engine} --dscp 46 {BRIEF}")).trial();
        assert!(trial["warnings"].to_string().contains("sent as 46, received as 10"), "{trial}");
    }
}

#[test]
fn a_client_behind_a_nat_works_both_ways_though_set_up_packets_are_lost() {
    let rig = Rig::routed();
    rig.b.sh("ip route del 198.18.1.0/24");
    rig.middle.sh(
        "nft 'add table ip t; add chain ip t n { type nat hook postrouting priority 100; }; add rule ip t n oifname mb masquerade fully-random
         add chain ip t f { type filter hook forward priority 0; }
         add rule ip t f meta l4proto udp @th,96,8 != 0 numgen random mod 3 0 drop'",
    );
    for engine in ENGINES {
        let trial = rig.run(&format!("--engine {engine} --bidir --flows 2 {BRIEF}")).trial();
        (0..4)
            .for_each(|index| expect(&trial["flows"][index], json!({"payload_bytes": 8972, "receiver.packets": 100})));
    }
}

#[test]
fn a_server_answers_from_the_address_that_was_asked() {
    let rig = Rig::direct();
    rig.b.sh("ip addr add 198.18.0.77/24 dev vb");
    rig.a.cable("da", &rig.b, "db", 1);
    rig.a.sh("ip addr add 198.18.9.1/24 dev da");
    rig.b.sh("ip addr add 198.18.9.2/24 dev db");
    for engine in ENGINES {
        expect(
            &rig.a.run(&format!("run 198.18.0.77 --engine {engine} --reverse {BRIEF}")).flow(),
            json!({"receiver.packets": 100}),
        );
        let flow = rig.run(&format!("--engine {engine} --data-address 198.18.9.2 {BRIEF}")).flow();
        expect(&flow, json!({"receiver.packets": 100, "sender.interface": "da", "receiver.interface": "db"}));
    }
    rig.run(&format!("--interface da {BRIEF}")).assert_refused(3, &["leaves by va", "--data-address"]);
}

#[test]
fn a_link_that_is_dark_at_first_is_waited_for() {
    let finished = Rig::faulty(Faults { dark: 22, ..Faults::default() }).run(BRIEF);
    expect(&finished.flow(), json!({"receiver.packets": 100}));
    assert!(finished.err.contains("waiting"), "{}", finished.err);
}

#[test]
fn a_mode_that_carries_no_probe_is_stepped_down_from_unless_named() {
    let rig = Rig::direct();
    // The kernel's sockets mark their packets as they leave; AF_XDP frames go past that, and are then refused.
    rig.a.sh(
        "nft 'add table ip t; add chain ip t c { type filter hook output priority 0; }; add rule ip t c ip dscp set 8'",
    );
    rig.b.sh("nft 'add table ip t; add chain ip t c { type filter hook input priority 0; }; add rule ip t c udp dport 7230 ip dscp 0 drop'");
    let flow = rig.run(&format!("--rx-engine kernel {BRIEF}")).flow();
    expect(&flow, json!({"receiver.packets": 100, "sender.engine": "kernel", "sender.passed_over.1.mode": "copy"}));
    rig.run(&format!("--tx-engine xdp --rx-engine kernel {BRIEF}")).assert_refused(3, &["no full-size probe left"]);
}

#[test]
fn packets_that_a_router_rejects_one_after_another_are_lost_on_the_path() {
    let rig = Rig::routed();
    rig.middle.sh("echo 0 > /proc/sys/net/ipv4/icmp_ratemask");
    for (size, icmp) in
        [(501, "net-unreachable"), (502, "host-unreachable"), (503, "admin-prohibited"), (504, "port-unreachable")]
    {
        // The second quarter of the load, whose kind is 0 in the probe's fifth byte.
        let rule = format!("udp length {} @th,96,8 0 numgen inc mod 200 50-99 reject with icmp {icmp}", size + 8);
        rig.middle.sh(&format!(
            "nft 'add table ip t; add chain ip t c {{ type filter hook forward priority 0; }}; add rule ip t c {rule}'"
        ));
        let flow = rig.run(&format!("--engine kernel --size {size} --rate 1000pps --count 200 --wait 100ms")).flow();
        expect(&flow, json!({"sender.packets": 200, "receiver.packets": 150, "lost.path": 50, "lost.sender": 0}));
    }
}
