//! `diagnose` on modelled paths, with faults that the test plants.

mod model;

use fastrand::Rng;
use wirepace_core::Failure;
use wirepace_core::experiment::diagnose::{CauseCode, Diagnose, Limits, Location, Summary};
use wirepace_core::experiment::{Experiment, Step};
use wirepace_core::findings::Error;
use wirepace_core::time::{MILLISECOND, SECOND};
use wirepace_core::trial::Direction;

use self::model::{CEILING_BPS, Fault, Model, Planted};

const LIMITS: Limits = Limits { wire_bps: Some(CEILING_BPS), duration_ns: None };

fn log_uniform(rng: &mut Rng, low: f64, high: f64) -> f64 {
    low * (high / low).powf(rng.f64())
}

fn clean_path(rng: &mut Rng) -> Model {
    let round_trip_ns = log_uniform(rng, 1e6, 200e6) as i64;
    Model { round_trip_ns, payload_bytes: if rng.bool() { 1472 } else { 8972 }, faults: Vec::new(), seed: rng.u64(..) }
}

fn draw_fault(rng: &mut Rng, kind: usize, round_trip_ns: f64) -> Fault {
    let bps = log_uniform(rng, 0.08, 0.5) * CEILING_BPS;
    match kind {
        0 => Fault::BlackHole,
        1 => Fault::Loss(log_uniform(rng, 0.003, 0.04)),
        2 => Fault::BadMember(log_uniform(rng, 0.02, 0.08)),
        3 => Fault::Reordering,
        4 => Fault::Policer { bps, bucket_ns: log_uniform(rng, 5e6, 500e6) },
        5 => Fault::Queue { bps, buffer_ns: round_trip_ns * log_uniform(rng, 0.02, 0.1) },
        6 => Fault::Queue { bps, buffer_ns: (round_trip_ns * log_uniform(rng, 0.8, 1.5)).max(15e6) },
        7 => Fault::Queue { bps, buffer_ns: (3.0 * round_trip_ns).max(150e6) },
        8 => Fault::SmallBuffer { is_senders: rng.bool(), bytes: (bps / 4e9 * round_trip_ns).max(65_536.0) },
        9 => Fault::Shaper(bps),
        10 => Fault::Firewall(log_uniform(rng, 0.005, 0.04)),
        11 => Fault::Quota { is_senders: rng.bool(), bps },
        12 => Fault::BusyCore { is_senders: rng.bool(), bps },
        _ => Fault::Slot { is_senders: rng.bool(), bps },
    }
}

const KINDS: usize = 14;

/// Adds a fault of this kind, if by itself it slows the modelled TCP and can stand beside those already there.
fn plant(model: &mut Model, kind: usize, rng: &mut Rng) -> bool {
    let direction = if rng.bool() { Direction::Forward } else { Direction::Reverse };
    let planted = Planted { fault: draw_fault(rng, kind, model.round_trip_ns as f64), direction };
    let is_planted = model.can_hold(planted) && model.rate_with_only(planted) < 0.6 * CEILING_BPS;
    model.faults.extend(is_planted.then_some(planted));
    is_planted
}

fn faulty_path(number: usize) -> Model {
    let mut rng = Rng::with_seed(number as u64);
    loop {
        let mut model = clean_path(&mut rng);
        let is_pair = number / KINDS % 2 == 1;
        let second = rng.usize(..KINDS);
        if plant(&mut model, number % KINDS, &mut rng) && (!is_pair || plant(&mut model, second, &mut rng)) {
            return model;
        }
    }
}

fn diagnose(model: &Model) -> Summary {
    let mut diagnose = Diagnose::new(model.ways(), LIMITS, None).unwrap();
    let elapsed_ns = model.conduct(&mut diagnose);
    assert!(elapsed_ns < 110 * SECOND, "{model:?} took {elapsed_ns} ns");
    let summary = diagnose.summary();
    let offered = summary.trials.iter().map(|trial| trial.offered_wire_bps.unwrap());
    assert!(summary.is_finished && offered.fold(0.0, f64::max) <= CEILING_BPS * 1.000_001, "{summary:#?}");
    summary
}

/// Of two faults, the first is the one that alone slows TCP more. Within a factor of 1.5, either is.
fn is_first_right(model: &Model, summary: &Summary) -> bool {
    let least_bps = model.faults.iter().map(|planted| model.rate_with_only(*planted)).fold(f64::INFINITY, f64::min);
    let mut costliest = model.faults.iter().filter(|planted| model.rate_with_only(**planted) <= 1.5 * least_bps);
    summary.causes.first().is_some_and(|first| costliest.any(|planted| model.is_named_by(*planted, first)))
}

#[test]
fn the_first_cause_is_right_95_times_in_100_and_no_cause_is_invented() {
    let paths = std::env::var("WIREPACE_PATHS").map_or(8 * KINDS, |paths| paths.parse().unwrap());
    let (mut wrong, mut invented) = (Vec::new(), Vec::new());
    for model in (0..paths).map(faulty_path) {
        let summary = diagnose(&model);
        for cause in &summary.causes {
            // Whatever its buffer, a transfer can fill a link.
            let is_its_link = |planted: &Planted| {
                let is_queue = matches!(planted.fault, Fault::Queue { .. });
                is_queue && cause.code == CauseCode::LinkFull && cause.directions.contains(&planted.direction)
            };
            if !model.faults.iter().any(|planted| model.is_named_by(*planted, cause) || is_its_link(planted)) {
                invented.push(format!("{model:?} has no {cause:?}"));
            }
        }
        if !is_first_right(&model, &summary) {
            let found: Vec<_> = summary.causes.iter().map(|cause| (cause.code, cause.allows_wire_bps)).collect();
            let alone: Vec<_> = model.faults.iter().map(|planted| model.rate_with_only(*planted)).collect();
            wrong.push(format!("{model:?}, which alone allow {alone:.0?}, gave {found:.0?}"));
        }
    }
    eprintln!("{} of {paths} first causes are right\n{}", paths - wrong.len(), wrong.join("\n"));
    assert!(100 * wrong.len() <= 5 * paths && invented.is_empty(), "{invented:#?}");
}

#[test]
fn a_clean_path_has_no_cause() {
    let mut rng = Rng::with_seed(1);
    for model in (0..20).map(|_| clean_path(&mut rng)) {
        let summary = diagnose(&model);
        assert!(summary.causes.is_empty() && summary.unexplained().count() == 0, "{model:?}: {summary:#?}");
    }
}

fn long_path(fault: Fault, direction: Direction) -> Model {
    Model { round_trip_ns: 50 * MILLISECOND, payload_bytes: 1472, faults: vec![Planted { fault, direction }], seed: 1 }
}

#[test]
fn a_deep_buffer_is_bloat_and_comes_after_the_full_link() {
    let summary = diagnose(&long_path(Fault::Queue { bps: 20e6, buffer_ns: 300e6 }, Direction::Reverse));
    let codes: Vec<_> = summary.causes.iter().map(|cause| cause.code).collect();
    assert_eq!(codes, [CauseCode::LinkFull, CauseCode::Bufferbloat]);
    crate::link::assert_near(summary.ways[1].bottleneck_wire_bps, 20e6, 0.02);
}

#[test]
fn a_bad_member_behind_a_hosts_firewall_is_not_taken_for_random_loss() {
    let mut model = long_path(Fault::BadMember(0.06), Direction::Forward);
    model.faults.push(Planted { fault: Fault::Firewall(0.02), direction: Direction::Forward });
    let codes: Vec<_> = diagnose(&model).causes.iter().map(|cause| cause.code).collect();
    assert!(codes.contains(&CauseCode::HostFirewall) && !codes.contains(&CauseCode::RandomLoss), "{codes:?}");
}

#[test]
fn a_small_buffer_gets_the_value_to_set() {
    let summary = diagnose(&long_path(Fault::SmallBuffer { is_senders: false, bytes: 131_072.0 }, Direction::Forward));
    // 100 Mbit/s for 50 ms is 625 kB. Recovery and the kernel's overhead each double that.
    assert_eq!(summary.causes[0].fix, "sudo sysctl -w net.ipv4.tcp_rmem='4096 131072 4194304'");
    assert_eq!(summary.causes[0].location, Location::Far);
}

#[test]
fn a_slow_transfer_with_no_evidence_gets_no_cause_and_a_list_of_what_is_ruled_out() {
    let summary = diagnose(&long_path(Fault::Hidden(10e6), Direction::Forward));
    assert!(summary.causes.is_empty(), "{summary:#?}");
    let ruled_out = &summary.unexplained().next().unwrap().ruled_out;
    assert!([CauseCode::Policer, CauseCode::RandomLoss].iter().all(|code| ruled_out.contains(code)), "{ruled_out:?}");
}

#[test]
fn it_keeps_to_the_limits_that_a_server_names() {
    let model = long_path(Fault::Hidden(10e6), Direction::Forward);
    let mut diagnose = Diagnose::new(model.ways(), Limits::default(), None).unwrap();
    for refusal in [Error::OverMaxTime { asked_ns: 5 * SECOND, max_ns: SECOND }, Error::UnpacedRefused { max_bps: 5e7 }]
    {
        assert!(diagnose.next().is_some() && diagnose.do_without(&Failure::of(refusal)));
    }
    let Some(Step::Tcp(spec)) = diagnose.next() else { panic!("no transfer") };
    assert!(spec.duration_ns == SECOND && spec.wire_bps.unwrap() <= 5e7, "{spec:?}");
    assert!(!diagnose.do_without(&Failure::of(Error::UnpacedRefused { max_bps: 5e7 })));
}
