//! Whole trials on the simulated link.

use wirepace_core::judge::{Measured, ThresholdOutcome};
use wirepace_core::plan::circuit::Percentile;
use wirepace_core::results::result::ClockBasis;
use wirepace_core::results::verdict::Verdict;
use wirepace_core::time::{MILLISECOND, SECOND};
use wirepace_core::trial::{Direction, FlowSettings, FlowSpec, Limit, Pattern, Thresholds};
use wirepace_core::units::Rate;

use crate::link::{CLEAN, Link, assert_near, path};

fn jumbo(rate: Rate, limit: Limit) -> FlowSpec {
    FlowSpec::new(Direction::Forward, 8972, path().paced(rate, 8972).unwrap(), limit, FlowSettings::default())
}

fn ten_gig() -> FlowSpec {
    jumbo(Rate::WireBps(1e10), Limit::TimeNs(SECOND))
}

#[test]
fn a_clean_link_reads_as_it_is() {
    let trial =
        Link { delay_ns: 250 * MILLISECOND, extra_delay_ns: |s| Some(100 * (s % 2) as i64), ..CLEAN }.run(&ten_gig());
    let flow = &trial.flows[0];
    assert_eq!((trial.verdict, flow.sender.packets, flow.receiver.packets), (Verdict::Valid, 138_305, 138_305));
    assert_eq!(flow.sender.requested_wire_bps, Some(1e10));
    assert_near(flow.receiver.wire_bps, 1e10, 1e-6);
    assert_near(flow.receiver.payload_bps, 9.927e9, 1e-4);
    let (delay, pdv) = (flow.delay_ns.unwrap().stats, flow.pdv_ns.unwrap());
    assert_eq!((delay.min, delay.p99, pdv.p99), (250_000_000, 250_000_100, 100));
    assert_near(flow.jitter_rfc3550_ns, 100.0, 1e-9);
}

#[test]
fn a_bottleneck_is_the_paths_loss_at_the_paths_rate() {
    let trial = Link { bottleneck: Some((4e9, 1e5)), ..CLEAN }.run(&ten_gig());
    let flow = &trial.flows[0];
    assert_eq!((trial.verdict, flow.lost.path), (Verdict::Valid, flow.lost.total));
    assert_near(flow.receiver.wire_bps, 4e9, 1e-3);
    assert_near(flow.loss_ratio, 0.6, 1e-3);
}

#[test]
fn an_outage_at_the_end_lowers_the_rate() {
    let trial = Link { extra_delay_ns: |s| (s < 138_305 / 2).then_some(0), ..CLEAN }.run(&ten_gig());
    assert_near(trial.flows[0].receiver.wire_bps, 5e9, 1e-3);
}

#[test]
fn when_all_is_lost_nothing_else_is_measured() {
    let flow = Link { extra_delay_ns: |_| None, ..CLEAN }.run(&ten_gig()).flows.remove(0);
    assert_eq!((flow.lost.path, flow.loss_periods), (138_305, Some(1)));
    assert_eq!((flow.receiver.wire_bps, flow.delay_ns, flow.jitter_rfc3550_ns), (None, None, None));
}

#[test]
fn a_slow_host_is_not_blamed_on_the_path() {
    let trial = Link { receive_cost_ns: 10_000, ..CLEAN }.run(&ten_gig());
    assert_eq!((trial.verdict, trial.flows[0].lost.path), (Verdict::ReceiverLimited, 0));

    let trial = Link { send_cost_ns: 10_000, ..CLEAN }.run(&ten_gig());
    assert_eq!((trial.verdict, trial.flows[0].lost.total), (Verdict::SenderLimited, 0));
    assert_near(trial.flows[0].sender.wire_bps, 7.23e9, 1e-3);
    assert_eq!(
        Link { send_cost_ns: 10_000, ..CLEAN }.run(&jumbo(Rate::Max, Limit::Count(1000))).verdict,
        Verdict::Valid
    );
    assert_eq!(
        Link { send_cost_ns: 10_000, receive_cost_ns: 20_000, ..CLEAN }.run(&ten_gig()).verdict,
        Verdict::ReceiverLimited
    );
}

#[test]
fn a_stall_is_a_warning_and_a_long_one_a_verdict_even_at_the_very_end() {
    let slow = jumbo(Rate::PacketsPerSecond(1000.0), Limit::TimeNs(10 * SECOND));
    // A burst after the stall would overflow this buffer.
    let link = Link { bottleneck: Some((1e8, 2e4)), ..CLEAN };
    let trial = Link { stall: Some((SECOND, 50 * MILLISECOND)), ..link }.run(&slow);
    assert_eq!((trial.verdict, trial.flows[0].sender.packets, trial.flows[0].lost.total), (Verdict::Valid, 9950, 0));
    assert!(trial.warnings[0].contains("50.00 ms"), "{:?}", trial.warnings);

    let trial = Link { stall: Some((8 * SECOND, 2 * SECOND)), ..link }.run(&slow);
    assert_eq!(trial.verdict, Verdict::SenderLimited);
    assert_near(trial.flows[0].sender.wire_bps, 0.8 * 72.304e6, 1e-3);
}

#[test]
fn flat_out_a_stall_is_a_warning_and_lowers_the_rate_even_at_the_very_end() {
    let link = Link { send_cost_ns: 72_304, stall: Some((SECOND / 2, SECOND / 2)), ..CLEAN };
    let trial = link.run(&jumbo(Rate::Max, Limit::TimeNs(SECOND)));
    assert_eq!((trial.verdict, trial.flows[0].sender.lateness.unwrap().stalls), (Verdict::Valid, 1));
    assert!(trial.warnings[0].contains("by 500."), "{:?}", trial.warnings);
    assert_near(trial.flows[0].sender.wire_bps, 5e8, 1e-3);
}

#[test]
fn bursts_that_are_slow_are_the_senders_limit_though_the_pauses_make_it_up() {
    let pattern = Pattern::Burst { gap_ns: 10_000.0, packets: 100, period_ns: 1e8 };
    let spec = FlowSpec { pattern, ..ten_gig() };
    let trial = CLEAN.run(&spec);
    assert_eq!((trial.verdict, trial.warnings.len()), (Verdict::Valid, 0));
    let trial = Link { send_cost_ns: 40_000, ..CLEAN }.run(&spec);
    assert_eq!(trial.verdict, Verdict::SenderLimited);
    assert!(trial.reason.contains("only 25") && trial.reason.contains("bursts"), "{}", trial.reason);
    let trial = Link { stall: Some((100_500_000, 2 * MILLISECOND)), ..CLEAN }.run(&spec);
    assert_eq!(trial.verdict, Verdict::Valid);
    assert!(trial.warnings[0].contains("1 of 10 bursts"), "{:?}", trial.warnings);
}

#[test]
fn frames_that_the_driver_held_back_are_a_warning() {
    let warnings = |held_ns| {
        let mut outcome = CLEAN.outcome(&jumbo(Rate::PacketsPerSecond(1000.0), Limit::Count(10)));
        outcome.flows[0].sent.held_ns = held_ns;
        outcome.result().warnings.join("")
    };
    assert_eq!(warnings(MILLISECOND), "");
    assert!(warnings(900 * MILLISECOND).contains("waiting for 900.0 ms"));
}

#[test]
fn thresholds_are_inclusive_and_met_only_by_valid_trials() {
    let spec = jumbo(Rate::PacketsPerSecond(1e5), Limit::Count(1000));
    let trial = Link { extra_delay_ns: |s| (s >= 7).then_some(0), ..CLEAN }.run(&spec);
    let unmet = |loss: &str, delay_ns, trial| {
        Thresholds { max_loss: wirepace_core::units::parse_share(loss).ok(), max_delay_ns: Some(delay_ns) }
            .assess(trial)
            .map(|found| found.unmet)
            .unwrap_or_default()
            .len()
    };
    assert_eq!(
        [unmet("0.7%", MILLISECOND, &trial), unmet("0.69%", MILLISECOND, &trial), unmet("0%", 999_999, &trial)],
        [0, 1, 2]
    );
    let limited = Link { send_cost_ns: 20_000, ..CLEAN }.run(&spec);
    assert_eq!(unmet("100%", SECOND, &limited), 1);
    let mut unrelated = CLEAN.outcome(&spec);
    unrelated.flows[0].drained.as_mut().unwrap().basis = ClockBasis::UNKNOWN;
    assert_eq!(unmet("100%", SECOND, &unrelated.result()), 1, "a delay with no bound");
}

#[test]
fn a_wait_within_large_batches_is_warned_of_and_fails_no_path() {
    // Each batch of 10 leaves over 45 µs, so the median is 20 µs over the path's 1 ms.
    let batched = Link { extra_delay_ns: |sequence| Some(sequence as i64 % 10 * 5000), ..CLEAN };
    let judged = |large_batch_packets, limit_ns| {
        let mut outcome = batched.outcome(&jumbo(Rate::PacketsPerSecond(1e4), Limit::Count(2000)));
        outcome.flows[0].sent.large_batch_packets = large_batch_packets;
        outcome.flows[0].sent.longest_send_ns = 50_000;
        let trial = outcome.result();
        let check = Measured::of(&trial, &trial.flows[0]).delay(Percentile::Median, limit_ns);
        (check.outcome, trial.notices.iter().any(|notice| notice.code == "large-batches"))
    };
    assert_eq!(judged(2, 1_010_000), (ThresholdOutcome::Fail, false));
    assert_eq!(judged(2000, 1_010_000), (ThresholdOutcome::Inconclusive, true));
    assert_eq!(judged(2000, 990_000), (ThresholdOutcome::Fail, true));
}
