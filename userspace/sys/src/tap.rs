//! Counts packets where they leave and reach a port.
//!
//! It is a packet socket whose filter does the counting. Unlike a tc filter, that changes nothing on the port, and goes
//! with the process on every kernel.

use std::io;
use std::os::fd::{AsFd, AsRawFd};

use libbpf_rs::{MapCore, MapFlags, MapHandle};
use socket2::{Domain, Socket, Type};
use wirepace_ebpf::tap::{Counted, PROGRAM};

use crate::program::{incomplete, io_error, load, map};
use crate::{packet_socket, sockopt};

pub struct Tap {
    _socket: Socket,
    packets: MapHandle,
}

impl Tap {
    pub fn open(interface: u32) -> io::Result<Self> {
        // With no protocol, the socket gets nothing until it has its filter and is bound.
        let socket = Socket::new(Domain::PACKET, Type::DGRAM, None)?;
        let object = load(PROGRAM, None)?;
        let program = object.progs().next().ok_or_else(incomplete)?;
        sockopt::set(&socket, libc::SOL_SOCKET, libc::SO_ATTACH_BPF, program.as_fd().as_raw_fd())?;
        socket.bind(&packet_socket::address_of(libc::ETH_P_ALL as u16, interface, [0; 6]))?;
        Ok(Self { _socket: socket, packets: map(&object, "packets")? })
    }

    /// Starts a counter at zero.
    pub fn add(&self, counted: Counted) -> io::Result<()> {
        self.packets.update(&counted.key(), &[0; 8], MapFlags::NO_EXIST).map_err(io_error)
    }

    pub fn remove(&self, counted: Counted) -> io::Result<()> {
        self.packets.delete(&counted.key()).map_err(io_error)
    }

    pub fn packets(&self, counted: Counted) -> io::Result<u64> {
        let value = self.packets.lookup(&counted.key(), MapFlags::ANY).map_err(io_error)?;
        value.and_then(|bytes| bytes.try_into().ok()).map(u64::from_ne_bytes).ok_or_else(incomplete)
    }
}
