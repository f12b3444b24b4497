//! A port's facts, its counters and its clock.

mod attribution;
mod clock;
mod driver_drops;
mod drops;
mod frame_counts;
mod interface;
mod offloads;
mod rss;

pub use attribution::{Attribution, Missed, PortCounters};
pub use clock::NicTime;
pub use driver_drops::{NicDrops, counts_ring_overflows};
pub use drops::DropCounters;
pub use interface::{Nic, choose_cpus, link_named, moderation_warning};
pub use offloads::RestoreOffloads;
