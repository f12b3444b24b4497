//! Per-packet records in files: writes the CSV trace, and measures a trace or a capture with the live meter.

mod analysis;
mod capture;
mod table;
mod writer;

pub use analysis::{Analysis, Options, analyze};
pub use writer::{TraceWriter, TracedFlow};

use wirepace_core::meter::Marks;
use wirepace_core::result::PacketSize;
use wirepace_core::time::Stamp;

/// One row of a trace, or one probe in a capture.
#[derive(Clone, Copy, Debug)]
struct Entry<'a> {
    flow: &'a str,
    /// Each sub-flow of a flow has a sequence of its own.
    subflow: u32,
    sequence: u64,
    /// When it was sent and when it arrived, unless it was lost.
    times: Option<(Stamp, Stamp)>,
    intact: bool,
    size: PacketSize,
    marks: Option<Marks>,
}

type Visit<'a> = &'a mut dyn FnMut(Entry<'_>) -> wirepace_core::Result<()>;
