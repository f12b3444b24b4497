//! The size of a paced sender's batches, on an engine whose calls take virtual time.

#![allow(clippy::unwrap_used)]

use std::cell::Cell;
use std::io;

use wirepace_core::packet::probe::Kind;
use wirepace_core::packet::vdif::Framer;
use wirepace_core::results::outcome::Sent;
use wirepace_core::time::{ClockMap, MILLISECOND, Mono, SECOND, Stamp};
use wirepace_core::trial::{Direction, FlowSettings, FlowSpec, Limit, Pattern};
use wirepace_datapath::Wake;
use wirepace_datapath::send::{Order, Report, Sender, Transmit, Trigger};
use wirepace_sys::xsk::Flushed;

const GAP_NS: i64 = 5000;
const CALL_NS: i64 = 1000;
const CLOCK_NS: i64 = 20;

struct Costly<'a> {
    now_ns: &'a Cell<i64>,
    packet_ns: i64,
    /// The host takes the CPU for so long, within the send of packet 1000.
    pause_ns: i64,
    largest_batch: usize,
}

impl Transmit for Costly<'_> {
    fn send(&mut self, _: Kind, first: u64, packets: usize, _: Stamp) -> io::Result<usize> {
        let pause_ns = if first >= 1000 { std::mem::take(&mut self.pause_ns) } else { 0 };
        self.now_ns.update(|now_ns| now_ns + CALL_NS + self.packet_ns * packets as i64 + pause_ns);
        self.largest_batch = self.largest_batch.max(packets);
        Ok(packets)
    }

    fn send_vdif(&mut self, _: Framer, kind: Kind, first: u64, packets: usize, sent: Stamp) -> io::Result<usize> {
        self.send(kind, first, packets, sent)
    }

    fn flush(&mut self) -> io::Result<Flushed> {
        Ok(Flushed { dropped: 0, drained: true })
    }

    fn progress(&self) -> u32 {
        0
    }

    fn abandon(&mut self) -> u64 {
        0
    }
}

/// Sends 200,000 jumbo frames in a second. Returns the totals, and the packets of the largest batch.
fn send(packet_ns: i64, pause_ns: i64) -> (Sent, usize) {
    let pattern = Pattern::Paced { gap_ns: GAP_NS as f64 };
    let spec = FlowSpec::new(Direction::Forward, 8972, pattern, Limit::TimeNs(SECOND), FlowSettings::default());
    let (mut sender, mut handle) = Sender::new(spec, ClockMap::IDENTITY, Trigger::Schedule);
    assert!(handle.orders.push(Order::Start(Mono(0))).is_ok());
    let now_ns = Cell::new(0);
    let mut engine = Costly { now_ns: &now_ns, packet_ns, pause_ns, largest_batch: 0 };
    loop {
        sender.poll(&mut engine, || Mono(now_ns.replace(now_ns.get() + CLOCK_NS)), &mut Wake::default());
        if let Ok(Report::Finished(sent, _)) = handle.reports.pop() {
            return (sent, engine.largest_batch);
        }
    }
}

#[test]
fn a_cpu_bound_sender_keeps_its_rate_with_larger_batches() {
    // Two packets take 10.4 µs of their 10, and four take 19.8 of their 20.
    let (sent, largest_batch) = send(4700, 0);
    assert_eq!((sent.packets, sent.lateness.stalls), (200_000, 0));
    assert!(largest_batch >= 4 && sent.large_batch_packets > 100_000, "{largest_batch}, {sent:?}");
    assert!(sent.span_ns < SECOND + SECOND / 100, "{sent:?}");
}

#[test]
fn no_batch_has_over_128_kib_however_slow_the_sender() {
    let (sent, largest_batch) = send(10_000, 0);
    assert!(sent.lateness.stalls > 0);
    assert_eq!(largest_batch, 14);
}

#[test]
fn a_sender_with_time_to_spare_makes_a_pause_up_in_batches_of_20_kib() {
    // Two packets take 8.4 µs of their 10.
    for pause_ns in [MILLISECOND, 9 * MILLISECOND, 30 * MILLISECOND] {
        let (sent, largest_batch) = send(3700, pause_ns);
        assert!(largest_batch <= 2 && sent.large_batch_packets == 0, "{pause_ns}: {largest_batch}");
    }
}
