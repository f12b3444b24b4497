//! Narrows one goal's rate down between the trials that met it and those that didn't.

use crate::experiment::LimitedBy;
use crate::experiment::loss::LossCount;
use crate::experiment::trend::{OVERLOADED, SLIGHT_SHARE};

pub const RESOLUTION: f64 = 1.01;
/// The search gives up below this share of its top.
const FLOOR: f64 = 1e-3;
/// A hiccup is given this many tries at one rate, and more if the sender has shown that it can go faster.
pub const TRIES: usize = 3;
const TRIES_FOR_PROVEN_SENDER: usize = 10;
/// Loss in this many periods is no stray event.
const MANY_PERIODS: u64 = 20;
/// A trial that lost more than this share overloaded the path.
const HEAVY_LOSS: f64 = 0.05;
/// A queue that takes in more than this share of the load will overflow.
const QUEUE_GROWTH: f64 = 0.005;
/// A trial whose packets arrived at less than this share of their rate only filled a queue.
const FAR_SLOWER: f64 = 0.9;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Length {
    Short,
    Full,
    /// Long enough to empty a policer's bucket at a rate that has passed.
    Hold,
    /// A check for background loss, this many times the full length. It is no bound of the search.
    Control(f64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Attempt {
    pub bps: f64,
    pub length: Length,
}

pub struct Tried {
    pub attempt: Attempt,
    pub sent: u64,
    pub sent_bps: f64,
    pub sending_ns: f64,
    pub received_bps: f64,
    pub harmed: u64,
    pub unattributed: u64,
    pub loss: LossCount,
    /// Loss that the sender's making up of lateness could have caused.
    pub bunched: u64,
    pub tester: Option<LimitedBy>,
    pub sustained_bps: Option<f64>,
    pub queued_share: f64,
    /// The trial's number in the experiment.
    pub number: usize,
}

/// What a trial may lose.
#[derive(Clone, Copy)]
pub struct Goal<'a> {
    pub loss_ratio: f64,
    pub background: Option<&'a LossCount>,
}

impl Goal<'_> {
    /// The share that a trial which just meets the goal delivers.
    pub fn delivered_share(&self) -> f64 {
        (1.0 - self.loss_ratio.max(self.background.map_or(0.0, |loss| loss.ratio()))).max(0.01)
    }
}

impl Tried {
    pub fn harmed_share(&self) -> f64 {
        self.harmed as f64 / self.sent.max(1) as f64
    }

    fn unattributed_share(&self) -> f64 {
        self.unattributed as f64 / self.sent.max(1) as f64
    }

    /// The sustained rate, if it is proven to be the path's.
    fn paths_sustained_bps(&self) -> Option<f64> {
        self.sustained_bps.filter(|_| self.unattributed_share() <= SLIGHT_SHARE)
    }

    fn is_like(&self, background: Option<&LossCount>) -> bool {
        background.is_some_and(|background| !self.loss.without_outage().exceeds(background))
    }

    /// By the path. The rate received may be lower for a host's drops or a stall.
    pub fn most_carried_bps(&self) -> f64 {
        let carried_bps = self.attempt.bps * (1.0 - self.harmed_share().max(self.queued_share));
        self.paths_sustained_bps().map_or(carried_bps, |bps| bps.min(carried_bps))
    }

    pub fn is_overloaded(&self) -> bool {
        let loss = self.loss.without_outage();
        loss.periods >= MANY_PERIODS && (loss.ratio() > HEAVY_LOSS || self.paths_sustained_bps().is_some())
    }

    fn only_filled_a_queue(&self, goal: Goal<'_>) -> bool {
        let arrived_share =
            self.received_bps / (self.sent_bps * (1.0 - self.harmed_share() - self.unattributed_share()));
        let is_far_slower = self.sent > 1 && arrived_share < FAR_SLOWER * (1.0 - goal.loss_ratio);
        is_far_slower || self.queued_share > goal.loss_ratio + QUEUE_GROWTH
    }

    /// `None` if it met the goal.
    pub fn shortfall(&self, goal: Goal<'_>) -> Option<LimitedBy> {
        let allowed = ((1.0 - goal.delivered_share()) * self.sent as f64 + 1e-6) as u64;
        // Whoever lost the unattributed packets, the goal may allow for them.
        let is_allowed = self.harmed.saturating_add(self.unattributed) <= allowed;
        let tester = self.tester.filter(|limit| !(*limit == LimitedBy::Unknown && is_allowed));
        match self.harmed.checked_sub(allowed + 1).filter(|_| !self.is_like(goal.background)) {
            Some(excess) if excess >= self.bunched => Some(LimitedBy::Path),
            Some(_) => tester.or(Some(LimitedBy::Sender)),
            None => tester.or(self.only_filled_a_queue(goal).then_some(LimitedBy::Path)),
        }
    }
}

/// The highest trial that met a goal, if any did, and what kept it from being higher.
pub type Limit<'a> = (Option<&'a Tried>, LimitedBy);

#[derive(Clone, Copy)]
pub struct Bracket<'a> {
    pub tried: &'a [Tried],
    pub goal: Goal<'a>,
    pub top_bps: f64,
    /// What the limit is if the top passes.
    pub top_is: LimitedBy,
}

impl<'a> Bracket<'a> {
    fn bounds(self) -> impl DoubleEndedIterator<Item = &'a Tried> {
        let is_control = |tried: &Tried| matches!(tried.attempt.length, Length::Control(_));
        self.tried.iter().filter(move |tried| tried.attempt.bps <= self.top_bps && !is_control(tried))
    }

    /// Failures that stand. One that may be a host's hiccup, a stray loss or an outage must have been repeated.
    fn failures(self) -> impl Iterator<Item = (&'a Tried, LimitedBy)> {
        self.bounds().filter_map(move |tried| {
            let cause = tried.shortfall(self.goal)?;
            let alike = || self.tried.iter().filter(|other| other.attempt == tried.attempt);
            let is_proven = |other: &Tried| other.sent_bps > 1.1 * tried.attempt.bps;
            let tries = match cause {
                LimitedBy::Path if tried.is_overloaded() => 1,
                LimitedBy::Path if tried.loss.periods >= MANY_PERIODS || tried.queued_share > QUEUE_GROWTH => 2,
                LimitedBy::Path => TRIES,
                LimitedBy::Sender if self.is_only_slow(tried) && self.tried.iter().any(is_proven) => {
                    TRIES_FOR_PROVEN_SENDER
                }
                _ if tried.received_bps < 0.7 * tried.attempt.bps => 2,
                _ => TRIES,
            };
            let stands = alike().count() >= tries && alike().all(|other| other.shortfall(self.goal).is_some());
            // Beside a host's failures at this rate, one of the path's may still have been an outage.
            let of_path = alike().filter(|other| other.shortfall(self.goal) == Some(LimitedBy::Path)).count();
            let is_repeated = cause != LimitedBy::Path || of_path >= tries.min(2);
            (stands && is_repeated).then_some((tried, cause))
        })
    }

    fn is_only_slow(self, tried: &Tried) -> bool {
        tried.harmed == 0 || tried.is_like(self.goal.background)
    }

    /// The limit, or the next trial towards it.
    pub fn narrow(self) -> Result<Limit<'a>, Attempt> {
        self.step().map_err(|attempt| self.repeat().unwrap_or(attempt))
    }

    fn step(self) -> Result<Limit<'a>, Attempt> {
        let is_full = |tried: &Tried| tried.attempt.length != Length::Short;
        let by_rate =
            |a: &&Tried, b: &&Tried| a.attempt.bps.total_cmp(&b.attempt.bps).then(is_full(a).cmp(&is_full(b)));
        // Of failures at one rate, the path's is named, since it is the one that proves something.
        let failure = self.failures().min_by(|a, b| {
            a.0.attempt.bps.total_cmp(&b.0.attempt.bps).then((a.1 != LimitedBy::Path).cmp(&(b.1 != LimitedBy::Path)))
        });
        let high = failure.map_or(f64::INFINITY, |(tried, _)| tried.attempt.bps);
        let passes = self.bounds().filter(|tried| tried.attempt.bps < high && tried.shortfall(self.goal).is_none());
        let best = passes.max_by(by_rate);
        // Once a short trial has misled, as a deep buffer makes it, only long ones are believed.
        let length = if self.failures().any(|(tried, _)| is_full(tried)) { Length::Full } else { Length::Short };

        let Some((failed, cause)) = failure else {
            return match best.filter(|best| best.attempt.bps == self.top_bps) {
                Some(best) if is_full(best) => Ok((Some(best), self.top_is)),
                Some(_) => Err(Attempt { bps: self.top_bps, length: Length::Full }),
                None => Err(Attempt { bps: self.top_bps, length: Length::Short }),
            };
        };
        // If the path has shown that it carries no more than this, it is the limit, whatever else went wrong here.
        let is_near = |tried: &Tried| tried.most_carried_bps() < high * 1.03;
        let path_is_near = self.failures().any(|(tried, cause)| cause == LimitedBy::Path && is_near(tried))
            || self.top_is == LimitedBy::Path && self.top_bps < high * 1.03;
        let cause = if path_is_near { LimitedBy::Path } else { cause };
        // What got through a trial that failed is the best guess at what will pass.
        let guess = failed.received_bps / self.goal.delivered_share() * 0.997;
        let bps = match best.map(|best| (best, best.attempt.bps)) {
            Some((best, low)) if high <= low * RESOLUTION && is_full(best) => return Ok((Some(best), cause)),
            Some((_, low)) if high <= low * RESOLUTION => return Err(Attempt { bps: low, length: Length::Full }),
            Some((_, low)) if (low * RESOLUTION..high / RESOLUTION).contains(&guess) => guess,
            Some((_, low)) if (low / RESOLUTION..=low * 1.0001).contains(&guess) => low * 1.009,
            Some((_, low)) => (low * high).sqrt(),
            None => {
                let mut failed_bps: Vec<_> = self.failures().map(|(tried, _)| tried.attempt.bps).collect();
                failed_bps.dedup();
                guess.max(high / 100.0).min(high * (1.0 - 0.0045 * 2_f64.powi(failed_bps.len().min(7) as i32)))
            }
        };
        if bps < self.top_bps * FLOOR && best.is_none() {
            return Ok((None, cause));
        }
        Err(Attempt { bps, length })
    }

    /// The last trial again, if it may have met a hiccup.
    fn repeat(self) -> Option<Attempt> {
        let last = self.bounds().rfind(|tried| tried.attempt.length != Length::Hold)?;
        let is_open = self.failures().all(|(tried, _)| tried.attempt.bps > last.attempt.bps);
        let has_passed =
            self.tried.iter().any(|tried| tried.attempt == last.attempt && tried.shortfall(self.goal).is_none());
        (is_open && !has_passed).then_some(last.attempt)
    }

    /// As `narrow`, but without the part of the rate that only a buffer or a policer's bucket let through.
    pub fn narrow_to_sustained(self) -> Result<Limit<'a>, Attempt> {
        let limit = self.narrow()?;
        let without_background = Goal { loss_ratio: 0.0, ..self.goal }.delivered_share();
        let overloads: Vec<(&Tried, f64)> = self
            .tried
            .iter()
            .filter(|tried| matches!(tried.shortfall(self.goal), Some(LimitedBy::Path | LimitedBy::Unknown)))
            .filter_map(|tried| Some((tried, tried.sustained_bps?)))
            .filter(|(tried, bps)| *bps < OVERLOADED * without_background * tried.sent_bps)
            .collect();
        // Other traffic and a busy host only slow a path down, so the highest rate that it settled at is its own.
        let highest = overloads.iter().max_by(|a, b| a.1.total_cmp(&b.1));
        let (Some(best), Some(&(overload, sustained_bps))) = (limit.0, highest) else { return Ok(limit) };
        let top_bps = sustained_bps / self.goal.delivered_share();
        if best.attempt.bps <= top_bps * RESOLUTION || !is_explained_by_burst(best, &overloads, sustained_bps) {
            return Ok(limit);
        }
        if overloads.len() < 2 {
            let tries = self.tried.iter().filter(|tried| tried.attempt == overload.attempt).count();
            return if tries < TRIES { Err(overload.attempt) } else { Ok(limit) };
        }
        // A trial that was run just under the sustained rate serves, though later trials have refined that rate.
        let nearly = (top_bps / RESOLUTION)..=top_bps;
        let known = self.bounds().map(|tried| tried.attempt.bps).filter(|bps| nearly.contains(bps)).reduce(f64::max);
        let top_is = if overload.paths_sustained_bps().is_some() { LimitedBy::Path } else { LimitedBy::Unknown };
        Self { top_bps: known.unwrap_or(top_bps * 0.997), top_is, ..self }.narrow()
    }
}

/// Whether `best` passed only on the burst that the path takes above its sustained rate. Some devices forward less
/// the more they are overloaded; they show no such burst, and their lossless rate stands.
fn is_explained_by_burst(best: &Tried, overloads: &[(&Tried, f64)], sustained_bps: f64) -> bool {
    let burst_bits = |tried: &Tried| {
        let delivered_bps = tried.sent_bps * (1.0 - tried.harmed_share() - tried.unattributed_share());
        (delivered_bps - sustained_bps) * tried.sending_ns / 1e9
    };
    let most_bits = overloads.iter().map(|(tried, _)| burst_bits(tried)).fold(0.0, f64::max);
    // How full a bucket is depends on the trial before, so `best` may have had more of it than any overload had.
    let has_failed_nearby = overloads.iter().any(|(tried, _)| tried.attempt.bps < 1.1 * best.attempt.bps);
    burst_bits(best) <= most_bits * if has_failed_nearby { 20.0 } else { 2.0 }
}
