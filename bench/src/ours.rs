//! The `wirepace` binary, with its defaults and all measurement on.

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use wirepace_tests::{A, B};

use crate::link::{Cores, End, Link};

/// As the shell finds the build under test.
pub const BINARY: &str = "$WIREPACE";

/// The first flow of `wirepace COMMAND`, from the link's sender to its receiver.
pub fn flow(link: &Link, command: &str) -> Result<Value> {
    flow_of(BINARY, link, Cores::One, command)
}

pub fn flow_of(binary: &str, link: &Link, cores: Cores, command: &str) -> Result<Value> {
    let run = |end: &End, words: &str| {
        end.spawn_on(end.cpus(cores), &format!("\"{binary}\" {words} --interface {}", end.port))
    };
    let (client, server, address) = if command.contains("--reverse") {
        (&link.receiver, &link.sender, A)
    } else {
        (&link.sender, &link.receiver, B)
    };
    let mut server = run(server, "serve");
    server.await_text("Listening");
    let mut document: Value = serde_json::from_str(&run(client, &format!("{command} {address} --json")).finish().out)?;
    ensure!(document["error"].is_null(), "{}", document["error"]["message"].as_str().unwrap_or_default());
    Ok(document["trials"][0]["flows"][0].take())
}

pub fn figure(flow: &Value, pointer: &str) -> Result<f64> {
    flow.pointer(pointer).and_then(Value::as_f64).with_context(|| format!("{pointer} was not measured"))
}
