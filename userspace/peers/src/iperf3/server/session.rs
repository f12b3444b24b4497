//! One client's test, from its parameters to its results, held to the server's limits.

use std::cell::RefCell;
use std::collections::hash_map::Entry;
use std::io::{self, ErrorKind};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use socket2::{Socket, TcpKeepalive};
use wirepace_core::Failure;
use wirepace_core::findings::Notice;
use wirepace_core::packet::frame::Encapsulation;
use wirepace_core::packet::probe::{LARGEST_PAYLOAD, PROBE_BYTES};
use wirepace_core::time::{MILLISECOND, SECOND};
use wirepace_core::trial::MOST_FLOWS;
use wirepace_datapath::{Nic, PortSet, duration, lock, now};
use wirepace_engine::agent::Reservation;

use super::shared::Shared;
use super::streams::{self, Outcome, Stream};
use super::xdp::XdpStream;
use crate::control::{Control, PATIENCE_NS};
use crate::iperf3::message::{LARGEST_JSON_BYTES, Parameters, Results, StreamTotals, refusal, state};

const LARGEST_BLOCK_BYTES: u32 = 1 << 20;
/// Of all a test's streams together.
const LARGEST_WINDOWS_BYTES: u64 = 512 << 20;
const CHECK_PERIOD_NS: i64 = 100 * MILLISECOND;
/// A measured rate may be this much over what is reserved, since iperf3 sends in bursts.
const RATE_SLACK: f64 = 1.05;
/// What a full TCP segment of 1448 bytes takes on an Ethernet.
const TCP_WIRE_BITS_PER_BYTE: f64 = 8.0 * 1538.0 / 1448.0;

/// Why a test ended early.
enum Stop {
    /// The client is told the number, and the log the words.
    Refused(u32, String),
    /// The client has gone, or is no iperf3.
    Broken(io::Error),
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        Self::Broken(error)
    }
}

fn over_limit(number: u32) -> impl Fn(Failure) -> Stop {
    move |why| Stop::Refused(number, why.message)
}

fn failed(why: impl std::fmt::Display) -> Stop {
    Stop::Refused(refusal::UNIMPLEMENTED, format!("a stream failed: {why}"))
}

fn check(test: &Parameters) -> Result<(), Stop> {
    let sizes = if test.udp { PROBE_BYTES as u32..=LARGEST_PAYLOAD as u32 } else { 1..=LARGEST_BLOCK_BYTES };
    let sends = test.reverse || test.bidirectional;
    let (number, why) = if test.tcp == test.udp {
        (refusal::UNIMPLEMENTED, "it is neither TCP nor UDP")
    } else if !(1..=MOST_FLOWS).contains(&test.streams()) {
        (refusal::STREAMS, "a test has 1 to 64 streams")
    } else if !sizes.contains(&test.len) {
        (refusal::BLOCK_SIZE, "a datagram has 18 to 65,507 bytes, and a write at most 1 MiB")
    } else if u64::from(test.window) * test.streams() as u64 > LARGEST_WINDOWS_BYTES {
        (refusal::WINDOW, "a test's windows have at most 512 MiB together")
    } else if test.udp && test.omit > 0 {
        (refusal::UNIMPLEMENTED, "--omit is for TCP only")
    } else if sends && (test.burst > 0 || test.flowlabel > 0) {
        (refusal::UNIMPLEMENTED, "the server sends no bursts and no flow labels")
    } else {
        return Ok(());
    };
    Err(Stop::Refused(number, why.into()))
}

struct Session<'a> {
    shared: &'a Shared,
    control: &'a Control,
    test: Parameters,
}

pub(super) fn serve(shared: &Shared, control: &Control, tcp_streams: mpsc::Receiver<(u64, Socket)>) {
    // A client whose streams close first would report that, and not the refusal.
    let mut sockets = Vec::new();
    let begin = || {
        // A client that vanishes must not keep a test with no end going.
        let keepalive = TcpKeepalive::new().with_time(Duration::from_secs(10)).with_interval(Duration::from_secs(2));
        control.socket.set_tcp_keepalive(&keepalive)?;
        control.socket.set_tcp_nodelay(true)?;
        control.write(&[state::PARAM_EXCHANGE])?;
        Session { shared, control, test: control.read_json(LARGEST_JSON_BYTES)? }.run(tcp_streams, &mut sockets)
    };
    match begin() {
        Ok(()) => {}
        Err(Stop::Broken(error)) => shared.complain(control.peer, &format!("it broke off: {error}")),
        Err(Stop::Refused(number, why)) => {
            // The client may have gone.
            let _ = control.write(&[&[state::SERVER_ERROR][..], &number.to_be_bytes(), &[0; 4]].concat());
            shared.complain(control.peer, &why);
            if !sockets.is_empty() {
                let _ = control.read(&mut [0], now() + SECOND, &|| false);
            }
        }
    }
}

impl Session<'_> {
    fn wire_bits_per_byte(&self) -> f64 {
        let encapsulation = Encapsulation { ipv6: self.control.peer.is_ipv6(), vlan: false };
        if self.test.udp {
            encapsulation.wire_bits(self.test.len) / f64::from(self.test.len)
        } else {
            TCP_WIRE_BITS_PER_BYTE
        }
    }

    fn length_ns(&self) -> Option<i64> {
        (self.test.time > 0).then(|| (i64::from(self.test.time) + i64::from(self.test.omit)).saturating_mul(SECOND))
    }

    /// TCP with no set rate is what most clients ask for. It yields to other traffic, so it is let in and measured.
    fn reserve(&self) -> Result<Reservation, Stop> {
        let budget = &self.shared.budget;
        let mut reservation = budget.reserve(Some(0.0), self.length_ns()).map_err(over_limit(refusal::DURATION))?;
        if self.test.udp && streams::paced_bps(&self.test).is_none() {
            return budget.reserve(None, None).map_err(over_limit(refusal::RATE));
        }
        let bytes_per_second = streams::paced_bps(&self.test).unwrap_or(0.0) / 8.0 * self.test.streams() as f64;
        reservation.raise_to(bytes_per_second * self.wire_bits_per_byte()).map_err(over_limit(refusal::RATE))?;
        Ok(reservation)
    }

    fn run(&self, tcp_streams: mpsc::Receiver<(u64, Socket)>, sockets: &mut Vec<Socket>) -> Result<(), Stop> {
        check(&self.test)?;
        let reservation = self.reserve()?;
        *sockets = if self.test.udp {
            drop(tcp_streams);
            self.await_hellos()?
        } else {
            // TCP is the kernel's, so it gets the kernel's whole receive path.
            let nic = self.control.link().and_then(|link| Nic::with_index(link.index)).map_err(failed)?;
            self.shared.datapath.stand_aside(&nic, &|_| {});
            self.await_streams(tcp_streams)?
        };
        let mut ports = PortSet::new(self.shared.datapath.clone());
        let mut by_xdp = self.open_xdp(&mut ports, sockets);
        let (stop, mut all) = (AtomicBool::new(false), Vec::new());
        for (index, socket) in sockets.iter().enumerate() {
            let stream = Stream {
                socket,
                sends: self.test.server_sends(index),
                test: &self.test,
                stop: &stop,
                bytes: AtomicU64::new(0),
            };
            stream
                .configure()
                .map_err(|error| Stop::Refused(refusal::UNIMPLEMENTED, format!("cannot set a stream up: {error}")))?;
            all.push(stream);
        }
        self.control.write(&[state::TEST_START, state::TEST_RUNNING])?;
        let mut outcomes = thread::scope(|scope| {
            let threads: Vec<_> = all
                .iter()
                .map(|stream| {
                    thread::Builder::new()
                        .spawn_scoped(scope, || stream.run().inspect_err(|_| stop.store(true, Ordering::Relaxed)))
                })
                .collect();
            let has_failed = || stop.load(Ordering::Relaxed) || threads.iter().any(Result::is_err);
            let watched = self.watch(reservation, (&all, &mut by_xdp), &has_failed);
            stop.store(true, Ordering::Relaxed);
            let join = |thread: io::Result<thread::ScopedJoinHandle<'_, io::Result<Outcome>>>| {
                thread?.join().unwrap_or_else(|_| Err(ErrorKind::Other.into()))
            };
            let outcomes: Vec<_> = threads.into_iter().map(join).collect();
            watched?;
            outcomes.into_iter().collect::<io::Result<Vec<_>>>().map_err(failed)
        })?;
        by_xdp.iter_mut().for_each(XdpStream::drain);
        for (stream, outcome) in by_xdp.iter_mut().zip(&mut outcomes) {
            stream.finish(self.test.len, outcome).map_err(failed)?;
        }
        Ok(self.swap_results(&outcomes)?)
    }

    /// For the UDP streams that the server receives, which come first. Empty if XDP can't take them all.
    fn open_xdp(&self, ports: &mut PortSet, sockets: &[Socket]) -> Vec<XdpStream> {
        let notices = RefCell::new(Vec::new());
        let notify = |notice: Notice| notices.borrow_mut().push(notice.text);
        let received = (0..).zip(sockets).filter(|(index, _)| self.test.udp && !self.test.server_sends(*index));
        let opened: Result<Vec<_>, _> =
            received.map(|(_, socket)| XdpStream::open(ports, self.control, socket, &self.test, &notify)).collect();
        let news = match opened.as_deref() {
            Ok([]) => return Vec::new(),
            Ok([first, ..]) => format!("XDP receives it, in {} mode.", first.setup().mode),
            Err(why) => format!("sockets receive it: {}.", why.message),
        };
        let mut notices = notices.take();
        notices.dedup();
        self.shared.tell(self.control.peer, &[vec![news], notices].concat().join(" "));
        opened.unwrap_or_default()
    }

    fn await_streams(&self, streams: mpsc::Receiver<(u64, Socket)>) -> io::Result<Vec<Socket>> {
        self.control.write(&[state::CREATE_STREAMS])?;
        let (mut arrived, mut until) = (Vec::new(), now() + PATIENCE_NS);
        while arrived.len() < self.test.streams() {
            match streams.recv_timeout(duration(CHECK_PERIOD_NS)) {
                Ok(stream) => {
                    arrived.push(stream);
                    until = now() + PATIENCE_NS;
                }
                Err(_) if now() < until && !self.control.has_news() => {}
                Err(_) => return Err(io::Error::other("its streams did not come")),
            }
        }
        arrived.sort_by_key(|(order, _)| *order);
        Ok(arrived.into_iter().map(|(_, socket)| socket).collect())
    }

    fn await_hellos(&self) -> io::Result<Vec<Socket>> {
        let ((deliver, streams), address, until) = (mpsc::channel(), self.control.peer.ip(), now() + PATIENCE_NS);
        loop {
            if let Entry::Vacant(place) = lock(&self.shared.awaited_hellos).entry(address) {
                place.insert(deliver);
                break;
            }
            if now() >= until {
                return Err(io::Error::other("another test from its address is still opening streams"));
            }
            thread::sleep(Duration::from_millis(5));
        }
        let sockets = self.await_streams(streams);
        lock(&self.shared.awaited_hellos).remove(&address);
        sockets
    }

    /// Returns when the client ends the test. What it said of its rate and time is not trusted.
    fn watch(
        &self,
        mut reservation: Reservation,
        (streams, by_xdp): (&[Stream<'_>], &mut [XdpStream]),
        has_failed: &dyn Fn() -> bool,
    ) -> Result<(), Stop> {
        let start = now();
        let mut second = (start, 0);
        reservation.start(start);
        loop {
            let mut message = [0];
            match self.control.read(&mut message, now() + CHECK_PERIOD_NS, &|| false) {
                Ok(()) if message == [state::TEST_END] => return Ok(()),
                Ok(()) => return Err(io::Error::other("the client gave up").into()),
                Err(error) if error.kind() == ErrorKind::TimedOut => {}
                Err(error) => return Err(error.into()),
            }
            if has_failed() {
                return Ok(());
            }
            let packets = by_xdp.iter_mut().map(XdpStream::poll).sum::<Result<u64, _>>().map_err(failed)?;
            let bytes = packets * u64::from(self.test.len) + streams.iter().map(Stream::carried_bytes).sum::<u64>();
            let time = now();
            let seconds = (time - second.0).max(SECOND) as f64 / 1e9;
            let bps = bytes.saturating_sub(second.1) as f64 * self.wire_bits_per_byte() / seconds;
            reservation.raise_to(bps / RATE_SLACK).map_err(over_limit(refusal::RATE))?;
            reservation.check_time(time).map_err(over_limit(refusal::DURATION))?;
            if self.length_ns().is_some_and(|ns| time - start > ns.saturating_add(PATIENCE_NS)) {
                return Err(Stop::Refused(refusal::DURATION, "it ran on past its own time".into()));
            }
            if time - second.0 >= SECOND {
                second = (time, bytes);
            }
        }
    }

    fn swap_results(&self, outcomes: &[Outcome]) -> io::Result<()> {
        let dropped: u64 = outcomes.iter().map(|outcome| outcome.dropped).sum();
        if dropped > 0 {
            let why = format!("this host dropped {dropped} of its packets, which the client will show as lost");
            self.shared.complain(self.control.peer, &why);
        }
        let percent = |which: usize| outcomes.iter().map(|outcome| outcome.cpu_percent[which]).sum::<f64>();
        let numbered = |(index, outcome): (usize, &Outcome)| StreamTotals {
            id: StreamTotals::of_stream(index).id,
            ..outcome.totals
        };
        let sends = self.test.reverse || self.test.bidirectional;
        let ours = Results {
            cpu_util_total: percent(0) + percent(1),
            cpu_util_user: percent(0),
            cpu_util_system: percent(1),
            sender_has_retransmits: if sends { u8::from(self.test.tcp).into() } else { -1.0 },
            congestion_used: outcomes.last().and_then(|outcome| outcome.congestion.clone()),
            streams: outcomes.iter().enumerate().map(numbered).collect(),
            ..Results::default()
        };
        self.control.write(&[state::EXCHANGE_RESULTS])?;
        self.control.read_json::<serde::de::IgnoredAny>(LARGEST_JSON_BYTES)?;
        self.control.write_json(&ours)?;
        self.control.write(&[state::DISPLAY_RESULTS])?;
        // Closing first would reset the connection under the client's farewell.
        let _ = self.control.message::<1>(&|| false);
        Ok(())
    }
}
