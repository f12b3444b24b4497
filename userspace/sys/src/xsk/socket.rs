//! Opens an AF_XDP socket on one queue.

use super::stamps::METADATA_BYTES;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::{io, ptr, thread};

use libc::{SOL_SOCKET, SOL_XDP, c_int};
use socket2::{Domain, Type};

use super::inbox::Inbox;
use super::kick::Kick;
use super::outbox::Outbox;
use super::release::bind_when_free;
use super::ring::{Consumer, Producer, Ring};
use super::umem::{CHUNK, Umem};
use crate::checked;
use crate::mapping::Mapping;
use crate::sockopt::{self, Plain, plain};

plain!(libc::xdp_umem_reg, libc::xdp_mmap_offsets, libc::xdp_options, libc::xdp_statistics);

const SEND_RING: u32 = 4096;
const XDP_MAX_TX_SKB_BUDGET: c_int = 9;
const XDP_UMEM_TX_METADATA_LEN: u32 = 4;

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub interface: u32,
    pub queue: u32,
    pub zero_copy: bool,
    pub multi_buffer: bool,
    /// Rounded up to a power of two.
    pub receive_chunks: u32,
    pub send_chunks: u32,
    pub busy_poll: bool,
}

impl Options {
    /// The memory that the queue locks.
    pub fn locked_bytes(&self) -> usize {
        (self.send_chunks + self.receive_chunks.next_power_of_two()) as usize * CHUNK
    }

    /// A socket that can be bound only once the driver has done with this one, after it was closed. A zero-copy driver
    /// restarts the queue then, and ice drops the carrier (`ice_qp_dis`). `None` in copy mode, which no driver notices.
    pub fn release_probe(&self) -> Option<Self> {
        self.zero_copy.then_some(Self {
            zero_copy: false,
            multi_buffer: false,
            receive_chunks: 1,
            send_chunks: 0,
            busy_poll: false,
            ..*self
        })
    }
}

/// The step that failed. Each has its own remedies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Create,
    Memory,
    Rings,
    BusyPoll,
    Bind,
}

pub struct Socket(socket2::Socket);

/// One queue of an interface, with both of its directions.
pub struct Queue<K = Socket> {
    pub inbox: Inbox,
    pub outbox: Outbox,
    /// Dropped after the rings are unmapped, so that the queue is free as soon as can be.
    pub kernel: K,
}

impl Queue {
    /// Call this on a CPU of the NIC's NUMA node, where the memory will then lie.
    pub fn open(options: &Options, filler: &[u8]) -> Result<Self, (Stage, io::Error)> {
        Self::open_with(options, filler, false)
    }

    /// The same, for a queue whose [`Outbox::next_stamp`] works. It sends only frames that fit one buffer, at an MTU
    /// of up to 3814.
    pub fn open_stamping(options: &Options, filler: &[u8]) -> Result<Self, (Stage, io::Error)> {
        Self::open_with(options, filler, true)
    }

    fn open_with(options: &Options, filler: &[u8], stamps: bool) -> Result<Self, (Stage, io::Error)> {
        let at = |stage| move |error| (stage, error);
        let socket =
            Socket(socket2::Socket::new(Domain::from(libc::AF_XDP), Type::RAW, None).map_err(at(Stage::Create))?);
        let receive_ring = options.receive_chunks.next_power_of_two();
        let chunks = options.locked_bytes() / CHUNK;
        let umem = Umem::new(chunks).and_then(|umem| socket.register(umem, stamps)).map_err(at(Stage::Memory))?;

        let queue = socket.map_rings(umem, receive_ring, options, filler, stamps).map_err(at(Stage::Rings))?;
        if options.busy_poll {
            queue.kernel.prefer_busy_poll().map_err(at(Stage::BusyPoll))?;
        }
        // The fill ring is full by now, as ice and i40e need it to be even on a pure sender.
        queue.kernel.bind(options).map_err(at(Stage::Bind))?;
        queue.kernel.kick_receive();
        Ok(queue)
    }
}

impl Socket {
    fn register(&self, umem: Umem, stamps: bool) -> io::Result<Umem> {
        let (addr, len) = (umem.address(), umem.length as u64);
        let (flags, tx_metadata_len) = if stamps { (XDP_UMEM_TX_METADATA_LEN, METADATA_BYTES as u32) } else { (0, 0) };
        let region = libc::xdp_umem_reg { addr, len, chunk_size: CHUNK as u32, headroom: 0, flags, tx_metadata_len };
        sockopt::set(self, SOL_XDP, libc::XDP_UMEM_REG, region).map(|()| umem)
    }

    fn map_rings(
        self,
        umem: Umem,
        receive_ring: u32,
        options: &Options,
        filler: &[u8],
        stamps: bool,
    ) -> io::Result<Queue> {
        let at: libc::xdp_mmap_offsets = sockopt::get(&self, SOL_XDP, libc::XDP_MMAP_OFFSETS)?;
        let fill = self.ring(libc::XDP_UMEM_FILL_RING, libc::XDP_UMEM_PGOFF_FILL_RING as i64, &at.fr, receive_ring)?;
        let received = self.ring(libc::XDP_RX_RING, libc::XDP_PGOFF_RX_RING, &at.rx, receive_ring)?;
        let send = self.ring(libc::XDP_TX_RING, libc::XDP_PGOFF_TX_RING, &at.tx, SEND_RING)?;
        let page = libc::XDP_UMEM_PGOFF_COMPLETION_RING as i64;
        let completed = self.ring(libc::XDP_UMEM_COMPLETION_RING, page, &at.cr, SEND_RING)?;

        // The default lets copy mode keep only 13 jumbo frames in flight.
        sockopt::enlarge(&self, sockopt::SEND_BUFFER, 4 << 20)?;
        // Older kernels lack this, and take a batch in several calls.
        let _ = sockopt::set(&self, SOL_XDP, XDP_MAX_TX_SKB_BUDGET, 256);

        let send_chunks = options.send_chunks as usize;
        let chunks = send_chunks..send_chunks + receive_ring as usize;
        let inbox = Inbox::new(umem.clone(), chunks, Producer::new(fill), Consumer::new(received), options.busy_poll);
        let rings = (Producer::new(send), Consumer::new(completed));
        Ok(Queue {
            inbox,
            outbox: Outbox::new(umem, send_chunks, filler, rings, options.zero_copy, options.busy_poll, stamps),
            kernel: self,
        })
    }

    fn ring<T: Plain>(
        &self,
        option: c_int,
        page: i64,
        layout: &libc::xdp_ring_offset,
        size: u32,
    ) -> io::Result<Ring<T>> {
        sockopt::set(self, SOL_XDP, option, size as c_int)?;
        let memory = Mapping::of_socket(self.as_fd(), page, Ring::<T>::bytes(layout, size))?;
        // SAFETY: the kernel accepted this size, which makes it a power of two, and gave this layout.
        Ok(unsafe { Ring::new(memory, layout, size) })
    }

    fn prefer_busy_poll(&self) -> io::Result<()> {
        let settings = [(libc::SO_PREFER_BUSY_POLL, 1), (libc::SO_BUSY_POLL, 20), (libc::SO_BUSY_POLL_BUDGET, 64)];
        settings.into_iter().try_for_each(|(name, value)| sockopt::set(self, SOL_SOCKET, name, value))
    }

    fn bind(&self, options: &Options) -> io::Result<()> {
        // With neither flag, a failure of zero-copy would silently become copy mode.
        let mode = if options.zero_copy { libc::XDP_ZEROCOPY } else { libc::XDP_COPY };
        let address = libc::sockaddr_xdp {
            sxdp_family: libc::AF_XDP as u16,
            sxdp_flags: mode | libc::XDP_USE_NEED_WAKEUP | if options.multi_buffer { libc::XDP_USE_SG } else { 0 },
            sxdp_ifindex: options.interface,
            sxdp_queue_id: options.queue,
            sxdp_shared_umem_fd: 0,
        };
        let (fd, length) = (self.0.as_raw_fd(), size_of_val(&address) as u32);
        // SAFETY: the pointer and length describe `address`.
        let bind = || checked(unsafe { libc::bind(fd, (&raw const address).cast(), length) }).map(drop);
        bind_when_free(bind, thread::sleep)?;
        let granted: libc::xdp_options = sockopt::get(self, SOL_XDP, libc::XDP_OPTIONS)?;
        if (granted.flags & libc::XDP_OPTIONS_ZEROCOPY != 0) != options.zero_copy {
            return Err(io::Error::from_raw_os_error(libc::EOPNOTSUPP));
        }
        Ok(())
    }

    /// Another handle on the same socket.
    pub fn try_clone(&self) -> io::Result<Self> {
        self.0.try_clone().map(Self)
    }

    /// Descriptors that the kernel refused to send, which it reports in no other way.
    pub fn invalid_descriptors(&self) -> io::Result<u64> {
        sockopt::get(self, SOL_XDP, libc::XDP_STATISTICS).map(|counts: libc::xdp_statistics| counts.tx_invalid_descs)
    }

    /// Frames that reached the socket and found no room.
    pub fn receive_drops(&self) -> io::Result<u64> {
        let counts: libc::xdp_statistics = sockopt::get(self, SOL_XDP, libc::XDP_STATISTICS)?;
        Ok(counts.rx_dropped.saturating_add(counts.rx_ring_full))
    }

    /// How often the driver found the fill ring empty. It counts refills, not packets.
    pub fn empty_refills(&self) -> io::Result<u64> {
        let counts: libc::xdp_statistics = sockopt::get(self, SOL_XDP, libc::XDP_STATISTICS)?;
        Ok(counts.rx_fill_ring_empty_descs)
    }

    /// Whether busy polling has a driver context to poll.
    pub fn has_napi(&self) -> bool {
        sockopt::get::<c_int>(self, SOL_SOCKET, libc::SO_INCOMING_NAPI_ID).is_ok_and(|id| id != 0)
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Kick for Socket {
    #[inline]
    fn kick_send(&self) -> io::Result<()> {
        // SAFETY: there is no buffer and no address.
        checked(unsafe { libc::sendto(self.0.as_raw_fd(), ptr::null(), 0, libc::MSG_DONTWAIT, ptr::null(), 0) })
            .map(drop)
    }

    #[inline]
    fn kick_receive(&self) {
        // SAFETY: there is no buffer. A failure leaves the ring's flag set, so the kick is repeated.
        unsafe { libc::recv(self.0.as_raw_fd(), ptr::null_mut(), 0, libc::MSG_DONTWAIT) };
    }

    fn wake_driver(&self) {
        let mut socket = libc::pollfd { fd: self.0.as_raw_fd(), events: libc::POLLOUT, revents: 0 };
        // SAFETY: there is one `pollfd`. A failure leaves the frames waiting, so the call is repeated.
        unsafe { libc::poll(&mut socket, 1, 0) };
    }
}
