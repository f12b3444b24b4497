//! What comes off the wire, as a run of packets.

use wirepace_core::listen::{ByteOrder, Counter, Format, HostDrops, ListenOutcome, ListenSpec, Sources, StreamPacket};
use wirepace_core::measure::tally::Tally;
use wirepace_core::packet::frame::Encapsulation;
use wirepace_core::packet::probe::pattern;
use wirepace_core::results::verdict::Ending;
use wirepace_core::time::{MILLISECOND, Mono, SECOND, Stamp};
use wirepace_core::trial::{Direction, EndChoice, FlowSettings, FlowSpec, Limit, Pattern};
use wirepace_datapath::receive::{Echo, Order, Receive, Receiver, Report, Setup};
use wirepace_datapath::xdp::SharedQueue;
use wirepace_peers::responder::{BUFFER_BYTES, Request, Respond, ResponderHost};
use wirepace_peers::{stamp, udpmon};
use wirepace_sys::ebpf::{NOTE_BYTES, Note};
use wirepace_sys::xsk::Queue;
use wirepace_sys::xsk::model::Shape;

use crate::pieces;

const START_NS: i64 = 1_800_000_000 * SECOND;
const PROBES_SENT: u64 = 200;

/// Each piece is a byte that says where the frame is split, and a payload. If that byte is 0, it is the whole frame.
pub fn frames(bytes: &[u8]) {
    let shape = Shape { ring_size: 8, first_index: u32::MAX - 3, zero_copy: false, busy_poll: false };
    let mut queue = SharedQueue::from(Queue::in_memory(shape, pattern()).unwrap());
    let settings = FlowSettings { verify: true, ..FlowSettings::default() };
    let (mut receiver, mut handle) = Receiver::new(Setup {
        token: 7,
        spec: FlowSpec::new(
            Direction::Forward,
            18,
            Pattern::Paced { gap_ns: 1e7 },
            Limit::Count(PROBES_SENT),
            settings,
        ),
        interval_ns: SECOND,
        round_trip_ns: 0,
        peak_pps: 100.0,
        buffered_packets: 8,
        busy_poll: false,
        trace_rows: Some(16),
        echo: Echo::None,
    });
    receiver.tick(Mono(0));
    for (number, (split, payload)) in (0..).zip(pieces(bytes).filter_map(<[u8]>::split_first)) {
        let (arrived, frame_bytes) = (number * 50 * MILLISECOND, (NOTE_BYTES + payload.len()) as u32);
        let (payload_at, payload_bytes, probe_at) =
            (NOTE_BYTES as u8, payload.len() as u16, if *split > 200 { 40 } else { 0 });
        let note = Note { arrived, frame_bytes, payload_at, payload_bytes, probe_at, ..Note::default() }.to_bytes();
        queue
            .queue
            .kernel
            .state()
            .deliver(&[&note[..if *split > 0 { NOTE_BYTES } else { 0 }], payload].concat(), &[usize::from(*split)]);
        queue.receive(Mono(arrived), &mut receiver);
        receiver.tick(Mono(arrived));
    }
    assert!(handle.orders.push(Order::Drain { at: Mono(0), sent: Some(PROBES_SENT), sending_ns: 0 }).is_ok());
    (1..5).for_each(|hours| _ = receiver.tick(Mono(hours * 3600 * SECOND)));
    let mut sum = Tally::default();
    while let Ok(report) = handle.reports.pop() {
        if let Report::Interval(mut block, _) = report {
            sum.add(&block.take());
        }
    }
    assert_eq!(sum.counts.accounted(), PROBES_SENT, "the ledger must balance");
}

/// The first byte chooses the format. Each piece is a byte for its source and its gap, and a payload.
pub fn streams(bytes: &[u8]) {
    let Some((choice, bytes)) = bytes.split_first() else { return };
    let counter = Counter {
        offset: 0,
        bytes: usize::from(choice / 8 % 8) + 1,
        order: ByteOrder::Little,
        step: u64::from(choice / 64) + 1,
    };
    let formats = [
        Format::Vtp,
        Format::Fila10g,
        Format::Vdif { frames_per_second: None },
        Format::Vdif { frames_per_second: Some(4) },
    ];
    let mut sources = Sources::new(&ListenSpec {
        destination: ([0, 0, 0, 0], 2630).into(),
        only_from: None,
        format: formats.get(usize::from(choice % 8)).copied().unwrap_or(Format::Counter(counter)),
        limit: Limit::TimeNs(SECOND),
        interval_ns: SECOND,
        wait_ns: SECOND,
        receiver: EndChoice::default(),
    });
    let mut arrived = Stamp(START_NS);
    for (detail, head) in pieces(bytes).filter_map(<[u8]>::split_first) {
        arrived = arrived + (1 << (detail / 2 % 40));
        let source = ([198, 18, 0, 1], u16::from(detail % 2)).into();
        sources.accept(&StreamPacket { source, head, payload_bytes: head.len(), arrived, marks: None });
        sources.book_overdue(arrived);
    }
    let (accounts, mut intervals) = (sources.finish(), Vec::new());
    sources.end_interval(&mut intervals);
    let outcome = ListenOutcome {
        setup: serde_json::from_str(r#"{"engine": "kernel", "mode": "plain", "passed_over": [], "interface": ""}"#)
            .unwrap(),
        encapsulation: Encapsulation::default(),
        sources: accounts.into_iter().zip(intervals.iter_mut().map(|interval| interval.take())).collect(),
        ignored: sources.ignored,
        drops: HostDrops::default(),
        closed: arrived,
        ending: Ending::Completed,
    };
    let _ = outcome.result();
}

struct Host;

impl ResponderHost for Host {
    fn wall(&self) -> Stamp {
        Stamp(START_NS)
    }

    fn drops(&self) -> Option<u32> {
        Some(0)
    }

    fn complain(&mut self, _: &'static str) {}
}

/// The first byte says whether the peer is trusted.
fn respond(mut responder: impl Respond, bytes: &[u8]) {
    let Some((trusted, bytes)) = bytes.split_first().map(|(first, rest)| (first % 2 == 1, rest)) else { return };
    let mut reply = vec![0; BUFFER_BYTES];
    for (number, bytes) in (0..).zip(pieces(bytes)) {
        let (source, arrived_ns) = (([198, 18, 0, 1], 40_000).into(), number * MILLISECOND);
        let request = Request {
            bytes,
            source,
            trusted,
            arrived: Mono(arrived_ns),
            arrived_wall: Stamp(START_NS + arrived_ns),
            ttl: 64,
        };
        let length = responder.respond(&request, &mut reply, &mut Host).unwrap_or(0);
        assert!(length <= if trusted { BUFFER_BYTES } else { bytes.len() }, "a stranger got more than it sent");
    }
}

pub fn stamp(bytes: &[u8]) {
    respond(stamp::Reflector::new(|| None), bytes);
    stamp::packet::Reply::parse(bytes).map(|reply| reply.held_ns());
}

pub fn udpmon(bytes: &[u8]) {
    respond(udpmon::Udpmon::default(), bytes);
    udpmon::message::Message::parse(bytes).map(|counters| udpmon::counts::Arrivals::deduce(&counters, 1000));
    udpmon::blocks::sum_of_counters(bytes);
    udpmon::blocks::parse_input_errors(bytes);
}
