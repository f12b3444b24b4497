//! The steps of a service activation test, and the flows that each sends.

use std::collections::VecDeque;

use crate::findings::{Failure, Result};
use crate::named::named;
use crate::packet::frame::PREAMBLE_AND_GAP;
use crate::packet::probe::PROBE_BYTES;
use crate::plan::circuit::{Circuit, RateBasis, Service};
use crate::time::SECOND;
use crate::trial::{Direction, FlowSettings, FlowSpec, Limit, PathFacts, Pattern};

/// The policing test offers this much of the committed and excess rates together.
const OVERSHOOT: f64 = 1.25;
/// Without a burst size in the file, this empties a bucket of over a second in the step's first half.
const POLICING_NS: i64 = 10 * SECOND;
/// Bursts go at this many times the committed rate, or at the port's.
const BURST_SPEED: f64 = 4.0;
const FEWEST_BURSTS: i64 = 3;
/// The path checks before a trial take their share of the bucket.
const SPARED_FRAMES: f64 = 4.0;
const ROUND_TRIPS: std::ops::RangeInclusive<i64> = 20..=100;

named! {
    StepKind {
        /// At a share of the committed rate, or all of it.
        Committed = "committed",
        /// At the committed and excess rates together.
        Excess = "excess",
        Policing = "policing",
        Burst = "burst",
        /// Small requests and replies, on the idle circuit.
        RoundTrip = "round-trip",
        /// All services at once, each at its committed rate.
        Hold = "hold",
    }
}

/// One direction of the circuit.
#[derive(Clone, Debug)]
pub struct Way {
    pub direction: Direction,
    pub path: PathFacts,
    /// The least MTU of the two hosts' own interfaces.
    pub hosts_mtu: u32,
}

impl Way {
    pub(super) fn payload_bytes(&self, service: &Service) -> u32 {
        service.frame_bytes.saturating_sub(self.path.encapsulation.frame_bytes(0))
    }

    /// Whether the path's MTU allows the service's frames. Fails if they are too small for a probe.
    pub(super) fn carries(&self, service: &Service) -> Result<bool> {
        let smallest = service.mix.map_or(service.frame_bytes, |mix| mix.sizes()[0].frame_bytes.into());
        let least = self.path.encapsulation.frame_bytes(PROBE_BYTES as u32);
        if smallest < least {
            return Err(Failure::input(format!(
                "on this path the smallest frame that holds a probe is {least} bytes, not {smallest}"
            ))
            .hint("raise `frame_size`, or the smallest size of `mix`"));
        }
        Ok(self.payload_bytes(service) <= self.path.largest_payload)
    }
}

#[derive(Clone, Debug)]
pub(super) struct Planned {
    pub kind: StepKind,
    /// Of the committed rate.
    share: f64,
    pub time_ns: i64,
    /// Their numbers in the circuit.
    pub services: Vec<usize>,
}

fn mean_frame_bytes(service: &Service) -> f64 {
    service.mix.map_or(service.frame_bytes.into(), |mix| mix.mean_frame_bytes())
}

/// The bits that a frame of this size counts for in the circuit's rates.
pub(super) fn counted_bits(circuit: &Circuit, frame_bytes: f64) -> f64 {
    8.0 * (frame_bytes + if circuit.rates == RateBasis::Wire { PREAMBLE_AND_GAP.into() } else { 0.0 })
}

pub(super) fn peak_bps(service: &Service) -> f64 {
    service.cir_bps + service.eir_bps.unwrap_or(0.0)
}

/// The time that the committed rate takes to fill the bucket.
fn refill_ns(service: &Service) -> Option<i64> {
    service.cbs_bytes.map(|bytes| (8e9 * bytes as f64 / service.cir_bps) as i64)
}

pub(super) fn plan(circuit: &Circuit, services: &[usize]) -> VecDeque<Planned> {
    let mut all = VecDeque::new();
    for &number in services {
        let service = &circuit.services[number];
        let step = |kind, share, time_ns| Planned { kind, share, time_ns, services: vec![number] };
        let share = |step: u32| f64::from(step) / f64::from(circuit.steps);
        all.extend((1..=circuit.steps).map(|place| step(StepKind::Committed, share(place), circuit.step_ns)));
        all.extend(service.eir_bps.map(|_| step(StepKind::Excess, 1.0, circuit.step_ns)));
        // The overshoot empties a bucket in four refills, and an excess bucket may be as large again.
        let policing_ns =
            refill_ns(service).map_or(POLICING_NS, |ns| ns.saturating_mul(16)).max(circuit.step_ns).max(SECOND);
        all.extend(service.tests_policing.then(|| step(StepKind::Policing, 1.0, policing_ns)));
        all.extend(
            refill_ns(service).map(|ns| step(StepKind::Burst, 1.0, circuit.step_ns.max(3 * FEWEST_BURSTS * ns))),
        );
        all.extend(service.max_round_trip_ns.map(|_| Planned::round_trip(number)));
    }
    let hold = Planned { kind: StepKind::Hold, share: 1.0, time_ns: circuit.hold_ns, services: services.into() };
    all.extend((!services.is_empty()).then_some(hold));
    all
}

/// Bursts that would just empty a full bucket, which refills while they last. `None` if the port is too slow for any.
pub(super) fn bursts(circuit: &Circuit, service: &Service, way: &Way) -> Option<Pattern> {
    let frame_bytes = f64::from(service.frame_bytes);
    let committed_gap_ns = counted_bits(circuit, frame_bytes) * 1e9 / service.cir_bps;
    let line_gap_ns = way.path.line_bps.map_or(0.0, |bps| 8e9 * (frame_bytes + f64::from(PREAMBLE_AND_GAP)) / bps);
    let gap_ns = line_gap_ns.max(committed_gap_ns / BURST_SPEED);
    let drained_share = Some(1.0 - gap_ns / committed_gap_ns).filter(|share| *share > 0.1)?;
    let in_bucket = 8.0 * service.cbs_bytes? as f64 / counted_bits(circuit, frame_bytes);
    let packets = ((in_bucket - SPARED_FRAMES) / drained_share).max(1.0) as u64;
    // The pause is twice what the bucket needs, so that no lateness leaves it short.
    Some(Pattern::Burst { gap_ns, packets, period_ns: packets as f64 * gap_ns + 2.0 * in_bucket * committed_gap_ns })
}

impl Planned {
    pub fn round_trip(service: usize) -> Self {
        Self { kind: StepKind::RoundTrip, share: 0.0, time_ns: SECOND, services: vec![service] }
    }

    /// `None` for a step that has no steady rate.
    pub fn offered_bps(&self, service: &Service) -> Option<f64> {
        match self.kind {
            StepKind::Committed | StepKind::Hold => Some(self.share * service.cir_bps),
            StepKind::Excess => Some(peak_bps(service)),
            StepKind::Policing => Some(OVERSHOOT * peak_bps(service)),
            StepKind::Burst | StepKind::RoundTrip => None,
        }
    }

    pub fn interval_ns(&self) -> i64 {
        if self.kind == StepKind::Policing { self.time_ns / 10 } else { SECOND.max(self.time_ns / 10_000) }
    }

    /// After the step, for queues to drain and buckets to fill.
    pub fn rest_ns(&self, circuit: &Circuit) -> i64 {
        let refills = self.services.iter().filter_map(|number| refill_ns(&circuit.services[*number]));
        match (self.kind, refills.max()) {
            (StepKind::Excess | StepKind::Policing, refill_ns) => SECOND.max(2 * refill_ns.unwrap_or(0)),
            (_, refill_ns) => 2 * refill_ns.unwrap_or(0),
        }
    }

    pub fn flow(&self, circuit: &Circuit, service: &Service, way: &Way, settings: FlowSettings) -> FlowSpec {
        let mut settings = FlowSettings { dscp: service.dscp, ..settings };
        let mut payload_bytes = way.payload_bytes(service);
        let (pattern, limit) = match (self.offered_bps(service), self.kind) {
            (Some(bps), _) => {
                settings.mix = service.mix;
                let gap_ns = counted_bits(circuit, mean_frame_bytes(service)) * 1e9 / bps;
                (Pattern::Paced { gap_ns }, Limit::TimeNs(self.time_ns))
            }
            (None, StepKind::Burst) => match bursts(circuit, service, way) {
                Some(pattern @ Pattern::Burst { packets, period_ns, .. }) => {
                    let bursts = ((self.time_ns as f64 / period_ns) as u64).max(FEWEST_BURSTS as u64);
                    (pattern, Limit::Count(bursts * packets))
                }
                // The step is inconclusive, whatever becomes of this packet.
                _ => (Pattern::Paced { gap_ns: 1e6 }, Limit::Count(1)),
            },
            (None, _) => {
                payload_bytes = PROBE_BYTES as u32;
                let count =
                    (5 * SECOND / way.path.round_trip_ns.max(1)).clamp(*ROUND_TRIPS.start(), *ROUND_TRIPS.end());
                (Pattern::Request, Limit::Count(count as u64))
            }
        };
        if self.offered_bps(service).is_none() {
            settings.spread = None;
        }
        let flow = FlowSpec::new(way.direction, payload_bytes, pattern, limit, settings);
        FlowSpec { name: service.flow_name(way.direction), ..flow }
    }
}
