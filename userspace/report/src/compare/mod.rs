//! Several runs side by side.

pub mod baseline;
pub mod comparison;
pub mod rows;
pub(crate) mod setup;
