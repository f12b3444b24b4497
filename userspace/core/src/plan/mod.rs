//! A soak's plan: its flows and schedule, and the TOML file that gives them.

pub mod circuit;
mod file;
mod schedule;
mod source;

pub use schedule::{LARGEST_PLAN_BYTES, Load, Plan, PlannedFlow, PlannedTcpFlow, Repeat, Site, Slot};
