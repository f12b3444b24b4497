//! What a soak found, as its JSON gives it.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::patterns::LossGroup;
use super::shared_losses::SharedLoss;
use super::tcp_flows::TcpFlowSummary;
use crate::findings::Notice;
use crate::judge::{Check, ThresholdOutcome};
use crate::measure::event::{Event, Place};
use crate::named::named;

/// The most items in each of the summary's lists. The result file has every event.
pub const MOST_LISTED: usize = 1000;

named! {
    Quantity { Loss = "loss", Reordering = "reordering", Delay = "delay", TailDelay = "tail-delay" }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Cycle {
    pub flow: String,
    pub quantity: Quantity,
    pub period_ns: i64,
    /// Of the quantity's rank with itself one period later.
    pub correlation: f64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct MissedTime {
    pub flow: String,
    pub place: Place,
    pub duration_ns: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Summary {
    pub answer: String,
    pub start_utc: Option<String>,
    /// Of the latest interval or outage.
    pub end_utc: Option<String>,
    /// By kind, with those that were summarised.
    pub event_counts: BTreeMap<String, u64>,
    /// The earliest.
    pub events: Vec<Event>,
    pub events_not_listed: u64,
    pub loss_group_count: u64,
    pub loss_groups: Vec<LossGroup>,
    pub coincidence_count: u64,
    pub coincidences: Vec<LossGroup>,
    /// How many there would be if the flows lost packets independently.
    pub coincidences_by_chance: f64,
    #[serde(default)]
    pub shared_loss_count: u64,
    /// The coincidences that are too close and too alike to be chance.
    #[serde(default)]
    pub shared_losses: Vec<SharedLoss>,
    pub cycles: Vec<Cycle>,
    /// The time for which each flow should have run and didn't, by where the fault was.
    #[serde(default)]
    pub time_missed: Vec<MissedTime>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tcp_flows: Vec<TcpFlowSummary>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub thresholds_met: Option<bool>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unmet: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outcome: Option<ThresholdOutcome>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shortfalls: Vec<Notice>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<Check>,
}

impl Summary {
    pub(super) fn keep_earliest_events(&mut self) {
        self.events.sort_by_key(|event| event.utc_ns);
        self.events_not_listed += self.events.len().saturating_sub(MOST_LISTED) as u64;
        self.events.truncate(MOST_LISTED);
    }
}
