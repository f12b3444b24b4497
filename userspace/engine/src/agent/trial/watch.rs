//! Watches this host under a load, for whatever could explain a flow's losses and silences.

use std::collections::BTreeMap;

use wirepace_core::measure::event::{Place, SteppedClock};
use wirepace_core::measure::ledger::{DropPeriod, Evidence, HOST_PLACES, History, Lost, MOST_CATCH_UPS};
use wirepace_core::time::{ClockMap, MICROSECOND, MILLISECOND, Mono, SECOND};
use wirepace_sys::clock;

use crate::control::message::ClockStep;

/// A longer time between two ticks means that the process was frozen.
const LEAST_FREEZE_NS: i64 = 500 * MILLISECOND;
const DROP_SAMPLING_NS: i64 = SECOND;
const LEAST_WALL_STEP_NS: i64 = 100 * MICROSECOND;
const MOST_STEPS: usize = 256;

/// One of the trial's flows, this host's part in it, and the map to its sender's clock.
pub type Role = (usize, Place, ClockMap);

#[derive(Default)]
pub struct Watch {
    /// By the flows' numbers.
    histories: BTreeMap<usize, History>,
    ticked: Option<Mono>,
    paused: Option<Mono>,
    drops: Option<(Mono, Lost)>,
    wall_offset_ns: Option<i64>,
    steps: Vec<ClockStep>,
}

impl Watch {
    pub fn add(&mut self, flow: usize, evidence: Evidence) {
        self.histories.entry(flow).or_default().add(evidence);
    }

    pub fn tick(&mut self, roles: &[Role], is_paused: bool, now: Mono) {
        let frozen = self.ticked.replace(now).filter(|ticked| now - *ticked > LEAST_FREEZE_NS);
        let paused = self.paused.take_if(|_| !is_paused);
        self.paused = self.paused.or(is_paused.then_some(now));
        for &(flow, host, clock) in roles {
            let since = |from: Mono| [from, now].map(|time| clock.stamp(time));
            let freeze = frozen.map(|from| Evidence::Frozen(host, since(from)));
            let pause = paused.filter(|_| host == Place::Sender).map(|from| Evidence::Paused(since(from)));
            freeze.into_iter().chain(pause).for_each(|evidence| self.add(flow, evidence));
        }
    }

    /// For how long the load has been held back.
    pub fn paused_ns(&self, now: Mono) -> i64 {
        self.paused.map_or(0, |since| now - since)
    }

    pub fn are_drops_due(&self, now: Mono) -> bool {
        self.drops.is_none_or(|(sampled, _)| now - sampled >= DROP_SAMPLING_NS)
    }

    /// `counters` only ever rise, from any start.
    pub fn sample_drops(&mut self, roles: &[Role], counters: Lost, now: Mono) {
        let Some((sampled, before)) = self.drops.replace((now, counters)) else { return };
        for (&(flow, _, clock), place) in roles.iter().flat_map(|role| HOST_PLACES.map(|place| (role, place))) {
            if let packets @ 1.. = counters.at(place).saturating_sub(before.at(place)) {
                let period = DropPeriod { place, from: clock.stamp(sampled), until: clock.stamp(now), packets };
                self.add(flow, Evidence::Dropped(period));
            }
        }
    }

    /// All steps of either clock so far, if there is a new one.
    pub fn find_clock_steps(&mut self, peer_steps_ns: &[i64], clock: ClockMap, now: Mono) -> Option<Vec<ClockStep>> {
        let (known, wall) = (self.steps.len(), clock::wall_offset());
        let step = |whose, step_ns| ClockStep { whose, at: clock.stamp(now), step_ns };
        if let Some(step_ns) = wall.step_since(*self.wall_offset_ns.get_or_insert(wall.ns), LEAST_WALL_STEP_NS) {
            self.wall_offset_ns = Some(wall.ns);
            self.steps.push(step(SteppedClock::Wall, step_ns));
        }
        let known_of_peer = self.steps.iter().filter(|step| step.whose == SteppedClock::Sender).count();
        self.steps.extend(peer_steps_ns.iter().skip(known_of_peer).map(|ns| step(SteppedClock::Sender, *ns)));
        self.steps.truncate(MOST_STEPS);
        (self.steps.len() > known).then(|| self.steps.clone())
    }

    pub fn into_histories(mut self) -> Vec<(usize, History)> {
        let most = MOST_CATCH_UPS / self.histories.len().max(1);
        self.histories.values_mut().for_each(|history| history.limit_catch_ups(most));
        self.histories.into_iter().collect()
    }
}
