//! What limited a TCP stream, from samples whose cause the test chose.

use wirepace_core::results::result::TrialResult;
use wirepace_core::results::tcp::{self, Info, Sample, Stream};
use wirepace_core::results::tcp_stream::TcpLimit;
use wirepace_core::results::verdict::{Ending, Verdict};
use wirepace_core::time::{MILLISECOND, SECOND};
use wirepace_core::trial::{Direction, TcpSpec};

fn spec(wire_bps: Option<f64>) -> TcpSpec {
    TcpSpec {
        directions: vec![Direction::Forward],
        duration_ns: SECOND,
        interval_ns: SECOND,
        congestion: None,
        window_bytes: None,
        wire_bps,
        clamps_mss: false,
        zero_copy: false,
        dscp: 0,
        largest_payload: 1472,
        wire_bits: 1538.0 * 8.0,
    }
}

/// A stream that delivers `megabits` in each second, with CPUs that other programs keep busy if `is_busy`.
fn stream(megabits: &[f64], info: &Info, is_busy: bool, down: [Option<&str>; 2]) -> Stream {
    let (mut stream, mut bytes) = (Stream::default(), 0);
    for (second, megabits) in (1..).zip(megabits) {
        bytes += (megabits * 1e6 / 8.0) as u64;
        let elapsed_ns = second * SECOND;
        let idle_ns = Some(if is_busy { 0 } else { elapsed_ns });
        let [sent, received] = down.map(|interface| Sample {
            elapsed_ns,
            bytes,
            cpu_ns: elapsed_ns / 50,
            idle_ns,
            link_went_down: interface.map(Into::into),
            ..Sample::default()
        });
        stream.advance(0, "forward".into(), Some(Sample { info: Some(info.clone()), ..sent }), received);
    }
    stream
}

fn conclusion(trial: &TrialResult) -> (Verdict, TcpLimit, &str) {
    (trial.verdict, trial.streams[0].limited_by, trial.streams[0].reason_code.as_deref().unwrap())
}

fn lossy(queue_ns: i64) -> Info {
    let min_rtt_ns = 20 * MILLISECOND;
    Info { segment_bytes: 1448, min_rtt_ns, rtt_ns: min_rtt_ns + queue_ns, retransmits: 40, ..Info::default() }
}

#[test]
fn loss_is_blamed_only_where_it_held_the_rate_down() {
    let (steady, sawtooth) = ([60.0, 94.0, 95.0, 94.0, 95.0], [60.0, 90.0, 50.0, 70.0, 40.0]);
    for is_busy in [false, true] {
        for (megabits, queue_ns, port_bps, limit, code) in [
            (steady, 2 * MILLISECOND, None, TcpLimit::Path, "link-full"),
            ([94.0; 5], 0, Some(1e8), TcpLimit::Link, "link-full"),
            (steady, 0, Some(1e9), TcpLimit::Path, "loss-met"),
            (sawtooth, 0, Some(1e9), TcpLimit::Path, "loss-limited"),
            (steady, 60 * MILLISECOND, None, TcpLimit::Path, "standing-queue"),
        ] {
            let streams = [stream(&megabits, &lossy(queue_ns), is_busy, [None; 2])];
            let trial = tcp::result(&spec(None), &streams, Ending::Completed, port_bps);
            assert_eq!(conclusion(&trial), (Verdict::Valid, limit, code));
        }
    }
}

#[test]
fn a_queue_that_stands_in_the_senders_own_shaper_is_not_the_paths() {
    // 50,000 bytes wait for 20 ms at 20 Mbit/s.
    for (shaper_backlog_bytes, limit) in [(50_000, TcpLimit::HostShaper), (1500, TcpLimit::Path)] {
        let info = Info { shaper_bps: Some(20e6), shaper_backlog_bytes, ..lossy(20_000_000) };
        let trial = trial_of(&spec(None), idle_end(1_000_000), idle_end(1_000_000), info);
        assert_eq!(conclusion(&trial).1, limit);
    }
}

#[test]
fn a_stream_that_delivers_what_was_asked_on_a_busy_host_is_valid() {
    let spec = spec(Some(1e8));
    let asked = spec.paced_bytes_per_second().unwrap() * 8.0 / 1e6;
    for (share, says) in [(0.99, "kept to the rate"), (0.92, "delivered 92.0%")] {
        let streams = [stream(&[asked * share; 3], &Info { retransmits: 0, ..lossy(0) }, true, [None; 2])];
        let trial = tcp::result(&spec, &streams, Ending::Completed, None);
        assert_eq!(conclusion(&trial), (Verdict::Valid, TcpLimit::Request, "rate-kept"));
        assert!(trial.streams[0].reason.contains(says), "{trial:?}");
    }
}

#[test]
fn a_hosts_own_link_going_down_is_that_hosts() {
    for (down, verdict) in
        [([Some("eth2"), None], Verdict::SenderLimited), ([None, Some("eth2")], Verdict::ReceiverLimited)]
    {
        let streams = [stream(&[90.0, 0.0, 90.0], &lossy(0), false, down)];
        let trial = tcp::result(&spec(None), &streams, Ending::Completed, None);
        assert_eq!(conclusion(&trial), (verdict, TcpLimit::LinkDown, "own-link-down"));
    }
}

#[test]
fn what_limited_tcp_follows_from_the_evidence() {
    let spec = spec(Some(1e9));
    let idle = Info { rtt_ns: 20 * MILLISECOND, min_rtt_ns: 20 * MILLISECOND, ..Info::default() };
    let windowed = Info { window_limited_ns: SECOND, ..idle.clone() };
    for (bytes, cpu_ns, info, limit, verdict) in [
        (117_000_000, [0, 0], idle.clone(), TcpLimit::Request, Verdict::Valid),
        (1000, [SECOND, 0], idle.clone(), TcpLimit::SenderCpu, Verdict::SenderLimited),
        (1000, [0, SECOND], windowed.clone(), TcpLimit::ReceiverCpu, Verdict::ReceiverLimited),
        (1000, [0, 0], windowed.clone(), TcpLimit::ReceiveWindow, Verdict::Valid),
        (1000, [0, 0], Info { rtt_ns: 60 * MILLISECOND, ..windowed }, TcpLimit::Path, Verdict::Valid),
        (1000, [0, 0], Info { buffer_limited_ns: SECOND, ..idle.clone() }, TcpLimit::SendBuffer, Verdict::Valid),
        (1000, [0, 0], Info { retransmits: 9, ..idle.clone() }, TcpLimit::Path, Verdict::Valid),
        (1000, [0, 0], idle.clone(), TcpLimit::Unknown, Verdict::Valid),
    ] {
        let sample = |cpu_ns, info| Sample {
            elapsed_ns: SECOND,
            bytes,
            cpu_ns,
            idle_ns: Some(SECOND - cpu_ns),
            info,
            is_last: true,
            ..Sample::default()
        };
        let mut stream = Stream::default();
        stream.advance(0, "forward".into(), Some(sample(cpu_ns[0], Some(info))), sample(cpu_ns[1], None));
        let trial = tcp::result(&spec, &[stream], Ending::Completed, None);
        assert_eq!(
            (trial.streams[0].limited_by, trial.verdict, trial.streams[0].goodput_bps),
            (limit, verdict, Some(bytes as f64 * 8.0))
        );
    }

    let congested = Info { rtt_ns: 60 * MILLISECOND, retransmits: 9, ..idle.clone() };
    for (cpu_ns, info, limit) in [
        (SECOND / 50, congested.clone(), TcpLimit::Path),
        (SECOND / 2, congested, TcpLimit::ReceiverCpu),
        (SECOND / 50, idle, TcpLimit::ReceiverCpu),
    ] {
        let never_idle = Sample { elapsed_ns: SECOND, bytes: 1000, cpu_ns, idle_ns: Some(0), ..Sample::default() };
        let mut stream = Stream::default();
        stream.advance(0, "forward".into(), Some(Sample { info: Some(info), ..never_idle.clone() }), never_idle);
        assert_eq!(tcp::result(&spec, &[stream], Ending::Completed, None).streams[0].limited_by, limit);
    }
}

/// The trial of one stream, from its ends' only samples.
fn trial_of(spec: &TcpSpec, sent: Sample, received: Sample, info: Info) -> TrialResult {
    let mut stream = Stream::default();
    stream.advance(0, "forward".into(), Some(Sample { info: Some(info), ..sent }), received);
    tcp::result(spec, &[stream], Ending::Completed, None)
}

fn idle_end(bytes: u64) -> Sample {
    Sample { elapsed_ns: SECOND, bytes, idle_ns: Some(SECOND), ..Sample::default() }
}

#[test]
fn a_busy_neighbour_is_named_only_where_the_stream_waited_for_it() {
    let windowed = Info { window_limited_ns: SECOND, retransmits: 0, ..lossy(0) };
    for ([own, waited, others], expected) in [
        ([2, 5, 98], (Verdict::Valid, TcpLimit::ReceiveWindow, "window-limited")),
        ([50, 50, 50], (Verdict::SenderLimited, TcpLimit::SharedCpu, "cpu-shared")),
        ([25, 75, 1], (Verdict::SenderLimited, TcpLimit::SenderCpu, "sender-cpu-busy")),
    ] {
        let percent = |share: i64| share * SECOND / 100;
        let sent = Sample {
            cpu_ns: percent(own),
            run_queue_ns: Some(percent(waited)),
            others_ns: Some(percent(others)),
            idle_ns: Some(0),
            ..idle_end(1000)
        };
        assert_eq!(conclusion(&trial_of(&spec(None), sent, idle_end(1000), windowed.clone())), expected);
    }
}

#[test]
fn a_paused_receiver_is_not_a_small_window() {
    let windowed = Info { window_limited_ns: SECOND, ..lossy(0) };
    let trial = trial_of(&spec(None), idle_end(1000), Sample { paused_ns: SECOND / 2, ..idle_end(1000) }, windowed);
    assert_eq!(conclusion(&trial), (Verdict::ReceiverLimited, TcpLimit::HostPaused, "host-paused"));
}

#[test]
fn a_black_hole_needs_packets_over_the_paths_size_and_no_delivery() {
    // A host's MTU of 1500, and PPPoE's 1492 on the path.
    let spec = TcpSpec { largest_payload: 1464, ..spec(None) };
    for (segment_bytes, bytes, is_black_hole) in [(1448, 0, true), (1440, 0, false), (1448, 1_000_000, false)] {
        let info = Info { segment_bytes, option_bytes: 12, ip_header_bytes: 20, ..lossy(0) };
        let trial = trial_of(&spec, idle_end(0), idle_end(bytes), info);
        assert_eq!(conclusion(&trial).2 == "mtu-black-hole", is_black_hole);
        assert_eq!(trial.reason.contains("1500 bytes vanish") && trial.reason.contains("up to 1492"), is_black_hole);
    }
}

#[test]
fn a_very_slow_stream_has_short_segments_at_the_wire_rate_asked_for() {
    // 1250 bytes a second, less Ethernet's 38, IP's 20 and TCP's 32.
    assert_eq!(spec(Some(1e4)).paced_bytes_per_second(), Some(1160.0));
    assert_eq!(spec(Some(1538.0 * 8.0 * 3.0)).paced_bytes_per_second(), Some(1448.0 * 3.0));
}
