//! `--lab`, `--loop` and loopback.

use serde_json::json;
use wirepace_tests::{ENGINES, Host, Scratch, expect, wait_until};

use crate::BRIEF;

fn looped() -> Host {
    let host = Host::default();
    host.cable("out", &host, "in", 1);
    host
}

fn is_restored(host: &Host) -> bool {
    host.link("in").is_some_and(|link| link.up) && host.sh("ip -4 addr show dev out").is_empty()
}

#[test]
fn the_lab_runs_jumbo_frames_over_af_xdp_and_leaves_nothing() {
    let host = Host::default();
    let flow = host.run("run --lab --count 2000 --capture head").flow();
    expect(
        &flow,
        json!({"frame_bytes": 9018, "sender.requested_wire_bps": 1e10, "sender.engine": "xdp", "receiver.mode": "native"}),
    );
    expect(
        &flow,
        json!({"receiver.packets": 2000, "receiver.capture": "head", "receiver.timestamp": "xdp", "delay_ns.count": 2000}),
    );
    assert_eq!(host.sh("ip -o link").lines().count(), 1);

    let text = host.sh(&format!("\"$WIREPACE\" run --lab {BRIEF} --verbose"));
    assert!(["100 packets", "one-way delay", "IPDV", "█"].iter().all(|part| text.contains(part)), "{text}");
    assert_eq!(host.sh(&format!("\"$WIREPACE\" run --lab {BRIEF} 2>&1 | head -1")).lines().count(), 1);
}

#[test]
fn a_loop_crosses_the_cable_and_puts_the_ports_back() {
    let host = looped();
    for options in ["--engine xdp --bidir", "--engine kernel", "--tx-engine kernel --rx-engine xdp --reverse"] {
        let crossed = || ["in", "out"].map(|name| host.link(name).unwrap().counters.received).iter().sum::<u64>();
        let before = crossed();
        expect(
            &host.run(&format!("run --loop out,in {options} {BRIEF}")).flow(),
            json!({"receiver.packets": 100, "delay_ns.clock": "shared"}),
        );
        assert!(is_restored(&host) && crossed() >= before + 100);
    }
}

#[test]
fn a_loop_is_put_back_after_sigkill() {
    let (host, scratch) = (looped(), Scratch::default());
    let client = host.start(&format!(
        "run --loop out,in --engine kernel --rate 100pps --time 60s --interval 50ms --output {}",
        scratch.path("run")
    ));
    scratch.await_intervals("run", 1);
    assert!(host.link("in").is_none());
    drop(client);
    wait_until("the port is back", || is_restored(&host));
}

#[test]
fn a_loop_never_costs_a_port_its_address() {
    let host = looped();
    host.sh("ip addr add 198.18.5.5/24 dev in");
    host.run(&format!("run --loop out,in --engine kernel {BRIEF}")).assert_refused(3, &["198.18.5.5", "--engine xdp"]);
    expect(&host.run(&format!("run --loop out,in {BRIEF}")).flow(), json!({"receiver.packets": 100}));
    assert!(host.sh("ip addr show dev in").contains("198.18.5.5"));
}

#[test]
fn a_loop_finds_the_mtu_of_a_device_under_test() {
    let (host, device) = <(Host, Host)>::default();
    host.cable("out", &device, "one", 1);
    host.cable("in", &device, "two", 1);
    device.sh(
        "ip link add name hop up type bridge; ip link set dev one master hop; ip link set dev two mtu 2000 master hop",
    );
    // Where it is built in, the bridge's firewall holds IP to the MTU more strictly than a switch does.
    device.sh("echo 0 > /proc/sys/net/bridge/bridge-nf-call-iptables || true");
    for engine in ENGINES {
        let flow = host.run(&format!("run --loop out,in --engine {engine} {BRIEF}")).flow();
        // A Linux bridge leaves room for a VLAN tag.
        expect(&flow, json!({"payload_bytes": 2000 + 4 - 28, "receiver.packets": 100}));
    }
}

#[test]
fn loopback_gets_the_kernel_engine_and_says_why() {
    let host = Host::default();
    let _server = host.serve("--port 7000");
    let flow = host.run(&format!("run 127.0.0.1:7000 {BRIEF} --verify")).flow();
    expect(&flow, json!({"payload_bytes": 65_507, "receiver.packets": 100, "receiver.engine": "kernel"}));
    expect(&flow, json!({"sender.passed_over.0.reason": "lo is not an Ethernet interface"}));
}

#[test]
fn the_engines_example_runs_a_trial() {
    let printed = Host::default().sh("\"$(dirname \"$WIREPACE\")/examples/lab_trial\"");
    let arrived = printed.lines().last().and_then(|line| line.split(' ').nth(1)?.parse::<u64>().ok());
    assert!(arrived.is_some_and(|packets| (1..=2000).contains(&packets)), "{printed}");
}

#[test]
fn a_verified_comparison_of_two_ports_makes_the_rows_of_the_drivers_table() {
    let (host, scratch) = (looped(), Scratch::default());
    let [verified, unverified] = ["verified", "unverified"].map(|name| scratch.path(name));
    let compare = "compare --loop out,in --repeats 1 --rate 1000pps --count 20";
    host.run(&format!("{compare} --verify --sizes 64,1472,8972 --output {verified}")).document(0);
    let table = host.sh(&format!("\"$WIREPACE\" report {verified} --format drivers"));
    let rows: Vec<Vec<_>> = table.lines().skip(2).map(|line| line.split('|').map(str::trim).collect()).collect();
    let firsts: Vec<_> = rows.iter().map(|cells| [1, 4, 5, 6].map(|column| cells[column])).collect();
    // veth has no zero-copy, and every other mode.
    assert_eq!(firsts, ["64", "1472", "8972"].map(|size| ["veth", "9000", size, "no"]), "{table}");
    assert!(rows.iter().flat_map(|cells| &cells[7..12]).all(|cell| cell.contains("bit/s")), "{table}");

    host.run(&format!("{compare} --engine xdp --sizes 64 --output {unverified}")).document(0);
    let refused = host.run(&format!("report {unverified} --format drivers --output {}", scratch.path("rows")));
    refused.assert_refused(2, &["not verified", "--verify"]);
}
