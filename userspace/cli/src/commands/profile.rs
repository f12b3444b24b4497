//! `wirepace profile`: what limits this transfer.

use clap::Args;
use wirepace_core::Result;
use wirepace_core::experiment::Common;
use wirepace_core::experiment::profile::Profile;
use wirepace_core::time::SECOND;
use wirepace_core::trial::Limit;
use wirepace_report::text::progress::Progress;

use crate::console::Console;
use crate::experiment::{ExperimentOptions, conduct};
use crate::options::{LimitOptions, RateOptions, SizeOptions};

const OTHER_SIZES: [u32; 4] = [4000, 1472, 512, 64];

#[derive(Args)]
#[command(
    after_help = "It runs --size and a few other sizes, both ways, for 1 s each. --rate is max in the lab and on a loop, and 100M to a host; a limit shows only if it is reached.\n\nExamples:
  wirepace profile far.example.org --interface eth2 --rate max
  wirepace profile --loop eth2,eth3 --size 1472"
)]
pub struct Arguments {
    #[command(flatten)]
    size: SizeOptions,
    #[command(flatten)]
    rate: RateOptions,
    #[command(flatten)]
    limit: LimitOptions,
    #[command(flatten)]
    common: ExperimentOptions,
}

pub fn run(arguments: &Arguments, console: &mut Console) -> Result<()> {
    console.follow(Progress { show_setup: true, show_trials: false });
    let (mut coordinator, out) = arguments.common.open(console)?;
    let direction = out.direction.opposite();
    let back = Common { direction, path: coordinator.path(direction, console)?, settings: out.settings };
    let main = arguments.size.payload_bytes(&out.path)?;
    let sizes: Vec<_> = [main].into_iter().chain(OTHER_SIZES.into_iter().filter(|size| *size != main)).collect();
    let rate = arguments.rate.rate().unwrap_or(arguments.common.target.usual_top_rate());
    conduct(
        coordinator,
        Profile::new([out, back], &sizes, rate, arguments.limit.limit().unwrap_or(Limit::TimeNs(SECOND)))?,
        console,
    )
}
