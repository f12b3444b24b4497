//! Why a host stalled or dropped packets, when the cause was planted.

use std::fs;
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};
use wirepace_tests::{B, Host, Rig, Scratch, column, expect, number, wait_until};

/// A cgroup with one limit, in whichever version the host has.
struct Cgroup(PathBuf);

impl Cgroup {
    /// `files` are the limit's in version 1 and in version 2.
    fn new(controller: &str, files: [&str; 2], limit: u64) -> Self {
        let (root, name) = (Path::new("/sys/fs/cgroup"), format!("wirepace-{controller}-{}", std::process::id()));
        let is_version_2 = root.join("cgroup.controllers").exists();
        let group = Self(if is_version_2 { root.join(name) } else { root.join(controller).join(name) });
        fs::create_dir(&group.0).unwrap();
        fs::write(group.0.join(files[usize::from(is_version_2)]), limit.to_string()).unwrap();
        group
    }

    /// A shell's command that runs `wirepace` inside.
    fn wirepace(&self, environment: &str) -> String {
        format!("echo $$ > {}/cgroup.procs; {environment} exec \"$WIREPACE\"", self.0.display())
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        wait_until("the cgroup is empty", || fs::remove_dir(&self.0).is_ok());
    }
}

/// Other tests share the CPUs, so a trial has stalls besides the planted one.
fn stalls<'a>(trial: &'a Value, host: &str, cause: &str) -> Vec<&'a Value> {
    let all = trial["interruptions"].as_array().unwrap().iter();
    all.filter(|stall| stall["host"] == host && stall["cause"] == cause).collect()
}

#[test]
fn a_task_that_takes_the_cpu_is_named_but_not_by_an_open_server() {
    let (mut rig, scratch) = (Rig::direct(), Scratch::default());
    rig.restart_server("", "--open --cpus 0");
    let client = rig.start_load("--time 1s --cpus 0");
    // `timeout` outranks its child, so that it can end it.
    let hog = scratch.path("hog");
    rig.a.sh(&format!(
        "cp /bin/sh {hog}; taskset -c 0 chrt -f 2 timeout 0.03 chrt -f 1 {hog} -c 'while :; do :; done' || true"
    ));
    let trial = client.finish().trial();
    assert!(stalls(&trial, "near", "preempted").iter().any(|stall| stall["task"] == "hog"), "{trial}");
    let far = stalls(&trial, "far", "preempted");
    assert!(!far.is_empty() && far.iter().all(|stall| stall["task"].is_null()), "{trial}");
    let totals = trial["interruption_totals"].as_array().unwrap();
    assert!(totals.iter().all(|total| total["host"] == "near" || total["task"].is_null()), "{trial}");
}

#[test]
fn a_stopped_receiver_has_the_loss_of_its_full_ring() {
    let (mut rig, scratch) = (Rig::direct(), Scratch::default());
    rig.restart_server("", "--ring 128");
    let page = scratch.path("page.html");
    let client = rig.start_load(&format!("--time 1s --engine xdp --capture full --html {page}"));
    rig.server().signal("STOP");
    sleep(Duration::from_millis(400));
    rig.server().signal("CONT");
    let trial = client.finish().trial();
    let stall = stalls(&trial, "far", "stopped")[0];
    assert!(number(stall, "duration_ns") > 350e6 && number(stall, "start_ns") > 50e6, "{stall}");
    let dropped = number(&trial, "flows.0.lost.receiver");
    assert!(dropped > 0.0 && number(stall, "lost_packets") >= 0.9 * dropped, "{trial}");
    assert!(fs::read_to_string(page).unwrap().contains("of the far host was stopped"));
}

#[test]
fn a_cpu_quota_is_named_with_or_without_tracepoints_and_gets_its_own_remedy() {
    let rig = Rig::direct();
    let quota = Cgroup::new("cpu", ["cpu.cfs_quota_us", "cpu.max"], 20_000);
    let run = |environment: &str, command: &str| {
        rig.a.spawn(&format!("{} {command} --json", quota.wirepace(environment))).finish().document(0)
    };
    for environment in ["", "WIREPACE_TRACEPOINTS=off"] {
        let trial =
            &run(environment, &format!("run {B} --engine kernel --size 100 --rate max --time 500ms"))["trials"][0];
        assert!(!stalls(trial, "near", "throttled").is_empty(), "{trial}");
        assert_eq!(trial["untraced"][0]["host"] == "near", !environment.is_empty(), "{trial}");
    }
    let inspection = run("", "inspect va");
    expect(&inspection, json!({"summary.host.cpu_quota": 0.2}));
    assert!(column(&inspection["summary"]["findings"], "kind").to_string().contains("cpu-quota"));
}

#[test]
fn a_trial_that_cannot_fit_the_memory_limit_is_refused() {
    let limit = Cgroup::new("memory", ["memory.limit_in_bytes", "memory.max"], 32 << 20);
    let run = |command: &str| Host::default().spawn(&format!("{} {command} --json", limit.wirepace(""))).finish();
    run("run --lab --engine xdp --rate 1000pps --count 10").assert_refused(3, &["host-limit", "32768 KiB"]);
    expect(&run("inspect lo").document(0), json!({"summary.host.memory_limit_bytes": 32 << 20}));
}

#[test]
fn each_kernels_drops_have_their_reason_and_a_routers_are_not_among_them() {
    let rig = Rig::routed();
    let every = |nth: u32| format!("udp dport 7230 @th,96,8 0 numgen inc mod {nth} == 3 counter drop");
    rig.a.filter("output", &every(20));
    rig.middle.filter("forward", &every(7));
    rig.b.filter("input", &every(10));
    let trial =
        rig.run("--engine kernel --flows 2 --size 1000 --rate 1000pps --count 200 --catch-up 0s --wait 100ms").trial();
    let mut totals = [0, 0];
    for flow in trial["flows"].as_array().unwrap() {
        for drop in flow["host_drops"].as_array().unwrap() {
            assert_eq!(drop["reason"], "NETFILTER_DROP");
            let end = drop["end"].as_str().unwrap();
            // A sender offers a packet again if its batch was cut short there.
            assert!(end == "sender" || drop["packets"] == flow["lost"][end], "{flow}");
            totals[usize::from(end == "receiver")] += drop["packets"].as_u64().unwrap();
        }
    }
    assert_eq!(totals, [rig.a.filtered()[0], rig.b.filtered()[0]], "{trial}");
}
