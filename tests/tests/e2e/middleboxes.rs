//! NATs, firewalls and load balancers between the hosts, and the hosts' own.

use serde_json::{Value, json};
use wirepace_tests::{B, DATA, ENGINES, Rig, codes, expect, number};

use crate::BRIEF;

/// The router's address, as host a sees it.
const ROUTER: &str = "198.18.1.254";

/// Has the router add `offset` to host a's UDP ports, and drop what comes for any other. It replaces an earlier offset.
fn translate_ports(rig: &Rig, offset: u16) {
    let map = |pair: fn(u16, u16) -> String| (40_000..40_005).map(|own| pair(own, own + offset)).collect::<Vec<_>>();
    let (out, back) = (map(|own, new| format!("{own} : {new}")), map(|own, new| format!("{new} : {own}")));
    rig.middle.sh(&format!(
        "nft 'add table ip nat; flush table ip nat; add chain ip nat c {{ type filter hook forward priority 0; }}
         add rule ip nat c iifname ma udp sport set udp sport map {{ {} }} accept
         add rule ip nat c iifname mb udp dport set udp dport map {{ {} }} accept
         add rule ip nat c meta l4proto udp drop'",
        out.join(", "),
        back.join(", ")
    ));
}

fn with_new_ports_in_mid_run(options: &str) -> Value {
    let rig = Rig::routed();
    translate_ports(&rig, 100);
    let client = rig.start_load(&format!("--spread 2 --local-ports 40000..40004 {options}"));
    translate_ports(&rig, 200);
    client.finish().trial()
}

#[test]
fn a_flow_from_new_ports_loses_nothing() {
    for engine in ENGINES {
        let trial = with_new_ports_in_mid_run(&format!("--engine {engine} --count 1500 --verify"));
        expect(&trial["flows"][0], json!({"receiver.packets": 1500, "reordered": 0}));
    }
}

#[test]
fn a_flow_to_new_ports_follows_them() {
    for engine in ENGINES {
        let trial = with_new_ports_in_mid_run(&format!("--engine {engine} --count 3000 --reverse"));
        // The client says hello once a second.
        assert!(number(&trial, "flows.0.lost.total") < 1500.0 && codes(&trial).contains(&"nat-rebinding"), "{trial}");
        expect(&trial["flows"][0], json!({"lost.path": 0, "lost.receiver": 0, "lost.sender": 0}));
    }
}

#[test]
fn every_port_that_only_receives_is_kept_open() {
    let rig = Rig::routed();
    rig.middle.sh("nft 'add table inet faults; add set inet faults used { type inet_service; flags dynamic, timeout; timeout 2s; }'");
    rig.middle.filter("forward", "iifname ma meta l4proto udp update @used { udp sport }");
    rig.middle.filter("forward", "iifname mb udp dport != @used drop");
    let flow = rig.run("--reverse --spread 3 --size 200 --rate 300pps --count 900").flow();
    expect(&flow, json!({"receiver.packets": 900}));
}

#[test]
fn a_router_that_begins_to_refuse_the_size_is_named() {
    for engine in ENGINES {
        let rig = Rig::routed();
        let client = rig.start_load(&format!("--engine {engine} --count 1500"));
        rig.middle.sh(&format!("ip route add {B} dev mb mtu lock 900"));
        let trial = client.finish().trial();
        expect(&trial["flows"][0], json!({"sender.packets": 1500, "lost.path": 0, "lost.sender": 0}));
        assert!(number(&trial, "flows.0.lost.unattributed") > 0.0, "{trial}");
        let notice = trial["notices"].as_array().unwrap().iter().find(|notice| notice["code"] == "path-mtu-shrank");
        expect(notice.unwrap(), json!({"figures.mtu": 900, "figures.router": ROUTER}));
    }
}

fn forward(rig: &Rig, rules: &str) {
    rig.middle.sh(&format!(
        "nft 'table ip forwarding {{ chain c {{ type nat hook prerouting priority -100; {rules}; }}; }}'"
    ));
}

#[test]
fn tcp_and_udp_may_be_forwarded_from_different_ports() {
    let rig = Rig::routed();
    forward(&rig, &format!("tcp dport 9000 dnat to {B}:7230; udp dport 9001 dnat to {B}:7230"));
    let target = format!("{ROUTER}:9000 --data-address {ROUTER}:9001");
    expect(&rig.a.run(&format!("run {target} {BRIEF}")).flow(), json!({"receiver.packets": 100}));
    assert!(number(&rig.a.run(&format!("tcp {target} --rate 10M --time 100ms")).trial(), "streams.0.bytes") > 0.0);
}

/// Each refusal takes 8 s of waiting, so they wait together.
#[test]
fn a_limit_on_sessions_and_a_load_balancer_are_named() {
    let limited = |protocol: &str| {
        let rig = Rig::routed();
        rig.middle
            .sh("nft 'add table inet faults; add set inet faults open { type inet_service; flags dynamic; size 3; }'");
        rig.middle.filter("forward", &format!("iifname ma meta l4proto {protocol} add @open {{ th sport }} accept"));
        rig.middle.filter("forward", &format!("iifname ma meta l4proto {protocol} drop"));
        rig
    };
    let rigs = [limited("udp"), limited("tcp"), Rig::routed()];
    let _other_server = rigs[2].b.serve("--port 7231");
    forward(&rigs[2], &format!("udp dport 7230 dnat to {B}:7231"));
    let commands =
        [format!("run {B} --flows 5 {BRIEF}"), format!("tcp {B} --flows 5 --rate 1M"), format!("run {B} {BRIEF}")];
    let clients: Vec<_> = rigs.iter().zip(commands).map(|(rig, command)| rig.a.start(&command)).collect();
    let errors = [
        json!({"code": "session-limit", "figures.protocol": "UDP", "figures.sessions": 3}),
        json!({"code": "session-limit", "figures.protocol": "TCP", "figures.sessions": 2}),
        json!({"code": "other-server"}),
    ];
    for (client, error) in clients.into_iter().zip(errors) {
        expect(&client.finish().document(3)["error"], error);
    }
}

#[test]
fn only_the_ends_that_pass_by_their_hosts_rules_say_so() {
    let rig = Rig::direct();
    let bypassed = |options: &str| {
        let trial = rig.run(&format!("--size 200 {BRIEF} {options}")).trial();
        let notices = trial["notices"].as_array().unwrap().iter();
        notices
            .filter(|notice| notice["code"] == "host-rules-bypassed")
            .map(|notice| notice["figures"].clone())
            .collect()
    };
    let none: Vec<Value> = bypassed("--engine xdp");
    assert!(none.is_empty(), "{none:?}");
    rig.a.sh("tc qdisc add dev va root tbf rate 50mbit burst 20000 limit 60000");
    rig.b.filter("input", &format!("{DATA} limit rate over 90000/second burst 900 packets drop"));
    assert_eq!(
        bypassed("--tx-engine xdp --rx-engine kernel"),
        [json!({"interface": "va", "qdisc": "tbf", "rate_bps": 50e6})]
    );
    let firewall = json!({"interface": "vb", "sending": false, "table": "faults", "chain": "at_input"});
    assert_eq!(bypassed("--tx-engine kernel --rx-engine xdp"), [firewall]);
    assert_eq!(bypassed("--engine xdp --reverse"), none);
}
