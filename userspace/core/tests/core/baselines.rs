//! Runs held against an earlier one, on a simulated link that the test changes or leaves alone.

use wirepace_core::experiment::baseline::{self, Noise, Run};
use wirepace_core::experiment::{Experiment, Step};
use wirepace_core::judge::ThresholdOutcome::{self, Fail, Inconclusive, Pass};
use wirepace_core::results::record::{Interval, Record};
use wirepace_core::results::result::TrialResult;
use wirepace_core::time::{MILLISECOND, SECOND};
use wirepace_core::trial::{Direction, FlowSettings, FlowSpec, Limit, Pattern};

use crate::link::{CLEAN, Link, Session};

/// Keeps what a result file would.
#[derive(Default)]
struct Kept {
    trials: Vec<TrialResult>,
    noise: Noise,
}

impl Experiment for Kept {
    type Summary = ();

    fn absorb(&mut self, trial: &TrialResult) {
        self.trials.push(trial.clone());
    }

    fn interval(&mut self, interval: &Interval) {
        self.noise.add(&Record::Interval(interval.clone().into()));
    }

    fn next(&mut self) -> Option<Step> {
        None
    }

    fn time_left_ns(&self) -> i64 {
        0
    }

    fn summary(&self) {}
}

fn outcome(links: [Link; 2], seed: u64) -> ThresholdOutcome {
    let (pattern, limit) = (Pattern::Paced { gap_ns: 1e6 }, Limit::TimeNs(5 * SECOND));
    let (spec, mut session) =
        (FlowSpec::new(Direction::Forward, 1000, pattern, limit, FlowSettings::default()), Session::new(seed));
    let runs = links.map(|link| {
        let mut kept = Kept::default();
        session.run(&link, &spec, &mut kept);
        kept
    });
    let [before, now] = runs.each_ref().map(|kept| Run { trials: &kept.trials, noise: &kept.noise });
    baseline::assess(before, now, None).outcome.unwrap()
}

const NOISY: Link = Link { delay_ns: 10 * MILLISECOND, jitter_ns: 900_000, random_loss: [0.002, 0.0], ..CLEAN };

#[test]
fn a_noisy_path_that_has_not_changed_passes_and_so_does_a_better_one() {
    assert!((0..100).all(|seed| outcome([NOISY, NOISY], seed) == Pass));
    assert_eq!(outcome([NOISY, CLEAN], 0), Pass);
}

#[test]
fn more_loss_delay_or_jitter_fails_and_so_does_one_outage() {
    for worse in [
        Link { random_loss: [0.02, 0.0], ..NOISY },
        Link { delay_ns: 13 * MILLISECOND, ..NOISY },
        Link { delay_ns: 5 * MILLISECOND, jitter_ns: 8 * MILLISECOND, ..NOISY },
        Link { outage: Some((SECOND, SECOND / 2)), ..NOISY },
        Link { random_loss: [1.0, 0.0], ..NOISY },
    ] {
        assert!((0..10).all(|seed| outcome([NOISY, worse], seed) == Fail));
    }
}

#[test]
fn a_sender_that_stalls_fails_no_path() {
    assert_eq!(outcome([NOISY, Link { stall: Some((SECOND, SECOND)), ..NOISY }], 0), Inconclusive);
}
