//! A host's facts, and the change in its counters over each trial.

use wirepace_core::Result;
use wirepace_core::host::counters::Counters;
use wirepace_core::host::{Facts, HostRecord};
use wirepace_datapath::Nic;

use crate::facts::{self, BusWatch};

#[derive(Default)]
pub struct Observation {
    /// Read once for a session, since reading PCI configuration space is slow.
    facts: Option<Facts>,
    before: Option<Counters>,
    bus: Option<BusWatch>,
}

impl Observation {
    pub fn begin(&mut self, interface: &str) -> Result<()> {
        let read = || Ok(Facts { system: facts::system(), nic: facts::nic(&Nic::named(interface)?) });
        let known = self.facts.take().map_or_else(read, Ok)?;
        self.bus = known.nic.pci.first().and_then(|device| BusWatch::start(&device.address));
        self.before = Some(facts::counters(&self.facts.insert(known).nic));
        Ok(())
    }

    /// `None` unless one has begun.
    pub fn end(&mut self) -> Option<HostRecord> {
        let (before, facts) = (self.before.take()?, self.facts.clone()?);
        let bus = self.bus.take().map(BusWatch::finish);
        Some(HostRecord { counters: Counters { bus, ..facts::counters(&facts.nic).since(&before) }, facts })
    }
}
