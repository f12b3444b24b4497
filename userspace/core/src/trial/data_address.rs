//! Where test traffic goes, if not to the address and port of the control connection.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::local_end::ZonedAddress;
use crate::access::parse_host;

const FORMS: &str = "write ADDR, ADDR:PORT or [ADDR]:PORT, with an IP address and a port from 1 to 65535";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct DataAddress {
    pub ip: IpAddr,
    /// For UDP. TCP's streams always go to the control connection's port.
    pub port: Option<u16>,
}

impl DataAddress {
    /// Also gives the zone, which a link-local address must have.
    pub fn parse_with_zone(text: &str) -> Result<(Self, Option<String>), String> {
        let (host, port) = parse_host(text.trim()).map_err(|_| FORMS)?;
        let ZonedAddress { address, zone } = host.parse()?;
        Ok((Self { ip: address, port }, zone))
    }

    pub fn udp_address(self, control_port: u16) -> SocketAddr {
        SocketAddr::new(self.ip, self.port.unwrap_or(control_port))
    }
}

impl FromStr for DataAddress {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (host, port) = parse_host(text.trim()).map_err(|_| FORMS)?;
        Ok(Self { ip: host.parse::<IpAddr>().map_err(|_| FORMS)?.to_canonical(), port })
    }
}

impl fmt::Display for DataAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.port {
            Some(port) => SocketAddr::new(self.ip, port).fmt(f),
            None => self.ip.fmt(f),
        }
    }
}

impl TryFrom<String> for DataAddress {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<DataAddress> for String {
    fn from(address: DataAddress) -> Self {
        address.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_port_is_optional() {
        for (text, port) in [("192.0.2.1", 7230), ("192.0.2.1:9", 9), ("2001:2::9", 7230), ("[2001:2::1]:9", 9)] {
            let address: DataAddress = text.parse().unwrap();
            assert_eq!((address.udp_address(7230).port(), address.to_string().as_str()), (port, text));
        }
        for text in ["", "far.example.org:9", "192.0.2.1:0", "192.0.2.1:65536", "[2001:2::1]9"] {
            assert_eq!(text.parse::<DataAddress>(), Err(FORMS), "{text}");
        }
        let (address, zone) = DataAddress::parse_with_zone("[fe80::1%eth2]:9").unwrap();
        assert_eq!((address.port, zone.as_deref()), (Some(9), Some("eth2")));
    }
}
