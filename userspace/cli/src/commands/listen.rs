//! `wirepace listen`: someone else's stream, as it arrives.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use clap::{Args, ValueEnum};
use wirepace_core::access::parse_host;
use wirepace_core::listen::{ByteOrder, Counter, Format, ListenSpec};
use wirepace_core::results::record::{Interval, Record, TraceRow};
use wirepace_core::time::SECOND;
use wirepace_core::trial::ZonedAddress;
use wirepace_core::trial::{Limit, MOST_PACKETS, Thresholds};
use wirepace_core::units::{parse_duration, parse_positive_duration, parse_share};
use wirepace_core::{Failure, Result, show};
use wirepace_engine::coordinator::Observer;
use wirepace_engine::listen::listen;
use wirepace_engine::socket_address;
use wirepace_report::text::TrialText;
use wirepace_report::text::progress::Progress;

use crate::console::Console;
use crate::options::STREAM_PORT;
use crate::options::{HostOptions, MetricsOptions, OutputOptions, ReceiverOptions};

const USUAL_LIMIT: Limit = Limit::TimeNs(10 * SECOND);

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Form {
    Vtp,
    Fila10g,
    Vdif,
    Wirepace,
}

#[derive(Args)]
#[command(
    after_help = "Each source (address and port) is one flow, up to 64. Without --time or --count, it listens for 10 s.

Examples:
  wirepace listen --interface eth2 --time 1h --max-loss 0%
  wirepace listen 46227 --format vdif --engine kernel --json
  wirepace listen 233.252.0.1:7148 --interface eth2 --counter 8 --counter-bytes 4"
)]
pub struct Arguments {
    /// Where the stream is sent: PORT, or ADDR:PORT with an address of this host or a multicast group
    #[arg(value_name = "[ADDR:]PORT", default_value = "2630", value_parser = parse_destination)]
    destination: SocketAddr,
    /// Measure only packets from this address; a group is joined for this source alone
    #[arg(long, value_name = "ADDR")]
    source: Option<IpAddr>,
    /// How long to listen, from the first packet; it waits as long for that
    #[arg(long, value_name = "D", value_parser = parse_positive_duration)]
    time: Option<i64>,
    /// Stop when the sources have sent this many packets, in place of --time
    #[arg(long, value_name = "N", conflicts_with = "time", value_parser = clap::value_parser!(u64).range(2..=MOST_PACKETS))]
    count: Option<u64>,
    /// A packet is lost once it is this much overdue
    #[arg(long, value_name = "D", default_value = "1s", value_parser = parse_duration)]
    wait: i64,
    /// Exit with status 1 if any source loses more than this, like 0.1%
    #[arg(long, value_name = "SHARE", value_parser = parse_share)]
    max_loss: Option<f64>,
    #[command(flatten)]
    format: FormatOptions,
    #[command(flatten)]
    host: HostOptions,
    #[command(flatten)]
    receiver: ReceiverOptions,
    #[command(flatten)]
    output: OutputOptions,
    #[command(flatten)]
    metrics: MetricsOptions,
    /// How often to report
    #[arg(long, value_name = "D", default_value = "1s", value_parser = parse_positive_duration)]
    interval: i64,
}

#[derive(Args)]
#[command(next_help_heading = "The packets' numbers")]
struct FormatOptions {
    /// VDIF behind a 64-bit sequence number, behind a 32-bit one, or alone; or the probes of `wirepace run`
    #[arg(long, value_enum, default_value = "vtp")]
    format: Form,
    /// With --format vdif, each thread's frames in a second [default: learnt from the stream]
    #[arg(long, value_name = "N", conflicts_with = "counter")]
    frame_rate: Option<u32>,
    /// In place of VDIF, a counter at this offset in the UDP payload
    #[arg(long, value_name = "OFFSET", conflicts_with = "format")]
    counter: Option<usize>,
    /// The counter's width, from 1 to 8
    #[arg(long, value_name = "N", default_value_t = 8, requires = "counter")]
    counter_bytes: usize,
    /// The counter is little-endian
    #[arg(long, requires = "counter")]
    little_endian: bool,
    /// By how much the counter rises with each packet
    #[arg(long, value_name = "N", default_value_t = 1, requires = "counter")]
    step: u64,
}

fn parse_destination(text: &str) -> std::result::Result<SocketAddr, String> {
    if let Ok(port) = text.parse::<u16>() {
        return Ok((Ipv4Addr::UNSPECIFIED, port).into());
    }
    let (address, port) = parse_host(text).map_err(|_| "write it like 2630, 192.0.2.1:2630 or [::]:2630")?;
    socket_address(&address.parse::<ZonedAddress>()?, port.unwrap_or(STREAM_PORT)).map_err(|why| why.message)
}

impl FormatOptions {
    fn format(&self) -> Result<Format> {
        let order = if self.little_endian { ByteOrder::Little } else { ByteOrder::Big };
        Ok(match (self.counter, self.format, self.frame_rate) {
            (Some(offset), ..) => {
                Format::Counter(Counter { offset, bytes: self.counter_bytes, order, step: self.step })
            }
            (None, Form::Vdif, frames_per_second) => Format::Vdif { frames_per_second },
            (None, Form::Vtp, None) => Format::Vtp,
            (None, Form::Wirepace, None) => Format::PROBE,
            (None, Form::Fila10g, None) => Format::Fila10g,
            (None, _, Some(_)) => {
                return Err(Failure::input("--frame-rate is for frames with no sequence number")
                    .hint("leave it out, or use --format vdif"));
            }
        })
    }
}

/// Sources aren't known at the start and have no delay, so their intervals get a table of their own.
struct BySource<'a> {
    console: &'a mut Console,
    has_heading: bool,
}

fn columns([time, rate, packets, lost, reordered, duplicates, source]: [String; 7]) -> String {
    format!("{time:>9}{rate:>14}{packets:>12}{lost:>10}{reordered:>11}{duplicates:>12}  {source}")
}

fn row(interval: &Interval) -> String {
    columns([
        format!("{:.2} s", interval.end_ns as f64 / 1e9),
        interval.wire_bps.map_or("-".into(), show::bps),
        show::count(interval.received),
        show::count(interval.lost),
        show::count(interval.reordered),
        show::count(interval.duplicates),
        interval.flow.clone(),
    ])
}

impl Observer for BySource<'_> {
    fn record(&mut self, record: Record) {
        let lines = match &record {
            Record::Interval(interval) => {
                let heading = ["time", "received", "packets", "lost", "reordered", "duplicates", "source"];
                let is_first = !std::mem::replace(&mut self.has_heading, true);
                is_first.then(|| columns(heading.map(String::from))).into_iter().chain([row(interval)]).collect()
            }
            other => TrialText::brief().lines(other),
        };
        self.console.record(record.clone());
        self.console.print_record(&record, lines);
    }

    fn trace(&mut self, flow: usize, rows: &[TraceRow]) {
        self.console.trace(flow, rows);
    }

    fn is_interrupted(&self) -> bool {
        self.console.is_interrupted()
    }
}

pub fn run(arguments: &Arguments, console: &mut Console) -> Result<()> {
    let spec = ListenSpec {
        destination: arguments.destination,
        only_from: arguments.source,
        format: arguments.format.format()?,
        limit: arguments.count.map(Limit::Count).or(arguments.time.map(Limit::TimeNs)).unwrap_or(USUAL_LIMIT),
        interval_ns: arguments.interval,
        wait_ns: arguments.wait,
        receiver: arguments.receiver.choice()?,
    };
    spec.validate()?;
    console.open_files(&arguments.output, None, None)?;
    console.follow(Progress::default());
    let result = listen(
        &spec,
        &arguments.host.for_agent(),
        &mut arguments.metrics.watch(&mut BySource { console, has_heading: false })?,
    )?;
    console.judge(Thresholds { max_loss: arguments.max_loss, ..Thresholds::default() }, &result)?;
    result.failure().map_or(Ok(()), Err)
}
