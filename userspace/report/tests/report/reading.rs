//! A stored file of each format version, whole, cut and damaged.

use std::io::{BufReader, Read, repeat};

use serde_json::{Value, json};
use wirepace_core::measure::ledger::Lost;
use wirepace_core::results::record::Record;
use wirepace_core::results::result::{FlowResult, SourceFacts};
use wirepace_core::results::verdict::Verdict;
use wirepace_report::compare::comparison;
use wirepace_report::page::{self, Detail, Run};
use wirepace_report::store::file::Resumed;
use wirepace_report::store::read::{self, LONGEST_LINE_BYTES};
use wirepace_report::store::stored::Stored;
use wirepace_report::transcript;

/// From `wirepace run --lab --size 1472 --rate 1000pps --count 60 --interval 20ms`. It is never written again.
const VERSION_1: &str = include_str!("../data/version-1.jsonl");

/// Two flows of 12 packets each, of which a firewall dropped one and two. Nor is this.
const VERSION_1_SOAK: &str = include_str!("../data/version-1-soak.jsonl");

/// Later files of that format, with more keys and records: a TCP trial, a mix of sizes, and a flow with an outage.
const VERSION_1_TCP: &str = include_str!("../data/version-1-tcp.jsonl");
const VERSION_1_MIX: &str = include_str!("../data/version-1-mix.jsonl");
const VERSION_1_OUTAGE: &str = include_str!("../data/version-1-outage.jsonl");

fn records(bytes: &[u8]) -> (Vec<Record>, read::Extent) {
    let mut all = Vec::new();
    let extent = read::records(bytes, |record| all.push(record)).unwrap();
    (all, extent)
}

fn stored(text: &str) -> Stored {
    Stored::read(String::new(), text.as_bytes(), |_| {}).unwrap()
}

fn refusal(input: impl Read) -> String {
    let Err(failure) = Stored::read(String::new(), BufReader::new(input), |_| {}) else { panic!("it was read") };
    assert!(failure.bad_input && failure.hint.is_some(), "{failure}");
    failure.to_string()
}

fn with_line(number: usize, line: &str) -> String {
    let mut lines: Vec<_> = VERSION_1.lines().collect();
    lines.insert(number - 1, line);
    lines.join("\n") + "\n"
}

/// Later versions may add keys.
fn holds(now: &Value, then: &Value) -> bool {
    match (now, then) {
        (Value::Object(now), Value::Object(then)) => {
            then.iter().all(|(key, then)| now.get(key).is_some_and(|now| holds(now, then)))
        }
        (Value::Array(now), Value::Array(then)) => {
            now.len() == then.len() && now.iter().zip(then).all(|(a, b)| holds(a, b))
        }
        _ => now == then,
    }
}

#[test]
fn a_version_1_file_opens_whole() {
    let (all, extent) = records(VERSION_1.as_bytes());
    assert_eq!((all.len(), extent.complete_bytes), (VERSION_1.lines().count(), VERSION_1.len() as u64));
    for (record, line) in all.iter().zip(VERSION_1.lines()) {
        assert!(holds(&json!(record), &serde_json::from_str(line).unwrap()), "something of this was dropped: {line}");
    }
    let stored = stored(VERSION_1);
    let flow = &stored.document.trials[0].flows[0];
    assert_eq!((stored.is_cut, flow.payload_bytes, flow.receiver.packets), (false, Some(1472), 60));
    assert!(transcript::lines(&stored).iter().any(|line| line.contains("received    60 packets")));
}

#[test]
fn later_version_1_files_keep_every_key_and_make_a_page() {
    for (text, words) in
        [(VERSION_1_TCP, "TCP delivered"), (VERSION_1_MIX, "of the mix"), (VERSION_1_OUTAGE, "Outages: 1")]
    {
        let lines = text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        // Each `note` is read as the `notice` that follows it.
        let lines: Vec<_> = lines.filter(|line| line["record"] != "note").collect();
        assert!(holds(&json!(records(text.as_bytes()).0), &json!(lines)), "{words}");
        let page = page::render(&[Run { stored: stored(text), detail: Detail::default() }]).unwrap();
        assert!(page.contains(words), "{words}");
    }
}

#[test]
fn a_file_cut_anywhere_gives_all_that_was_complete() {
    let (whole, _) = records(VERSION_1.as_bytes());
    let ends: Vec<_> = VERSION_1.match_indices('\n').map(|(at, _)| at).collect();
    let cuts = (ends[0]..VERSION_1.len()).filter(|cut| cut % 23 == 0 || ends.iter().any(|end| end.abs_diff(*cut) < 3));
    for cut in cuts {
        // A power loss can leave blocks that were allocated and never written.
        for zeros in [0, 4096] {
            let (some, extent) = records(&[&VERSION_1.as_bytes()[..cut], &vec![0; zeros]].concat());
            let complete = ends.iter().filter(|end| **end <= cut).count();
            assert_eq!(some, whole[..complete], "cut at {cut}");
            let end = ends[complete - 1];
            assert_eq!((extent.complete_bytes as usize, extent.lacks_newline), (cut.min(end + 1), cut == end));
        }
    }
}

#[test]
fn a_trial_that_was_cut_is_interrupted() {
    let cut = stored(&VERSION_1[..VERSION_1.find(r#"{"record":"result""#).unwrap() + 99]);
    let trial = &cut.document.trials[0];
    assert_eq!((trial.verdict, trial.flows[0].receiver.packets), (Verdict::Interrupted, 60));
    assert_eq!(cut.document.summary["file_cut"], true);
}

#[test]
fn an_editors_changes_and_unknown_records_read_the_same() {
    let wanted = stored(VERSION_1).document;
    let from_the_future = with_line(3, r#"{"record":"hologram","flow":"forward"}"#);
    assert_eq!(stored(&from_the_future).skipped, 1);
    for text in [
        format!("\u{feff}{}", VERSION_1.replace('\n', "\r\n")),
        format!("\n{}", VERSION_1.replace('\n', "  \n\n")),
        VERSION_1.trim_end().into(),
        VERSION_1.replace(r#"{"record":"#, r#"{ "record": "#),
        from_the_future,
        format!("{:#}", json!(wanted)),
    ] {
        assert_eq!(stored(&text).document, wanted);
    }
}

#[test]
fn a_torn_file_with_a_byte_order_mark_is_resumed_after_its_last_record_and_utf_16_is_left_alone() {
    let resume = |bytes: &[u8]| {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        let resumed = Resumed::open(file.path()).unwrap();
        let extent = read::records(read::decoded(resumed.contents()), drop).unwrap();
        (resumed.after(extent).is_ok(), std::fs::read(&file).unwrap())
    };
    let marked = format!("\u{feff}{VERSION_1}");
    assert!(resume(format!("{marked}{{\"record\":").as_bytes()) == (true, marked.clone().into_bytes()));
    let utf_16: Vec<_> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert!(resume(&utf_16) == (false, utf_16));
}

#[test]
fn what_is_wrong_is_named() {
    let header = VERSION_1.lines().next().unwrap();
    for (text, words) in [
        (String::new(), "it is empty"),
        ("sequence,send_ns,receive_ns\n0,1,2\n".into(), "not a Wirepace result file"),
        (r#"{"name": "left-pad"}"#.into(), "not a Wirepace result file"),
        (VERSION_1[..40].into(), "ends within its first line"),
        (VERSION_1[header.len()..].into(), "header is missing"),
        (
            r#"{"record":"header","schema":2,"version":"9.0","command":[]}"#.into(),
            "newer Wirepace 9.0 wrote it, in format 2",
        ),
        (r#"{"schema":2,"command":"run"}"#.into(), "in format 2"),
        (r#"{"schema":"1","command":"run"}"#.into(), r#"`schema` is "1""#),
        (r#"{"schema":1,"command":"inspect"}"#.into(), "holds no trials"),
        (with_line(3, r#"{"record":"interval","tri"#), "line 3: the record is damaged"),
        (with_line(4, r#"{"record":"note"}"#), "line 4: the record is damaged: missing field `text`"),
        (VERSION_1_TCP.replace(r#""points":["#, r#""points":[5,"#), "its summary is damaged"),
        (with_line(4, header), "line 4: a second run"),
        (format!("{header}\n{{\"record\":\"note\",\"text\":5}}\n"), "line 2: the record is damaged"),
    ] {
        let said = refusal(text.as_bytes());
        assert!(said.contains(words), "{said} lacks {words}");
    }
}

#[test]
fn a_line_has_a_limit_and_zeros_have_none() {
    assert!(refusal(VERSION_1.as_bytes().chain(repeat(b'x'))).contains("longer than 64 MiB"));
    let zeros = BufReader::new(VERSION_1.as_bytes().chain(repeat(0).take(LONGEST_LINE_BYTES + 9)));
    assert_eq!(read::records(zeros, drop).unwrap().complete_bytes, VERSION_1.len() as u64);
}

#[test]
fn a_soak_of_version_1_opens_whole_and_its_records_alone_give_the_same_result() {
    let lines: Vec<Value> = VERSION_1_SOAK.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(holds(&json!(records(VERSION_1_SOAK.as_bytes()).0), &json!(lines)));
    let cut: String =
        VERSION_1_SOAK.split_inclusive('\n').take_while(|line| !line.contains(r#""record":"histograms""#)).collect();
    for text in [VERSION_1_SOAK, &cut] {
        let document = json!(stored(text).document);
        let flows = document["trials"][0]["flows"].as_array().unwrap().iter();
        assert_eq!(
            json!(flows.map(|flow| [&flow["sender"]["packets"], &flow["lost"]["path"]]).collect::<Vec<_>>()),
            json!([[12, 1], [12, 2]])
        );
        assert!(holds(&document["summary"]["events"], &lines[lines.len() - 1]["summary"]["events"]));
    }
}

#[test]
fn an_overlay_does_not_clear_the_path_of_loss_that_has_no_place() {
    let with = |lost| {
        let mut run = stored(VERSION_1);
        run.document.trials[0].flows[0].lost = lost;
        run
    };
    let (located, unlocated) = (with(Lost { total: 5, path: 5, ..Lost::default() }), with(Lost::somewhere(5)));
    let lines = comparison::lines(&[&located, &unlocated]);
    let row = |name| lines.iter().find_map(|line| line.trim().strip_prefix(name)).unwrap().split_whitespace();
    assert!(row("lost on the path").eq(["5", "-"]) && row("lost at no known place").eq(["0", "5"]), "{lines:#?}");
}

#[test]
fn sources_that_may_have_followed_each_other_have_no_total_rate() {
    let sentence = |source: Option<SourceFacts>| {
        let mut run = stored(VERSION_1);
        let flows = &mut run.document.trials[0].flows;
        *flows = vec![FlowResult { source, ..flows[0].clone() }; 2];
        comparison::lines(&[&run, &run]).concat()
    };
    assert!(sentence(None).contains("in all") && !sentence(Some(SourceFacts::default())).contains("in all"));
}
