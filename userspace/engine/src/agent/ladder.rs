//! Chooses an end's mode by trying each in turn, and remembers for the session what didn't work.

use std::collections::BTreeMap;
use std::sync::Arc;

use wirepace_core::result::{EndSetup, PassedOver};
use wirepace_core::trial::{EndChoice, Mode};
use wirepace_core::{Failure, Result};

use super::nic::Nic;
use super::timebase::NicTime;
use super::{Agent, Interface};
use crate::control::CoordinatorLink;
use crate::control::message::Event;
use crate::worker::Worker;
use crate::xdp::port::{Need, Port};

/// What a session keeps from trial to trial, so that one attach serves a whole experiment.
#[derive(Default)]
pub struct Holdings {
    interfaces: BTreeMap<u32, Arc<Interface>>,
    /// By interface, whether sending, and mode.
    refused: Vec<((u32, bool, Mode), Failure)>,
    /// By interface.
    pub nic_times: BTreeMap<u32, NicTime>,
    /// Those that this trial's sockets are on, held so that the next socket goes to another.
    workers: Vec<Arc<Worker>>,
}

impl Holdings {
    pub fn begin_trial(&mut self) {
        self.workers.clear();
        self.nic_times.values_mut().for_each(NicTime::restart);
    }

    pub fn refuse(&mut self, nic: &Nic, sending: bool, mode: Mode, why: Failure) {
        self.refused.push(((nic.port.index, sending, mode), why));
    }
}

/// One end of one leg, about to be set up.
pub struct Ladder<'a> {
    pub agent: &'a Agent,
    pub link: &'a CoordinatorLink,
    pub holdings: &'a mut Holdings,
    pub nic: &'a Nic,
    pub sending: bool,
    /// Best first.
    pub cpus: Vec<usize>,
    pub(super) interface: Arc<Interface>,
}

impl<'a> Ladder<'a> {
    /// Two ends on one host keep apart if one starts `from_last_cpu`.
    pub fn new(
        agent: &'a Agent,
        link: &'a CoordinatorLink,
        holdings: &'a mut Holdings,
        nic: &'a Nic,
        sending: bool,
        from_last_cpu: bool,
    ) -> Result<Self> {
        let mut cpus = agent.cpus_for(nic)?;
        if from_last_cpu {
            cpus.reverse();
        }
        let interface = holdings.interfaces.entry(nic.port.index).or_insert_with(|| agent.interface(nic)).clone();
        Ok(Self { agent, link, holdings, nic, sending, cpus, interface })
    }

    pub fn hold(&mut self, worker: Arc<Worker>) {
        self.holdings.workers.push(worker);
    }

    pub fn warn(&self, text: String) -> Result<()> {
        self.link.send(Event::Warning(text))
    }

    pub fn enable(&mut self, port: &mut Port, mode: Mode) -> Result<()> {
        let need = Need {
            nic: self.nic,
            mode,
            sending: self.sending,
            may_reset: self.interface.named,
            busy_poll: self.agent.options.busy_poll,
            ring: self.agent.options.ring,
            cpus: &self.cpus,
            pool: &self.agent.pool,
            // If the coordinator has gone, the next step finds out.
            announce: &|text| drop(self.link.send(Event::Note(text))),
        };
        // What the port can't do, it can't do in either direction.
        let refuse = |why: &Failure| {
            [true, false].into_iter().for_each(|sending| self.holdings.refuse(self.nic, sending, mode, why.clone()))
        };
        port.enable(&need).inspect_err(refuse)
    }

    /// The first mode for which `attempt` works.
    pub fn climb<T>(
        &mut self,
        choice: EndChoice,
        mut attempt: impl FnMut(&mut Self, Mode) -> Result<T>,
    ) -> Result<(T, EndSetup)> {
        let mut failures: Vec<(Mode, Failure)> = Vec::new();
        for mode in choice.ladder(self.sending) {
            let key = (self.nic.port.index, self.sending, mode);
            let known = self.holdings.refused.iter().find(|(refused, _)| *refused == key).map(|(_, why)| why.clone());
            match known.map_or_else(|| attempt(self, mode), Err) {
                Ok(end) => return Ok((end, self.setup(mode, failures))),
                Err(why) => failures.push((mode, why)),
            }
        }
        let verb = if self.sending { "send" } else { "receive" };
        let (mode, last) = failures.pop().ok_or_else(|| Failure::new("there is no mode to try"))?;
        Err(last.at(format!("cannot {verb} with the {} engine", mode.engine())))
    }

    fn setup(&self, mode: Mode, failures: Vec<(Mode, Failure)>) -> EndSetup {
        let passed_over = |(mode, why): (Mode, Failure)| PassedOver::new(mode, why);
        EndSetup {
            engine: mode.engine(),
            mode,
            passed_over: failures.into_iter().map(passed_over).collect(),
            interface: self.nic.link.name.clone(),
            driver: self.nic.driver.as_ref().map(|driver| driver.name.clone()),
            cpu: None,
            capture: None,
            timestamp: None,
            buffer_packets: None,
            cpus: Vec::new(),
            port: None,
            cuts_batches: None,
        }
    }
}
