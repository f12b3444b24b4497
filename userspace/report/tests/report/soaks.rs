//! Soaks in virtual time: every packet goes through the meter, the journal, a result file and its reader.

use std::fs::File;
use std::io::{BufReader, BufWriter, Write};

use serde_json::{Value, json};
use wirepace_core::measure::event::Event;
use wirepace_core::measure::meter::{Meter, Packet};
use wirepace_core::measure::tally::IntervalReport;
use wirepace_core::packet::frame::Encapsulation;
use wirepace_core::plan::Plan;
use wirepace_core::replay::Replay;
use wirepace_core::results::document::Document;
use wirepace_core::results::journal::{Allowance, Entry, Journal, MOST_EXACT_EVENTS, Unattended};
use wirepace_core::results::record::{Checkpoint, FlowStart, Header, Record, SCHEMA, SoakTrial, SoakTrialEnd};
use wirepace_core::results::result::ClockBasis;
use wirepace_core::soak::log::FlowLog;
use wirepace_core::soak::patterns::LossGroup;
use wirepace_core::soak::timeline::{Quantity, Summary, Timeline};
use wirepace_core::time::{MILLISECOND, SECOND, Stamp};
use wirepace_core::trial::{Direction, FlowSpec, Limit, Pattern};
use wirepace_report::store::read;

const START: i64 = 1_900_000_000 * SECOND;
const GAP: i64 = 100 * MILLISECOND;
const HOUR: i64 = 3600 * SECOND;
const SEVENTEEN_MINUTES: i64 = 17 * 60 * SECOND;

/// The delay of a packet that a flow sends at a time, beside the noise. `None` is lost.
type Path<'a> = &'a dyn Fn(usize, i64, &mut fastrand::Rng) -> Option<i64>;

fn plan(duration: &str, flows: usize) -> Plan {
    let flows: String = (0..flows).map(|flow| format!("[[flow]]\nname = 'site{flow}'\nfrom = 'a{flow}'\n")).collect();
    let text = format!("duration = '{duration}'\n[defaults]\nto = 'b'\nrate = '10pps'\ndeadline = '0.05s'\n{flows}");
    Plan { start_utc_ns: Some(START), ..Plan::parse(&text).unwrap() }
}

fn trial(plan: &Plan, flow: usize) -> SoakTrial {
    let (pattern, limit, planned) =
        (Pattern::Paced { gap_ns: GAP as f64 }, Limit::TimeNs(plan.duration_ns), &plan.flows[flow]);
    let spec = FlowSpec {
        name: planned.name.clone(),
        ..FlowSpec::new(Direction::Forward, 8972, pattern, limit, planned.settings)
    };
    let end = || -> wirepace_core::results::result::EndSetup {
        serde_json::from_value(json!({"engine": "xdp", "mode": "native", "passed_over": [], "interface": "eth2"}))
            .unwrap()
    };
    SoakTrial {
        notices: Vec::new(),
        flow: spec.name.clone(),
        ticket: "00".repeat(16),
        utc_ns: START,
        until_utc_ns: START + plan.duration_ns,
        encapsulation: Encapsulation::default(),
        start: FlowStart {
            spec,
            frame_bytes: 9018,
            wire_bits: 72_304.0,
            sender: end(),
            receiver: Some(end()),
            local_ports: Vec::new(),
        },
        warnings: Vec::new(),
    }
}

/// `is_attended` says whether the agent has room for entries at a time.
fn simulate(
    plan: &Plan,
    flow: usize,
    path: Path<'_>,
    is_attended: &dyn Fn(i64) -> bool,
    write: &mut dyn FnMut(&Record),
) {
    let (trial, mut random, mut log) = (trial(plan, flow), fastrand::Rng::with_seed(flow as u64), FlowLog::default());
    let mut meter = Meter::new(SECOND, 4096);
    meter.expect(&trial.start.spec);
    let mut journal = Journal::new(trial.start.spec.clone(), trial.start.wire_bits, plan.interval_ns);
    journal.unattended = Some(Unattended { duration_ns: plan.duration_ns, allowance: Allowance::default() });
    let mut emit = |log: &mut FlowLog, record: Record| {
        write(&record);
        log.add(&record).into_iter().for_each(|step| write(&Record::Event(step)));
    };
    emit(&mut log, Record::SoakTrial(Box::new(trial.clone())));
    let (mut spare, intervals) = (Box::default(), plan.duration_ns / plan.interval_ns);
    for number in 0..intervals {
        let [from, until] = [number, number + 1].map(|number| number * plan.interval_ns);
        for sequence in from / GAP..until / GAP {
            let Some(delay) = path(flow, sequence * GAP, &mut random) else { continue };
            // For the week, whose size is at stake, it is spread over ten doublings, as a busy network's is.
            let spread = if plan.duration_ns > 24 * HOUR { 7.0 } else { 0.5 };
            let noise = (1000.0 * (spread * random.f64()).exp()) as i64;
            let sent = Stamp(START + sequence * GAP);
            meter.record(
                &Packet { sequence: sequence as u64, sent, arrived: sent + delay + noise, intact: true, marks: None },
                &mut (),
            );
        }
        let is_last = number + 1 == intervals;
        meter.book_overdue(Stamp(START + until), &mut ());
        if is_last {
            meter.finish((until / GAP) as u64, &mut ());
        }
        spare = meter.swap(spare);
        spare.began = Stamp(START + from);
        let incidents = spare.take_incidents();
        let report = IntervalReport { range_ns: [from, until], tally: spare.take(), incidents };
        for entry in journal.add(report, is_last || is_attended(until)) {
            let event = |kind, incident| Event::of_incident(&trial.flow, kind, &incident);
            let record = match entry {
                Entry::Interval(interval) => Record::Interval(interval),
                Entry::Incident(kind, incident) => Record::Event(event(kind, incident)),
                Entry::Summary(kind, all) => Record::Event(Event { summarises: Some(all.count), ..event(kind, all) }),
                Entry::Trace(_) => unreachable!("a journal has no trace"),
            };
            emit(&mut log, record);
        }
        if is_last || number % (intervals / 40) == 0 && is_attended(until) {
            let tally = if is_last { journal.total().clone() } else { journal.total().clone().coarsened(7) };
            emit(
                &mut log,
                Record::Checkpoint(Box::new(Checkpoint {
                    flow: trial.flow.clone(),
                    tally,
                    basis: ClockBasis::UNKNOWN,
                })),
            );
        }
    }
}

/// Returns the file's path.
fn store(name: &str, plan: &Plan, path: Path<'_>, is_attended: &dyn Fn(i64) -> bool) -> String {
    let file = format!("{}/{name}.jsonl", env!("CARGO_TARGET_TMPDIR"));
    let mut out = BufWriter::new(File::create(&file).unwrap());
    let mut write = |record: &Record| {
        serde_json::to_writer(&mut out, record).unwrap();
        writeln!(out).unwrap();
    };
    write(&Record::Header(Header { schema: SCHEMA, command: "soak".into(), ..Header::default() }));
    write(&Record::Plan(Box::new(plan.clone())));
    (0..plan.flows.len()).for_each(|flow| simulate(plan, flow, path, is_attended, &mut write));
    file
}

fn open(input: impl std::io::BufRead) -> (Document, Summary, Vec<Record>) {
    let (mut replay, mut events) = (Replay::default(), Vec::new());
    read::records(input, |record| {
        replay.add(&record);
        events.extend(matches!(record, Record::Event(_)).then_some(record));
    })
    .unwrap();
    let document = replay.finish();
    let summary = serde_json::from_value(Value::Object(document.summary.clone())).unwrap();
    (document, summary, events)
}

fn soak(name: &str, plan: &Plan, path: Path<'_>) -> (Document, Summary, Vec<Record>) {
    open(BufReader::new(File::open(store(name, plan, path, &|_| true)).unwrap()))
}

#[test]
fn a_week_of_three_flows_gives_up_its_loss_groups_and_its_cycle() {
    let path = |flow: usize, at: i64, _: &mut fastrand::Rng| {
        let within = |from: i64, packets: i64| (from..from + packets * GAP).contains(&at);
        let is_lost = match flow {
            0 => within(5 * HOUR, 3) || within(5 * HOUR + 2 * SECOND, 1) || within(100 * HOUR, 2),
            1 => within(100 * HOUR, 4),
            _ => within(150 * HOUR, 1),
        };
        let extra = match flow {
            1 if at >= 60 * HOUR + 10 * SECOND => 3 * MILLISECOND,
            2 => (3e5 * (1.0 + (at as f64 / SEVENTEEN_MINUTES as f64 * std::f64::consts::TAU).sin())) as i64,
            _ => 0,
        };
        (!is_lost).then_some(10 * MILLISECOND + extra)
    };
    let file = store("week", &plan("7d", 3), &path, &|_| true);
    let bytes = std::fs::metadata(&file).unwrap().len();
    assert!(bytes < 200_000_000, "{bytes}");
    let (document, summary, _) = open(BufReader::new(File::open(file).unwrap()));

    let counts =
        document.trials[0].flows.iter().map(|flow| (flow.sender.packets, flow.lost.total, flow.loss_periods.unwrap()));
    assert_eq!(counts.collect::<Vec<_>>(), [(6_048_000, 6, 3), (6_048_000, 4, 1), (6_048_000, 1, 1)]);
    let hour = |utc_ns: i64| (utc_ns - START + SECOND) / HOUR;
    let groups = |groups: &[LossGroup]| {
        let mut groups: Vec<_> =
            groups.iter().map(|group| (hour(group.utc_ns), group.flows.join("+"), group.packets)).collect();
        groups.sort();
        json!(groups)
    };
    assert_eq!(
        groups(&summary.loss_groups),
        json!([[5, "site0", 4], [100, "site0", 2], [100, "site1", 4], [150, "site2", 1]])
    );
    assert_eq!(groups(&summary.coincidences), json!([[100, "site0+site1", 6]]));
    assert!(summary.coincidences_by_chance < 1e-4);
    assert!(summary.answer.contains("2 flows lost 2 to 4 packets each within 20"), "{}", summary.answer);

    let first = &summary.events[0];
    assert!((first.utc_ns - (START + 5 * HOUR - GAP + 10 * MILLISECOND)).abs() < 2 * MILLISECOND, "{first:?}");
    assert!(
        (first.duration_ns - 4 * GAP).abs() < 2 * MILLISECOND
            && (10..12).contains(&(first.delay_before_ns.unwrap() / MILLISECOND))
    );
    let steps: Vec<_> = summary.events.iter().filter(|event| event.step_ns.is_some()).collect();
    let [step] = steps[..] else { panic!("{steps:?}") };
    assert_eq!((&*step.flow, step.utc_ns, step.duration_ns), ("site1", START + 60 * HOUR, 30 * SECOND));
    assert!((step.step_ns.unwrap() - 3 * MILLISECOND).abs() < 1000);
    let [cycle] = &summary.cycles[..] else { panic!("{:?}", summary.cycles) };
    assert_eq!((&*cycle.flow, cycle.quantity), ("site2", Quantity::Delay));
    assert!((cycle.period_ns - SEVENTEEN_MINUTES).abs() < 2 * SECOND, "{cycle:?}");
}

#[test]
fn a_cycle_is_found_in_sparse_or_noisy_losses_and_in_nothing_else() {
    let wander = std::cell::Cell::new(0.0);
    let path = |flow: usize, at: i64, random: &mut fastrand::Rng| {
        let is_lost = match flow {
            0 => at % SEVENTEEN_MINUTES == 7 * GAP,
            1 => random.f64() < if at % SEVENTEEN_MINUTES < 200 * SECOND { 0.03 } else { 0.002 },
            2 => random.f64() < 0.001,
            3 => [3, 6, 9].contains(&(at / HOUR)) && at % HOUR < SECOND / 2,
            _ => false,
        };
        wander.set(if flow > 3 { wander.get() + 2e3 * (random.f64() - 0.5) } else { 0.0 });
        (!is_lost).then_some(10 * MILLISECOND + wander.get() as i64)
    };
    let (_, summary, _) = soak("cycles", &Plan { interval_ns: 20 * SECOND, ..plan("18h", 7) }, &path);
    let found: Vec<_> = summary
        .cycles
        .iter()
        .map(|cycle| (&*cycle.flow, cycle.quantity, (cycle.period_ns + 10 * SECOND) / (20 * SECOND)))
        .collect();
    assert_eq!(found, [("site0", Quantity::Loss, 51), ("site1", Quantity::Loss, 51)]);
    assert!(!summary.event_counts.contains_key("delay-step"));
}

#[test]
fn beyond_the_cap_losses_are_summarised_and_still_add_up() {
    let (document, summary, events) = soak("cap", &Plan { interval_ns: 10 * SECOND, ..plan("6h", 1) }, &|_, at, _| {
        (at / GAP % 10 != 5).then_some(MILLISECOND)
    });
    let events: Vec<_> = events.iter().map(|record| serde_json::to_value(record).unwrap()).collect();
    assert_eq!(events.iter().filter(|event| event["summarises"].is_null()).count() as u64, MOST_EXACT_EVENTS);
    assert_eq!(events.iter().map(|event| event["packets"].as_u64().unwrap()).sum::<u64>(), 21_600);
    assert_eq!((document.trials[0].flows[0].lost.total, summary.event_counts["loss"]), (21_600, 21_600));
}

#[test]
fn a_backlog_that_overflows_loses_resolution_and_no_count() {
    let path = |_, at: i64, _: &mut fastrand::Rng| match (at / GAP % 1000, at / GAP % 3000) {
        (500, _) => None,
        (_, 2999) => Some(60 * MILLISECOND),
        _ => Some(MILLISECOND),
    };
    let file = store("backlog", &plan("6h", 1), &path, &|at| !(HOUR..5 * HOUR).contains(&at));
    let intervals = std::fs::read_to_string(&file).unwrap().matches(r#""record":"interval""#).count();
    assert_eq!(intervals, 7200);
    let (document, summary, _) = open(BufReader::new(File::open(file).unwrap()));
    let flow = &document.trials[0].flows[0];
    assert_eq!((flow.sender.packets, flow.lost.total, flow.past_deadline), (216_000, 216, Some(72)));
    assert_eq!(summary.event_counts["loss"], 216);
}

#[test]
fn a_flow_that_never_closed_its_books_leaves_the_others_their_verdicts() {
    let mut plan = plan("40s", 2);
    plan.flows.iter_mut().for_each(|flow| flow.thresholds.max_loss = Some(0.0));
    let mut timeline = Timeline::new(plan.clone());
    for flow in 0..2 {
        simulate(&plan, flow, &|_, _, _| Some(MILLISECOND), &|_| true, &mut |record| timeline.add(record));
    }
    let result =
        serde_json::from_value(json!({"verdict": "valid", "reason": "", "warnings": [], "flows": []})).unwrap();
    let end = SoakTrialEnd { flow: "site0".into(), utc_ns: START + 40 * SECOND, result, places: Vec::new() };
    timeline.add(&Record::SoakTrialEnd(Box::new(end)));
    let conclusion = timeline.conclude();
    assert!(conclusion.trial.reason.starts_with("site1: "), "{}", conclusion.trial.reason);
    assert_eq!(conclusion.summary.unmet, ["site1: a trial that is interrupted meets no threshold"]);
}

#[test]
fn a_file_cut_anywhere_opens_with_all_that_was_complete() {
    let bytes = std::fs::read(store("cut", &plan("40s", 1), &|_, _, _| Some(MILLISECOND), &|_| true)).unwrap();
    let first = bytes.windows(19).position(|text| text == br#""record":"interval""#).unwrap();
    for length in (first..bytes.len()).step_by(997) {
        let lines = bytes[..=length].split_inclusive(|byte| *byte == b'\n').filter(|line| line.ends_with(b"\n"));
        let whole = lines.filter(|line| line.starts_with(br#"{"record":"interval""#)).count() as u64;
        let (document, ..) = open(&bytes[..length]);
        let trial = serde_json::to_value(&document.trials[0]).unwrap();
        assert_eq!(
            (&trial["verdict"], &trial["flows"][0]["receiver"]["packets"]),
            (&json!("interrupted"), &json!(10 * whole))
        );
    }
}
