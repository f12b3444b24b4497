//! What a peer may say over the control channel, one message to a line.

use wirepace_core::measure::meter::{Meter, gaps_for};
use wirepace_core::packet::frame::Encapsulation;
use wirepace_core::results::outcome::{FlowOutcome, TrialOutcome};
use wirepace_core::results::record::{Interval, Record};
use wirepace_core::results::verdict::Ending;
use wirepace_core::time::{Mono, SECOND};
use wirepace_core::trial::pacer::Pacer;
use wirepace_core::trial::{Direction, FlowSettings, FlowSpec, Limit, Pattern, Thresholds};
use wirepace_engine::control::message::{Event, Request};
use wirepace_report::text::TrialText;

pub fn control(bytes: &[u8]) {
    let (pattern, limit) = (Pattern::Paced { gap_ns: 1e6 }, Limit::Count(100));
    let spec = FlowSpec::new(Direction::Forward, 1000, pattern, limit, FlowSettings::default());
    let (forward, reverse, warnings) = Default::default();
    let flows = vec![FlowOutcome::new(spec, Encapsulation::default())];
    let mut outcome = TrialOutcome { flows, forward, reverse, ending: Ending::Completed, warnings };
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

fn take_in(outcome: &mut TrialOutcome, event: Event) {
    let flow = &mut outcome.flows[0];
    match event {
        Event::Interval { range_ns, tally, .. } => {
            flow.tally.add(&tally);
            let interval = Interval::new(0, &flow.spec, flow.wire_bits(), range_ns, &tally);
            TrialText::default().lines(&Record::Interval(Box::new(interval)));
        }
        Event::Progress { sent, .. } | Event::SenderFinished { sent, .. } => flow.sent = sent,
        Event::Drained { drained, .. } => flow.drained = Some(drained),
        Event::Finished(account) => outcome.forward = account.direction_to(&account),
        Event::Collected(Some(collected)) => {
            collected.total.into_iter().for_each(|(tally, _)| flow.tally = tally.coarsened(5))
        }
        _ => {}
    }
}
