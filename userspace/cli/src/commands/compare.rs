//! `wirepace compare`: AF_XDP against the kernel stack.

use clap::Args;
use wirepace_core::experiment::compare::Compare;
use wirepace_core::time::MILLISECOND;
use wirepace_core::trial::Limit;
use wirepace_core::{Failure, Result};
use wirepace_report::text::progress::Progress;

use crate::console::Console;
use crate::experiment::{ExperimentOptions, conduct};
use crate::options::{LimitOptions, RateOptions, SizesOptions};

#[derive(Args)]
#[command(
    after_help = "By default: payloads of 1472 and the largest, for 300 ms a trial. --rate is the top rate: max in the lab and on a loop, and 100M to a host. --engine and the mode options narrow the field.\n\nExamples:
  wirepace compare --lab
  wirepace compare far.example.org --interface eth2 --rate max --time 2s --repeats 10"
)]
pub struct Arguments {
    #[command(flatten)]
    sizes: SizesOptions,
    #[command(flatten)]
    rate: RateOptions,
    #[command(flatten)]
    limit: LimitOptions,
    /// How often each contender runs
    #[arg(long, value_name = "N", default_value_t = 6, value_parser = clap::value_parser!(u16).range(1..=100))]
    repeats: u16,
    #[command(flatten)]
    common: ExperimentOptions,
}

pub fn run(arguments: &Arguments, console: &mut Console) -> Result<()> {
    let wishes = arguments.common.engines.wishes();
    if wishes.0.engine != wishes.1.engine {
        return Err(Failure::input("compare uses one engine at both ends")
            .hint("use --engine, or `wirepace run` for a mixture"));
    }
    console.follow(Progress::default());
    let (coordinator, mut common) = arguments.common.open(console)?;
    common.settings.receiver = wishes.1;
    let standard = common.path.encapsulation.largest_payload(1500);
    let sizes = arguments.sizes.payloads(&common.path, &[standard, common.path.largest_payload])?;
    let top = arguments.rate.rate().unwrap_or(arguments.common.target.usual_top_rate());
    let limit = arguments.limit.limit().unwrap_or(Limit::TimeNs(300 * MILLISECOND));
    conduct(coordinator, Compare::new(common, sizes, top, limit, arguments.repeats.into())?, console)
}
