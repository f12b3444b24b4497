//! What a host's network stack discarded of a flow, as a firewall does.

use crate::results::result::TrialResult;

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
