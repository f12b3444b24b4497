//! Puts the two agents' final reports on a stint together.

use wirepace_core::Failure;
use wirepace_core::findings::{Error, ErrorCode, Notice, Reason};
use wirepace_core::host::Hosts;
use wirepace_core::measure::event::{Event, EventKind, Place};
use wirepace_core::measure::ledger::Lost;
use wirepace_core::measure::tally::Tally;
use wirepace_core::results::outcome::{DirectionOutcome, FlowOutcome, Sent, TrialOutcome};
use wirepace_core::results::record::{Checkpoint, Interval, Record, SoakTrial, SoakTrialEnd};
use wirepace_core::results::result::TrialResult;
use wirepace_core::results::verdict::{Ending, Judgement, Verdict};
use wirepace_core::soak::log::OpenTrial;
use wirepace_core::soak::patterns::Span;
use wirepace_core::soak::places::{self, DropPeriod, Evidence};
use wirepace_core::spread::merge_sent;
use wirepace_core::time::SECOND;

use super::breaks::Break;
use super::servers::Role;
use crate::control::stint::{Closing, SENDER_TIMEOUT_NS, notices_or_sentences};

/// The sender's, then the receiver's.
#[derive(Default)]
pub struct FinalReports {
    pub closings: [Option<Closing>; 2],
    /// Nothing more will come from this end.
    pub has_ended: [bool; 2],
    /// Why an end stopped early, or can't be asked.
    pub causes: [Option<Failure>; 2],
    /// Each sub-flow's totals. Empty until the sender has finished.
    pub sent: Vec<Sent>,
    /// By this coordinator's user. The sender knows if an earlier one did.
    pub was_stopped: bool,
    /// When each end last answered.
    pub answered_ns: [Option<i64>; 2],
    /// The latest time for which either end could not be reached, and why.
    unreachable: Option<([i64; 2], Failure)>,
    pub receiver_revision: u32,
    /// What turned the receiver's times into this host's, when it first answered.
    pub first_offset_ns: Option<i64>,
}

impl FinalReports {
    pub fn note_unreachable(&mut self, role: Role, [from_ns, until_ns]: [i64; 2], why: Failure) {
        let ongoing = self.unreachable.as_ref().filter(|([_, last_ns], _)| from_ns - last_ns < 2 * SECOND);
        self.unreachable = Some(([ongoing.map_or(from_ns, |([first_ns, _], _)| *first_ns), until_ns], why.clone()));
        self.causes[role as usize] = Some(why);
    }

    /// What cut the stint short, and the end that knows it. A sender that has lost its receiver knows less of why than
    /// the receiver does, and the other way round.
    fn cause(&self) -> Option<(Role, Failure)> {
        let of = |role: Role| Some((role, self.causes[role as usize].clone()?));
        let sender_failed =
            self.sent.is_empty() || of(Role::Sender).is_some_and(|(_, why)| why.is(ErrorCode::ServerPaused));
        of(Role::Sender).filter(|_| sender_failed).or_else(|| of(Role::Receiver)).or_else(|| of(Role::Sender))
    }

    fn evidence(&self, ledger: Lost, offset_ns: i64) -> Evidence {
        let clock_doubt_ns = offset_ns.saturating_sub(self.first_offset_ns.unwrap_or(offset_ns)).saturating_abs();
        let mut evidence = Evidence { ledger, drops: Vec::new(), pauses: Vec::new(), clock_doubt_ns };
        let shift = |ns: i64| ns.saturating_add(offset_ns);
        for (closing, host) in self.closings.iter().zip([Place::Sender, Place::Receiver]) {
            let Some(Closing { drops, pauses, .. }) = closing else { continue };
            let shifted = |period: &DropPeriod| DropPeriod {
                from_ns: shift(period.from_ns),
                until_ns: shift(period.until_ns),
                ..*period
            };
            evidence.drops.extend(drops.iter().map(shifted));
            evidence.pauses.extend(pauses.iter().map(|pause| (host, pause.map(|time| shift(time.0)))));
        }
        evidence
    }

    /// Whether the receiver was listening for every packet that the sender counted.
    fn are_complete(&self) -> bool {
        let [sender, receiver] = &self.closings;
        !self.sent.is_empty()
            && !sender.as_ref().is_some_and(|closing| closing.is_incomplete)
            && receiver.as_ref().is_some_and(|closing| !closing.is_incomplete && closing.drained.is_some())
    }
}

pub fn wait_ns(stint: &SoakTrial) -> i64 {
    stint.start.spec.settings.wait_ns.unwrap_or(SECOND)
}

fn last_arrival_ns(open: &OpenTrial, offset_ns: i64) -> i64 {
    open.tally().counts.last_arrival.map_or(open.heard_until_ns, |at| at.0.saturating_add(offset_ns))
}

/// A receiver that never had the sender's totals can't know of the packets after the last that came.
pub fn tail(open: &OpenTrial, reports: &FinalReports, offset_ns: i64) -> Vec<Record> {
    let packets = merge_sent(&open.trial.start.spec, &reports.sent).packets.saturating_sub(open.accounted());
    if packets == 0 || !reports.are_complete() {
        return Vec::new();
    }
    let (start, from_ns) = (&open.trial.start, last_arrival_ns(open, offset_ns));
    let (lost, mut tally) = (Tally::of_loss(packets), open.tally());
    tally.add(&lost);
    let length_ns = (packets as f64 * start.spec.pattern.mean_gap_ns().unwrap_or(0.0)) as i64;
    let event = Event::new(&open.trial.flow, EventKind::Loss, from_ns, length_ns);
    let interval = Interval::new(0, &start.spec, start.wire_bits, [open.length_ns(); 2], &lost);
    vec![
        Record::Event(Event { packets: Some(packets), delay_before_ns: tally.counts.last_delay_ns, ..event }),
        Record::Interval(Box::new(Interval { utc_ns: Some(from_ns), ..interval })),
        Record::Checkpoint(Box::new(Checkpoint { flow: open.trial.flow.clone(), tally, basis: open.basis() })),
    ]
}

fn result(open: &OpenTrial, reports: &FinalReports, ending: Ending) -> TrialResult {
    let (stint, are_complete) = (&open.trial, reports.are_complete());
    let [sender, receiver] = reports.closings.clone().map(Option::unwrap_or_default);
    let mut flow = FlowOutcome::new(stint.start.spec.clone(), stint.encapsulation);
    flow.sender = Some(stint.start.sender.clone());
    flow.receiver = stint.start.receiver.clone();
    flow.local_ports = stint.start.local_ports.clone();
    flow.tally = open.tally();
    flow.sent = merge_sent(&flow.spec, &reports.sent);
    flow.unsent = sender.account.unsent_of(0);
    flow.drained = receiver.drained.filter(|_| are_complete);
    if !are_complete {
        // These came after the receiver had stopped counting.
        flow.tally.counts.implausible = 0;
    }
    let outcome = TrialOutcome {
        flows: vec![flow],
        forward: sender.account.direction_to(&receiver.account),
        reverse: DirectionOutcome::default(),
        ending,
        warnings: Vec::new(),
    };
    let mut result = outcome.result();
    for notice in [notices_or_sentences(&stint.notices, &stint.warnings), sender.notices, receiver.notices].concat() {
        result.add_notice(Notice { flows: Vec::new(), ..notice });
    }
    result.hosts = Box::new(Hosts { near: sender.host, far: receiver.host });
    // The checkpoint has them.
    result.flows.iter_mut().for_each(|flow| flow.histograms = Default::default());
    result
}

pub struct Ended {
    /// The silences that the receiver could not report, since no packet came before them or none after.
    pub outages: Vec<Event>,
    pub end: SoakTrialEnd,
    /// What cut the stint short.
    pub cause: Option<Failure>,
    pub pause: Break,
}

/// A stint's losses with their places, and the time after its last arrival.
struct Aftermath<'a> {
    open: &'a OpenTrial,
    evidence: Evidence,
    loss_places: Vec<Place>,
    gap_ns: f64,
    /// From the last arrival until the sender's last packet was due to arrive.
    tail: Span,
}

impl Aftermath<'_> {
    /// As the receiver's meter decides it.
    fn is_outage(&self, length_ns: i64) -> bool {
        length_ns > SECOND.max((10.0 * self.gap_ns) as i64)
    }

    fn place_of(&self, silence: &Span) -> Place {
        self.evidence.place_silence(silence, &self.open.losses, &self.loss_places, self.gap_ns)
    }

    /// The silence before the first arrival shows only as a long loss.
    fn opening_silence(&self) -> Option<Span> {
        let first = self.open.losses.iter().min_by_key(|loss| loss.from)?;
        (first.events == 1 && first.until <= self.tail.from && self.is_outage(first.length_ns())).then_some(*first)
    }

    /// Why a sender got no answer, and where. It can't tell that itself.
    fn explain_silent_receiver(&self, why: Failure, receiver: &str) -> (Failure, Place) {
        let waited_s = (SENDER_TIMEOUT_NS / SECOND) as u64;
        let unanswered = Span { from: self.tail.until.saturating_sub(SENDER_TIMEOUT_NS), ..self.tail };
        if let Some((Place::Receiver, paused_ns)) = self.evidence.paused_during(&unanswered) {
            return (Failure::of(Error::ServerPaused { paused_ns }).at(receiver), Place::Receiver);
        }
        if self.is_outage(self.tail.length_ns()) {
            return (why, self.place_of(&self.tail));
        }
        // A slow flow may have sent nothing that shows the forward path to be up.
        let had_arrivals = self.tail.length_ns() == 0 && self.gap_ns < (SENDER_TIMEOUT_NS / 2) as f64;
        if had_arrivals {
            (Failure::of(Error::ReturnPathDown { waited_s }), Place::ReturnPath)
        } else {
            (why, Place::Unattributed)
        }
    }

    fn explain(&self, (role, why): (Role, Failure), reports: &FinalReports, receiver: &str) -> (Failure, Place) {
        let host = if role == Role::Sender { Place::Sender } else { Place::Receiver };
        match why.error_code() {
            Some(ErrorCode::NoAnswer) if reports.are_complete() => self.explain_silent_receiver(why, receiver),
            Some(ErrorCode::ServerStopped | ErrorCode::ServerPaused | ErrorCode::WorkerDied) => (why, host),
            Some(ErrorCode::FileDamaged) => (why, Place::Coordinator),
            _ => (why, Place::Unattributed),
        }
    }
}

/// `open` has had the records of [`tail`]. `receiver` is that host's name.
pub fn end(open: &OpenTrial, reports: FinalReports, offset_ns: i64, receiver: &str) -> Ended {
    let (stint, cause) = (&open.trial, reports.cause());
    let sender_was_stopped =
        reports.closings[Role::Sender as usize].as_ref().is_some_and(|closing| closing.was_stopped);
    let is_whole = cause.is_none() && !reports.was_stopped && !sender_was_stopped;
    let mut result = result(open, &reports, if is_whole { Ending::Completed } else { Ending::Interrupted });

    let evidence = reports.evidence(result.flows.first().map(|flow| flow.lost).unwrap_or_default(), offset_ns);
    let from = last_arrival_ns(open, offset_ns).max(stint.utc_ns).min(stint.until_utc_ns);
    let later_losses = open.losses.iter().filter(|loss| loss.until > from.saturating_add(evidence.clock_doubt_ns));
    let lost_until = later_losses.fold(from, |latest, loss| latest.max(loss.until)).min(stint.until_utc_ns);
    let tail = Span { from, until: if is_whole { stint.until_utc_ns } else { lost_until }, packets: 0, events: 1 };
    let gap_ns = stint.start.spec.pattern.mean_gap_ns().unwrap_or(0.0);
    let aftermath = Aftermath { open, loss_places: evidence.place_losses(&open.losses), evidence, gap_ns, tail };

    let last_answer_ns = cause.as_ref().and_then(|(role, _)| reports.answered_ns[*role as usize]);
    let was_restarted = cause.as_ref().is_some_and(|(role, _)| reports.closings[*role as usize].is_none());
    let cause = cause.map(|cause| aftermath.explain(cause, &reports, receiver));
    let mut pause = Break::default();
    if let Some((why, place)) = cause.clone() {
        // A server that still answered after the packets had stopped was not the first fault.
        let was_silent =
            open.has_silent_intervals() && aftermath.is_outage(last_answer_ns.unwrap_or(from).saturating_sub(from));
        let fault_ns = last_answer_ns.filter(|_| was_restarted && was_silent);
        pause = Break::after(why, place, fault_ns, tail.until);
    }
    if let Some((times, why)) = reports.unreachable {
        pause.add_unreachable(times, why);
    }

    // An outage that goes on after the sender has stopped is one event, which the break gives.
    let path_is_down = matches!(cause, Some((_, Place::Path)));
    let closing_silence = Some(tail).filter(|tail| !path_is_down && aftermath.is_outage(tail.length_ns()));
    let is_new = |span: &Span| !open.silences.iter().any(|known| known.overlaps([span.from, span.until]));
    let unreported: Vec<_> = aftermath.opening_silence().into_iter().chain(closing_silence).filter(is_new).collect();
    let silences = [&open.silences[..], &unreported].concat();
    let silence_places: Vec<_> = silences.iter().map(|silence| aftermath.place_of(silence)).collect();
    let mut places = places::changes(EventKind::Loss, &open.losses, &aftermath.loss_places);
    places.extend(places::changes(EventKind::Outage, &silences, &silence_places));

    let cause = cause.map(|(why, _)| why);
    if let Some(cause) = cause.as_ref().filter(|_| result.verdict == Verdict::Interrupted) {
        let reason = Reason::FlowBrokeOff { cause: cause.message.clone() };
        result.set_judgement(Judgement::new(Verdict::Interrupted, reason));
    }
    let outage = |span: &Span| Event::new(&stint.flow, EventKind::Outage, span.from, span.length_ns());
    let utc_ns = if path_is_down { tail.from } else { tail.until };
    let end = SoakTrialEnd { flow: stint.flow.clone(), utc_ns, result, places };
    Ended { outages: unreported.iter().map(outage).collect(), end, cause, pause }
}
