//! The host's shapers and firewall, which applications' packets meet and AF_XDP's pass by.

use std::collections::BTreeMap;

use wirepace_core::findings::Warning;
use wirepace_core::time::{Mono, SECOND};
use wirepace_sys::firewall::{self, Traffic};

use super::role::Role;
use crate::clock::now;
use crate::nic::Nic;

/// A ruleset can be large, so the flows that are set up together share one reading of it.
const FRESH_NS: i64 = SECOND;

#[derive(Default)]
pub(super) struct HostRules {
    /// By the interface's index, the role, and whether it is for IPv6. Each has the time of its reading.
    known: BTreeMap<(u32, Role, bool), (Mono, Vec<Warning>)>,
}

fn shaper(nic: &Nic) -> Option<Warning> {
    let (link, qdisc) = nic.shaper()?;
    Some(Warning::ShaperBypassed { interface: link.name.clone(), qdisc: qdisc.kind, rate_bps: qdisc.rate_bps })
}

fn firewall(nic: &Nic, role: Role, is_ipv6: bool) -> Option<Warning> {
    let sending = role == Role::Sending;
    let (table, chain) =
        firewall::dropping_chain(Traffic { interface: &nic.link, is_outgoing: sending, is_ipv6 }).ok()??;
    Some(Warning::FirewallBypassed { interface: nic.link.name.clone(), sending, table, chain })
}

impl HostRules {
    /// What an end that uses AF_XDP passes by, as far as this process may read the rules.
    pub fn bypassed(&mut self, nic: &Nic, role: Role, is_ipv6: bool) -> Vec<Warning> {
        self.known.retain(|_, (read, _)| now() - *read < FRESH_NS);
        let read = || {
            let shaper = if role == Role::Sending { shaper(nic) } else { None };
            let warnings = shaper.into_iter().chain(firewall(nic, role, is_ipv6)).collect();
            (now(), warnings)
        };
        self.known.entry((nic.link.index, role, is_ipv6)).or_insert_with(read).1.clone()
    }
}
