//! The bottleneck's rate and buffer, from the longest burst that loses nothing (RFC 9004).
//!
//! A burst that overflows delivers the buffer plus what drained while it was being sent. Two such bursts of different
//! lengths give the rate, and with it the buffer. A policer's bucket does the same, but delays no packet.

mod sent;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub(super) use self::sent::Sent;
use super::loss::LossCount;
use super::trend::{self, Intervals};
use super::{Common, Experiment, LimitedBy, Step, median};
use crate::findings::{Reason, Result};
use crate::named::named;
use crate::results::record::Interval;
use crate::results::result::TrialResult;
use crate::time::{MILLISECOND, SECOND};
use crate::trial::{FlowSpec, Limit, Pattern};
use crate::units::{LONGEST_DURATION_NS, Rate};

/// Lengths are narrowed down to this share, or to the coarse one once `MOST_RESTING_NS` has gone on rests.
const RESOLUTION: f64 = 0.02;
const COARSE_RESOLUTION: f64 = 0.2;
const MOST_RESTING_NS: i64 = 30 * SECOND;
/// A loss counts once it has been repeated, so that a stray one doesn't end the search.
const TRIES: usize = 2;
const RATE_TRIES: usize = 3;
/// Bursts no faster than this against the bottleneck don't fill its buffer in a measurable way.
const CLEAR_MARGIN: f64 = 0.95;
/// For a sender with no set rate, whose bursts must have some limit.
const UNPACED_GAP_NS: f64 = 2000.0;
/// A bucket that refills sooner than this does so while the next trial is set up.
const SHORTEST_REST_NS: i64 = 50 * MILLISECOND;
const LONGEST_REST_NS: i64 = 10 * SECOND;
/// A check for background loss lasts as long as this many of the longest burst. Rare loss gets several.
const CONTROL_LENGTHS: f64 = 6.0;
const MOST_CONTROLS: usize = 4;
const ENOUGH_BURSTS_OF_LOSS: f64 = 15.0;
/// Hosts add this much delay to a burst by themselves.
pub(super) const HOST_DELAY_NS: f64 = 2e6;
/// A bottleneck that holds fewer packets than this delays them too little to tell what it is.
const FEWEST_HELD: f64 = 4.0;

named! {
    /// What holds a burst that is faster than the bottleneck.
    Limiter { Queue = "queue", Policer = "policer" }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Summary {
    pub payload_bytes: u32,
    pub bottleneck_wire_bps: Option<f64>,
    #[serde(default)]
    pub limiter: Option<Limiter>,
    /// Of Ethernet frames, with any bucket of a shaper. `None` for a policer.
    pub buffer_bytes: Option<u64>,
    /// The time that the full queue takes to drain. `None` for a policer.
    pub buffer_ns: Option<f64>,
    /// What passes at once above the rate: a policer's bucket, or that part of a shaper's `buffer_bytes`.
    #[serde(default)]
    pub bucket_bytes: Option<u64>,
    /// `None` if there is background loss.
    pub longest_lossless_packets: Option<u64>,
    /// Loss that doesn't rise with the rate.
    #[serde(default)]
    pub background_loss_ratio: Option<f64>,
    /// The rate within the bursts, as sent.
    pub burst_wire_bps: Option<f64>,
    pub limited_by: Option<LimitedBy>,
    /// Why figures are missing, if they are.
    pub reason: Option<String>,
    /// A stable name for `reason`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason_code: Option<String>,
}

#[derive(Clone, Copy)]
enum Trial {
    Burst {
        packets: u64,
    },
    /// A slow, even flow, which only background loss can harm.
    Control {
        gap_ns: f64,
        packets: u64,
    },
}

pub struct Burst {
    common: Common,
    payload_bytes: u32,
    gap_ns: f64,
    most_packets: u64,
    /// How long that many take, if the sender keeps up.
    longest_ns: f64,
    bursts: Vec<Sent>,
    controls: Vec<LossCount>,
    /// The controls' loss, if there was enough to give a ratio.
    background: Option<LossCount>,
    running: Option<Trial>,
    intervals: Intervals,
    /// Before each burst, so that a token bucket is full.
    rest_ns: i64,
    rested: bool,
    resting_ns: i64,
}

impl Burst {
    /// `limit` is that of the longest burst.
    pub fn new(common: Common, payload_bytes: u32, rate: Rate, limit: Limit) -> Result<Self> {
        let gap_ns = common.path.gap_ns(rate, payload_bytes)?.unwrap_or(0.0);
        let planned_gap_ns = if gap_ns > 0.0 { gap_ns } else { UNPACED_GAP_NS };
        let most_packets = match limit {
            Limit::Count(count) => count,
            Limit::TimeNs(ns) => (ns as f64 / planned_gap_ns) as u64,
        };
        let burst = Self {
            common,
            payload_bytes,
            gap_ns,
            most_packets: most_packets.max(2),
            longest_ns: most_packets as f64 * planned_gap_ns,
            bursts: Vec::new(),
            controls: Vec::new(),
            background: None,
            running: None,
            intervals: Intervals::default(),
            rest_ns: 0,
            rested: true,
            resting_ns: 0,
        };
        burst.flow(Trial::Burst { packets: burst.most_packets }).validate().map(|()| burst)
    }

    fn flow(&self, trial: Trial) -> FlowSpec {
        match trial {
            Trial::Burst { packets } => self.common.burst(self.payload_bytes, self.gap_ns, packets),
            Trial::Control { gap_ns, packets } => {
                self.common.flow(self.payload_bytes, Pattern::Paced { gap_ns }, Limit::Count(packets))
            }
        }
    }

    fn is_lossy(&self, burst: &Sent) -> bool {
        burst.is_lossy(self.background.as_ref())
    }

    fn of_length(&self, packets: u64) -> impl Iterator<Item = &Sent> {
        self.bursts.iter().filter(move |burst| burst.packets == packets)
    }

    /// The longest lossless burst below the shortest that lost packets every time, and that one.
    fn bracket(&self) -> (u64, Option<u64>) {
        let always_loses = |packets: &u64| {
            self.of_length(*packets).count() >= TRIES && self.of_length(*packets).all(|burst| self.is_lossy(burst))
        };
        let high = self.bursts.iter().map(|burst| burst.packets).filter(always_loses).min();
        let lossless =
            self.bursts.iter().filter(|burst| !self.is_lossy(burst) && high.is_none_or(|high| burst.packets < high));
        (lossless.map(|burst| burst.packets).max().unwrap_or(0), high)
    }

    /// Two lengths that overflow by far, for the rate.
    fn long_lengths(&self, high: u64) -> [u64; 2] {
        [2 * high, (32 * high).max(1000).min(self.most_packets.max(4 * high))]
    }

    fn next_length(&self) -> Option<u64> {
        let (low, high) = self.bracket();
        let unconfirmed = self
            .bursts
            .last()
            .filter(|last| self.is_lossy(last) && last.packets > low && high.is_none_or(|high| last.packets < high));
        let resolution = if self.resting_ns < MOST_RESTING_NS { RESOLUTION } else { COARSE_RESOLUTION };
        match (unconfirmed, high) {
            (Some(last), _) => Some(last.packets),
            (None, None) => (low < self.most_packets).then(|| (2 * low).clamp(2, self.most_packets)),
            (None, Some(high)) if high - low > 1.max((high as f64 * resolution) as u64) => Some(low.midpoint(high)),
            (None, Some(high)) => {
                self.long_lengths(high).into_iter().find(|packets| self.of_length(*packets).count() < RATE_TRIES)
            }
        }
    }

    /// Loss that fits no buffer may be background loss. The longest burst shows a rate that is safe to check that at.
    fn next_trial(&self) -> Option<Trial> {
        let bursts_of_loss = self.background.as_ref().map_or(0.0, LossCount::bursts);
        let needs_control = match self.controls.len() {
            0 => self.conclude(&mut Summary::default()) == Err(Reason::LossUnlikeBuffer {}),
            controls => controls < MOST_CONTROLS && bursts_of_loss < ENOUGH_BURSTS_OF_LOSS,
        };
        if !needs_control {
            return self.next_length().map(|packets| Trial::Burst { packets });
        }
        let Some(longest) = self.of_length(self.most_packets).next() else {
            return Some(Trial::Burst { packets: self.most_packets });
        };
        let mean_rate = longest.received as f64 / longest.receiving_ns.max(longest.sending_ns);
        let gap_ns = 2.0 / longest.overflow_rate.map_or(mean_rate, |rate| rate.min(mean_rate));
        let packets = (CONTROL_LENGTHS * longest.sending_ns.min(self.longest_ns) / gap_ns).ceil() as u64;
        Some(Trial::Control { gap_ns, packets }).filter(|control| self.flow(*control).validate().is_ok())
    }

    /// Packets a nanosecond. The difference between two lengths cancels a shaper's allowance at the start.
    fn drain_rate(&self, high: u64) -> Option<f64> {
        // Other traffic and a busy host only slow a burst down, so each length is represented by its fastest.
        let pace = |burst: &&Sent| burst.receiving_ns.max(burst.sending_ns) / burst.received as f64;
        let fastest = |packets| {
            self.of_length(packets).filter(|burst| burst.host.is_none()).min_by(|a, b| pace(a).total_cmp(&pace(b)))
        };
        let [shorter, longer] = self.long_lengths(high).map(fastest);
        let rate = |(a, b): (&Sent, &Sent)| (b.received as f64 - a.received as f64) / (b.receiving_ns - a.receiving_ns);
        shorter.zip(longer).map(rate)
    }

    fn conclude(&self, summary: &mut Summary) -> std::result::Result<(), Reason> {
        let (low, high) = self.bracket();
        let bps = |per_ns: f64| per_ns * 1e9 * self.common.path.encapsulation.wire_bits(self.payload_bytes);
        let rates = self.bursts.iter().filter(|burst| burst.sending_ns > 0.0 && burst.packets >= low);
        let sent_rate = median(rates.map(|burst| (burst.packets - 1) as f64 / burst.sending_ns));
        summary.burst_wire_bps = sent_rate.map(bps);
        summary.background_loss_ratio = self.background.as_ref().map(LossCount::ratio);
        summary.longest_lossless_packets = (low > 0 && self.background.is_none()).then_some(low);
        if self.next_length().is_some() {
            return Err(Reason::ExperimentCutShort {});
        }
        let Some(high) = high else {
            if let Some(loss_ratio) = summary.background_loss_ratio {
                summary.limited_by = Some(LimitedBy::RandomLoss);
                return Err(Reason::OnlyBackgroundLoss { loss_ratio });
            }
            let kept_up = sent_rate.is_some_and(|rate| rate * self.gap_ns > CLEAR_MARGIN);
            summary.limited_by = Some(if kept_up { LimitedBy::Request } else { LimitedBy::Sender });
            return Err(Reason::NoBurstLost {});
        };
        if let Some(host) = self.of_length(high).find_map(|burst| burst.host) {
            summary.limited_by = Some(host);
            return Err(match host {
                LimitedBy::Unknown => Reason::BurstLossUnattributed {},
                host => Reason::HostDroppedFirst { host: host.to_string() },
            });
        }
        summary.limited_by = Some(LimitedBy::Path);

        let unlike = || Reason::LossUnlikeBuffer {};
        let is_unattributed = self.bursts.iter().filter_map(|burst| burst.host).all(|host| host == LimitedBy::Unknown);
        let rate = match self.drain_rate(high) {
            Some(rate) => rate,
            None if is_unattributed => return Err(Reason::BurstLossUnattributed {}),
            None => return Err(Reason::HostsDroppedLongBursts {}),
        };
        let sent_rate =
            sent_rate.filter(|sent_rate| rate > 0.0 && rate < CLEAR_MARGIN * sent_rate).ok_or_else(unlike)?;
        let [overflowing, longest] =
            self.long_lengths(high).map(|packets| self.of_length(packets).filter(|burst| burst.host.is_none()));
        let held = median(overflowing.map(|burst| burst.held(rate))).ok_or_else(unlike)?;
        // The shortest burst that is seen to overflow has filled the buffer, and then lost what it lost.
        let overflow = median(self.of_length(high).map(|burst| burst.loss.lost as f64)).unwrap_or(0.0);
        let by_rfc_9004 = high as f64 * (1.0 - rate / sent_rate) - overflow;
        let all_overflow = self.bursts.iter().all(|burst| self.is_lossy(burst) || burst.packets < 2 * high);
        if (held - by_rfc_9004).abs() > 0.3 * by_rfc_9004 + 3.0 || !all_overflow {
            return Err(unlike());
        }
        summary.bottleneck_wire_bps = Some(bps(rate));
        // A busy host only adds delay, so the burst that was delayed least shows the path's.
        let calmest = longest.min_by(|a, b| a.queueing_ns.total_cmp(&b.queueing_ns)).ok_or_else(unlike)?;
        self.name_limiter(summary, held, rate, calmest);
        Ok(())
    }

    /// A queue delays what it holds, and a bucket of tokens doesn't.
    fn name_limiter(&self, summary: &mut Summary, held: f64, rate: f64, overflowing: &Sent) {
        let frame_bytes = f64::from(self.common.path.encapsulation.frame_bytes(self.payload_bytes));
        let bytes = |packets: f64| Some((packets * frame_bytes) as u64);
        let queued = overflowing.queueing_ns * rate;
        let is_undelayed = overflowing.queueing_ns < HOST_DELAY_NS + 4.0 * overflowing.jitter_ns && queued < held / 4.0;
        if held >= FEWEST_HELD && is_undelayed {
            summary.limiter = Some(Limiter::Policer);
            summary.bucket_bytes = bytes(held + 1.0);
            return;
        }
        summary.limiter = (held >= FEWEST_HELD).then_some(Limiter::Queue);
        summary.buffer_bytes = bytes(held);
        summary.buffer_ns = Some(held / rate);
        if held - queued > 0.1 * held + FEWEST_HELD {
            summary.bucket_bytes = bytes(held - queued);
            summary.buffer_ns = Some(overflowing.queueing_ns);
        }
    }

    /// Rests for longer if `burst` shows a bucket that the rests so far can't have filled. What overflowed it until
    /// now did so too soon, and is forgotten.
    fn allow_for_bucket(&mut self, burst: &Sent) -> bool {
        let refill_ns = burst.refill_ns().unwrap_or(0.0) as i64;
        if refill_ns <= self.rest_ns.max(SHORTEST_REST_NS) || self.rest_ns == LONGEST_REST_NS {
            return false;
        }
        self.rest_ns = refill_ns.saturating_add(refill_ns / 4).min(LONGEST_REST_NS);
        let background = self.background.as_ref();
        self.bursts.retain(|burst| !burst.is_lossy(background));
        true
    }
}

impl Common {
    /// One burst of `packets`.
    pub(super) fn burst(&self, payload_bytes: u32, gap_ns: f64, packets: u64) -> FlowSpec {
        let period_ns = (gap_ns.max(1.0) * packets as f64).min(LONGEST_DURATION_NS as f64);
        self.flow(payload_bytes, Pattern::Burst { gap_ns, packets, period_ns }, Limit::Count(packets))
    }
}

impl Experiment for Burst {
    type Summary = Summary;

    fn next(&mut self) -> Option<Step> {
        self.running = self.next_trial();
        let trial = self.running?;
        if !std::mem::replace(&mut self.rested, true) {
            self.resting_ns += self.rest_ns;
            return Some(Step::Rest { ns: self.rest_ns });
        }
        Some(Step::Udp(self.flow(trial)))
    }

    fn interval_ns(&self, flow: &FlowSpec) -> i64 {
        trend::interval_ns(flow)
    }

    fn interval(&mut self, interval: &Interval) {
        self.intervals.add(interval);
    }

    fn absorb(&mut self, trial: &TrialResult) {
        let Some(flow) = trial.flows.first() else { return };
        let (trend, loss) = self.intervals.take(flow);
        let burst = Sent::new(flow, trend, &loss);
        if let Some(Trial::Control { .. }) = self.running.take() {
            self.controls.push(loss);
            let pooled: LossCount = self.controls.iter().sum();
            self.background = Some(pooled.without_outage()).filter(LossCount::is_measurable);
        } else if !self.allow_for_bucket(&burst) {
            self.bursts.push(burst);
        }
        self.rested = self.rest_ns == 0;
    }

    fn time_left_ns(&self) -> i64 {
        let trials_left =
            if self.next_trial().is_some() { 24_i64.saturating_sub(self.bursts.len() as i64).max(2) } else { 0 };
        let wait_ns = self.common.settings.wait_ns.unwrap_or(SECOND);
        trials_left * self.common.whole_ns(wait_ns / 2 + self.rest_ns + 10 * MILLISECOND)
    }

    fn summary(&self) -> Summary {
        let mut summary = Summary { payload_bytes: self.payload_bytes, ..Summary::default() };
        if let Err(reason) = self.conclude(&mut summary) {
            summary.reason = Some(reason.to_string());
            summary.reason_code = Some(reason.code().into());
        }
        summary
    }
}
