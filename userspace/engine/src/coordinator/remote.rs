//! Reaching a server.

use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr, TcpStream, ToSocketAddrs};

use wirepace_core::findings::{Error, Note};
use wirepace_core::{Failure, Result};

use super::observer::Observer;
use crate::control::AgentLink;
use crate::control::channel::{self, Channel};
use crate::control::key::Key;

#[derive(Clone)]
pub struct Remote {
    pub name: String,
    pub port: u16,
    pub key: Option<Key>,
    pub data_address: Option<IpAddr>,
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
        let Self { name, port, .. } = self;
        let mut failure = self.unknown("it has no address");
        for address in self.addresses()? {
            match channel::dial(address) {
                Ok(stream) => return Ok((stream, address)),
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

    /// Also gives the address for test traffic.
    pub(super) fn connect(&self, observer: &mut dyn Observer) -> Result<(AgentLink, SocketAddr)> {
        self.greet(self.dial()?, observer)
    }

    pub(super) fn greet(
        &self,
        (stream, address): (TcpStream, SocketAddr),
        observer: &mut dyn Observer,
    ) -> Result<(AgentLink, SocketAddr)> {
        let (channel, keyed) = Channel::to_server(stream, self.key.as_ref(), &|| observer.is_interrupted())
            .map_err(|why| why.at(&self.name))?;
        if self.key.is_some() && !keyed {
            observer.note(Note::OpenServer { server: self.name.clone() }.into());
        }
        Ok((AgentLink::to_agent(channel)?, self.data_address.map_or(address, |ip| SocketAddr::new(ip, self.port))))
    }
}
