//! One host's end of any number of trials. A coordinator drives it through a [`session`].

mod context;
mod limits;
mod meeting;
mod observation;
mod rendezvous;
mod session;
mod side_channel;
mod stint;
mod streams;
mod timebase;
mod trial;

use std::net::{IpAddr, SocketAddr, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use wirepace_core::results::record::Interval;
use wirepace_core::{Failure, Result};
use wirepace_datapath::Datapath;
pub use wirepace_datapath::HostOptions;

use crate::control::CoordinatorLink;
use crate::control::message::Ticket;
use crate::lock;
use limits::Budget;
pub use limits::{Activity, Limits};
use rendezvous::Doorman;

/// What an agent has to mind when it is a server.
#[derive(Default)]
pub struct Duties {
    pub limits: Limits,
    /// Hears of each interval of a one-way flow that the agent receives, and of its sender.
    pub witness: Option<Witness>,
}

pub type Witness = Box<dyn Fn(&Interval, IpAddr) + Send + Sync>;

pub struct Agent {
    pub(crate) datapath: Arc<Datapath>,
    doorman: Option<Doorman>,
    streams: streams::Awaited,
    stints: stint::Stints,
    pub(crate) budget: Arc<Budget>,
    witness: Option<Witness>,
    stopping: AtomicBool,
}

impl Agent {
    /// It belongs to the calling thread's network namespace, and so must its sessions. Callers can reach it on the
    /// UDP addresses in `listen`.
    pub fn new(options: HostOptions, listen: &[SocketAddr], duties: Duties) -> Result<Arc<Self>> {
        let datapath = Datapath::new(options)?;
        let doorman = (!listen.is_empty()).then(|| Doorman::start(listen)).transpose()?;
        let (streams, stints, stopping) = Default::default();
        let (budget, witness) = (Budget::new(duties.limits), duties.witness);
        Ok(Arc::new(Self { datapath, doorman, streams, stints, budget, witness, stopping }))
    }

    /// Does as the coordinator says until it goes away.
    pub fn serve(self: Arc<Self>, link: CoordinatorLink) {
        session::Session::new(self, link).run();
    }

    pub(crate) fn admit_stream(&self, ticket: &Ticket, stream: TcpStream) -> Result<()> {
        let admitted = lock(&self.streams).remove(ticket).is_some_and(|session| session.try_send(stream).is_ok());
        admitted.then_some(()).ok_or_else(|| Failure::new("no test expects this stream"))
    }

    pub fn release_what_is_idle(&self) {
        self.stints.forget_expired();
        self.datapath.release_idle_ports();
    }

    pub fn ask_sessions_to_stop(&self) {
        self.stopping.store(true, Ordering::Relaxed);
    }
}
