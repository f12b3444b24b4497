//! A soak with a TCP flow beside a UDP one.

use wirepace_tests::{A, B, Rig, Scratch, number};

#[test]
fn a_paced_tcp_flow_runs_beside_udp_and_its_mistakes_are_refused() {
    let (rig, scratch) = (Rig::direct(), Scratch::default());
    let _sender = rig.a.serve("");
    let soak = |tcp_keys: &str, options: &str| {
        let defaults = format!("duration = '2s'\n[defaults]\nfrom = '{A}'\nto = '{B}'\nrate = '1M'\nsize = 500");
        let flows = format!("[[flow]]\nname = 'probe'\n[[flow]]\nname = 'bulk'\nprotocol = 'tcp'\n{tcp_keys}");
        std::fs::write(scratch.path("plan.toml"), format!("{defaults}\n{flows}")).unwrap();
        rig.a.run(&format!("soak {} {options}", scratch.path("plan.toml")))
    };
    soak("size = 500", "--check").assert_refused(2, &["only for a UDP flow"]);
    soak("congestion = 'none-such'", "--check").assert_refused(3, &["bulk", "none-such"]);

    let files = format!("--output {} --html {}", scratch.path("soak.jsonl"), scratch.path("soak.html"));
    let summary = soak("rate = '20M'", &files).document(0)["summary"].take();
    // A busy machine may send less than the rate, and pacing allows no more.
    assert!((5e6..21e6).contains(&number(&summary, "tcp_flows.0.goodput_bps")), "{summary}");
    let bytes: f64 = scratch.records("soak.jsonl", "tcp_interval").iter().map(|it| number(it, "bytes")).sum();
    assert_eq!(bytes, number(&summary, "tcp_flows.0.bytes"));
    assert!(std::fs::read_to_string(scratch.path("soak.html")).unwrap().contains("Congestion window"));
}
