//! `accept`, on circuits that the test built to be as ordered, or not.

use std::time::Duration;

use serde_json::{Value, json};
use wirepace_tests::{B, DATA, Faults, Finished, Rig, Scratch, column, expect};

const TOP: &str = "circuit = 'LAB-1'\nstep_time = '400ms'\nhold_time = '600ms'\nsteps = 1\n";
const VOICE: &str = "[[service]]\nname = 'voice'\ndscp = 'EF'\nframe_size = 512\ncir = '1M'\n";
const DATA_SERVICE: &str = "[[service]]\nname = 'data'\ncir = '4M'\n";

fn run(rig: &Rig, text: &str, options: &str) -> Finished {
    let scratch = Scratch::default();
    std::fs::write(scratch.path("circuit.toml"), text).unwrap();
    rig.a.run(&format!("accept {B} --circuit {} --wait 200ms {options}", scratch.path("circuit.toml")))
}

/// The summary. A machine that pauses three times in one step leaves it inconclusive, so a certain outcome gets three tries.
#[track_caller]
fn accept(rig: &Rig, rest: &str, outcome: &str) -> Value {
    let mut summaries = Vec::new();
    for _ in 0..3 {
        let finished = run(rig, &format!("{TOP}{rest}"), "");
        let summary = finished.document(finished.status.unwrap())["summary"].take();
        if summary["outcome"] == outcome {
            assert_eq!(finished.status, Some((outcome != "pass").into()));
            return summary;
        }
        assert_eq!(summary["outcome"], "inconclusive", "{}", finished.out);
        summaries.push(summary);
    }
    panic!("none is a {outcome}: {}", json!(summaries));
}

/// The subject and the figure of each limit that was not met.
fn unmet(summary: &Value) -> Value {
    let failed = summary["checks"].as_array().unwrap().iter().filter(|check| check["outcome"] == "fail");
    failed
        .map(|check| format!("{}: {}", check["subject"].as_str().unwrap(), check["figure"].as_str().unwrap()))
        .collect()
}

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
    let summary = accept(&rig, &both, "pass");
    assert_eq!(column(&summary["services"][1]["steps"], "step"), json!(["committed", "committed", "hold", "hold"]));

    let rig = Rig::routed();
    shape(&rig, "4100kbit");
    let summary = accept(&rig, &both, "fail");
    assert_eq!(column(&summary["services"], "outcome"), json!(["pass", "fail"]));
    assert_eq!(column(&summary["services"][1]["steps"], "outcome"), json!(["pass", "pass", "fail", "pass"]));
}

#[test]
fn a_policer_is_held_to_its_rate_and_its_bucket() {
    let ordered =
        |cbs: &str| format!("direction = 'forward'\n{DATA_SERVICE}eir = '1M'\npolicing = true\ncbs = '{cbs}'\n");
    let rig = Rig::routed();
    assert_eq!(unmet(&accept(&rig, &ordered("30K"), "fail")), json!(["data forward: greatest policed rate"]));
    // 4.5 Mbit/s of these frames, and a bucket of 30 of them, which is 44 KiB.
    rig.middle.filter("forward", &format!("{DATA} limit rate over 366/second burst 30 packets drop"));
    accept(&rig, &ordered("30K"), "pass");
    assert_eq!(unmet(&accept(&rig, &ordered("90K"), "fail")), json!(["data forward: loss in bursts"]));
}

#[test]
fn a_rewritten_class_and_a_small_hop_each_fail_their_service() {
    let rig = Rig::routed();
    rig.middle.filter("forward", "iifname mb ip dscp ef ip dscp set 0");
    assert_eq!(unmet(&accept(&rig, VOICE, "fail")), json!(["voice reverse: other DSCPs received"]));
    accept(&rig, &format!("{VOICE}allow_remarking = true"), "pass");

    let narrow = Rig::faulty(Faults { mtu: Some(1400), ..Faults::default() });
    let summary = accept(&narrow, &format!("direction = 'forward'\n{VOICE}mtu = 1400\n{DATA_SERVICE}"), "fail");
    assert_eq!(unmet(&summary), json!(["data forward: MTU"]));
    expect(&summary, json!({"checks.0.value": 1400.0}));
}

#[test]
fn a_limit_on_delay_fails_only_if_the_clocks_can_tell() {
    let rig = Rig::faulty(Faults { delay: Duration::from_millis(10), ..Faults::default() });
    let ordered = format!("direction = 'forward'\n{VOICE}max_delay = '8ms'\ndelay_percentile = 50\n");
    assert_eq!(unmet(&accept(&rig, &ordered, "fail")), json!(["voice forward: delay of 50%"]));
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
