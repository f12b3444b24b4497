//! Errors.

mod failure;

pub use failure::{Context, Failure, Result};
