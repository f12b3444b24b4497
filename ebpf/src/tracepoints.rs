//! The programs that find why a worker stalled and why a packet was dropped, and the layouts of their maps.

pub const PROGRAMS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/tracepoints.o"));

pub const WORKERS_PER_CPU: usize = 4;

/// What kept a worker from its CPU.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// It was ready to run. Other tasks had the CPU for `busy_ns` of that time, and `task` had the longest turn.
    RunQueue {
        busy_ns: i64,
        task: String,
    },
    Throttled,
    Stopped,
    Irq(u32),
    Softirq(u32),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    /// `CLOCK_MONOTONIC`, outside any time namespace.
    pub from_ns: i64,
    pub until_ns: i64,
    pub cpu: usize,
    /// `None` for an interrupt, which holds up all of the CPU's workers.
    pub worker: Option<u64>,
    pub obstacle: Obstacle,
}

impl Event {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let long = |at: usize| bytes.get(at..)?.first_chunk().copied().map(i64::from_ne_bytes);
        let word = |at: usize| bytes.get(at..)?.first_chunk().copied().map(u32::from_ne_bytes);
        let task = bytes.get(40..56)?.split(|byte| *byte == 0).next()?;
        let subject = long(16)? as u64;
        let (worker, obstacle) = match word(36)? {
            1 => (Some(subject), Obstacle::RunQueue { busy_ns: long(24)?, task: String::from_utf8_lossy(task).into() }),
            2 => (Some(subject), Obstacle::Throttled),
            3 => (Some(subject), Obstacle::Stopped),
            4 => (None, Obstacle::Irq(subject as u32)),
            5 => (None, Obstacle::Softirq(subject as u32)),
            _ => return None,
        };
        Some(Self { from_ns: long(0)?, until_ns: long(8)?, cpu: word(32)? as usize, worker, obstacle })
    }
}

/// The packets of one flow, at one of its ends.
#[derive(Clone, Copy, Debug)]
pub struct Flow {
    /// The inode of the network namespace.
    pub namespace: u32,
    pub is_arriving: bool,
    pub token: u32,
    /// The probe's offset in the payload.
    pub probe_at: u8,
    pub kind: u8,
    /// The source's and the destination's.
    pub ports: [u16; 2],
}

impl Flow {
    /// One for the packets whose probe the program can read, and one for the others.
    pub fn keys(self) -> [Vec<u8>; 2] {
        let key = |name: u32, is_by_ports: bool, kind: u8| {
            let details = [is_by_ports.into(), self.is_arriving.into(), self.probe_at, kind];
            [self.namespace.to_ne_bytes(), name.to_ne_bytes(), details].concat()
        };
        [key(self.token, false, self.kind), key(u32::from(self.ports[0]) << 16 | u32::from(self.ports[1]), true, 0)]
    }
}
