//! The two servers of one of a soak's flows.

use std::thread;

use wirepace_core::findings::Error;
use wirepace_core::plan::PlannedFlow;
use wirepace_core::{Failure, Result};
use wirepace_datapath::duration;
use wirepace_sys::clock;

use super::collector::{Answer, Collector, Route};
use super::preparation::{FlowSetup, Prepared, Purpose};
use super::threads::FlowObserver;
use crate::control::stint::{Collect, Entrust};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Sender = 0,
    Receiver = 1,
}

/// All that a flow's runner knows of the world. Tests give it servers on virtual time.
pub trait Servers {
    /// This host's wall clock, in nanoseconds since 1970.
    fn wall_ns(&self) -> i64;
    fn sleep(&mut self, ns: i64);
    fn name(&self, role: Role) -> &str;
    /// The set-up of a flow that is armed, and waits to be entrusted.
    fn armed(&self) -> Option<FlowSetup>;
    /// Arms the flow. `times` are its duration and its interval.
    fn prepare(&mut self, purpose: Purpose<'_>, times: [i64; 2], observer: &mut FlowObserver<'_>) -> Result<FlowSetup>;
    /// Leaves the armed flow to the servers.
    fn entrust(&mut self, order: &Entrust, observer: &mut FlowObserver<'_>) -> Result<()>;
    fn ask(&mut self, role: Role, request: Collect, observer: &mut FlowObserver<'_>) -> Answer;
    fn is_connected(&self, role: Role) -> bool;
    /// What turns a server's times into this host's.
    fn offset_ns(&self, role: Role) -> i64;
    /// Closes every connection, and lets go of an armed flow.
    fn hang_up(&mut self);
}

pub struct RemoteServers<'a> {
    flow: &'a PlannedFlow,
    route: &'a Route,
    prepared: Option<Prepared>,
    collectors: [Collector<'a>; 2],
}

impl<'a> RemoteServers<'a> {
    pub fn new(flow: &'a PlannedFlow, route: &'a Route, prepared: Option<Prepared>) -> Self {
        Self { flow, route, prepared, collectors: route.each_ref().map(Collector::new) }
    }
}

impl Servers for RemoteServers<'_> {
    fn wall_ns(&self) -> i64 {
        clock::wall()
    }

    fn sleep(&mut self, ns: i64) {
        thread::sleep(duration(ns));
    }

    fn name(&self, role: Role) -> &str {
        &self.route[role as usize].name
    }

    fn armed(&self) -> Option<FlowSetup> {
        self.prepared.as_ref().map(|prepared| prepared.setup.clone())
    }

    fn prepare(&mut self, purpose: Purpose<'_>, times: [i64; 2], observer: &mut FlowObserver<'_>) -> Result<FlowSetup> {
        let prepared = Prepared::new((self.flow, self.route), purpose, times, observer)?;
        Ok(self.prepared.insert(prepared).setup.clone())
    }

    fn entrust(&mut self, order: &Entrust, observer: &mut FlowObserver<'_>) -> Result<()> {
        let unarmed = || Failure::of(Error::Internal { what: "no flow is armed".into() });
        self.prepared.take().ok_or_else(unarmed)?.entrust(order, observer)
    }

    fn ask(&mut self, role: Role, request: Collect, observer: &mut FlowObserver<'_>) -> Answer {
        self.collectors[role as usize].ask(request, observer)
    }

    fn is_connected(&self, role: Role) -> bool {
        self.collectors[role as usize].is_connected()
    }

    fn offset_ns(&self, role: Role) -> i64 {
        self.collectors[role as usize].offset_ns
    }

    fn hang_up(&mut self) {
        *self = Self::new(self.flow, self.route, None);
    }
}
