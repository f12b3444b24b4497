//! What all sessions of one host share.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use crossbeam_channel::Sender;
use wirepace_core::findings::Error;
use wirepace_core::results::record::Interval;
use wirepace_core::{Failure, Result};
use wirepace_datapath::lock;
use wirepace_datapath::{Datapath, HostOptions, now};

use super::limits::{Budget, Limits};
use super::load::Loads;
use super::rendezvous::{Expected, UdpListener};
use crate::control::message::Ticket;

/// What only an agent that is a server has.
#[derive(Default)]
pub struct ServerOptions {
    pub limits: Limits,
    /// Is called with each interval of a one-way flow that the agent receives, and with its sender's address.
    pub on_interval: Option<IntervalHook>,
}

pub type IntervalHook = Box<dyn Fn(&Interval, IpAddr) + Send + Sync>;

pub struct Agent {
    pub(crate) datapath: Arc<Datapath>,
    pub(crate) budget: Arc<Budget>,
    pub(crate) udp_listener: Option<UdpListener>,
    /// The TCP streams that sessions are waiting for.
    pub(super) awaited_streams: Mutex<HashMap<Ticket, Sender<TcpStream>>>,
    pub(super) loads: Loads,
    pub(super) on_interval: Option<IntervalHook>,
    stopping: AtomicBool,
}

impl Agent {
    /// It belongs to the calling thread's network namespace, and so must its sessions. Callers can reach it on the
    /// UDP addresses in `listen`.
    pub fn new(options: HostOptions, listen: &[SocketAddr], server: ServerOptions) -> Result<Arc<Self>> {
        let budget = Budget::new(server.limits);
        Ok(Arc::new(Self {
            datapath: Datapath::new(options)?,
            udp_listener: (!listen.is_empty()).then(|| UdpListener::start(listen, budget.clone())).transpose()?,
            budget,
            awaited_streams: Mutex::default(),
            loads: Loads::default(),
            on_interval: server.on_interval,
            stopping: AtomicBool::new(false),
        }))
    }

    pub(super) fn expect_call(&self, ticket: Ticket) -> Result<Expected> {
        let takes_none = || Failure::of(Error::Internal { what: "this agent takes no calls".into() });
        self.udp_listener.as_ref().ok_or_else(takes_none)?.expect(ticket)
    }

    pub(crate) fn admit_stream(&self, ticket: &Ticket, stream: TcpStream) -> Result<()> {
        let session = lock(&self.awaited_streams).remove(ticket);
        match session.map(|session| session.try_send(stream)) {
            Some(Ok(())) => Ok(()),
            _ => Err(Failure::of(Error::Internal { what: "no test expects this stream".into() })),
        }
    }

    pub fn release_what_is_idle(&self) {
        self.loads.forget_expired(now());
        self.datapath.release_idle_ports();
    }

    pub fn ask_sessions_to_stop(&self) {
        self.stopping.store(true, Ordering::Relaxed);
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::Relaxed)
    }
}
