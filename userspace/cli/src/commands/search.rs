//! `wirepace search`: the highest rate without loss.

use clap::{ArgGroup, Args};
use wirepace_core::Result;
use wirepace_core::experiment::requirements::Requirements;
use wirepace_core::experiment::rfc2544::Rfc2544;
use wirepace_core::experiment::search::{Plan, Search};
use wirepace_core::findings::Note;
use wirepace_core::packet::probe::PROBE_BYTES;
use wirepace_core::time::SECOND;
use wirepace_core::trial::Limit;
use wirepace_core::units::{Rate, parse_bps, parse_duration, parse_share};

use crate::client::{ExperimentOptions, conduct_and_judge};
use crate::console::Console;
use crate::options::{MixOptions, SizesOptions, THRESHOLDS, TrafficOptions};

const RFC_2544_FRAMES: [u32; 7] = [64, 128, 256, 512, 1024, 1280, 1518];
/// Of the back-to-back benchmark, in full and with shortened trials.
const RFC_2544_REPEATS: usize = 50;
const SHORT_REPEATS: usize = 3;

/// What is the highest rate without loss?
#[derive(Args)]
#[command(group = ArgGroup::new("which_sizes").args(["mix", "sizes", "frame_sizes"]))]
#[command(after_help = "--rate is the top of the search, and --time is that of the trial that confirms it (2s).
  wirepace search far.example.org --rate 10G --loss 0.1%")]
pub struct Arguments {
    #[command(flatten)]
    traffic: TrafficOptions<SizesOptions>,
    #[command(flatten)]
    mix: MixOptions,
    /// Also find the highest rate that loses at most this share, like 0.1%
    #[arg(long, help_heading = "Traffic", alias = "max-loss", value_name = "SHARE", value_parser = parse_share)]
    loss: Option<f64>,
    /// Run RFC 2544's benchmarks
    ///
    /// Throughput, latency, frame loss rate and back-to-back: at its frame sizes, from line rate, with 60 s trials.
    #[arg(long)]
    rfc2544: bool,
    /// The least wire rate to be found without loss, or within --loss
    #[arg(long, value_name = "R", value_parser = parse_bps, help_heading = THRESHOLDS)]
    min_rate: Option<f64>,
    /// The greatest one-way delay allowed at the rate that is found
    #[arg(long, value_name = "D", value_parser = parse_duration, help_heading = THRESHOLDS)]
    max_delay: Option<i64>,
    #[command(flatten)]
    common: ExperimentOptions,
}

pub fn run(arguments: &Arguments, console: &mut Console) -> Result<()> {
    let traffic = &arguments.traffic;
    let (mut coordinator, mut common) = arguments.common.open(console)?;
    let (mut usual_sizes, mut top) = (vec![common.path.largest_payload], arguments.common.client.target.usual_rate());
    let (mut time_ns, mut rest_ns) = (2 * SECOND, 0);
    let is_shortened =
        traffic.limit.limit().is_some_and(|limit| !matches!(limit, Limit::TimeNs(ns) if ns >= 60 * SECOND));
    if arguments.rfc2544 {
        console.note(Note::Rfc2544Overloads {});
        if is_shortened {
            console.note(Note::Rfc2544ShortTrials {});
        }
        // With IPv6 or a VLAN tag, the smallest frame is a little over 64 bytes.
        usual_sizes = RFC_2544_FRAMES
            .map(|frame| frame.saturating_sub(common.path.encapsulation.frame_bytes(0)).max(PROBE_BYTES as u32))
            .into();
        (top, time_ns, rest_ns) = (Rate::ShareOfLine(1.0), 60 * SECOND, 5 * SECOND);
        if let Some(Limit::TimeNs(ns)) = traffic.limit.limit() {
            rest_ns = rest_ns.min(ns);
        }
        common.settings.wait_ns = common.settings.wait_ns.or((!is_shortened).then_some(2 * SECOND));
    }
    common.settings.mix = arguments.mix.mix;
    let of_mix = arguments.mix.payload_bytes(&common.path)?;
    let plan = Plan {
        sizes: of_mix.map_or_else(|| traffic.size.payloads(&common.path, &usual_sizes), |bytes| Ok(vec![bytes]))?,
        top: traffic.rate().unwrap_or(top),
        loss_ratio: arguments.loss,
        limit: traffic.limit.or_time(time_ns),
        rest_ns,
    };
    let requirements = Requirements { min_rate_bps: arguments.min_rate, max_delay_ns: arguments.max_delay };
    let judge = |summary: &_, trials: &[_], is_finished| requirements.of_search(summary, trials, is_finished);
    if arguments.rfc2544 {
        let benchmarks = Rfc2544::new(common, plan, if is_shortened { SHORT_REPEATS } else { RFC_2544_REPEATS })?;
        return conduct_and_judge(benchmarks, console, |it, console| coordinator.run_experiment(it, console), judge);
    }
    let search = Search::new(common, plan)?;
    let search = if traffic.limit.limit().is_some() { search } else { search.holding_the_top() };
    conduct_and_judge(search, console, |it, console| coordinator.run_experiment(it, console), judge)
}
