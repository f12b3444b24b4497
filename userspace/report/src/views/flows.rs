//! The answer of a command with one trial.

use wirepace_core::measure::clock::ClockSource;
use wirepace_core::results::multicast::GroupSummary;
use wirepace_core::results::result::{FlowResult, TrialResult, ratio};
use wirepace_core::show::{bps, count, counted, percent};

use super::view::View;
use crate::text::flow::{ns, total_bps};

impl View for GroupSummary {
    fn answer(&self) -> Option<String> {
        let rate = self.sender.wire_bps.map(|rate| format!(" at {}", bps(rate))).unwrap_or_default();
        let ttl = self.ttl.map(|ttl| format!(", with a TTL of {ttl}")).unwrap_or_default();
        Some(format!("Sent {} to {}{rate}{ttl}.", counted(self.sender.packets, "packet"), self.group))
    }

    fn details(&self, _: &[TrialResult], _: bool) -> Vec<String> {
        Vec::new()
    }
}

pub fn answer(flows: &[FlowResult]) -> String {
    let sum = |of: fn(&FlowResult) -> u64| flows.iter().map(of).fold(0, u64::saturating_add);
    let (all, lost) = (sum(|flow| flow.sender.packets), sum(|flow| flow.lost.total));
    let mut text = format!("{} of {} arrived", count(sum(|flow| flow.receiver.packets)), counted(all, "packet"));
    if flows.len() > 1 {
        text += &format!(" in {} flows", flows.len());
    }
    if let Some(rate) = total_bps(flows) {
        text += &format!(" at {}{}", bps(rate), if flows.len() > 1 { " in all" } else { "" });
    }
    // With unrelated clocks, a delay is no figure to lead with.
    if let [FlowResult { delay_ns: Some(delay), .. }] = flows
        && delay.basis.clock != ClockSource::Unknown
    {
        // A bound finer than the figure's rounding would claim too much for it.
        let bound =
            delay.basis.error_bound.filter(|bound| bound.unsigned_abs() >= delay.stats.p50.unsigned_abs() / 1000);
        let bound = bound.map(|bound| format!(" ± {}", ns(bound))).unwrap_or_default();
        text += &format!(", with a median delay of {}{bound}", ns(delay.stats.p50));
    }
    if let Some(share) = ratio(lost, all).filter(|_| lost > 0) {
        text += &format!("; {} ({}) {} lost", count(lost), percent(share), if lost == 1 { "was" } else { "were" });
    }
    text + "."
}
