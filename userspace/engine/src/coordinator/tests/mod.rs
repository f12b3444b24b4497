//! The coordinator against agents on virtual time.

#![allow(clippy::unwrap_used)]

mod breaks;
mod setup;
pub(super) mod simulation;
