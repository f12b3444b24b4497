//! Finds the largest payload that a path carries, without trusting ICMP and without taking loss for a limit.

use crate::packet::probe::PROBE_BYTES;

/// A size is too large once this many of its probes in a row went unanswered while smaller ones got through.
/// On a path that loses a fifth of its packets each way, that misleads once in 200,000 times.
const SILENCES: u32 = 12;
const COPIES: u32 = 3;
const SPLITS: u32 = 8;
const COMMON_MTUS: [u32; 5] = [1280, 1492, 1500, 4470, 9000];

pub struct SizeSearch {
    top: u32,
    ip_overhead: u32,
    /// The largest size answered, and the least size above it that has been tried.
    carried: u32,
    doubted: u32,
    silences: u32,
    round: Vec<u32>,
    answered: bool,
}

impl SizeSearch {
    /// `top` is the most that the two interfaces allow.
    pub fn new(top: u32, ip_overhead: u32) -> Self {
        let carried = PROBE_BYTES as u32;
        Self { top, ip_overhead, carried, doubted: top, silences: 0, round: Vec::new(), answered: false }
    }

    /// Ends the last round, and gives the sizes to send in the next. Leave time for their answers.
    pub fn next_round(&mut self) -> Vec<u32> {
        // A round with no answer at all says nothing about sizes.
        if std::mem::take(&mut self.answered) {
            let tried = self.round.iter().chain([&self.doubted]);
            self.doubted = tried.copied().filter(|size| *size > self.carried).min().unwrap_or(self.top);
            self.silences += self.round.iter().filter(|size| **size == self.carried + 1).count() as u32;
        }
        let carried = self.carried;
        let span = self.doubted.saturating_sub(self.carried);
        let mut sizes: Vec<u32> = (0..SPLITS)
            .map(|split| carried + span * split / SPLITS)
            .chain(COMMON_MTUS.iter().map(|mtu| mtu - self.ip_overhead).filter(|size| *size < self.doubted))
            .filter(|size| *size >= carried)
            .chain([self.top])
            .collect();
        sizes.sort_unstable_by(|a, b| b.cmp(a));
        sizes.dedup();
        // First, so that a small buffer on the path drops the others and not these.
        self.round = (0..COPIES).map(|_| (carried + 1).min(self.top)).chain(sizes).collect();
        self.round.clone()
    }

    pub fn on_answer(&mut self, size: u32) {
        self.answered = true;
        if size > self.carried && size <= self.top {
            self.carried = size;
            self.silences = 0;
        }
    }

    pub fn largest(&self) -> Option<u32> {
        (self.carried >= self.top || self.silences >= SILENCES).then_some(self.carried.min(self.top))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The size found and the rounds it took.
    fn search(limit: u32, mut lost: impl FnMut(u32) -> bool) -> (u32, u32) {
        let mut search = SizeSearch::new(8972, 28);
        for round in 1..200 {
            for size in search.next_round() {
                if size <= limit && !lost(round) {
                    search.on_answer(size);
                }
            }
            if let Some(found) = search.largest() {
                return (found, round);
            }
        }
        panic!("no end to the search for {limit}");
    }

    #[test]
    fn a_clear_path_takes_one_round() {
        assert_eq!(search(9000, |_| false), (8972, 1));
    }

    #[test]
    fn every_limit_is_found_through_heavy_loss() {
        let mut random = fastrand::Rng::with_seed(3);
        for limit in (100..8972).step_by(7).chain([1472, 8971, 8972]) {
            assert_eq!(search(limit, |_| random.f64() < 0.2).0, limit);
        }
    }

    #[test]
    fn an_outage_is_not_a_limit() {
        assert_eq!(search(4000, |round| (2..40).contains(&round)).0, 4000);
    }
}
