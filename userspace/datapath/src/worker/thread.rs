//! One worker's thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread::JoinHandle;

use crossbeam_channel::{Receiver, Sender};
use wirepace_core::findings::Error;
use wirepace_core::results::interruptions::worker_name;
use wirepace_core::{Context, Failure, Result};
use wirepace_sys::{cpu, tracepoints};

use super::sleep::{Sleeper, Wake};
use super::stalls::StallLog;
use crate::clock::now;
use crate::support::spawn;

/// Work that a worker polls. A task owns its state, and talks to other threads through wait-free queues.
pub trait Task: Send {
    /// Does what is due without blocking, and says when it next needs a turn. Returns the packets handled.
    fn poll(&mut self, wake: &mut Wake) -> u64;

    fn is_finished(&self) -> bool;

    /// Tasks that receive go first in a round, so that a request is answered in the same round.
    fn receives(&self) -> bool {
        false
    }
}

enum Command {
    Add(Box<dyn Task>),
    Exit,
}

#[derive(Default)]
struct Status {
    packets: AtomicU64,
    has_ended: AtomicBool,
    stalls: StallLog,
}

/// Marks the thread as ended even when it unwinds.
struct Running(Arc<Status>);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.has_ended.store(true, Ordering::Release);
    }
}

pub struct Worker {
    pub cpu: usize,
    pub thread_id: u32,
    commands: Sender<Command>,
    thread: JoinHandle<()>,
    status: Arc<Status>,
}

impl Worker {
    pub(super) fn start(cpu: usize) -> Result<Self> {
        let (commands, inbox) = crossbeam_channel::unbounded();
        let (pinned, pinning) = crossbeam_channel::bounded(1);
        let status = Arc::<Status>::default();
        let running = Running(status.clone());
        let thread = spawn(&worker_name(cpu), move || {
            if pinned.send(cpu::become_worker(cpu).map(|()| tracepoints::thread_id())).is_ok() {
                work(&inbox, &running.0);
            }
            drop(running);
        })?;
        let mut worker = Self { cpu, thread_id: 0, commands, thread, status };
        let action = format!("pin a worker to CPU {cpu}");
        worker.thread_id = pinning.recv().cannot(&action)?.cannot(&action)?;
        Ok(worker)
    }

    /// The worker polls the task from its next round on, until the task has finished.
    pub fn add(&self, task: impl Task + 'static) {
        // A worker that has died shows in `check_alive`.
        let _ = self.commands.send(Command::Add(Box::new(task)));
        self.wake();
    }

    pub fn wake(&self) {
        self.thread.thread().unpark();
    }

    pub fn is_alive(&self) -> bool {
        !self.status.has_ended.load(Ordering::Acquire)
    }

    /// Fails if a panic has ended the thread, and all its tasks with it.
    pub fn check_alive(&self) -> Result<()> {
        if self.is_alive() {
            return Ok(());
        }
        Err(Failure::of(Error::WorkerDied { cpu: self.cpu }))
    }

    pub fn stalls(&self) -> &StallLog {
        &self.status.stalls
    }

    /// The CPU time used and the packets handled since the worker started.
    pub(super) fn effort(&self) -> Option<(i64, u64)> {
        Some((cpu::thread_time_ns(&self.thread)?, self.status.packets.load(Ordering::Relaxed)))
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.commands.send(Command::Exit);
        self.wake();
    }
}

fn work(commands: &Receiver<Command>, status: &Status) {
    let mut tasks: Vec<Box<dyn Task>> = Vec::new();
    let mut sleeper = Sleeper::default();
    let (mut handled, mut round_began) = (0, now());
    loop {
        while !commands.is_empty() {
            match commands.recv() {
                Ok(Command::Add(task)) if task.receives() => tasks.insert(0, task),
                Ok(Command::Add(task)) => tasks.push(task),
                Ok(Command::Exit) | Err(_) => return,
            }
        }
        let (mut wake, handled_before) = (Wake::default(), handled);
        tasks.retain_mut(|task| {
            handled += task.poll(&mut wake);
            !task.is_finished()
        });
        status.packets.store(handled, Ordering::Relaxed);
        let slept = sleeper.sleep(wake);
        status.stalls.note(round_began, slept.from, handled - handled_before);
        status.stalls.note(slept.due, slept.until, 0);
        round_began = slept.until;
    }
}
