//! `wirepace sweep`: size by spacing.

use clap::Args;
use wirepace_core::Result;
use wirepace_core::experiment::sweep::Sweep;
use wirepace_core::time::SECOND;
use wirepace_core::trial::Limit;
use wirepace_core::units::Rate;
use wirepace_report::text::progress::Progress;

use crate::console::Console;
use crate::experiment::{ExperimentOptions, conduct};
use crate::options::{LimitOptions, List, RateOptions, SizesOptions, parse_rates, parse_spacings};

const USUAL_SHARES: [f64; 6] = [1.0, 0.8, 0.6, 0.4, 0.2, 0.1];

#[derive(Args)]
#[command(
    after_help = "By default: payloads of 64, 512, 1472 and the largest, at six rates up to the usual --rate, for 1 s each.\n\nExamples:
  wirepace sweep --lab
  wirepace sweep far.example.org --sizes 1000..8000:1000 --spacings 0..40us:2us --count 100000"
)]
pub struct Arguments {
    #[command(flatten)]
    sizes: SizesOptions,
    /// Times from one packet to the next, where 0 is flat out: 10us,20us or FROM..TO:STEP
    #[arg(long, value_name = "LIST", value_parser = parse_spacings, conflicts_with_all = ["rate", "spacing"])]
    spacings: Option<List<Rate>>,
    /// Wire rates, in place of --spacings
    #[arg(long, value_name = "LIST", value_parser = parse_rates, conflicts_with_all = ["spacings", "rate", "spacing"])]
    rates: Option<List<Rate>>,
    #[command(flatten)]
    rate: RateOptions,
    #[command(flatten)]
    limit: LimitOptions,
    #[command(flatten)]
    common: ExperimentOptions,
}

pub fn run(arguments: &Arguments, console: &mut Console) -> Result<()> {
    console.follow(Progress { show_setup: true, show_trials: false });
    let (coordinator, common) = arguments.common.open(console)?;
    let sizes = arguments.sizes.payloads(&common.path, &[64, 512, 1472, common.path.largest_payload])?;
    let share_of_usual = |share: f64| match arguments.common.target.usual_rate() {
        Rate::WireBps(bps) => Rate::WireBps(bps * share),
        _ => Rate::ShareOfLine(share),
    };
    let listed = arguments.spacings.clone().or(arguments.rates.clone()).map(|rates| rates.0);
    let rates = listed
        .or(arguments.rate.rate().map(|rate| vec![rate]))
        .unwrap_or_else(|| USUAL_SHARES.map(share_of_usual).into());
    let limit = arguments.limit.limit().unwrap_or(Limit::TimeNs(SECOND));
    conduct(coordinator, Sweep::new(common, &sizes, &rates, limit)?, console)
}
