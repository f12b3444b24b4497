//! Chooses a direction's next trial from what its trials have shown.

use super::evidence::{Evidence, REACHED};
use super::path::Bottleneck;
use super::summary::Purpose;
use crate::experiment::Step;
use crate::results::tcp_stream::TcpLimit;
use crate::time::{MILLISECOND, SECOND};
use crate::trial::{Engine, FlowSpec, Limit, Pattern, TcpSpec};

/// A transfer gets this long and so many round trips to settle, up to a limit.
const SHORTEST_TRANSFER_NS: i64 = 4 * SECOND;
const ROUND_TRIPS: i64 = 30;
const LONGEST_TRANSFER_NS: i64 = 8 * SECOND;
const TRANSFER_INTERVAL_NS: i64 = 250 * MILLISECOND;
const CAPACITY_TRIAL_NS: i64 = 2 * SECOND;
const LOSS_TRIAL_NS: i64 = 4 * SECOND;
/// Each step of the ramp offers this many times what was last carried.
const RAMP: f64 = 4.0;
const LEAST_RAMP_BPS: f64 = 4e6;
const MOST_RAMP_STEPS: usize = 10;
/// Sockets on most hosts keep up with these.
const MOST_LOSS_TRIAL_BPS: f64 = 2e9;
const MOST_LOSS_TRIAL_PPS: f64 = 150e3;
/// One member in a LAG of four escapes so many ports once in a hundred times.
const PORTS: u32 = 16;
const FEWEST_PACKETS_A_PORT: u64 = 50;
/// Slow trials use smaller packets, so that there are enough to count.
const WANTED_PPS: f64 = 2500.0;
const SMALLEST_PAYLOAD: u32 = 256;
const STREAMS: usize = 4;
const WINDOW_BYTES: std::ops::RangeInclusive<f64> = 262_144.0..=268_435_456.0;
const PACED_SHARE: f64 = 0.93;

pub enum Next {
    Tcp(Purpose, TcpSpec),
    Udp(Purpose, FlowSpec),
}

impl Next {
    pub fn purpose(&self) -> Purpose {
        match self {
            Self::Tcp(purpose, _) | Self::Udp(purpose, _) => *purpose,
        }
    }

    pub fn step(&self) -> Step {
        match self {
            Self::Tcp(_, spec) => Step::Tcp(spec.clone()),
            Self::Udp(_, spec) => Step::Udp(spec.clone()),
        }
    }
}

impl Evidence {
    pub fn next(&self) -> Option<Next> {
        let steps = [
            Self::first_transfer,
            Self::clamp_mss,
            Self::enlarge_buffers,
            Self::add_streams,
            Self::raise_load,
            Self::count_loss,
            Self::count_loss_on_one_port,
            Self::count_loss_at_low_rate,
            Self::pace,
        ];
        steps.into_iter().filter_map(|step| step(self)).find(|next| !self.has_forgone(next.purpose()))
    }

    fn has_forgone(&self, purpose: Purpose) -> bool {
        self.forgone.iter().any(|(forgone, _)| *forgone == purpose)
    }

    fn at_most_allowed(&self, ns: i64) -> i64 {
        ns.min(self.limits.duration_ns.unwrap_or(ns))
    }

    pub fn plain_transfer(&self) -> TcpSpec {
        let path = &self.common.path;
        let wanted_ns = SHORTEST_TRANSFER_NS.saturating_add(path.round_trip_ns.saturating_mul(ROUND_TRIPS));
        // A sliver of an interval at the end would show as a spike.
        let wanted_ns = wanted_ns - wanted_ns % TRANSFER_INTERVAL_NS;
        TcpSpec {
            directions: vec![self.common.direction],
            duration_ns: self.at_most_allowed(wanted_ns.min(LONGEST_TRANSFER_NS)),
            interval_ns: TRANSFER_INTERVAL_NS,
            congestion: self.congestion.clone(),
            window_bytes: None,
            wire_bps: self.limits.wire_bps,
            clamps_mss: self.transfer(Purpose::Transfer).is_some_and(|transfer| transfer.met_black_hole()),
            zero_copy: false,
            dscp: self.common.settings.dscp,
            largest_payload: path.largest_payload,
            wire_bits: self.common.wire_bits(path.largest_payload),
        }
    }

    /// A host that stood still gets a second chance.
    fn first_transfer(&self) -> Option<Next> {
        let is_wanted = match self.transfers.as_slice() {
            [] => true,
            [only] => self.loads.is_empty() && only.stream.limited_by == TcpLimit::HostPaused && self.is_slow(only),
            _ => false,
        };
        is_wanted.then(|| Next::Tcp(Purpose::Transfer, self.plain_transfer()))
    }

    fn untried_transfer(&self, purpose: Purpose, spec: TcpSpec) -> Option<Next> {
        self.transfer(purpose).is_none().then_some(Next::Tcp(purpose, spec))
    }

    fn clamp_mss(&self) -> Option<Next> {
        self.untried_transfer(Purpose::ClampedMss, Some(self.plain_transfer()).filter(|spec| spec.clamps_mss)?)
    }

    /// Twice the bandwidth-delay product, since a window must also cover the recovery from a loss.
    pub fn window_for(&self, bps: f64) -> f64 {
        (2.0 * bps / 8e9 * self.common.path.round_trip_ns as f64).clamp(*WINDOW_BYTES.start(), *WINDOW_BYTES.end())
    }

    fn enlarge_buffers(&self) -> Option<Next> {
        let transfer = self.flowing().filter(|transfer| self.is_slow(transfer))?;
        // Only the sender can see that a window is full, so without its figures the trial itself has to show that.
        let is_unseen = !self.has_far_agent && transfer.stream.time_shares.is_none() && transfer.was_lossless();
        let limit_bytes = transfer.tight_buffer().map(|(_, bytes)| bytes).or(is_unseen.then_some(0))?;
        let window_bytes = self.window_for(self.ceiling_bps());
        let spec = TcpSpec { window_bytes: Some(window_bytes as u32), ..self.plain_transfer() };
        self.untried_transfer(Purpose::LargerBuffers, spec).filter(|_| 2.0 * window_bytes > limit_bytes as f64)
    }

    fn add_streams(&self) -> Option<Next> {
        let wire_bps = self.limits.wire_bps.map(|bps| bps / STREAMS as f64);
        let spec = TcpSpec { directions: vec![self.common.direction; STREAMS], wire_bps, ..self.plain_transfer() };
        self.untried_transfer(Purpose::MoreStreams, spec).filter(|_| self.has_forgone(Purpose::LargerBuffers))
    }

    fn flow(&self, wire_bps: f64, most_bytes: u32, duration_ns: i64) -> FlowSpec {
        let payload_bytes = ((wire_bps / 8.0 / WANTED_PPS) as u32).max(SMALLEST_PAYLOAD);
        let payload_bytes = payload_bytes.min(most_bytes).min(self.common.path.largest_payload);
        let gap_ns = self.common.wire_bits(payload_bytes) * 1e9 / wire_bps;
        self.common.flow(payload_bytes, Pattern::Paced { gap_ns }, Limit::TimeNs(self.at_most_allowed(duration_ns)))
    }

    pub fn offered_bps(&self, flow: &FlowSpec) -> f64 {
        flow.pattern.mean_gap_ns().map_or(0.0, |gap_ns| self.common.wire_bits(flow.payload_bytes) * 1e9 / gap_ns)
    }

    /// A load that wasn't carried and settled at no rate may have met a stall, so it is repeated once.
    fn raise_load(&self) -> Option<Next> {
        let mended = self.mended().filter(|transfer| self.is_slow(transfer))?;
        let wanted_bps = match self.ramp().next_back() {
            None => (RAMP * mended.wire_bps).max(LEAST_RAMP_BPS),
            Some(last) if last.bottleneck_bps.is_some() => return None,
            Some(last) if last.was_carried() && last.asked_bps < 0.99 * self.ceiling_bps() => RAMP * last.asked_bps,
            Some(last) if !last.was_carried() && self.ramp().filter(|load| !load.was_carried()).count() == 1 => {
                last.asked_bps
            }
            Some(_) => return None,
        };
        let flow = self.flow(wanted_bps.min(self.ceiling_bps()), u32::MAX, CAPACITY_TRIAL_NS);
        (self.ramp().count() < MOST_RAMP_STEPS).then_some(Next::Udp(Purpose::Capacity, flow))
    }

    /// Sockets meet the hosts' firewalls, as the transfer did.
    fn loss_flow(&self, wire_bps: f64, ports: u32) -> FlowSpec {
        // After a stall the ports send together, and that must not overflow the bottleneck.
        let room_bytes = Bottleneck::of(self).map_or(f64::INFINITY, |found| found.room_bytes());
        let most_bytes = ((room_bytes / f64::from(2 * PORTS)) as u32).max(SMALLEST_PAYLOAD);
        let wire_bps = wire_bps.min(MOST_LOSS_TRIAL_PPS * 8.0 * f64::from(most_bytes));
        let mut flow = self.flow(wire_bps, most_bytes, LOSS_TRIAL_NS);
        flow.settings.sender.engine = Some(Engine::Kernel);
        flow.settings.receiver.engine = Some(Engine::Kernel);
        let has_enough = flow.expected_packets() >= Some(u64::from(ports) * FEWEST_PACKETS_A_PORT);
        flow.settings.spread = Some(if has_enough { ports } else { 1 });
        flow
    }

    fn safe_bps(&self) -> f64 {
        (self.carried_bps().min(self.attainable_bps()) / 2.0).clamp(LEAST_RAMP_BPS / 40.0, MOST_LOSS_TRIAL_BPS)
    }

    /// It runs after a fast transfer too, whose one port may have missed a bad member of a LAG.
    fn count_loss(&self) -> Option<Next> {
        let is_wanted = self.has_far_agent && self.loss_trial().is_none();
        is_wanted.then(|| Next::Udp(Purpose::Loss, self.loss_flow(self.safe_bps(), PORTS)))
    }

    fn count_loss_on_one_port(&self) -> Option<Next> {
        self.loss_trial().is_none().then(|| Next::Udp(Purpose::LossOnOnePort, self.loss_flow(self.safe_bps(), 1)))
    }

    fn count_loss_at_low_rate(&self) -> Option<Next> {
        let first = self.loss_trial().filter(|load| load.loss.is_measurable())?;
        let flow = self.loss_flow(first.asked_bps / 4.0, first.flow.subflows.len().max(1) as u32);
        self.load(Purpose::LossAtLowRate).is_none().then_some(Next::Udp(Purpose::LossAtLowRate, flow))
    }

    /// A transfer that a shallow buffer or a policer holds down gains from never overflowing it.
    fn pace(&self) -> Option<Next> {
        let (bottleneck, mended) = (Bottleneck::of(self)?, self.mended()?);
        let is_held_down = mended.retransmits() > 0 && mended.wire_bps < REACHED * self.attainable_bps();
        let wire_bps = PACED_SHARE * bottleneck.bps / mended.spec.directions.len() as f64;
        let spec =
            TcpSpec { wire_bps: Some(wire_bps), duration_ns: self.plain_transfer().duration_ns, ..mended.spec.clone() };
        let could_gain = bottleneck.is_policer || bottleneck.is_shallow(self);
        self.untried_transfer(Purpose::Paced, spec).filter(|_| is_held_down && could_gain)
    }

    /// A trial's time with its set-up, its probes of the idle path, and the wait for lost packets.
    pub fn cost_ns(&self, next: &Next) -> i64 {
        self.common.whole_ns(match next {
            Next::Tcp(_, spec) => spec.duration_ns + 1500 * MILLISECOND,
            Next::Udp(_, flow) => flow.duration_ns().unwrap_or(0) + SECOND,
        })
    }

    /// The transfer and the count of loss are always run, and the other trials leave time for the latter.
    pub fn has_time_for(&self, next: &Next, left_ns: i64) -> bool {
        let reserved_ns =
            self.count_loss().or_else(|| self.count_loss_on_one_port()).map_or(0, |loss| self.cost_ns(&loss));
        matches!(next.purpose(), Purpose::Transfer | Purpose::Loss | Purpose::LossOnOnePort)
            || self.cost_ns(next) + reserved_ns <= left_ns
    }

    /// Most directions take about four trials.
    pub fn usual_time_left_ns(&self) -> i64 {
        let trials_left = 4_usize.saturating_sub(self.transfers.len() + self.loads.len()).max(1);
        trials_left as i64 * self.cost_ns(&Next::Tcp(Purpose::Transfer, self.plain_transfer()))
    }
}
