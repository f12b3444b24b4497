//! Wirepace's measuring logic: what to send and when, what arrivals mean, and what may be claimed about them.
//!
//! Nothing here does I/O or reads a clock. Time is an argument, so everything runs on a simulated link as well.
//!
//! Each module imports only from the rows above its own.
//!
//! | Module | Holds |
//! |---|---|
//! | [`time`], [`units`], [`show`], [`access`] | Clocks, and quantities and addresses as users type and read them |
//! | [`findings`] | Errors, warnings, notes and reasons, each with a code and figures |
//! | [`packet`], [`host`] | The bytes of a test packet; a host's facts and counters |
//! | [`trial`] | What a trial is asked to do, and its pacing |
//! | [`measure`], [`plan`] | From arrivals to counts and distributions; a soak's plan |
//! | [`results`] | Results, verdicts and the stream of records |
//! | [`judge`] | Limits, and whether a result passes them |
//! | [`experiment`], [`soak`], [`listen`], [`spread`] | Series of trials, long runs, other people's streams, sub-flows |
//! | [`replay`] | A result file's records, folded back into a document |
//!
//! ```
//! use wirepace_core::trial::{Direction, FlowSettings, FlowSpec, Limit, Pattern, TrialSpec};
//! use wirepace_core::findings::ErrorCode;
//!
//! let pattern = Pattern::Paced { gap_ns: 10_000.0 };
//! let flow = FlowSpec::new(Direction::Forward, 1472, pattern, Limit::Count(1000), FlowSettings::default());
//! assert_eq!(flow.duration_ns(), Some(10_000_000));
//!
//! let too_small = TrialSpec::of(FlowSpec { payload_bytes: 17, ..flow });
//! assert!(too_small.validate().is_err_and(|failure| failure.is(ErrorCode::BadInput)));
//! ```

pub mod access;
pub mod experiment;
pub mod findings;
pub mod host;
pub mod judge;
pub mod listen;
pub mod measure;
mod named;
pub mod packet;
pub mod plan;
pub mod replay;
pub mod results;
pub mod show;
pub mod soak;
pub mod spread;
pub mod time;
pub mod trial;
pub mod units;

pub use findings::{Context, Failure, Result};
