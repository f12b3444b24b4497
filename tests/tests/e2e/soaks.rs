//! Soaks between real servers, with the coordinator or a site taken away.

use serde_json::{Value, json};
use wirepace_tests::{A, B, DATA, Faults, Process, Rig, Scratch, expect, number, wait_until};

/// Host b's server receives from the servers of host a, of which the second is on port 7231.
struct Sites {
    rig: Rig,
    senders: [Option<Process>; 2],
    scratch: Scratch,
}

impl Sites {
    fn new(rig: Rig) -> Self {
        let senders = [Some(rig.a.serve("")), Some(rig.a.serve("--port 7231"))];
        Self { rig, senders, scratch: Scratch::default() }
    }

    /// Each flow sends 500 packets a second.
    fn plan(&self, top: &str, flows: &[&str]) -> String {
        let flow = |name: &&str| {
            // Only one process can have an interface's AF_XDP queue.
            let from = if *name == "two" { format!("'{A}:7231'\nengine = 'kernel'") } else { format!("'{A}'") };
            format!("[[flow]]\nname = '{name}'\nfrom = {from}\n")
        };
        let flows: String = flows.iter().map(flow).collect();
        let text = format!("{top}\n[defaults]\nto = '{B}'\nrate = '500pps'\nsize = 1000\n{flows}");
        std::fs::write(self.scratch.path("plan.toml"), text).unwrap();
        self.scratch.path("plan.toml")
    }

    fn start(&self, top: &str, flows: &[&str], options: &str) -> Process {
        self.rig.a.start(&format!("soak {} --output {} {options}", self.plan(top, flows), self.scratch.path("run")))
    }

    fn report(&self) -> Value {
        self.rig.a.run(&format!("report {}", self.scratch.path("run"))).document(0)
    }

    fn resume(&self) -> Process {
        self.rig.a.start(&format!("soak --resume {}", self.scratch.path("run")))
    }

    fn sum(&self, flow: &str, key: &str) -> f64 {
        let intervals = self.scratch.records("run", "interval");
        intervals.iter().filter(|interval| interval["flow"] == flow).map(|interval| number(interval, key)).sum()
    }
}

fn events<'a>(document: &'a Value, kind: &str) -> Vec<&'a Value> {
    document["summary"]["events"].as_array().unwrap().iter().filter(|event| event["kind"] == kind).collect()
}

#[test]
fn a_spread_flow_is_one_flow_of_the_soak() {
    let sites = Sites::new(Rig::faulty(Faults { drop: vec![100, 101], ..Faults::default() }));
    let plan = sites.plan("duration = '2s'", &["one"]);
    std::fs::write(&plan, std::fs::read_to_string(&plan).unwrap() + "spread = 4\n").unwrap();
    let live = sites.rig.a.run(&format!("soak {plan} --output {}", sites.scratch.path("run"))).document(0);
    let flow = &live["trials"][0]["flows"][0];
    expect(flow, json!({"lost.path": 8, "lost.total": 8, "reordered": 0, "subflows.3.lost": 2}));
    assert_eq!(sites.sum("one", "received"), number(flow, "receiver.packets"));
    assert_eq!(events(&live, "loss").iter().map(|event| number(event, "packets")).sum::<f64>(), 8.0);
}

#[test]
fn every_injected_fault_is_on_the_timeline() {
    let late = vec![(500, std::time::Duration::from_millis(600))];
    let sites = Sites::new(Rig::faulty(Faults { drop: vec![0, 300, 301, 302, 1000], late, ..Faults::default() }));
    let live = sites.start("duration = '3s'", &["one", "two"], "--deadline 400ms --max-loss 0.1%").finish().document(1);
    for flow in live["trials"][0]["flows"].as_array().unwrap() {
        expect(flow, json!({"lost.total": 5, "lost.path": 5, "loss_periods": 3, "reordered": 1, "past_deadline": 1}));
        let own = |kind| events(&live, kind).into_iter().filter(|event| event["flow"] == flow["name"]);
        let packets = |kind| own(kind).map(|event| number(event, "packets")).collect::<Vec<_>>();
        assert_eq!((packets("loss"), packets("reordering")), (vec![1.0, 3.0, 1.0], vec![1.0]));
        assert_eq!(
            own("loss").map(|event| event["delay_before_ns"].is_number()).collect::<Vec<_>>(),
            [false, true, true]
        );
    }
    expect(&live, json!({"summary.coincidences.0.flows": ["one", "two"], "summary.thresholds_met": false}));
    assert_eq!(sites.report(), live);
    sites.resume().finish().assert_refused(2, &["ran to its end"]);
}

#[test]
fn flows_outlive_a_killed_coordinator_and_resume_collects_every_packet() {
    let sites = Sites::new(Rig::faulty(Faults { drop: vec![2000, 2001], ..Faults::default() }));
    let coordinator = sites.start("duration = '6s'\ninterval = '200ms'", &["one", "two"], "");
    sites.scratch.await_intervals("run", 4);
    sites.resume().finish().assert_refused(2, &["another process"]);
    drop(coordinator);
    expect(&sites.report(), json!({"trials.0.verdict": "interrupted", "trials.0.flows.1.name": "two"}));
    // As a power loss would leave it.
    sites.rig.a.sh(&format!("truncate -s -700 {}", sites.scratch.path("run")));

    let (server, resumed) = (sites.rig.server(), sites.resume());
    sites.scratch.await_intervals("run", 10);
    drop(resumed);
    wait_until("both flows have ended by themselves", || server.printed().matches(" ended").count() == 2);
    let document = sites.resume().finish().document(0);
    assert_eq!((sites.scratch.records("run", "stint").len(), events(&document, "outage").len()), (2, 0), "{document}");
    for flow in document["trials"][0]["flows"].as_array().unwrap() {
        let (name, received) = (flow["name"].as_str().unwrap(), number(flow, "receiver.packets"));
        // A sender that stalls gives that time up.
        assert_eq!(
            received + 2.0,
            if number(flow, "sender.stalls") == 0.0 { 3000.0 } else { number(flow, "sender.packets") }
        );
        assert_eq!(
            [sites.sum(name, "received"), sites.sum(name, "lost"), number(flow, "lost.path")],
            [received, 2.0, 2.0]
        );
        assert_eq!([number(flow, "delay_ns.count"), number(flow, "spacing_ns.count")], [received, received - 1.0]);
    }
    assert_eq!(sites.report(), document);
}

#[test]
fn a_site_that_fails_rejoins_and_the_other_goes_on() {
    let mut sites = Sites::new(Rig::direct());
    let coordinator = sites.start("duration = '10min'\ninterval = '200ms'", &["one", "two"], "");
    sites.scratch.await_intervals("run", 4);
    sites.senders[1] = None;
    wait_until("it is missed", || sites.scratch.records("run", "notice").iter().any(|note| note["code"] == "retrying"));
    sites.senders[1] = Some(sites.rig.a.serve("--port 7231"));
    wait_until("its trial has ended", || !sites.scratch.records("run", "stint_end").is_empty());
    let before = sites.sum("two", "received");
    wait_until("it is back", || sites.sum("two", "received") > before);
    coordinator.signal("INT");
    let document = coordinator.finish().document(130);
    expect(
        &document,
        json!({"trials.0.verdict": "interrupted", "trials.0.flows.0.lost.total": 0, "trials.0.flows.1.lost.total": 0}),
    );
    let trials = sites.scratch.records("run", "stint");
    assert_eq!(trials.iter().filter(|trial| trial["flow"] == "one").count(), 1);
    let outages: Vec<_> = events(&document, "outage").into_iter().filter(|event| event["detail"].is_string()).collect();
    assert!(matches!(&outages[..], [outage] if outage["flow"] == "two" && outage["place"] == "sender"), "{outages:?}");
}

#[test]
fn a_repeated_plan_runs_at_its_times() {
    let sites = Sites::new(Rig::direct());
    let start = sites.rig.a.sh("date -ud '+4 seconds' +%FT%TZ");
    let top = format!("duration = '12s'\nstart = {start}repeat = {{ every = '8s', for = '2s' }}");
    let document = sites.start(&top, &["one"], "").finish().document(0);
    let start_ns = number(&sites.scratch.records("run", "plan")[0], "start_utc_ns");
    let trials = sites.scratch.records("run", "stint");
    let times = |key| trials.iter().map(move |trial| (number(trial, key) - start_ns) / 1e9);
    assert_eq!(times("until_utc_ns").map(f64::round).collect::<Vec<_>>(), [2.0, 10.0]);
    assert!(times("utc_ns").zip([0.0, 8.0]).all(|(began, due)| began >= due - 1e-3));
    assert!((1.0..=2000.0).contains(&number(&document, "trials.0.flows.0.receiver.packets")));
    // The wait between a trial's set-up and its start is no part of its intervals.
    let intervals = sites.scratch.records("run", "interval");
    let firsts = intervals.iter().filter(|interval| interval["start_ns"] == 0);
    let began: Vec<_> = firsts.map(|interval| (number(interval, "utc_ns") - start_ns) / 1e9).collect();
    assert!(matches!(began[..], [first, second] if first > -0.01 && second > 7.99), "{began:?}");
}

#[test]
fn a_trial_that_was_stopped_is_not_whole_though_the_file_lacks_its_end() {
    let sites = Sites::new(Rig::direct());
    let coordinator = sites.start("duration = '10min'\ninterval = '200ms'", &["one"], "");
    sites.scratch.await_intervals("run", 2);
    coordinator.signal("INT");
    coordinator.finish().document(130);
    sites.rig.a.sh(&format!("sed -i '/\"record\":\"stint_end\"/,$d' {}", sites.scratch.path("run")));

    let resumed = sites.resume();
    wait_until("it runs again", || sites.scratch.records("run", "stint").len() == 2);
    resumed.signal("INT");
    resumed.finish().document(130);
    expect(&sites.scratch.records("run", "stint_end")[0], json!({"result.verdict": "interrupted"}));
}

#[test]
fn check_sends_no_load_and_flags_a_port_that_is_too_slow() {
    let sites = Sites::new(Rig::direct());
    let plan = sites.plan("duration = '1h'", &["one", "two"]);
    sites.rig.a.sh(&format!("sed -i s/500pps/6G/ {plan}"));
    let document = sites.rig.a.run(&format!("soak {plan} --check")).document(0);
    assert!(
        document["summary"]["warnings"].to_string().contains("receive 12.00 Gbit/s, which exceeds its speed of 10.00"),
        "{document}"
    );
    assert!(sites.rig.b.link("vb").unwrap().counters.received < 5000);

    std::fs::write(sites.scratch.path("other.key"), "a key that no server has").unwrap();
    sites.rig.a.sh(&format!("printf \"[[host]]\\nname = '{A}:7231'\\nkey_file = 'other.key'\" >> {plan}"));
    for options in ["--check", ""] {
        sites.rig.a.run(&format!("soak {plan} {options}")).assert_refused(3, &["two", "different key"]);
    }
}

#[test]
fn a_full_disk_is_reported_and_the_records_wait_for_room() {
    let sites = Sites::new(Rig::direct());
    let (plan, disk) = (sites.plan("duration = '10min'\ninterval = '20ms'", &["one"]), sites.scratch.path("disk"));
    let inside = format!(
        "mount -t tmpfs -o size=32m none {disk}; fallocate -l 32740k {disk}/ballast; exec \"$WIREPACE\" soak {plan} --output {disk}/run --json"
    );
    let mut coordinator = sites.rig.a.spawn(&format!("mkdir {disk}; exec unshare -m sh -ec '{inside}'"));
    coordinator.await_text("No space left");
    let folder = format!("/proc/{}/root{disk}", coordinator.id());
    let file = std::fs::File::open(format!("{folder}/run")).unwrap();
    std::fs::remove_file(format!("{folder}/ballast")).unwrap();
    coordinator.await_text("has every record");
    coordinator.signal("INT");
    let live = coordinator.finish().document(130);
    std::io::copy(&mut &file, &mut std::fs::File::create(sites.scratch.path("run")).unwrap()).unwrap();
    assert_eq!(sites.report(), live);
    assert_eq!(sites.sum("one", "received"), number(&live, "trials.0.flows.0.receiver.packets"));
}

#[test]
fn prometheus_scrapes_the_metrics_and_answers_the_dashboards_queries() {
    const NAME: &str = "a \"b\" \\ {c}";
    let mut sites = Sites::new(Rig::faulty(Faults { drop: vec![100, 101, 102], ..Faults::default() }));
    sites.rig.restart_server("", &format!("--metrics {B}:9231"));
    let _coordinator = sites.start("duration = '10min'\ninterval = '200ms'", &[NAME], "--metrics 9230 --deadline 1min");
    let (host, folder) = (&sites.rig.a, sites.scratch.path(""));
    let job = |name: &str, target: &str| json!({"job_name": name, "scrape_interval": "1s", "static_configs": [{"targets": [target]}]});
    let jobs = json!({"scrape_configs": [job("soak", "127.0.0.1:9230"), job("serve", &format!("{B}:9231"))]});
    std::fs::write(sites.scratch.path("prometheus.yml"), jobs.to_string()).unwrap();
    let _prometheus = host.spawn(&format!(
        "exec prometheus --config.file {folder}/prometheus.yml --storage.tsdb.path {folder}/data --web.listen-address 127.0.0.1:9090"
    ));
    let query = |expression: &str| {
        std::fs::write(sites.scratch.path("query"), expression).unwrap();
        let asked = host
            .spawn(&format!(
                "curl -s --noproxy '*' --data-urlencode query@{folder}/query http://127.0.0.1:9090/api/v1/query"
            ))
            .finish();
        serde_json::from_str::<Value>(&asked.out).unwrap_or_default()["data"]["result"].take()
    };
    for job in ["soak", "serve"] {
        let lost = || query(&format!("wirepace_lost_packets_total{{job='{job}'}}"));
        wait_until("the loss is scraped", || lost()[0]["value"][1] == "3");
        assert_eq!(lost()[0]["metric"]["flow"], NAME);
        assert_eq!(lost()[0]["metric"]["sender"].as_str(), (job == "serve").then_some(A));
    }
    let dashboard: Value = serde_json::from_str(include_str!("../../../docs/examples/grafana.json")).unwrap();
    let targets: Vec<_> =
        dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap()).collect();
    assert!(targets.len() > 5);
    for target in targets {
        let expression = target["expr"].as_str().unwrap().replace("$__rate_interval", "1m").replace("$flow", ".*");
        wait_until(&expression, || query(&expression)[0]["value"].is_array());
    }
    let from_afar = sites.rig.b.spawn(&format!("curl -s --noproxy '*' http://{A}:9230/metrics")).finish();
    assert_eq!(from_afar.status, Some(7), "a bare port is on loopback alone");
}

#[test]
fn each_loss_says_where_it_was() {
    let sites = Sites::new(Rig::routed());
    // The trial of flow one is received by AF_XDP, before the firewall, and that of flow two by a socket.
    let plan = sites.plan("duration = '2s'\ninterval = '200ms'", &["one", "two"]);
    std::fs::write(
        &plan,
        std::fs::read_to_string(&plan)
            .unwrap()
            .replace(A, "198.18.1.1")
            .replace("name = 'two'", "name = 'two'\ndscp = 8"),
    )
    .unwrap();
    sites.rig.middle.filter("forward", &format!("ip dscp 0 {DATA} numgen inc mod 1000 300-304 drop"));
    sites.rig.b.filter("input", &format!("{DATA} numgen inc mod 1000 700-702 drop"));
    let document = sites.rig.a.run(&format!("soak {plan}")).document(0);
    let mut losses: Vec<_> = events(&document, "loss")
        .iter()
        .map(|event| json!([event["flow"], event["packets"], event["place"]]))
        .collect();
    losses.sort_by_key(Value::to_string);
    assert_eq!(json!(losses), json!([["one", 5, "path"], ["two", 3, "receiver"]]));
}

#[test]
fn a_restarted_server_costs_no_packets_and_the_measured_time_is_graded() {
    let mut sites = Sites::new(Rig::direct());
    let coordinator = sites.start("duration = '12s'\ninterval = '200ms'", &["two"], "--max-loss 0%");
    sites.scratch.await_intervals("run", 4);
    sites.senders[1] = None;
    sites.senders[1] = Some(sites.rig.a.serve("--port 7231"));
    let finished = coordinator.finish();
    let document = finished.document(finished.status.unwrap());
    expect(&document, json!({"trials.0.flows.0.lost.total": 0, "summary.time_missed.0.place": "sender"}));
    // A machine that stalls makes the sender fall behind, and only that may leave the grade open.
    let has_stalled = number(&document, "trials.0.flows.0.sender.stalls") > 0.0;
    let outcome = &document["summary"]["outcome"];
    assert!(outcome == "pass" || has_stalled && outcome == "inconclusive", "{}", document["summary"]);
}

#[test]
fn a_fault_on_the_way_back_and_a_frozen_sender_are_not_outages_of_the_path() {
    let sites = Sites::new(Rig::direct());
    let plan = sites.plan("duration = '10min'\ninterval = '200ms'", &["one", "two"]);
    // The coordinator runs on the receiver's host, and only flow two's server is frozen.
    let coordinator = sites.rig.b.start(&format!("soak {plan} --output {}", sites.scratch.path("run")));
    sites.scratch.await_intervals("run", 4);
    let frozen = sites.senders[1].as_ref().unwrap();
    frozen.signal("STOP");
    sites.rig.a.filter("input", "udp sport 7230 drop");
    std::thread::sleep(std::time::Duration::from_secs(11));
    sites.rig.a.clear_filters();
    frozen.signal("CONT");
    let outages = || sites.scratch.records("run", "event").iter().filter(|event| event["kind"] == "outage").count();
    wait_until("both are back", || outages() >= 2);
    let before = ["one", "two"].map(|flow| (flow, sites.sum(flow, "received")));
    wait_until("both send", || before.iter().all(|(flow, received)| sites.sum(flow, "received") > *received));
    coordinator.signal("INT");
    let document = coordinator.finish().document(130);
    let outages = events(&document, "outage");
    let first_place = |flow: &str| outages.iter().find(|event| event["flow"] == flow).map(|event| &event["place"]);
    assert_eq!(json!([first_place("one"), first_place("two")]), json!(["return-path", "sender"]), "{outages:?}");
    assert!(outages.iter().all(|event| event["place"] != "path"), "{outages:?}");
}

#[test]
fn what_a_full_disk_never_took_is_kept_for_resume() {
    let sites = Sites::new(Rig::direct());
    let (plan, disk) = (sites.plan("duration = '3s'\ninterval = '20ms'", &["one"]), sites.scratch.path("disk"));
    let inside = format!(
        "mount -t tmpfs -o size=32m none {disk}; fallocate -l 32740k {disk}/ballast
         \"$WIREPACE\" soak {plan} --output {disk}/run > /dev/null || test $? = 3
         rm {disk}/ballast; exec \"$WIREPACE\" soak --resume {disk}/run --json"
    );
    let finished = sites.rig.a.spawn(&format!("mkdir {disk}; exec unshare -m sh -ec '{inside}'")).finish();
    let document = finished.document(0);
    assert!(finished.err.contains("No space left") && events(&document, "outage").is_empty(), "{finished:?}");
    assert!(number(&document, "trials.0.flows.0.receiver.packets") > 1000.0, "{document}");
    expect(&document, json!({"trials.0.flows.0.lost.total": 0}));
}
