//! Draws faults at random, runs each experiment through them, and holds what it concludes to what was drawn.
//!
//! `WIREPACE_SEEDS=FROM..TO` draws other cases.

use std::ops::Range;

use fastrand::Rng;
use wirepace_core::experiment::bottleneck::Bottleneck;
use wirepace_core::experiment::burst::{Burst, Limiter};
use wirepace_core::experiment::compare::Compare;
use wirepace_core::experiment::latency::{Latency, Varied};
use wirepace_core::experiment::profile::Profile;
use wirepace_core::experiment::search::{Plan, Search};
use wirepace_core::experiment::sweep::Sweep;
use wirepace_core::experiment::{Common, Experiment, LimitedBy, Step};
use wirepace_core::time::{MILLISECOND, SECOND};
use wirepace_core::trial::{Direction, FlowSettings, Limit, PathFacts};
use wirepace_core::units::Rate;

use crate::link::{CLEAN, Link, Session, path};

const TOP_BPS: f64 = 100e6;
const PAYLOAD: u32 = 1472;
const WIRE_BITS: f64 = 1538.0 * 8.0;
const TWO_MINUTES_NS: i64 = 120 * SECOND;

/// Returns a message unless the condition holds.
macro_rules! need {
    ($condition:expr, $found:expr) => {
        let holds: bool = $condition;
        if !holds {
            return Err(format!("not {}: {:?}", stringify!($condition), $found));
        }
    };
}

type Checked = Result<(), String>;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Limiting {
    Nothing,
    Queue { holds_ns: f64 },
    Policer { bucket_ns: f64 },
    Sender,
    Receiver,
}

#[derive(Clone, Copy, Debug)]
struct Truth {
    seed: u64,
    limiting: Limiting,
    /// The top rate, if nothing limits.
    bps: f64,
    background: f64,
    loses_before_bottleneck: bool,
    delay_ns: i64,
    jitter_ns: i64,
    /// The trial that meets an outage, when in it, and for how long.
    outage: Option<(usize, i64, i64)>,
}

fn between(rng: &mut Rng, range: Range<f64>) -> f64 {
    range.start * (range.end / range.start).powf(rng.f64())
}

fn is_near(got: Option<f64>, wanted: f64, tolerance: f64) -> bool {
    got.is_some_and(|got| (got / wanted - 1.0).abs() <= tolerance)
}

impl Truth {
    fn draw(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let limiting = match rng.u8(..8) {
            0 | 1 => Limiting::Nothing,
            2 | 3 => Limiting::Queue { holds_ns: between(rng, 5e6..1e9) },
            4 | 5 => Limiting::Policer { bucket_ns: between(rng, 2e7..1.5e9) },
            6 => Limiting::Sender,
            _ => Limiting::Receiver,
        };
        let outage = (rng.usize(..8), rng.i64(0..200) * MILLISECOND, between(rng, 2e7..1e8) as i64);
        Self {
            seed,
            limiting,
            bps: if limiting == Limiting::Nothing { TOP_BPS } else { between(rng, 0.1..0.8) * TOP_BPS },
            background: if rng.bool() { between(rng, 1e-3..0.03) } else { 0.0 },
            loses_before_bottleneck: rng.bool(),
            delay_ns: between(rng, 1e4..1e8) as i64,
            jitter_ns: if rng.bool() { between(rng, 1e3..1e5) as i64 } else { 0 },
            outage: (rng.u8(..3) == 0).then_some(outage),
        }
    }

    fn link(&self, trial: usize) -> Link {
        let bytes = |ns: f64| self.bps * ns / 8e9;
        let cost_ns = (WIRE_BITS * 1e9 / self.bps) as i64;
        let link = Link {
            delay_ns: self.delay_ns,
            jitter_ns: self.jitter_ns,
            random_loss: if self.loses_before_bottleneck { [self.background, 0.0] } else { [0.0, self.background] },
            outage: self.outage.filter(|outage| outage.0 == trial).map(|(_, at, ns)| (at, ns)),
            ..CLEAN
        };
        match self.limiting {
            Limiting::Nothing => link,
            Limiting::Queue { holds_ns } => Link { bottleneck: Some((self.bps, bytes(holds_ns))), ..link },
            Limiting::Policer { bucket_ns } => {
                Link { bottleneck: Some((self.bps, 0.0)), bucket_bytes: bytes(bucket_ns), ..link }
            }
            Limiting::Sender => Link { send_cost_ns: cost_ns, ..link },
            Limiting::Receiver => Link { receive_cost_ns: cost_ns, ..link },
        }
    }

    fn limit(&self) -> LimitedBy {
        match self.limiting {
            Limiting::Nothing => LimitedBy::Request,
            Limiting::Queue { .. } | Limiting::Policer { .. } => LimitedBy::Path,
            Limiting::Sender => LimitedBy::Sender,
            Limiting::Receiver => LimitedBy::Receiver,
        }
    }

    /// A ratio that is given must be near the truth, and none may be given for a path that has no such loss.
    fn allows_background(&self, found: Option<f64>) -> bool {
        found.is_none_or(|ratio| (self.background / 3.0..self.background * 3.0).contains(&ratio))
    }

    fn common(&self) -> Common {
        let path = PathFacts { round_trip_ns: 2 * self.delay_ns, ..path() };
        Common { direction: Direction::Forward, settings: FlowSettings::default(), path }
    }

    /// Returns the summary, and how long the experiment took.
    fn conduct<E: Experiment>(&self, mut experiment: E) -> (E::Summary, i64) {
        let (mut session, mut trials) = (Session::new(self.seed), 0);
        while let Some(step) = experiment.next() {
            assert!(trials < 300, "no end: {self:?}");
            match step {
                Step::Udp(flow) | Step::Traced(flow) => {
                    session.run(&self.link(trials), &flow, &mut experiment);
                    trials += 1;
                }
                Step::Rest { ns } => session.rest(ns),
                _ => unreachable!("only UDP is simulated"),
            }
        }
        (experiment.summary(), session.elapsed_ns)
    }
}

fn for_each_truth(usual: impl IntoIterator<Item = u64>, check: fn(&Truth) -> Checked) {
    let asked = std::env::var("WIREPACE_SEEDS").ok().map(|seeds| {
        let (from, to) = seeds.split_once("..").unwrap();
        (from.parse().unwrap()..to.parse().unwrap()).collect()
    });
    let truths = asked.unwrap_or_else(|| Vec::from_iter(usual)).into_iter().map(Truth::draw);
    let faults: Vec<_> = truths.filter_map(|truth| Some(format!("{truth:?}\n   {}", check(&truth).err()?))).collect();
    assert!(faults.is_empty(), "{} wrong:\n{}", faults.len(), faults.join("\n"));
}

#[test]
fn search_finds_the_capacity_and_the_background_apart() {
    // In the last two, an outage meets a trial at a rate that a host can't keep up.
    for_each_truth((0..60).chain([76, 203]), |truth| {
        let top = Rate::WireBps(TOP_BPS);
        let plan = Plan { sizes: vec![PAYLOAD], top, loss_ratio: None, limit: Limit::TimeNs(2 * SECOND), rest_ns: 0 };
        let (summary, time_ns) = truth.conduct(Search::new(truth.common(), plan).unwrap().holding_the_top());
        let found = &summary.results[0];
        // A receiver's ring of 100 packets lasts a trial a little longer.
        let tolerance = if truth.limiting == Limiting::Receiver { 0.08 } else { 0.025 } + truth.background;
        need!(is_near(found.capacity_wire_bps, truth.bps, tolerance), found);
        need!(found.capacity_limited_by == Some(truth.limit()), found);
        if truth.background > 0.0 {
            need!(found.limited_by == LimitedBy::RandomLoss && found.lossless_wire_bps.is_none(), found);
            let [low, high] = found.background_loss_interval.unwrap();
            need!((0.75 * low..1.25 * high).contains(&truth.background), found);
        } else {
            need!(found.limited_by == truth.limit() && found.lossless_wire_bps == found.capacity_wire_bps, found);
            need!(found.background_loss_ratio.is_none(), found);
        }
        need!(time_ns < TWO_MINUTES_NS, time_ns);
        Ok(())
    });
}

#[test]
fn burst_names_the_limiter_or_gives_no_figure() {
    for_each_truth(0..60, |truth| {
        let burst = Burst::new(truth.common(), PAYLOAD, Rate::WireBps(TOP_BPS), Limit::TimeNs(SECOND)).unwrap();
        let (found, time_ns) = truth.conduct(burst);
        need!(time_ns < TWO_MINUTES_NS, time_ns);
        need!(truth.allows_background(found.background_loss_ratio), found);
        let (limiter, holds_ns, bytes) = match truth.limiting {
            Limiting::Queue { holds_ns } => (Limiter::Queue, holds_ns, found.buffer_bytes),
            Limiting::Policer { bucket_ns } => (Limiter::Policer, bucket_ns, found.bucket_bytes),
            _ => {
                need!(found.bottleneck_wire_bps.is_none() && found.limiter.is_none(), found);
                need!(truth.background > 0.0 || found.limited_by == Some(truth.limit()), found);
                return Ok(());
            }
        };
        if found.bottleneck_wire_bps.is_none() {
            // The longest burst, of a second, must overflow it by a good margin.
            let overflow_ns = holds_ns * truth.bps / (TOP_BPS - truth.bps);
            need!(overflow_ns > 0.7e9 || truth.background > 0.0 && overflow_ns < 0.05e9, found);
            return Ok(());
        }
        let wanted_bytes = truth.bps * holds_ns / 8e9;
        let slack = 0.05 + 5.0 * truth.background + 3.0 * 1518.0 / wanted_bytes;
        need!(is_near(found.bottleneck_wire_bps, truth.bps, 0.02 + 2.0 * truth.background), found);
        need!(is_near(bytes.map(|bytes| bytes as f64), wanted_bytes, slack), found);
        need!(found.limiter == Some(limiter) || wanted_bytes < 6.0 * 1518.0, found);
        need!(
            if limiter == Limiter::Queue {
                is_near(found.buffer_ns, holds_ns, slack)
            } else {
                found.buffer_ns.is_none()
            },
            found
        );
        Ok(())
    });
}

#[test]
fn sweep_marks_only_true_background_loss_and_sustained_rates() {
    for_each_truth(0..60, |truth| {
        let rates = [1.0, 0.8, 0.6, 0.4, 0.2, 0.1].map(|share| Rate::WireBps(share * TOP_BPS));
        let (found, _) = truth.conduct(Sweep::new(truth.common(), &[PAYLOAD], &rates, Limit::TimeNs(SECOND)).unwrap());
        for point in &found.points {
            need!(truth.allows_background(point.background_loss_ratio), point);
            let is_true = |bps| is_near(Some(bps), truth.bps, 0.03 + truth.background);
            need!(point.sustained_wire_bps.is_none_or(is_true), point);
            let is_overloaded =
                point.sent_wire_bps > Some(truth.bps) && point.loss_ratio > Some(0.05 + truth.background);
            need!(
                !(is_overloaded
                    && truth.limit() == LimitedBy::Path
                    && truth.outage.is_none()
                    && point.background_loss_ratio.is_some()),
                point
            );
        }
        let is_plain = truth.limiting == Limiting::Nothing && truth.background > 0.003;
        need!(!is_plain || found.points.iter().any(|point| point.background_loss_ratio.is_some()), found);
        Ok(())
    });
}

#[test]
fn profile_blames_the_path_only_for_a_limit_of_rate() {
    for_each_truth(0..40, |truth| {
        let back = Common { direction: Direction::Reverse, ..truth.common() };
        let profile = Profile::new([truth.common(), back], &[PAYLOAD], Rate::WireBps(TOP_BPS), Limit::TimeNs(SECOND));
        let (found, _) = truth.conduct(profile.unwrap());
        let (diagnosis, point) = (found.diagnosis.unwrap(), &found.points[0]);
        need!(truth.allows_background(point.background_loss_ratio), point);
        let wanted = match truth.limiting {
            // The whole point fits in the bucket, so it can't tell.
            Limiting::Policer { bucket_ns } if truth.bps * (1.0 + bucket_ns / 1e9) > 0.95 * TOP_BPS => return Ok(()),
            Limiting::Nothing => Bottleneck::Unknown,
            Limiting::Queue { .. } | Limiting::Policer { .. } => Bottleneck::Path,
            Limiting::Sender => Bottleneck::SenderCpu,
            Limiting::Receiver => Bottleneck::ReceiverCpu,
        };
        let met_outage = truth.outage.is_some_and(|outage| outage.0 == 0);
        need!(diagnosis.bottleneck == wanted || met_outage && diagnosis.bottleneck == Bottleneck::Unknown, diagnosis);
        need!(met_outage || diagnosis.no_limit_reached == (truth.limiting == Limiting::Nothing), diagnosis);
        need!(point.sustained_wire_bps.is_none_or(|bps| is_near(Some(bps), truth.bps, 0.03 + truth.background)), point);
        Ok(())
    });
}

#[test]
fn compare_finds_no_winner_between_equal_engines() {
    for_each_truth(0..12, |truth| {
        let limit = Limit::TimeNs(300 * MILLISECOND);
        let (found, _) =
            truth.conduct(Compare::new(truth.common(), vec![PAYLOAD], Rate::WireBps(TOP_BPS), limit, 6).unwrap());
        need!(found.outcomes.iter().all(|outcome| outcome.winner.is_none()), found.outcomes);
        for contender in &found.contenders {
            need!(truth.allows_background(contender.background_loss_ratio), contender);
            let limit = contender.limited_by.unwrap();
            let is_background =
                limit == LimitedBy::RandomLoss && truth.background > 0.0 && truth.limit() != LimitedBy::Path;
            let is_in_bucket = matches!(truth.limiting, Limiting::Policer { .. }) && limit != LimitedBy::Sender;
            need!(limit == truth.limit() || is_background || is_in_bucket, contender);
        }
        Ok(())
    });
}

#[test]
fn latency_finds_a_slope_only_where_there_is_one() {
    let mut false_slopes = 0;
    for truth in (0..200).map(Truth::draw) {
        let sizes: Vec<_> = (0..8).map(|step| 64 + 200 * step).collect();
        let latency = Latency::new(truth.common(), &path(), &sizes, Varied::Both, Limit::Count(50), Vec::new());
        let (found, _) = truth.conduct(latency.unwrap());
        let [low, high] = found.slope_interval_ns_per_byte.unwrap();
        assert_eq!(found.slope_ns_per_byte.is_some(), low > 0.0 || high < 0.0, "{truth:?} {found:?}");
        match truth.limiting {
            Limiting::Queue { .. } => assert!(is_near(found.slope_ns_per_byte, 16e9 / truth.bps, 0.05), "{truth:?}"),
            Limiting::Policer { .. } => {}
            _ => false_slopes += u32::from(found.slope_ns_per_byte.is_some()),
        }
    }
    // About 50 flat paths have jitter, and a 95% interval misses one in twenty.
    assert!(false_slopes <= 6, "{false_slopes}");
}
