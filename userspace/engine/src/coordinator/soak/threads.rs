//! A thread for each flow of a soak, and the one stream of records from them all.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use crossbeam_channel::{RecvTimeoutError, Sender};
use wirepace_core::findings::{Error, Notice};
use wirepace_core::plan::Plan;
use wirepace_core::results::record::{Record, TraceRow};
use wirepace_core::{Failure, Result};
use wirepace_sys::clock;

use crate::coordinator::observer::Observer;

/// A flow that can't start would otherwise say the same every few seconds, for days.
const MOST_NOTES_BETWEEN_TRIALS: usize = 32;

/// What the main thread tells the flows' threads.
#[derive(Default)]
pub struct Flags {
    pub stop: Arc<AtomicBool>,
    /// The result file lacks records, as when its disk is full.
    pub file_is_behind: AtomicBool,
}

/// A flow's way to the soak's observer, from the flow's own thread.
pub struct FlowObserver<'a> {
    flow: &'a str,
    /// It has no buffer, so once `None` has been taken, the record before it has been written.
    records: Sender<Option<Record>>,
    flags: &'a Flags,
    /// When to give up the set-up in hand. Nothing else is interrupted, since stopping a flow needs a connection.
    pub setup_until_ns: Option<i64>,
    noted: Vec<Notice>,
}

impl<'a> FlowObserver<'a> {
    pub fn new(flow: &'a str, records: Sender<Option<Record>>, flags: &'a Flags) -> Self {
        Self { flow, records, flags, setup_until_ns: Some(i64::MAX), noted: Vec::new() }
    }

    pub fn store(&self, record: Record) {
        // The main thread listens until every flow's has ended.
        let _ = self.records.send(Some(record));
    }

    /// Waits for the records so far to be handled, and returns whether the result file has them all.
    pub fn flush(&self) -> bool {
        let _ = self.records.send(None);
        !self.flags.file_is_behind.load(Ordering::Relaxed)
    }

    /// Lets notes that have been given be given again.
    pub fn forget_notes(&mut self) {
        self.noted.clear();
    }

    pub fn is_stopped(&self) -> bool {
        self.flags.stop.load(Ordering::Relaxed)
    }
}

impl Observer for FlowObserver<'_> {
    /// A soak stores its own trials, and not the warm-ups that set them up.
    fn record(&mut self, _: Record) {}

    fn trace(&mut self, _: usize, _: &[TraceRow]) {}

    fn note(&mut self, note: Notice) {
        if self.noted.contains(&note) || self.noted.len() >= MOST_NOTES_BETWEEN_TRIALS {
            return;
        }
        self.noted.push(note.clone());
        self.store(Record::of_note(note.of_flow(self.flow)));
    }

    fn is_interrupted(&self) -> bool {
        self.setup_until_ns.is_some_and(|until_ns| self.is_stopped() || clock::wall() > until_ns)
    }
}

/// Does `work` for all of the plan's flows at once, in the order of [`Plan::ends`], and passes their records on.
pub fn in_parallel<I: Send, T: Send>(
    plan: &Plan,
    inputs: Vec<I>,
    work: impl Fn(usize, I, FlowObserver<'_>) -> T + Sync,
    mut fold: impl FnMut(&Record),
    observer: &mut dyn Observer,
) -> Result<Vec<T>> {
    let (flags, (records, inbox)) = (Flags::default(), crossbeam_channel::bounded(0));
    thread::scope(|scope| {
        let start = |(number, (input, name)): (usize, (I, &str))| {
            let (work, flags, records, name) = (&work, &flags, records.clone(), name.to_owned());
            let run = move || work(number, input, FlowObserver::new(&name, records, flags));
            thread::Builder::new()
                .name("flow".into())
                .spawn_scoped(scope, run)
                .inspect_err(|_| flags.stop.store(true, Ordering::Relaxed))
        };
        let threads: Vec<_> =
            inputs.into_iter().zip(plan.ends().map(|(name, _)| name)).enumerate().map(start).collect();
        drop(records);
        loop {
            flags.stop.fetch_or(observer.is_interrupted(), Ordering::Relaxed);
            match inbox.recv_timeout(Duration::from_millis(50)) {
                Ok(Some(record)) => {
                    fold(&record);
                    observer.record(record);
                    flags.file_is_behind.store(!observer.has_stored_all(), Ordering::Relaxed);
                }
                Ok(None) | Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
        }
        let outcome = |thread: std::io::Result<thread::ScopedJoinHandle<'_, T>>| thread.ok()?.join().ok();
        threads.into_iter().map(outcome).collect::<Option<_>>().ok_or_else(|| Failure::of(Error::FlowThreadFailed {}))
    })
}
