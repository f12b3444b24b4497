//! The lab's path when it has a delay, loss or a bottleneck: a thread for each direction, which relays every frame.

use std::collections::VecDeque;
use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;

use socket2::Socket;
use wirepace_core::findings::Error;
use wirepace_core::time::{MILLISECOND, Mono};
use wirepace_core::trial::lab::{LabLink, LabPath};
use wirepace_core::{Context, Failure, Result};
use wirepace_datapath::{duration, now, random, spawn};
use wirepace_sys::link::Link;
use wirepace_sys::namespace::Namespace;
use wirepace_sys::{relay_port, udp};

/// The line's own ports, which face the near and the far end.
pub const PORTS: [&str; 2] = ["line-a", "line-b"];
const LARGEST_FRAME_BYTES: usize = 16 << 10;
const MOST_HELD_BYTES: usize = 512 << 20;
/// Reading and writing take turns of so many frames.
const BATCH: usize = 32;
const LONGEST_SLEEP_NS: i64 = 20 * MILLISECOND;
/// A relay that finds a whole batch waiting at every turn for this long has become a queue of its own.
const LONGEST_BEHIND_NS: i64 = 250 * MILLISECOND;

#[derive(Default)]
struct Flags {
    stop: AtomicBool,
    /// The line lost or delayed frames that it wasn't asked to.
    is_overrun: AtomicBool,
}

pub struct DelayLine {
    _namespace: Namespace,
    ports: [Arc<Socket>; 2],
    flags: Arc<Flags>,
    relays: Vec<JoinHandle<()>>,
}

impl DelayLine {
    /// `namespace` has the [`PORTS`].
    pub fn start(namespace: Namespace, path: LabPath) -> Result<Self> {
        let open = |name: &str| {
            let link = Link::by_name(name)?;
            link.set_up()?;
            relay_port::open(link.index).map(Arc::new)
        };
        let opened = namespace.run(|| Ok([open(PORTS[0])?, open(PORTS[1])?])).and_then(|ports| ports);
        let ports = opened.cannot("open the lab's delay line, which needs CAP_NET_RAW")?;
        let mut line = Self { _namespace: namespace, ports, flags: Arc::default(), relays: Vec::new() };
        for from in [0, 1] {
            let relay = Relay {
                input: line.ports[from].clone(),
                output: line.ports[1 - from].clone(),
                link: LabLink::new(path, u64::from_ne_bytes(random()?)),
                flags: line.flags.clone(),
                held: VecDeque::new(),
                bytes: VecDeque::new(),
                frame: vec![0; LARGEST_FRAME_BYTES],
            };
            line.relays.push(spawn("delay line", move || relay.run())?);
        }
        Ok(line)
    }

    /// Fails if the line has harmed frames by its own slowness, which a result would give to the path.
    pub fn check(&self) -> Result<()> {
        let has_dropped = self.ports.iter().any(|port| udp::drops(port).is_ok_and(|drops| drops > 0));
        if has_dropped || self.flags.is_overrun.load(Ordering::Relaxed) {
            return Err(Failure::of(Error::LabOverrun {}));
        }
        Ok(())
    }
}

impl Drop for DelayLine {
    fn drop(&mut self) {
        self.flags.stop.store(true, Ordering::Relaxed);
        // A relay that panicked has said so already.
        self.relays.drain(..).for_each(|relay| drop(relay.join()));
    }
}

struct Relay {
    input: Arc<Socket>,
    output: Arc<Socket>,
    link: LabLink,
    flags: Arc<Flags>,
    /// When each frame in `bytes` leaves, and its length.
    held: VecDeque<(Mono, usize)>,
    bytes: VecDeque<u8>,
    frame: Vec<u8>,
}

impl Relay {
    fn run(mut self) {
        // Workers spin on every CPU. Where this isn't allowed, frames wait for the scheduler, as the docs say.
        let _ = relay_port::outrank_workers();
        let mut caught_up = now();
        while !self.flags.stop.load(Ordering::Relaxed) {
            let moved = self.take_in().max(self.pass_on());
            if moved < BATCH {
                let due_in_ns = self.held.front().map_or(LONGEST_SLEEP_NS, |(due, _)| *due - now());
                udp::wait_readable([&*self.input], duration(due_in_ns.clamp(0, LONGEST_SLEEP_NS)));
                caught_up = now();
            } else if now() - caught_up > LONGEST_BEHIND_NS {
                self.overrun();
            }
        }
    }

    fn overrun(&self) {
        self.flags.is_overrun.store(true, Ordering::Relaxed);
    }

    /// Returns how many frames it read.
    fn take_in(&mut self) -> usize {
        for frames in 0..BATCH {
            let Ok(length) = (&*self.input).read(&mut self.frame) else { return frames };
            if self.bytes.len() > MOST_HELD_BYTES {
                self.overrun();
            } else if let Some(due) = self.link.departure(now(), length) {
                self.held.push_back((due, length));
                self.bytes.extend(&self.frame[..length]);
            }
        }
        BATCH
    }

    /// Returns how many frames it wrote.
    fn pass_on(&mut self) -> usize {
        for frames in 0..BATCH {
            let Some(&(_, length)) = self.held.front().filter(|(due, _)| *due <= now()) else { return frames };
            self.held.pop_front();
            let frame = &mut self.frame[..length];
            let is_sent = self.bytes.read_exact(frame).and_then(|()| self.output.send(frame)).is_ok();
            if !is_sent {
                self.overrun();
            }
        }
        BATCH
    }
}
