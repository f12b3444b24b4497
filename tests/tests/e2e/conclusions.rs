//! Experiments on paths that mislead: random loss, and a link that goes down.

use serde_json::json;
use wirepace_tests::{B, DATA, Rig, Scratch, expect, number, wait_until};

use crate::PATIENT;

#[test]
fn random_loss_is_no_capacity() {
    let rig = Rig::routed();
    rig.middle.filter("forward", &format!("{DATA} numgen random mod 20 == 0 drop"));
    let options = format!("--engine kernel --size 100 --rate 2000pps --time 500ms {PATIENT}");
    let found = &rig.a.summary(&format!("search {B} {options}"))["results"][0];
    expect(found, json!({"limited_by": "random-loss", "lossless_wire_bps": null}));
    assert_ne!(found["capacity_limited_by"], "path", "{found}");
    // Over four standard deviations, even for one trial's 1000 packets.
    assert!((0.02..0.08).contains(&number(found, "background_loss_ratio")), "{found}");
}

#[test]
fn tcp_over_a_link_that_went_down_is_not_valid() {
    let (rig, scratch) = (Rig::shaped("tbf rate 10mbit burst 30000 limit 60000"), Scratch::default());
    let client = rig.a.start(&format!("tcp {B} --time 3s --interval 200ms --output {}", scratch.path("run")));
    wait_until("the transfer runs", || !scratch.records("run", "tcp_interval").is_empty());
    rig.a.sh("ip link set dev va down; ip link set dev va up");
    expect(
        &client.finish().document(0),
        json!({"trials.0.verdict": "sender-limited", "trials.0.reason_code": "own-link-down", "summary.limited_by": "link-down"}),
    );
}
