//! The size of a paced sender's batches, on an engine whose calls take virtual time.

#![allow(clippy::unwrap_used)]

mod engine;

use std::cell::Cell;

use wirepace_core::results::outcome::Sent;
use wirepace_core::time::{ClockMap, MILLISECOND, Mono, SECOND};
use wirepace_core::trial::{Direction, FlowSettings, FlowSpec, Limit, Pattern};
use wirepace_datapath::Wake;
use wirepace_datapath::send::{Order, Report, Sender, Trigger};

use crate::engine::Engine;

const GAP_NS: i64 = 5000;
const CALL_NS: i64 = 1000;
const CLOCK_NS: i64 = 20;

/// Sends 200,000 jumbo frames in a second. The host takes the CPU for `pause_ns` within the send of packet 1000.
/// Returns the totals, and the packets of the largest batch.
fn send(packet_ns: i64, mut pause_ns: i64) -> (Sent, usize) {
    let pattern = Pattern::Paced { gap_ns: GAP_NS as f64 };
    let spec = FlowSpec::new(Direction::Forward, 8972, pattern, Limit::TimeNs(SECOND), FlowSettings::default());
    let (mut sender, mut handle) = Sender::new(spec, ClockMap::IDENTITY, Trigger::Schedule);
    assert!(handle.orders.push(Order::Start(Mono(0))).is_ok());
    let now_ns = Cell::new(0);
    let largest_batch = Cell::new(0);
    let mut engine = Engine(|first, packets: usize, _| {
        let paused_ns = if first >= 1000 { std::mem::take(&mut pause_ns) } else { 0 };
        now_ns.update(|now_ns| now_ns + CALL_NS + packet_ns * packets as i64 + paused_ns);
        largest_batch.update(|largest: usize| largest.max(packets));
        packets
    });
    loop {
        sender.poll(&mut engine, || Mono(now_ns.replace(now_ns.get() + CLOCK_NS)), &mut Wake::default());
        if let Ok(Report::Finished(sent, _)) = handle.reports.pop() {
            return (sent, largest_batch.get());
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
