//! A flow that this host sends.

use std::net::SocketAddr;
use std::sync::Arc;

use rtrb::Consumer;
use wirepace_core::findings::{Error, Notice, Warning};
use wirepace_core::host::port_plan::Demand;
use wirepace_core::packet::probe::{Kind, PROBE_BYTES, Probe, pattern};
use wirepace_core::packet::vdif::{self, Framer};
use wirepace_core::results::outcome::Sent;
use wirepace_core::results::result::EndSetup;
use wirepace_core::time::{ClockMap, Mono, Stamp};
use wirepace_core::trial::{CatchUpPeriod, Engine, FlowSpec, Mode};
use wirepace_core::{Context, Failure, Result};
use wirepace_sys::nic_clock::NicClock;

use super::port_count::PortCount;
use super::port_set::{Notify, PortSet};
use super::role::Role;
use super::route::{Route, TooBig};
use crate::clock::now;
use crate::nic::Nic;
use crate::send::{Backlog, BacklogGauge, Handle, Order, Report, Sender, StampedBacklog, Trigger, sending_failure};
use crate::socket::{Probes, SendTask, SocketOutput};
use crate::support::lock;
use crate::worker::{Lease, Worker};
use crate::xdp::{FlowFrames, QueueUse};

pub struct SendOptions {
    /// From this host's clock to the one that packets are stamped with.
    pub clock: ClockMap,
    pub trigger: Trigger,
    /// How many flows are being set up together on the interface, which share its memory.
    pub flows: usize,
    /// The wire rate of all paced flows that leave by the port, if this is not the only one.
    pub port_bps: Option<f64>,
}

impl Default for SendOptions {
    fn default() -> Self {
        Self { clock: ClockMap::default(), trigger: Trigger::Schedule, flows: 1, port_bps: None }
    }
}

/// Where a flow's packets are handed to the kernel.
enum Output {
    /// With the number of the clock that stamps its frames as they leave, if any does.
    Queue(QueueUse, FlowFrames, Option<u32>),
    Socket(Lease, SocketOutput<Probes>),
}

/// Dropping it ends the flow.
pub struct Outbound {
    handle: Handle,
    worker: Lease,
    queue: Option<QueueUse>,
    backlog: BacklogGauge,
    stamped_backlog: Option<StampedBacklog>,
    at_port: Option<PortCount>,
    catch_ups: Consumer<CatchUpPeriod>,
    setup: EndSetup,
    spec: FlowSpec,
    token: u32,
    sent: Sent,
    is_finished: bool,
}

fn check_fits(route: &Route, payload_bytes: u32) -> Result<()> {
    let link = &route.egress.link;
    // AF_XDP would send it regardless.
    if payload_bytes > route.encapsulation(&route.egress).largest_payload(link.mtu) {
        return Err(Failure::of(Error::OverInterfaceMtu {
            payload_bytes,
            interface: link.name.clone(),
            mtu: link.mtu,
        }));
    }
    Ok(())
}

impl PortSet {
    /// Sets a flow up to be sent, in the best mode that works. `token` is the receiver's. Nothing is sent yet.
    pub fn send(
        &mut self,
        route: &mut Route,
        spec: &FlowSpec,
        token: u32,
        options: SendOptions,
        notify: &dyn Fn(Notice),
    ) -> Result<Outbound> {
        spec.validate_subflow()?;
        route.mark(&spec.settings)?;
        let is_routed_by_mark = self.follow_firewall_marks(route, token, notify)?;
        route.keep_icmp()?;
        let route = &*route;
        check_fits(route, spec.payload_bytes)?;
        if spec.vdif.is_some() {
            vdif::check_clock(options.clock.stamp(now()))?;
        }
        let mut modes = spec.settings.sender.ladder(true);
        // A socket has one port, and a GSO batch one size.
        modes.retain(|mode| spec.ports_in_turn().is_none() || mode.engine() == Engine::Xdp);
        modes.retain(|mode| spec.settings.mix.is_none() || *mode != Mode::Offload);
        let open = |ports: &mut Self, mode: Mode| {
            if mode.engine() == Engine::Xdp && is_routed_by_mark && spec.settings.sender.allows_kernel() {
                return Err(Failure::of(Error::RouteByMark {}));
            }
            ports.open_output(route, spec, token, mode, options.flows, notify)
        };
        let (output, mut setup) = self.in_first_mode(Some(&route.egress), Role::Sending, modes, open)?;

        let (mut sender, handle) = Sender::new(spec.clone(), options.clock, options.trigger);
        let wire_bits = spec.wire_bits(route.encapsulation(&route.egress));
        let nic_clock = match output {
            Output::Queue(_, _, Some(number)) => NicClock::open(number).ok(),
            _ => None,
        };
        let (stamped_backlog, sampler) = nic_clock.map(StampedBacklog::new).unzip();
        let backlog = route.egress.real_speed_bps().map_or_else(BacklogGauge::default, |speed_bps| {
            let mut backlog = Backlog::new(spec.pattern, wire_bits, speed_bps, options.port_bps);
            backlog.sampler = sampler;
            sender.watch_backlog(if setup.mode == Mode::Copy { backlog.making_way() } else { backlog })
        });
        let catch_ups = sender.watch_catch_ups();
        let (worker, queue) = match output {
            Output::Queue(queue, frames, _) => {
                lock(&self.interface(&route.egress).port).add_sender(&queue, sender, frames);
                (queue.worker.clone(), Some(queue))
            }
            Output::Socket(worker, mut output) => {
                output.watch_backlog(spec.pattern, backlog.clone());
                worker.add(SendTask { sender, output });
                (worker, None)
            }
        };
        if queue.is_some() && route.socket.is_some() {
            self.warn_of_host_rules(&route.egress, Role::Sending, route.peer.is_ipv6(), notify);
        }
        setup.address = route.socket.is_some().then(|| route.local.ip());
        setup.cpu = Some(worker.cpu);
        setup.port = Some(route.local.port());
        setup.ports = spec.ports_in_turn().map(|_| route.ports.clone()).unwrap_or_default();
        setup.cuts_batches = (setup.mode == Mode::Offload).then(|| route.egress.cuts_gso_batches());
        let at_port = queue.is_none().then(|| self.count_flow(&route.egress, Role::Sending, spec, token)).flatten();
        Ok(Outbound {
            at_port,
            handle,
            worker,
            queue,
            backlog,
            stamped_backlog,
            catch_ups,
            setup,
            spec: spec.clone(),
            token,
            sent: Sent::default(),
            is_finished: false,
        })
    }

    /// Returns whether a firewall's marks can choose the route. If so, takes the one that a socket's probes leave by.
    fn follow_firewall_marks(&mut self, route: &mut Route, token: u32, notify: Notify<'_>) -> Result<bool> {
        let routes = route.by_marks();
        let Some(socket) = route.socket.as_ref().filter(|_| routes.len() > 1) else { return Ok(false) };
        let mut is_seen = |index| Nic::with_index(index).is_ok_and(|nic| self.is_seen_to_leave(socket, &nic, token));
        let seen = routes.iter().find(|(_, candidate)| is_seen(candidate.interface));
        if let Some((mark, _)) = seen {
            route.take_firewall_mark(*mark)?;
        }
        // A count at a port doesn't tell its next hops apart.
        let alike = routes.iter().filter(|(_, other)| seen.is_some_and(|(_, seen)| seen.interface == other.interface));
        if alike.count() != 1 {
            notify(Warning::RouteByMark { interface: route.egress.link.name.clone() }.into());
        }
        Ok(true)
    }

    fn open_output(
        &mut self,
        route: &Route,
        spec: &FlowSpec,
        token: u32,
        mode: Mode,
        flows: usize,
        notify: Notify<'_>,
    ) -> Result<Output> {
        let cpus = self.cpus(&route.egress, spec, flows)?;
        if mode.engine() == Engine::Kernel {
            let output = SocketOutput::new(route.copy_socket()?, mode, Probes(route.rewrite), token, spec)
                .cannot("set up a socket")?;
            return Ok(Output::Socket(self.datapath.pool.lease(&cpus)?, output));
        }
        let insists = spec.settings.sender.xdp_mode.is_some();
        let demand = Demand { sends: true, insists, flows, ..Demand::default() };
        let (interface, need) = (self.interface(&route.egress), self.need(&route.egress, mode, &cpus, demand));
        let mut port = lock(&interface.port);
        // A port's flows share one mode.
        let has_choice = !insists && !port.has_zero_copy_flows();
        let gap_ns = spec.pattern.peak_gap_ns().map(|gap_ns| gap_ns / f64::from(spec.subflows()));
        let is_timed = gap_ns.is_some() || spec.pattern.is_echo();
        let pacing = need.facts.check_pacing(mode, gap_ns, has_choice);
        let warning = if is_timed { pacing.map_err(Failure::of)? } else { None };
        self.enable(&mut port, &need, true, notify)?;
        warning.into_iter().for_each(|warning| notify(warning.into()));
        let frames = route.frames(spec, token)?;
        let queue = port.take_send_queue(&need, spec.payload_bytes - spec.probe_at() as u32)?;
        Ok(Output::Queue(queue, frames, need.transmit_clock()))
    }
}

impl Outbound {
    pub fn setup(&self) -> &EndSetup {
        &self.setup
    }

    pub fn worker(&self) -> Arc<Worker> {
        self.worker.worker.clone()
    }

    fn order(&mut self, order: Order) {
        // The queue fills only with path checks for a worker that is stuck, and those are repeated.
        let _ = self.handle.orders.push(order);
        self.worker.wake();
    }

    /// Sends a few full-size probes that don't count.
    pub fn check(&mut self) {
        self.order(Order::Check);
    }

    /// Sends a full-size probe past the engine, which tells a mute sender from a deaf receiver.
    pub fn check_by_socket(&self, route: &Route) {
        let Some(socket) = &route.socket else { return };
        let probe = Probe { token: self.token, kind: Kind::SOCKET_CHECK, sequence: 0, sent: Stamp(0) };
        let mut payload = match Framer::new(&self.spec) {
            Some(mut framer) => framer.head(&probe).to_vec(),
            None => probe.to_bytes().to_vec(),
        };
        payload.extend(&pattern()[PROBE_BYTES..][..self.spec.payload_bytes as usize - payload.len()]);
        // What counts is whether the probe arrives.
        let _ = socket.send_with_flags(&payload, libc::MSG_DONTWAIT);
    }

    /// The first packet is due at this time.
    pub fn start(&mut self, at: Mono) {
        self.order(Order::Start(at));
    }

    /// Follows the kernel's routes and neighbours, and says what has changed. Call it when they may have.
    pub fn follow(&mut self, route: &mut Route) -> Option<Warning> {
        route.discard_input();
        let change = route.follow(self.queue.is_some())?;
        if matches!(change, Warning::RouteMoved { .. }) {
            // What leaves by the other port would read as never sent.
            self.at_port = None;
        }
        // While the next hop's address is unknown, the last one stands.
        let _ = self.readdress(route);
        Some(change)
    }

    /// Sends the rest of the flow to a new address, at which the peer must have proved itself.
    pub fn move_peer(&mut self, route: &mut Route, peer: SocketAddr) -> Result<()> {
        route.move_peer(peer)?;
        self.readdress(route)
    }

    fn readdress(&mut self, route: &Route) -> Result<()> {
        if self.queue.is_some() {
            self.order(Order::Readdress(route.frames(&self.spec, self.token)?.into_templates()));
        }
        Ok(())
    }

    /// Fails if AF_XDP sends by a port that the route has left, since that is no longer the host's path to the peer.
    pub fn check_route(&self, route: &mut Route) -> Result<()> {
        if self.queue.is_some() { route.check_egress() } else { Ok(()) }
    }

    /// A router's word since the last call that the flow's packets are too big for it.
    pub fn take_too_big(&self, route: &Route) -> Option<TooBig> {
        route.take_too_big(self.spec.payload_bytes)
    }

    /// A paused flow sends nothing, and gives that time up.
    pub fn set_paused(&mut self, is_paused: bool) {
        self.order(if is_paused { Order::Pause } else { Order::Resume });
    }

    /// Ends the flow before its limit.
    pub fn stop(&mut self) {
        self.order(Order::Stop);
    }

    /// The totals as of the last `poll`.
    pub fn sent(&self) -> Sent {
        self.sent
    }

    /// Packets that the kernel took without complaint and that never left the port, or `None` if they weren't counted.
    /// Call it once the last has had time to leave.
    pub fn unsent(&self) -> Option<u64> {
        if self.queue.is_some() {
            // AF_XDP hands its frames straight to the driver.
            return Some(0);
        }
        let taken = self.sent.packets.saturating_sub(self.sent.dropped);
        self.at_port.as_ref()?.packets().map(|left| taken.saturating_sub(left))
    }

    /// A warning, if frames have stood in this host's transmit queue for long enough to show in their delay.
    pub fn backlog_warning(&self) -> Option<Warning> {
        let stamped = self.stamped_backlog.as_ref().and_then(StampedBacklog::gauge);
        stamped.as_ref().unwrap_or(&self.backlog).warning()
    }

    /// The periods since the last call in which the flow ran over its rate, to make up a pause.
    pub fn take_catch_ups(&mut self) -> Vec<CatchUpPeriod> {
        std::iter::from_fn(|| self.catch_ups.pop().ok()).collect()
    }

    pub fn is_finished(&self) -> bool {
        self.is_finished
    }

    /// Fails if the flow's worker has died.
    pub fn check_alive(&self) -> Result<()> {
        self.worker.check_alive()
    }

    /// Takes in the worker's reports. Once, when the sender has finished, returns whether all went well.
    pub fn poll(&mut self) -> Option<Result<()>> {
        self.stamped_backlog.iter_mut().for_each(StampedBacklog::poll);
        while let Ok(report) = self.handle.reports.pop() {
            match report {
                Report::Progress(sent) => self.sent = sent,
                Report::Finished(sent, error) => {
                    self.sent = sent;
                    self.is_finished = true;
                    return Some(match error {
                        Some(error) => Err(sending_failure(&error)),
                        None => self.queue.as_ref().map_or(Ok(()), QueueUse::check_all_valid),
                    });
                }
            }
        }
        let died = self.check_alive().err().filter(|_| !self.is_finished)?;
        self.is_finished = true;
        Some(Err(died))
    }
}
