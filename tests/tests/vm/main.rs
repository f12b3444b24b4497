//! Real drivers on emulated NICs. `cargo xtask vm-test` runs these in a guest that has two igb ports cabled together,
//! and two pairs of virtio-net ones.

#![allow(clippy::unwrap_used)]

mod vary;

use serde_json::{Value, json};
use wirepace_sys::clock;
use wirepace_sys::nic_clock::NicClock;
use wirepace_tests::{A, B, Finished, Host, Process, Scratch, expect, number, wait_until};

const IGB: [&str; 2] = ["eth0", "eth1"];
const VIRTIO: [&str; 2] = ["eth2", "eth3"];
/// With 16 queues and hardware GRO.
const LARGE_VIRTIO: [&str; 2] = ["eth4", "eth5"];
/// What software emulation carries with ease.
const GENTLE: &str = "--rate 500pps --count 300 --catch-up 0s";

fn series() -> String {
    std::env::var("SERIES").expect("these run only under `cargo xtask vm-test`")
}

fn has_zero_copy() -> bool {
    series() == "7"
}

fn has_multi_buffer() -> bool {
    series() != "6.1"
}

/// A port lent to a host, and given back clean.
struct Lent<'a>(&'a Host, &'static str);

impl<'a> Lent<'a> {
    fn new(host: &'a Host, port: &'static str, mtu: u32) -> Self {
        Host::current().sh(&format!("ip link set dev {port} netns {}", host.handle()));
        host.sh(&format!("ip link set dev {port} mtu {mtu} up"));
        Self(host, port)
    }
}

impl Drop for Lent<'_> {
    fn drop(&mut self) {
        self.0.sh(&format!("ip link set dev {} netns {}", self.1, 1));
    }
}

struct Cable<'a> {
    a: &'a Host,
    b: &'a Host,
    ports: [&'static str; 2],
}

fn assert_kernel_is_unharmed() {
    let host = Host::current();
    assert_eq!(host.sh("cat /proc/sys/kernel/tainted").trim(), "0", "{}", host.sh("dmesg | tail -60"));
}

fn await_carrier(host: &Host, port: &str) {
    wait_until("the link is up", || host.link(port).unwrap().carrier);
}

fn with_cable(ports: [&'static str; 2], mtu: u32, test: impl FnOnce(&Cable<'_>)) {
    let (a, b) = <(Host, Host)>::default();
    let _lent = [Lent::new(&a, ports[0], mtu), Lent::new(&b, ports[1], mtu)];
    for (host, port, address) in [(&a, ports[0], A), (&b, ports[1], B)] {
        host.sh(&format!("ip addr add {address}/24 dev {port}"));
        await_carrier(host, port);
    }
    test(&Cable { a: &a, b: &b, ports });
    assert_kernel_is_unharmed();
}

impl Cable<'_> {
    fn serve(&self) -> Process {
        self.b.serve(&format!("--interface {}", self.ports[1]))
    }

    fn start(&self, options: &str) -> Process {
        await_carrier(self.a, self.ports[0]);
        self.a.start(&format!("run {B} --interface {} {options}", self.ports[0]))
    }

    fn run(&self, options: &str) -> Finished {
        self.start(&format!("{GENTLE} {options}")).finish()
    }
}

#[track_caller]
fn assert_clean(flow: &Value, sender: &str, receiver: &str) {
    expect(
        flow,
        json!({"receiver.packets": 300, "lost.total": 0, "duplicates": 0, "sender.mode": sender, "receiver.mode": receiver}),
    );
}

/// What a sender can do with jumbo frames.
fn jumbo_sender() -> &'static str {
    if has_multi_buffer() { "copy" } else { "batched" }
}

fn takes_zero_copy_where_the_kernel_has_it(ports: [&'static str; 2]) {
    with_cable(ports, 1500, |cable| {
        let _server = cable.serve();
        let trial = cable.run("--bidir --verify").trial();
        let (sender, receiver) = if has_zero_copy() { ("zero-copy", "zero-copy") } else { ("copy", "native") };
        (0..2).for_each(|flow| assert_clean(&trial["flows"][flow], sender, receiver));
        if !has_zero_copy() {
            cable.run("--xdp-mode zero-copy").assert_refused(3, &["no zero-copy"]);
        }
    });
}

#[test]
fn igb_zero_copy() {
    takes_zero_copy_where_the_kernel_has_it(IGB);
}

#[test]
fn virtio_zero_copy() {
    takes_zero_copy_where_the_kernel_has_it(VIRTIO);
}

fn carries_jumbo_frames(ports: [&'static str; 2], natively: bool) {
    with_cable(ports, 9000, |cable| {
        let _server = cable.serve();
        let flow = cable.run("").flow();
        assert_clean(&flow, jumbo_sender(), if natively { "native" } else { "generic" });
        expect(&flow, json!({"payload_bytes": 8972, "receiver.passed_over.0.mode": "zero-copy"}));

        let whole = cable.run("--xdp-mode generic --tx-engine kernel --verify");
        if has_multi_buffer() {
            assert_clean(&whole.flow(), "batched", "generic");
        } else {
            whole.assert_refused(3, &["Linux 6.6", "--capture head"]);
            cable.run("--engine xdp").assert_refused(3, &["Linux 6.6", "--tx-engine kernel"]);
        }
        let native = cable.run("--xdp-mode native --tx-engine kernel --verify");
        if natively {
            assert_clean(&native.flow(), "batched", "native")
        } else {
            native.assert_refused(3, &["native XDP", "MTU 9000"])
        }
        assert_clean(&cable.run("--rx-engine kernel --verify").flow(), jumbo_sender(), "batched");
    });
}

#[test]
fn igb_jumbo_frames_in_each_mode() {
    carries_jumbo_frames(IGB, false);
}

#[test]
fn virtio_jumbo_frames_in_each_mode() {
    carries_jumbo_frames(VIRTIO, has_multi_buffer());
}

#[test]
fn igb_hashes_udp_ports_only_while_it_serves() {
    with_cable(IGB, 1500, |cable| {
        let hash = || cable.b.sh("ethtool -n eth1 rx-flow-hash udp4");
        // The driver's default, which an earlier test may have changed.
        cable.b.sh("ethtool -N eth1 rx-flow-hash udp4 sd");
        let before = hash();
        let server = cable.serve();
        let flow = cable.run("--spread 2").flow();
        expect(&flow, json!({"receiver.packets": 300}));
        // Where the driver doesn't tell its RSS key, the queues fall by chance.
        if !cable.b.sh("ethtool -x eth1").contains("key:\nOperation not supported") {
            expect(&flow, json!({"receiver.queues.0.packets": 150, "receiver.queues.1.packets": 150}));
        }
        assert_ne!(hash(), before);
        drop(server);
        wait_until("the hash is back", || hash() == before);
    });
}

#[test]
fn selftest_passes_each_mode_that_a_card_has() {
    for ports in [IGB, VIRTIO] {
        let (host, scratch) = (Host::default(), Scratch::default());
        let _lent = ports.map(|port| Lent::new(&host, port, 1500));
        ports.iter().for_each(|port| await_carrier(&host, port));
        let command = format!("selftest --loop {} --count 100 --output {}", ports.join(","), scratch.path("report"));
        let report = host.summary(&command);
        for case in report["cases"].as_array().unwrap() {
            if case["mode"] == "zero-copy" && !has_zero_copy() {
                expect(case, json!({"outcome": "unavailable"}));
            } else if ports == IGB {
                expect(case, json!({"outcome": "pass", "received": 100, "in_port.counter": "rx_packets"}));
            } else {
                expect(case, json!({"received": 100}));
            }
        }
    }
    assert_kernel_is_unharmed();
}

#[test]
fn igb_is_not_reset_unless_named() {
    with_cable(IGB, 1500, |cable| {
        let _server = cable.b.serve("");
        let changes = || cable.b.link(IGB[1]).unwrap().carrier_changes + cable.a.link(IGB[0]).unwrap().carrier_changes;
        let before = changes();
        let flow = cable.a.run(&format!("run {B} {GENTLE}")).flow();
        assert_clean(&flow, "copy", "batched");
        assert_clean(&cable.a.run(&format!("run {B} {GENTLE} --engine xdp")).flow(), "copy", "generic");
        assert!(flow["receiver"]["passed_over"].to_string().contains("--interface eth1"), "{flow}");
        cable.a.run(&format!("run {B} {GENTLE} --xdp-mode native")).assert_refused(3, &["--interface eth1"]);
        assert_eq!(changes(), before);
    });
}

#[test]
fn igb_both_queues() {
    with_cable(IGB, 1500, |cable| {
        cable.b.sh("ethtool -N eth1 rx-flow-hash udp4 sdfn");
        let _server = cable.serve();
        let trial = cable.start("--flows 24 --rate 25pps --count 50").finish().trial();
        let mut queues: Vec<_> = trial["flows"]
            .as_array()
            .unwrap()
            .iter()
            .map(|flow| {
                expect(flow, json!({"receiver.packets": 50, "receiver.queues.0.packets": 50}));
                (number(flow, "receiver.queues.0.queue") as u32, number(flow, "receiver.cpu") as u32)
            })
            .collect();
        queues.sort_unstable();
        queues.dedup();
        assert!(matches!(queues[..], [(0, one), (1, other)] if one != other), "{queues:?}");
    });
}

#[test]
fn igb_and_virtio_loop() {
    for ports @ [out, input] in [IGB, VIRTIO] {
        let host = Host::default();
        let _lent = ports.map(|port| Lent::new(&host, port, 1500));
        let run = |options: &str| host.run(&format!("run --loop {out},{input} {GENTLE} {options}")).flow();
        let (sender, receiver) = if has_zero_copy() { ("zero-copy", "zero-copy") } else { ("copy", "native") };
        assert_clean(&run(""), sender, receiver);
        let polled = run("--busy-poll");
        assert_clean(&polled, sender, receiver);
        // A driver that isn't woken sends only when other traffic does, about once a second.
        assert!(number(&polled, "delay_ns.p50") < 100e6, "{polled}");
        host.sh(&format!("ip link set dev {out} mtu 9000; ip link set dev {input} mtu 9000"));
        expect(
            &run(""),
            json!({"payload_bytes": 8972, "receiver.packets": 300, "sender.mode": jumbo_sender(), "receiver.engine": "xdp"}),
        );
        assert_clean(&run("--engine kernel"), "batched", "batched");
    }
}

#[test]
fn virtio_gives_the_rows_of_the_drivers_table() {
    let (host, scratch) = (Host::default(), Scratch::default());
    let _lent = VIRTIO.map(|port| Lent::new(&host, port, 1500));
    let (ports, file) = (VIRTIO.join(","), scratch.path("card.jsonl"));
    let options = "--verify --sizes 64,512,1472 --repeats 1 --rate 500pps --count 20";
    let document = host.run(&format!("compare --loop {ports} {options} --output {file}")).document(0);
    // The emulated device has no checksum offload, which Linux 6.1 needs for GSO.
    let has_gso = series() != "6.1";
    let unavailable = document["summary"]["unavailable"].to_string();
    assert_eq!(unavailable.contains("refuses GSO"), !has_gso, "{unavailable}");
    let table = host.sh(&format!("\"$WIREPACE\" report {file} --format drivers"));
    let rows: Vec<Vec<_>> = table.lines().skip(2).map(|line| line.split('|').map(str::trim).collect()).collect();
    assert_eq!(rows.len(), 3, "{table}");
    for cells in rows {
        assert_eq!((cells[1], cells[6] != "no"), ("virtio_net", has_zero_copy()), "{table}");
        let has_run: Vec<_> = cells[7..12].iter().map(|cell| cell.ends_with("bit/s")).collect();
        assert_eq!(has_run, [true, true, has_gso, true, true], "{table}");
    }
    assert_kernel_is_unharmed();
}

#[test]
fn igb_and_virtio_vlan() {
    // igb strips the tag before XDP sees the frame, and virtio-net leaves it in.
    for ports in [IGB, VIRTIO] {
        with_cable(ports, 1500, |cable| {
            for (host, port, number) in [(cable.a, ports[0], 1), (cable.b, ports[1], 2)] {
                host.sh(&format!("ip link add link {port} name tagged up type vlan id 100; ip addr add 198.18.1.{number}/24 dev tagged"));
            }
            let server = cable.b.serve("");
            for engines in ["--engine xdp", "--tx-engine xdp --rx-engine kernel", "--tx-engine kernel --rx-engine xdp"]
            {
                let flow = cable.a.run(&format!("run 198.18.1.2 {engines} {GENTLE} --verify")).flow();
                expect(&flow, json!({"receiver.packets": 300, "frame_bytes": 1522, "receiver.interface": "tagged"}));
            }
            drop(server);
            [cable.a, cable.b].iter().for_each(|host| drop(host.sh("ip link del tagged")));
        });
    }
}

#[test]
fn virtio_bond_gets_the_kernel_engine_or_a_remedy() {
    with_cable(VIRTIO, 1500, |cable| {
        cable.b.sh(&format!(
            "ip addr flush dev eth3; ip link set dev eth3 down; ip link add name team type bond mode active-backup
            ip link set dev eth3 master team; ip link set dev team up; ip addr add {B}/24 dev team"
        ));
        let server = cable.b.serve("");
        expect(&cable.run("").flow(), json!({"receiver.packets": 300, "receiver.engine": "kernel"}));
        cable.run("--engine xdp").assert_refused(3, &["is a bond", "--engine kernel"]);
        drop(server);
        cable.b.sh("ip link del team");
    });
}

#[test]
fn netem_delay_and_loss_are_read_back() {
    let (a, middle, b) = <(Host, Host, Host)>::default();
    let _lent = [
        Lent::new(&a, IGB[0], 1500),
        Lent::new(&middle, IGB[1], 1500),
        Lent::new(&middle, VIRTIO[0], 1500),
        Lent::new(&b, VIRTIO[1], 1500),
    ];
    a.sh(&format!("ip addr add {A}/24 dev eth0"));
    b.sh(&format!("ip addr add {B}/24 dev eth3"));
    // Only data packets meet netem, so its drop counter is the flow's loss.
    middle.sh("ip link add name hop up type bridge; ip link set dev eth1 master hop; ip link set dev eth2 master hop
        tc qdisc add dev eth2 root handle 1: prio priomap 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0
        tc qdisc add dev eth2 parent 1:3 netem delay 100ms loss 5%
        tc filter add dev eth2 parent 1: protocol ip u32 match ip protocol 17 0xff match u8 0 0xff at 32 flowid 1:3");
    await_carrier(&a, IGB[0]);
    await_carrier(&middle, IGB[1]);
    let _server = b.serve("");
    let flow = a.run(&format!("run {B} --interface eth0 --rate 500pps --count 600")).flow();
    let qdiscs: Value = serde_json::from_str(&middle.sh("tc -j -s qdisc show dev eth2 parent 1:3")).unwrap();
    assert!(number(&qdiscs, "0.drops") > 0.0);
    expect(&flow, json!({"lost.path": qdiscs[0]["drops"], "lost.total": qdiscs[0]["drops"]}));
    assert!((100e6..130e6).contains(&number(&flow, "delay_ns.min")), "{flow}");
}

#[test]
fn igb_link_flap_mid_run() {
    with_cable(IGB, 1500, |cable| {
        let (_server, scratch) = (cable.serve(), Scratch::default());
        let client =
            cable.start(&format!("--rate 200pps --time 100s --interval 200ms --output {}", scratch.path("run")));
        scratch.await_intervals("run", 2);
        cable.b.sh("ip link set dev eth1 down; sleep 0.3; ip link set dev eth1 up");
        wait_until("packets arrive again", || {
            scratch.records("run", "interval").iter().any(|interval| interval["lost"] != 0)
                || client.printed().contains("error")
        });
        client.signal("INT");
        let trial = &client.finish().document(130)["trials"][0];
        assert!(
            trial["verdict"] == "interrupted" && trial["warnings"].to_string().contains("link of eth1 went down"),
            "{trial}"
        );
    });
}

#[test]
fn igb_clock_is_read_between_two_readings_of_the_hosts() {
    with_cable(IGB, 1500, |cable| {
        let (before, reading) = (clock::monotonic(), NicClock::open(first_nic_clock()).unwrap().read().unwrap());
        // The driver gives wall-clock times, and converting them costs a little precision.
        assert!(
            [before - 100_000, reading.before, reading.after, clock::monotonic() + 100_000].is_sorted(),
            "{reading:?}"
        );
        let _server = cable.serve();
        cable.run("--timestamps hardware").assert_refused(3, &["can't stamp every packet"]);
    });
}

fn first_nic_clock() -> u32 {
    Host::current().sh("ls /sys/class/ptp | head -1").trim().trim_start_matches("ptp").parse().unwrap()
}

#[test]
fn virtio_wall_clock_step_is_reported_and_changes_no_delay() {
    with_cable(VIRTIO, 1500, |cable| {
        let (_server, scratch) = (cable.serve(), Scratch::default());
        let client = cable.start(&format!(
            "--engine kernel --rate 200pps --time 100s --interval 200ms --output {}",
            scratch.path("run")
        ));
        scratch.await_intervals("run", 1);
        cable.b.sh("date -s @$(($(date +%s) + 3600))");
        scratch.await_intervals("run", scratch.busy_intervals("run") + 2);
        client.signal("INT");
        let trial = &client.finish().document(130)["trials"][0];
        assert!(trial["warnings"].to_string().contains("wall clock was stepped"), "{trial}");
        assert!(number(trial, "flows.0.delay_ns.min") > 0.0 && number(trial, "flows.0.delay_ns.max") < 10e9, "{trial}");
    });
}

#[test]
fn igb_inspect_reads_the_real_sysfs() {
    with_cable(IGB, 1500, |cable| {
        let found = cable.a.summary("inspect eth0");
        let address = found["devices"][0]["address"].as_str().unwrap();
        let sysfs = |file: &str| cable.a.sh(&format!("cat /sys/bus/pci/devices/{address}/{file}")).trim().to_owned();
        assert_eq!((sysfs("current_link_speed"), sysfs("current_link_width")), ("2.5 GT/s PCIe".into(), "1".into()));
        expect(
            &found["devices"][0],
            json!({"id": "8086:10c9", "pcie.speed_gts": 2.5, "pcie.width": 1, "pcie.mps": 128, "aer_counts.fatal": 0}),
        );
        expect(
            &found,
            json!({"devices.1.pcie.role": "upper", "ceilings.0.line_bps": 1e9, "interfaces.0.driver": "igb", "interfaces.0.rx_queues": 2}),
        );
        let rings = cable.a.sh("ethtool -g eth0");
        let sizes: Vec<u32> = rings.lines().filter_map(|line| line.strip_prefix("RX:")?.trim().parse().ok()).collect();
        expect(&found, json!({"interfaces.0.rx_ring.max": sizes[0], "interfaces.0.rx_ring.now": sizes[1]}));
        assert!(found["findings"].to_string().contains("ethtool -G eth0 rx 4096"), "{found}");

        let as_nobody =
            cable.a.spawn("exec setpriv --reuid 65534 \"$WIREPACE\" inspect eth0 --json").finish().document(0);
        expect(
            &as_nobody["summary"],
            json!({"devices.0.pcie.speed_gts": 2.5, "devices.0.pcie.mps": null, "ceilings": []}),
        );
        assert!(as_nobody["summary"]["interfaces"][0]["unread"].to_string().contains("sudo"), "{as_nobody}");

        let _server = cable.b.serve("");
        let far = &cable.a.run(&format!("run {B} {GENTLE}")).trial()["hosts"]["far"];
        assert!(number(far, "counters.nic.rx_packets") >= 300.0 && far["counters"]["interrupts"] != json!({}), "{far}");
    });
}

#[test]
fn igb_sigkill() {
    with_cable(IGB, 1500, |cable| {
        let (server, scratch) = (cable.serve(), Scratch::default());
        let client = cable
            .start(&format!("--bidir --rate 200pps --time 100s --interval 200ms --output {}", scratch.path("run")));
        scratch.await_intervals("run", 2);
        assert!(cable.a.has_xdp(IGB[0]) && cable.b.has_xdp(IGB[1]));
        drop((client, server));
        wait_until("the programs have gone", || !cable.a.has_xdp(IGB[0]) && !cable.b.has_xdp(IGB[1]));
        let _server = cable.serve();
        expect(&cable.run("").flow(), json!({"receiver.packets": 300, "receiver.engine": "xdp"}));
    });
}

#[test]
fn veth_lab() {
    let flow = Host::default().run(&format!("run --lab {GENTLE}")).flow();
    assert_clean(&flow, jumbo_sender(), "native");
    expect(&flow, json!({"receiver.capture": if has_multi_buffer() { "full" } else { "head" }}));
    assert_kernel_is_unharmed();
}

#[test]
fn heads_of_jumbo_frames_harm_no_kernel() {
    for mode in ["native", "generic"] {
        let flow =
            Host::default().run(&format!("run --lab {GENTLE} --capture head --xdp-mode {mode} --tx-engine kernel"));
        assert_clean(&flow.flow(), "batched", mode);
        expect(&flow.flow(), json!({"payload_bytes": 8972, "receiver.capture": "head"}));
    }
    for ports in [IGB, VIRTIO] {
        with_cable(ports, 9000, |cable| {
            let _server = cable.serve();
            let flow = cable.run("--capture head").flow();
            expect(&flow, json!({"receiver.packets": 300, "receiver.engine": "xdp", "receiver.capture": "head"}));
        });
    }
}

#[test]
fn igb_spread_flow() {
    with_cable(IGB, 1500, |cable| {
        cable.b.sh("ethtool -N eth1 rx-flow-hash udp4 sdfn");
        let _server = cable.serve();
        let flow = cable.run("--spread 30 --verify").flow();
        expect(&flow, json!({"receiver.packets": 300, "corrupt": 0, "reordered": 0, "subflows.29.received": 10}));
        expect(&flow, json!({"sender.cpus": [0, 1], "receiver.cpus": [0, 1], "receiver.queues.1.queue": 1}));
    });
}

#[test]
fn cards_igb_with_8_queues_and_4096_descriptors() {
    with_cable(IGB, 1500, |cable| {
        cable.b.sh("ethtool -L eth1 combined 8; ethtool -G eth1 rx 4096; ethtool -N eth1 rx-flow-hash udp4 sdfn");
        await_carrier(cable.b, IGB[1]);
        let settings = || cable.b.sh("ethtool -k eth1; ethtool -g eth1; ethtool -l eth1");
        let (before, mut server) = (settings(), cable.serve());
        let plans = cable.b.summary("inspect eth1")["plans"].take();
        let flows = [cable.run("--verify").flow(), cable.run("--verify").flow()];
        let status = cable.b.sh(&format!("cat /proc/{}/status", server.id()));
        assert!(server.is_running());
        drop(server);
        wait_until("the program has gone", || !cable.b.has_xdp(IGB[1]));
        let after = settings();
        cable.b.sh("ethtool -L eth1 combined 2; ethtool -G eth1 rx 256");

        let (sender, receiver) = if has_zero_copy() { ("zero-copy", "zero-copy") } else { ("copy", "native") };
        flows.iter().for_each(|flow| assert_clean(flow, sender, receiver));
        expect(&plans[0], json!({"sender.mode": sender, "receiver.mode": receiver, "receiver.link_may_drop": true}));
        expect(&plans[1], json!({"receiver.mode": "batched", "receiver.link_may_drop": false}));
        assert!(number(&flows[0], "receiver.buffer_packets") > 4096.0, "{}", flows[0]);
        let resident = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next());
        assert!(resident.unwrap().parse::<u32>().unwrap() < 256 << 10, "{status}");
        assert_eq!(after, before);
    });
}

#[test]
fn cards_a_frozen_receiver_is_neither_the_nics_loss_nor_the_paths() {
    for ports in [IGB, LARGE_VIRTIO] {
        with_cable(ports, 1500, |cable| {
            let (server, scratch) =
                (cable.b.serve(&format!("--interface {} --ring 512", ports[1])), Scratch::default());
            let options = format!("--rate 1000pps --count 3000 --interval 200ms --output {}", scratch.path("run"));
            let client = cable.start(&options);
            scratch.await_intervals("run", 1);
            server.signal("STOP");
            cable.b.sh("sleep 1.8");
            server.signal("CONT");
            let flow = client.finish().flow();
            let mode = if has_zero_copy() && ports == IGB { "zero-copy" } else { "native" };
            expect(&flow, json!({"receiver.mode": mode, "lost.nic": 0, "lost.path": 0}));
            // In zero-copy mode, QEMU may hold the packets until there are buffers again.
            assert!(number(&flow, "lost.total") > 0.0 || number(&flow, "delay_ns.max") > 0.5e9, "{flow}");
        });
    }
}

#[test]
fn cards_virtio_with_many_queues() {
    with_cable(LARGE_VIRTIO, 1500, |cable| {
        cable.a.sh("ethtool -L eth4 combined 12");
        cable.b.sh("ethtool -L eth5 combined 12");
        let _server = cable.serve();
        let flow = cable.run("--spread 10 --verify").flow();
        assert_clean(&flow, "copy", "native");
        if has_zero_copy() {
            cable.run("--xdp-mode zero-copy").assert_refused(3, &["can crash the host"]);
        }
        // The host's tap device can move a sub-flow to another queue, where only its heads are read.
        assert!(flow["corrupt"] == 0 || flow["corrupt"].is_null() && flow["received_in_doubt"].is_u64(), "{flow}");
        assert!(flow["receiver"]["queues"].as_array().unwrap().len() > 2, "{flow}");
    });
}

#[test]
fn cards_generic_mode_leaves_hardware_gro_as_it_was() {
    with_cable(LARGE_VIRTIO, 1500, |cable| {
        let features = || cable.b.sh("ethtool -k eth5");
        let before = features();
        assert!(before.contains("rx-gro-hw: on"), "{before}");
        let unnamed = cable.b.serve("");
        cable.run("--xdp-mode generic").assert_refused(3, &["rx-gro-hw", "--interface eth5"]);
        assert_eq!(features(), before);
        drop(unnamed);

        let named = cable.serve();
        assert_clean(&cable.run("--xdp-mode generic").flow(), "copy", "generic");
        assert!(features().contains("rx-gro-hw: off"));
        named.signal("TERM");
        named.finish();
        assert_eq!(features(), before);

        let killed = cable.serve();
        assert_clean(&cable.run("--xdp-mode generic").flow(), "copy", "generic");
        assert!(features().contains("rx-gro-hw: off"));
        killed.signal("KILL");
        wait_until("hardware GRO is on again", || features() == before);
    });
}
