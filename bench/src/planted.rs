//! How often `diagnose` names the fault that was planted in the lab's path.

use anyhow::{Result, ensure};
use fastrand::Rng;
use serde_json::Value;
use wirepace_tests::Host;

use crate::figures::print_table;

const MOST_MBPS: f64 = 100.0;
const FRAME_BITS: f64 = 9038.0 * 8.0;

/// The lab's options, and the first cause that they must give.
fn draw(rng: &mut Rng, number: usize) -> (String, Option<&'static str>) {
    let mut between = |low: f64, high: f64| low * (high / low).powf(rng.f64());
    let (any_ms, long_ms, mbps) = (between(1.0, 200.0), between(30.0, 200.0), between(10.0, 50.0));
    // The loss at which Mathis's formula gives this rate over the long path.
    let loss_for = |mbps: f64| (1.22 * FRAME_BITS / (long_ms * 1e3 * mbps)).powi(2).clamp(0.005, 0.05) * 100.0;
    match number % 4 {
        0 => (format!("--lab-delay {any_ms:.1}ms"), None),
        1 => (format!("--lab-delay {any_ms:.1}ms --lab-rate {mbps:.1}M"), Some("link-full")),
        2 => (format!("--lab-delay {long_ms:.1}ms --lab-loss {:.2}%", loss_for(mbps / 2.0)), Some("random-loss")),
        _ => (
            format!("--lab-delay {long_ms:.1}ms --lab-loss {:.2}% --lab-rate 60M", loss_for(10.0)),
            Some("random-loss"),
        ),
    }
}

pub fn run(paths: usize, seed: u64) -> Result<()> {
    let (mut rng, mut rows, mut right, mut invented) = (Rng::with_seed(seed), Vec::new(), 0, 0);
    for number in 0..paths {
        let (options, planted) = draw(&mut rng, number);
        let command = format!("diagnose --lab {options} --rate {MOST_MBPS}M --congestion cubic");
        let mut process = Host::current().start(&command);
        while process.is_running() {
            std::thread::sleep(std::time::Duration::from_millis(200));
        }
        let document: Value = serde_json::from_str(&process.finish().out)?;
        ensure!(document["error"].is_null(), "{command}: {}", document["error"]["message"]);
        let first = document["summary"]["causes"][0]["code"].as_str();
        right += usize::from(first == planted);
        invented += usize::from(planted.is_none() && first.is_some());
        rows.push(vec![options, planted.unwrap_or("none").into(), first.unwrap_or("none").into()]);
    }
    print_table(&format!("Planted faults, with seed {seed}"), &["The lab's path", "Planted", "First cause"], rows);
    println!("{right} of {paths} are right.");
    ensure!(100 * right >= 95 * paths && invented == 0, "too few are right, or a clean path was given a cause");
    Ok(())
}
