//! Keeps one of a soak's TCP flows going. Unlike a UDP flow, it runs only while the coordinator does.

use std::thread;

use wirepace_core::Result;
use wirepace_core::findings::{Note, Notice};
use wirepace_core::plan::{Plan, PlannedTcpFlow, Slot};
use wirepace_core::results::record::{Record, TraceRow};
use wirepace_core::results::tcp_stream::TcpInterval;
use wirepace_core::time::{MILLISECOND, SECOND};
use wirepace_datapath::duration;
use wirepace_sys::clock;

use super::preparation::{Route, connect_tcp};
use super::runner::{LONGEST_SLEEP_NS, RETRY_NS};
use super::threads::FlowObserver;
use crate::coordinator::delay_probes;
use crate::coordinator::observer::Observer;

/// How long before its slot a flow's servers are called.
const LEAD_NS: i64 = 3 * SECOND;
/// With less of a slot left than this, a stream would show only slow start.
const SHORTEST_RUN_NS: i64 = 250 * MILLISECOND;

pub(super) struct TcpRunner<'a> {
    pub plan: &'a Plan,
    pub flow: &'a PlannedTcpFlow,
    pub route: &'a Route,
    pub observer: FlowObserver<'a>,
}

impl TcpRunner<'_> {
    pub fn run(&mut self) {
        let mut done_until_ns = 0;
        while let Some(slot) = self.plan.slots_after(done_until_ns.max(clock::wall())).next() {
            self.sleep_until(slot.start_ns - LEAD_NS);
            if self.is_interrupted() {
                return;
            }
            match self.run_slot(slot) {
                Ok(()) => done_until_ns = slot.end_ns,
                Err(_) if self.is_interrupted() => return,
                Err(why) => {
                    self.note(Note::Retrying { cause: why.to_string(), cause_code: why.code }.into());
                    self.sleep_until((clock::wall() + RETRY_NS).min(slot.end_ns));
                }
            }
        }
    }

    fn sleep_until(&self, utc_ns: i64) {
        while !self.is_interrupted() && clock::wall() < utc_ns {
            thread::sleep(duration((utc_ns - clock::wall()).clamp(0, LONGEST_SLEEP_NS)));
        }
    }

    fn run_slot(&mut self, slot: Slot) -> Result<()> {
        let (mut coordinator, path) = connect_tcp(self.flow, self.route, self)?;
        // A TCP trial begins with probes of the idle path.
        let setup_ns = delay_probes::IDLE_NS + path.round_trip_ns;
        self.sleep_until(slot.start_ns - setup_ns);
        let duration_ns = slot.end_ns - (clock::wall() + setup_ns).max(slot.start_ns);
        // A sliver of an interval at the end would show as a spike.
        let duration_ns = duration_ns - duration_ns % SHORTEST_RUN_NS;
        if duration_ns < SHORTEST_RUN_NS || self.is_interrupted() {
            return Ok(());
        }
        let trial = coordinator.run_tcp(&self.flow.spec(&path, duration_ns, self.plan.interval_ns)?, self)?;
        coordinator.check(&trial)
    }
}

impl Observer for TcpRunner<'_> {
    /// Only the intervals are stored, with their times counted from the soak's start.
    fn record(&mut self, record: Record) {
        let Record::TcpInterval(interval) = record else { return };
        let start_ns = interval.utc_ns.zip(self.plan.start_utc_ns).map_or(0, |(utc_ns, start_ns)| utc_ns - start_ns);
        let end_ns = start_ns.saturating_add(interval.end_ns.saturating_sub(interval.start_ns));
        let stream = self.flow.name.clone();
        self.observer.store(Record::TcpInterval(TcpInterval { trial: 0, stream, start_ns, end_ns, ..interval }));
        self.observer.forget_notes();
    }

    fn trace(&mut self, _: usize, _: &[TraceRow]) {}

    fn note(&mut self, note: Notice) {
        self.observer.note(note);
    }

    fn is_interrupted(&self) -> bool {
        self.observer.is_stopped()
    }
}
