//! Keeps a trial's receivers on their senders' clocks, and says how far that can be trusted.

use wirepace_core::findings::Warning;
use wirepace_core::measure::clock::{ClockSource, Steering};
use wirepace_core::results::result::ClockBasis;
use wirepace_core::time::{ClockMap, Mono, SECOND};
use wirepace_core::trial::{Timestamp, TimestampChoice};
use wirepace_datapath::PortSet;

use super::receivers::{Receivers, ReceivingLeg};
use crate::agent::context::Context;
use crate::agent::peer_path::PeerPath;
use crate::agent::timebase::{Timebase, host_clock, wall_step_ns};
use crate::control::message::HostClock;

pub struct Clocks {
    pub own: HostClock,
    /// The relation to the peer's clock. Only one-way flows that this agent receives need one.
    pub timebase: Option<Timebase>,
    next_steer: Mono,
}

impl Clocks {
    pub fn new() -> Self {
        Self { own: host_clock(), timebase: None, next_steer: Mono::default() }
    }

    /// To the clock that this agent stamps its packets with.
    pub fn own_map(&self) -> ClockMap {
        ClockMap::fixed(self.own.anchor_ns)
    }

    /// To the clock that a one-way flow's packets are stamped with.
    pub fn sender_map(&self) -> ClockMap {
        self.timebase.as_ref().map_or(self.own_map(), Timebase::map)
    }

    /// How often the clocks must be compared under load.
    pub fn probe_period_ns(&self) -> i64 {
        let needs_probes = self.timebase.as_ref().is_some_and(|timebase| !timebase.is_shared());
        if needs_probes { Steering::PERIOD_NS } else { SECOND }
    }

    pub fn steer_if_due(&mut self, receivers: &mut Receivers, context: &mut Context<'_>, now: Mono) {
        if now >= self.next_steer {
            self.steer(receivers, context, now);
        }
    }

    pub fn steer(&mut self, receivers: &mut Receivers, context: &mut Context<'_>, now: Mono) {
        self.next_steer = now + Steering::PERIOD_NS;
        if let Some(timebase) = &mut self.timebase {
            timebase.steer(&context.path.side_channel.fit(), now);
        }
        context.ports.steer_nic_clocks();
        for ReceivingLeg { leg, route, inbound, .. } in receivers.legs.values_mut() {
            // A reply carries its request's stamp, which is this agent's own.
            let sender = if leg.spec.pattern.is_echo() { self.own_map() } else { self.sender_map() };
            let wants_nic_stamps = leg.spec.settings.timestamp != Some(TimestampChoice::Software);
            inbound.steer(sender, context.ports.nic_clock(&route.ingress).filter(|_| wants_nic_stamps));
        }
    }

    /// The basis of all delays that a receiver has measured up to `now`.
    pub fn basis(&mut self, receiving: &ReceivingLeg, path: &PeerPath, ports: &mut PortSet, now: Mono) -> ClockBasis {
        let end = receiving.inbound.totals().and_then(|totals| totals.last_arrival).unwrap_or(now);
        let mut basis = match self.timebase.as_mut().filter(|_| !receiving.leg.spec.pattern.is_echo()) {
            Some(timebase) => timebase.basis(&path.side_channel.fit(), end, &host_clock()),
            None => ClockBasis::new(ClockSource::Shared, Some(self.own.read_error_ns)),
        };
        if receiving.timestamp() == Timestamp::Hardware {
            let nic_bound_ns = ports.nic_clock_bound_ns(&receiving.route.ingress);
            basis.error_bound = basis.error_bound.zip(nic_bound_ns).map(|(hosts, nic)| hosts + nic);
        }
        basis
    }

    pub fn peer_steps_ns(&self, path: &PeerPath) -> Vec<i64> {
        self.timebase.as_ref().map_or(Vec::new(), |timebase| timebase.steps_ns(&path.side_channel.fit()).into())
    }

    /// What happened to the clocks during the trial.
    pub fn warnings(&self, path: &PeerPath) -> Vec<Warning> {
        let present = host_clock();
        let of_timebase = |timebase: &Timebase| timebase.warnings(&path.side_channel.fit(), &present);
        let mut warnings = self.timebase.as_ref().map(of_timebase).unwrap_or_default();
        warnings.extend(wall_step_ns(&self.own, &present).map(|step_ns| Warning::WallClockStepped { step_ns }));
        warnings
    }
}
