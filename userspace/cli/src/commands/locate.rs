//! `wirepace locate`: which of several parallel paths loses packets, and at which hop.

use clap::Args;
use wirepace_core::Result;
use wirepace_core::experiment::locate::{Locate, Plan, USUAL_PORTS};
use wirepace_core::results::record::Header;
use wirepace_core::time::SECOND;
use wirepace_report::text::command::command_without;

use crate::client::{ExperimentOptions, conduct};
use crate::console::Console;
use crate::options::{MixOptions, TrafficOptions};

/// The command that repeats the worst path has its own values for these.
const TRAFFIC_OPTIONS: [&str; 9] =
    ["--size", "--frame-size", "--mix", "--rate", "--spacing", "--time", "--count", "--spread", "--local-ports"];

/// Which of the parallel paths loses packets, and at which hop?
///
/// Here --spread is the number of ports, from 2 to 64, and --rate and --count are for all together.
#[derive(Args)]
#[command(after_help = "By default it traces the routes of 32 ports, and then shares the load among them for 10s.
  wirepace locate far.example.org --rate 1G --size 1472
  wirepace locate far.example.org --reverse --spread 64 --time 1min")]
pub struct Arguments {
    #[command(flatten)]
    traffic: TrafficOptions,
    #[command(flatten)]
    mix: MixOptions,
    #[command(flatten)]
    common: ExperimentOptions,
}

fn run_command(header: &Header) -> String {
    let arguments = ["run".to_owned()].into_iter().chain(header.arguments.iter().skip(1).cloned()).collect();
    command_without(&Header { arguments, ..header.clone() }, &TRAFFIC_OPTIONS)
}

pub fn run(arguments: &Arguments, console: &mut Console) -> Result<()> {
    let (coordinator, mut common) = arguments.common.open(console)?;
    common.settings.mix = arguments.mix.mix;
    let of_mix = arguments.mix.payload_bytes(&common.path)?;
    let plan = Plan {
        ports: common.settings.spread.unwrap_or(USUAL_PORTS),
        payload_bytes: of_mix.map_or_else(|| arguments.traffic.size.payload_bytes(&common.path), Ok)?,
        rate: arguments.traffic.rate().unwrap_or(arguments.common.client.target.usual_rate()),
        limit: arguments.traffic.limit.or_time(10 * SECOND),
        run_command: run_command(&console.document.header),
    };
    conduct(coordinator, Locate::new(common, plan)?, console)
}
