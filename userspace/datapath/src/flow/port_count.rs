//! A count of a socket's packets at its port. It shows what the host discarded between the two.

use std::net::SocketAddr;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use socket2::Socket;
use wirepace_core::packet::probe::{Kind, Probe};
use wirepace_core::time::Stamp;
use wirepace_core::trial::FlowSpec;
use wirepace_sys::ebpf::tap::Counted;
use wirepace_sys::link::Link;
use wirepace_sys::tap::Tap;

use super::port_set::PortSet;
use super::role::Role;
use crate::nic::Nic;
use crate::support::lock;

/// A probe is sent so often, and gets so long each time to pass the queueing discipline.
const TRIES: u32 = 5;
const PAUSE: Duration = Duration::from_millis(2);

struct Counter {
    tap: Arc<Tap>,
    counted: Counted,
}

impl Counter {
    fn new(tap: &Arc<Tap>, counted: Counted) -> Option<Self> {
        tap.add(counted).ok().map(|()| Self { tap: tap.clone(), counted })
    }

    fn packets(&self) -> Option<u64> {
        self.tap.packets(self.counted).ok()
    }
}

impl Drop for Counter {
    fn drop(&mut self) {
        // A counter that stays goes with its tap.
        let _ = self.tap.remove(self.counted);
    }
}

pub(super) struct PortCount {
    load: Counter,
    /// A flow's path checks, which show that the port sees the flow at all. Under IPsec it doesn't.
    checks: Option<Counter>,
}

impl PortCount {
    /// `None` if the packets can't be told at the port.
    pub fn packets(&self) -> Option<u64> {
        let is_seen = self.checks.as_ref().is_none_or(|checks| checks.packets() > Some(0));
        self.load.packets().filter(|_| is_seen)
    }
}

impl PortSet {
    /// `None` without the privileges. The result then says what its ledger rests on instead.
    fn tap(&mut self, nic: &Nic) -> Option<Arc<Tap>> {
        let interface = self.interface(nic);
        let mut known = lock(&interface.tap);
        let tap = known.upgrade().or_else(|| Tap::open(nic.port.index).ok().map(Arc::new))?;
        *known = Arc::downgrade(&tap);
        Some(tap)
    }

    pub(super) fn count_flow(&mut self, nic: &Nic, role: Role, spec: &FlowSpec, token: u32) -> Option<PortCount> {
        if !spec.counts_sockets_at_ports() {
            return None;
        }
        let (tap, probe_at, leaving) = (self.tap(nic)?, spec.probe_at() as u8, role == Role::Sending);
        let counter = |Kind(kind)| Counter::new(&tap, Counted::Probes { token, probe_at, kind, leaving });
        Some(PortCount { load: counter(spec.kind())?, checks: Some(counter(Kind::CHECK)?) })
    }

    /// Sends small probes that the receiver ignores, and tells whether they leave by `nic`.
    pub(super) fn is_seen_to_leave(&mut self, socket: &Socket, nic: &Nic, token: u32) -> bool {
        let probe = Probe { token, kind: Kind::PING, sequence: 0, sent: Stamp(0) };
        let counted = Counted::Probes { token, probe_at: 0, kind: probe.kind.0, leaving: true };
        let Some(counter) = self.tap(nic).and_then(|tap| Counter::new(&tap, counted)) else { return false };
        (0..TRIES).any(|_| {
            // What counts is whether the port sees it.
            let _ = socket.send_with_flags(&probe.to_bytes(), libc::MSG_DONTWAIT);
            thread::sleep(PAUSE);
            counter.packets() > Some(0)
        })
    }

    pub(super) fn count_stream(&mut self, nic: &Nic, destination: SocketAddr) -> Option<PortCount> {
        Some(PortCount { load: Counter::new(&self.tap(nic)?, Counted::Stream(destination))?, checks: None })
    }

    /// Another program's XDP comes before every count that can be taken here.
    pub(super) fn has_other_xdp_program(&mut self, nic: &Nic) -> bool {
        let interface = self.interface(nic);
        let is_ours = lock(&interface.port).is_attached();
        !is_ours && Link::by_index(nic.port.index).is_ok_and(|port| port.xdp_program.is_some())
    }
}
