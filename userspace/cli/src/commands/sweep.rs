//! `wirepace sweep`: size by spacing.

use clap::Args;
use wirepace_core::Result;
use wirepace_core::experiment::sweep::Sweep;
use wirepace_core::time::SECOND;
use wirepace_core::units::Rate;

use crate::client::{ExperimentOptions, conduct};
use crate::console::Console;
use crate::options::{List, SizesOptions, TrafficOptions, parse_rates, parse_spacings};

const USUAL_SHARES: [f64; 6] = [1.0, 0.8, 0.6, 0.4, 0.2, 0.1];

/// How do throughput, loss and CPU vary with size and spacing?
#[derive(Args)]
#[command(
    after_help = "By default: 64, 512, 1472 bytes and the largest, at six rates up to the usual one, for 1s each.
  wirepace sweep far.example.org --sizes 1000..8000:1000 --spacings 0..40us:2us --count 100000"
)]
pub struct Arguments {
    #[command(flatten)]
    traffic: TrafficOptions<SizesOptions>,
    /// Times between packets, 0 for flat out: 10us,20us or FROM..TO:STEP
    #[arg(long, value_name = "LIST", value_parser = parse_spacings, conflicts_with_all = ["rate", "spacing"])]
    spacings: Option<List<Rate>>,
    /// Wire rates, in place of --spacings
    #[arg(long, value_name = "LIST", value_parser = parse_rates, conflicts_with_all = ["spacings", "rate", "spacing"])]
    rates: Option<List<Rate>>,
    #[command(flatten)]
    common: ExperimentOptions,
}

pub fn run(arguments: &Arguments, console: &mut Console) -> Result<()> {
    let (coordinator, common) = arguments.common.open(console)?;
    let sizes = arguments.traffic.size.payloads(&common.path, &[64, 512, 1472, common.path.largest_payload])?;
    let share_of_usual = |share: f64| match arguments.common.client.target.usual_rate() {
        Rate::WireBps(bps) => Rate::WireBps(bps * share),
        _ => Rate::ShareOfLine(share),
    };
    let listed = arguments.spacings.clone().or(arguments.rates.clone()).map(|rates| rates.0);
    let rates = listed
        .or(arguments.traffic.rate().map(|rate| vec![rate]))
        .unwrap_or_else(|| USUAL_SHARES.map(share_of_usual).into());
    let limit = arguments.traffic.limit.or_time(SECOND);
    conduct(coordinator, Sweep::new(common, &sizes, &rates, limit)?, console)
}
