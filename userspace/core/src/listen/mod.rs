//! Someone else's stream, measured from its own numbers and its arrivals alone.
//!
//! A [`Format`] reads each packet's number. Each source has a numbering, or one for each VDIF thread, which turns those
//! into a sequence from 0 that the usual meter measures.

mod format;
mod frame_clock;
mod numbering;
mod outcome;
mod source;
mod sources;
mod spec;

pub use format::{ByteOrder, Counter, Format, Reading};
pub use outcome::{HostDrops, ListenOutcome};
pub use source::{SourceInterval, SourceTotals, StreamPacket};
pub use sources::{Ignored, MOST_SOURCES, MOST_THREADS, Sources};
pub use spec::ListenSpec;
