//! Folds a result file's records into its document, even if the file was cut before its end.

use serde_json::Value;

use crate::findings::{Reason, Warning};
use crate::plan::Plan;
use crate::results::document::Document;
use crate::results::interval_sum::IntervalSum;
use crate::results::record::{FlowStart, Interval, Record};
use crate::results::result::{ClockBasis, FlowResult, PacketSize, TrialResult};
use crate::results::verdict::{Judgement, Verdict};
use crate::soak::timeline::{Conclusion, Timeline};
use crate::trial::MOST_FLOWS;

#[derive(Default)]
pub struct Replay {
    document: Document,
    /// The flows of a trial that has started and has no result yet.
    unfinished: Option<Vec<Unfinished>>,
    /// The timeline, if the file is a soak's.
    soak: Option<Timeline>,
    has_ended: bool,
}

#[derive(Default)]
struct Unfinished {
    name: String,
    /// `listen` has none, since it learns of its flows from their packets.
    start: Option<FlowStart>,
    sum: IntervalSum,
    wire_bits: f64,
}

impl Unfinished {
    fn result(&self) -> FlowResult {
        let size = PacketSize {
            payload_bytes: None,
            wire_bits: Some(self.wire_bits / self.sum.tally.counts.received.max(1) as f64),
        };
        let unannounced = || self.sum.measured(&self.name, size, ClockBasis::UNKNOWN);
        self.start.as_ref().map_or_else(unannounced, |start| self.sum.result(start, ClockBasis::UNKNOWN))
    }
}

impl Replay {
    pub fn add(&mut self, record: &Record) {
        if self.soak.is_some() && matches!(record, Record::Result { .. }) {
            self.reopen();
        }
        self.document.add(record);
        self.soak.iter_mut().for_each(|soak| soak.add(record));
        match record {
            Record::Start { flows, .. } => {
                let announced = |start: &FlowStart| Unfinished {
                    name: start.spec.name.clone(),
                    start: Some(start.clone()),
                    ..Unfinished::default()
                };
                self.unfinished = Some(flows.iter().take(MOST_FLOWS).map(announced).collect());
            }
            Record::TcpStart { .. } => self.unfinished = Some(Vec::new()),
            Record::Interval(_) if self.soak.is_some() => self.reopen(),
            Record::Interval(interval) => self.add_interval(interval),
            Record::Plan(plan) => self.soak = Some(Timeline::new(Plan::clone(plan))),
            Record::Result { .. } => self.unfinished = None,
            // A soak that was stopped has been resumed.
            Record::SoakTrial(_) | Record::Event(_) | Record::SoakTrialEnd(_) if self.soak.is_some() => self.reopen(),
            Record::End { .. } => self.has_ended = true,
            _ => {}
        }
    }

    fn add_interval(&mut self, interval: &Interval) {
        let flows = self.unfinished.get_or_insert_default();
        if flows.len() < MOST_FLOWS && flows.iter().all(|flow| flow.name != interval.flow) {
            flows.push(Unfinished { name: interval.flow.clone(), ..Unfinished::default() });
        }
        if let Some(flow) = flows.iter_mut().find(|flow| flow.name == interval.flow) {
            flow.sum.add(interval);
            flow.wire_bits +=
                interval.wire_bps.unwrap_or(0.0) * interval.end_ns.saturating_sub(interval.start_ns) as f64 / 1e9;
        }
    }

    fn reopen(&mut self) {
        self.has_ended = false;
        self.document.error = None;
        self.document.discard_trials();
    }

    /// For resuming a soak.
    pub fn into_timeline(self) -> Option<Timeline> {
        self.soak
    }

    pub fn finish(mut self) -> Document {
        if let Some(soak) = self.soak.filter(|_| !self.has_ended || self.document.trials.is_empty()) {
            let Conclusion { trial, summary, .. } = soak.conclude();
            self.document.discard_trials();
            self.document.add_trial(trial);
            if let Ok(Value::Object(summary)) = serde_json::to_value(summary) {
                self.document.summary = summary;
            }
        }
        if let Some(flows) = self.unfinished {
            let judgement = Judgement::new(Verdict::Interrupted, Reason::FileEndsEarly {});
            let mut trial = TrialResult::new(judgement, flows.iter().map(Unfinished::result).collect());
            if !flows.is_empty() {
                trial.add_notice(Warning::TrialEndMissing {});
            }
            self.document.add_trial(trial);
        }
        self.document
    }
}
