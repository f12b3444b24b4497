//! Circuit files, and `accept` run on them.

use serde_json::{Value, json};

use crate::process::{Finished, Scratch};
use crate::rig::{B, Rig};

pub const TOP: &str = "circuit = 'LAB-1'\nstep_time = '400ms'\nhold_time = '600ms'\nsteps = 1\n";
pub const VOICE: &str = "[[service]]\nname = 'voice'\ndscp = 'EF'\nframe_size = 512\ncir = '1M'\n";
pub const DATA_SERVICE: &str = "[[service]]\nname = 'data'\ncir = '4M'\n";

pub fn run(rig: &Rig, text: &str, options: &str) -> Finished {
    let scratch = Scratch::default();
    std::fs::write(scratch.path("circuit.toml"), text).unwrap();
    rig.a.run(&format!("accept {B} --circuit {} --wait 200ms {options}", scratch.path("circuit.toml")))
}

/// The summary. A machine that pauses three times in one step leaves it inconclusive, so a certain outcome gets three tries.
#[track_caller]
pub fn accept(rig: &Rig, rest: &str, options: &str, outcome: &str) -> Value {
    let mut summaries = Vec::new();
    for _ in 0..3 {
        let finished = run(rig, &format!("{TOP}{rest}"), options);
        let summary = finished.document(finished.status.unwrap())["summary"].take();
        if summary["outcome"] == outcome {
            assert_eq!(finished.status, Some((outcome != "pass").into()));
            return summary;
        }
        assert_eq!(summary["outcome"], "inconclusive", "{}", finished.out);
        summaries.push(summary);
    }
    panic!("none is a {outcome}: {}", json!(summaries));
}

/// The subject and the figure of each limit that was not met.
pub fn unmet(summary: &Value) -> Value {
    let failed = summary["checks"].as_array().unwrap().iter().filter(|check| check["outcome"] == "fail");
    failed
        .map(|check| format!("{}: {}", check["subject"].as_str().unwrap(), check["figure"].as_str().unwrap()))
        .collect()
}
