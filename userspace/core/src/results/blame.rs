//! Fills in each flow's ledger of loss. `path` is only what nothing at either host could have caused.

use super::accumulator::{Ends, FlowAccumulator};
use super::outcome::DirectionCounters;
use super::result::FlowResult;
use crate::findings::Warning;
use crate::measure::ledger::{CatchUpLoss, OwnDrops, SharedDrops, attribute};
use crate::measure::port_evidence::PortEvidence;
use crate::trial::Engine;

/// Books the loss of the flows that went one way by the hosts' counters.
pub(super) fn book_losses<'a>(
    flows: impl Iterator<Item = (&'a FlowAccumulator, &'a mut FlowResult)>,
    shared: SharedDrops,
) {
    let (results, drops): (Vec<_>, Vec<_>) =
        flows.filter_map(|(flow, result)| Some((result, own_drops(flow)?))).unzip();
    for (result, lost) in results.into_iter().zip(attribute(&drops, shared)) {
        result.lost = lost;
    }
}

/// A count at the sender's port that is under what arrived is no count: some packets left by another port.
fn unsent(flow: &FlowAccumulator) -> Option<u64> {
    let is_by_xdp = flow.sender.as_ref().is_some_and(|sender| sender.engine == Engine::Xdp);
    let missing = flow.sent.packets.saturating_sub(flow.tally.counts.received);
    flow.unsent.or(is_by_xdp.then_some(0)).filter(|packets| *packets <= missing.saturating_sub(flow.sent.dropped))
}

pub(super) fn sender_drops(flow: &FlowAccumulator) -> u64 {
    flow.sent.dropped.saturating_add(unsent(flow).unwrap_or(0))
}

/// On a direct cable both links go down together, and the sender's drops are then the same packets.
fn lost_to_dead_port(flow: &FlowAccumulator, port: PortEvidence) -> u64 {
    port.link.while_down.saturating_sub(sender_drops(flow))
}

fn own_drops(flow: &FlowAccumulator) -> Option<OwnDrops> {
    let drained = flow.drained.as_ref()?;
    let receiver = drained.dropped.saturating_add(lost_to_dead_port(flow, drained.port));
    Some(OwnDrops { lost: flow.tally.counts.lost, sender: sender_drops(flow), receiver })
}

/// Moves to `unattributed` what can't be proved to be the path's, and says what each part rests on.
pub(super) fn review(flow: &FlowAccumulator, counters: &DirectionCounters, result: &mut FlowResult) -> Vec<Warning> {
    let Some(port) = flow.drained.as_ref().map(|drained| drained.port) else {
        return Vec::from_iter((flow.ends == Ends::Both).then_some(Warning::PartialCounts {}));
    };
    let lost = &mut result.lost;
    let mut warnings = Vec::new();
    let mut warn = |packets: u64, warning: fn(u64) -> Warning| warnings.extend((packets > 0).then(|| warning(packets)));
    warn(unsent(flow).unwrap_or(0), |packets| Warning::SenderDiscarded { packets });
    warn(port.discarded.min(lost.receiver), |packets| Warning::ReceiverDiscarded { packets });
    warn(lost_to_dead_port(flow, port).min(lost.receiver), |packets| Warning::LostAtDeadPort { packets });
    warn(lost.unattributed, |packets| Warning::SharedDrops { packets });

    // The sender has given the warning, which names the router.
    let too_big = flow.losses.iter().filter(|loss| flow.history.is_after_mtu_shrank(loss));
    lost.doubt(too_big.map(|loss| loss.packets).fold(0, u64::saturating_add));

    let mut doubt = |packets: u64, warning: fn(u64) -> Warning| {
        let moved = lost.doubt(packets);
        warn(moved, warning);
        moved
    };
    let catch_up = CatchUpLoss::find(&flow.history, &flow.losses, flow.sent.packets);
    let catch_up_loss = doubt(catch_up.packets, |packets| Warning::CatchUpLoss { packets });
    result.sender.catch_up_loss = (catch_up_loss > 0).then_some(catch_up_loss);
    let misdirected = flow.losses.iter().map(|loss| flow.history.misdirected(loss));
    doubt(misdirected.fold(0, u64::saturating_add), |packets| Warning::LostAtRouteChange { packets });
    let near_link_change = if counters.lost_link {
        u64::MAX
    } else {
        port.link.near_change.saturating_add(port.link.while_down - lost_to_dead_port(flow, port))
    };
    doubt(near_link_change, |packets| Warning::LostNearLinkChange { packets });
    if port.has_other_xdp_program {
        doubt(u64::MAX, |packets| Warning::OtherXdpProgram { packets });
    }

    if flow.ends == Ends::Receiver {
        result.lost_upstream = Some(doubt(u64::MAX, |packets| Warning::SourceUncounted { packets }));
        return warnings;
    }
    let uncounted_at = match (unsent(flow).is_some(), port.is_counted) {
        (true, true) => return warnings,
        (true, false) => "receiver",
        (false, true) => "sender",
        (false, false) => "both",
    };
    let packets = lost.doubt(u64::MAX);
    warnings.extend((packets > 0).then(|| Warning::PathUnproven { packets, uncounted_at: uncounted_at.into() }));
    warnings
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::measure::link_history::LinkLoss;
    use crate::packet::frame::Encapsulation;
    use crate::results::outcome::Drained;
    use crate::results::result::ClockBasis;
    use crate::results::trial::TrialAccumulator;
    use crate::results::verdict::Ending;
    use crate::trial::{Direction, FlowSettings, FlowSpec, Limit, Pattern};

    const COUNTED: PortEvidence = PortEvidence {
        is_counted: true,
        discarded: 0,
        link: LinkLoss { while_down: 0, near_change: 0 },
        has_other_xdp_program: false,
    };

    /// Of 100 lost packets: the sender's, the receiver's, the unattributed and the path's, and the warnings' codes.
    fn ledger(unsent: Option<u64>, port: PortEvidence, lost_link: bool) -> ([u64; 4], Vec<String>) {
        let pattern = Pattern::Paced { gap_ns: 1e6 };
        let spec = FlowSpec::new(Direction::Forward, 100, pattern, Limit::Count(1000), FlowSettings::default());
        let mut flow = FlowAccumulator::new(spec, Encapsulation::default());
        (flow.sent.packets, flow.tally.counts.received, flow.tally.counts.lost) = (1000, 900, 100);
        flow.unsent = unsent;
        flow.drained = Some(Drained { port, ..Drained::new(port.discarded, ClockBasis::UNKNOWN) });
        let mut trial = TrialAccumulator::new(vec![flow], Ending::Completed);
        trial.forward.lost_link = lost_link;
        let result = trial.result();
        let lost = result.flows[0].lost;
        let codes = result.notices.into_iter().map(|notice| notice.code).collect();
        ([lost.sender, lost.receiver, lost.unattributed, lost.path], codes)
    }

    #[test]
    fn the_path_has_what_left_one_port_and_did_not_reach_the_other() {
        let (parts, codes) = ledger(Some(10), PortEvidence { discarded: 20, ..COUNTED }, false);
        assert_eq!(parts, [10, 20, 0, 70]);
        assert_eq!(codes, ["sender-discarded", "receiver-discarded"]);
    }

    #[test]
    fn loss_that_was_not_counted_at_both_ports_is_not_the_paths() {
        for (unsent, port) in [(None, COUNTED), (Some(0), PortEvidence::default()), (Some(101), COUNTED)] {
            assert_eq!(ledger(unsent, port, false), ([0, 0, 100, 0], vec!["path-unproven".into()]));
        }
    }

    #[test]
    fn a_dead_link_or_another_program_is_not_the_path() {
        let was_down = PortEvidence { link: LinkLoss { while_down: 60, near_change: 5 }, ..COUNTED };
        assert_eq!(ledger(Some(0), was_down, false).0, [0, 60, 5, 35]);
        assert_eq!(ledger(Some(58), was_down, true).0, [58, 2, 40, 0]);
        assert_eq!(ledger(Some(0), PortEvidence { has_other_xdp_program: true, ..COUNTED }, false).0, [0, 0, 100, 0]);
    }
}
