//! A port's facts, its counters and its clock.

mod clock;
mod driver_drops;
mod drops;
mod interface;

pub use clock::NicTime;
pub use drops::{DropCounters, Missed};
pub use interface::{Nic, choose_cpus, link_named, moderation_warning};
