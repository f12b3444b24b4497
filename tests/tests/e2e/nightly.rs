//! A job that runs unattended: a baseline, silence on a pass, and a file for node_exporter.

use wirepace_tests::{B, Finished, Rig, Scratch};

#[test]
fn a_run_is_held_to_its_baseline_in_few_words() {
    let (rig, scratch) = (Rig::routed(), Scratch::default());
    let wirepace = |words: &str| rig.a.spawn(&format!("cd {}; exec \"$WIREPACE\" {words}", scratch.path(""))).finish();
    // So few packets leave a busy machine time to send each.
    let command = format!("run {B} --size 1000 --rate 500pps --count 200 --catch-up 1s --wait 300ms --quiet");
    // A stall of the machine in a run's last milliseconds leaves its trial invalid, so that run is repeated.
    let valid_run = |options: &str, file: &str| {
        let is_valid = |_: &Finished| scratch.records(file, "result")[0]["result"]["verdict"] == "valid";
        let run = |_| wirepace(&format!("{command} {options} --output '{file}' --force"));
        (0..10).map(run).find(is_valid).expect("no trial was valid")
    };
    let first = valid_run("", "base.jsonl");
    assert_eq!((first.status, &*first.out, &*first.err), (Some(0), "", ""));

    for (change, word) in
        [(" --dscp 8", "DSCP"), (" --reverse", "direction"), (" --output base.jsonl --force", "twice")]
    {
        let refused = wirepace(&format!("{command} --baseline base.jsonl{change}"));
        assert!(refused.status == Some(2) && refused.err.contains(word), "{refused:?}");
    }
    let elsewhere = wirepace(&format!("{} --baseline base.jsonl", command.replace(B, "--lab")));
    assert!(elsewhere.status == Some(2) && elsewhere.err.contains("target"), "{elsewhere:?}");

    rig.middle.filter("forward", "udp dport 7230 @th,96,8 0 numgen inc mod 4 == 1 drop");
    let worse = valid_run("--baseline base.jsonl", "to\"night.jsonl");
    assert!(worse.status == Some(1) && worse.out.starts_with("FAIL") && worse.out.contains("loss"), "{worse:?}");
    assert!(worse.out.lines().count() <= 10 && worse.err.is_empty(), "{worse:?}");

    assert_eq!(wirepace("report 'to\"night.jsonl' --output night.prom").status, Some(0));
    let metrics = std::fs::read_to_string(scratch.path("night.prom")).unwrap();
    let labels = r#"run="to\"night",command="run""#;
    assert!(metrics.contains(&format!("wirepace_result_outcome{{{labels},outcome=\"fail\"}} 1")), "{metrics}");
    assert!(metrics.contains(&format!("_loss_ratio{{{labels},trial=\"1\",flow=\"forward\"}} 0.25\n")), "{metrics}");
}
