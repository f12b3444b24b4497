//! Lists and ranges of sizes, spacings and rates.

use clap::Args;
use wirepace_core::Result;
use wirepace_core::trial::{PathFacts, check_payload};
use wirepace_core::units::{Rate, parse_bps, parse_fine_duration, parse_list};

use super::traffic::{SizeOptions, payload_of_frame};

/// One argument's values, which clap would otherwise take for a repeated argument.
#[derive(Clone)]
pub struct List<T>(pub Vec<T>);

type Parsed<T> = std::result::Result<List<T>, String>;

fn whole_numbers(text: &str) -> Parsed<u32> {
    let item =
        |text: &str| text.trim().parse::<u32>().map(f64::from).map_err(|_| "not a whole number of bytes".to_owned());
    Ok(List(parse_list(text, item)?.into_iter().map(|bytes| bytes as u32).collect()))
}

fn parse_sizes(text: &str) -> Parsed<u32> {
    let sizes = whole_numbers(text)?;
    sizes.0.iter().try_for_each(|size| check_payload(*size).map(drop)).map_err(|why| why.message).map(|()| sizes)
}

/// A spacing of 0 is flat out.
pub fn parse_spacings(text: &str) -> Parsed<Rate> {
    Ok(List(
        parse_list(text, parse_fine_duration)?
            .into_iter()
            .map(|ns| if ns == 0.0 { Rate::Max } else { Rate::SpacingNs(ns) })
            .collect(),
    ))
}

/// Any rates, or ranges of bits per second.
pub fn parse_rates(text: &str) -> Parsed<Rate> {
    if text.contains("..") {
        return Ok(List(parse_list(text, parse_bps)?.into_iter().map(Rate::WireBps).collect()));
    }
    text.split(',')
        .map(|rate| rate.parse().map_err(|why| format!("'{rate}': {why}")))
        .collect::<std::result::Result<_, _>>()
        .map(List)
}

#[derive(Args)]
#[command(next_help_heading = "Traffic")]
pub struct SizesOptions {
    /// UDP payload sizes: 64,1472,8972 or FROM..TO:STEP
    #[arg(long, value_name = "LIST", value_parser = parse_sizes, conflicts_with_all = ["size", "frame_size"])]
    sizes: Option<List<u32>>,
    /// Ethernet frame sizes, in place of --sizes
    #[arg(long, value_name = "LIST", value_parser = whole_numbers, conflicts_with_all = ["sizes", "size", "frame_size"], hide_short_help = true)]
    frame_sizes: Option<List<u32>>,
    #[command(flatten)]
    one: SizeOptions,
}

impl SizesOptions {
    /// The payload sizes asked for, each once, or else those of `usual` that the path carries.
    pub fn payloads(&self, path: &PathFacts, usual: &[u32]) -> Result<Vec<u32>> {
        let mut sizes = match (&self.sizes, &self.frame_sizes) {
            (Some(sizes), _) => sizes.0.clone(),
            (_, Some(frames)) => {
                frames.0.iter().map(|frame| payload_of_frame(*frame, path.encapsulation)).collect::<Result<_>>()?
            }
            _ => self.one.asked(path)?.map_or_else(
                || usual.iter().copied().filter(|size| *size <= path.largest_payload).collect(),
                |size| vec![size],
            ),
        };
        let mut seen = std::collections::HashSet::new();
        sizes.retain(|size| seen.insert(*size));
        Ok(sizes)
    }
}
