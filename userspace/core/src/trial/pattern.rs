//! How a flow spaces its packets, and when it stops.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::packet::probe::Kind;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Pattern {
    Paced {
        gap_ns: f64,
    },
    /// As fast as the sender can.
    Max,
    /// Exponential gaps with this mean.
    Poisson {
        gap_ns: f64,
    },
    /// `packets` at `gap_ns` apart (0 is back to back), once every `period_ns`.
    Burst {
        gap_ns: f64,
        packets: u64,
        period_ns: f64,
    },
    /// One packet at a time, each when the last has been answered.
    Request,
    /// The answers to a `Request` flow.
    Reply,
}

impl Pattern {
    /// The mean gap asked for, if any.
    pub fn mean_gap_ns(self) -> Option<f64> {
        match self {
            Self::Paced { gap_ns } | Self::Poisson { gap_ns } => Some(gap_ns),
            Self::Burst { packets, period_ns, .. } => Some(period_ns / packets as f64),
            Self::Max | Self::Request | Self::Reply => None,
        }
    }

    /// The gap at the pattern's fastest, if it has a limit.
    pub fn peak_gap_ns(self) -> Option<f64> {
        match self {
            Self::Burst { gap_ns, .. } => Some(gap_ns).filter(|gap| *gap > 0.0),
            other => other.mean_gap_ns(),
        }
    }

    pub fn is_echo(self) -> bool {
        matches!(self, Self::Request | Self::Reply)
    }

    /// The kind of the packets that count.
    pub fn kind(self) -> Kind {
        if self.is_echo() { Kind::ECHO } else { Kind::DATA }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    TimeNs(i64),
    Count(u64),
}
