//! `locate`, among parallel routers of which the test chose the bad ones.

use serde_json::{Value, json};
use wirepace_tests::{B, DATA, Host, Rig, column, expect, number, wait_until};

const FAR: &str = "198.18.3.2";
const LOAD: &str = "--size 200 --rate 4000pps --count 4800 --spread 12 --local-ports 40002..40020 --wait 200ms";
/// The period is prime, so that the loss falls on every port alike.
const LOSE: &str = "numgen inc mod 23 7 drop";

/// The rig's router shares the ports among three more by their number, modulo 3, and a last one joins those again.
/// Forward, router N answers from 198.18.1N.2, and in reverse from 198.18.2N.1.
struct Parallel {
    rig: Rig,
    routers: [Host; 3],
    _last: Host,
}

/// The first host gets .1 of 198.18.`network`.0/24, and the second .2.
fn join(network: usize, [(first, first_port), (second, second_port)]: [(&Host, &str); 2]) {
    first.cable(first_port, second, second_port, 1);
    first.sh(&format!("ip addr add 198.18.{network}.1/24 dev {first_port}"));
    second.sh(&format!(
        "ip addr add 198.18.{network}.2/24 dev {second_port}; ethtool -K {second_port} tx off tx-udp-segmentation off"
    ));
}

impl Parallel {
    fn new() -> Self {
        let (rig, routers, last) = (Rig::routed(), <[Host; 3]>::default(), Host::default());
        let first = &rig.middle;
        for host in routers.iter().chain([first, &last, &rig.b]) {
            host.sh("cd /proc/sys/net/ipv4; echo 1 > ip_forward; echo 0 > icmp_ratemask; echo 1 > icmp_errors_use_inbound_ifaddr
                for f in conf/*/rp_filter; do echo 0 > $f; done");
        }
        join(3, [(&last, "b"), (&rig.b, "b2")]);
        for (n, router) in routers.iter().enumerate() {
            join(10 + n, [(first, &format!("r{n}")), (router, "in")]);
            join(20 + n, [(router, "out"), (&last, &format!("r{n}"))]);
            router.sh(&format!("ip route add default via 198.18.1{n}.1; ip route add 198.18.3.0/24 via 198.18.2{n}.2"));
            let ports = (40002 + n..40021).step_by(3).map(|port| port.to_string()).collect::<Vec<_>>().join(", ");
            for (host, port, to, via) in
                [(first, "sport", "3", format!("1{n}.2")), (&last, "dport", "1", format!("2{n}.1"))]
            {
                let table = n + 1;
                host.filter("prerouting", &format!("udp {port} {{ {ports} }} meta mark set {table}"));
                host.sh(&format!("ip rule add fwmark {table} to 198.18.{to}.0/24 table {table}; ip route add default via 198.18.{via} table {table}"));
            }
        }
        first.sh("ip route add 198.18.3.0/24 via 198.18.10.2");
        last.sh("ip route add default via 198.18.20.1");
        rig.a.sh("ip route add default via 198.18.1.254");
        rig.b.sh("ip route del 198.18.1.0/24; ip route add default via 198.18.3.1");
        Self { rig, routers, _last: last }
    }

    fn locate(&self, options: &str) -> Value {
        self.rig.a.summary(&format!("locate {FAR} {LOAD} {options}"))
    }
}

#[test]
fn the_bad_members_are_named_and_the_worst_path_can_be_repeated() {
    let network = Parallel::new();
    expect(
        &network.locate(""),
        json!({"finding": "clean", "suspects": [], "repeat_command": null, "paths.2.sent": 1600}),
    );

    network.routers[1].filter("forward", &format!("{DATA} numgen inc mod 11 7 drop"));
    network.routers[2].filter("forward", &format!("{DATA} {LOSE}"));
    let summary = network.locate("");
    assert_eq!(column(&summary["paths"], "hops.1"), json!(["198.18.11.2", "198.18.12.2", "198.18.10.2"]));
    assert_eq!(column(&summary["paths"], "state"), json!(["lossy", "lossy", "clean"]));
    expect(&summary, json!({"finding": "hops", "paths.0.local_ports": [40003, 40006, 40009, 40012]}));
    // A router's address is that of the link by which the packets reach it, so the link after a bad router is suspect too.
    expect(&summary, json!({"suspects": ["198.18.11.2", "198.18.21.2", "198.18.12.2", "198.18.22.2"]}));

    let repeat = summary["repeat_command"].as_str().unwrap().strip_prefix("wirepace ").unwrap();
    let counted =
        network.routers[1..].iter().inspect(|router| router.filter("postrouting", &format!("{DATA} counter")));
    let counted: Vec<_> = counted.collect();
    let flow = network.rig.a.run(repeat).flow();
    assert_eq!(json!([counted[0].filtered(), counted[1].filtered()]), json!([[flow["receiver"]["packets"]], [0]]));

    expect(
        &network.locate("--reverse --engine kernel"),
        json!({"direction": "reverse", "paths.0.hops.1": "198.18.21.1", "paths.2.state": "clean"}),
    );
}

#[test]
fn a_little_loss_on_every_path_hides_no_worse_one_and_bursts_widen_the_interval() {
    let network = Parallel::new();
    network.routers.iter().for_each(|router| router.filter("forward", &format!("{DATA} numgen inc mod 101 7 drop")));
    expect(&network.locate(""), json!({"finding": "all-paths", "suspects": []}));
    network.routers[1].filter("forward", &format!("{DATA} numgen inc mod 11 7 drop"));
    let summary = network.locate("");
    assert_eq!(column(&summary["paths"], "state"), json!(["lossy", "background", "background"]));
    expect(&summary, json!({"finding": "hops", "suspects": ["198.18.11.2", "198.18.21.2"]}));

    // Two bursts, each of which takes every third packet for a while, so that no port loses two in a row.
    network.routers.iter().for_each(Host::clear_filters);
    network.routers[1].filter("forward", &format!("{DATA} numgen inc mod 800 300-389 numgen inc mod 3 0 drop"));
    let worst = &network.locate("")["paths"][0];
    assert!(worst["lost"] == 60 && number(worst, "loss_interval.1") > 2.0 * number(worst, "loss_ratio"), "{worst}");
}

#[test]
fn a_silent_router_loses_nothing_and_a_dead_one_is_found() {
    let network = Parallel::new();
    network.routers[1].filter("output", "meta l4proto icmp drop");
    network.routers[2].filter("forward", "udp sport 40002-40019 drop");
    let summary = network.locate("");
    assert_eq!(column(&summary["paths"], "state"), json!(["dead", "clean", "clean"]));
    expect(&summary, json!({"suspects": ["198.18.12.2"], "paths.0.local_ports": [40004, 40007, 40010, 40013]}));
    assert!(column(&summary["paths"], "hops.1").as_array().unwrap().contains(&Value::Null), "{summary}");
}

#[test]
fn a_member_of_a_lag_is_a_group_of_ports_and_one_path_is_not_narrowed_down() {
    let rig = Rig::routed();
    rig.middle.sh("echo 0 > /proc/sys/net/ipv4/icmp_ratemask");
    let locate = || rig.a.summary(&format!("locate {B} {LOAD}"));
    rig.middle.filter("forward", &format!("{DATA} udp sport {{ 40003, 40008, 40010 }} numgen inc mod 11 7 drop"));
    expect(
        &locate(),
        json!({"finding": "member", "suspects": [], "paths.0.local_ports": [40003, 40008, 40010], "paths.1.lost": 0}),
    );
    rig.middle.clear_filters();
    rig.middle.filter("forward", &format!("{DATA} {LOSE}"));
    expect(&locate(), json!({"finding": "one-path", "paths.0.hops": ["198.18.1.254"], "paths.1": null}));
}

#[test]
fn hops_are_not_trusted_where_a_router_hashes_the_socket() {
    let network = Parallel::new();
    let first = &network.rig.middle;
    first.clear_filters();
    first.sh("ip route replace 198.18.3.0/24 nexthop via 198.18.10.2 nexthop via 198.18.11.2 nexthop via 198.18.12.2");
    network.routers[1].filter("forward", &format!("{DATA} numgen random mod 4 0 drop"));
    let locate = |policy: u8| {
        first.sh(&format!(
            "cd /proc/sys/net/ipv4; echo {policy} > fib_multipath_hash_policy; echo 55 > fib_multipath_hash_fields"
        ));
        let load = "--size 200 --rate 8000pps --count 9600 --spread 64 --wait 200ms";
        network.rig.a.summary(&format!("locate {FAR} {load}"))
    };
    expect(&locate(1), json!({"finding": "routes-in-doubt", "suspects": []}));
    expect(&locate(3), json!({"finding": "hops", "suspects": ["198.18.11.2", "198.18.21.2"]}));
}

#[test]
fn interrupted_while_it_traces_it_gives_the_routes_so_far() {
    let rig = Rig::routed();
    // A router that never answers is asked for 4 s.
    rig.middle.filter("output", "icmp type time-exceeded counter drop");
    let client = rig.a.start(&format!("locate {B} --spread 4 --rate 1M --time 30s"));
    wait_until("the router is asked", || rig.middle.filtered()[0] > 0);
    client.signal("INT");
    let summary = &client.finish().document(130)["summary"];
    expect(
        summary,
        json!({"finding": null, "paths.0.state": "undecided", "paths.0.sent": 0, "paths.0.loss_ratio": null}),
    );
}
