//! The two servers of one of a soak's flows.

use std::thread;

use wirepace_core::Result;
use wirepace_core::plan::PlannedFlow;
use wirepace_datapath::duration;
use wirepace_sys::clock;

use super::preparation::{Prepared, Purpose, Route};
use super::threads::FlowObserver;
use crate::coordinator::agents::Agents;
use crate::coordinator::links::{Connections, Dial};

/// All that a flow's runner knows of the world. Tests give it servers on virtual time.
pub trait Servers {
    /// This host's wall clock, in nanoseconds since 1970.
    fn wall_ns(&self) -> i64;
    fn sleep(&mut self, ns: i64);
    /// Arms the flow. `times` are its duration and its interval.
    fn prepare(&mut self, purpose: Purpose<'_>, times: [i64; 2], observer: &mut FlowObserver<'_>) -> Result<Prepared>;
    /// The agents of a trial that an earlier coordinator started. They are yet to be dialled.
    fn unconnected(&mut self) -> Agents;
}

pub struct RemoteServers<'a> {
    pub flow: &'a PlannedFlow,
    pub route: &'a Route,
}

impl Servers for RemoteServers<'_> {
    fn wall_ns(&self) -> i64 {
        clock::wall()
    }

    fn sleep(&mut self, ns: i64) {
        thread::sleep(duration(ns));
    }

    fn prepare(&mut self, purpose: Purpose<'_>, times: [i64; 2], observer: &mut FlowObserver<'_>) -> Result<Prepared> {
        Prepared::new((self.flow, self.route), purpose, times, observer)
    }

    fn unconnected(&mut self) -> Agents {
        let dials = self.route.clone().map(|server| Some(Dial { server, source: None }));
        Agents::new(
            Connections::new([None, None], dials),
            self.route.each_ref().map(|server| Some(server.name.clone())),
        )
    }
}
