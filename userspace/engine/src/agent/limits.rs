//! What a server lets its clients have. A request beyond it is refused, never trimmed.

use std::net::IpAddr;
use std::sync::{Arc, Mutex};

use wirepace_core::access::AllowList;
use wirepace_core::findings::Error;
use wirepace_core::time::{Mono, SECOND};
use wirepace_core::{Failure, Result};

use wirepace_datapath::lock;

/// For starting, stalling and draining.
const OVERTIME_NS: i64 = 5 * SECOND;
/// Far above any real rate, and low enough that the sum of all trials' can't overflow.
const MOST_BPS: u64 = 1 << 50;

#[derive(Clone, Debug, Default)]
pub struct Limits {
    /// On the wire, over all flows in both directions.
    pub rate_bps: Option<f64>,
    /// Of one trial.
    pub time_ns: Option<i64>,
    pub clients: Option<usize>,
    pub allowed: AllowList,
    /// Its clients have proved nothing.
    pub is_open: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Activity {
    pub clients: usize,
    /// What the running trials have asked for.
    pub rate_bps: u64,
    pub trials: u64,
    pub refusals: u64,
}

#[derive(Default)]
pub struct Budget {
    limits: Limits,
    activity: Mutex<Activity>,
}

/// One client's place.
pub struct ClientSlot(Arc<Budget>);

/// One trial's share of the rate.
pub struct Reservation {
    budget: Arc<Budget>,
    bps: u64,
    started: Option<Mono>,
}

impl Budget {
    pub fn new(limits: Limits) -> Arc<Self> {
        Arc::new(Self { limits, activity: Mutex::default() })
    }

    pub fn activity(&self) -> Activity {
        *lock(&self.activity)
    }

    pub fn most_clients(&self) -> Option<usize> {
        self.limits.clients
    }

    pub fn is_open(&self) -> bool {
        self.limits.is_open
    }

    pub fn admits(&self, peer: IpAddr) -> bool {
        self.limits.allowed.admits(peer)
    }

    pub fn count_refusal(&self) {
        lock(&self.activity).refusals += 1;
    }

    fn refuse<T>(&self, error: Error) -> Result<T> {
        self.count_refusal();
        Err(Failure::of(error))
    }

    pub fn admit_client(self: &Arc<Self>) -> Result<ClientSlot> {
        let mut activity = lock(&self.activity);
        if let Some(most) = self.limits.clients.filter(|most| activity.clients >= *most) {
            drop(activity);
            return self.refuse(Error::TooManyClients { clients: most as u64 });
        }
        activity.clients += 1;
        Ok(ClientSlot(self.clone()))
    }

    pub fn check_peer(&self, peer: IpAddr) -> Result<()> {
        if self.admits(peer) { Ok(()) } else { self.refuse(Error::NotAllowed { peer: peer.to_string() }) }
    }

    /// A call is a few small packets to an address that the client chose.
    pub fn check_call(&self, peer: IpAddr) -> Result<()> {
        if self.limits.is_open && self.limits.allowed.0.is_empty() {
            return self.refuse(Error::OpenServerRefuses {});
        }
        self.check_peer(peer)
    }

    /// `None` is a rate or a time with no limit of its own.
    pub fn reserve(self: &Arc<Self>, bps: Option<f64>, time_ns: Option<i64>) -> Result<Reservation> {
        if let Some((asked_ns, max_ns)) = time_ns.zip(self.limits.time_ns).filter(|(asked, most)| asked > most) {
            return self.refuse(Error::OverMaxTime { asked_ns, max_ns });
        }
        if let Some(max_bps) = self.limits.rate_bps.filter(|_| bps.is_none()) {
            return self.refuse(Error::UnpacedRefused { max_bps });
        }
        let mut reservation = Reservation { budget: self.clone(), bps: 0, started: None };
        reservation.raise_to(bps.unwrap_or(0.0))?;
        lock(&self.activity).trials += 1;
        Ok(reservation)
    }
}

impl Reservation {
    pub fn raise_to(&mut self, bps: f64) -> Result<()> {
        let bps = (bps.round() as u64).min(MOST_BPS).max(self.bps);
        let mut activity = lock(&self.budget.activity);
        let others = activity.rate_bps - self.bps;
        if let Some(max_bps) = self.budget.limits.rate_bps.filter(|most| (others + bps) as f64 > most.ceil()) {
            drop(activity);
            let asked_bps = bps as f64;
            // Waiting helps only if the rate would fit by itself.
            return self.budget.refuse(if asked_bps > max_bps.ceil() {
                Error::OverMaxRate { asked_bps, max_bps }
            } else {
                Error::RateInUse { asked_bps, in_use_bps: others as f64, max_bps }
            });
        }
        activity.rate_bps = others + bps;
        self.bps = bps;
        Ok(())
    }

    pub fn start(&mut self, now: Mono) {
        self.started.get_or_insert(now);
    }

    /// Gives a client's next test its own time.
    pub fn restart(&mut self, now: Mono) {
        self.started = Some(now);
    }

    /// For a trial whose length wasn't known in advance, or whose client doesn't end it.
    pub fn check_time(&self, now: Mono) -> Result<()> {
        match self.started.zip(self.budget.limits.time_ns) {
            Some((started, max_ns)) if now - started > max_ns.saturating_add(OVERTIME_NS) => {
                self.budget.refuse(Error::RanPastMaxTime { max_ns })
            }
            _ => Ok(()),
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        lock(&self.budget.activity).rate_bps -= self.bps;
    }
}

impl Drop for ClientSlot {
    fn drop(&mut self) {
        lock(&self.0.activity).clients -= 1;
    }
}
