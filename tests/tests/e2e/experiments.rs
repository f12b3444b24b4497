//! Each experiment against a truth that the test set. Rates are low enough for any machine.

use std::time::Duration;

use serde_json::json;
use wirepace_tests::{B, ENGINES, Faults, Host, Rig, Scratch, expect, number, wait_until};

#[test]
fn a_sweep_attaches_once_and_runs_every_point() {
    let (rig, scratch) = (Rig::direct(), Scratch::default());
    let client = rig.a.start(&format!(
        "sweep {B} --engine xdp --sizes 1000..3000:1000 --spacings 1ms,0 --count 100 --output {}",
        scratch.path("run")
    ));
    let mut programs = Vec::new();
    wait_until("the sweep ends", || {
        programs.extend(rig.b.link("vb").unwrap().xdp_program);
        !scratch.records("run", "end").is_empty()
    });
    programs.dedup();
    assert_eq!(programs.len(), 1);
    let document = client.finish().document(0);
    for (index, size) in [1000, 1000, 2000, 2000, 3000, 3000].into_iter().enumerate() {
        let spacing = (index % 2 == 0).then_some(1e6);
        expect(
            &document["summary"]["points"][index],
            json!({"payload_bytes": size, "spacing_ns": spacing, "loss_ratio": 0.0}),
        );
    }
    assert_eq!(scratch.records("run", "end")[0]["summary"], document["summary"]);
}

#[test]
fn a_bad_list_is_refused_before_anything_is_sent() {
    let rig = Rig::direct();
    rig.a.run(&format!("sweep {B} --sizes 2000..1000:10")).assert_refused(2, &["upwards"]);
    rig.a.run(&format!("sweep {B} --sizes 18..8000:1 --spacings 1us..9us:1us")).assert_refused(2, &["10000 points"]);
    for command in ["sweep", "latency", "search", "compare"] {
        let refused = rig.a.run(&format!("{command} {B} --sizes 1000,9000"));
        refused.assert_refused(3, &["8972"]);
        assert_eq!(refused.document(3)["trials"], json!([]));
    }
}

#[test]
fn an_interrupted_experiment_keeps_its_finished_points() {
    let (host, scratch) = (Host::default(), Scratch::default());
    let client = host.start(&format!(
        "sweep --lab --sizes 100 --rates 10000pps,10000pps,1pps --count 100 --output {}",
        scratch.path("run")
    ));
    wait_until("the third point runs", || scratch.records("run", "start").len() == 3);
    client.signal("INT");
    let document = client.finish().document(130);
    assert_eq!(
        (document["summary"]["points"].as_array().unwrap().len(), &document["trials"][2]["verdict"]),
        (2, &json!("interrupted"))
    );
}

#[test]
fn a_lost_or_late_reply_is_counted_and_matched_to_no_other_request() {
    // Packet 5 takes 900 ms each way, and packets overtake it throughout.
    let faults = Faults {
        drop: vec![2],
        late: vec![(5, Duration::from_millis(900))],
        data_delay: Duration::from_millis(10),
        ..Faults::default()
    };
    let rig = Rig::faulty(faults);
    for engine in ENGINES {
        let flow = rig.a.run(&format!("latency {B} --engine {engine} --size 100 --count 100 --wait 400ms")).flow();
        expect(
            &flow,
            json!({"sender.packets": 100, "receiver.packets": 98, "lost.path": 2, "too_late": 1, "responder.engine": engine}),
        );
        crate::assert_least_delay(number(&flow, "delay_ns.min"), 20e6);
        assert!(number(&flow, "delay_ns.max") < 900e6, "{flow}");
    }
}

#[test]
fn the_rfc_2544_preset_warns_and_starts_from_line_rate() {
    let (host, scratch) = (Host::default(), Scratch::default());
    let client = host.start(&format!("search --lab --rfc2544 --output {}", scratch.path("run")));
    wait_until("the first trial starts", || !scratch.records("run", "start").is_empty());
    client.signal("INT");
    let finished = client.finish();
    assert!(finished.err.contains("RFC 6815"), "{}", finished.err);
    expect(
        &finished.document(130),
        json!({"trials.0.flows.0.frame_bytes": 64, "trials.0.flows.0.sender.requested_wire_bps": 1e10}),
    );
}

#[test]
fn run_sends_bursts_and_poisson_gaps() {
    let host = Host::default();
    let flow = host.run("run --lab --size 100 --rate max --burst 10 --burst-period 50ms --count 100").flow();
    expect(&flow, json!({"receiver.packets": 100, "pattern.kind": "burst"}));
    assert!(number(&flow, "sender.span_ns") > 400e6 && number(&flow, "spacing_ns.p50") < 5e6, "{flow}");
    expect(
        &host.run("run --lab --rate 2000pps --poisson --count 200").flow(),
        json!({"receiver.packets": 200, "pattern.kind": "poisson"}),
    );
}

#[test]
fn every_experiment_runs_on_a_loop_and_in_the_lab() {
    let host = Host::default();
    host.cable("out", &host, "in", 1);
    for target in ["--lab", "--loop out,in"] {
        let streams = &host.run(&format!("tcp {target} --bidir --flows 2 --zero-copy --rate 50M --time 300ms")).trial()
            ["streams"];
        assert!((0..4).all(|stream| number(&streams[stream], "bytes") > 0.0), "{streams}");
        for engine in ENGINES {
            let run =
                |command: &str| host.summary(&format!("{command} {target} --engine {engine} --size 1000 --count 20"));
            expect(&run("sweep --rate 1000pps"), json!({"points.0.loss_ratio": 0.0}));
            expect(&run("latency"), json!({"points.0.round_trip_ns.count": 20, "slope_ns_per_byte": null}));
            expect(&run("burst --rate 1000pps"), json!({"longest_lossless_packets": 20, "buffer_bytes": null}));
            assert_ne!(run("search --rate 200pps")["results"][0]["limited_by"], "path");
        }
        let compared = host.summary(&format!("compare {target} --size 1000 --count 300 --repeats 1"));
        let modes: Vec<_> =
            compared["contenders"].as_array().unwrap().iter().map(|one| one["mode"].as_str().unwrap()).collect();
        assert_eq!(modes, ["plain", "batched", "offload", "generic", "generic", "native", "native"]);
        expect(&compared, json!({"contenders.5.capture": "full", "contenders.6.capture": "head"}));
        expect(&compared, json!({"unavailable.0.mode": "zero-copy", "contenders.2.loss_ratio.median": 0.0}));
    }
}
