//! The one judge. A limit is a figure, a bound and a value. From a result, the judge finds the least and the most of
//! that figure that the path can have caused, and from those the outcome.
//!
//! What is proven to be the path's and breaks a limit is a `fail`, whatever else went wrong. The outcome is
//! `inconclusive` only where the tester's faults could have changed it.

mod check;
mod flow;
mod thresholds;

pub use check::{Assessment, Bound, Check, ThresholdOutcome};
pub use flow::{Measured, MissedTimes};
