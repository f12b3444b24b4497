//! A sender, a path and a receiver in virtual time, around the real pacer, meter and verdict.

use fastrand::Rng;
use wirepace_core::experiment::Experiment;
use wirepace_core::measure::clock::ClockSource;
use wirepace_core::measure::incident::LossSpan;
use wirepace_core::measure::meter::{Meter, Packet};
use wirepace_core::packet::frame::Encapsulation;
use wirepace_core::results::accumulator::FlowAccumulator;
use wirepace_core::results::outcome::Drained;
use wirepace_core::results::record::Interval;
use wirepace_core::results::result::{ClockBasis, TrialResult};
use wirepace_core::results::trial::TrialAccumulator;
use wirepace_core::results::verdict::Ending;
use wirepace_core::time::{MILLISECOND, Mono, SECOND, Stamp};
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

    /// The same behind a bucket of `bucket_ns` of work, which passes at once. With no room, it is a policer.
    fn shape(&mut self, at: f64, service_ns: f64, room_ns: f64, bucket_ns: f64) -> Option<f64> {
        let room_ns = if room_ns == 0.0 && bucket_ns > 0.0 { -service_ns } else { room_ns };
        self.serve(at - bucket_ns, service_ns, room_ns + bucket_ns).map(|done| done.max(at))
    }
}

#[derive(Clone, Copy)]
pub struct Link {
    pub delay_ns: i64,
    /// The rate on the wire, and the buffer in bytes.
    pub bottleneck: Option<(f64, f64)>,
    /// The bottleneck's token bucket.
    pub bucket_bytes: f64,
    /// The share that is lost at random before the bottleneck, and after it.
    pub random_loss: [f64; 2],
    /// The most that is added to a packet's delay at random.
    pub jitter_ns: i64,
    /// When the path stops carrying packets, and for how long.
    pub outage: Option<(i64, i64)>,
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
    bucket_bytes: 0.0,
    random_loss: [0.0; 2],
    jitter_ns: 0,
    outage: None,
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

/// What one trial of an experiment leaves to the next: the time, the bottleneck's bucket, and the luck.
pub struct Session {
    pub elapsed_ns: i64,
    bottleneck: Queue,
    rng: Rng,
}

impl Session {
    pub fn new(seed: u64) -> Self {
        Self { elapsed_ns: 0, bottleneck: Queue { free_at: f64::NEG_INFINITY }, rng: Rng::with_seed(!seed) }
    }

    pub fn rest(&mut self, ns: i64) {
        self.elapsed_ns += ns;
        self.bottleneck.free_at -= ns as f64;
    }

    /// Runs a trial for the experiment, as the coordinator does.
    pub fn run(&mut self, link: &Link, spec: &FlowSpec, experiment: &mut impl Experiment) {
        let (outcome, intervals) = link.simulate(spec, experiment.interval_ns(spec), self);
        intervals.iter().for_each(|interval| experiment.interval(interval));
        let trial = outcome.result();
        let flow = &trial.flows[0];
        let wait_ns = if flow.lost.total > 0 { spec.settings.wait_ns.unwrap_or(SECOND) } else { 0 };
        let load_ns = flow.sender.span_ns.max(flow.receiver.span_ns).unwrap_or(0);
        self.rest(load_ns + wait_ns + 120 * MILLISECOND + 6 * link.delay_ns);
        experiment.absorb(&trial);
    }
}

impl Link {
    pub fn run(&self, spec: &FlowSpec) -> TrialResult {
        self.outcome(spec).result()
    }

    pub fn outcome(&self, spec: &FlowSpec) -> TrialAccumulator {
        self.simulate(spec, i64::MAX / 2, &mut Session::new(0)).0
    }

    fn simulate(&self, spec: &FlowSpec, interval_ns: i64, session: &mut Session) -> (TrialAccumulator, Vec<Interval>) {
        spec.validate().unwrap();
        let mut flow = FlowAccumulator::new(spec.clone(), path().encapsulation);
        let mut pacer = Pacer::new(spec.pattern, spec.limit, spec.settings.catch_up_ns, Mono(0), 7);
        let (Session { bottleneck, rng, .. }, mut receiver) = (session, Queue::default());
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
                let is_out = self.outage.is_some_and(|(from, ns)| (from..from + ns).contains(&(at as i64)));
                if is_out || rng.f64() < self.random_loss[0] {
                    return None;
                }
                let at = match self.bottleneck {
                    Some((bps, bytes)) => {
                        let service_ns = path().encapsulation.wire_bits(payload_bytes) * 1e9 / bps;
                        bottleneck.shape(at, service_ns, bytes * 8e9 / bps, self.bucket_bytes * 8e9 / bps)?
                    }
                    None => at,
                };
                (rng.f64() >= self.random_loss[1]).then(|| at + (self.delay_ns + rng.i64(0..=self.jitter_ns)) as f64)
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
        let origin = arrivals.first().map_or(0, |packet| packet.arrived.0);
        let (mut intervals, mut start_ns) = (Vec::new(), 0);
        let gap = |pair: &[Packet]| {
            let packets = pair[1].sequence.checked_sub(pair[0].sequence + 1).filter(|packets| *packets > 0)?;
            Some(LossSpan { start_ns: pair[0].arrived.0 - origin, end_ns: pair[1].arrived.0 - origin, packets })
        };
        let mut in_sequence = arrivals.clone();
        in_sequence.sort_by_key(|packet| packet.sequence);
        let losses: Vec<_> = in_sequence.windows(2).filter_map(gap).collect();
        for packet in arrivals {
            let boundary_ns = (packet.arrived.0 - origin) / interval_ns * interval_ns;
            if boundary_ns > start_ns {
                let tally = meter.swap(Box::default()).take();
                intervals.push(Interval::new(0, spec, flow.wire_bits(), [start_ns, boundary_ns], &tally));
                flow.tally.add(&tally);
                start_ns = boundary_ns;
            }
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
        let tally = meter.into_block().take();
        let end_ns = in_sequence.last().map_or(0, |packet| packet.arrived.0 - origin);
        intervals.push(Interval { losses, ..Interval::new(0, spec, flow.wire_bits(), [start_ns, end_ns + 1], &tally) });
        flow.tally.add(&tally);
        let mut drained = Drained::new(dropped, ClockBasis::new(ClockSource::Shared, Some(0)));
        drained.port.is_counted = true;
        (flow.drained, flow.unsent) = (Some(drained), Some(0));
        (TrialAccumulator::new(vec![flow], Ending::Completed), intervals)
    }
}

#[track_caller]
pub fn assert_near(got: impl Into<Option<f64>>, wanted: f64, tolerance: f64) {
    let got = got.into().expect("a figure");
    assert!((got - wanted).abs() <= tolerance * wanted.abs(), "{got} is not within {tolerance} of {wanted}");
}
