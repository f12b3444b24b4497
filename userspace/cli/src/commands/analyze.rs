//! `wirepace analyze`: the metrics of a trace or a capture.

use std::path::PathBuf;

use clap::Args;
use wirepace_core::Result;
use wirepace_core::packet::probe::SERVER_PORT;
use wirepace_core::results::record::Record;
use wirepace_core::units::parse_duration;
use wirepace_engine::coordinator::Observer;
use wirepace_trace::{Analysis, Options, analyze_files};

use crate::console::Console;
use crate::options::{OutputOptions, ThresholdOptions};

/// The same metrics, from a per-packet CSV trace or a capture
///
/// The times are taken as the file gives them.
#[derive(Args)]
#[command(after_help = "Examples:
  wirepace analyze trace.csv
  wirepace analyze tap.pcap --remove-drift --json
  wirepace analyze tap.pcap*.zst")]
pub struct Arguments {
    /// A CSV with the columns sequence, send_ns and receive_ns, or a pcap or pcapng capture, plain or in gzip or zstd.
    /// Several files are one rotated capture; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Take out a steady drift between the two clocks
    #[arg(long)]
    remove_drift: bool,
    /// A packet is lost if it comes this much after a later one [default: 1s]
    #[arg(long, value_name = "D", value_parser = parse_duration)]
    wait: Option<i64>,
    /// The server's UDP port, which marks the probes in a capture
    #[arg(long, value_name = "N", default_value_t = SERVER_PORT)]
    port: u16,
    #[command(flatten)]
    thresholds: ThresholdOptions,
    #[command(flatten)]
    output: OutputOptions,
}

pub fn run(arguments: &Arguments, console: &mut Console) -> Result<()> {
    let files: Vec<_> = arguments.files.iter().map(PathBuf::as_path).collect();
    console.files_in_use.clone_from(&arguments.files);
    console.open_files(&arguments.output)?;
    let options = Options { wait_ns: arguments.wait, remove_drift: arguments.remove_drift, port: arguments.port };
    let Analysis { mut result, tallies, rounding_ns } = analyze_files(&files, &options, || console.is_interrupted())?;
    for (flow, tally) in result.flows.iter().zip(tallies) {
        console.record(Record::Histograms {
            trial: 0,
            flow: flow.name.clone(),
            histograms: Box::new(tally.histograms),
        });
    }
    console.record(Record::Result { trial: 0, result: result.clone() });
    // A threshold is for the file's own clocks, whose relation can't be known here.
    for delay in result.flows.iter_mut().flat_map(|flow| &mut flow.delay_ns) {
        delay.basis.error_bound = Some(rounding_ns);
    }
    console.assessment = arguments.thresholds.thresholds().assess(&result);
    Ok(())
}
