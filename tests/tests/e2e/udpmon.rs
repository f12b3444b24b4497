//! UDPmon's protocol, between our client and our responder.

use std::time::Duration;

use serde_json::json;
use wirepace_tests::{A, B, B6, Faults, Host, Rig, Scratch, expect, number, wait_until};

use crate::assert_least_delay;
use crate::stamp::{answering, drop_a_tenth};

#[test]
fn a_stream_is_counted_and_nothing_else_is_claimed() {
    let rig = answering(Rig::direct(), "--protocol udpmon");
    drop_a_tenth(&rig.b, 1000);
    let scratch = Scratch::default();
    let options = format!("--protocol udpmon --size 1000 --rate 1000pps --count 204 --output {}", scratch.path("r"));
    let document = rig.run(&format!("{options} --max-loss 10%")).document(1);
    let flow = &document["trials"][0]["flows"][0];
    expect(flow, json!({"receiver.packets": 183, "lost.unattributed": 21, "loss_periods": 21, "delay_ns": null}));
    expect(flow, json!({"jitter_rfc3550_ns": null, "sender.requested_wire_bps": 1066.0 * 8e3}));
    expect(&scratch.records("r", "interval")[0], json!({"received": 183, "lost": 21}));
    assert!(document["trials"][0]["notices"].to_string().contains("far-end-drops-unknown"), "{document}");
    let flow = rig.a.run(&format!("run {B6} --protocol udpmon --count 50")).flow();
    expect(&flow, json!({"payload_bytes": 8952, "receiver.packets": 50}));
}

#[test]
fn the_responders_own_drops_are_not_the_paths() {
    let host = Host::default();
    let server = host.serve("--protocol udpmon");
    let sent = || host.link("lo").unwrap().counters.received;
    // Its buffer holds about a thousand of these.
    let client = host.start("run 127.0.0.1 --protocol udpmon --size 60000 --rate 1000pps --count 2500");
    wait_until("the stream has begun", || sent() > 200);
    server.signal("STOP");
    wait_until("the buffer has overflowed", || sent() > 2000);
    server.signal("CONT");
    let trial = client.finish().trial();
    expect(&trial, json!({"verdict": "receiver-limited", "flows.0.lost.path": 0, "flows.0.lost.unattributed": 0}));
}

#[test]
fn this_hosts_queue_is_not_the_path() {
    let rig = answering(Rig::direct(), "--protocol udpmon");
    // It drops from the head, so the sender is told nothing.
    rig.a.sh("tc qdisc add dev va root handle 1: tbf rate 5mbit burst 20000 limit 50000
              tc qdisc add dev va parent 1: pfifo_head_drop limit 10");
    let flow = rig.run("--protocol udpmon --size 1000 --rate 50M --count 500").flow();
    assert!(number(&flow, "lost.total") > 0.0 && flow["lost"]["path"] == 0, "{flow}");
}

#[test]
fn larger_replies_are_for_the_allow_list() {
    let faults = Faults { delay: Duration::from_millis(2), ..Faults::default() };
    let mut rig = answering(Rig::faulty(faults), "--protocol udpmon --udpmon-port 15000");
    let latency = format!("latency {B}:15000 --protocol udpmon --request-size 64 --sizes 1000,8972 --count 100");
    rig.a.run(&latency).assert_refused(3, &["64 bytes, not 1000", "--allow"]);
    rig.restart_server("", &format!("--protocol udpmon --udpmon-port 15000 --allow {A}"));
    let point = &rig.a.summary(&latency)["points"][1];
    expect(point, json!({"request_bytes": 64, "reply_bytes": 8972, "requests": 100, "lost": 0}));
    assert_least_delay(number(point, "round_trip_ns.min"), 4e6);
}

#[test]
fn what_udpmon_cannot_do_is_refused() {
    let host = Host::default();
    let _server = host.serve("--protocol udpmon");
    for option in ["--reverse", "--flows 2", "--verify", "--max-delay 1ms", "--trace t", "--interval 1s"] {
        let name = option.split(' ').next().unwrap();
        host.run(&format!("run 127.0.0.1 --protocol udpmon {option}")).assert_refused(2, &[name, "udpmon"]);
    }
    host.run("run 127.0.0.1 --protocol udpmon --count 2147483648").assert_refused(2, &["2,147,483,647"]);
    assert_eq!(host.spawn("exec \"$WIREPACE\" serve --port 7000 --udpmon-port 15000").finish().status, Some(2));
}
