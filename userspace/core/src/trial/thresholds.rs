//! The loss and delay that a trial may have and still pass.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Thresholds {
    pub max_loss: Option<f64>,
    pub max_delay_ns: Option<i64>,
}

impl Thresholds {
    pub fn any(&self) -> bool {
        *self != Self::default()
    }
}
