//! Records and results as lines of text.

pub(crate) mod accept;
pub mod answer;
pub mod experiment;
pub(crate) mod flow;
pub mod histogram;
pub mod inspection;
pub(crate) mod limits;
pub(crate) mod locate;
mod many;
pub mod outcome;
pub(crate) mod profile;
pub mod progress;
mod rfc2544;
pub mod run;
pub mod soak;
pub(crate) mod table;
mod tcp;
mod trial;

pub use trial::TrialText;
