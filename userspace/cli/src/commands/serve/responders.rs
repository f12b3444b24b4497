//! `serve --protocol`: answering other tools' clients too.

use std::net::SocketAddr;
use std::sync::Arc;

use clap::{Args, value_parser};
use wirepace_core::access::AllowList;
use wirepace_core::{Failure, Result};
use wirepace_engine::agent::Budget;
use wirepace_peers::responder::{Respond, Responder};
use wirepace_peers::{stamp, udpmon};

use crate::commands::run::protocol::Protocol;
use crate::console::Console;

#[derive(Args)]
#[group(id = "protocols")]
#[command(next_help_heading = "Other tools' clients (they need no key)")]
pub struct Options {
    /// Also answer these. STAMP's reflector answers TWAMP Light too
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    protocol: Vec<Protocol>,
    /// STAMP's UDP port [default: 862]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    stamp_port: Option<u16>,
    /// UDPmon's UDP port [default: 14233]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    udpmon_port: Option<u16>,
}

/// Each with its port.
pub struct Responders {
    stamp: Option<(Responder<stamp::Reflector>, u16)>,
    udpmon: Option<(Responder<udpmon::Udpmon>, u16)>,
}

impl Options {
    /// STAMP's port needs a privilege that the server may then give up.
    pub fn bind(&self, address: Option<SocketAddr>, allowed: &AllowList) -> Result<Responders> {
        let stamp = self.port(Protocol::Stamp, "stamp", self.stamp_port, stamp::PORT)?;
        let udpmon = self.port(Protocol::Udpmon, "udpmon", self.udpmon_port, udpmon::PORT)?;
        Ok(Responders { stamp: bind(address, stamp, allowed)?, udpmon: bind(address, udpmon, allowed)? })
    }

    fn port(&self, protocol: Protocol, name: &str, given: Option<u16>, usual: u16) -> Result<Option<u16>> {
        let is_wanted = self.protocol.contains(&protocol);
        if given.is_some() && !is_wanted {
            return Err(Failure::input(format!("--{name}-port is for a responder that is off"))
                .hint(format!("add --protocol {name}")));
        }
        Ok(is_wanted.then_some(given.unwrap_or(usual)))
    }
}

fn bind<R: Respond + Default>(
    address: Option<SocketAddr>,
    port: Option<u16>,
    allowed: &AllowList,
) -> Result<Option<(Responder<R>, u16)>> {
    port.map(|port| Ok((Responder::bind_at(R::default(), address, port, allowed.clone())?, port))).transpose()
}

impl Responders {
    /// Threads inherit capabilities, so give those up first.
    pub fn start(self, budget: &Arc<Budget>, cpus: Option<Vec<usize>>, console: &mut Console) -> Result<()> {
        start(self.stamp, budget, cpus.clone(), console).and_then(|()| start(self.udpmon, budget, cpus, console))
    }
}

fn start<R: Respond>(
    bound: Option<(Responder<R>, u16)>,
    budget: &Arc<Budget>,
    cpus: Option<Vec<usize>>,
    console: &mut Console,
) -> Result<()> {
    let Some((responder, port)) = bound else { return Ok(()) };
    console.print(&[format!("Also answering {} on UDP port {port}, with no key.", R::NAME)]);
    responder.start(budget.clone(), cpus)
}
