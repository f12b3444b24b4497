//! `wirepace sweep`: size by spacing.

use clap::Args;
use wirepace_core::experiment::sweep::Sweep;
use wirepace_core::experiment::vary::Varied;
use wirepace_core::host::setting::Variation;
use wirepace_core::time::SECOND;
use wirepace_core::units::Rate;
use wirepace_core::{Failure, Result};
use wirepace_engine::coordinator::run_varied;
use wirepace_engine::port_setting::PortSetting;

use crate::client::{ExperimentOptions, conduct, conduct_and_judge};
use crate::console::Console;
use crate::options::{List, SizesOptions, TrafficOptions, parse_rates, parse_spacings};

const USUAL_SHARES: [f64; 6] = [1.0, 0.8, 0.6, 0.4, 0.2, 0.1];
/// The fewest sweeps whose spread gives a useful confidence interval.
const USUAL_REPEATS: u8 = 3;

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
    /// Sweep for each value of a setting of --interface, like rx-usecs=0,50
    ///
    /// The settings are mrrs, mmrbc, rx-usecs, tx-usecs, rx-ring, tx-ring, queues and gro. A change may reset the link.
    /// The setting is put back however the run ends.
    #[arg(long, value_name = "SETTING=LIST", value_parser = Variation::parse)]
    vary: Option<Variation>,
    /// Sweep so many times for each value of --vary, to tell a difference from the noise [default: 3]
    #[arg(long, value_name = "N", requires = "vary", value_parser = clap::value_parser!(u8).range(1..=100), hide_short_help = true)]
    repeat: Option<u8>,
    #[command(flatten)]
    common: ExperimentOptions,
}

impl Arguments {
    fn lease(&self, variation: &Variation) -> Result<PortSetting> {
        let [interface] = &self.common.client.target.near.interface[..] else {
            return Err(Failure::input("--vary changes a setting of one port")
                .hint("name a host, and this host's port with --interface"));
        };
        PortSetting::lease(interface, variation)
    }
}

pub fn run(arguments: &Arguments, console: &mut Console) -> Result<()> {
    let setting = arguments.vary.as_ref().map(|variation| arguments.lease(variation)).transpose()?;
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
    let sweep = Sweep::new(common, &sizes, &rates, limit)?;
    let Some((variation, setting)) = arguments.vary.clone().zip(setting) else {
        return conduct(coordinator, sweep, console);
    };
    drop(coordinator);
    let repeats = arguments.repeat.unwrap_or(if variation.values.len() > 1 { USUAL_REPEATS } else { 1 });
    let varied = Varied::new(sweep, variation, repeats.into(), setting.port.clone(), setting.original)?;
    let reconnect = |console: &mut Console| arguments.common.client.reconnect(console);
    conduct_and_judge(
        varied,
        console,
        |varied, console| run_varied(varied, setting, console, reconnect),
        |_, _, _| None,
    )
}
