//! Far ends that don't run `wirepace serve`, and the options that apply to each.

use clap::parser::ValueSource;
use clap::{Command, ValueEnum};
use wirepace_core::trial::{Engine, FlowSettings};
use wirepace_core::{Context, Failure, Result};
use wirepace_peers::peer::Destination;

use super::target::TargetOptions;

/// The options that apply whatever the far end.
const COMMON: &str = "size frame-size time count engine tx-engine dscp cpus interface json output html verbose quiet force \
    bind local-ports";
const USE_SERVE: &str = "run `wirepace serve` at the far end and leave out --protocol";

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Protocol {
    Wirepace,
    Iperf3,
    Stamp,
    Twamp,
    Udpmon,
}

pub struct FarEnd {
    name: &'static str,
    /// Those that apply besides the common ones.
    options: &'static str,
    remedy: &'static str,
    takes_xdp: bool,
}

pub const GROUP: FarEnd = FarEnd {
    name: "a multicast group",
    options: "mix rate spacing poisson burst burst-period vdif station ttl xdp-mode socket-mode ecn \
        catch-up busy-poll",
    remedy: "measure the flow at each receiver with `wirepace listen`",
    takes_xdp: true,
};
pub const UDPMON_STREAM: FarEnd = FarEnd {
    name: "--protocol udpmon",
    options: "protocol wait live max-loss rate spacing poisson burst burst-period catch-up",
    remedy: USE_SERVE,
    takes_xdp: false,
};
pub const UDPMON_ECHO: FarEnd = FarEnd {
    options: "protocol wait live max-loss max-delay sizes frame-sizes hops request-size reply-size",
    ..UDPMON_STREAM
};
/// A reflector's reply is always the size of the request.
pub const STAMP: FarEnd = FarEnd {
    name: "--protocol stamp",
    options: "protocol wait live max-loss max-delay sizes frame-sizes hops",
    remedy: USE_SERVE,
    takes_xdp: false,
};
pub const TWAMP_ECHO: FarEnd = FarEnd { name: "--protocol twamp", ..STAMP };
pub const TWAMP_STREAM: FarEnd = FarEnd {
    options: "protocol wait live max-loss max-delay rate spacing poisson burst burst-period catch-up",
    ..TWAMP_ECHO
};
pub const IPERF3_UDP: FarEnd = FarEnd {
    name: "--protocol iperf3",
    options: "protocol wait live max-loss rate spacing poisson burst burst-period catch-up reverse bidir flows interval \
        rx-engine",
    remedy: USE_SERVE,
    takes_xdp: true,
};
pub const IPERF3_TCP: FarEnd = FarEnd {
    options: "protocol live reverse bidir flows interval congestion window rate zero-copy min-rate",
    ..IPERF3_UDP
};
pub const IPERF3_DIAGNOSIS: FarEnd = FarEnd { options: "protocol live congestion rate", ..IPERF3_UDP };

impl FarEnd {
    fn refusal(&self, option: &str) -> Failure {
        Failure::input(format!("{option} can't be used with {}", self.name))
            .hint(format!("leave it out, or {}", self.remedy))
    }

    /// Refuses the first option on the command line that doesn't apply, so that none is silently ignored.
    pub fn check_options(&self, root: &Command) -> Result<()> {
        let matches = root.clone().try_get_matches().cannot("read the options again")?;
        let Some((name, values)) = matches.subcommand() else { return Ok(()) };
        let mut given = (root.find_subcommand(name).into_iter().flat_map(Command::get_arguments))
            .filter(|option| values.value_source(option.get_id().as_str()) == Some(ValueSource::CommandLine))
            .filter_map(|option| option.get_long());
        let applies = |long: &str| COMMON.split(' ').chain(self.options.split(' ')).any(|known| known == long);
        given.find(|long| !applies(long)).map_or(Ok(()), |long| Err(self.refusal(&format!("--{long}"))))
    }

    /// For another tool.
    pub fn destination(&self, target: &TargetOptions, usual_port: u16, settings: &FlowSettings) -> Result<Destination> {
        if !self.takes_xdp && settings.sender.engine == Some(Engine::Xdp) {
            return Err(self.refusal("the xdp engine"));
        }
        let (name, port) = target.host.clone().ok_or_else(|| Failure::input("--protocol needs a HOST"))?;
        let cpu = target.near.cpus.iter().flatten().next().copied();
        let interfaces = target.near.interface.clone();
        let local = target.path()?.local;
        let (local_address, local_port) = (local.address, local.ports.map(|ports| ports.first));
        Ok(Destination {
            name,
            port: port.unwrap_or(usual_port),
            interfaces,
            cpu,
            dscp: settings.dscp,
            local_address,
            local_port,
        })
    }
}
