//! Per-packet records in files: writes the CSV trace, and measures a trace or a capture with the live meter.
//!
//! [`TraceWriter`] writes a trace as a trial runs. [`analyze`] reads one back, or a pcap or pcapng capture.
//!
//! ```no_run
//! use wirepace_core::packet::probe::SERVER_PORT;
//! use wirepace_trace::{Options, analyze};
//!
//! let options = Options { wait_ns: None, remove_drift: false, port: SERVER_PORT };
//! let analysis = analyze("trace.csv".as_ref(), &options, || false)?;
//! for flow in &analysis.result.flows {
//!     println!("{} lost {}", flow.name, flow.lost.total);
//! }
//! # Ok::<(), wirepace_core::Failure>(())
//! ```

mod analysis;
mod batches;
mod capture;
mod entry;
mod files;
mod input;
mod sightings;
mod survey;
mod table;
mod writer;

pub use analysis::{Analysis, Options, analyze, analyze_files};
pub use writer::{TraceWriter, TracedFlow};
