//! The two ends really share a clock here, so the true delay is what the link adds, whatever they are told.

use std::time::Duration;

use serde_json::json;
use wirepace_tests::{ENGINES, Faults, Rig, Scratch, expect, number};

use crate::{BRIEF, LEAST_DELAY_SLACK_NS, assert_least_delay};

const ELSEWHEN: &str = "unshare --time --fork --kill-child --monotonic 1000";

fn five_ms() -> Rig {
    Rig::faulty(Faults { data_delay: Duration::from_millis(5), ..Faults::default() })
}

#[test]
fn a_server_in_a_time_namespace_reads_right() {
    let mut rig = five_ms();
    rig.restart_server(ELSEWHEN, "");
    for options in
        ENGINES.iter().flat_map(|engine| ["", "--reverse"].map(|way| format!("--engine {engine} {way} {BRIEF}")))
    {
        let flow = rig.run(&options).flow();
        expect(&flow, json!({"delay_ns.clock": "shared"}));
        assert_least_delay(number(&flow, "delay_ns.min"), 5e6);
    }
}

#[test]
fn between_hosts_the_offset_is_estimated_and_the_truth_is_within_the_bound() {
    let (mut rig, scratch) = (five_ms(), Scratch::default());
    // Another boot id, and a monotonic clock whose offset the server can't look up.
    let (id, launcher) = (scratch.path("id"), scratch.path("launcher"));
    let script = format!(
        "echo another > {id}; mount --bind {id} /proc/sys/kernel/random/boot_id; mount --bind /dev/null /proc/$$/timens_offsets; exec \"$@\""
    );
    std::fs::write(&launcher, script).unwrap();
    rig.restart_server(&format!("{ELSEWHEN} --mount sh -e {launcher}"), "");
    for options in ["--engine kernel", "--tx-engine kernel --rx-engine xdp --reverse"] {
        let flow = rig.run(&format!("{options} {BRIEF} --clock estimated")).flow();
        expect(&flow, json!({"delay_ns.clock": "estimated", "receiver.packets": 100}));
        let (least, bound) = (number(&flow, "delay_ns.min"), number(&flow, "delay_ns.error_bound"));
        assert!(least + bound >= 5e6 && least - bound < 5e6 + LEAST_DELAY_SLACK_NS, "{flow}");
        // The link doesn't delay the clocks' probes, so a bound as wide as the delay would be no test of it.
        assert!(bound > 0.0 && bound < 2.5e6, "{flow}");
    }
    assert_ne!(rig.run(&format!("--engine kernel {BRIEF}")).flow()["delay_ns"]["clock"], "shared");
}
