//! What held a trial's workers up, and the losses and delay spikes that came with it.

use std::cmp::Reverse;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::measure::stalls::{Cause, Hold};
use crate::named::named;
use crate::show::{self, counted};
use crate::time::Stamp;
use crate::trial::Direction;

/// Of each host: the stalls that losses are matched with, and the causes that are added up apart.
const MOST_STALLS_KEPT: usize = 256;
const MOST_CAUSES: usize = 64;

named! {
    /// The host that ran the command, or OUT, and the other one.
    Host { Near = "near", Far = "far" }
}

impl Host {
    /// The sender and the receiver of a flow.
    pub fn of_flow(direction: Direction) -> [Self; 2] {
        if direction == Direction::Forward { [Self::Near, Self::Far] } else { [Self::Far, Self::Near] }
    }
}

named! { FlowEnd { Sender = "sender", Receiver = "receiver" } }

/// Packets of a flow that a host's kernel discarded.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct HostDrop {
    pub end: FlowEnd,
    /// The kernel's name for it without the prefix, such as `NETFILTER_DROP`.
    pub reason: String,
    pub packets: u64,
}

/// What held a worker up, and where.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Origin {
    pub host: Host,
    pub cpu: usize,
    pub cause: Cause,
    /// The task that had the CPU for longest. An open server names none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task: Option<String>,
    /// Such as `NET_RX softirq` or `IRQ 45`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub interrupt: Option<String>,
}

/// One stall of a worker.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Interruption {
    #[serde(flatten)]
    pub origin: Origin,
    /// Counted from the same moment as an interval's `start_ns`.
    pub start_ns: i64,
    pub duration_ns: i64,
    /// Lost during it, or while a sender made up for it.
    pub lost_packets: u64,
    /// Those of a delay spike in the same interval that was about as long.
    pub late_packets: u64,
}

/// All stalls that have one origin.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct InterruptionTotal {
    #[serde(flatten)]
    pub origin: Origin,
    pub stalls: u64,
    pub duration_ns: i64,
    pub lost_packets: u64,
    pub late_packets: u64,
}

/// A host that had no tracepoints.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Untraced {
    pub host: Host,
    pub reason: String,
}

/// The name of a worker's thread.
pub fn worker_name(cpu: usize) -> String {
    format!("worker-{cpu}")
}

impl Origin {
    /// As it follows "while".
    pub fn phrase(&self) -> String {
        let Self { host, cpu, cause, task, interrupt } = self;
        let held = |holder: &str| format!("{holder} held CPU {cpu} of the {host} host");
        let task = task.as_ref().map(|task| format!("`{}`", show::printable(task)));
        match cause {
            Cause::Preempted => held(task.as_deref().unwrap_or("another task")),
            Cause::Interrupt => held(&show::printable(interrupt.as_deref().unwrap_or("an interrupt"))),
            Cause::Firmware => held("the firmware"),
            Cause::Hypervisor => held("the hypervisor"),
            Cause::Throttled => format!("a CPU quota throttled the worker on CPU {cpu} of the {host} host"),
            Cause::Stopped => format!("the worker on CPU {cpu} of the {host} host was stopped"),
            Cause::Unknown => format!("the worker on CPU {cpu} of the {host} host stood still for no known cause"),
        }
    }

    pub fn remedy(&self) -> Option<String> {
        let cpu = self.cpu;
        Some(match self.cause {
            Cause::Preempted if self.task == Some(worker_name(cpu)) => {
                "That is another Wirepace worker's name. Where two ends share a host, give each its own CPUs.".into()
            }
            Cause::Preempted => format!("Choose an idle CPU with --cpus, or keep other tasks off CPU {cpu}."),
            Cause::Throttled => "Raise or remove the cgroup's CPU quota: cpu.max, or a container's CPU limit.".into(),
            Cause::Stopped => "Find what stops the process: a signal, a debugger or a paused container.".into(),
            Cause::Interrupt => format!("Choose another CPU with --cpus, or move interrupts off CPU {cpu}."),
            Cause::Firmware => "Choose the BIOS's low-latency profile, which makes fewer SMIs.".into(),
            Cause::Hypervisor => "Give the virtual machine cores of its own.".into(),
            Cause::Unknown => return None,
        })
    }
}

impl std::fmt::Display for InterruptionTotal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (time, stalls) = (show::ns(self.duration_ns as f64), counted(self.stalls, "stall"));
        write!(f, "{time} in {stalls}, while {}", self.origin.phrase())
    }
}

/// A stall's start on each clock that a host's flows are timed by.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct StallStart {
    pub as_sender: Stamp,
    pub as_receiver: Stamp,
    pub since_load_began_ns: i64,
}

/// What one host saw inside itself during a trial.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct HostEvidence {
    /// The longest. Their own `start_ns` is not yet known.
    pub stalls: Vec<(StallStart, Interruption)>,
    pub totals: Vec<InterruptionTotal>,
    /// By the flows' numbers, for each end that was counted.
    pub drops: Vec<(usize, Vec<HostDrop>)>,
    /// Why it had no tracepoints.
    pub untraced: Option<String>,
}

impl HostEvidence {
    pub fn add_stall(&mut self, host: Host, cpu: usize, start: StallStart, hold: Hold) {
        let (duration_ns, Hold { cause, name, .. }) = (hold.length_ns(), hold);
        let (task, interrupt) = if cause == Cause::Interrupt { (None, name) } else { (name, None) };
        let mut origin = Origin { host, cpu, cause, task, interrupt };
        let stall = Interruption { origin: origin.clone(), start_ns: 0, duration_ns, lost_packets: 0, late_packets: 0 };
        let place = self.stalls.partition_point(|(_, longer)| longer.duration_ns >= duration_ns);
        self.stalls.insert(place, (start, stall));
        self.stalls.truncate(MOST_STALLS_KEPT);

        if self.totals.len() >= MOST_CAUSES && self.totals.iter().all(|total| total.origin != origin) {
            (origin.task, origin.interrupt) = (None, None);
        }
        match self.totals.iter_mut().find(|total| total.origin == origin) {
            Some(total) => (total.stalls, total.duration_ns) = (total.stalls + 1, total.duration_ns + duration_ns),
            None => {
                self.totals.push(InterruptionTotal {
                    origin,
                    stalls: 1,
                    duration_ns,
                    lost_packets: 0,
                    late_packets: 0,
                });
            }
        }
    }
}

/// The totals with the stalls' packets, the most harmful first.
pub(super) fn with_packets(mut totals: Vec<InterruptionTotal>, stalls: &[Interruption]) -> Vec<InterruptionTotal> {
    for total in &mut totals {
        let own = stalls.iter().filter(|stall| stall.origin == total.origin);
        total.lost_packets = own.clone().map(|stall| stall.lost_packets).fold(0, u64::saturating_add);
        total.late_packets = own.map(|stall| stall.late_packets).fold(0, u64::saturating_add);
    }
    totals.sort_by_key(|total| Reverse((total.lost_packets, total.duration_ns)));
    totals
}
