//! Plots as data, what they keep of a run's records, and the plots of a trial's flows.

pub mod chart;
pub mod columns;
pub mod detail;
pub mod distributions;
mod events;
mod heat;
pub mod source;
mod stalls;
pub mod time;
pub mod time_axis;
pub mod timeline;
