//! The host's settings that bear on packet rates and timing.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use wirepace_core::host::{SleepState, System};
use wirepace_sys::privileges::{self, Capability};
use wirepace_sys::{cgroup, clock, counters};

use super::file::text;

fn folders(path: impl Into<PathBuf>) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(path.into()).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn sleep_state(folder: PathBuf) -> Option<SleepState> {
    text(folder.join("disable")).filter(|disabled| disabled == "0")?;
    Some(SleepState {
        name: text(folder.join("name"))?,
        exit_ns: text(folder.join("latency"))?.parse::<i64>().ok()?.saturating_mul(1000),
    })
}

pub fn system() -> System {
    let number = |path: &str| text(path)?.parse().ok();
    let cpus = || folders("/sys/devices/system/cpu");
    let model = |info: String| {
        Some(info.lines().find(|line| line.starts_with("model name"))?.split_once(':')?.1.trim().to_owned())
    };
    let is_limited = |bytes: &u64| *bytes != u64::MAX && !privileges::missing(&[Capability::IpcLock]).is_empty();
    let clock_bound_ns = clock::synchronised_within_ns();
    System {
        name: text("/proc/sys/kernel/hostname"),
        kernel: text("/proc/sys/kernel/osrelease"),
        cpu_model: text("/proc/cpuinfo").and_then(model),
        cpus: counters::cpu_times().map(|times| times.len()),
        governors: cpus()
            .filter_map(|cpu| text(cpu.join("cpufreq/scaling_governor")))
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect(),
        deepest_sleep: cpus()
            .flat_map(|cpu| folders(cpu.join("cpuidle")))
            .filter_map(sleep_state)
            .max_by_key(|state| state.exit_ns),
        clock_source: text("/sys/devices/system/clocksource/clocksource0/current_clocksource"),
        synchronised_within_ns: clock_bound_ns.filter(|ns| *ns < clock::UNSTATED_BOUND_NS),
        synchronised_without_bound: clock_bound_ns >= Some(clock::UNSTATED_BOUND_NS),
        rmem_max_bytes: number("/proc/sys/net/core/rmem_max"),
        wmem_max_bytes: number("/proc/sys/net/core/wmem_max"),
        locked_memory_bytes: privileges::locked_memory_limit().filter(is_limited),
        cpu_quota: cgroup::cpu_quota().map(|quota| quota.cpus),
        memory_limit_bytes: cgroup::memory().map(|memory| memory.limit_bytes),
    }
}
