//! When a port's link was down, and which of a flow's losses fell then.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::event::EventKind;
use super::incident::{Incident, IntervalIncidents};
use crate::time::Stamp;

/// After so many, the last entry grows to cover all later ones.
const MOST_KEPT: usize = 4096;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LinkLoss {
    /// Packets in runs of loss during which the link was seen to be down.
    pub while_down: u64,
    /// Packets that were lost about when the link went or came, which is known only to the time between two looks.
    pub near_change: u64,
}

impl LinkLoss {
    pub fn add(&mut self, more: Self) {
        self.while_down = self.while_down.saturating_add(more.while_down);
        self.near_change = self.near_change.saturating_add(more.near_change);
    }
}

/// The time between two looks at a link, for some of which it was down.
#[derive(Clone, Copy, Debug)]
struct Disturbance {
    from: Stamp,
    until: Stamp,
    is_down_at_end: bool,
}

#[derive(Clone, Debug, Default)]
pub struct LinkHistory(Vec<Disturbance>);

impl LinkHistory {
    /// Notes that the link was down for some of the time between two looks.
    pub fn add(&mut self, [from, until]: [Stamp; 2], is_down_at_end: bool) {
        match self.0.get_mut(MOST_KEPT - 1) {
            Some(last) => *last = Disturbance { until, is_down_at_end, ..*last },
            None => self.0.push(Disturbance { from, until, is_down_at_end }),
        }
    }

    pub fn loss_in(&self, interval: &IntervalIncidents) -> LinkLoss {
        let mut sum = LinkLoss::default();
        let losses = interval.incidents.iter().filter(|(kind, _)| *kind == EventKind::Loss);
        losses.for_each(|(_, loss)| sum.add(self.explain(loss)));
        sum
    }

    fn explain(&self, loss: &Incident) -> LinkLoss {
        // A run of losses at the end of an unpaced flow has no known length.
        let until = if loss.until > loss.from { loss.until } else { Stamp(i64::MAX) };
        let mut overlapping = self.0.iter().filter(|link| link.from <= until && loss.from <= link.until).peekable();
        if overlapping.peek().is_none() {
            return LinkLoss::default();
        }
        let is_one_run = loss.count == 1;
        if is_one_run && overlapping.any(|link| link.is_down_at_end && link.until <= loss.until) {
            LinkLoss { while_down: loss.packets, near_change: 0 }
        } else {
            LinkLoss { while_down: 0, near_change: loss.packets }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_run_that_spans_a_dead_link_is_certain() {
        // The link was down from 1050 to 1250, and was looked at every 100.
        let mut history = LinkHistory::default();
        for (from, is_down_at_end) in [(1000, true), (1100, true), (1200, false)] {
            history.add([Stamp(from), Stamp(from + 100)], is_down_at_end);
        }
        let loss = |(from, until, packets)| {
            let incident =
                Incident { from: Stamp(from), until: Stamp(until), packets, count: 1, delay_before_ns: None };
            (EventKind::Loss, incident)
        };
        let incidents = [(500, 502, 1), (1020, 1023, 2), (1050, 1250, 199), (1400, 1405, 4)].map(loss).into();
        let found = history.loss_in(&IntervalIncidents { began: Stamp(0), incidents });
        assert_eq!(found, LinkLoss { while_down: 199, near_change: 2 });
    }
}
