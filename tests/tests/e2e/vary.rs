//! `sweep --vary` on veth, with `ethtool` as the oracle.

use serde_json::json;
use wirepace_tests::{B, Rig, Scratch, column, expect, wait_until};

fn sweep(options: &str) -> String {
    format!("sweep {B} --interface va --sizes 1000 --spacings 500us {options}")
}

#[test]
fn the_values_take_turns_and_each_has_a_curve() {
    let (rig, scratch) = (Rig::with_queues(2), Scratch::default());
    let (before, page) = (rig.a.sh("ethtool -k va"), scratch.path("page.html"));
    let document = rig
        .a
        .run(&sweep(&format!("--engine kernel --count 20 --vary gro=off,on --repeat 2 --html {page}")))
        .document(0);
    assert_eq!(column(&document["trials"], "settings.gro"), json!(["off", "on", "on", "off"]));
    expect(&document, json!({"summary.varied.original": "off", "summary.varied.values.1.sweeps": 2}));
    assert!(std::fs::read_to_string(page).unwrap().contains("1000 B, gro=on"));
    assert_eq!(rig.a.sh("ethtool -k va"), before);
}

#[test]
fn the_queues_come_back_after_sigkill_though_af_xdp_held_one() {
    let rig = Rig::with_queues(2);
    rig.a.sh("ethtool -L va rx 1 tx 1");
    let before = rig.a.sh("ethtool -l va");
    let client = rig.a.start(&sweep("--engine xdp --spread 2 --time 20s --vary queues=2"));
    wait_until("the load runs", || rig.b.link("vb").unwrap().counters.received > 200 || rig.b.has_xdp("vb"));
    assert_ne!(rig.a.sh("ethtool -l va"), before);
    client.signal("KILL");
    wait_until("the queues are back", || rig.a.sh("ethtool -l va") == before);
}

#[test]
fn what_the_port_lacks_is_refused_before_any_trial() {
    let rig = Rig::direct();
    for (vary, words) in
        [("mrrs=512", "not on a bus"), ("rx-usecs=0,50", "rx-usecs on va"), ("queues=1,64", "limit of 1")]
    {
        rig.a.run(&sweep(&format!("--vary {vary}"))).assert_refused(3, &["setting-refused", words]);
    }
    rig.a.run("sweep --lab --vary gro=on").assert_refused(2, &["--interface"]);
}
