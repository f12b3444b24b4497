//! `wirepace run`: one trial.

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::Args;
use wirepace_core::results::result::TrialResult;
use wirepace_core::time::SECOND;
use wirepace_core::trial::{
    Direction, FlowSettings, FlowSpec, PathFacts, Pattern, TrialSpec, check_flow_count, check_interval,
};
use wirepace_core::units::{Rate, parse_positive_duration};
use wirepace_core::{Failure, Result};
use wirepace_engine::coordinator::FarHost;
use wirepace_engine::multicast::Group;
use wirepace_peers::peer::Peer;
use wirepace_peers::{iperf3, twamp, udpmon};
use wirepace_report::views::Summary;

use crate::baseline::{self, BaselineOptions};
use crate::client::ClientOptions;
use crate::console::Console;
use crate::options::protocol::{GROUP, IPERF3_UDP, Protocol, TWAMP_STREAM, UDPMON_STREAM};
use crate::options::{MixOptions, ThresholdOptions, TrafficOptions, VdifOptions, WayOptions};

const USUAL_TIME_NS: i64 = 10 * SECOND;
/// It keeps a group's packets to the sender's own link (RFC 1112, section 6.1).
const USUAL_TTL: u8 = 1;

/// At this rate and size, what arrives, how late, and how evenly?
///
/// HOST may be a multicast group, whose members measure the flow with `wirepace listen`.
#[derive(Args)]
#[command(after_help = "By default it sends the largest size for 10s, at line rate in the lab and on a loop.
  wirepace run far.example.org --interface eth2 --rate 10G --time 1min --max-loss 0%
  wirepace run --loop eth2,eth3 --frame-size 64 --rate max --json")]
pub struct Arguments {
    #[command(flatten)]
    traffic: TrafficOptions,
    #[command(flatten)]
    mix: MixOptions,
    #[command(flatten)]
    vdif: VdifOptions,
    #[command(flatten)]
    ways: WayOptions,
    /// Space packets at random (exponential gaps), with --rate as the mean
    #[arg(long, hide_short_help = true)]
    poisson: bool,
    /// Send bursts of N packets at --rate
    #[arg(long, value_name = "N", requires = "burst_period", conflicts_with = "poisson", value_parser = clap::value_parser!(u64).range(1..), hide_short_help = true)]
    burst: Option<u64>,
    /// The time from the start of one burst to the next
    #[arg(long, value_name = "D", requires = "burst", value_parser = parse_positive_duration, hide_short_help = true)]
    burst_period: Option<i64>,
    /// How many routers a flow to a multicast group may cross, plus one [default: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..), hide_short_help = true)]
    ttl: Option<u8>,
    /// What HOST speaks: wirepace, iperf3, twamp or udpmon. For STAMP and TWAMP Light, use `latency`
    #[arg(
        long,
        value_name = "NAME",
        default_value = "wirepace",
        hide_possible_values = true,
        help_heading = "Target",
        hide_short_help = true
    )]
    protocol: Protocol,
    #[command(flatten)]
    thresholds: ThresholdOptions,
    #[command(flatten)]
    baseline: BaselineOptions,
    #[command(flatten)]
    client: ClientOptions,
    /// How often to report
    #[arg(long, value_name = "D", default_value = "1s", value_parser = parse_positive_duration, hide_short_help = true)]
    interval: i64,
    /// Write each packet's times to a CSV file
    #[arg(long, value_name = "FILE", conflicts_with = "mix", hide_short_help = true)]
    trace: Option<PathBuf>,
}

impl Arguments {
    fn flow(&self, direction: Direction, rate: Rate, path: &PathFacts) -> Result<FlowSpec> {
        let settings = FlowSettings { mix: self.mix.mix, ..self.client.flow.settings()? };
        let payload_bytes = self.mix.payload_bytes(path)?.map_or_else(|| self.traffic.size.payload_bytes(path), Ok)?;
        let pattern = self.pattern(path.gap_for_bits(rate, settings.wire_bits(path.encapsulation, payload_bytes))?);
        let flow =
            FlowSpec::new(direction, payload_bytes, pattern, self.traffic.limit.or_time(USUAL_TIME_NS), settings);
        self.vdif.apply(flow, &self.traffic.size, path)
    }

    fn flows(&self, direction: Direction, rate: Rate, path: &PathFacts) -> Result<Vec<FlowSpec>> {
        let flow = self.flow(direction, rate, path)?;
        let name = |number| if self.ways.flows > 1 { format!("{direction}-{number}") } else { direction.to_string() };
        Ok((1..=self.ways.flows).map(|number| FlowSpec { name: name(number), ..flow.clone() }).collect())
    }

    fn pattern(&self, gap_ns: Option<f64>) -> Pattern {
        match (self.burst.zip(self.burst_period), gap_ns) {
            (Some((packets, period)), _) => {
                Pattern::Burst { gap_ns: gap_ns.unwrap_or(0.0), packets, period_ns: period as f64 }
            }
            (None, Some(gap_ns)) if self.poisson => Pattern::Poisson { gap_ns },
            (None, Some(gap_ns)) => Pattern::Paced { gap_ns },
            (None, None) => Pattern::Max,
        }
    }
}

pub fn run(arguments: &Arguments, console: &mut Console) -> Result<()> {
    let rate = arguments.traffic.rate().unwrap_or(arguments.client.target.usual_rate());
    if arguments.poisson && rate == Rate::Max {
        return Err(Failure::input("--poisson needs a mean rate").hint("give --rate a number"));
    }
    match arguments.protocol {
        Protocol::Wirepace => {}
        Protocol::Iperf3 => return to_iperf3(arguments, rate, console),
        Protocol::Twamp => return to_twamp(arguments, rate, console),
        Protocol::Udpmon => return to_udpmon(arguments, rate, console),
        Protocol::Stamp => {
            return Err(Failure::input("a STAMP reflector counts nothing, so it can't take a stream")
                .hint("use `wirepace latency --protocol stamp`"));
        }
    }
    if let Some(group) = arguments.client.target.group()? {
        return to_group(arguments, group, rate, console);
    }
    if arguments.ttl.is_some() {
        return Err(Failure::input("--ttl is for a multicast group").hint("leave it out"));
    }
    arguments.client.flow.settings()?;
    check_flow_count(arguments.ways.flows.saturating_mul(arguments.ways.directions().len()))?;
    let mut trial = TrialSpec {
        flows: Vec::new(),
        interval_ns: check_interval(arguments.interval)?,
        trace: arguments.trace.is_some(),
    };
    let baseline = arguments.baseline.read(console)?;
    console.open_trace(arguments.trace.as_deref(), arguments.client.output.files.force)?;
    let mut coordinator = arguments.client.connect(console)?;
    coordinator.outlive_outages();
    for &direction in arguments.ways.directions() {
        trial.flows.extend(arguments.flows(direction, rate, &coordinator.path(direction, console)?)?);
    }
    baseline.iter().try_for_each(|baseline| baseline.check_flows(&trial.flows))?;
    let result = coordinator.run(&trial, console)?;
    console.assessment = arguments.thresholds.thresholds().assess(&result);
    let judged = baseline::judge(baseline.as_ref(), console);
    coordinator.check(&result).and(judged)
}

fn to_group(arguments: &Arguments, group: SocketAddr, rate: Rate, console: &mut Console) -> Result<()> {
    GROUP.check_options(&console.syntax)?;
    if arguments.traffic.rate().is_none() && !arguments.vdif.is_asked() {
        return Err(Failure::input("a flow to a group needs a rate").hint("give --rate"));
    }
    let local = arguments.client.target.path()?.local;
    let group = Group::open(group, arguments.ttl.unwrap_or(USUAL_TTL), &local)?;
    let flow = arguments.flow(Direction::Forward, rate, &group.path())?;
    console.open(&arguments.client.output)?;
    let summary = group.send(flow, arguments.client.target.near.for_agent(&arguments.client.flow.xdp), console)?;
    console.summary = Some(Summary::Group(summary.into()));
    Ok(())
}

fn to_udpmon(arguments: &Arguments, rate: Rate, console: &mut Console) -> Result<()> {
    UDPMON_STREAM.check_options(&console.syntax)?;
    let settings = arguments.client.flow.settings()?;
    let to = UDPMON_STREAM.destination(&arguments.client.target, udpmon::PORT, &settings)?;
    console.open(&arguments.client.output)?;

    let (mut peer, round_trip_ns) = Peer::reach(|| udpmon::Client, &to, console)?;
    let path = peer.survey(round_trip_ns, false, console)?;
    let payload_bytes = arguments.traffic.size.payload_bytes(&path)?;
    let pattern = arguments.pattern(path.gap_ns(rate, payload_bytes)?);
    let limit = arguments.traffic.limit.or_time(USUAL_TIME_NS);
    let result =
        peer.stream(&FlowSpec::new(Direction::Forward, payload_bytes, pattern, limit, settings), &path, console)?;
    console.assessment = arguments.thresholds.thresholds().assess(&at_worst(result));
    Ok(())
}

/// A pass must be certain, and each packet that seems reordered may be a duplicate that hides a loss.
fn at_worst(mut result: TrialResult) -> TrialResult {
    result.flows.iter_mut().for_each(|flow| flow.receiver.packets -= flow.reordered.unwrap_or(0));
    result
}

fn judge_peers_trial(arguments: &Arguments, result: &TrialResult, console: &mut Console) -> Result<()> {
    console.assessment = arguments.thresholds.thresholds().assess(result);
    result.failure().map_or(Ok(()), Err)
}

fn to_iperf3(arguments: &Arguments, rate: Rate, console: &mut Console) -> Result<()> {
    IPERF3_UDP.check_options(&console.syntax)?;
    let (client, directions) = (&arguments.client, arguments.ways.directions());
    check_flow_count(arguments.ways.flows.saturating_mul(directions.len()))?;
    let mut trial = TrialSpec { flows: Vec::new(), interval_ns: check_interval(arguments.interval)?, trace: false };
    let to = IPERF3_UDP.destination(&client.target, iperf3::PORT, &client.flow.settings()?)?;
    console.open(&client.output)?;

    let mut peer = iperf3::Client::reach(to, client.target.near.for_agent(&client.flow.xdp), console)?;
    for &direction in directions {
        trial.flows.extend(arguments.flows(direction, rate, &peer.path(direction, console)?)?);
    }
    let result = peer.run(&trial, console)?;
    judge_peers_trial(arguments, &result, console)
}

fn to_twamp(arguments: &Arguments, rate: Rate, console: &mut Console) -> Result<()> {
    TWAMP_STREAM.check_options(&console.syntax)?;
    let settings = arguments.client.flow.settings()?;
    let to = TWAMP_STREAM.destination(&arguments.client.target, twamp::PORT, &settings)?;
    console.open(&arguments.client.output)?;

    let mut peer = twamp::Client::reach(to, console)?;
    let path = peer.path();
    // A router polices what reaches its processor.
    let rate = arguments.traffic.rate().map_or(Rate::PacketsPerSecond(100.0), |_| rate);
    let flow = arguments.flow(Direction::Forward, rate, &path)?;
    let result = peer.run(&flow, path.round_trip_ns + settings.wait_ns.unwrap_or(SECOND), console)?;
    judge_peers_trial(arguments, &result, console)
}
