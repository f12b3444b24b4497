//! The sending loop on an engine that takes nothing for a while, in virtual time. UDPmon's packets go by it too.

#![allow(clippy::unwrap_used)]

mod engine;

use std::cell::Cell;

use wirepace_core::findings::ErrorCode;
use wirepace_core::results::outcome::Sent;
use wirepace_core::time::{ClockMap, MILLISECOND, Mono, SECOND, Stamp};
use wirepace_core::trial::{Direction, FlowSettings, FlowSpec, Limit, Pattern};
use wirepace_datapath::Wake;
use wirepace_datapath::send::{Order, Report, Sender, Transmit, Trigger, sending_failure};

use crate::engine::Engine;

/// It takes nothing from the first second until this time.
fn blocked(until: Stamp) -> impl Transmit {
    Engine(move |_, packets, sent| if (Stamp(SECOND)..until).contains(&sent) { 0 } else { packets })
}

/// Sends 1000 packets a second. Returns the totals, the error, and the time taken in milliseconds.
fn send(limit: Limit, blocked_s: i64) -> (Sent, Option<ErrorCode>, i64) {
    let spec = FlowSpec::new(Direction::Forward, 1000, Pattern::Paced { gap_ns: 1e6 }, limit, FlowSettings::default());
    let (mut sender, mut handle) = Sender::new(spec, ClockMap::IDENTITY, Trigger::Schedule);
    assert!(handle.orders.push(Order::Start(Mono(0))).is_ok());
    let mut engine = blocked(Stamp((1 + blocked_s) * SECOND));
    for millisecond in 0..1_000_000 {
        sender.poll(&mut engine, || Mono(millisecond * MILLISECOND), &mut Wake::default());
        while let Ok(report) = handle.reports.pop() {
            if let Report::Finished(sent, error) = report {
                return (sent, error.and_then(|error| sending_failure(&error).error_code()), millisecond);
            }
        }
    }
    panic!("the sender never finished")
}

#[test]
fn a_flow_of_so_many_packets_waits_35_s_for_its_interface() {
    let (sent, error, _) = send(Limit::Count(3000), 34);
    assert_eq!((sent.packets, sent.dropped, sent.lateness.stalls, error), (3000, 0, 1, None));

    let (sent, error, took_ms) = send(Limit::Count(3000), 36);
    assert_eq!((sent.packets, error, took_ms), (1000, Some(ErrorCode::LinkDown), 36_000));
}

#[test]
fn a_timed_flow_ends_on_time_and_books_its_blockage_as_a_stall() {
    let (sent, error, took_ms) = send(Limit::TimeNs(3 * SECOND), 100);
    assert_eq!((sent.packets, sent.dropped, sent.lateness.stalls, error, took_ms / 100), (1000, 0, 1, None, 30));
}

#[test]
fn the_time_that_a_stamped_packet_waits_for_the_kernel_is_measured() {
    let spec = FlowSpec::new(
        Direction::Forward,
        1000,
        Pattern::Paced { gap_ns: 1e9 },
        Limit::Count(1),
        FlowSettings::default(),
    );
    let (mut sender, mut handle) = Sender::new(spec, ClockMap::IDENTITY, Trigger::Schedule);
    assert!(handle.orders.push(Order::Start(Mono(0))).is_ok());
    let now_ns = Cell::new(0);
    let slow_clock = || Mono(now_ns.replace(now_ns.get() + 3 * MILLISECOND));
    while !sender.is_finished() {
        sender.poll(&mut blocked(Stamp(0)), slow_clock, &mut Wake::default());
    }
    let last = std::iter::from_fn(|| handle.reports.pop().ok()).last();
    assert!(
        matches!(last, Some(Report::Finished(Sent { longest_send_ns, .. }, None)) if longest_send_ns == 3 * MILLISECOND)
    );
}
