//! Holds a responder's peers to the server's limits.
//!
//! These protocols announce no rate or length, so both are measured. A peer that goes over a limit gets no more answers
//! at all, since a thinned stream would pass for loss on the path.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;

use wirepace_core::findings::Error;
use wirepace_core::packet::frame::Encapsulation;
use wirepace_core::time::{MILLISECOND, Mono, SECOND};
use wirepace_core::{Failure, Result};
use wirepace_engine::agent::{Budget, Reservation};

/// A peer that has been silent for this long has left, and may start afresh.
const IDLE_NS: i64 = 3 * SECOND;
/// The budget has a lock, so it is consulted only this often.
const CHECK_PERIOD_NS: i64 = 100 * MILLISECOND;

struct Peer {
    heard: Mono,
    checked: Mono,
    /// The start of the current second, and the bits on the wire in it, both ways.
    second: Mono,
    bits: f64,
    /// `None` once the peer has gone over a limit.
    reservation: Option<Reservation>,
}

impl Peer {
    fn check(&mut self, now: Mono, is_timed: bool) -> Result<()> {
        self.checked = now;
        let bits = self.bits;
        if now - self.second >= SECOND {
            (self.second, self.bits) = (now, 0.0);
        }
        let Some(mut reservation) = self.reservation.take() else { return Ok(()) };
        reservation.raise_to(bits)?;
        if is_timed {
            reservation.check_time(now)?;
        }
        self.reservation = Some(reservation);
        Ok(())
    }
}

/// Peers are counted apart from the server's own clients, so that packets with no key can't take their places.
pub(crate) struct Admission {
    budget: Arc<Budget>,
    /// Whether the limit on a test's time applies.
    is_timed: bool,
    peers: HashMap<SocketAddr, Peer>,
    swept: Mono,
}

impl Admission {
    pub fn new(budget: Arc<Budget>, is_timed: bool) -> Self {
        Self { budget, is_timed, peers: HashMap::new(), swept: Mono(0) }
    }

    pub fn has_peers(&self) -> bool {
        !self.peers.is_empty()
    }

    pub fn forget_idle(&mut self, now: Mono) {
        if now - self.swept >= CHECK_PERIOD_NS {
            self.swept = now;
            self.peers.retain(|_, peer| now - peer.heard < IDLE_NS);
        }
    }

    /// Whether to answer a request. An error is a new refusal, with the limit that it is for.
    pub fn admit(&mut self, source: SocketAddr, begins_test: bool, now: Mono) -> Result<bool> {
        let Some(peer) = self.peers.get_mut(&source) else { return self.add(source, now).map(|()| true) };
        peer.heard = now;
        if let Some(reservation) = peer.reservation.as_mut().filter(|_| begins_test) {
            reservation.restart(now);
        }
        if now - peer.checked >= CHECK_PERIOD_NS || now - peer.second >= SECOND {
            peer.check(now, self.is_timed)?;
        }
        Ok(peer.reservation.is_some())
    }

    fn add(&mut self, source: SocketAddr, now: Mono) -> Result<()> {
        if let Some(most) = self.budget.most_clients().filter(|most| self.peers.len() >= *most) {
            return Err(Failure::of(Error::TooManyClients { clients: most as u64 }));
        }
        let mut reservation = self.budget.reserve(Some(0.0), None)?;
        reservation.start(now);
        self.peers
            .insert(source, Peer { heard: now, checked: now, second: now, bits: 0.0, reservation: Some(reservation) });
        Ok(())
    }

    /// Counts an admitted request, and its reply if it had one.
    pub fn count(&mut self, source: SocketAddr, request_bytes: usize, reply_bytes: Option<usize>) {
        let encapsulation = Encapsulation { ipv6: source.is_ipv6(), vlan: false };
        let wire_bits = |bytes: usize| encapsulation.wire_bits(bytes as u32);
        if let Some(peer) = self.peers.get_mut(&source) {
            peer.bits += wire_bits(request_bytes) + reply_bytes.map_or(0.0, wire_bits);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use wirepace_engine::agent::Limits;

    use super::*;

    /// Asks every millisecond of `times_ms`, and returns how many were answered. An echo of 59 bytes is 1,000 bits on the
    /// wire each way, so that is 2 Mbit/s.
    fn answers(admission: &mut Admission, port: u16, times_ms: Range<i64>) -> usize {
        let source = SocketAddr::from(([198, 18, 0, 1], port));
        let is_answered = |ms: &i64| {
            let now = Mono(ms * MILLISECOND);
            admission.forget_idle(now);
            let is_admitted = admission.admit(source, false, now).unwrap_or(false);
            admission.count(source, 59, is_admitted.then_some(59));
            is_admitted
        };
        times_ms.filter(is_answered).count()
    }

    #[test]
    fn a_peer_over_the_rate_is_cut_off_until_it_falls_silent() {
        let mut admission = Admission::new(Budget::new(Limits { rate_bps: Some(1e6), ..Limits::default() }), true);
        assert_eq!(answers(&mut admission, 2000, 0..10_000), 600, "the first check after a second's allowance");
        assert_eq!(answers(&mut admission, 2000, 14_000..14_100), 100);
    }

    #[test]
    fn peers_and_trials_share_the_rate() -> Result<()> {
        let budget = Budget::new(Limits { rate_bps: Some(3e6), ..Limits::default() });
        let mut admission = Admission::new(budget.clone(), true);
        assert_eq!(answers(&mut admission, 2000, 0..5000), 5000);
        assert!(budget.reserve(Some(2e6), None).is_err());
        admission.forget_idle(Mono(9 * SECOND));
        let _trial = budget.reserve(Some(2e6), None)?;
        assert_eq!(answers(&mut admission, 2000, 9000..14_000), 600);
        Ok(())
    }

    #[test]
    fn a_test_is_cut_off_5_s_after_the_longest_time_and_a_stamp_session_never() {
        let budget = Budget::new(Limits { time_ns: Some(2 * SECOND), ..Limits::default() });
        assert_eq!(answers(&mut Admission::new(budget.clone(), true), 2000, 0..20_000), 7100);
        assert_eq!(answers(&mut Admission::new(budget, false), 2000, 0..20_000), 20_000);
    }

    #[test]
    fn a_peer_beyond_the_most_clients_waits_for_a_place() {
        let mut admission = Admission::new(Budget::new(Limits { clients: Some(1), ..Limits::default() }), true);
        assert_eq!(answers(&mut admission, 2000, 0..10), 10);
        assert_eq!(answers(&mut admission, 2001, 10..20), 0);
        assert_eq!(answers(&mut admission, 2001, 4000..4010), 10);
    }
}
