//! `wirepace diagnose`: why a transfer on this path is slow.

use clap::Args;
use wirepace_core::Result;
use wirepace_core::experiment::Common;
use wirepace_core::experiment::diagnose::{Diagnose, Limits};
use wirepace_core::findings::Note;
use wirepace_core::trial::{Direction, FlowSettings};
use wirepace_core::units::{parse_bps, parse_positive_duration};

use crate::client::conduct_and_judge;
use crate::console::Console;
use crate::far_host::FarHostOptions;
use crate::options::protocol::{IPERF3_DIAGNOSIS, Protocol};
use crate::options::{DscpOptions, LiveOptions};

/// Why is a transfer on this path slow?
///
/// It runs TCP each way as an application would, and then the trials that tell the possible causes apart. It names a
/// cause only on evidence, with where it is and its fix.
#[derive(Args)]
#[command(after_help = "It takes up to two minutes, and fills the path for some of that time.
  wirepace diagnose far.example.org --rate 1G --html diagnosis.html
  wirepace diagnose far.example.org --protocol iperf3")]
pub struct Arguments {
    #[command(flatten)]
    far_host: FarHostOptions,
    /// The most that it may offer, on the wire [default: the speed of the slower port]
    #[arg(long, value_name = "R", value_parser = parse_bps, help_heading = "Traffic")]
    rate: Option<f64>,
    /// The congestion control that your application uses, like cubic [default: each host's]
    #[arg(long, value_name = "NAME", help_heading = "Traffic")]
    congestion: Option<String>,
    /// The longest that one trial may last; short ones show fewer causes [default: 2s to 8s]
    #[arg(long, value_name = "D", value_parser = parse_positive_duration, help_heading = "Traffic", hide_short_help = true)]
    time: Option<i64>,
    #[command(flatten)]
    marks: DscpOptions,
    #[command(flatten)]
    output: LiveOptions,
}

pub fn run(arguments: &Arguments, console: &mut Console) -> Result<()> {
    let wire_bps = arguments.rate.or(arguments.far_host.target.delay_line_top_bps());
    let has_far_agent = arguments.far_host.protocol == Protocol::Wirepace;
    let limits = Limits { wire_bps, duration_ns: arguments.time };
    let mut far_host = arguments.far_host.open(&IPERF3_DIAGNOSIS, &arguments.output, console)?;
    let settings = FlowSettings { dscp: arguments.marks.dscp, ..FlowSettings::default() };
    let mut way = |direction| far_host.path(direction, console).map(|path| Common { direction, settings, path });
    let ways = [way(Direction::Forward)?, way(Direction::Reverse)?];
    let mut diagnose = Diagnose::new(ways, limits, arguments.congestion.as_deref())?;
    if !has_far_agent {
        diagnose.do_without_far_agent();
    }
    console.note(Note::LoadOffered { most_bps: limits.wire_bps });
    conduct_and_judge(diagnose, console, |it, console| far_host.run_experiment(it, console), |_, _, _| None)
}
