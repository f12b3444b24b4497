//! The page of a soak that lasted a week, in virtual time.

use serde_json::{Value, json};
use wirepace_core::measure::distribution::Distribution;
use wirepace_core::measure::event::{Event, EventKind};
use wirepace_core::plan::Plan;
use wirepace_core::results::record::{Header, Interval, Record};
use wirepace_core::soak::timeline::Summary;
use wirepace_core::time::SECOND;
use wirepace_report::page::{self, Detail, Run};
use wirepace_report::store::stored::{Stored, StoredBuilder};

const START_NS: i64 = 1_800_000_000 * SECOND;
const WEEK_S: i64 = 7 * 86_400;
const BINS: i64 = 30;
const PACKETS_A_BIN: u64 = 10_000;

fn interval(flow: &str, second: i64, length_s: i64, lost: u64) -> Record {
    let least = 7_000_000 + second * 7919 % 50_000;
    let bins: Vec<_> = (0..BINS).map(|bin| (least + bin * 33_333, PACKETS_A_BIN)).collect();
    let delays = Distribution { min: least, max: bins[bins.len() - 1].0, mean: least as f64 + 483_328.5, bins };
    let template = json!({
        "trial": 0, "flow": flow, "start_ns": 0, "end_ns": length_s * SECOND, "utc_ns": START_NS + second * SECOND,
        "received": delays.count(), "lost": lost, "loss_periods": lost, "duplicates": 0, "reordered": 0,
        "reorder_extent_max": 0, "too_late": 0, "wire_bps": 1e9 + (second % 977) as f64 * 1e3,
    });
    let bare: Interval = serde_json::from_value(template).unwrap();
    Record::Interval(Box::new(Interval { delay_ns: Some(delays.stats()), delay_bins: delays.bins, ..bare }))
}

fn loss(flow: &str, second: i64) -> Record {
    Record::Event(Event {
        packets: Some(1),
        delay_before_ns: Some(7_000_000),
        ..Event::new(flow, EventKind::Loss, START_NS + second * SECOND, 72_000)
    })
}

/// The page, and the plots' data in it.
fn page_of(records: impl Iterator<Item = Record>) -> (String, Vec<Value>) {
    let (mut builder, mut detail) = (StoredBuilder::default(), Detail::default());
    builder.add(&Record::Header(Header { command: "soak".into(), ..Header::default() }));
    let plan = "duration = '7d'\n[[flow]]\nfrom = 'a.example.org'\nto = 'b.example.org'\nrate = '1G'";
    detail.add(&Record::Plan(Box::new(Plan::parse(plan).unwrap())));
    records.for_each(|record| detail.add(&record));
    let mut document = builder.finish(String::new()).unwrap().document;
    let found = json!({
        "answer": "The planted answer.",
        "coincidences": [{"utc_ns": START_NS + 60 * SECOND, "utc": "", "packets": 2, "events": 2, "duration_ns": SECOND, "flows": ["lossy", "worse"]}],
        "cycles": [{"flow": "clean", "quantity": "delay", "period_ns": 1020 * SECOND, "correlation": 0.9}],
    });
    for part in [json!(Summary::default()), found] {
        document.summary.extend(part.as_object().unwrap().clone());
    }
    let stored = Stored::of(String::new(), document).unwrap();
    let html = page::render(&[Run { stored, detail }]).unwrap();
    let data = html.split_once(r#"type="application/json">"#).unwrap().1.split_once("</script>").unwrap().0;
    let charts = serde_json::from_str(data).unwrap();
    (html, charts)
}

fn chart<'a>(charts: &'a [Value], title: &str) -> &'a Value {
    charts.iter().find(|chart| chart["title"] == title).unwrap_or_else(|| panic!("no plot is called {title}"))
}

fn points<'a>(chart: &'a Value, name: &str) -> &'a [Value] {
    chart["series"].as_array().unwrap().iter().find(|series| series["name"] == name).unwrap()["points"]
        .as_array()
        .unwrap()
}

fn milliseconds(second: i64) -> f64 {
    (START_NS / 1_000_000 + second * 1000) as f64
}

#[test]
fn a_week_is_under_5_mb_and_shows_one_lost_packet() {
    const PLANTED_S: i64 = 333_335;
    // Every 13 s gives the most events that a flow can list, and fills the columns nearly to their limit.
    let (step, seconds) = (13, || (0..WEEK_S).step_by(13));
    let (html, charts) = page_of(seconds().flat_map(|second| {
        let is_planted = (second..second + step).contains(&PLANTED_S);
        let lossy =
            ["lossy", "worse"].into_iter().flat_map(move |flow| [interval(flow, second, step, 1), loss(flow, second)]);
        lossy
            .chain([interval("clean", second, step, is_planted.into())])
            .chain(is_planted.then(|| loss("clean", PLANTED_S)))
    }));
    assert!(html.len() < 5_000_000, "{} bytes", html.len());
    assert!(html.contains("The planted answer.") && html.contains("The delay of clean has a cycle of 17.00 min."));

    let (intervals, over_time) = (seconds().count() as u64, chart(&charts, "Loss over time"));
    let [one] = points(over_time, "clean") else { panic!("not one stem") };
    assert_eq!(one["y"], 1.0);
    assert!((one["x"].as_f64().unwrap()..one["to"].as_f64().unwrap()).contains(&milliseconds(PLANTED_S)));
    assert_eq!(
        points(over_time, "lossy").iter().map(|point| point["y"].as_f64().unwrap()).sum::<f64>(),
        intervals as f64
    );

    let events = chart(&charts, "Events");
    assert_eq!(events["y"]["names"], json!(["lossy", "worse", "clean"]));
    let of_clean: Vec<_> =
        points(events, "loss").iter().filter(|point| point["y"] == 2.0).map(|point| &point["x"]).collect();
    assert_eq!(of_clean, [milliseconds(PLANTED_S)]);
    assert_eq!(events["marks"][0]["x"], milliseconds(60));

    let columns = chart(&charts, "Heat map of delay (clean)")["heat"]["columns"].as_array().unwrap();
    let counts = columns.iter().flat_map(|column| column[3].as_array().unwrap());
    assert_eq!(counts.map(|count| count.as_u64().unwrap()).sum::<u64>(), intervals * BINS as u64 * PACKETS_A_BIN);
}

#[test]
fn a_week_of_the_most_flows_is_under_5_mb() {
    let flows: Vec<_> = (0..64).map(|number| format!("site-{number}")).collect();
    let of_second = |second| flows.iter().flat_map(move |flow| [interval(flow, second, 560, 1), loss(flow, second)]);
    let (html, charts) = page_of((0..WEEK_S).step_by(560).flat_map(of_second));
    assert!(html.len() < 5_000_000, "{} bytes", html.len());
    assert_eq!(chart(&charts, "Rate over time")["series"].as_array().unwrap().len(), 64);
}

#[test]
fn the_gaps_between_repeats_stay_gaps() {
    let seconds = (0..WEEK_S).filter(|second| second % 900 < 10);
    let (_, charts) = page_of(seconds.map(|second| interval("clean", second, 1, 0)));
    let levels = points(chart(&charts, "Rate over time"), "clean");
    let covered_ms: f64 = levels.iter().map(|level| level["to"].as_f64().unwrap() - level["x"].as_f64().unwrap()).sum();
    assert_eq!(covered_ms, (WEEK_S / 900 * 10 * 1000) as f64);
}
