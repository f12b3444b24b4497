//! Places the hosts' stalls on a trial's timeline, and matches losses and delay spikes with them.

use std::cmp::Reverse;

use super::accumulator::FlowAccumulator;
use super::interruptions::{FlowEnd, Host, HostEvidence, Interruption, Origin, StallStart, Untraced, with_packets};
use super::result::{EndSetup, FlowResult, TrialResult};
use crate::measure::incident::Incident;
use crate::measure::spikes::Spike;
use crate::measure::stalls::LEAST_STALL_NS;
use crate::time::Stamp;
use crate::trial::Pattern;

/// Of both hosts together.
const MOST_LISTED: usize = 50;

/// The end of the flow that the worker served, and the stall's start on the flow's clock.
fn place_in(flow: &FlowAccumulator, origin: &Origin, start: StallStart) -> Option<(FlowEnd, Stamp)> {
    let has_cpu = |setup: &Option<EndSetup>| {
        setup.as_ref().is_some_and(|setup| setup.cpu == Some(origin.cpu) || setup.cpus.contains(&origin.cpu))
    };
    let is_sender = origin.host == Host::of_flow(flow.spec.direction)[0];
    match (is_sender, flow.spec.pattern == Pattern::Request) {
        (true, _) => has_cpu(&flow.sender).then_some((FlowEnd::Sender, start.as_sender)),
        (false, false) => has_cpu(&flow.receiver).then_some((FlowEnd::Receiver, start.as_receiver)),
        // A responder never learns the other end's clock, so it goes by when the load began.
        (false, true) => {
            let began = flow.origin().filter(|_| has_cpu(&flow.responder))?;
            Some((FlowEnd::Receiver, began + start.since_load_began_ns))
        }
    }
}

/// Whether the whole loss lies in the stall, or in as long again after it, while the backlog clears.
fn is_within(loss: &Incident, gap_ns: f64, (end, start): (FlowEnd, Stamp), duration_ns: i64) -> bool {
    let from = if end == FlowEnd::Sender { loss.sent_from() } else { loss.from };
    let slack_ns = LEAST_STALL_NS.saturating_add(gap_ns as i64);
    let last_ns = duration_ns.saturating_mul(2).saturating_add(slack_ns);
    from - start >= -slack_ns && (from - start).saturating_add(loss.length_ns()) <= last_ns
}

/// Packets that a stall holds up arrive when it ends.
fn ends_in(Spike { interval_ns: [from_ns, until_ns], .. }: &Spike, stall: &Interruption) -> bool {
    (from_ns.saturating_sub(LEAST_STALL_NS)..*until_ns).contains(&stall.start_ns.saturating_add(stall.duration_ns))
}

/// The latest of those packets is about as late as the stall was long.
fn is_as_long(spike: &Spike, stall: &Interruption) -> bool {
    (0.75..1.25).contains(&(spike.excess_ns as f64 / stall.duration_ns as f64))
}

/// How many of its lost packets a stall at each end can account for, by the flow's ledger. The path's loss and a
/// firewall's only coincide with a stall.
fn losses_open_to_stalls(flow: &FlowAccumulator, result: &FlowResult) -> [u64; 2] {
    let discarded = flow.drained.as_ref().map_or(0, |drained| drained.port.discarded);
    let overflowed = result.lost.receiver.saturating_sub(discarded).saturating_add(result.lost.nic);
    [result.sender.catch_up_loss.unwrap_or(0), overflowed]
}

/// Each loss goes to the longest stall that it fits, and each spike to the longest of its interval if it fits that.
fn match_packets(flow: &FlowAccumulator, result: &FlowResult, stalls: &mut [(StallStart, Interruption)]) {
    let placed = stalls.iter_mut().filter_map(|(start, stall)| Some((place_in(flow, &stall.origin, *start)?, stall)));
    let mut own: Vec<_> = placed.collect();
    let (gap_ns, mut open) = (flow.gap_ns(), losses_open_to_stalls(flow, result));
    let mut unmatched = flow.losses.to_vec();
    for (place, stall) in &mut own {
        let (open, duration_ns) = (&mut open[place.0 as usize], stall.duration_ns);
        if *open > 0 {
            let within = unmatched.extract_if(.., |loss| is_within(loss, gap_ns, *place, duration_ns));
            let packets = within.map(|loss| loss.packets).fold(0, u64::saturating_add).min(*open);
            *open -= packets;
            stall.lost_packets = stall.lost_packets.saturating_add(packets);
        }
    }
    for spike in &flow.spikes.listed {
        let longest = own.iter_mut().map(|(_, stall)| stall).find(|stall| ends_in(spike, stall));
        if let Some(stall) = longest.filter(|stall| is_as_long(spike, stall)) {
            stall.late_packets = stall.late_packets.saturating_add(spike.packets);
        }
    }
}

/// Adds what the near and the far host saw to the result of `flows`.
pub(super) fn add_evidence(hosts: &[HostEvidence; 2], flows: &[FlowAccumulator], trial: &mut TrialResult) {
    let mut stalls: Vec<_> = hosts.iter().flat_map(|host| host.stalls.clone()).collect();
    stalls.sort_by_key(|(_, stall)| Reverse(stall.duration_ns));
    for (start, stall) in &mut stalls {
        let since_origin = |flow: &FlowAccumulator| Some(place_in(flow, &stall.origin, *start)?.1 - flow.origin()?);
        stall.start_ns = flows.iter().find_map(since_origin).unwrap_or(start.since_load_began_ns);
    }
    for (number, (flow, result)) in flows.iter().zip(&mut trial.flows).enumerate() {
        match_packets(flow, result, &mut stalls);
        result.late_packets = result.delay_ns.map(|_| flow.spikes.packets);
        let counted = hosts.iter().flat_map(|host| &host.drops).filter(|(flow, _)| *flow == number);
        result.host_drops = counted.map(|(_, drops)| drops.clone()).reduce(|all, more| [all, more].concat());
    }
    let mut stalls: Vec<_> = stalls.into_iter().map(|(_, stall)| stall).collect();
    trial.interruption_totals = with_packets(hosts.iter().flat_map(|host| host.totals.clone()).collect(), &stalls);
    stalls.truncate(MOST_LISTED);
    trial.interruptions = Some(stalls);
    let untraced =
        |(host, evidence): (Host, &HostEvidence)| Some(Untraced { host, reason: evidence.untraced.clone()? });
    trial.untraced = [Host::Near, Host::Far].into_iter().zip(hosts).filter_map(untraced).collect();
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::measure::stalls::{Cause, Hold};
    use crate::packet::frame::Encapsulation;
    use crate::results::outcome::Drained;
    use crate::results::result::ClockBasis;
    use crate::results::trial::TrialAccumulator;
    use crate::results::verdict::Ending;
    use crate::time::{MILLISECOND as MS, Mono, SECOND};
    use crate::trial::{Direction, FlowSettings, FlowSpec, Limit, Mode};

    /// The receiver's worker is on CPU 3, and the far host has one stall from 500 to 550 ms.
    fn stall_on(cpu: usize, dropped_by_receiver: u64) -> Interruption {
        let pattern = Pattern::Paced { gap_ns: 1e5 };
        let spec = FlowSpec::new(Direction::Forward, 100, pattern, Limit::Count(1000), FlowSettings::default());
        let mut flow = FlowAccumulator::new(spec, Encapsulation::default());
        flow.receiver = Some(EndSetup { cpu: Some(3), ..EndSetup::new(Mode::Generic, "eth2".into(), None) });
        let at = |ms: i64| Stamp(7 * SECOND + ms * MS);
        flow.origin = Some(at(0));
        (flow.sent.packets, flow.tally.counts.lost) = (1040, 1040);
        flow.drained = Some(Drained::new(dropped_by_receiver, ClockBasis::UNKNOWN));
        for (from, until, packets) in [(100, 101, 2), (510, 550, 38), (400, 900, 1000)] {
            flow.losses.push(Incident::loss([at(from), at(until)], packets));
        }
        let spike = |second: i64, ms: i64, packets| Spike {
            interval_ns: [second * SECOND, (second + 1) * SECOND],
            excess_ns: ms * MS,
            packets,
        };
        flow.spikes.listed = vec![spike(0, 49, 7), spike(0, 5, 100), spike(1, 50, 200)];
        let mut far = HostEvidence::default();
        let hold = Hold { from: Mono(0), until: Mono(50 * MS), cause: Cause::Preempted, name: Some("hog".into()) };
        let start = StallStart { as_receiver: at(500), since_load_began_ns: 501 * MS, ..StallStart::default() };
        far.add_stall(Host::Far, cpu, start, hold);
        let mut trial = TrialAccumulator::new(vec![flow], Ending::Completed);
        trial.inside = Some([HostEvidence::default(), far]);
        trial.result().interruptions.unwrap().remove(0)
    }

    #[test]
    fn a_stall_has_only_the_packets_of_its_own_time_length_and_worker() {
        let own = stall_on(3, 100);
        assert_eq!((own.start_ns, own.lost_packets, own.late_packets), (500 * MS, 38, 7));
        assert_eq!(own.origin.phrase(), "`hog` held CPU 3 of the far host");
        let other = stall_on(4, 100);
        assert_eq!((other.lost_packets, other.late_packets), (0, 0));
        assert_eq!(stall_on(3, 0).lost_packets, 0, "loss that was not the receiver's");
    }
}
