//! A TCP trial at one agent: a pinned thread for each stream.

mod effort;
pub mod transfer;

use std::io::{self, ErrorKind, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use socket2::Socket;
use wirepace_core::findings::{Error, Warning};
use wirepace_core::packet::frame::SENT_TTL;
use wirepace_core::time::SECOND;
use wirepace_core::trial::{Direction, TcpSpec};
use wirepace_core::{Context as _, Failure, Result};
use wirepace_datapath::{Nic, lock, now, spawn};
use wirepace_sys::{tcp, udp};

use self::transfer::{Flags, SLICE, Stream};
use super::calling::Caller;
use super::context::Context;
use super::limits::Reservation;
use super::peer_path::PeerPath;
use super::waiting::pause;
use crate::control::channel::{self, HANDSHAKE_TIME};
use crate::control::message::{Event, Ticket};

/// How long each stream gets to come. A caller that can't connect says so before then.
const STREAM_TIME_NS: i64 = 12 * SECOND;

pub struct Streams {
    spec: TcpSpec,
    waiting: Vec<Stream>,
    _reservation: Reservation,
    flags: Arc<Flags>,
    samples: (Sender<Result<Event>>, Receiver<Result<Event>>),
}

fn congestion_failure(name: &str, error: &io::Error) -> Failure {
    let listed = |which: &str| {
        let names = std::fs::read_to_string(format!("/proc/sys/net/ipv4/tcp_{which}_congestion_control"));
        names.unwrap_or_default().trim().to_owned()
    };
    Failure::of(match error.kind() {
        ErrorKind::PermissionDenied => Error::CongestionNotAllowed { name: name.into(), allowed: listed("allowed") },
        _ => {
            Error::CongestionUnavailable { name: name.into(), error: error.to_string(), available: listed("available") }
        }
    })
}

pub fn configure(socket: &Socket, spec: &TcpSpec, sends: bool) -> Result<()> {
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
        socket.set_tcp_congestion(name.as_bytes()).map_err(|error| congestion_failure(name, &error))?;
    }
    let set = || {
        match spec.paced_bytes_per_second().filter(|_| sends) {
            Some(_) if spec.is_paced_by_writes() => socket.set_tcp_nodelay(true)?,
            Some(rate) => tcp::set_pacing(socket, rate as u64)?,
            None => {}
        }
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
    if spec.clamps_mss {
        tcp::set_mss(&socket, spec.segment_bytes()).cannot("clamp the MSS")?;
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
            let nic = Nic::named(&interface.name)?;
            waiting.push(Stream {
                shaped_link: nic.shaper().filter(|_| sends).map(|(link, _)| link.index),
                port: nic.port,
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
                if let Err(failure) = transfer::run(&stream, &spec, &flags, report)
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
