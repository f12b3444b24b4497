//! A pScheduler tool for perfSONAR's `throughput` and `latency` tests. Each public function is one of its steps.

pub mod result;
mod run;
pub mod spec;

use serde_json::{Value, json};
use wirepace_core::{Failure, Result};
use wirepace_engine::control::key::Key;

pub use run::{Site, run};
use spec::Task;

/// For the server that a throughput test starts. perfSONAR's firewall opens it to TCP and UDP for iperf3, and
/// pScheduler runs one throughput test at a time.
const TEST_SERVER_PORT: u16 = 5201;

pub fn enumerate() -> Value {
    json!({
        "schema": 1,
        "name": "wirepace",
        "description": "Measure throughput, loss and one-way delay with Wirepace",
        "version": env!("CARGO_PKG_VERSION"),
        "tests": ["throughput", "latency"],
        // Below perfSONAR's own tools, so that installing this one changes no existing task.
        "preference": -100,
        "maintainer": {"name": "The Wirepace project"},
    })
}

pub fn can_run(test: &Value) -> Value {
    match Task::parse(test) {
        Ok(_) => json!({"can-run": true}),
        Err(reasons) => json!({"can-run": false, "reasons": reasons}),
    }
}

pub fn duration(test: &Value) -> Result<Value> {
    Ok(json!({"duration": format!("PT{}S", Task::of_test(test)?.whole_seconds())}))
}

/// The second participant makes a key for this run alone. pScheduler hides names that begin with `_` from the public.
pub fn participant_data(input: &Value) -> Result<Value> {
    match input["participant"].as_u64() {
        Some(0) => Ok(json!({})),
        Some(1) => Ok(json!({"server_port": TEST_SERVER_PORT, "_key": Key::generate()?})),
        _ => Err(Failure::input("the participant must be 0 or 1")),
    }
}

/// The first participant has all the figures.
pub fn merged_results(input: &Value) -> Value {
    let mut merged = match &input["results"][0] {
        lead @ Value::Object(_) => lead.clone(),
        _ => result::failure(&input["test"], "the first participant gave no result", ""),
    };
    let server_error = input["results"][1]["error"].as_str().filter(|_| merged["succeeded"] != true);
    if let Some(error) = server_error {
        merged["error"] = format!("{}; at the far end: {error}", merged["error"].as_str().unwrap_or("failed")).into();
    }
    merged
}
