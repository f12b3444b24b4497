//! Runs a soak. Each flow has a thread and connections of its own, so that one site's trouble holds up no other.

mod closing;
mod collector;
mod preparation;
mod runner;

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use crossbeam_channel::{RecvTimeoutError, Sender};
use wirepace_core::plan::{Plan, PlannedFlow};
use wirepace_core::results::record::{Record, TraceRow};
use wirepace_core::soak::check::CheckResult;
use wirepace_core::soak::timeline::{Conclusion, Timeline};
use wirepace_core::time::SECOND;
use wirepace_core::{Failure, Result};
use wirepace_sys::clock;

use super::{Observer, Remote};
pub use collector::check_access;
use preparation::{Prepared, Purpose};

use runner::Runner;

/// A flow's sender and receiver.
pub type Route = [Remote; 2];

/// How a flow's thread speaks.
struct Voice<'a> {
    flow: &'a str,
    /// It has no buffer, so once `None` has been taken, the record before it has been written.
    records: Sender<Option<Record>>,
    stop: &'a AtomicBool,
    /// When to give up the set-up in hand. Nothing else is interrupted, since stopping a flow needs a connection.
    setup_until_ns: Option<i64>,
    /// A flow that can't start would otherwise say the same every few seconds, for days.
    said: Vec<String>,
}

impl Voice<'_> {
    fn send(&self, record: Option<Record>) {
        // The main thread listens until every flow's has ended.
        let _ = self.records.send(record);
    }

    fn note(&mut self, text: String) {
        const REMEMBERED: usize = 32;
        if !self.said.contains(&text) && self.said.len() < REMEMBERED {
            self.send(Some(Record::Note { text: format!("{}: {text}", self.flow) }));
            self.said.push(text);
        }
    }

    fn is_stopped(&self) -> bool {
        self.stop.load(Ordering::Relaxed)
    }

    fn sleep_until(&self, utc_ns: i64) {
        while !self.is_stopped() && clock::wall() < utc_ns {
            thread::sleep(crate::duration((utc_ns - clock::wall()).min(SECOND / 20)));
        }
    }
}

impl Observer for Voice<'_> {
    fn record(&mut self, record: Record) {
        if let Record::Note { text } = record {
            self.note(text);
        }
    }

    fn trace(&mut self, _: usize, _: &[TraceRow]) {}

    fn is_interrupted(&self) -> bool {
        self.setup_until_ns.is_some_and(|until_ns| self.is_stopped() || clock::wall() > until_ns)
    }
}

/// Does `work` for all of the plan's flows at once, and passes their records on.
fn in_parallel<I: Send, T: Send>(
    plan: &Plan,
    inputs: Vec<I>,
    work: impl Fn(usize, I, Voice<'_>) -> T + Sync,
    mut fold: impl FnMut(&Record),
    observer: &mut dyn Observer,
) -> Result<Vec<T>> {
    let (stop, (records, inbox)) = (AtomicBool::new(false), crossbeam_channel::bounded(0));
    thread::scope(|scope| {
        let start = |(number, (input, flow)): (usize, (I, &PlannedFlow))| {
            let (work, stop, records, name) = (&work, &stop, records.clone(), flow.name.clone());
            let run = move || {
                work(
                    number,
                    input,
                    Voice { flow: &name, records, stop, setup_until_ns: Some(i64::MAX), said: Vec::new() },
                )
            };
            thread::Builder::new()
                .name("flow".into())
                .spawn_scoped(scope, run)
                .inspect_err(|_| stop.store(true, Ordering::Relaxed))
        };
        let threads: Vec<_> = inputs.into_iter().zip(&plan.flows).enumerate().map(start).collect();
        drop(records);
        loop {
            stop.fetch_or(observer.is_interrupted(), Ordering::Relaxed);
            match inbox.recv_timeout(Duration::from_millis(50)) {
                Ok(Some(record)) => {
                    fold(&record);
                    observer.record(record);
                }
                Ok(None) | Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
        }
        let outcome = |thread: std::io::Result<thread::ScopedJoinHandle<'_, T>>| thread.ok()?.join().ok();
        threads.into_iter().map(outcome).collect::<Option<_>>().ok_or_else(|| Failure::new("a flow's thread failed"))
    })
}

/// Sets every flow up, all at once and with no load.
pub fn check(plan: &Plan, routes: &[Route], observer: &mut dyn Observer) -> Result<CheckResult> {
    preparation::all(plan, routes, Purpose::Check, observer).map(|(_, findings)| findings)
}

/// A host that can't be reached joins later. Any other fault refuses the plan, while someone is there to mend it.
pub fn begin(mut plan: Plan, routes: &[Route], observer: &mut dyn Observer) -> Result<Conclusion> {
    let starts_later = plan.start_utc_ns.is_some_and(|start_ns| start_ns - clock::wall() > runner::FIRST_LEAD_NS);
    let purpose = if starts_later { Purpose::Check } else { Purpose::FirstRun };
    let (mut prepared, findings) = preparation::all(&plan, routes, purpose, observer)?;
    findings.allow_start()?;
    plan.start_utc_ns.get_or_insert_with(clock::wall);
    if starts_later {
        prepared.fill_with(|| None);
    }
    observer.record(Record::Plan(Box::new(plan.clone())));
    findings.warnings.into_iter().for_each(|text| observer.record(Record::Note { text }));
    carry_on(Timeline::new(plan), routes, prepared, observer)
}

/// `timeline` has had the records so far.
pub fn resume(timeline: Timeline, routes: &[Route], observer: &mut dyn Observer) -> Result<Conclusion> {
    carry_on(timeline, routes, routes.iter().map(|_| None).collect(), observer)
}

fn carry_on(
    mut timeline: Timeline,
    routes: &[Route],
    prepared: Vec<Option<Prepared>>,
    observer: &mut dyn Observer,
) -> Result<Conclusion> {
    let (plan, inputs) = (timeline.plan.clone(), timeline.logs().cloned().zip(prepared).collect());
    let run = |number: usize, (log, prepared), voice: Voice<'_>| {
        Runner { plan: &plan, flow: &plan.flows[number], route: &routes[number], log, voice }.run(prepared);
    };
    in_parallel(&plan, inputs, run, |record| timeline.add(record), observer)?;
    let conclusion = timeline.conclude();
    for (flow, tally) in conclusion.trial.flows.iter().zip(&conclusion.tallies) {
        observer.record(Record::Histograms {
            trial: 0,
            flow: flow.name.clone(),
            histograms: Box::new(tally.histograms.clone()),
        });
    }
    observer.record(Record::Result { trial: 0, result: conclusion.trial.clone() });
    Ok(conclusion)
}
