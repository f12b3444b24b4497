//! Which workers the programs watch, and what has kept them from their CPUs.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::{Arc, Mutex};

use libbpf_rs::{MapCore, MapFlags, MapHandle, Object, RingBuffer, RingBufferBuilder};
use wirepace_ebpf::tracepoints::{Event, WORKERS_PER_CPU};

use super::support::{lock, namespace_inode};
use crate::clock;
use crate::program::{io_error, map};

/// Several trials may share a worker, so an event stays until newer ones push it out.
const MOST_EVENTS_KEPT: usize = 8192;

/// The calling thread's number in its PID namespace.
pub fn thread_id() -> u32 {
    nix::unistd::gettid().as_raw() as u32
}

#[derive(Clone, Copy, Default)]
struct Slot {
    /// 0 if the slot is free.
    id: u64,
    since_ns: i64,
    watches: usize,
}

pub(super) struct Workers {
    watched: MapHandle,
    slots: BTreeMap<usize, [Slot; WORKERS_PER_CPU]>,
    ring: RingBuffer<'static>,
    events: Arc<Mutex<VecDeque<Event>>>,
}

impl Workers {
    pub fn new(object: &Object) -> io::Result<Self> {
        let events = Arc::<Mutex<VecDeque<Event>>>::default();
        let kept = events.clone();
        let keep = move |bytes: &[u8]| {
            let mut kept = lock(&kept);
            if kept.len() == MOST_EVENTS_KEPT {
                kept.pop_front();
            }
            kept.extend(Event::parse(bytes));
            0
        };
        let ring_map = map(object, "events")?;
        let mut builder = RingBufferBuilder::new();
        builder.add(&ring_map, keep).map_err(io_error)?;
        let ring = builder.build().map_err(io_error)?;
        Ok(Self { watched: map(object, "watched")?, slots: BTreeMap::new(), ring, events })
    }

    pub fn take_events(&self) {
        // The callback never fails.
        let _ = self.ring.consume();
    }

    /// Changes the worker's slot on its CPU, which is a free one if it has none.
    fn change(&mut self, cpu: usize, id: u64, change: impl FnOnce(&mut Slot)) -> io::Result<()> {
        let slots = self.slots.entry(cpu).or_default();
        let index = [id, 0].into_iter().find_map(|wanted| slots.iter().position(|slot| slot.id == wanted));
        let slot = &mut slots[index.ok_or_else(|| io::Error::other(format!("CPU {cpu} has too many workers")))?];
        if slot.id == 0 {
            *slot = Slot { id, since_ns: clock::monotonic(), watches: 0 };
        }
        change(slot);
        if slot.watches == 0 {
            *slot = Slot::default();
        }
        let value: Vec<u8> =
            slots.iter().flat_map(|slot| [slot.id.to_ne_bytes(), slot.since_ns.to_ne_bytes()]).flatten().collect();
        self.watched.update(&(cpu as u32).to_ne_bytes(), &value, MapFlags::ANY).map_err(io_error)
    }
}

/// One thread that is pinned to one CPU, watched for as long as this lives.
pub struct WorkerWatch {
    workers: &'static Mutex<Workers>,
    cpu: usize,
    id: u64,
}

impl WorkerWatch {
    pub(super) fn start(workers: &'static Mutex<Workers>, cpu: usize, thread_id: u32) -> io::Result<Self> {
        let id = u64::from(namespace_inode("pid")?) << 32 | u64::from(thread_id);
        lock(workers).change(cpu, id, |slot| slot.watches += 1)?;
        Ok(Self { workers, cpu, id })
    }

    /// Those of the events taken so far that lie partly within a time.
    pub fn events(&self, from_ns: i64, until_ns: i64) -> Vec<Event> {
        let workers = lock(self.workers);
        let events = lock(&workers.events);
        let own = events.iter().filter(|event| event.cpu == self.cpu && event.worker.is_none_or(|id| id == self.id));
        own.filter(|event| event.from_ns < until_ns && from_ns < event.until_ns).cloned().collect()
    }
}

impl Drop for WorkerWatch {
    fn drop(&mut self) {
        let mut workers = lock(self.workers);
        // A worker that stays in the map only makes events that nobody asks for.
        let _ = workers.change(self.cpu, self.id, |slot| slot.watches -= 1);
        // Each event's name is a small allocation, which would keep an idle server from returning that page.
        if workers.slots.values().flatten().all(|slot| slot.watches == 0) {
            workers.take_events();
            *lock(&workers.events) = VecDeque::new();
        }
    }
}
