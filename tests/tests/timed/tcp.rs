//! `tcp`.

use std::time::Duration;

use serde_json::Value;
use wirepace_tests::{B, Faults, Rig, number};

use crate::{assert_measures, shaped};

#[test]
fn tcp_agrees_with_iperf3_and_blames_the_shaper() {
    let rig = shaped(60_000);
    [(&rig.a, "va"), (&rig.b, "vb")]
        .iter()
        .for_each(|(host, name)| drop(host.sh(&format!("ip link set dev {name} mtu 1500"))));
    let mut iperf3 = rig.b.spawn(&format!("exec iperf3 -s -B {B} --forceflush"));
    iperf3.await_text("listening");
    assert_measures(&[1.0], 0.07, || {
        let ours = rig.a.summary(&format!("tcp {B} --time 2s --congestion reno"));
        let theirs: Value = serde_json::from_str(&rig.a.sh(&format!("iperf3 -c {B} -t 2 -C reno -J"))).unwrap();
        let is_explained = ours["limited_by"] == "path" && number(&ours, "retransmits") > 0.0;
        vec![is_explained.then(|| number(&ours, "goodput_bps") / number(&theirs, "end.sum_received.bits_per_second"))]
    });
}

#[test]
fn a_window_sweep_shows_a_small_buffer() {
    let rig = Rig::faulty(Faults { delay: Duration::from_millis(20), ..Faults::default() });
    rig.a.sh("ip link set dev va mtu 1500");
    assert_measures(&[4.0], 0.5, || {
        let points =
            &rig.a.summary(&format!("tcp {B} --reverse --windows 16K,64K --time 1500ms --congestion reno"))["points"];
        // The kernel doubles a buffer's size, and no more than that can be in flight in one round trip.
        assert!(number(points, "0.goodput_bps") <= 2.0 * 16_384.0 * 8.0 / 0.04, "{points}");
        vec![Some(number(points, "1.goodput_bps") / number(points, "0.goodput_bps"))]
    });
}
