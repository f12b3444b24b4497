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
    Rerouted(RouteChange),
    /// A NAT gave the receiver a new port within this time, and the sender followed at its end.
    PeerMoved([Stamp; 2]),
    /// From then on, a router refused the flow's packets as too big.
    MtuShrank(Stamp),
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
    peer_moves: Vec<[Stamp; 2]>,
    mtu_shrank_at: Option<Stamp>,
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
            Evidence::PeerMoved(times) => match self.peer_moves.get_mut(MOST_KEPT - 1) {
                Some([_, until]) => *until = times[1],
                None => self.peer_moves.push(times),
            },
            Evidence::MtuShrank(at) => self.mtu_shrank_at = Some(self.mtu_shrank_at.unwrap_or(at).min(at)),
            Evidence::Paused(times) => keep(&mut self.pauses, times),
            Evidence::Frozen(host, times) => keep(&mut self.freezes, (host, times)),
            Evidence::Dropped(period) => self.add_drops(period),
        }
    }

    /// Takes in the other host's.
    pub fn merge(&mut self, other: Self) {
        let Self { catch_ups, untimed_extra_packets, route_changes, peer_moves, mtu_shrank_at, pauses, freezes, drops } =
            other;
        self.peer_moves.extend(peer_moves);
        self.mtu_shrank_at = self.mtu_shrank_at.into_iter().chain(mtu_shrank_at).min();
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

    /// How many of a loss's packets the sender may have sent by a route, or to a port, that had changed.
    pub fn misdirected(&self, loss: &Incident) -> u64 {
        if self.is_at_route_change(loss) {
            return loss.packets;
        }
        let times = [loss.sent_from(), loss.sent_from() + loss.length_ns()];
        let moves = self.peer_moves.iter().map(|[from, until]| [*from, *until + ROUTE_MARGIN_NS]);
        let sending_ns = |times: [Stamp; 2]| (times[1] - times[0] - self.paused_ns(times)).max(0);
        let mut share = 0.0;
        for [from, until] in moves.filter(|[from, until]| *from <= times[1] && times[0] <= *until) {
            // Only one unbroken run of losses was sent evenly over its time.
            if loss.count > 1 || sending_ns(times) == 0 {
                return loss.packets;
            }
            share += sending_ns([from.max(times[0]), until.min(times[1])]) as f64 / sending_ns(times) as f64;
        }
        ((share * loss.packets as f64).ceil() as u64).min(loss.packets)
    }

    /// Whether a router may have refused the lost packets for their size, and said so.
    pub fn is_after_mtu_shrank(&self, loss: &Incident) -> bool {
        self.mtu_shrank_at.is_some_and(|at| at - loss.sent_from() <= loss.length_ns().saturating_add(ROUTE_MARGIN_NS))
    }

    fn is_at_route_change(&self, loss: &Incident) -> bool {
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

    #[test]
    fn a_new_port_at_the_end_of_an_outage_leaves_the_rest_of_the_outage_on_the_path() {
        let mut history = History::default();
        history.add(Evidence::PeerMoved([Stamp(10 * SECOND), Stamp(12 * SECOND)]));
        let loss = |seconds: [i64; 2], packets| Incident::loss(seconds.map(|second| Stamp(second * SECOND)), packets);
        assert_eq!(history.misdirected(&loss([4, 12], 800)), 200);
        assert_eq!(history.misdirected(&loss([11, 12], 100)), 100);
        assert_eq!(history.misdirected(&loss([1, 2], 100)), 0);
    }
}
