//! Looks inside this host during a trial, for why its workers stalled and why its kernel dropped packets.

use wirepace_core::measure::stalls::Cause;
use wirepace_core::results::interruptions::{Host, HostEvidence, StallStart};
use wirepace_core::time::Mono;
use wirepace_sys::tracepoints::Tracepoints;

use super::clocks::Clocks;
use super::drop_watch::FlowDrops;
use super::receivers::Receivers;
use super::senders::Senders;
use super::stall_watch::StallWatch;
use crate::agent::context::Context;

pub struct Inside {
    host: Host,
    /// A client that has proved nothing must not learn what else runs here.
    hides_tasks: bool,
    stalls: StallWatch,
    drops: FlowDrops,
    /// `None` until the load has been started.
    load_begins: Option<Mono>,
    evidence: HostEvidence,
}

impl Inside {
    /// The first load takes a while, which must not fall in the time that the other end's counters cover.
    pub fn load() {
        // `arm` says why there are no tracepoints.
        let _ = Tracepoints::shared();
    }

    pub fn arm(context: &Context<'_>, senders: &Senders, receivers: &Receivers) -> Self {
        let mut stalls = StallWatch::new([senders.workers(), receivers.workers()].concat());
        let legs = senders.legs.values().map(|own| &own.leg).chain(receivers.legs.values().map(|own| &own.leg));
        let pps = legs.map(|leg| Some(1e9 / leg.spec.pattern.peak_gap_ns()?)).sum();
        let traced = Tracepoints::shared().map_err(String::from).and_then(|tracepoints| {
            let drops = stalls.trace(tracepoints, pps).and_then(|()| FlowDrops::start(tracepoints, senders, receivers));
            tracepoints.detach_unused();
            drops.map_err(|error| format!("they could not be attached ({error})"))
        });
        Self {
            host: if context.path.is_near() { Host::Near } else { Host::Far },
            hides_tasks: context.agent.budget.is_open(),
            stalls,
            load_begins: None,
            evidence: HostEvidence { untraced: traced.as_ref().err().cloned(), ..HostEvidence::default() },
            drops: traced.unwrap_or_default(),
        }
    }

    pub fn start(&mut self, load_begins: Mono) {
        if self.load_begins.is_none() {
            self.load_begins = Some(load_begins);
            self.stalls.start();
        }
    }

    pub fn poll(&mut self, clocks: &Clocks, now: Mono) {
        let Some(load_begins) = self.load_begins else { return };
        for (cpu, mut hold) in self.stalls.poll(now).into_iter().filter(|(_, hold)| hold.until > load_begins) {
            hold.name.take_if(|_| self.hides_tasks && hold.cause == Cause::Preempted);
            let start = StallStart {
                as_sender: clocks.own_map().stamp(hold.from),
                as_receiver: clocks.sender_map().stamp(hold.from),
                since_load_began_ns: hold.from - load_begins,
            };
            self.evidence.add_stall(self.host, cpu, start, hold);
        }
    }

    pub fn finish(self) -> HostEvidence {
        HostEvidence { drops: self.drops.totals(), ..self.evidence }
    }
}
