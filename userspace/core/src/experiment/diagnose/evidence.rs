//! What the trials of one direction measured. All rates are on the wire.

use super::summary::{CauseCode, Location, Purpose, Way};
use crate::experiment::Common;
use crate::experiment::bottleneck::Discarded;
use crate::experiment::burst::Sent;
use crate::experiment::loss::LossCount;
use crate::experiment::trend::Trend;
use crate::host::HostRecord;
use crate::host::counters::Shaper;
use crate::results::result::{FlowResult, TrialResult};
use crate::results::tcp_stream::StreamResult;
use crate::trial::{Direction, TcpSpec};

/// A transfer with this share of a rate has reached it. Slow start and a busy host cost the rest.
pub const REACHED: f64 = 0.8;
/// A change that raises the rate by less than this may have been chance.
pub const CLEAR_GAIN: f64 = 1.25;
/// The kernel's overhead takes up to three quarters of a buffer, so one this much larger than a window can be its limit.
pub const MOST_BUFFER_OVER_WINDOW: f64 = 6.0;
/// A path that settles below this share of the load is full, since random loss takes less.
const FULL: f64 = 0.85;
/// TCP's header with timestamps is this much longer than UDP's.
const EXTRA_HEADER_BYTES: f64 = 24.0;

/// What the user and the server allow.
#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    /// `None` leaves TCP unpaced, and holds UDP to the speed of the hosts' ports.
    pub wire_bps: Option<f64>,
    /// Of one trial.
    pub duration_ns: Option<i64>,
}

/// An end of one direction.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Sender,
    Receiver,
}

impl Role {
    pub const BOTH: [Self; 2] = [Self::Sender, Self::Receiver];

    pub fn location(self, direction: Direction) -> Location {
        if (self == Self::Sender) == (direction == Direction::Forward) { Location::Near } else { Location::Far }
    }

    pub fn host(self, direction: Direction, trial: &TrialResult) -> Option<&HostRecord> {
        if self.location(direction) == Location::Near { trial.hosts.near.as_ref() } else { trial.hosts.far.as_ref() }
    }
}

/// A TCP trial.
pub struct Transfer {
    pub purpose: Purpose,
    pub spec: TcpSpec,
    pub trial: TrialResult,
    /// The first of its streams.
    pub stream: StreamResult,
    /// Of all streams, once they had settled.
    pub goodput_bps: f64,
    pub wire_bps: f64,
}

impl Transfer {
    pub fn new(purpose: Purpose, spec: TcpSpec, trial: &TrialResult) -> Option<Self> {
        let stream = trial.streams.first()?.clone();
        let settled = |stream: &StreamResult| stream.settled_goodput_bps.or(stream.goodput_bps);
        let goodput_bps: f64 = trial.streams.iter().filter_map(settled).fold(0.0, |sum, bps| sum + bps);
        let overhead_bytes = spec.wire_bits / 8.0 - f64::from(spec.largest_payload) + EXTRA_HEADER_BYTES;
        let segment_bytes = f64::from(stream.segment_bytes.unwrap_or(spec.segment_bytes()).max(1));
        let wire_bps = goodput_bps * (1.0 + overhead_bytes / segment_bytes);
        Some(Self { purpose, spec, trial: trial.clone(), stream, goodput_bps, wire_bps })
    }

    pub fn retransmits(&self) -> u64 {
        self.trial.streams.iter().filter_map(|stream| stream.retransmits).fold(0, u64::saturating_add)
    }

    pub fn met_black_hole(&self) -> bool {
        self.stream.reason_code.as_deref() == Some(CauseCode::MtuBlackHole.name())
    }

    pub fn gains_on(&self, earlier: &Self) -> bool {
        self.wire_bps > CLEAR_GAIN * earlier.wire_bps
    }

    pub fn bytes_in_flight(&self, round_trip_ns: f64) -> f64 {
        self.goodput_bps / 8e9 * round_trip_ns
    }

    /// Whether its sender is known to have sent nothing twice.
    pub fn was_lossless(&self) -> bool {
        self.trial.streams.iter().all(|stream| stream.retransmits == Some(0))
    }

    /// The end whose largest buffer is no more than a few times what the transfer kept in flight, with that size.
    pub fn tight_buffer(&self) -> Option<(Role, u64)> {
        let (stream, shares) = (&self.stream, self.stream.time_shares?);
        let in_flight_bytes = self.bytes_in_flight(stream.mean_rtt_ns?);
        let tight = |role, limit: Option<u64>| {
            Some((role, limit.filter(|it| *it as f64 <= MOST_BUFFER_OVER_WINDOW * in_flight_bytes)?))
        };
        let receiver = tight(Role::Receiver, stream.receive_buffer_limit_bytes).filter(|_| shares.receive_window > 0.1);
        // Where the receiver's buffer is unknown, the window that it offers stands in.
        let is_window_full = stream.receive_buffer_limit_bytes.is_none() && shares.receive_window > 0.5;
        let receiver = receiver.or(is_window_full.then_some((Role::Receiver, in_flight_bytes as u64)));
        // The kernel books time to the send buffer only while all of it is in flight, so it books too little.
        let is_senders = shares.send_buffer > 0.02 || self.retransmits() == 0;
        receiver.or(tight(Role::Sender, stream.send_buffer_limit_bytes).filter(|_| is_senders))
    }
}

/// A UDP trial.
pub struct Load {
    pub purpose: Purpose,
    pub trial: TrialResult,
    pub flow: FlowResult,
    pub asked_bps: f64,
    pub sent_bps: f64,
    pub delivered_bps: f64,
    /// The rate that it settled at, if that was well under the rate sent and is proven to be the path's.
    pub bottleneck_bps: Option<f64>,
    pub loss: LossCount,
    pub as_burst: Sent,
    pub discarded: Discarded,
}

impl Load {
    pub fn new(
        purpose: Purpose,
        asked_bps: f64,
        trial: &TrialResult,
        flow: &FlowResult,
        trend: Trend,
        loss: LossCount,
    ) -> Self {
        let (sent_bps, sustained_bps) = (flow.sender.wire_bps.unwrap_or(0.0), trend.sustained_bps(flow));
        // A sender's catching up doesn't explain an overload that also lost much while the sender kept time.
        let between_ports = flow.lost.path.saturating_add(flow.sender.catch_up_loss.unwrap_or(0));
        let is_paths = between_ports >= flow.lost.total / 2 && flow.lost.path >= flow.lost.total / 5;
        Self {
            purpose,
            trial: trial.clone(),
            flow: flow.clone(),
            asked_bps,
            sent_bps,
            delivered_bps: sustained_bps.or(flow.receiver.wire_bps).unwrap_or(0.0),
            bottleneck_bps: sustained_bps.filter(|bps| is_paths && *bps < FULL * sent_bps),
            as_burst: Sent::new(flow, trend, &loss),
            loss: loss.without_outage(),
            discarded: Discarded::of(trial),
        }
    }

    pub fn was_carried(&self) -> bool {
        self.delivered_bps >= FULL * self.asked_bps
    }
}

pub struct Evidence {
    pub common: Common,
    pub limits: Limits,
    pub congestion: Option<String>,
    /// If not, nothing is known of the far host, and it gives only totals.
    pub has_far_agent: bool,
    /// The speed of the slower of the hosts' ports.
    port_bps: Option<f64>,
    pub transfers: Vec<Transfer>,
    pub loads: Vec<Load>,
    /// The trials that could not be run, and why.
    pub forgone: Vec<(Purpose, String)>,
}

impl Evidence {
    pub fn new(common: Common, limits: Limits, congestion: Option<String>, port_bps: Option<f64>) -> Self {
        let (transfers, loads, forgone) = Default::default();
        Self { common, limits, congestion, has_far_agent: true, port_bps, transfers, loads, forgone }
    }

    pub fn forgo(&mut self, purpose: Purpose, why: &str) {
        self.forgone.push((purpose, why.into()));
    }

    /// The most that is offered. Infinite if nothing sets a limit.
    pub fn ceiling_bps(&self) -> f64 {
        [self.limits.wire_bps, self.port_bps].into_iter().flatten().fold(f64::INFINITY, f64::min)
    }

    pub fn is_slow(&self, transfer: &Transfer) -> bool {
        transfer.wire_bps < REACHED * self.ceiling_bps()
    }

    /// The latest for this purpose.
    pub fn transfer(&self, purpose: Purpose) -> Option<&Transfer> {
        self.transfers.iter().rfind(|transfer| transfer.purpose == purpose)
    }

    pub fn load(&self, purpose: Purpose) -> Option<&Load> {
        self.loads.iter().rfind(|load| load.purpose == purpose)
    }

    /// The first transfer that got its segments through.
    pub fn flowing(&self) -> Option<&Transfer> {
        self.transfer(Purpose::ClampedMss).or(self.transfer(Purpose::Transfer))
    }

    /// The transfer that was given more room in flight.
    pub fn widened(&self) -> Option<&Transfer> {
        self.transfer(Purpose::LargerBuffers).or(self.transfer(Purpose::MoreStreams))
    }

    /// The transfer with the remedies that worked, which shows what limits it next.
    pub fn mended(&self) -> Option<&Transfer> {
        let flowing = self.flowing()?;
        Some(self.widened().filter(|widened| widened.gains_on(flowing)).unwrap_or(flowing))
    }

    pub fn loss_trial(&self) -> Option<&Load> {
        self.load(Purpose::Loss).or(self.load(Purpose::LossOnOnePort))
    }

    pub fn ramp(&self) -> impl DoubleEndedIterator<Item = &Load> {
        self.loads.iter().filter(|load| load.purpose == Purpose::Capacity)
    }

    /// The trial that filled the path, and the rate that got through. Loss that is as heavy at a low rate is no
    /// bottleneck.
    pub fn overload(&self) -> Option<(&Load, f64)> {
        let (load, bps) = self.ramp().rev().find_map(|load| Some((load, load.bottleneck_bps?)))?;
        let passed_at_low_rate = 1.0 - self.loss_trial().map_or(0.0, |slow| slow.loss.ratio());
        let is_bad_ports = self.loss_trial().is_some_and(|slow| {
            let lost_share = 1.0 - bps / load.sent_bps;
            slow.flow.subflows.iter().any(|port| port.lost as f64 > 0.7 * lost_share * port.sent as f64)
        });
        (bps < FULL * passed_at_low_rate * load.sent_bps && !is_bad_ports).then_some((load, bps))
    }

    /// The highest rate that the path was seen to carry.
    pub fn carried_bps(&self) -> f64 {
        // A total takes in what a full queue delivered after the sending had ended.
        let has_true_rate = |load: &&Load| self.has_far_agent || load.flow.lost.total <= load.flow.sender.packets / 10;
        let of_udp = self.loads.iter().filter(has_true_rate).map(|load| load.delivered_bps);
        let highest = self.transfers.iter().map(|transfer| transfer.wire_bps).chain(of_udp).fold(0.0, f64::max);
        self.overload().map_or(highest, |(_, bps)| bps)
    }

    /// A shaper at the sender that held the transfer's packets back, with its rate.
    pub fn shaper(&self) -> Option<(&Shaper, f64)> {
        let transfer = self.mended()?;
        let shapers = &Role::Sender.host(self.common.direction, &transfer.trial)?.counters.shapers;
        let active = shapers.iter().filter(|shaper| shaper.overlimits > 0);
        let mut with_rates = active.filter_map(|shaper| Some((shaper, shaper.rate_bps? as f64)));
        with_rates.find(|(_, bps)| *bps < REACHED * self.ceiling_bps() && transfer.wire_bps < CLEAR_GAIN * bps)
    }

    /// The lowest of the rates that no transfer can pass: the ceiling, a shaper's and the bottleneck's.
    pub fn attainable_bps(&self) -> f64 {
        let limits = [self.shaper().map(|(_, bps)| bps), self.overload().map(|(_, bps)| bps)];
        limits.into_iter().flatten().fold(self.ceiling_bps(), f64::min)
    }

    /// `None` until the transfer has run.
    pub fn outline(&self, ruled_out: Vec<CauseCode>, untested: Vec<CauseCode>) -> Option<Way> {
        let (transfer, path) = (self.transfer(Purpose::Transfer)?, &self.common.path);
        Some(Way {
            direction: self.common.direction,
            mtu: path.largest_payload + path.encapsulation.ip_overhead(),
            round_trip_ns: path.round_trip_ns,
            congestion: transfer.stream.congestion.clone(),
            goodput_bps: transfer.goodput_bps,
            wire_bps: transfer.wire_bps,
            is_slow: self.is_slow(transfer),
            bottleneck_wire_bps: self.overload().map(|(_, bps)| bps),
            carried_wire_bps: self.carried_bps(),
            ruled_out,
            untested,
        })
    }
}
