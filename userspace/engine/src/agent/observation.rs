//! A host's facts, and the change in its counters over each trial.

use wirepace_core::Result;
use wirepace_core::host::counters::Counters;
use wirepace_core::host::{Facts, HostRecord};
use wirepace_datapath::Nic;

use crate::facts;

#[derive(Default)]
pub struct Observation {
    /// Read once for a session, since reading PCI configuration space is slow.
    facts: Option<Facts>,
    before: Option<Counters>,
}

impl Observation {
    pub fn begin(&mut self, interface: &str) -> Result<()> {
        let read = || Ok(Facts { system: facts::system(), nic: facts::nic(&Nic::named(interface)?) });
        let known = self.facts.take().map_or_else(read, Ok)?;
        self.before = Some(facts::counters(&self.facts.insert(known).nic));
        Ok(())
    }

    /// `None` unless one has begun.
    pub fn end(&mut self) -> Option<HostRecord> {
        let (before, facts) = (self.before.take()?, self.facts.clone()?);
        Some(HostRecord { counters: facts::counters(&facts.nic).since(&before), facts })
    }
}
