//! Where a coordinator's records go.

use std::time::Duration;

use wirepace_core::findings::Notice;
use wirepace_core::results::record::{Record, TraceRow};

/// Takes records as they happen.
pub trait Observer {
    fn record(&mut self, record: Record);
    /// Packets of flow number `flow` in the running trial.
    fn trace(&mut self, flow: usize, rows: &[TraceRow]);
    /// The same with the sub-flow's number. Each sub-flow has a sequence of its own.
    fn trace_subflow(&mut self, flow: usize, _subflow: usize, rows: &[TraceRow]) {
        self.trace(flow, rows);
    }
    /// Something that the run waited for, chose or worked round. Unless this is overridden, it comes as a record.
    fn note(&mut self, note: Notice) {
        self.record(Record::of_note(note));
    }
    /// Before each step of an experiment, an estimate of the time that all the rest will take.
    fn expect_time_left(&mut self, _left: Duration) {}
    /// Whether the result file, if there is one, has every record so far. A soak's servers keep what it lacks.
    fn has_stored_all(&self) -> bool {
        true
    }
    /// Whether the user has asked to stop.
    fn is_interrupted(&self) -> bool;
}

/// For fetching what was measured before an interruption.
pub struct Undisturbed;

impl Observer for Undisturbed {
    fn record(&mut self, _: Record) {}
    fn trace(&mut self, _: usize, _: &[TraceRow]) {}
    fn is_interrupted(&self) -> bool {
        false
    }
}
