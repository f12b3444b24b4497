//! Threads and the CPUs that they run on.

use std::os::unix::thread::JoinHandleExt;
use std::thread::JoinHandle;
use std::{fs, io};

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

/// The CPUs that this process may use.
pub fn allowed() -> io::Result<Vec<usize>> {
    affinity(Pid::this())
}

/// The CPUs that its cpuset lets this process move to. Those that `isolcpus` keeps aside are among them.
pub fn permitted() -> io::Result<Vec<usize>> {
    let widen = || confine(&Vec::from_iter(0..CpuSet::count())).and_then(|()| affinity(Pid::from_raw(0)));
    std::thread::Builder::new().spawn(widen)?.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn affinity(thread: Pid) -> io::Result<Vec<usize>> {
    let set = sched_getaffinity(thread)?;
    Ok((0..CpuSet::count()).filter(|cpu| set.is_set(*cpu) == Ok(true)).collect())
}

/// Keeps the calling thread to `cpus`.
pub fn confine(cpus: &[usize]) -> io::Result<()> {
    let mut set = CpuSet::new();
    cpus.iter().try_for_each(|cpu| set.set(*cpu))?;
    Ok(sched_setaffinity(Pid::from_raw(0), &set)?)
}

/// Pins the calling thread, and makes its sleeps end on time. Its priority stays as it is: a spinning worker that
/// outranked ksoftirqd would starve the driver that it waits for.
pub fn become_worker(cpu: usize) -> io::Result<()> {
    confine(&[cpu])?;
    Ok(nix::sys::prctl::set_timerslack(1)?)
}

/// The CPU time that a thread has used.
pub fn thread_time_ns<T>(thread: &JoinHandle<T>) -> Option<i64> {
    let mut clock = 0;
    // SAFETY: the handle is neither joined nor detached, so its pthread_t is valid.
    let failed = unsafe { libc::pthread_getcpuclockid(thread.as_pthread_t(), &mut clock) };
    if failed == 0 { crate::clock::read(clock) } else { None }
}

/// Where a PCI device sits, from its bus address.
#[derive(Clone, Debug, Default)]
pub struct Locality {
    /// The CPUs of its NUMA node, in the kernel's list format.
    pub near_cpus: Option<String>,
    pub interrupts: Vec<u32>,
}

pub fn locality(bus_address: &str) -> Locality {
    if bus_address.is_empty() || bus_address.contains('/') {
        return Locality::default();
    }
    let device = format!("/sys/bus/pci/devices/{bus_address}");
    let entries = fs::read_dir(format!("{device}/msi_irqs")).into_iter().flatten().flatten();
    Locality {
        near_cpus: fs::read_to_string(format!("{device}/local_cpulist")).ok(),
        interrupts: entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect(),
    }
}

/// The CPUs that serve an interrupt, in the kernel's list format.
pub fn interrupt_cpus(interrupt: u32) -> Option<String> {
    let read = |name| fs::read_to_string(format!("/proc/irq/{interrupt}/{name}")).ok();
    read("effective_affinity_list").or_else(|| read("smp_affinity_list"))
}

/// The name that its driver gave an interrupt.
pub fn interrupt_name(interrupt: u32) -> Option<String> {
    fs::read_to_string(format!("/sys/kernel/irq/{interrupt}/actions")).ok()
}

/// The CPUs that `isolcpus` keeps aside, in the kernel's list format.
pub fn isolated() -> Option<String> {
    fs::read_to_string("/sys/devices/system/cpu/isolated").ok()
}

pub fn page_bytes() -> io::Result<usize> {
    // SAFETY: it has no preconditions.
    crate::checked(unsafe { libc::sysconf(libc::_SC_PAGESIZE) }).map(|bytes| bytes as usize)
}

/// The CPUs that the host could have, and those that are online, in the kernel's list format.
pub fn possible_and_online() -> Option<(String, String)> {
    let read = |name| fs::read_to_string(format!("/sys/devices/system/cpu/{name}")).ok();
    read("possible").zip(read("online"))
}
