use serde_json::{Value, json};
use wirepace_core::findings::Figures;
use wirepace_core::results::record::Record;
use wirepace_core::results::result::{FlowResult, TrialResult};
use wirepace_core::results::verdict::{Judgement, Verdict};
use wirepace_peers::pscheduler::result::figures;
use wirepace_peers::pscheduler::spec::{Kind, Task};
use wirepace_peers::pscheduler::{can_run, duration, merged_results};

fn test(kind: &str, mut spec: Value) -> Value {
    spec["dest"] = "far.example.org".into();
    json!({"type": kind, "spec": spec})
}

fn command(kind: &str, spec: Value) -> String {
    let task = Task::parse(&test(kind, spec)).unwrap();
    format!("{} {} {}", task.command(), task.host, task.options.join(" "))
}

#[test]
fn specifications_become_commands() {
    assert_eq!(
        command("throughput", json!({"duration": "PT1M", "parallel": 4, "congestion": "--lab", "no-delay": false})),
        "tcp far.example.org --time=60000000000ns --flows=4 --congestion=--lab"
    );
    assert_eq!(
        command("throughput", json!({"udp": true, "bandwidth": 8_000_000, "buffer-length": 1000, "ip-tos": 184})),
        "run far.example.org --dscp=46 --time=10000000000ns --size=1000 --rate=1000pps"
    );
    assert_eq!(
        command("latency", json!({"source": "near.example.org", "flip": true, "packet-padding": 10})),
        "run near.example.org --count=100 --spacing=100000000ns --size=28 --reverse"
    );
    assert_eq!(duration(&test("throughput", json!({"duration": "P1DT0.5S"}))), Ok(json!({"duration": "PT86413S"})));
}

#[test]
fn what_cannot_be_honoured_is_refused_by_name() {
    let refused = [
        ("throughput", json!({"omit": "PT5S", "mss": 1000, "bandwidth": 1000, "duration": "P1M", "loopback": false})),
        ("latency", json!({"output-raw": true, "protocol": "owamp", "ip-tos": 1, "flip": true})),
    ];
    for (kind, spec) in refused {
        let answer = can_run(&test(kind, spec.clone()));
        assert_eq!(answer["can-run"], false);
        for key in spec.as_object().unwrap().keys() {
            assert!(answer["reasons"].to_string().contains(&format!("'{key}'")), "{key} in {answer}");
        }
    }
    assert_eq!(can_run(&test("rtt", json!({})))["can-run"], false);
}

#[test]
fn a_hosts_limit_is_an_error_and_not_a_figure() {
    let ending = |verdict| {
        let (reason, flows) = ("why".into(), vec![FlowResult::default()]);
        let result = TrialResult::new(Judgement { verdict, reason, code: None, figures: Figures::new() }, flows);
        [Record::Result { trial: 0, result }]
    };
    let latency = Kind::Latency { bucket_seconds: 0.001 };
    assert_eq!(figures(Kind::Udp, &ending(Verdict::SenderLimited)), Err("sender-limited: why".into()));
    assert_eq!(figures(latency, &ending(Verdict::ReceiverLimited)), Err("receiver-limited: why".into()));
    assert!(figures(latency, &ending(Verdict::SenderLimited)).is_ok());
}

#[test]
fn tcp_that_a_cpu_limited_is_a_result_unless_a_link_went_down() {
    let succeeds = |verdict: &str, code: &str| {
        let result = json!({"verdict": verdict, "reason": "", "reason_code": code, "warnings": [], "flows": []});
        figures(Kind::Tcp, &[Record::Result { trial: 0, result: serde_json::from_value(result).unwrap() }]).is_ok()
    };
    assert!(succeeds("sender-limited", "sender-cpu-busy") && succeeds("receiver-limited", "receiver-cpu-busy"));
    assert!(!succeeds("sender-limited", "own-link-down"));
}

#[test]
fn tcp_streams_add_up_in_the_iperf3_tools_units() {
    let streams = [("a", 1000), ("b", 3000)];
    let interval = |(name, bytes): (&str, u32)| {
        json!({"record": "tcp_interval", "trial": 0, "stream": name, "start_ns": 0, "end_ns": 2_000_000_000,
            "bytes": bytes, "goodput_bps": bytes * 4, "retransmits": 2, "rtt_ns": 5000})
    };
    let whole = |(name, bytes): (&str, u32)| {
        json!({"name": name, "direction": "forward", "bytes": bytes, "goodput_bps": bytes * 4, "retransmits": 2,
            "limited_by": "path", "reason": ""})
    };
    let result = json!({"verdict": "valid", "reason": "", "warnings": [], "flows": [], "streams": streams.map(whole)});
    let records =
        json!([interval(streams[0]), interval(streams[1]), {"record": "result", "trial": 0, "result": result}]);
    let figures = figures(Kind::Tcp, &serde_json::from_value::<Vec<Record>>(records).unwrap()).unwrap();
    let sum = json!({"start": 0.0, "end": 2.0, "throughput-bits": 16e3, "receiver-throughput-bits": 16e3,
        "throughput-bytes": 4000, "retransmits": 4});
    assert_eq!([&figures["summary"]["summary"], &figures["intervals"][0]["summary"]], [&sum; 2]);
    assert_eq!(figures["intervals"][0]["streams"][1]["rtt"], 5.0);
}

#[test]
fn a_missing_result_merges_into_a_failure() {
    let merged = merged_results(&json!({"test": {"type": "throughput"}, "results": [null, {"error": "port in use"}]}));
    assert_eq!((&merged["succeeded"], &merged["intervals"]), (&json!(false), &json!([])));
    assert!(merged["error"].as_str().unwrap().ends_with("port in use"));
}

#[test]
fn no_specification_causes_a_panic() {
    let keys: Vec<_> = "duration interval link-rtt parallel udp bandwidth buffer-length ip-tos omit single-ended \
        source packet-count packet-interval packet-timeout packet-padding bucket-width ctrl-port flip"
        .split_whitespace()
        .collect();
    let values =
        json!([null, true, 0, 1, 3600, -1, 4_294_967_296u64, u64::MAX, 1e-300, 1e300, "", "P366D", "-PT1S", []]);
    let (mut random, mut accepted) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..20_000 {
        let mut pair =
            || (random.choice(&keys).unwrap().to_string(), random.choice(values.as_array().unwrap()).cloned().unwrap());
        let spec = Value::from_iter([pair(), pair()]);
        let test = test(if random.bool() { "latency" } else { "throughput" }, spec);
        assert_eq!(can_run(&test)["can-run"], duration(&test).is_ok());
        accepted += usize::from(duration(&test).is_ok());
    }
    assert!(accepted > 100, "{accepted}");
}
