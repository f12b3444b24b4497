//! Gathers the stalls of a trial's workers, and the evidence of what held them up.

use std::io;
use std::sync::Arc;

use wirepace_core::measure::stalls::{Cause, Hold, Rises, Stall, explain};
use wirepace_core::time::{MILLISECOND, Mono};
use wirepace_datapath::{Worker, now};
use wirepace_sys::cgroup::{self, CpuQuota};
use wirepace_sys::ebpf::tracepoints::{Event, Obstacle};
use wirepace_sys::tracepoints::{Attached, Group, Tracepoints, WorkerWatch};
use wirepace_sys::{counters, cpu};

use crate::facts::firmware_interrupts;

/// The counters are read this often, and after each stall, so that their rise is of the stall's own moment.
const READING_PERIOD_NS: i64 = 100 * MILLISECOND;
/// A softirq can run for every packet. Up to this rate, 200 ns to time each would be 2% of a core.
const MOST_PPS_WITH_INTERRUPTS: f64 = 100_000.0;
const SOFTIRQS: [&str; 10] =
    ["HI", "TIMER", "NET_TX", "NET_RX", "BLOCK", "IRQ_POLL", "TASKLET", "SCHED", "HRTIMER", "RCU"];

/// The running totals that bear on one worker.
#[derive(Clone, Copy, Default)]
struct Reading {
    at: Mono,
    throttled_ns: Option<i64>,
    run_queue_ns: Option<i64>,
    steal_ns: Option<i64>,
    firmware_interrupts: Option<u64>,
}

impl Reading {
    fn since(self, before: Self) -> Rises {
        let rise = |of: fn(Self) -> Option<i64>| of(self).zip(of(before)).map_or(0, |(now, then)| now - then);
        Rises {
            throttled_ns: rise(|reading| reading.throttled_ns),
            run_queue_ns: rise(|reading| reading.run_queue_ns),
            steal_ns: rise(|reading| reading.steal_ns),
            firmware_interrupts: rise(|reading| reading.firmware_interrupts.map(|count| count as i64)) as u64,
        }
    }
}

struct Watched {
    worker: Arc<Worker>,
    /// In the worker's log.
    position: usize,
    /// The latest two. A stall can have begun before the latest, and the counter that shows it have risen by then.
    readings: [Reading; 2],
    trace: Option<WorkerWatch>,
}

pub struct StallWatch {
    workers: Vec<Watched>,
    quota: Option<CpuQuota>,
    tracing: Option<(&'static Tracepoints, Vec<Attached>)>,
    next_reading: Mono,
    /// The firmware has run without stalling a worker, so its running explains nothing.
    is_firmware_brief: bool,
}

/// `None` for a wait in which the CPU was mostly idle, since no task caused that.
fn hold(event: Event) -> Option<Hold> {
    let (from, until) = (Mono(event.from_ns), Mono(event.until_ns));
    let (cause, name) = match event.obstacle {
        Obstacle::RunQueue { busy_ns, task } => {
            (2 * busy_ns > until - from).then_some((Cause::Preempted, Some(task)))?
        }
        Obstacle::Throttled => (Cause::Throttled, None),
        Obstacle::Stopped => (Cause::Stopped, None),
        Obstacle::Irq(number) => {
            let device = cpu::interrupt_name(number).map(|name| format!(" ({})", name.trim()));
            (Cause::Interrupt, Some(format!("IRQ {number}{}", device.unwrap_or_default())))
        }
        Obstacle::Softirq(number) => {
            (Cause::Interrupt, SOFTIRQS.get(number as usize).map(|name| format!("{name} softirq")))
        }
    };
    Some(Hold { from, until, cause, name })
}

impl StallWatch {
    pub fn new(mut workers: Vec<Arc<Worker>>) -> Self {
        workers.sort_by_key(|worker| worker.cpu);
        workers.dedup_by_key(|worker| worker.cpu);
        let watched = |worker| Watched { worker, position: 0, readings: Default::default(), trace: None };
        Self {
            workers: workers.into_iter().map(watched).collect(),
            quota: cgroup::cpu_quota(),
            tracing: None,
            next_reading: Mono::default(),
            is_firmware_brief: false,
        }
    }

    /// `pps` is the peak rate of all of the trial's flows, if it has one.
    pub fn trace(&mut self, tracepoints: &'static Tracepoints, pps: Option<f64>) -> io::Result<()> {
        let mut attached = vec![tracepoints.attach(Group::Scheduler)?];
        if pps.is_some_and(|pps| pps <= MOST_PPS_WITH_INTERRUPTS) {
            attached.push(tracepoints.attach(Group::Interrupts)?);
        }
        self.tracing = Some((tracepoints, attached));
        for Watched { worker, trace, .. } in &mut self.workers {
            *trace = Some(tracepoints.watch_worker(worker.cpu, worker.thread_id)?);
        }
        Ok(())
    }

    /// Forgets the stalls so far.
    pub fn start(&mut self) {
        let readings = self.read();
        for (watched, reading) in self.workers.iter_mut().zip(readings) {
            (watched.position, watched.readings) = (watched.worker.stalls().position(), [reading; 2]);
        }
    }

    fn read(&mut self) -> Vec<Reading> {
        let (at, cpus, firmware_interrupts) = (now(), counters::cpu_times(), firmware_interrupts());
        self.next_reading = at + READING_PERIOD_NS;
        let throttled_ns = self.quota.as_ref().and_then(CpuQuota::throttled_ns);
        let reading = |Watched { worker, trace, .. }: &Watched| Reading {
            at,
            throttled_ns,
            // The tracepoints see every such wait, and the counter takes throttling for one.
            run_queue_ns: trace.is_none().then(|| counters::run_queue_ns_of(worker.thread_id)).flatten(),
            steal_ns: cpus.as_ref().and_then(|cpus| Some(cpus.get(&worker.cpu)?.steal_ns)),
            firmware_interrupts,
        };
        self.workers.iter().map(reading).collect()
    }

    /// What has held each CPU's worker up since the last call.
    pub fn poll(&mut self, now: Mono) -> Vec<(usize, Hold)> {
        let stalls = self.workers.iter_mut().map(|watched| watched.worker.stalls().read(&mut watched.position));
        let stalls: Vec<Vec<Stall>> = stalls.collect();
        let has_none = stalls.iter().all(Vec::is_empty);
        if has_none && now < self.next_reading {
            return Vec::new();
        }
        self.tracing.iter().for_each(|(tracepoints, _)| tracepoints.take_events());
        let (readings, mut holds) = (self.read(), Vec::new());
        for ((watched, stalls), reading) in self.workers.iter_mut().zip(stalls).zip(readings) {
            let [earlier, latest] = watched.readings;
            watched.readings = [latest, reading];
            self.is_firmware_brief |= has_none && reading.since(latest).firmware_interrupts > 0;
            let Some((first, last)) = stalls.first().zip(stalls.last()) else { continue };
            // What has been set against these stalls must not count for later ones.
            watched.readings = [reading; 2];
            let mut rises = reading.since(if first.from < latest.at { earlier } else { latest });
            if self.is_firmware_brief {
                rises.firmware_interrupts = 0;
            }
            let events = watched.trace.iter().flat_map(|trace| trace.events(first.from.0, last.until.0));
            let traced: Vec<_> = events.filter_map(hold).collect();
            holds.extend(explain(&stalls, &traced, rises).into_iter().map(|hold| (watched.worker.cpu, hold)));
        }
        holds
    }
}
