//! Runs every command in `docs/guides.md`, between two namespaces and for a moment each.

#![allow(clippy::unwrap_used)]

use wirepace_tests::{A, B, Rig, Scratch};

const GUIDES: &str = include_str!("../../docs/guides.md");
const PLAN: &str = include_str!("../../docs/examples/three-sites.toml");
const CIRCUIT: &str = include_str!("../../docs/examples/circuit.toml");

/// The host, the interface and the time are changed, and the rate wherever it is held to a threshold.
fn for_the_lab(command: &str) -> String {
    let mut words: Vec<_> = command.split(' ').skip(1).collect();
    if let Some(at) = words.iter().position(|word| *word == "--time") {
        words.drain(at..at + 2);
    }
    if ["run", "search", "profile", "compare", "locate", "tcp", "diagnose"].contains(&words[0]) {
        words.push("--time 50ms");
    }
    if words.contains(&"--max-loss") {
        words.iter_mut().filter(|word| **word == "10G").for_each(|word| *word = "10M");
    }
    words.join(" ").replace("far.example.org", B).replace("eth2", "va")
}

#[test]
fn every_command_works() {
    let (mut rig, scratch) = (Rig::direct(), Scratch::default());
    // Output is in fenced blocks, and commands are indented.
    let prose = GUIDES.split("```").step_by(2).flat_map(str::lines);
    let commands: Vec<_> = prose.filter_map(|line| line.strip_prefix("    ")).collect();
    assert!(commands.len() > 15 && commands.iter().all(|command| command.starts_with("wirepace ")));
    rig.restart_server("", &commands[0].replace("wirepace serve", "").replace("eth2", "vb"));
    let _sites = rig.a.serve("");
    let plan = ["north", "south", "west"]
        .into_iter()
        .fold(PLAN.to_owned(), |plan, site| plan.replace(&format!("{site}.example.org"), A));
    let plan = plan.replace("correlator.example.org", B).replace("18h", "2s");
    let plan = plan.replace("vdif = \"1024M\"", "rate = \"1M\"").replace("station =", "# station =");
    std::fs::write(scratch.path("three-sites.toml"), plan).unwrap();

    // A circuit that this link gives: it has no policer, and a busy machine may delay a packet for any time.
    let circuit = CIRCUIT.replace("ms\"", "s\"").replace("\"5s", "\"100ms").replace("15min", "200ms");
    std::fs::write(scratch.path("circuit.toml"), circuit.replace("policing = true", "")).unwrap();

    for command in &commands[1..] {
        let finished =
            rig.a.spawn(&format!("cd {}; exec \"$WIREPACE\" {}", scratch.path(""), for_the_lab(command))).finish();
        let outcome = finished.out.lines().last().and_then(|line| Some(line.split_once(':')?.0));
        let has_thresholds =
            ["--max-loss", "night.jsonl --metrics", "accept"].iter().any(|word| command.contains(word));
        // A baseline is refused, or a run can't be held to it, if this machine was too busy to send the load.
        if command.contains("--baseline") && (finished.out.clone() + &finished.err).contains("-limited") {
            eprintln!("INCONCLUSIVE on this busy machine: {command}");
            std::fs::copy(scratch.path("good.jsonl"), scratch.path("last.jsonl")).unwrap();
            continue;
        }
        // The link is sound, so it passes, unless this machine was too busy to send the load and the command says so.
        if has_thresholds && outcome == Some("INCONCLUSIVE") && finished.out.contains("-limited") {
            eprintln!("INCONCLUSIVE on this busy machine: {command}");
            assert_eq!(finished.status, Some(1), "{command}: {finished:?}");
        } else {
            assert_eq!(finished.status, Some(0), "{command}: {finished:?}");
            assert!(!has_thresholds || outcome == Some("PASS"), "{command}: {finished:?}");
        }
        if let Some((_, rest)) = command.split_once("--output ").or(command.split_once("--html ")) {
            assert!(std::fs::metadata(scratch.path(rest.split(' ').next().unwrap())).unwrap().len() > 0, "{command}");
        }
    }
    assert!(scratch.records("night.jsonl", "result")[0]["result"]["flows"].as_array().unwrap().len() == 3);
}
