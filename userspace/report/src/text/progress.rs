//! An experiment's trials as they happen: how the ends are set up, and a line for each where that tells a story.

use wirepace_core::findings::Warning;
use wirepace_core::results::record::Record;
use wirepace_core::results::result::TrialResult;
use wirepace_core::results::verdict::Verdict;
use wirepace_core::show::{self, count};

use super::flow::ends;
use super::table::or_dash;

const MOST_WARNINGS: usize = 5;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    pub show_setup: bool,
    pub show_trials: bool,
}

fn columns([size, packets, asked, received, lost, verdict]: [String; 6]) -> String {
    format!("{size:>7}{packets:>13}{asked:>14}{received:>14}{lost:>11}  {verdict}")
}

impl Progress {
    pub fn lines(self, record: &Record) -> Vec<String> {
        match record {
            Record::Start { trial: 0, flows, .. } => {
                let setup =
                    flows.first().filter(|_| self.show_setup).map(|flow| [ends(flow), vec![String::new()]].concat());
                let heading = columns(["payload", "packets", "asked", "received", "lost", "verdict"].map(String::from));
                setup.into_iter().flatten().chain(self.show_trials.then_some(heading)).collect()
            }
            Record::Result { result, .. } if self.show_trials => result
                .flows
                .iter()
                .map(|flow| {
                    columns([
                        or_dash(flow.payload_bytes, |bytes| bytes.to_string()),
                        count(flow.sender.packets),
                        flow.sender.requested_wire_bps.map_or("max".into(), show::bps),
                        or_dash(flow.receiver.wire_bps, show::bps),
                        count(flow.lost.total),
                        if result.flows.len() > 1 {
                            format!("{} ({})", result.verdict, flow.name)
                        } else {
                            result.verdict.to_string()
                        },
                    ])
                })
                .collect(),
            _ => Vec::new(),
        }
    }
}

/// The distinct warnings of all trials.
pub fn warnings(trials: &[TrialResult]) -> Vec<String> {
    let stall = Warning::SenderStalled { stalls: 0, stalled_ns: 0, max_late_ns: 0 }.code();
    let mut seen = std::collections::HashSet::new();
    let mut lines = Vec::new();
    for (number, trial) in (1..).zip(trials) {
        // An experiment's table or search has taken a limited sender into account.
        let is_known = |warning: &str| {
            let mut stalls = trial.notices.iter().filter(|notice| notice.code == stall);
            trial.verdict != Verdict::Valid && stalls.any(|notice| notice.is_worded_as(warning))
        };
        for warning in trial.warnings.iter().filter(|warning| !is_known(warning)) {
            if seen.insert(warning) {
                lines.push(format!("warning (trial {number}): {warning}"));
            }
        }
    }
    lines
}

pub fn first_warnings(trials: &[TrialResult]) -> Vec<String> {
    let mut lines = warnings(trials);
    if let Some(more) = lines.len().checked_sub(MOST_WARNINGS).filter(|more| *more > 0) {
        lines.truncate(MOST_WARNINGS);
        lines.push(format!("and {more} more, which --json and --output keep"));
    }
    lines
}

/// How many trials had each verdict that occurred.
pub fn verdicts(trials: &[TrialResult]) -> Vec<(Verdict, usize)> {
    let tally =
        |&(_, verdict): &(&str, Verdict)| (verdict, trials.iter().filter(|trial| trial.verdict == verdict).count());
    Verdict::NAMED.iter().map(tally).filter(|(_, trials)| *trials > 0).collect()
}
