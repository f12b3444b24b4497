//! Groups of options that mean the same in every command that takes them. `-h` leaves out the less common ones.

mod access;
mod engine;
mod key;
mod lab;
mod lists;
mod metrics;
pub mod protocol;
mod target;
mod traffic;
mod vdif;

pub use access::AccessOptions;
pub use engine::{
    Choice, DscpOptions, EndOptions, FlowGroup, FlowOptions, HostOptions, PacingOptions, Without, XdpOptions, choice,
    chosen,
};
pub use key::{KeyOptions, read_key};
pub use lists::{List, SizesOptions, parse_rates, parse_spacings};
pub use metrics::{MetricsOptions, SharedMetrics};
pub use target::{STREAM_PORT, TargetOptions, parse_ports};
pub use traffic::{LimitOptions, MixOptions, TrafficOptions, WayOptions, parse_payload};
pub use vdif::VdifOptions;

use std::path::PathBuf;

use clap::Args;
use wirepace_core::trial::Thresholds;
use wirepace_core::units::{parse_duration, parse_share};

pub const THRESHOLDS: &str = "Thresholds (exit status 1 if not met)";

#[derive(Args)]
#[command(next_help_heading = "Output")]
pub struct OutputOptions {
    /// Print one JSON document, whatever happens
    #[arg(long)]
    json: bool,
    /// Write the result file (JSON Lines) as the run goes
    #[arg(long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Write a page with plots when the run ends
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,
    /// Also print the histograms, and every flow and event in full
    #[arg(long, conflicts_with = "json", hide_short_help = true)]
    pub verbose: bool,
    /// Print nothing for a pass, and otherwise at most ten lines
    #[arg(long, conflicts_with_all = ["json", "verbose"], hide_short_help = true)]
    pub quiet: bool,
    /// Overwrite files that exist
    #[arg(long, hide_short_help = true)]
    pub force: bool,
}

/// For a command that measures as it runs.
#[derive(Args)]
pub struct LiveOptions {
    #[command(flatten)]
    pub files: OutputOptions,
    /// Show rates and counts full-screen while the run lasts
    #[arg(long, conflicts_with_all = ["json", "quiet"], hide_short_help = true)]
    pub live: bool,
}

#[derive(Args)]
#[command(next_help_heading = THRESHOLDS)]
pub struct ThresholdOptions {
    /// The most that any flow may lose or have corrupted, like 0.1%
    #[arg(long, value_name = "SHARE", value_parser = parse_share)]
    max_loss: Option<f64>,
    /// The greatest one-way delay allowed, with the clocks' error counted in
    #[arg(long, value_name = "D", value_parser = parse_duration)]
    max_delay: Option<i64>,
}

impl ThresholdOptions {
    pub fn thresholds(&self) -> Thresholds {
        Thresholds { max_loss: self.max_loss, max_delay_ns: self.max_delay }
    }
}
