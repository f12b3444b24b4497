//! `wirepace compare`: AF_XDP against the kernel stack.

use clap::Args;
use wirepace_core::Result;
use wirepace_core::experiment::compare::Compare;
use wirepace_core::time::MILLISECOND;

use crate::client::{ExperimentOptions, conduct};
use crate::console::Console;
use crate::options::{SizesOptions, TrafficOptions, Without};

/// AF_XDP or the kernel stack: what does each deliver, at what cost?
///
/// --engine, the modes and --capture narrow the field. Flows are spread only if --spread says so.
#[derive(Args)]
#[command(
    after_help = "--rate is the top rate (max, but to a host). By default: 1472 bytes and the largest, 300ms each.
  wirepace compare --lab
  wirepace compare far.example.org --interface eth2 --rate max --time 2s --repeats 10"
)]
pub struct Arguments {
    #[command(flatten)]
    traffic: TrafficOptions<SizesOptions>,
    /// How often each contender runs
    #[arg(long, value_name = "N", default_value_t = 6, value_parser = clap::value_parser!(u16).range(1..=100))]
    repeats: u16,
    #[command(flatten)]
    common: ExperimentOptions<Without>,
}

pub fn run(arguments: &Arguments, console: &mut Console) -> Result<()> {
    let (coordinator, mut common) = arguments.common.open(console)?;
    common.settings.receiver = arguments.common.client.flow.as_given().receiver;
    let standard = common.path.encapsulation.largest_payload(1500);
    let sizes = arguments.traffic.size.payloads(&common.path, &[standard, common.path.largest_payload])?;
    let top = arguments.traffic.rate().unwrap_or(arguments.common.client.target.usual_top_rate());
    let limit = arguments.traffic.limit.or_time(300 * MILLISECOND);
    conduct(coordinator, Compare::new(common, sizes, top, limit, arguments.repeats.into())?, console)
}
