//! `wirepace latency`: the round trip against size.

use std::time::Duration;

use clap::Args;
use wirepace_core::Result;
use wirepace_core::experiment::latency::{Latency, Varied};
use wirepace_core::experiment::{Common, Experiment, Step, requirements};
use wirepace_core::results::verdict::Verdict;
use wirepace_core::time::SECOND;
use wirepace_core::trial::{Direction, PathFacts, Thresholds};
use wirepace_core::units::{parse_bps, parse_duration, parse_share};
use wirepace_engine::coordinator::Observer;
use wirepace_peers::peer::{Echo, Peer};
use wirepace_peers::{stamp, udpmon};

use crate::client::{ExperimentOptions, conduct_and_judge};
use crate::console::Console;
use crate::options::protocol::{FarEnd, Protocol, STAMP, UDPMON_ECHO};
use crate::options::{EndOptions, LimitOptions, SizesOptions, THRESHOLDS, Without, parse_payload};

const USUAL_SIZES: u32 = 8;

/// How does the round trip grow with frame size?
#[derive(Args)]
#[command(after_help = "By default: eight sizes from 64 to the largest, for 1s each, or up to 8s on a long path.
  wirepace latency far.example.org --sizes 64..1464:200 --count 5000 --hops 10G,1G
  wirepace latency router.example.org --protocol stamp")]
pub struct Arguments {
    #[command(flatten)]
    sizes: SizesOptions,
    /// Keep requests at this size, and vary the replies
    #[arg(long, value_name = "N", value_parser = parse_payload, hide_short_help = true)]
    request_size: Option<u32>,
    /// Keep replies at this size, and vary the requests
    #[arg(long, value_name = "N", value_parser = parse_payload, conflicts_with = "request_size", hide_short_help = true)]
    reply_size: Option<u32>,
    /// The speeds of the path's links, for the slope that they alone would give: 10G,1G
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = parse_bps, hide_short_help = true)]
    hops: Vec<f64>,
    #[command(flatten)]
    limit: LimitOptions,
    /// What HOST speaks: wirepace, stamp (or TWAMP Light) or udpmon
    #[arg(
        long,
        value_name = "NAME",
        default_value = "wirepace",
        hide_default_value = true,
        hide_possible_values = true,
        help_heading = "Target"
    )]
    protocol: Protocol,
    /// The most requests that may go unanswered at any size, like 0.1%
    #[arg(long, value_name = "SHARE", value_parser = parse_share, help_heading = THRESHOLDS)]
    max_loss: Option<f64>,
    /// The greatest round trip allowed at any size
    #[arg(long, value_name = "D", value_parser = parse_duration, help_heading = THRESHOLDS)]
    max_delay: Option<i64>,
    #[command(flatten)]
    common: ExperimentOptions<EndOptions, Without>,
}

impl Arguments {
    /// Runs the experiment by `run_trials`, and holds it to the thresholds.
    fn conduct(
        &self,
        latency: Latency,
        console: &mut Console,
        run_trials: impl FnOnce(&mut Latency, &mut Console) -> Result<()>,
    ) -> Result<()> {
        let thresholds = Thresholds { max_loss: self.max_loss, max_delay_ns: self.max_delay };
        conduct_and_judge(latency, console, run_trials, |_, trials, is_finished| {
            requirements::of_latency(thresholds, trials, is_finished)
        })
    }

    /// `back` is the path that replies take.
    fn experiment(&self, common: Common, back: &PathFacts) -> Result<Latency> {
        let out = &common.path;
        let (varied, path) = match (self.request_size, self.reply_size) {
            (Some(request_bytes), _) => (Varied::Reply { request_bytes }, back),
            (_, Some(reply_bytes)) => (Varied::Request { reply_bytes }, out),
            _ => (Varied::Both, if out.largest_payload <= back.largest_payload { out } else { back }),
        };
        let usual: Vec<_> = (0..USUAL_SIZES)
            .map(|step| 64 + path.largest_payload.saturating_sub(64) * step / (USUAL_SIZES - 1))
            .collect();
        let sizes = self.sizes.payloads(path, &usual)?;
        let limit = self.limit.or_time(out.round_trip_ns.saturating_mul(50).clamp(SECOND, 8 * SECOND));
        Latency::new(common, back, &sizes, varied, limit, self.hops.clone())
    }
}

pub fn run(arguments: &Arguments, console: &mut Console) -> Result<()> {
    match arguments.protocol {
        Protocol::Stamp => to_peer::<stamp::Sender>(arguments, &STAMP, stamp::PORT, console),
        Protocol::Udpmon => to_peer::<udpmon::Client>(arguments, &UDPMON_ECHO, udpmon::PORT, console),
        Protocol::Wirepace => {
            let (mut coordinator, common) = arguments.common.open(console)?;
            let back = coordinator.path(common.direction.opposite(), console)?;
            let latency = arguments.experiment(common, &back)?;
            arguments.conduct(latency, console, |it, console| coordinator.run_experiment(it, console))
        }
    }
}

fn to_peer<E: Echo + Default>(
    arguments: &Arguments,
    far_end: &FarEnd,
    usual_port: u16,
    console: &mut Console,
) -> Result<()> {
    far_end.check_options(&console.syntax)?;
    let client = &arguments.common.client;
    let settings = client.flow.settings()?;
    let to = far_end.destination(&client.target, usual_port, &settings)?;
    console.open(&client.output)?;
    let (mut peer, round_trip_ns) = Peer::reach(E::default, &to, console)?;
    let path = peer.survey(round_trip_ns, true, console)?;
    let sizes = arguments.sizes.payloads(&path, &[])?;
    let fixed = arguments.request_size.or(arguments.reply_size);
    sizes.into_iter().chain(fixed).try_for_each(|size| peer.check_size(size))?;

    let wait_ns = round_trip_ns + settings.wait_ns.unwrap_or(SECOND);
    let experiment =
        arguments.experiment(Common { direction: Direction::Forward, settings, path: path.clone() }, &path)?;
    arguments.conduct(experiment, console, |experiment, console| {
        while let Some(Step::Udp(flow)) = experiment.next() {
            console.expect_time_left(Duration::from_nanos(experiment.time_left_ns().max(0) as u64));
            let trial = peer.round_trips(&flow, wait_ns, console)?;
            match trial.verdict {
                Verdict::Interrupted => break,
                Verdict::Failed => return trial.failure().map_or(Ok(()), Err),
                _ => experiment.absorb(&trial),
            }
        }
        Ok(())
    })
}
