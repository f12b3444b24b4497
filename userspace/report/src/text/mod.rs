//! Records and results as lines of text.

pub mod command;
pub mod flow;
pub mod histogram;
pub(crate) mod inside;
mod many;
pub mod outcome;
pub mod progress;
pub(crate) mod soak;
pub mod table;
pub(crate) mod tcp;
mod trial;

pub use trial::TrialText;
