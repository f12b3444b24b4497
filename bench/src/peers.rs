//! Other programs, each with the options that suit it best here.

use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use wirepace_tests::{A, B, Finished, Process, Scratch, wait_until};

use crate::bare::PORT;
use crate::link::{Cores, Link};

/// iperf 2's own header needs this much.
const LEAST_IPERF2_PAYLOAD: u32 = 64;

const FIRST_IPERF_PORT: u16 = 5201;

fn serve(link: &Link, cpu: usize, command: &str, port: u16) -> Process {
    let mut server = link.receiver.spawn_on(&[cpu], command);
    let is_listening = || link.receiver.host.sh("ss -Hlntu").contains(&format!(":{port} "));
    wait_until(command, || !server.is_running() || is_listening());
    server
}

/// The number that comes just before `words`.
fn number_before(text: &str, words: &str) -> Result<f64> {
    let before = text.rsplit_once(words).and_then(|(before, _)| before.split_whitespace().last());
    before.and_then(|number| number.parse().ok()).with_context(|| format!("no '{words}' in: {text}"))
}

/// Runs a server and a client for each core, all at once, since iperf3 has one thread. Each command is given its port.
fn run_pairs(
    link: &Link,
    cores: Cores,
    server: impl Fn(u16) -> String,
    client: impl Fn(u16) -> String,
) -> Vec<(Process, Finished)> {
    let ports = || FIRST_IPERF_PORT..;
    let start_server = |(cpu, port): (&usize, u16)| serve(link, *cpu, &server(port), port);
    let start_client = |(cpu, port): (&usize, u16)| link.sender.spawn_on(&[*cpu], &client(port));
    let servers: Vec<_> = link.receiver.cpus(cores).iter().zip(ports()).map(start_server).collect();
    let clients: Vec<_> = link.sender.cpus(cores).iter().zip(ports()).map(start_client).collect();
    servers.into_iter().zip(clients.into_iter().map(Process::finish)).collect()
}

/// Packets received a second.
pub fn iperf3(link: &Link, cores: Cores, payload_bytes: u32, seconds: u64) -> Result<f64> {
    let server = |port| format!("iperf3 -s -1 -B {B} -p {port}");
    let client =
        |port| format!("iperf3 -c {B} -p {port} -u -b 0 -l {payload_bytes} -t {seconds} {} -J", buffer_option());
    let rate = |(_, client): (Process, Finished)| {
        let report: Value = serde_json::from_str(&client.out).with_context(|| client.err.clone())?;
        let (received, error) = (&report["end"]["sum_received"], &report["error"]);
        let (bytes, seconds) =
            received["bytes"].as_f64().zip(received["seconds"].as_f64()).with_context(|| error.to_string())?;
        Ok(bytes / f64::from(payload_bytes) / seconds)
    };
    run_pairs(link, cores, server, client).into_iter().map(rate).sum()
}

/// As much as this host allows, up to 4 MiB. iperf3 fails if it gets less than it asked for.
fn buffer_option() -> String {
    let limit = |name| std::fs::read_to_string(format!("/proc/sys/net/core/{name}")).ok()?.trim().parse::<u64>().ok();
    limit("rmem_max").min(limit("wmem_max")).map(|bytes| format!("-w {}", bytes.min(4 << 20))).unwrap_or_default()
}

/// Packets received a second.
pub fn iperf2(link: &Link, cores: Cores, payload_bytes: u32, seconds: u64) -> Result<f64> {
    let options = format!("-u -e -l {} {}", payload_bytes.max(LEAST_IPERF2_PAYLOAD), buffer_option());
    let server = |port| format!("iperf -s -B {B} -p {port} {options}");
    let client = |port| format!("iperf -c {B} -p {port} -b 1000G -t {seconds} {options}");
    let rate = |(server, _): (Process, Finished)| {
        server.signal("INT");
        number_before(&server.finish().out, " pps")
    };
    run_pairs(link, cores, server, client).into_iter().map(rate).sum()
}

/// Sends to the bare receiver.
pub fn iperf2_paced(link: &Link, payload_bytes: u32, gap_ns: i64, seconds: u64) -> Result<()> {
    let options = format!("-p {PORT} -u -b {}pps -l {payload_bytes} -t {seconds} --no-udp-fin", 1_000_000_000 / gap_ns);
    let client = link.sender.spawn(&format!("iperf -c {B} {options}")).finish();
    ensure!(client.status == Some(0), "{}", client.err);
    Ok(())
}

/// Sends flat out to the bare receiver.
pub fn testpmd(link: &Link, cores: Cores, frame_bytes: u32, seconds: u64) -> Result<()> {
    let (end, scratch) = (&link.sender, Scratch::default());
    let mac = link.receiver.interface()?.mac.unwrap_or_default().map(|byte| format!("{byte:02x}")).join(":");
    // Its main thread only waits, so it shares the receiver's CPU.
    let threads = link.receiver.cpus(Cores::One).iter().chain(end.cpus(cores));
    let lcores: Vec<_> = threads.enumerate().map(|(lcore, cpu)| format!("{lcore}@{cpu}")).collect();
    let queues = end.cpus(cores).len();
    // Its driver counts only combined channels, of which veth has none, so each queue is a port of its own.
    let port = |queue| format!("--vdev net_af_xdp{queue},iface={},busy_budget=0,start_queue={queue}", end.port);
    let ports: Vec<_> = (0..queues).map(port).collect();
    let peers: Vec<_> = (0..queues).map(|port| format!("--eth-peer {port},{mac}")).collect();
    let mut testpmd = end.host.spawn(&format!(
        "RUNTIME_DIRECTORY={} exec dpdk-testpmd --lcores {} --no-huge -m 512 --no-pci --no-shconf --no-telemetry \
         {} -- --forward-mode txonly --txpkts {} --tx-ip {A},{B} --tx-udp {PORT},{PORT} {} \
         --total-num-mbufs 32768 --stats-period 60 --nb-cores {queues}",
        scratch.path(""),
        lcores.join(","),
        ports.join(" "),
        frame_bytes - 4,
        peers.join(" "),
    ));
    wait_until("testpmd sends", || !testpmd.is_running() || testpmd.printed().contains("txonly packet forwarding"));
    ensure!(testpmd.is_running(), "{}", testpmd.printed());
    link.await_carrier();
    thread::sleep(Duration::from_secs(seconds));
    testpmd.signal("INT");
    testpmd.finish();
    // It leaves its program attached if it is stopped at the wrong moment.
    end.host.spawn(&format!("ip link set dev {} xdp off", end.port)).finish();
    Ok(())
}

/// The median round trip in ns, with both ends spinning.
pub fn sockperf(link: &Link, payload_bytes: u32, seconds: u64) -> Result<f64> {
    let _server =
        serve(link, link.receiver.cpus(Cores::One)[0], &format!("sockperf server -i {B} --nonblocked"), 11_111);
    let client = link
        .sender
        .spawn(&format!("sockperf ping-pong -i {B} -m {payload_bytes} -t {seconds} --full-rtt --nonblocked"))
        .finish();
    let median =
        client.out.lines().find_map(|line| line.split_once("percentile 50.000 =")?.1.trim().parse::<f64>().ok());
    median.map(|us| us * 1e3).with_context(|| client.out + &client.err)
}
