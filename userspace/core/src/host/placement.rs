//! Which CPUs a port's workers run on.
//!

/// Workers for a port when `--cpus` doesn't say.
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

/// The workers that may poll a queue. One that spins on the CPU of the queue's interrupt starves its driver.
pub fn cpus_for_queue(mut cpus: Vec<usize>, queue: u32, interrupts: &[(Option<u32>, usize)]) -> Vec<usize> {
    prefer(&mut cpus, 2, |cpu| !interrupts.contains(&(Some(queue), *cpu)));
    cpus
}
