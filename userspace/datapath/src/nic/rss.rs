//! Which queue a NIC gives a flow's packets.

use std::io;
use std::net::SocketAddr;

use wirepace_core::host::driver;
use wirepace_core::spread::{QueueMap, Rss, Symmetry};
use wirepace_sys::rss::{self, Toeplitz, UdpHash};
use wirepace_sys::undo::{Change, Undo};

use super::interface::{Nic, kernel_version};

impl Nic {
    pub fn hashes_udp_ports(&self, is_ipv6: bool) -> Option<bool> {
        UdpHash::read(&self.port.name, is_ipv6).ok().map(UdpHash::has_ports)
    }

    /// Has the NIC hash UDP ports, until the result is dropped or the process is killed.
    pub(crate) fn hash_udp_ports(&self, is_ipv6: bool) -> io::Result<Undo> {
        let interface = &self.port.name;
        let earlier = UdpHash::read(interface, is_ipv6)?;
        let undo = Undo::prepare(&[Change::UdpHashChanged { interface, earlier }])?;
        rss::hash_udp_ports(interface, is_ipv6).map(|()| undo)
    }

    /// For packets from `peer` to `local`, of which the near end's port varies. A named port is made to hash UDP ports
    /// when a flow is spread. `None` unless the NIC tells enough.
    pub fn queue_map(&self, [peer, local]: [SocketAddr; 2], is_near: bool, is_named: bool) -> Option<QueueMap> {
        let fields = UdpHash::read(&self.port.name, peer.is_ipv6()).ok()?;
        let will_hash_all = fields.is_addresses_and_ports() || is_named && !fields.has_ports();
        let Toeplitz { key, table, transform } = rss::toeplitz(&self.port.name).filter(|_| will_hash_all)?;
        let symmetry = match transform {
            0 if driver::hashes_symmetrically(self.driver_name(), kernel_version()) => Symmetry::OrXor,
            0 => Symmetry::None,
            1 => Symmetry::Xor,
            2 => Symmetry::OrXor,
            _ => return None,
        };
        let with_port = |address: SocketAddr, port| SocketAddr::new(address.ip(), port);
        let ends = |port| if is_near { [peer, with_port(local, port)] } else { [with_port(peer, port), local] };
        Rss { key, table, symmetry }.queue_map(ends)
    }
}
