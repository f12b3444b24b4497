//! How often the demo carries whole jumbo frames at 10 Gbit/s and near this machine's limit, and in how much memory.

use std::fs;

use anyhow::{Context, Result};
use serde_json::Value;
use wirepace_tests::{Host, wait_until};

use crate::figures::{Rounds, print_table};
use crate::ours::figure;

const RUNS: usize = 10;
const FLAT_OUT_RUNS: usize = 3;
/// Of what this machine does flat out. It is about where 10 Gbit/s lies on a slow one.
const NEAR_LIMIT: f64 = 0.8;

fn peak_resident_kib(process: u32) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse().ok())
}

fn flat_out_bps() -> Result<f64> {
    let mut rates = Rounds::default();
    for _ in 0..FLAT_OUT_RUNS {
        let run = Host::current().run("run --lab --engine xdp --time 2s --rate max --capture full --spread 2");
        let document: Value = serde_json::from_str(&run.out)?;
        rates.add(figure(&document["trials"][0]["flows"][0], "/receiver/wire_bps")?);
    }
    rates.middle().context("no flat-out rate was measured")
}

/// A good run is valid and lossless, in whole frames, and has `least_share` of the rate.
fn row(asked_bps: f64, least_share: f64) -> Result<Vec<String>> {
    let [mut rates, mut subflows, mut memory] = <[Rounds; 3]>::default();
    let mut good_runs = 0;
    for _ in 0..RUNS {
        let mut process = Host::current().start(&format!("run --lab --engine xdp --time 5s --rate {asked_bps:.0}"));
        let mut peak_kib = 0.0;
        wait_until("the demo ends", || {
            peak_kib = peak_resident_kib(process.id()).unwrap_or(peak_kib);
            !process.is_running()
        });
        let document: Value = serde_json::from_str(&process.finish().out)?;
        let (trial, flow) = (&document["trials"][0], &document["trials"][0]["flows"][0]);
        let bps = figure(flow, "/receiver/wire_bps")?;
        let is_whole = flow["receiver"]["capture"] == "full" && flow["lost"]["total"] == 0;
        good_runs += usize::from(is_whole && trial["verdict"] == "valid" && bps >= least_share * asked_bps);
        rates.add(bps);
        subflows.add(flow["subflows"].as_array().map_or(1, Vec::len) as f64);
        memory.add(peak_kib);
    }
    Ok(vec![
        format!("{:.1}", asked_bps * 1e-9),
        format!("{:.1}%", least_share * 100.0),
        format!("{good_runs} of {RUNS}"),
        rates.spread(1e-9, 3),
        subflows.spread(1.0, 0),
        memory.spread(1.0 / 1024.0, 0),
    ])
}

pub fn run() -> Result<()> {
    let at_10g = row(1e10, 0.995)?;
    let before_bps = flat_out_bps()?;
    let rows = [at_10g, row(NEAR_LIMIT * before_bps, 0.99)?];
    let after_bps = flat_out_bps()?;
    print_table(
        "The demo: 9018-byte frames for 5 s, at 10 Gbit/s and at 80% of the flat-out rate",
        &["Gbit/s asked", "Least share", "Valid, lossless and whole", "Gbit/s", "Sub-flows", "Peak MiB, both ends"],
        rows,
    );
    println!(
        "\nFlat out: {:.1} Gbit/s before the second row, and {:.1} after it.",
        before_bps * 1e-9,
        after_bps * 1e-9
    );
    Ok(())
}
