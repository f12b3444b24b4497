//! A stream from other equipment that this host receives.

use std::io::ErrorKind;
use std::net::IpAddr;
use std::thread;
use std::time::Duration;

use socket2::Socket;
use wirepace_core::findings::{Error, Note, Notice};
use wirepace_core::host::port_plan::Demand;
use wirepace_core::listen::ListenSpec;
use wirepace_core::results::result::EndSetup;
use wirepace_core::trial::{Capture, Engine, Limit, Mode, Timestamp};
use wirepace_core::{Context, Failure, Result};
use wirepace_sys::cpu;
use wirepace_sys::ebpf::{HEAD_BYTES, StreamRings, StreamRule};
use wirepace_sys::link::Link;
use wirepace_sys::udp::{self, Listening};
use wirepace_sys::xsk;

use super::port_count::PortCount;
use super::port_set::{Notify, PortSet};
use super::role::Role;
use crate::clock::now;
use crate::nic::{Missed, Nic, link_named};
use crate::receive::stream::{Handle, StreamReceiver};
use crate::receive::{Input, ReceiveTask, SharedOrigin};
use crate::socket::{RECEIVE_BUFFER_BYTES, SocketInput};
use crate::worker::Lease;
use crate::xdp::{Attached, SharedQueue, XdpInput, check_usable, frames_in_queue, open_queue, open_rings};

/// The headers of a frame with a VLAN tag and all the options that IPv4 has room for.
const LONGEST_HEADERS: usize = 86;
/// Long enough for a packet that met the old rule to reach its socket.
const RULE_CHANGE: Duration = Duration::from_millis(5);
const MOST_WORKERS: usize = 64;

/// The XDP program's part in a stream.
struct XdpStream {
    attached: Attached,
    rule: StreamRule,
    /// `None` for whole frames to sockets.
    rings: Option<StreamRings>,
    zero_copy_sockets: Vec<xsk::Socket>,
    /// How often their fill rings had been found empty when the stream began.
    refills_before: u64,
}

impl XdpStream {
    fn empty_refills(&self) -> Result<u64> {
        let each = self.zero_copy_sockets.iter().map(xsk::Socket::empty_refills);
        each.sum::<std::io::Result<u64>>().cannot("read an AF_XDP socket's statistics")
    }
}

struct Opened {
    handles: Vec<Handle>,
    sockets: Vec<Socket>,
    xdp: Option<XdpStream>,
    capture: Capture,
}

/// Dropping it ends the stream's receivers.
pub struct Listener {
    /// One for each worker. A source keeps to one worker.
    pub receivers: Vec<Handle>,
    /// `None` if the stream may come by any interface.
    pub nic: Option<Nic>,
    pub setup: EndSetup,
    workers: Vec<Lease>,
    /// Beside XDP, the one socket holds the port, keeps the group joined, and catches what the program passes.
    sockets: Vec<Socket>,
    xdp: Option<XdpStream>,
    socket_drops_before: u32,
    at_socket: u64,
    /// It starts after the sockets and stops before them, so it proves discards but can't rule them out.
    port_count: Option<PortCount>,
    at_port: u64,
    is_ipv6: bool,
}

fn find_nic(address: IpAddr, named: &[String]) -> Result<Option<Nic>> {
    let index = match named {
        [name] => link_named(name)?.index,
        [_, _, ..] => return Err(Failure::input("a stream comes by one interface").hint("give --interface one name")),
        [] if address.is_unspecified() => return Ok(None),
        [] if address.is_multicast() => {
            return Err(Failure::input(format!("{address} is a multicast group, and could be on any interface"))
                .hint("name the one to join it on with --interface"));
        }
        [] => {
            let has_it = |link: &Link| link.addresses().is_ok_and(|addresses| addresses.contains(&address));
            Link::all().cannot("list the interfaces")?.into_iter().find(has_it).ok_or_else(|| not_ours(address))?.index
        }
    };
    Nic::with_index(index).map(Some)
}

fn not_ours(address: IpAddr) -> Failure {
    Failure::input(format!("{address} is not an address of this host"))
        .hint("give the address that the stream is sent to, or its port alone; --source is for where it comes from")
}

fn one_worker_only(why: &str) -> Failure {
    Failure::input(format!("listen has one worker {why}")).hint("give --cpus one CPU")
}

fn open_sockets(spec: &ListenSpec, nic: Option<&Nic>, engine: Engine, count: usize) -> Result<Vec<(Socket, usize)>> {
    let destination = spec.destination;
    let listening = Listening {
        destination,
        only_from: spec.only_from,
        interface: nic.map(|nic| nic.link.index),
        // The XDP program would take the packets from the group's other members on this host.
        shared: engine == Engine::Kernel && destination.ip().is_multicast(),
        buffer_bytes: RECEIVE_BUFFER_BYTES,
    };
    listening.open_group(count).or_else(|error| match error.kind() {
        ErrorKind::AddrNotAvailable if !destination.ip().is_multicast() => Err(not_ours(destination.ip())),
        ErrorKind::AddrInUse => {
            Err(Failure::of(Error::StreamPortInUse { address: destination.to_string(), port: destination.port() }))
        }
        _ => Err(error).cannot(format!("listen on {destination}")),
    })
}

impl PortSet {
    /// Starts to measure a stream, in the best mode that works. Each of the options' CPUs gets a worker; if none are
    /// given, there is one worker.
    pub fn listen(&mut self, spec: &ListenSpec, notify: &dyn Fn(Notice)) -> Result<Listener> {
        spec.validate()?;
        let nic = find_nic(spec.destination.ip(), &self.datapath.options().interfaces)?;
        let cpus = self.listening_cpus(spec, nic.as_ref())?;
        let workers = cpus.iter().map(|cpu| self.datapath.pool.lease(&[*cpu])).collect::<Result<Vec<_>>>()?;
        if let Some(nic) = &nic {
            self.use_nic_clock(nic, None, notify)?;
        }
        let mut modes = spec.receiver.ladder(false);
        // Zero-copy is a way into a socket, and heads pass through none.
        if fits_head(spec) && spec.receiver.xdp_mode.is_none() {
            modes.retain(|mode| *mode != Mode::ZeroCopy);
        }
        let open = |ports: &mut Self, mode: Mode| match mode.engine() {
            Engine::Xdp => ports.listen_by_xdp(spec, nic.as_ref(), mode, &workers, notify),
            Engine::Kernel => ports.listen_by_socket(spec, nic.as_ref(), mode, &workers, notify),
        };
        let (Opened { handles, sockets, xdp, capture }, mut setup) =
            self.in_first_mode(nic.as_ref(), Role::Receiving, modes, open)?;
        setup.capture = Some(capture);
        setup.timestamp = Some(if xdp.is_some() { Timestamp::Xdp } else { Timestamp::Kernel });
        setup.cpu = cpus.first().copied();
        if cpus.len() > 1 {
            setup.cpus = cpus;
        }
        let takes_whole_port = xdp.is_none() && spec.only_from.is_none();
        let port_count =
            nic.as_ref().filter(|_| takes_whole_port).and_then(|nic| self.count_stream(nic, spec.destination));
        let is_ipv6 = spec.destination.is_ipv6();
        if let Some(nic) = nic.as_ref().filter(|_| xdp.is_some()) {
            self.warn_of_host_rules(nic, Role::Receiving, is_ipv6, notify);
        }
        Ok(Listener {
            receivers: handles,
            nic,
            setup,
            workers,
            sockets,
            xdp,
            socket_drops_before: 0,
            at_socket: 0,
            port_count,
            at_port: 0,
            is_ipv6,
        })
    }

    fn listening_cpus(&self, spec: &ListenSpec, nic: Option<&Nic>) -> Result<Vec<usize>> {
        let Some(cpus) = self.datapath.options().cpus.clone() else {
            let usual = nic.map_or_else(|| cpu::allowed().cannot("list this process's CPUs"), Nic::usual_cpus)?;
            return Ok(usual.last().copied().into_iter().collect());
        };
        if cpus.len() > 1 && matches!(spec.limit, Limit::Count(_)) {
            return Err(one_worker_only("with --count, since all sources share the count"));
        }
        if cpus.len() > MOST_WORKERS {
            return Err(Failure::of(Error::TooManyWorkers { most_workers: MOST_WORKERS }));
        }
        Ok(cpus)
    }

    /// Gives each worker one of `inputs`, and a receiver for it.
    fn start_stream_receivers(
        &self,
        spec: &ListenSpec,
        nic: Option<&Nic>,
        workers: &[Lease],
        inputs: Vec<impl Input + Send + 'static>,
    ) -> Vec<Handle> {
        let (origin, nic_clock) = (SharedOrigin::default(), nic.and_then(|nic| self.nic_clock(nic)));
        let start = |(worker, input): (&Lease, _)| {
            let (receiver, handle) =
                StreamReceiver::new(spec, origin.clone(), nic_clock, self.datapath.options().busy_poll, now());
            worker.add(ReceiveTask::new(input, receiver));
            handle
        };
        workers.iter().zip(inputs).map(start).collect()
    }

    fn listen_by_socket(
        &self,
        spec: &ListenSpec,
        nic: Option<&Nic>,
        mode: Mode,
        workers: &[Lease],
        notify: Notify<'_>,
    ) -> Result<Opened> {
        if workers.len() > 1 && spec.destination.ip().is_multicast() {
            return Err(one_worker_only("for a multicast group on sockets, each of which would get every packet"));
        }
        let (sockets, granted): (Vec<_>, Vec<_>) =
            open_sockets(spec, nic, Engine::Kernel, workers.len())?.into_iter().unzip();
        if let Some(granted) = granted.into_iter().min().filter(|granted| *granted < RECEIVE_BUFFER_BYTES as usize) {
            notify(
                Note::SocketBufferCapped { buffer_bytes: granted as u64, wanted_bytes: RECEIVE_BUFFER_BYTES as u64 }
                    .into(),
            );
        }
        let input = |socket: &Socket| {
            Ok(SocketInput::new(socket.try_clone().cannot("copy a socket")?, mode, spec.format.head_bytes()))
        };
        let inputs = sockets.iter().map(input).collect::<Result<Vec<_>>>()?;
        let handles = self.start_stream_receivers(spec, nic, workers, inputs);
        Ok(Opened { handles, sockets, xdp: None, capture: Capture::Head })
    }

    fn listen_by_xdp(
        &mut self,
        spec: &ListenSpec,
        nic: Option<&Nic>,
        mode: Mode,
        workers: &[Lease],
        notify: Notify<'_>,
    ) -> Result<Opened> {
        let nic = nic.ok_or_else(|| {
            Failure::input("AF_XDP must know the interface").hint("give an address with the port, or --interface")
        })?;
        let cpus: Vec<_> = workers.iter().map(|worker| worker.cpu).collect();
        let queues = nic.queues().0;
        let (insists, needs_xdp) = (spec.receiver.xdp_mode.is_some(), !spec.receiver.allows_kernel());
        let demand = Demand { insists, needs_xdp, flows: queues as usize, ..Demand::default() };
        let mut need = self.need(nic, mode, &cpus, demand);
        need.demand.senders = 0;
        let takes_heads = fits_head(spec) && !need.binds_for_heads();
        if workers.len() > 1 && !takes_heads {
            return Err(one_worker_only("for whole frames, so that a source is measured whole on any queue"));
        }
        if !takes_heads {
            need.facts.check_whole_frames(mode, nic.port.mtu).map_err(Failure::of)?;
        }
        // The socket comes first, so that a port in use is found before any link is reset.
        let sockets = open_sockets(spec, Some(nic), Engine::Xdp, 1)?.into_iter().map(|(socket, _)| socket).collect();
        check_usable(&need, notify)?;
        let attached = Attached::new(&need, mode != Mode::Generic, notify)?;

        let mut zero_copy_sockets = Vec::new();
        let mut inputs: Vec<_> = workers.iter().map(|_| XdpInput::default()).collect();
        let rings = takes_heads.then(|| StreamRings::new(workers.len() as u8, queues));
        for (worker, input) in (0..).zip(&mut inputs) {
            if let Some(rings) = rings {
                // Each is made alone, at full size, since one queue may get the whole stream.
                let each = rings.of_worker(worker).map(|index| open_rings(&need, &attached, index..index + 1));
                input.add_rings(each.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect());
                continue;
            }
            // A stream has no path check to show its queues, so whole frames need a socket on each.
            for number in 0..queues {
                let (queue, options) = open_queue(&need, number)?;
                frames_in_queue(&options, nic.largest_frame()).map_err(|why| why.hint("use --engine kernel"))?;
                attached.serve_queue(number, &queue.kernel)?;
                if options.zero_copy {
                    zero_copy_sockets.push(queue.kernel.try_clone().cannot("copy a socket")?);
                }
                let read_bytes = LONGEST_HEADERS + spec.format.head_bytes();
                input.add_queue(number, Box::new(SharedQueue::reading(queue, read_bytes)));
            }
        }
        self.renew_nic_clock(nic, notify)?;
        let handles = self.start_stream_receivers(spec, Some(nic), workers, inputs);
        let rule = StreamRule { destination: spec.destination };
        let capture = if takes_heads { Capture::Head } else { Capture::Full };
        let xdp = Some(XdpStream { attached, rule, rings, zero_copy_sockets, refills_before: 0 });
        Ok(Opened { handles, sockets, xdp, capture })
    }
}

/// Whether a head holds all that the stream's format reads.
fn fits_head(spec: &ListenSpec) -> bool {
    LONGEST_HEADERS + spec.format.head_bytes() <= HEAD_BYTES
}

impl Listener {
    /// Fails if one of the workers has died.
    pub fn check_alive(&self) -> Result<()> {
        self.workers.iter().try_for_each(|worker| worker.check_alive())
    }

    /// Empties the sockets, unless they fill as fast. Returns how many packets they held.
    fn empty_sockets(&self) -> u64 {
        let (mut inbox, mut packets) = (udp::Inbox::new(64, 1), 0);
        for socket in &self.sockets {
            for _ in 0..4096 {
                if inbox.receive(socket, |datagram| packets += datagram.packets()).unwrap_or(true) {
                    break;
                }
            }
        }
        packets
    }

    fn socket_drops(&self) -> Result<u32> {
        let add = |sum: u32, socket| udp::drops(socket).map(|drops| sum.wrapping_add(drops));
        self.sockets.iter().try_fold(0, add).cannot("read a socket's drop counter")
    }

    /// Has the XDP program take the stream. What reached the socket until then is from before the start.
    pub fn begin(&mut self) -> Result<()> {
        let Some(xdp) = &mut self.xdp else { return Ok(()) };
        xdp.refills_before = xdp.empty_refills()?;
        xdp.attached
            .program
            .set_stream(Some(xdp.rule), xdp.rings)
            .cannot("register the stream with the XDP program")?;
        thread::sleep(RULE_CHANGE);
        self.empty_sockets();
        self.socket_drops_before = self.socket_drops()?;
        Ok(())
    }

    /// Stops the counts of what this host drops.
    pub fn end(&mut self) -> Result<()> {
        self.at_port = self.port_count.as_ref().and_then(PortCount::packets).unwrap_or(0);
        self.at_socket = self.socket_drops()?.wrapping_sub(self.socket_drops_before).into();
        let Some(xdp) = &self.xdp else { return Ok(()) };
        self.at_socket += self.empty_sockets();
        xdp.attached.program.set_stream(None, None).cannot("take the stream from the XDP program")?;
        thread::sleep(RULE_CHANGE);
        Ok(())
    }

    /// What reached the host but not the workers. Call it when they have finished, having had `delivered` packets.
    pub fn missed(&self, delivered: u64) -> Result<Missed> {
        let mut missed =
            Missed { at_socket: self.at_socket, most_merged: 1, is_ipv6: self.is_ipv6, ..Missed::default() };
        if self.at_port > 0 {
            missed.discarded = self.at_port.saturating_sub(delivered + self.at_socket + self.empty_sockets());
        }
        if let Some(xdp) = &self.xdp {
            let by_queue = xdp.attached.program.stream_packets().cannot("read the XDP program's counters")?;
            missed.count_xdp(&by_queue, delivered);
            if !xdp.zero_copy_sockets.is_empty() {
                missed.empty_refills = Some(xdp.empty_refills()?.saturating_sub(xdp.refills_before));
            }
        }
        Ok(missed)
    }
}
