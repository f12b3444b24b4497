//! What the two hosts saw happen to a flow, and when, in bounded room. Times are on the sender's clock.

use serde::{Deserialize, Serialize};

use crate::measure::event::Place;
use crate::measure::incident::Incident;
use crate::time::{MILLISECOND, Stamp};
use crate::trial::CatchUpPeriod;

/// For all of a trial's flows together.
pub const MOST_CATCH_UPS: usize = 32_768;
/// Of each other kind of evidence.
const MOST_KEPT: usize = 1024;
/// A socket follows a change of route at once, and the sender hears of it up to this much later.
const ROUTE_MARGIN_NS: i64 = 100 * MILLISECOND;

/// Something at a host that could explain a loss or a silence.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Evidence {
    /// The sender ran over its rate, to make up a pause.
    CaughtUp(CatchUpPeriod),
    /// The route, the receiver's address or the path's MTU changed.
    Rerouted(RouteChange),
    /// The sender held its load back, because the path had stopped answering.
    Paused([Stamp; 2]),
    /// The process of the sender or the receiver did not run.
    Frozen(Place, [Stamp; 2]),
    Dropped(DropPeriod),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct RouteChange {
    pub at: Stamp,
    /// If not, all later loss may be the sender's.
    pub is_followed: bool,
}

/// A time in which a host's drop counter rose.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DropPeriod {
    pub place: Place,
    pub from: Stamp,
    pub until: Stamp,
    pub packets: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct History {
    pub(super) catch_ups: Vec<CatchUpPeriod>,
    /// The packets over the rate in the periods that there was no room for.
    pub(super) untimed_extra_packets: u64,
    route_changes: Vec<RouteChange>,
    pub(super) pauses: Vec<[Stamp; 2]>,
    pub(super) freezes: Vec<(Place, [Stamp; 2])>,
    pub(super) drops: Vec<DropPeriod>,
}

fn keep<T>(list: &mut Vec<T>, item: T) {
    if list.len() < MOST_KEPT {
        list.push(item);
    }
}

impl History {
    pub fn add(&mut self, evidence: Evidence) {
        match evidence {
            Evidence::CaughtUp(period) => {
                self.catch_ups.push(period);
                self.limit_catch_ups(MOST_CATCH_UPS);
            }
            Evidence::Rerouted(change) => match self.route_changes.get_mut(MOST_KEPT - 1) {
                Some(last) => last.is_followed = false,
                None => self.route_changes.push(change),
            },
            Evidence::Paused(times) => keep(&mut self.pauses, times),
            Evidence::Frozen(host, times) => keep(&mut self.freezes, (host, times)),
            Evidence::Dropped(period) => self.add_drops(period),
        }
    }

    /// Takes in the other host's.
    pub fn merge(&mut self, other: Self) {
        let Self { catch_ups, untimed_extra_packets, route_changes, pauses, freezes, drops } = other;
        self.catch_ups.extend(catch_ups);
        self.untimed_extra_packets = self.untimed_extra_packets.saturating_add(untimed_extra_packets);
        self.route_changes.extend(route_changes);
        self.pauses.extend(pauses);
        self.freezes.extend(freezes);
        self.drops.extend(drops);
    }

    /// Beyond `most` periods, keeps the times of the larger half, which are the likelier to overflow a policer.
    pub fn limit_catch_ups(&mut self, most: usize) {
        if self.catch_ups.len() > most {
            self.catch_ups.sort_by_key(|period| std::cmp::Reverse(period.extra_packets));
            let untimed = self.catch_ups.drain(most / 2..).map(|period| period.extra_packets);
            self.untimed_extra_packets = untimed.fold(self.untimed_extra_packets, u64::saturating_add);
        }
    }

    fn add_drops(&mut self, period: DropPeriod) {
        let is_full = self.drops.len() >= MOST_KEPT;
        match self.drops.iter_mut().rfind(|known| known.place == period.place) {
            Some(last) if is_full || last.until == period.from => {
                last.until = period.until;
                last.packets = last.packets.saturating_add(period.packets);
            }
            _ => self.drops.push(period),
        }
    }

    /// Whether the sender may have caused the loss, by still using a route that had changed.
    pub fn is_at_route_change(&self, loss: &Incident) -> bool {
        self.route_changes.iter().any(|change| {
            let since_start_ns = change.at - loss.sent_from();
            let has_reached = since_start_ns <= loss.length_ns().saturating_add(ROUTE_MARGIN_NS);
            has_reached && (since_start_ns >= -ROUTE_MARGIN_NS || !change.is_followed)
        })
    }

    /// For how much of a time the sender held its load back.
    pub fn paused_ns(&self, times: [Stamp; 2]) -> i64 {
        self.pauses.iter().map(|pause| shared_ns(*pause, times)).fold(0, i64::saturating_add)
    }

    pub fn pauses(&self) -> &[[Stamp; 2]] {
        &self.pauses
    }

    /// The host whose process did not run for most of a time.
    pub(super) fn frozen_host(&self, times: [Stamp; 2]) -> Option<Place> {
        let covers_most = |(_, freeze): &&(Place, [Stamp; 2])| shared_ns(*freeze, times) > (times[1] - times[0]) / 2;
        self.freezes.iter().find(covers_most).map(|(host, _)| *host)
    }
}

fn shared_ns([from, until]: [Stamp; 2], [other_from, other_until]: [Stamp; 2]) -> i64 {
    (until.min(other_until) - from.max(other_from)).max(0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::SECOND;

    #[test]
    fn only_the_loss_that_a_change_of_route_ends_or_follows_is_in_doubt() {
        let loss = |second| Incident::loss([second, second + 1].map(|second| Stamp(second * SECOND)), 1);
        for (is_followed, in_doubt) in [(true, [false, true, false]), (false, [false, true, true])] {
            let mut history = History::default();
            history.add(Evidence::Rerouted(RouteChange { at: Stamp(5 * SECOND), is_followed }));
            assert_eq!([1, 4, 8].map(|second| history.is_at_route_change(&loss(second))), in_doubt);
        }
    }
}
