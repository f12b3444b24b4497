//! `wirepace burst`: the bottleneck's rate and buffer.

use clap::Args;
use wirepace_core::Result;
use wirepace_core::experiment::burst::Burst;
use wirepace_core::time::SECOND;

use crate::client::{ExperimentOptions, conduct};
use crate::console::Console;
use crate::options::TrafficOptions;

/// How fast is the bottleneck, and how deep is its buffer?
#[derive(Args)]
#[command(
    after_help = "--rate is the rate within a burst, well above the bottleneck's. --time is the longest burst (1s).
  wirepace burst far.example.org --rate 10G
  wirepace burst --loop eth2,eth3 --frame-size 1518"
)]
pub struct Arguments {
    #[command(flatten)]
    traffic: TrafficOptions,
    #[command(flatten)]
    common: ExperimentOptions,
}

pub fn run(arguments: &Arguments, console: &mut Console) -> Result<()> {
    let (coordinator, common) = arguments.common.open(console)?;
    let payload_bytes = arguments.traffic.size.payload_bytes(&common.path)?;
    let rate = arguments.traffic.rate().unwrap_or(arguments.common.client.target.usual_rate());
    conduct(coordinator, Burst::new(common, payload_bytes, rate, arguments.traffic.limit.or_time(SECOND))?, console)
}
