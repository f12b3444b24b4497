//! One thing that is set wrongly on a host, with its cost and its fix.

use schemars::JsonSchema;
use serde::Serialize;

use crate::named::named;

named! {
    /// Worst first: it rules line rate out, it can cost rate or packets, or it affects only the measurement's quality.
    Severity { Limit = "limit", Warning = "warning", Note = "note" }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Finding {
    pub severity: Severity,
    /// A stable name for the kind of finding.
    pub kind: &'static str,
    /// An interface, a PCI address, or `host`.
    pub subject: String,
    pub evidence: String,
    pub cost: String,
    pub fix: String,
}

pub(super) fn finding(
    severity: Severity,
    kind: &'static str,
    subject: &str,
    evidence: String,
    cost: impl Into<String>,
    fix: impl Into<String>,
) -> Finding {
    Finding { severity, kind, subject: subject.into(), evidence, cost: cost.into(), fix: fix.into() }
}
