//! What to test: a host, two ports, or the lab.

use std::net::{IpAddr, SocketAddr};

use clap::{ArgGroup, Args};
use wirepace_core::access::parse_host;
use wirepace_core::packet::probe::SERVER_PORT;
use wirepace_core::trial::{DataAddress, Family, LocalEnd, PortRange, ZonedAddress, needs_zone, zone_wanted};
use wirepace_core::units::Rate;
use wirepace_core::{Failure, Result};
use wirepace_engine::coordinator::{PathOptions, Router, Target};
use wirepace_engine::socket_address;

use super::engine::HostOptions;
use super::key::KeyOptions;
use super::lab::LabOptions;

/// Where streams are sent unless the user says: jive5ab's port.
pub const STREAM_PORT: u16 = 2630;
const CAUTIOUS_BPS: f64 = 100e6;

#[derive(Args)]
#[command(next_help_heading = "Target", group = ArgGroup::new("target").required(true))]
pub struct TargetOptions {
    /// A host that runs `wirepace serve`
    #[arg(value_name = "HOST[:PORT]", group = "target", value_parser = parse_target)]
    pub host: Option<(String, Option<u16>)>,
    /// Two ports of this host, joined by a cable or a device under test
    #[arg(long = "loop", value_name = "OUT,IN", group = "target", value_parser = parse_ports, display_order = 0, conflicts_with_all = ["interface", "key_file"])]
    ports: Option<(String, String)>,
    /// Two private network namespaces, made for this run
    #[arg(long, group = "target", display_order = 0, conflicts_with_all = ["interface", "key_file"])]
    lab: bool,
    #[command(flatten)]
    lab_path: LabOptions,
    /// Send test traffic to this address of the host, and not to the control connection's; in a routed loop, to an
    /// address that the router translates to IN's
    #[arg(long, value_name = "ADDR[:PORT]", conflicts_with = "lab", hide_short_help = true, value_parser = DataAddress::parse_with_zone)]
    data_address: Option<(DataAddress, Option<String>)>,
    /// Use this address of this host
    #[arg(long, value_name = "ADDR", conflicts_with_all = ["lab", "ports"], hide_short_help = true)]
    bind: Option<ZonedAddress>,
    /// Use the host's IPv4 address
    #[arg(short = '4', long, conflicts_with_all = ["lab", "ports"], hide_short_help = true)]
    ipv4: bool,
    /// Use the host's IPv6 address
    #[arg(short = '6', long, conflicts_with_all = ["lab", "ports", "ipv4"], hide_short_help = true)]
    ipv6: bool,
    /// Take this host's UDP ports from this range: flows in order from the first, and the clock probes the last
    #[arg(long, value_name = "FROM..TO", hide_short_help = true)]
    local_ports: Option<PortRange>,
    /// For --loop through a router: the addresses that OUT and IN get for the run
    #[arg(long, value_name = "A/LEN,B/LEN", requires_all = ["gateways", "ports"], conflicts_with_all = ["lab", "host"], value_parser = parse_addresses, hide_short_help = true)]
    addresses: Option<[(IpAddr, u8); 2]>,
    /// For --loop through a router: its addresses, as OUT and IN see them
    #[arg(long, value_name = "A,B", requires = "addresses", value_parser = parse_gateways, hide_short_help = true)]
    gateways: Option<[IpAddr; 2]>,
    #[command(flatten)]
    key: KeyOptions,
    #[command(flatten)]
    pub near: HostOptions,
}

impl TargetOptions {
    pub fn target(&self) -> Result<Target> {
        if self.group()?.is_some() {
            return Err(
                Failure::input("only `run` sends to a multicast group").hint("name a host that runs `wirepace serve`")
            );
        }
        Ok(match (self.host.clone(), self.ports.clone()) {
            (Some((name, port)), _) => Target::Host {
                name,
                port: port.unwrap_or(SERVER_PORT),
                key: self.key.key()?,
                data_address: self.data_address.as_ref().map(|(address, _)| *address),
            },
            (None, Some((out, input))) => Target::Loop { out, input },
            (None, None) => Target::Lab,
        })
    }

    pub fn path(&self) -> Result<PathOptions> {
        let mut path = PathOptions::default();
        path.lab = self.lab_path.checked_path()?;
        let group = self.host.as_ref().and_then(|(name, _)| name.parse::<ZonedAddress>().ok());
        let only_interface = self.near.interface.first().filter(|_| self.near.interface.len() == 1).cloned();
        let data_zone = self.data_address.as_ref().and_then(|(_, zone)| zone.clone());
        let zones = [&self.bind, &group.filter(|zoned| zoned.address.is_multicast())];
        path.local = LocalEnd {
            family: self.ipv4.then_some(Family::Ipv4).or(self.ipv6.then_some(Family::Ipv6)),
            address: self.bind.as_ref().map(|zoned| zoned.address),
            interface: data_zone
                .or(zones.into_iter().flatten().find_map(|zoned| zoned.zone.clone()))
                .or(only_interface),
            ports: self.local_ports,
        };
        if path.local.family.is_some_and(|family| Some(family) != path.local.family()) && self.data_address.is_none() {
            return Err(
                Failure::input("--bind's address is not of the family that -4 or -6 asks for").hint("leave one out")
            );
        }
        let translated = self.data_address.as_ref().map(|(address, _)| *address);
        match self.addresses.zip(self.gateways) {
            Some((addresses, gateways)) => path.router = Some(Router::new(addresses, gateways, translated)?),
            None if self.ports.is_some() && translated.is_some() => {
                return Err(Failure::input("--data-address in a loop is for a router that translates it")
                    .hint("give --addresses and --gateways too, or leave it out"));
            }
            None => {}
        }
        Ok(path)
    }

    /// The target, if it is a multicast group.
    pub fn group(&self) -> Result<Option<SocketAddr>> {
        let Some((name, port)) = &self.host else { return Ok(None) };
        let group = name.parse::<ZonedAddress>().ok().filter(|zoned| zoned.address.is_multicast());
        group.map(|group| socket_address(&group, port.unwrap_or(STREAM_PORT))).transpose()
    }

    /// The lab's delay line can't carry line rate, so this is enough to fill its bottleneck.
    pub fn delay_line_top_bps(&self) -> Option<f64> {
        self.lab_path.path().map(|path| path.wire_bps.map_or(CAUTIOUS_BPS, |bps| 2.0 * bps))
    }

    /// For commands that look for a limit.
    pub fn usual_top_rate(&self) -> Rate {
        if self.host.is_some() { self.usual_rate() } else { self.delay_line_top_bps().map_or(Rate::Max, Rate::WireBps) }
    }

    /// A path that others share is not flooded unasked.
    pub fn usual_rate(&self) -> Rate {
        let set_bps = self.host.as_ref().map(|_| CAUTIOUS_BPS).or(self.delay_line_top_bps());
        set_bps.map_or(Rate::ShareOfLine(1.0), Rate::WireBps)
    }
}

pub fn parse_ports(text: &str) -> std::result::Result<(String, String), String> {
    match text.split(',').map(str::trim).collect::<Vec<_>>()[..] {
        [out, input] if out != input && !out.is_empty() && !input.is_empty() => Ok((out.into(), input.into())),
        _ => Err("name two different ports, like eth2,eth3".into()),
    }
}

fn parse_target(text: &str) -> std::result::Result<(String, Option<u16>), String> {
    let (name, port) = parse_host(text)?;
    match name.parse::<IpAddr>() {
        Ok(address) if needs_zone(address) && !address.is_multicast() => Err(zone_wanted(address)),
        _ => Ok((name, port)),
    }
}

fn pair<T>(text: &str, parse: impl Fn(&str) -> Option<T>) -> Option<[T; 2]> {
    let (first, second) = text.split_once(',')?;
    Some([parse(first.trim())?, parse(second.trim())?])
}

fn parse_addresses(text: &str) -> std::result::Result<[(IpAddr, u8); 2], &'static str> {
    let with_prefix = |text: &str| {
        let (address, prefix_length) = text.split_once('/')?;
        address.parse().ok().zip(prefix_length.parse().ok())
    };
    pair(text, with_prefix).ok_or("write two addresses with their prefix lengths, like 198.18.0.2/24,198.19.0.2/24")
}

fn parse_gateways(text: &str) -> std::result::Result<[IpAddr; 2], &'static str> {
    pair(text, |text| text.parse().ok()).ok_or("write two addresses, like 198.18.0.1,198.19.0.1")
}
