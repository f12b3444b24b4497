//! `wirepace tcp`: the kernel's TCP on the same path.

use clap::Args;
use wirepace_core::Result;
use wirepace_core::experiment::Common;
use wirepace_core::experiment::requirements::Requirements;
use wirepace_core::experiment::tcp::Tcp;
use wirepace_core::trial::{FlowSettings, TcpSpec, check_flow_count};
use wirepace_core::units::{Rate, parse_bps, parse_bytes, parse_duration, parse_list, parse_positive_duration};

use crate::baseline::{self, BaselineOptions};
use crate::client::conduct_and_judge;
use crate::console::Console;
use crate::far_host::FarHostOptions;
use crate::options::protocol::IPERF3_TCP;
use crate::options::{DscpOptions, List, LiveOptions, THRESHOLDS, WayOptions, parse_rates};

/// What does TCP make of the same path?
#[derive(Args)]
#[command(after_help = "  wirepace tcp far.example.org --flows 4 --congestion bbr
  wirepace tcp far.example.org --windows 64K,256K,1M,4M --time 5s")]
pub struct Arguments {
    #[command(flatten)]
    far_host: FarHostOptions,
    #[command(flatten)]
    ways: WayOptions,
    /// How long each trial lasts
    #[arg(long, value_name = "D", default_value = "10s", value_parser = parse_positive_duration)]
    time: i64,
    /// The congestion control, like bbr [default: the sending host's]
    #[arg(long, value_name = "NAME")]
    congestion: Option<String>,
    /// Socket buffers, like 256K; a list makes a sweep
    ///
    /// They are set at both ends, and K is 1024. By default the kernel tunes them.
    #[arg(long, visible_alias = "windows", value_name = "LIST", value_parser = parse_windows)]
    window: Option<List<u32>>,
    /// Pace each stream at this wire rate, or a list
    #[arg(long, visible_alias = "rates", value_name = "LIST", value_parser = parse_rates)]
    rate: Option<List<Rate>>,
    /// Send with sendfile, which doesn't copy the data
    #[arg(long, hide_short_help = true)]
    zero_copy: bool,
    #[command(flatten)]
    marks: DscpOptions,
    /// The least goodput of all streams together, in every trial
    #[arg(long, value_name = "R", value_parser = parse_bps, help_heading = THRESHOLDS)]
    min_rate: Option<f64>,
    /// The greatest round trip allowed under load
    #[arg(long, value_name = "D", value_parser = parse_duration, help_heading = THRESHOLDS)]
    max_delay: Option<i64>,
    #[command(flatten)]
    baseline: BaselineOptions,
    #[command(flatten)]
    output: LiveOptions,
    /// How often to report
    #[arg(long, value_name = "D", default_value = "1s", value_parser = parse_positive_duration, hide_short_help = true)]
    interval: i64,
}

fn parse_windows(text: &str) -> std::result::Result<List<u32>, String> {
    Ok(List(parse_list(text, parse_bytes)?.into_iter().map(|bytes| bytes as u32).collect()))
}

pub fn run(arguments: &Arguments, console: &mut Console) -> Result<()> {
    let (ways, streams) = (arguments.ways.directions(), arguments.ways.flows);
    check_flow_count(streams.saturating_mul(ways.len()))?;
    let baseline = arguments.baseline.read(console)?;
    let mut far_host = arguments.far_host.open(&IPERF3_TCP, &arguments.output, console)?;
    let common =
        Common { direction: ways[0], settings: FlowSettings::default(), path: far_host.path(ways[0], console)? };
    // Both ends hold to one segment size.
    let largest_payload =
        common.path.largest_payload.min(far_host.path(ways[ways.len() - 1], console)?.largest_payload);
    let wire_bits = common.path.encapsulation.wire_bits(largest_payload);
    let base = TcpSpec {
        directions: ways.iter().flat_map(|way| std::iter::repeat_n(*way, streams)).collect(),
        duration_ns: arguments.time,
        interval_ns: arguments.interval,
        congestion: arguments.congestion.clone(),
        window_bytes: None,
        wire_bps: None,
        clamps_mss: false,
        zero_copy: arguments.zero_copy,
        dscp: arguments.marks.dscp,
        largest_payload,
        wire_bits,
    };
    let windows = arguments.window.as_ref().map_or(vec![None], |list| list.0.iter().copied().map(Some).collect());
    let in_bps =
        |rate: &Rate| Ok(common.path.gap_ns(*rate, largest_payload)?.map(|gap_ns| (wire_bits * 1e9 / gap_ns).round()));
    let rates = arguments
        .rate
        .as_ref()
        .map_or(&[Rate::Max][..], |list| &list.0)
        .iter()
        .map(in_bps)
        .collect::<Result<Vec<_>>>()?;
    let (tcp, requirements) = (
        Tcp::new(common, &base, &windows, &rates)?,
        Requirements { min_rate_bps: arguments.min_rate, max_delay_ns: arguments.max_delay },
    );
    baseline.iter().try_for_each(|baseline| baseline.check_tcp(tcp.trials()))?;
    let judge = |summary: &_, _: &[_], is_finished| requirements.of_tcp(summary, is_finished);
    let outcome = conduct_and_judge(tcp, console, |it, console| far_host.run_experiment(it, console), judge);
    outcome.and(baseline::judge(baseline.as_ref(), console))
}
