//! Which CPUs a port's workers run on.

use std::cmp::Reverse;

/// Workers for a port when `--cpus` doesn't say, and no flow is spread over more.
pub const USUAL_WORKERS: usize = 4;

/// Keeps the CPUs that are `wanted`, if at least so many are.
fn prefer(cpus: &mut Vec<usize>, least: usize, wanted: impl Fn(&usize) -> bool) {
    if cpus.iter().filter(|cpu| wanted(cpu)).count() >= least {
        cpus.retain(wanted);
    }
}

/// The workers' CPUs, as far as each rule leaves any choice: on the NIC's node, off the interrupts of the queues that
/// send, off its other interrupts, and off CPU 0. An interrupt is its queue, if it has one, and its CPU.
pub fn choose_cpus(mut cpus: Vec<usize>, near: &[usize], interrupts: &[(Option<u32>, usize)]) -> Vec<usize> {
    let sends = |queue: Option<u32>| queue.is_some_and(|queue| (queue as usize) < USUAL_WORKERS);
    prefer(&mut cpus, 1, |cpu| near.contains(cpu));
    prefer(&mut cpus, 2, |cpu| !interrupts.iter().any(|(queue, served_by)| served_by == cpu && sends(*queue)));
    prefer(&mut cpus, 2, |cpu| !interrupts.iter().any(|(_, served_by)| served_by == cpu));
    prefer(&mut cpus, 2, |cpu| *cpu != 0);
    cpus.truncate(USUAL_WORKERS);
    cpus
}

/// The CPUs for so many workers, and at least those of [`choose_cpus`]. Isolated ones come first, if `offered` has any
/// on the NIC's node. Beyond the usual few, they stay on that node, and the interrupts of the lowest queues, which are
/// used first, are the last to get a worker beside them.
pub fn choose_many_cpus(
    workers: usize,
    mut offered: Vec<usize>,
    isolated: &[usize],
    near: &[usize],
    interrupts: &[(Option<u32>, usize)],
) -> Vec<usize> {
    prefer(&mut offered, 1, |cpu| near.contains(cpu));
    let mut best = offered.clone();
    prefer(&mut best, 1, |cpu| isolated.contains(cpu));
    let mut cpus = choose_cpus(best, near, interrupts);
    if workers <= USUAL_WORKERS {
        return cpus;
    }
    let lowest_queue = |cpu: usize| {
        let served = interrupts.iter().filter(|(_, served_by)| *served_by == cpu);
        served.filter_map(|(queue, _)| *queue).min().unwrap_or(u32::MAX)
    };
    offered.retain(|cpu| !cpus.contains(cpu));
    offered.sort_by_key(|cpu| (!isolated.contains(cpu), Reverse(lowest_queue(*cpu)), *cpu == 0));
    cpus.extend(offered);
    cpus.truncate(workers);
    cpus
}

/// The workers that may poll a queue. One that spins on the CPU of the queue's interrupt starves its driver.
pub fn cpus_for_queue(mut cpus: Vec<usize>, queue: u32, interrupts: &[(Option<u32>, usize)]) -> Vec<usize> {
    prefer(&mut cpus, 2, |cpu| !interrupts.contains(&(Some(queue), *cpu)));
    cpus
}
