//! Opens the way by which a flow's packets will reach a worker: a socket, or a rule in the XDP program.

use wirepace_core::findings::{Note, Warning};
use wirepace_core::host::port_plan::{Demand, SINGLE_CHUNK_MTU};
use wirepace_core::trial::{Capture, FlowSpec, Mode};
use wirepace_core::{Context, Failure, Result};
use wirepace_sys::ebpf::{Iperf3Stream, Rule};
use wirepace_sys::udp;

use super::port_set::{Notify, PortSet};
use super::route::Route;
use crate::socket::{RECEIVE_BUFFER_BYTES, SocketInput};
use crate::support::lock;
use crate::worker::Lease;
use crate::xdp::{Arrivals, FlowRule, Need, Users};

/// Less buffering than this is worth a warning: it is about one time slice of the scheduler.
const AMPLE_BUFFER_NS: f64 = 4e6;

/// Where a flow's packets are taken from the kernel, before its receiver has started.
pub(super) enum Opened {
    Socket(Lease, Box<SocketInput>, Option<Users>),
    /// Without a worker, the flow needs a socket on the queue that it turns out to arrive on, and that queue's worker.
    Xdp(Box<Placement>, FlowRule, Option<Lease>),
}

/// What it takes to put a flow on its queue or its ring buffers.
pub(super) struct Placement {
    pub need: Need,
    /// `None` if the flow keeps to one queue.
    pub arrivals: Option<Arrivals>,
    /// Whether a path check will show that queue.
    pub is_checked: bool,
}

pub(super) struct Opening {
    pub opened: Opened,
    pub capture: Capture,
    /// How many packets can wait for the worker.
    pub capacity: usize,
}

/// The fastest that the flow's packets can be expected.
pub(super) fn peak_pps(route: &Route, spec: &FlowSpec) -> f64 {
    let wire_bits = spec.wire_bits(route.encapsulation(&route.ingress));
    let line_pps = || route.ingress.speed_bps().unwrap_or(1e10) / wire_bits;
    spec.pattern.peak_gap_ns().map_or_else(line_pps, |gap_ns| 1e9 / gap_ns)
}

impl PortSet {
    pub(super) fn open_xdp(
        &mut self,
        route: &Route,
        spec: &FlowSpec,
        mode: Mode,
        flows: usize,
        iperf3: Option<Iperf3Stream>,
        notify: Notify<'_>,
    ) -> Result<Opening> {
        let nic = &route.ingress;
        let cpus = self.cpus(nic, spec, flows)?;
        let (insists, verifies) = (spec.settings.receiver.xdp_mode.is_some(), spec.settings.verify);
        let needs_xdp = !spec.settings.receiver.allows_kernel() || spec.ports_in_turn().is_some();
        let demand = Demand { insists, needs_xdp, verifies, flows, ..Demand::default() };
        let (interface, need) = (self.interface(nic), self.need(nic, mode, &cpus, demand));
        let packet_bytes = spec.payload_bytes + route.encapsulation(nic).ip_overhead();
        let whole_frames_are_safe = need.facts.check_whole_frames(mode, packet_bytes).map_err(Failure::of);
        if spec.capture_in(mode) == Capture::Full && !spec.settings.may_capture_heads() {
            // Before attaching, which may reset the link.
            whole_frames_are_safe.clone()?;
        }
        let mut port = lock(&interface.port);
        self.enable(&mut port, &need, need.binds_for_heads(), notify)?;

        let frame_bytes = route.encapsulation(nic).frame_bytes(spec.payload_bytes);
        let whole_frames = match spec.capture_in(mode) {
            Capture::Head => None,
            Capture::Full => match whole_frames_are_safe.and_then(|()| port.frame_capacity(&need, frame_bytes)) {
                Err(why) if spec.settings.may_capture_heads() => {
                    notify(Note::HeadsAfterFailure { cause: why.message, cause_code: why.code }.into());
                    None
                }
                capacity => Some(capacity?),
            },
        };
        let needs_socket = whole_frames.is_some() || need.binds_for_heads();
        let rule = Rule {
            port: route.local.port(),
            counted_kind: spec.kind().0,
            vdif: spec.vdif.is_some(),
            ..Rule::default()
        };
        let mut rule = port.register(rule, needs_socket)?;
        iperf3.into_iter().try_for_each(|stream| rule.take_from(stream))?;
        let may_take_any_queue = spec.ports_in_turn().is_some() || iperf3.is_some();
        let arrivals = may_take_any_queue.then(|| Arrivals::OnAll(nic.queues().0));
        let (capture, capacity, worker) = match whole_frames {
            Some(capacity) => (Capture::Full, capacity, None),
            None => {
                let (worker, capacity) = port.worker_for_heads(&need, arrivals.unwrap_or(Arrivals::Rare))?;
                (Capture::Head, capacity, (!needs_socket).then_some(worker))
            }
        };
        let placement = Box::new(Placement { need, arrivals, is_checked: iperf3.is_none() });
        Ok(Opening { opened: Opened::Xdp(placement, rule, worker), capture, capacity })
    }

    pub(super) fn open_socket(
        &mut self,
        route: &Route,
        spec: &FlowSpec,
        mode: Mode,
        flows: usize,
        notify: Notify<'_>,
    ) -> Result<Opening> {
        let (nic, socket, capture) = (&route.ingress, route.copy_socket()?, spec.capture_in(mode));
        let interface = self.interface(nic);
        lock(&interface.port).stand_aside(nic, notify);
        let is_jumbo = spec.payload_bytes > route.encapsulation(nic).largest_payload(SINGLE_CHUNK_MTU);
        let jumbo_socket = is_jumbo.then(|| lock(&interface.port).admit_jumbo_socket(nic)).transpose()?;
        let granted = udp::enlarge_receive_buffer(&socket, RECEIVE_BUFFER_BYTES).cannot("enlarge a socket's buffer")?;
        // The kernel charges for whole allocations and for its own bookkeeping.
        let capacity = granted / ((spec.payload_bytes as usize + 448).next_power_of_two() + 256);
        let buffered_ns = capacity as f64 * 1e9 / peak_pps(route, spec);
        if buffered_ns < AMPLE_BUFFER_NS && granted < RECEIVE_BUFFER_BYTES as usize && !spec.pattern.is_echo() {
            let (buffer_bytes, wanted_bytes) = (granted as u64, RECEIVE_BUFFER_BYTES as u64);
            notify(Warning::SmallSocketBuffer { buffer_bytes, lasts_ns: buffered_ns as i64, wanted_bytes }.into());
        }
        let input = SocketInput::for_flow(socket, mode, capture, spec).cannot("set up a socket")?;
        let worker = self.datapath.pool.lease(&self.cpus(nic, spec, flows)?)?;
        Ok(Opening { opened: Opened::Socket(worker, Box::new(input), jumbo_socket), capture, capacity })
    }
}
