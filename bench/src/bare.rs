//! AF_XDP with nothing measured but a count and the arrival times. It has Wirepace's rings, huge pages and descriptor
//! layout, so the difference between the two is the cost of measuring.

use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use wirepace_core::packet::frame::{Addressing, FrameTemplate};
use wirepace_core::packet::probe::{Kind, pattern};
use wirepace_core::time::Stamp;
use wirepace_core::trial::{Capture, XdpMode};
use wirepace_sys::clock::monotonic;
use wirepace_sys::ebpf::Bare;
use wirepace_sys::program::Redirector;
use wirepace_sys::xsk::{Layout, Options, Queue};
use wirepace_sys::{cpu, ethtool, kernel};
use wirepace_tests::{A, B};

use crate::link::{Cores, End, Link};

pub const PORT: u16 = 7231;
const SETUP_TIME: Duration = Duration::from_secs(60);
const MOST_GAPS: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Setup {
    pub mode: XdpMode,
    /// For heads, the bare loop trims each frame and still passes it through its socket.
    pub capture: Capture,
}

#[derive(Default)]
pub struct Arrivals {
    packets: u64,
    first_ns: i64,
    last_ns: i64,
    /// The first million.
    pub gaps_ns: Vec<i64>,
}

impl Arrivals {
    /// Those of two receivers together. Their gaps are no longer those of one stream.
    fn join(self, other: Self) -> Self {
        match (self.packets, other.packets) {
            (_, 0) => self,
            (0, _) => other,
            (own, others) => Self {
                packets: own + others,
                first_ns: self.first_ns.min(other.first_ns),
                last_ns: self.last_ns.max(other.last_ns),
                gaps_ns: Vec::new(),
            },
        }
    }

    pub fn per_second(&self) -> Result<f64> {
        ensure!(self.packets > 1, "nothing arrived");
        Ok((self.packets - 1) as f64 * 1e9 / (self.last_ns - self.first_ns) as f64)
    }
}

fn open(end: &End, queue: u32, mode: XdpMode, send_chunks: u32) -> Result<Queue> {
    let (interface, zero_copy) = (end.interface()?, mode == XdpMode::ZeroCopy);
    let (multi_buffer, interface) = (interface.mtu > 1500, interface.index);
    let options =
        Options { interface, queue, zero_copy, multi_buffer, receive_chunks: 4096, send_chunks, busy_poll: false };
    Queue::open(&options, pattern()).map_err(|(stage, error)| anyhow!("{stage:?}: {error}"))
}

/// Runs `work` on each of the end's CPUs at once, in its namespace, with the CPU's place in the list.
fn on_each_cpu<T: Send>(end: &End, cores: Cores, work: impl Fn(usize) -> Result<T> + Sync) -> Result<Vec<T>> {
    let pinned = |place: usize, cpu: usize| {
        end.host.inside(|| {
            cpu::become_worker(cpu)?;
            work(place)
        })
    };
    thread::scope(|scope| {
        let cpus = end.cpus(cores).iter().enumerate();
        let threads: Vec<_> = cpus.map(|(place, cpu)| scope.spawn(move || pinned(place, *cpu))).collect();
        threads.into_iter().map(|thread| thread.join().map_err(|_| anyhow!("a bare loop failed"))?).collect()
    })
}

/// Packets received a second, flat out.
pub fn rate(link: &Link, cores: Cores, setup: Setup, payload_bytes: u32, time: Duration) -> Result<f64> {
    let run = |time| receive(link, cores, setup, || send(link, cores, setup.mode, payload_bytes, 0, time));
    if setup.capture == Capture::Head && payload_bytes > 1472 {
        // Some kernels leak a page or two for each large frame that is trimmed, so a few frames go first.
        ensure!(!link.is_real() && !kernel::is_known_to_check_pages(), "trimming large frames may harm this kernel");
        run(Duration::from_micros(100))?;
        ensure!(!kernel::has_seen_bad_page(), "trimming large frames harms this kernel");
    }
    run(time)?.per_second()
}

/// Packets a second from one core, flat out, that the XDP program only stamps and drops. No capture can be faster.
pub fn dropping_rate(link: &Link, mode: XdpMode, payload_bytes: u32, time: Duration) -> Result<f64> {
    let send = || send(link, Cores::One, mode, payload_bytes, 0, time);
    Ok(receive_by(Bare::Drop, link, Cores::One, mode, send)?.per_second()? * f64::from(Bare::SAMPLE))
}

/// What arrives while `send` runs.
pub fn receive(link: &Link, cores: Cores, setup: Setup, send: impl FnOnce() -> Result<()>) -> Result<Arrivals> {
    let program = if setup.capture == Capture::Head { Bare::Trim } else { Bare::Redirect };
    receive_by(program, link, cores, setup.mode, send)
}

fn receive_by(
    program: Bare,
    link: &Link,
    cores: Cores,
    mode: XdpMode,
    send: impl FnOnce() -> Result<()>,
) -> Result<Arrivals> {
    let (end, is_over) = (&link.receiver, AtomicBool::new(false));
    let (program, interface) = (Redirector::bare(program)?, end.interface()?.index);
    let _attachment = end.host.inside(|| program.attach(interface, mode != XdpMode::Generic))?;
    let (workers, (ready, readiness)) = (end.cpus(cores).len(), std::sync::mpsc::channel());
    let open_queues = |place: usize| {
        let numbers = (place as u32..ethtool::queues(&end.port).map_or(1, |(receiving, _)| receiving)).step_by(workers);
        let open_one = |number| {
            let queue = open(end, number, mode, 0)?;
            program.serve_queue(number, queue.kernel.as_fd())?;
            Ok(queue)
        };
        numbers.map(open_one).collect::<Result<Vec<_>>>()
    };
    let listen = |place: usize| {
        let queues = open_queues(place);
        // Filling it once has the kernel give it pages before the timing starts.
        let mut arrivals = Arrivals { gaps_ns: vec![1; MOST_GAPS], ..Arrivals::default() };
        arrivals.gaps_ns.clear();
        ready.send(())?;
        let mut queues = queues?;
        // Spinning on the ring would pull its cache lines away from the sender. Each wake-up interrupts a sender that
        // shares the core, so there the nap is as long as the ring allows.
        let nap = Duration::from_micros(if cores == Cores::One { 50 } else { 1000 });
        while !is_over.load(Ordering::Relaxed) {
            if drain(&mut queues, &mut arrivals) {
                thread::sleep(nap);
            }
        }
        Ok(arrivals)
    };
    thread::scope(|scope| {
        let receivers = scope.spawn(|| on_each_cpu(end, cores, listen));
        let sent =
            (0..workers).try_for_each(|_| readiness.recv_timeout(SETUP_TIME)).map_err(Into::into).and_then(|()| {
                link.await_carrier();
                send()
            });
        is_over.store(true, Ordering::Relaxed);
        let arrivals = receivers.join().map_err(|_| anyhow!("the bare receiver failed"))??;
        sent.map(|()| arrivals.into_iter().fold(Arrivals::default(), Arrivals::join))
    })
}

/// Returns whether it took all there was.
fn drain(queues: &mut [Queue], arrivals: &mut Arrivals) -> bool {
    let mut took_all = true;
    for Queue { inbox, kernel, .. } in queues {
        took_all &= inbox.receive(kernel, 256, |frame| {
            let Some(at) =
                frame.pieces().next().and_then(|head| head.first_chunk()).map(|bytes| i64::from_ne_bytes(*bytes))
            else {
                return;
            };
            if arrivals.packets == 0 {
                arrivals.first_ns = at;
            } else if arrivals.gaps_ns.len() < MOST_GAPS {
                arrivals.gaps_ns.push(at - arrivals.last_ns);
            }
            (arrivals.packets, arrivals.last_ns) = (arrivals.packets + 1, at);
        });
    }
    took_all
}

/// Each core sends on a queue of its own, from a port of its own. A `gap_ns` of 0 is flat out.
pub fn send(link: &Link, cores: Cores, mode: XdpMode, payload_bytes: u32, gap_ns: i64, time: Duration) -> Result<()> {
    let (end, interface) = (&link.sender, link.sender.interface()?);
    let [source_mac, next_hop_mac] = [interface.mac, link.receiver.interface()?.mac].map(Option::unwrap_or_default);
    // Zero-copy needs a program even to send.
    let program = (mode == XdpMode::ZeroCopy).then(|| Redirector::bare(Bare::Redirect)).transpose()?;
    let _attachment =
        end.host.inside(|| program.as_ref().map(|program| program.attach(interface.index, true)).transpose())?;
    let send_on = |place: usize| {
        let (source, destination) = (format!("{A}:{}", PORT + place as u16).parse()?, format!("{B}:{PORT}").parse()?);
        let addressing = Addressing { source_mac, next_hop_mac, vlan: None, source, destination, dscp: 0 };
        let template = FrameTemplate::new(&addressing, 0, payload_bytes as usize)?;
        let layout =
            Layout::new(template.header_bytes(), template.payload_bytes()).context("the frame is too large")?;
        let mut prefix = [0; wirepace_core::packet::frame::PREFIX_BYTES];
        template.batch(Kind::DATA, Stamp(0)).write(&mut prefix, 0);
        let Queue { mut outbox, kernel, .. } = open(end, place as u32, mode, 1024)?;
        link.await_carrier();
        let batch = if gap_ns > 0 { 1 } else { (128 << 10) / payload_bytes as usize }.min(64);
        let (mut due, end) = (monotonic(), monotonic() + time.as_nanos() as i64);
        while let Some(now) = Some(monotonic()).filter(|now| *now < end) {
            if now >= due {
                due += gap_ns * outbox.push(&layout, batch, |head| *head = prefix) as i64;
                outbox.flush(&kernel)?;
            }
        }
        Ok(())
    };
    on_each_cpu(end, cores, send_on).map(drop)
}
