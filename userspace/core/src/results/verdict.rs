//! Whether a trial measured the path or the tester, what else its reader must know, and whether it met thresholds.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::failure::Failure;
use crate::ledger::SharedDrops;
use crate::outcome::{FlowOutcome, LEAST_HOLD_NS, TrialOutcome};
use crate::result::{FlowResult, TrialResult, ratio};
use crate::show;
use crate::tally::Counts;
use crate::trial::named;

const RATE_KEPT: f64 = 0.99;
/// How the warning of a stall begins.
pub const STALLED: &str = "The sender stalled or fell behind";

named! {
/// From the best to the worst.
Verdict {
        Valid = "valid",
        SenderLimited = "sender-limited",
        ReceiverLimited = "receiver-limited",
        Interrupted = "interrupted",
        Failed = "failed",
    }
}

impl Verdict {
    /// Of two that apply, the graver one is given.
    pub fn gravity(self) -> u8 {
        self as u8
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    Completed,
    Interrupted,
    Failed(String),
}

impl Ending {
    pub fn broken_by(failure: &Failure) -> Self {
        Self::Failed(format!("The trial broke off: {}.", failure.message))
    }

    pub(crate) fn verdict(&self) -> Option<(Verdict, String)> {
        match self {
            Self::Completed => None,
            Self::Interrupted => Some((
                Verdict::Interrupted,
                "The trial was stopped early; the figures cover what had been sent.".into(),
            )),
            Self::Failed(why) => Some((Verdict::Failed, why.clone())),
        }
    }
}

pub(crate) fn judge(outcome: &TrialOutcome, flows: Vec<FlowResult>) -> TrialResult {
    let named = |flow: &FlowResult, text: String| if flows.len() > 1 { format!("{}: {text}", flow.name) } else { text };
    let pairs = || outcome.flows.iter().zip(&flows);
    let first = |fault: &dyn Fn(&FlowOutcome, &FlowResult) -> Option<String>| {
        pairs().find_map(|(flow, result)| fault(flow, result).map(|text| named(result, text)))
    };

    let (verdict, reason) = if let Some(why) = first(&|flow, _| imbalance(flow)) {
        (Verdict::Failed, why)
    } else if let Some(cut_short) = outcome.ending.verdict() {
        cut_short
    } else if let Some(why) = first(&|flow, result| receiver_limit(outcome, flow, result)) {
        (Verdict::ReceiverLimited, why)
    } else if let Some(why) = first(&sender_limit) {
        (Verdict::SenderLimited, why)
    } else {
        (Verdict::Valid, "Both hosts kept up, so the figures describe the path.".into())
    };

    let mut warnings = outcome.warnings.clone();
    for (flow, result) in pairs() {
        warnings.extend(flow_warnings(flow, result).into_iter().map(|text| named(result, text)));
    }
    TrialResult { verdict, reason, warnings, flows, streams: Vec::new(), hosts: Box::default() }
}

fn imbalance(flow: &FlowOutcome) -> Option<String> {
    let (sent, accounted) = (flow.sent.packets, flow.tally.counts.accounted());
    (flow.drained.is_some() && sent != accounted).then(|| {
        format!(
            "The receiver accounts for {accounted} packets but {sent} were sent; sequence numbers changed on the way."
        )
    })
}

fn receiver_limit(outcome: &TrialOutcome, flow: &FlowOutcome, result: &FlowResult) -> Option<String> {
    let (lost, shared) = (result.lost, outcome.way(flow.spec.direction).shared);
    receiver_drops(lost.receiver, lost.nic > 0 || lost.unattributed > 0, shared)
}

/// Why the receiver was the limit, if it was. `nic_may_have_lost` is whether any loss is left for the NIC to explain.
pub(crate) fn receiver_drops(by_host: u64, nic_may_have_lost: bool, shared: SharedDrops) -> Option<String> {
    if by_host > 0 {
        Some(format!("The receiving host dropped {}.", show::counted(by_host, "packet")))
    } else if nic_may_have_lost && shared.nic > 0 && shared.nic_was_ours {
        Some(format!("The receiving NIC dropped {} for want of buffers.", show::counted(shared.nic, "packet")))
    } else {
        None
    }
}

fn sender_limit(flow: &FlowOutcome, result: &FlowResult) -> Option<String> {
    if result.lost.sender > 0 {
        return Some(format!("The sending host dropped {}.", show::counted(result.lost.sender, "packet")));
    }
    let overall = flow.share_of_request().filter(|share| *share < RATE_KEPT).map(|share| (share, ""));
    let (share, when) = overall.or(flow.share_in_most_bursts().map(|share| (share, " in most of its bursts")))?;
    Some(format!("The sender managed only {} of the rate asked for{when}.", show::percent(share)))
}

fn flow_warnings(flow: &FlowOutcome, result: &FlowResult) -> Vec<String> {
    let mut warnings = counting_warnings(&flow.tally.counts);
    let lateness = flow.sent.lateness;
    if lateness.stalls > 0 {
        warnings.push(format!(
            "{STALLED} {}, by {} in all and {} at most; that time was not made up.",
            show::counted(lateness.stalls, "time"),
            show::ns(lateness.stalled_ns as f64),
            show::ns(lateness.max_late_ns as f64),
        ));
    }
    let bursts = flow.sent.bursts;
    if bursts.slow > 0 && bursts.sent > 1 && flow.share_in_most_bursts().is_none() {
        let (slow, sent) = (show::count(bursts.slow), show::counted(bursts.sent, "burst"));
        warnings.push(format!("The sender took over a tenth longer than asked for {slow} of {sent}."));
    }
    if flow.sent.held_ns > LEAST_HOLD_NS {
        let held = show::ns(flow.sent.held_ns as f64);
        warnings.push(format!("The sender's driver left packets waiting for {held}, which is part of their delay."));
    }
    if flow.drained.is_none() {
        warnings.push("The figures cover only the packets that the receiver had reported on.".into());
    } else if result.lost.unattributed > 0 {
        let packets = show::counted(result.lost.unattributed, "lost packet");
        warnings.push(format!("The hosts' shared drop counters rose, and could explain {packets}."));
    }
    if let Some(dscp) = result.dscp.as_ref().filter(|dscp| dscp.received != [flow.spec.settings.dscp]) {
        let received: Vec<_> = dscp.received.iter().map(u8::to_string).collect();
        let (sent, received) = (flow.spec.settings.dscp, received.join(" and "));
        warnings.push(format!("DSCP changed on the way: sent as {sent}, received as {received}."));
    }
    warnings
}

/// What the receiver's counts alone give cause to say.
pub fn counting_warnings(counts: &Counts) -> Vec<String> {
    let mut warnings = Vec::new();
    if let Some((least, most)) = counts.ttl_range.filter(|(least, most)| least != most) {
        warnings.push(format!("Packets arrived with TTLs from {least} to {most}, so they took more than one route."));
    }
    if counts.too_late > 0 {
        let remedy = match counts.booked_early {
            0 => "a longer --wait would count them as received",
            _ => "so many were missing at once that some were given up before the wait was over",
        };
        warnings
            .push(format!("{} came after being booked as lost; {remedy}.", show::counted(counts.too_late, "packet")));
    }
    if counts.implausible > 0 {
        let packets = show::counted(counts.implausible, "packet");
        warnings.push(format!("Ignored {packets} with a size or sequence number that had not been sent."));
    }
    warnings
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Thresholds {
    pub max_loss: Option<f64>,
    pub max_delay_ns: Option<i64>,
}

impl Thresholds {
    pub fn any(&self) -> bool {
        *self != Self::default()
    }

    /// Each way in which `trial` falls short.
    pub fn unmet(&self, trial: &TrialResult) -> Vec<String> {
        if self.any() && trial.verdict != Verdict::Valid {
            return vec![format!("a trial that is {} meets no threshold", trial.verdict)];
        }
        let shortfalls = |flow: &FlowResult| {
            let both = [self.excess_loss(flow), self.excess_delay(flow)];
            both.into_iter().flatten().map(|text| format!("{}: {text}", flow.name)).collect::<Vec<_>>()
        };
        trial.flows.iter().flat_map(shortfalls).collect()
    }

    /// A corrupt packet is as useless as a lost one (RFC 7680, section 2.5).
    fn excess_loss(&self, flow: &FlowResult) -> Option<String> {
        let most = self.max_loss?;
        let share = ratio(flow.sender.packets.saturating_sub(flow.receiver.packets), flow.sender.packets)?;
        // 0.7% as a float is a hair under 7 in 1000.
        (share > most * (1.0 + 1e-12))
            .then(|| format!("{} was lost or corrupt, more than {}", show::percent(share), show::percent(most)))
    }

    /// A pass must be certain, so the clocks' error counts against it.
    fn excess_delay(&self, flow: &FlowResult) -> Option<String> {
        let most = self.max_delay_ns?;
        let Some(delay) = flow.delay_ns else { return Some("no delay was measured".into()) };
        let Some(bound) = delay.basis.error_bound else {
            return Some("the delay has no error bound, since the clocks' relation is not known".into());
        };
        let [greatest, error, limit] = [delay.stats.max, bound, most].map(|ns| show::ns(ns as f64));
        if delay.stats.max > most {
            Some(format!("the greatest delay was {greatest}, more than {limit}"))
        } else {
            (delay.stats.max.saturating_add(bound) > most)
                .then(|| format!("the greatest delay was {greatest} ± {error}, which may be more than {limit}"))
        }
    }
}
