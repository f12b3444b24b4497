//! What routers say of a socket's datagrams.

use std::io::{self, IoSliceMut};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::fd::AsRawFd;

use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg};
use socket2::Socket;

use super::socket::set_ip_option;

const TIME_EXCEEDED_V4: u8 = 11;
const TIME_EXCEEDED_V6: u8 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    TimeExceeded,
    /// "Fragmentation needed" or "packet too big". A router that predates RFC 1191 gives the MTU as 0.
    TooBig {
        mtu: u32,
    },
    /// The router or the host could not deliver the datagram.
    Unreachable,
}

pub struct Message {
    pub from: IpAddr,
    pub kind: Kind,
    /// As much of the datagram's payload as the router quoted, which may be none.
    pub quoted: Vec<u8>,
}

fn kind_of(error: &libc::sock_extended_err, time_exceeded: u8) -> Kind {
    if error.ee_errno == libc::EMSGSIZE as u32 {
        Kind::TooBig { mtu: error.ee_info }
    } else if error.ee_type == time_exceeded {
        Kind::TimeExceeded
    } else {
        Kind::Unreachable
    }
}

/// Has the kernel keep ICMP's messages for [`read`].
pub fn keep(socket: &Socket) -> io::Result<()> {
    set_ip_option(socket, [libc::IP_RECVERR, libc::IPV6_RECVERR], 1)
}

/// The next message that came from a router or a host, without waiting.
pub fn read(socket: &Socket) -> Option<Message> {
    loop {
        let (mut quoted, mut control) = (vec![0; 64], vec![0; 512]);
        let mut buffers = [IoSliceMut::new(&mut quoted)];
        let flags = MsgFlags::MSG_ERRQUEUE | MsgFlags::MSG_DONTWAIT;
        let received = recvmsg::<()>(socket.as_raw_fd(), &mut buffers, Some(&mut control), flags).ok()?;
        let found = received.cmsgs().into_iter().flatten().find_map(|control| match control {
            ControlMessageOwned::Ipv4RecvErr(error, Some(from)) if error.ee_origin == libc::SO_EE_ORIGIN_ICMP => {
                Some((Ipv4Addr::from(from.sin_addr.s_addr.to_ne_bytes()).into(), kind_of(&error, TIME_EXCEEDED_V4)))
            }
            ControlMessageOwned::Ipv6RecvErr(error, Some(from)) if error.ee_origin == libc::SO_EE_ORIGIN_ICMP6 => {
                Some((Ipv6Addr::from(from.sin6_addr.s6_addr).into(), kind_of(&error, TIME_EXCEEDED_V6)))
            }
            _ => None,
        });
        let bytes = received.bytes;
        if let Some((from, kind)) = found {
            quoted.truncate(bytes);
            return Some(Message { from, kind, quoted });
        }
    }
}
