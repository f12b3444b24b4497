//! Reaching a server.

use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr, TcpStream, ToSocketAddrs};

use wirepace_core::findings::{Error, ErrorCode, Note};
use wirepace_core::trial::{DataAddress, Family, LocalEnd};
use wirepace_core::{Failure, Result};

use super::observer::Observer;
use crate::control::AgentLink;
use crate::control::channel::{self, Channel, HANDSHAKE_TIME};
use crate::control::key::Key;
use crate::control::nonce;
use crate::source::{ServerAddress, Source};

#[derive(Clone)]
pub struct Remote {
    pub name: String,
    pub port: u16,
    pub key: Option<Key>,
    pub data_address: Option<DataAddress>,
}

impl Remote {
    pub(super) fn addresses(&self) -> Result<Vec<SocketAddr>> {
        let found = (self.name.as_str(), self.port).to_socket_addrs().map_err(|error| self.unknown(error))?;
        let plain = |address: SocketAddr| match address.ip().to_canonical() {
            ip @ IpAddr::V4(_) => SocketAddr::new(ip, self.port),
            _ => address,
        };
        Ok(found.map(plain).collect())
    }

    fn unknown(&self, why: impl std::fmt::Display) -> Failure {
        Failure::of(Error::UnknownHost { host: self.name.clone(), error: why.to_string() })
    }

    pub(super) fn dial(&self) -> Result<(TcpStream, SocketAddr)> {
        self.dial_from(&LocalEnd::default()).map(|(stream, source)| (stream, source.peer))
    }

    /// Tries each address of the chosen family in turn.
    pub(super) fn dial_from(&self, local: &LocalEnd) -> Result<(TcpStream, Source)> {
        let Self { name, port, .. } = self;
        let mut failure = self.unknown("it has no address");
        let mut addresses = self.addresses()?;
        if let Some(family) = local.family() {
            addresses.retain(|address| Family::of(address.ip()) == family);
            failure = Failure::of(Error::NoAddressInFamily { host: name.clone(), family: family.title().into() });
        }
        for address in addresses {
            let source = match Source::choose(local, address) {
                Ok(source) => source,
                Err(why) => {
                    failure = why;
                    continue;
                }
            };
            match channel::dial_from(&source, HANDSHAKE_TIME) {
                Ok(stream) => return Ok((stream, source)),
                Err(error) if error.kind() == ErrorKind::ConnectionRefused => {
                    failure =
                        Failure::of(Error::NoServerListening { address: address.to_string(), host: name.clone() });
                }
                Err(error) => {
                    failure = Failure::of(Error::ServerUnreachable {
                        address: address.to_string(),
                        port: *port,
                        error: error.to_string(),
                    });
                }
            }
        }
        Err(failure)
    }

    /// Adds to the error of blocked UDP that the name has an address in the other family, if it has.
    pub(super) fn suggest_other_family(&self, tried: SocketAddr, failure: Failure) -> Failure {
        let other = self.addresses().unwrap_or_default().into_iter().find(|other| other.is_ipv4() != tried.is_ipv4());
        let is_blocked = failure.code == ErrorCode::UdpBlocked.name() && self.data_address.is_none();
        let Some(other) = other.filter(|_| is_blocked) else { return failure };
        let (family, option) = (Family::of(other.ip()).title(), if other.is_ipv4() { "-4" } else { "-6" });
        let usual = failure.hint.clone().unwrap_or_default();
        failure.hint(format!("{} also has an {family} address, which {option} chooses; or {usual}", self.name))
    }

    /// Also gives the address for test traffic.
    pub(super) fn connect(&self, observer: &mut dyn Observer) -> Result<(AgentLink, ServerAddress)> {
        self.greet(self.dial()?, observer)
    }

    pub(super) fn greet(
        &self,
        (stream, address): (TcpStream, SocketAddr),
        observer: &mut dyn Observer,
    ) -> Result<(AgentLink, ServerAddress)> {
        let (channel, keyed) = Channel::to_server(stream, self.key.as_ref(), &|| observer.is_interrupted())
            .map_err(|why| why.at(&self.name))?;
        if self.key.is_some() && !keyed {
            observer.note(Note::OpenServer { server: self.name.clone() }.into());
        }
        let udp = self.data_address.map_or(address, |data| data.udp_address(self.port));
        let nonce = nonce::signed(self.key.as_ref().filter(|_| keyed))?;
        Ok((AgentLink::to_agent(channel)?, ServerAddress { udp, tcp_port: self.port, nonce }))
    }
}
