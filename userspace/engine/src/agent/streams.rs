//! A TCP trial at one agent: a pinned thread for each stream.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use socket2::Socket;
use wirepace_core::findings::{Error, Warning};
use wirepace_core::packet::frame::SENT_TTL;
use wirepace_core::packet::probe::pattern;
use wirepace_core::results::tcp::{Info, Sample};
use wirepace_core::time::{MICROSECOND, Mono, SECOND};
use wirepace_core::trial::{Direction, TcpSpec};
use wirepace_core::{Context as _, Failure, Result};
use wirepace_datapath::Nic;
use wirepace_datapath::SHORTEST_FOR_SHARES_NS;
use wirepace_sys::link::Link;
use wirepace_sys::{clock, counters, cpu, tcp, udp};

use super::calling::Caller;
use super::context::Context;
use super::limits::Reservation;
use super::peer_path::PeerPath;
use super::waiting::pause;
use crate::control::channel::{self, HANDSHAKE_TIME};
use crate::control::message::{Event, Ticket};
use wirepace_datapath::now;
use wirepace_datapath::{lock, spawn};

/// How often a blocked read or write returns, to keep the intervals on time.
const SLICE: Duration = Duration::from_millis(8);
const BLOCK_BYTES: usize = 128 << 10;
/// A sender goes on after its time until it is told to stop, so that the receiver's later window is full too.
const OVERRUN_NS: i64 = 10 * SECOND;
/// How long each stream gets to come. A caller that can't connect says so before then.
const STREAM_TIME_NS: i64 = 12 * SECOND;

#[derive(Default)]
struct Flags {
    /// Give the last sample now.
    stop: AtomicBool,
    close: AtomicBool,
}

struct Stream {
    number: usize,
    socket: Socket,
    sends: bool,
    cpu: usize,
    /// The port that its data leaves or arrives by, as it was before the trial.
    port: Link,
}

pub struct Streams {
    spec: TcpSpec,
    waiting: Vec<Stream>,
    _reservation: Reservation,
    flags: Arc<Flags>,
    samples: (Sender<Result<Event>>, Receiver<Result<Event>>),
}

fn configure(socket: &Socket, spec: &TcpSpec, sends: bool) -> Result<()> {
    if let Some(bytes) = spec.window_bytes {
        let granted = tcp::set_window(socket, bytes as i32).cannot("set the window")?;
        if granted < bytes as usize {
            return Err(Failure::of(Error::WindowOverLimit {
                window_bytes: bytes.into(),
                limit_bytes: granted as u64,
            }));
        }
    }
    if let Some(name) = spec.congestion.as_ref().filter(|_| sends) {
        socket.set_tcp_congestion(name.as_bytes()).map_err(|error| {
            let known =
                std::fs::read_to_string("/proc/sys/net/ipv4/tcp_available_congestion_control").unwrap_or_default();
            Failure::of(Error::CongestionUnavailable {
                name: name.clone(),
                error: error.to_string(),
                available: known.trim().into(),
            })
        })?;
    }
    let set = || {
        spec.paced_bytes_per_second().filter(|_| sends).map_or(Ok(()), |rate| tcp::set_pacing(socket, rate as u64))?;
        udp::set_marks(socket, spec.dscp, SENT_TTL)?;
        // What is still buffered at the end is of no interest.
        socket.set_linger(Some(Duration::ZERO))?;
        socket.set_read_timeout(Some(SLICE)).and(socket.set_write_timeout(Some(SLICE)))
    };
    set().cannot("set up a TCP stream")
}

/// `earlier` is how many of the trial's streams have connected.
fn call(caller: &Caller, earlier: usize, ticket: &Ticket, spec: &TcpSpec, sends: bool) -> Result<Socket> {
    let source = caller.tcp_source();
    let action = format!("open a TCP stream to {}", source.peer);
    let mut socket = source.tcp().cannot(&action)?;
    configure(&socket, spec, sends)?;
    // The kernel takes no more than this; above it, the interface's own MTU is the limit anyway.
    if spec.segment_bytes() <= i16::MAX as u32 {
        socket.set_tcp_mss(spec.segment_bytes()).cannot(&action)?;
    }
    let connected = socket.connect_timeout(&source.peer.into(), HANDSHAKE_TIME);
    connected.map_err(|error| caller.why_unconnected(earlier as u32, &error))?;
    socket.write_all(&channel::stream_greeting(ticket)).cannot(&action).map(|()| socket)
}

fn await_calls(context: &Context<'_>, tickets: &[Ticket]) -> Result<Vec<Socket>> {
    let (admit, admitted): (Vec<_>, Vec<_>) = tickets.iter().map(|_| crossbeam_channel::bounded(1)).unzip();
    lock(&context.agent.awaited_streams).extend(tickets.iter().copied().zip(admit));
    let arrival = |admitted: &Receiver<TcpStream>| {
        let until = now() + STREAM_TIME_NS;
        while now() < until {
            if let Ok(stream) = admitted.try_recv() {
                return Ok(stream.into());
            }
            pause(context.link)?;
        }
        Err(Failure::of(Error::NoTcpFromCaller {}))
    };
    let sockets = context.link.send(Event::Done).and_then(|()| admitted.iter().map(arrival).collect());
    lock(&context.agent.awaited_streams).retain(|ticket, _| !tickets.contains(ticket));
    sockets
}

/// TCP is the kernel's, so it gets the kernel's whole receive path.
fn detach_xdp(context: &Context<'_>, path: &PeerPath) -> Result<Vec<usize>> {
    let nic = Nic::named(&path.side.ingress.name)?;
    context.agent.datapath.stand_aside(&nic, &|notice| drop(context.link.notify(notice)));
    context.agent.datapath.cpus_for(&nic)
}

impl Streams {
    pub fn open(context: &Context<'_>, spec: TcpSpec, tickets: &[Ticket]) -> Result<Self> {
        spec.validate()?;
        let bps = spec.wire_bps.map(|bps| bps * spec.directions.len() as f64);
        let (path, _reservation) = (context.path, context.agent.budget.reserve(bps, Some(spec.duration_ns))?);
        let cpus = detach_xdp(context, path)?;
        let sends = |number: usize| (spec.directions[number] == Direction::Forward) == path.is_near();
        let tickets = tickets
            .get(..spec.directions.len())
            .ok_or_else(|| Failure::of(Error::Internal { what: "a stream has no ticket".into() }))?;
        let sockets = match path.caller() {
            Some(caller) => tickets
                .iter()
                .enumerate()
                .map(|(number, ticket)| call(caller, number, ticket, &spec, sends(number)))
                .collect::<Result<_>>()?,
            None => await_calls(context, tickets)?,
        };

        let mut waiting = Vec::new();
        for (number, socket) in sockets.into_iter().enumerate() {
            let sends = sends(number);
            configure(&socket, &spec, sends)?;
            let largest = tcp::info(&socket).cannot("read TCP_INFO")?.largest_window;
            if !sends && spec.window_bytes.is_some_and(|bytes| u64::from(bytes) > largest) {
                context.link.notify(Warning::SmallTcpWindow { window_bytes: largest })?;
            }
            let place = number % cpus.len();
            let interface = if sends { &path.side.egress } else { &path.side.ingress };
            waiting.push(Stream {
                port: Nic::named(&interface.name)?.port,
                number,
                socket,
                sends,
                cpu: cpus[if sends { place } else { cpus.len() - 1 - place }],
            });
        }
        Ok(Self { spec, waiting, _reservation, flags: Arc::default(), samples: crossbeam_channel::unbounded() })
    }

    pub fn start(&mut self) -> Result<()> {
        for stream in self.waiting.drain(..) {
            let (spec, flags, samples) = (self.spec.clone(), self.flags.clone(), self.samples.0.clone());
            spawn("stream", move || {
                // Nobody listens once the trial is over.
                let report = |sample| drop(samples.send(Ok(Event::StreamSample { stream: stream.number, sample })));
                if let Err(failure) = run(&stream, &spec, &flags, report)
                    .cannot(format!("keep stream {} going", spec.stream_name(stream.number)))
                {
                    drop(samples.send(Err(failure)));
                }
            })?;
        }
        Ok(())
    }

    /// Each stream's thread holds the flags.
    pub fn is_running(&self) -> bool {
        Arc::strong_count(&self.flags) > 1
    }

    pub fn stop(&self) {
        self.flags.stop.store(true, Ordering::Relaxed);
    }

    pub fn events(&self) -> impl Iterator<Item = Result<Event>> {
        self.samples.1.try_iter()
    }
}

impl Drop for Streams {
    fn drop(&mut self) {
        self.flags.close.store(true, Ordering::Relaxed);
    }
}

fn sender_info(socket: &Socket) -> io::Result<Info> {
    let (info, name) = (tcp::info(socket)?, socket.tcp_congestion()?);
    Ok(Info {
        congestion: String::from_utf8_lossy(&name).trim_end_matches('\0').into(),
        segment_bytes: info.segment_bytes,
        cwnd_bytes: u64::from(info.cwnd_segments) * u64::from(info.segment_bytes),
        rtt_ns: i64::from(info.rtt_us) * MICROSECOND,
        min_rtt_ns: i64::from(info.min_rtt_us) * MICROSECOND,
        retransmits: info.retransmits.into(),
        window_limited_ns: info.window_limited_us as i64 * MICROSECOND,
        buffer_limited_ns: info.buffer_limited_us as i64 * MICROSECOND,
    })
}

/// A port that has gone counts as down. One that comes back from a reset during set-up changes only once.
fn has_been_down(before: &Link) -> bool {
    let allowed = u32::from(!before.carrier);
    Link::by_index(before.index)
        .map_or(true, |now| !now.up || now.carrier_changes.wrapping_sub(before.carrier_changes) > allowed)
}

#[derive(Clone, Copy)]
struct Effort {
    at: Mono,
    thread_ns: i64,
    idle_ns: Option<i64>,
}

impl Effort {
    fn on(cpu: usize) -> Self {
        Self {
            at: now(),
            thread_ns: clock::thread_time(),
            idle_ns: counters::cpu_times().and_then(|times| Some(times.get(&cpu)?.idle_ns)),
        }
    }
}

fn run(stream: &Stream, spec: &TcpSpec, flags: &Flags, report: impl Fn(Sample)) -> io::Result<()> {
    cpu::confine(&[stream.cpu])?;
    let mut block: Vec<u8> = pattern().iter().copied().cycle().take(BLOCK_BYTES).collect();
    let pages = (stream.sends && spec.zero_copy).then(|| tcp::Pages::new(&block)).transpose()?;
    let began = now();
    // A receiver's time starts at its first read, whose bytes took an unknown time and don't count.
    let mut origin = stream.sends.then(|| Effort::on(stream.cpu));
    let (mut bytes, mut due_ns) = (0, Some(spec.interval_ns.min(spec.duration_ns)));

    while !flags.close.load(Ordering::Relaxed) && now() - began < spec.duration_ns + 2 * OVERRUN_NS {
        let moved = match &pages {
            Some(pages) => pages.send(&stream.socket),
            None if stream.sends => (&stream.socket).write(&block),
            None => (&stream.socket).read(&mut block),
        };
        match moved {
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            Ok(0) | Err(_) if due_ns.is_none() => return Ok(()),
            Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
            Ok(_) if origin.is_none() => origin = Some(Effort::on(stream.cpu)),
            moved => bytes += moved? as u64,
        }
        let stop = flags.stop.load(Ordering::Relaxed);
        if origin.is_none() && now() - began > OVERRUN_NS {
            return Err(io::Error::other("no data came for 10 s"));
        }
        let elapsed_ns = origin.map_or(0, |origin| now() - origin.at);
        if let Some(reached_ns) = due_ns.filter(|due_ns| stop || elapsed_ns >= *due_ns) {
            let is_last = stop || reached_ns == spec.duration_ns;
            due_ns = (!is_last).then(|| (reached_ns + spec.interval_ns).min(spec.duration_ns));
            let effort = Effort::on(stream.cpu);
            let before = origin.unwrap_or(effort);
            let idle_ns = effort
                .idle_ns
                .zip(before.idle_ns)
                .map(|(now, then)| now - then)
                .filter(|_| elapsed_ns >= SHORTEST_FOR_SHARES_NS);
            let info = stream.sends.then(|| sender_info(&stream.socket)).transpose()?;
            let link_went_down = (is_last && has_been_down(&stream.port)).then(|| stream.port.name.clone());
            let cpu_ns = effort.thread_ns - before.thread_ns;
            report(Sample { elapsed_ns, bytes, cpu_ns, idle_ns, info, is_last, link_went_down });
        }
    }
    if due_ns.is_some() { Err(ErrorKind::TimedOut.into()) } else { Ok(()) }
}
