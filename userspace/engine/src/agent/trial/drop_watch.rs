//! Counts what this host's kernel discards of a trial's flows. AF_XDP passes the stack by, so only sockets are counted.

use std::collections::BTreeMap;
use std::io;

use wirepace_core::results::interruptions::{FlowEnd, HostDrop};
use wirepace_core::results::result::EndSetup;
use wirepace_core::trial::{Engine, Pattern};
use wirepace_datapath::Route;
use wirepace_sys::ebpf::tracepoints::Flow;
use wirepace_sys::tracepoints::{Attached, DropWatch, Group, Tracepoints, namespace_inode};

use super::receivers::Receivers;
use super::senders::Senders;
use crate::control::message::Leg;

#[derive(Default)]
pub struct FlowDrops {
    /// For each leg: its flow's number, and this host's end of that flow.
    legs: Vec<(usize, FlowEnd, DropWatch)>,
    _attached: Option<Attached>,
}

impl FlowDrops {
    pub fn start(tracepoints: &'static Tracepoints, senders: &Senders, receivers: &Receivers) -> io::Result<Self> {
        let (namespace, mut legs) = (namespace_inode("net")?, Vec::new());
        let mut add = |Leg { flow, spec, .. }: &Leg, route: &Route, setup: &EndSetup, token: u32, is_arriving: bool| {
            let Some(port) = setup.port.filter(|_| setup.engine == Engine::Kernel) else { return Ok(()) };
            let ports = if is_arriving { [route.peer.port(), port] } else { [port, route.peer.port()] };
            let (probe_at, kind) = (spec.probe_at() as u8, spec.kind().0);
            let watch = tracepoints.watch_drops(Flow { namespace, is_arriving, token, probe_at, kind, ports })?;
            // A reply arrives at its flow's sender.
            let is_reply = spec.pattern == Pattern::Reply;
            legs.push((*flow, if is_arriving == is_reply { FlowEnd::Sender } else { FlowEnd::Receiver }, watch));
            io::Result::Ok(())
        };
        for own in senders.legs.values() {
            add(&own.leg, &own.route, own.outbound.setup(), own.token, false)?;
        }
        for own in receivers.legs.values() {
            add(&own.leg, &own.route, own.inbound.setup(), own.inbound.token(), true)?;
        }
        let attached = (!legs.is_empty()).then(|| tracepoints.attach(Group::Drops)).transpose()?;
        Ok(Self { legs, _attached: attached })
    }

    /// By the flows' numbers.
    pub fn totals(&self) -> Vec<(usize, Vec<HostDrop>)> {
        let mut flows = BTreeMap::<usize, Vec<HostDrop>>::new();
        for (flow, end, watch) in &self.legs {
            let drops = flows.entry(*flow).or_default();
            for (reason, packets) in watch.packets() {
                match drops.iter_mut().find(|known| known.reason == reason) {
                    Some(known) => known.packets += packets,
                    None => drops.push(HostDrop { end: *end, reason, packets }),
                }
            }
            drops.sort_by_key(|drop| std::cmp::Reverse(drop.packets));
        }
        flows.into_iter().collect()
    }
}
