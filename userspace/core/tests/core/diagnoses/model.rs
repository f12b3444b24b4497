//! Two hosts and a path with planted faults. UDP crosses the simulated link packet by packet, and TCP is Reno, a round
//! trip at a time.

use fastrand::Rng;
use serde_json::json;
use wirepace_core::experiment::diagnose::{Cause, CauseCode, Location};
use wirepace_core::experiment::{Common, Experiment, Step};
use wirepace_core::findings::Warning;
use wirepace_core::host::counters::Shaper;
use wirepace_core::host::pci::Device;
use wirepace_core::host::{HostRecord, Hosts};
use wirepace_core::results::record::Interval;
use wirepace_core::results::result::{SubflowResult, TrialResult};
use wirepace_core::results::tcp::{self, Info, Sample, Stream};
use wirepace_core::results::verdict::Ending;
use wirepace_core::time::{MILLISECOND, SECOND};
use wirepace_core::trial::{Direction, Engine, FlowSettings, FlowSpec, PathFacts, TcpSpec};

use crate::link::{self, CLEAN, Link, Session};

pub const CEILING_BPS: f64 = 100e6;
const USUAL_BUFFER_BYTES: f64 = 32e6;
/// One in so many ports takes a bad member.
const MEMBERS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    BlackHole,
    Loss(f64),
    /// The transfer takes the bad member.
    BadMember(f64),
    Reordering,
    Policer {
        bps: f64,
        bucket_ns: f64,
    },
    Queue {
        bps: f64,
        buffer_ns: f64,
    },
    SmallBuffer {
        is_senders: bool,
        bytes: f64,
    },
    Shaper(f64),
    /// At the receiver.
    Firewall(f64),
    Quota {
        is_senders: bool,
        bps: f64,
    },
    BusyCore {
        is_senders: bool,
        bps: f64,
    },
    Slot {
        is_senders: bool,
        bps: f64,
    },
    /// It slows TCP, and leaves no trace.
    Hidden(f64),
}

#[derive(Clone, Copy, Debug)]
pub struct Planted {
    pub fault: Fault,
    pub direction: Direction,
}

#[derive(Clone, Debug)]
pub struct Model {
    pub round_trip_ns: i64,
    pub payload_bytes: u32,
    pub faults: Vec<Planted>,
    pub seed: u64,
}

/// One direction's faults together. Pairs are of the sender and the receiver.
#[derive(Default)]
struct Way {
    has_black_hole: bool,
    loss: f64,
    member_loss: f64,
    firewall_loss: f64,
    reorders: bool,
    /// Its rate, its buffer and its bucket.
    bottleneck: Option<(f64, f64, f64)>,
    buffer_bytes: [Option<f64>; 2],
    shaper_bps: Option<f64>,
    quota_bps: [Option<f64>; 2],
    core_bps: [Option<f64>; 2],
    slot_bps: [Option<f64>; 2],
    hidden_bps: Option<f64>,
}

impl Way {
    fn add(&mut self, fault: Fault) {
        let end = |is_senders: bool| usize::from(!is_senders);
        match fault {
            Fault::BlackHole => self.has_black_hole = true,
            Fault::Loss(share) => self.loss = share,
            Fault::BadMember(share) => self.member_loss = share,
            Fault::Reordering => self.reorders = true,
            Fault::Policer { bps, bucket_ns } => self.bottleneck = Some((bps, 0.0, bucket_ns)),
            Fault::Queue { bps, buffer_ns } => self.bottleneck = Some((bps, buffer_ns, 0.0)),
            Fault::SmallBuffer { is_senders, bytes } => self.buffer_bytes[end(is_senders)] = Some(bytes),
            Fault::Shaper(bps) => self.shaper_bps = Some(bps),
            Fault::Firewall(share) => self.firewall_loss = share,
            Fault::Quota { is_senders, bps } => self.quota_bps[end(is_senders)] = Some(bps),
            Fault::BusyCore { is_senders, bps } => self.core_bps[end(is_senders)] = Some(bps),
            Fault::Slot { is_senders, bps } => self.slot_bps[end(is_senders)] = Some(bps),
            Fault::Hidden(bps) => self.hidden_bps = Some(bps),
        }
    }

    /// The most that the hosts let TCP send.
    fn hosts_bps(&self) -> f64 {
        let limits = [self.quota_bps, self.core_bps, self.slot_bps, [self.shaper_bps, self.hidden_bps]];
        limits.into_iter().flatten().flatten().fold(f64::INFINITY, f64::min)
    }

    fn hosts(&self, direction: Direction, has_shaped: bool) -> Hosts {
        let mut ends = [HostRecord::default(), HostRecord::default()];
        let shaper =
            |bps| Shaper { kind: "tbf".into(), rate_bps: Some(bps as u64), drops: 0, overlimits: has_shaped.into() };
        ends[0].counters.shapers.extend(self.shaper_bps.map(shaper));
        ends[1].facts.nic.input_firewall = (self.firewall_loss > 0.0).then(|| "filter input".into());
        for (host, slot_bps) in ends.iter_mut().zip(self.slot_bps) {
            // Headers on the bus take about an eighth of it.
            host.facts.nic.pci.extend(slot_bps.map(|bps| card(bps * 1.15)));
        }
        if direction == Direction::Reverse {
            ends.reverse();
        }
        let [near, far] = ends.map(Some);
        Hosts { near, far }
    }
}

fn card(tlp_bps: f64) -> Device {
    let mut card = json!(Device::default());
    card["pcie"] = json!({"tlp_bps": tlp_bps, "mps": 256, "mrrs": 512});
    serde_json::from_value(card).unwrap()
}

/// A Reno sender's state and totals. Windows are in segments.
#[derive(Default)]
struct Reno {
    cwnd: f64,
    has_lost: bool,
    tokens: f64,
    now_ns: f64,
    delivered: f64,
    info: Info,
}

impl Model {
    fn way(&self, direction: Direction) -> Way {
        let mut way = Way::default();
        self.faults.iter().filter(|planted| planted.direction == direction).for_each(|planted| way.add(planted.fault));
        way
    }

    pub fn ways(&self) -> [Common; 2] {
        let path = PathFacts { largest_payload: self.payload_bytes, round_trip_ns: self.round_trip_ns, ..link::path() };
        let way = |direction| Common { direction, settings: FlowSettings::default(), path: path.clone() };
        [Direction::Forward, Direction::Reverse].map(way)
    }

    fn wire_bits(&self) -> f64 {
        link::path().encapsulation.wire_bits(self.payload_bytes)
    }

    /// A direction has one bottleneck and one fault of a kind, and a queue has room for a few packets.
    pub fn can_hold(&self, new: Planted) -> bool {
        let is_bottleneck = |fault| matches!(fault, Fault::Policer { .. } | Fault::Queue { .. });
        let clashes = |old: &Planted| {
            let is_alike = std::mem::discriminant(&old.fault) == std::mem::discriminant(&new.fault);
            old.direction == new.direction && (is_alike || is_bottleneck(old.fault) && is_bottleneck(new.fault))
        };
        let is_too_small = match new.fault {
            Fault::Queue { bps, buffer_ns: ns } | Fault::Policer { bps, bucket_ns: ns } => {
                bps * ns / 1e9 < 3.0 * self.wire_bits()
            }
            _ => false,
        };
        !self.faults.iter().any(clashes) && !is_too_small
    }

    pub fn is_named_by(&self, Planted { fault, direction }: Planted, cause: &Cause) -> bool {
        let host = |is_senders: bool| {
            if is_senders == (direction == Direction::Forward) { Location::Near } else { Location::Far }
        };
        let round_trip_ns = self.round_trip_ns as f64;
        let (codes, location): (&[CauseCode], _) = match fault {
            Fault::BlackHole => (&[CauseCode::MtuBlackHole], Location::Path),
            Fault::Loss(_) => (&[CauseCode::RandomLoss], Location::Path),
            Fault::BadMember(_) => (&[CauseCode::BadMember], Location::Path),
            Fault::Reordering => (&[CauseCode::Reordering], Location::Path),
            Fault::Policer { .. } => (&[CauseCode::Policer], Location::Path),
            Fault::Queue { buffer_ns, .. } if buffer_ns > 2.0 * round_trip_ns => {
                (&[CauseCode::LinkFull, CauseCode::Bufferbloat], Location::Path)
            }
            // A shallow buffer that TCP fills the link through all the same is only a full link.
            Fault::Queue { bps, .. } if self.rate_with_only(Planted { fault, direction }) > 0.7 * bps => {
                (&[CauseCode::LinkFull, CauseCode::ShallowBuffer], Location::Path)
            }
            Fault::Queue { .. } => (&[CauseCode::ShallowBuffer], Location::Path),
            Fault::SmallBuffer { is_senders, .. } => (&[CauseCode::TcpBufferLimit], host(is_senders)),
            Fault::Shaper(_) => (&[CauseCode::HostShaper], host(true)),
            Fault::Firewall(_) => (&[CauseCode::HostFirewall], host(false)),
            Fault::Quota { is_senders, .. } => (&[CauseCode::CpuQuota], host(is_senders)),
            Fault::BusyCore { is_senders, .. } => (&[CauseCode::BusyCpu], host(is_senders)),
            Fault::Slot { is_senders, .. } => (&[CauseCode::NarrowSlot], host(is_senders)),
            Fault::Hidden(_) => (&[], Location::Path),
        };
        let is_deep = matches!(fault, Fault::Queue { buffer_ns, .. } if buffer_ns > 0.25 * round_trip_ns);
        let is_denied = is_deep && cause.code == CauseCode::ShallowBuffer;
        codes.contains(&cause.code) && !is_denied && cause.location == location && cause.directions.contains(&direction)
    }

    /// What a transfer of 6 s settles at with this fault alone, in the mean of several.
    pub fn rate_with_only(&self, planted: Planted) -> f64 {
        let (alone, mut rng) = (Self { faults: vec![planted], ..self.clone() }, Rng::with_seed(0));
        let spec = TcpSpec {
            directions: vec![planted.direction],
            duration_ns: 6 * SECOND,
            interval_ns: SECOND,
            congestion: None,
            window_bytes: None,
            wire_bps: Some(CEILING_BPS),
            clamps_mss: false,
            zero_copy: false,
            dscp: 0,
            largest_payload: self.payload_bytes,
            wire_bits: self.wire_bits(),
        };
        (0..5).map(|_| alone.tcp(&spec, &mut rng).streams[0].settled_goodput_bps.unwrap()).sum::<f64>() / 5.0
    }

    fn round(&self, way: &Way, spec: &TcpSpec, reno: &mut Reno, rng: &mut Rng) {
        let (base_ns, segment_bytes) = (self.round_trip_ns as f64, f64::from(reno.info.segment_bytes));
        let segments = |bps: f64, ns: f64| bps * ns / 1e9 / spec.wire_bits;
        // The kernel takes half of a buffer that it tunes for its overhead.
        let [buffer, window] = way.buffer_bytes.map(|bytes| {
            spec.window_bytes.map_or(bytes.unwrap_or(USUAL_BUFFER_BYTES) / 2.0, f64::from) / segment_bytes
        });
        let sending_bps = spec.wire_bps.unwrap_or(f64::INFINITY).min(way.hosts_bps());
        let limit = way.bottleneck.filter(|(bps, ..)| *bps < sending_bps);
        let is_queued = limit.is_some_and(|(_, buffer_ns, _)| buffer_ns > 0.0);
        let by_rate = if is_queued { f64::INFINITY } else { segments(sending_bps, base_ns) };
        let sent = reno.cwnd.min(buffer).min(window).min(by_rate);

        let (mut time_ns, mut dropped) = (base_ns, 0.0);
        if let Some((bps, buffer_ns, bucket_ns)) = limit {
            let excess = sent - segments(bps, base_ns);
            if is_queued {
                // Slow start sends two segments for each that leaves the queue.
                let peak = if reno.has_lost || sent < reno.cwnd { excess } else { excess.max(sent / 2.0) };
                dropped = (peak - segments(bps, buffer_ns)).max(0.0);
                time_ns += (excess / segments(bps, 1.0)).clamp(0.0, buffer_ns);
            } else {
                dropped = (excess - reno.tokens).max(0.0);
                reno.tokens = (reno.tokens - excess).clamp(0.0, segments(bps, bucket_ns));
            }
        }
        let loss = way.loss + way.member_loss + way.firewall_loss + if way.reorders { 0.01 } else { 0.0 };
        let is_hit = rng.f64() > (1.0 - loss).powf(sent);
        let lost = (dropped + f64::from(u8::from(is_hit))).min(sent);
        reno.delivered += sent - dropped.min(sent);
        reno.now_ns += time_ns;
        reno.info.retransmits += lost.ceil() as u64;
        reno.info.rtt_ns = time_ns as i64;
        reno.info.busy_ns += time_ns as i64;
        reno.info.window_limited_ns += if sent == window { time_ns as i64 } else { 0 };
        reno.info.buffer_limited_ns += if sent == buffer && sent != window { time_ns as i64 } else { 0 };
        reno.has_lost |= lost > 0.0;
        reno.cwnd = match (lost > 0.0, reno.has_lost) {
            (true, _) => (sent / 2.0).max(2.0),
            (false, true) => reno.cwnd.min(2.0 * sent) + 1.0,
            (false, false) => 2.0 * sent,
        };
    }

    fn tcp(&self, spec: &TcpSpec, rng: &mut Rng) -> TrialResult {
        let way = self.way(spec.directions[0]);
        let is_stalled = way.has_black_hole && !spec.clamps_mss;
        let info = Info {
            congestion: "reno".into(),
            segment_bytes: spec.segment_bytes() - 12 + if is_stalled { 100 } else { 0 },
            option_bytes: 12,
            ip_header_bytes: 20,
            min_rtt_ns: self.round_trip_ns,
            rtt_ns: self.round_trip_ns,
            retransmits: is_stalled.into(),
            shaper_bps: way.shaper_bps,
            ..Info::default()
        };
        let (mut reno, mut stream) = (Reno { cwnd: 10.0, info, ..Reno::default() }, Stream::default());
        let mut bps = 0.0;
        for due_ns in (1..=spec.duration_ns / spec.interval_ns).map(|interval| interval * spec.interval_ns) {
            while reno.now_ns < due_ns as f64 && !is_stalled {
                self.round(&way, spec, &mut reno, rng);
            }
            let elapsed_ns = due_ns.max(reno.now_ns as i64);
            bps = reno.delivered * spec.wire_bits * 1e9 / elapsed_ns as f64;
            let is_at = |limit: Option<f64>| limit.is_some_and(|limit| bps > 0.7 * limit);
            let [sent, received] = [0, 1].map(|end| Sample {
                elapsed_ns,
                bytes: (reno.delivered * f64::from(reno.info.segment_bytes)) as u64,
                cpu_ns: if is_at(way.core_bps[end]) { elapsed_ns } else { elapsed_ns / 50 },
                idle_ns: Some(if is_at(way.core_bps[end]) { 0 } else { elapsed_ns / 2 }),
                throttled_ns: Some(if is_at(way.quota_bps[end]) { elapsed_ns / 2 } else { 0 }),
                buffer_limit_bytes: Some(way.buffer_bytes[end].unwrap_or(USUAL_BUFFER_BYTES) as u64)
                    .filter(|_| spec.window_bytes.is_none()),
                ..Sample::default()
            });
            stream.advance(0, "stream".into(), Some(Sample { info: Some(reno.info.clone()), ..sent }), received);
        }
        let mut trial = tcp::result(spec, &[stream], Ending::Completed, None);
        *trial.hosts = way.hosts(spec.directions[0], way.shaper_bps.is_some_and(|rate| bps > rate / 2.0));
        trial
    }

    fn link(&self, way: &Way, spec: &FlowSpec) -> Link {
        let by_member = way.member_loss / if spec.subflows() > 1 { MEMBERS as f64 } else { 1.0 };
        let by_firewall = if spec.settings.receiver.engine == Some(Engine::Kernel) { way.firewall_loss } else { 0.0 };
        let cost_ns = |bps: Option<f64>| {
            bps.map_or(10, |bps| (link::path().encapsulation.wire_bits(spec.payload_bytes) * 1e9 / bps) as i64)
        };
        Link {
            delay_ns: self.round_trip_ns / 2,
            bottleneck: way.bottleneck.map(|(bps, buffer_ns, _)| (bps, bps / 8e9 * buffer_ns)),
            bucket_bytes: way.bottleneck.map_or(0.0, |(bps, _, bucket_ns)| bps / 8e9 * bucket_ns),
            random_loss: [0.0, way.loss + by_member + by_firewall],
            jitter_ns: 50_000,
            extra_delay_ns: match way.reorders {
                true => |sequence| Some(if sequence % 25 == 0 { 10 * MILLISECOND } else { 0 }),
                false => |_| Some(0),
            },
            send_cost_ns: cost_ns(way.slot_bps[0]),
            receive_cost_ns: cost_ns(way.slot_bps[1]),
            ..CLEAN
        }
    }

    /// Runs the experiment to its end, and returns the time that took.
    pub fn conduct(&self, experiment: &mut impl Experiment) -> i64 {
        let (mut session, mut rng) = (Session::new(self.seed), Rng::with_seed(self.seed));
        while let Some(step) = experiment.next() {
            match step {
                Step::Tcp(spec) => {
                    session.rest(spec.duration_ns + SECOND + 8 * self.round_trip_ns);
                    experiment.absorb(&self.tcp(&spec, &mut rng));
                }
                Step::Udp(spec) => {
                    let way = self.way(spec.direction);
                    let link = self.link(&way, &spec);
                    session.run(&link, &spec, &mut AtHosts { experiment, way, spec: &spec, rng: &mut rng });
                }
                _ => panic!("a step that the model lacks"),
            }
        }
        session.elapsed_ns
    }
}

/// Adds to a UDP trial what the simulated link doesn't know: the hosts' records, their firewall, and the ports.
struct AtHosts<'a, E> {
    experiment: &'a mut E,
    way: Way,
    spec: &'a FlowSpec,
    rng: &'a mut Rng,
}

impl<E: Experiment> Experiment for AtHosts<'_, E> {
    type Summary = ();

    fn absorb(&mut self, trial: &TrialResult) {
        let (mut trial, way, ports) = (trial.clone(), &self.way, self.spec.subflows() as usize);
        *trial.hosts = way.hosts(self.spec.direction, false);
        if self.spec.settings.receiver.engine == Some(Engine::Kernel) {
            let by_member = way.member_loss / MEMBERS as f64;
            let (flow, all) = (&mut trial.flows[0], way.loss + by_member + way.firewall_loss);
            let (mut by_port, mut discarded) = (vec![0; ports], 0);
            for _ in 0..flow.lost.path {
                let (cause, port) = (self.rng.f64() * all, self.rng.usize(..ports));
                by_port[if cause < by_member { port / MEMBERS * MEMBERS } else { port }] += 1;
                discarded += u64::from(cause > by_member + way.loss);
            }
            flow.lost.path -= discarded;
            flow.lost.receiver += discarded;
            let sent = flow.sender.packets / ports as u64;
            let subflow = |(local_port, lost)| SubflowResult { local_port, sent, received: sent - lost, lost };
            flow.subflows = (40_000..).zip(by_port).map(subflow).collect();
            trial.add_notice(Warning::ReceiverDiscarded { packets: discarded });
        }
        self.experiment.absorb(&trial);
    }

    fn interval_ns(&self, flow: &FlowSpec) -> i64 {
        self.experiment.interval_ns(flow)
    }

    fn interval(&mut self, interval: &Interval) {
        self.experiment.interval(interval);
    }

    fn next(&mut self) -> Option<Step> {
        None
    }

    fn time_left_ns(&self) -> i64 {
        0
    }

    fn summary(&self) {}
}
