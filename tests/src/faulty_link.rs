//! A cable that harms chosen packets. It knows the probe's layout from the documentation, not from Wirepace's code.

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use nix::sys::socket::{SockaddrStorage, bind};
use socket2::{Domain, Protocol, Socket, Type};
use wirepace_sys::udp;

use crate::host::Host;

const ALL_PROTOCOLS: u16 = 3;
const DATA: u8 = 0;
const ECHO: u8 = 3;

/// Lists hold the sequence numbers of data or echo packets, going either way.
#[derive(Clone, Debug, Default)]
pub struct Faults {
    pub drop: Vec<u64>,
    pub duplicate: Vec<u64>,
    /// Changed so that the UDP checksum still holds.
    pub corrupt: Vec<u64>,
    /// Changed so that it doesn't.
    pub break_checksum: Vec<u64>,
    /// Each with how many later packets overtake it.
    pub hold: Vec<(u64, u64)>,
    /// Each with a delay of its own.
    pub late: Vec<(u64, Duration)>,
    pub data_delay: Duration,
    /// For every frame, both ways.
    pub delay: Duration,
    pub delay_per_byte: Duration,
    /// Larger IP packets vanish without a word.
    pub mtu: Option<usize>,
    /// How many UDP frames vanish before any gets through.
    pub dark: usize,
    /// Probes of this kind vanish.
    pub drop_kind: Option<u8>,
}

pub struct FaultyLink {
    stop: Arc<AtomicBool>,
    relay: Option<JoinHandle<()>>,
}

struct Harm {
    faults: Faults,
    /// Frames held back, each with how many more must pass it.
    held: Vec<(u64, Vec<u8>)>,
}

fn udp_payload_at(frame: &[u8]) -> Option<usize> {
    match (frame.get(12..14)?, frame.get(20)?, frame.get(23)?) {
        ([0x08, 0x00], _, 17) => Some(42),
        ([0x86, 0xdd], 17, _) => Some(62),
        _ => None,
    }
}

impl Harm {
    /// The frames that leave because this one came, and their delay.
    fn carry(&mut self, mut frame: Vec<u8>) -> (Vec<Vec<u8>>, Duration) {
        let faults = &mut self.faults;
        let mut delay = faults.delay + faults.delay_per_byte * frame.len() as u32;
        if faults.mtu.is_some_and(|mtu| frame.len() > mtu + 14) {
            return (Vec::new(), delay);
        }
        let Some(probe) = udp_payload_at(&frame).and_then(|at| frame.get(at..at + 18)) else {
            return (vec![frame], delay);
        };
        let (kind, sequence) = (probe[4], probe[5..10].iter().fold(0, |number, byte| number << 8 | u64::from(*byte)));
        if faults.dark > 0 || faults.drop_kind == Some(kind) {
            faults.dark = faults.dark.saturating_sub(1);
            return (Vec::new(), delay);
        }
        if ![DATA, ECHO].contains(&kind) {
            return (vec![frame], delay);
        }

        delay += faults.data_delay
            + faults.late.iter().find(|late| late.0 == sequence).map(|late| late.1).unwrap_or_default();
        let end = frame.len();
        if faults.corrupt.contains(&sequence) {
            frame[end - 4..].rotate_left(2);
        }
        if faults.break_checksum.contains(&sequence) {
            frame[end - 1] ^= 1;
        }
        if let Some((_, overtakers)) = faults.hold.iter().find(|hold| hold.0 == sequence) {
            self.held.push((*overtakers, frame));
            return (Vec::new(), delay);
        }
        let copies =
            if faults.drop.contains(&sequence) { 0 } else { 1 + usize::from(faults.duplicate.contains(&sequence)) };
        let released = self.held.extract_if(.., |(overtakers, _)| {
            *overtakers -= copies.min(1) as u64;
            *overtakers == 0
        });
        (vec![frame; copies].into_iter().chain(released.map(|(_, frame)| frame)).collect(), delay)
    }
}

fn open(name: &str) -> Socket {
    use std::os::fd::AsRawFd;
    let socket =
        Socket::new(Domain::PACKET, Type::RAW, Some(Protocol::from(i32::from(ALL_PROTOCOLS.to_be())))).unwrap();
    let mut addresses = nix::ifaddrs::getifaddrs()
        .unwrap()
        .filter(|interface| interface.interface_name == name)
        .filter_map(|interface| interface.address);
    let address: SockaddrStorage = addresses.find(|address| address.as_link_addr().is_some()).unwrap();
    bind(socket.as_raw_fd(), &address).unwrap();
    udp::enlarge_receive_buffer(&socket, 64 << 20).unwrap();
    socket.set_nonblocking(true).unwrap();
    // Until it was bound, it heard every interface.
    while (&socket).read(&mut [0; 1]).is_ok() {}
    socket
}

fn relay(ports: &[Socket; 2], mut harm: Harm, stop: &AtomicBool) {
    let mut queue: BTreeMap<(Instant, u64), (usize, Vec<u8>)> = BTreeMap::new();
    let (mut buffer, mut order) = (vec![0; 1 << 16], 0);
    while !stop.load(Ordering::Relaxed) {
        let idle = Duration::from_millis(20);
        udp::wait_readable(
            ports,
            queue
                .first_key_value()
                .map_or(idle, |((due, _), _)| idle.min(due.saturating_duration_since(Instant::now()))),
        );
        for (from, mut port) in ports.iter().enumerate() {
            let Ok(length) = port.read(&mut buffer) else { continue };
            let (now, (frames, delay)) = (Instant::now(), harm.carry(buffer[..length].to_vec()));
            for frame in frames {
                order += 1;
                queue.insert((now + delay, order), (1 - from, frame));
            }
        }
        while let Some(next) = queue.first_entry().filter(|next| next.key().0 <= Instant::now()) {
            let (to, frame) = next.remove();
            // A frame that a host refuses is that host's drop, which the test will see.
            let _ = ports[to].send(&frame);
        }
    }
}

impl FaultyLink {
    /// Joins interfaces `ma` and `mb` of `middle`.
    pub fn start(middle: &Host, faults: Faults) -> Self {
        let ports = middle.inside(|| ["ma", "mb"].map(open));
        let stop = Arc::<AtomicBool>::default();
        let stopped = stop.clone();
        Self { stop, relay: Some(thread::spawn(move || relay(&ports, Harm { faults, held: Vec::new() }, &stopped))) }
    }
}

impl Drop for FaultyLink {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
        drop(self.relay.take().map(JoinHandle::join));
    }
}
