//! Whether a trial measured the path or the tester, what else its reader must know, and whether it met thresholds.

use crate::findings::Failure;
use crate::named::named;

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
