//! Mixed sizes, thousands of ports, and multicast.

use serde_json::json;
use wirepace_tests::{B6, DATA, ENGINES, Rig, column, expect, number};

use crate::BRIEF;

#[test]
fn a_mix_keeps_its_weights_and_gives_the_loss_of_each_size() {
    let rig = Rig::routed();
    for options in ["--engine xdp", "--engine kernel", "--engine xdp --reverse --verify", "--engine kernel --spread 2"]
    {
        rig.middle.clear_filters();
        // IP packets are 18 bytes shorter than their frames.
        for bytes in [46, 576, 1500] {
            rig.middle.filter("forward", &format!("{DATA} meta length {bytes} counter"));
        }
        rig.middle.filter("forward", &format!("{DATA} meta length 576 numgen inc mod 20 5 drop"));
        let flow = rig.run(&format!("{options} --mix imix --rate 6M --count 600 --wait 200ms")).flow();
        assert_eq!(rig.middle.filtered(), [350, 200, 50], "{options}");
        assert_eq!(column(&flow["sizes"], "frame_bytes"), json!([64, 594, 1518]));
        assert_eq!(column(&flow["sizes"], "lost"), json!([0, 10, 0]), "{options}");
        assert_eq!(column(&flow["sizes"], "delay_ns.count"), json!([350, 190, 50]), "{options}");
        assert!((number(&flow, "sender.requested_wire_bps") - 6e6).abs() < 1.0, "{flow}");
    }
}

#[test]
fn a_size_that_cannot_be_mixed_in_is_named() {
    let rig = Rig::direct();
    rig.run(&format!("--mix 64:1,9500:1 {BRIEF}")).assert_refused(3, &["9500"]);
    rig.a.run(&format!("run {B6} --mix imix {BRIEF}")).assert_refused(2, &["64", "84"]);
}

#[test]
fn thousands_of_ports_show_which_of_them_lose() {
    let rig = Rig::routed_with_queues(4);
    rig.middle.filter("forward", &format!("{DATA} udp sport 21000-21002 drop"));
    let options = "--size 100 --rate 10000pps --count 8192 --spread 4096 --local-ports 20000..25000 --wait 200ms";
    let flow = rig.run(&format!("--engine xdp {options}")).flow();
    let ports = flow["subflows"].as_array().unwrap();
    let lossy: Vec<_> =
        ports.iter().filter(|port| port["lost"] != 0).map(|port| [&port["local_port"], &port["lost"]]).collect();
    assert_eq!((ports.len(), json!(lossy)), (4096, json!([[21000, 2], [21001, 2], [21002, 2]])));
    assert_eq!((flow["receiver"]["queues"].as_array().unwrap().len(), &flow["reordered"]), (4, &json!(0)));
    for beyond_its_limit in ["--engine kernel", "--reverse"] {
        rig.run(&format!("{beyond_its_limit} {options}")).assert_refused(2, &["64"]);
    }
}

#[test]
fn a_flow_to_a_group_is_measured_by_listen() {
    let mut rig = Rig::shaped("pfifo");
    rig.server = None;
    rig.middle.sh("ip link set dev hop type bridge mcast_snooping 0");
    rig.middle.sh(&format!(
        "nft 'table bridge t {{ chain c {{ type filter hook forward priority 0; ip ttl 5 {DATA} numgen inc mod 10 5 drop; }}; }}'"
    ));
    for engine in ENGINES {
        let options = "233.252.0.1:7148 --format wirepace --interface vb --count 100 --wait 300ms";
        let mut listener = rig.b.start(&format!("listen {options} --engine {engine}"));
        listener.await_text("listening to");
        let sent =
            rig.a.run(&format!("run 233.252.0.1:7148 --interface va --ttl 5 --size 1000 --engine {engine} {BRIEF}"));
        assert_eq!(number(&sent.document(0), "summary.sender.packets"), 100.0);
        expect(&listener.finish().flow(), json!({"receiver.packets": 90, "lost.total": 10}));
    }
    rig.a.run("run 233.252.0.1 --interface va").assert_refused(2, &["--rate"]);
    rig.a.run(&format!("run 233.252.0.1 {BRIEF}")).assert_refused(2, &["--interface"]);
}
