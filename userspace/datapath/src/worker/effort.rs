//! What workers, and the host around them, spent over a period.

use std::collections::BTreeMap;
use std::sync::Arc;

use wirepace_core::results::result::{Usage, ratio};
use wirepace_core::time::Mono;
use wirepace_sys::counters::{self, CpuTime};

use super::thread::Worker;
use crate::clock::now;
use crate::nic::Nic;

/// `/proc/stat` moves in steps of 10 ms, which says little of a shorter time than this.
pub const SHORTEST_FOR_SHARES_NS: i64 = 200_000_000;

/// The effort of one role's workers and of the host around them.
pub struct EffortSample {
    at: Mono,
    workers: Option<(i64, u64)>,
    cpus: Option<BTreeMap<usize, CpuTime>>,
    interrupts: Option<u64>,
}

impl EffortSample {
    pub fn take(workers: &[Arc<Worker>], nic: &Nic) -> Self {
        let add =
            |sum: (i64, u64), worker: &Arc<Worker>| worker.effort().map(|(ns, packets)| (sum.0 + ns, sum.1 + packets));
        let interrupts = counters::interrupts(&nic.locality().interrupts);
        Self { at: now(), workers: workers.iter().try_fold((0, 0), add), cpus: counters::cpu_times(), interrupts }
    }

    pub fn age_ns(&self, now: Mono) -> i64 {
        now - self.at
    }

    /// `own_cpus` are those of this role's workers, and `other_cpus` those of the trial's other workers on this kernel.
    pub fn usage(&self, after: &Self, own_cpus: &[usize], other_cpus: &[usize]) -> Usage {
        let spent = |counts: &dyn Fn(&usize) -> bool, kind: fn(&CpuTime) -> i64| {
            let (before, after) = self.cpus.as_ref().zip(after.cpus.as_ref())?;
            let spent = after
                .iter()
                .filter(|(cpu, _)| counts(cpu))
                .map(|(cpu, time)| Some(kind(time) - kind(before.get(cpu)?)));
            spent.sum::<Option<i64>>()
        };
        let elapsed_ns = after.at - self.at;
        let percent = |kind| {
            spent(&|_| true, kind)
                .filter(|_| elapsed_ns >= SHORTEST_FOR_SHARES_NS)
                .map(|ns| ns as f64 * 100.0 / elapsed_ns as f64)
        };
        // A thread's time includes the softirqs that interrupt it, unless the kernel accounts for interrupts apart.
        let apart = after.cpus.iter().flatten().any(|(_, time)| time.irq_ns > 0);
        let is_extra = |cpu: &usize| if own_cpus.contains(cpu) { apart } else { !other_cpus.contains(cpu) };
        let softirq_ns = spent(&is_extra, |time| time.irq_ns + time.softirq_ns);
        let (worker_ns, packets) =
            after.workers.zip(self.workers).map(|(after, before)| (after.0 - before.0, after.1 - before.1)).unzip();
        let interrupts = after.interrupts.zip(self.interrupts).map(|(after, before)| after.saturating_sub(before));
        Usage {
            cpu_ns_per_packet: worker_ns
                .zip(softirq_ns)
                .zip(packets)
                .and_then(|((own, extra), packets)| ratio((own + extra) as u64, packets)),
            host_user_percent: percent(|time| time.user_ns),
            host_system_percent: percent(|time| time.system_ns),
            host_softirq_percent: percent(|time| time.irq_ns + time.softirq_ns),
            packets_per_interrupt: packets.zip(interrupts).and_then(|(packets, interrupts)| ratio(packets, interrupts)),
        }
    }
}
