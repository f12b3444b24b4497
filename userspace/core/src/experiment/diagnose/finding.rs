//! What a rule makes of the evidence.

use super::summary::Location;

/// What the evidence says of one cause.
pub enum Finding {
    Shown(Box<Claim>),
    RuledOut,
    /// It is there, or may be, but wasn't shown to hold the transfer back.
    Remark(String),
}

pub struct Claim {
    pub location: Location,
    pub allows_bps: f64,
    pub text: String,
    pub evidence: Vec<String>,
    pub fix: String,
}

impl From<Claim> for Finding {
    fn from(claim: Claim) -> Self {
        Self::Shown(claim.into())
    }
}
