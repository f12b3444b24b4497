//! A UDP socket's options and counters, and single datagrams.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;

use libc::{IPPROTO_IP, IPPROTO_IPV6, SOL_SOCKET, c_int};
use nix::poll::{PollFd, PollFlags, ppoll};

use socket2::{Domain, SockAddr, Socket, Type};

use crate::sockopt;

/// Sets the IPv4 option or its IPv6 twin.
pub(super) fn set_ip_option(socket: &Socket, [v4, v6]: [c_int; 2], value: c_int) -> io::Result<()> {
    match socket.domain()? {
        Domain::IPV6 => sockopt::set(socket, IPPROTO_IPV6, v6, value),
        _ => sockopt::set(socket, IPPROTO_IP, v4, value),
    }
}

/// A socket that never fragments, ignores what ICMP says of the path's MTU, and stamps arrivals.
///
/// Sockets opened with `shared` can have one port, each connected to its own peer.
pub fn open(local: SocketAddr, shared: bool) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(local), Type::DGRAM, None)?;
    if local.is_ipv6() {
        socket.set_only_v6(true)?;
        sockopt::set(&socket, IPPROTO_IPV6, libc::IPV6_DONTFRAG, 1)?;
        // Routers hash the flow label. AF_XDP sends none, and a test must take the same path each time.
        sockopt::set(&socket, IPPROTO_IPV6, libc::IPV6_AUTOFLOWLABEL, 0)?;
    }
    set_ip_option(&socket, [libc::IP_MTU_DISCOVER, libc::IPV6_MTU_DISCOVER], libc::IP_PMTUDISC_PROBE)?;
    report_destination(&socket, true)?;
    stamp_arrivals(&socket)?;
    socket.set_reuse_port(shared)?;
    socket.bind(&local.into())?;
    Ok(socket)
}

pub(super) fn report_destination(socket: &Socket, on: bool) -> io::Result<()> {
    set_ip_option(socket, [libc::IP_PKTINFO, libc::IPV6_RECVPKTINFO], on.into())
}

/// Has each datagram come with its traffic class and its TTL.
pub fn report_marks(socket: &Socket) -> io::Result<()> {
    set_ip_option(socket, [libc::IP_RECVTOS, libc::IPV6_RECVTCLASS], 1)?;
    set_ip_option(socket, [libc::IP_RECVTTL, libc::IPV6_RECVHOPLIMIT], 1)
}

pub(crate) fn stamp_arrivals(socket: &Socket) -> io::Result<()> {
    let software = libc::SOF_TIMESTAMPING_RX_SOFTWARE | libc::SOF_TIMESTAMPING_SOFTWARE;
    let hardware = libc::SOF_TIMESTAMPING_RX_HARDWARE | libc::SOF_TIMESTAMPING_RAW_HARDWARE;
    sockopt::set(socket, SOL_SOCKET, libc::SO_TIMESTAMPING, (software | hardware) as c_int)
}

/// Returns the bytes granted, which is twice the request if all goes well: the kernel counts its overhead in.
pub fn enlarge_receive_buffer(socket: &Socket, bytes: i32) -> io::Result<usize> {
    sockopt::enlarge(socket, sockopt::RECEIVE_BUFFER, bytes)
}

pub fn set_marks(socket: &Socket, dscp: u8, ttl: u8) -> io::Result<()> {
    set_traffic_class(socket, dscp << 2, ttl)
}

/// As [`set_marks`], with the ECN field as well as the DSCP.
pub fn set_traffic_class(socket: &Socket, traffic_class: u8, ttl: u8) -> io::Result<()> {
    set_ip_option(socket, [libc::IP_TOS, libc::IPV6_TCLASS], traffic_class.into())?;
    set_ip_option(socket, [libc::IP_TTL, libc::IPV6_UNICAST_HOPS], ttl.into())
}

/// Datagrams for this socket that the kernel discarded, modulo 2^32: its buffer was full, or their checksum was bad.
pub fn drops(socket: &Socket) -> io::Result<u32> {
    sockopt::get::<[u32; 9]>(socket, SOL_SOCKET, libc::SO_MEMINFO).map(|info| info[libc::SK_MEMINFO_DROPS as usize])
}

/// The memory held by the datagrams that the socket has sent, and that its host has yet to free: those in a queueing
/// discipline or in the NIC's ring. It is what `SIOCOUTQ` gives.
pub fn unsent_bytes(socket: &Socket) -> io::Result<usize> {
    let info = sockopt::get::<[u32; 9]>(socket, SOL_SOCKET, libc::SO_MEMINFO)?;
    Ok(info[libc::SK_MEMINFO_WMEM_ALLOC as usize] as usize)
}

/// Answers from the address that was asked, which on a host with several is not always the routing table's choice.
pub fn send_from(socket: &Socket, bytes: &[u8], from: IpAddr, to: SocketAddr) -> io::Result<()> {
    /// Laid out as `CMSG_SPACE` would, and on the stack, since a reflector sends one for each packet.
    #[repr(C)]
    struct Control<T>(libc::cmsghdr, T);

    fn send<T>(socket: &Socket, bytes: &[u8], to: SocketAddr, [level, kind]: [c_int; 2], source: T) -> io::Result<()> {
        let (to, mut data) =
            (SockAddr::from(to), libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() });
        // SAFETY: both are plain C structs, for which zeroes are valid.
        let (mut control, mut message): (_, libc::msghdr) =
            unsafe { (Control(std::mem::zeroed(), source), std::mem::zeroed()) };
        (control.0.cmsg_level, control.0.cmsg_type, control.0.cmsg_len) =
            (level, kind, (size_of::<libc::cmsghdr>() + size_of::<T>()) as _);
        (message.msg_name, message.msg_namelen) = (to.as_ptr().cast_mut().cast(), to.len());
        (message.msg_iov, message.msg_iovlen) = (&raw mut data, 1);
        (message.msg_control, message.msg_controllen) = ((&raw mut control).cast(), size_of::<Control<T>>() as _);
        // SAFETY: each pointer leads to a live local of the length given, and the kernel only reads them.
        let sent = unsafe { libc::sendmsg(socket.as_raw_fd(), &message, libc::MSG_DONTWAIT) };
        if sent < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
    }

    match from {
        IpAddr::V4(from) => {
            let ipi_spec_dst = libc::in_addr { s_addr: u32::from_ne_bytes(from.octets()) };
            let source = libc::in_pktinfo { ipi_ifindex: 0, ipi_spec_dst, ipi_addr: libc::in_addr { s_addr: 0 } };
            send(socket, bytes, to, [IPPROTO_IP, libc::IP_PKTINFO], source)
        }
        IpAddr::V6(from) => {
            let source = libc::in6_pktinfo { ipi6_addr: libc::in6_addr { s6_addr: from.octets() }, ipi6_ifindex: 0 };
            send(socket, bytes, to, [IPPROTO_IPV6, libc::IPV6_PKTINFO], source)
        }
    }
}

/// Returns when any of the sockets has something to read, or at the timeout.
pub fn wait_readable<'a>(sockets: impl IntoIterator<Item = &'a Socket>, timeout: Duration) {
    let mut watched: Vec<_> =
        sockets.into_iter().map(|socket| PollFd::new(socket.as_fd(), PollFlags::POLLIN)).collect();
    // An interruption is an early return, which callers allow for.
    let _ = ppoll(&mut watched, Some(timeout.into()), None);
}
