//! How to use a port, as a pure function of its facts and of what is asked of it.

use schemars::JsonSchema;
use serde::Serialize;

use super::driver::{self, TAILROOM_FIXES};
use super::facts::XdpAbilities;
use super::kernel_version::KernelVersion;
use super::known_faults::{self, KnownFault};
use crate::findings::{Error, Failure, Warning};
use crate::trial::{EndChoice, Engine, Mode};

/// The largest MTU that `xp_assign_dev` takes without multi-buffer, with chunks of 4 KiB.
pub const SINGLE_CHUNK_MTU: u32 = 3814;
const CHUNK_BYTES: u64 = 4096;
/// Receive memory for a trial's queues: 128 MiB, shared out within these bounds.
const RECEIVE_CHUNKS: u32 = 32_768;
const QUEUE_CHUNKS: (u32, u32) = (256, 8192);
const SEND_CHUNKS: u32 = 1024;
/// `auto` passes zero-copy over where it would lock more than this.
const MOST_LOCKED_BYTES: u64 = 256 << 20;
/// With many workers, it allows this much for each: a queue behind a NIC ring of 4096.
const MOST_LOCKED_BYTES_EACH: u64 = 36 << 20;
/// A flow whose packets are closer than this may be beyond copy mode.
const LEAST_COPY_GAP_NS: f64 = 1000.0;

/// All that the plan depends on. What the kernel doesn't tell is `None`.
#[derive(Clone, Debug, Default)]
pub struct PortFacts {
    pub name: String,
    pub driver: String,
    pub kernel: Option<KernelVersion>,
    pub is_ethernet: bool,
    /// `veth`, `bond` and so on; `None` for hardware.
    pub kind: Option<String>,
    pub mtu: u32,
    pub rx_queues: u32,
    pub tx_queues: u32,
    pub most_queue_pairs: Option<u32>,
    /// The descriptors of each of the NIC's receive rings.
    pub rx_ring: Option<u32>,
    pub xdp: Option<XdpAbilities>,
    /// Those of LRO and hardware GRO that are on.
    pub coalescing_offloads: Vec<String>,
    /// Whether GRO is on, which generic XDP suspends for all of the port's traffic (`netif_elide_gro`).
    pub has_gro: bool,
    /// Whether the NIC holds its interrupts back.
    pub is_moderated: bool,
    /// Whether the kernel's pages are larger than 4 KiB.
    pub has_large_pages: bool,
    /// The CPUs that the host could have, and those online.
    pub cpus: Option<(u32, u32)>,
}

/// What one end of a trial asks of a port.
#[derive(Clone, Copy, Debug, Default)]
pub struct Demand {
    pub sends: bool,
    /// The user allows the port to be reset and changed.
    pub is_named: bool,
    /// The user chose the mode, so a known fault is a warning.
    pub insists: bool,
    /// Kernel sockets would not do.
    pub needs_xdp: bool,
    pub verifies: bool,
    /// The user's choice of receive buffers for each queue.
    pub ring: Option<u32>,
    /// How many flows are set up together. No more queues than that are bound for them.
    pub flows: usize,
    /// The most workers that send. Only so many queues get memory for sending.
    pub senders: usize,
}

/// The shape of one queue's socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueuePlan {
    pub multi_buffer: bool,
    pub receive_chunks: u32,
    pub send_chunks: u32,
}

/// A mode that the port's facts rule out.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct RuledOut {
    pub mode: Mode,
    pub code: String,
    pub reason: String,
    pub remedy: Option<String>,
}

/// What `auto` tries first at one end of a flow.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct EndPlan {
    pub mode: Mode,
    pub passed_over: Vec<RuledOut>,
    /// The queues that get an AF_XDP socket.
    pub queues: u32,
    /// The buffers of each one's fill ring.
    pub fill_ring: Option<u32>,
    pub locked_bytes: u64,
    pub link_may_drop: bool,
    /// The offloads that are off while the program is attached.
    pub offloads_switched_off: Vec<String>,
}

/// The plan for one flow of whole frames.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct PortPlan {
    pub interface: String,
    /// Whether this is the plan for a port that `--interface` or `--loop` names.
    pub named: bool,
    pub sender: EndPlan,
    pub receiver: EndPlan,
    /// Where workers may run.
    pub cpus: Vec<usize>,
}

impl PortFacts {
    /// Why the mode can't or mustn't be used, or else the warning that goes with it, if any.
    pub fn check(&self, mode: Mode, demand: &Demand) -> Result<Option<Warning>, Error> {
        if mode.engine() == Engine::Xdp {
            self.check_device()?;
        }
        let warning = match mode {
            Mode::ZeroCopy => self.check_zero_copy(demand)?,
            Mode::Native => self.check_native(demand).map(|()| None)?,
            Mode::Generic => self.check_generic(demand)?,
            _ => None,
        };
        match self.unmended(known_faults::of_mode(&self.driver, mode, self.mtu)) {
            Some(fault) if demand.insists => Ok(Some(Warning::UnmendedDriver { driver: self.driver.clone(), fault })),
            Some(fault) => Err(Error::UnmendedDriver { driver: self.driver.clone(), fault }),
            None => Ok(warning),
        }
    }

    /// Why IP packets of this size mustn't go whole to a socket in the mode, though their heads may be taken.
    pub fn check_whole_frames(&self, mode: Mode, packet_bytes: u32) -> Result<(), Error> {
        let fault = self.unmended(known_faults::of_whole_frames(&self.driver, mode, packet_bytes));
        fault.map_or(Ok(()), |fault| Err(Error::UnmendedDriver { driver: self.driver.clone(), fault }))
    }

    /// Why a flow that must leave on time shouldn't be sent in the mode, or else the warning that goes with it, if any.
    /// `gap_ns` is between the packets of all its sub-flows, and `has_choice` is whether copy mode may be used.
    pub fn check_pacing(&self, mode: Mode, gap_ns: Option<f64>, has_choice: bool) -> Result<Option<Warning>, Error> {
        if mode != Mode::ZeroCopy || !self.is_moderated || !driver::sends_by_interrupt(&self.driver) {
            return Ok(None);
        }
        let (driver, interface) = (self.driver.clone(), self.name.clone());
        if has_choice && gap_ns.is_none_or(|gap_ns| gap_ns >= LEAST_COPY_GAP_NS) {
            return Err(Error::ModerationHoldsFrames { driver, interface });
        }
        Ok(Some(Warning::SenderModeration { interface }))
    }

    /// What the fault does, unless this kernel is known to have its fix.
    fn unmended(&self, fault: Option<KnownFault>) -> Option<String> {
        let is_mended = |fault: &KnownFault| self.kernel.is_some_and(|kernel| kernel.has_fix(fault.fixes));
        fault.filter(|fault| !is_mended(fault)).map(|fault| fault.effect.into())
    }

    /// Whether the interface is of a kind that AF_XDP can serve.
    pub fn check_device(&self) -> Result<(), Error> {
        let interface = self.name.clone();
        match self.kind.as_deref() {
            _ if !self.is_ethernet => Err(Error::NotEthernet { interface }),
            None | Some("veth" | "tun") => Ok(()),
            Some("bond") => Err(Error::IsBond { interface }),
            Some(kind) => Err(Error::NoOwnQueues { interface, kind: kind.into() }),
        }
    }

    fn check_generic(&self, demand: &Demand) -> Result<Option<Warning>, Error> {
        let interface = self.name.clone();
        match self.coalescing_offloads.first() {
            _ if demand.is_named => Ok(None),
            Some(offload) => Err(Error::OffloadWouldChange { interface, offload: offload.clone() }),
            None if !self.has_gro => Ok(None),
            None if demand.needs_xdp => Ok(Some(Warning::GroSuspended { interface })),
            None => Err(Error::GroWouldStop { interface }),
        }
    }

    fn check_native(&self, demand: &Demand) -> Result<(), Error> {
        let (driver, interface, mtu) = (self.driver.clone(), self.name.clone(), self.mtu);
        let resets = driver::native_attach_resets(&driver);
        if let Some(offload) = self.coalescing_offloads.iter().find(|on| driver::refuses_native_with(&driver, on)) {
            return Err(Error::OffloadStopsNative { driver, interface, offload: offload.clone() });
        }
        if let Some(most_cpus) = driver::most_cpus(&driver)
            && self.cpus.is_some_and(|(possible, _)| possible > most_cpus)
        {
            return Err(Error::TooManyCpusForNative { driver, most_cpus });
        }
        // Where an attempt costs no reset, the driver's own answer is the better evidence.
        if resets && self.xdp.is_some_and(|xdp| !xdp.native) {
            return Err(Error::NativeNotOffered { driver, interface });
        }
        if let Some(most_mtu) = driver::single_buffer_mtu(&driver, self.has_large_pages).filter(|most| mtu > *most)
            && !self.xdp.is_some_and(|xdp| xdp.multi_buffer)
        {
            return Err(Error::MtuStopsNative { driver, interface, mtu, most_mtu });
        }
        if resets && !demand.is_named {
            return Err(Error::LinkWouldReset { driver, interface });
        }
        Ok(())
    }

    fn check_zero_copy(&self, demand: &Demand) -> Result<Option<Warning>, Error> {
        let (driver, interface, mtu) = (self.driver.clone(), self.name.clone(), self.mtu);
        if driver == "veth" {
            return Err(Error::VethHasNoZeroCopy {});
        }
        let is_offered = match self.xdp {
            Some(xdp) if mtu > SINGLE_CHUNK_MTU => xdp.zero_copy_multi_buffer,
            Some(xdp) => xdp.zero_copy,
            None => demand.insists || mtu <= SINGLE_CHUNK_MTU && !driver::lacked_zero_copy(&driver),
        };
        if !is_offered {
            return Err(Error::ZeroCopyNotOffered { driver, interface, mtu });
        }
        self.check_native(demand)?;
        let cpus = self.cpus.map_or(1, |(possible, _)| possible);
        if self.most_queue_pairs.is_some_and(|most| driver::adds_queues_for_xdp(&driver, most, cpus)) {
            return Err(Error::AddedQueueFault { driver, interface });
        }
        let least_buffers = self.least_fill_ring();
        if demand.ring.is_some_and(|ring| ring.checked_next_power_of_two().unwrap_or(ring) < least_buffers) {
            return Err(Error::FillRingTooSmall { interface, least_buffers });
        }
        if self.breaks_chained_pass() {
            if !demand.insists {
                return Err(Error::ChainedPassFault { driver, mtu });
            }
            if demand.verifies && !demand.sends && !self.kernel.is_some_and(|kernel| kernel.has_fix(TAILROOM_FIXES)) {
                return Err(Error::TailroomFault { driver, mtu });
            }
            return Ok(Some(Warning::ChainedPassFault { driver, interface }));
        }
        let wakes_wrongly = |(possible, online)| driver::wakes_wrong_vector(&driver, possible, online);
        if !demand.sends && self.rx_queues > 1 && self.cpus.is_some_and(wakes_wrongly) {
            if !demand.insists {
                return Err(Error::WakeUpFault { driver, interface });
            }
            return Ok(Some(Warning::WakeUpFault { driver, interface }));
        }
        let locked_bytes = self.locked_bytes(true, demand);
        let most_bytes = MOST_LOCKED_BYTES.max(MOST_LOCKED_BYTES_EACH * demand.senders.min(demand.flows) as u64);
        if locked_bytes > most_bytes && !demand.insists && demand.ring.is_none() {
            return Err(Error::ZeroCopyLocksTooMuch { interface, needed_kib: locked_bytes >> 10 });
        }
        Ok(None)
    }

    /// Whether a jumbo frame for the stack may harm the kernel, if it arrives on a zero-copy queue.
    pub fn breaks_chained_pass(&self) -> bool {
        let is_unmended = |fixes| !self.kernel.is_some_and(|kernel| kernel.has_fix(fixes));
        self.mtu > SINGLE_CHUNK_MTU && driver::chained_pass_fixes(&self.driver).is_some_and(is_unmended)
    }

    /// A zero-copy driver takes a whole ring of buffers, and asks to be woken for as long as it gets fewer.
    fn least_fill_ring(&self) -> u32 {
        self.rx_ring.map_or(0, |ring| (ring.min(1 << 20) * 2).next_power_of_two())
    }

    pub fn queues_in_use(&self, demand: &Demand) -> u32 {
        (self.rx_queues as usize).min(demand.flows).max(1) as u32
    }

    pub fn queue(&self, number: u32, zero_copy: bool, demand: &Demand) -> QueuePlan {
        let share = (RECEIVE_CHUNKS / self.queues_in_use(demand)).clamp(QUEUE_CHUNKS.0, QUEUE_CHUNKS.1);
        let least = if zero_copy { self.least_fill_ring() } else { 0 };
        let can_send = number < self.tx_queues && (number as usize) < demand.senders;
        QueuePlan {
            // Zero-copy drivers without multi-buffer refuse the flag, even for small frames.
            multi_buffer: !zero_copy || self.mtu > SINGLE_CHUNK_MTU,
            receive_chunks: demand.ring.unwrap_or(least.max(1 << share.ilog2())),
            send_chunks: if can_send { SEND_CHUNKS } else { 0 },
        }
    }

    /// The most that the flows' queues lock.
    pub fn locked_bytes(&self, zero_copy: bool, demand: &Demand) -> u64 {
        let chunks =
            |queue: QueuePlan| u64::from(queue.receive_chunks).next_power_of_two() + u64::from(queue.send_chunks);
        (0..self.queues_in_use(demand)).map(|number| chunks(self.queue(number, zero_copy, demand)) * CHUNK_BYTES).sum()
    }

    /// Whether the mode's program may take the link down as it comes and goes.
    pub fn link_may_drop(&self, mode: Mode) -> bool {
        match mode {
            Mode::ZeroCopy | Mode::Native => driver::native_attach_resets(&self.driver),
            // `virtnet_set_features` only sends a command. bnxt, mlx5 and ixgbe reopen the NIC.
            Mode::Generic => !self.coalescing_offloads.is_empty() && self.driver != "virtio_net",
            _ => false,
        }
    }

    pub fn plan_end(&self, demand: &Demand) -> EndPlan {
        let mut passed_over = Vec::new();
        let mut is_allowed = |mode: &Mode| {
            let Err(error) = self.check(*mode, demand) else { return true };
            let Failure { code, message, hint, .. } = Failure::of(error);
            passed_over.push(RuledOut { mode: *mode, code, reason: message, remedy: hint });
            false
        };
        let mode = EndChoice::default().ladder(demand.sends).into_iter().find(&mut is_allowed).unwrap_or(Mode::Batched);
        let (binds, zero_copy) = (mode.engine() == Engine::Xdp, mode == Mode::ZeroCopy);
        EndPlan {
            mode,
            passed_over,
            queues: if binds { self.queues_in_use(demand) } else { 0 },
            fill_ring: binds.then(|| self.queue(0, zero_copy, demand).receive_chunks),
            locked_bytes: if binds { self.locked_bytes(zero_copy, demand) } else { 0 },
            link_may_drop: self.link_may_drop(mode),
            offloads_switched_off: if mode == Mode::Generic { self.coalescing_offloads.clone() } else { Vec::new() },
        }
    }

    pub fn plan(&self, named: bool, cpus: Vec<usize>) -> PortPlan {
        let demand = Demand { is_named: named, flows: 1, senders: cpus.len(), ..Demand::default() };
        let (sender, receiver) = (self.plan_end(&Demand { sends: true, ..demand }), self.plan_end(&demand));
        PortPlan { interface: self.name.clone(), named, sender, receiver, cpus }
    }
}
