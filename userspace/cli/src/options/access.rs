//! Whom a server answers, and how much they may have.

use clap::Args;
use wirepace_core::access::{AllowList, Network};
use wirepace_core::time::SECOND;
use wirepace_core::units::{parse_bps, parse_positive_duration};
use wirepace_engine::agent::Limits;

const OPEN_RATE_BPS: f64 = 100e6;
const OPEN_TIME_NS: i64 = 60 * SECOND;
const OPEN_CLIENTS: u16 = 8;
const USUAL_CLIENTS: u16 = 128;

#[derive(Args)]
#[command(next_help_heading = "Limits")]
pub struct AccessOptions {
    /// Answer only these addresses and networks: 192.0.2.7,2001:db8::/32
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    allow: Vec<Network>,
    /// The most wire rate of all flows, both ways [with --open: 100M]
    #[arg(long, value_name = "R", value_parser = parse_bps)]
    max_rate: Option<f64>,
    /// The longest trial [with --open: 1min]
    #[arg(long, value_name = "D", value_parser = parse_positive_duration)]
    max_time: Option<i64>,
    /// The most clients at once; a soak is one for each flow [default: 128; with --open, 8]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=4096))]
    max_clients: Option<u16>,
}

impl AccessOptions {
    pub fn allowed(&self) -> AllowList {
        AllowList(self.allow.clone())
    }

    pub fn limits(&self, is_open: bool) -> Limits {
        Limits {
            rate_bps: self.max_rate.or(is_open.then_some(OPEN_RATE_BPS)),
            time_ns: self.max_time.or(is_open.then_some(OPEN_TIME_NS)),
            clients: Some(self.max_clients.unwrap_or(if is_open { OPEN_CLIENTS } else { USUAL_CLIENTS }).into()),
            allowed: self.allowed(),
            is_open,
        }
    }
}
