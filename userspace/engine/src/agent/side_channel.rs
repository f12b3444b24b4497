//! Small probes between the two kernels, beside the flows: they relate the clocks and find the path's MTU.
//!
//! Both ends ping, so each has its own fit and neither depends on the control channel's timing.

use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::thread;

use crossbeam_channel::{Receiver, Sender};
use socket2::{SockAddr, Socket};
use wirepace_core::findings::Error;
use wirepace_core::measure::clock::ClockFit;
use wirepace_core::measure::probe_log::{ProbeLog, Timestamps};
use wirepace_core::packet::frame::SENT_TTL;
use wirepace_core::packet::probe::{Kind, PROBE_BYTES, Probe};
use wirepace_core::time::{ClockMap, MICROSECOND, MILLISECOND, Mono, SECOND, Stamp};
use wirepace_core::trial::path_size::SizeSearch;
use wirepace_core::{Context, Failure, Result};
use wirepace_sys::{clock, udp};

use wirepace_datapath::{Greeter, HANDSHAKE_BYTES, now};

use super::rendezvous::{Credentials, Expected};
use wirepace_datapath::{duration, lock, spawn};

/// A pong is a probe and two times. No ping is smaller, so no answer is larger than its question.
const PONG_BYTES: usize = PROBE_BYTES + 16;
const QUICK_PERIOD_NS: i64 = 10 * MILLISECOND;
/// How late a pong is before the port is taken to have changed, and how often the caller then says hello.
const OVERDUE_NS: i64 = 250 * MILLISECOND;
/// The longest sleep, and the same while a log is kept, in which a pause must not hide.
const USUAL_WAIT_NS: i64 = 100 * MILLISECOND;
const LOGGING_WAIT_NS: i64 = 2 * MILLISECOND;
/// Lateness that counts as a pause. With that wait, it covers each probe that is too old for its stamp to be used.
const LEAST_PAUSE_NS: i64 = OLDEST_STAMP_NS - LOGGING_WAIT_NS;
const OLDEST_STAMP_NS: i64 = 5 * MILLISECOND;
const SURVEY_TIME_NS: i64 = 60 * SECOND;

/// An end's part in following a port that a NAT changes.
pub enum Handshaking {
    Caller(Arc<Credentials>),
    Listener(Expected),
}

pub struct ProbeSocket {
    pub socket: Socket,
    /// For a socket that isn't connected.
    pub to: Option<SockAddr>,
    /// Makes up for the IP and UDP headers that a bare Ethernet frame lacks.
    pub padding: usize,
    /// `None` between ports with no addresses.
    pub handshaking: Option<Handshaking>,
}

struct Shared {
    probes: ProbeSocket,
    token: u32,
    period_ns: AtomicI64,
    /// When the last pong came, and the last ping or pong.
    last_answered: AtomicI64,
    fit: Mutex<ClockFit>,
    /// `None` unless one is being kept.
    log: Mutex<Option<ProbeLog>>,
    /// The sequence numbers of size probes that were answered.
    answers: Sender<u64>,
}

pub struct SideChannel {
    shared: Arc<Shared>,
    answers: Receiver<u64>,
}

impl Shared {
    /// A failure is one more probe lost, which everything here allows for.
    fn send(&self, bytes: &[u8]) {
        let _ = match &self.probes.to {
            Some(to) => self.probes.socket.send_to_with_flags(bytes, to, libc::MSG_DONTWAIT),
            None => self.probes.socket.send_with_flags(bytes, libc::MSG_DONTWAIT),
        };
    }

    /// Sequence number 0 is for the clocks.
    fn ping(&self, sequence: u64, payload_bytes: usize) {
        let mut bytes = vec![0; payload_bytes.max(PONG_BYTES) + self.probes.padding];
        let probe = Probe { token: self.token, kind: Kind::PING, sequence, sent: ClockMap::IDENTITY.stamp(now()) };
        bytes[..PROBE_BYTES].copy_from_slice(&probe.to_bytes());
        self.send(&bytes);
    }

    fn with_log(&self, write: impl FnOnce(&mut ProbeLog)) {
        if let Some(log) = lock(&self.log).as_mut() {
            write(log);
        }
    }

    /// Logs a pause if this thread has taken too long since `since`, when it meant to wait so long. Returns the time.
    fn watch_for_pause(&self, since: Mono, wait_ns: i64) -> Mono {
        let now = now();
        if now - since > wait_ns + LEAST_PAUSE_NS {
            self.with_log(|log| log.add_pause(since, now));
        }
        now
    }

    /// A caller whose pings go unanswered may have a new port, so it says hello from there. A listener follows it.
    fn follow_nat(&self, greeted: &mut Mono) {
        match &self.probes.handshaking {
            Some(Handshaking::Caller(credentials)) => {
                let unanswered_ns = now() - Mono(self.last_answered.load(Ordering::Relaxed));
                let is_overdue = unanswered_ns > self.period_ns.load(Ordering::Relaxed) + OVERDUE_NS;
                if is_overdue && now() - *greeted >= OVERDUE_NS {
                    *greeted = now();
                    self.send(&credentials.hello());
                }
            }
            Some(Handshaking::Listener(expected)) => {
                if let Some(peer) = expected.take_new_address() {
                    // If it fails, the caller goes on saying hello.
                    let _ = self.probes.socket.connect(&peer.into());
                }
            }
            None => {}
        }
    }

    fn take_datagram(&self, datagram: &udp::Datagram<'_>) {
        if let Some(Handshaking::Caller(credentials)) = &self.probes.handshaking
            && let Some(answer) = credentials.answer(datagram.bytes)
        {
            return self.send(&answer);
        }
        self.take_probe(datagram.bytes, datagram.stamp);
    }

    fn take_probe(&self, bytes: &[u8], stamp: Option<i64>) -> Option<()> {
        let probe = Probe::parse(bytes).filter(|probe| probe.token == self.token)?;
        let times = bytes.get(PROBE_BYTES..PONG_BYTES)?;
        let wall_clock = ClockMap::fixed(clock::wall_offset().ns);
        let read = now();
        // A step of the wall clock spoils the kernel's stamp. The time of reading is later, which is always safe.
        let arrived = stamp
            .map(|wall_ns| wall_clock.time_of(Stamp(wall_ns)))
            .filter(|at| (0..OLDEST_STAMP_NS).contains(&(read - *at)))
            .unwrap_or(read);
        match probe.kind {
            Kind::PING => {
                let head = Probe { kind: Kind::PONG, ..probe }.to_bytes();
                self.send(&[&head[..], &arrived.0.to_be_bytes(), &now().0.to_be_bytes()].concat());
            }
            Kind::PONG if probe.sequence > 0 => self.answers.try_send(probe.sequence).ok()?,
            Kind::PONG => {
                let timestamps = Timestamps {
                    sent: ClockMap::IDENTITY.time_of(probe.sent),
                    peer_received: Mono(i64::from_be_bytes(*times.first_chunk()?)),
                    peer_sent: Mono(i64::from_be_bytes(*times.last_chunk()?)),
                    received: arrived,
                };
                lock(&self.fit).add(timestamps.exchange()?);
                self.with_log(|log| log.add_answer(timestamps));
                self.last_answered.store(read.0, Ordering::Relaxed);
            }
            _ => {}
        }
        Some(())
    }
}

fn exchange_probes(shared: &Weak<Shared>) {
    let mut inbox = udp::Inbox::new(8, HANDSHAKE_BYTES.max(PONG_BYTES));
    let (mut last_ping, mut greeted, mut awake) = (Mono::default(), now(), now());
    while let Some(shared) = shared.upgrade() {
        let period_ns = shared.period_ns.load(Ordering::Relaxed);
        if now() - last_ping >= period_ns {
            last_ping = now();
            shared.ping(0, PONG_BYTES);
            shared.with_log(|log| log.sent += 1);
        }
        shared.follow_nat(&mut greeted);
        let longest_wait_ns = if lock(&shared.log).is_some() { LOGGING_WAIT_NS } else { USUAL_WAIT_NS };
        let wait_ns = (last_ping + period_ns - now()).clamp(0, longest_wait_ns);
        udp::wait_readable([&shared.probes.socket], duration(wait_ns));
        awake = shared.watch_for_pause(awake, wait_ns);
        let _ = inbox.receive(&shared.probes.socket, |datagram| shared.take_datagram(datagram));
        awake = shared.watch_for_pause(awake, 0);
    }
}

impl SideChannel {
    pub fn start(probes: ProbeSocket, token: u32) -> Result<Self> {
        // Room for a round of full-size probes, where that is allowed.
        let _ = udp::enlarge_receive_buffer(&probes.socket, 1 << 20);
        let (answered, answers) = crossbeam_channel::bounded(256);
        let [period_ns, last_answered] = [QUICK_PERIOD_NS, i64::MIN / 2].map(AtomicI64::new);
        let shared = Arc::new(Shared {
            probes,
            token,
            period_ns,
            last_answered,
            fit: Mutex::default(),
            log: Mutex::default(),
            answers: answered,
        });
        let weak = Arc::downgrade(&shared);
        spawn("side-channel", move || exchange_probes(&weak))?;
        Ok(Self { shared, answers })
    }

    pub fn fit(&self) -> MutexGuard<'_, ClockFit> {
        lock(&self.shared.fit)
    }

    pub fn round_trip_ns(&self) -> i64 {
        self.fit().round_trip_ns().unwrap_or(0)
    }

    /// `None` is the quick pace of set-up.
    pub fn set_period(&self, period_ns: Option<i64>) {
        self.shared.period_ns.store(period_ns.unwrap_or(QUICK_PERIOD_NS), Ordering::Relaxed);
    }

    pub fn mark(&self, dscp: u8) -> Result<()> {
        udp::set_marks(&self.shared.probes.socket, dscp & 63, SENT_TTL).cannot("set the probes' DSCP")
    }

    /// Returns the log that was kept. With a period, probes that often and keeps a new one.
    pub fn keep_exchanges(&self, period_ns: Option<i64>) -> ProbeLog {
        let period_ns = period_ns.map(|ns| ns.max(QUICK_PERIOD_NS));
        self.set_period(period_ns);
        let new = period_ns.map(|period_ns| ProbeLog::new(now(), period_ns));
        std::mem::replace(&mut *lock(&self.shared.log), new).unwrap_or_default()
    }

    pub fn quicken_to(&self, period_ns: i64) {
        self.shared.period_ns.fetch_min(period_ns, Ordering::Relaxed);
    }

    pub fn unanswered_ns(&self, now: Mono) -> i64 {
        now - Mono(self.shared.last_answered.load(Ordering::Relaxed))
    }

    /// Whether the path works, even if it loses many packets.
    pub fn has_recent_answer(&self, now: Mono) -> bool {
        self.unanswered_ns(now) < 2 * SECOND
    }

    pub fn is_alive(&self, now: Mono) -> bool {
        self.unanswered_ns(now) < 300 * MILLISECOND
    }

    /// The largest payload, up to `top`, that reaches the peer. `go_on` is asked often whether to.
    pub fn survey(&self, top: u32, ip_overhead: u32, go_on: impl Fn() -> Result<()>) -> Result<u32> {
        let mut search = SizeSearch::new(top, ip_overhead);
        let start = now();
        for round in 1_u64.. {
            let tag = |size: u32| round << 16 | u64::from(size);
            let sizes = search.next_round();
            for size in &sizes {
                self.shared.ping(tag(*size), *size as usize);
                thread::sleep(duration(200 * MICROSECOND));
            }
            // The last is of a size that gets through, so its answer shows that the path's queues have cleared.
            let mut deadline = now() + 2 * self.round_trip_ns() + 500 * MILLISECOND;
            while now() < deadline {
                go_on()?;
                if let Some(largest) = search.largest() {
                    return Ok(largest);
                }
                if let Ok(answer) = self.answers.recv_timeout(duration(5 * MILLISECOND)) {
                    search.on_answer(u32::from(answer as u16));
                    if sizes.last().is_some_and(|size| tag(*size) == answer) {
                        deadline = deadline.min(now() + 25 * MILLISECOND);
                    }
                }
            }
            if now() - start > SURVEY_TIME_NS {
                break;
            }
        }
        Err(Failure::of(Error::PathCheckUnanswered { waited_s: (SURVEY_TIME_NS / SECOND) as u64 }))
    }
}
