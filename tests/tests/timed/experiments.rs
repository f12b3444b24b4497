//! `latency`, `search` and `burst`.

use std::time::Duration;

use wirepace_tests::{B, DATA, Faults, Rig};

use crate::{SHAPER_WIRE_BPS, assert_measures, shaped};

#[test]
fn the_latency_slope_is_the_delay_per_byte() {
    let rig = Rig::faulty(Faults { delay_per_byte: Duration::from_micros(2), ..Faults::default() });
    for (options, slope) in [("--engine xdp", 4000.0), ("--engine kernel --request-size 64 --reverse", 2000.0)] {
        let measure = || {
            vec![rig.a.summary(&format!("latency {B} {options} --sizes 1000..7000:2000 --count 15"))["slope_ns_per_byte"].as_f64()]
        };
        assert_measures(&[slope], 0.05, measure);
    }
}

#[test]
fn the_search_finds_a_shapers_rate() {
    let rig = shaped(30_000);
    assert_measures(&[SHAPER_WIRE_BPS], 0.05, || {
        let found = &rig.a.summary(&format!("search {B} --size 1472 --rate 40M --time 1500ms"))["results"][0];
        vec![found["lossless_wire_bps"].as_f64().filter(|_| found["limited_by"] == "path")]
    });
}

#[test]
fn a_search_is_held_to_its_thresholds() {
    let rig = Rig::routed();
    rig.middle.filter("forward", &format!("{DATA} limit rate over 500/second burst 5 packets drop"));
    let outcome = |options: &str| {
        let finished = rig.a.run(&format!("search {B} --size 1000 --time 400ms --wait 50ms {options}"));
        finished.document(1)["summary"]["outcome"].take()
    };
    // The path carries 4.3 Mbit/s.
    assert_eq!(outcome("--rate 1M --min-rate 2M"), "inconclusive");
    assert!((0..3).any(|_| outcome("--rate 10M --min-rate 8M") == "fail"));
}

#[test]
fn rfc_2544_gives_the_frame_loss_rate_and_the_longest_burst() {
    let rig = Rig::routed();
    // At 1000 packets a second, a burst of 40 loses nothing: 10 are in the bucket, and 30 come meanwhile.
    rig.middle.filter("forward", &format!("{DATA} limit rate over 750/second burst 10 packets drop"));
    assert_measures(&[0.22, 40.0], 0.25, || {
        let options = "--rfc2544 --engine kernel --frame-sizes 512 --rate 1000pps --time 200ms --wait 20ms";
        let found = &rig.a.summary(&format!("search {B} {options}"))["rfc2544"][0];
        let has_latency = found["latency_ns"]["p50"].is_number();
        vec![
            found["frame_loss"][0]["loss_ratio"].as_f64().filter(|_| has_latency),
            found["back_to_back"]["mean_frames"].as_f64(),
        ]
    });
}

#[test]
fn bursts_find_a_shapers_rate_and_buffer() {
    let rig = shaped(120_000);
    assert_measures(&[SHAPER_WIRE_BPS, 120e3 + 30e3], 0.1, || {
        let found =
            rig.a.summary(&format!("burst {B} --engine kernel --size 1472 --rate 100M --time 200ms --wait 300ms"));
        vec![found["bottleneck_wire_bps"].as_f64(), found["buffer_bytes"].as_f64()]
    });
}

#[test]
fn a_policer_is_told_from_a_queue() {
    // 1000 packets a second, and a bucket of 100.
    let rig = Rig::routed();
    rig.middle.filter("forward", &format!("{DATA} limit rate over 1000/second burst 100 packets drop"));
    assert_measures(&[1000.0 * 8.0 * 1066.0, 100.0 * 1046.0], 0.15, || {
        let options = "--engine kernel --size 1000 --rate 5000pps --time 100ms --wait 50ms";
        let found = &rig.a.summary(&format!("burst {B} {options}"));
        let is_policer = found["limiter"] == "policer" && found["buffer_ns"].is_null();
        vec![found["bottleneck_wire_bps"].as_f64(), found["bucket_bytes"].as_f64().filter(|_| is_policer)]
    });
}
