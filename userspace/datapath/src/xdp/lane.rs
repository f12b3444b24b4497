//! One worker's share of an interface: some of its queues, and the flows on them.

use std::sync::Arc;

use crossbeam_channel::{Receiver as Inbox, Sender as Outbox};
use wirepace_sys::head_ring::HeadRing;

use super::input::XdpInput;
use super::queue::{FlowFrames, QueueOut, SharedQueue};
use super::ring_table::RingTable;
use crate::clock::now;
use crate::receive::{Flows, ReceiveTask, Receiver};
use crate::send::Sender;
use crate::worker::{Task, Wake, Worker};

pub(super) enum Command {
    AddQueue(u32, Box<SharedQueue>),
    /// The queue goes back by this channel, since closing a socket waits for the kernel.
    TakeQueue(u32, Outbox<Box<SharedQueue>>),
    AddRings(Vec<HeadRing>),
    AddReceiver(Box<Receiver>),
    AddSender(Box<QueueSender>),
    Close,
}

pub(super) struct QueueSender {
    pub queue: u32,
    pub sender: Sender,
    pub frames: FlowFrames,
}

/// The port's end of a lane. Dropping it ends the lane.
pub(super) struct LaneHandle {
    pub worker: Arc<Worker>,
    commands: Outbox<Command>,
    pub rings: RingTable,
}

impl LaneHandle {
    pub fn start(worker: Arc<Worker>) -> Self {
        let (commands, inbox) = crossbeam_channel::unbounded();
        let receiving = ReceiveTask::new(XdpInput::default(), Flows::new(worker.cpu));
        worker.add(Lane { receiving, senders: Vec::new(), commands: inbox, is_closed: false });
        Self { worker, commands, rings: RingTable::default() }
    }

    pub fn tell(&self, command: Command) {
        // If the worker has died, its flows find that out.
        let _ = self.commands.send(command);
        self.worker.wake();
    }

    /// `None` if the worker has died, and the queue with it.
    pub fn take_queue(&self, number: u32) -> Option<Box<SharedQueue>> {
        let (give, take) = crossbeam_channel::bounded(1);
        self.tell(Command::TakeQueue(number, give));
        take.recv().ok()
    }
}

impl Drop for LaneHandle {
    fn drop(&mut self) {
        self.tell(Command::Close);
    }
}

struct Lane {
    receiving: ReceiveTask<XdpInput, Flows>,
    senders: Vec<QueueSender>,
    commands: Inbox<Command>,
    is_closed: bool,
}

impl Lane {
    #[cold]
    fn obey(&mut self) {
        let ReceiveTask { input, sink, .. } = &mut self.receiving;
        while let Ok(command) = self.commands.try_recv() {
            match command {
                Command::AddQueue(number, queue) => input.add_queue(number, queue),
                Command::TakeQueue(number, give) => {
                    if let Some(queue) = input.take_queue(number) {
                        // The port is waiting for it.
                        let _ = give.send(queue);
                    }
                }
                Command::AddRings(rings) => input.add_rings(rings),
                Command::AddReceiver(receiver) => sink.add(receiver),
                Command::AddSender(sender) => self.senders.push(*sender),
                Command::Close => self.is_closed = true,
            }
        }
        self.receiving.poll_soon();
    }
}

impl Task for Lane {
    #[inline]
    fn poll(&mut self, wake: &mut Wake) -> u64 {
        if !self.commands.is_empty() {
            self.obey();
        }
        let mut packets = self.receiving.poll(wake);
        self.senders.retain_mut(|QueueSender { queue, sender, frames }| {
            let Some(shared) = self.receiving.input.queue(*queue) else { return false };
            packets += sender.poll(&mut QueueOut { shared, frames }, now, wake);
            !sender.is_finished()
        });
        packets
    }

    fn is_finished(&self) -> bool {
        self.is_closed
    }

    fn receives(&self) -> bool {
        true
    }
}
