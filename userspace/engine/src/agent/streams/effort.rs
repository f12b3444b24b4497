//! What a stream's thread has had of its CPU, and who else has had it.

use std::collections::BTreeMap;
use std::sync::Mutex;

use wirepace_core::results::tcp::Sample;
use wirepace_core::time::{MILLISECOND, Mono};
use wirepace_datapath::{SHORTEST_FOR_SHARES_NS, lock, now};
use wirepace_sys::counters::{self, CpuTime};
use wirepace_sys::{cgroup, clock};

/// A read or a write returns every few milliseconds, and no scheduler keeps a thread waiting for this long.
const LEAST_PAUSE_NS: i64 = 200 * MILLISECOND;
const BOOKING_PERIOD_NS: i64 = 20 * MILLISECOND;

/// The time of all this process's streams on each CPU. Both ends of a lab may be among them.
static STREAMS_NS: Mutex<BTreeMap<usize, i64>> = Mutex::new(BTreeMap::new());

/// The running totals at one time.
#[derive(Clone, Copy)]
pub struct Effort {
    pub at: Mono,
    thread_ns: i64,
    run_queue_ns: Option<i64>,
    throttled_ns: Option<i64>,
    paused_ns: i64,
    streams_ns: i64,
    cpu: Option<CpuTime>,
}

/// It belongs to the stream's thread.
pub struct EffortMeter {
    cpu: usize,
    ticked: Mono,
    paused_ns: i64,
    /// When the thread's time was last added to that of all streams, and what it was then.
    booked: (Mono, i64),
}

impl EffortMeter {
    pub fn new(cpu: usize) -> Self {
        Self { cpu, ticked: now(), paused_ns: 0, booked: (now(), clock::thread_time()) }
    }

    /// Call it after each read or write.
    pub fn tick(&mut self, now: Mono) {
        let gap_ns = now - std::mem::replace(&mut self.ticked, now);
        if gap_ns >= LEAST_PAUSE_NS {
            self.paused_ns += gap_ns;
        }
        if now - self.booked.0 >= BOOKING_PERIOD_NS {
            self.book(now);
        }
    }

    /// Returns the time of all streams on this CPU.
    fn book(&mut self, now: Mono) -> i64 {
        let (_, earlier_ns) = std::mem::replace(&mut self.booked, (now, clock::thread_time()));
        let mut all = lock(&STREAMS_NS);
        let streams_ns = all.entry(self.cpu).or_default();
        *streams_ns += self.booked.1 - earlier_ns;
        *streams_ns
    }

    pub fn read(&mut self) -> Effort {
        let at = self.ticked;
        let streams_ns = self.book(at);
        Effort {
            at,
            thread_ns: self.booked.1,
            run_queue_ns: counters::run_queue_ns(),
            throttled_ns: cgroup::cpu_quota().and_then(|quota| quota.throttled_ns()),
            paused_ns: self.paused_ns,
            streams_ns,
            cpu: counters::cpu_times().and_then(|mut times| times.remove(&self.cpu)),
        }
    }
}

impl Effort {
    /// A sample that has only its times.
    pub fn since(&self, origin: &Self) -> Sample {
        let elapsed_ns = self.at - origin.at;
        let cpu = self.cpu.zip(origin.cpu).filter(|_| elapsed_ns >= SHORTEST_FOR_SHARES_NS);
        let spent = |of: fn(&CpuTime) -> i64| cpu.map(|(now, then)| of(&now) - of(&then));
        // A stream's own time is nearly all in the kernel, and part of it is counted as softirq time.
        let others_in_kernel_ns =
            spent(|cpu| cpu.system_ns).map(|ns| (ns - (self.streams_ns - origin.streams_ns)).max(0));
        Sample {
            elapsed_ns,
            cpu_ns: self.thread_ns - origin.thread_ns,
            idle_ns: spent(|cpu| cpu.idle_ns),
            run_queue_ns: self.run_queue_ns.zip(origin.run_queue_ns).map(|(now, then)| now - then),
            throttled_ns: self.throttled_ns.zip(origin.throttled_ns).map(|(now, then)| now - then),
            others_ns: spent(|cpu| cpu.user_ns + cpu.steal_ns)
                .zip(others_in_kernel_ns)
                .map(|(user, kernel)| user + kernel),
            paused_ns: self.paused_ns - origin.paused_ns,
            ..Sample::default()
        }
    }
}
