//! Finds a flow's outages and its availability, from its losses and silences.

use super::accumulator::FlowAccumulator;
use super::availability::{Availability, Missing};
use super::result::{FlowResult, Outage};
use crate::measure::event::Place;
use crate::measure::incident::{Incident, least_outage_ns};
use crate::measure::ledger::{Lost, Places};
use crate::time::Stamp;
use crate::trial::Pattern;

const MOST_OUTAGES: usize = 4096;

/// Where each of a flow's losses and silences was, in order of time.
pub struct Located {
    pub losses: Vec<(Incident, Place)>,
    pub silences: Vec<(Incident, Place)>,
}

impl FlowAccumulator {
    /// The silences before the first arrival and after the last. They show only as loss, and as pauses of the sender.
    pub fn silences_at_ends(&self) -> Vec<Incident> {
        let Some(least_ns) = least_outage_ns(self.spec.pattern, 1).filter(|_| !self.is_coarse()) else {
            return Vec::new();
        };
        // The losses of a flow with no set rate have no length of their own.
        let length_ns = |loss: &Incident| match loss.length_ns() {
            0 => (loss.packets as f64 * self.gap_ns()) as i64,
            length_ns => length_ns,
        };
        let counts = &self.tally.counts;
        let times = match counts.first_arrival.zip(counts.last_arrival) {
            Some((first, last)) => {
                let before = self.losses.iter().filter(|loss| loss.from < first || loss.until <= first);
                let from = before.map(|loss| loss.until + -length_ns(loss)).min().unwrap_or(first);
                let after = self.losses.iter().filter(|loss| loss.until > last || loss.from >= last);
                let until = after.map(|loss| loss.from + length_ns(loss)).max().unwrap_or(last);
                let paused_ns = [[Stamp(0), first], [last, Stamp(i64::MAX)]].map(|times| self.history.paused_ns(times));
                vec![[from + -paused_ns[0], first], [last, until + paused_ns[1]]]
            }
            None => self.losses.iter().take(1).map(|loss| [loss.from, loss.until]).collect(),
        };
        let is_new = |silence: &Incident| {
            silence.length_ns() > least_ns
                && !self.silences.iter().any(|known| known.touches([silence.from, silence.until]))
        };
        times.into_iter().map(|times| Incident::loss(times, 0)).filter(is_new).collect()
    }

    pub fn locate(&self, ledger: Lost) -> Located {
        let places = Places::find(&self.history, ledger, &self.losses, self.sent.packets);
        let mut silences = [&self.silences[..], &self.silences_at_ends()].concat();
        silences.sort_by_key(|silence| silence.from);
        let mut lateness = self.sent.lateness;
        let place = |(number, silence)| match number < MOST_OUTAGES {
            true => (silence, places.of_silence(&silence, self.gap_ns(), &mut lateness)),
            false => (silence, Place::Unattributed),
        };
        Located { silences: silences.into_iter().enumerate().map(place).collect(), losses: places.losses }
    }

    /// Call it once the result has its ledger.
    pub(super) fn add_outages(&self, result: &mut FlowResult) {
        let Some(origin) = self.origin.filter(|_| !self.spec.pattern.is_echo()) else { return };
        let located = self.locate(result.lost);
        let outage = |&(silence, place): &(Incident, Place)| {
            let paused_ns = Some(self.history.paused_ns([silence.from, silence.until])).filter(|ns| *ns > 0);
            let is_hosts = matches!(place, Place::Sender | Place::Nic | Place::Receiver) && paused_ns.is_none();
            let outage = Outage {
                start_ns: silence.from - origin,
                duration_ns: silence.length_ns(),
                place: Some(place),
                paused_ns,
            };
            (!is_hosts && silence.count == 1).then_some(outage)
        };
        let outages: Vec<_> = located.silences.iter().filter_map(outage).take(MOST_OUTAGES).collect();
        let is_whole = self.drained.is_some();
        result.outages = (is_whole || !outages.is_empty()).then_some(outages);
        if let (Pattern::Paced { gap_ns }, true) = (self.spec.pattern, is_whole) {
            result.availability = Some(self.availability(&located, origin, gap_ns, result.lost));
        }
    }

    fn availability(&self, located: &Located, origin: Stamp, gap_ns: f64, ledger: Lost) -> Availability {
        let lost = located.losses.iter().map(|(loss, place)| Missing {
            // In a run of losses that ends in a pause, the packets went before the pause.
            times_ns: [
                loss.from - origin,
                (loss.until - origin).saturating_sub(self.history.paused_ns([loss.from, loss.until])),
            ],
            packets: loss.packets as f64,
            is_paths: *place == Place::Path,
        });
        let held_back = self.history.pauses().iter().filter_map(|&pause| {
            let (_, place) = located.silences.iter().find(|(silence, _)| silence.touches(pause))?;
            let (times_ns, packets) = (pause.map(|time| time - origin), (pause[1] - pause[0]) as f64 / gap_ns);
            Some(Missing { times_ns, packets, is_paths: *place == Place::Path })
        });
        let held_back: Vec<_> = held_back.collect();
        let off_path = held_back.iter().filter(|pause| !pause.is_paths).map(|pause| pause.packets).sum::<f64>();
        let missing: Vec<_> = lost.chain(held_back).collect();
        Availability::of(&missing, 1e9 / gap_ns, ledger.off_path() as f64 + off_path)
    }
}
