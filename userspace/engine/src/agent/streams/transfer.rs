//! One end of a TCP stream: it writes or reads, and gives a sample at each interval.

use std::io::{self, ErrorKind, Read, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use socket2::Socket;
use wirepace_core::packet::probe::pattern;
use wirepace_core::results::tcp::{Info, Sample};
use wirepace_core::time::{MICROSECOND, Mono, SECOND};
use wirepace_core::trial::TcpSpec;
use wirepace_datapath::{duration, now};
use wirepace_sys::link::Link;
use wirepace_sys::{cpu, qdisc, tcp};

use super::effort::{Effort, EffortMeter};

/// How often a blocked read or write returns, to keep the intervals on time.
pub const SLICE: Duration = Duration::from_millis(8);
const BLOCK_BYTES: usize = 128 << 10;
/// A sender goes on after its time until it is told to stop, so that the receiver's later window is full too.
const OVERRUN_NS: i64 = 20 * SECOND;
/// A receiver waits for its first byte for the trial's time and this much more, up to a limit.
const FIRST_BYTE_SLACK_NS: i64 = 2 * SECOND;
const LONGEST_FIRST_WAIT_NS: i64 = 10 * SECOND;
/// With fewer segments than this, one more or less would show in the goodput, so the time ends at an arrival.
const FEW_SEGMENTS: u64 = 100;
/// It is more than a jumbo frame takes at 10 kbit/s.
const LONGEST_LAST_WAIT_NS: i64 = 8 * SECOND;
/// The kernel doesn't pace a connection's first segments.
const UNPACED_SEGMENTS: u64 = 10;

#[derive(Default)]
pub struct Flags {
    /// Give the last sample now.
    pub stop: AtomicBool,
    pub close: AtomicBool,
}

pub struct Stream {
    pub number: usize,
    pub socket: Socket,
    pub sends: bool,
    pub cpu: usize,
    /// The port that its data leaves or arrives by, as it was before the trial.
    pub port: Link,
    /// The index of an interface that its data leaves by, if that has a shaper.
    pub shaped_link: Option<u32>,
}

fn sender_info(Stream { socket, shaped_link, .. }: &Stream) -> io::Result<Info> {
    let shaper = shaped_link.and_then(qdisc::shaper_of);
    let (info, name) = (tcp::info(socket)?, socket.tcp_congestion()?);
    Ok(Info {
        congestion: String::from_utf8_lossy(&name).trim_end_matches('\0').into(),
        segment_bytes: info.segment_bytes,
        option_bytes: if info.has_timestamps { 12 } else { 0 },
        ip_header_bytes: if socket.local_addr()?.is_ipv6() { 40 } else { 20 },
        cwnd_bytes: u64::from(info.cwnd_segments) * u64::from(info.segment_bytes),
        rtt_ns: i64::from(info.rtt_us) * MICROSECOND,
        min_rtt_ns: i64::from(info.min_rtt_us) * MICROSECOND,
        retransmits: info.retransmits.into(),
        busy_ns: info.busy_us as i64 * MICROSECOND,
        window_limited_ns: info.window_limited_us as i64 * MICROSECOND,
        buffer_limited_ns: info.buffer_limited_us as i64 * MICROSECOND,
        shaper_bps: shaper.as_ref().and_then(|shaper| shaper.rate_bps),
        shaper_backlog_bytes: shaper.map_or(0, |shaper| shaper.counters.backlog_bytes),
    })
}

/// A port that has gone counts as down. One that comes back from a reset during set-up changes only once.
fn has_been_down(before: &Link) -> bool {
    let allowed = u32::from(!before.carrier);
    Link::by_index(before.index)
        .map_or(true, |now| !now.up || now.carrier_changes.wrapping_sub(before.carrier_changes) > allowed)
}

/// Spaces the writes of a paced stream, where the kernel's pacing doesn't.
struct WritePacer {
    bytes_per_second: f64,
    segment_bytes: u32,
    /// After so many bytes, the kernel takes over.
    until_bytes: u64,
}

impl WritePacer {
    fn new(socket: &Socket, spec: &TcpSpec) -> io::Result<Option<Self>> {
        let Some(bytes_per_second) = spec.paced_bytes_per_second() else { return Ok(None) };
        let segment_bytes = spec.short_segment_bytes().unwrap_or(tcp::info(socket)?.segment_bytes);
        let until_bytes =
            if spec.is_paced_by_writes() { u64::MAX } else { UNPACED_SEGMENTS * u64::from(segment_bytes) };
        Ok(Some(Self { bytes_per_second, segment_bytes, until_bytes }))
    }

    /// Waits for up to a slice, and returns how many bytes are then due.
    fn await_turn(&self, written_bytes: u64, began: Mono) -> io::Result<usize> {
        if written_bytes >= self.until_bytes {
            return Ok(BLOCK_BYTES);
        }
        let due = began + (written_bytes as f64 * 1e9 / self.bytes_per_second) as i64;
        thread::sleep(duration((due - now()).max(0)).min(SLICE));
        if now() < due { Err(ErrorKind::WouldBlock.into()) } else { Ok(BLOCK_BYTES.min(self.segment_bytes as usize)) }
    }
}

/// Counts an end's bytes and says when each sample is due.
struct Sampler<'a> {
    spec: &'a TcpSpec,
    meter: EffortMeter,
    began: Effort,
    /// A receiver's time starts at its first read, whose bytes took an unknown time and don't count.
    origin: Option<Effort>,
    first_read_bytes: u64,
    bytes: u64,
    /// From the origin. `None` once the last sample has been given.
    due_ns: Option<i64>,
    /// A receiver's last sample, which is given only if nothing more arrives.
    held: Option<Sample>,
}

impl<'a> Sampler<'a> {
    fn new(stream: &Stream, spec: &'a TcpSpec) -> Self {
        let mut meter = EffortMeter::new(stream.cpu);
        let began = meter.read();
        let (origin, due_ns) = (stream.sends.then_some(began), Some(spec.interval_ns.min(spec.duration_ns)));
        Self { spec, meter, began, origin, first_read_bytes: 0, bytes: 0, due_ns, held: None }
    }

    /// Takes the bytes of one read or write, which may be none.
    fn count(&mut self, bytes: u64, now: Mono) {
        self.meter.tick(now);
        let first_wait_ns = (self.spec.duration_ns + FIRST_BYTE_SLACK_NS).min(LONGEST_FIRST_WAIT_NS);
        if self.origin.is_some() {
            self.bytes += bytes;
        } else if bytes > 0 {
            self.origin = Some(self.meter.read());
            self.first_read_bytes = bytes;
        } else if now - self.began.at > first_wait_ns {
            self.origin = Some(self.began);
        }
    }

    fn sample(&mut self) -> Sample {
        let effort = self.meter.read();
        Sample { bytes: self.bytes, ..effort.since(&self.origin.unwrap_or(effort)) }
    }

    /// A stream whose first read was its only one is timed from its start, since it did deliver something.
    fn last_sample(&mut self, sample: Sample) -> Sample {
        self.due_ns = None;
        let sample = match (self.bytes, self.first_read_bytes) {
            (0, bytes @ 1..) => Sample { bytes, ..self.meter.read().since(&self.began) },
            _ => sample,
        };
        Sample { is_last: true, ..sample }
    }

    /// The sample that is due, if any. `has_moved` is whether the latest read or write had bytes.
    fn take_due(&mut self, now: Mono, has_moved: bool, stop: bool) -> Option<Sample> {
        let elapsed_ns = self.origin.map_or(0, |origin| now - origin.at);
        let reached_ns = self.due_ns.filter(|due_ns| stop || elapsed_ns >= *due_ns)?;
        if stop {
            let sample = self.sample();
            return Some(self.last_sample(sample));
        }
        let mut sample = self.held.take().filter(|_| !has_moved).unwrap_or_else(|| self.sample());
        if self.bytes == 0 && self.first_read_bytes == 0 {
            // The intervals in which a receiver waited in vain are given afterwards.
            sample.elapsed_ns = reached_ns;
        }
        if reached_ns < self.spec.duration_ns {
            self.due_ns = Some((reached_ns + self.spec.interval_ns).min(self.spec.duration_ns));
            return Some(sample);
        }
        let is_sparse = self.first_read_bytes > 0 && self.bytes < FEW_SEGMENTS * u64::from(self.spec.segment_bytes());
        if is_sparse && !has_moved && elapsed_ns < reached_ns + LONGEST_LAST_WAIT_NS {
            self.held = Some(sample);
            return None;
        }
        Some(self.last_sample(sample))
    }
}

pub fn run(stream: &Stream, spec: &TcpSpec, flags: &Flags, report: impl Fn(Sample)) -> io::Result<()> {
    cpu::confine(&[stream.cpu])?;
    let mut socket = &stream.socket;
    let mut block: Vec<u8> = pattern().iter().copied().cycle().take(BLOCK_BYTES).collect();
    let pages = (stream.sends && spec.zero_copy).then(|| tcp::Pages::new(&block)).transpose()?;
    let pacer = WritePacer::new(socket, spec)?;
    let buffer_limit_bytes = tcp::buffer_limit_bytes(stream.sends).filter(|_| spec.window_bytes.is_none());
    let mut sampler = Sampler::new(stream, spec);
    let began = sampler.began.at;

    while !flags.close.load(Ordering::Relaxed) && now() - began < spec.duration_ns + OVERRUN_NS {
        let moved = if stream.sends {
            let due = pacer.as_ref().map_or(Ok(BLOCK_BYTES), |pacer| pacer.await_turn(sampler.bytes, began));
            due.and_then(|bytes| match &pages {
                Some(pages) => pages.send(socket, bytes),
                None => socket.write(&block[..bytes]),
            })
        } else {
            socket.read(&mut block)
        };
        let bytes = match moved {
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => 0,
            Ok(0) | Err(_) if sampler.due_ns.is_none() => return Ok(()),
            Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
            moved => moved? as u64,
        };
        let now = now();
        sampler.count(bytes, now);
        if let Some(sample) = sampler.take_due(now, bytes > 0, flags.stop.load(Ordering::Relaxed)) {
            let info = stream.sends.then(|| sender_info(stream)).transpose()?;
            let link_went_down = (sample.is_last && has_been_down(&stream.port)).then(|| stream.port.name.clone());
            report(Sample { info, link_went_down, buffer_limit_bytes, ..sample });
        }
    }
    if sampler.due_ns.is_some() { Err(ErrorKind::TimedOut.into()) } else { Ok(()) }
}
