//! Why a flow was not running, from the end of one trial to the start of the next.
//!
//! A fault of the path is taken to last only for as long as attempts to start the flow keep showing it.

use wirepace_core::Failure;
use wirepace_core::findings::ErrorCode;
use wirepace_core::measure::event::{Event, EventKind, Place};
use wirepace_core::plan::Slot;
use wirepace_core::time::SECOND;

/// Attempts follow each other more closely than this while a coordinator is running.
const LONGEST_UNWATCHED_NS: i64 = 5 * SECOND;
const NOT_STARTED: &str = "no coordinator started the flow, or the result file lacks the record of it";
const SILENT: &str = "nothing arrived, and a server was restarted before it could say why";

/// It holds from its time until the next one's.
struct Cause {
    from_ns: i64,
    place: Place,
    text: String,
    code: Option<String>,
}

impl Cause {
    fn of(why: Failure, place: Place, from_ns: i64) -> Self {
        Self { from_ns, place, text: why.message, code: Some(why.code) }
    }

    fn not_started(from_ns: i64) -> Self {
        Self { from_ns, place: Place::Coordinator, text: NOT_STARTED.into(), code: None }
    }

    fn is_of_a_path(&self) -> bool {
        matches!(self.place, Place::Path | Place::ReturnPath)
    }
}

pub struct Break {
    /// In order of time, and never empty.
    causes: Vec<Cause>,
    /// The time up to which the last cause is known to hold.
    watched_ns: i64,
    attempt_ns: i64,
}

impl Default for Break {
    fn default() -> Self {
        Self { causes: vec![Cause::not_started(i64::MIN)], watched_ns: i64::MIN, attempt_ns: i64::MIN }
    }
}

impl Break {
    /// After a trial that `why` cut short, and whose packets show that until `watched_ns`. `fault_ns` is given if the
    /// packets had stopped before that fault.
    pub fn after(why: Failure, place: Place, fault_ns: Option<i64>, watched_ns: i64) -> Self {
        let earlier =
            fault_ns.map(|_| Cause { place: Place::Unattributed, text: SILENT.into(), ..Cause::not_started(i64::MIN) });
        let causes = earlier.into_iter().chain([Cause::of(why, place, fault_ns.unwrap_or(i64::MIN))]).collect();
        Self { causes, watched_ns, attempt_ns: watched_ns }
    }

    /// Whether anything is known to have gone wrong.
    pub fn has_cause(&self) -> bool {
        self.causes.iter().any(|cause| cause.code.is_some())
    }

    fn last(&self) -> &Cause {
        &self.causes[self.causes.len() - 1]
    }

    /// A server could not be reached for this time, so no attempt was made.
    pub fn add_unreachable(&mut self, [from_ns, until_ns]: [i64; 2], why: Failure) {
        if until_ns > self.watched_ns.saturating_add(LONGEST_UNWATCHED_NS) && self.has_cause() {
            self.begin_attempt(from_ns.max(self.watched_ns));
            self.fail_attempt(why);
            self.watch_until(until_ns);
        }
    }

    pub fn begin_attempt(&mut self, now_ns: i64) {
        let is_of_a_host = matches!(self.last().place, Place::Sender | Place::Receiver | Place::Coordinator);
        if !is_of_a_host && now_ns > self.watched_ns.saturating_add(LONGEST_UNWATCHED_NS) {
            self.causes.push(Cause::not_started(self.watched_ns));
        }
        self.attempt_ns = now_ns;
        self.watch_until(now_ns);
    }

    pub fn watch_until(&mut self, now_ns: i64) {
        self.watched_ns = self.watched_ns.max(now_ns);
    }

    pub fn fail_attempt(&mut self, why: Failure) {
        let got_no_udp_through = why.is(ErrorCode::UdpBlocked) || why.is(ErrorCode::NoAnswer);
        let last = self.last();
        let is_the_same_fault = match last.place {
            Place::Coordinator => false,
            Place::Unattributed => true,
            _ => last.is_of_a_path() == got_no_udp_through,
        };
        if !is_the_same_fault {
            // Only the start of a plan, or of a repeat, has no cause before its first attempt.
            let is_first = last.from_ns == i64::MIN && last.code.is_none();
            let from_ns = if is_first { self.attempt_ns.saturating_sub(LONGEST_UNWATCHED_NS) } else { self.attempt_ns };
            self.causes.push(Cause::of(why, Place::Unattributed, from_ns));
        }
    }

    /// One for each cause that held within `slot`. Slots must be asked for in order.
    pub fn outages(&mut self, flow: &str, slot: Slot) -> Vec<Event> {
        if slot.end_ns > self.watched_ns.saturating_add(LONGEST_UNWATCHED_NS) {
            self.begin_attempt(slot.end_ns);
        }
        let ends = self.causes.iter().skip(1).map(|next| next.from_ns).chain([i64::MAX]);
        let mut outages = Vec::new();
        for (cause, until_ns) in self.causes.iter().zip(ends) {
            let (from_ns, until_ns) = (cause.from_ns.max(slot.start_ns), until_ns.min(slot.end_ns));
            if from_ns < until_ns {
                outages.push(Event {
                    place: Some(cause.place),
                    detail: Some(cause.text.clone()),
                    cause_code: cause.code.clone(),
                    ..Event::new(flow, EventKind::Outage, from_ns, until_ns - from_ns)
                });
            }
        }
        let current = self.causes.iter().rposition(|cause| cause.from_ns <= slot.end_ns).unwrap_or(0);
        self.causes.drain(..current);
        outages
    }
}
