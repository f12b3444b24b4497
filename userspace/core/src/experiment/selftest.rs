//! The cases of a self-test of two cards, what each one's counts mean, and the report.
//!
//! The report is for publishing. So it holds codes and figures, and no message or name that a host could have put an
//! address in: even an interface's name can be its MAC address.

use schemars::JsonSchema;
use serde::Serialize;

use super::compare::choice;
use crate::findings::{ErrorCode, Failure};
use crate::judge::{Assessment, Bound, Check};
use crate::named::named;
use crate::packet::probe::PROBE_BYTES;
use crate::results::result::TrialResult;
use crate::results::verdict::Verdict;
use crate::show::Unit;
use crate::trial::{Capture, Direction, FlowSettings, FlowSpec, Limit, Mode, PathFacts, Pattern, Timestamp};

/// Sockets come last, since they move the receiving port to another namespace.
const WAYS: [(Mode, Capture); 6] = [
    (Mode::ZeroCopy, Capture::Full),
    (Mode::Native, Capture::Full),
    (Mode::Native, Capture::Head),
    (Mode::Generic, Capture::Full),
    (Mode::Generic, Capture::Head),
    (Mode::Batched, Capture::Full),
];

named! {
    /// `unconfirmed` means that all arrived, but a count that the driver keeps in software lacks some.
    Outcome { Pass = "pass", Unconfirmed = "unconfirmed", Unavailable = "unavailable", Fail = "fail" }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Case {
    /// The receiver's.
    pub mode: Mode,
    pub capture: Capture,
    pub payload_bytes: u32,
}

impl Case {
    /// Each way of receiving, with the smallest packets, standard ones and the largest.
    pub fn all(path: &PathFacts) -> Vec<Self> {
        let standard = path.encapsulation.largest_payload(1500).min(path.largest_payload);
        let mut sizes = vec![PROBE_BYTES as u32, standard, path.largest_payload];
        sizes.dedup();
        let at_each_size =
            |(mode, capture)| sizes.iter().map(move |&payload_bytes| Self { mode, capture, payload_bytes });
        WAYS.into_iter().flat_map(at_each_size).collect()
    }

    pub fn flow(self, packets: u64, gap_ns: f64) -> FlowSpec {
        let settings = FlowSettings {
            sender: choice(self.mode),
            receiver: choice(self.mode),
            capture: Some(self.capture),
            verify: self.capture == Capture::Full,
            spread: Some(1),
            ..FlowSettings::default()
        };
        FlowSpec::new(
            Direction::Forward,
            self.payload_bytes,
            Pattern::Paced { gap_ns },
            Limit::Count(packets),
            settings,
        )
    }
}

/// A port's own count of frames. It has the path checks and the clock probes too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct PortCount {
    pub frames: u64,
    /// The card's counter in `ethtool -S`. `None` for the interface's, which the driver keeps.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub counter: Option<&'static str>,
}

/// What a case's trial counted.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Counts {
    pub sent: u64,
    pub received: u64,
    pub lost: u64,
    pub duplicates: u64,
    /// `None` for heads, which can't be verified.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub corrupt: Option<u64>,
    pub out_port: PortCount,
    pub in_port: PortCount,
}

impl Counts {
    fn outcome(&self) -> Outcome {
        let short = [(self.out_port, self.sent), (self.in_port, self.received)].into_iter();
        let short: Vec<_> = short.filter(|(port, own)| port.frames < *own).collect();
        let is_faultless = self.received == self.sent && self.duplicates == 0 && self.corrupt.unwrap_or(0) == 0;
        if !is_faultless || short.iter().any(|(port, _)| port.counter.is_some()) {
            Outcome::Fail
        } else if short.is_empty() {
            Outcome::Pass
        } else {
            Outcome::Unconfirmed
        }
    }
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct CaseResult {
    #[serde(flatten)]
    pub case: Case,
    pub outcome: Outcome,
    #[serde(flatten)]
    pub counts: Option<Counts>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sender_mode: Option<Mode>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timestamp: Option<Timestamp>,
    /// Of the error that stopped it, or of its trial's reason and notices.
    pub codes: Vec<String>,
    /// For the terminal alone.
    #[serde(skip)]
    pub reason: Option<String>,
}

impl CaseResult {
    /// A mode that is offered and then carries nothing has failed.
    pub fn of_failure(case: Case, why: Failure) -> Self {
        let has_failed = [ErrorCode::ProbeNotCarried, ErrorCode::InternalError].into_iter().any(|code| why.is(code));
        let outcome = if has_failed { Outcome::Fail } else { Outcome::Unavailable };
        let (codes, reason) = (vec![why.code], Some(why.message));
        Self { case, outcome, counts: None, sender_mode: None, timestamp: None, codes, reason }
    }

    pub fn of_trial(case: Case, trial: &TrialResult, [out_port, in_port]: [PortCount; 2]) -> Self {
        let flow = trial.flows.first();
        let counts = flow.filter(|_| trial.verdict != Verdict::Failed).map(|flow| Counts {
            sent: flow.sender.packets,
            received: flow.receiver.packets,
            lost: flow.lost.total,
            duplicates: flow.duplicates,
            corrupt: flow.corrupt,
            out_port,
            in_port,
        });
        let notices = trial.notices.iter().map(|notice| notice.code.clone());
        Self {
            case,
            outcome: counts.as_ref().map_or(Outcome::Fail, Counts::outcome),
            counts,
            sender_mode: flow.and_then(|flow| Some(flow.sender.setup.as_ref()?.mode)),
            timestamp: flow.and_then(|flow| flow.receiver.setup.as_ref()?.timestamp),
            codes: trial.reason_code.iter().cloned().chain(notices).collect(),
            reason: (trial.verdict != Verdict::Valid).then(|| trial.reason.clone()),
        }
    }
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Card {
    pub driver: Option<String>,
    pub firmware: Option<String>,
    pub mtu: u32,
    pub receive_queues: u32,
    pub speed_bps: Option<f64>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Report {
    /// Wirepace's.
    pub version: &'static str,
    /// Only its numbers, since a build's name may have a host's in it.
    pub kernel: Option<String>,
    pub architecture: &'static str,
    pub out_card: Card,
    pub in_card: Card,
    /// Whether every case was reached.
    pub is_complete: bool,
    pub cases: Vec<CaseResult>,
}

impl Report {
    pub fn assessment(&self) -> Assessment {
        let count = |outcomes: &[Outcome]| {
            Some(self.cases.iter().filter(|case| outcomes.contains(&case.outcome)).count() as f64)
        };
        let mut assessment = Assessment::passed();
        assessment.add_explained(Check::new(
            "cases that failed",
            Unit::Count,
            count(&[Outcome::Fail]),
            Bound::AtMost,
            0.0,
        ));
        let worked = count(&[Outcome::Pass, Outcome::Unconfirmed]);
        assessment.add_explained(Check::new("cases that worked", Unit::Count, worked, Bound::AtLeast, 1.0));
        assessment
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_that_is_short_fails_only_if_it_is_the_cards_own() {
        let port = |frames, counter| PortCount { frames, counter };
        let (out_port, in_port) = (port(104, None), port(104, None));
        let good = Counts { sent: 100, received: 100, lost: 0, duplicates: 0, corrupt: Some(0), out_port, in_port };
        for (counts, outcome) in [
            (good.clone(), Outcome::Pass),
            (Counts { in_port: port(4, None), ..good }, Outcome::Unconfirmed),
            (Counts { in_port: port(99, Some("rx_pkts_nic")), ..good }, Outcome::Fail),
            (Counts { out_port: port(99, Some("tx_pkts_nic")), ..good }, Outcome::Fail),
            (Counts { received: 99, lost: 1, ..good }, Outcome::Fail),
            (Counts { duplicates: 1, ..good }, Outcome::Fail),
        ] {
            assert_eq!(counts.outcome(), outcome, "{counts:?}");
        }
    }
}
