//! A socket for someone else's stream, unicast or multicast.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU32;
use std::time::Duration;

use libc::{IPPROTO_IP, IPPROTO_IPV6};
use socket2::{Domain, InterfaceIndexOrAddress, SockAddr, Socket, Type};

use super::inbox::Inbox;
use super::socket::{enlarge_receive_buffer, report_destination, stamp_arrivals};
use crate::sockopt::{self, plain};

plain!(libc::group_source_req);

/// The kernel switches its stamping on some time after the first socket asks.
const STAMPING_DELAY: Duration = Duration::from_millis(20);

pub struct Listening {
    pub destination: SocketAddr,
    /// Makes the join of a group source-specific.
    pub only_from: Option<IpAddr>,
    pub interface: Option<u32>,
    /// Other programs may have the port too.
    pub shared: bool,
    pub buffer_bytes: i32,
}

fn storage(address: IpAddr) -> libc::sockaddr_storage {
    let mut storage = SockAddr::from(SocketAddr::new(address, 0)).as_storage();
    // SAFETY: `sockaddr_storage` is this platform's own type for any address.
    *unsafe { storage.view_as() }
}

impl Listening {
    /// Returns the socket and the bytes of buffer granted. It is bound last, so that its first packets find it ready.
    pub fn open(&self) -> io::Result<(Socket, usize)> {
        self.open_one(false)
    }

    /// Sockets on one unicast port, among which the kernel shares the sources.
    pub fn open_group(&self, sockets: usize) -> io::Result<Vec<(Socket, usize)>> {
        // A port that another program has is refused only to a socket outside any group.
        let alone = self.open()?;
        if sockets == 1 {
            return Ok(vec![alone]);
        }
        drop(alone);
        (0..sockets).map(|_| self.open_one(true)).collect()
    }

    fn open_one(&self, in_group: bool) -> io::Result<(Socket, usize)> {
        let (mut local, interface) = (self.destination, self.interface.unwrap_or(0));
        let socket = Socket::new(Domain::for_address(local), Type::DGRAM, None)?;
        if let SocketAddr::V6(local) = &mut local {
            socket.set_only_v6(true)?;
            local.set_scope_id(interface);
        }
        Inbox::prepare(&socket, false)?;
        report_destination(&socket, true)?;
        stamp_arrivals(&socket)?;
        socket.set_reuse_address(self.shared)?;
        socket.set_reuse_port(in_group)?;
        let granted = enlarge_receive_buffer(&socket, self.buffer_bytes)?;
        std::thread::sleep(STAMPING_DELAY);

        // An address of this host's own may be reached by any interface.
        if let Some(index) =
            NonZeroU32::new(interface).filter(|_| local.ip().is_multicast() || local.ip().is_unspecified())
        {
            socket.bind_device_by_index_v4(Some(index))?;
        }
        socket.bind(&local.into())?;
        match (local.ip(), self.only_from) {
            (group, _) if !group.is_multicast() => {}
            (group, Some(source)) => {
                let request = libc::group_source_req {
                    gsr_interface: interface,
                    gsr_group: storage(group),
                    gsr_source: storage(source),
                };
                let level = if group.is_ipv6() { IPPROTO_IPV6 } else { IPPROTO_IP };
                sockopt::set(&socket, level, libc::MCAST_JOIN_SOURCE_GROUP, request)?;
            }
            (IpAddr::V4(group), None) => {
                socket.join_multicast_v4_n(&group, &InterfaceIndexOrAddress::Index(interface))?
            }
            (IpAddr::V6(group), None) => socket.join_multicast_v6(&group, interface)?,
        }
        Ok((socket, granted))
    }
}
