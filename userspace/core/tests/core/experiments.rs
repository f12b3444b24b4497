//! Each experiment on the simulated link, whose rate, buffer and delay the test set.

use wirepace_core::Failure;
use wirepace_core::experiment::burst::{Burst, Limiter};
use wirepace_core::experiment::compare::Compare;
use wirepace_core::experiment::latency::{Latency, Varied};
use wirepace_core::experiment::profile::Profile;
use wirepace_core::experiment::search::{Found, Plan, Search};
use wirepace_core::experiment::sweep::Sweep;
use wirepace_core::experiment::{Common, Experiment, LimitedBy, Step};
use wirepace_core::results::record::Interval;
use wirepace_core::results::result::{EndSetup, TrialResult};
use wirepace_core::time::{MILLISECOND, SECOND};
use wirepace_core::trial::{Capture, Direction, Engine, FlowSettings, FlowSpec, Limit, Mode};
use wirepace_core::units::Rate;

use crate::link::{CLEAN, Link, Session, assert_near, path};

const JUMBO_BITS: f64 = 9038.0 * 8.0;

fn common() -> Common {
    Common { direction: Direction::Forward, settings: FlowSettings::default(), path: path() }
}

/// `link` gives the link for each trial by its number, or `None` if it can't be set up. Returns the trials too.
fn conduct<E: Experiment>(
    mut experiment: E,
    link: impl Fn(usize, &FlowSpec) -> Option<Link>,
) -> (E::Summary, Vec<FlowSpec>) {
    let (mut trials, mut session) = (Vec::new(), Session::new(0));
    while let Some(step) = experiment.next() {
        assert!(trials.len() < 300 && experiment.time_left_ns() > 0, "{trials:?}");
        if let Step::Rest { ns } = step {
            session.rest(ns);
        }
        let Step::Udp(flow) = step else { continue };
        match link(trials.len(), &flow) {
            Some(link) => session.run(&link, &flow, &mut experiment),
            None => assert!(experiment.do_without(&Failure::new("no such mode"))),
        }
        trials.push(flow);
    }
    assert_eq!(experiment.time_left_ns(), 0);
    (experiment.summary(), trials)
}

fn shaped(bps: f64, buffer_bytes: f64) -> Link {
    Link { bottleneck: Some((bps, buffer_bytes)), ..CLEAN }
}

fn random_loss(sequence: u64) -> Option<i64> {
    (fastrand::Rng::with_seed(sequence).f64() > 0.02).then_some(0)
}

#[test]
fn a_sweep_follows_the_spacing_up_to_a_plateau() {
    let rates = [Rate::SpacingNs(100e3), Rate::SpacingNs(50e3), Rate::SpacingNs(20e3)];
    let sweep = Sweep::new(common(), &[1472, 8972], &rates, Limit::Count(5000)).unwrap();
    let (summary, _) = conduct(sweep, |_, _| Some(shaped(1e9, 2e4)));
    for (point, wanted) in summary.points.iter().zip([123.04e6, 246.08e6, 615.2e6, 723.04e6, 1e9, 1e9]) {
        assert_near(point.received_wire_bps, wanted, 2e-3);
    }
    assert_eq!(summary.points.len(), 6);
    assert!(Sweep::new(common(), &[1472, 8973], &rates, Limit::Count(1)).is_err());
}

#[test]
fn the_latency_slope_is_the_links_time_per_byte_whatever_queues() {
    let sizes: Vec<_> = (1..=8).map(|step| step * 1000).collect();
    let latency = |varied| Latency::new(common(), &path(), &sizes, varied, Limit::Count(50), vec![1e9]).unwrap();
    // Most packets queue, a few are lost, and one size is never left alone.
    let link = |trial, _: &FlowSpec| {
        let extra_delay_ns = |s: u64| (s % 10 != 3).then_some((s % 7) as i64 * 300_000);
        Some(Link {
            extra_delay_ns,
            delay_ns: if trial == 7 { 2 * MILLISECOND } else { MILLISECOND },
            ..shaped(1e9, 1e6)
        })
    };
    let (summary, _) = conduct(latency(Varied::Both), link);
    let [low, high] = summary.slope_interval_ns_per_byte.unwrap();
    assert_near(low.midpoint(high), 16.0, 1e-9);
    assert_eq!((summary.slope_ns_per_byte, summary.hops_slope_ns_per_byte), (None, Some(16.0)));
    assert_eq!((summary.intercept_ns, summary.points[0].lost), (Some(2e6 + 16.0 * 66.0), 5));
    assert!(
        summary.slope_error_ns_per_byte.unwrap() > 16.0 && summary.equivalent_bps.is_none(),
        "the odd size widens the interval"
    );

    let (summary, _) = conduct(latency(Varied::Reply { request_bytes: 64 }), |_, _| Some(shaped(1e9, 1e6)));
    assert_eq!((summary.slope_ns_per_byte, summary.equivalent_bps), (Some(8.0), Some(1e9)));
}

fn search(top: Rate, loss_ratio: Option<f64>, link: impl Fn(usize) -> Link) -> (Found, Vec<FlowSpec>) {
    let plan = Plan { sizes: vec![8972], top, loss_ratio, limit: Limit::TimeNs(2 * SECOND), rest_ns: 0 };
    let (mut summary, trials) = conduct(Search::new(common(), plan).unwrap(), |trial, _| Some(link(trial)));
    (summary.results.remove(0), trials)
}

#[test]
fn the_search_finds_a_bottleneck_to_within_one_percent() {
    for (bps, buffer) in [(37e6, 2e4), (200e6, 3e5), (940e6, 1e7), (1990e6, 2e4)] {
        let (found, trials) = search(Rate::WireBps(2e9), Some(0.05), |_| shaped(bps, buffer));
        // Over a confirming trial the buffer takes more, which is no part of the rate.
        let limit = bps;
        assert_eq!(found.limited_by, LimitedBy::Path);
        assert!((limit / 1.0101..=limit * 1.01).contains(&found.lossless_wire_bps.unwrap()), "{found:?}");
        assert_near(found.with_loss.unwrap().wire_bps, (limit / 0.95).min(2e9), 0.015);
        assert_near(found.loss_ratio_below, 3.0 / found.lossless_packets.unwrap() as f64, 0.01);
        assert_near(found.lossless_packets.unwrap() as f64, 2.0 * found.lossless_wire_bps.unwrap() / JUMBO_BITS, 0.01);
        assert!(trials.len() <= 40, "{} trials for {bps}", trials.len());
    }
}

#[test]
fn the_search_never_blames_the_path_for_the_tester() {
    let limit = |top, link| search(top, None, |_| link).0;
    let one_gig_ns = JUMBO_BITS as i64;
    for (found, cause) in [
        (limit(Rate::WireBps(1e9), CLEAN), LimitedBy::Request),
        (limit(Rate::WireBps(4e9), Link { send_cost_ns: one_gig_ns, ..CLEAN }), LimitedBy::Sender),
        (limit(Rate::Max, Link { send_cost_ns: one_gig_ns, ..CLEAN }), LimitedBy::Sender),
        (limit(Rate::WireBps(4e9), Link { receive_cost_ns: one_gig_ns, ..CLEAN }), LimitedBy::Receiver),
        (limit(Rate::WireBps(4e9), Link { receive_cost_ns: one_gig_ns, ..shaped(3e9, 1e5) }), LimitedBy::Receiver),
    ] {
        assert_eq!(found.limited_by, cause);
        assert_near(found.lossless_wire_bps, 1e9, 0.011);
    }
    // Four trials in five meet a stall.
    let (found, _) = search(Rate::WireBps(1e9), None, |trial| Link {
        stall: (trial % 5 != 0).then_some((0, 100 * MILLISECOND)),
        ..shaped(5e8, 5e4)
    });
    assert_eq!(found.limited_by, LimitedBy::Path);
    assert_near(found.lossless_wire_bps, 5e8, 0.011);
}

#[test]
fn no_trial_passes_that_only_filled_a_queue() {
    // The queue holds 40 s of the path's rate, and the wait is long enough that nothing is ever lost.
    for top_bps in [102e6, 110e6, 200e6] {
        let settings = FlowSettings { wait_ns: Some(60 * SECOND), ..FlowSettings::default() };
        let top = Rate::WireBps(top_bps);
        let plan = Plan { sizes: vec![8972], top, loss_ratio: None, limit: Limit::TimeNs(2 * SECOND), rest_ns: 0 };
        let search = Search::new(Common { settings, ..common() }, plan).unwrap();
        let found = &conduct(search, |_, _| Some(shaped(100e6, 5e8))).0.results[0];
        assert_eq!(found.limited_by, LimitedBy::Path);
        assert_near(found.lossless_wire_bps, 100e6, 0.01);
    }
}

#[test]
fn a_device_that_forwards_less_under_overload_keeps_its_lossless_rate() {
    let plan =
        Plan { sizes: vec![8972], top: Rate::WireBps(1e9), loss_ratio: None, limit: Limit::TimeNs(SECOND), rest_ns: 0 };
    let (summary, _) = conduct(Search::new(common(), plan).unwrap(), |_, flow| {
        let is_overloaded = JUMBO_BITS * 1e9 / flow.pattern.mean_gap_ns()? > 500e6;
        Some(shaped(if is_overloaded { 300e6 } else { 500e6 }, 2e4))
    });
    assert_near(summary.results[0].lossless_wire_bps, 500e6, 0.011);
}

#[test]
fn a_path_that_always_loses_has_no_lossless_rate() {
    let (found, _) =
        search(Rate::WireBps(1e9), Some(0.1), |_| Link { extra_delay_ns: |s| (s != 0).then_some(0), ..CLEAN });
    assert_eq!((found.lossless_wire_bps, found.limited_by), (None, LimitedBy::Path));
    assert_near(found.with_loss.unwrap().wire_bps, 1e9, 1e-3);
}

fn burst(link: Link) -> wirepace_core::experiment::burst::Summary {
    conduct(Burst::new(common(), 8972, Rate::WireBps(2e9), Limit::TimeNs(SECOND)).unwrap(), |_, _| Some(link)).0
}

#[test]
fn bursts_find_the_buffer_allowing_for_what_drains() {
    // At 1.5G, three quarters of a burst drain while it is sent.
    for (bps, buffer) in [(200e6, 1e6), (1.5e9, 1e6), (1e9, 2e5), (50e6, 8e6)] {
        for send_cost_ns in [10, 40_000] {
            let summary = burst(Link { send_cost_ns, ..shaped(bps, buffer) });
            assert_near(summary.bottleneck_wire_bps, bps, 0.005);
            assert!((summary.buffer_bytes.unwrap() as f64 - buffer).abs() < 0.01 * buffer + 9018.0, "{summary:?}");
            assert!(
                (summary.buffer_ns.unwrap() - buffer * 8e9 / bps).abs() < (0.01 * buffer + 9018.0) * 8e9 / bps,
                "{summary:?}"
            );
        }
    }
}

#[test]
fn a_shapers_bucket_is_no_part_of_its_delay() {
    let summary = burst(Link { bucket_bytes: 4e6, ..shaped(200e6, 1e6) });
    assert_eq!(summary.limiter, Some(Limiter::Queue));
    assert_near(summary.buffer_bytes.map(|bytes| bytes as f64), 5e6, 0.02);
    assert_near(summary.bucket_bytes.map(|bytes| bytes as f64), 4e6, 0.02);
    assert_near(summary.buffer_ns, 40e6, 0.02);
}

#[test]
fn bursts_claim_no_buffer_that_they_did_not_fill() {
    for (link, cause) in [
        (CLEAN, LimitedBy::Request),
        (Link { send_cost_ns: 100_000, ..shaped(1e9, 1e5) }, LimitedBy::Sender),
        (Link { receive_cost_ns: 200_000, ..shaped(1e9, 1e7) }, LimitedBy::Receiver),
        (Link { extra_delay_ns: random_loss, ..CLEAN }, LimitedBy::RandomLoss),
    ] {
        let summary = burst(link);
        assert_eq!(
            (summary.limited_by, summary.buffer_bytes, summary.bottleneck_wire_bps),
            (Some(cause), None, None),
            "{summary:?}"
        );
    }
}

#[test]
fn a_comparison_is_interleaved_and_says_where_the_kernel_wins() {
    let compare = Compare::new(common(), vec![1472], Rate::Max, Limit::Count(500), 6).unwrap();
    let mode = |flow: &FlowSpec| flow.settings.receiver.ladder(false)[0];
    let (summary, trials) = conduct(compare, |trial, flow| {
        let (send_cost_ns, delay_ns) = match mode(flow) {
            Mode::ZeroCopy => return None,
            Mode::Offload => (500, 9000),
            Mode::Native => (1000, 3000),
            _ => (4000, 6000),
        };
        Some(Link { send_cost_ns: send_cost_ns + trial as i64 % 3, delay_ns, ..CLEAN })
    });
    let outcome = |measure| summary.outcomes.iter().find(|outcome| outcome.measure == measure).unwrap();
    assert_eq!(
        (outcome("rate").winner, outcome("rate").kernel_mode, outcome("delay").winner),
        (Some(Engine::Kernel), Mode::Offload, Some(Engine::Xdp))
    );
    assert_near(outcome("rate").xdp_over_kernel, 0.5, 0.01);
    assert_eq!((summary.contenders.len(), summary.unavailable[0].mode, trials.len()), (7, Mode::ZeroCopy, 7 * 12 + 1));
    assert!(
        summary.contenders.iter().all(|contender| contender.paced_wire_bps == summary.contenders[0].paced_wire_bps)
    );
    let contender = |flow: &FlowSpec| (mode(flow), flow.settings.capture);
    assert!(trials.chunk_by(|a, b| contender(a) == contender(b)).all(|run| run.len() <= 2));
    for capture in [Capture::Full, Capture::Head] {
        assert_eq!(trials.iter().filter(|flow| contender(flow) == (Mode::Native, Some(capture))).count(), 12);
    }
    assert!(trials.iter().all(|flow| flow.settings.spread == Some(1)), "every contender has the same cores");
}

#[test]
fn no_engine_wins_while_any_of_the_others_intervals_reaches_its_own() {
    let compare = Compare::new(common(), vec![1472], Rate::Max, Limit::Count(500), 6).unwrap();
    let plain_trials = std::cell::Cell::new(0);
    let (summary, _) = conduct(compare, |_, flow| {
        let mode = flow.settings.receiver.ladder(false)[0];
        plain_trials.set(plain_trials.get() + u32::from(mode == Mode::Plain));
        // Plain sockets have the worst median, but their first round beats every other.
        let send_cost_ns = match mode {
            Mode::Plain if plain_trials.get() == 1 => 500,
            Mode::Plain => 4000,
            Mode::Batched | Mode::Offload => 2000,
            _ => 1000,
        };
        Some(Link { send_cost_ns, ..CLEAN })
    });
    assert_eq!((summary.outcomes[0].measure.as_str(), summary.outcomes[0].winner), ("rate", None));
}

#[test]
fn batches_that_were_never_cut_into_frames_win_nothing() {
    let mut compare = Compare::new(common(), vec![1472], Rate::Max, Limit::Count(500), 6).unwrap();
    while let Some(Step::Udp(flow)) = compare.next() {
        let mode = flow.settings.receiver.ladder(false)[0];
        let send_cost_ns = match mode {
            Mode::Offload => 100,
            Mode::Native => 1000,
            _ => 4000,
        };
        let mut outcome = Link { send_cost_ns, ..CLEAN }.outcome(&flow);
        outcome.flows[0].sender = Some(EndSetup { cuts_batches: Some(false), ..EndSetup::new(mode, "v".into(), None) });
        compare.absorb(&outcome.result());
    }
    let summary = compare.summary();
    assert_eq!((summary.outcomes[0].measure.as_str(), summary.outcomes[0].winner), ("rate", Some(Engine::Xdp)));
    assert_near(summary.outcomes[0].xdp_over_kernel, 4.0, 0.01);
    let uncut: Vec<_> = summary.contenders.iter().filter(|one| one.uncut_batches).map(|one| one.mode).collect();
    assert_eq!(uncut, [Mode::Offload]);
}

#[test]
fn a_comparison_blames_whatever_lost_most() {
    for (receive_cost_ns, cause) in [(10, LimitedBy::RandomLoss), (2000, LimitedBy::Receiver)] {
        let link = Link { send_cost_ns: 1000, receive_cost_ns, extra_delay_ns: random_loss, ..CLEAN };
        let compare = Compare::new(common(), vec![1472], Rate::Max, Limit::Count(5000), 1).unwrap();
        assert_eq!(conduct(compare, |_, _| Some(link)).0.contenders[0].limited_by, Some(cause));
    }
}

#[test]
fn an_outage_is_no_limit_of_rate() {
    let mut profile = Profile::new([common(), common()], &[8972], Rate::WireBps(1e9), Limit::TimeNs(SECOND)).unwrap();
    let Some(Step::Udp(flow)) = profile.next() else { panic!("no trial") };
    profile.absorb(&Link { outage: Some((SECOND / 2, SECOND / 10)), ..CLEAN }.run(&flow));
    let found = profile.summary().diagnosis.unwrap();
    assert!(found.no_limit_reached && found.evidence.concat().contains("one outage"), "{found:?}");
}

#[test]
fn a_profile_that_is_cut_short_is_less_sure() {
    let mut profile = Profile::new([common(), common()], &[8972], Rate::WireBps(1e9), Limit::Count(3000)).unwrap();
    let mut confidences = Vec::new();
    while let Some(Step::Udp(flow) | Step::Traced(flow)) = profile.next() {
        profile.absorb(&shaped(5e8, 2e4).run(&flow));
        confidences.push(profile.summary().diagnosis.unwrap().confidence.name());
    }
    assert_eq!(confidences, ["medium", "medium", "medium", "high"]);
}

#[test]
fn no_cost_is_a_negative_time() {
    let mut profile =
        Profile::new([common(), common()], &[8972, 4000, 1472], Rate::WireBps(1e9), Limit::Count(3000)).unwrap();
    while let Some(Step::Udp(flow) | Step::Traced(flow)) = profile.next() {
        // A shaper of 500 Mbit/s that counts only the payload.
        let payload = f64::from(flow.payload_bytes);
        profile.absorb(&shaped(5e8 * (payload + 66.0) / payload, 2e4).run(&flow));
    }
    let cost = profile.summary().costs[0];
    assert_eq!((cost.ns_per_packet, cost.ns_per_packet_interval), (None, None));
    assert_near(cost.ns_per_byte, 16.0, 0.01);
}

#[test]
fn random_loss_gives_a_path_no_cost() {
    let cost = |link: Link| {
        let mut profile =
            Profile::new([common(), common()], &[8972, 4000, 1472], Rate::WireBps(1e9), Limit::Count(3000)).unwrap();
        while let Some(Step::Udp(flow) | Step::Traced(flow)) = profile.next() {
            profile.absorb(&link.run(&flow));
        }
        profile.summary().costs.first().and_then(|cost| cost.ns_per_byte)
    };
    assert_near(cost(shaped(5e8, 2e4)), 16.0, 0.01);
    assert_eq!(cost(Link { extra_delay_ns: random_loss, ..CLEAN }), None);
}

/// Runs the experiment between hosts that can't prove any loss to be the path's.
fn conduct_unproven<E: Experiment>(experiment: E, link: Link) -> E::Summary {
    struct Unproven<E>(E);
    impl<E: Experiment> Experiment for Unproven<E> {
        type Summary = E::Summary;

        fn next(&mut self) -> Option<Step> {
            self.0.next()
        }
        fn absorb(&mut self, trial: &TrialResult) {
            let mut trial = trial.clone();
            let lost = &mut trial.flows[0].lost;
            lost.unattributed += std::mem::take(&mut lost.path);
            self.0.absorb(&trial);
        }
        fn interval_ns(&self, flow: &FlowSpec) -> i64 {
            self.0.interval_ns(flow)
        }
        fn interval(&mut self, interval: &Interval) {
            self.0.interval(interval);
        }
        fn time_left_ns(&self) -> i64 {
            self.0.time_left_ns()
        }
        fn summary(&self) -> E::Summary {
            self.0.summary()
        }
    }
    conduct(Unproven(experiment), |_, _| Some(link)).0
}

#[test]
fn unattributed_loss_is_blamed_on_no_one() {
    let (queue, top) = (shaped(200e6, 2e5), Rate::WireBps(1e9));
    let policer = Link { bucket_bytes: 2e7, ..shaped(200e6, 0.0) };
    // A queue that grows is the path's by itself.
    for (link, limit) in [(queue, LimitedBy::Path), (policer, LimitedBy::Unknown)] {
        let plan =
            Plan { sizes: vec![8972], top, loss_ratio: Some(0.05), limit: Limit::TimeNs(2 * SECOND), rest_ns: 0 };
        let found = conduct_unproven(Search::new(common(), plan).unwrap(), link).results.remove(0);
        assert_eq!((found.limited_by, found.with_loss.unwrap().limited_by), (limit, LimitedBy::Unknown));
        assert_near(found.lossless_wire_bps, 200e6, 0.015);
        assert_near(found.with_loss.unwrap().wire_bps, 200e6 / 0.95, 0.015);
    }

    let burst = conduct_unproven(Burst::new(common(), 8972, top, Limit::TimeNs(SECOND)).unwrap(), queue);
    assert_eq!((burst.limited_by, burst.buffer_bytes), (Some(LimitedBy::Unknown), None));
    assert_eq!(burst.reason_code.as_deref(), Some("loss-unattributed"));

    let compare = conduct_unproven(Compare::new(common(), vec![8972], top, Limit::Count(2000), 1).unwrap(), queue);
    assert!(compare.contenders.iter().all(|contender| contender.limited_by == Some(LimitedBy::Unknown)));
}
