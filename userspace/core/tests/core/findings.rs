//! Codes, notices and outcomes, as a script or another version meets them.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{from_value, json};
use wirepace_core::Failure;
use wirepace_core::findings::{Error, ErrorCode, Level, Note, Notice, Reason, Shortfall, Warning};
use wirepace_core::judge::ThresholdOutcome::{Fail, Inconclusive, Pass};
use wirepace_core::measure::clock::ClockSource;
use wirepace_core::measure::tally::Tally;
use wirepace_core::results::document::Document;
use wirepace_core::results::record::Record;
use wirepace_core::results::result::{ClockBasis, Delay, FlowResult, PassedOver, TrialResult};
use wirepace_core::results::verdict::{Judgement, Verdict};
use wirepace_core::trial::{Mode, Thresholds};

const CODES_PAGE: &str = include_str!("../../../../docs/codes.md");

type Table<'a> = BTreeMap<&'a str, BTreeSet<&'a str>>;

/// Each of the page's codes of one kind, with its figures.
fn documented(kind: &str) -> Table<'static> {
    let mut table = Table::new();
    for row in CODES_PAGE.lines().filter(|line| line.starts_with("| `") && line.contains(&format!("` | {kind} |"))) {
        let cells: Vec<_> = row.split('|').map(str::trim).collect();
        assert!(!cells[3].is_empty(), "no meaning in {row}");
        let figures = cells[5].split('`').skip(1).step_by(2).collect();
        assert!(table.insert(cells[1].trim_matches('`'), figures).is_none(), "{row} is there twice");
    }
    table
}

#[test]
fn the_docs_give_every_code_and_its_figures() {
    let error_codes = ErrorCode::NAMED.iter().map(|(code, _)| (*code, &[][..]));
    let errors: Vec<_> = error_codes.chain(Error::CODES.iter().copied()).collect();
    for (kind, codes) in [
        ("error", &errors[..]),
        ("reason", Reason::CODES),
        ("warning", Warning::CODES),
        ("note", Note::CODES),
        ("shortfall", Shortfall::CODES),
    ] {
        let mut declared = Table::new();
        for (code, figures) in codes {
            assert!(code.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-'), "{code}");
            declared.entry(code).or_default().extend(*figures);
        }
        let documented = documented(kind);
        for code in declared.keys().chain(documented.keys()) {
            assert_eq!(documented.get(code), declared.get(code), "the row of the {kind} `{code}`");
        }
    }
}

fn trial(verdict: Verdict, flows: usize) -> TrialResult {
    let flow = |number| FlowResult { name: format!("f{number}"), ..FlowResult::default() };
    TrialResult::new(Judgement::new(verdict, Reason::HostsKeptUp {}), (1..=flows).map(flow).collect())
}

#[test]
fn a_warning_that_32_flows_share_is_given_once() {
    let mut trial = trial(Verdict::Valid, 32);
    for number in 1..=32 {
        let flow = format!("f{number}");
        trial.add_notice(Notice::from(Warning::DscpChanged { sent: 46, received: vec![0] }).of_flow(&flow));
        let packets = if number == 7 { 9 } else { 1 };
        trial.add_notice(Notice::from(Warning::ImplausiblePackets { packets }).of_flow(&flow));
    }
    assert_eq!(trial.warnings.len(), 2);
    assert_eq!(trial.warnings[0], "f1, f2, f3 and 29 more: DSCP changed on the way: sent as 46, received as 0.");
    assert!(trial.warnings[1].contains("These figures are for f1"), "{}", trial.warnings[1]);
    let notices = json!(trial.all_notices());
    assert_eq!(notices.as_array().unwrap().len(), 2);
    assert_eq!(notices[0]["flows"].as_array().unwrap().len(), 32);
    assert_eq!(notices[0]["figures"], json!({"sent": 46, "received": [0]}));
    assert_eq!(notices[1]["figures_by_flow"], json!({"f7": {"packets": 9}}));
}

#[test]
fn findings_of_other_versions_keep_their_text() {
    let later = json!({"code": "moon-phase", "message": "it is full", "hint": null, "figures": {"lit": 1}});
    let failure: Failure = from_value(later.clone()).unwrap();
    assert_eq!((failure.error_code(), json!(failure)), (None, later));
    let released: Failure = from_value(json!({"message": "no route", "hint": "add one"})).unwrap();
    assert!(released.is(ErrorCode::Unspecified) && released.message == "no route");

    let later: Notice = from_value(json!({"code": "tide", "level": "alarm", "text": "It is in.", "m": 3})).unwrap();
    assert_eq!((later.code.as_str(), later.level, later.text.as_str()), ("tide", Level::Warning, "It is in."));
    assert_eq!(from_value::<Notice>(json!({"text": "Bare."})).unwrap(), Notice::from_text(Level::Warning, "Bare."));
}

#[test]
fn a_note_reaches_the_next_trial_once() {
    let mtu = Note::PathMtu { direction: "forward".into(), mtu: 1400, largest_payload_bytes: 1372 };
    let released = json!({"verdict": "valid", "reason": "Fine.", "warnings": ["Old words."], "flows": []});
    let mut document = Document::default();
    document.add(&Record::of_note(mtu));
    document.add(&Record::Result { trial: 0, result: from_value(released).unwrap() });
    document.add(&Record::of_note(Notice::from_text(Level::Note, "afterwards")));

    let document = json!(document);
    let notices = document["trials"][0]["notices"].as_array().unwrap();
    assert_eq!(notices.iter().map(|notice| &notice["code"]).collect::<Vec<_>>(), ["unspecified", "path-mtu"]);
    assert_eq!(notices[1]["figures"]["mtu"], 1400);
    assert_eq!(document["trials"][0]["warnings"], json!(["Old words."]));
    assert_eq!(document["notices"][0]["text"], "afterwards");
}

#[test]
fn only_the_path_can_fail_a_threshold() {
    let outcome = |verdict, received, max_delay_ns| {
        let mut trial = trial(verdict, 1);
        let flow = &mut trial.flows[0];
        flow.sender.packets = 100;
        flow.receiver.packets = received;
        flow.lost.total = 100 - received;
        *if verdict == Verdict::ReceiverLimited { &mut flow.lost.receiver } else { &mut flow.lost.path } =
            flow.lost.total;
        // Every delay is 1000 ± 100 ns.
        let stats = Tally::of_loss(1000).histograms.loss_period_length.unwrap().stats();
        flow.delay_ns = Some(Delay { stats, basis: ClockBasis::new(ClockSource::Shared, Some(100)) });
        Thresholds { max_loss: Some(0.01), max_delay_ns }.assess(&trial).unwrap().outcome.unwrap()
    };
    assert_eq!(outcome(Verdict::Valid, 99, Some(1100)), Pass);
    assert_eq!(outcome(Verdict::Valid, 98, None), Fail);
    assert_eq!(outcome(Verdict::Valid, 100, Some(899)), Fail);
    assert_eq!(outcome(Verdict::Valid, 100, Some(900)), Inconclusive);
    assert_eq!(outcome(Verdict::Valid, 100, Some(1099)), Inconclusive);
    assert_eq!(outcome(Verdict::Valid, 98, Some(1099)), Fail);
    assert_eq!(outcome(Verdict::SenderLimited, 100, None), Inconclusive);
    for verdict in [Verdict::SenderLimited, Verdict::Interrupted, Verdict::Failed] {
        assert_eq!([outcome(verdict, 50, None), outcome(verdict, 100, Some(899))], [Fail; 2], "{verdict}");
        assert_eq!(outcome(verdict, 99, Some(1100)), Inconclusive, "{verdict}");
    }
    assert_eq!(outcome(Verdict::ReceiverLimited, 50, None), Inconclusive);
    assert_eq!(Thresholds::default().assess(&trial(Verdict::Valid, 1)), None);
}

#[test]
fn a_remedy_that_auto_has_applied_is_not_offered() {
    let passed_over = |error| PassedOver::new(Mode::ZeroCopy, Failure::of(error));
    assert_eq!(passed_over(Error::VethHasNoZeroCopy {}).remedy_worth_trying(), None);
    let would_reset = passed_over(Error::LinkWouldReset { driver: "ice".into(), interface: "eth2".into() });
    assert!(would_reset.remedy_worth_trying().unwrap().contains("--interface eth2"));
}
