//! Limits that a host's own rules set: a shaper on the sender's port, or a firewall at either end.

use super::{Bottleneck, Confidence, Diagnosis, Endpoint, NEAR_CEILING, blocked_share, diagnosis, is_significant};
use crate::host::counters::Shaper;
use crate::host::findings::shell_word;
use crate::results::result::{FlowResult, TrialResult};
use crate::show::{bps, counted};
use crate::trial::Engine;

const FCS_BYTES: u32 = 4;

/// A flow's packets that were counted on one side of a host's network stack, and never reached the other side.
#[derive(Clone, Copy, Debug, Default)]
pub struct Discarded {
    pub sender: u64,
    /// Without those that a full socket dropped.
    pub receiver: u64,
}

impl Discarded {
    /// Of a trial with one flow.
    pub fn of(trial: &TrialResult) -> Self {
        let packets = |code: &str| {
            let notice = trial.notices.iter().find(|notice| notice.code == code);
            notice.and_then(|notice| notice.figures.get("packets")?.as_u64()).unwrap_or(0)
        };
        Self { sender: packets("sender-discarded"), receiver: packets("receiver-discarded") }
    }
}

/// How sure it is that `shaper` limited a flow that fell short of the rate asked for. `None` if it didn't.
fn confidence_in(shaper: &Shaper, flow: &FlowResult) -> Option<Confidence> {
    let drops = u64::from(shaper.drops);
    let has_dropped_most = is_significant(drops.min(flow.lost.total), flow) && 2 * drops >= flow.lost.total;
    let frame_bits = flow.frame_bytes.map(|bytes| f64::from(bytes.saturating_sub(FCS_BYTES)) * 8.0);
    let passed_bps = flow.receiver.packets_per_second.zip(frame_bits).map(|(pps, bits)| pps * bits);
    let is_at_rate = shaper.rate_bps.zip(passed_bps).is_some_and(|(rate, passed)| passed > NEAR_CEILING * rate as f64);
    let has_held = shaper.overlimits > 0;
    if has_dropped_most || has_held && is_at_rate {
        return Some(Confidence::High);
    }
    (has_held && blocked_share(flow) > Some(super::HELD_SHARE)).then_some(Confidence::Medium)
}

impl Endpoint<'_> {
    /// At the sender.
    pub(super) fn by_shaper(&self, flow: &FlowResult) -> Option<Diagnosis> {
        // AF_XDP passes the qdiscs by, so their counters are of other traffic.
        if self.setup.is_some_and(|setup| setup.engine == Engine::Xdp) {
            return None;
        }
        let mut shapers = self.host.counters.shapers.iter();
        let (shaper, confidence) = shapers.find_map(|shaper| Some((shaper, confidence_in(shaper, flow)?)))?;
        let rate = shaper.rate_bps.map(|rate| format!(" of {}", bps(rate as f64))).unwrap_or_default();
        let evidence = format!(
            "The sender's {} qdisc{rate} held packets back {}, and dropped {}.",
            shaper.kind,
            counted(shaper.overlimits.into(), "time"),
            counted(shaper.drops.into(), "packet")
        );
        let suggestion =
            format!("Raise or remove the sender's shaper: tc -s qdisc show dev {}", shell_word(&self.nic().name));
        Some(diagnosis(Bottleneck::Shaper, confidence, evidence, suggestion))
    }

    /// `symptom` says that this host's stack dropped the packets, and `chain` is one that could have.
    pub(super) fn by_firewall(&self, symptom: String, chain: Option<&str>) -> Diagnosis {
        let role = self.role;
        let (bottleneck, confidence, evidence) = match chain {
            Some(chain) => {
                (Bottleneck::Firewall, Confidence::High, format!("Its nftables chain `{chain}` can drop them."))
            }
            None => (Bottleneck::Unknown, Confidence::Low, "No nftables chain that can drop them was seen.".into()),
        };
        let suggestion = match chain {
            Some(_) => format!("Look at the {role}'s firewall: sudo nft list ruleset"),
            None => format!("Look at the {role}'s firewall, qdiscs and tc filters."),
        };
        let mut found = diagnosis(bottleneck, confidence, symptom, suggestion);
        found.evidence.push(evidence);
        found
    }
}
