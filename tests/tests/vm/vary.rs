//! `sweep --vary` on real drivers, with `ethtool` as the oracle.

use serde_json::json;
use wirepace_tests::{B, column, wait_until};

use super::{Cable, IGB, VIRTIO, await_carrier, with_cable};

fn sweep(cable: &Cable<'_>, options: &str) -> String {
    await_carrier(cable.a, cable.ports[0]);
    format!("sweep {B} --interface {} --sizes 1000 --rates 500pps --catch-up 0s {options}", cable.ports[0])
}

/// Each case is a setting, its two values, and the option by which `ethtool` shows it.
fn varies(ports: [&'static str; 2], cases: &[(&str, [&str; 2], &str)]) {
    with_cable(ports, 1500, |cable| {
        let _server = cable.serve();
        for (setting, values, option) in cases {
            let shown = || cable.a.sh(&format!("ethtool {option} {}", ports[0]));
            let before = shown();
            let options = format!("--count 50 --repeat 1 --vary {setting}={}", values.join(","));
            let trials = &cable.a.run(&sweep(cable, &options)).document(0)["trials"];
            assert_eq!(column(trials, &format!("settings.{setting}")), json!(values));
            assert_eq!(column(trials, "flows.0.receiver.packets"), json!([50, 50]));
            assert_eq!(shown(), before);
        }
    });
}

#[test]
fn igb_settings_are_varied_and_put_back() {
    varies(IGB, &[("rx-usecs", ["0", "100"], "-c"), ("rx-ring", ["128", "512"], "-g"), ("queues", ["2", "1"], "-l")]);
}

#[test]
fn virtio_settings_are_varied_and_put_back() {
    varies(VIRTIO, &[("gro", ["on", "off"], "-k")]);
}

#[test]
fn igb_ring_comes_back_when_a_sweep_is_killed() {
    with_cable(IGB, 1500, |cable| {
        let _server = cable.serve();
        let rings = || cable.a.sh(&format!("ethtool -g {}", IGB[0]));
        let before = rings();
        let client = cable.a.start(&sweep(cable, "--time 60s --vary tx-ring=1024"));
        wait_until("the ring has changed", || rings() != before);
        client.signal("KILL");
        wait_until("the ring is back", || rings() == before);
    });
}
