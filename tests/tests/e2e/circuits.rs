//! `accept`, on circuits that the test built to be as ordered, or not.

use std::time::Duration;

use serde_json::json;
use wirepace_tests::circuit::{DATA_SERVICE, TOP, VOICE, accept, run, unmet};
use wirepace_tests::{DATA, Faults, Rig, Scratch, column, expect};

use crate::PATIENT;

#[test]
fn a_rewritten_class_and_a_small_hop_each_fail_their_service() {
    let rig = Rig::routed();
    rig.middle.filter("forward", "iifname mb ip dscp ef ip dscp set 0");
    assert_eq!(unmet(&accept(&rig, VOICE, PATIENT, "fail")), json!(["voice reverse: other DSCPs received"]));
    accept(&rig, &format!("{VOICE}allow_remarking = true"), PATIENT, "pass");

    let narrow = Rig::faulty(Faults { mtu: Some(1400), ..Faults::default() });
    let summary =
        accept(&narrow, &format!("direction = 'forward'\n{VOICE}mtu = 1400\n{DATA_SERVICE}"), PATIENT, "fail");
    assert_eq!(unmet(&summary), json!(["data forward: MTU"]));
    expect(&summary, json!({"checks.0.value": 1400.0}));
}

#[test]
fn a_limit_on_delay_fails_only_if_the_clocks_can_tell() {
    let rig = Rig::faulty(Faults { delay: Duration::from_millis(10), ..Faults::default() });
    let ordered = format!("direction = 'forward'\n{VOICE}max_delay = '8ms'\ndelay_percentile = 50\n");
    assert_eq!(unmet(&accept(&rig, &ordered, PATIENT, "fail")), json!(["voice forward: delay of 50%"]));
    let summary = run(&rig, &format!("{TOP}{ordered}"), "--clock estimated").document(1)["summary"].take();
    expect(&summary, json!({"outcome": "inconclusive", "services.0.steps.2.step": "round-trip"}));
    assert!(
        column(&summary["shortfalls"], "code").as_array().unwrap().contains(&json!("round-trip-offered")),
        "{summary}"
    );
}

#[test]
fn loss_in_the_testers_own_host_is_repeated_and_never_fails_the_circuit() {
    let rig = Rig::direct();
    rig.b.filter("input", &format!("{DATA} numgen inc mod 10 5 drop"));
    let finished = run(&rig, &format!("{TOP}direction = 'forward'\n{VOICE}"), "--engine kernel");
    expect(&finished.document(1), json!({"summary.outcome": "inconclusive", "summary.services.0.steps.0.attempts": 3}));
    run(&rig, &format!("{TOP}{VOICE}max_los = '1%'"), "").assert_refused(2, &["line 10", "max_loss"]);
}

#[test]
fn a_circuit_that_fails_before_any_load_replaces_the_old_certificate() {
    let rig = Rig::faulty(Faults { mtu: Some(1400), ..Faults::default() });
    let scratch = Scratch::default();
    let (page, file) = (scratch.path("page.html"), scratch.path("result"));
    std::fs::write(&page, "an earlier pass").unwrap();
    let finished = run(&rig, &format!("{TOP}{DATA_SERVICE}"), &format!("--html {page} --output {file} --force"));
    let untested = json!({"summary.services.0.not_tested": ["committed", "hold"]});
    expect(&finished.document(1), untested.clone());
    let certificate = std::fs::read_to_string(&page).unwrap();
    assert!(["FAIL", "LAB-1", "1400", "not tested"].iter().all(|part| certificate.contains(part)), "{certificate}");
    expect(&rig.a.run(&format!("report {file}")).document(0), untested);
}

#[test]
fn a_file_that_was_cut_in_the_hold_gives_an_incomplete_certificate() {
    let rig = Rig::direct();
    let scratch = Scratch::default();
    let (page, file) = (scratch.path("page.html"), scratch.path("result"));
    run(&rig, &format!("{TOP}{DATA_SERVICE}"), &format!("--output {file}"));
    let whole = std::fs::read_to_string(&file).unwrap();
    let hold = whole.rfind(r#""not_tested":["hold"]"#).unwrap();
    let its_end = hold + whole[hold..].find(r#"{"record":"histograms""#).unwrap();
    std::fs::write(&file, &whole[..its_end]).unwrap();
    assert_eq!(rig.a.run(&format!("report {file} --output {page}")).status, Some(0));
    let certificate = std::fs::read_to_string(&page).unwrap();
    for part in ["Service activation test of LAB-1", "INCONCLUSIVE, incomplete", "Steps not tested: hold", "not judged"]
    {
        assert!(certificate.contains(part), "no {part} in {certificate}");
    }
}
