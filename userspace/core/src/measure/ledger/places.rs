//! Says where each of a flow's losses and silences was.
//!
//! The ledger says how many packets each place lost, and the hosts say when their drop counters rose. A loss is put on
//! the path only if those times account for all that the ledger puts elsewhere.

use super::catch_up::CatchUpLoss;
use super::history::{DropPeriod, History};
use super::lost::{HOST_PLACES, Lost};
use crate::measure::event::Place;
use crate::measure::incident::Incident;
use crate::time::{MILLISECOND, SECOND};
use crate::trial::pacer::Lateness;

/// A silence is the sender's own if its stalls make up this share of it.
const EXPLAINED: f64 = 0.8;
/// A sender pauses 8 s after the last answer. A flow with a longer gap may have sent nothing that tests the path since.
const LONGEST_TELLING_GAP_NS: f64 = 4e9;

/// How long after a drop its counter may show it. Some drivers read the NIC's registers only every 2 s.
fn counter_lag_ns(place: Place) -> i64 {
    match place {
        Place::Receiver => 100 * MILLISECOND,
        Place::Sender => SECOND,
        _ => 2500 * MILLISECOND,
    }
}

/// A flow's losses, each with its place.
pub struct Places<'a> {
    history: &'a History,
    pub ledger: Lost,
    pub losses: Vec<(Incident, Place)>,
}

impl<'a> Places<'a> {
    pub fn find(history: &'a History, ledger: Lost, losses: &[Incident], sent: u64) -> Self {
        let catch_up = CatchUpLoss::find(history, losses, sent);
        let is_in_doubt = |loss: &&Incident| {
            history.misdirected(loss) > 0 || history.is_after_mtu_shrank(loss) || catch_up.may_explain(loss)
        };
        let (doubted, others): (Vec<Incident>, Vec<Incident>) = losses.iter().partition(is_in_doubt);
        let rest = ledger.without(doubted.iter().map(|loss| loss.packets).fold(0, u64::saturating_add));
        let places = by_drop_times(&history.drops, rest, &others);
        let doubted = doubted.into_iter().map(|loss| (loss, Place::Unattributed));
        let mut losses: Vec<_> = others.into_iter().zip(places).chain(doubted).collect();
        losses.sort_by_key(|(loss, _)| loss.from);
        Self { history, ledger, losses }
    }

    /// A silence is where its packets were lost. If too few were lost to fill it, they weren't sent or were held up.
    /// The stalls that explain one are taken from `lateness`.
    pub fn of_silence(&self, silence: &Incident, gap_ns: f64, lateness: &mut Lateness) -> Place {
        let times = [silence.from, silence.until];
        let paused_ns = self.history.paused_ns(times);
        let fills =
            |packets: u64| packets > 0 && packets as f64 * gap_ns > (silence.length_ns() - paused_ns) as f64 / 2.0;
        let within: Vec<_> = self.losses.iter().filter(|(loss, _)| loss.touches(times)).collect();
        let packets = within.iter().map(|(loss, _)| loss.packets).fold(0, u64::saturating_add);
        let stall_ns = lateness.stalled_ns.min(lateness.max_late_ns);
        if fills(packets.saturating_sub(self.ledger.off_path())) {
            Place::Path
        } else if fills(packets) {
            let first = within[0].1;
            if within.iter().all(|(_, place)| *place == first) { first } else { Place::Unattributed }
        } else if let Some(host) = self.history.frozen_host(times) {
            host
        } else if paused_ns > silence.length_ns() / 2 && gap_ns < LONGEST_TELLING_GAP_NS {
            Place::ReturnPath
        } else if stall_ns as f64 >= EXPLAINED * silence.length_ns() as f64 {
            lateness.stalled_ns -= silence.length_ns().min(lateness.stalled_ns);
            Place::Sender
        } else {
            Place::Unattributed
        }
    }
}

/// One for each of `losses`.
fn by_drop_times(drops: &[DropPeriod], ledger: Lost, losses: &[Incident]) -> Vec<Place> {
    if let Some(only) = HOST_PLACES.into_iter().chain([Place::Path]).find(|place| ledger.at(*place) == ledger.total) {
        return vec![only; losses.len()];
    }
    // A queue's counters also rise for other flows' packets.
    let drops: Vec<_> = drops.iter().filter(|period| ledger.at(period.place) > 0).collect();
    let is_near = |period: &DropPeriod, loss: &Incident| {
        let lag_ns = counter_lag_ns(period.place);
        loss.touches([period.from + -lag_ns, period.until + lag_ns])
    };
    let near = |loss: &Incident| (0..drops.len()).filter(|index| is_near(drops[*index], loss)).collect();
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
    let hosts_are_timed = HOST_PLACES.into_iter().all(|place| timed(place) >= ledger.at(place));
    let rest_is_path = hosts_are_timed && lost_apart <= ledger.path;
    let path_is_accounted_for = rest_is_path && lost_apart == ledger.path;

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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::measure::ledger::Evidence;
    use crate::time::Stamp;

    fn at(second: i64) -> Stamp {
        Stamp(second * SECOND)
    }

    /// Each drop and loss is a second and its packets.
    fn places(receiver_drops: &[(i64, u64)], losses: &[(i64, u64)]) -> Vec<Place> {
        let mut history = History::default();
        for &(second, packets) in receiver_drops {
            history.add(Evidence::Dropped(DropPeriod {
                place: Place::Receiver,
                from: at(second),
                until: at(second + 1),
                packets,
            }));
        }
        let loss = |&(second, packets): &(i64, u64)| {
            Incident::loss([400, 401].map(|ms| at(second) + ms * MILLISECOND), packets)
        };
        let ledger = Lost { total: 12, receiver: 5, path: 7, ..Lost::default() };
        let found = Places::find(&history, ledger, &losses.iter().map(loss).collect::<Vec<_>>(), 1000);
        found.losses.into_iter().map(|(_, place)| place).collect()
    }

    #[test]
    fn the_times_of_a_hosts_drops_tell_its_losses_from_the_paths() {
        assert_eq!(places(&[(20, 5)], &[(10, 3), (20, 5), (30, 4)]), [Place::Path, Place::Receiver, Place::Path]);
    }

    #[test]
    fn a_host_drop_of_unknown_time_leaves_every_loss_in_doubt() {
        assert_eq!(places(&[], &[(10, 7), (20, 5)]), [Place::Unattributed; 2]);
    }

    #[test]
    fn losses_in_the_same_second_as_fewer_host_drops_are_in_doubt() {
        let found = places(&[(20, 5)], &[(10, 3), (20, 5), (20, 4)]);
        assert_eq!(found, [Place::Path, Place::Unattributed, Place::Unattributed]);
    }

    /// Of a silence from second 10 to 30 in a flow of 100 packets a second, whose receiver dropped 5 at some time.
    fn silence(lost: u64, evidence: Option<Evidence>, stalled_s: i64) -> Place {
        let mut history = History::default();
        evidence.into_iter().for_each(|evidence| history.add(evidence));
        let silence = Incident::loss([at(10), at(30)], lost);
        let ledger = Lost { total: lost + 5, receiver: 5, path: lost, ..Lost::default() };
        let mut lateness = Lateness { stalls: 1, stalled_ns: stalled_s * SECOND, max_late_ns: stalled_s * SECOND };
        Places::find(&history, ledger, &[silence], 10_000).of_silence(&silence, 1e7, &mut lateness)
    }

    #[test]
    fn a_silence_is_placed_by_what_filled_it() {
        assert_eq!(silence(2000, None, 0), Place::Path);
        assert_eq!(silence(800, Some(Evidence::Paused([at(18), at(30)])), 0), Place::Path);
        assert_eq!(silence(0, Some(Evidence::Paused([at(10), at(30)])), 0), Place::ReturnPath);
        assert_eq!(silence(0, Some(Evidence::Frozen(Place::Receiver, [at(2), at(30)])), 0), Place::Receiver);
        assert_eq!((silence(0, None, 20), silence(0, None, 4)), (Place::Sender, Place::Unattributed));
    }
}
