//! A whole soak, folded from its records into one trial and a summary.

use super::cycles::Series;
use super::log::FlowLog;
use super::patterns::{self, COINCIDENCE_NS, GROUP_GAP_NS, LossGroup, Span};
pub use super::shared_losses::SharedLoss;
pub use super::summary::{Cycle, MOST_LISTED, MissedTime, Quantity, Summary};
use super::tcp_flows::TcpFlowSummary;
use super::{answer, shared_losses};
use crate::findings::{Notice, Reason, Shortfall, Warning};
use crate::judge::{Assessment, ThresholdOutcome};
use crate::measure::event::{Event, EventKind};
use crate::measure::tally::Tally;
use crate::plan::{Plan, PlannedTcpFlow};
use crate::results::journal::MOST_EXACT_EVENTS;
use crate::results::record::{Interval, Record};
use crate::results::result::TrialResult;
use crate::results::verdict::{Judgement, Verdict};
use crate::time::utc_of_ns;
use crate::trial::MOST_FLOWS;

pub struct Conclusion {
    pub trial: TrialResult,
    /// For each of the trial's flows.
    pub tallies: Vec<Tally>,
    pub summary: Summary,
}

struct Flow {
    log: FlowLog,
    series: [(Quantity, Series); 4],
    /// Exact losses only, since a summary says little of when.
    losses: Vec<Span>,
    /// The same, without joining those that are close.
    loss_events: Vec<Span>,
    groups: Vec<Span>,
    has_summaries: bool,
}

pub struct Timeline {
    pub plan: Plan,
    flows: Vec<Flow>,
    /// Holds the events and counts as they come.
    summary: Summary,
    end_ns: Option<i64>,
}

impl Flow {
    fn add_loss(&mut self, event: &Event) -> bool {
        let span = Span::of(event);
        let is_exact = event.summarises.is_none() && self.loss_events.len() < MOST_EXACT_EVENTS as usize;
        self.loss_events.extend(is_exact.then_some(span));
        if is_exact && !self.losses.last_mut().is_some_and(|last| last.join(&span, COINCIDENCE_NS)) {
            self.losses.push(span);
        }
        self.has_summaries |= !is_exact;
        let is_new = !self.groups.last_mut().is_some_and(|last| last.join(&span, GROUP_GAP_NS));
        if is_new {
            // The place after the last that is listed holds the current group.
            self.groups.truncate(MOST_LISTED);
            self.groups.push(span);
        }
        is_new
    }

    fn add_interval(&mut self, at_ns: i64, interval: &Interval) {
        let delay = interval.delay_ns;
        let values = [
            Some(interval.lost as f64),
            interval.reordered.map(|packets| packets as f64),
            delay.map(|delay| delay.p50 as f64),
            delay.map(|delay| delay.p99 as f64),
        ];
        for ((_, series), value) in self.series.iter_mut().zip(values) {
            value.into_iter().for_each(|value| series.add(at_ns, value));
        }
    }

    fn cycles(&self, name: &str) -> Vec<Cycle> {
        let mut cycles: Vec<Cycle> = Vec::new();
        for (quantity, (period_ns, correlation)) in
            self.series.iter().filter_map(|(quantity, series)| Some((*quantity, series.cycle()?)))
        {
            let is_median = |cycle: &Cycle| {
                cycle.quantity == Quantity::Delay && (cycle.period_ns as f64 / period_ns - 1.0).abs() < 0.05
            };
            if !cycles.iter().any(is_median) {
                cycles.push(Cycle { flow: name.into(), quantity, period_ns: period_ns as i64, correlation });
            }
        }
        cycles
    }

    /// Whether it has accounted for all of its time.
    fn is_over(&self, plan: &Plan) -> bool {
        self.log.open.is_none() && plan.slots_after(self.log.settled_until_ns).next().is_none()
    }

    fn judgement(&self, plan: &Plan) -> Judgement {
        let is_over = self.is_over(plan);
        let never_ran = |cause| Judgement::new(Verdict::Failed, Reason::NeverRan { cause });
        match (&self.log.verdict, self.log.why_missed.clone()) {
            (_, Some(cause)) if self.log.trials == 0 && is_over => never_ran(Some(cause)),
            (Some(worst), _) if worst.verdict == Verdict::Failed => worst.clone(),
            _ if !is_over => Judgement::new(Verdict::Interrupted, Reason::FlowEndedEarly {}),
            (_, Some(cause)) => Judgement::new(
                Verdict::Interrupted,
                Reason::TimeMissed { missed_ns: self.log.missed.total_ns(), cause },
            ),
            (worst, None) => worst.clone().unwrap_or_else(|| never_ran(None)),
        }
    }
}

impl Timeline {
    pub fn new(mut plan: Plan) -> Self {
        plan.flows.truncate(MOST_FLOWS);
        plan.tcp_flows.truncate(MOST_FLOWS);
        let tcp_flow = |flow: &PlannedTcpFlow| TcpFlowSummary { name: flow.name.clone(), ..TcpFlowSummary::default() };
        let summary = Summary { tcp_flows: plan.tcp_flows.iter().map(tcp_flow).collect(), ..Summary::default() };
        let series = Series::new(plan.duration_ns, plan.repeat.map_or(plan.interval_ns, |repeat| repeat.every_ns));
        let flow = |_| {
            let mut log = FlowLog::default();
            log.settled_until_ns = plan.start_utc_ns.unwrap_or(0);
            let series = [Quantity::Loss, Quantity::Reordering, Quantity::Delay, Quantity::TailDelay]
                .map(|quantity| (quantity, series.clone()));
            Flow { log, series, losses: Vec::new(), loss_events: Vec::new(), groups: Vec::new(), has_summaries: false }
        };
        Self { flows: plan.flows.iter().map(flow).collect(), plan, summary, end_ns: None }
    }

    /// In the plan's order.
    pub fn logs(&self) -> impl Iterator<Item = &FlowLog> {
        self.flows.iter().map(|flow| &flow.log)
    }

    pub fn add(&mut self, record: &Record) {
        let name = match record {
            Record::SoakTrial(trial) => &trial.flow,
            Record::Interval(interval) => &interval.flow,
            Record::Event(event) => &event.flow,
            Record::Checkpoint(checkpoint) => &checkpoint.flow,
            Record::SoakTrialEnd(end) => &end.flow,
            Record::TcpInterval(interval) => {
                let own = self.summary.tcp_flows.iter_mut().filter(|flow| flow.name == interval.stream);
                return own.for_each(|flow| flow.add(interval, self.plan.interval_ns));
            }
            _ => return,
        };
        let Some(number) = self.plan.flows.iter().position(|flow| flow.name == *name) else { return };
        let flow = &mut self.flows[number];
        // The step that this may return is a record of its own.
        flow.log.add(record);
        match record {
            Record::Interval(interval) => {
                let Some((utc_ns, start_ns)) = interval.utc_ns.zip(self.plan.start_utc_ns) else { return };
                let length_ns = interval.end_ns.saturating_sub(interval.start_ns);
                flow.add_interval(utc_ns.saturating_add(length_ns / 2).saturating_sub(start_ns), interval);
                self.end_ns = self.end_ns.max(Some(utc_ns.saturating_add(length_ns)));
            }
            Record::Event(event) => {
                self.summary.loss_group_count += u64::from(event.kind == EventKind::Loss && flow.add_loss(event));
                self.end_ns = self.end_ns.max(Some(event.utc_ns.saturating_add(event.duration_ns)));
                let count = self.summary.event_counts.entry(event.kind.to_string()).or_default();
                *count = count.saturating_add(event.summarises.unwrap_or(1));
                self.summary.events.push(event.clone());
                if self.summary.events.len() == 2 * MOST_LISTED {
                    self.summary.keep_earliest_events();
                }
            }
            Record::SoakTrialEnd(end) => self.summary.events.iter_mut().for_each(|event| end.place(event)),
            _ => {}
        }
    }

    pub fn is_over(&self) -> bool {
        self.flows.iter().all(|flow| flow.is_over(&self.plan))
    }

    pub fn conclude(&self) -> Conclusion {
        let mut trial = TrialResult::new(self.judgement(), Vec::new());
        let mut tallies = Vec::new();
        for (planned, flow) in self.plan.flows.iter().zip(&self.flows) {
            let Some((result, tally, mut notices)) = flow.log.result() else { continue };
            if flow.has_summaries {
                notices.push(Warning::LossesSummarised {}.into());
            }
            for notice in notices {
                trial.add_labelled_notice(notice.of_flow(&planned.name));
            }
            trial.flows.push(result);
            tallies.push(tally);
        }
        Conclusion { summary: self.sum_up(&trial), trial, tallies }
    }

    /// The gravest of the flows' verdicts, with the reason of the first flow that has it.
    fn judgement(&self) -> Judgement {
        let flows = self.plan.flows.iter().zip(&self.flows);
        let judgements = flows.map(|(planned, flow)| flow.judgement(&self.plan).of_flow(&planned.name));
        let Some(gravest) = judgements.rev().max_by_key(|judgement| judgement.verdict.gravity()) else {
            return Judgement::new(Verdict::Failed, Reason::NoFlows {});
        };
        let none_is_over = !self.flows.iter().any(|flow| flow.is_over(&self.plan));
        match gravest.verdict {
            Verdict::Valid => Judgement::new(Verdict::Valid, Reason::AllHostsKeptUp {}),
            Verdict::Interrupted if none_is_over => Judgement::new(Verdict::Interrupted, Reason::SoakEndedEarly {}),
            _ => gravest,
        }
    }

    /// Holds each flow to its own thresholds, whatever became of the others. `None` if no flow has any.
    fn assess(&self, trial: &TrialResult) -> Option<Assessment> {
        let mut assessment = None;
        for (planned, flow) in self.plan.flows.iter().zip(&self.flows).filter(|(planned, _)| planned.thresholds.any()) {
            let assessment = assessment.get_or_insert_with(Assessment::passed);
            match trial.flows.iter().find(|result| result.name == planned.name) {
                Some(result) => planned.thresholds.hold(
                    &flow.log.measured(result, flow.is_over(&self.plan)),
                    &planned.name,
                    assessment,
                ),
                None => {
                    let never_ran = Shortfall::NotValid { verdict: flow.judgement(&self.plan).verdict.to_string() };
                    assessment.add(ThresholdOutcome::Inconclusive, Notice::from(never_ran).of_flow(&planned.name));
                }
            }
        }
        assessment
    }

    fn sum_up(&self, trial: &TrialResult) -> Summary {
        let named = || self.plan.flows.iter().zip(&self.flows).map(|(planned, flow)| (planned.name.as_str(), flow));
        let mut summary = self.summary.clone();
        summary.keep_earliest_events();
        (summary.start_utc, summary.end_utc) = (self.plan.start_utc_ns.map(utc_of_ns), self.end_ns.map(utc_of_ns));
        let groups = named().flat_map(|(name, flow)| {
            flow.groups.iter().take(MOST_LISTED).map(move |span| LossGroup::new(vec![name.into()], *span))
        });
        summary.loss_groups = groups.collect();
        summary.loss_groups.sort_by_key(|group| group.utc_ns);
        summary.loss_groups.truncate(MOST_LISTED);

        let losses: Vec<_> = named().map(|(name, flow)| (name, &flow.losses[..])).collect();
        let elapsed_ns = self.end_ns.zip(self.plan.start_utc_ns).map_or(0, |(end, start)| end.saturating_sub(start));
        let duty = self.plan.running_ns() as f64 / self.plan.duration_ns.max(1) as f64;
        summary.coincidences = patterns::coincidences(&losses);
        summary.coincidence_count = summary.coincidences.len() as u64;
        summary.coincidences.truncate(MOST_LISTED);
        let running_ns = (elapsed_ns as f64 * duty) as i64;
        summary.coincidences_by_chance = patterns::chance_coincidences(&losses, running_ns);
        let loss_events: Vec<_> = named().map(|(name, flow)| (name, &flow.loss_events[..])).collect();
        summary.shared_losses = shared_losses::find(&loss_events, running_ns);
        summary.shared_loss_count = summary.shared_losses.len() as u64;
        summary.shared_losses.truncate(MOST_LISTED);

        for (name, flow) in named() {
            let missed = |&(place, duration_ns)| MissedTime { flow: name.into(), place, duration_ns };
            summary.time_missed.extend(flow.log.missed.0.iter().map(missed));
        }
        summary.cycles = named().flat_map(|(name, flow)| flow.cycles(name)).collect();
        let breaks = self.logs().map(|log| log.breaks).sum();
        summary.answer = answer::sentence(trial, &summary, elapsed_ns, breaks);

        if let Some(assessment) = self.assess(trial) {
            summary.outcome = assessment.outcome;
            summary.thresholds_met = Some(assessment.thresholds_met);
            summary.unmet = assessment.unmet;
            summary.shortfalls = assessment.shortfalls;
            summary.checks = assessment.checks;
        }
        summary
    }
}
