//! The flows that one worker receives from an interface, found by their tokens.

use wirepace_core::time::{MILLISECOND, Mono};
use wirepace_sys::ebpf::{SLOTS, slot_of};

use super::receiver::Receiver;
use super::sink::{Arrival, Sink, Times};
use super::task::Measure;

/// Even an idle zero-copy queue may need a kick, or the host's own traffic on it stops.
const IDLE_NAP_NS: i64 = 20 * MILLISECOND;

pub struct Flows {
    cpu: usize,
    by_slot: Box<[Option<Box<Receiver>>; SLOTS]>,
    slots_in_use: Vec<usize>,
}

impl Flows {
    pub fn new(cpu: usize) -> Self {
        Self { cpu, by_slot: Box::new([const { None }; SLOTS]), slots_in_use: Vec::with_capacity(SLOTS) }
    }

    pub fn add(&mut self, mut receiver: Box<Receiver>) {
        let slot = slot_of(receiver.token());
        receiver.run_on(self.cpu);
        if self.by_slot[slot].replace(receiver).is_none() {
            self.slots_in_use.push(slot);
        }
    }

    /// Does what is due by `horizon`. Returns the packets since the last tick, and how long the next may wait.
    pub fn tick(&mut self, horizon: Mono) -> (u64, i64) {
        self.advance(horizon, 0)
    }
}

impl Measure for Flows {
    fn advance(&mut self, horizon: Mono, busy_ns: i64) -> (u64, i64) {
        let Self { by_slot, slots_in_use, .. } = self;
        // The flows may all share one ring, so each has only its share of the time that the ring holds.
        let flows = slots_in_use.len() as i64;
        let (mut packets, mut nap_ns) = (0, IDLE_NAP_NS);
        slots_in_use.retain(|slot| {
            let Some(receiver) = &mut by_slot[*slot] else { return false };
            let (more, own_nap_ns) = receiver.advance(horizon, busy_ns / flows);
            packets += more;
            nap_ns = nap_ns.min(own_nap_ns / flows);
            by_slot[*slot].take_if(|receiver| receiver.is_finished()).is_none()
        });
        (packets, nap_ns)
    }

    fn has_finished(&self) -> bool {
        false
    }
}

impl Sink for Flows {
    fn accept(&mut self, arrival: &Arrival, is_intact: impl FnOnce() -> bool) -> bool {
        let receiver = &mut self.by_slot[slot_of(arrival.probe.token)];
        receiver.as_mut().is_some_and(|receiver| receiver.accept(arrival, is_intact))
    }

    fn is_mixed(&self, first: &Arrival) -> bool {
        self.by_slot[slot_of(first.probe.token)].as_ref().is_some_and(|receiver| receiver.is_mixed(first))
    }

    fn accept_run(&mut self, first: &Arrival, run: &[Times]) {
        if let Some(receiver) = &mut self.by_slot[slot_of(first.probe.token)] {
            receiver.accept_run(first, run);
        }
    }
}
