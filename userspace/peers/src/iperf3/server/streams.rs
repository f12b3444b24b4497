//! The server's end of one stream, on a thread of its own.

use std::io::{self, ErrorKind, Read, Write};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use socket2::Socket;
use wirepace_core::measure::meter::{Meter, Packet, gaps_for};
use wirepace_core::packet::frame::SENT_TTL;
use wirepace_core::packet::probe::{PROBE_BYTES, Probe, pattern};
use wirepace_core::results::outcome::Sent;
use wirepace_core::time::{ClockMap, MILLISECOND, SECOND};
use wirepace_core::trial::{Direction, FlowSettings, FlowSpec, Limit, Pattern};
use wirepace_core::units::LONGEST_DURATION_NS;
use wirepace_datapath::{Payload, WallClock, duration, now, send_from_this_thread};
use wirepace_sys::{tcp, udp};

use crate::iperf3::datagram::Counter;
use crate::iperf3::message::{Parameters, StreamTotals};
use crate::timing::arrival;

/// How often a thread that has nothing to do looks whether the test is over.
const SLICE: Duration = Duration::from_millis(8);
const READ_BYTES: usize = 128 << 10;
/// How far a count may jump. One damaged header then can't make all later packets late.
const LONGEST_JUMP: u64 = 1 << 30;

pub struct Stream<'a> {
    pub socket: &'a Socket,
    pub sends: bool,
    pub test: &'a Parameters,
    pub stop: &'a AtomicBool,
    /// The payload so far.
    pub bytes: AtomicU64,
}

#[derive(Default)]
pub struct Outcome {
    pub totals: StreamTotals,
    /// In user space, and in the kernel.
    pub cpu_percent: [f64; 2],
    pub congestion: Option<String>,
    /// Datagrams that this host had no room for.
    pub dropped: u64,
}

impl Payload for Counter {
    /// A client whose port has closed wants no more.
    const ENDS_WHEN_REFUSED: bool = true;

    fn encode(&self, probe: &Probe) -> [u8; PROBE_BYTES] {
        self.header(probe.sequence, probe.sent)
    }
}

/// Each stream's payload rate, if the client set one.
pub fn paced_bps(test: &Parameters) -> Option<f64> {
    [test.bandwidth, test.fqrate].into_iter().filter(|bps| *bps > 0).min().map(|bps| bps as f64)
}

/// One of a UDP test's streams. It lasts until the client ends it.
pub fn flow_spec(test: &Parameters, direction: Direction) -> FlowSpec {
    let paced = |bps: f64| Pattern::Paced { gap_ns: f64::from(test.len) * 8e9 / bps };
    let pattern = paced_bps(test).map_or(Pattern::Max, paced);
    FlowSpec::new(direction, test.len, pattern, Limit::TimeNs(LONGEST_DURATION_NS), FlowSettings::default())
}

impl Stream<'_> {
    pub fn configure(&self) -> io::Result<()> {
        let Self { socket, test, .. } = *self;
        udp::set_traffic_class(socket, test.traffic_class, SENT_TTL)?;
        if test.udp {
            return Ok(());
        }
        if test.window > 0 && tcp::set_window(socket, test.window as i32)? < test.window as usize {
            return Err(io::Error::other("the window is over this host's limit"));
        }
        if let Some(name) = test.congestion.as_ref().filter(|_| self.sends) {
            socket.set_tcp_congestion(name.as_bytes())?;
        }
        if test.fqrate > 0 {
            tcp::set_pacing(socket, test.fqrate / 8)?;
        }
        socket.set_tcp_nodelay(test.nodelay)?;
        // What is still buffered at the end is of no interest.
        socket.set_linger(Some(Duration::ZERO))?;
        socket.set_read_timeout(Some(SLICE)).and(socket.set_write_timeout(Some(SLICE)))
    }

    /// What a TCP sender has written may be far ahead of what has crossed the path.
    pub fn carried_bytes(&self) -> u64 {
        let info = (self.test.tcp && self.sends).then(|| tcp::info(self.socket).ok()).flatten();
        info.map_or(self.bytes.load(Ordering::Relaxed), |info| info.acknowledged_bytes)
    }

    fn is_over(&self) -> bool {
        self.stop.load(Ordering::Relaxed)
    }

    /// Returns when the test is over, or the stream has failed.
    pub fn run(&self) -> io::Result<Outcome> {
        let start = now();
        let mut outcome = match (self.test.udp, self.sends) {
            (true, true) => self.send_datagrams()?,
            (true, false) => self.receive_datagrams()?,
            (false, _) => self.transfer()?,
        };
        let (usage, elapsed_ns) = (getrusage(UsageWho::RUSAGE_THREAD)?, (now() - start).max(1) as f64);
        outcome.cpu_percent =
            [usage.user_time(), usage.system_time()].map(|time| time.num_nanoseconds() as f64 * 100.0 / elapsed_ns);
        outcome.totals.end_time = (elapsed_ns / 1e9 - f64::from(self.test.omit)).max(0.0);
        Ok(outcome)
    }

    fn transfer(&self) -> io::Result<Outcome> {
        let length = if self.sends { self.test.len as usize } else { READ_BYTES };
        let mut block: Vec<u8> = pattern().iter().copied().cycle().take(length).collect();
        let (mut socket, start, mut bytes) = (self.socket, now(), 0);
        // The bytes and retransmissions that don't count, once that time is over.
        let mut omitted = (self.test.omit == 0).then_some((0, 0));
        while !self.is_over() {
            if omitted.is_none() && now() - start >= i64::from(self.test.omit) * SECOND {
                omitted = Some((bytes, tcp::info(socket)?.retransmits));
            }
            let is_paced = self.sends && self.test.bandwidth > 0;
            let early_ns =
                if is_paced { (bytes as f64 * 8e9 / self.test.bandwidth as f64) as i64 - (now() - start) } else { 0 };
            if early_ns > 0 {
                thread::sleep(duration(early_ns).min(SLICE));
                continue;
            }
            match if self.sends { socket.write(&block) } else { socket.read(&mut block) } {
                Ok(moved @ 1..) => bytes += moved as u64,
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                // The control connection says whether the client has finished or gone.
                _ => break,
            }
            self.bytes.store(bytes, Ordering::Relaxed);
        }
        let all_retransmits = tcp::info(socket)?.retransmits;
        let (omitted_bytes, omitted_retransmits) = omitted.unwrap_or((bytes, all_retransmits));
        let retransmits = if self.sends { (all_retransmits - omitted_retransmits).into() } else { -1.0 };
        let congestion = Some(String::from_utf8_lossy(&socket.tcp_congestion()?).trim_end_matches('\0').into());
        let totals = StreamTotals { bytes: (bytes - omitted_bytes) as f64, retransmits, ..StreamTotals::default() };
        Ok(Outcome { totals, congestion, ..Outcome::default() })
    }

    fn send_datagrams(&self) -> io::Result<Outcome> {
        let payload_bytes = self.test.len;
        let spec = flow_spec(self.test, Direction::Reverse);
        spec.validate().map_err(io::Error::other)?;
        let should_stop = |sent: &Sent| {
            self.bytes.store(sent.packets * u64::from(payload_bytes), Ordering::Relaxed);
            self.is_over()
        };
        let sent = send_from_this_thread(self.socket.try_clone()?, self.test.counter(), &spec, should_stop)?;
        let packets = sent.packets as f64;
        let totals = StreamTotals { packets, bytes: packets * f64::from(payload_bytes), ..StreamTotals::of_stream(0) };
        Ok(Outcome { totals, dropped: sent.dropped, ..Outcome::default() })
    }

    /// Unlike iperf3's own count, this one lets no duplicate hide a loss.
    fn receive_datagrams(&self) -> io::Result<Outcome> {
        let (mut meter, mut clock) = (Meter::new(SECOND, gaps_for(1e5, SECOND)), WallClock::default());
        let (mut inbox, mut bytes, mut offset_ns) = (udp::Inbox::new(64, PROBE_BYTES), 0, None);
        let mut drain_until = None;
        loop {
            if self.is_over() {
                drain_until.get_or_insert(now() + 100 * MILLISECOND);
            }
            clock.resynchronise();
            meter.set_ceiling(meter.next_sequence().saturating_add(LONGEST_JUMP));
            let was_all = inbox.receive(self.socket, |datagram| {
                bytes += datagram.length as u64;
                let header = self.test.counter().parse(datagram.bytes, meter.next_sequence());
                if let Some((sequence, sent)) = header.filter(|_| datagram.length == self.test.len as usize) {
                    let arrived = ClockMap::IDENTITY.stamp(arrival(&mut clock, datagram));
                    let sent = sent + *offset_ns.get_or_insert(arrived - sent);
                    meter.record(&Packet { sequence, sent, arrived, intact: true, marks: None }, &mut ());
                }
            });
            self.bytes.store(bytes, Ordering::Relaxed);
            match (was_all.unwrap_or(false), drain_until) {
                (was_all, Some(until)) if was_all || now() >= until => break,
                (true, _) => udp::wait_readable([self.socket], SLICE),
                _ => {}
            }
        }
        let highest = meter.next_sequence();
        meter.finish(highest, &mut ());
        let counts = meter.swap(Box::default()).take().counts;
        let totals = StreamTotals {
            bytes: counts.received as f64 * f64::from(self.test.len),
            packets: highest as f64,
            errors: counts.lost as f64,
            jitter: counts.jitter_ns.unwrap_or(0.0) / 1e9,
            ..StreamTotals::of_stream(0)
        };
        Ok(Outcome { totals, dropped: udp::drops(self.socket)?.into(), ..Outcome::default() })
    }
}
