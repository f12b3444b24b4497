//! Sets a soak's flows up as far as the first packet of load, and says what stands in their way.

use wirepace_core::packet::frame::Encapsulation;
use wirepace_core::plan::{Plan, PlannedFlow};
use wirepace_core::results::record::FlowStart;
use wirepace_core::soak::check::{CheckResult, CheckedFlow, overloads};
use wirepace_core::trial::{Direction, FlowSpec, Limit, TrialSpec};
use wirepace_core::{Failure, Result};

use super::{Route, Voice, in_parallel};
use crate::agent::HostOptions;
use crate::control::message::{Event, Request};
use crate::control::stint::Entrust;
use crate::coordinator::ends::{End, interrupted};
use crate::coordinator::{Coordinator, Observer, Remote, Target};

#[derive(Clone, Copy)]
pub(super) enum Purpose<'a> {
    /// Only to see that it can run, so with no warm-up.
    Check,
    FirstRun,
    /// The flow keeps its earlier size, pace and sub-flows, whatever the path would now allow.
    Repeat(&'a FlowSpec),
}

/// A flow whose agents are armed. Dropping it lets them go.
pub struct Prepared {
    coordinator: Coordinator,
    pub start: FlowStart,
    pub encapsulation: Encapsulation,
    pub warnings: Vec<String>,
}

impl Prepared {
    pub(super) fn new(
        (flow, route): (&PlannedFlow, &Route),
        purpose: Purpose<'_>,
        [duration_ns, interval_ns]: [i64; 2],
        voice: &mut Voice<'_>,
    ) -> Result<Self> {
        let mut coordinator =
            Coordinator::open(Target::Between(Box::new(route.clone())), HostOptions::default(), None, voice)?;
        let path = coordinator.path(Direction::Forward, voice)?;
        let trial = |spec| TrialSpec { interval_ns, ..TrialSpec::of(spec) };
        let ready = match purpose {
            Purpose::Repeat(spec) => {
                coordinator.prepare(&trial(FlowSpec { limit: Limit::TimeNs(duration_ns), ..spec.clone() }), voice)?
            }
            Purpose::Check => coordinator.prepare(&trial(flow.spec(&path, duration_ns)?), voice)?,
            Purpose::FirstRun => coordinator.make_ready(&trial(flow.spec(&path, duration_ns)?), voice)?,
        };
        let start = ready.starts().pop().ok_or_else(|| Failure::new("an agent left a flow unprepared"))?;
        let (encapsulation, warnings) = (path.encapsulation, std::mem::take(&mut coordinator.ends.warnings));
        Ok(Self { start, coordinator, encapsulation, warnings })
    }

    pub(super) fn entrust(mut self, order: &Entrust, observer: &mut dyn Observer) -> Result<()> {
        let ends = &mut self.coordinator.ends;
        [End::Far, End::Near].into_iter().try_for_each(|end| ends.send(end, Request::Entrust(order.clone())))?;
        ends.replies(observer, |event| matches!(event, Event::Done).then_some(())).map(drop)
    }

    fn wire_bps(&self) -> f64 {
        self.start.spec.pattern.mean_gap_ns().map_or(0.0, |gap_ns| (self.start.wire_bits * 1e9 / gap_ns).round())
    }
}

pub(super) fn all(
    plan: &Plan,
    routes: &[Route],
    purpose: Purpose<'_>,
    observer: &mut dyn Observer,
) -> Result<(Vec<Option<Prepared>>, CheckResult)> {
    let prepare = |number: usize, route: &Route, mut voice: Voice<'_>| {
        // A host that is down may come back, and a name that is wrong won't.
        let is_down = |remote: &Remote| remote.addresses().is_ok() && remote.dial().is_err();
        Prepared::new((&plan.flows[number], route), purpose, [plan.slot_ns(), plan.interval_ns], &mut voice)
            .map_err(|why| (why, route.iter().any(is_down)))
    };
    let outcomes = in_parallel(plan, routes.iter().collect(), prepare, |_| {}, observer)?;
    if observer.is_interrupted() {
        return Err(interrupted());
    }
    let ready = || outcomes.iter().zip(routes).filter_map(|(outcome, route)| Some((outcome.as_ref().ok()?, route)));
    let mut warnings = overloads(ready().map(|(prepared, route)| {
        let [sender, receiver] = &prepared.coordinator.sides;
        let ports = [(&sender.egress, &route[0]), (&receiver.ingress, &route[1])];
        (prepared.wire_bps(), ports.map(|(port, host)| (format!("{} of {}", port.name, host.name), port.speed_bps)))
    }));
    let own = |(prepared, _): (&Prepared, _)| {
        prepared.warnings.iter().map(|text| format!("{}: {text}", prepared.start.spec.name)).collect::<Vec<_>>()
    };
    warnings.extend(ready().flat_map(own));
    let checked = |(flow, outcome): (&PlannedFlow, &std::result::Result<Prepared, (Failure, bool)>)| CheckedFlow {
        name: flow.name.clone(),
        wire_bps: outcome.as_ref().ok().map(Prepared::wire_bps),
        start: outcome.as_ref().ok().map(|prepared| prepared.start.clone()),
        error: outcome.as_ref().err().map(|(why, _)| why.clone()),
        unreachable: matches!(outcome, Err((_, true))),
    };
    let findings =
        CheckResult { flows: plan.flows.iter().zip(&outcomes).map(checked).collect(), warnings, notices: Vec::new() };
    Ok((outcomes.into_iter().map(std::result::Result::ok).collect(), findings))
}
