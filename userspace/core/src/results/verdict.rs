//! Whether a trial measured the path or the tester, and why.

use crate::findings::{Failure, Figures, Reason};
use crate::named::named;

named! {
/// What a trial's figures describe. The variants run from the best to the worst.
Verdict {
        Valid = "valid",
        SenderLimited = "sender-limited",
        ReceiverLimited = "receiver-limited",
        Interrupted = "interrupted",
        Failed = "failed",
    }
}

impl Verdict {
    /// The verdict's rank. Where two verdicts apply, a trial gets the graver one.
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

    /// `None` if the trial ran to its end.
    pub(crate) fn judgement(&self) -> Option<Judgement> {
        match self {
            Self::Completed => None,
            Self::Interrupted => Some(Judgement::new(Verdict::Interrupted, Reason::StoppedEarly {})),
            Self::Failed(why) => Some(Judgement::new(Verdict::Failed, Reason::BrokeOff { text: why.clone() })),
        }
    }
}

/// A verdict with its reason, in the form that a result stores.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Judgement {
    pub verdict: Verdict,
    pub reason: String,
    /// `None` if the reason comes from one of the earliest files.
    pub code: Option<String>,
    pub figures: Figures,
}

impl Judgement {
    pub fn new(verdict: Verdict, reason: Reason) -> Self {
        Self { verdict, reason: reason.to_string(), code: Some(reason.code().into()), figures: reason.figures() }
    }

    /// Names the flow that the reason is about.
    #[must_use]
    pub fn of_flow(mut self, flow: &str) -> Self {
        self.reason = format!("{flow}: {}", self.reason);
        self.figures.insert("flow".into(), flow.into());
        self
    }
}
