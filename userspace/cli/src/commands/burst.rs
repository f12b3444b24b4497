//! `wirepace burst`: the bottleneck's rate and buffer.

use clap::Args;
use wirepace_core::Result;
use wirepace_core::experiment::burst::Burst;
use wirepace_core::time::SECOND;
use wirepace_core::trial::Limit;
use wirepace_report::text::progress::Progress;

use crate::console::Console;
use crate::experiment::{ExperimentOptions, conduct};
use crate::options::{LimitOptions, RateOptions, SizeOptions};

#[derive(Args)]
#[command(
    after_help = "--rate is the rate within a burst, and must be well above the bottleneck's. --time or --count is the longest burst that is tried for a first loss (1 s).\n\nExamples:
  wirepace burst far.example.org --rate 10G
  wirepace burst --loop eth2,eth3 --frame-size 1518"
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
    console.follow(Progress { show_setup: true, show_trials: true });
    let (coordinator, common) = arguments.common.open(console)?;
    let payload_bytes = arguments.size.payload_bytes(&common.path)?;
    let rate = arguments.rate.rate().unwrap_or(arguments.common.target.usual_rate());
    conduct(
        coordinator,
        Burst::new(common, payload_bytes, rate, arguments.limit.limit().unwrap_or(Limit::TimeNs(SECOND)))?,
        console,
    )
}
