//! A trial from its first packet to its result, however it ends.

use wirepace_core::Failure;
use wirepace_core::findings::Error;
use wirepace_core::findings::Note;
use wirepace_core::measure::catch_up_loss::CatchUpLoss;
use wirepace_core::measure::ledger::SharedDrops;
use wirepace_core::measure::route_change_loss::RouteChangeLoss;
use wirepace_core::results::outcome::{DirectionOutcome, Drained, FlowOutcome, Sent, TrialOutcome};
use wirepace_core::results::record::{Interval, Record};
use wirepace_core::results::result::TrialResult;
use wirepace_core::results::verdict::Ending;
use wirepace_core::spread::{merge_drained, merge_sent};
use wirepace_core::time::{Mono, utc_of_ns};
use wirepace_core::trial::Pattern;
use wirepace_sys::clock;

use super::agents::Agents;
use super::links::End;
use super::observer::Observer;
use super::setup::{Ready, ReadyLeg};
use crate::control::message::{Event, HostTotals, Request, START_LEAD_NS};
use crate::control::stint::for_agent;

#[derive(Clone, Default)]
struct Progress {
    sent_so_far: Sent,
    /// The sender's final totals.
    sent: Option<Sent>,
    told_to_drain: bool,
    drained: Option<Drained>,
}

struct Load<'a> {
    agents: &'a mut Agents,
    trial: usize,
    ready: Ready,
    /// For each leg.
    progress: Vec<Progress>,
    flows: Vec<FlowOutcome>,
    /// For each flow.
    catch_up: Vec<CatchUpLoss>,
    route_changes: Vec<RouteChangeLoss>,
    /// When the order to start was given, in ns since 1970.
    started_ns: i64,
    was_cut_off: bool,
    alive: [bool; 2],
    totals: [Option<HostTotals>; 2],
    ending: Ending,
}

pub fn run(
    agents: &mut Agents,
    trial: usize,
    ready: Ready,
    observer: &mut dyn Observer,
) -> (TrialOutcome, TrialResult) {
    let flows =
        ready.flows.iter().map(|(spec, encapsulation)| FlowOutcome::new(spec.clone(), *encapsulation)).collect();
    let progress = vec![Progress::default(); ready.legs.len()];
    let mut load = Load {
        agents,
        trial,
        catch_up: vec![CatchUpLoss::default(); ready.flows.len()],
        route_changes: vec![RouteChangeLoss::default(); ready.flows.len()],
        started_ns: clock::wall(),
        was_cut_off: false,
        ready,
        progress,
        flows,
        alive: [true; 2],
        totals: [None, None],
        ending: Ending::Completed,
    };
    load.announce(observer);
    load.tell_both(&Request::Start);
    while !load.is_drained() {
        load.step(observer);
    }
    load.tell_both(&Request::Finish);
    while End::BOTH.into_iter().any(|end| load.alive[end as usize] && load.totals[end as usize].is_none()) {
        load.step(observer);
    }
    load.agents.set_patience(load.agents.patience);
    load.agents.outlive_outages(None);

    let outcome = load.into_outcome();
    let mut result = outcome.result();
    agents.complete(&mut result);
    for FlowOutcome { spec, tally, .. } in &outcome.flows {
        let histograms = Box::new(tally.histograms.clone());
        observer.record(Record::Histograms { trial, flow: spec.name.clone(), histograms });
    }
    observer.record(Record::Result { trial, result: result.clone() });
    (outcome, result)
}

impl Load<'_> {
    /// The numbers of all legs but the replies.
    fn own_legs(&self) -> std::ops::Range<usize> {
        0..self.ready.legs.iter().filter(|leg| !leg.is_reply()).count()
    }

    fn announce(&mut self, observer: &mut dyn Observer) {
        let starts = self.ready.starts();
        for (flow, start) in self.flows.iter_mut().zip(&starts) {
            flow.sender = Some(start.sender.clone());
            flow.receiver = start.receiver.clone();
            flow.local_ports = start.local_ports.clone();
        }
        for requests in self.ready.legs.iter().filter(|leg| leg.spec.pattern == Pattern::Request) {
            self.flows[requests.flow].responder = Some(requests.receiver.clone());
        }
        observer.record(Record::Start { trial: self.trial, utc: utc_of_ns(self.started_ns), flows: starts });
    }

    fn tell(&mut self, end: End, request: Request) {
        if self.alive[end as usize] {
            // Only an end that is no longer alive has no link.
            let _ = self.agents.send(end, request);
        }
    }

    fn tell_both(&mut self, request: &Request) {
        End::BOTH.into_iter().for_each(|end| self.tell(end, request.clone()));
    }

    fn sender_is_done(&self, leg: usize) -> bool {
        self.progress[leg].sent.is_some() || !self.alive[self.ready.legs[leg].from() as usize]
    }

    fn receiver_is_done(&self, leg: usize) -> bool {
        self.progress[leg].drained.is_some() || !self.alive[self.ready.legs[leg].to() as usize]
    }

    fn is_drained(&self) -> bool {
        (0..self.ready.legs.len()).all(|leg| self.sender_is_done(leg) && self.receiver_is_done(leg))
    }

    fn cut_short(&mut self, ending: Ending) {
        if self.ending == Ending::Completed && !self.is_drained() {
            self.tell_both(&Request::Stop);
            self.ending = ending;
        } else if matches!((&self.ending, &ending), (Ending::Completed | Ending::Interrupted, Ending::Failed(_))) {
            self.ending = ending;
        }
    }

    fn fail(&mut self, end: End, failure: Failure) {
        let failure = self.agents.fail(end, failure);
        self.cut_short(Ending::broken_by(&failure));
    }

    fn watch_outage(&mut self, observer: &mut dyn Observer) {
        if observer.is_interrupted() {
            self.agents.outlive_outages(None);
        }
        let is_cut_off = self.agents.is_cut_off();
        match (std::mem::replace(&mut self.was_cut_off, is_cut_off), is_cut_off) {
            (false, true) => observer.note(Note::Redialling {}.into()),
            (true, false) if self.agents.broken.is_none() => observer.note(Note::Reconnected {}.into()),
            _ => {}
        }
    }

    fn step(&mut self, observer: &mut dyn Observer) {
        self.watch_outage(observer);
        if observer.is_interrupted() && self.own_legs().any(|leg| !self.sender_is_done(leg)) {
            self.cut_short(Ending::Interrupted);
        }
        if let Some((end, event)) = self.agents.next(Mono::NEVER, observer) {
            self.take_in(end, event, observer);
        }
        for own in self.own_legs() {
            let measured = self.ready.measured_leg(own);
            // A responder goes on until the last reply is in.
            for (leg, is_due) in [(measured, self.sender_is_done(own)), (own, self.receiver_is_done(measured))] {
                if is_due && !self.progress[leg].told_to_drain {
                    self.progress[leg].told_to_drain = true;
                    let sent = self.progress[own].sent.as_ref().map(for_agent);
                    self.tell(self.ready.legs[leg].to(), Request::Drain { leg, sent });
                }
            }
        }
    }

    fn take_in(&mut self, end: End, event: Event, observer: &mut dyn Observer) {
        let sends = |leg: usize| self.ready.legs.get(leg).is_some_and(|leg| leg.from() == end);
        let receives = |leg: usize| self.ready.legs.get(leg).is_some_and(|leg| leg.to() == end);
        let flow_measured_by =
            |leg: usize| (receives(leg) && self.ready.measured_leg(leg) == leg).then(|| self.ready.legs[leg].flow);
        match event {
            Event::Progress { leg, sent } if sends(leg) => self.progress[leg].sent_so_far = sent,
            Event::SenderFinished { leg, sent } if sends(leg) => self.progress[leg].sent = Some(sent),
            Event::CaughtUp { leg, periods } if sends(leg) => {
                self.catch_up[self.ready.legs[leg].flow].add_periods(periods);
            }
            Event::Losses { leg, losses } if receives(leg) => {
                self.route_changes[self.ready.legs[leg].flow].add_losses(&losses);
                self.catch_up[self.ready.legs[leg].flow].add_losses(losses);
            }
            Event::Rerouted { leg, at, is_followed } if sends(leg) => {
                self.route_changes[self.ready.legs[leg].flow].add_change(at, is_followed);
            }
            Event::PathMtuShrank { leg, at } if sends(leg) => {
                self.route_changes[self.ready.legs[leg].flow].add_change(at, false);
            }
            Event::ClockCorrected { leg, shift_ns } if receives(leg) => {
                self.flows[self.ready.legs[leg].flow].tally.shift_delays(shift_ns);
            }
            Event::Interval { leg, range_ns, tally, losses, .. } => {
                let Some(flow) = flow_measured_by(leg).map(|flow| &mut self.flows[flow]) else { return };
                flow.tally.add(&tally);
                let interval = Interval::new(self.trial, &flow.spec, flow.wire_bits(), range_ns, &tally);
                let utc_ns = Some((self.started_ns + START_LEAD_NS).saturating_add(range_ns[0]));
                observer.record(Record::Interval(Box::new(Interval { losses, utc_ns, ..interval })));
            }
            Event::Trace { leg, rows } => {
                let Some(flow) = flow_measured_by(leg) else { return };
                let subflow = self.ready.legs_of(flow).into_iter().position(|own| own == leg).unwrap_or(0);
                observer.trace_subflow(flow, subflow, &rows);
            }
            Event::Drained { leg, drained } if receives(leg) => self.progress[leg].drained = Some(drained),
            Event::Finished(totals) => self.totals[end as usize] = Some(*totals),
            Event::Stopping => {
                self.agents.fail(end, Failure::of(Error::ServerStopped {}));
                self.cut_short(Ending::Interrupted);
            }
            Event::Error(failure) => self.fail(end, failure),
            // An agent that has given its totals may go.
            Event::Aborted(failure) if self.totals[end as usize].is_some() => drop(self.agents.fail(end, failure)),
            Event::Aborted(failure) => {
                self.alive[end as usize] = false;
                self.fail(end, failure);
            }
            _ => {}
        }
    }

    /// `None` unless every end of the leg, and of its replies, gave its final totals.
    fn drained(&self, own: usize) -> Option<Drained> {
        let measured = self.ready.measured_leg(own);
        self.progress[own].sent?;
        let mut drained = self.progress[measured].drained.clone()?;
        if measured != own {
            let requests = self.progress[own].drained.as_ref()?;
            let replies = &self.ready.legs[measured];
            let unsent = self.unsent(replies.from(), replies.flow);
            let by_responder = [requests.dropped, self.progress[measured].sent?.dropped, unsent.unwrap_or(0)];
            drained.dropped = by_responder.into_iter().fold(drained.dropped, u64::saturating_add);
            let mut port = drained.port_evidence().merge(requests.port_evidence());
            port.is_counted &= unsent.is_some();
            drained.port = Some(port);
        }
        Some(drained)
    }

    fn unsent(&self, end: End, flow: usize) -> Option<u64> {
        self.totals[end as usize].as_ref()?.unsent_of(flow)
    }

    fn sent(&self, own: usize) -> Sent {
        let [sent, replies] = [own, self.ready.measured_leg(own)]
            .map(|leg| self.progress[leg].sent.unwrap_or(self.progress[leg].sent_so_far));
        // A round trip includes what either driver held.
        Sent { held_ns: sent.held_ns.max(replies.held_ns), ..sent }
    }

    fn into_outcome(mut self) -> TrialOutcome {
        for flow in 0..self.flows.len() {
            let legs = self.ready.legs_of(flow);
            let sent: Vec<_> = legs.iter().map(|leg| self.sent(*leg)).collect();
            let drained: Option<Vec<_>> = legs.iter().map(|leg| self.drained(*leg)).collect();
            let catch_up = std::mem::take(&mut self.catch_up[flow]);
            let route_changes = std::mem::take(&mut self.route_changes[flow]);
            let unsent = self.unsent(End::sending(self.flows[flow].spec.direction), flow);
            let flow = &mut self.flows[flow];
            flow.unsent = unsent;
            flow.sent = merge_sent(&flow.spec, &sent);
            flow.drained = drained.and_then(merge_drained);
            flow.catch_up_loss = catch_up.packets(flow.sent.packets, flow.tally.counts.lost);
            flow.route_change_loss = route_changes.packets(flow.tally.counts.lost);
        }
        let [near, far] = self.totals.map(Option::unwrap_or_default);
        let (mut forward, mut reverse) = (near.direction_to(&far), far.direction_to(&near));
        if self.ready.legs.iter().any(ReadyLeg::is_reply) {
            // A round trip can lose a packet either way.
            let total = |direction: &DirectionOutcome| direction.shared.hosts.saturating_add(direction.shared.nic);
            let shared =
                SharedDrops { hosts: total(&forward).saturating_add(total(&reverse)), ..SharedDrops::default() };
            (forward.shared, reverse.shared) = (shared, shared);
            let lost_link = forward.sender_lost_link || reverse.sender_lost_link;
            (forward.sender_lost_link, reverse.sender_lost_link) = (lost_link, lost_link);
        }
        TrialOutcome { flows: self.flows, forward, reverse, ending: self.ending, warnings: Vec::new() }
    }
}
