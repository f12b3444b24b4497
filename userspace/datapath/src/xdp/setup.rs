//! The steps of setting an interface up, in the order that drivers want: attach, fill, bind, enter in the map.

use std::ops::Range;
use std::os::fd::AsFd;
use std::thread;
use wirepace_core::host::driver::may_ask_for_transmit_stamps;

use wirepace_core::findings::{Error, Note, Notice};
use wirepace_core::host::port_plan::{Demand, PortFacts, QueuePlan};
use wirepace_core::packet::probe::pattern;
use wirepace_core::trial::Mode;
use wirepace_core::{Context, Failure, Result};
use wirepace_sys::ebpf::{HEAD_BYTES, QUEUES};
use wirepace_sys::head_ring::HeadRing;
use wirepace_sys::link::Link;
use wirepace_sys::program::{Attachment, Program};
use wirepace_sys::xsk::{self, CHUNK, Options, Queue, Stage};
use wirepace_sys::{cpu, ethtool, netdev};

use super::diagnosis;
use crate::memory::require_memory;
use crate::nic::{Nic, RestoreOffloads};

/// What the kernel leaves of a chunk for a received frame, at worst and in copy mode.
const ZERO_COPY_BUFFER: u32 = 3456;
const COPY_BUFFER: u32 = CHUNK as u32 - 256;
/// A ring buffer of 4 MiB holds this many heads, which is 2 ms of the smallest frames at 10 Gbit/s.
const RING_HEADS: u32 = 30_000;
/// A flow that arrives on more queues than this has smaller ring buffers, each of which takes less of it.
const MOST_FULL_RINGS: u32 = 8;

/// What a flow asks of an interface.
#[derive(Clone)]
pub struct Need {
    pub nic: Nic,
    pub mode: Mode,
    pub facts: PortFacts,
    pub demand: Demand,
    pub busy_poll: bool,
    /// Where to run, best first.
    pub cpus: Vec<usize>,
}

impl Need {
    /// Whether the mode's XDP program is native. `None` if it needs no program.
    pub fn native(&self) -> Option<bool> {
        match self.mode {
            Mode::ZeroCopy | Mode::Native => Some(true),
            Mode::Generic => Some(false),
            _ => None,
        }
    }

    pub fn is_zero_copy(&self) -> bool {
        self.mode == Mode::ZeroCopy
    }

    /// Heads need no socket, unless it is there to give the NIC its buffers or to poll the driver.
    pub fn binds_for_heads(&self) -> bool {
        self.is_zero_copy() || self.busy_poll
    }

    /// The number of the NIC's clock, if its queues will tell when a frame left. Only frames in one buffer have room
    /// for that request.
    pub fn transmit_clock(&self) -> Option<u32> {
        let is_safe = may_ask_for_transmit_stamps(&self.facts.driver, self.facts.kernel?);
        let has_room = self.is_zero_copy() && !self.facts.queue(0, true, &self.demand).multi_buffer;
        let is_offered =
            || netdev::xdp_features(self.nic.port.index).is_some_and(|features| features.transmit_timestamps);
        (is_safe && has_room && is_offered()).then(|| ethtool::stamping_clock(&self.nic.port.name))?
    }

    /// The queues that can send. More than there are workers would gain nothing.
    pub fn send_queues(&self) -> u32 {
        let (receiving, sending) = self.nic.queues();
        sending.min(receiving).min(self.cpus.len().min(self.demand.senders) as u32)
    }
}

/// Whether the interface, and this process's privileges, allow the mode at all. It changes nothing. `notify` hears of a
/// known fault in a mode that the user insists on.
pub fn check_usable(need: &Need, notify: &dyn Fn(Notice)) -> Result<()> {
    let name = &need.nic.port.name;
    need.facts.check_device().map_err(Failure::of)?;
    let checked = need.facts.check(need.mode, &need.demand);
    // No privilege would help a mode that the port lacks.
    if !matches!(checked, Err(Error::VethHasNoZeroCopy {} | Error::ZeroCopyNotOffered { .. })) {
        diagnosis::check_privileges(need.native().is_some())?;
    }
    if let Some(warning) = checked.map_err(Failure::of)? {
        notify(warning.into());
    }
    if need.nic.queues().0 as usize > QUEUES {
        return Err(Failure::of(Error::TooManyQueues { interface: name.clone(), most_queues: QUEUES as u32 }));
    }
    Ok(())
}

/// Our XDP program on an interface, for as long as this lives.
pub struct Attached {
    _attachment: Attachment,
    /// Dropped after the attachment.
    pub restore: RestoreOffloads,
    pub program: Program,
    pub native: bool,
    pub link_may_drop: bool,
}

impl Attached {
    /// Call `check_usable` first. `notify` hears if the link may drop.
    pub fn new(need: &Need, native: bool, notify: &dyn Fn(Notice)) -> Result<Self> {
        let (nic, interface) = (&need.nic, need.nic.port.index);
        if let Some(id) = Link::by_index(interface).cannot(format!("read {}", nic.port.name))?.xdp_program {
            return Err(Failure::of(Error::OtherProgram { interface: nic.port.name.clone(), program_id: id }));
        }
        let link_may_drop = need.facts.link_may_drop(need.mode);
        if link_may_drop {
            notify(Note::Attaching { interface: nic.port.name.clone() }.into());
        }
        // A sender loads the stamping variant too, since a later flow may receive. A path check shows if stamps come.
        let can_stamp = native && ethtool::stamping_clock(&nic.port.name).is_some();
        let stamping = can_stamp.then(|| Program::load(Some(interface)).ok()).flatten();
        let program = stamping
            .map_or_else(|| Program::load(None), Ok)
            .map_err(|error| Failure::of(Error::ProgramRefused { error: error.to_string() }))?;
        let offloads = if native { Vec::new() } else { need.facts.coalescing_offloads.clone() };
        let restore = RestoreOffloads::new(&nic.port.name, offloads)?;
        let attachment =
            program.attach(interface, native).map_err(|error| diagnosis::attach_failed(nic, native, &error))?;

        Ok(Self { _attachment: attachment, restore, program, native, link_may_drop })
    }

    /// Lets the program redirect the queue's frames to `socket`.
    pub fn serve_queue(&self, number: u32, socket: &xsk::Socket) -> Result<()> {
        self.program.serve_queue(number, socket.as_fd()).cannot("enter an AF_XDP socket in the XDP program's map")
    }
}

/// Runs `work` on the workers' CPUs, so that the memory that it touches first lands on their NUMA node.
fn near_workers<T: Send>(cpus: &[usize], work: impl FnOnce() -> T + Send) -> std::io::Result<T> {
    let confined = || cpu::confine(cpus).map(|()| work());
    thread::scope(|scope| scope.spawn(confined).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Binds a socket to one queue.
pub fn open_queue(need: &Need, number: u32) -> Result<(Queue, Options)> {
    let (queues_in_use, zero_copy) = (need.facts.queues_in_use(&need.demand), need.is_zero_copy());
    let QueuePlan { multi_buffer, receive_chunks, send_chunks } = need.facts.queue(number, zero_copy, &need.demand);
    let (interface, busy_poll) = (need.nic.port.index, need.busy_poll);
    let mut options =
        Options { interface, queue: number, zero_copy, multi_buffer, receive_chunks, send_chunks, busy_poll };
    require_memory(options.locked_bytes() as u64)?;
    let open_one = if need.transmit_clock().is_some() { Queue::open_stamping } else { Queue::open };
    let open = |options: Options| {
        near_workers(&need.cpus, || open_one(&options, pattern())).unwrap_or_else(|error| Err((Stage::Memory, error)))
    };
    let opened = match open(options) {
        // Kernels before 6.6 don't know the flag for multi-buffer.
        Err((Stage::Bind, error)) if !zero_copy && error.raw_os_error() == Some(libc::EINVAL) => {
            options.multi_buffer = false;
            open(options)
        }
        opened => opened,
    };
    let queue = opened.map_err(|failure| diagnosis::open_failed(&need.nic, &options, queues_in_use, failure))?;
    Ok((queue, options))
}

/// Makes the ring buffers that the XDP program will know by these indices.
pub fn open_rings(need: &Need, attached: &Attached, indices: Range<u32>) -> Result<Vec<HeadRing>> {
    let rings = (indices.len() as u32).max(1);
    let heads = need.demand.ring.unwrap_or(RING_HEADS / rings.div_ceil(MOST_FULL_RINGS));
    require_memory(u64::from(rings) * (u64::from(heads) * HEAD_BYTES as u64).next_power_of_two())?;
    let add = || indices.map(|index| attached.program.add_ring(index, heads)).collect();
    near_workers(&need.cpus, add).and_then(|rings| rings).cannot("make a ring buffer for heads")
}

/// How many whole frames of this size a queue holds, or why it can't receive them.
pub fn frames_in_queue(options: &Options, frame_bytes: u32) -> Result<usize> {
    if frame_bytes > COPY_BUFFER && !options.multi_buffer {
        return Err(Failure::of(Error::NoMultiBuffer { sending: false }));
    }
    Ok((options.receive_chunks / frame_bytes.div_ceil(ZERO_COPY_BUFFER)) as usize)
}
