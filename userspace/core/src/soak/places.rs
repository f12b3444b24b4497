//! Says where each of a trial's losses and outages was.
//!
//! The ledger says how many packets each place lost, and the hosts say when their drop counters rose. A loss is put on
//! the path only if those times account for all that the ledger puts elsewhere.

use serde::{Deserialize, Serialize};

use super::patterns::Span;
use crate::measure::event::{EventKind, EventPlace, Place};
use crate::measure::ledger::Lost;
use crate::time::{MILLISECOND, SECOND};

/// The places that a host's counters show. Counters that all traffic shares are `Unattributed`.
const HOST_PLACES: [Place; 4] = [Place::Sender, Place::Nic, Place::Receiver, Place::Unattributed];
const MOST_PERIODS: usize = 4096;

/// A time in which a host's drop counter rose.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DropPeriod {
    pub place: Place,
    pub from_ns: i64,
    pub until_ns: i64,
    pub packets: u64,
}

/// When one host's drop counters rose, in bounded room.
#[derive(Default)]
pub struct DropHistory {
    periods: Vec<DropPeriod>,
    latest: Option<(i64, Lost)>,
}

impl DropHistory {
    /// `counters` only ever rise, from any start.
    pub fn sample(&mut self, at_ns: i64, counters: Lost) {
        let Some((from_ns, before)) = self.latest.replace((at_ns, counters)) else { return };
        for place in HOST_PLACES {
            let packets = lost_at(&counters, place).saturating_sub(lost_at(&before, place));
            if packets == 0 {
                continue;
            }
            let is_full = self.periods.len() >= MOST_PERIODS;
            match self.periods.iter_mut().rfind(|period| period.place == place) {
                Some(last) if is_full || last.until_ns == from_ns => {
                    last.until_ns = at_ns;
                    last.packets = last.packets.saturating_add(packets);
                }
                _ => self.periods.push(DropPeriod { place, from_ns, until_ns: at_ns, packets }),
            }
        }
    }

    pub fn into_periods(self) -> Vec<DropPeriod> {
        self.periods
    }
}

fn lost_at(ledger: &Lost, place: Place) -> u64 {
    match place {
        Place::Sender => ledger.sender,
        Place::Path => ledger.path,
        Place::Nic => ledger.nic,
        Place::Receiver => ledger.receiver,
        Place::Unattributed => ledger.unattributed,
        Place::ReturnPath | Place::Coordinator => 0,
    }
}

/// How long after a drop its counter may show it. Some drivers read the NIC's registers only every 2 s.
fn counter_lag_ns(place: Place) -> i64 {
    match place {
        Place::Receiver => 100 * MILLISECOND,
        Place::Sender => SECOND,
        _ => 2500 * MILLISECOND,
    }
}

/// What the two hosts know of a trial, on the coordinator's clock.
pub struct Evidence {
    pub ledger: Lost,
    pub drops: Vec<DropPeriod>,
    /// The times for which a server's process did not run.
    pub pauses: Vec<(Place, [i64; 2])>,
    /// How far the hosts' times may be from the events'.
    pub clock_doubt_ns: i64,
}

impl Evidence {
    /// One for each of `losses`.
    pub fn place_losses(&self, losses: &[Span]) -> Vec<Place> {
        let holds_all = |place: &Place| lost_at(&self.ledger, *place) == self.ledger.total;
        if let Some(only) = HOST_PLACES.into_iter().chain([Place::Path]).find(holds_all) {
            return vec![only; losses.len()];
        }
        // A queue's counters also rise for other flows' packets.
        let drops: Vec<_> = self.drops.iter().filter(|period| lost_at(&self.ledger, period.place) > 0).collect();
        let near = |loss: &Span| (0..drops.len()).filter(|index| self.is_near(drops[*index], loss)).collect();
        let suspects: Vec<Vec<usize>> = losses.iter().map(near).collect();

        let mut lost_near = vec![0_u64; drops.len()];
        let mut lost_apart = 0_u64;
        for (loss, periods) in losses.iter().zip(&suspects) {
            for index in periods {
                lost_near[*index] = lost_near[*index].saturating_add(loss.packets);
            }
            if periods.is_empty() {
                lost_apart = lost_apart.saturating_add(loss.packets);
            }
        }
        let timed = |place| {
            let periods = drops.iter().filter(|period| period.place == place);
            periods.fold(0_u64, |sum, period| sum.saturating_add(period.packets))
        };
        let hosts_are_timed = HOST_PLACES.into_iter().all(|place| timed(place) >= lost_at(&self.ledger, place));
        let rest_is_path = hosts_are_timed && lost_apart <= self.ledger.path;
        let path_is_accounted_for = rest_is_path && lost_apart == self.ledger.path;

        let place = |periods: &Vec<usize>| {
            let Some(first) = periods.first() else {
                return if rest_is_path { Place::Path } else { Place::Unattributed };
            };
            let is_one_place = periods.iter().all(|index| drops[*index].place == drops[*first].place);
            let counts_agree = periods.iter().all(|index| drops[*index].packets == lost_near[*index]);
            let is_proven = is_one_place && (counts_agree || path_is_accounted_for);
            if is_proven { drops[*first].place } else { Place::Unattributed }
        };
        suspects.iter().map(place).collect()
    }

    fn is_near(&self, period: &DropPeriod, loss: &Span) -> bool {
        let slack_ns = counter_lag_ns(period.place).saturating_add(self.clock_doubt_ns);
        loss.overlaps([period.from_ns.saturating_sub(slack_ns), period.until_ns.saturating_add(slack_ns)])
    }

    /// The host whose process did not run for most of `span`.
    pub fn paused_during(&self, span: &Span) -> Option<(Place, i64)> {
        let covers_most = |(_, [from, until]): &&(Place, [i64; 2])| {
            let shared_ns = span.until.min(*until).saturating_sub(span.from.max(*from));
            shared_ns > span.length_ns() / 2
        };
        self.pauses.iter().find(covers_most).map(|(place, [from, until])| (*place, until.saturating_sub(*from)))
    }

    /// A silence is where its packets were lost. If too few were lost to fill it, they weren't sent or were held up.
    pub fn place_silence(&self, silence: &Span, losses: &[Span], places: &[Place], gap_ns: f64) -> Place {
        let within: Vec<_> =
            losses.iter().zip(places).filter(|(loss, _)| loss.overlaps([silence.from, silence.until])).collect();
        let packets: f64 = within.iter().map(|(loss, _)| loss.packets as f64).sum();
        match within.first() {
            Some((_, first)) if packets * gap_ns > silence.length_ns() as f64 / 2.0 => {
                let is_one_place = within.iter().all(|(_, place)| place == first);
                if is_one_place { **first } else { Place::Unattributed }
            }
            _ => self.paused_during(silence).map_or(Place::Unattributed, |(place, _)| place),
        }
    }
}

/// The places of one kind of event, with an entry for each change of place.
pub fn changes(kind: EventKind, spans: &[Span], places: &[Place]) -> Vec<EventPlace> {
    let entry = |(span, &place): (&Span, &Place)| EventPlace { kind, from_utc_ns: span.from, place };
    let mut entries: Vec<_> = spans.iter().zip(places).map(entry).collect();
    entries.sort_by_key(|entry| entry.from_utc_ns);
    entries.dedup_by_key(|entry| entry.place);
    entries
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each loss is a second and its packets.
    fn places(ledger: Lost, receiver_drops: &[(i64, u64)], losses: &[(i64, u64)]) -> Vec<Place> {
        let mut history = DropHistory::default();
        for second in 0..100 {
            let receiver = receiver_drops.iter().filter(|(at, _)| *at < second).map(|(_, packets)| packets).sum();
            history.sample(second * SECOND, Lost { receiver, ..Lost::default() });
        }
        let span = |&(second, packets): &(i64, u64)| {
            let from = second * SECOND + 400 * MILLISECOND;
            Span { from, until: from + MILLISECOND, packets, events: 1 }
        };
        let evidence = Evidence { ledger, drops: history.into_periods(), pauses: Vec::new(), clock_doubt_ns: 0 };
        evidence.place_losses(&losses.iter().map(span).collect::<Vec<_>>())
    }

    const MIXED: Lost = Lost { total: 12, sender: 0, nic: 0, receiver: 5, unattributed: 0, path: 7 };

    #[test]
    fn the_times_of_a_hosts_drops_tell_its_losses_from_the_paths() {
        let found = places(MIXED, &[(20, 5)], &[(10, 3), (20, 5), (30, 4)]);
        assert_eq!(found, [Place::Path, Place::Receiver, Place::Path]);
    }

    #[test]
    fn a_host_drop_of_unknown_time_leaves_every_loss_in_doubt() {
        assert_eq!(places(MIXED, &[], &[(10, 7), (20, 5)]), [Place::Unattributed; 2]);
    }

    #[test]
    fn losses_in_the_same_second_as_fewer_host_drops_are_in_doubt() {
        let found = places(MIXED, &[(20, 5)], &[(10, 3), (20, 5), (20, 4)]);
        assert_eq!(found, [Place::Path, Place::Unattributed, Place::Unattributed]);
    }
}
