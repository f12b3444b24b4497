//! What setting a plan's flows up has shown.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;

use crate::findings::{Failure, Notice, Result, Warning};
use crate::results::record::FlowStart;
use crate::units::exceeds_speed;

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct CheckedFlow {
    pub name: String,
    pub wire_bps: Option<f64>,
    pub start: Option<FlowStart>,
    pub error: Option<Failure>,
    /// The error is that a host can't be reached.
    pub unreachable: bool,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct CheckResult {
    pub flows: Vec<CheckedFlow>,
    /// `notices`, as sentences.
    pub warnings: Vec<String>,
    pub notices: Vec<Notice>,
}

impl CheckResult {
    fn first_error(&self, counts: impl Fn(&CheckedFlow) -> bool) -> Result<()> {
        let error = |flow: &CheckedFlow| Some(flow.error.clone()?.at(&flow.name));
        self.flows.iter().filter(|flow| counts(flow)).find_map(error).map_or(Ok(()), Err)
    }

    pub fn all_ready(&self) -> Result<()> {
        self.first_error(|_| true)
    }

    /// A host that is down may yet join, if some flow can start without it.
    pub fn allow_start(&self) -> Result<()> {
        let any_is_ready = self.flows.iter().any(|flow| flow.error.is_none());
        self.first_error(|flow| !(flow.unreachable && any_is_ready))
    }
}

/// Ports that are asked for more than their speed. Each flow is its rate, and the name and speed of its two ports.
pub fn overloaded_ports(flows: impl Iterator<Item = (f64, [(String, Option<f64>); 2])>) -> Vec<Warning> {
    let mut ports: BTreeMap<(bool, String), (f64, Option<f64>)> = BTreeMap::new();
    for (bps, ends) in flows {
        for (sending, (port, speed_bps)) in [true, false].into_iter().zip(ends) {
            let (asked_bps, _) = ports.entry((sending, port)).or_insert((0.0, speed_bps));
            *asked_bps += bps;
        }
    }
    let overload = |((sending, interface), (asked_bps, speed_bps)): ((bool, String), (f64, Option<f64>))| {
        let speed_bps = speed_bps.filter(|speed_bps| exceeds_speed(asked_bps, *speed_bps))?;
        Some(Warning::PlanOverloadsPort { interface, sending, asked_bps, speed_bps })
    };
    ports.into_iter().filter_map(overload).collect()
}
