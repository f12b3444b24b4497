//! The sending and measuring loops on in-memory rings, in virtual time, with what no emulator shows.

#![allow(clippy::unwrap_used)]

use std::cell::Cell;

use etherparse::{SlicedPacket, TransportSlice};
use wirepace_core::measure::tally::Tally;
use wirepace_core::packet::frame::{Addressing, FrameTemplate, build};
use wirepace_core::packet::probe::{Kind, PROBE_BYTES, Probe, pattern};
use wirepace_core::results::outcome::Sent;
use wirepace_core::time::{ClockMap, MILLISECOND, Mono, SECOND, Stamp};
use wirepace_core::trial::{Direction, FlowSettings, FlowSpec, Limit, Pattern};
use wirepace_datapath::Wake;
use wirepace_datapath::receive::{self as receiver, Echo, Receive, Receiver, Setup, Totals};
use wirepace_datapath::send::{self as sender, Sender, Trigger};
use wirepace_datapath::xdp::{FlowFrames, QueueOut, SharedQueue};
use wirepace_sys::ebpf::{NOTE_BYTES, Note};
use wirepace_sys::xsk::Queue;
use wirepace_sys::xsk::model::{Model, Outcome, Shape};

const PAYLOAD: usize = 8972;
const GAP: i64 = MILLISECOND;

fn queue() -> SharedQueue<Model> {
    queue_with(false)
}

fn queue_with(zero_copy: bool) -> SharedQueue<Model> {
    let shape = Shape { ring_size: 256, first_index: u32::MAX - 20, zero_copy, busy_poll: false };
    Queue::in_memory(shape, pattern()).unwrap().into()
}

fn addressing() -> Addressing {
    let (source, destination) = ("198.18.0.1:40000".parse().unwrap(), "198.18.0.2:7230".parse().unwrap());
    Addressing { source_mac: [2; 6], next_hop_mac: [4; 6], vlan: None, source, destination, dscp: 0 }
}

fn spec(limit: Limit) -> FlowSpec {
    let settings = FlowSettings { verify: true, ..FlowSettings::default() };
    FlowSpec::new(Direction::Forward, PAYLOAD as u32, Pattern::Paced { gap_ns: GAP as f64 }, limit, settings)
}

/// Runs one flow for each token on one queue, and returns their final reports.
fn send(queue: &mut SharedQueue<Model>, tokens: &[u32], limit: Limit) -> Vec<(Sent, Option<i32>)> {
    send_as(queue, tokens, &spec(limit))
}

fn send_as(queue: &mut SharedQueue<Model>, tokens: &[u32], spec: &FlowSpec) -> Vec<(Sent, Option<i32>)> {
    let start = |token: &u32| {
        let (sender, mut handle) = Sender::new(spec.clone(), ClockMap::default(), Trigger::Schedule);
        assert!(handle.orders.push(sender::Order::Start(Mono(0))).is_ok());
        (sender, handle, FlowFrames::new(FrameTemplate::new(&addressing(), *token, PAYLOAD).unwrap()).unwrap())
    };
    let (mut flows, time): (Vec<_>, _) = (tokens.iter().map(start).collect(), Cell::new(0));
    while flows.iter().any(|flow| !flow.0.is_finished()) {
        for (sender, _, frames) in flows.iter_mut().filter(|flow| !flow.0.is_finished()) {
            sender.poll(&mut QueueOut { shared: queue, frames }, || Mono(time.get()), &mut Wake::default());
            while queue.queue.kernel.state().complete(0) {}
        }
        time.set(time.get() + GAP / 10);
    }
    flows.iter_mut().map(|(_, handle, _)| last_report(handle)).collect()
}

fn last_report(handle: &mut sender::Handle) -> (Sent, Option<i32>) {
    match std::iter::from_fn(|| handle.reports.pop().ok()).last() {
        Some(sender::Report::Finished(sent, error)) => (sent, error.and_then(|error| error.raw_os_error())),
        _ => panic!("no final report"),
    }
}

fn on_wire(queue: &SharedQueue<Model>) -> Vec<Probe> {
    let probe = |frame: &Vec<u8>| {
        let Some(TransportSlice::Udp(udp)) = SlicedPacket::from_ethernet(frame).unwrap().transport else {
            panic!("not UDP")
        };
        assert!(*frame == build(&addressing(), udp.payload()).unwrap(), "wrong headers or checksums");
        assert!(udp.payload()[PROBE_BYTES..] == pattern()[PROBE_BYTES..PAYLOAD]);
        Probe::parse(udp.payload()).unwrap()
    };
    queue.queue.kernel.state().wire.iter().map(probe).collect()
}

#[test]
fn each_frame_leaves_when_due() {
    let mut queue = queue();
    assert_eq!(send(&mut queue, &[7], Limit::Count(100))[0].0.packets, 100);
    let wanted: Vec<_> =
        (0..100).map(|s| Probe { token: 7, kind: Kind::DATA, sequence: s as u64, sent: Stamp(s * GAP) }).collect();
    assert_eq!(on_wire(&queue), wanted);
}

#[test]
fn each_frame_of_a_mix_takes_its_own_time_on_the_wire() {
    let settings = FlowSettings { mix: Some("imix".parse().unwrap()), ..FlowSettings::default() };
    // 7 frames of 64 bytes, 4 of 594 and 1 of 1518, each with 20 more on the wire, at 1 µs a byte.
    let cycle_ns = (7 * 84 + 4 * 614 + 1538) * 1000;
    let pattern = Pattern::Paced { gap_ns: cycle_ns as f64 / 12.0 };
    let spec = FlowSpec::new(Direction::Forward, 1472, pattern, Limit::Count(25), settings);
    let (mut sender, mut handle) = Sender::new(spec.clone(), ClockMap::default(), Trigger::Schedule);
    assert!(handle.orders.push(sender::Order::Start(Mono(0))).is_ok());
    let (mut queue, frames) = (queue(), &mut FlowFrames::of_flow(&spec, &addressing(), &[40000], 7).unwrap());
    // Each poll comes just after a whole microsecond, so that none has to spin for a deadline.
    for time in (10..3 * cycle_ns).step_by(1000) {
        sender.poll(&mut QueueOut { shared: &mut queue, frames }, || Mono(time), &mut Wake::default());
    }
    let wire = queue.queue.kernel.state().wire.clone();
    assert_eq!(wire.len(), 25);
    let mut due_ns = 0;
    for frame in wire {
        assert_eq!(Probe::parse(&frame[42..]).unwrap().sent, Stamp(due_ns + 10));
        due_ns += (frame.len() as i64 + 24) * 1000;
    }
}

#[test]
fn a_dropped_frame_is_booked_to_its_own_flow() {
    let mut queue = queue();
    let [stuck, dropping] = [libc::EAGAIN, libc::EBUSY].map(|errno| Outcome { frames: 0, errno: Some(errno) });
    queue.queue.kernel.state().script = [stuck, stuck, stuck, dropping].into();
    let reports = send(&mut queue, &[1, 2], Limit::Count(5));
    assert_eq!(reports.iter().map(|(sent, _)| (sent.packets, sent.dropped)).collect::<Vec<_>>(), [(5, 1), (5, 0)]);
    assert_eq!([1, 2].map(|token| on_wire(&queue).iter().filter(|probe| probe.token == token).count()), [4, 5]);
}

#[test]
fn after_a_drop_the_queue_gets_time_to_empty_and_the_schedule_is_kept() {
    let mut queue = queue();
    let (taking, dropping) = (Outcome { frames: 1, errno: None }, Outcome { frames: 0, errno: Some(libc::EBUSY) });
    queue.queue.kernel.state().script = [vec![taking; 10], vec![dropping]].concat().into();
    let spec = FlowSpec { pattern: Pattern::Paced { gap_ns: 200_000.0 }, ..spec(Limit::Count(16)) };
    let (sent, _) = send_as(&mut queue, &[1], &spec)[0];
    assert_eq!((sent.packets, sent.dropped, sent.lateness.stalls), (16, 1, 0));
    let microseconds: Vec<_> = on_wire(&queue).iter().map(|probe| probe.sent.0 / 1000).collect();
    assert_eq!(microseconds[9..], [1800, 2500, 2600, 2600, 2800, 3000]);
}

#[test]
fn flows_take_turns_on_a_queue_that_is_always_full() {
    let mut queue = queue();
    let [full, taking] = [0, 64].map(|frames| Outcome { frames, errno: Some(libc::EAGAIN) });
    queue.queue.kernel.state().script = [full, taking].repeat(1000).into();
    let flat_out = FlowSpec { pattern: Pattern::Max, ..spec(Limit::TimeNs(10 * MILLISECOND)) };
    let packets: Vec<_> = send_as(&mut queue, &[1, 2, 3], &flat_out).iter().map(|(sent, _)| sent.packets).collect();
    assert!(packets.iter().all(|own| 4 * own > packets.iter().sum()), "{packets:?}");
}

#[test]
fn a_queue_that_takes_nothing_ends_the_flow_with_no_loss_for_the_path() {
    let mut queue = queue();
    queue.queue.kernel.state().script = vec![Outcome { frames: 0, errno: Some(libc::ENETDOWN) }; 100_000].into();
    let (sent, error) = send(&mut queue, &[1], Limit::TimeNs(100 * MILLISECOND))[0];
    assert_eq!((sent.packets - sent.dropped, sent.lateness.stalls, error), (0, 1, None));

    let mut queue = self::queue();
    queue.queue.kernel.state().script = [Outcome { frames: 0, errno: Some(libc::ENXIO) }].into();
    let (sent, error) = send(&mut queue, &[1], Limit::Count(100))[0];
    assert_eq!((sent.packets, sent.dropped, error), (1, 1, Some(libc::ENXIO)));
}

#[test]
fn a_zero_copy_driver_that_stands_still_is_reported_and_not_answered_with_a_burst() {
    let mut queue = queue_with(true);
    let (mut sender, mut handle) = Sender::new(spec(Limit::Count(100)), ClockMap::default(), Trigger::Schedule);
    assert!(handle.orders.push(sender::Order::Start(Mono(0))).is_ok());
    let frames = &mut FlowFrames::new(FrameTemplate::new(&addressing(), 7, PAYLOAD).unwrap()).unwrap();
    for time in (0..2000).map(|step| step * GAP / 10) {
        let is_still = (20 * GAP..70 * GAP).contains(&time);
        queue.queue.kernel.state().script = vec![Outcome { frames: 0, errno: None }; 9 * usize::from(is_still)].into();
        if !sender.is_finished() {
            sender.poll(&mut QueueOut { shared: &mut queue, frames }, || Mono(time), &mut Wake::default());
        }
    }
    let (sent, _) = last_report(&mut handle);
    assert!((49 * GAP..50 * GAP).contains(&sent.held_ns), "{sent:?}");
    assert_eq!((sent.packets, sent.dropped, sent.lateness.stalls), (100, 0, 1));
    let stale = on_wire(&queue).into_iter().filter(|probe| (20 * GAP..70 * GAP).contains(&probe.sent.0)).count();
    assert_eq!(stale, 11, "those that fell due within the 10 ms that may be made up");
}

#[test]
fn frames_left_in_a_zero_copy_ring_are_booked_to_their_own_flows() {
    let mut queue = queue_with(true);
    queue.queue.kernel.state().script = vec![Outcome { frames: 0, errno: None }; 100_000].into();
    let reports = send(&mut queue, &[1, 2, 3], Limit::Count(5));
    assert_eq!(reports.iter().map(|(sent, _)| (sent.packets, sent.dropped)).collect::<Vec<_>>(), [(5, 5); 3]);
}

/// A receiver on a queue, as a session and the XDP program would feed it.
struct Bench {
    queue: SharedQueue<Model>,
    receiver: Receiver,
    handle: receiver::Handle,
}

/// Packet `sequence` after the XDP program, 50 µs after it was sent.
fn redirected(kind: Kind, sequence: u64, nic_arrived: i64) -> Vec<u8> {
    let sent = Stamp(sequence as i64 * GAP);
    let payload = [&Probe { token: 7, kind, sequence, sent }.to_bytes(), &pattern()[PROBE_BYTES..PAYLOAD]].concat();
    let mut frame = build(&addressing(), &payload).unwrap();
    let (frame_bytes, payload_bytes) = (frame.len() as u32, PAYLOAD as u16);
    let note = Note {
        arrived: sent.0 + 50_000,
        nic_arrived,
        frame_bytes,
        payload_at: 42,
        probe_at: 0,
        traffic_class: 0,
        ttl: 64,
        payload_bytes,
    };
    frame[..NOTE_BYTES].copy_from_slice(&note.to_bytes());
    frame
}

impl Bench {
    fn new(count: u64, trace_rows: Option<usize>) -> Self {
        Self::of(spec(Limit::Count(count)), trace_rows)
    }

    fn of(spec: FlowSpec, trace_rows: Option<usize>) -> Self {
        Self::starting_at(Mono(0), spec, trace_rows)
    }

    fn starting_at(start: Mono, spec: FlowSpec, trace_rows: Option<usize>) -> Self {
        let (receiver, handle) = Receiver::new(Setup {
            token: 7,
            spec,
            interval_ns: 10 * GAP,
            round_trip_ns: 0,
            peak_pps: 1e3,
            buffered_packets: 64,
            busy_poll: false,
            trace_rows,
            echo: Echo::None,
        });
        let mut bench = Self { queue: queue(), receiver, handle };
        bench.receiver.tick(start);
        bench
    }

    fn order(&mut self, order: receiver::Order) {
        assert!(self.handle.orders.push(order).is_ok());
    }

    fn deliver(&mut self, frame: &[u8], splits: &[usize]) {
        assert!(self.queue.queue.kernel.state().deliver(frame, splits));
        self.queue.receive(Mono(0), &mut self.receiver);
    }

    /// The packets in each interval, and the sum of them all.
    fn finish(&mut self, sent: u64) -> (Vec<u64>, Tally, Totals) {
        self.order(receiver::Order::Drain { at: Mono(0), sent: Some(sent), sending_ns: 0 });
        self.totals(Mono(0))
    }

    /// One round of a worker's. Returns whether it read all there was.
    fn poll(&mut self, now: Mono) -> bool {
        let horizon = self.queue.receive(now, &mut self.receiver);
        self.receiver.tick(horizon);
        horizon == now
    }

    fn totals(&mut self, now: Mono) -> (Vec<u64>, Tally, Totals) {
        (1..5).for_each(|step| _ = self.receiver.tick(now + step * 2 * SECOND));
        let (mut intervals, mut sum) = (Vec::new(), Tally::default());
        loop {
            match self.handle.reports.pop().expect("a final report") {
                receiver::Report::Interval(mut block, _) => {
                    intervals.push(block.counts.received);
                    sum.add(&block.take());
                }
                receiver::Report::Finished(totals) => return (intervals, sum, totals),
                receiver::Report::Checked { .. } => {}
            }
        }
    }
}

#[test]
fn frames_are_read_and_verified_wherever_they_are_split() {
    let mut bench = Bench::new(10, None);
    for (sequence, splits) in
        (0..).zip([&[][..], &[0], &[1, 1], &[31], &[45], &[59, 3], &[3456, 3456], &[2048, 2048, 2048, 2048]])
    {
        bench.deliver(&redirected(Kind::DATA, sequence, 0), splits);
    }
    for (sequence, at) in [(8, 60), (9, 9013)] {
        let mut damaged = redirected(Kind::DATA, sequence, 0);
        damaged[at] ^= 1;
        bench.deliver(&damaged, &[61]);
    }
    let counts = bench.finish(10).1.counts;
    assert_eq!((counts.received, counts.corrupt, counts.lost), (8, 2, 0));
}

fn arriving_at(at: Mono, sequence: u64) -> Vec<u8> {
    let mut frame = redirected(Kind::DATA, sequence, 0);
    let note = Note { arrived: at.0, ..Note::parse(&frame).unwrap() };
    frame[..NOTE_BYTES].copy_from_slice(&note.to_bytes());
    frame
}

#[test]
fn a_frame_that_straddles_the_rings_end_is_counted_on_a_host_that_has_long_been_up() {
    let mut now = Mono(86_400 * SECOND);
    let mut bench = Bench::starting_at(now, spec(Limit::Count(300)), None);
    for sequence in 0..300 {
        now = now + GAP;
        assert!(bench.queue.queue.kernel.state().deliver(&arriving_at(now, sequence), &[]));
        while !bench.poll(now) {}
    }
    bench.order(receiver::Order::Drain { at: now, sent: Some(300), sending_ns: 0 });
    let counts = bench.totals(now).1.counts;
    assert_eq!((counts.received, counts.lost, counts.implausible), (300, 0, 0));
}

#[test]
fn a_backlog_longer_than_the_wait_is_all_received_when_the_drain_begins_behind_it() {
    let settings = FlowSettings { wait_ns: Some(SECOND), ..FlowSettings::default() };
    let (mut bench, now) = (Bench::of(FlowSpec { settings, ..spec(Limit::Count(80)) }, None), Mono(8 * SECOND));
    for sequence in 0..80 {
        assert!(
            bench.queue.queue.kernel.state().deliver(&arriving_at(Mono(sequence as i64 * 100 * GAP), sequence), &[])
        );
    }
    bench.order(receiver::Order::Drain { at: now, sent: Some(80), sending_ns: 0 });
    while !bench.poll(now) {}
    let counts = bench.totals(now).1.counts;
    assert_eq!((counts.received, counts.lost), (80, 0));
}

#[test]
fn a_stale_buffer_glued_to_a_frame_is_no_duplicate() {
    let mut bench = Bench::new(2, None);
    let first = redirected(Kind::DATA, 0, 0);
    bench.deliver(&first, &[]);
    bench.deliver(&[&first[..3456], &redirected(Kind::DATA, 1, 0)].concat(), &[3456]);
    bench.deliver(&[&[0; 3456][..], &first].concat(), &[3456]);
    let (_, tally, totals) = bench.finish(2);
    assert_eq!((tally.counts.received, tally.counts.duplicates, tally.counts.corrupt, totals.delivered), (1, 0, 0, 1));
}

#[test]
fn nic_stamps_in_tai_are_used_and_a_zero_one_is_absent() {
    const TAI: i64 = 1_800_000_037 * SECOND;
    let mut bench = Bench::new(4, None);
    bench.order(receiver::Order::Steer { sender: ClockMap::default(), nic: Some(ClockMap::fixed(TAI)) });
    bench.deliver(&redirected(Kind::CHECK, 0, TAI + 900), &[]);
    for sequence in 0..4 {
        bench.deliver(
            &redirected(Kind::DATA, sequence, if sequence == 2 { 0 } else { TAI + sequence as i64 * GAP + 1000 }),
            &[],
        );
    }
    let (_, tally, totals) = bench.finish(4);
    let delay = tally.histograms.delay_ns.unwrap().stats();
    assert_eq!((delay.min, delay.p50, delay.max, totals.unstamped), (1000, 1000, 50_000, 1));
}

#[test]
fn stamps_from_some_other_clock_are_not_used() {
    let mut bench = Bench::new(1, None);
    bench.order(receiver::Order::Steer { sender: ClockMap::default(), nic: Some(ClockMap::default()) });
    bench.deliver(&redirected(Kind::CHECK, 0, 37 * SECOND), &[]);
    assert!(matches!(bench.handle.reports.pop(), Ok(receiver::Report::Checked { nic_stamped: false, .. })));
}

#[test]
fn a_slow_reporter_lengthens_an_interval_and_cuts_the_trace_but_loses_no_count() {
    let mut bench = Bench::new(100, Some(32));
    (0..100).for_each(|sequence| bench.deliver(&redirected(Kind::DATA, sequence, 0), &[]));
    let (intervals, _, totals) = bench.finish(100);
    assert_eq!((intervals, totals.trace_cut_at), (vec![10, 10, 80], Some(32)));
}

#[test]
fn a_damaged_sequence_number_invents_no_loss() {
    let mut bench = Bench::new(3, None);
    [0, 1 << 30, 2].into_iter().for_each(|sequence| bench.deliver(&redirected(Kind::DATA, sequence, 0), &[]));
    let counts = bench.finish(3).1.counts;
    assert_eq!((counts.received, counts.lost, counts.reordered, counts.implausible), (2, 1, 0, 1));
}

#[test]
fn a_mix_in_batches_has_each_packet_under_its_own_size_and_none_of_a_wrong_size() {
    let settings = FlowSettings { mix: Some("imix".parse().unwrap()), ..FlowSettings::default() };
    let order = settings.mix.unwrap().order();
    let frame = |sequence: u64| {
        let own_bytes = [18, 548, 1472][usize::from(order[sequence as usize % 12])];
        // Two packets of the cycle's first place have the size of another.
        let payload_bytes = if [60, 84].contains(&sequence) { 1472 } else { own_bytes };
        let mut frame = redirected(Kind::DATA, sequence, 0);
        frame.resize(42 + payload_bytes, 0);
        let note = Note::parse(&frame).unwrap();
        let (frame_bytes, payload_bytes) = (frame.len() as u32, payload_bytes as u16);
        let note = Note { arrived: note.arrived + i64::from(payload_bytes), frame_bytes, payload_bytes, ..note };
        frame[..NOTE_BYTES].copy_from_slice(&note.to_bytes());
        frame
    };
    let measure = |batch: usize| {
        let mut bench = Bench::of(FlowSpec { settings, payload_bytes: 1472, ..spec(Limit::Count(120)) }, None);
        for frames in (0..120).map(frame).collect::<Vec<_>>().chunks(batch) {
            frames.iter().for_each(|frame| assert!(bench.queue.queue.kernel.state().deliver(frame, &[])));
            while bench.queue.receive(Mono::NEVER, &mut bench.receiver) != Mono::NEVER {}
        }
        bench.finish(120).1
    };
    let tally = measure(40);
    let delays =
        tally.sizes.iter().map(|size| size.delay_ns.as_ref().map(|delay| (delay.count(), delay.min, delay.max)));
    let expected = [(68, 50_018, 50_018), (40, 50_548, 50_548), (10, 51_472, 51_472)];
    assert_eq!((delays.collect::<Vec<_>>(), tally.counts.implausible), (expected.map(Some).into(), 2));
    assert_eq!(tally, measure(1));
}

#[test]
fn packets_that_come_in_batches_measure_the_same_as_one_at_a_time() {
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut frames = Vec::new();
        for sequence in 0..300 {
            let nic_arrived = if random.u8(..30) == 0 { 0 } else { sequence as i64 * GAP + random.i64(1..9000) };
            let mut frame = redirected(Kind::DATA, sequence, nic_arrived);
            let mut note = Note::parse(&frame).unwrap();
            note.arrived += random.i64(0..9000);
            note.ttl -= u8::from(random.u8(..50) == 0);
            frame[..NOTE_BYTES].copy_from_slice(&note.to_bytes());
            frame[42] ^= u8::from(random.u8(..50) == 0);
            frames.extend(vec![frame; [0, 2].get(random.usize(..40)).copied().unwrap_or(1)]);
        }
        (1..frames.len()).filter(|_| random.u8(..40) == 0).for_each(|at| frames.swap(at - 1, at));

        let measure = |batch: usize| {
            let settings =
                FlowSettings { deadline_ns: Some([58_900, 8900][seed as usize % 2]), ..FlowSettings::default() };
            let mut bench = Bench::of(FlowSpec { settings, ..spec(Limit::Count(300)) }, None);
            bench.order(receiver::Order::Steer {
                sender: ClockMap::default(),
                nic: (seed % 2 == 1).then(ClockMap::default),
            });
            bench.deliver(&redirected(Kind::CHECK, 0, 900), &[]);
            for frames in frames.chunks(batch) {
                frames.iter().for_each(|frame| assert!(bench.queue.queue.kernel.state().deliver(frame, &[])));
                while bench.queue.receive(Mono::NEVER, &mut bench.receiver) != Mono::NEVER {}
            }
            let (intervals, tally, totals) = bench.finish(300);
            (intervals, tally, totals.delivered, totals.unstamped, totals.last_arrival)
        };
        assert_eq!(measure(80), measure(1), "seed {seed}");
    }
}
