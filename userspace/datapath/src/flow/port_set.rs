//! The ports that one user of a datapath holds, and the choice of a mode on them.

use std::collections::BTreeMap;
use std::sync::Arc;

use wirepace_core::findings::{Error, Notice, Warning};
use wirepace_core::host::placement::USUAL_WORKERS;
use wirepace_core::host::port_plan::Demand;
use wirepace_core::results::result::{EndSetup, PassedOver};
use wirepace_core::time::ClockMap;
use wirepace_core::trial::{FlowSpec, Mode, TimestampChoice};
use wirepace_core::{Context, Failure, Result};
use wirepace_sys::ethtool;
use wirepace_sys::nic_clock::Stamping;

use super::host::{Datapath, Interface};
use super::host_rules::HostRules;
use super::role::Role;
use crate::nic::{Nic, NicTime};
use crate::support::lock;
use crate::xdp::{Need, Port, check_usable};

/// Hears of notes and warnings while a flow is set up.
pub(super) type Notify<'a> = &'a dyn Fn(Notice);

/// A mode that didn't work, and won't be tried again.
struct Refusal {
    interface: u32,
    role: Role,
    mode: Mode,
    why: Failure,
}

/// Keeps its ports from one flow to the next, so that one attach serves a whole experiment. Drop its flows first.
pub struct PortSet {
    /// By index.
    interfaces: BTreeMap<u32, Arc<Interface>>,
    pub(super) datapath: Arc<Datapath>,
    refusals: Vec<Refusal>,
    /// By the interface's index.
    nic_times: BTreeMap<u32, NicTime>,
    host_rules: HostRules,
    from_last_cpu: bool,
}

impl PortSet {
    pub fn new(datapath: Arc<Datapath>) -> Self {
        Self {
            interfaces: BTreeMap::new(),
            datapath,
            refusals: Vec::new(),
            nic_times: BTreeMap::new(),
            host_rules: HostRules::default(),
            from_last_cpu: false,
        }
    }

    /// Two ends of a flow that have the same CPUs keep apart if one of them starts from the last.
    pub fn start_from_last_cpu(&mut self, from_last: bool) {
        self.from_last_cpu = from_last;
    }

    /// Keeps later flows from sending in this mode on the interface.
    pub fn refuse_sending(&mut self, nic: &Nic, mode: Mode, why: Failure) {
        self.refusals.push(Refusal { interface: nic.port.index, role: Role::Sending, mode, why });
    }

    /// Keeps later flows from receiving in this mode on the interface.
    pub fn refuse_receiving(&mut self, nic: &Nic, mode: Mode, why: Failure) {
        self.refusals.push(Refusal { interface: nic.port.index, role: Role::Receiving, mode, why });
    }

    /// Starts the error bounds of the NICs' clocks afresh, for a new trial.
    pub fn restart_nic_clocks(&mut self) {
        self.nic_times.values_mut().for_each(NicTime::restart);
    }

    /// Reads the NICs' clocks. Call it a few times a second, and pass [`Self::nic_clock`] on to the receivers.
    pub fn steer_nic_clocks(&mut self) {
        self.nic_times.values_mut().for_each(NicTime::steer);
    }

    /// From this host's clock to the NIC's, if its timestamps are followed.
    pub fn nic_clock(&self, nic: &Nic) -> Option<ClockMap> {
        self.nic_times.get(&nic.port.index).map(NicTime::map)
    }

    /// How far [`Self::nic_clock`] can have been out since the last restart.
    pub fn nic_clock_bound_ns(&mut self, nic: &Nic) -> Option<i64> {
        self.nic_times.get_mut(&nic.port.index)?.bound_ns()
    }

    pub(super) fn interface(&mut self, nic: &Nic) -> Arc<Interface> {
        self.interfaces.entry(nic.port.index).or_insert_with(|| self.datapath.interface(nic)).clone()
    }

    /// Has a named port hash UDP ports, for as long as this process holds it.
    pub(super) fn hash_udp_ports(&mut self, nic: &Nic, is_ipv6: bool) {
        let interface = self.interface(nic);
        let change = &mut lock(&interface.hash_changes)[usize::from(is_ipv6)];
        if interface.is_named && change.is_none() && nic.hashes_udp_ports(is_ipv6) == Some(false) {
            // If the NIC refuses, the sub-flows share a queue, and that has its warning.
            *change = nic.hash_udp_ports(is_ipv6).ok();
        }
    }

    /// For an end that uses AF_XDP.
    pub(super) fn warn_of_host_rules(&mut self, nic: &Nic, role: Role, is_ipv6: bool, notify: Notify<'_>) {
        self.host_rules.bypassed(nic, role, is_ipv6).into_iter().for_each(|warning| notify(warning.into()));
    }

    /// Where a flow's worker may run, best first. `flows` are set up together.
    pub(super) fn cpus(&self, nic: &Nic, spec: &FlowSpec, flows: usize) -> Result<Vec<usize>> {
        // Twice as many, since the other end may be on this host too.
        let workers = if spec.subflows() > 1 { 2 * flows } else { USUAL_WORKERS };
        let mut cpus = self.datapath.cpus_for_many(nic, workers)?;
        if self.from_last_cpu {
            cpus.reverse();
        }
        // Both legs of a round trip spin, so they share one worker.
        if spec.pattern.is_echo() {
            cpus.truncate(1);
        }
        Ok(cpus)
    }

    /// `demand` is the flow's part. What the user chose for the host is added to it.
    pub(super) fn need(&self, nic: &Nic, mode: Mode, cpus: &[usize], demand: Demand) -> Need {
        let options = self.datapath.options();
        let senders = options.cpus.as_ref().map_or(USUAL_WORKERS.max(cpus.len()), Vec::len);
        let demand = Demand { is_named: self.datapath.is_named(nic), ring: options.ring, senders, ..demand };
        Need { nic: nic.clone(), mode, facts: nic.facts(), demand, busy_poll: options.busy_poll, cpus: cpus.into() }
    }

    /// Brings the port into the mode. With `binds`, that includes a socket.
    pub(super) fn enable(&mut self, port: &mut Port, need: &Need, binds: bool, notify: Notify<'_>) -> Result<()> {
        // Leaving generic mode would switch these on again, so the plan must count them as on.
        let mut need = need.clone();
        need.facts.coalescing_offloads.extend_from_slice(port.offloads_switched_off());
        let need = &need;
        check_usable(need, notify)?;
        let mut enabled = port.attach(need, notify);
        if binds {
            enabled = enabled.and_then(|()| port.bind_any(need).map(drop));
        }
        // What the port can't do, it can't do in either direction.
        if let Err(why) = &enabled {
            self.refuse_sending(&need.nic, need.mode, why.clone());
            self.refuse_receiving(&need.nic, need.mode, why.clone());
        }
        enabled
    }

    /// Tries `modes` in turn, and returns what `attempt` made of the first that works.
    pub(super) fn in_first_mode<T>(
        &mut self,
        nic: Option<&Nic>,
        role: Role,
        modes: Vec<Mode>,
        mut attempt: impl FnMut(&mut Self, Mode) -> Result<T>,
    ) -> Result<(T, EndSetup)> {
        let mut failures: Vec<(Mode, Failure)> = Vec::new();
        for mode in modes {
            let key = (nic.map(|nic| nic.port.index), role, mode);
            let known =
                self.refusals.iter().find(|refusal| (Some(refusal.interface), refusal.role, refusal.mode) == key);
            let outcome = match known {
                Some(refusal) => Err(refusal.why.clone()),
                None => attempt(self, mode),
            };
            match outcome {
                Ok(made) => return Ok((made, end_setup(nic, mode, failures))),
                Err(why) => failures.push((mode, why)),
            }
        }
        let verb = if role == Role::Sending { "send" } else { "receive" };
        let (mode, last) =
            failures.pop().ok_or_else(|| Failure::of(Error::Internal { what: "there is no mode to try".into() }))?;
        Err(last.at(format!("cannot {verb} with the {} engine", mode.engine())))
    }

    /// Follows the NIC's clock if the user has asked for its timestamps, or has left the choice and it has them.
    pub(super) fn use_nic_clock(
        &mut self,
        nic: &Nic,
        choice: Option<TimestampChoice>,
        notify: Notify<'_>,
    ) -> Result<()> {
        match choice {
            Some(TimestampChoice::Hardware) => self.follow_nic_clock(nic)?,
            None if ethtool::stamping_clock(&nic.port.name).is_some() => {
                if let Err(why) = self.follow_nic_clock(nic) {
                    notify(Warning::NicClockUnusable { cause: why.to_string() }.into());
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Opens the NIC's clock again if attaching or detaching has replaced it, as `ixgbe_setup_tc` does.
    pub(super) fn renew_nic_clock(&mut self, nic: &Nic, notify: Notify<'_>) -> Result<()> {
        if self.nic_times.get(&nic.port.index).is_none_or(NicTime::is_readable) {
            return Ok(());
        }
        self.nic_times.remove(&nic.port.index);
        self.use_nic_clock(nic, None, notify)
    }

    /// Switches the NIC's stamping on, and starts to follow its clock.
    fn follow_nic_clock(&mut self, nic: &Nic) -> Result<()> {
        let (index, name) = (nic.port.index, &nic.port.name);
        if self.nic_times.contains_key(&index) {
            return Ok(());
        }
        let number =
            ethtool::stamping_clock(name).ok_or_else(|| Failure::of(Error::CannotStamp { interface: name.clone() }))?;
        let time = NicTime::follow(number).map_err(|why| why.hint("give this user read access to it"))?;
        let interface = self.interface(nic);
        let mut stamping = lock(&interface.stamping);
        if stamping.is_none() {
            let ensured = Stamping::ensure(name, interface.is_named).cannot(format!("switch on stamping on {name}"))?;
            let is_off = || Failure::of(Error::StampingOff { interface: name.clone() });
            *stamping = Some(ensured.ok_or_else(is_off)?);
        }
        self.nic_times.insert(index, time);
        Ok(())
    }
}

fn end_setup(nic: Option<&Nic>, mode: Mode, failures: Vec<(Mode, Failure)>) -> EndSetup {
    let passed_over = |(mode, why): (Mode, Failure)| PassedOver::new(mode, why);
    let interface = nic.map_or("any interface".into(), |nic| nic.link.name.clone());
    let driver = nic.and_then(|nic| Some(nic.driver.as_ref()?.name.clone()));
    EndSetup { passed_over: failures.into_iter().map(passed_over).collect(), ..EndSetup::new(mode, interface, driver) }
}
