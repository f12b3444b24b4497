//! Sends a flow's datagrams on a connected socket.

use std::io;

use socket2::Socket;
use wirepace_core::packet::cycle::Cycle;
use wirepace_core::packet::probe::{Kind, PROBE_BYTES, Probe, pattern};
use wirepace_core::packet::vdif::Framer;
use wirepace_core::results::outcome::Sent;
use wirepace_core::time::{ClockMap, MILLISECOND, Stamp};
use wirepace_core::trial::{FlowSpec, Mode, Pattern};
use wirepace_sys::udp;
use wirepace_sys::xsk::Flushed;

use crate::clock::now;
use crate::send::{BacklogGauge, MOST_IN_BATCH, Order, Report, Sender, SocketBacklog, Transmit, Trigger};
use crate::worker::{Sleeper, Task, Wake};

/// How often a caller that sends from its own thread is asked whether to stop.
const STOP_CHECK_NS: i64 = 20 * MILLISECOND;

/// A router's "too big" fails one send. After so many in a row, it is this host that refuses the size.
const MOST_REFUSALS_OF_SIZE: u32 = 1000;

/// What a datagram's first bytes are. The rest of every payload is the same pattern.
pub trait Payload {
    /// Whether ICMP's word that the far port is closed, or that a datagram was too big, ends the flow.
    const ENDS_WHEN_REFUSED: bool;

    /// `probe` has the datagram's number and send time.
    fn encode(&self, probe: &Probe) -> [u8; PROBE_BYTES];
}

/// Our own probe, or what a route makes of it.
pub struct Probes(pub Option<fn(&Probe) -> Probe>);

impl Payload for Probes {
    /// A path check or the control connection finds a port that is closed, and the flow's owner reads of the size.
    const ENDS_WHEN_REFUSED: bool = false;

    #[inline]
    fn encode(&self, probe: &Probe) -> [u8; PROBE_BYTES] {
        self.0.map_or(*probe, |rewrite| rewrite(probe)).to_bytes()
    }
}

pub struct SocketOutput<P> {
    socket: Socket,
    outbox: udp::Outbox,
    payload: P,
    token: u32,
    dropped: u64,
    refusals_of_size: u32,
    backlog: Option<SocketBacklog>,
    /// For a mixed flow: the bytes that follow each probe.
    filler_bytes: Option<Cycle<usize>>,
}

impl<P: Payload> SocketOutput<P> {
    pub fn new(socket: Socket, mode: Mode, payload: P, token: u32, spec: &FlowSpec) -> io::Result<Self> {
        let filler = &pattern()[PROBE_BYTES..spec.payload_bytes as usize - spec.probe_at()];
        let prefix_bytes = spec.probe_at() + PROBE_BYTES;
        let batch = if mode == Mode::Plain { 1 } else { MOST_IN_BATCH };
        let outbox = udp::Outbox::with_prefix(prefix_bytes, &socket, filler, batch, mode == Mode::Offload)?;
        let filler_bytes = spec.settings.mix.and_then(|mix| {
            let payloads = mix.payloads(spec.payload_bytes);
            Cycle::new(mix.order().into_iter().map(|size| payloads[usize::from(size)] as usize - PROBE_BYTES))
        });
        Ok(Self { socket, outbox, payload, token, dropped: 0, refusals_of_size: 0, backlog: None, filler_bytes })
    }

    /// Bounds and measures the socket's packets that wait in this host. A round trip has too few to queue.
    pub fn watch_backlog(&mut self, pattern: Pattern, gauge: BacklogGauge) {
        self.backlog = (!pattern.is_echo()).then(|| SocketBacklog::new(pattern, gauge));
    }

    /// `prefix` gives all of a payload that comes before the pattern.
    #[inline]
    fn send_from<const BYTES: usize>(
        &mut self,
        mut probe: Probe,
        packets: usize,
        mut prefix: impl FnMut(&P, &Probe) -> [u8; BYTES],
    ) -> io::Result<usize> {
        let Self { socket, outbox, payload, dropped, refusals_of_size, backlog, filler_bytes, .. } = self;
        // A path check has the largest size.
        let mut filler_bytes = filler_bytes.as_mut().filter(|_| probe.kind != Kind::CHECK);
        let (now, mut taken) = (probe.sent, 0);
        let next_prefix = || {
            let bytes = prefix(payload, &probe);
            let filler_bytes = filler_bytes.as_mut().map_or(usize::MAX, |cycle| cycle.at(probe.sequence));
            probe.sequence = probe.sequence.wrapping_add(1);
            (bytes, filler_bytes)
        };
        let send = |packets| match outbox.send_sized(socket, packets, next_prefix) {
            Ok(udp::Sending::Taken(packets)) => {
                *refusals_of_size = 0;
                taken = packets;
                Ok(packets)
            }
            Ok(udp::Sending::Dropped(packets)) => {
                *dropped += packets as u64;
                taken = packets;
                Ok(0)
            }
            Err(error) if error.kind() == io::ErrorKind::ConnectionRefused && !P::ENDS_WHEN_REFUSED => Ok(0),
            Err(error) if error.raw_os_error() == Some(libc::EMSGSIZE) && !P::ENDS_WHEN_REFUSED => {
                *refusals_of_size += 1;
                if *refusals_of_size < MOST_REFUSALS_OF_SIZE { Ok(0) } else { Err(error) }
            }
            Err(error) => Err(error),
        };
        match backlog {
            Some(backlog) => backlog.send(packets, now, || udp::unsent_bytes(socket), send)?,
            None => _ = send(packets)?,
        }
        Ok(taken)
    }
}

impl<P: Payload> Transmit for SocketOutput<P> {
    #[inline]
    fn send(&mut self, kind: Kind, first: u64, packets: usize, sent: Stamp) -> io::Result<usize> {
        self.send_from(Probe { token: self.token, kind, sequence: first, sent }, packets, P::encode)
    }

    fn send_vdif(
        &mut self,
        mut framer: Framer,
        kind: Kind,
        first: u64,
        packets: usize,
        sent: Stamp,
    ) -> io::Result<usize> {
        let probe = Probe { token: self.token, kind, sequence: first, sent };
        self.send_from(probe, packets, |_, probe| framer.head(probe))
    }

    #[inline]
    fn flush(&mut self) -> io::Result<Flushed> {
        Ok(Flushed { dropped: std::mem::take(&mut self.dropped), drained: true })
    }

    fn progress(&self) -> u32 {
        0
    }

    fn abandon(&mut self) -> u64 {
        0
    }
}

pub struct SendTask<P> {
    pub sender: Sender,
    pub output: SocketOutput<P>,
}

impl<P: Payload + Send> Task for SendTask<P> {
    #[inline]
    fn poll(&mut self, wake: &mut Wake) -> u64 {
        self.sender.poll(&mut self.output, now, wake)
    }

    fn is_finished(&self) -> bool {
        self.sender.is_finished()
    }
}

/// Runs the sending loop for one flow, in batched mode, until the flow ends or `should_stop` says so of the totals.
pub fn send_from_this_thread(
    socket: Socket,
    payload: impl Payload,
    spec: &FlowSpec,
    should_stop: impl Fn(&Sent) -> bool,
) -> io::Result<Sent> {
    let mut output = SocketOutput::new(socket, Mode::Batched, payload, 0, spec)?;
    let (mut sender, mut handle) = Sender::new(spec.clone(), ClockMap::default(), Trigger::Schedule);
    // The queue of orders is far longer than these few.
    let _ = handle.orders.push(Order::Start(now()));
    let mut sleeper = Sleeper::default();
    let mut sent = Sent::default();
    loop {
        let mut wake = Wake::default();
        sender.poll(&mut output, now, &mut wake);
        match handle.reports.pop() {
            Ok(Report::Finished(sent, error)) => return error.map_or(Ok(sent), Err),
            Ok(Report::Progress(so_far)) => sent = so_far,
            Err(_) if should_stop(&sent) => {
                let _ = handle.orders.push(Order::Stop);
            }
            Err(_) => {
                wake.around(now() + STOP_CHECK_NS);
                sleeper.sleep(wake);
            }
        }
    }
}
