//! Chooses how many sub-flows a rate needs, and whether whole frames can reach it, by trying the choices in turn.
//!
//! A host's pauses only ever make a warm-up look worse. So one good warm-up shows that a choice works, while a choice
//! is given up only after several bad ones.

use super::warm_up::{Choice, Reading, SAFE_LOAD};

/// More sub-flows count as a gain only if they bring the load below this share of what it was.
const LEAST_GAIN: f64 = 0.9;
/// No pause of a host explains a warm-up that fell further short than this, so it isn't repeated.
const NEAR_REACH: f64 = 0.5;
const MOST_TRIES: u32 = 3;

/// What is left open by the user and the hosts.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub most_subflows: u32,
    pub may_capture_heads: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Decision {
    Try(Choice),
    /// With the best that its warm-ups showed.
    Take(Choice, Reading),
}

#[derive(Clone, Copy)]
struct Tried {
    choice: Choice,
    tries: u32,
    best: Reading,
}

impl Tried {
    fn gains_on(&self, narrower: &Self) -> bool {
        match (self.best.has_kept_up(), narrower.best.has_kept_up()) {
            (true, false) => true,
            (false, true) => false,
            _ => self.best.load < narrower.best.load * LEAST_GAIN,
        }
    }
}

/// Finds the fewest sub-flows that leave headroom, or else those that keep up best. Its first choice is
/// [`Choice::PLAIN`].
#[derive(Default)]
pub struct Search {
    /// For whole frames and for heads alike, from the fewest sub-flows to the most.
    tried: Vec<Tried>,
}

impl Search {
    /// Takes what a warm-up with `choice` showed.
    pub fn step(&mut self, choice: Choice, reading: Reading, options: Options) -> Decision {
        self.add(choice, reading);
        let whole = self.decide(false, options.most_subflows);
        if !options.may_capture_heads || !matches!(whole, Decision::Take(_, best) if !best.has_kept_up()) {
            return whole;
        }
        match self.decide(true, options.most_subflows) {
            // A slow spell of the host may have passed while heads were tried, so whole frames have the last try.
            Decision::Take(..) if choice.heads => {
                Decision::Try(Choice { subflows: options.most_subflows, heads: false })
            }
            heads => heads,
        }
    }

    /// The load that one sub-flow had, with the capture of `choice`.
    pub fn load_with_one(&self, choice: Choice) -> Option<f64> {
        self.tried.iter().find(|tried| tried.choice.heads == choice.heads).map(|tried| tried.best.load)
    }

    fn add(&mut self, choice: Choice, reading: Reading) {
        let Some(tried) = self.tried.iter_mut().find(|tried| tried.choice == choice) else {
            return self.tried.push(Tried { choice, tries: 1, best: reading });
        };
        tried.tries += 1;
        tried.best = Reading { load: tried.best.load.min(reading.load), reach: tried.best.reach.max(reading.reach) };
    }

    /// The next step among the choices with one capture.
    fn decide(&self, heads: bool, most_subflows: u32) -> Decision {
        let tried: Vec<_> = self.tried.iter().filter(|tried| tried.choice.heads == heads).collect();
        let Some((&widest, narrower)) = tried.split_last() else { return Decision::Try(Choice { subflows: 1, heads }) };
        if widest.best.has_headroom() {
            return Decision::Take(widest.choice, widest.best);
        }
        let subflows = widest.choice.subflows;
        if subflows < most_subflows {
            let needed = (f64::from(subflows) * widest.best.load / SAFE_LOAD).ceil() as u32;
            // Where the load doesn't fall, it says nothing of how many are needed.
            let has_gained = narrower.last().is_none_or(|last| widest.gains_on(last));
            let least = if has_gained { subflows + 1 } else { 2 * subflows };
            return Decision::Try(Choice { subflows: needed.max(least).min(most_subflows), heads });
        }
        let best = tried.iter().fold(tried[0], |best, &wider| if wider.gains_on(best) { wider } else { best });
        let is_settled = best.choice == widest.choice && best.best.has_kept_up();
        let is_near = tried.iter().any(|tried| tried.best.reach >= NEAR_REACH);
        if !is_settled && is_near && widest.tries < MOST_TRIES {
            return Decision::Try(widest.choice);
        }
        Decision::Take(best.choice, best.best)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const fn whole(subflows: u32) -> Choice {
        Choice { subflows, heads: false }
    }

    const fn heads(subflows: u32) -> Choice {
        Choice { subflows, heads: true }
    }

    /// Of a worker that needs so much of its time.
    fn needing(load: f64) -> Reading {
        Reading { load, reach: load.recip().min(1.0) }
    }

    /// The choice, and that of each warm-up.
    fn search(most_subflows: u32, mut host: impl FnMut(f64, bool) -> Reading) -> (Choice, Vec<Choice>) {
        let (mut search, mut tried) = (Search::default(), vec![Choice::PLAIN]);
        loop {
            let choice = tried[tried.len() - 1];
            let reading = host(choice.subflows.into(), choice.heads);
            match search.step(choice, reading, Options { most_subflows, may_capture_heads: true }) {
                Decision::Try(next) => tried.push(next),
                Decision::Take(choice, _) => return (choice, tried),
            }
            assert!(tried.len() <= 20, "{tried:?}");
        }
    }

    #[test]
    fn the_fewest_sub_flows_with_headroom_are_taken_at_once() {
        assert_eq!(search(8, |n, _| needing(0.6 / n)), (whole(1), vec![whole(1)]));
        assert_eq!(search(8, |n, _| needing(0.95 / n)), (whole(2), vec![whole(1), whole(2)]));
        assert_eq!(search(64, |n, _| needing(13.0 / n)), (whole(19), vec![whole(1), whole(19)]));
    }

    #[test]
    fn whole_frames_that_keep_up_are_taken_however_busy_the_workers() {
        assert_eq!(search(2, |n, _| needing(1.98 / n)), (whole(2), vec![whole(1), whole(2)]));
        assert_eq!(search(1, |_, _| needing(0.99)), (whole(1), vec![whole(1)]));
    }

    #[test]
    fn heads_get_the_sub_flows_that_they_need_themselves() {
        let host = |n: f64, is_heads| needing(if is_heads { 1.2 / n } else { 5.0 / n });
        assert_eq!(search(4, host).0, heads(2));
    }

    #[test]
    fn spreading_that_gains_nothing_is_left_out() {
        assert_eq!(search(4, |_, _| needing(0.8)).0, whole(1));
        assert_eq!(search(64, |_, _| needing(1.2)).0, heads(1));
    }

    #[test]
    fn a_rate_far_out_of_reach_is_not_tried_again_and_again() {
        let tried = vec![whole(1), whole(2), heads(1), heads(2), whole(2)];
        assert_eq!(search(2, |n, _| needing(50.0 / n)), (heads(2), tried));
    }

    /// How often in 1000 searches `wanted` is chosen on two cores, where whole frames need this share of both. Each
    /// warm-up is up to 15% slower than the host can be, and one in four loses up to a third of its time to a pause.
    fn chosen_with_noise(share: f64, wanted: Choice) -> usize {
        let chosen = |seed| {
            let mut random = fastrand::Rng::with_seed(seed);
            let host = |n: f64, is_heads| {
                let load = share * (2.0 / n).powf(0.85) * if is_heads { 0.7 } else { 1.0 };
                let calm = needing(load * (1.0 + 0.15 * random.f64()));
                let awake = if random.u8(..4) == 0 { 1.0 - random.f64() / 3.0 } else { 1.0 };
                Reading { load: calm.load / awake, reach: calm.reach * awake }
            };
            search(2, host).0
        };
        (0..1000).filter(|seed| chosen(*seed) == wanted).count()
    }

    #[test]
    fn noise_neither_hides_the_capacity_nor_invents_it() {
        // Four paused warm-ups in a row come once in 256 searches.
        assert!(chosen_with_noise(0.8, whole(2)) >= 985);
        assert!(chosen_with_noise(0.9, whole(2)) >= 950);
        assert!(chosen_with_noise(1.1, heads(2)) >= 985);
    }
}
