//! Stored results: their text, JSON, CSV and HdrHistogram log, and the schema.

use std::collections::HashMap;
use std::fs;
use std::sync::LazyLock;

use base64::Engine;
use hdrhistogram::Histogram;
use hdrhistogram::serialization::Deserializer;
use hdrhistogram::serialization::interval_log::{IntervalLogIterator, LogEntry};
use serde_json::{Value, json};
use wirepace_tests::{Faults, Finished, Host, Rig, Scratch, expect};

use crate::SLOW;

/// A name that HTML, a spreadsheet and a terminal would each obey.
pub const HOSTILE: &str = "=1+1</script><img src=x onerror=alert(1)>\u{1b}[31m, \"é\"";

pub struct Recorded {
    pub command: &'static str,
    pub file: String,
    /// Its text, or its JSON.
    pub printed: String,
    pub page: String,
}

impl Recorded {
    fn of(host: &Host, command: &'static str, options: &str) -> Self {
        let scratch = Scratch::default();
        let (file, page) = (scratch.path("file"), scratch.path("page"));
        let printed = host.sh(&format!("\"$WIREPACE\" {command} {options} --output {file} --html {page}"));
        Self { command, printed, file: fs::read_to_string(file).unwrap(), page: fs::read_to_string(page).unwrap() }
    }
}

/// 600 packets, of which the link drops three.
pub static HARMED: LazyLock<Recorded> = LazyLock::new(|| {
    let rig = Rig::faulty(Faults { drop: vec![10, 11, 300], ..Faults::default() });
    Recorded::of(&rig.a, "run", &format!("{} {SLOW} --interval 100ms --json", wirepace_tests::B))
});

pub static EXPERIMENTS: LazyLock<Vec<Recorded>> = LazyLock::new(|| {
    let host = Host::default();
    let all = [
        ("sweep", "--sizes 64,1472 --spacings 500us,1ms --count 40"),
        ("latency", "--sizes 64,1472,8972 --count 20 --verbose"),
        ("search", "--size 1472 --rate 5M --count 20"),
        ("burst", "--size 1472 --rate 5M --count 4"),
        ("tcp", "--rate 10M,20M --time 200ms --interval 50ms"),
        ("compare", "--size 1472 --rate 10M --count 20 --repeats 1"),
        ("profile", "--rate 50M --count 20"),
    ];
    all.map(|(command, options)| Recorded::of(&host, command, &format!("--lab {options}"))).into()
});

/// A folder to run `wirepace` in, on a host with no network.
#[derive(Default)]
pub struct Desk {
    pub host: Host,
    pub scratch: Scratch,
}

impl Desk {
    pub fn with(name: &str, text: &str) -> Self {
        let desk = Self::default();
        desk.put(name, text);
        desk
    }

    pub fn put(&self, name: &str, text: &str) {
        fs::write(self.scratch.path(name), text).unwrap();
    }

    pub fn get(&self, name: &str) -> String {
        fs::read_to_string(self.scratch.path(name)).unwrap()
    }

    pub fn try_to(&self, arguments: &str) -> Finished {
        self.host.spawn(&format!("cd {}; \"$WIREPACE\" {arguments}", self.scratch.path(""))).finish()
    }

    #[track_caller]
    pub fn run(&self, arguments: &str) -> String {
        let finished = self.try_to(arguments);
        assert_eq!(finished.status, Some(0), "{arguments}: {}", finished.err);
        finished.out
    }

    fn rows(&self, arguments: &str) -> Vec<HashMap<String, String>> {
        csv::Reader::from_reader(self.run(arguments).as_bytes()).deserialize().map(Result::unwrap).collect()
    }
}

/// The harmed run, with [`HOSTILE`] for its flow's and its hosts' names.
pub fn hostile_file() -> String {
    let hostile = json!(HOSTILE);
    let renamed = ["name", "flow"].iter().fold(HARMED.file.clone(), |file, key| {
        file.replace(&format!(r#""{key}":"forward""#), &format!(r#""{key}":{hostile}"#))
    });
    let host = &serde_json::from_str::<Value>(&HARMED.printed).unwrap()["trials"][0]["hosts"]["near"]["facts"]["system"]
        ["name"];
    renamed.replace(&format!(r#""name":{host}"#), &format!(r#""name":{hostile}"#))
}

fn total<'a>(rows: impl IntoIterator<Item = &'a HashMap<String, String>>, column: &str) -> u64 {
    rows.into_iter().map(|row| row[column].parse::<u64>().unwrap()).sum()
}

#[test]
fn a_stored_run_gives_the_json_and_the_page_that_it_gave_live() {
    let desk = Desk::with("run.jsonl", &HARMED.file);
    assert_eq!(desk.run("report run.jsonl --json"), HARMED.printed);
    assert_eq!(desk.run("report - --format json < run.jsonl"), HARMED.printed);
    assert!(desk.run("report run.jsonl --format html") == HARMED.page);
    desk.run("report run.jsonl --output run.json");
    assert_eq!(desk.get("run.json"), HARMED.printed);
    assert_eq!(desk.run("report run.json --json"), HARMED.printed);
    assert!(desk.run("report run.jsonl").contains("3 (0.50%): 3 on the path; 2 periods"));
}

#[test]
fn a_stored_experiment_gives_the_text_and_the_page_that_it_gave_live() {
    for Recorded { command, file, printed, page } in &*EXPERIMENTS {
        let desk = Desk::with("file", file);
        assert_eq!(desk.run("report file").split_once("\n\n").unwrap().1, printed, "{command}");
        assert!(desk.run("report file --format html") == *page, "{command}");
    }
}

/// Says what is wrong with a value, if anything is.
fn validator(desk: &Desk, arguments: &str) -> impl Fn(&Value) -> Option<String> + use<> {
    let (mut compiler, mut schemas) = (boon::Compiler::new(), boon::Schemas::new());
    compiler.add_resource("urn:wirepace", serde_json::from_str(&desk.run(arguments)).unwrap()).unwrap();
    let index = compiler.compile("urn:wirepace", &mut schemas).unwrap();
    move |value| schemas.validate(value, index).err().map(|error| format!("{error:#}"))
}

#[test]
fn real_output_fits_the_schema_and_wrong_output_does_not() {
    let desk = Desk::default();
    let (fault_of_document, fault_of_record) = (validator(&desk, "schema"), validator(&desk, "schema --records"));
    let parse = |text: &str| serde_json::from_str::<Value>(text).unwrap();
    for Recorded { command, file, .. } in EXPERIMENTS.iter().chain([&*HARMED]) {
        file.lines().for_each(|line| assert_eq!(fault_of_record(&parse(line)), None, "{command}"));
        desk.put(command, file);
        desk.put("cut", &file[..file.len() / 2]);
        for files in [*command, "cut", &format!("cut {command}")] {
            assert_eq!(fault_of_document(&parse(&desk.run(&format!("report {files} --json")))), None, "{command}");
        }
    }
    for arguments in ["inspect --json", "sweep --json"] {
        assert_eq!(fault_of_document(&parse(&desk.try_to(arguments).out)), None, "{arguments}");
    }

    let sweep = parse(&desk.run("report sweep --json"));
    for (path, wrong) in [
        ("/trials/0/verdict", json!("fine")),
        ("/trials/0/flows/0/lost/total", json!(-1)),
        ("/summary/points/0/payload_bytes", json!("64")),
        ("/schema", json!(2)),
    ] {
        let mut changed = sweep.clone();
        *changed.pointer_mut(path).unwrap() = wrong;
        assert!(fault_of_document(&changed).is_some(), "{path}");
    }
    assert!(fault_of_record(&json!({"record": "interval"})).is_some());
}

#[test]
fn each_table_adds_up_to_what_was_sent_and_dropped() {
    let desk = Desk::with("run.jsonl", &HARMED.file);
    let [trial] = &desk.rows("report run.jsonl --format csv")[..] else { panic!("not one row") };
    let cells = ["file", "flow", "sender_packets", "lost_path", "corrupt", "goodput_bps"].map(|column| &trial[column]);
    assert_eq!(cells, ["run", "forward", "600", "3", "", ""]);

    let intervals = desk.rows("report run.jsonl --table intervals");
    assert_eq!((total(&intervals, "received"), total(&intervals, "lost")), (597, 3));
    let bins = desk.rows("report run.jsonl --table histograms");
    assert_eq!(total(bins.iter().filter(|bin| bin["quantity"] == "delay_ns"), "count"), 597);

    let event = json!({"record": "event", "flow": "a", "kind": "delay-step", "utc": "", "utc_ns": 1_800_000_000_000_000_001_i64,
        "duration_ns": 0, "step_ns": -5});
    desk.put("events", &format!("{}\n{event}\n", HARMED.file.lines().next().unwrap()));
    let step = &desk.rows("report events --table events")[0];
    assert_eq!(
        ["kind", "utc_ns", "step_ns", "packets"].map(|column| &step[column]),
        ["delay-step", "1800000000000000001", "-5", ""]
    );
}

#[test]
fn hdrhistogram_reads_the_log() {
    let desk = Desk::with("run.jsonl", &HARMED.file);
    let delay = &serde_json::from_str::<Value>(&HARMED.printed).unwrap()["trials"][0]["flows"][0]["delay_ns"];
    for (table, tolerance) in [("intervals", 0.07), ("trials", 0.003)] {
        let log = desk.run(&format!("report run.jsonl --format hlog --table {table}"));
        let mut sum = Histogram::<u64>::new(3).unwrap();
        for entry in IntervalLogIterator::new(log.as_bytes()) {
            let LogEntry::Interval(entry) = entry.unwrap() else { continue };
            assert_eq!(entry.tag().unwrap().as_str(), "forward");
            let bytes = base64::prelude::BASE64_STANDARD.decode(entry.encoded_histogram()).unwrap();
            sum.add(Deserializer::new().deserialize::<u64, _>(&mut bytes.as_slice()).unwrap()).unwrap();
        }
        assert_eq!(sum.len(), 597);
        assert!(
            (sum.max() as f64 / delay["max"].as_f64().unwrap() - 1.0).abs() < tolerance,
            "{table}: {} in {delay}",
            sum.max()
        );
    }
    desk.put("offset", &HARMED.file.replace(r#""delay_bins":[["#, r#""delay_bins":[[-"#));
    desk.try_to("report offset --output run.hlog --json").assert_refused(2, &["negative", "csv"]);
}

#[test]
fn names_stay_text_in_tables_and_on_the_terminal() {
    let desk = Desk::with("hostile", &hostile_file());
    desk.put("plain", &HARMED.file);
    let shown = HOSTILE.replace('\u{1b}', "\u{fffd}");
    for table in ["trials", "intervals", "histograms"] {
        assert_eq!(desk.rows(&format!("report hostile --table {table}"))[0]["flow"], format!("'{shown}"));
    }
    for text in [desk.run("report hostile"), desk.run("report hostile plain")] {
        assert!(text.contains(&shown) && !text.contains('\u{1b}'), "{text}");
    }
}

#[test]
fn two_runs_show_only_what_differs() {
    let desk = Desk::with("harmed.jsonl", &HARMED.file);
    desk.run("run --lab --size 1472 --rate 1000pps --count 50 --output clean.jsonl");
    let both = desk.try_to("report harmed.jsonl clean.jsonl --json").document(0);
    expect(&both, json!({"command": "report", "summary.files.1.document.trials.0.flows.0.sender.packets": 50}));
    let row = |part: &str, name: &str| {
        let rows = both["summary"]["differences"][part].as_array().unwrap();
        rows.iter().find(|row| row["name"] == name).map(|row| row["values"].clone())
    };
    assert_eq!(row("results", "lost"), Some(json!(["3", "0"])));
    assert_eq!(row("setup", "payload"), Some(json!(["8972 B", "1472 B"])));
    assert_eq!((row("results", "duplicates"), row("setup", "near host: kernel")), (None, None));
}

#[test]
fn mistakes_are_refused_and_no_file_is_harmed() {
    let desk = Desk::with("run.jsonl", &HARMED.file);
    desk.put("old.csv", "kept");
    desk.put("broken.jsonl", &HARMED.file.replace(r#""record":"result""#, r#""record":"result"?"#));
    desk.put("newer.jsonl", &HARMED.file.replacen(r#""schema":1"#, r#""schema":2"#, 1));
    for (arguments, words) in [
        ("report run.jsonl --output old.csv", "--force"),
        ("report broken.jsonl --table intervals --output old.csv --force", "broken.jsonl: line"),
        ("report run.jsonl --format text --output run.jsonl --force", "named twice"),
        ("report run.jsonl --output run.pdf", "--format"),
        ("report run.jsonl --format csv", "standard output"),
        ("report run.jsonl --table events --output new.html", "--table"),
        ("report newer.jsonl", "upgrade"),
        ("report old.csv", "not a Wirepace result file"),
        ("report absent.jsonl --output new.html", "absent.jsonl: cannot read it"),
        ("report .", "cannot read it"),
        ("run --lab --html old.csv", "--force"),
        ("run --lab --html new.html --output new.html --force", "named twice"),
    ] {
        desk.try_to(&format!("{arguments} --json")).assert_refused(2, &[words]);
    }
    assert_eq!([desk.get("old.csv").as_str(), &desk.get("run.jsonl")], ["kept", &HARMED.file]);
    assert!(!fs::exists(desk.scratch.path("new.html")).unwrap());
    assert_eq!(desk.try_to("report run.jsonl > /dev/full").status, Some(3));
}

#[test]
fn a_closed_pipe_ends_the_output_quietly() {
    let desk = Desk::with("run.jsonl", &HARMED.file);
    // Opened for reading first and then closed, so that the pipe has no reader when the command starts.
    desk.host.sh(&format!("mkfifo {}", desk.scratch.path("pipe")));
    for arguments in
        ["report run.jsonl --format html", "report run.jsonl --json", "schema", "run --lab --rate 1000pps --count 10"]
    {
        let finished = desk.try_to(&format!("{arguments} 3<>pipe >pipe 3<&-"));
        assert_eq!((finished.status, finished.err.as_str()), (Some(0), ""), "{arguments}");
    }
}

#[test]
fn an_endless_input_is_refused_and_a_silent_one_yields_to_a_signal() {
    let desk = Desk::default();
    let within = |script: &str| desk.host.spawn(&format!("cd {}; {script}", desk.scratch.path(""))).finish();
    for (command, words) in [
        ("report /dev/zero", "not a Wirepace result file"),
        ("report -", "not a Wirepace result file"),
        ("soak /dev/zero", "longer than"),
        ("soak --resume /dev/zero", "not a regular file"),
        ("accept --lab --circuit -", "longer than"),
    ] {
        within(&format!("yes '' | timeout -s KILL 20 \"$WIREPACE\" {command} --json")).assert_refused(2, &[words]);
    }
    desk.host.sh(&format!("mkfifo {}", desk.scratch.path("pipe")));
    // A pipe that nobody opens, and one that is open and silent.
    for command in ["report pipe", "report - 0<>pipe", "run 127.0.0.1 --key-file pipe", "pscheduler duration 0<>pipe"] {
        let finished = within(&format!("timeout --preserve-status -k 10 0.3 \"$WIREPACE\" {command}"));
        assert_eq!(finished.status, Some(143), "{command}: {finished:?}");
    }
}
