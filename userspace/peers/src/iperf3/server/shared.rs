//! What the server's threads have in common.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex, mpsc};

use socket2::Socket;
use tracing::{info, warn};
use wirepace_core::time::{Mono, SECOND};
use wirepace_datapath::{Datapath, lock, now};
use wirepace_engine::agent::Budget;

use crate::iperf3::message::Cookie;

pub const NAME: &str = "iperf3";
/// A peer must not be able to fill the log.
const QUIET_NS: i64 = 10 * SECOND;

/// Gives a session its streams, each with a number that orders them as they came.
pub type Delivery = mpsc::Sender<(u64, Socket)>;

pub struct Shared {
    pub budget: Arc<Budget>,
    pub datapath: Arc<Datapath>,
    /// They are counted apart from the server's own clients, so that those with no key can't take their places.
    pub sessions: Mutex<HashMap<Cookie, (IpAddr, Delivery)>>,
    /// A UDP hello has no cookie, so the sessions of one address take turns to open their streams.
    pub awaited_hellos: Mutex<HashMap<IpAddr, Delivery>>,
    pub unnamed: AtomicUsize,
    /// For complaints, and for news.
    pub quiet_until: [Mutex<Mono>; 2],
}

fn may_log(quiet_until: &Mutex<Mono>) -> bool {
    let mut quiet_until = lock(quiet_until);
    let is_due = now() >= *quiet_until;
    if is_due {
        *quiet_until = now() + QUIET_NS;
    }
    is_due
}

impl Shared {
    pub fn complain(&self, peer: SocketAddr, why: &str) {
        if may_log(&self.quiet_until[0]) {
            warn!("{NAME} test from {peer}: {why}");
        }
    }

    pub fn tell(&self, peer: SocketAddr, news: &str) {
        if may_log(&self.quiet_until[1]) {
            info!("{NAME} test from {peer}: {news}");
        }
    }
}
