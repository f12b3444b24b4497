//! What the host's shared counters did under a trial's load: CPU time, interrupts and drops.

use std::sync::Arc;

use wirepace_core::Result;
use wirepace_core::findings::Warning;
use wirepace_core::results::result::Usage;
use wirepace_core::time::{Mono, SECOND};
use wirepace_datapath::Nic;
use wirepace_datapath::{DropCounters, EffortSample, Worker};

use super::senders::Senders;
use crate::agent::context::Context;
use crate::control::message::{HostTotals, RoleTotals};

/// The counters of the host as a sender, or as a receiver.
pub struct RoleCounters {
    workers: Vec<Arc<Worker>>,
    pub drops: DropCounters,
    effort: EffortSample,
    usage: Usage,
}

impl RoleCounters {
    pub fn start(nic: &Nic, mut workers: Vec<Arc<Worker>>) -> Result<Self> {
        workers.sort_by_key(|worker| worker.cpu);
        workers.dedup_by_key(|worker| worker.cpu);
        let (drops, effort) = (DropCounters::start(nic)?, EffortSample::take(&workers, nic));
        Ok(Self { workers, drops, effort, usage: Usage::default() })
    }

    fn cpus(&self) -> Vec<usize> {
        self.workers.iter().map(|worker| worker.cpu).collect()
    }

    fn sample_effort(&self) -> EffortSample {
        EffortSample::take(&self.workers, self.drops.nic())
    }
}

pub struct HostCounters {
    pub sending: Option<RoleCounters>,
    pub receiving: Option<RoleCounters>,
    /// The CPUs of the other agent's workers, if it runs under the same kernel.
    pub peer_cpus: Vec<usize>,
}

impl HostCounters {
    fn roles(&mut self) -> impl Iterator<Item = &mut RoleCounters> {
        self.sending.iter_mut().chain(&mut self.receiving)
    }

    /// A soak's trial is armed well before its time, and the wait must not dilute its shares of the CPU.
    pub fn begin_load(&mut self, now: Mono) {
        for role in self.roles().filter(|role| role.effort.age_ns(now) > SECOND) {
            role.effort = role.sample_effort();
        }
    }

    /// Effort is counted until the last sender finishes, so that the drain doesn't dilute it.
    pub fn end_load(&mut self) {
        let mut all_cpus: Vec<_> = self.roles().flat_map(|role| role.cpus()).collect();
        all_cpus.extend(&self.peer_cpus);
        for role in self.roles() {
            role.usage = role.effort.usage(&role.sample_effort(), &role.cpus(), &all_cpus);
        }
    }

    pub fn finish(&self, senders: &Senders, context: &Context<'_>) -> Result<HostTotals> {
        let mut totals = HostTotals { unsent: senders.unsent(), ..HostTotals::default() };
        if let Some(RoleCounters { drops, usage, .. }) = &self.sending {
            let link_change = drops.link_change()?;
            totals.sender_lost_link = matches!(link_change, Some(Warning::LinkWentDown { .. }));
            link_change.map_or(Ok(()), |warning| context.link.notify(warning))?;
            let unsent: u64 = totals.unsent.iter().map(|(_, packets)| packets).sum();
            totals.sending = RoleTotals { usage: *usage, drops: drops.sending(senders.known_drops() + unsent)? };
        }
        if let Some(RoleCounters { drops, usage, .. }) = &self.receiving {
            drops.link_change()?.map_or(Ok(()), |warning| context.link.notify(warning))?;
            totals.receiving = RoleTotals { usage: *usage, drops: drops.receiving()? };
        }
        Ok(totals)
    }
}

#[cfg(test)]
mod tests {
    use wirepace_datapath::now;

    use super::*;

    #[test]
    fn the_wait_between_arming_a_trial_and_its_start_is_no_part_of_its_cpu_shares() -> Result<()> {
        let sending = Some(RoleCounters::start(&Nic::named("lo")?, Vec::new())?);
        let mut counters = HostCounters { sending, receiving: None, peer_cpus: Vec::new() };
        let armed = now();
        let mut counts_from_arming = |start: Mono| {
            counters.begin_load(start);
            counters.roles().all(|role| role.effort.age_ns(armed) > 0)
        };
        assert!(counts_from_arming(armed), "a trial that starts at once");
        assert!(!counts_from_arming(armed + 45 * SECOND));
        Ok(())
    }
}
