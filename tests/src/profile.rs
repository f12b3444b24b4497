//! `profile`, with one end starved of CPU time.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use serde_json::Value;

use crate::process::{Process, Scratch, wait_until};
use crate::rig::{B, Rig};

/// The summary after the first `trials`, with `starved` stopped for 60 ms in every 100.
pub fn profile(
    rig: &Rig,
    options: &str,
    trials: usize,
    starved: for<'a> fn(&'a Process, &'a Process) -> Option<&'a Process>,
) -> Value {
    let (scratch, done) = (Scratch::default(), AtomicBool::new(false));
    let client = rig.a.start(&format!("profile {B} {options} --wait 300ms --output {}", scratch.path("run")));
    thread::scope(|scope| {
        scope.spawn(|| {
            while let Some(process) = starved(&client, rig.server()).filter(|_| !done.load(Ordering::Relaxed)) {
                for (signal, ms) in [("STOP", 60), ("CONT", 40)] {
                    process.signal(signal);
                    thread::sleep(Duration::from_millis(ms));
                }
            }
        });
        wait_until("the trials have run", || {
            scratch.records("run", "result").len() >= trials || client.printed().contains("error")
        });
        done.store(true, Ordering::Relaxed);
    });
    client.signal("INT");
    client.finish().document(130)["summary"].take()
}
