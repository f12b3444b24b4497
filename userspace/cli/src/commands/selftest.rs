//! `wirepace selftest`: whether Wirepace works on two cards, in each of their modes.

use std::path::PathBuf;

use clap::Args;
use serde_json::json;
use wirepace_core::Result;
use wirepace_engine::coordinator::SelfTest;
use wirepace_report::views::Summary;

use crate::console::Console;
use crate::options::parse_ports;

/// What any card and any core keeps up with, so that a loss is a fault.
const GAP_NS: f64 = 2e6;

/// Does Wirepace work on these cards, in each of their modes?
///
/// It sends 500 packets a second, and resets both links several times. The report has no addresses or names in it.
#[derive(Args)]
#[command(after_help = "Both ports must be up, with no addresses. Set their MTU to 9000 to try jumbo frames too.
  sudo wirepace selftest --loop eth2,eth3")]
pub struct Arguments {
    /// Two ports of this host, joined by a cable
    #[arg(long = "loop", value_name = "OUT,IN", value_parser = parse_ports)]
    ports: (String, String),
    /// Packets for each mode and size
    #[arg(long, value_name = "N", default_value_t = 500, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    count: u32,
    /// Where to write the report
    #[arg(long, value_name = "FILE", default_value = "wirepace-selftest.json")]
    output: PathBuf,
    /// Overwrite the file if it exists
    #[arg(long)]
    force: bool,
    /// Print one JSON document, whatever happens
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: &Arguments, console: &mut Console) -> Result<()> {
    let mut test = SelfTest::new(arguments.ports.clone().into(), arguments.count.into(), GAP_NS)?;
    let file = console.reserve(Some(&arguments.output), arguments.force)?;
    let outcome = test.run(console);
    let report = test.report;
    let Some(file) = file.filter(|_| !report.cases.is_empty()) else { return outcome };

    let text = format!("{:#}\n", json!(report));
    console.assessment = report.is_complete.then(|| report.assessment());
    console.summary = Some(Summary::SelfTest(report.into()));
    file.fill(text.as_bytes())?;
    console.print(&[format!("The report is in {}.", arguments.output.display())]);
    outcome
}
