//! `wirepace latency`: the round trip against size.

use std::time::Duration;

use clap::Args;
use wirepace_core::experiment::latency::{Latency, Varied};
use wirepace_core::experiment::{Common, Experiment, Step, requirements};
use wirepace_core::results::result::TrialResult;
use wirepace_core::results::verdict::Verdict;
use wirepace_core::time::SECOND;
use wirepace_core::trial::{Direction, FlowSettings, FlowSpec, PathFacts, Thresholds};
use wirepace_core::units::{parse_bps, parse_duration, parse_share};
use wirepace_core::{Failure, Result};
use wirepace_engine::coordinator::Observer;
use wirepace_peers::peer::{Destination, Echo, Peer};
use wirepace_peers::{stamp, twamp, udpmon};

use crate::client::{ExperimentOptions, conduct_and_judge};
use crate::console::Console;
use crate::options::protocol::{FarEnd, Protocol, STAMP, TWAMP_ECHO, UDPMON_ECHO};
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
    /// What HOST speaks: wirepace, twamp, stamp (or TWAMP Light) or udpmon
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

    /// Checks the options for another tool, and opens the outputs.
    fn prepare(&self, far_end: &FarEnd, usual_port: u16, console: &mut Console) -> Result<(Destination, FlowSettings)> {
        far_end.check_options(&console.syntax)?;
        let client = &self.common.client;
        let settings = client.flow.settings()?;
        let to = far_end.destination(&client.target, usual_port, &settings)?;
        console.open(&client.output).map(|()| (to, settings))
    }

    fn given_sizes(&self, path: &PathFacts) -> Result<impl Iterator<Item = u32>> {
        Ok(self.sizes.payloads(path, &[])?.into_iter().chain(self.request_size.or(self.reply_size)))
    }

    /// `run_trial` is given each flow, and how long to await a reply.
    fn conduct_with_peer(
        &self,
        settings: FlowSettings,
        path: &PathFacts,
        console: &mut Console,
        mut run_trial: impl FnMut(&FlowSpec, i64, &mut Console) -> Result<TrialResult>,
    ) -> Result<()> {
        let wait_ns = path.round_trip_ns + settings.wait_ns.unwrap_or(SECOND);
        let experiment =
            self.experiment(Common { direction: Direction::Forward, settings, path: path.clone() }, path)?;
        self.conduct(experiment, console, |experiment, console| {
            while let Some(Step::Udp(flow)) = experiment.next() {
                console.expect_time_left(Duration::from_nanos(experiment.time_left_ns().max(0) as u64));
                let trial = run_trial(&flow, wait_ns, console)?;
                match trial.verdict {
                    Verdict::Interrupted => break,
                    Verdict::Failed => return trial.failure().map_or(Ok(()), Err),
                    _ => experiment.absorb(&trial),
                }
            }
            Ok(())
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
        Protocol::Twamp => {
            let (to, settings) = arguments.prepare(&TWAMP_ECHO, twamp::PORT, console)?;
            let mut peer = twamp::Client::reach(to, console)?;
            let path = peer.path();
            arguments.given_sizes(&path)?.try_for_each(|size| peer.check_size(size))?;
            arguments
                .conduct_with_peer(settings, &path, console, |flow, wait_ns, console| peer.run(flow, wait_ns, console))
        }
        Protocol::Iperf3 => Err(Failure::input("an iperf3 server answers no packet, so it gives no round trip")
            .hint("`wirepace tcp --protocol iperf3` gives TCP's own")),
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
    let (to, settings) = arguments.prepare(far_end, usual_port, console)?;
    let (mut peer, round_trip_ns) = Peer::reach(E::default, &to, console)?;
    let path = peer.survey(round_trip_ns, true, console)?;
    arguments.given_sizes(&path)?.try_for_each(|size| peer.check_size(size))?;
    arguments
        .conduct_with_peer(settings, &path, console, |flow, wait_ns, console| peer.round_trips(flow, wait_ns, console))
}
