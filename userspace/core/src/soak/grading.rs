//! Holds a soak's flow to its thresholds over the time that was measured.
//!
//! Time that a host, the coordinator or the return path cost says nothing about the path, so it is left out. Time for
//! which the path was down counts as loss, and time that might be either leaves the outcome open.

use super::log::FlowLog;
use crate::findings::{Notice, Shortfall};
use crate::judge::{Assessment, ThresholdOutcome};
use crate::measure::event::Place;
use crate::plan::PlannedFlow;
use crate::results::result::FlowResult;
use crate::results::verdict::Verdict;
use crate::show;
use crate::trial::Thresholds;

/// Grades a flow that ran to the end of its plan, but with breaks.
pub(super) fn assess_with_breaks(planned: &PlannedFlow, log: &FlowLog, result: &FlowResult, all: &mut Assessment) {
    let (verdict, measured_ns) = (log.verdict_while_measured(), log.measured_ns());
    let missed_ns = log.missed_by_place.iter().fold(0_i64, |sum, (_, ns)| sum.saturating_add(*ns));
    let tester_missed_ns = missed_ns.saturating_sub(log.missed_at(Place::Path));

    let delay_only = Thresholds { max_loss: None, ..planned.thresholds };
    let mut shortfalls = delay_only.shortfalls(verdict, [result]);
    let mut checks: Vec<_> = planned.thresholds.checks(verdict, result).collect();
    if let Some((max_loss, check)) = planned.thresholds.max_loss.zip(checks.first_mut()) {
        let loss = LossShares::new(log, result);
        let shortfall = loss.shortfall(max_loss, verdict == Verdict::Valid);
        if loss.outage_ns > 0 {
            check.figure = "loss and outage".into();
            check.value = Some(loss.counted);
        }
        let otherwise = if verdict == Verdict::Valid { ThresholdOutcome::Pass } else { check.outcome };
        check.outcome = shortfall.as_ref().map_or(otherwise, |(outcome, _)| *outcome);
        shortfalls.extend(shortfall.map(|(outcome, shortfall)| (outcome, shortfall.into())));
    }
    if tester_missed_ns > measured_ns {
        let too_little = Shortfall::MostlyUnmeasured { measured_ns, missed_ns };
        shortfalls.push((ThresholdOutcome::Inconclusive, too_little.into()));
        checks.iter_mut().for_each(|check| check.outcome = check.outcome.max(ThresholdOutcome::Inconclusive));
    }
    for (outcome, shortfall) in shortfalls {
        all.add(outcome, Notice { flows: Vec::new(), ..shortfall }.of_flow(&planned.name));
    }
    checks.into_iter().for_each(|check| all.add_check(check));
}

/// Shares of the packets that the flow would have sent while it was measured or the path was down.
struct LossShares {
    outage_ns: i64,
    unexplained_ns: i64,
    /// The path's outages, and every packet that was lost or corrupt.
    counted: f64,
    /// Without the losses that a host caused, or may have caused in a trial that lacks the hosts' counters.
    proven: f64,
    /// With the time that was missed for no known reason.
    at_worst: f64,
    doubtful_packets: u64,
}

impl LossShares {
    fn new(log: &FlowLog, result: &FlowResult) -> Self {
        let gap_ns = log.spec().and_then(|spec| spec.pattern.mean_gap_ns()).unwrap_or(1.0);
        let (outage_ns, unexplained_ns) = (log.missed_at(Place::Path), log.missed_at(Place::Unattributed));
        // The sender goes on for the first seconds of an outage, and those packets are counted as lost already.
        let unsent = outage_ns.saturating_sub(log.sent_into_outages_ns()).max(0) as f64 / gap_ns;
        let unknown = unexplained_ns.max(0) as f64 / gap_ns;
        let sent = result.sender.packets as f64;
        let harmed = result.sender.packets.saturating_sub(result.receiver.packets) as f64;
        let doubtful_packets = log.lost_without_counters();
        let by_hosts = result.lost.sender as f64 + result.lost.nic as f64 + result.lost.receiver as f64;
        let whole = (sent + unsent).max(1.0);
        Self {
            outage_ns,
            unexplained_ns,
            counted: (harmed + unsent) / whole,
            proven: (harmed - by_hosts - doubtful_packets as f64 + unsent) / whole,
            at_worst: (harmed + unsent + unknown) / (whole + unknown),
            doubtful_packets,
        }
    }

    fn shortfall(&self, max_loss_ratio: f64, hosts_kept_up: bool) -> Option<(ThresholdOutcome, Shortfall)> {
        let is_over = |share: f64| show::compare(share, max_loss_ratio).is_gt();
        let (loss_ratio, outage_ns) = (self.counted, self.outage_ns);
        if is_over(self.proven) && outage_ns > 0 {
            return Some((ThresholdOutcome::Fail, Shortfall::PathWasDown { outage_ns, loss_ratio, max_loss_ratio }));
        }
        // The verdict is then the reason.
        if !hosts_kept_up {
            return None;
        }
        if is_over(self.proven) {
            return Some((ThresholdOutcome::Fail, Shortfall::ExcessLoss { loss_ratio, max_loss_ratio }));
        }
        let doubt = if is_over(self.counted) {
            Shortfall::LossInDoubt { packets: self.doubtful_packets }
        } else {
            Shortfall::BreakUnexplained { missed_ns: self.unexplained_ns }
        };
        is_over(self.at_worst).then_some((ThresholdOutcome::Inconclusive, doubt))
    }
}
