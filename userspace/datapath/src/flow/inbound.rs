//! A flow that this host receives.

use std::sync::Arc;

use socket2::Socket;
use wirepace_core::findings::Notice;
use wirepace_core::measure::parts::PortLosses;
use wirepace_core::packet::probe::{Kind, PROBE_BYTES, Probe};
use wirepace_core::results::outcome::PacketCounts;
use wirepace_core::results::outcome::Sent;
use wirepace_core::results::record::TraceRow;
use wirepace_core::results::result::EndSetup;
use wirepace_core::spread::IntervalReport;
use wirepace_core::time::{ClockMap, MILLISECOND, Mono, SECOND};
use wirepace_core::trial::{Capture, Engine, FlowSpec, Mode, Timestamp};
use wirepace_core::{Context, Result};
use wirepace_sys::ebpf::Iperf3Stream;
use wirepace_sys::udp;

use super::host::Interface;
use super::keepalive::Keepalive;
use super::open_receiver::{Opened, Opening, Placement, peak_pps};
use super::port_count::PortCount;
use super::port_set::PortSet;
use super::role::Role;
use super::route::{NatTraversal, Route};
use crate::clock::now;
use crate::nic::Missed;
use crate::receive::{Echo, Handle, Order, ReceiveTask, Receiver, Report, Setup, SharedOrigin, Totals};
use crate::socket::{HANDSHAKE_BYTES, most_merged};
use crate::support::{lock, random};
use crate::worker::{Lease, Worker};
use crate::xdp::{Arrivals, FlowRule, QueueUse, Users};

/// Orders that only steer the clock leave this much room in the queue for those that matter.
const RESERVED_ORDERS: usize = 16;
/// How often a socket that no worker reads is looked at for a challenge.
const SOCKET_PERIOD_NS: i64 = 50 * MILLISECOND;

pub struct ReceiveOptions {
    pub interval_ns: i64,
    /// The path's, which lengthens the wait for late packets.
    pub round_trip_ns: i64,
    /// Room for so many rows of a per-packet trace, if one is wanted.
    pub trace_rows: Option<usize>,
    pub echo: Echo,
    /// The sub-flows of one flow share this, so that their intervals line up.
    pub origin: SharedOrigin,
    /// How many flows are being set up together on the interface, which share its memory.
    pub flows: usize,
    /// The flow is this client's stream. Only XDP can receive that, and no path check comes first.
    pub iperf3: Option<Iperf3Stream>,
}

impl Default for ReceiveOptions {
    fn default() -> Self {
        let origin = SharedOrigin::default();
        Self {
            interval_ns: SECOND,
            round_trip_ns: 0,
            trace_rows: None,
            echo: Echo::None,
            origin,
            flows: 1,
            iperf3: None,
        }
    }
}

pub enum InboundReport {
    /// A path check has arrived, so the set-up is final. One `by_socket` went past the sender's engine.
    Checked {
        by_socket: bool,
    },
    Interval(Box<IntervalReport>),
}

/// A receiver that waits to learn its queue.
struct Unplaced {
    interface: Arc<Interface>,
    placement: Box<Placement>,
    receiver: Receiver,
}

/// Dropping it ends the flow.
pub struct Inbound {
    handle: Handle,
    unplaced: Option<Unplaced>,
    worker: Option<Lease>,
    queue: Option<QueueUse>,
    arrival_queue: Option<u32>,
    rule: Option<FlowRule>,
    jumbo_socket: Option<Users>,
    setup: EndSetup,
    spec: FlowSpec,
    token: u32,
    keepalive: Option<Keepalive>,
    /// Beside XDP: when the socket was last read, and the flow's packets that were found in it.
    socket_read: Mono,
    found_in_socket: u64,
    socket_drops_before: u32,
    /// Only for a socket, since the XDP program counts for itself.
    at_port: Option<PortCount>,
    has_other_xdp_program: bool,
    port_losses: Option<PortLosses>,
    totals: Option<Totals>,
}

fn socket_drops(route: &Route) -> Result<u32> {
    route.socket.as_ref().map_or(Ok(0), udp::drops).cannot("read a socket's drop counter")
}

/// The XDP program knows a flow by its token, whatever port it comes from, and a socket must be told to.
fn traverse_nat(route: &Route, opened: &mut Opened, token: u32, spec: &FlowSpec) -> Result<Option<Keepalive>> {
    let input = if let Opened::Socket(_, input, _) = opened { Some(input) } else { None };
    match (&route.nat_traversal, input) {
        (Some(NatTraversal::Caller(greeter)), input) => {
            let handshakes = input.map(|input| input.watch_handshakes());
            return Ok(Some(Keepalive::new(route.copy_socket()?, greeter.clone(), handshakes, now())));
        }
        (Some(NatTraversal::Listener(directory)), Some(input)) => {
            input.follow_rebinding(directory.register(token, spec.probe_at()));
        }
        (Some(NatTraversal::Listener(_)), None) | (None, _) => {}
    }
    Ok(None)
}

impl PortSet {
    /// Sets a flow up to be received, in the best mode that works. Its sender needs [`Inbound::token`].
    pub fn receive(
        &mut self,
        route: &Route,
        spec: &FlowSpec,
        options: ReceiveOptions,
        notify: &dyn Fn(Notice),
    ) -> Result<Inbound> {
        spec.validate_subflow()?;
        let (nic, choice) = (&route.ingress, spec.settings.receiver);
        self.use_nic_clock(nic, spec.settings.timestamp, notify)?;
        if spec.settings.spread.is_some_and(|subflows| subflows > 1) {
            self.hash_udp_ports(nic, route.peer.is_ipv6());
        }
        let socket_drops_before = socket_drops(route)?;
        let mut modes = choice.ladder(false);
        // A connected socket hears only one of the sender's ports.
        let needs_xdp = spec.ports_in_turn().is_some() || options.iperf3.is_some();
        modes.retain(|mode| !needs_xdp || mode.engine() == Engine::Xdp);
        // Zero-copy is a way into a socket, and heads pass through none.
        if (spec.settings.capture == Some(Capture::Head) || spec.ports_in_turn().is_some()) && choice.xdp_mode.is_none()
        {
            modes.retain(|mode| *mode != Mode::ZeroCopy);
        }
        let open = |ports: &mut Self, mode: Mode| match mode.engine() {
            Engine::Xdp => ports.open_xdp(route, spec, mode, options.flows, options.iperf3, notify),
            Engine::Kernel => ports.open_socket(route, spec, mode, options.flows, notify),
        };
        let (Opening { mut opened, capture, capacity }, mut setup) =
            self.in_first_mode(Some(nic), Role::Receiving, modes, open)?;
        self.renew_nic_clock(nic, notify)?;
        setup.capture = Some(capture);
        setup.timestamp = Some(if setup.engine == Engine::Xdp { Timestamp::Xdp } else { Timestamp::Kernel });
        setup.buffer_packets = Some(capacity as u64);
        setup.address = route.socket.is_some().then(|| route.local.ip());
        setup.port = Some(route.local.port());

        let token = match &opened {
            Opened::Socket(..) => u32::from_ne_bytes(random()?),
            Opened::Xdp(_, rule, _) => rule.token(),
        };
        let keepalive = traverse_nat(route, &mut opened, token, spec)?;
        let (mut receiver, handle) = Receiver::new(Setup {
            token,
            spec: spec.clone(),
            interval_ns: options.interval_ns,
            round_trip_ns: options.round_trip_ns,
            peak_pps: peak_pps(route, spec),
            buffered_packets: capacity,
            busy_poll: self.datapath.options().busy_poll,
            trace_rows: options.trace_rows,
            echo: options.echo,
        });
        receiver.share_origin(options.origin);
        let spec = spec.clone();
        let is_socket = setup.engine == Engine::Kernel;
        if !is_socket && route.socket.is_some() {
            self.warn_of_host_rules(nic, Role::Receiving, route.peer.is_ipv6(), notify);
        }
        let at_port = is_socket.then(|| self.count_flow(nic, Role::Receiving, &spec, token)).flatten();
        let has_other_xdp_program = is_socket && self.has_other_xdp_program(nic);
        let mut inbound = Inbound {
            handle,
            unplaced: None,
            worker: None,
            queue: None,
            arrival_queue: None,
            rule: None,
            jumbo_socket: None,
            setup,
            spec,
            token,
            keepalive,
            socket_read: now(),
            found_in_socket: 0,
            socket_drops_before,
            at_port,
            has_other_xdp_program,
            port_losses: receiver.port_losses(),
            totals: None,
        };
        inbound.launch(opened, receiver, self.interface(nic))?;
        Ok(inbound)
    }
}

impl Inbound {
    fn launch(&mut self, opened: Opened, mut receiver: Receiver, interface: Arc<Interface>) -> Result<()> {
        match opened {
            Opened::Socket(worker, input, jumbo_socket) => {
                self.jumbo_socket = jumbo_socket;
                receiver.run_on(worker.cpu);
                worker.add(ReceiveTask::new(*input, receiver));
                self.worker = Some(worker);
            }
            Opened::Xdp(placement, rule, worker) => {
                self.worker = worker;
                self.unplaced = Some(Unplaced { interface, placement, receiver });
                self.rule = Some(rule);
            }
        }
        self.place()
    }

    /// Starts a receiver that was waiting to learn its queue, if that is now known.
    fn place(&mut self) -> Result<()> {
        let (Some(unplaced), Some(rule)) = (&self.unplaced, &mut self.rule) else { return Ok(()) };
        let needs_no_check = unplaced.placement.need.nic.queues().0 == 1 || !unplaced.placement.is_checked;
        let Some(number) = rule.checked_queue()?.or(needs_no_check.then_some(0)) else { return Ok(()) };
        let Some(Unplaced { interface, placement, receiver }) = self.unplaced.take() else { return Ok(()) };
        let mut port = lock(&interface.port);
        self.arrival_queue = Some(number);
        let Placement { need, arrivals, .. } = *placement;
        let arrivals = arrivals.unwrap_or(Arrivals::OnQueue(number));
        if let Some(worker) = &self.worker {
            port.place_on_ring(&need, rule, worker, arrivals)?;
            port.add_receiver(worker, receiver);
            return Ok(());
        }
        let heads = (self.setup.capture == Some(Capture::Head)).then_some(arrivals);
        let queue = port.place_on_queue(&need, rule, number, heads)?;
        port.add_receiver(&queue.worker, receiver);
        self.worker = Some(queue.worker.clone());
        self.queue = Some(queue);
        Ok(())
    }

    /// What the sender must put in the flow's probes.
    pub fn token(&self) -> u32 {
        self.token
    }

    /// Its CPU and its source of timestamps are known once a path check has arrived.
    pub fn setup(&self) -> &EndSetup {
        &self.setup
    }

    pub fn worker(&self) -> Option<Arc<Worker>> {
        self.worker.as_ref().map(|lease| lease.worker.clone())
    }

    /// The queue whose socket the flow has, if it has one.
    pub fn queue(&self) -> Option<u32> {
        self.queue.as_ref().map(|queue| queue.number)
    }

    /// The queue that the flow's path check came on. A socket's is not known.
    pub fn arrival_queue(&self) -> Option<u32> {
        self.arrival_queue
    }

    pub fn can_busy_poll(&self) -> bool {
        self.queue.as_ref().is_some_and(QueueUse::can_busy_poll)
    }

    fn order(&mut self, order: Order) {
        // The queue fills only while no worker has the flow, or its worker is stuck.
        let _ = self.handle.orders.push(order);
    }

    /// Gives the maps from this host's clock to the sender's, and to the NIC's if its timestamps are to be used.
    pub fn steer(&mut self, sender: ClockMap, nic: Option<ClockMap>) {
        if self.handle.orders.slots() > RESERVED_ORDERS {
            self.order(Order::Steer { sender, nic });
        }
    }

    /// Intervals run from now, even if no packet comes.
    pub fn start(&mut self) {
        self.order(Order::Start(now()));
    }

    /// Waits for the last packets, and books the rest as lost. `sent` is `None` if the sender has vanished.
    pub fn drain(&mut self, sent: Option<Sent>) {
        let sending_ns = sent.map_or(0, |sent| sent.span_ns.saturating_add(sent.paused_ns).clamp(0, i64::MAX / 4));
        self.order(Order::Drain { at: now(), sent: sent.map(|sent| sent.packets.min(i64::MAX as u64)), sending_ns });
    }

    fn keep_alive(&mut self) {
        let now = now();
        self.keepalive.iter_mut().for_each(|keepalive| keepalive.poll(now));
        let is_due = self.rule.is_some() && now - self.socket_read >= SOCKET_PERIOD_NS;
        if let Some(keepalive) = self.keepalive.as_ref().filter(|_| is_due) {
            self.socket_read = now;
            self.found_in_socket += self.read_socket(&keepalive.socket);
        }
    }

    /// The worker's next report, if there is one. Call it every few milliseconds. Fails if the worker has died.
    pub fn poll(&mut self) -> Result<Option<InboundReport>> {
        self.place()?;
        self.keep_alive();
        match self.handle.reports.pop() {
            Ok(Report::Checked { kind, nic_stamped, cpu }) => {
                self.setup.cpu = Some(cpu);
                if nic_stamped {
                    self.setup.timestamp = Some(Timestamp::Hardware);
                }
                return Ok(Some(InboundReport::Checked { by_socket: kind == Kind::SOCKET_CHECK }));
            }
            Ok(Report::Interval(mut block, range_ns)) => {
                let incidents = block.take_incidents();
                let tally = block.take();
                self.order(Order::Spare(block));
                return Ok(Some(InboundReport::Interval(Box::new(IntervalReport { range_ns, tally, incidents }))));
            }
            Ok(Report::Finished(totals)) => self.totals = Some(totals),
            Err(_) if self.totals.is_none() => self.worker.iter().try_for_each(|worker| worker.check_alive())?,
            Err(_) => {}
        }
        Ok(None)
    }

    /// Up to `most` of the trace's next rows.
    pub fn take_trace(&mut self, most: usize) -> Vec<TraceRow> {
        let Some(trace) = &mut self.handle.trace else { return Vec::new() };
        std::iter::from_fn(|| trace.pop().ok()).take(most).collect()
    }

    pub fn has_trace_rows(&self) -> bool {
        self.handle.trace.as_ref().is_some_and(|trace| !trace.is_empty())
    }

    /// `None` until the receiver has finished, and `poll` has returned its last interval.
    pub fn totals(&self) -> Option<Totals> {
        self.totals
    }

    /// Shares the flow's final counts out among its sender's ports.
    pub fn counts_by_port(&self, all: PacketCounts) -> Vec<PacketCounts> {
        let Some(losses) = &self.port_losses else { return vec![all] };
        let counts = |(sent, lost): (u64, u64)| PacketCounts { received: sent.saturating_sub(lost), corrupt: 0, lost };
        losses.by_port(all.received + all.lost).map(counts).collect()
    }

    /// What reached the host but not the worker. Call it once, when there are totals.
    pub fn missed(&self, route: &Route) -> Result<Missed> {
        let delivered = self.totals.unwrap_or_default().delivered;
        // This is read first, so that a packet still on its way up the stack is not taken for a discard.
        let at_port = self.at_port.as_ref().and_then(PortCount::packets);
        let mut missed = Missed {
            is_ipv6: route.peer.is_ipv6(),
            has_other_xdp_program: self.has_other_xdp_program,
            at_socket: socket_drops(route)?.wrapping_sub(self.socket_drops_before).into(),
            most_merged: if self.setup.mode == Mode::Offload { most_merged(self.spec.payload_bytes) } else { 1 },
            ..Missed::default()
        };
        if let Some(rule) = &self.rule {
            missed.count_xdp(&rule.packets()?, delivered);
            missed.at_socket += self.count_left_in_socket(route);
        }
        // Fewer than were delivered means that some came by another port, where nothing counted them.
        if let Some(at_port) = at_port.filter(|packets| *packets >= delivered) {
            missed.discarded = at_port.saturating_sub(delivered + missed.at_socket + self.count_left_in_socket(route));
            missed.is_counted = true;
        }
        let packet_bytes = self.spec.payload_bytes + route.encapsulation(&route.ingress).ip_overhead();
        missed.is_counted &= route.ingress.counts_every_arrival(packet_bytes);
        if let Some(queue) = &self.queue {
            missed.empty_refills = queue.empty_refills()?;
        }
        Ok(missed)
    }

    /// How many of the flow's packets the XDP program has seen so far. `None` for a socket.
    pub fn packets_at_port(&self) -> Result<Option<u64>> {
        self.rule.as_ref().map(|rule| Ok(rule.packets()?.iter().sum())).transpose()
    }

    /// A count that rises when the flow's UDP socket or its queue's AF_XDP socket drops a packet. Unlike
    /// [`Self::missed`], it can be read while packets are in flight.
    pub fn running_drops(&self, route: &Route) -> Result<u64> {
        let at_queue = self.queue.as_ref().map_or(Ok(0), QueueUse::receive_drops)?;
        Ok(at_queue + u64::from(socket_drops(route)?.wrapping_sub(self.socket_drops_before)))
    }

    /// Packets that came after the worker had finished, or that went past the XDP program to the socket: by another
    /// interface, or in fragments.
    fn count_left_in_socket(&self, route: &Route) -> u64 {
        self.found_in_socket + route.socket.as_ref().map_or(0, |socket| self.read_socket(socket))
    }

    /// Answers any challenge that waits in the socket, and returns how many of the flow's packets did.
    fn read_socket(&self, socket: &Socket) -> u64 {
        let (probe_at, ours) = (self.spec.probe_at(), (self.token, self.spec.kind()));
        let mut inbox = udp::Inbox::new(64, (probe_at + PROBE_BYTES).max(HANDSHAKE_BYTES));
        let mut packets = 0;
        let mut count = |datagram: &udp::Datagram<'_>| {
            let probe = datagram.bytes.get(probe_at..).and_then(Probe::parse);
            if probe.is_some_and(|probe| (probe.token, probe.kind) == ours) {
                packets += datagram.packets();
            } else if let Some(keepalive) = &self.keepalive {
                keepalive.answer(datagram.bytes);
            }
        };
        for _ in 0..1024 {
            if inbox.receive(socket, &mut count).unwrap_or(false) {
                break;
            }
        }
        packets
    }

    /// How many of a flow's whole frames came on another queue than their socket's, so that only their heads were read.
    pub fn heads_from_other_queues(&self, missed: &Missed) -> u64 {
        let Some(own) = self.queue().filter(|_| self.setup.capture == Some(Capture::Full)) else { return 0 };
        missed.queues.iter().flatten().filter(|count| count.queue != own).map(|count| count.packets).sum()
    }
}
