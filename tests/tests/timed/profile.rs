//! `profile`.

use serde_json::json;
use wirepace_tests::{B, Rig, expect, profile};

use crate::assert_measures;

#[test]
fn a_shaper_is_the_paths_limit_one_way_and_costs_its_time_per_byte() {
    let rig = Rig::shaped("tbf rate 20mbit burst 30000 limit 30000");
    assert_measures(&[400.0], 0.15, || {
        let found = rig.a.summary(&format!("profile {B} --size 8972 --rate 60M --time 500ms --wait 200ms"));
        expect(&found, json!({"bottleneck": "path", "confidence": "high", "points.5.direction": "reverse"}));
        assert_ne!(found["points"][5]["bottleneck"], "path");
        vec![found["costs"][0]["ns_per_byte"].as_f64()]
    });
}

#[test]
fn a_starved_sender_is_named_and_its_rhythm_found() {
    let rig = Rig::direct();
    assert_measures(&[100e6, 60e6], 0.25, || {
        let found = profile(&rig, "--rate 500M --time 1500ms", 2, |client, _| Some(client));
        expect(&found, json!({"bottleneck": "sender-cpu", "pauses.at_sender": true}));
        vec![found["pauses"]["period_ns"].as_f64(), found["pauses"]["pause_ns"].as_f64()]
    });
}

#[test]
fn a_profile_that_reaches_no_limit_says_so_and_what_to_ask_for() {
    let rig = Rig::direct();
    let text = rig.a.sh(&format!("\"$WIREPACE\" profile {B} --rate 200pps --count 40 --catch-up 1s"));
    assert!(text.contains("No forward limit was reached") && text.contains("--rate max"), "{text}");
    assert!(!text.contains("high confidence"), "{text}");
}
