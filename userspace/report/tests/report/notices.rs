//! Notes and codes in stored runs.

use serde_json::json;
use wirepace_core::findings::Note;
use wirepace_core::results::record::Record;
use wirepace_report::export::schema;
use wirepace_report::page::{Detail, Run, render};
use wirepace_report::store::stored::Stored;
use wirepace_report::transcript;

const VERSION_1: &str = include_str!("../data/version-1.jsonl");

#[test]
fn a_stored_note_reaches_the_json_the_text_and_the_page() {
    let mtu = Note::PathMtu { direction: "forward".into(), mtu: 1400, largest_payload_bytes: 1372 };
    let sentence = json!({"record": "note", "text": mtu.to_string()});
    let code = json!(Record::of_note(mtu));
    let (header, rest) = VERSION_1.split_once('\n').unwrap();
    let file = format!("{header}\n{sentence}\n{code}\n{rest}");
    let stored = Stored::read("run".into(), file.as_bytes(), |_| {}).unwrap();

    assert_eq!(stored.skipped, 0);
    assert!(stored.document.trials[0].notices.iter().any(|notice| notice.code == "path-mtu"));
    let words = "note: a hop on the forward path has an MTU of 1400";
    assert_eq!(transcript::lines(&stored).join("\n").matches(words).count(), 1);
    assert_eq!(render(&[Run { stored, detail: Detail::default() }]).unwrap().matches(words).count(), 1);
}

#[test]
fn the_reader_knows_every_kind_of_record_in_the_schema() {
    let schema = schema::record();
    let kinds = schema["oneOf"].as_array().unwrap().iter().map(|record| &record["properties"]["record"]["const"]);
    assert_eq!(json!(kinds.collect::<Vec<_>>()), json!(Record::KINDS));
}

#[test]
fn the_schema_has_the_codes_and_the_outcome() {
    let schema = schema::document();
    for (object, key) in
        [("Failure", "code"), ("TrialResult", "reason_code"), ("TrialResult", "notices"), ("Assessment", "outcome")]
    {
        assert!(schema["$defs"][object]["properties"][key].is_object(), "{object} has no {key}");
    }
}

#[test]
fn a_page_counts_every_warning_and_drops_the_notes_of_progress() {
    let (header, rest) = VERSION_1.split_once('\n').unwrap();
    let file = format!("{header}\n{}\n{rest}", json!(Record::of_note(Note::TracingRoutes { ports: 32 })));
    let mut stored = Stored::read("run".into(), file.as_bytes(), |_| {}).unwrap();
    let mut trial = stored.document.trials[0].clone();
    stored.document.trials[0].warnings.clear();
    trial.warnings = (0..9).map(|number| format!("number {number}")).collect();
    stored.document.trials.push(trial);
    let page = render(&[Run { stored, detail: Detail::default() }]).unwrap();
    assert!(page.contains(">9 warnings<") && !page.contains("tracing the routes"));
}
