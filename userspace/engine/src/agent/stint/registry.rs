//! An agent's stints, running or waiting to be collected, and the thread that ticks each.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::thread;

use tracing::Span;
use wirepace_core::findings::Error;
use wirepace_core::time::Mono;
use wirepace_core::{Failure, Result, show};
use wirepace_datapath::{duration, lock, spawn};

use super::flow::{Flow, FlowFacts};
use super::state::{Stint, TICK_NS};
use crate::control::message::Ticket;
use crate::control::stint::{Collect, Collected, Entrust};

const MOST_KEPT: usize = 256;

#[derive(Default)]
pub struct Stints(Mutex<HashMap<Ticket, Arc<Mutex<Stint>>>>);

impl Stints {
    pub fn start(&self, flow: Box<dyn Flow>, facts: FlowFacts, order: &Entrust, now: Mono) -> Result<()> {
        let mut all = lock(&self.0);
        if all.len() >= MOST_KEPT {
            let ended = all.iter().filter_map(|(ticket, stint)| Some((lock(stint).expires()?, *ticket)));
            let (_, first_to_expire) =
                ended.min().ok_or_else(|| Failure::of(Error::TooManySoakFlows { flows: MOST_KEPT }))?;
            all.remove(&first_to_expire);
        }
        if all.contains_key(&order.ticket) {
            return Err(Failure::of(Error::Internal { what: "another soak flow has this ticket".into() }));
        }
        let span = tracing::info_span!(parent: Span::current(), "soak", flow = show::printable(&facts.spec.name));
        let stint = Arc::new(Mutex::new(Stint::start(flow, facts, order, now)?));
        let ticked = stint.clone();
        spawn("stint", move || span.in_scope(|| tick_until_over(&ticked)))?;
        all.insert(order.ticket, stint);
        Ok(())
    }

    /// `None` if there is no such stint, as after a restart.
    pub fn collect(&self, request: &Collect, now: Mono) -> Option<Collected> {
        let stint = lock(&self.0).get(&request.ticket)?.clone();
        Some(lock(&stint).collect(request, now))
    }

    pub fn forget_expired(&self, now: Mono) {
        // A stint that is locked is running.
        let has_expired =
            |stint: &Mutex<Stint>| stint.try_lock().ok().and_then(|stint| stint.expires()).is_some_and(|at| now >= at);
        lock(&self.0).retain(|_, stint| !has_expired(stint));
    }
}

fn tick_until_over(stint: &Mutex<Stint>) {
    loop {
        thread::sleep(duration(TICK_NS));
        let mut stint = lock(stint);
        stint.tick(wirepace_datapath::now());
        if stint.expires().is_some() {
            return;
        }
    }
}
