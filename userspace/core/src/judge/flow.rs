//! The least and the most of each of a flow's figures that the path can have caused.

use super::check::{Bound, Check, ThresholdOutcome};
use crate::measure::distribution::Stats;
use crate::measure::event::Place;
use crate::plan::circuit::Percentile;
use crate::results::result::{FlowResult, TrialResult, ratio};
use crate::results::verdict::Verdict;
use crate::show::Unit;
use crate::time::{MICROSECOND, SECOND};
use crate::trial::Pattern;

/// A shorter wait in the sending host is its usual cost, and part of every delay.
const LEAST_HOST_WAIT_NS: i64 = 200 * MICROSECOND;

/// The time in which a flow should have been sent and wasn't, by where the fault was.
#[derive(Clone, Debug, Default)]
pub struct MissedTimes(pub Vec<(Place, i64)>);

impl MissedTimes {
    /// The pauses of its sender, and the time after a source fell silent.
    pub fn of(flow: &FlowResult) -> Self {
        let mut missed = Self::default();
        let mut unplaced_ns = flow.sender.paused_ns.unwrap_or(0);
        for outage in flow.outages.iter().flatten() {
            let paused_ns = outage.paused_ns.unwrap_or(0).min(unplaced_ns);
            missed.add(outage.place.unwrap_or(Place::Unattributed), paused_ns);
            unplaced_ns = unplaced_ns.saturating_sub(paused_ns);
        }
        // The worker and the session time a pause apart, and differ by a tick or two.
        let place = missed.0.last().filter(|_| unplaced_ns < SECOND).map_or(Place::Unattributed, |(place, _)| *place);
        missed.add(place, unplaced_ns);
        missed.add(Place::Path, flow.source.as_ref().and_then(|source| source.silent_ns).unwrap_or(0));
        missed
    }

    pub fn add(&mut self, place: Place, more_ns: i64) {
        match self.0.iter_mut().find(|(own, _)| *own == place) {
            Some((_, ns)) => *ns = ns.saturating_add(more_ns).max(0),
            None if more_ns > 0 => self.0.push((place, more_ns)),
            None => {}
        }
    }

    pub fn at(&self, place: Place) -> i64 {
        self.0.iter().find(|(own, _)| *own == place).map_or(0, |(_, ns)| *ns)
    }

    pub fn total_ns(&self) -> i64 {
        self.0.iter().fold(0, |sum, (_, ns)| sum.saturating_add(*ns))
    }
}

/// A flow's result, and how much of what was asked it covers.
pub struct Measured<'a> {
    pub flow: &'a FlowResult,
    pub verdict: Verdict,
    /// The path was offered the whole load, and every packet was accounted for. Without that, nothing passes.
    pub is_whole: bool,
    pub measured_ns: i64,
    pub missed: MissedTimes,
}

impl<'a> Measured<'a> {
    pub fn of(trial: &TrialResult, flow: &'a FlowResult) -> Self {
        let span_ns = flow.sender.span_ns.or(flow.receiver.span_ns).unwrap_or(0);
        let measured_ns = span_ns.saturating_sub(flow.sender.paused_ns.unwrap_or(0)).max(0);
        let is_whole = Self::is_whole(trial.verdict, &trial.flows);
        Self { flow, verdict: trial.verdict, is_whole, measured_ns, missed: MissedTimes::of(flow) }
    }

    /// A host that dropped some packets leaves the rest measured. One that sent too few leaves the path untested.
    pub fn is_whole(verdict: Verdict, flows: &[FlowResult]) -> bool {
        let was_offered = |flow: &FlowResult| flow.pattern.is_some() && flow.sender.share_offered.is_none();
        match verdict {
            Verdict::Valid => true,
            Verdict::SenderLimited if flows.iter().all(|flow| flow.lost.sender == 0) => false,
            Verdict::SenderLimited | Verdict::ReceiverLimited => flows.iter().all(was_offered),
            Verdict::Interrupted | Verdict::Failed => false,
        }
    }

    /// Time that was missed for another reason than the path says nothing of it, so it is left out, up to half.
    pub fn is_mostly_unmeasured(&self) -> bool {
        self.missed.total_ns() - self.missed.at(Place::Path) > self.measured_ns
    }

    fn may_pass(&self) -> bool {
        self.is_whole && !self.is_mostly_unmeasured()
    }

    /// A corrupt packet is as useless as a lost one (RFC 7680, section 2.5).
    fn harmed(&self) -> u64 {
        self.flow.sender.packets.saturating_sub(self.flow.receiver.packets)
    }

    pub(super) fn harmed_in_doubt(&self) -> u64 {
        self.flow.lost.off_path().saturating_sub(self.flow.lost_upstream.unwrap_or(0))
    }

    /// All that would have been sent in `missed_ns` counts as lost too.
    fn share_lost(&self, packets: u64, missed_ns: i64) -> Option<f64> {
        let missed = missed_ns as f64 / (missed_ns as f64 + self.measured_ns as f64).max(1.0);
        ratio(packets, self.flow.sender.packets).map(|lost| lost + (1.0 - lost) * missed)
    }

    fn proven_loss(&self) -> Option<f64> {
        self.share_lost(self.harmed().saturating_sub(self.harmed_in_doubt()), self.missed.at(Place::Path))
    }

    pub fn loss(&self, figure: &str, limit: f64) -> Check {
        let (down_ns, unknown_ns) = (self.missed.at(Place::Path), self.missed.at(Place::Unattributed));
        let most_harmed = self.harmed().saturating_add(self.flow.received_in_doubt.unwrap_or(0));
        let most = self.share_lost(most_harmed, down_ns.saturating_add(unknown_ns)).filter(|_| self.may_pass());
        Check::new(figure, Unit::Ratio, self.share_lost(self.harmed(), down_ns), Bound::AtMost, limit)
            .between(self.proven_loss(), most)
    }

    fn packets_per_second(&self) -> Option<f64> {
        Some(1e9 / self.flow.pattern?.mean_gap_ns()?)
    }

    fn seconds(&self) -> f64 {
        ((self.measured_ns as f64 + self.missed.total_ns() as f64) / 1e9).round().max(1.0)
    }

    /// The share of the flow's time that was available.
    pub fn available_share(&self) -> Option<f64> {
        Some((1.0 - self.flow.availability?.unavailable_seconds as f64 / self.seconds()).max(0.0))
    }

    /// Y.1563 counts loss only in available time.
    pub fn loss_while_available(&self, figure: &str, limit: f64) -> Check {
        let Some(availability) = self.flow.availability.filter(|found| found.unavailable_seconds > 0) else {
            return self.loss(figure, limit);
        };
        let pps = self.packets_per_second().unwrap_or(0.0);
        let due = self.available_share().unwrap_or(0.0) * self.seconds() * pps;
        let harmed = availability.lost_while_available as f64 + self.flow.corrupt.unwrap_or(0) as f64;
        let unsent_in_doubt = (self.missed.total_ns() - self.missed.at(Place::Path)) as f64 / 1e9 * pps;
        let share = |packets: f64| (due > 0.0).then(|| (packets / due).clamp(0.0, 1.0));
        let least = share(harmed - self.harmed_in_doubt() as f64 - unsent_in_doubt);
        Check::new(figure, Unit::Ratio, share(harmed), Bound::AtMost, limit)
            .between(least, share(harmed).filter(|_| self.may_pass()))
    }

    pub fn availability(&self, limit: f64) -> Check {
        let share = self.available_share();
        let most = self.flow.availability.map(|found| 1.0 - found.unavailable_seconds_on_path as f64 / self.seconds());
        Check::new("availability", Unit::Ratio, share, Bound::AtLeast, limit)
            .between(share.filter(|_| self.may_pass()), most)
    }

    /// `bps` is what arrived of `offered_bps`, on the same basis.
    pub fn rate(&self, figure: &str, bps: Option<f64>, offered_bps: f64, bound: Bound, limit: f64) -> Check {
        let has_doubt = self.harmed_in_doubt() > 0 || self.missed.total_ns() > self.missed.at(Place::Path);
        let at_best = self.proven_loss().map(|share| (offered_bps * (1.0 - share)).max(bps.unwrap_or(0.0)));
        let most = if self.may_pass() && !has_doubt { bps } else { at_best };
        let check = Check::new(figure, Unit::Bps, bps, bound, limit);
        match bound {
            Bound::AtLeast => check.between(bps.filter(|_| self.may_pass()), most),
            Bound::AtMost => check.between(bps, most.filter(|_| self.may_pass())),
        }
    }

    /// How long packets that were already stamped can have waited in the sending host. `None` if its queue was full,
    /// and of unknown length.
    fn wait_in_sender_ns(&self, percentile: Percentile) -> Option<i64> {
        let sender = &self.flow.sender;
        let is_of_the_tail = !matches!(percentile, Percentile::Median | Percentile::P90);
        let is_long = |ns: &i64| *ns > LEAST_HOST_WAIT_NS;
        let sending_ns =
            sender.longest_send_ns.filter(|ns| sender.large_batch_packets.is_some() || is_of_the_tail && is_long(ns));
        let long_waits_ns = [sender.held_ns, sender.backlog_ns].into_iter().flatten().filter(is_long).chain(sending_ns);
        let was_full = self.flow.pattern == Some(Pattern::Max) || sender.blocked_ns > Some(LEAST_HOST_WAIT_NS);
        (!was_full).then(|| long_waits_ns.fold(0, i64::saturating_add))
    }

    fn time(
        &self,
        figure: &str,
        stats: Option<Stats>,
        error_ns: Option<i64>,
        percentile: Percentile,
        limit_ns: i64,
    ) -> Check {
        let value_ns = stats.map(|stats| at(percentile, stats));
        let without_sender = |stats: Stats| match self.wait_in_sender_ns(percentile) {
            Some(wait_ns) => at(percentile, stats).saturating_sub(wait_ns).max(stats.min),
            None => stats.min,
        };
        // A packet that a host dropped may have been the latest.
        let saw_all = self.may_pass() && self.flow.lost.nic == 0 && self.flow.lost.receiver == 0;
        let name = match percentile {
            Percentile::Greatest => format!("greatest {figure}"),
            _ => format!("{figure} of {percentile}%"),
        };
        let mut check = Check::of_delay(&name, value_ns, error_ns, limit_ns)
            .between_delays(stats.map(without_sender), value_ns.filter(|_| saw_all));
        // A packet that never arrives is infinitely late (RFC 7679, section 3.4).
        if self.flow.receiver.packets == 0 && self.flow.lost.path > 0 {
            check.outcome = ThresholdOutcome::Fail;
        }
        check
    }

    /// One way, or there and back for a flow of requests.
    pub fn delay(&self, percentile: Percentile, limit_ns: i64) -> Check {
        let (stats, error_ns) = self.flow.delay_ns.map(|delay| (delay.stats, delay.basis.error_bound)).unzip();
        match self.flow.pattern {
            Some(Pattern::Request) => {
                self.time("round trip", stats, error_ns.flatten().or(Some(0)), percentile, limit_ns)
            }
            _ => self.time("delay", stats, error_ns.flatten(), percentile, limit_ns),
        }
    }

    pub fn delay_variation(&self, percentile: Percentile, limit_ns: i64) -> Check {
        self.time("delay variation", self.flow.pdv_ns, self.flow.pdv_error_bound_ns, percentile, limit_ns)
    }
}

fn at(percentile: Percentile, stats: Stats) -> i64 {
    match percentile {
        Percentile::Median => stats.p50,
        Percentile::P90 => stats.p90,
        Percentile::P99 => stats.p99,
        Percentile::P999 => stats.p999,
        Percentile::Greatest => stats.max,
    }
}
