//! `selftest`, on veth pairs.

use serde_json::{Value, json};
use wirepace_tests::{Host, Scratch, expect, number};

fn outcomes(report: &Value, mode: &str) -> Vec<String> {
    let cases = report["cases"].as_array().unwrap().iter().filter(|case| case["mode"] == mode);
    cases.map(|case| case["outcome"].as_str().unwrap().into()).collect()
}

#[test]
fn each_mode_of_veth_passes_and_the_report_names_nothing() {
    let (host, scratch) = (Host::default(), Scratch::default());
    host.cable("secretout", &host, "secretin", 1);
    let command = format!("selftest --loop secretout,secretin --count 20 --output {}", scratch.path("report"));
    let report = host.summary(&command);
    assert_eq!(outcomes(&report, "zero-copy"), ["unavailable"; 3]);
    assert_eq!(["native", "generic", "batched"].map(|mode| outcomes(&report, mode)).concat(), ["pass"; 15], "{report}");
    expect(&report, json!({"is_complete": true, "in_card.driver": "veth", "cases.5.payload_bytes": 8972}));
    assert!(number(&report, "cases.5.in_port.frames") >= 20.0);

    let file = std::fs::read_to_string(scratch.path("report")).unwrap();
    assert_eq!(serde_json::from_str::<Value>(&file).unwrap()["cases"], report["cases"]);
    assert!(["secret", "198.1", "fe80"].iter().all(|name| !file.contains(name)), "{file}");
    host.run(&command).assert_refused(2, &["already exists"]);
}

#[test]
fn a_cable_that_loses_packets_fails() {
    let (host, switch, scratch) = (Host::default(), Host::default(), Scratch::default());
    host.cable("out", &switch, "a", 1);
    host.cable("in", &switch, "b", 1);
    // Fewer sizes, and an address that keeps sockets out, save time. The filter drops packet 3 of each large flow.
    host.sh("ip link set dev out mtu 1500; ip link set dev in mtu 1500; ip addr add 198.18.9.1/24 dev in");
    switch.sh(
        "ip link add br0 type bridge; ip link set dev a master br0; ip link set dev b master br0; ip link set br0 up
        nft 'add table bridge t; add chain bridge t f { type filter hook forward priority 0; }
             add rule bridge t f udp length > 1000 @th,96,48 3 drop'",
    );
    let report = host.run(&format!("selftest --loop out,in --count 5 --output {}", scratch.path("report"))).document(1)
        ["summary"]
        .take();
    assert_eq!(outcomes(&report, "native"), ["pass", "fail", "pass", "fail"], "{report}");
    expect(&report, json!({"cases.3.sent": 5, "cases.3.lost": 1}));
    assert_eq!(outcomes(&report, "batched"), ["unavailable"; 2]);
}
