//! What a reflector's numbers and timestamps tell of each half of a round trip.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::measure::distribution::Stats;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Directions {
    pub forward: OneWay,
    pub reverse: OneWay,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct OneWay {
    /// Between the first reply and the last, the ends' own drops included. Absent unless the reflector numbers its
    /// replies itself, and they came once each and in order.
    pub lost: Option<u64>,
    /// It needs no relation between the two clocks.
    pub ipdv_ns: Option<Stats>,
}
