//! `wirepace profile`: what limits this transfer.

use clap::Args;
use wirepace_core::Result;
use wirepace_core::experiment::Common;
use wirepace_core::experiment::profile::Profile;
use wirepace_core::time::SECOND;

use crate::client::{ExperimentOptions, conduct};
use crate::console::Console;
use crate::options::TrafficOptions;

const OTHER_SIZES: [u32; 4] = [4000, 1472, 512, 64];

/// What limits this transfer?
///
/// A limit shows only if --rate reaches it. With --reverse, that direction is diagnosed first.
#[derive(Args)]
#[command(after_help = "It runs --size and a few others, both ways, for 1s each. --rate is max, but to a host.
  wirepace profile far.example.org --interface eth2 --rate max
  wirepace profile --loop eth2,eth3 --size 1472")]
pub struct Arguments {
    #[command(flatten)]
    traffic: TrafficOptions,
    #[command(flatten)]
    common: ExperimentOptions,
}

pub fn run(arguments: &Arguments, console: &mut Console) -> Result<()> {
    let (mut coordinator, out) = arguments.common.open(console)?;
    let direction = out.direction.opposite();
    let back = Common { direction, path: coordinator.path(direction, console)?, settings: out.settings };
    let main = arguments.traffic.size.payload_bytes(&out.path)?;
    let sizes: Vec<_> = [main].into_iter().chain(OTHER_SIZES.into_iter().filter(|size| *size != main)).collect();
    let rate = arguments.traffic.rate().unwrap_or(arguments.common.client.target.usual_top_rate());
    conduct(coordinator, Profile::new([out, back], &sizes, rate, arguments.traffic.limit.or_time(SECOND))?, console)
}
