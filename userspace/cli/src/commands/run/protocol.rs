//! `--protocol`: a far end that runs something other than `wirepace serve`.

use clap::parser::ValueSource;
use clap::{Args, Command, ValueEnum};
use wirepace_core::trial::Engine;
use wirepace_core::{Context, Failure, Result};
use wirepace_peers::peer::Destination;

use crate::options::{EngineOptions, HostOptions, TargetOptions};

/// The options that apply whatever the protocol.
const SHARED_OPTIONS: &str = "protocol size frame-size time count engine tx-engine dscp wait cpus interface json output html live force bind local-ports";

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Protocol {
    Wirepace,
    Stamp,
    Udpmon,
}

#[derive(Args)]
pub struct ProtocolOptions {
    /// What HOST speaks. STAMP, which TWAMP Light answers too, is for `latency`
    #[arg(long, value_name = "NAME", default_value = "wirepace", help_heading = "Target")]
    pub protocol: Protocol,
}

impl ProtocolOptions {
    /// Refuses every option that is neither shared nor among `own`, so that none is silently ignored.
    pub fn allow_only(&self, own: &str, engines: &EngineOptions, root: &Command) -> Result<()> {
        let name = self.protocol.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default();
        let refuse = |option: &str| {
            Err(Failure::input(format!("{option} can't be used with --protocol {name}"))
                .hint("leave it out, or run `wirepace serve` at the far end and leave out --protocol"))
        };
        match first_other_option(&format!("{SHARED_OPTIONS} {own}"), root)? {
            Some(long) => refuse(&format!("--{long}")),
            None if engines.wishes().0.engine == Some(Engine::Xdp) => refuse("the xdp engine"),
            None => Ok(()),
        }
    }
}

/// The first option on the command line that is not among `allowed`, which are separated by spaces.
pub fn first_other_option(allowed: &str, root: &Command) -> Result<Option<String>> {
    let matches = root.clone().try_get_matches().cannot("read the options again")?;
    let Some((command, given)) =
        matches.subcommand().and_then(|(name, given)| Some((root.find_subcommand(name)?, given)))
    else {
        return Ok(None);
    };
    let mut named = command
        .get_arguments()
        .filter(|option| given.value_source(option.get_id().as_str()) == Some(ValueSource::CommandLine))
        .filter_map(|option| option.get_long());
    Ok(named.find(|long| !allowed.split(' ').any(|allowed| allowed == *long)).map(String::from))
}

pub fn destination(target: &TargetOptions, host: &HostOptions, usual_port: u16, dscp: u8) -> Result<Destination> {
    let (name, port) = target.host().ok_or_else(|| Failure::input("--protocol needs a HOST"))?;
    let local = target.path(host)?.local;
    let host = host.for_agent();
    let cpu = host.cpus.and_then(|cpus| cpus.first().copied());
    Ok(Destination {
        name,
        port: port.unwrap_or(usual_port),
        interfaces: host.interfaces,
        cpu,
        dscp,
        local_address: local.address,
        local_port: local.ports.map(|ports| ports.first),
    })
}
