//! Finds or makes the two agents that a target stands for.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::thread::JoinHandle;

use wirepace_core::packet::probe::SERVER_PORT;
use wirepace_core::trial::lab::LabPath;
use wirepace_core::trial::{DataAddress, LocalEnd};
use wirepace_core::{Context, Result};
use wirepace_datapath::{choose_cpus, random, require_capabilities, spawn};
use wirepace_sys::link::{Link, add_veth_pair_with_queues};
use wirepace_sys::namespace::Namespace;
use wirepace_sys::privileges::Capability;
use wirepace_sys::{cpu, ethtool};

use super::agents::Agents;
use super::delay_line::{self, DelayLine};
use super::links::{Connections, Dial, End};
use super::looped::{self, Separation};
use super::observer::Observer;
use super::remote::Remote;
use super::routed_loop::{RoutedPorts, Router};
use crate::agent::{Agent, HostOptions, ServerOptions};
use crate::control::key::Key;
use crate::control::message::{Approach, Event, Request, Side};
use crate::control::{AgentLink, Patience};
use crate::server;
use crate::source::{ServerAddress, Source};

const LAB_MTU: u32 = 9000;
const LAB: [(&str, Ipv4Addr); 2] = [("lab-a", Ipv4Addr::new(198, 18, 0, 1)), ("lab-b", Ipv4Addr::new(198, 18, 0, 2))];

/// Where a coordinator's two agents are.
pub enum Target {
    /// This host, and a server.
    Host { name: String, port: u16, key: Option<Key>, data_address: Option<DataAddress> },
    /// Two network namespaces that are made for the run, and a veth pair between them.
    Lab,
    /// Two of this host's ports, with a cable or a device under test between them.
    Loop { out: String, input: String },
    /// Two servers, of which the first is the near end.
    Between(Box<[Remote; 2]>),
}

/// How a target is reached, beyond what the routes and the kernel would choose.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct PathOptions {
    /// Of this host, or of the first of two servers.
    pub local: LocalEnd,
    /// For a loop through a router.
    pub router: Option<Router>,
    /// For the lab. `None` is a plain cable.
    pub lab: Option<LabPath>,
}

pub struct Testbed {
    target: Target,
    options: HostOptions,
    path: PathOptions,
    sessions: Vec<JoinHandle<()>>,
    separation: Option<Separation>,
    routed: Option<RoutedPorts>,
    delay_line: Option<DelayLine>,
    /// How a host's control connection was made.
    control: Option<Source>,
}

type Ends = ([AgentLink; 2], [Approach; 2]);

impl Testbed {
    pub fn new(target: Target, options: HostOptions, path: PathOptions) -> Self {
        Self {
            target,
            options,
            path,
            sessions: Vec::new(),
            separation: None,
            routed: None,
            delay_line: None,
            control: None,
        }
    }

    /// Fails if the testbed itself has spoiled a trial.
    pub fn check(&self) -> Result<()> {
        self.delay_line.as_ref().map_or(Ok(()), DelayLine::check)
    }

    pub fn is_direct(&self) -> bool {
        matches!(self.target, Target::Loop { .. }) && self.separation.is_none() && self.path.router.is_none()
    }

    /// Where a loop's receiving port is, once it has been given an address.
    pub fn far_namespace(&self) -> Option<&Namespace> {
        self.separation.as_ref().map(|separation| &separation.namespace)
    }

    pub fn check_addressable(&self) -> Result<()> {
        if let Target::Loop { out, input } = &self.target { looped::check_separable(out, input) } else { Ok(()) }
    }

    /// Check, and hang up, first.
    pub fn give_addresses(&mut self) -> Result<()> {
        self.await_sessions();
        if let Target::Loop { out, input } = &self.target {
            self.separation = Some(Separation::new(out, input)?);
        }
        Ok(())
    }

    /// How each end can be reached again, if it is a server.
    fn dials(&self) -> [Option<Dial>; 2] {
        match &self.target {
            Target::Host { name, port, key, data_address } => {
                let server = Remote { name: name.clone(), port: *port, key: key.clone(), data_address: *data_address };
                [None, Some(Dial { server, source: self.control })]
            }
            Target::Between(servers) => servers.clone().map(|server| Some(Dial { server, source: None })),
            Target::Lab | Target::Loop { .. } => [None, None],
        }
    }

    fn await_sessions(&mut self) {
        // A session that panicked has said so already.
        self.sessions.drain(..).for_each(|session| drop(session.join()));
    }

    pub fn connect(&mut self, observer: &mut dyn Observer) -> Result<(Agents, [Side; 2])> {
        let met = self.meet(observer).and_then(|(mut agents, sides)| {
            let maps = [End::Far, End::Near].map(|end| sides[end as usize].queue_map.clone());
            agents.send_both(Request::QueueMaps(maps.into())).map(|()| (agents, sides))
        });
        let (Target::Host { name, port, data_address, .. }, Some(control)) = (&self.target, self.control) else {
            return met;
        };
        let server = Remote { name: name.clone(), port: *port, key: None, data_address: *data_address };
        met.map_err(|why| server.suggest_other_family(control.peer, why))
    }

    /// With an address of its own for test traffic, the control connection keeps to the usual route.
    fn control_end(&self, server: &Remote, is_caller: bool) -> LocalEnd {
        let local = &self.path.local;
        match server.data_address {
            Some(_) => LocalEnd { family: local.family, ..LocalEnd::default() },
            None if is_caller => local.clone(),
            None => LocalEnd { family: local.family(), ..LocalEnd::default() },
        }
    }

    fn start_agents(&mut self, observer: &mut dyn Observer) -> Result<(Ends, [Option<String>; 2])> {
        let options = &self.options;
        Ok(match (&self.target, &self.path.router) {
            (Target::Lab, _) => (lab(options, self.path.lab, &mut self.delay_line, &mut self.sessions)?, [None, None]),
            (Target::Loop { out, input }, None) => {
                (two_ports([out, input], self.separation.as_ref(), options, &mut self.sessions)?, [None, None])
            }
            (Target::Loop { out, input }, Some(router)) => {
                let ports = self.routed.insert(RoutedPorts::new([out, input], router, observer)?);
                (through_router([out, input], router, ports, options, &mut self.sessions)?, [None, None])
            }
            (Target::Host { name, port, key, data_address }, _) => {
                let near = local_agent(options.clone(), None, &mut self.sessions)?;
                let server = Remote { name: name.clone(), port: *port, key: key.clone(), data_address: *data_address };
                let (stream, source) = server.dial_from(&self.control_end(&server, true))?;
                self.control = Some(source);
                let (far, address) = server.greet((stream, source.peer), observer)?;
                (([near, far], [Approach::Call(address), Approach::Listen]), [None, Some(server.name)])
            }
            (Target::Between(servers), _) => {
                let (near, _) = servers[0].connect(observer)?;
                let (stream, source) = servers[1].dial_from(&self.control_end(&servers[1], false))?;
                let (far, address) = servers[1].greet((stream, source.peer), observer)?;
                let names = servers.each_ref().map(|server| Some(server.name.clone()));
                (([near, far], [Approach::Call(address), Approach::Listen]), names)
            }
        })
    }

    fn meet(&mut self, observer: &mut dyn Observer) -> Result<(Agents, [Side; 2])> {
        let ((links, approaches), names) = self.start_agents(observer)?;
        let mut agents = Agents::new(Connections::new(links.map(Some), self.dials()), names);
        // Each end must know whether the other may reset its link, so the near one hears twice.
        let mut may_reset = false;
        for end in [End::Near, End::Far, End::Near] {
            agents.send(end, Request::hello(may_reset))?;
            may_reset |= agents.reply(end, observer, |event| {
                if let Event::Hello { may_reset, .. } = event { Some(may_reset) } else { None }
            })?;
        }
        agents.patience = Patience::between_trials(may_reset);
        agents.set_patience(agents.patience);
        agents.send(End::Near, Request::CallFrom(self.path.local.clone()))?;
        let ticket = random()?;
        End::BOTH
            .into_iter()
            .zip(approaches)
            .try_for_each(|(end, approach)| agents.send(end, Request::Meet { approach, ticket }))?;
        let sides =
            agents.replies_to_call(observer, |event| if let Event::Met(side) = event { Some(side) } else { None })?;
        Ok((agents, sides))
    }
}

impl Drop for Testbed {
    fn drop(&mut self) {
        self.await_sessions();
    }
}

/// Starts an agent in the calling thread's namespace.
fn local_agent(
    options: HostOptions,
    listen: Option<SocketAddr>,
    sessions: &mut Vec<JoinHandle<()>>,
) -> Result<AgentLink> {
    let agent = Agent::new(options, listen.as_slice(), ServerOptions::default())?;
    listen.map_or(Ok(()), |local| server::accept_streams(local, Arc::downgrade(&agent)))?;
    let (link, agents_link) = AgentLink::pair();
    sessions.push(spawn("session", move || agent.serve(agents_link))?);
    Ok(link)
}

/// Gives the near end the first half of any CPUs that the user named, and the far end the rest. One CPU serves both.
fn share_out(options: &HostOptions, names: [&str; 2]) -> [HostOptions; 2] {
    let cpus = options.cpus.as_deref();
    let halves = cpus.map(|cpus| if cpus.len() > 1 { cpus.split_at(cpus.len() / 2).into() } else { [cpus; 2] });
    [0, 1].map(|end| HostOptions {
        cpus: halves.map(|halves| halves[end].to_vec()),
        interfaces: vec![names[end].into()],
        ..options.clone()
    })
}

/// Both ends may use all the CPUs, with a queue for each. They start from opposite ends of the list, so they share a
/// CPU only when a flow is spread, or there are several.
fn lab(
    options: &HostOptions,
    path: Option<LabPath>,
    line: &mut Option<DelayLine>,
    sessions: &mut Vec<JoinHandle<()>>,
) -> Result<Ends> {
    require_capabilities("--lab", &[Capability::SysAdmin, Capability::NetAdmin])?;
    let create = || Namespace::create().cannot("make a network namespace");
    let namespaces = [create()?, create()?];
    let usual = choose_cpus(cpu::allowed().cannot("list this process's CPUs")?, &[], &[]);
    let cpus = options.cpus.clone().unwrap_or(usual);
    let ends = [(LAB[0].0, &namespaces[0]), (LAB[1].0, &namespaces[1])];
    let join = |ends: [(&str, &Namespace); 2]| {
        let pair = || add_veth_pair_with_queues(ends, LAB_MTU, cpus.len() as u32);
        ends[0].1.run(pair).and_then(|made| made).cannot("make a veth pair")
    };
    if let Some(path) = path {
        path.validate()?;
        let middle = create()?;
        ends.into_iter().zip(delay_line::PORTS).try_for_each(|(end, port)| join([end, (port, &middle)]))?;
        *line = Some(DelayLine::start(middle, path)?);
    } else {
        join(ends)?;
    }

    let server = SocketAddr::from((LAB[1].1, SERVER_PORT));
    let mut start = |end: usize| {
        let inside = || {
            let (name, address) = LAB[end];
            let link = Link::by_name(name).cannot(format!("find {name}"))?;
            link.add_address(IpAddr::V4(address), 24).and_then(|()| link.set_up()).cannot(format!("set up {name}"))?;
            // veth would pass a GSO batch on whole, which no wire does. Without the offload, the stack cuts it first.
            ethtool::set_feature(name, "tx-udp-segmentation", false).cannot(format!("set up {name}"))?;
            if path.is_some() {
                // The line relays bytes, so frames must be whole and have their checksums. This ends TSO too.
                ethtool::set_feature(name, "tx-checksum-ip-generic", false).cannot(format!("set up {name}"))?;
            }
            let options = HostOptions { cpus: Some(cpus.clone()), interfaces: vec![name.into()], ..options.clone() };
            local_agent(options, (end == 1).then_some(server), sessions)
        };
        namespaces[end].run(inside).cannot("enter a network namespace")?
    };
    Ok(([start(0)?, start(1)?], [Approach::Call(ServerAddress::of(server)?), Approach::Listen]))
}

fn two_ports(
    names: [&str; 2],
    separation: Option<&Separation>,
    options: &HostOptions,
    sessions: &mut Vec<JoinHandle<()>>,
) -> Result<Ends> {
    let [near, far] = share_out(options, names);
    let Some(separation) = separation else {
        let macs = looped::check_ports(names)?;
        let approach =
            |end: usize| Approach::Direct { port: names[end].into(), peer_mac: macs[1 - end], is_near: end == 0 };
        return Ok((
            [local_agent(near, None, sessions)?, local_agent(far, None, sessions)?],
            [approach(0), approach(1)],
        ));
    };
    let server = SocketAddr::from((separation.far_address(), SERVER_PORT));
    let far =
        separation.namespace.run(|| local_agent(far, Some(server), sessions)).cannot("enter a network namespace")??;
    Ok(([local_agent(near, None, sessions)?, far], [Approach::Call(ServerAddress::of(server)?), Approach::Listen]))
}

fn through_router(
    names: [&str; 2],
    router: &Router,
    ports: &RoutedPorts,
    options: &HostOptions,
    sessions: &mut Vec<JoinHandle<()>>,
) -> Result<Ends> {
    let [near, far] = share_out(options, names);
    let server = SocketAddr::from((router.addresses[1].addr(), SERVER_PORT));
    let mut start = |end: usize, options, listen| {
        ports.namespaces[end].run(|| local_agent(options, listen, sessions)).cannot("enter a network namespace")?
    };
    let udp = router.translated.map_or(server, |translated| translated.udp_address(SERVER_PORT));
    let called = ServerAddress { udp, ..ServerAddress::of(server)? };
    Ok(([start(0, near, None)?, start(1, far, Some(server))?], [Approach::Call(called), Approach::Listen]))
}
