//! Books each lost packet to the place where it was lost.

mod catch_up;
mod history;
mod lost;
mod places;

pub use catch_up::CatchUpLoss;
pub use history::{DropPeriod, Evidence, History, MOST_CATCH_UPS, RouteChange};
pub use lost::{HOST_PLACES, Lost, OwnDrops, SharedDrops, attribute};
pub use places::Places;
