//! Folds a result file's records into its document, even if the file was cut before its end.

use serde_json::Value;

use crate::findings::{Reason, Warning};
use crate::plan::Plan;
use crate::results::accumulator::{Ends, FlowAccumulator, Report};
use crate::results::document::Document;
use crate::results::record::{Interval, Record};
use crate::results::result::{PacketSize, TrialResult};
use crate::results::verdict::{Judgement, Verdict};
use crate::soak::timeline::{Conclusion, Timeline};
use crate::trial::MOST_FLOWS;

#[derive(Default)]
pub struct Replay {
    document: Document,
    /// The flows of a trial that has started and has no result yet.
    unfinished: Option<Vec<FlowAccumulator>>,
    /// The timeline, if the file is a soak's.
    soak: Option<Timeline>,
    has_ended: bool,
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
                self.unfinished = Some(flows.iter().take(MOST_FLOWS).map(FlowAccumulator::of_start).collect());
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
        // `listen` learns of its flows from their packets.
        if flows.len() < MOST_FLOWS && flows.iter().all(|flow| flow.spec.name != interval.flow) {
            flows.push(FlowAccumulator::of_source(interval.flow.clone(), PacketSize::default()));
        }
        let Some(flow) = flows.iter_mut().find(|flow| flow.spec.name == interval.flow) else { return };
        let bits_before = flow.wire_bits() * flow.tally.counts.received as f64;
        flow.add(Report::Interval(interval));
        if flow.ends == Ends::Receiver {
            let bits =
                interval.wire_bps.unwrap_or(0.0) * interval.end_ns.saturating_sub(interval.start_ns) as f64 / 1e9;
            flow.size.wire_bits = Some((bits_before + bits) / flow.tally.counts.received.max(1) as f64);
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
            let mut trial = TrialResult::new(judgement, flows.iter().map(FlowAccumulator::result).collect());
            if !flows.is_empty() {
                trial.add_notice(Warning::TrialEndMissing {});
            }
            self.document.add_trial(trial);
        }
        self.document
    }
}
