//! Reading result files, and what is made of long ones.

#![allow(clippy::unwrap_used)]

mod notices;
mod reading;
mod soak_page;
mod soaks;
