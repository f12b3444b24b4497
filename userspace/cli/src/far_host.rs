//! A far end that takes TCP and UDP both ways: our own server, or iperf3's.

use clap::Args;
use wirepace_core::trial::FlowSettings;
use wirepace_core::{Failure, Result};
use wirepace_engine::coordinator::{Coordinator, FarHost};
use wirepace_peers::iperf3;

use crate::console::Console;
use crate::options::protocol::{FarEnd, Protocol};
use crate::options::{LiveOptions, TargetOptions, XdpOptions};

#[derive(Args)]
pub struct FarHostOptions {
    #[command(flatten)]
    pub target: TargetOptions,
    /// What HOST speaks: wirepace or iperf3
    #[arg(
        long,
        value_name = "NAME",
        default_value = "wirepace",
        hide_possible_values = true,
        help_heading = "Target",
        hide_short_help = true
    )]
    pub protocol: Protocol,
}

impl FarHostOptions {
    /// `with_iperf3` has the command's options that apply to iperf3.
    pub fn open(&self, with_iperf3: &FarEnd, output: &LiveOptions, console: &mut Console) -> Result<Box<dyn FarHost>> {
        let host = self.target.near.for_agent(&XdpOptions::default());
        match self.protocol {
            Protocol::Wirepace => {
                let (target, route) = (self.target.target()?, self.target.path()?);
                console.open(output)?;
                Ok(Box::new(Coordinator::open_by(route, target, host, None, console)?))
            }
            Protocol::Iperf3 => {
                with_iperf3.check_options(&console.syntax)?;
                let to = with_iperf3.destination(&self.target, iperf3::PORT, &FlowSettings::default())?;
                console.open(output)?;
                Ok(Box::new(iperf3::Client::reach(to, host, console)?))
            }
            Protocol::Stamp | Protocol::Twamp | Protocol::Udpmon => {
                Err(Failure::input("that protocol carries no TCP").hint("use --protocol iperf3, or leave it out"))
            }
        }
    }
}
