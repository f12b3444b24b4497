//! `diagnose` with short trials. The core's tests hold its rules to a model, and this one their wiring to the kernel.

use serde_json::json;
use wirepace_tests::{B, Rig, Scratch, expect};

#[test]
fn a_hosts_shaper_is_named_within_the_servers_limit() {
    let (mut rig, scratch) = (Rig::direct(), Scratch::default());
    rig.restart_server("", "--max-rate 40M");
    rig.a.sh("ip link set dev va mtu 1500; tc qdisc add dev va root tbf rate 10mbit burst 10000 limit 60000");
    let page = scratch.path("page.html");
    let summary = rig.a.summary(&format!("diagnose {B} --time 300ms --html {page}"));
    let shaper = summary["causes"].as_array().unwrap().iter().find(|cause| cause["code"] == "host-shaper");
    expect(shaper.unwrap_or(&summary), json!({"where": "near", "directions": ["forward"], "allows_wire_bps": 10e6}));
    assert!(summary["causes"].as_array().unwrap().iter().all(|cause| cause["where"] != "path"), "{summary}");
    assert!(summary["most_wire_bps"].as_f64().unwrap() <= 40e6, "{summary}");
    assert!(std::fs::read_to_string(page).unwrap().contains("sudo tc qdisc del dev va root"));
}
