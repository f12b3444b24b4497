//! Loss is put where it was injected, and on the path only if it was there.

use serde_json::{Value, json};
use wirepace_tests::{B, DATA, ENGINES, Host, Rig, codes, expect, number};

use crate::BRIEF;

/// Each round draws the engines, the direction, the traffic, and a fault at each of three places.
#[test]
fn random_faults_are_each_put_in_their_place() {
    let (rig, mut random) = (Rig::routed(), fastrand::Rng::with_seed(1));
    let mut places_hit = [0; 3];
    for round in 0..16 {
        let (tx_engine, rx_engine) = (ENGINES[random.usize(..2)], ENGINES[random.usize(..2)]);
        let (direction, sender, receiver) =
            if random.bool() { ("", &rig.a, &rig.b) } else { ("--reverse", &rig.b, &rig.a) };
        for (host, hook) in [(sender, "output"), (&rig.middle, "forward"), (receiver, "input")] {
            let (period, first) = (random.u32(20..300), random.u32(0..20));
            let last = first + random.u32(0..(period - first).min(30));
            host.clear_filters();
            host.filter(hook, &format!("{DATA} counter"));
            if random.u8(..3) > 0 {
                host.filter(hook, &format!("{DATA} numgen inc mod {period} {{ {first}-{last} }} counter drop"));
            }
        }
        let commands = ["run --size 300", "run --mix imix", "run --size 3000 --spread 3", "run --size 300 --poisson"];
        let command = match random.usize(..5) {
            4 => "sweep --sizes 200 --rates 2000pps".into(),
            other => format!("{} --rate 2000pps", commands[other]),
        };
        let engines = format!("--tx-engine {tx_engine} --rx-engine {rx_engine}");
        let arguments = format!("{command} {B} {engines} {direction} --count 300 --wait 200ms --catch-up 1s");
        let trial = rig.a.run(&arguments).trial();
        let [at_router, at_receiver] = [&rig.middle, receiver].map(Host::filtered);
        // `sendmmsg` can hide a firewall's refusal, and that packet is offered again, so the sender's own counter is no guide.
        let truth = [300 - at_router[0], at_router[1..].iter().sum(), at_receiver[1..].iter().sum()];
        let flow = &trial["flows"][0];
        let lost = |place: &str| number(flow, &format!("lost.{place}")) as u64;
        // A pause of this machine makes loss just after it unattributed.
        let in_doubt = flow["sender"]["catch_up_loss"].as_u64().unwrap_or(0);
        assert_eq!(
            [lost("sender"), lost("path") + in_doubt, lost("receiver")],
            truth,
            "round {round}: {arguments}: {trial}"
        );
        assert_eq!(trial["verdict"] == "receiver-limited", truth[2] > 0, "round {round}: {arguments}: {trial}");
        places_hit.iter_mut().zip(truth).for_each(|(hits, packets)| *hits += packets.min(1));
    }
    assert!(places_hit.iter().all(|hits| *hits >= 2), "{places_hit:?}");
}

#[test]
fn what_the_senders_kernel_takes_and_never_sends_is_the_senders() {
    let rig = Rig::direct();
    let chain = "add chain netdev t c { type filter hook egress device va priority 0; }";
    // By the sequence number's last byte, and not by counting: `sendmmsg` hides the refusal of any but its first
    // packet, so that packet is offered again, and a counting rule would let it through.
    let rule = format!("{DATA} @th,136,8 {{ 5, 15, 25, 35, 45, 55, 65, 75, 85, 95 }} drop");
    rig.a.sh(&format!("nft 'add table netdev t; {chain}; add rule netdev t c {rule}'"));
    let flow = rig.run(&format!("--engine kernel --size 1000 {BRIEF}")).flow();
    expect(&flow, json!({"lost.total": 10, "lost.sender": 10}));
}

#[test]
fn a_server_without_privileges_says_what_the_path_rests_on() {
    let mut rig = Rig::routed();
    rig.restart_server("setpriv --bounding-set -all --inh-caps -all", "");
    rig.middle.filter("forward", &format!("{DATA} numgen inc mod 10 5 drop"));
    let trial = rig.run(&format!("--size 1000 {BRIEF}")).trial();
    expect(&trial, json!({"flows.0.lost.total": 10, "flows.0.receiver.engine": "kernel"}));
    assert!(codes(&trial).contains(&"path-unproven"), "{trial}");
}

#[test]
fn a_port_that_is_down_is_not_the_path() {
    for engine in ENGINES {
        let rig = Rig::shaped("pfifo");
        let client = rig.start_load(&format!("--engine {engine} --time 1500ms"));
        rig.b.sh("ip link set dev vb down; sleep 0.5; ip link set dev vb up");
        let flow = client.finish().flow();
        assert!(number(&flow, "lost.total") > 400.0, "{flow}");
        expect(&flow, json!({"lost.path": 0}));
    }
}

#[test]
fn a_router_that_changes_its_ethernet_address_is_followed() {
    let rig = Rig::routed();
    rig.middle.sh("echo 1 > /proc/sys/net/ipv4/conf/ma/arp_notify");
    for (last_byte, engine) in ENGINES.into_iter().enumerate() {
        let client = rig.start_load(&format!("--engine {engine} --time 1500ms"));
        rig.middle.sh(&format!("ip link set dev ma address 02:00:00:00:09:0{last_byte}"));
        let trial = client.finish().trial();
        expect(&trial, json!({"flows.0.lost.path": 0}));
        assert!(number(&trial, "flows.0.lost.total") < 500.0 && codes(&trial).contains(&"next-hop-changed"), "{trial}");
    }
}

#[test]
fn both_engines_take_the_route_that_a_rule_on_the_dscp_chooses() {
    let rig = Rig::routed();
    crate::addresses::add_second_uplink(&rig);
    rig.a.sh("ip route add default via 198.18.2.254 table 100; ip rule add tos 0x10 table 100");
    rig.middle.filter("forward", &format!("iifname ma2 {DATA} counter"));
    let interface = |options: String| -> Value { rig.run(&options).flow()["sender"]["interface"].take() };
    for engine in ENGINES {
        assert_eq!(interface(format!("--engine {engine} --dscp 4 {BRIEF}")), "va2");
        assert_eq!(interface(format!("--engine {engine} {BRIEF}")), "va");
    }
    assert_eq!(rig.middle.filtered(), [200]);
}

#[test]
fn auto_takes_sockets_where_a_firewalls_mark_chooses_the_route() {
    let rig = Rig::routed();
    crate::addresses::add_second_uplink(&rig);
    rig.a.sh("ip route add default via 198.18.2.254 table 100; ip rule add fwmark 7 table 100
        nft 'table ip marks { chain c { type route hook output priority 0; udp dport 7230 meta mark set 7; }; }'");
    rig.middle.filter("forward", &format!("iifname ma2 {DATA} counter"));
    expect(
        &rig.run(BRIEF).flow(),
        json!({"sender.engine": "kernel", "sender.interface": "va2", "receiver.packets": 100}),
    );
    assert_eq!(rig.middle.filtered(), [100]);
}

#[test]
fn sockets_follow_a_route_to_another_port_and_af_xdp_stops() {
    for engine in ENGINES {
        let rig = Rig::routed();
        crate::addresses::add_second_uplink(&rig);
        let client = rig.start_load(&format!("--tx-engine {engine} --count 2000"));
        rig.a.sh(&format!("ip route add {B} via 198.18.2.254"));
        let finished = client.finish();
        if engine == "kernel" {
            expect(&finished.flow(), json!({"receiver.packets": 2000}));
        } else {
            let document = finished.document(3);
            expect(&document, json!({"error.code": "wrong-route", "error.figures.moved_to": "va2"}));
            assert!(number(&document, "trials.0.flows.0.sender.packets") < 2000.0, "{document}");
        }
    }
}
