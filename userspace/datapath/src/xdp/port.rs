//! The one owner of an interface's AF_XDP sockets and XDP program. A queue takes one UMEM, so all flows share these.
//!
//! A socket is bound only to a queue that a flow uses. The NIC chooses the queue that a flow arrives on, so a receiver
//! is registered first, and placed once a path check has shown its queue.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use wirepace_core::findings::{Error, Note, Notice};
use wirepace_core::host::placement::cpus_for_queue;
use wirepace_core::{Context, Failure, Result};
use wirepace_sys::ebpf::{Delivery, Iperf3Stream, RINGS, Rule, SLOTS, slot_of};
use wirepace_sys::head_ring::HeadRing;
use wirepace_sys::xsk::{self, Options, SINGLE_BUFFER_PAYLOAD};

use super::lane::{Command, LaneHandle, QueueSender};
use super::queue::FlowFrames;
use super::ring_table::{Arrivals, RingTable, Rings};
use super::setup::{Attached, Need, frames_in_queue, open_queue, open_rings};
use super::users::Users;
use crate::nic::Nic;
use crate::receive::Receiver;
use crate::send::Sender;
use crate::support::random;
use crate::worker::{Lease, Pool};

/// Queues that stay bound with no flow, for an experiment's next trials. Binding takes time, and resets some links.
const MOST_IDLE_QUEUES: usize = 4;
/// Four queues of the usual size. Larger NIC rings make larger queues, of which fewer are kept.
const MOST_IDLE_BYTES: usize = 144 << 20;

struct BoundQueue {
    /// Of the worker that polls it.
    cpu: usize,
    socket: Arc<xsk::Socket>,
    options: Options,
    flows: Users,
    senders: Users,
    /// If not, it was bound only to show that the mode works.
    has_had_flow: bool,
}

pub struct Port {
    pool: Arc<Pool>,
    /// The MTU that the queues were bound at.
    mtu: u32,
    queues: BTreeMap<u32, BoundQueue>,
    /// By CPU.
    lanes: BTreeMap<usize, LaneHandle>,
    attached: Option<Arc<Attached>>,
    /// The XDP program's slots that are taken, each for as long as its rule lives.
    slots: BTreeMap<usize, Users>,
    /// While there is any flow, the program stays as it is.
    flows: Users,
    /// Receivers that will need a socket, and have yet to learn on which queue.
    unplaced: Users,
    /// Flows whose jumbo frames go to the kernel's stack.
    jumbo_sockets: Users,
}

impl Port {
    pub fn new(pool: Arc<Pool>) -> Self {
        Self {
            pool,
            mtu: 0,
            queues: BTreeMap::new(),
            lanes: BTreeMap::new(),
            attached: None,
            slots: BTreeMap::new(),
            flows: Users::default(),
            unplaced: Users::default(),
            jumbo_sockets: Users::default(),
        }
    }

    /// Attaches the program that the mode needs, if any. `notify` hears of anything that will take a while.
    pub fn attach(&mut self, need: &Need, notify: &dyn Fn(Notice)) -> Result<()> {
        self.forget_dead_workers();
        if need.is_zero_copy() && self.jumbo_sockets.count() > 0 && need.facts.breaks_chained_pass() {
            return Err(Failure::of(Error::JumboFramesUnsafe { interface: need.nic.port.name.clone() }));
        }
        let native = need.native();
        let is_wrong = self.attached.as_ref().zip(native).is_some_and(|(attached, native)| attached.native != native);
        if is_wrong && self.flows.count() > 0 {
            return Err(in_another_mode(&need.nic));
        }
        if is_wrong || self.mtu != need.nic.port.mtu && self.flows.count() == 0 {
            self.close_all();
            self.mtu = need.nic.port.mtu;
        }
        self.attached.take_if(|_| is_wrong);
        if let Some(native) = native.filter(|_| self.attached.is_none()) {
            self.attached = Some(Arc::new(Attached::new(need, native, notify)?));
        }
        Ok(())
    }

    pub fn offloads_switched_off(&self) -> &[String] {
        self.attached.as_ref().map_or(&[], |attached| &attached.restore.offloads)
    }

    /// Makes sure that a socket is bound in the mode needed, which shows that the mode works. Returns its options.
    pub fn bind_any(&mut self, need: &Need) -> Result<Options> {
        if self.queues.values().any(|queue| queue.options.zero_copy != need.is_zero_copy()) {
            if self.unplaced.count() > 0 || self.queues.values().any(|queue| queue.flows.count() > 0) {
                return Err(in_another_mode(&need.nic));
            }
            self.close_queues(|_| true);
        }
        if let Some(queue) = self.queues.values().next() {
            return Ok(queue.options);
        }
        let worker = self.pool.lease(&need.cpus)?;
        self.bind(need, 0, &worker)
    }

    /// How many whole frames of this size a flow's queue will hold, or why it can't receive them.
    pub fn frame_capacity(&mut self, need: &Need, frame_bytes: u32) -> Result<usize> {
        frames_in_queue(&self.bind_any(need)?, frame_bytes)
    }

    pub fn has_zero_copy_flows(&self) -> bool {
        let is_in_use = |queue: &BoundQueue| queue.flows.count() > 0 || self.unplaced.count() > 0;
        self.queues.values().any(|queue| queue.options.zero_copy && is_in_use(queue))
    }

    pub fn is_attached(&self) -> bool {
        self.attached.is_some()
    }

    /// Detaches unless flows need the program. Left on, it would slow the kernel's receive path and switch off GRO.
    pub fn stand_aside(&mut self, nic: &Nic, notify: &dyn Fn(Notice)) {
        let Some(attached) = self.attached.take_if(|_| self.flows.count() == 0) else { return };
        if attached.link_may_drop {
            notify(Note::Detaching { interface: nic.port.name.clone() }.into());
        }
        self.close_all();
    }

    /// Unbinds zero-copy queues if the driver would mishandle a jumbo frame for the stack on them.
    pub fn make_jumbo_frames_safe(&mut self, nic: &Nic) -> Result<()> {
        if !self.queues.values().any(|queue| queue.options.zero_copy) || !nic.facts().breaks_chained_pass() {
            return Ok(());
        }
        if self.flows.count() > 0 {
            return Err(Failure::of(Error::JumboFramesUnsafe { interface: nic.port.name.clone() }));
        }
        self.close_queues(|_| true);
        Ok(())
    }

    /// Keeps jumbo frames safe on their way to a socket, for as long as the result lives.
    pub fn admit_jumbo_socket(&mut self, nic: &Nic) -> Result<Users> {
        self.make_jumbo_frames_safe(nic).map(|()| self.jumbo_sockets.clone())
    }

    /// Has the XDP program take a flow's packets, under a random token whose slot is free. They go nowhere yet.
    pub fn register(&mut self, rule: Rule, needs_socket: bool) -> Result<FlowRule> {
        self.slots.retain(|_, users| users.count() > 0);
        if self.slots.len() == SLOTS {
            return Err(Failure::of(Error::FlowTableFull { flows: SLOTS as u32 }));
        }
        let token = loop {
            let token = u32::from_ne_bytes(random()?);
            if !self.slots.contains_key(&slot_of(token)) {
                break token;
            }
        };
        let registered = FlowRule {
            attached: Arc::downgrade(self.attached()?),
            rule: Rule { token, ..rule },
            unplaced: needs_socket.then(|| self.unplaced.clone()),
            rings: None,
            iperf3: None,
            _slot: self.slots.entry(slot_of(token)).or_default().clone(),
            _flow: self.flows.clone(),
        };
        registered.deliver(Delivery::Nowhere)?;
        Ok(registered)
    }

    /// The least loaded worker, and how many of a flow's heads can wait for it.
    pub fn worker_for_heads(&mut self, need: &Need, arrivals: Arrivals) -> Result<(Lease, usize)> {
        let worker = self.pool.lease(&need.cpus)?;
        let capacity = self.rings_of(need, &worker, arrivals)?.capacity;
        Ok((worker, capacity as usize))
    }

    /// Has the XDP program deliver a flow's heads to the worker.
    pub fn place_on_ring(
        &mut self,
        need: &Need,
        rule: &mut FlowRule,
        worker: &Lease,
        arrivals: Arrivals,
    ) -> Result<()> {
        let rings = self.rings_of(need, worker, arrivals)?;
        rule.deliver(rings.delivery())?;
        rule.rings = Some(rings.flows);
        Ok(())
    }

    /// Puts a flow on the worker of the queue that it arrives on, with a socket there. Without `heads`, its frames
    /// go whole to that socket.
    pub fn place_on_queue(
        &mut self,
        need: &Need,
        rule: &mut FlowRule,
        number: u32,
        heads: Option<Arrivals>,
    ) -> Result<QueueUse> {
        let queue = self.use_queue(need, number)?;
        self.attached()?.serve_queue(number, &queue.socket)?;
        if let Some(arrivals) = heads {
            self.place_on_ring(need, rule, &queue.worker, arrivals)?;
        } else {
            let ring = self.rings_of(need, &queue.worker, Arrivals::Rare)?.indices.start;
            rule.deliver(Delivery::Socket { queue: number, ring })?;
        }
        rule.unplaced = None;
        self.close_idle_queues();
        Ok(queue)
    }

    /// Starts a placed flow's receiver.
    pub fn add_receiver(&mut self, worker: &Lease, receiver: Receiver) {
        self.lane(worker).tell(Command::AddReceiver(Box::new(receiver)));
    }

    /// Takes the send queue with the fewest senders, or fails if it can't send payloads of this size.
    pub fn take_send_queue(&mut self, need: &Need, payload_bytes: u32) -> Result<QueueUse> {
        let has_multi_buffer = self.bind_any(need)?.multi_buffer;
        if payload_bytes as usize > SINGLE_BUFFER_PAYLOAD && !has_multi_buffer {
            return Err(Failure::of(Error::NoMultiBuffer { sending: true }));
        }
        let senders = |number: &u32| self.queues.get(number).map_or(0, |queue| queue.senders.count());
        let number = (0..need.send_queues())
            .min_by_key(senders)
            .ok_or_else(|| Failure::of(Error::Internal { what: "no queue can send".into() }))?;
        let mut queue = self.use_queue(need, number)?;
        queue.users.extend(self.queues.get(&number).map(|bound| bound.senders.clone()));
        Ok(queue)
    }

    pub fn add_sender(&mut self, queue: &QueueUse, sender: Sender, frames: FlowFrames) {
        let sender = QueueSender { queue: queue.number, sender, frames };
        self.lane(&queue.worker).tell(Command::AddSender(Box::new(sender)));
    }

    fn attached(&self) -> Result<&Arc<Attached>> {
        self.attached.as_ref().ok_or_else(not_attached)
    }

    fn lane(&mut self, worker: &Lease) -> &mut LaneHandle {
        self.forget_dead_workers();
        self.lanes.entry(worker.cpu).or_insert_with(|| LaneHandle::start(worker.worker.clone()))
    }

    /// The worker's ring buffers for such heads, which are made when first needed.
    fn rings_of(&mut self, need: &Need, worker: &Lease, arrivals: Arrivals) -> Result<Rings> {
        if let Some(known) = self.lane(worker).rings.claim(arrivals) {
            return Ok(known);
        }
        let indices = RingTable::free_indices(self.lanes.values().map(|lane| &lane.rings), arrivals.rings())
            .ok_or_else(|| Failure::of(Error::TooManyWorkers { most_workers: RINGS }))?;
        let rings = open_rings(need, self.attached()?, indices.clone())?;
        let capacity = rings.first().map_or(0, HeadRing::capacity);
        let lane = self.lane(worker);
        lane.tell(Command::AddRings(rings));
        Ok(lane.rings.add(indices, capacity, arrivals))
    }

    fn bind(&mut self, need: &Need, number: u32, worker: &Lease) -> Result<Options> {
        let (queue, options) = open_queue(need, number)?;
        let socket = Arc::new(queue.kernel.try_clone().cannot("copy a socket")?);
        self.lane(worker).tell(Command::AddQueue(number, Box::new(queue.into())));
        let (flows, senders) = (Users::default(), Users::default());
        self.queues
            .insert(number, BoundQueue { cpu: worker.cpu, socket, options, flows, senders, has_had_flow: false });
        Ok(options)
    }

    /// A queue that has flows stays with its worker. Any other goes to the least loaded one.
    fn use_queue(&mut self, need: &Need, number: u32) -> Result<QueueUse> {
        self.forget_dead_workers();
        let bound_on = self.queues.get(&number).map(|queue| (queue.cpu, queue.flows.count() > 0));
        let worker = match bound_on {
            Some((cpu, true)) => self.pool.lease(&[cpu])?,
            _ => self.pool.lease(&cpus_for_queue(need.cpus.clone(), number, &need.nic.interrupts()))?,
        };
        match bound_on {
            None => self.bind(need, number, &worker).map(drop)?,
            Some((cpu, _)) if cpu != worker.cpu => self.move_queue(number, cpu, &worker),
            Some(_) => {}
        }
        let gone = || Failure::of(Error::WorkerDied { cpu: bound_on.map_or(worker.cpu, |(cpu, _)| cpu) });
        let queue = self.queues.get_mut(&number).ok_or_else(gone)?;
        queue.has_had_flow = true;
        let invalid_before = queue.socket.invalid_descriptors().cannot("read an AF_XDP socket's statistics")?;
        let refills_before = queue.options.zero_copy.then(|| queue.socket.empty_refills()).transpose();
        let refills_before = refills_before.cannot("read an AF_XDP socket's statistics")?;
        let (socket, users) = (queue.socket.clone(), vec![queue.flows.clone(), self.flows.clone()]);
        Ok(QueueUse { number, worker, socket, invalid_before, refills_before, users })
    }

    fn move_queue(&mut self, number: u32, from_cpu: usize, to: &Lease) {
        let Some(queue) = self.lanes.get(&from_cpu).and_then(|lane| lane.take_queue(number)) else {
            self.queues.remove(&number);
            return;
        };
        self.lane(to).tell(Command::AddQueue(number, queue));
        self.queues.entry(number).and_modify(|queue| queue.cpu = to.cpu);
    }

    fn forget_dead_workers(&mut self) {
        self.lanes.retain(|_, lane| lane.worker.is_alive());
        self.queues.retain(|_, queue| self.lanes.contains_key(&queue.cpu));
    }

    fn close_idle_queues(&mut self) {
        // A receiver that has yet to be placed may turn out to need any of them.
        if self.unplaced.count() > 0 {
            return;
        }
        let mut kept = 0;
        self.close_queues(|queue| {
            let is_idle = queue.flows.count() == 0;
            kept += usize::from(is_idle && queue.has_had_flow);
            is_idle
                && (!queue.has_had_flow
                    || kept > MOST_IDLE_QUEUES
                    || kept * queue.options.locked_bytes() > MOST_IDLE_BYTES)
        });
    }

    /// Returns the options of the sockets that it closed.
    fn unbind(&mut self, mut is_unwanted: impl FnMut(&BoundQueue) -> bool) -> Vec<Options> {
        let close = |(number, queue): (u32, BoundQueue)| {
            drop(self.lanes.get(&queue.cpu).and_then(|lane| lane.take_queue(number)));
            queue.options
        };
        self.queues.extract_if(.., |_, queue| is_unwanted(queue)).map(close).collect()
    }

    /// Returns when the driver has done with them, so that it can't drop the link after a later path check.
    fn close_queues(&mut self, is_unwanted: impl FnMut(&BoundQueue) -> bool) {
        for probe in self.unbind(is_unwanted).iter().filter_map(Options::release_probe) {
            // If this fails and the link does drop, the trial's own watch on the link says so.
            let _ = xsk::Queue::open(&probe, &[]);
        }
    }

    fn close_all(&mut self) {
        self.close_queues(|_| true);
        self.lanes.clear();
    }
}

impl Drop for Port {
    /// This thread may be in another namespace than the port, so it mustn't bind anything.
    fn drop(&mut self) {
        self.unbind(|_| true);
        self.lanes.clear();
    }
}

fn in_another_mode(nic: &Nic) -> Failure {
    Failure::of(Error::OtherModeInUse { interface: nic.port.name.clone() })
}

fn not_attached() -> Failure {
    Failure::of(Error::Internal { what: "no XDP program is attached".into() })
}

/// A flow's rule in the XDP program, for as long as this lives.
pub struct FlowRule {
    attached: Weak<Attached>,
    rule: Rule,
    unplaced: Option<Users>,
    rings: Option<Users>,
    iperf3: Option<Iperf3Stream>,
    _slot: Users,
    _flow: Users,
}

impl FlowRule {
    pub fn token(&self) -> u32 {
        self.rule.token
    }

    fn attached(&self) -> Result<Arc<Attached>> {
        self.attached.upgrade().ok_or_else(not_attached)
    }

    /// Only before the load, since it clears the counters.
    fn deliver(&self, delivery: Delivery) -> Result<()> {
        self.attached()?.program.set_rule(self.rule, delivery).cannot("register a flow with the XDP program")
    }

    /// Has the program take this stream's packets as the flow's.
    pub fn take_from(&mut self, stream: Iperf3Stream) -> Result<()> {
        self.attached()?
            .program
            .add_iperf3_stream(stream, self.rule)
            .cannot("register a stream with the XDP program")?;
        self.iperf3 = Some(stream);
        Ok(())
    }

    /// The queue on which the latest path check arrived.
    pub fn checked_queue(&self) -> Result<Option<u32>> {
        self.attached()?.program.checked_queue(self.token()).cannot("read the XDP program's counters")
    }

    /// The flow's packets on each queue, as the XDP program counted them.
    pub fn packets(&self) -> Result<Vec<u64>> {
        self.attached()?.program.packets(self.token()).cannot("read the XDP program's counters")
    }
}

impl Drop for FlowRule {
    fn drop(&mut self) {
        let Ok(attached) = self.attached() else { return };
        // Neither can fail for a key that is there.
        let _ = attached.program.remove_rule(self.rule.token);
        let _ = self.iperf3.map(|stream| attached.program.remove_iperf3_stream(stream, self.rule));
    }
}

/// A flow's use of a bound queue, for as long as this lives.
pub struct QueueUse {
    pub number: u32,
    pub worker: Lease,
    socket: Arc<xsk::Socket>,
    invalid_before: u64,
    /// `None` in copy mode.
    refills_before: Option<u64>,
    users: Vec<Users>,
}

impl QueueUse {
    /// Older kernels give a socket its driver context only with the first packet.
    pub fn can_busy_poll(&self) -> bool {
        self.socket.has_napi()
    }

    /// The socket's drops since it was opened, of any flow.
    pub fn receive_drops(&self) -> Result<u64> {
        self.socket.receive_drops().cannot("read an AF_XDP socket's statistics")
    }

    /// How often a zero-copy driver has found the fill ring empty during this use.
    pub fn empty_refills(&self) -> Result<Option<u64>> {
        let rise = |before: u64| self.socket.empty_refills().map(|now| now.saturating_sub(before));
        self.refills_before.map(rise).transpose().cannot("read an AF_XDP socket's statistics")
    }

    /// The kernel drops an invalid descriptor without a word, which would read as loss on the path.
    pub fn check_all_valid(&self) -> Result<()> {
        if self.socket.invalid_descriptors().is_ok_and(|invalid| invalid > self.invalid_before) {
            return Err(Failure::of(Error::InvalidDescriptors {}));
        }
        Ok(())
    }
}
