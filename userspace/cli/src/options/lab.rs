//! The lab's path.

use clap::Args;
use wirepace_core::Result;
use wirepace_core::trial::lab::LabPath;
use wirepace_core::units::{parse_bps, parse_duration, parse_share};

#[derive(Args)]
#[group(conflicts_with_all = ["host", "ports"])]
pub struct LabOptions {
    /// For --lab: the round trip of its path
    #[arg(long, value_name = "D", value_parser = parse_duration, hide_short_help = true)]
    lab_delay: Option<i64>,
    /// For --lab: the share of frames that its path loses at random, each way
    #[arg(long, value_name = "SHARE", value_parser = parse_share, hide_short_help = true)]
    lab_loss: Option<f64>,
    /// For --lab: the wire rate of its bottleneck, which buffers one round trip
    #[arg(long, value_name = "R", value_parser = parse_bps, hide_short_help = true)]
    lab_rate: Option<f64>,
}

impl LabOptions {
    /// `None` is a plain cable.
    pub fn path(&self) -> Option<LabPath> {
        let is_given = self.lab_delay.is_some() || self.lab_loss.is_some() || self.lab_rate.is_some();
        is_given.then_some(LabPath {
            round_trip_ns: self.lab_delay.unwrap_or(0),
            loss_ratio: self.lab_loss.unwrap_or(0.0),
            wire_bps: self.lab_rate,
        })
    }

    pub fn checked_path(&self) -> Result<Option<LabPath>> {
        self.path().map(|path| path.validate().map(|()| path)).transpose()
    }
}
