//! What `listen` is asked to do.

use std::net::{IpAddr, SocketAddr};

use super::format::Format;
use crate::findings::{Failure, Result};
use crate::trial::{EndChoice, LONGEST_WAIT_NS, Limit, check_interval};

#[derive(Clone, Debug)]
pub struct ListenSpec {
    /// An address of this host, a multicast group, or the unspecified address.
    pub destination: SocketAddr,
    pub only_from: Option<IpAddr>,
    pub format: Format,
    /// From the first packet. A count is of all sources together, lost packets included.
    pub limit: Limit,
    pub interval_ns: i64,
    pub wait_ns: i64,
    pub receiver: EndChoice,
}

impl ListenSpec {
    pub fn validate(&self) -> Result<()> {
        check_interval(self.interval_ns)?;
        let refusal = if self.destination.port() == 0 {
            "a port is between 1 and 65535"
        } else if self.only_from.is_some_and(|source| source.is_ipv6() != self.destination.is_ipv6()) {
            "--source and the address to listen on are of different IP versions; for any IPv6 address, write [::]:PORT"
        } else if !(0..=LONGEST_WAIT_NS).contains(&self.wait_ns) {
            "--wait is at most 10min"
        } else {
            return self.format.validate();
        };
        Err(Failure::input(refusal))
    }
}
