//! The totals that the agents give for each leg and each host, and what those come to for each flow.

use wirepace_core::measure::ledger::SharedDrops;
use wirepace_core::results::accumulator::{FlowAccumulator, Report};
use wirepace_core::results::outcome::{DirectionCounters, Drained, Sent};
use wirepace_core::results::trial::TrialAccumulator;
use wirepace_core::spread::{merge_drained, merge_sent};

use super::links::End;
use super::setup::{Ready, ReadyLeg};
use crate::control::message::HostTotals;

#[derive(Clone, Default)]
pub struct LegTotals {
    pub sent_so_far: Sent,
    /// The sender's final totals.
    pub sent: Option<Sent>,
    pub drained: Option<Drained>,
}

pub struct Totals {
    pub legs: Vec<LegTotals>,
    pub hosts: [Option<HostTotals>; 2],
}

impl Totals {
    pub fn new(legs: usize) -> Self {
        Self { legs: vec![LegTotals::default(); legs], hosts: [None, None] }
    }

    /// Whether a sender was stopped before its time, perhaps by an earlier coordinator.
    pub fn was_stopped(&self) -> bool {
        self.hosts.iter().flatten().any(|host| host.was_stopped)
    }

    fn unsent(&self, end: End, flow: usize) -> Option<u64> {
        self.hosts[end as usize].as_ref()?.unsent_of(flow)
    }

    fn sent(&self, ready: &Ready, own: usize) -> Sent {
        let [sent, replies] =
            [own, ready.measured_leg(own)].map(|leg| self.legs[leg].sent.unwrap_or(self.legs[leg].sent_so_far));
        // A round trip includes what either driver held.
        Sent { held_ns: sent.held_ns.max(replies.held_ns), ..sent }
    }

    /// `None` unless every end of the leg, and of its replies, gave its final totals, and the receiver was listening
    /// until the sender had finished.
    fn drained(&self, ready: &Ready, own: usize) -> Option<Drained> {
        let measured = ready.measured_leg(own);
        self.legs[own].sent?;
        let mut drained = self.legs[measured].drained.clone()?;
        if let Some(gave_up) = drained.gave_up {
            let sender = self.hosts[ready.legs[own].from() as usize].as_ref()?;
            sender.sent_until.filter(|until| *until <= gave_up)?;
        }
        if measured != own {
            let requests = self.legs[own].drained.as_ref()?;
            let replies = &ready.legs[measured];
            let unsent = self.unsent(replies.from(), replies.flow);
            let by_responder = [requests.dropped, self.legs[measured].sent?.dropped, unsent.unwrap_or(0)];
            drained.dropped = by_responder.into_iter().fold(drained.dropped, u64::saturating_add);
            drained.port = drained.port.merge(requests.port);
            drained.port.is_counted &= unsent.is_some();
        }
        Some(drained)
    }

    /// Gives flow number `number` all that the agents have said of it.
    pub fn report(&mut self, ready: &Ready, number: usize, flow: &mut FlowAccumulator) {
        let legs = ready.legs_of(number);
        let sent: Vec<_> = legs.iter().map(|leg| self.sent(ready, *leg)).collect();
        flow.add(Report::Sent(merge_sent(&flow.spec, &sent)));
        // Without both hosts' counters and histories, no loss can be booked.
        let drained: Option<Vec<_>> = legs.iter().map(|leg| self.drained(ready, *leg)).collect();
        let drained = drained.filter(|_| self.hosts.iter().all(Option::is_some)).and_then(merge_drained);
        let unsent = self.unsent(End::sending(flow.spec.direction), number);
        let hosts = self.hosts.iter_mut().flatten();
        let histories = hosts.flat_map(|host| host.histories.extract_if(.., |(flow, _)| *flow == number));
        let reports = histories.map(|(_, history)| Report::History(history));
        reports
            .chain(drained.map(Report::Drained))
            .chain(unsent.map(Report::Unsent))
            .for_each(|report| flow.add(report));
    }

    /// Adds what the hosts' shared counters say of each direction.
    pub fn with_counters(&self, ready: &Ready, mut trial: TrialAccumulator) -> TrialAccumulator {
        let [Some(near), Some(far)] = &self.hosts else { return trial };
        let (mut forward, mut reverse) = (near.direction_to(far), far.direction_to(near));
        if ready.legs.iter().any(ReadyLeg::is_reply) {
            // A round trip can lose a packet either way.
            let total = |direction: &DirectionCounters| direction.shared.hosts.saturating_add(direction.shared.nic);
            let shared =
                SharedDrops { hosts: total(&forward).saturating_add(total(&reverse)), ..SharedDrops::default() };
            (forward.shared, reverse.shared) = (shared, shared);
            let lost_link = forward.lost_link || reverse.lost_link;
            (forward.lost_link, reverse.lost_link) = (lost_link, lost_link);
        }
        (trial.forward, trial.reverse) = (forward, reverse);
        trial.inside = Some([near, far].map(|host| host.inside.clone()));
        trial
    }
}
