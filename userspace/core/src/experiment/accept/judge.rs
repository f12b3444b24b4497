//! Holds one direction of a step to its service's limits.

use super::steps::{Planned, StepKind, Way, bursts, peak_bps};
use crate::findings::{Notice, Shortfall};
use crate::judge::{Bound, Check, ThresholdOutcome};
use crate::measure::distribution::Stats;
use crate::packet::frame::PREAMBLE_AND_GAP;
use crate::plan::circuit::{Circuit, Percentile, RateBasis, Service};
use crate::results::record::Interval;
use crate::results::result::{FlowResult, ratio};
use crate::results::verdict::Verdict;
use crate::show::Unit;
use crate::time::MICROSECOND;

/// A rate may be this far from its limit: a valid sender can be 1% slow, and the last packet can be late.
const RATE_TOLERANCE: f64 = 0.02;
/// A shorter wait in the sending host is its usual cost, and no reason to repeat a step.
const LEAST_HOST_WAIT_NS: i64 = 200 * MICROSECOND;

pub(super) struct Measured<'a> {
    pub circuit: &'a Circuit,
    pub service: &'a Service,
    pub way: &'a Way,
    pub planned: &'a Planned,
    pub verdict: Verdict,
    pub flow: &'a FlowResult,
}

#[derive(Default)]
pub(super) struct Judgement {
    pub checks: Vec<Check>,
    pub remarks: Vec<(ThresholdOutcome, Notice)>,
    /// The hosts may have set a figure, so the step is worth repeating.
    pub is_spoiled: bool,
}

impl Judgement {
    /// `may_be_hosts` is whether the hosts could explain a failure.
    fn add(&mut self, mut check: Check, may_be_hosts: bool) {
        if check.outcome == ThresholdOutcome::Fail && may_be_hosts {
            check.outcome = ThresholdOutcome::Inconclusive;
            self.is_spoiled = true;
        }
        self.checks.push(check);
    }
}

/// What the service's own frames need counts too. The hosts' own MTU says nothing of the circuit's.
pub(super) fn mtu(service: &Service, way: &Way) -> Check {
    let overhead = way.path.encapsulation.ip_overhead();
    let (found, needed) = (way.path.largest_payload + overhead, service.mtu.max(way.payload_bytes(service) + overhead));
    let mut check = Check::new("MTU", Unit::Count, Some(found.into()), Bound::AtLeast, needed.into());
    if check.outcome == ThresholdOutcome::Fail && found >= way.hosts_mtu {
        check.outcome = ThresholdOutcome::Inconclusive;
    }
    check
}

pub(super) fn is_undecided_by_clocks(check: &Check) -> bool {
    let is_near = |value: f64| check.error_bound.is_none_or(|error| (value - check.limit).abs() <= error);
    check.unit == Unit::Ns && check.outcome == ThresholdOutcome::Inconclusive && check.value.is_some_and(is_near)
}

/// Of two steps' checks of one figure. Where limits differ, as rates' do, the later and higher one is shown.
pub(super) fn is_worse(check: &Check, than: &Check) -> bool {
    if check.outcome != than.outcome || check.limit != than.limit {
        return check.outcome >= than.outcome;
    }
    if check.bound == Bound::AtMost { check.value >= than.value } else { check.value <= than.value }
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

/// To four digits, so that the certificate shows the very limit that was applied.
fn rounded(bps: f64) -> f64 {
    format!("{bps:.3e}").parse().unwrap_or(bps)
}

fn named_for(percentile: Percentile, figure: &str) -> String {
    if percentile == Percentile::Greatest { format!("greatest {figure}") } else { format!("{figure} of {percentile}%") }
}

impl Measured<'_> {
    /// On the circuit's basis.
    fn counted_bps(&self, wire_bps: f64, packets_per_second: f64) -> f64 {
        let uncounted_bits = if self.circuit.rates == RateBasis::Frame { 8 * PREAMBLE_AND_GAP } else { 0 };
        wire_bps - packets_per_second * f64::from(uncounted_bits)
    }

    fn received_bps(&self) -> Option<f64> {
        let receiver = &self.flow.receiver;
        let rate = receiver.wire_bps.zip(receiver.packets_per_second).map(|(bps, pps)| self.counted_bps(bps, pps));
        rate.or((receiver.packets == 0).then_some(0.0))
    }

    /// In the step's second half, by when a policer's bucket has emptied.
    fn settled_bps(&self, intervals: &[Interval]) -> Option<f64> {
        let time_ns = self.planned.time_ns;
        let is_settled = |interval: &&Interval| {
            interval.flow == self.flow.name
                && interval.start_ns >= time_ns / 2
                && interval.end_ns < time_ns - time_ns / 20
        };
        let (mut bits, mut packets, mut seconds) = (0.0, 0.0, 0.0);
        for interval in intervals.iter().filter(is_settled) {
            let length = (interval.end_ns - interval.start_ns) as f64 / 1e9;
            bits += interval.wire_bps? * length;
            packets += interval.received as f64;
            seconds += length;
        }
        (seconds > 0.0).then(|| self.counted_bps(bits / seconds, packets / seconds))
    }

    fn outage_ns(&self) -> Option<i64> {
        Some(self.flow.outages.as_ref()?.iter().map(|outage| outage.duration_ns).fold(0, i64::saturating_add))
    }

    /// The share of the hold that was outage, if a limit on availability takes that time out of the other limits.
    fn excused_share(&self) -> f64 {
        let is_excused = self.planned.kind == StepKind::Hold && self.service.min_availability.is_some();
        self.outage_ns().filter(|_| is_excused).map_or(0.0, |ns| (ns as f64 / self.planned.time_ns as f64).min(1.0))
    }

    /// `spared` packets are taken as received. All that would have been sent in a pause counts as lost.
    fn loss_ratio(&self, spared: u64) -> Option<f64> {
        let sender = &self.flow.sender;
        let gap_ns = self.flow.pattern.and_then(|pattern| pattern.mean_gap_ns()).unwrap_or(f64::INFINITY);
        let unsent = (sender.paused_ns.unwrap_or(0) as f64 / gap_ns) as u64;
        let due = sender.packets + unsent;
        let outages = self.flow.outages.as_ref().map_or(0, Vec::len) as u64;
        let excused = Some(self.excused_share())
            .filter(|share| *share > 0.0)
            .map_or(0, |share| (share * due as f64) as u64 + outages);
        ratio(due.saturating_sub(self.flow.receiver.packets + spared + excused), due.saturating_sub(excused))
    }

    fn add_loss(&self, figure: &str, judgement: &mut Judgement) {
        let check =
            |spared| Check::new(figure, Unit::Ratio, self.loss_ratio(spared), Bound::AtMost, self.service.max_loss);
        judgement.add(check(0), check(self.flow.lost.unattributed).outcome == ThresholdOutcome::Pass);
    }

    fn add_least_rate(&self, figure: &str, bps: Option<f64>, wanted_bps: f64, judgement: &mut Judgement) {
        let least = rounded(wanted_bps * (1.0 - self.service.max_loss) * (1.0 - RATE_TOLERANCE));
        let lost_by_hosts = ratio(self.flow.lost.unattributed, self.flow.receiver.packets).unwrap_or(0.0);
        let is_met_without_hosts = bps.is_some_and(|bps| bps * (1.0 + lost_by_hosts) >= least);
        judgement.add(Check::new(figure, Unit::Bps, bps, Bound::AtLeast, least), is_met_without_hosts);
    }

    fn add_delays(&self, judgement: &mut Judgement) {
        let (percentile, delay) = (self.service.delay_percentile, self.flow.delay_ns);
        // Packets that waited for the sender's CPU or driver were already stamped.
        let is_of_the_tail = !matches!(percentile, Percentile::Median | Percentile::P90);
        let waits_ns = [self.flow.sender.held_ns, self.flow.sender.longest_send_ns.filter(|_| is_of_the_tail)];
        let held_ns = waits_ns.into_iter().flatten().filter(|ns| *ns > LEAST_HOST_WAIT_NS).fold(0, i64::saturating_add);
        let mut add = |figure: &str, value: Option<i64>, bound, limit: i64| {
            let may_be_hosts = value.is_some_and(|ns| ns.saturating_sub(held_ns) <= limit);
            judgement.add(Check::of_delay(&named_for(percentile, figure), value, bound, limit), may_be_hosts);
        };
        if let Some(limit) = self.service.max_delay_ns {
            add(
                "delay",
                delay.map(|delay| at(percentile, delay.stats)),
                delay.and_then(|delay| delay.basis.error_bound),
                limit,
            );
        }
        if let Some(limit) = self.service.max_delay_variation_ns {
            add("delay variation", self.flow.pdv_ns.map(|stats| at(percentile, stats)), Some(0), limit);
        }
    }

    fn add_marking(&self, judgement: &mut Judgement) {
        let (Service { name, dscp: sent, .. }, false) = (self.service, self.service.allows_remarking) else { return };
        let Some(dscp) = &self.flow.dscp else { return };
        let received: Vec<u8> = dscp.received.iter().copied().filter(|dscp| dscp != sent).collect();
        judgement.add(
            Check::new("other DSCPs received", Unit::Count, Some(received.len() as f64), Bound::AtMost, 0.0),
            false,
        );
        if !received.is_empty() {
            let shortfall = Shortfall::ClassRewritten { service: name.clone(), sent: *sent, received };
            judgement.remarks.push((ThresholdOutcome::Fail, shortfall.into()));
        }
    }

    fn add_round_trip(&self, judgement: &mut Judgement) {
        let (percentile, stats) = (self.service.delay_percentile, self.flow.delay_ns.map(|delay| delay.stats));
        if let Some(limit) = self.service.max_round_trip_ns {
            let value = stats.map(|stats| at(percentile, stats));
            return judgement.add(Check::of_delay(&named_for(percentile, "round trip"), value, Some(0), limit), false);
        }
        let offer =
            |stats: Stats| Shortfall::RoundTripOffered { service: self.service.name.clone(), round_trip_ns: stats.max };
        judgement.remarks.extend(stats.map(|stats| (ThresholdOutcome::Inconclusive, offer(stats).into())));
    }

    pub fn judge(&self, intervals: &[Interval]) -> Judgement {
        let (service, mut judgement) = (self.service, Judgement::default());
        match self.planned.kind {
            StepKind::Committed | StepKind::Hold => {
                let available = Some(1.0 - self.excused_share()).filter(|share| *share > 0.0);
                let bps = self.received_bps().zip(available).map(|(bps, share)| bps / share);
                self.add_least_rate("rate", bps, self.planned.offered_bps(service).unwrap_or(0.0), &mut judgement);
                self.add_loss("loss", &mut judgement);
                self.add_delays(&mut judgement);
                self.add_marking(&mut judgement);
            }
            StepKind::Excess => {
                self.add_least_rate("rate with excess", self.received_bps(), service.cir_bps, &mut judgement)
            }
            StepKind::Policing => {
                let (bps, most) = (self.settled_bps(intervals), rounded(peak_bps(service) * (1.0 + RATE_TOLERANCE)));
                self.add_least_rate("least policed rate", bps, service.cir_bps, &mut judgement);
                judgement.add(Check::new("greatest policed rate", Unit::Bps, bps, Bound::AtMost, most), false);
            }
            StepKind::Burst if bursts(self.circuit, service, self.way).is_none() => {
                judgement.add(Check::new("loss in bursts", Unit::Ratio, None, Bound::AtMost, service.max_loss), false);
            }
            StepKind::Burst => self.add_loss("loss in bursts", &mut judgement),
            StepKind::RoundTrip => self.add_round_trip(&mut judgement),
        }
        if let Some(least) = service.min_availability.filter(|_| self.planned.kind == StepKind::Hold) {
            let share = self.outage_ns().map(|ns| (1.0 - ns as f64 / self.planned.time_ns as f64).max(0.0));
            judgement
                .add(Check::new("availability", Unit::Ratio, share, Bound::AtLeast, least), self.flow.lost.path == 0);
        }
        if self.verdict != Verdict::Valid {
            judgement.is_spoiled = true;
            judgement.checks.iter_mut().for_each(|check| check.outcome = ThresholdOutcome::Inconclusive);
        }
        judgement
    }
}
