//! The loops' instructions for each packet, by callgrind. Unlike times, these repeat, so CI can hold them.

use std::env;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use wirepace_tests::Scratch;

use crate::figures::print_table;
use crate::rings::COUNTED_PACKETS;

/// On x86-64 with Rust 1.95. Lower them when the loops get shorter.
const KNOWN: [(&str, &str, f64); 3] =
    [("send", "plain", 73.7), ("receive", "plain", 148.3), ("receive", "imix", 177.6)];
const ALLOWED_GROWTH: f64 = 1.1;

fn per_packet(name: &str, traffic: &str) -> Result<f64> {
    let scratch = Scratch::default();
    let file = scratch.path("callgrind.out");
    let output = Command::new("valgrind")
        .args([
            "--tool=callgrind",
            &format!("--toggle-collect=*counted_{name}*"),
            &format!("--callgrind-out-file={file}"),
        ])
        .arg(env::current_exe()?)
        .args(["--counted", name, "--counted-traffic", traffic])
        .output()
        .context("cannot run valgrind")?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let total = std::fs::read_to_string(file)?
        .lines()
        .find_map(|line| line.strip_prefix("totals: ")?.trim().parse::<f64>().ok());
    Ok(total.filter(|total| *total > 0.0).context("callgrind counted nothing")? / COUNTED_PACKETS as f64)
}

pub fn count() -> Result<()> {
    let counts = KNOWN.iter().map(|(name, traffic, _)| per_packet(name, traffic)).collect::<Result<Vec<_>>>()?;
    let rows = KNOWN.iter().zip(&counts).map(|((name, traffic, known), count)| {
        vec![name.to_string(), traffic.to_string(), format!("{count:.1}"), known.to_string()]
    });
    print_table("Instructions for each packet", &["Loop", "Traffic", "Now", "Known"], rows);
    if !cfg!(target_arch = "x86_64") {
        eprintln!("WARNING: the known counts are for x86-64, so these were NOT checked");
        return Ok(());
    }
    for ((name, traffic, known), count) in KNOWN.into_iter().zip(counts) {
        ensure!(
            count <= known * ALLOWED_GROWTH,
            "the {name} loop for {traffic} traffic has grown by more than a tenth"
        );
    }
    Ok(())
}
