//! `accept`.

use serde_json::json;
use wirepace_tests::circuit::{DATA_SERVICE, VOICE, accept, unmet};
use wirepace_tests::{DATA, Rig, column};

/// From a to b, EF has a class of its own, and both share `total`.
fn shape(rig: &Rig, total: &str) {
    rig.middle.sh(&format!(
        "tc qdisc replace dev mb root handle 1: htb default 20
         tc class replace dev mb parent 1: classid 1:1 htb rate {total} burst 20k cburst 20k quantum 9100
         tc class replace dev mb parent 1:1 classid 1:10 htb rate 2mbit ceil {total} burst 20k cburst 20k prio 0 quantum 9100
         tc class replace dev mb parent 1:1 classid 1:20 htb rate 1mbit ceil {total} burst 20k cburst 20k prio 1 quantum 9100
         tc qdisc replace dev mb parent 1:20 pfifo limit 10"
    ));
    rig.middle.filter("forward", "ip dscp ef meta priority set 1:10");
}

#[test]
fn services_that_pass_alone_must_also_pass_together() {
    let both = format!("{VOICE}{DATA_SERVICE}");
    let rig = Rig::routed();
    shape(&rig, "8mbit");
    let summary = accept(&rig, &both, "", "pass");
    assert_eq!(column(&summary["services"][1]["steps"], "step"), json!(["committed", "committed", "hold", "hold"]));

    let rig = Rig::routed();
    shape(&rig, "4100kbit");
    let summary = accept(&rig, &both, "", "fail");
    assert_eq!(column(&summary["services"], "outcome"), json!(["pass", "fail"]));
    assert_eq!(column(&summary["services"][1]["steps"], "outcome"), json!(["pass", "pass", "fail", "pass"]));
}

#[test]
fn a_policer_is_held_to_its_rate_and_its_bucket() {
    let ordered =
        |cbs: &str| format!("direction = 'forward'\n{DATA_SERVICE}eir = '1M'\npolicing = true\ncbs = '{cbs}'\n");
    let rig = Rig::routed();
    assert_eq!(unmet(&accept(&rig, &ordered("30K"), "", "fail")), json!(["data forward: greatest policed rate"]));
    // 4.5 Mbit/s of these frames, and a bucket of 30 of them, which is 44 KiB.
    rig.middle.filter("forward", &format!("{DATA} limit rate over 366/second burst 30 packets drop"));
    accept(&rig, &ordered("30K"), "", "pass");
    assert_eq!(unmet(&accept(&rig, &ordered("90K"), "", "fail")), json!(["data forward: loss in bursts"]));
}
