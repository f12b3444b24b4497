//! What a TCP test needs beyond the standard library.

mod uapi;

use std::fs::{self, File};
use std::io::{self, Write};

use libc::{IPPROTO_TCP, SOL_SOCKET, c_int};
use nix::sys::memfd::{MFdFlags, memfd_create};
use socket2::Socket;

use crate::sockopt;

const TCPI_OPT_TIMESTAMPS: u8 = 1;

/// Part of the kernel's `tcp_info`.
#[derive(Clone, Copy, Debug)]
pub struct Info {
    /// The most that this end can ever advertise, which was settled in the handshake.
    pub largest_window: u64,
    pub segment_bytes: u32,
    pub has_timestamps: bool,
    pub cwnd_segments: u32,
    pub rtt_us: u32,
    pub min_rtt_us: u32,
    pub retransmits: u32,
    /// The time with data to send or in flight, which includes the next two.
    pub busy_us: u64,
    pub acknowledged_bytes: u64,
    pub window_limited_us: u64,
    pub buffer_limited_us: u64,
    /// The time since the peer's kernel last acknowledged anything.
    pub unacknowledged_ms: u32,
}

pub fn info(socket: &Socket) -> io::Result<Info> {
    let info: uapi::TcpInfo = sockopt::get(socket, IPPROTO_TCP, libc::TCP_INFO)?;
    Ok(Info {
        largest_window: 0xffff << info.rcv_wscale(),
        segment_bytes: info.tcpi_snd_mss,
        has_timestamps: info.tcpi_options & TCPI_OPT_TIMESTAMPS != 0,
        rtt_us: info.tcpi_rtt,
        cwnd_segments: info.tcpi_snd_cwnd,
        retransmits: info.tcpi_total_retrans,
        acknowledged_bytes: info.tcpi_bytes_acked,
        min_rtt_us: info.tcpi_min_rtt,
        busy_us: info.tcpi_busy_time,
        window_limited_us: info.tcpi_rwnd_limited,
        buffer_limited_us: info.tcpi_sndbuf_limited,
        unacknowledged_ms: info.tcpi_last_ack_recv,
    })
}

/// Fixes both buffers, and returns the smaller size granted. The kernel adds as much again for its overhead.
pub fn set_window(socket: &Socket, bytes: c_int) -> io::Result<usize> {
    let granted = sockopt::enlarge(socket, sockopt::SEND_BUFFER, bytes)?.min(sockopt::enlarge(
        socket,
        sockopt::RECEIVE_BUFFER,
        bytes,
    )?);
    // An accepted socket would keep the clamp that it started with, now that tuning is off.
    sockopt::set(socket, IPPROTO_TCP, libc::TCP_WINDOW_CLAMP, granted as c_int)?;
    Ok(granted / 2)
}

/// The size up to which the kernel tunes a send or a receive buffer, in the calling thread's network namespace.
pub fn buffer_limit_bytes(sending: bool) -> Option<u64> {
    let path = if sending { "/proc/sys/net/ipv4/tcp_wmem" } else { "/proc/sys/net/ipv4/tcp_rmem" };
    fs::read_to_string(path).ok()?.split_whitespace().nth(2)?.parse().ok()
}

/// Set before connecting, it holds for both directions.
pub fn set_mss(socket: &Socket, bytes: u32) -> io::Result<()> {
    // The kernel refuses a larger one, which only loopback could carry.
    sockopt::set(socket, IPPROTO_TCP, libc::TCP_MAXSEG, bytes.min(32_767) as c_int)
}

pub fn set_pacing(socket: &Socket, bytes_per_second: u64) -> io::Result<()> {
    sockopt::set(socket, SOL_SOCKET, libc::SO_MAX_PACING_RATE, bytes_per_second)
}

/// Data in the page cache, which `sendfile` sends without copying.
pub struct Pages(File);

impl Pages {
    pub fn new(data: &[u8]) -> io::Result<Self> {
        let mut file = File::from(memfd_create(c"wirepace", MFdFlags::MFD_CLOEXEC)?);
        file.write_all(data).map(|()| Self(file))
    }

    /// Sends up to so many of the first bytes.
    pub fn send(&self, socket: &Socket, bytes: usize) -> io::Result<usize> {
        Ok(nix::sys::sendfile::sendfile(socket, &self.0, Some(&mut 0), bytes)?)
    }
}
