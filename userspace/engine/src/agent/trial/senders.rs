//! The legs of a trial that this agent sends.

use std::collections::BTreeMap;
use std::sync::Arc;

use wirepace_core::findings::Warning;
use wirepace_core::measure::ledger::{Evidence, RouteChange};
use wirepace_core::results::outcome::Sent;
use wirepace_core::results::result::{EndSetup, per_second};
use wirepace_core::time::ClockMap;
use wirepace_core::time::{MILLISECOND, Mono, SECOND};
use wirepace_core::trial::Pattern;
use wirepace_core::units::exceeds_speed;
use wirepace_core::{Context as _, Result};
use wirepace_datapath::Worker;
use wirepace_datapath::{Nic, Outbound, Route, SendOptions, TooBig, now};
use wirepace_sys::route::Changes;

use super::watch::Watch;
use crate::agent::context::{Context, notifier};
use crate::control::message::{Event, Leg};

/// The most that one flow's start is put off, to keep its packets apart from the other flows'.
const LONGEST_STAGGER_NS: f64 = (10 * MILLISECOND) as f64;

/// The load stops when neither the control connection nor the probes have been answered for this long.
const LONGEST_UNANSWERED_NS: i64 = 8 * SECOND;
/// The period of the probes that wait for the path to come back.
const OUTAGE_PROBE_PERIOD_NS: i64 = 100 * MILLISECOND;

/// How often routers' messages are read.
const ICMP_PERIOD_NS: i64 = 50 * MILLISECOND;
/// A port that only receives greets its sender every second. One greeting may be lost.
const LONGEST_UNGREETED_NS: i64 = 2 * SECOND;

pub struct SendingLeg {
    pub leg: Leg,
    pub route: Route,
    pub outbound: Outbound,
    pub token: u32,
    /// The last that was reported.
    too_big: Option<TooBig>,
    /// AF_XDP can't follow the route, so the leg has been stopped.
    has_lost_route: bool,
}

impl SendingLeg {
    pub fn wire_bits(&self) -> f64 {
        self.leg.spec.wire_bits(self.route.encapsulation(&self.route.egress))
    }

    fn is_reply(&self) -> bool {
        self.leg.spec.pattern == Pattern::Reply
    }
}

#[derive(Default)]
pub struct Senders {
    /// By the legs' numbers.
    pub legs: BTreeMap<usize, SendingLeg>,
    /// `None` until there is a leg.
    route_changes: Option<Changes>,
    routes_checked: Mono,
    /// When routers' messages were last read, and the packets' clock. `None` until the load has started.
    icmp_read: Option<(Mono, ClockMap)>,
    is_paused: bool,
}

impl Senders {
    pub fn add(
        &mut self,
        context: &mut Context<'_>,
        number: usize,
        (leg, mut route): (Leg, Route),
        token: u32,
        options: SendOptions,
    ) -> Result<EndSetup> {
        if self.route_changes.is_none() {
            self.route_changes = Some(Changes::watch().cannot("watch the routes")?);
        }
        let outbound = context.ports.send(&mut route, &leg.spec, token, options, &notifier(context.link, &leg))?;
        let setup = outbound.setup().clone();
        self.legs.insert(number, SendingLeg { leg, route, outbound, token, too_big: None, has_lost_route: false });
        Ok(setup)
    }

    pub fn nic(&self) -> Option<&Nic> {
        self.legs.values().next().map(|sending| &sending.route.egress)
    }

    pub fn workers(&self) -> Vec<Arc<Worker>> {
        self.legs.values().map(|sending| sending.outbound.worker()).collect()
    }

    pub fn check(&mut self, numbers: &[usize], by_socket: bool) {
        for (_, SendingLeg { route, outbound, .. }) in
            self.legs.iter_mut().filter(|(number, _)| numbers.contains(number))
        {
            if by_socket { outbound.check_by_socket(route) } else { outbound.check() }
        }
    }

    /// A warning if more is asked of the port than its link carries.
    pub fn overload(&self) -> Option<Warning> {
        let bps = |sending: &SendingLeg| Some(sending.wire_bits() * 1e9 / sending.leg.spec.pattern.mean_gap_ns()?);
        let asked_bps: f64 = self.legs.values().filter_map(bps).sum();
        let nic = self.nic()?;
        let speed_bps = nic.real_speed_bps().filter(|speed_bps| exceeds_speed(asked_bps, *speed_bps))?;
        Some(Warning::RateOverLinkSpeed { interface: nic.port.name.clone(), asked_bps, speed_bps })
    }

    pub fn start_replies(&mut self, at: Mono) {
        self.legs.values_mut().filter(|sending| sending.is_reply()).for_each(|sending| sending.outbound.start(at));
    }

    pub fn stop_replies_of(&mut self, flow: usize) {
        let replies = self.legs.values_mut().filter(|sending| sending.is_reply() && sending.leg.flow == flow);
        replies.for_each(|sending| sending.outbound.stop());
    }

    /// Starts all but the replies. Flows are staggered within one gap, so that their packets aren't all due at once,
    /// and each of a flow's sub-flows starts one gap after the last.
    pub fn start(&mut self, at: Mono) {
        let mut scheduled: Vec<_> = self.legs.values_mut().filter(|sending| !sending.is_reply()).collect();
        let flows: Vec<_> = scheduled.chunk_by_mut(|one, other| one.leg.flow == other.leg.flow).collect();
        let flow_count = flows.len() as f64;
        for (index, subflows) in flows.into_iter().enumerate() {
            let gap_ns = subflows[0].leg.spec.pattern.peak_gap_ns().unwrap_or(0.0) / subflows.len() as f64;
            let stagger_ns = gap_ns.min(LONGEST_STAGGER_NS) * index as f64 / flow_count;
            for (subflow, sending) in subflows.iter_mut().enumerate() {
                sending.outbound.start(at + (stagger_ns + gap_ns * subflow as f64) as i64);
            }
        }
    }

    /// Replies go on until their requests' leg is drained.
    pub fn stop(&mut self) {
        self.legs.values_mut().filter(|sending| !sending.is_reply()).for_each(|sending| sending.outbound.stop());
    }

    /// Follows and reports the changes of each leg's path. `clock` is the one that the packets are stamped with.
    pub fn follow_routes(
        &mut self,
        context: &Context<'_>,
        watch: &mut Watch,
        clock: ClockMap,
        now: Mono,
    ) -> Result<()> {
        self.icmp_read.get_or_insert((now, clock));
        let has_moved = self.follow_peer(context, watch, clock, now)?;
        // A neighbour that goes stale makes no news.
        let has_news = self.route_changes.as_ref().is_some_and(Changes::any);
        if !has_moved && !has_news && now - self.routes_checked < SECOND {
            return Ok(());
        }
        self.routes_checked = now;
        for sending in self.legs.values_mut().filter(|sending| !sending.has_lost_route) {
            let SendingLeg { leg, route, outbound, has_lost_route, .. } = sending;
            if let Some(change) = outbound.follow(route) {
                let is_followed = !matches!(change, Warning::RouteMoved { is_followed: false, .. });
                watch.add(leg.flow, Evidence::Rerouted(RouteChange { at: clock.stamp(now), is_followed }));
                context.warn_of_flow(leg, change)?;
            }
            if let Err(failure) = outbound.check_route(route) {
                *has_lost_route = true;
                outbound.stop();
                context.link.send(Event::Error(failure))?;
            }
        }
        Ok(())
    }

    /// Follows each leg's receiver to a new address that it has proved. Returns whether any had one.
    fn follow_peer(&mut self, context: &Context<'_>, watch: &mut Watch, clock: ClockMap, now: Mono) -> Result<bool> {
        let mut has_moved = false;
        for SendingLeg { leg, route, outbound, .. } in self.legs.values_mut() {
            let Some(peer) = context.path.take_new_address(leg).filter(|peer| *peer != route.peer) else { continue };
            outbound.move_peer(route, peer)?;
            has_moved = true;
            // The new port shows in the receiver's next greeting, and is proved in two round trips.
            let earliest = now + -(LONGEST_UNGREETED_NS + 2 * context.path.side_channel.round_trip_ns());
            watch.add(leg.flow, Evidence::PeerMoved([earliest, now].map(|time| clock.stamp(time))));
            context.warn_of_flow(leg, Warning::NatRebinding {})?;
        }
        Ok(has_moved)
    }

    /// It goes on after the load, since word of the last packets comes later.
    fn read_icmp(&mut self, context: &Context<'_>, watch: &mut Watch, now: Mono) -> Result<()> {
        let Some((last_read, clock)) = self.icmp_read.filter(|(at, _)| now - *at >= ICMP_PERIOD_NS) else {
            return Ok(());
        };
        self.icmp_read = Some((now, clock));
        for SendingLeg { leg, route, outbound, too_big: reported, .. } in self.legs.values_mut() {
            let Some(too_big) = outbound.take_too_big(route) else { continue };
            if reported.replace(too_big) == Some(too_big) {
                continue;
            }
            // The earliest that the refused packet can have been sent.
            let at = clock.stamp(last_read + -context.path.side_channel.round_trip_ns());
            watch.add(leg.flow, Evidence::MtuShrank(at));
            context
                .warn_of_flow(leg, Warning::PathMtuShrank { router: too_big.router.to_string(), mtu: too_big.mtu })?;
        }
        Ok(())
    }

    /// Sends no load into a path that has stopped answering (RFC 8085, section 3.1.10), and goes on when it answers.
    pub fn pause_in_outage(&mut self, context: &Context<'_>, now: Mono) {
        let side_channel = &context.path.side_channel;
        let is_unanswered = side_channel.unanswered_ns(now) > LONGEST_UNANSWERED_NS;
        let is_paused = is_unanswered && (self.is_paused || context.is_cut_off);
        if std::mem::replace(&mut self.is_paused, is_paused) != is_paused {
            side_channel.quicken_to(OUTAGE_PROBE_PERIOD_NS);
            self.legs.values_mut().for_each(|sending| sending.outbound.set_paused(is_paused));
        }
    }

    pub fn are_paused(&self) -> bool {
        self.is_paused && self.are_running()
    }

    pub fn are_running(&self) -> bool {
        self.legs.values().any(|sending| !sending.is_reply() && !sending.outbound.is_finished())
    }

    /// The wire rate that round trips have reached, which isn't known beforehand.
    pub fn round_trip_bps(&self) -> f64 {
        let bps = |sending: &SendingLeg| {
            let sent = sending.outbound.sent();
            Some(per_second(sent.packets, sent.span_ns.max(SECOND / 10))? * sending.wire_bits())
        };
        let running = self.legs.values().filter(|sending| !sending.outbound.is_finished());
        running.filter(|sending| sending.leg.spec.pattern.is_echo()).filter_map(bps).sum()
    }

    /// The drops that the senders know to be their own.
    pub fn known_drops(&self) -> u64 {
        self.legs.values().map(|sending| sending.outbound.sent().dropped).sum()
    }

    /// The number of each flow that was counted at the port, and its packets that never left.
    pub fn unsent(&self) -> Vec<(usize, u64)> {
        let mut by_flow = BTreeMap::new();
        for SendingLeg { leg, outbound, .. } in self.legs.values() {
            let sum = by_flow.entry(leg.flow).or_insert(Some(0));
            *sum = sum.zip(outbound.unsent()).map(|(sum, unsent)| sum + unsent);
        }
        by_flow.into_iter().filter_map(|(flow, unsent)| Some((flow, unsent?))).collect()
    }

    /// Passes on what the workers have reported. Returns how many senders have just finished.
    pub fn poll(&mut self, context: &Context<'_>, watch: &mut Watch, progress_is_due: bool) -> Result<usize> {
        self.read_icmp(context, watch, now())?;
        let mut finished = 0;
        for (&leg, SendingLeg { outbound, leg: own, .. }) in &mut self.legs {
            if outbound.is_finished() {
                continue;
            }
            // A dead worker's totals are lost, so its trial can't be wound up.
            outbound.check_alive()?;
            let outcome = outbound.poll();
            outbound.take_catch_ups().into_iter().for_each(|period| watch.add(own.flow, Evidence::CaughtUp(period)));
            if let Some(outcome) = outcome {
                finished += 1;
                outcome.or_else(|failure| context.link.send(Event::Error(failure)))?;
                let mut sent = outbound.sent();
                if let Some(warning @ Warning::TransmitBacklog { backlog_ns }) = outbound.backlog_warning() {
                    sent = Sent { backlog_ns, ..sent };
                    context.warn_of_flow(own, warning)?;
                }
                context.link.send(Event::SenderFinished { leg, sent })?;
            } else if progress_is_due {
                context.link.send(Event::Progress { leg, sent: outbound.sent() })?;
            }
        }
        Ok(finished)
    }
}
