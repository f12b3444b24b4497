//! `wirepace diagnose`: why a transfer on this path is slow.

use clap::Args;
use wirepace_core::Result;
use wirepace_core::experiment::Common;
use wirepace_core::experiment::diagnose::{Diagnose, Limits};
use wirepace_core::findings::Note;
use wirepace_core::trial::{Direction, FlowSettings};
use wirepace_core::units::{parse_bps, parse_positive_duration};
use wirepace_engine::coordinator::Coordinator;

use crate::client::conduct;
use crate::console::Console;
use crate::options::{DscpOptions, LiveOptions, TargetOptions, XdpOptions};

/// Why is a transfer on this path slow?
///
/// It runs TCP each way as an application would, and then the trials that tell the possible causes apart. It names a
/// cause only on evidence, with where it is and its fix.
#[derive(Args)]
#[command(after_help = "It takes up to two minutes, and fills the path for some of that time.
  wirepace diagnose far.example.org --rate 1G --html diagnosis.html")]
pub struct Arguments {
    #[command(flatten)]
    target: TargetOptions,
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
    let (target, route) = (arguments.target.target()?, arguments.target.path()?);
    let limits =
        Limits { wire_bps: arguments.rate.or(arguments.target.delay_line_top_bps()), duration_ns: arguments.time };
    console.open(&arguments.output)?;
    let host = arguments.target.near.for_agent(&XdpOptions::default());
    let mut coordinator = Coordinator::open_by(route, target, host, None, console)?;
    let settings = FlowSettings { dscp: arguments.marks.dscp, ..FlowSettings::default() };
    let mut way = |direction| coordinator.path(direction, console).map(|path| Common { direction, settings, path });
    let ways = [way(Direction::Forward)?, way(Direction::Reverse)?];
    let diagnose = Diagnose::new(ways, limits, arguments.congestion.as_deref())?;
    console.note(Note::LoadOffered { most_bps: limits.wire_bps });
    conduct(coordinator, diagnose, console)
}
