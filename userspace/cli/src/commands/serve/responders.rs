//! `serve --protocol`: answering other tools' clients too.

use std::net::SocketAddr;

use clap::{Args, value_parser};
use wirepace_core::access::AllowList;
use wirepace_core::{Failure, Result};
use wirepace_engine::server::Server;
use wirepace_peers::responder::{Respond, Responder};
use wirepace_peers::{iperf3, stamp, udpmon};

use crate::console::Console;
use crate::options::protocol::Protocol;

#[derive(Args)]
#[group(id = "protocols")]
#[command(next_help_heading = "Other tools' clients (they need no key)")]
pub struct Options {
    /// Also answer iperf3, stamp (and so TWAMP Light) or udpmon, with no key
    #[arg(long, value_name = "LIST", value_delimiter = ',', hide_possible_values = true)]
    protocol: Vec<Protocol>,
    /// iperf3's TCP and UDP port [default: 5201]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1024..), hide_short_help = true)]
    iperf3_port: Option<u16>,
    /// STAMP's UDP port [default: 862]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..), hide_short_help = true)]
    stamp_port: Option<u16>,
    /// UDPmon's UDP port [default: 14233]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..), hide_short_help = true)]
    udpmon_port: Option<u16>,
}

/// A responder whose port is bound. It is started later, since threads inherit capabilities.
pub type Start = Box<dyn FnOnce(&Server, &mut Console) -> Result<()>>;

impl Options {
    /// STAMP's port needs a privilege that the server may then give up.
    pub fn bind(&self, address: Option<SocketAddr>, allowed: &AllowList, is_open: bool) -> Result<Vec<Start>> {
        if self.protocol.contains(&Protocol::Twamp) {
            return Err(Failure::input("the server doesn't answer TWAMP's control protocol")
                .hint("--protocol stamp answers TWAMP Light"));
        }
        let iperf3 = self.port(Protocol::Iperf3, "iperf3", self.iperf3_port, iperf3::PORT)?;
        if iperf3.is_some() && !is_open && allowed.0.is_empty() {
            return Err(Failure::input("iperf3 has no key, so anyone could load this host's link")
                .hint("name its clients' networks with --allow, or add --open"));
        }
        let stamp = self.port(Protocol::Stamp, "stamp", self.stamp_port, stamp::PORT)?;
        let udpmon = self.port(Protocol::Udpmon, "udpmon", self.udpmon_port, udpmon::PORT)?;
        let stamp = stamp.map(|port| bind::<stamp::Reflector>(address, port, allowed));
        let udpmon = udpmon.map(|port| bind::<udpmon::Udpmon>(address, port, allowed));
        [iperf3.map(|port| bind_iperf3(address, port)), stamp, udpmon].into_iter().flatten().collect()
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

fn bind_iperf3(address: Option<SocketAddr>, port: u16) -> Result<Start> {
    let responder = iperf3::Server::bind(address, port)?;
    Ok(Box::new(move |server, console| {
        console.print(&[format!("Also answering iperf3 on TCP and UDP port {port}, with no key.")]);
        responder.start(server.budget(), server.datapath())
    }))
}

fn bind<R: Respond + Default>(address: Option<SocketAddr>, port: u16, allowed: &AllowList) -> Result<Start> {
    let responder = Responder::bind_at(R::default(), address, port, allowed.clone())?;
    Ok(Box::new(move |server, console| {
        console.print(&[format!("Also answering {} on UDP port {port}, with no key.", R::NAME)]);
        responder.start(server.budget(), server.datapath().options().cpus.clone())
    }))
}
