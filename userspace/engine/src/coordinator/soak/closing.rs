//! Ends one trial of a soak's flow: its last events, where each was, and why it stopped early.

use wirepace_core::Failure;
use wirepace_core::findings::{ErrorCode, Reason, Warning};
use wirepace_core::measure::event::{Event, EventKind, EventPlace, Place};
use wirepace_core::measure::incident::{Incident, least_outage_ns};
use wirepace_core::results::record::SoakTrialEnd;
use wirepace_core::results::trial::TrialAccumulator;
use wirepace_core::results::verdict::{Ending, Judgement, Verdict};
use wirepace_core::soak::log::OpenTrial;
use wirepace_core::time::MILLISECOND;

use super::breaks::Break;
use crate::coordinator::links::End;
use crate::coordinator::session::Session;

const LEAST_OFFSET_SHOWN_NS: i64 = 100 * MILLISECOND;

pub struct Closing {
    /// The silences that the receiver could not report, since no packet came before them or none after.
    pub outages: Vec<Event>,
    pub end: SoakTrialEnd,
    pub pause: Break,
}

/// The places of one kind of event, with an entry for each change of place.
fn changes(kind: EventKind, incidents: &[(Incident, Place)]) -> Vec<EventPlace> {
    let entry = |&(incident, place): &(Incident, Place)| EventPlace { kind, from_utc_ns: incident.from.0, place };
    let mut entries: Vec<_> = incidents.iter().map(entry).collect();
    entries.dedup_by_key(|entry| entry.place);
    entries
}

/// `last_silence` is the place of the trial's last silence.
fn place_of_fault(end: End, why: &Failure, last_silence: Option<Place>) -> Place {
    match why.error_code() {
        Some(ErrorCode::NoAnswer) => last_silence.unwrap_or(Place::Unattributed),
        Some(ErrorCode::ServerStopped | ErrorCode::WorkerDied) if end == End::Near => Place::Sender,
        Some(ErrorCode::ServerStopped | ErrorCode::WorkerDied) => Place::Receiver,
        Some(ErrorCode::FileDamaged) => Place::Coordinator,
        _ => Place::Unattributed,
    }
}

/// `cause` is what cut the trial short.
pub fn close(
    open: &OpenTrial,
    mut trial: TrialAccumulator,
    sessions: &[Session; 2],
    cause: Option<&(End, Failure)>,
) -> Closing {
    // The soak goes on after a fault, so that is only an interruption.
    if trial.ending != Ending::Completed {
        trial.ending = Ending::Interrupted;
    }
    let (mut result, flow, planned) = (trial.result(), &trial.flows[0], &open.trial);
    planned.notices.iter().for_each(|notice| result.add_notice(notice.clone()));
    if let Some((_, why)) = cause.filter(|_| result.verdict == Verdict::Interrupted) {
        result.set_judgement(Judgement::new(Verdict::Interrupted, Reason::FlowBrokeOff { cause: why.message.clone() }));
    }
    let offset_ns = sessions[End::Far as usize].offset_ns;
    if offset_ns.abs() > LEAST_OFFSET_SHOWN_NS {
        result.add_notice(Warning::SenderClockOffset { offset_ns: -offset_ns });
    }
    // The checkpoint has them.
    result.flows[0].histograms = Default::default();

    let located = flow.locate(result.flows[0].lost);
    let last_arrival = flow.tally.counts.last_arrival.filter(|_| !flow.is_coarse());
    let heard_ns = last_arrival.map_or(open.heard_until_ns, |at| at.0.saturating_add(offset_ns));
    let ends_ns =
        located.losses.iter().chain(&located.silences).map(|(incident, _)| incident.until.0.saturating_add(offset_ns));
    let utc_ns = match trial.ending {
        Ending::Completed => planned.until_utc_ns,
        _ => ends_ns.fold(heard_ns, i64::max).min(planned.until_utc_ns).max(planned.utc_ns),
    };

    let mut pause = Break::default();
    if let Some((end, why)) = cause {
        let place = place_of_fault(*end, why, located.silences.last().map(|(_, place)| *place));
        // A server that still answered after the packets had stopped was not the first fault.
        let least_ns = least_outage_ns(flow.spec.pattern, 1).unwrap_or(i64::MAX);
        let was_silent =
            |answered_ns: &i64| open.has_silent_intervals() && answered_ns.saturating_sub(utc_ns) > least_ns;
        let session = &sessions[*end as usize];
        pause = Break::after(
            why.clone(),
            place,
            session.answered_ns.filter(|ns| session.is_over() && was_silent(ns)),
            utc_ns,
        );
    }
    let unreachable = sessions.iter().filter_map(|session| session.unreachable.clone());
    if let Some((times, why)) = unreachable.max_by_key(|([_, until_ns], _)| *until_ns) {
        pause.add_unreachable(times, why);
    }

    let outage = |silence: &Incident| Event::of_incident(&planned.flow, EventKind::Outage, silence).shifted(offset_ns);
    let places = [changes(EventKind::Loss, &located.losses), changes(EventKind::Outage, &located.silences)].concat();
    let end = SoakTrialEnd { flow: planned.flow.clone(), utc_ns, result, places };
    Closing { outages: flow.silences_at_ends().iter().map(outage).collect(), end, pause }
}
