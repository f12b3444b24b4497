//! The pScheduler tool, driven as pScheduler drives it.

use std::fs;
use std::time::Duration;

use serde_json::{Value, json};
use wirepace_tests::{A, B, Faults, Host, Process, Rig, Scratch, expect, number};

fn begin(host: &Host, step: &str, input: &Value) -> Process {
    host.spawn(&format!("exec \"$WIREPACE\" pscheduler {step} <<'END'\n{input}\nEND"))
}

fn answer(step: Process) -> Value {
    let finished = step.finish();
    assert_eq!(finished.status, Some(0), "{}", finished.err);
    serde_json::from_str(&finished.out).unwrap()
}

fn run_input(host: &Host, test: &Value, participant: u8, data: &Value) -> Value {
    let schedule = json!({"start": host.sh("date -Ins | tr , .").trim(), "duration": "PT9S"});
    json!({"test": test, "participant": participant, "participant-data": data, "schedule": schedule})
}

fn throughput(rig: &Rig, spec: Value) -> Value {
    let (test, hosts) = (json!({"type": "throughput", "spec": spec}), [(&rig.a, 0), (&rig.b, 1)]);
    let data = hosts.map(|(host, number)| answer(begin(host, "participant-data", &json!({"participant": number}))));
    let runs = hosts.map(|(host, number)| begin(host, "run", &run_input(host, &test, number, &json!(data))));
    let results = runs.map(answer);
    assert_eq!(results[1]["succeeded"], true, "{}", results[1]);
    answer(begin(&rig.a, "merged-results", &json!({"test": test, "results": results})))
}

#[test]
fn udp_throughput_runs_between_two_participants() {
    let rig = Rig::direct();
    let spec =
        json!({"source": A, "dest": B, "udp": true, "bandwidth": 80_000, "buffer-length": 1000, "duration": "PT3S"});
    // On a busy machine the sender can be late, which is rightly an error.
    let is_late = |result: &Value| result["error"].as_str().is_some_and(|error| error.starts_with("sender-limited"));
    let result = (0..4).map(|_| throughput(&rig, spec.clone())).find(|result| !is_late(result)).unwrap();
    expect(&result, json!({"succeeded": true, "summary.summary.sent": 30, "summary.summary.throughput-bytes": 30_000}));
    let bytes = result["intervals"].as_array().unwrap().iter().map(|row| number(row, "summary.throughput-bytes"));
    assert_eq!(bytes.sum::<f64>(), 30_000.0);
}

#[test]
fn tcp_throughput_is_the_shapers_through_perfsonars_firewall() {
    let rig = Rig::shaped("tbf rate 20mbit burst 20k latency 20ms");
    // The ports that the perfSONAR Toolkit opens to both TCP and UDP.
    rig.b.filter("input", "meta l4proto { tcp, udp } th dport != { 5000, 5001, 5101, 5201 } drop");
    let result = throughput(&rig, json!({"dest": B, "parallel": 2, "duration": "PT2S"}));
    assert!(result["succeeded"] == true && result["diags"].to_string().contains("forward-2"), "{result}");
    assert!((1e6..25e6).contains(&number(&result, "summary.summary.throughput-bits")), "{result}");
}

#[test]
fn latency_runs_to_a_standing_server() {
    let faults = Faults { delay: Duration::from_millis(3), drop: vec![4], duplicate: vec![6], ..Faults::default() };
    let (rig, scratch) = (Rig::faulty(faults), Scratch::default());
    let run = |spec: Value| {
        let input = run_input(&rig.a, &json!({"type": "latency", "spec": spec}), 0, &json!([{}]));
        answer(begin(&rig.a, &format!("run --key-file {}", scratch.path("key")), &input))
    };
    let spec = json!({"dest": B, "packet-count": 20, "packet-interval": 0.01});
    let keyless = run(spec.clone());
    assert!(keyless["succeeded"] == false && keyless["error"].to_string().contains("key"), "{keyless}");

    fs::write(scratch.path("key"), rig.a.sh("echo \"$WIREPACE_KEY\"")).unwrap();
    let result = run(spec);
    expect(&result, json!({"packets-sent": 20, "packets-lost": 1, "packets-duplicated": 1, "histogram-ttl.64": 19}));
    let buckets = result["histogram-latency"].as_object().unwrap();
    assert_eq!(buckets.values().map(|packets| packets.as_u64().unwrap()).sum::<u64>(), 19);
    assert!(buckets.keys().all(|ms| (3.0..1000.0).contains(&ms.parse::<f64>().unwrap())), "{result}");

    rig.a.sh("ip addr add 198.18.0.11/24 dev va");
    let elsewhere = run(json!({"source": "198.18.0.11", "dest": B}));
    assert!(elsewhere["error"].to_string().contains("source address"), "{elsewhere}");
}
