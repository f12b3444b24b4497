//! Holds a trial's result to the user's thresholds.

use super::result::{FlowResult, TrialResult, ratio};
use super::verdict::Verdict;
use crate::show;
use crate::trial::Thresholds;

impl Thresholds {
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
