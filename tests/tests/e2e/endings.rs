//! Runs that are cut short.

use serde_json::{Value, json};
use wirepace_tests::{B, ENGINES, Process, Rig, Scratch, expect, number, wait_until};

use crate::BRIEF;

fn under_load(rig: &Rig, scratch: &Scratch, options: &str) -> Process {
    let _ = std::fs::remove_file(scratch.path("run"));
    let client = rig.a.start(&format!(
        "run {B} {options} --rate 1000pps --count 100000 --interval 50ms --output {}",
        scratch.path("run")
    ));
    scratch.await_intervals("run", 2);
    client
}

fn assert_partial(document: &Value, verdict: &str) {
    expect(document, json!({"trials.0.verdict": verdict, "trials.0.flows.0.lost.total": 0}));
    assert!((1.0..100_000.0).contains(&number(document, "trials.0.flows.0.receiver.packets")), "{document}");
}

#[test]
fn a_signal_gives_the_results_so_far_and_unsent_packets_are_not_lost() {
    let (rig, scratch) = (Rig::direct(), Scratch::default());
    for (options, signal, status) in [("--engine xdp", "INT", 130), ("--engine kernel --reverse", "TERM", 143)] {
        let client = under_load(&rig, &scratch, options);
        client.signal(signal);
        assert_partial(&client.finish().document(status), "interrupted");
        assert_eq!(scratch.records("run", "end").len(), 1);
    }
}

#[test]
fn a_server_that_is_stopped_winds_the_trial_up() {
    let (mut rig, scratch) = (Rig::direct(), Scratch::default());
    let client = under_load(&rig, &scratch, "");
    rig.server().signal("TERM");
    assert_partial(&client.finish().document(3), "interrupted");
    assert_eq!(rig.server.take().unwrap().finish().status, Some(143));
}

#[test]
fn a_server_that_is_killed_leaves_a_failed_trial_with_no_invented_loss() {
    let (mut rig, scratch) = (Rig::direct(), Scratch::default());
    for options in ENGINES.iter().flat_map(|engine| ["", "--reverse"].map(|way| format!("--engine {engine} {way}"))) {
        let client = under_load(&rig, &scratch, &options);
        rig.restart_server("", "");
        assert_partial(&client.finish().document(3), "failed");
    }
}

#[test]
fn after_sigkill_nothing_is_attached_and_a_rerun_works_at_once() {
    let (mut rig, scratch) = (Rig::direct(), Scratch::default());
    let client = under_load(&rig, &scratch, "--engine xdp --bidir");
    assert!(rig.a.has_xdp("va") && rig.b.has_xdp("vb"));
    drop(client);
    rig.restart_server("", "");
    wait_until("the programs have gone", || !rig.a.has_xdp("va") && !rig.b.has_xdp("vb"));
    expect(&rig.run(&format!("--engine xdp {BRIEF}")).flow(), json!({"receiver.packets": 100}));
}

#[test]
fn a_server_stops_sending_and_lets_go_when_its_client_is_killed() {
    let (rig, scratch) = (Rig::direct(), Scratch::default());
    drop(under_load(&rig, &scratch, "--engine xdp --bidir"));
    wait_until("the server detaches", || !rig.b.has_xdp("vb"));
    let received = || rig.a.link("va").unwrap().counters.received;
    let before = received();
    std::thread::sleep(std::time::Duration::from_millis(300));
    assert!(received() - before < 20);
}

#[test]
fn two_clients_at_once_each_get_their_own_counts() {
    let (rig, scratch) = (Rig::direct(), Scratch::default());
    let first = under_load(&rig, &scratch, "--tx-engine kernel --rx-engine xdp");
    expect(&rig.run(&format!("--engine xdp {BRIEF}")).flow(), json!({"receiver.packets": 100, "lost.total": 0}));
    first.signal("INT");
    assert_partial(&first.finish().document(130), "interrupted");
}

#[test]
fn a_hang_up_ends_the_run_unless_it_is_ignored() {
    let (rig, scratch) = (Rig::direct(), Scratch::default());
    let client = under_load(&rig, &scratch, "");
    client.signal("HUP");
    assert_partial(&client.finish().document(129), "interrupted");

    let file = scratch.path("ignored");
    let client = rig.a.spawn(&format!(
        "exec nohup \"$WIREPACE\" run {B} --rate 1000pps --count 1500 --interval 50ms --json --output {file}"
    ));
    scratch.await_intervals("ignored", 2);
    client.signal("HUP");
    expect(&client.finish().flow(), json!({"receiver.packets": 1500}));
}

#[test]
fn standard_output_that_cannot_be_written_is_a_failure() {
    let host = wirepace_tests::Host::default();
    for options in ["", "--json"] {
        let printed = host.sh(&format!("\"$WIREPACE\" run --lab {BRIEF} {options} 2>&1 >/dev/full || echo status $?"));
        assert!(printed.contains("cannot write to standard output") && printed.contains("status 3"), "{printed}");
    }
}
