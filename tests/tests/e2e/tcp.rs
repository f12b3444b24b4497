//! TCP where it is very slow, stalls, or is refused.

use serde_json::json;
use wirepace_tests::{B, Rig, Scratch, expect, number, wait_until};

#[test]
fn a_black_hole_stalls_tcp_as_it_does_an_application_and_is_named() {
    let rig = Rig::routed();
    rig.middle.filter("forward", "meta length > 1492 drop");
    let document = rig.a.run(&format!("tcp {B} --time 500ms --min-rate 1M")).document(1);
    expect(&document, json!({"summary.goodput_bps": 0.0, "summary.outcome": "fail"}));
    let figures = json!({"packet_bytes": 9000, "mtu": 1492, "mss": 1452});
    expect(&document["trials"][0], json!({"reason_code": "mtu-black-hole", "reason_figures": figures}));

    // A router that says what fits, and one that clamps the MSS, leave no hole.
    rig.middle.sh(&format!("ip route add {B} dev mb mtu lock 1492"));
    let stream = || rig.a.run(&format!("tcp {B} --time 300ms --rate 20M")).trial()["streams"][0].take();
    expect(&stream(), json!({"segment_bytes": 1440}));
    rig.middle.sh(&format!("ip route del {B}"));
    rig.middle.filter("forward", "tcp flags syn tcp option maxseg size set 1400");
    expect(&stream(), json!({"segment_bytes": 1388}));
}

#[test]
fn ten_kilobits_a_second_are_measured() {
    let stream = Rig::direct().a.run(&format!("tcp {B} --rate 10k --time 1500ms")).trial()["streams"][0].take();
    // Each second has one packet of 1250 bytes on the wire, of which 90 are headers and framing.
    assert!((number(&stream, "goodput_bps") / (1160.0 * 8.0) - 1.0).abs() < 0.1, "{stream}");
}

#[test]
fn a_paused_server_or_unanswered_probes_leave_the_delay_undecided() {
    let (rig, scratch) = (Rig::routed(), Scratch::default());
    let start = |name: &str| {
        let options =
            format!("--rate 20M --time 2s --interval 100ms --max-delay 500ms --output {}", scratch.path(name));
        let client = rig.a.start(&format!("tcp {B} {options}"));
        wait_until("the transfer runs", || !scratch.records(name, "tcp_interval").is_empty());
        client
    };
    let client = start("paused");
    rig.server().signal("STOP");
    std::thread::sleep(std::time::Duration::from_secs(1));
    rig.server().signal("CONT");
    let summary = client.finish().document(1)["summary"].take();
    expect(&summary, json!({"outcome": "inconclusive", "limited_by": "host-paused"}));
    assert!(number(&summary, "points.0.delay.coverage.far_paused_ns") >= 1e9, "{summary}");
    assert!(number(&summary, "loaded_round_trip_ns.max") < 500e6, "{summary}");

    let client = start("unanswered");
    rig.middle.filter("forward", "meta l4proto udp drop");
    let summary = client.finish().document(1)["summary"].take();
    expect(&summary, json!({"outcome": "inconclusive", "points.0.delay.coverage.greatest_at_most_ns": null}));
}

#[test]
fn a_congestion_control_that_is_not_allowed_says_so() {
    let rig = Rig::direct();
    rig.a.run(&format!("tcp {B} --congestion nonesuch")).assert_refused(3, &["nonesuch", "reno"]);
    let list = |which| rig.a.sh(&format!("cat /proc/sys/net/ipv4/tcp_{which}_congestion_control"));
    let (available, allowed) = (list("available"), list("allowed"));
    let Some(name) = available.split_whitespace().find(|name| !allowed.contains(name)) else {
        return eprintln!("WARNING: this kernel allows every congestion control, so the refusal was NOT tested");
    };
    let command =
        format!("setpriv --bounding-set -all --inh-caps -all \"$WIREPACE\" tcp {B} --congestion {name} --json");
    rig.a.spawn(&command).finish().assert_refused(3, &[name, "tcp_allowed_congestion_control"]);
}

#[test]
fn the_senders_own_shaper_is_not_the_path() {
    let rig = Rig::direct();
    rig.a.sh("ip link set dev va mtu 1500; tc qdisc add dev va root tbf rate 20mbit burst 10000 limit 100000");
    let summary =
        rig.a.run(&format!("tcp {B} --congestion cubic --time 2s --min-rate 50M")).document(1)["summary"].take();
    expect(&summary, json!({"limited_by": "host-shaper", "outcome": "inconclusive"}));
}
