//! `analyze` on traces as people save them. Captures that tcpdump made are in the end-to-end tests.

#![allow(clippy::unwrap_used)]

use std::io::Write;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use wirepace_core::Result;
use wirepace_core::packet::probe::{Kind, Probe};
use wirepace_core::results::result::{FlowResult, TrialResult};
use wirepace_core::time::Stamp;
use wirepace_trace::{Options, analyze, analyze_files};

/// Packet 2 is lost, and 3 is overtaken by 4.
const CLEAN: &str = "sequence,send_ns,receive_ns\n0,0,10500\n1,10000,20700\n4,40000,50500\n3,30000,51000\n2,,\n";

fn trial(bytes: &[u8], remove_drift: bool) -> Result<TrialResult> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    analyze(file.path(), &Options { wait_ns: None, remove_drift, port: 7230 }, || false).map(|analysis| analysis.result)
}

fn flow(text: &str) -> FlowResult {
    trial(text.as_bytes(), false).unwrap().flows.remove(0)
}

fn rows(rows: impl Iterator<Item = (u64, i64, i64)>) -> String {
    rows.fold("sequence,send_ns,receive_ns\n".into(), |text, (s, sent, arrived)| {
        text + &format!("{s},{sent},{arrived}\n")
    })
}

#[test]
fn a_clean_trace() {
    let flow = flow(CLEAN);
    assert_eq!((flow.sender.packets, flow.receiver.packets, flow.lost.total, flow.reordered), (5, 4, 1, Some(1)));
    let delay = flow.delay_ns.unwrap().stats;
    assert_eq!((delay.min, delay.max, flow.receiver.wire_bps, flow.payload_bytes), (10_500, 21_000, None, None));
}

#[test]
fn sub_flows_have_their_own_sequences_and_make_one_flow() {
    let rows = "0,0,100,0\n1,2000,2100,0\n2,4000,4100,0\n0,1000,1300,1\n1,,,1\n2,5000,5300,1\n";
    let result = trial(format!("sequence,send_ns,receive_ns,subflow\n{rows}").as_bytes(), false).unwrap();
    let [flow] = &result.flows[..] else { panic!("{} flows", result.flows.len()) };
    assert_eq!((flow.sender.packets, flow.lost.total, flow.duplicates, flow.reordered), (6, 1, 0, Some(0)));
    let delay = flow.delay_ns.unwrap().stats;
    assert_eq!((delay.min, delay.max, flow.sender.span_ns, flow.receiver.span_ns), (100, 300, Some(5000), Some(5200)));
    assert_eq!(result.warnings, [""; 0]);
}

#[test]
fn it_reads_the_same_however_it_was_saved() {
    let reordered = CLEAN.lines().map(|line| line.split(',').rev().collect::<Vec<_>>().join(",") + ",note\n").collect();
    for saved in [
        format!("\u{feff}{CLEAN}"),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace(',', ";"),
        CLEAN.replace(',', "\t"),
        CLEAN.replace(',', " , "),
        format!("sep=;\nTuesday's \"best\" run;;\n;;\n{}", CLEAN.replace(',', ";")),
        CLEAN.replace('\n', "\n,,\n\n"),
        CLEAN.replace("sequence,send_ns,receive_ns", "Sequence,\"Send (ns)\",RECEIVE_NS"),
        CLEAN.replace("10500", "\"10,500\"").replace("2,,", "2,20000,NA"),
        CLEAN.trim_end().to_owned(),
        reordered,
    ] {
        assert_eq!(flow(&saved), flow(CLEAN), "{saved:?}");
    }
    let utf_16: Vec<u8> = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(trial(&utf_16, false).unwrap().flows[0], flow(CLEAN));
}

#[test]
fn a_broken_row_is_named_by_line() {
    for row in [
        "x,1,2",
        "#VALUE!,1,2",
        "9,1,#N/A",
        "9,1,2.5",
        "9,1",
        "9,,5",
        ",1,2",
        "-1,1,2",
        "9,1,2,3",
        "9,1.79E+18,1.79E+18",
        "9,1,99999999999999999999",
    ] {
        for (line_end, last) in [("\n", "\n"), ("\r\n", "\n"), ("\n", "\n5,1,2\n")] {
            let text = format!("A title\n\n{CLEAN}\n{row}{last}").replace('\n', line_end);
            let failure = trial(text.as_bytes(), false).unwrap_err();
            assert!(failure.bad_input && failure.message.contains("line 10:"), "{text:?}: {failure}");
        }
    }
}

#[test]
fn a_trace_may_start_anywhere_and_cross_any_power_of_two() {
    let steps = || [0_u64, 1, 3, 2, 5, 6].into_iter().zip(0..);
    for (power, wraps) in (3..=64).map(|power| (power, false)).chain([(32, true), (40, true)]) {
        let start = 1_u64.checked_shl(power).unwrap_or(0).wrapping_sub(3);
        let number = |step| if wraps { (start + step) % (1 << power) } else { start.wrapping_add(step) };
        let flow = flow(&rows(steps().map(|(step, time)| (number(step), time, time + 5))));
        assert_eq!((flow.sender.packets, flow.lost.total, flow.reordered), (7, 1, Some(1)), "2^{power}");
    }
}

#[test]
fn drift_stays_in_unless_asked() {
    let text = rows((0..1000).map(|s| (s as u64, s * 10_000_000, s * 10_001_000 + 250_000_000 + s % 2 * 100)));
    assert_eq!(flow(&text).pdv_ns.unwrap().max, 999_100);
    let trial = trial(text.as_bytes(), true).unwrap();
    assert_eq!((trial.flows[0].pdv_ns.unwrap().p99, trial.flows[0].delay_ns.unwrap().stats.min), (100, 250_000_000));
    assert!(trial.warnings[0].contains("100.000 ppm"), "{:?}", trial.warnings);
}

#[test]
fn an_outage_at_either_end_lowers_the_rate() {
    for lost in [0..500, 500..1000] {
        let timed =
            rows((0..1000).filter(|s| !lost.contains(s)).map(|s| (s, s as i64 * 1_000_000, s as i64 * 1_000_000)));
        let text = lost.fold(timed, |text, s| text + &format!("{s},,\n"));
        let trial = trial(text.as_bytes(), false).unwrap();
        assert_eq!(trial.flows[0].receiver.packets_per_second, Some(499.0 * 1e9 / 999e6));
        assert!(trial.warnings[0].contains("500 packets"), "{:?}", trial.warnings);
    }
}

#[test]
fn flows_are_kept_apart() {
    let text = "flow,sequence,send_ns,receive_ns\na,0,0,1\nb,7,0,1\na,1,1,2\nb,9,1,2\n";
    let flows = trial(text.as_bytes(), false).unwrap().flows;
    assert_eq!(flows.iter().map(|flow| (&*flow.name, flow.lost.total)).collect::<Vec<_>>(), [("a", 0), ("b", 1)]);
}

#[test]
fn rows_in_any_order_read_as_those_in_order_of_arrival() {
    let mut lines: Vec<_> = CLEAN.lines().collect();
    lines[1..].sort_unstable();
    assert_eq!(flow(&(lines.join("\n") + "\n")), flow(CLEAN));
}

/// A pcap of Linux's `any` device. Each packet is its sequence number, its source port and its interface.
fn capture(packets: impl IntoIterator<Item = (u64, u16, u32)>) -> Vec<u8> {
    const LINUX_SLL2: u32 = 276;
    let mut file: Vec<u8> = [0xa1b2_3c4d, 0x4_0002, 0, 0, 65_535, LINUX_SLL2].map(u32::to_le_bytes).concat();
    for (sequence, port, interface) in packets {
        let mut frame = [[8, 0, 0, 0], interface.to_be_bytes(), [0; 4], [0; 4], [0; 4]].concat();
        let probe = Probe { token: 7, kind: Kind::DATA, sequence, sent: Stamp(sequence as i64 * 1000) };
        let headers = etherparse::PacketBuilder::ipv4([198, 18, 0, 1], [198, 18, 0, 2], 64).udp(port, 7230);
        headers.write(&mut frame, &probe.to_bytes()).unwrap();
        let length = frame.len() as u32;
        file.extend([0, sequence as u32 * 1000 + 500, length, length].map(u32::to_le_bytes).concat());
        file.extend(frame);
    }
    file
}

fn codes(trial: &TrialResult) -> Vec<&str> {
    trial.notices.iter().map(|notice| notice.code.as_str()).collect()
}

#[test]
fn a_flow_on_many_ports_is_one_flow() {
    for ports in [100, 4096] {
        let packets = (0..10_000).filter(|s| *s != 5000).map(|s| (s, 40_000 + s as u16 % ports, 1));
        let flows = trial(&capture(packets), false).unwrap().flows;
        assert_eq!((flows.len(), flows[0].receiver.packets, flows[0].lost.total), (1, 9999, 1));
        assert_eq!(flows[0].name, format!("198.18.0.1 ({ports} ports) to 198.18.0.2:7230, token 00000007"));
    }
}

#[test]
fn a_packet_that_was_captured_on_two_interfaces_is_no_duplicate() {
    let in_and_out = |s: u64| [(s, 40_000, 1 + s as u32 % 2), (s, 40_000, 3)];
    let packets = (0..100).chain([99]).flat_map(in_and_out);
    let found = trial(&capture(packets), false).unwrap();
    assert_eq!((found.flows[0].receiver.packets, found.flows[0].lost.total, found.flows[0].duplicates), (100, 0, 1));
    assert!(codes(&found).contains(&"several-interfaces"));
}

#[test]
fn a_missing_file_is_no_loss() {
    let analyse = |parts: [std::ops::Range<u64>; 2]| {
        let files = parts.map(|part| {
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, capture(part.map(|s| (s, 40_000, 1)))).unwrap();
            file
        });
        let options = Options { wait_ns: None, remove_drift: false, port: 7230 };
        analyze_files(&[files[1].path(), files[0].path()], &options, || false).map(|found| found.result)
    };
    assert_eq!(analyse([0..100, 103..200]).unwrap().flows[0].lost.total, 3);
    assert!(analyse([0..100, 200..230]).unwrap_err().message.contains("100 packets"));
}

#[test]
fn a_row_that_is_cut_anywhere_is_left_out() {
    let (text, last) = (rows((0..3).map(|s| (s as u64, 1000 + s, 2000 + s))), "3,1003,2003");
    for length in 1..last.len() {
        let flow = flow(&(text.clone() + &last[..length]));
        assert_eq!((flow.receiver.packets, flow.lost.total), (3, 0), "{length}");
    }
    assert_eq!(flow(&(text + last)).receiver.packets, 4);
}

#[test]
fn a_cut_file_gives_what_it_holds_however_it_is_compressed() {
    let text = rows((0..12_000).map(|s| (s as u64, 1_000_000_000 + s * 1000, 1_000_000_500 + s * 1000)));
    let packets = capture((0..12_000).map(|s| (s, 40_000, 1)));
    for format in [niffler::Format::No, niffler::Format::Gzip, niffler::Format::Zstd] {
        for plain in [text.as_bytes(), &packets] {
            let mut bytes = Vec::new();
            niffler::get_writer(Box::new(&mut bytes), format, niffler::Level::One).unwrap().write_all(plain).unwrap();
            assert_eq!(trial(&bytes, false).unwrap().flows[0].receiver.packets, 12_000);
            for length in [bytes.len() * 2 / 3 + 1, bytes.len() - 3] {
                let found = trial(&bytes[..length], false).unwrap();
                let (flow, delay) = (&found.flows[0], found.flows[0].delay_ns.unwrap().stats);
                assert!(flow.receiver.packets > 4000 && codes(&found).contains(&"capture-truncated"), "{format:?}");
                assert_eq!((flow.lost.total, flow.duplicates, delay.min, delay.max), (0, 0, 500, 500), "{format:?}");
            }
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_file_gets_a_balanced_result_or_a_message(
        start in prop::sample::select(vec![&b""[..], CLEAN.as_bytes(), b"\xd4\xc3\xb2\xa1\x02\0\x04\0", b"\n\r\r\n\x1c\0\0\0\x4d\x3c\x2b\x1a"]),
        junk in prop::collection::vec(any::<u8>(), 0..200),
        numbers in prop::collection::vec(any::<(u64, i64, i64)>(), 0..5),
    ) {
        for bytes in [[start, &junk].concat(), rows(numbers.into_iter()).into_bytes()] {
            match trial(&bytes, true) {
                Ok(trial) => prop_assert!(trial.flows.iter().all(|flow| flow.sender.packets == flow.receiver.packets + flow.lost.total)),
                Err(failure) => prop_assert!(failure.bad_input, "{}", failure),
            }
        }
    }
}
