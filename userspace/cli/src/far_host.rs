//! A far end that takes TCP and UDP both ways: our own server, or iperf3's.

use wirepace_core::experiment::Experiment;
use wirepace_core::trial::{Direction, FlowSettings, PathFacts};
use wirepace_core::{Failure, Result};
use wirepace_engine::coordinator::Coordinator;
use wirepace_peers::iperf3;

use crate::console::Console;
use crate::options::protocol::{FarEnd, Protocol};
use crate::options::{LiveOptions, TargetOptions, XdpOptions};

pub enum FarHost {
    Wirepace(Box<Coordinator>),
    Iperf3(Box<iperf3::Client>),
}

impl FarHost {
    /// `with_iperf3` has the command's options that apply to iperf3.
    pub fn open(
        protocol: Protocol,
        with_iperf3: &FarEnd,
        options: &TargetOptions,
        output: &LiveOptions,
        console: &mut Console,
    ) -> Result<Self> {
        let host = options.near.for_agent(&XdpOptions::default());
        match protocol {
            Protocol::Wirepace => {
                let (target, route) = (options.target()?, options.path()?);
                console.open(output)?;
                Ok(Self::Wirepace(Box::new(Coordinator::open_by(route, target, host, None, console)?)))
            }
            Protocol::Iperf3 => {
                with_iperf3.check_options(&console.syntax)?;
                let to = with_iperf3.destination(options, iperf3::PORT, &FlowSettings::default())?;
                console.open(output)?;
                Ok(Self::Iperf3(Box::new(iperf3::Client::reach(to, host, console)?)))
            }
            Protocol::Stamp | Protocol::Twamp | Protocol::Udpmon => {
                Err(Failure::input("that protocol carries no TCP").hint("use --protocol iperf3, or leave it out"))
            }
        }
    }

    pub fn path(&mut self, direction: Direction, console: &mut Console) -> Result<PathFacts> {
        match self {
            Self::Wirepace(coordinator) => coordinator.path(direction, console),
            Self::Iperf3(client) => Ok(client.path()),
        }
    }

    pub fn run_experiment(&mut self, experiment: &mut impl Experiment, console: &mut Console) -> Result<()> {
        match self {
            Self::Wirepace(coordinator) => coordinator.run_experiment(experiment, console),
            Self::Iperf3(client) => client.run_experiment(experiment, console),
        }
    }
}
