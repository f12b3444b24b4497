//! When each packet is due. Deadlines are absolute, so rounding and lateness never add up to drift.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::catch_up::{CatchUp, CatchUpPeriod};
use super::pattern::{Limit, Pattern};
use super::spec::FlowSpec;
use crate::packet::frame::PREAMBLE_AND_GAP;
use crate::time::{MICROSECOND, MILLISECOND, Mono};

/// Deadlines are kept to 2^-32 ns.
const FRACTION_BITS: u32 = 32;
const HALF_NS: i128 = 1 << (FRACTION_BITS - 1);

/// Flat out, a worker's round of all its flows can take several milliseconds, and is no stall.
const LEAST_FLAT_OUT_STALL_NS: i64 = 50 * MILLISECOND;
/// What a slow burst may take beyond a tenth more than its time: about one system call.
const BURST_SLACK_NS: i64 = 5 * MICROSECOND;

fn fixed(ns: f64) -> i128 {
    (ns * (1u64 << FRACTION_BITS) as f64) as i128
}

/// How well the sender kept to its schedule.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Lateness {
    /// Times that it fell further behind than it may make up.
    pub stalls: u64,
    /// The schedule given up in those stalls.
    pub stalled_ns: i64,
    /// The most that it missed one deadline by. Where there were stalls, that is the longest of them.
    pub max_late_ns: i64,
}

/// Of bursts with a rate. A slow one doesn't show in the mean rate, since the pause after it makes up the time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Bursts {
    pub sent: u64,
    pub slow: u64,
    /// What the slow ones took in all, each from its first packet to its last.
    pub slow_ns: i64,
}

/// The gap after each packet of a mix's cycle. It is made beforehand, since a worker must not allocate.
pub struct Gaps(Box<[i128]>);

impl Gaps {
    /// Each packet gets a share of the time that is its share of the bits. `None` unless the flow is a paced mix.
    pub fn of_mix(flow: &FlowSpec) -> Option<Self> {
        let (Pattern::Paced { gap_ns }, Some(mix)) = (flow.pattern, flow.settings.mix) else { return None };
        let on_wire = |frame_bytes: f64| frame_bytes + f64::from(PREAMBLE_AND_GAP);
        let gap = |size: u8| {
            fixed(gap_ns * on_wire(mix.sizes()[usize::from(size)].frame_bytes.into()) / on_wire(mix.mean_frame_bytes()))
        };
        Some(Self(mix.order().into_iter().map(gap).collect()))
    }
}

enum Schedule {
    FlatOut,
    Echo,
    Even,
    Poisson(fastrand::Rng),
    /// The gap after each packet of a cycle, and the next packet's place in the cycle.
    Cycle(Box<[i128]>, usize),
    Bursts {
        packets: u64,
        sent: u64,
        pause: i128,
        began: Mono,
    },
}

pub struct Pacer {
    schedule: Schedule,
    gap: i128,
    /// Moved on by each stall.
    start: i128,
    due: i128,
    /// The deadline of the latest packet claimed, from `start`.
    scheduled: i128,
    end: Mono,
    left: u64,
    catch_up_ns: i64,
    /// Without it, all that is overdue is due at once.
    gradual: Option<CatchUp>,
    /// Greater lateness takes the slow way through `claim`. It is negative while deadlines are put off.
    on_time_ns: i64,
    lateness: Lateness,
    bursts: Bursts,
}

impl Pacer {
    pub fn new(pattern: Pattern, limit: Limit, catch_up_ns: i64, start: Mono, seed: u64) -> Self {
        let (schedule, gap_ns) = match pattern {
            Pattern::Max => (Schedule::FlatOut, 0.0),
            Pattern::Request | Pattern::Reply => (Schedule::Echo, 0.0),
            Pattern::Paced { gap_ns } => (Schedule::Even, gap_ns),
            Pattern::Poisson { gap_ns } => (Schedule::Poisson(fastrand::Rng::with_seed(seed)), gap_ns),
            Pattern::Burst { gap_ns, packets, period_ns } => {
                let pause = fixed(period_ns - gap_ns * packets as f64);
                (Schedule::Bursts { packets, sent: 0, pause, began: start }, gap_ns)
            }
        };
        let (end, left) = match limit {
            Limit::TimeNs(ns) => (start + ns, u64::MAX),
            Limit::Count(count) => (Mono::NEVER, count),
        };
        let start = i128::from(start.0) << FRACTION_BITS;
        Self {
            schedule,
            gap: fixed(gap_ns),
            start,
            due: start,
            scheduled: 0,
            end,
            left,
            catch_up_ns,
            gradual: None,
            on_time_ns: catch_up_ns,
            lateness: Lateness::default(),
            bursts: Bursts::default(),
        }
    }

    /// Has a paced or Poisson flow make up a pause at 5% over its rate, after one batch of `batch` packets.
    #[must_use]
    pub fn catching_up_gradually(mut self, batch: usize, subflows: u32) -> Self {
        if matches!(self.schedule, Schedule::Even | Schedule::Poisson(_)) {
            let gap_ns = self.gap as f64 / fixed(1.0) as f64;
            let gradual = CatchUp::new(gap_ns, batch, subflows, self.catch_up_ns, self.left_ns());
            self.on_time_ns = gradual.batch_ns;
            self.gradual = Some(gradual);
        }
        self
    }

    /// Has an even flow take these gaps in turn. Their mean must be its gap.
    #[must_use]
    pub fn in_cycle(mut self, gaps: Option<Gaps>) -> Self {
        if let (Schedule::Even, Some(Gaps(gaps))) = (&self.schedule, gaps) {
            self.schedule = Schedule::Cycle(gaps, 0);
        }
        self
    }

    /// The length of the schedule that has yet to be sent.
    fn left_ns(&self) -> i64 {
        let by_count = self.gap.saturating_mul(self.left.into()) >> FRACTION_BITS;
        let by_time = i128::from(self.end.0) - (self.due >> FRACTION_BITS);
        by_count.min(by_time).min(i64::MAX.into()) as i64
    }

    /// The next packet's deadline, or `None` once all have been claimed.
    #[inline]
    pub fn next_due(&self) -> Option<Mono> {
        // To the nearest ns, so that a gap rounded down doesn't squeeze one more packet in before the end.
        let due = Mono(((self.due + HALF_NS) >> FRACTION_BITS) as i64);
        (self.left > 0 && due < self.end).then_some(due)
    }

    /// Takes up to `most` of the packets that are due at `now`, and returns how many.
    #[inline]
    pub fn claim(&mut self, now: Mono, most: usize) -> usize {
        let Some(due) = self.next_due().filter(|due| *due <= now) else { return 0 };
        let late = now - due;
        if matches!(self.schedule, Schedule::FlatOut | Schedule::Echo) {
            if late > LEAST_FLAT_OUT_STALL_NS && matches!(self.schedule, Schedule::FlatOut) {
                self.book_stall(late);
            }
            self.due = i128::from(now.0) << FRACTION_BITS;
            let claimed = if now < self.end { self.left.min(most as u64) } else { 0 };
            self.left -= claimed;
            return claimed as usize;
        }
        if late > self.on_time_ns {
            return self.claim_late(now, late, most);
        }
        self.lateness.max_late_ns = self.lateness.max_late_ns.max(late);
        self.claim_due(now, most)
    }

    #[inline(never)]
    fn claim_late(&mut self, now: Mono, mut late_ns: i64, most: usize) -> usize {
        self.lateness.max_late_ns = self.lateness.max_late_ns.max(late_ns);
        if late_ns > self.catch_up_ns {
            self.book_stall(late_ns);
            self.shift(std::mem::take(&mut late_ns));
        }
        let (left_ns, stalled_ns) = (self.left_ns(), self.lateness.stalled_ns);
        let change_ns = self.gradual.as_mut().map_or(0, |gradual| gradual.defer(late_ns, left_ns, stalled_ns));
        self.defer(change_ns);

        let first_due = self.due;
        let claimed = self.claim_due(now, most);
        let Some(gradual) = &mut self.gradual else { return claimed };
        let gained_ns = gradual.gain(now, claimed, ((self.due - first_due) >> FRACTION_BITS) as i64);
        self.on_time_ns = if gradual.deferred_ns > 0 { -1 } else { gradual.batch_ns };
        self.defer(-gained_ns);
        claimed
    }

    /// Moves the deadlines and not the end, so a timed flow gives up that much of its schedule.
    fn shift(&mut self, ns: i64) {
        self.due += i128::from(ns) << FRACTION_BITS;
        self.start += i128::from(ns) << FRACTION_BITS;
    }

    /// Gives up `ns` of the schedule on purpose, so that it counts as no stall.
    pub fn skip(&mut self, ns: i64) {
        self.shift(ns);
    }

    /// Moves the deadlines and the end.
    fn defer(&mut self, ns: i64) {
        self.shift(ns);
        if self.end != Mono::NEVER {
            self.end = self.end + ns;
        }
    }

    /// Takes the period in which the flow ran over its rate, if it has ended or began before `begun_by`.
    #[inline]
    pub fn take_catch_up(&mut self, now: Mono, begun_by: Mono) -> Option<CatchUpPeriod<Mono>> {
        let start = self.gradual.as_ref()?.period_start()?;
        let is_behind = self.next_due().is_some_and(|due| self.on_time_ns < 0 || now - due > self.on_time_ns);
        self.gradual.as_mut().filter(|_| !is_behind || start < begun_by)?.take_period()
    }

    #[inline(always)]
    fn claim_due(&mut self, now: Mono, most: usize) -> usize {
        if matches!(self.schedule, Schedule::Even) {
            return self.claim_evenly(now, self.left.min(most as u64));
        }
        let mut claimed = 0;
        while claimed < most && self.next_due().is_some_and(|due| due <= now) {
            claimed += 1;
            self.left -= 1;
            self.scheduled = self.due - self.start;
            self.due += self.next_gap(now);
        }
        claimed
    }

    /// The engine has yet to take what was claimed. Flat out, waiting for it is no stall.
    #[inline]
    pub fn wait_for_room(&mut self, now: Mono) {
        if matches!(self.schedule, Schedule::FlatOut) {
            self.claim(now, 0);
        }
    }

    #[cold]
    fn book_stall(&mut self, late_ns: i64) {
        let Lateness { stalls, stalled_ns, max_late_ns } = self.lateness;
        self.lateness =
            Lateness { stalls: stalls + 1, stalled_ns: stalled_ns + late_ns, max_late_ns: max_late_ns.max(late_ns) };
    }

    /// Finds how many are due bit by bit, which takes neither a division nor a step for each packet.
    #[inline]
    fn claim_evenly(&mut self, now: Mono, most: u64) -> usize {
        let limit = (i128::from(now.0.min(self.end.0.saturating_sub(1))) << FRACTION_BITS) + HALF_NS - self.due;
        if limit <= 0 || most == 0 {
            return 0;
        }
        let is_due = |later: u64| later < most && self.gap * i128::from(later) < limit;
        let mut later = 0;
        let mut step = if is_due(1) { 1 << most.ilog2() } else { 0 };
        while step > 0 {
            later += if is_due(later + step) { step } else { 0 };
            step /= 2;
        }
        self.due += self.gap * i128::from(later);
        self.scheduled = self.due - self.start;
        self.due += self.gap;
        self.left -= later + 1;
        later as usize + 1
    }

    #[inline]
    fn next_gap(&mut self, now: Mono) -> i128 {
        match &mut self.schedule {
            Schedule::FlatOut | Schedule::Echo | Schedule::Even => self.gap,
            Schedule::Cycle(gaps, next) => {
                let gap = gaps[*next];
                *next = if *next + 1 == gaps.len() { 0 } else { *next + 1 };
                gap
            }
            Schedule::Poisson(random) => (self.gap as f64 * -(1.0 - random.f64()).ln()) as i128,
            Schedule::Bursts { packets, sent, pause, began } => {
                if *sent == 0 {
                    *began = now;
                }
                *sent += 1;
                if sent < packets {
                    return self.gap;
                }
                *sent = 0;
                let asked_ns = ((self.gap * i128::from(*packets - 1)) >> FRACTION_BITS) as i64;
                let taken_ns = now - *began;
                self.bursts.sent += 1;
                if asked_ns > 0 && taken_ns - asked_ns > asked_ns / 10 + BURST_SLACK_NS {
                    self.bursts.slow += 1;
                    self.bursts.slow_ns += taken_ns;
                }
                self.gap + *pause
            }
        }
    }

    pub fn end(&self) -> Mono {
        self.end
    }

    /// How long the packets claimed so far would have taken with no lateness.
    pub fn scheduled_ns(&self) -> i64 {
        (self.scheduled >> FRACTION_BITS) as i64
    }

    pub fn lateness(&self) -> Lateness {
        self.lateness
    }

    pub fn bursts(&self) -> Bursts {
        self.bursts
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::SECOND;

    fn pacer(pattern: Pattern, limit: Limit) -> Pacer {
        Pacer::new(pattern, limit, 10 * MILLISECOND, Mono(0), 1)
    }

    fn deadlines(mut pacer: Pacer) -> Vec<i64> {
        std::iter::from_fn(|| pacer.next_due().inspect(|due| assert_eq!(pacer.claim(*due, 1), 1)).map(|due| due.0))
            .collect()
    }

    #[test]
    fn fractional_gaps_do_not_drift() {
        let times = deadlines(pacer(Pattern::Paced { gap_ns: 7230.4 }, Limit::TimeNs(10 * SECOND)));
        assert_eq!(times.len(), 1_383_050);
        assert_eq!(times[1_000_000], 7_230_400_000);
    }

    #[test]
    fn a_whole_number_of_gaps_gives_that_many_packets() {
        assert_eq!(deadlines(pacer(Pattern::Paced { gap_ns: 1e9 / 3000.0 }, Limit::TimeNs(SECOND))).len(), 3000);
    }

    #[test]
    fn short_lateness_is_made_up() {
        let mut pacer = pacer(Pattern::Paced { gap_ns: 1e6 }, Limit::Count(100));
        assert_eq!(pacer.claim(Mono(9 * MILLISECOND), 64), 10);
        assert_eq!(pacer.next_due(), Some(Mono(10 * MILLISECOND)));
        assert_eq!(pacer.lateness(), Lateness { stalls: 0, stalled_ns: 0, max_late_ns: 9 * MILLISECOND });
    }

    /// The send times of 10,000 packets a second by a sender that pauses, and its periods of catching up.
    fn with_pauses(limit: Limit, pauses_ms: &[(i64, i64)]) -> (Vec<i64>, Vec<CatchUpPeriod<Mono>>, Pacer) {
        let mut pacer = pacer(Pattern::Paced { gap_ns: 1e5 }, limit).catching_up_gradually(4, 1);
        let (mut times, mut periods, mut now) = (Vec::new(), Vec::new(), 0);
        while let Some(due) = pacer.next_due() {
            now = due.0.max(now);
            let pause = pauses_ms.iter().find(|(from, until)| (from * MILLISECOND..until * MILLISECOND).contains(&now));
            now = pause.map_or(now, |(_, until)| until * MILLISECOND);
            times.extend(std::iter::repeat_n(now, pacer.claim(Mono(now), 4)));
            periods.extend(pacer.take_catch_up(Mono(now), Mono(0)));
        }
        (times, periods, pacer)
    }

    #[test]
    fn a_pause_is_made_up_at_5_percent_over_the_rate() {
        for limit in [Limit::TimeNs(SECOND), Limit::Count(10_000)] {
            let (times, periods, pacer) = with_pauses(limit, &[(100, 106)]);
            assert_eq!((times.len(), times[9999], pacer.lateness().stalls), (10_000, 999_900_000, 0));
            // The packet due and one batch, and then 21 packets in the time of 20.
            assert!(times.windows(5 + 211).all(|run| run[215] - run[0] >= 20 * MILLISECOND));
            let [CatchUpPeriod { from, until, extra_packets, .. }] = periods[..] else { panic!("{periods:?}") };
            assert!(from.0 / MILLISECOND < 125 && until.0 / MILLISECOND == 217, "{periods:?}");
            assert!((60..=62).contains(&extra_packets), "{extra_packets}");
        }
    }

    #[test]
    fn frequent_pauses_and_one_at_the_end_cost_no_packet_and_under_half_a_percent_of_the_rate() {
        let pauses: Vec<_> = (1..=50).map(|number| (number * 20 - 9, number * 20 - 1)).collect();
        let (times, periods, pacer) = with_pauses(Limit::TimeNs(SECOND), &pauses);
        assert_eq!((times.len(), pacer.lateness().stalls), (10_000, 0));
        assert!(times[9999] < 1006 * MILLISECOND && !periods.is_empty(), "{}", times[9999]);
    }

    #[test]
    fn a_stall_while_a_pause_is_being_made_up_is_no_longer_than_it_was() {
        let (_, _, pacer) = with_pauses(Limit::TimeNs(SECOND), &[(100, 109), (110, 130), (131, 140)]);
        let Lateness { stalls, stalled_ns, max_late_ns } = pacer.lateness();
        assert_eq!((stalls, max_late_ns), (1, stalled_ns));
        assert!((stalled_ns - 20 * MILLISECOND).abs() <= 100 * MICROSECOND, "{stalled_ns}");
    }

    #[test]
    fn a_batch_is_just_the_packets_that_are_due() {
        let (mut pacer, mut random) =
            (pacer(Pattern::Paced { gap_ns: 67.25 }, Limit::TimeNs(MILLISECOND)), fastrand::Rng::with_seed(1));
        let (mut now, mut sent) = (0, 0);
        while pacer.next_due().is_some() {
            let most = random.i64(1..70);
            now += random.i64(0..4000);
            let due = (0..).take_while(|packet| ((sent + packet) * 269 + 2) / 4 <= now.min(MILLISECOND - 1)).count();
            let claimed = pacer.claim(Mono(now), most as usize);
            assert_eq!(claimed, due.min(most as usize));
            sent += claimed as i64;
        }
        assert_eq!(sent, 14_870);
    }

    #[test]
    fn a_stall_is_reported_and_gets_no_burst() {
        let mut pacer = pacer(Pattern::Paced { gap_ns: 1e6 }, Limit::Count(100));
        assert_eq!(pacer.claim(Mono(50 * MILLISECOND), 64), 1);
        assert_eq!(pacer.next_due(), Some(Mono(51 * MILLISECOND)));
        assert_eq!((pacer.lateness().stalls, pacer.lateness().stalled_ns), (1, 50 * MILLISECOND));
    }

    #[test]
    fn bursts_repeat_at_their_period() {
        let pattern = Pattern::Burst { gap_ns: 10.0, packets: 3, period_ns: 1000.0 };
        assert_eq!(deadlines(pacer(pattern, Limit::Count(7))), [0, 10, 20, 1000, 1010, 1020, 2000]);
    }

    #[test]
    fn poisson_gaps_are_exponential() {
        let times = deadlines(pacer(Pattern::Poisson { gap_ns: 1e4 }, Limit::Count(100_001)));
        let above_mean = times.windows(2).filter(|pair| pair[1] - pair[0] > 10_000).count() as f64 / 1e5;
        assert!((times[100_000] as f64 / 1e9 - 1.0).abs() < 0.01);
        assert!((above_mean - (-1.0f64).exp()).abs() < 0.005, "{above_mean}");
    }

    #[test]
    fn flat_out_a_pause_is_a_stall_and_a_full_queue_is_not() {
        let mut pacer = pacer(Pattern::Max, Limit::TimeNs(SECOND));
        pacer.claim(Mono(0), 32);
        (1..=300).for_each(|ms| pacer.wait_for_room(Mono(ms * MILLISECOND)));
        pacer.claim(Mono(301 * MILLISECOND), 32);
        assert_eq!(pacer.lateness().stalls, 0);
        pacer.claim(Mono(501 * MILLISECOND), 32);
        assert_eq!((pacer.lateness().stalls, pacer.lateness().stalled_ns), (1, 200 * MILLISECOND));
    }

    #[test]
    fn flat_out_stops_at_its_limit() {
        let mut counted = pacer(Pattern::Max, Limit::Count(40));
        assert_eq!([0, 1, 2].map(|now| counted.claim(Mono(now), 32)), [32, 8, 0]);
        let mut timed = pacer(Pattern::Max, Limit::TimeNs(100));
        assert_eq!([99, 100].map(|now| timed.claim(Mono(now), 32)), [32, 0]);
        assert_eq!(timed.next_due(), None);
    }
}
