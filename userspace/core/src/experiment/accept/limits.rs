//! The limits that each step holds one direction of a service to.

use super::steps::{Planned, StepKind, Way, bursts, peak_bps};
use crate::findings::{Notice, Shortfall};
use crate::judge::{Bound, Check, Measured, MissedTimes, ThresholdOutcome};
use crate::plan::circuit::{Circuit, Service};
use crate::results::record::Interval;
use crate::results::result::{Dscp, FlowResult, ReceiverResult};
use crate::results::verdict::Verdict;
use crate::show::Unit;
use crate::trial::Pattern;

/// A rate may be this far from its limit: a valid sender can be 1% slow, and the last packet can be late.
const RATE_TOLERANCE: f64 = 0.02;

/// What a step's limits alone don't say.
pub(super) type Remark = (ThresholdOutcome, Notice);

pub(super) struct Limits<'a> {
    pub circuit: &'a Circuit,
    pub service: &'a Service,
    pub way: &'a Way,
    pub planned: &'a Planned,
    pub measured: Measured<'a>,
}

/// What the service's own frames need counts too. The hosts' own MTU says nothing of the circuit's.
pub(super) fn mtu(service: &Service, way: &Way) -> Check {
    let overhead = way.path.encapsulation.ip_overhead();
    let (found, needed) = (way.path.largest_payload + overhead, service.mtu.max(way.payload_bytes(service) + overhead));
    Check::new("MTU", Unit::Count, Some(found.into()), Bound::AtLeast, needed.into())
        .between(Some(found.into()), (found < way.hosts_mtu).then_some(found.into()))
}

/// The limits of a step that has not run.
pub(super) fn untested(circuit: &Circuit, service: &Service, way: &Way, planned: &Planned) -> Vec<Check> {
    let flow = FlowResult {
        pattern: (planned.kind == StepKind::RoundTrip).then_some(Pattern::Request),
        dscp: Some(Dscp { sent: None, received: Vec::new() }),
        ..FlowResult::default()
    };
    let missed = MissedTimes::default();
    let measured = Measured { flow: &flow, verdict: Verdict::Interrupted, is_whole: false, measured_ns: 0, missed };
    let checks = Limits { circuit, service, way, planned, measured }.checks(&[]);
    checks.into_iter().map(|check| Check::new(&check.figure, check.unit, None, check.bound, check.limit)).collect()
}

/// Of two steps' checks of one figure. Where limits differ, as rates' do, the later and higher one is shown.
pub(super) fn is_worse(check: &Check, than: &Check) -> bool {
    if check.outcome != than.outcome || check.limit != than.limit {
        return check.outcome >= than.outcome;
    }
    if check.bound == Bound::AtMost { check.value >= than.value } else { check.value <= than.value }
}

/// The rate at which a flow arrived, on the circuit's basis.
pub fn received_bps(circuit: &Circuit, receiver: &ReceiverResult) -> Option<f64> {
    let rate = receiver.wire_bps.zip(receiver.packets_per_second).map(|(bps, pps)| circuit.counted_bps(bps, pps));
    rate.or((receiver.packets == 0).then_some(0.0))
}

/// To four digits, so that the certificate shows the very limit that was applied.
fn rounded(bps: f64) -> f64 {
    format!("{bps:.3e}").parse().unwrap_or(bps)
}

impl Limits<'_> {
    /// In the step's second half, by when a policer's bucket has emptied.
    fn settled_bps(&self, intervals: &[Interval]) -> Option<f64> {
        let time_ns = self.planned.time_ns;
        let is_settled = |interval: &&Interval| {
            interval.flow == self.measured.flow.name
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
        (seconds > 0.0).then(|| self.circuit.counted_bps(bits / seconds, packets / seconds))
    }

    fn offered_bps(&self) -> f64 {
        self.planned.offered_bps(self.service).unwrap_or(0.0)
    }

    /// Over `share` of the step's time.
    fn least_rate(&self, figure: &str, bps: Option<f64>, share: f64, wanted_bps: f64) -> Check {
        let least = rounded(wanted_bps * (1.0 - self.service.max_loss) * (1.0 - RATE_TOLERANCE));
        let bps = bps.filter(|_| share > 0.0).map(|bps| bps / share);
        self.measured.rate(figure, bps, self.offered_bps() / share.max(f64::EPSILON), Bound::AtLeast, least)
    }

    /// Other DSCPs than the service's own, if the path may not rewrite it and any were seen.
    fn other_dscps(&self) -> Option<Vec<u8>> {
        let dscp = self.measured.flow.dscp.as_ref().filter(|_| !self.service.allows_remarking)?;
        Some(dscp.received.iter().copied().filter(|dscp| *dscp != self.service.dscp).collect())
    }

    fn at_committed_rate(&self) -> Vec<Check> {
        let Self { service, measured, .. } = self;
        // A limit on availability takes the unavailable time out of the other limits.
        let min_availability = service.min_availability.filter(|_| self.planned.kind == StepKind::Hold);
        let (share, loss) = match min_availability {
            Some(_) => {
                (measured.available_share().unwrap_or(1.0), measured.loss_while_available("loss", service.max_loss))
            }
            None => (1.0, measured.loss("loss", service.max_loss)),
        };
        let mut checks = vec![
            self.least_rate(
                "rate",
                received_bps(self.circuit, &self.measured.flow.receiver),
                share,
                self.offered_bps(),
            ),
            loss,
        ];
        checks.extend(service.max_delay_ns.map(|limit_ns| measured.delay(service.delay_percentile, limit_ns)));
        checks.extend(service.max_delay_variation_ns.map(|ns| measured.delay_variation(service.delay_percentile, ns)));
        checks.extend(self.other_dscps().map(|others| {
            let count = Some(others.len() as f64);
            Check::new("other DSCPs received", Unit::Count, count, Bound::AtMost, 0.0)
                .between(count, count.filter(|_| measured.is_whole))
        }));
        checks.extend(min_availability.map(|least| measured.availability(least)));
        checks
    }

    pub fn checks(&self, intervals: &[Interval]) -> Vec<Check> {
        let Self { service, measured, .. } = self;
        match self.planned.kind {
            StepKind::Committed | StepKind::Hold => self.at_committed_rate(),
            StepKind::Excess => vec![self.least_rate(
                "rate with excess",
                received_bps(self.circuit, &self.measured.flow.receiver),
                1.0,
                service.cir_bps,
            )],
            StepKind::Policing => {
                let (bps, most) = (self.settled_bps(intervals), rounded(peak_bps(service) * (1.0 + RATE_TOLERANCE)));
                vec![
                    self.least_rate("least policed rate", bps, 1.0, service.cir_bps),
                    measured.rate("greatest policed rate", bps, self.offered_bps(), Bound::AtMost, most),
                ]
            }
            StepKind::Burst if bursts(self.circuit, service, self.way).is_none() => {
                vec![Check::new("loss in bursts", Unit::Ratio, None, Bound::AtMost, service.max_loss)]
            }
            StepKind::Burst => vec![measured.loss("loss in bursts", service.max_loss)],
            StepKind::RoundTrip => Vec::from_iter(
                service.max_round_trip_ns.map(|limit_ns| measured.delay(service.delay_percentile, limit_ns)),
            ),
        }
    }

    pub fn remark(&self) -> Option<Remark> {
        let service = self.service.name.clone();
        match self.planned.kind {
            StepKind::Committed | StepKind::Hold => {
                let received = self.other_dscps().filter(|others| !others.is_empty())?;
                Some((
                    ThresholdOutcome::Fail,
                    Shortfall::ClassRewritten { service, sent: self.service.dscp, received }.into(),
                ))
            }
            StepKind::RoundTrip if self.service.max_round_trip_ns.is_none() => {
                let round_trip_ns = self.measured.flow.delay_ns?.stats.max;
                Some((ThresholdOutcome::Inconclusive, Shortfall::RoundTripOffered { service, round_trip_ns }.into()))
            }
            StepKind::Excess | StepKind::Policing | StepKind::Burst | StepKind::RoundTrip => None,
        }
    }
}
