//! Checks, begins or resumes all the flows of a plan.

use wirepace_core::Result;
use wirepace_core::plan::Plan;
use wirepace_core::results::record::Record;
use wirepace_core::soak::check::CheckResult;
use wirepace_core::soak::timeline::{Conclusion, Timeline};
use wirepace_sys::clock;

use super::preparation::{self, Prepared, Purpose, Route};
use super::runner::{self, Records, Runner};
use super::servers::RemoteServers;
use super::tcp_flow::TcpRunner;
use super::threads::{FlowObserver, in_parallel};
use crate::coordinator::observer::Observer;

/// Sets every flow up, all at once and with no load.
pub fn check(plan: &Plan, routes: &[Route], observer: &mut dyn Observer) -> Result<CheckResult> {
    preparation::all(plan, routes, Purpose::Check, observer).map(|(_, findings)| findings)
}

/// A host that can't be reached joins later. Any other fault refuses the plan, while someone is there to mend it.
pub fn begin(mut plan: Plan, routes: &[Route], observer: &mut dyn Observer) -> Result<Conclusion> {
    let starts_later = plan.start_utc_ns.is_some_and(|start_ns| start_ns - clock::wall() > runner::FIRST_LEAD_NS);
    let purpose = if starts_later { Purpose::Check } else { Purpose::FirstRun };
    let (mut prepared, findings) = preparation::all(&plan, routes, purpose, observer)?;
    findings.allow_start()?;
    plan.start_utc_ns.get_or_insert_with(clock::wall);
    if starts_later {
        prepared.fill_with(|| None);
    }
    observer.record(Record::Plan(Box::new(plan.clone())));
    findings.notices.into_iter().for_each(|notice| observer.note(notice));
    carry_on(Timeline::new(plan), routes, prepared, observer)
}

/// `timeline` has had the records so far.
pub fn resume(timeline: Timeline, routes: &[Route], observer: &mut dyn Observer) -> Result<Conclusion> {
    carry_on(timeline, routes, routes.iter().map(|_| None).collect(), observer)
}

fn carry_on(
    mut timeline: Timeline,
    routes: &[Route],
    prepared: Vec<Option<Prepared>>,
    observer: &mut dyn Observer,
) -> Result<Conclusion> {
    let plan = timeline.plan.clone();
    let of_udp = timeline.logs().cloned().zip(prepared).map(Some);
    let inputs = of_udp.chain(plan.tcp_flows.iter().map(|_| None)).collect();
    let run = |number: usize, input, observer: FlowObserver<'_>| {
        let route = &routes[number];
        let Some((log, prepared)) = input else {
            return TcpRunner { plan: &plan, flow: &plan.tcp_flows[number - plan.flows.len()], route, observer }.run();
        };
        let flow = &plan.flows[number];
        let servers = RemoteServers { flow, route };
        Runner { plan: &plan, servers, armed: prepared, records: Records { flow: &flow.name, log, observer } }.run();
    };
    in_parallel(&plan, inputs, run, |record| timeline.add(record), observer)?;
    let conclusion = timeline.conclude();
    for (flow, tally) in conclusion.trial.flows.iter().zip(&conclusion.tallies) {
        observer.record(Record::Histograms {
            trial: 0,
            flow: flow.name.clone(),
            histograms: Box::new(tally.histograms.clone()),
        });
    }
    observer.record(Record::Result { trial: 0, result: conclusion.trial.clone() });
    Ok(conclusion)
}
