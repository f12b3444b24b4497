//! Receives datagrams a batch at a time, into buffers that are allocated once.

use std::io;
use std::net::{IpAddr, SocketAddr, SocketAddrV6};
use std::os::fd::AsRawFd;

use libc::{IPPROTO_IP, IPPROTO_IPV6, SOL_SOCKET, SOL_UDP, c_int};
use socket2::Socket;

use super::socket::{report_destination, report_marks};
use crate::sockopt::{self, Plain, plain};
use crate::{checked, clock};

plain!(
    u8,
    [libc::timespec; 3],
    libc::in_pktinfo,
    libc::in6_pktinfo,
    libc::sockaddr_in,
    libc::sockaddr_in6,
    libc::cmsghdr
);

#[derive(Clone, Copy, Debug, Default)]
pub struct Datagram<'a> {
    /// As much as the buffer holds.
    pub bytes: &'a [u8],
    pub length: usize,
    /// With GRO, the size of each of the datagrams that this one is made of.
    pub segment: Option<usize>,
    /// The wall clock when the kernel first saw it.
    pub stamp: Option<i64>,
    /// The NIC's own clock.
    pub nic_stamp: Option<i64>,
    pub traffic_class: Option<u8>,
    pub ttl: Option<u8>,
    /// The address that it was sent to, and the interface that it came in by.
    pub destination: Option<(IpAddr, u32)>,
    source: &'a [u8],
}

/// A datagram that has been copied out of its inbox.
pub struct OwnedDatagram {
    bytes: Box<[u8]>,
    source: Box<[u8]>,
    /// With no bytes and no source.
    details: Datagram<'static>,
}

impl From<&Datagram<'_>> for OwnedDatagram {
    fn from(datagram: &Datagram<'_>) -> Self {
        let details = Datagram { bytes: &[], source: &[], ..*datagram };
        Self { bytes: datagram.bytes.into(), source: datagram.source.into(), details }
    }
}

impl OwnedDatagram {
    pub fn as_datagram(&self) -> Datagram<'_> {
        Datagram { bytes: &self.bytes, source: &self.source, ..self.details }
    }
}

impl Datagram<'_> {
    /// How many datagrams GRO merged into this one.
    pub fn packets(&self) -> u64 {
        self.segment.filter(|bytes| *bytes > 0).map_or(1, |bytes| self.length.div_ceil(bytes)) as u64
    }

    pub fn source(&self) -> Option<SocketAddr> {
        let v4 = read::<libc::sockaddr_in>(self.source)?;
        let port = u16::from_be(v4.sin_port);
        match c_int::from(v4.sin_family) {
            libc::AF_INET => Some((v4.sin_addr.s_addr.to_ne_bytes(), port).into()),
            libc::AF_INET6 => read::<libc::sockaddr_in6>(self.source)
                .map(|v6| SocketAddrV6::new(v6.sin6_addr.s6_addr.into(), port, 0, v6.sin6_scope_id).into()),
            _ => None,
        }
    }

    #[inline]
    fn take_in(&mut self, header: &libc::cmsghdr, data: &[u8]) {
        let small = || read::<c_int>(data).map(|value| value as u8);
        match (header.cmsg_level, header.cmsg_type) {
            (SOL_SOCKET, libc::SO_TIMESTAMPING) => {
                let stamps = read::<[libc::timespec; 3]>(data).map(|stamps| stamps.map(clock::nanoseconds));
                let present = |index: usize| stamps.map(|stamps| stamps[index]).filter(|ns| *ns != 0);
                (self.stamp, self.nic_stamp) = (present(0), present(2));
            }
            (IPPROTO_IP, libc::IP_TOS) => self.traffic_class = read(data),
            (IPPROTO_IPV6, libc::IPV6_TCLASS) => self.traffic_class = small(),
            (IPPROTO_IP, libc::IP_TTL) | (IPPROTO_IPV6, libc::IPV6_HOPLIMIT) => self.ttl = small(),
            (SOL_UDP, libc::UDP_GRO) => self.segment = read::<c_int>(data).map(|bytes| bytes as usize),
            (IPPROTO_IP, libc::IP_PKTINFO) => {
                self.destination = read(data)
                    .map(|info: libc::in_pktinfo| (info.ipi_addr.s_addr.to_ne_bytes().into(), info.ipi_ifindex as u32));
            }
            (IPPROTO_IPV6, libc::IPV6_PKTINFO) => {
                self.destination =
                    read(data).map(|info: libc::in6_pktinfo| (info.ipi6_addr.s6_addr.into(), info.ipi6_ifindex));
            }
            _ => {}
        }
    }
}

#[inline]
fn read<T: Plain>(bytes: &[u8]) -> Option<T> {
    // SAFETY: there are enough bytes, and any bytes make a valid `T`.
    (bytes.len() >= size_of::<T>()).then(|| unsafe { bytes.as_ptr().cast::<T>().read_unaligned() })
}

const CONTROL_BYTES: usize = 192;
const NAME_BYTES: usize = 32;

pub struct Inbox {
    /// For each datagram: its control messages, its source, and its bytes.
    buffers: Vec<u8>,
    stride: usize,
    vectors: Vec<libc::iovec>,
    headers: Vec<libc::mmsghdr>,
    /// How many headers the kernel has changed since they were last set.
    used: usize,
}

// SAFETY: the pointers lead only into the struct's own vectors, and are set again after each use.
unsafe impl Send for Inbox {}

impl Inbox {
    /// Keeps the first `bytes` of each of `batch` datagrams.
    pub fn new(batch: usize, bytes: usize) -> Self {
        let stride = (CONTROL_BYTES + NAME_BYTES + bytes).next_multiple_of(64);
        // SAFETY: null pointers and zero lengths are valid in these C structs.
        let (vector, header) = unsafe { std::mem::zeroed() };
        let (vectors, headers) = (vec![vector; batch], vec![header; batch]);
        Self { buffers: vec![0; batch * stride], stride, vectors, headers, used: batch }
    }

    /// Readies a flow's socket for its load: marks are reported, and with `coalesce`, GRO is on.
    pub fn prepare(socket: &Socket, coalesce: bool) -> io::Result<()> {
        report_destination(socket, false)?;
        report_marks(socket)?;
        if coalesce { sockopt::set(socket, SOL_UDP, libc::UDP_GRO, 1) } else { Ok(()) }
    }

    /// Shows what is waiting to `visit`, without blocking. Returns whether that was all.
    ///
    /// An error is an ICMP message about an earlier send, and the socket goes on working.
    #[inline]
    pub fn receive(&mut self, socket: &Socket, mut visit: impl FnMut(&Datagram<'_>)) -> io::Result<bool> {
        let (buffers, vectors) = (self.buffers.as_mut_ptr(), self.vectors.as_mut_ptr());
        for (index, header) in self.headers[..self.used].iter_mut().enumerate() {
            let (control, vector) = (buffers.wrapping_add(index * self.stride), vectors.wrapping_add(index));
            let iov_base = control.wrapping_add(CONTROL_BYTES + NAME_BYTES).cast();
            // SAFETY: there are as many vectors as headers.
            unsafe { vector.write(libc::iovec { iov_base, iov_len: self.stride - CONTROL_BYTES - NAME_BYTES }) };
            let header = &mut header.msg_hdr;
            (header.msg_iov, header.msg_iovlen) = (vector, 1);
            (header.msg_control, header.msg_controllen) = (control.cast(), CONTROL_BYTES);
            (header.msg_name, header.msg_namelen) = (control.wrapping_add(CONTROL_BYTES).cast(), NAME_BYTES as u32);
        }
        self.used = 0;
        let (fd, batch, flags) = (socket.as_raw_fd(), self.headers.len(), libc::MSG_DONTWAIT | libc::MSG_TRUNC);
        // SAFETY: each header points at parts of `buffers` and `vectors` that are its alone.
        let result =
            unsafe { libc::recvmmsg(fd, self.headers.as_mut_ptr(), batch as u32, flags, std::ptr::null_mut()) };
        self.used = match checked(result) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(true),
            received => received? as usize,
        };

        for (header, buffer) in self.headers[..self.used].iter().zip(self.buffers.chunks_exact(self.stride)) {
            let (control, rest) = buffer.split_at(CONTROL_BYTES);
            let (source, bytes) = rest.split_at(NAME_BYTES);
            let length = header.msg_len as usize;
            let mut datagram =
                Datagram { bytes: &bytes[..length.min(bytes.len())], length, source, ..Datagram::default() };
            let mut control = &control[..header.msg_hdr.msg_controllen.min(CONTROL_BYTES)];
            while let Some(message) = read::<libc::cmsghdr>(control) {
                let Some(data) = control.get(size_of_val(&message)..message.cmsg_len) else { break };
                datagram.take_in(&message, data);
                control = control.get(message.cmsg_len.next_multiple_of(size_of::<usize>())..).unwrap_or_default();
            }
            visit(&datagram);
        }
        Ok(self.used < batch)
    }
}
