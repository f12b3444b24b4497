//! What each command's help shows, and which options it takes.

#![allow(clippy::unwrap_used)]

use std::process::Command;

fn help(arguments: &[&str]) -> String {
    let output = Command::new(env!("CARGO_BIN_EXE_wirepace")).args(arguments).env("COLUMNS", "100").output().unwrap();
    assert!(output.status.success(), "{arguments:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn each_commands_short_help_fits_a_screen() {
    let overview = help(&["--help"]);
    let rows = overview.lines().filter_map(|line| line.strip_prefix("  ")?.split_once("  "));
    let commands: Vec<_> =
        rows.map(|(name, _)| name).filter(|name| !name.starts_with('-') && *name != "help").collect();
    assert!(commands.len() >= 17, "{overview}");
    for command in commands {
        let text = help(&[command, "-h"]);
        assert!(text.lines().count() <= 24 && text.lines().all(|line| line.chars().count() <= 100), "{text}");
    }
}

#[test]
fn a_command_lacks_the_options_that_it_has_no_use_for() {
    for (command, options) in [
        ("latency", &["--catch-up", "--spread"][..]),
        ("tcp", &["--busy-poll", "--ring", "--engine"]),
        ("compare", &["--tx-engine", "--rx-engine"]),
        ("accept", &["--dscp"]),
        ("analyze", &["--live"]),
    ] {
        for option in options {
            let output = Command::new(env!("CARGO_BIN_EXE_wirepace")).args([command, option]).output().unwrap();
            let said = String::from_utf8(output.stderr).unwrap();
            assert!(said.contains(&format!("unexpected argument '{option}'")), "{command}: {said}");
        }
    }
}
