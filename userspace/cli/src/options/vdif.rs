//! Flows of radio-astronomy frames.

use clap::Args;
use wirepace_core::Result;
use wirepace_core::packet::vdif::{USUAL_STATION, Vdif, parse_sample_rate, parse_station};
use wirepace_core::trial::{FlowSpec, PathFacts};

use super::traffic::SizeOptions;

#[derive(Args)]
#[command(next_help_heading = "Traffic")]
pub struct VdifOptions {
    /// Send VDIF frames with the VTP prefix, at this rate of samples: 128M to 8192M
    #[arg(long, value_name = "R", value_parser = parse_sample_rate, conflicts_with_all = ["rate", "spacing", "poisson", "burst"], hide_short_help = true)]
    vdif: Option<u64>,
    /// The VDIF station: two letters or a number [default: WP]
    #[arg(long, value_name = "ID", requires = "vdif", value_parser = parse_station, hide_short_help = true)]
    station: Option<u16>,
}

impl VdifOptions {
    pub fn is_asked(&self) -> bool {
        self.vdif.is_some()
    }

    pub fn apply(&self, flow: FlowSpec, size: &SizeOptions, path: &PathFacts) -> Result<FlowSpec> {
        let Some(sample_bps) = self.vdif else { return Ok(flow) };
        Vdif { sample_bps, station: self.station.unwrap_or(USUAL_STATION) }.flow(flow, path, size.asked(path)?)
    }
}
