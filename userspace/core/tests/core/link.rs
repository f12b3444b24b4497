//! A sender, a path and a receiver in virtual time, around the real pacer, meter and verdict.

use wirepace_core::measure::clock::ClockSource;
use wirepace_core::measure::meter::{Meter, Packet};
use wirepace_core::packet::frame::Encapsulation;
use wirepace_core::results::outcome::{DirectionOutcome, Drained, FlowOutcome, TrialOutcome};
use wirepace_core::results::result::{ClockBasis, TrialResult};
use wirepace_core::results::verdict::Ending;
use wirepace_core::time::{Mono, SECOND, Stamp};
use wirepace_core::trial::pacer::Pacer;
use wirepace_core::trial::{FlowSpec, PathFacts, Pattern};

/// Serves one packet at a time, and drops those that find more than `room_ns` of work waiting.
#[derive(Clone, Copy, Default)]
struct Queue {
    free_at: f64,
}

impl Queue {
    fn serve(&mut self, at: f64, service_ns: f64, room_ns: f64) -> Option<f64> {
        (self.free_at - at <= room_ns).then(|| {
            self.free_at = self.free_at.max(at) + service_ns;
            self.free_at
        })
    }
}

#[derive(Clone, Copy)]
pub struct Link {
    pub delay_ns: i64,
    /// The rate on the wire, and the buffer in bytes.
    pub bottleneck: Option<(f64, f64)>,
    /// What more happens to a packet, by its sequence number: `None` loses it.
    pub extra_delay_ns: fn(u64) -> Option<i64>,
    pub send_cost_ns: i64,
    pub receive_cost_ns: i64,
    /// When the sender freezes, and for how long.
    pub stall: Option<(i64, i64)>,
}

pub const CLEAN: Link = Link {
    delay_ns: 1_000_000,
    bottleneck: None,
    extra_delay_ns: |_| Some(0),
    send_cost_ns: 10,
    receive_cost_ns: 10,
    stall: None,
};

pub fn path() -> PathFacts {
    let encapsulation = Encapsulation::default();
    PathFacts {
        encapsulation,
        largest_payload: 8972,
        limited_by: "the MTU".into(),
        line_bps: Some(1e10),
        round_trip_ns: 2_000_000,
    }
}

impl Link {
    pub fn run(&self, spec: &FlowSpec) -> TrialResult {
        self.outcome(spec).result()
    }

    pub fn outcome(&self, spec: &FlowSpec) -> TrialOutcome {
        spec.validate().unwrap();
        let mut flow = FlowOutcome::new(spec.clone(), path().encapsulation);
        let mut pacer = Pacer::new(spec.pattern, spec.limit, spec.settings.catch_up_ns, Mono(0), 7);
        let (mut bottleneck, mut receiver) = (Queue::default(), Queue::default());
        let (mut now, mut arrivals, mut dropped) = (0, Vec::new(), 0);
        while let Some(due) = pacer.next_due() {
            now = now.max(due.0);
            now = self.stall.filter(|(at, ns)| (*at..at + ns).contains(&now)).map_or(now, |(at, ns)| at + ns);
            if pacer.claim(Mono(now), 1) == 0 {
                continue;
            }
            let (sequence, sent) = (flow.sent.packets, now);
            (flow.sent.packets, flow.sent.span_ns) = (sequence + 1, now);
            now += self.send_cost_ns;

            let mut cross = |at: f64, payload_bytes| {
                match self.bottleneck {
                    Some((bps, bytes)) => {
                        bottleneck.serve(at, flow.encapsulation.wire_bits(payload_bytes) * 1e9 / bps, bytes * 8e9 / bps)
                    }
                    None => Some(at),
                }
                .map(|at| at + self.delay_ns as f64)
            };
            let mut at = cross(sent as f64, spec.payload_bytes);
            if let Some(reply) = spec.reply() {
                at = at.and_then(|at| cross(at, reply.payload_bytes));
            }
            let at = at.zip((self.extra_delay_ns)(sequence)).map(|(at, extra)| at as i64 + extra);
            if spec.pattern == Pattern::Request {
                now = at.unwrap_or(now + SECOND);
            }
            arrivals.extend(at.map(|at| Packet {
                sequence,
                sent: Stamp(sent),
                arrived: Stamp(at),
                intact: true,
                marks: None,
            }));
        }
        flow.sent.elapsed_ns = now;
        flow.sent.account_for(&pacer);

        arrivals.sort_by_key(|packet| packet.arrived);
        let mut meter = Meter::new(spec.settings.wait_ns.unwrap_or(SECOND + self.delay_ns), 1 << 16);
        for packet in arrivals {
            match receiver.serve(
                packet.arrived.0 as f64,
                self.receive_cost_ns as f64,
                100.0 * self.receive_cost_ns as f64,
            ) {
                Some(_) => assert!(meter.record(&packet, &mut ())),
                None => dropped += 1,
            }
        }
        meter.finish(flow.sent.packets, &mut ());
        flow.tally = meter.into_block().take();
        flow.drained = Some(Drained::new(dropped, ClockBasis { clock: ClockSource::Shared, error_bound: Some(0) }));
        let (forward, reverse) = (DirectionOutcome::default(), DirectionOutcome::default());
        TrialOutcome { flows: vec![flow], forward, reverse, ending: Ending::Completed, warnings: Vec::new() }
    }
}

#[track_caller]
pub fn assert_near(got: impl Into<Option<f64>>, wanted: f64, tolerance: f64) {
    let got = got.into().expect("a figure");
    assert!((got - wanted).abs() <= tolerance * wanted.abs(), "{got} is not within {tolerance} of {wanted}");
}
