//! The coordinator's side of one agent's session under a load. It outlives a break in its control connection, for a
//! run of ten seconds or a soak of ten days: the coordinator dials again, and the agent goes on from the last entry read.

use wirepace_core::Failure;
use wirepace_core::findings::{ErrorCode, Note};
use wirepace_core::time::{Mono, SECOND, Stamp};

use super::agents::Agents;
use super::links::{End, Redial};
use super::observer::Observer;
use crate::control::message::{Position, Request, Start};

/// The agent answers each acknowledgement with its clock, which also shows that it is there.
const ACKNOWLEDGEMENT_PERIOD_NS: i64 = SECOND;

#[derive(Clone)]
pub enum State {
    Attached,
    /// The connection broke for this reason, and no new one has been answered.
    Broken {
        since: Mono,
        why: Failure,
    },
    /// The agent has given the trial up, or has forgotten it.
    Gone,
    /// The agent could not be reached in time. It may still have results.
    Abandoned,
}

pub struct Session {
    end: End,
    start: Start,
    pub state: State,
    /// How many journal entries have been read, and are in the result file.
    pub read: u64,
    stored: u64,
    next_acknowledgement: Mono,
    /// What turns the agent's times into this host's.
    pub offset_ns: i64,
    /// When the agent last answered.
    pub answered_ns: Option<i64>,
    /// The latest time for which it could not be reached, and why.
    pub unreachable: Option<([i64; 2], Failure)>,
    has_missed_a_dial: bool,
}

impl Session {
    pub fn new(end: End, start: Start) -> Self {
        Self {
            end,
            start,
            state: State::Attached,
            read: 0,
            stored: 0,
            next_acknowledgement: Mono::default(),
            offset_ns: 0,
            answered_ns: None,
            unreachable: None,
            has_missed_a_dial: false,
        }
    }

    pub fn is_attached(&self) -> bool {
        matches!(self.state, State::Attached)
    }

    pub fn is_over(&self) -> bool {
        matches!(self.state, State::Gone | State::Abandoned)
    }

    /// Keeps the first cause of a break that lasts over several connections.
    pub fn break_off(&mut self, why: Failure, now: Mono) {
        if self.is_attached() {
            self.state = State::Broken { since: now, why };
        }
    }

    /// Has the next step acknowledge what has been read.
    pub fn count_entries(&mut self, entries: usize) {
        self.read += entries as u64;
        self.next_acknowledgement = Mono::default();
    }

    fn position(&mut self, agents: &Agents, observer: &dyn Observer) -> Position {
        if self.read > self.stored && observer.has_stored_all() {
            self.stored = self.read;
        }
        Position { read: self.read, stored: self.stored, asked_ns: agents.wall_ns() }
    }

    pub fn acknowledge_if_due(&mut self, agents: &mut Agents, observer: &dyn Observer) {
        if self.is_attached() && agents.now() >= self.next_acknowledgement {
            self.next_acknowledgement = agents.now() + ACKNOWLEDGEMENT_PERIOD_NS;
            let position = self.position(agents, observer);
            // A link that has closed shows when it is next read.
            let _ = agents.send(self.end, Request::Acknowledge(position));
        }
    }

    /// Takes the answer to an acknowledgement, or to a resumption. Returns whether that has ended a break.
    pub fn take_clock(&mut self, asked_ns: i64, now: Stamp, wall_ns: i64, observer: &mut dyn Observer) -> bool {
        // The agent read its clock between the question and the answer. Nothing is corrected that might be right.
        let [earliest, latest] = [asked_ns, wall_ns].map(|own| own.saturating_sub(now.0));
        self.offset_ns = self.offset_ns.max(earliest).min(latest);
        self.answered_ns = Some(asked_ns);
        if std::mem::take(&mut self.has_missed_a_dial) {
            observer.note(Note::Reconnected {}.into());
        }
        let was_broken = matches!(self.state, State::Broken { .. });
        if was_broken {
            self.state = State::Attached;
        }
        was_broken
    }

    /// Goes on dialling during a break. Returns the break's cause if the agent is given up, as it is at `latest`.
    pub fn redial(
        &mut self,
        agents: &mut Agents,
        latest: Mono,
        load_ends: Mono,
        observer: &mut dyn Observer,
    ) -> Option<Failure> {
        let State::Broken { since, why } = self.state.clone() else { return None };
        let is_unattended = self.start.persistence.unattended().is_some();
        let mut is_hopeless = agents.now() > latest.min(self.start.persistence.redials_until(since, load_ends));
        match agents.redial(self.end) {
            Redial::Pending => {}
            Redial::Connected => {
                let position = self.position(agents, observer);
                let _ = agents.send(self.end, Request::Resume { ticket: self.start.ticket, position });
            }
            // Only a soak waits for a server that is down, since it has more to run.
            Redial::Failed(failure) if !is_unattended && !failure.is(ErrorCode::ConnectionLost) => is_hopeless = true,
            Redial::Failed(failure) => {
                let has_missed_before = std::mem::replace(&mut self.has_missed_a_dial, true);
                let ongoing = self.unreachable.as_ref().filter(|_| has_missed_before);
                let times = [ongoing.map_or(agents.wall_ns(), |([from_ns, _], _)| *from_ns), agents.wall_ns()];
                if is_unattended {
                    observer.note(
                        Note::Retrying { cause: failure.message.clone(), cause_code: failure.code.clone() }.into(),
                    );
                } else if !has_missed_before {
                    observer.note(Note::Redialling {}.into());
                }
                self.unreachable = Some((times, failure));
            }
        }
        is_hopeless.then(|| {
            self.state = State::Abandoned;
            why
        })
    }
}
