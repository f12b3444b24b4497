//! What `selftest` found.

use wirepace_core::experiment::selftest::{CaseResult, Counts, Outcome, Report};
use wirepace_core::results::result::TrialResult;
use wirepace_core::show;

use super::view::View;
use crate::text::table::{columns, or_dash};

impl View for Report {
    fn answer(&self) -> Option<String> {
        None
    }

    fn details(&self, _: &[TrialResult], _: bool) -> Vec<String> {
        lines(&self.cases)
    }
}

fn lines(cases: &[CaseResult]) -> Vec<String> {
    let count = |result: &CaseResult, of: fn(&Counts) -> u64| or_dash(result.counts.as_ref().map(of), show::count);
    let mut lines = columns(
        cases,
        3,
        &[
            ("mode", &|result| result.case.mode.to_string()),
            ("capture", &|result| result.case.capture.to_string()),
            ("outcome", &|result| result.outcome.to_string()),
            ("payload", &|result| result.case.payload_bytes.to_string()),
            ("sent", &|result| count(result, |counts| counts.sent)),
            ("OUT counted", &|result| count(result, |counts| counts.out_port.frames)),
            ("IN counted", &|result| count(result, |counts| counts.in_port.frames)),
            ("received", &|result| count(result, |counts| counts.received)),
            ("corrupt", &|result| or_dash(result.counts.as_ref().and_then(|counts| counts.corrupt), show::count)),
            ("duplicates", &|result| count(result, |counts| counts.duplicates)),
        ],
    );
    let reason = |result: &CaseResult| Some(format!("{}: {}", result.case.mode, result.reason.as_ref()?));
    let mut reasons: Vec<_> =
        cases.iter().filter(|result| result.outcome != Outcome::Pass).filter_map(reason).collect();
    reasons.dedup();
    lines.extend((!reasons.is_empty()).then(String::new));
    lines.extend(reasons);
    lines
}
