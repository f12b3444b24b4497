//! What a peer may say over the control channel, one message to a line.

use wirepace_core::measure::meter::{Meter, gaps_for};
use wirepace_core::packet::frame::Encapsulation;
use wirepace_core::results::accumulator::{FlowAccumulator, Report};
use wirepace_core::results::journal::Entry;
use wirepace_core::results::record::Record;
use wirepace_core::results::trial::TrialAccumulator;
use wirepace_core::results::verdict::Ending;
use wirepace_core::time::{Mono, SECOND};
use wirepace_core::trial::pacer::Pacer;
use wirepace_core::trial::{Direction, FlowSettings, FlowSpec, Limit, Pattern, Thresholds};
use wirepace_engine::control::message::{Event, Request};
use wirepace_report::text::TrialText;

pub fn control(bytes: &[u8]) {
    let (pattern, limit) = (Pattern::Paced { gap_ns: 1e6 }, Limit::Count(100));
    let spec = FlowSpec::new(Direction::Forward, 1000, pattern, limit, FlowSettings::default());
    let flows = vec![FlowAccumulator::new(spec, Encapsulation::default())];
    let mut outcome = TrialAccumulator::new(flows, Ending::Completed);
    for line in bytes.split(|byte| *byte == b'\n') {
        serde_json::from_slice(line).into_iter().for_each(obey);
        serde_json::from_slice(line).into_iter().for_each(|event| take_in(&mut outcome, event));
    }
    let result = outcome.result();
    Thresholds { max_loss: Some(0.0), max_delay_ns: Some(SECOND) }.assess(&result);
    TrialText::default().lines(&Record::Result { trial: 0, result });
}

fn obey(request: Request) {
    match request {
        Request::Connect { legs } => {
            legs.iter().filter(|leg| leg.spec.validate().is_ok()).for_each(|leg| pace(&leg.spec))
        }
        Request::OpenStreams { spec, .. } if spec.validate().is_ok() => drop(spec.paced_bytes_per_second()),
        _ => {}
    }
}

fn pace(spec: &FlowSpec) {
    let mut pacer = Pacer::new(spec.pattern, spec.limit, spec.settings.catch_up_ns, Mono(SECOND), 0);
    (1..5).for_each(|seconds| _ = pacer.claim(Mono(seconds * SECOND), 64));
    Meter::new(SECOND, gaps_for(0.0, 0)).expect(spec);
    spec.reply();
}

fn take_entry(flow: &mut FlowAccumulator, entry: Entry) {
    match entry {
        Entry::Interval(interval) => {
            flow.add(Report::Interval(&interval));
            TrialText::default().lines(&Record::Interval(interval));
        }
        Entry::Incident(kind, incident) | Entry::Summary(kind, incident) => flow.add(Report::Incident(kind, incident)),
        Entry::Trace(_) => {}
    }
}

fn take_in(trial: &mut TrialAccumulator, event: Event) {
    let flow = &mut trial.flows[0];
    match event {
        Event::Entries(entries) => entries.into_iter().for_each(|(_, entry)| take_entry(flow, entry)),
        Event::Total { tally, basis, .. } => flow.add(Report::Total(&tally.coarsened(5), basis)),
        Event::Progress { sent, .. } | Event::SenderFinished { sent, .. } => flow.add(Report::Sent(sent)),
        Event::Drained { drained, .. } => flow.add(Report::Drained(drained)),
        Event::Finished(totals) => {
            trial.forward = totals.direction_to(&totals);
            totals.histories.into_iter().for_each(|(_, history)| flow.add(Report::History(history)));
        }
        _ => {}
    }
}
