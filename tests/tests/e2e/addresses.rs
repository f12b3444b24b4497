//! Choosing the path: addresses, ports, interfaces, and a loop through a router.

use std::net::UdpSocket;

use serde_json::json;
use wirepace_tests::{B, B6, DATA, ENGINES, Host, Rig, Scratch, column, expect, wait_until};

use crate::BRIEF;

const THROUGH_V4: &str = "--addresses 198.18.1.1/24,198.18.0.2/24 --gateways 198.18.1.254,198.18.0.254";
const THROUGH_V6: &str = "--addresses 2001:2:0:1::1/64,2001:2::2/64 --gateways 2001:2:0:1::fe,2001:2::fe";

/// Joins a's `va2`, at 198.18.2.1, to the router's `ma2`.
pub fn add_second_uplink(rig: &Rig) {
    rig.a.cable("va2", &rig.middle, "ma2", 1);
    rig.a.sh("ip addr add 198.18.2.1/24 dev va2; ethtool -K va2 tx off");
    rig.middle
        .sh("ip addr add 198.18.2.254/24 dev ma2; for f in /proc/sys/net/ipv4/conf/*/rp_filter; do echo 0 > $f; done");
    rig.a.sh("for f in /proc/sys/net/ipv4/conf/*/rp_filter; do echo 0 > $f; done");
    rig.b.sh("ip route add 198.18.2.0/24 via 198.18.0.254");
}

/// A host whose ports `out` and `in` have no addresses, and the router between them.
fn around_a_router() -> (Host, Host) {
    let (host, router) = (Host::default(), Host::default());
    for (port, side, v4, v6) in
        [("out", "ra", "198.18.1.254", "2001:2:0:1::fe"), ("in", "rb", "198.18.0.254", "2001:2::fe")]
    {
        router.sh("echo 0 > /proc/sys/net/ipv6/conf/default/accept_dad");
        host.cable(port, &router, side, 1);
        host.sh(&format!("ethtool -K {port} tx off tx-udp-segmentation off"));
        router.sh(&format!("ip addr add {v4}/24 dev {side}; ip addr add {v6}/64 dev {side} nodad"));
    }
    router.sh("echo 1 > /proc/sys/net/ipv4/ip_forward; echo 1 > /proc/sys/net/ipv6/conf/all/forwarding");
    (host, router)
}

fn is_restored(host: &Host) -> bool {
    ["out", "in"].iter().all(|port| host.link(port).is_some_and(|link| link.up && link.carrier))
        && host.sh("ip addr show scope global").matches("inet").count() == 0
}

#[test]
fn all_udp_comes_from_the_range_and_flows_take_it_in_order() {
    let rig = Rig::routed();
    rig.middle.filter("forward", "iifname ma udp sport != 40000-40003 counter drop");
    for engine in ENGINES {
        let trial = rig.run(&format!("--engine {engine} --bidir --local-ports 40000..40003 {BRIEF}")).trial();
        expect(
            &trial["flows"][0],
            json!({"sender.address": "198.18.1.1", "sender.port": 40000, "receiver.address": B, "receiver.port": 7230}),
        );
        expect(&trial["flows"][1], json!({"receiver.port": 40001, "receiver.packets": 100}));
        let flow = rig.run(&format!("--engine {engine} --spread 3 --local-ports 40000..40003 {BRIEF}")).flow();
        assert_eq!(column(&flow["subflows"], "local_port"), json!([40000, 40001, 40002]));
    }
    assert_eq!(rig.middle.filtered(), [0]);
}

#[test]
fn a_port_or_an_address_that_cannot_be_had_is_named_before_any_load() {
    let rig = Rig::direct();
    rig.b.filter("input", &format!("{DATA} counter"));
    let refused = |options: &str| rig.run(&format!("--engine kernel {options} {BRIEF}"));
    refused("--flows 3 --local-ports 40000..40002").assert_refused(2, &["40000..40002", "4"]);
    refused("--bind 198.18.7.7").assert_refused(3, &["198.18.7.7 is not an address of this host"]);
    refused("-6").assert_refused(3, &["IPv6"]);
    let _taken = rig.a.inside(|| UdpSocket::bind("0.0.0.0:40000").unwrap());
    refused("--local-ports 40000..40002").assert_refused(3, &["address-in-use", "40000"]);
    assert_eq!(rig.b.filtered(), [0]);
}

#[test]
fn a_port_that_the_routes_do_not_prefer_is_sent_by() {
    let rig = Rig::routed();
    add_second_uplink(&rig);
    rig.a.sh("ip route add 198.18.0.0/24 via 198.18.2.254 metric 200");
    rig.middle.filter("forward", &format!("iifname ma2 {DATA} counter"));
    for engine in ENGINES {
        let flow = rig.run(&format!("--engine {engine} --interface va2 {BRIEF}")).flow();
        expect(&flow, json!({"receiver.packets": 100, "sender.interface": "va2", "sender.address": "198.18.2.1"}));
    }
    assert_eq!(rig.middle.filtered(), [200]);
}

#[test]
fn a_link_local_address_takes_a_zone() {
    let rig = Rig::direct();
    rig.a.sh("ip addr add fe80::1/64 dev va nodad");
    rig.b.sh("ip addr add fe80::2/64 dev vb nodad");
    for engine in ENGINES {
        let trial = rig.a.run(&format!("run fe80::2%va --bind fe80::1%va --bidir --engine {engine} {BRIEF}")).trial();
        assert_eq!(column(&trial["flows"], "receiver.packets"), json!([100, 100]));
        assert_eq!(column(&trial["flows"], "receiver.address"), json!(["fe80::2", "fe80::1"]));
    }
    rig.a.run(&format!("run fe80::2 {BRIEF}")).assert_refused(2, &["fe80::2%"]);
}

#[test]
fn a_name_whose_first_family_blocks_udp_points_to_the_other() {
    let (rig, scratch) = (Rig::direct(), Scratch::default());
    let hosts = scratch.path("hosts");
    std::fs::write(&hosts, format!("{B6} far.example.org\n{B} far.example.org\n")).unwrap();
    rig.b.filter("input", "meta nfproto ipv6 meta l4proto udp drop");
    let run = |options: &str| {
        let command =
            format!("mount --bind {hosts} /etc/hosts; exec \"$WIREPACE\" run far.example.org {options} {BRIEF} --json");
        rig.a.spawn(&format!("exec unshare -m sh -ec '{command}'")).finish()
    };
    expect(&run("-4").flow(), json!({"receiver.address": B}));
    run("-6").assert_refused(3, &["udp-blocked", "-4"]);
}

#[test]
fn a_loop_tests_a_router_in_both_families_and_puts_the_ports_back() {
    let (host, router) = around_a_router();
    router.filter("forward", &format!("{DATA} numgen inc mod 10 5 drop"));
    for (engine, through) in [("xdp", THROUGH_V4), ("kernel", THROUGH_V6), ("xdp --reverse", THROUGH_V6)] {
        let flow = host.run(&format!("run --loop out,in {through} --engine {engine} --wait 100ms {BRIEF}")).flow();
        expect(
            &flow,
            json!({"lost.total": 10, "lost.receiver": 0, "ttl.received_max": 63, "delay_ns.clock": "shared"}),
        );
        wait_until("the ports are back", || is_restored(&host));
    }
}

#[test]
fn a_router_in_a_loop_may_translate_both_addresses() {
    let (host, router) = around_a_router();
    router.sh(
        "nft 'table ip t { chain i { type nat hook prerouting priority -100; ip daddr 198.19.9.9 dnat to 198.18.0.2; }
        chain o { type nat hook postrouting priority 100; oifname rb masquerade fully-random; }; }'",
    );
    for engine in ENGINES {
        let options = format!("{THROUGH_V4} --data-address 198.19.9.9 --engine {engine} --bidir {BRIEF}");
        let trial = host.run(&format!("run --loop out,in {options}")).trial();
        assert_eq!(column(&trial["flows"], "receiver.packets"), json!([100, 100]));
        wait_until("the ports are back", || is_restored(&host));
    }
}

#[test]
fn a_routed_loop_is_put_back_after_sigkill_and_after_a_silent_gateway() {
    let ((host, router), scratch) = (around_a_router(), Scratch::default());
    let load = format!("--rate 100pps --time 60s --interval 50ms --output {}", scratch.path("run"));
    let client = host.start(&format!("run --loop out,in {THROUGH_V4} {load}"));
    scratch.await_intervals("run", 1);
    drop(client);
    wait_until("the ports are back", || is_restored(&host));
    assert!(!host.has_xdp("in"));
    router.sh("ip -4 addr flush dev rb");
    host.run(&format!("run --loop out,in {THROUGH_V4} {BRIEF}")).assert_refused(3, &["no-answer", "198.18.0.254"]);
    wait_until("the ports are back", || is_restored(&host));
}
