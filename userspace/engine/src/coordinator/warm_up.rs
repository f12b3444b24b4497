//! Settles `--spread auto` and `--capture auto` before a trial's timing starts, by warm-up trials where need be.

use wirepace_core::Result;
use wirepace_core::findings::{Note, Notice};
use wirepace_core::results::record::{Record, TraceRow};
use wirepace_core::results::result::{EndSetup, TrialResult};
use wirepace_core::results::trial::TrialAccumulator;
use wirepace_core::results::verdict::Verdict;
use wirepace_core::spread::{Choice, Decision, Options, Reading, Search, is_light, warm_up_flow};
use wirepace_core::trial::{Capture, Engine, FlowSpec, MOST_SUBFLOWS, MOST_SUBFLOWS_IN_TRIAL, Mode, TrialSpec};

use super::agents::interrupted;
use super::links::End;
use super::load;
use super::observer::Observer;
use super::trials::Coordinator;
use crate::control::message::Persistence;

/// Passes on only the notes, for trials that are no measurement.
pub(super) struct NotesOnly<'a>(pub &'a mut dyn Observer);

impl Observer for NotesOnly<'_> {
    fn record(&mut self, _: Record) {}

    fn note(&mut self, note: Notice) {
        self.0.note(note);
    }

    fn trace(&mut self, _: usize, _: &[TraceRow]) {}

    fn is_interrupted(&self) -> bool {
        self.0.is_interrupted()
    }
}

fn may_capture_heads(flow: &FlowSpec) -> bool {
    let modes = flow.settings.receiver.ladder(false);
    flow.settings.may_capture_heads()
        && flow.ports_in_turn().is_none()
        && modes.iter().any(|mode| matches!(mode, Mode::Native | Mode::Generic))
}

fn apply(choice: Choice, flow: &FlowSpec) -> FlowSpec {
    let mut flow = flow.clone();
    if choice.subflows > 1 {
        flow.settings.spread = Some(choice.subflows);
    }
    if choice.heads && may_capture_heads(&flow) {
        flow.settings.capture = Some(Capture::Head);
    }
    flow
}

impl Coordinator {
    /// The trial with each `auto` that needed a warm-up replaced by what that showed.
    pub(super) fn settle_auto(&mut self, spec: &TrialSpec, observer: &mut dyn Observer) -> Result<TrialSpec> {
        let has_choice = self.most_subflows(spec, None) > 1 || spec.flows.iter().any(may_capture_heads);
        if !has_choice || is_light(&spec.flows) {
            return Ok(spec.clone());
        }
        let choice =
            match self.warm_ups.find(&spec.flows).filter(|choice| choice.subflows <= self.most_subflows(spec, None)) {
                Some(known) => known,
                None => self.choose(spec, observer)?,
            };
        Ok(TrialSpec { flows: spec.flows.iter().map(|flow| apply(choice, flow)).collect(), ..*spec })
    }

    fn choose(&mut self, spec: &TrialSpec, observer: &mut dyn Observer) -> Result<Choice> {
        let (mut search, mut trying) = (Search::default(), Choice::PLAIN);
        let (choice, reading) = loop {
            let (outcome, result) = self.warm_up(spec, trying, observer)?;
            let reading = Reading::of_trial(&outcome.flows, &result.flows, self.workers(Some(&outcome)));
            let copies_frames = |setup: &EndSetup| setup.mode != Mode::ZeroCopy && setup.engine == Engine::Xdp;
            let options = Options {
                most_subflows: self.most_subflows(spec, Some(&outcome)),
                may_capture_heads: spec.flows.iter().any(may_capture_heads)
                    && outcome.flows.iter().filter_map(|flow| flow.receiver.as_ref()).any(copies_frames),
            };
            match search.step(trying, reading, options) {
                Decision::Try(next) => trying = next,
                Decision::Take(choice, best) => break (choice, best),
            }
        };
        self.warm_ups.add(&spec.flows, choice, reading);
        if let Some(load_with_one) = search.load_with_one(choice).filter(|_| choice.subflows > 1) {
            observer.note(Note::AutoSpread { subflows: choice.subflows, load_with_one }.into());
        }
        if choice.heads {
            observer.note(Note::HeadsForRate {}.into());
        }
        Ok(choice)
    }

    fn warm_up(
        &mut self,
        spec: &TrialSpec,
        choice: Choice,
        observer: &mut dyn Observer,
    ) -> Result<(TrialAccumulator, TrialResult)> {
        let round_trip_ns = self.round_trip_ns();
        let flows = spec.flows.iter().map(|flow| warm_up_flow(&apply(choice, flow), round_trip_ns)).collect();
        let ready = self.prepare(&TrialSpec { flows, trace: false, ..*spec }, observer)?;
        let (outcome, result) =
            load::run(&mut self.agents, self.trials, ready, Persistence::None, &mut NotesOnly(observer))?;
        self.check(&result)?;
        if result.verdict == Verdict::Interrupted {
            return Err(interrupted());
        }
        Ok((outcome, result))
    }

    /// How many workers the better equipped end can put on the flows. AF_XDP has at most one for each queue, and a
    /// warm-up's outcome shows which ends use it.
    fn workers(&self, outcome: Option<&TrialAccumulator>) -> u32 {
        let at = |end: End| {
            let side = &self.sides[end as usize];
            let flow = outcome.and_then(|outcome| outcome.flows.first());
            let setup = flow.and_then(|flow| {
                if End::sending(flow.spec.direction) == end { flow.sender.as_ref() } else { flow.receiver.as_ref() }
            });
            let queues = side.egress.queues.filter(|_| setup.is_some_and(|setup| setup.engine == Engine::Xdp));
            side.cpus.min(queues.unwrap_or(u32::MAX))
        };
        at(End::Near).max(at(End::Far))
    }

    /// The most sub-flows that `auto` may give each flow.
    fn most_subflows(&self, spec: &TrialSpec, outcome: Option<&TrialAccumulator>) -> u32 {
        let workers = self.workers(outcome);
        let for_flow = |flow: &FlowSpec| {
            let packets = warm_up_flow(flow, 0).expected_packets().filter(|_| flow.pattern.peak_gap_ns().is_some());
            let is_open = flow.settings.spread.is_none() && flow.why_not_spread().is_none() && !spec.trace;
            let same_way = spec.flows.iter().filter(|other| other.direction == flow.direction).count() as u32;
            match packets.filter(|_| is_open) {
                Some(packets) => (workers / same_way).min(packets.try_into().unwrap_or(u32::MAX)),
                None => 1,
            }
        };
        let limit = MOST_SUBFLOWS.min(MOST_SUBFLOWS_IN_TRIAL / spec.flows.len().max(1) as u32);
        spec.flows.iter().map(for_flow).fold(limit, u32::min).max(1)
    }
}
