//! Passes a row for each packet to the thread that writes the trace.

use rtrb::Producer;
use wirepace_core::measure::meter::LossObserver;
use wirepace_core::measure::sequence::Loss;
use wirepace_core::results::record::TraceRow;

/// A trace with holes would read as loss, so one that overflows ends there.
pub(super) struct Tracer {
    rows: Option<Producer<TraceRow>>,
    written: u64,
    overflowed: bool,
}

impl Tracer {
    pub fn new(rows: Option<Producer<TraceRow>>) -> Self {
        Self { rows, written: 0, overflowed: false }
    }

    #[inline]
    pub fn is_on(&self) -> bool {
        self.rows.is_some()
    }

    /// The trace's length, if it had to be cut short.
    pub fn cut_at(&self) -> Option<u64> {
        self.overflowed.then_some(self.written)
    }

    #[inline]
    pub fn add(&mut self, row: impl FnOnce() -> TraceRow) {
        let Some(rows) = self.rows.as_mut().filter(|_| !self.overflowed) else { return };
        let row = row();
        self.overflowed = rows.push(row).is_err();
        if !self.overflowed {
            self.written += if let TraceRow::Lost(_, packets) = row { packets } else { 1 };
        }
    }
}

impl LossObserver for Tracer {
    fn lost(&mut self, loss: Loss) {
        self.add(|| TraceRow::Lost(loss.first, loss.packets));
    }
}
