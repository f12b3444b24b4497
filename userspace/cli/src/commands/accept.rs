//! `wirepace accept`: whether a circuit gives what was ordered.

use std::path::PathBuf;

use clap::Args;
use wirepace_core::Result;
use wirepace_core::experiment::accept::{Accept, Way};
use wirepace_core::plan::circuit::{Circuit, LARGEST_CIRCUIT_BYTES};

use crate::client::{ClientOptions, conduct};
use crate::console::Console;
use crate::input::read_text;
use crate::options::{EndOptions, PacingOptions, Without};

/// Does this circuit give what was ordered?
///
/// The exit status is 0 only for a pass.
#[derive(Args)]
#[command(after_long_help = "The circuit's file is TOML:
  circuit = \"LON-AMS-1\"
  hold_time = \"15min\"

  [[service]]
  name = \"data\"
  cir = \"1G\"
  max_loss = \"0.01%\"
  max_delay = \"10ms\"

Example:
  wirepace accept far.example.org --circuit order.toml --html certificate.html")]
#[command(after_help = "Example:
  wirepace accept far.example.org --circuit order.toml --html certificate.html")]
pub struct Arguments {
    /// The services that were ordered, and their limits
    #[arg(long, value_name = "FILE")]
    circuit: PathBuf,
    #[command(flatten)]
    client: ClientOptions<EndOptions, PacingOptions, Without>,
}

pub fn run(arguments: &Arguments, console: &mut Console) -> Result<()> {
    let file = &arguments.circuit;
    let circuit = read_text(file, LARGEST_CIRCUIT_BYTES).and_then(|text| Circuit::parse(&text));
    let circuit = circuit.map_err(|why| why.at(file.display()))?;
    let settings = arguments.client.flow.settings()?;
    console.files_in_use.push(file.clone());
    let mut coordinator = arguments.client.connect(console)?;
    coordinator.outlive_outages();
    let mut ways = Vec::new();
    for &direction in &circuit.directions {
        ways.push(Way {
            direction,
            path: coordinator.path(direction, console)?,
            hosts_mtu: coordinator.hosts_mtu(direction),
        });
    }
    conduct(coordinator, Accept::new(circuit, ways, settings)?, console)
}
