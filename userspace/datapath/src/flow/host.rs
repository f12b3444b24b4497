//! What all of a host's flows share: its workers and its ports.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};

use wirepace_core::findings::{Error, Notice};
use wirepace_core::host::placement::USUAL_WORKERS;
use wirepace_core::time::{Mono, SECOND};
use wirepace_core::{Context, Failure, Result};
use wirepace_sys::nic_clock::Stamping;
use wirepace_sys::tap::Tap;
use wirepace_sys::undo::Undo;
use wirepace_sys::{cpu, privileges};

use crate::clock::now;
use crate::nic::{Nic, link_named};
use crate::support::lock;
use crate::worker::{Pool, Task};
use crate::xdp::Port;

/// While a process holds an interface's queues no other can use them, so an idle one is let go after this long.
const IDLE_HOLD_NS: i64 = 2 * SECOND;

/// What the user chose for this host.
#[derive(Clone, Debug, Default)]
pub struct HostOptions {
    pub cpus: Option<Vec<usize>>,
    /// Interfaces whose link may be reset, and whose settings may be changed for the run.
    pub interfaces: Vec<String>,
    pub busy_poll: bool,
    /// Receive buffers for each AF_XDP queue, and the least that each ring buffer of heads holds.
    pub ring: Option<u32>,
}

/// What all flows share of one physical interface.
pub(super) struct Interface {
    pub port: Mutex<Port>,
    pub stamping: Mutex<Option<Stamping>>,
    /// It goes with the last flow that it counts, since it sees all of the port's traffic.
    pub tap: Mutex<Weak<Tap>>,
    /// What puts the NIC's hash of UDP back, for IPv4 and for IPv6.
    pub hash_changes: Mutex<[Option<Undo>; 2]>,
    pub is_named: bool,
}

/// A host's workers and ports. It belongs to the network namespace of the threads that open flows through it.
pub struct Datapath {
    options: HostOptions,
    /// By index, each with the time when it was last in use.
    interfaces: Mutex<BTreeMap<u32, (Arc<Interface>, Mono)>>,
    pub(super) pool: Arc<Pool>,
}

impl Datapath {
    /// Fails if the options name a CPU or an interface that isn't there.
    pub fn new(options: HostOptions) -> Result<Arc<Self>> {
        privileges::raise_limits();
        let allowed = cpu::permitted().cannot("list this process's CPUs")?;
        if let Some(cpu) = options.cpus.iter().flatten().find(|cpu| !allowed.contains(cpu)) {
            return Err(Failure::of(Error::CpuUnavailable { cpu: *cpu, allowed }));
        }
        options.interfaces.iter().try_for_each(|name| link_named(name).map(drop))?;
        Ok(Arc::new(Self { options, interfaces: Mutex::default(), pool: Arc::default() }))
    }

    pub fn options(&self) -> &HostOptions {
        &self.options
    }

    /// Where the interface's workers may run, best first.
    pub fn cpus_for(&self, nic: &Nic) -> Result<Vec<usize>> {
        self.cpus_for_many(nic, USUAL_WORKERS)
    }

    /// The same for so many workers.
    pub fn cpus_for_many(&self, nic: &Nic, workers: usize) -> Result<Vec<usize>> {
        self.options.cpus.clone().map_or_else(|| nic.cpus_for(workers), Ok)
    }

    pub fn is_named(&self, nic: &Nic) -> bool {
        self.options.interfaces.iter().any(|name| *name == nic.link.name || *name == nic.port.name)
    }

    /// Whether setting a flow up may take one of this host's links down for a while.
    pub fn may_reset(&self) -> bool {
        self.options.interfaces.iter().any(|name| Nic::named(name).is_ok_and(|nic| nic.native_attach_resets()))
    }

    /// Lets go of interfaces that weren't named and have had no user for a while. A long-lived process calls it often.
    pub fn release_idle_ports(&self) {
        let now = now();
        lock(&self.interfaces).retain(|_, (interface, last_used)| {
            if interface.is_named || Arc::strong_count(interface) > 1 {
                *last_used = now;
            }
            now - *last_used < IDLE_HOLD_NS
        });
    }

    /// Takes our XDP program off the interface unless flows need it, so that the kernel has its whole receive path.
    pub fn stand_aside(&self, nic: &Nic, notify: &dyn Fn(Notice)) {
        lock(&self.interface(nic).port).stand_aside(nic, notify);
    }

    /// Call it before full-size packets are sent to this host's stack. Fails if other flows make that unsafe.
    pub fn make_jumbo_frames_safe(&self, nic: &Nic) -> Result<()> {
        let interface = lock(&self.interfaces).get(&nic.port.index).map(|(interface, _)| interface.clone());
        interface.map_or(Ok(()), |interface| lock(&interface.port).make_jumbo_frames_safe(nic))
    }

    /// Has the worker on `cpu` poll a task beside its flows.
    pub fn add_task(&self, cpu: usize, task: impl Task + 'static) -> Result<()> {
        self.pool.lease(&[cpu]).map(|worker| worker.add(task))
    }

    pub(super) fn interface(&self, nic: &Nic) -> Arc<Interface> {
        let new = || {
            let port = Mutex::new(Port::new(self.pool.clone()));
            let is_named = self.is_named(nic);
            let interface = Interface {
                port,
                stamping: Mutex::default(),
                tap: Mutex::default(),
                hash_changes: Mutex::default(),
                is_named,
            };
            (Arc::new(interface), now())
        };
        lock(&self.interfaces).entry(nic.port.index).or_insert_with(new).0.clone()
    }
}
