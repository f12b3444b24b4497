//! What to test: a host, two ports, or the lab.

use std::net::IpAddr;

use clap::{ArgGroup, Args};
use wirepace_core::Result;
use wirepace_core::access::parse_host;
use wirepace_core::packet::probe::SERVER_PORT;
use wirepace_core::units::Rate;
use wirepace_engine::coordinator::Target;

use super::key::KeyOptions;

#[derive(Args)]
#[command(next_help_heading = "Target", group = ArgGroup::new("target").required(true))]
pub struct TargetOptions {
    /// A host that runs `wirepace serve`
    #[arg(value_name = "HOST[:PORT]", group = "target", value_parser = parse_host)]
    host: Option<(String, Option<u16>)>,
    /// Two ports of this host, joined by a cable or a device under test
    #[arg(long = "loop", value_name = "OUT,IN", group = "target", value_parser = parse_ports, conflicts_with = "interface")]
    ports: Option<(String, String)>,
    /// Two private network namespaces, made for this run
    #[arg(long, group = "target", conflicts_with = "interface")]
    lab: bool,
    /// Send test traffic to this address of the host, and not to the control connection's
    #[arg(long, value_name = "ADDR", conflicts_with_all = ["lab", "ports"])]
    data_address: Option<IpAddr>,
    #[command(flatten)]
    key: KeyOptions,
}

impl TargetOptions {
    pub fn target(&self) -> Result<Target> {
        Ok(match (self.host.clone(), self.ports.clone()) {
            (Some((name, port)), _) => Target::Host {
                name,
                port: port.unwrap_or(SERVER_PORT),
                key: self.key.key()?,
                data_address: self.data_address.map(|ip| ip.to_canonical()),
            },
            (None, Some((out, input))) => Target::Loop { out, input },
            (None, None) => Target::Lab,
        })
    }

    /// The host, and its port if one was given.
    pub fn host(&self) -> Option<(String, Option<u16>)> {
        self.host.clone()
    }

    /// For commands that look for a limit.
    pub fn usual_top_rate(&self) -> Rate {
        if self.host.is_some() { self.usual_rate() } else { Rate::Max }
    }

    /// A path that others share is not flooded unasked.
    pub fn usual_rate(&self) -> Rate {
        if self.host.is_some() { Rate::WireBps(100e6) } else { Rate::ShareOfLine(1.0) }
    }
}

fn parse_ports(text: &str) -> std::result::Result<(String, String), String> {
    match text.split(',').map(str::trim).collect::<Vec<_>>()[..] {
        [out, input] if out != input && !out.is_empty() && !input.is_empty() => Ok((out.into(), input.into())),
        _ => Err("name two different ports, like eth2,eth3".into()),
    }
}
