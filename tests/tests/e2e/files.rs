//! Result files, traces and captures.

use std::fs;

use serde_json::{Value, json};
use wirepace_tests::{Faults, Host, Rig, Scratch, expect, wait_until};

use crate::{BRIEF, SLOW};

fn harmed() -> Rig {
    Rig::faulty(Faults { drop: vec![10, 11, 300], duplicate: vec![20], hold: vec![(30, 3)], ..Faults::default() })
}

fn assert_harmed(flow: &Value) {
    expect(
        flow,
        json!({"sender.packets": 600, "lost.total": 3, "loss_periods": 2, "duplicates": 1, "reorder_extent_max": 3, "payload_bytes": 8972}),
    );
}

#[test]
fn a_trace_analyses_to_the_live_result() {
    let (rig, scratch) = (harmed(), Scratch::default());
    let trace = scratch.path("trace.csv");
    let live = rig.run(&format!("{SLOW} --trace {trace}")).flow();
    let text = fs::read_to_string(&trace).unwrap();
    assert!(text.starts_with("sequence,send_ns,receive_ns,") && text.contains("\n300,,,"));
    assert_eq!(text.lines().count(), 1 + 600 + 1);

    let analysed = rig.a.run(&format!("analyze {trace}")).flow();
    assert_harmed(&analysed);
    for path in [
        "/delay_ns/min",
        "/delay_ns/max",
        "/ipdv_ns/p99",
        "/spacing_ns/p50",
        "/jitter_rfc3550_ns",
        "/receiver/wire_bps",
    ] {
        assert_eq!(analysed.pointer(path), live.pointer(path), "{path}");
    }
}

/// The same packets as pcapng, with nanosecond times, as the format's specification lays it out.
fn to_pcapng(pcap: &[u8]) -> Vec<u8> {
    let word = |at: usize| u32::from_le_bytes(pcap[at..at + 4].try_into().unwrap());
    let block = |kind: u32, words: &[u32], data: &[u8]| {
        let length = (12 + 4 * words.len() + data.len().next_multiple_of(4)) as u32;
        let head = [kind, length].into_iter().chain(words.iter().copied()).flat_map(u32::to_le_bytes);
        head.chain(data.iter().copied())
            .chain(vec![0; data.len().next_multiple_of(4) - data.len()])
            .chain(length.to_le_bytes())
            .collect::<Vec<_>>()
    };
    let mut out = [
        block(0x0a0d_0d0a, &[0x1a2b_3c4d, 1, u32::MAX, u32::MAX], &[]),
        block(1, &[word(20), word(16), 0x0001_0009, 9, 0], &[]),
    ]
    .concat();
    let mut at = 24;
    while at < pcap.len() {
        let (time, length) = (u64::from(word(at)) * 1_000_000_000 + u64::from(word(at + 4)), word(at + 8));
        out.extend(block(
            6,
            &[0, (time >> 32) as u32, time as u32, length, word(at + 12)],
            &pcap[at + 16..][..length as usize],
        ));
        at += 16 + length as usize;
    }
    out
}

#[test]
fn tcpdumps_captures_give_the_same_counts() {
    let (rig, scratch) = (harmed(), Scratch::default());
    let captures =
        [("nano", "-i vb -s 128 --time-stamp-precision nano"), ("cooked", "-i any -s 128"), ("short", "-i vb -s 50")];
    let start = |(name, options): (&str, &str)| {
        let mut tcpdump = rig.b.spawn(&format!(
            "exec tcpdump -Z root -U --immediate-mode -B 16384 {options} -w - udp > {}",
            scratch.path(name)
        ));
        tcpdump.await_text("listening on");
        tcpdump
    };
    let _tcpdumps = captures.map(start);
    assert_harmed(&rig.run(&format!("--engine kernel {SLOW}")).flow());
    let analyse = |name: &str| rig.a.run(&format!("analyze {}", scratch.path(name)));
    for name in ["nano", "cooked"] {
        wait_until("tcpdump has written all", || analyse(name).flow()["receiver"]["packets"] == 597);
        assert_harmed(&analyse(name).flow());
    }
    analyse("short").assert_refused(2, &["snap length"]);

    let pcap = fs::read(scratch.path("nano")).unwrap();
    fs::write(scratch.path("ng"), to_pcapng(&pcap)).unwrap();
    rig.a.sh(&format!("tcpdump -r - -c 1 < {}", scratch.path("ng")));
    assert_eq!(analyse("ng").flow(), analyse("nano").flow());
    fs::write(scratch.path("cut"), &pcap[..pcap.len() - 7]).unwrap();
    assert!(analyse("cut").trial()["warnings"].to_string().contains("cut short"));

    // The parts' names don't give their order.
    let (folder, (header, mut rest)) = (scratch.path(""), pcap.split_at(24));
    for number in 0.. {
        let mut part = header.to_vec();
        while part.len() < 8000 && !rest.is_empty() {
            let record;
            (record, rest) = rest.split_at(16 + u32::from_ne_bytes(rest[8..12].try_into().unwrap()) as usize);
            part.extend(record);
        }
        fs::write(scratch.path(&format!("part{number}")), part).unwrap();
        if rest.is_empty() {
            break;
        }
    }
    rig.a.sh(&format!("cd {folder}; gzip part1; zstd -q --rm part2"));
    let parts = rig.a.spawn(&format!("cd {folder}; test -e part10; exec \"$WIREPACE\" analyze part* --json")).finish();
    assert_eq!(parts.flow(), analyse("nano").flow());
}

#[test]
fn a_capture_of_gso_batches_is_split_into_its_packets() {
    let (rig, scratch) = (Rig::direct(), Scratch::default());
    let start = |snap_length: u32| {
        let file = scratch.path(&snap_length.to_string());
        let mut tcpdump =
            rig.a.spawn(&format!("exec tcpdump -Z root -U -B 16384 -i va -s {snap_length} -w - udp > {file}"));
        tcpdump.await_text("listening on");
        tcpdump
    };
    let _tcpdumps = [0, 128].map(start);
    let flow = rig.run("--socket-mode offload --size 1000 --rate max --count 640").flow();
    expect(&flow, json!({"sender.packets": 640, "lost.sender": 0}));
    for name in ["0", "128"] {
        let analyse = || rig.a.run(&format!("analyze {}", scratch.path(name)));
        wait_until("tcpdump has written all", || analyse().out.contains("\"packets\": 640"));
        let trial = analyse().trial();
        expect(
            &trial,
            json!({"flows.0.receiver.packets": 640, "flows.0.lost.total": 0, "flows.0.payload_bytes": 1000}),
        );
        assert!(trial["notices"].to_string().contains("batches-"), "{trial}");
    }
}

#[test]
fn no_file_is_overwritten_unasked_or_for_nothing() {
    let (host, scratch) = (Host::default(), Scratch::default());
    let file = scratch.path("run");
    host.run(&format!("run 127.0.0.1 --output {file}")).assert_refused(3, &["no server"]);
    assert!(!fs::exists(&file).unwrap());

    fs::write(&file, "precious").unwrap();
    host.run(&format!("run --lab {BRIEF} --output {file}")).assert_refused(2, &["--force"]);
    host.run(&format!("run 127.0.0.1 --trace {file} --force")).assert_refused(3, &["no server"]);
    host.run(&format!("analyze {file} --output {file} --force")).assert_refused(2, &["twice"]);
    assert_eq!(fs::read_to_string(&file).unwrap(), "precious");

    let live = host.run(&format!("run --lab {BRIEF} --output {file} --force")).trial();
    assert_eq!(scratch.records("run", "result")[0]["result"], live);
}

#[test]
fn a_full_disk_is_reported_and_the_measurement_goes_on() {
    let finished = Host::default().run(&format!("run --lab {BRIEF} --output /dev/full"));
    finished.assert_refused(3, &["/dev/full", "No space"]);
    expect(&finished.document(3), json!({"trials.0.flows.0.receiver.packets": 100}));
}

#[test]
fn a_full_disk_leaves_each_old_file_as_it_was() {
    let (host, scratch) = (Host::default(), Scratch::default());
    let (disk, run) = (scratch.path("disk"), scratch.path("run"));
    host.run(&format!("run --lab {BRIEF} --output {run}")).trial();
    let script = format!(
        r#"mkdir {disk}; mount -t tmpfs -o size=256k tmpfs {disk}; cd {disk}
        for name in page result trace report; do echo precious > $name; done
        chmod 640 page; ln -s page link; head -c 300k /dev/zero > filler
        for command in "run --lab {BRIEF} --html link" "run --lab {BRIEF} --output result" "run --lab {BRIEF} --trace trace" \
            "report {run} --format html --output report" "report {run} --output new.html"
        do "$WIREPACE" $command --force > /dev/null; echo $?; done
        cat page result trace report; rm filler
        "$WIREPACE" run --lab {BRIEF} --html link --output result --trace trace --force > /dev/null; echo $?
        ls -A; stat -c %a page; head -qc 8 page result trace"#
    );
    fs::write(scratch.path("script"), script).unwrap();
    let finished = host.spawn(&format!("unshare -m sh {}", scratch.path("script"))).finish();
    let wanted =
        r#"3 3 3 3 3 precious precious precious precious 0 link page report result trace 640 <!DOCTYP{"recordsequence"#;
    assert_eq!(finished.out.replace('\n', " "), wanted, "{}", finished.err);
}
