//! How often the demo carries whole jumbo frames at 10 Gbit/s, and in how much memory.

use std::fs;

use anyhow::Result;
use serde_json::Value;
use wirepace_tests::{Host, wait_until};

use crate::figures::{Rounds, print_table};
use crate::ours::figure;

const RUNS: usize = 10;
const LEAST_BPS: f64 = 9.95e9;

fn peak_resident_kib(process: u32) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse().ok())
}

pub fn run() -> Result<()> {
    let [mut rates, mut subflows, mut memory] = <[Rounds; 3]>::default();
    let mut good_runs = 0;
    for _ in 0..RUNS {
        let mut process = Host::current().start("run --lab --engine xdp --time 5s");
        let mut peak_kib = 0.0;
        wait_until("the demo ends", || {
            peak_kib = peak_resident_kib(process.id()).unwrap_or(peak_kib);
            !process.is_running()
        });
        let document: Value = serde_json::from_str(&process.finish().out)?;
        let (trial, flow) = (&document["trials"][0], &document["trials"][0]["flows"][0]);
        let bps = figure(flow, "/receiver/wire_bps")?;
        let is_whole = flow["receiver"]["capture"] == "full" && flow["lost"]["total"] == 0;
        good_runs += usize::from(is_whole && trial["verdict"] == "valid" && bps >= LEAST_BPS);
        rates.add(bps);
        subflows.add(flow["subflows"].as_array().map_or(1, Vec::len) as f64);
        memory.add(peak_kib);
    }
    print_table(
        "The demo: whole 9018-byte frames at 10 Gbit/s, for 5 s",
        &["Valid, lossless and at least 9.95 Gbit/s", "Gbit/s", "Sub-flows", "Peak MiB, both ends together"],
        [vec![
            format!("{good_runs} of {RUNS}"),
            rates.spread(1e-9, 3),
            subflows.spread(1.0, 0),
            memory.spread(1.0 / 1024.0, 0),
        ]],
    );
    Ok(())
}
