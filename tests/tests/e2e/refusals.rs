//! Errors that a newcomer can act on, and what works without root.

use serde_json::json;
use wirepace_sys::program::Program;
use wirepace_tests::{B, Host, Rig, Scratch, expect};

use crate::BRIEF;

const NOBODY: &str = "setpriv --reuid 65534 --regid 65534 --clear-groups";

/// A command that runs a copy of the binary as an ordinary user, with `capabilities` set on the file.
fn unprivileged(host: &Host, scratch: &Scratch, capabilities: &str) -> String {
    let copy = scratch.path(&format!("wirepace-{}", capabilities.len()));
    host.sh(&format!("chmod 755 {}; cp \"$WIREPACE\" {copy}", scratch.path("")));
    if !capabilities.is_empty() {
        host.sh(&format!("setcap {capabilities}+ep {copy}"));
    }
    format!("ulimit -l 64; exec {NOBODY} {copy}")
}

#[test]
fn bad_usage_is_named_in_json_too() {
    let host = Host::default();
    for (arguments, words) in [
        ("run --lab --rate 10Gx", &["10Gx", "10G"][..]),
        ("run --lab --size 17", &["18"]),
        ("run --lab --time 10", &["unit"]),
        ("run --lab --flows 65", &["64"]),
        ("run --lab --spread 0", &["1 to 8192"]),
        ("run --lab --spread 8193", &["1 to 8192"]),
        ("run --lab --spread 4 --count 3", &["3 packets", "4 sub-flows"]),
        ("run --lab --spread 64 --flows 3", &["128"]),
        ("run --lab --spread 2 --vdif 512M", &["VDIF", "--spread"]),
        ("run --lab --spread 2 --burst 5 --burst-period 1s", &["burst", "--spread"]),
        ("burst --lab --spread 2", &["burst", "--spread"]),
        ("latency --lab --spread 2", &["--spread"]),
        ("latency 127.0.0.1 --protocol stamp --reply-size 64", &["--reply-size", "stamp"]),
        ("run 233.252.0.1 --rate 1M --ring 64", &["--ring", "multicast"]),
        ("run --lab --engine kernel --ring 64", &["--ring", "xdp engine"]),
        ("run --lab --key-file key", &["--key-file", "--lab"]),
        ("soak plan.toml --check --html page.html", &["--check", "--html"]),
        ("run 127.0.0.1 --protocol udpmon --spread 2", &["--spread", "udpmon"]),
        ("listen --count 5 --cpus 0,1", &["--count", "one worker"]),
        ("run --lab --cpus 1000", &["CPU 1000"]),
        ("run --lab --verify --capture head", &["--verify"]),
        ("run --lab --engine kernel --xdp-mode native", &["--xdp-mode"]),
        ("run --lab --rat 1G", &["--rate"]),
        ("run --loop eth8,eth9", &["eth8", "lo"]),
        ("run", &["--lab"]),
        ("analyze /no/such/file", &["/no/such/file"]),
    ] {
        host.run(arguments).assert_refused(2, words);
    }
}

#[test]
fn no_server_a_wrong_key_and_too_large_a_size() {
    let rig = Rig::direct();
    rig.a.run(&format!("run {B}:9")).assert_refused(3, &["wirepace serve"]);
    let with_key =
        |key: &str| rig.a.spawn(&format!("WIREPACE_KEY='{key}' exec \"$WIREPACE\" run {B} {BRIEF} --json")).finish();
    with_key("not the key that the tests share").assert_refused(3, &["different key"]);
    with_key("").assert_refused(3, &["asks for a key", "WIREPACE_KEY"]);
    rig.run("--size 8973").assert_refused(3, &["8972", "MTU of va"]);
    rig.run("--xdp-mode zero-copy").assert_refused(3, &["veth has no zero-copy"]);
}

#[test]
fn a_key_that_the_server_made_works_from_any_file() {
    let (mut rig, scratch) = (Rig::direct(), Scratch::default());
    rig.restart_server("env -u WIREPACE_KEY", "");
    let printed = rig.server().printed();
    let key = printed.split_whitespace().find_map(|word| word.strip_prefix("WIREPACE_KEY=")).unwrap();
    let windows: Vec<u8> = format!("\u{feff}{key}\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect();
    std::fs::write(scratch.path("key"), windows).unwrap();
    expect(&rig.run(&format!("{BRIEF} --key-file {}", scratch.path("key"))).flow(), json!({"receiver.packets": 100}));
}

#[test]
fn another_xdp_program_is_left_alone() {
    let rig = Rig::direct();
    let _theirs = rig.b.inside(|| {
        Program::load(None).unwrap().attach(wirepace_sys::link::Link::by_name("vb").unwrap().index, true).unwrap()
    });
    let id = rig.b.link("vb").unwrap().xdp_program;
    rig.run(&format!("--engine xdp {BRIEF}")).assert_refused(3, &["already has an XDP program", "--rx-engine kernel"]);
    expect(
        &rig.run(BRIEF).flow(),
        json!({"sender.engine": "xdp", "receiver.engine": "kernel", "receiver.packets": 100}),
    );
    assert_eq!(rig.b.link("vb").unwrap().xdp_program, id);
}

#[test]
fn without_privileges_the_kernel_engine_works_and_the_rest_says_what_is_missing() {
    let (mut rig, scratch) = (Rig::direct(), Scratch::default());
    let wirepace = unprivileged(&rig.a, &scratch, "");
    rig.server = None;
    rig.server.insert(rig.b.spawn(&format!("{wirepace} serve"))).await_text("Listening");
    let run = |wirepace: &str, options: &str| {
        rig.a.spawn(&format!("{wirepace} run {options} --size 100 --rate 200pps --count 50 --json")).finish()
    };

    expect(
        &run(&wirepace, B).flow(),
        json!({"sender.engine": "kernel", "receiver.engine": "kernel", "receiver.packets": 50}),
    );
    run(&wirepace, &format!("{B} --engine xdp --reverse"))
        .assert_refused(3, &["CAP_NET_RAW", "CAP_BPF", "sudo setcap"]);
    run(&wirepace, "--lab").assert_refused(3, &["CAP_SYS_ADMIN", "sudo setcap"]);
    let no_locking = unprivileged(&rig.a, &scratch, "cap_net_raw,cap_net_admin,cap_bpf");
    run(&no_locking, &format!("{B} --tx-engine xdp")).assert_refused(3, &["locked memory", "64 KiB", "ulimit -l"]);
}

#[test]
fn the_documented_capabilities_are_enough_for_an_ordinary_user() {
    let (mut rig, scratch) = (Rig::direct(), Scratch::default());
    let wirepace = unprivileged(&rig.a, &scratch, "cap_net_raw,cap_net_admin,cap_bpf,cap_ipc_lock");
    rig.server = None;
    rig.server.insert(rig.b.spawn(&format!("{wirepace} serve"))).await_text("Listening");
    for mode in ["native", "generic"] {
        let trial = rig
            .a
            .spawn(&format!("{wirepace} run {B} --xdp-mode {mode} --bidir --verify {BRIEF} --json"))
            .finish()
            .trial();
        expect(
            &trial,
            json!({"flows.0.receiver.packets": 100, "flows.1.receiver.packets": 100, "flows.1.receiver.mode": mode}),
        );
    }
    let for_lab = unprivileged(&rig.a, &scratch, "cap_net_raw,cap_net_admin,cap_bpf,cap_ipc_lock,cap_sys_admin");
    expect(
        &rig.a.spawn(&format!("{for_lab} run --lab --engine xdp {BRIEF} --json")).finish().flow(),
        json!({"receiver.packets": 100}),
    );
}
