//! `wirepace serve`: the far end of every test.

mod log;
mod responders;

use std::net::IpAddr;

use clap::Args;
use wirepace_core::packet::probe::SERVER_PORT;
use wirepace_core::trial::ZonedAddress;
use wirepace_core::{Result, show};
use wirepace_engine::agent::{Activity, IntervalHook, Limits, ServerOptions};
use wirepace_engine::control::key::Key;
use wirepace_engine::server::{self, Server};
use wirepace_engine::socket_address;
use wirepace_report::export::metrics::ProcessMetric;

use crate::console::Console;
use crate::options::{AccessOptions, HostOptions, KeyOptions, MetricsOptions, XdpOptions};
use crate::signals;

const FIRST_FREE_PORT: u16 = 1024;

/// Be the far end of tests
#[derive(Args)]
#[command(after_help = "With no key in WIREPACE_KEY or --key-file, it makes one and prints the other end's command.
  wirepace serve --interface eth2 --cpus 4,5 --key-file /etc/wirepace/key
  wirepace serve --allow 192.0.2.0/24 --max-rate 2G --max-time 1h --metrics 9230")]
pub struct Arguments {
    /// Listen on this address only
    #[arg(long, value_name = "ADDR")]
    bind: Option<ZonedAddress>,
    /// For TCP control and UDP test traffic alike
    #[arg(long, value_name = "N", default_value_t = SERVER_PORT, value_parser = clap::value_parser!(u16).range(1..))]
    port: u16,
    #[command(flatten)]
    key: KeyOptions,
    /// Ask for no key: anyone who reaches the port can run tests, within modest limits
    #[arg(long, conflicts_with = "key_file")]
    open: bool,
    #[command(flatten)]
    access: AccessOptions,
    #[command(flatten)]
    host: HostOptions,
    #[command(flatten)]
    xdp: XdpOptions,
    #[command(flatten)]
    protocols: responders::Options,
    #[command(flatten)]
    metrics: MetricsOptions,
}

fn describe(limits: &Limits) -> String {
    let clients = limits.clients.map(|most| show::counted(most as u64, "client"));
    let rate = limits.rate_bps.map(|most| format!("{} in all", show::bps(most)));
    let time = limits.time_ns.map(|most| format!("{} a trial", show::ns(most as f64)));
    format!("up to {}", [clients, rate, time].into_iter().flatten().collect::<Vec<_>>().join(", "))
}

fn figures(Activity { clients, rate_bps, trials, refusals }: Activity) -> Vec<ProcessMetric> {
    vec![
        ProcessMetric::Gauge("server_clients", "Clients that are connected", clients as f64),
        ProcessMetric::Gauge(
            "server_wire_bits_per_second",
            "What the running paced flows have asked for, both ways",
            rate_bps as f64,
        ),
        ProcessMetric::Counter("server_trials", "Trials that were admitted", trials),
        ProcessMetric::Counter("server_refusals", "Connections and requests that were refused", refusals),
    ]
}

pub fn run(arguments: &Arguments, console: &mut Console) -> Result<()> {
    let given = if arguments.open { None } else { arguments.key.key()? };
    let made = (given.is_none() && !arguments.open).then(Key::generate).transpose()?;
    let key = made.as_deref().map(Key::from_text).transpose()?.or(given);
    let bind = arguments.bind.as_ref().map(|address| socket_address(address, 0)).transpose()?;
    let responders = arguments.protocols.bind(bind, &arguments.access.allowed(), arguments.open)?;
    // Before any thread starts, since each has capabilities of its own. Every flow binds the server's port again.
    server::shed_privileges(arguments.port < FIRST_FREE_PORT)?;
    let (limits, metrics) = (arguments.access.limits(arguments.open), arguments.metrics.wanted());
    let described = describe(&limits);
    let on_interval = metrics.clone().map(|seen| {
        Box::new(move |interval: &_, sender| seen.lock().add_interval(interval, Some(sender))) as IntervalHook
    });

    let host = arguments.host.for_agent(&arguments.xdp);
    let options = ServerOptions { limits, on_interval };
    let server = Server::bind_in_zone(arguments.bind.clone(), arguments.port, key, options, host)?;
    let activity = server.watch();
    arguments.metrics.serve(metrics, move || figures(activity()))?;

    let mut host = match bind.map(|local| local.ip()).filter(|address| !address.is_unspecified()) {
        Some(IpAddr::V6(address)) if address.is_unicast_link_local() => format!("[{address}%INTERFACE]"),
        Some(IpAddr::V6(address)) => format!("[{address}]"),
        Some(address) => address.to_string(),
        None => std::fs::read_to_string("/proc/sys/kernel/hostname").map_or("HOST".into(), |name| name.trim().into()),
    };
    if arguments.port != SERVER_PORT {
        host += &format!(":{}", arguments.port);
    }
    let key = match made {
        Some(key) => format!("WIREPACE_KEY={key} "),
        None if arguments.open => String::new(),
        None => "WIREPACE_KEY=<the same key> ".into(),
    };
    let access = if arguments.open { ", open to anyone" } else { "" };
    console.print(&[
        format!("Listening on TCP and UDP port {}{access}, for {described}.", arguments.port),
        "On the other host, run:".into(),
        String::new(),
        format!("  {key}wirepace run {host}"),
        String::new(),
    ]);
    let log = log::Log::start(std::io::stderr())?;
    let writer = log.clone();
    tracing_subscriber::fmt().with_writer(move || writer.clone()).with_target(false).log_internal_errors(false).init();
    responders.into_iter().try_for_each(|start| start(&server, console))?;
    server.run(|| signals::caught().is_some());
    log.finish();
    Ok(())
}
