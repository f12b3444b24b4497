//! What a thread needs to relay whole frames from one port to another.

use std::io;

use libc::c_int;
use socket2::{Domain, Socket, Type};

use crate::{packet_socket, sockopt, udp};

/// From `linux/if_packet.h`.
const PACKET_IGNORE_OUTGOING: c_int = 23;
const BUFFER_BYTES: i32 = 64 << 20;

/// A non-blocking socket that reads every frame that arrives at the interface, and writes frames to it.
pub fn open(interface: u32) -> io::Result<Socket> {
    // With no protocol, the socket gets nothing until it is bound.
    let socket = Socket::new(Domain::PACKET, Type::RAW, None)?;
    sockopt::set(&socket, libc::SOL_PACKET, PACKET_IGNORE_OUTGOING, 1 as c_int)?;
    udp::enlarge_receive_buffer(&socket, BUFFER_BYTES)?;
    // A frame counts against its sender's buffer until the far socket has read it.
    sockopt::enlarge(&socket, sockopt::SEND_BUFFER, BUFFER_BYTES)?;
    socket.set_nonblocking(true)?;
    socket.bind(&packet_socket::address_of(libc::ETH_P_ALL as u16, interface, [0; 6]))?;
    Ok(socket)
}

/// Lets the calling thread run ahead of all ordinary ones, and makes its sleeps end on time.
pub fn outrank_workers() -> io::Result<()> {
    nix::sys::prctl::set_timerslack(1)?;
    // SAFETY: sched_param is plain integers, for which zero is valid, and it outlives the call that reads it.
    let error = unsafe {
        let mut parameters: libc::sched_param = std::mem::zeroed();
        parameters.sched_priority = 1;
        libc::pthread_setschedparam(libc::pthread_self(), libc::SCHED_FIFO, &raw const parameters)
    };
    if error == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(error)) }
}
