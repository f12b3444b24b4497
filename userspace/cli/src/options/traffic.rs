//! How large, how fast, and for how long.

use clap::Args;
use wirepace_core::packet::frame::Encapsulation;
use wirepace_core::packet::probe::PROBE_BYTES;
use wirepace_core::trial::{Direction, Limit, MOST_PACKETS, Mix, PathFacts, check_payload};
use wirepace_core::units::{Rate, parse_fine_duration, parse_positive_duration};
use wirepace_core::{Failure, Result};

pub fn parse_payload(text: &str) -> std::result::Result<u32, String> {
    let bytes = text.trim().parse().map_err(|_| "a size is a whole number of bytes, from 18 to 65507")?;
    check_payload(bytes).map_err(|why| why.message)
}

pub fn parse_spacing(text: &str) -> std::result::Result<f64, String> {
    Some(parse_fine_duration(text)?)
        .filter(|ns| *ns > 0.0)
        .ok_or_else(|| "for no gap between packets, use --rate max".into())
}

#[derive(Args)]
#[command(next_help_heading = "Traffic")]
pub struct SizeOptions {
    /// UDP payload bytes, from 18 to the largest that the path carries
    #[arg(long, value_name = "N", value_parser = parse_payload)]
    size: Option<u32>,
    /// The Ethernet frame's bytes, with its FCS, in place of --size
    #[arg(long, value_name = "N", conflicts_with = "size", value_parser = clap::value_parser!(u32).range(64..=65_553), hide_short_help = true)]
    frame_size: Option<u32>,
}

pub fn payload_of_frame(frame_bytes: u32, encapsulation: Encapsulation) -> Result<u32> {
    let least = encapsulation.frame_bytes(PROBE_BYTES as u32);
    if frame_bytes < least {
        return Err(Failure::input(format!(
            "on this path the smallest frame that holds a probe is {least} bytes, not {frame_bytes}"
        )));
    }
    Ok(frame_bytes - encapsulation.frame_bytes(0))
}

impl SizeOptions {
    pub(super) fn asked(&self, path: &PathFacts) -> Result<Option<u32>> {
        Ok(self.frame_size.map(|bytes| payload_of_frame(bytes, path.encapsulation)).transpose()?.or(self.size))
    }

    pub fn payload_bytes(&self, path: &PathFacts) -> Result<u32> {
        let bytes = self.asked(path)?.unwrap_or(path.largest_payload);
        path.check_size(bytes).map(|()| bytes)
    }
}

#[derive(Args)]
#[command(next_help_heading = "Traffic")]
pub struct MixOptions {
    /// Mix frame sizes within each flow: imix, or weighted sizes like 64:7,594:4,1518:1
    #[arg(long, value_name = "imix|FRAME:WEIGHT,...", conflicts_with_all = ["size", "frame_size"], hide_short_help = true)]
    pub mix: Option<Mix>,
}

impl MixOptions {
    /// The payload of the mix's largest size.
    pub fn payload_bytes(&self, path: &PathFacts) -> Result<Option<u32>> {
        self.mix.map(|mix| mix.payload_bytes(path)).transpose()
    }
}

#[derive(Args)]
#[command(next_help_heading = "Traffic")]
pub struct TrafficOptions<S: Args = SizeOptions> {
    #[command(flatten)]
    pub size: S,
    /// Wire rate: 10G, 512M, 2000pps, 90% or max [to a host: 100M]
    #[arg(long, value_name = "R")]
    rate: Option<Rate>,
    /// The time from one packet to the next, like 7.23us, in place of --rate
    #[arg(long, value_name = "D", conflicts_with = "rate", value_parser = parse_spacing, hide_short_help = true)]
    spacing: Option<f64>,
    #[command(flatten)]
    pub limit: LimitOptions,
}

impl<S: Args> TrafficOptions<S> {
    pub fn rate(&self) -> Option<Rate> {
        self.spacing.map(Rate::SpacingNs).or(self.rate)
    }
}

#[derive(Args)]
#[command(next_help_heading = "Traffic")]
pub struct LimitOptions {
    /// How long each trial sends: 500ms, 10s, 18h, 3d
    #[arg(long, value_name = "D", value_parser = parse_positive_duration)]
    time: Option<i64>,
    /// The packets that each trial sends, in place of --time
    #[arg(long, value_name = "N", conflicts_with = "time", value_parser = clap::value_parser!(u64).range(1..=MOST_PACKETS), hide_short_help = true)]
    count: Option<u64>,
}

impl LimitOptions {
    pub fn limit(&self) -> Option<Limit> {
        self.count.map(Limit::Count).or(self.time.map(Limit::TimeNs))
    }

    pub fn or_time(&self, usual_ns: i64) -> Limit {
        self.limit().unwrap_or(Limit::TimeNs(usual_ns))
    }
}

#[derive(Args)]
#[command(next_help_heading = "Traffic")]
pub struct WayOptions {
    /// Send from the far end to this one
    #[arg(long)]
    reverse: bool,
    /// Send both ways at once
    #[arg(long, conflicts_with = "reverse", hide_short_help = true)]
    bidir: bool,
    /// Flows in each direction, each with its own port; a rate, count or window is for each
    #[arg(long, value_name = "N", default_value_t = 1, hide_short_help = true)]
    pub flows: usize,
}

impl WayOptions {
    pub fn directions(&self) -> &'static [Direction] {
        match (self.bidir, self.reverse) {
            (true, _) => &[Direction::Forward, Direction::Reverse],
            (_, true) => &[Direction::Reverse],
            _ => &[Direction::Forward],
        }
    }
}
