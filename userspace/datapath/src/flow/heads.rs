//! A flow from another tool that this host receives, and whose headers the caller reads.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use rtrb::{Consumer, RingBuffer};
use socket2::Socket;
use wirepace_core::findings::Notice;
use wirepace_core::host::port_plan::Demand;
use wirepace_core::results::result::EndSetup;
use wirepace_core::trial::{Capture, EndChoice, Engine, Mode, Timestamp};
use wirepace_core::{Context, Result};
use wirepace_sys::ebpf::{StreamRings, StreamRule};
use wirepace_sys::udp;

use super::port_set::PortSet;
use super::role::Role;
use super::route::Route;
use crate::nic::Missed;
use crate::receive::ReceiveTask;
use crate::receive::heads::{Head, HeadCounts, HeadSink};
use crate::socket::{RECEIVE_BUFFER_BYTES, SocketInput};
use crate::worker::Lease;
use crate::xdp::{Attached, XdpInput, check_usable, open_rings};

const MOST_WAITING: usize = 1 << 16;

/// Dropping it ends the flow's receiver.
pub struct Heads {
    pub setup: EndSetup,
    heads: Consumer<Head>,
    counts: Arc<HeadCounts>,
    worker: Lease,
    socket: Socket,
    attached: Option<Attached>,
}

impl PortSet {
    /// Starts to receive what the route's peer sends to its socket, in the best mode that works. By XDP, the flow has
    /// the interface to itself.
    pub fn receive_heads(&mut self, route: &Route, choice: EndChoice, notify: &dyn Fn(Notice)) -> Result<Heads> {
        let (nic, socket) = (&route.ingress, route.copy_socket()?);
        let worker = self.datapath.pool.lease(&self.datapath.cpus_for(nic)?)?;
        let (rule, counts) = (StreamRule { destination: route.local }, Arc::<HeadCounts>::default());
        let mut modes = choice.ladder(false);
        // Zero-copy is a way into a socket, and heads pass through none.
        modes.retain(|mode| *mode != Mode::ZeroCopy);
        let open = |ports: &mut Self, mode: Mode| {
            let (producer, heads) = RingBuffer::new(MOST_WAITING);
            let sink = HeadSink { rule, peer: route.peer, heads: producer, counts: counts.clone(), taken: 0 };
            if mode.engine() == Engine::Kernel {
                udp::Inbox::prepare(&socket, false).cannot("set up a socket")?;
                udp::enlarge_receive_buffer(&socket, RECEIVE_BUFFER_BYTES).cannot("set up a socket")?;
                worker.add(ReceiveTask::new(SocketInput::new(route.copy_socket()?, mode, Head::BYTES), sink));
                return Ok((heads, None));
            }
            let demand = Demand { flows: nic.queues().0 as usize, ..Demand::default() };
            let mut need = ports.need(nic, mode, &[worker.cpu], demand);
            need.demand.senders = 0;
            check_usable(&need, notify)?;
            let (attached, mut input) = (Attached::new(&need, mode != Mode::Generic, notify)?, XdpInput::default());
            input.add_rings(open_rings(&need, &attached, 0..1)?);
            attached
                .program
                .set_stream(Some(rule), Some(StreamRings::new(1, 1)))
                .cannot("register the flow with the XDP program")?;
            worker.add(ReceiveTask::new(input, sink));
            Ok((heads, Some(attached)))
        };
        let ((heads, attached), mut setup) = self.in_first_mode(Some(nic), Role::Receiving, modes, open)?;
        if attached.is_some() {
            self.warn_of_host_rules(nic, Role::Receiving, route.peer.is_ipv6(), notify);
        }
        setup.capture = Some(Capture::Head);
        setup.timestamp = Some(if attached.is_some() { Timestamp::Xdp } else { Timestamp::Kernel });
        (setup.cpu, setup.address, setup.port) = (Some(worker.cpu), Some(route.local.ip()), Some(route.local.port()));
        Ok(Heads { setup, heads, counts, worker, socket, attached })
    }
}

impl Heads {
    pub fn is_empty(&self) -> bool {
        self.heads.is_empty()
    }

    /// Those that are waiting. Fails if the worker has died.
    pub fn take(&mut self) -> Result<impl Iterator<Item = Head>> {
        self.worker.check_alive()?;
        let waiting = self.heads.slots();
        Ok(std::iter::from_fn(|| self.heads.pop().ok()).take(waiting))
    }

    /// How many packets reached the host but not the caller. Call it once they have stopped coming.
    pub fn dropped(&self) -> Result<u64> {
        let mut missed = Missed::default();
        if let Some(attached) = &self.attached {
            let by_queue = attached.program.stream_packets().cannot("read the XDP program's counters")?;
            missed.count_xdp(&by_queue, self.counts.delivered.load(Ordering::Relaxed));
        }
        let at_socket = udp::drops(&self.socket).cannot("read a socket's drop counter")?;
        Ok(missed.after_xdp + u64::from(at_socket) + self.counts.overflowed.load(Ordering::Relaxed))
    }
}
