//! Other people's streams, with faults planted in them, in virtual time.

#![allow(clippy::unwrap_used)]

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use wirepace_core::Result;
use wirepace_core::listen::{ByteOrder, Counter, Format, HostDrops, ListenOutcome, ListenSpec, Sources, StreamPacket};
use wirepace_core::measure::ledger::SharedDrops;
use wirepace_core::packet::frame::Encapsulation;
use wirepace_core::results::result::{EndSetup, TrialResult};
use wirepace_core::results::verdict::{Ending, Verdict};
use wirepace_core::time::{MILLISECOND, SECOND, Stamp};
use wirepace_core::trial::{EndChoice, Limit};

/// The source's port, the arrival time and the payload.
type Arrival = (u16, i64, Vec<u8>);

fn measure(format: Format, arrivals: &[Arrival], receiver_drops: u64) -> Result<TrialResult> {
    let mut sources = Sources::new(&ListenSpec {
        destination: "0.0.0.0:2630".parse().unwrap(),
        only_from: None,
        format,
        limit: Limit::TimeNs(SECOND),
        interval_ns: SECOND,
        wait_ns: SECOND,
        receiver: EndChoice::default(),
    });
    for (port, at, head) in arrivals {
        let source = ([198, 18, 0, 1], *port).into();
        sources.accept(&StreamPacket { source, head, payload_bytes: head.len(), arrived: Stamp(*at), marks: None });
    }
    let (accounts, mut intervals) = (sources.finish(), Vec::new());
    sources.end_interval(&mut intervals);
    let setup = r#"{"engine": "kernel", "mode": "batched", "passed_over": [], "interface": "eth2"}"#;
    let outcome = ListenOutcome {
        setup: serde_json::from_str::<EndSetup>(setup).unwrap(),
        encapsulation: Encapsulation::default(),
        sources: accounts.into_iter().zip(intervals.iter_mut().map(|interval| interval.take())).collect(),
        ignored: sources.ignored,
        drops: HostDrops {
            shared: SharedDrops { receiver: receiver_drops, ..SharedDrops::default() },
            ..HostDrops::default()
        },
        closed: Stamp(arrivals.last().map_or(0, |last| last.1)),
        ending: Ending::Completed,
    };
    outcome.result()
}

fn counter(bytes: usize, step: u64) -> Format {
    Format::Counter(Counter { offset: 0, bytes, order: ByteOrder::Little, step })
}

fn every(gap_ns: i64, numbers: impl IntoIterator<Item = u64>) -> Vec<Arrival> {
    numbers.into_iter().zip(0..).map(|(number, n)| (1, n * gap_ns, number.to_le_bytes().to_vec())).collect()
}

/// Received, lost, reordered, duplicates, restarts and uncounted.
fn counts(format: Format, arrivals: &[Arrival]) -> [u64; 6] {
    let trial = measure(format, arrivals, 0).unwrap();
    assert_eq!(trial.verdict, Verdict::Valid, "{}", trial.reason);
    let (flow, source) = (&trial.flows[0], trial.flows[0].source.as_ref().unwrap());
    assert!(flow.delay_ns.is_none() && flow.ipdv_ns.is_none() && flow.jitter_rfc3550_ns.is_none());
    [
        flow.receiver.packets,
        flow.lost.total,
        flow.reordered.unwrap(),
        flow.duplicates,
        source.restarts,
        source.uncounted,
    ]
}

fn counted(bytes: usize, numbers: impl IntoIterator<Item = u64>) -> [u64; 6] {
    counts(counter(bytes, 1), &every(10_000, numbers))
}

#[test]
fn faults_are_counted_across_the_wrap_of_every_width() {
    for (bytes, step) in [(1, 1), (2, 1), (3, 7), (4, 1), (6, 4096), (8, 1)] {
        let order = (0..99).chain([103, 102, 104, 104]).chain(105..600);
        let numbers = order.map(|n: u64| n.wrapping_sub(100).wrapping_mul(step));
        assert_eq!(counts(counter(bytes, step), &every(10_000, numbers)), [597, 3, 1, 1, 0, 0], "{bytes} bytes");
    }
}

#[test]
fn joining_amid_reordering_is_no_loss() {
    assert_eq!(counted(8, [4990, 5001, 5002, 5000].into_iter().chain(5003..5100)), [99, 0, 0, 0, 0, 2]);
}

#[test]
fn a_restart_is_no_loss_and_no_duplication() {
    for (bytes, first, again) in [(8, 0, 0), (8, 1 << 40, 0), (8, 0, 1 << 40), (4, 3 << 30, 0), (2, 60_000, 0)] {
        let numbers = (first..first + 500).chain(again..again + 100).chain(again + 102..again + 700);
        assert_eq!(counted(bytes, numbers), [1198, 2, 0, 0, 1, 0], "{first} then {again}");
    }
}

#[test]
fn strays_and_stragglers_are_no_loss() {
    assert_eq!(counted(8, (0..50).chain([1 << 30]).chain(50..100)), [100, 0, 0, 0, 0, 1]);
    assert_eq!(counted(8, (0..500).chain(0..50).chain([500]).chain(50..100)), [600, 0, 0, 0, 1, 1]);
}

#[test]
fn a_long_overtaking_is_no_restart() {
    assert_eq!(counted(8, (0..100).chain(400..500).chain(100..400).chain(500..600)), [600, 0, 300, 0, 0, 0]);
}

#[test]
fn an_outage_is_loss_unless_the_counter_may_have_gone_round() {
    let mut arrivals = every(10_000, 0..400_000);
    arrivals.drain(1000..399_000);
    assert_eq!(counts(counter(4, 1), &arrivals), [2000, 398_000, 0, 0, 0, 0]);
    let trial = measure(counter(2, 1), &arrivals, 0).unwrap();
    assert_eq!((trial.verdict, trial.flows[0].lost.total), (Verdict::Failed, 0));
}

#[test]
fn a_jump_that_may_be_a_restart_or_a_loss_is_booked_as_neither() {
    let trial = measure(counter(8, 1), &every(MILLISECOND, (0..100).chain(50_000..50_100)), 0).unwrap();
    assert_eq!((trial.verdict, trial.flows[0].lost.total), (Verdict::Failed, 0));
}

#[test]
fn a_wrong_step_is_refused_and_not_read_as_loss() {
    let failure = measure(counter(8, 1), &every(1000, (0..200).step_by(2)), 0).unwrap_err();
    assert!(failure.message.contains("100 packets came"), "{failure}");
}

/// Threads 0 and 5 at 1000 frames a second, from frame 700 of a second.
fn frames(count: u32, keep: impl Fn(u32, u32) -> bool) -> Vec<Arrival> {
    let frame = |(n, thread): (u32, u32)| {
        let words = [5_140_800 + n / 1000, (50 << 24) + n % 1000, 5, thread << 16 | 0x4a62, 0, 0, 0, 0, 0, 0];
        let at = i64::from(n) * MILLISECOND + i64::from(thread) * MILLISECOND / 10;
        (1, at, words.iter().flat_map(|word| word.to_le_bytes()).collect())
    };
    (700..700 + count).flat_map(|n| [(n, 0), (n, 5)]).filter(|(n, thread)| keep(*n, *thread)).map(frame).collect()
}

#[test]
fn threads_with_no_prefix_are_numbered_by_their_times() {
    for frames_per_second in [None, Some(1000)] {
        let format = Format::Vdif { frames_per_second };
        for lost in [1990..2010, 998..1003, 1500..3600] {
            let arrivals = frames(4000, |n, thread| thread == 0 || !lost.contains(&n));
            let lost = lost.len() as u64;
            assert_eq!(counts(format, &arrivals), [8000 - lost, lost, 0, 0, 0, 0]);
        }
        let mut arrivals = frames(3000, |_, _| true);
        let (before, after) = (arrivals[2598].2.clone(), arrivals[2600].2.clone());
        (arrivals[2598].2, arrivals[2600].2) = (after, before);
        assert_eq!(counts(format, &arrivals), [6000, 0, 1, 0, 0, 0], "across the end of a second");

        let flow = measure(format, &arrivals, 0).unwrap().flows.remove(0);
        let (source, spacing) = (flow.source.unwrap(), flow.spacing_ns.unwrap());
        assert_eq!((source.threads, source.station), (Some(vec![0, 5]), Some("Jb".into())));
        assert_eq!((source.frames_per_second, spacing.min, spacing.max), (Some(1000), 500_000, 500_000));
    }
}

#[test]
fn a_thread_that_is_missing_at_either_end_is_not_passed_over() {
    for (missing, verdict, words) in [
        (2700..4700, Verdict::Failed, "thread 5 was missing for the last 2.00"),
        (700..2700, Verdict::Failed, "thread 5 was missing for the first 2.00"),
        (4200..4700, Verdict::Valid, "thread 5 was missing for the last 499"),
    ] {
        let arrivals = frames(4000, |n, thread| thread == 0 || !missing.contains(&n));
        let trial = measure(Format::Vdif { frames_per_second: None }, &arrivals, 0).unwrap();
        assert_eq!(trial.verdict, verdict);
        assert!(trial.warnings.concat().contains(words), "{:?}", trial.warnings);
    }
    let one_stray = frames(8000, |n, thread| thread == 0 || n == 900);
    assert_eq!(counts(Format::Vdif { frames_per_second: None }, &one_stray), [8000, 0, 0, 0, 0, 1]);
}

#[test]
fn a_wrong_frame_rate_fails_the_trial() {
    for rate in [800, 2000] {
        let trial = measure(Format::Vdif { frames_per_second: Some(rate) }, &frames(3000, |_, _| true), 0).unwrap();
        assert_eq!(trial.verdict, Verdict::Failed);
    }
}

#[test]
fn this_hosts_drops_are_pinned_on_a_source_only_if_they_can_be() {
    let lossy = |port| every(1000, (0..50).chain(60..100)).into_iter().map(move |(_, at, payload)| (port, at, payload));
    let parts = |ports: &[u16], drops| {
        let trial = measure(counter(8, 1), &ports.iter().copied().flat_map(lossy).collect::<Vec<_>>(), drops).unwrap();
        assert_eq!(trial.verdict, Verdict::ReceiverLimited);
        [trial.flows[0].lost.receiver, trial.flows[0].lost.unattributed, trial.flows[0].lost_upstream.unwrap()]
    };
    assert_eq!([parts(&[1], 4), parts(&[1, 2], 20), parts(&[1, 2], 4)], [[4, 6, 6], [10, 0, 0], [0, 10, 6]]);
}

#[test]
fn sources_beyond_the_cap_are_reported() {
    let arrivals: Vec<_> = (0..70).flat_map(|port| [0, 1].map(|n: u64| (port, 0, n.to_le_bytes().to_vec()))).collect();
    let trial = measure(counter(8, 1), &arrivals, 0).unwrap();
    assert_eq!((trial.flows.len(), trial.verdict), (64, Verdict::ReceiverLimited));
    assert!(trial.reason.starts_with("12 packets"));
}

fn any_format() -> impl Strategy<Value = Format> {
    let counter = (0..40_usize, 1..=8_usize, any::<bool>(), 1..4_u64).prop_map(|(offset, bytes, is_big, step)| {
        Format::Counter(Counter { offset, bytes, order: if is_big { ByteOrder::Big } else { ByteOrder::Little }, step })
    });
    let timed = proptest::option::of(1..1_u32 << 24).prop_map(|frames_per_second| Format::Vdif { frames_per_second });
    prop_oneof![Just(Format::Vtp), Just(Format::Fila10g), timed, counter]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_bytes_make_a_parser_panic(format in any_format(), head in prop::collection::vec(any::<u8>(), 0..64), bytes in 0..70_000_usize, text in ".{0,12}") {
        let reading = format.read(&head, bytes);
        prop_assert_eq!(reading, format.read(&head[..head.len().min(format.head_bytes())], bytes));
        prop_assert!(!wirepace_core::packet::vdif::is_ours(&head, bytes));
        let _ = (wirepace_core::packet::vdif::parse_station(&text), wirepace_core::packet::vdif::parse_sample_rate(&text));
    }

    #[test]
    fn no_numbers_or_times_unbalance_the_counts(
        kind in 0..10_usize,
        runs in prop::collection::vec((prop_oneof![0..3000_u64, any::<u64>()], 1..40_u64, prop_oneof![0..1000_i64, -SECOND..1 << 50]), 1..30),
    ) {
        let (mut arrivals, mut at) = (Vec::new(), 0);
        for (first, length, silence_ns) in runs {
            at += silence_ns;
            let payload = |number: u64| match kind {
                0 | 1 => [number.rotate_left(32), 2].iter().flat_map(|word| word.to_le_bytes()).collect(),
                _ => number.to_le_bytes().to_vec(),
            };
            arrivals.extend((0..length).map(|n| (1, at + n as i64, payload(first.wrapping_add(n)))));
        }
        let format = if kind < 2 { Format::Vdif { frames_per_second: (kind == 1).then_some(2000) } } else { counter(kind - 1, 1) };
        for flow in measure(format, &arrivals, 0).into_iter().flat_map(|trial| trial.flows) {
            let placed = flow.receiver.packets + flow.duplicates + flow.too_late;
            prop_assert_eq!(placed + flow.source.unwrap().uncounted, arrivals.len() as u64);
        }
    }
}
