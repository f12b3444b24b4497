//! Chooses the engine for a stream, sets its worker going, and keeps count of what never reached it.

use std::cell::RefCell;
use std::io::ErrorKind;
use std::net::IpAddr;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use socket2::Socket;
use wirepace_core::listen::{Heard, ListenSpec};
use wirepace_core::record::Record;
use wirepace_core::result::{EndSetup, PassedOver, QueueCount};
use wirepace_core::time::Stamp;
use wirepace_core::trial::{Capture, Engine, FlowSettings, Mode, Timestamp};
use wirepace_core::{Context, Failure, Result, show};
use wirepace_sys::ebpf::{HEAD_BYTES, StreamRule};
use wirepace_sys::link::Link;
use wirepace_sys::udp::{self, Listening};
use wirepace_sys::{cpu, privileges};

use super::watch::{Handle, Watch};
use crate::agent::HostOptions;
use crate::agent::nic::{Nic, link_named};
use crate::agent::receiving::{Missed, SOCKET_BUFFER_BYTES};
use crate::coordinator::Observer;
use crate::kernel::{Datagrams, marks};
use crate::worker::{Pool, Worker};
use crate::xdp::port::{Need, Port};
use crate::xdp::trimming::Trimming;

/// With a VLAN tag and all the options that IPv4 has room for.
const LONGEST_HEADERS: usize = 86;
/// Ethernet's header, a VLAN tag and the FCS.
const BEYOND_MTU: u32 = 22;
/// Long enough for a packet that met the old rule to reach its socket.
const RULE_CHANGE: Duration = Duration::from_millis(5);

pub struct Input {
    /// `None` if the stream may come by any interface.
    pub nic: Option<Nic>,
    pub setup: EndSetup,
    /// Beside XDP it holds the port, keeps the group joined, and catches what the program passes.
    socket: Socket,
    socket_drops_before: u32,
    at_socket: u64,
    xdp: Option<(Port, StreamRule)>,
    _worker: Arc<Worker>,
}

struct Opening<'a> {
    spec: &'a ListenSpec,
    options: &'a HostOptions,
    nic: Option<Nic>,
    pool: Pool,
    worker: Arc<Worker>,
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

/// One worker serves all queues, so that a source is measured whole wherever the NIC puts its packets.
fn choose_cpu(options: &HostOptions, nic: Option<&Nic>) -> Result<usize> {
    let allowed = cpu::allowed().cannot("list this process's CPUs")?;
    let refusal = match options.cpus.as_deref() {
        None => return Ok(nic.map_or(Ok(allowed), Nic::usual_cpus)?.last().copied().unwrap_or(0)),
        Some([cpu]) if allowed.contains(cpu) => return Ok(*cpu),
        Some([cpu]) => format!("CPU {cpu} is not available to this process"),
        Some(_) => "listen has one worker".into(),
    };
    Err(Failure::input(refusal).hint(format!("give --cpus one of {}", show::cpus(&allowed))))
}

impl Opening<'_> {
    fn socket(&self, engine: Engine) -> Result<(Socket, usize)> {
        let destination = self.spec.destination;
        let listening = Listening {
            destination,
            only_from: self.spec.only_from,
            interface: self.nic.as_ref().map(|nic| nic.link.index),
            // The XDP program would take the packets from the group's other members on this host.
            shared: engine == Engine::Kernel && destination.ip().is_multicast(),
            buffer_bytes: SOCKET_BUFFER_BYTES,
        };
        listening.open().or_else(|error| match error.kind() {
            ErrorKind::AddrNotAvailable if !destination.ip().is_multicast() => Err(not_ours(destination.ip())),
            ErrorKind::AddrInUse => Err(Failure::new(format!("another program is receiving on {destination}"))
                .hint(format!("stop it; `ss -ulpn sport = {}` tells which it is", destination.port()))),
            _ => Err(error).cannot(format!("listen on {destination}")),
        })
    }

    fn input(&self, mode: Mode, socket: Socket, capture: Capture, xdp: Option<(Port, StreamRule)>) -> Input {
        let setup = EndSetup {
            engine: mode.engine(),
            mode,
            passed_over: Vec::new(),
            interface: "any interface".into(),
            driver: None,
            cpu: Some(self.worker.cpu),
            capture: Some(capture),
            timestamp: Some(if xdp.is_some() { Timestamp::Xdp } else { Timestamp::Kernel }),
            buffer_packets: None,
            cpus: Vec::new(),
            port: None,
            cuts_batches: None,
        };
        let (nic, worker) = (self.nic.clone(), self.worker.clone());
        Input { nic, setup, socket, socket_drops_before: 0, at_socket: 0, xdp, _worker: worker }
    }

    fn by_socket(&self, mode: Mode, observer: &mut dyn Observer) -> Result<(Input, Handle)> {
        let (socket, granted) = self.socket(Engine::Kernel)?;
        let mut datagrams =
            Datagrams::new(socket.try_clone().cannot("copy a socket")?, mode, self.spec.format.head_bytes());
        let (watch, handle) = Watch::new(self.spec, self.options.busy_poll);
        self.worker.tell(move |_| {
            watch.run(|now, watch| {
                datagrams.receive(now, |datagram, at| {
                    let Some(source) = datagram.source() else { return };
                    let (head, payload_bytes) = (datagram.bytes, datagram.length);
                    let heard = Heard { source, head, payload_bytes, arrived: Stamp(at.0), marks: marks(datagram) };
                    watch.hear(&heard, datagram.stamp.is_some(), datagram.destination.map(|(_, interface)| interface));
                })
            });
        });
        if granted < SOCKET_BUFFER_BYTES as usize {
            let (bytes, remedy) = (show::bytes(granted as f64), format!("net.core.rmem_max={SOCKET_BUFFER_BYTES}"));
            let text = format!("the socket buffer is only {bytes}; raise it with `sysctl -w {remedy}`");
            observer.record(Record::Note { text });
        }
        Ok((self.input(mode, socket, Capture::Head, None), handle))
    }

    fn by_xdp(&self, mode: Mode, observer: &mut dyn Observer) -> Result<(Input, Handle)> {
        let nic = self.nic.as_ref().ok_or_else(|| {
            Failure::input("AF_XDP must know the interface").hint("give an address with the port, or --interface")
        })?;
        // First, so that a port in use is found before any link is reset.
        let (socket, _) = self.socket(Engine::Xdp)?;
        let (mut port, observer) = (Port::new(nic.port.index), RefCell::new(observer));
        port.enable(&Need {
            nic,
            mode,
            sending: false,
            may_reset: !self.options.interfaces.is_empty(),
            busy_poll: self.options.busy_poll,
            ring: self.options.ring,
            cpus: &[self.worker.cpu],
            pool: &self.pool,
            announce: &|text| observer.borrow_mut().record(Record::Note { text }),
        })?;

        // There is no path check to try trimming on, so frames stay whole unless it is known to be safe.
        let (head_bytes, frame_bytes) = (self.spec.format.head_bytes(), nic.port.mtu + BEYOND_MTU);
        let trimming =
            Trimming::choose(&FlowSettings::default(), mode, nic.driver_name(), frame_bytes, port.has_multi_buffer())?;
        let trim = trimming == Trimming::Safe && LONGEST_HEADERS + head_bytes <= HEAD_BYTES;
        let capture = if trim { Capture::Head } else { Capture::Full };
        port.receive_capacity(capture, frame_bytes).map_err(|why| why.hint("use --engine kernel"))?;

        let rule = StreamRule { destination: self.spec.destination, trim };
        let (watch, handle) = Watch::new(self.spec, self.options.busy_poll);
        let (running, is_running) = crossbeam_channel::bounded(1);
        self.worker.tell(move |tasks| {
            let mut gathered = vec![0; LONGEST_HEADERS + head_bytes];
            let _ = running.send(());
            watch.run(|now, watch| {
                let queues = tasks.lanes.iter_mut().flat_map(|lane| &mut lane.queues);
                queues.map(|(_, queue)| queue.receive_stream(now, &rule, &mut gathered, watch)).min().unwrap_or(now)
            });
        });
        // Until then the worker's usual loop would discard the stream's packets.
        is_running.recv().cannot("start the worker")?;
        Ok((self.input(mode, socket, capture, Some((port, rule))), handle))
    }
}

impl Input {
    /// In the first mode that works.
    pub fn open(spec: &ListenSpec, options: &HostOptions, observer: &mut dyn Observer) -> Result<(Self, Handle)> {
        privileges::raise_limits();
        let (nic, pool) = (find_nic(spec.destination.ip(), &options.interfaces)?, Pool::default());
        let worker = pool.worker(choose_cpu(options, nic.as_ref())?)?;
        let opening = Opening { spec, options, nic, pool, worker };
        let mut failures: Vec<(Mode, Failure)> = Vec::new();
        for mode in spec.receiver.ladder(false) {
            let attempt = match mode.engine() {
                Engine::Xdp => opening.by_xdp(mode, observer),
                Engine::Kernel => opening.by_socket(mode, observer),
            };
            match attempt {
                Ok((mut input, handle)) => {
                    let passed = |(mode, why): (Mode, Failure)| PassedOver::new(mode, why);
                    input.setup.passed_over = failures.into_iter().map(passed).collect();
                    return Ok((input, handle));
                }
                Err(why) => failures.push((mode, why)),
            }
        }
        let (mode, last) = failures.pop().ok_or_else(|| Failure::new("there is no mode to try"))?;
        Err(last.at(format!("cannot receive with the {} engine", mode.engine())))
    }

    pub fn name_interface(&mut self, nic: &Nic) {
        self.setup.interface = nic.link.name.clone();
        self.setup.driver = nic.driver.as_ref().map(|driver| driver.name.clone());
    }

    /// Empties the socket, unless it fills as fast. Returns how many packets it held.
    fn empty_socket(&self) -> u64 {
        let (mut inbox, mut packets) = (udp::Inbox::new(64, 1), 0);
        let _ = (0..4096).find(|_| inbox.receive(&self.socket, |_| packets += 1).unwrap_or(true));
        packets
    }

    fn socket_drops(&self) -> Result<u32> {
        udp::drops(&self.socket).cannot("read a socket's drop counter")
    }

    /// Has the XDP program take the stream. What reached the socket until then is from before the start.
    pub fn begin(&mut self) -> Result<()> {
        let Some((port, rule)) = &self.xdp else { return Ok(()) };
        port.program()?.set_stream(Some(*rule)).cannot("register the stream with the XDP program")?;
        thread::sleep(RULE_CHANGE);
        self.empty_socket();
        self.socket_drops_before = self.socket_drops()?;
        Ok(())
    }

    /// Stops the counts of what this host drops.
    pub fn end(&mut self) -> Result<()> {
        self.at_socket = self.socket_drops()?.wrapping_sub(self.socket_drops_before).into();
        let Some((port, _)) = &self.xdp else { return Ok(()) };
        self.at_socket += self.empty_socket();
        port.program()?.set_stream(None).cannot("take the stream from the XDP program")?;
        thread::sleep(RULE_CHANGE);
        Ok(())
    }

    /// Call it when the worker has finished, having had `delivered` packets.
    pub fn missed(&self, delivered: u64) -> Result<Missed> {
        let missed = Missed { at_socket: self.at_socket, ..Missed::default() };
        let Some((port, _)) = &self.xdp else { return Ok(missed) };
        let counts = port.program()?.stream_packets().cannot("read the XDP program's counters")?;
        let after_xdp = counts.iter().sum::<u64>().saturating_sub(delivered);
        let queues = (0..).zip(counts).filter(|(_, packets)| *packets > 0);
        let queues = Some(queues.map(|(queue, packets)| QueueCount { queue, packets }).collect());
        Ok(Missed { after_xdp, queues, ..missed })
    }
}
