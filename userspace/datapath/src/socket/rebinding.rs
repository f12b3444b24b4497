//! Keeps a flow whole when a NAT gives its sender a new address or port.
//!
//! A flow's socket is connected, so packets from the new port go to the server's listening socket. Its reader finds
//! their flow by the token, and forwards them to the flow's worker, which connects to the new port.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex};

use rtrb::{Consumer, Producer, RingBuffer};
use socket2::Socket;
use wirepace_core::packet::probe::Probe;
use wirepace_core::packet::vdif;
use wirepace_core::time::{MILLISECOND, Mono};
use wirepace_sys::udp::{Datagram, OwnedDatagram};

use crate::clock::now;
use crate::support::lock;

/// What comes at a million packets a second while a worker naps, and as much again.
const MOST_FORWARDED: usize = 4096;
/// A listening socket that is flooded may never be read to its end.
const LONGEST_WAIT_NS: i64 = 500 * MILLISECOND;

/// The flows that a server receives by sockets.
#[derive(Default)]
pub struct FlowDirectory {
    /// By the token, and the probe's place in the payload.
    flows: Mutex<HashMap<(u32, usize), Producer<OwnedDatagram>>>,
    /// All that reached the listening sockets before this time has been forwarded.
    read_until: AtomicI64,
}

impl FlowDirectory {
    /// Passes a datagram from the listening socket to its flow. Returns whether it has one.
    pub fn forward(&self, datagram: &Datagram<'_>) -> bool {
        let mut flows = lock(&self.flows);
        [vdif::LEAD_BYTES, 0].into_iter().any(|probe_at| {
            let probe = datagram.bytes.get(probe_at..).and_then(Probe::parse);
            let Some(queue) = probe.and_then(|probe| flows.get_mut(&(probe.token, probe_at))) else { return false };
            // One that finds the queue full was counted at the port, so it is booked as this host's loss.
            let _ = queue.push(datagram.into());
            true
        })
    }

    /// Call it whenever the listening sockets have been read to their ends, with the time when that reading began.
    pub fn mark_read_until(&self, time: Mono) {
        self.read_until.store(time.0, Ordering::Release);
        lock(&self.flows).retain(|_, queue| !queue.is_abandoned());
    }

    pub(crate) fn register(self: &Arc<Self>, token: u32, probe_at: usize) -> Rebinding {
        let (queue, forwarded) = RingBuffer::new(MOST_FORWARDED);
        lock(&self.flows).insert((token, probe_at), queue);
        Rebinding { directory: self.clone(), forwarded, connected_at: None }
    }
}

/// A worker's end of the directory.
pub(crate) struct Rebinding {
    directory: Arc<FlowDirectory>,
    forwarded: Consumer<OwnedDatagram>,
    /// When the socket was connected to the new port, until all that came before then has been forwarded.
    connected_at: Option<Mono>,
}

impl Rebinding {
    /// While this holds, the socket's datagrams must wait, so that the flow's stay in the order of their arrival.
    #[inline]
    pub fn is_under_way(&self) -> bool {
        self.connected_at.is_some() || !self.forwarded.is_empty()
    }

    /// The new port, unless the socket has been connected to it.
    pub fn new_source(&self) -> Option<SocketAddr> {
        self.forwarded.peek().ok().filter(|_| self.connected_at.is_none())?.as_datagram().source()
    }

    /// Nothing is ever sent on this socket, so the source needs no more proof than the token.
    pub fn connect(&mut self, socket: &Socket, source: SocketAddr) {
        // If it fails, the packets go on being forwarded.
        let _ = socket.connect(&source.into());
        self.connected_at = Some(now());
    }

    pub fn receive(&mut self, mut visit: impl FnMut(&Datagram<'_>)) {
        let read_until = Mono(self.directory.read_until.load(Ordering::Acquire));
        for datagram in std::iter::from_fn(|| self.forwarded.pop().ok()).take(MOST_FORWARDED) {
            visit(&datagram.as_datagram());
        }
        self.connected_at.take_if(|at| read_until > *at || now() - *at > LONGEST_WAIT_NS);
    }
}
