//! Tries each mode of two cabled ports, and holds the counts against the ports' own.

use wirepace_core::experiment::selftest::{Card, Case, CaseResult, PortCount, Report};
use wirepace_core::host::KernelVersion;
use wirepace_core::host::port_plan::{Demand, PortFacts};
use wirepace_core::trial::{Direction, TrialSpec};
use wirepace_core::{Context, Failure, Result};
use wirepace_datapath::{Nic, duration};

use super::observer::Observer;
use super::testbed::Target;
use super::trials::Coordinator;
use super::warm_up::NotesOnly;
use crate::agent::HostOptions;

/// Two ports, and what is to be sent from the first to the second in each case.
pub struct SelfTest {
    names: [String; 2],
    /// As they were before any port moved.
    facts: [PortFacts; 2],
    lag_ns: i64,
    packets: u64,
    gap_ns: f64,
    /// What has been found so far.
    pub report: Report,
}

fn card(nic: &Nic) -> Card {
    Card {
        driver: nic.driver.as_ref().map(|driver| driver.name.clone()),
        firmware: nic.driver.as_ref().map(|driver| driver.firmware.clone()).filter(|firmware| !firmware.is_empty()),
        mtu: nic.port.mtu,
        receive_queues: nic.queues().0,
        speed_bps: nic.real_speed_bps(),
    }
}

impl SelfTest {
    pub fn new(names: [String; 2], packets: u64, gap_ns: f64) -> Result<Self> {
        let nics = [Nic::named(&names[0])?, Nic::named(&names[1])?];
        let facts = nics.each_ref().map(Nic::facts);
        let report = Report {
            version: env!("CARGO_PKG_VERSION"),
            kernel: facts[0].kernel.map(|KernelVersion(major, minor, stable)| format!("{major}.{minor}.{stable}")),
            architecture: std::env::consts::ARCH,
            out_card: card(&nics[0]),
            in_card: card(&nics[1]),
            is_complete: false,
            cases: Vec::new(),
        };
        let lag_ns = nics[0].counter_lag_ns().max(nics[1].counter_lag_ns());
        Ok(Self { names, facts, lag_ns, packets, gap_ns, report })
    }

    /// Even after an error, `report` has the cases that were finished.
    pub fn run(&mut self, observer: &mut dyn Observer) -> Result<()> {
        let observer = &mut NotesOnly(observer);
        let [out, input] = self.names.clone();
        let mut coordinator = Coordinator::open(Target::Loop { out, input }, HostOptions::default(), None, observer)?;
        let mut mode_in_use = None;
        for case in Case::all(&coordinator.path(Direction::Forward, observer)?) {
            let is_set_up = mode_in_use == Some(case.mode);
            let tried = self.check_plan(case).and_then(|()| self.try_case(&mut coordinator, case, is_set_up, observer));
            if observer.is_interrupted() {
                return Ok(());
            }
            mode_in_use = tried.is_ok().then_some(case.mode);
            let broken = tried.as_ref().err().filter(|_| !coordinator.recover(observer)).cloned();
            self.report.cases.push(tried.unwrap_or_else(|why| CaseResult::of_failure(case, why)));
            broken.map_or(Ok(()), Err)?;
        }
        self.report.is_complete = true;
        Ok(())
    }

    /// Naming a mode would override the known faults of drivers, and some of those crash the host.
    fn check_plan(&self, case: Case) -> Result<()> {
        let choice = case.flow(self.packets, self.gap_ns).settings.sender;
        for (facts, sends) in self.facts.iter().zip([true, false]) {
            let demand = Demand { sends, is_named: true, flows: 1, senders: 1, ..Demand::default() };
            choice
                .ladder(sends)
                .into_iter()
                .try_for_each(|mode| facts.check(mode, &demand).map(drop))
                .map_err(Failure::of)?;
        }
        Ok(())
    }

    fn try_case(
        &self,
        coordinator: &mut Coordinator,
        case: Case,
        is_set_up: bool,
        observer: &mut dyn Observer,
    ) -> Result<CaseResult> {
        if !is_set_up {
            // Changing the mode can reset the cards, and their counters with them.
            let trial = coordinator.run(&TrialSpec::of(case.flow(1, self.gap_ns)), observer)?;
            coordinator.check(&trial)?;
        }
        let before = self.port_counts(coordinator)?;
        let trial = coordinator.run(&TrialSpec::of(case.flow(self.packets, self.gap_ns)), observer)?;
        let mut counts = self.port_counts(coordinator)?;
        for (count, before) in counts.iter_mut().zip(before) {
            count.frames = count.frames.saturating_sub(before.frames);
        }
        Ok(CaseResult::of_trial(case, &trial, counts))
    }

    /// What the first port has sent, and the second received.
    fn port_counts(&self, coordinator: &Coordinator) -> Result<[PortCount; 2]> {
        std::thread::sleep(duration(self.lag_ns));
        let read = |end: usize| Nic::named(&self.names[end]).map(|nic| nic.frame_count(end == 0));
        let received = match coordinator.testbed.far_namespace() {
            Some(namespace) => namespace.run(|| read(1)).cannot("enter a network namespace")?,
            None => read(1),
        };
        Ok([read(0)?, received?])
    }
}
