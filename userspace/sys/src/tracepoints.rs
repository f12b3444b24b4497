//! The programs on the kernel's tracepoints. A process loads them once, and attaches each only while a trial needs it.

mod drops;
mod support;
mod workers;

use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::{Duration, Instant};
use std::{env, fs, io, thread};

use libbpf_rs::{Link, Object};
use wirepace_ebpf::tracepoints::{Flow, PROGRAMS};

use crate::cgroup;
use crate::privileges::{Capability, missing};
use crate::program::{io_error, load};
pub use drops::DropWatch;
use support::lock;
pub use support::namespace_inode;
pub use workers::{WorkerWatch, thread_id};

/// Reading the kernel's types takes about half of this for a moment.
const MEMORY_TO_LOAD: u64 = 24 << 20;

/// Attaching straight after a detach waits tens of milliseconds for RCU, so a group stays this long for the next trial.
const LINGER: Duration = Duration::from_millis(250);

/// Programs that are attached together.
#[derive(Clone, Copy)]
pub enum Group {
    Scheduler,
    /// These can run for every packet.
    Interrupts,
    Drops,
}

impl Group {
    /// An exit comes before its entry, so that no entry is seen without it.
    fn programs(self) -> &'static [&'static str] {
        match self {
            Self::Scheduler => &["on_switch", "on_wakeup"],
            Self::Interrupts => &["on_irq_exit", "on_irq_entry", "on_soft_exit", "on_soft_entry"],
            Self::Drops => &["on_drop"],
        }
    }
}

/// A group stays attached until shortly after the last of these has gone, or until the process has.
pub struct Attached {
    tracepoints: &'static Tracepoints,
    links: Arc<Links>,
}

impl Drop for Attached {
    fn drop(&mut self) {
        self.tracepoints.linger(self.links.clone());
    }
}

#[derive(Default)]
struct Lingering {
    links: Vec<Arc<Links>>,
    /// Set while a thread waits to detach them.
    until: Option<Instant>,
}

struct Links(Vec<Link>);

impl Drop for Links {
    fn drop(&mut self) {
        self.0.drain(..).rev().for_each(drop);
    }
}

pub struct Tracepoints {
    programs: Mutex<(Object, [Weak<Links>; 3])>,
    lingering: Mutex<Lingering>,
    workers: Mutex<workers::Workers>,
    drops: drops::Drops,
}

/// What the host lacks for the programs, as far as that shows without loading them.
fn lack() -> Option<&'static str> {
    let has = |capabilities: &[Capability]| missing(capabilities).is_empty();
    if env::var_os("WIREPACE_TRACEPOINTS").is_some_and(|value| value == "off") {
        Some("WIREPACE_TRACEPOINTS is off")
    } else if !has(&[Capability::Bpf, Capability::Perfmon]) && !has(&[Capability::SysAdmin]) {
        Some("they need CAP_BPF and CAP_PERFMON")
    } else if fs::metadata("/sys/kernel/btf/vmlinux").is_err() {
        Some("they need a kernel with BTF")
    } else if cgroup::memory().is_some_and(|memory| memory.free_bytes < MEMORY_TO_LOAD) {
        Some("the cgroup's memory limit leaves no room to load them")
    } else {
        None
    }
}

impl Tracepoints {
    /// The first call loads them, and only that one needs `CAP_PERFMON`. The error says why there are none.
    pub fn shared() -> Result<&'static Self, &'static str> {
        static LOADED: OnceLock<Result<Tracepoints, String>> = OnceLock::new();
        let load = || match lack() {
            Some(lack) => Err(lack.to_owned()),
            None => Self::load().map_err(|error| format!("the kernel refused them ({error})")),
        };
        LOADED.get_or_init(load).as_ref().map_err(String::as_str)
    }

    fn load() -> io::Result<Self> {
        let object = load(PROGRAMS, None)?;
        Ok(Self {
            workers: Mutex::new(workers::Workers::new(&object)?),
            lingering: Mutex::default(),
            drops: drops::Drops::new(&object)?,
            programs: Mutex::new((object, Default::default())),
        })
    }

    pub fn attach(&'static self, group: Group) -> io::Result<Attached> {
        let (object, attached) = &mut *lock(&self.programs);
        if let Some(links) = attached[group as usize].upgrade() {
            return Ok(Attached { tracepoints: self, links });
        }
        let mut links = Links(Vec::new());
        for name in group.programs() {
            for program in object.progs_mut().filter(|program| program.name() == *name) {
                links.0.push(program.attach().map_err(io_error)?);
            }
        }
        let links = Arc::new(links);
        attached[group as usize] = Arc::downgrade(&links);
        Ok(Attached { tracepoints: self, links })
    }

    pub fn watch_worker(&'static self, cpu: usize, thread_id: u32) -> io::Result<WorkerWatch> {
        WorkerWatch::start(&self.workers, cpu, thread_id)
    }

    /// Empties the kernel's buffer, which holds about 4,000 events.
    pub fn take_events(&self) {
        lock(&self.workers).take_events();
    }

    pub fn watch_drops(&'static self, flow: Flow) -> io::Result<DropWatch> {
        DropWatch::start(&self.drops, flow)
    }

    fn linger(&'static self, links: Arc<Links>) {
        let detach_later = move || {
            loop {
                thread::sleep(LINGER);
                let mut lingering = lock(&self.lingering);
                if lingering.until <= Some(Instant::now()) {
                    *lingering = Lingering::default();
                    return;
                }
            }
        };
        let mut lingering = lock(&self.lingering);
        if lingering.until.is_some() || thread::Builder::new().name("detach".into()).spawn(detach_later).is_ok() {
            lingering.links.push(links);
            lingering.until = Some(Instant::now() + LINGER);
        }
    }

    /// Detaches at once the groups that no trial uses.
    pub fn detach_unused(&self) {
        lock(&self.lingering).links.clear();
    }
}
