//! An armed or running load as its session sees it, and the loads that wait for a coordinator to come back.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use crossbeam_channel::{Receiver, Sender};
use wirepace_core::findings::Error;
use wirepace_core::time::{ClockMap, Mono, SECOND};
use wirepace_core::{Failure, Result};
use wirepace_datapath::lock;

use super::outbox::Outbox;
use crate::control::message::{Event, Persistence, Position, Request, Start, Ticket};
use crate::control::{AgentLink, CoordinatorLink};

const MOST_LOADS: usize = 256;
/// How long a soak's results wait to be collected, and stay once they have been.
const UNCOLLECTED_LIFE_NS: i64 = 7 * 86_400 * SECOND;
const COLLECTED_LIFE_NS: i64 = 60 * SECOND;

pub struct Load {
    /// The trial reports to `link`, and `reports` is its other end.
    pub link: CoordinatorLink,
    reports: AgentLink,
    pub outbox: Outbox,
    /// To the clock that the entries are timed by.
    pub clock: ClockMap,
    /// The order to start, and when it came.
    pub started: Option<(Start, Mono)>,
    /// The coordinator has lost the other agent.
    pub peer_is_cut_off: bool,
    pub is_released: bool,
}

impl Load {
    pub fn new(flows: usize, clock: ClockMap) -> Self {
        let (link, reports) = CoordinatorLink::unbounded_pair();
        let outbox = Outbox::new(flows);
        Self { link, reports, outbox, clock, started: None, peer_is_cut_off: false, is_released: false }
    }

    pub fn persistence(&self) -> Persistence {
        self.started.map_or(Persistence::None, |(start, _)| start.persistence)
    }

    pub fn is_unattended(&self) -> bool {
        self.persistence().unattended().is_some()
    }

    pub fn has_ticket(&self, ticket: Ticket) -> bool {
        self.started.is_some_and(|(start, _)| start.ticket == ticket)
    }

    /// The events that are due to be sent.
    pub fn take_unsent(&mut self) -> Vec<Event> {
        self.reports.inbox.try_iter().for_each(|event| self.outbox.add(event));
        self.outbox.take_unsent()
    }

    pub fn clock_reading(&self, position: Position, now: Mono) -> Event {
        Event::Clock { asked_ns: position.asked_ns, now: self.clock.stamp(now) }
    }
}

/// A coordinator's new connection, and its first request.
pub type Resumption = (CoordinatorLink, Request);

enum Held {
    BySession(Sender<Resumption>),
    /// A soak's load that has ended, until this time.
    Ended(Box<Load>, Mono),
}

type ByTicket = Arc<Mutex<HashMap<Ticket, Held>>>;

/// The loads that can be resumed.
#[derive(Default)]
pub struct Loads(ByTicket);

/// A session's entry among the loads, through which it gets new connections.
pub struct Registration {
    loads: ByTicket,
    ticket: Ticket,
    pub resumptions: Receiver<Resumption>,
}

pub enum Found {
    Running(Sender<Resumption>),
    Ended(Box<Load>, Registration),
    Unknown,
}

impl Loads {
    fn enter(&self, all: &mut HashMap<Ticket, Held>, ticket: Ticket) -> Registration {
        let (admit, resumptions) = crossbeam_channel::bounded(1);
        all.insert(ticket, Held::BySession(admit));
        Registration { loads: self.0.clone(), ticket, resumptions }
    }

    pub fn register(&self, ticket: Ticket) -> Result<Registration> {
        let mut all = lock(&self.0);
        if all.len() >= MOST_LOADS {
            let expiry = |(ticket, held): (&Ticket, &Held)| {
                if let Held::Ended(_, at) = held { Some((*at, *ticket)) } else { None }
            };
            let too_many = || Failure::of(Error::TooManySoakFlows { flows: MOST_LOADS });
            let (_, first_to_expire) = all.iter().filter_map(expiry).min().ok_or_else(too_many)?;
            all.remove(&first_to_expire);
        }
        if all.contains_key(&ticket) {
            return Err(Failure::of(Error::Internal { what: "another load has this ticket".into() }));
        }
        Ok(self.enter(&mut all, ticket))
    }

    pub fn find(&self, ticket: Ticket) -> Found {
        let mut all = lock(&self.0);
        match all.remove(&ticket) {
            Some(Held::BySession(admit)) => {
                all.insert(ticket, Held::BySession(admit.clone()));
                Found::Running(admit)
            }
            Some(Held::Ended(load, _)) => Found::Ended(load, self.enter(&mut all, ticket)),
            None => Found::Unknown,
        }
    }

    pub fn forget_expired(&self, now: Mono) {
        lock(&self.0).retain(|_, held| !matches!(held, Held::Ended(_, expires) if now >= *expires));
    }
}

impl Registration {
    /// Leaves a soak's results for a later coordinator.
    pub fn keep(self, load: Box<Load>, now: Mono) {
        let life_ns = if load.is_released { COLLECTED_LIFE_NS } else { UNCOLLECTED_LIFE_NS };
        lock(&self.loads).insert(self.ticket, Held::Ended(load, now + life_ns));
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let mut all = lock(&self.loads);
        if matches!(all.get(&self.ticket), Some(Held::BySession(_))) {
            all.remove(&self.ticket);
        }
    }
}
