//! `wirepace listen`: someone else's stream, as it arrives.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use clap::{Args, ValueEnum};
use wirepace_core::access::parse_host;
use wirepace_core::listen::{ByteOrder, Counter, Format, ListenSpec};
use wirepace_core::trial::{EndChoice, Engine, Limit, MOST_PACKETS, Thresholds, XdpMode, ZonedAddress};
use wirepace_core::units::{parse_duration, parse_positive_duration, parse_share};
use wirepace_core::{Failure, Result};
use wirepace_engine::listen::listen;
use wirepace_engine::socket_address;

use crate::console::Console;
use crate::options::{Choice, HostOptions, LiveOptions, MetricsOptions, STREAM_PORT, XdpOptions, choice, chosen};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Form {
    Vtp,
    Fila10g,
    Vdif,
    Wirepace,
}

/// What does someone else's stream look like on arrival?
///
/// Each source (address and port) is one flow, up to 64. Each of --cpus gets a worker.
#[derive(Args)]
#[command(after_help = "  wirepace listen --interface eth2 --time 1h --max-loss 0%
  wirepace listen 233.252.0.1:7148 --interface eth2 --counter 8 --counter-bytes 4")]
pub struct Arguments {
    /// Where the stream is sent: PORT, or ADDR:PORT with an address of this host or a multicast group
    #[arg(value_name = "[ADDR:]PORT", default_value = "2630", value_parser = parse_destination)]
    destination: SocketAddr,
    /// Measure only packets from this address; a group is joined for this source alone
    #[arg(long, value_name = "ADDR", hide_short_help = true)]
    source: Option<IpAddr>,
    /// How long to wait for a first packet, and then listen
    #[arg(long, value_name = "D", default_value = "10s", value_parser = parse_positive_duration)]
    time: i64,
    /// Stop when the sources have sent this many packets, in place of --time
    #[arg(long, value_name = "N", conflicts_with = "time", value_parser = clap::value_parser!(u64).range(2..=MOST_PACKETS), hide_short_help = true)]
    count: Option<u64>,
    /// A packet is lost once it is this much overdue
    #[arg(long, value_name = "D", default_value = "1s", value_parser = parse_duration, hide_short_help = true)]
    wait: i64,
    /// Exit with status 1 if any source loses more than this, like 0.1%
    #[arg(long, value_name = "SHARE", value_parser = parse_share)]
    max_loss: Option<f64>,
    #[command(flatten)]
    format: FormatOptions,
    #[command(flatten)]
    host: HostOptions,
    /// The engine that receives
    #[arg(long, value_parser = choice(Engine::NAMED))]
    engine: Option<Choice<Engine>>,
    /// The AF_XDP engine's mode
    #[arg(long, value_name = "MODE", value_parser = choice(XdpMode::NAMED), hide_short_help = true)]
    xdp_mode: Option<Choice<XdpMode>>,
    #[command(flatten)]
    xdp: XdpOptions,
    #[command(flatten)]
    output: LiveOptions,
    #[command(flatten)]
    metrics: MetricsOptions,
    /// How often to report
    #[arg(long, value_name = "D", default_value = "1s", value_parser = parse_positive_duration, hide_short_help = true)]
    interval: i64,
}

#[derive(Args)]
#[command(next_help_heading = "The packets' numbers")]
struct FormatOptions {
    /// VDIF behind a 64-bit sequence number, behind a 32-bit one, or alone; or the probes of `wirepace run`
    #[arg(long, value_enum, default_value = "vtp")]
    format: Form,
    /// With --format vdif, each thread's frames in a second [default: learnt from the stream]
    #[arg(long, value_name = "N", conflicts_with = "counter", hide_short_help = true)]
    frame_rate: Option<u32>,
    /// In place of VDIF, a counter at this offset in the UDP payload
    #[arg(long, value_name = "OFFSET", conflicts_with = "format")]
    counter: Option<usize>,
    /// The counter's width, from 1 to 8
    #[arg(long, value_name = "N", default_value_t = 8, requires = "counter", hide_short_help = true)]
    counter_bytes: usize,
    /// The counter is little-endian
    #[arg(long, requires = "counter", hide_short_help = true)]
    little_endian: bool,
    /// By how much the counter rises with each packet
    #[arg(long, value_name = "N", default_value_t = 1, requires = "counter", hide_short_help = true)]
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

pub fn run(arguments: &Arguments, console: &mut Console) -> Result<()> {
    let (engine, xdp_mode) = (chosen(arguments.engine), chosen(arguments.xdp_mode));
    let of_xdp = xdp_mode.map(|_| "--xdp-mode").or(arguments.xdp.ring.map(|_| "--ring"));
    if let Some(option) = of_xdp.filter(|_| engine == Some(Engine::Kernel)) {
        return Err(Failure::input(format!("{option} is for the xdp engine")).hint(format!("leave out {option}")));
    }
    let spec = ListenSpec {
        destination: arguments.destination,
        only_from: arguments.source,
        format: arguments.format.format()?,
        limit: arguments.count.map_or(Limit::TimeNs(arguments.time), Limit::Count),
        interval_ns: arguments.interval,
        wait_ns: arguments.wait,
        receiver: EndChoice { engine, xdp_mode, socket_mode: None },
    };
    spec.validate()?;
    console.open(&arguments.output)?;
    console.serve_metrics(&arguments.metrics)?;
    let result = listen(&spec, &arguments.host.for_agent(&arguments.xdp), console)?;
    console.assessment = Thresholds { max_loss: arguments.max_loss, ..Thresholds::default() }.assess(&result);
    result.failure().map_or(Ok(()), Err)
}
