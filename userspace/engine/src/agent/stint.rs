//! One end of a soak's stint. It runs on a thread of its own, so it outlives the coordinator that set it up, and any
//! coordinator with its ticket can collect what it has measured.

use std::collections::HashMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::thread;

use tracing::{Span, info};
use wirepace_core::results::outcome::{Drained, Sent};
use wirepace_core::results::result::ClockBasis;
use wirepace_core::soak::journal::Journal;
use wirepace_core::spread::merge_drained;
use wirepace_core::time::{ClockMap, MICROSECOND, MILLISECOND, Mono, SECOND};
use wirepace_core::{Failure, Result, show};
use wirepace_datapath::PortSet;
use wirepace_sys::clock;

use super::Agent;
use super::context::Context;
use super::meeting::{Meeting, out_of_turn};
use super::observation::Observation;
use super::trial::{OnlyFlow, Trial};
use crate::control::message::{Event, Ticket};
use crate::control::stint::{ClockStep, Closing, Collect, Collected, Entrust, WhoseClock, for_message};
use crate::control::{AgentLink, CoordinatorLink};
use crate::{duration, lock, now, spawn};

const TICK_NS: i64 = 10 * MILLISECOND;
const HEARTBEAT_NS: i64 = 200 * MILLISECOND;
/// A sender stops when its receiver has not answered for this long.
const SENDER_PATIENCE_NS: i64 = 8 * SECOND;
/// The receiver listens on for this and the flow's wait, so that it misses nothing that was sent.
const RECEIVER_PATIENCE_NS: i64 = SENDER_PATIENCE_NS + 3 * SECOND;
/// The receiver's clock fit needs a few probes from after the last packet.
const SENDER_LINGER_NS: i64 = 500 * MILLISECOND;
const LEAST_WALL_STEP_NS: i64 = 100 * MICROSECOND;
const MOST_STEPS: usize = 256;
const MOST_WARNINGS: usize = 32;
const ENTRIES_IN_MESSAGE: usize = 256;
const MOST_KEPT: usize = 256;
/// How long a stint that has ended waits to be collected, and stays once it has been.
const UNCOLLECTED_LIFE_NS: i64 = 7 * 86_400 * SECOND;
const COLLECTED_LIFE_NS: i64 = 60 * SECOND;

/// What a session hands over. Dropped in this order, so that the flow ends before its interface is let go.
pub struct Handover {
    pub trial: Trial,
    pub meeting: Meeting,
    pub ports: PortSet,
    pub observation: Observation,
}

struct Running {
    parts: Handover,
    /// The trial reports to this, as it would to a coordinator.
    link: CoordinatorLink,
    reports: AgentLink,
    started: Mono,
    ticked: Mono,
    duration_ns: i64,
    wait_ns: i64,
    /// Counted in ticks, so that time in which this process was stopped isn't held against the sender.
    silence_ns: i64,
    is_ending: bool,
    finished: Option<Mono>,
    wall_offset_ns: i64,
}

struct Stint {
    running: Option<Running>,
    /// `None` at the sender.
    journal: Option<Journal>,
    /// To the sender's clock.
    clock: ClockMap,
    /// Each sub-flow's totals, once its sender has finished.
    sent: Vec<Option<Sent>>,
    /// Likewise at its receiver.
    drained: Vec<Option<Drained>>,
    told_to_stop: Option<Mono>,
    steps: Vec<ClockStep>,
    closing: Closing,
    expires: Mono,
}

#[derive(Default)]
pub struct Stints(Mutex<HashMap<Ticket, Arc<Mutex<Stint>>>>);

impl Stints {
    pub fn start(agent: &Arc<Agent>, mut parts: Handover, order: &Entrust) -> Result<()> {
        let OnlyFlow { spec, wire_bits, subflows, is_sent_here } = parts.trial.only_flow().ok_or_else(out_of_turn)?;
        let duration_ns = order.duration_ns.clamp(0, spec.duration_ns().ok_or_else(out_of_turn)?);
        let wait_ns = spec.settings.wait_ns.unwrap_or(SECOND + parts.meeting.side_channel.round_trip_ns());
        let span = tracing::info_span!(parent: Span::current(), "soak", flow = show::printable(&spec.name));
        // The pacer ends a flow that has its whole time, to the packet.
        let slack_ns = if Some(duration_ns) == spec.duration_ns() { SECOND } else { 0 };
        let journal = (!is_sent_here).then(|| Journal::new(spec, wire_bits, duration_ns, order.allowance));

        let mut all = lock(&agent.stints.0);
        if all.len() >= MOST_KEPT {
            let soonest = all.iter().map(|(ticket, stint)| (lock(stint).expires, *ticket)).min();
            let (_, ticket) = soonest.filter(|(expires, _)| *expires != Mono::NEVER).ok_or_else(|| {
                Failure::new(format!("the server already runs {MOST_KEPT} flows of soaks, the most that it can"))
            })?;
            all.remove(&ticket);
        }
        if all.contains_key(&order.ticket) {
            return Err(out_of_turn());
        }
        parts.meeting.side_channel.quicken_to(HEARTBEAT_NS);
        parts.trial.start(now())?;
        let ((link, reports), clock, started) = (CoordinatorLink::pair(), parts.trial.clocks.sender_map(), now());
        let running = Running {
            wall_offset_ns: parts.trial.clocks.own.anchor_ns,
            parts,
            link,
            reports,
            started,
            ticked: started,
            duration_ns: duration_ns + slack_ns,
            wait_ns,
            silence_ns: 0,
            is_ending: false,
            finished: None,
        };
        let (running, steps, closing) = (Some(running), Vec::new(), Closing::default());
        let (sent, drained) = (vec![None; subflows], vec![None; subflows]);
        let stint =
            Stint { running, journal, clock, sent, drained, told_to_stop: None, steps, closing, expires: Mono::NEVER };
        let (stint, agent) = (Arc::new(Mutex::new(stint)), agent.clone());
        let own = stint.clone();
        spawn("stint", move || span.in_scope(|| carry_on(&own, &agent)))?;
        all.insert(order.ticket, stint);
        Ok(())
    }

    /// `None` if there is no such stint, as after a restart.
    pub fn collect(&self, request: &Collect) -> Option<Collected> {
        let stint = lock(&self.0).get(&request.ticket)?.clone();
        Some(lock(&stint).collect(request))
    }

    pub fn forget_expired(&self) {
        // One that is busy is running.
        lock(&self.0).retain(|_, stint| stint.try_lock().map_or(true, |stint| now() < stint.expires));
    }
}

fn carry_on(stint: &Mutex<Stint>, agent: &Agent) {
    loop {
        thread::sleep(duration(TICK_NS));
        let stint = &mut *lock(stint);
        let Some(mut running) = stint.running.take() else { return };
        match stint.tick(&mut running, agent) {
            Ok(false) => stint.running = Some(running),
            outcome => return stint.close(running, agent, outcome.err()),
        }
    }
}

impl Stint {
    /// Returns whether it is over.
    fn tick(&mut self, running: &mut Running, agent: &Agent) -> Result<bool> {
        let since_tick_ns = now() - std::mem::replace(&mut running.ticked, now());
        match self.journal {
            None => self.watch_receiver(running, agent, since_tick_ns),
            Some(_) => self.watch_sender(running, agent, since_tick_ns)?,
        }
        self.watch_clocks(running);
        let Handover { trial, meeting, ports, .. } = &mut running.parts;
        let ticked = trial.tick(&mut Context { agent, link: &running.link, meeting, ports }, now());
        while let Ok(report) = running.reports.inbox.try_recv() {
            if self.take_in(report) {
                running.finished = Some(now());
            }
        }
        let linger_ns = if self.journal.is_none() { SENDER_LINGER_NS } else { 0 };
        ticked.map(|()| running.finished.is_some_and(|finished| now() - finished >= linger_ns))
    }

    fn watch_receiver(&mut self, running: &mut Running, agent: &Agent, since_tick_ns: i64) {
        // If this host slept, its receiver may have given up before the packets that followed.
        self.closing.is_incomplete |= since_tick_ns > RECEIVER_PATIENCE_NS - SENDER_PATIENCE_NS - SECOND
            && running.parts.meeting.side_channel.unanswered_ns() > SENDER_PATIENCE_NS;
        let cause = if running.is_ending || running.finished.is_some() {
            return;
        } else if running.parts.meeting.side_channel.unanswered_ns() > SENDER_PATIENCE_NS {
            Some("the receiver did not answer for 8 s, so sending stopped")
        } else if agent.stopping.load(Ordering::Relaxed) {
            Some("the server was stopped")
        } else if now() - running.started > running.duration_ns {
            None
        } else if self.told_to_stop.is_some() {
            self.closing.was_stopped = true;
            None
        } else {
            return;
        };
        (self.closing.cause, running.is_ending) = (cause.map(String::from), true);
        running.parts.trial.stop();
    }

    fn watch_sender(&mut self, running: &mut Running, agent: &Agent, since_tick_ns: i64) -> Result<()> {
        running.silence_ns =
            (running.silence_ns + since_tick_ns.min(10 * TICK_NS)).min(running.parts.meeting.side_channel.unheard_ns());
        let is_silent = running.silence_ns > RECEIVER_PATIENCE_NS + running.wait_ns;
        let cause = if running.is_ending {
            return Ok(());
        } else if self.final_sent().is_some() || is_silent {
            None
        } else if agent.stopping.load(Ordering::Relaxed) {
            Some("the server was stopped")
        } else if self.told_to_stop.is_some_and(|told| now() - told > 3 * SECOND)
            || now() - running.started > running.duration_ns + 60 * SECOND + running.wait_ns
        {
            Some("the sender's account never came")
        } else {
            return Ok(());
        };
        (self.closing.cause, self.closing.is_incomplete, running.is_ending) =
            (cause.map(String::from), cause.is_some(), true);
        self.sent.iter().enumerate().try_for_each(|(leg, sent)| running.parts.trial.drain(leg, *sent))
    }

    /// `None` until every sub-flow's sender has finished.
    fn final_sent(&self) -> Option<Vec<Sent>> {
        self.sent.iter().copied().collect()
    }

    fn watch_clocks(&mut self, running: &mut Running) {
        let Handover { trial, meeting, .. } = &running.parts;
        self.clock = trial.clocks.sender_map();
        let (wall, at) = (clock::wall_offset(), self.clock.stamp(now()));
        if let Some(step_ns) = wall.step_since(running.wall_offset_ns, LEAST_WALL_STEP_NS) {
            running.wall_offset_ns = wall.ns;
            self.steps.push(ClockStep { whose: WhoseClock::Wall, at, step_ns });
        }
        let known = self.steps.iter().filter(|step| step.whose == WhoseClock::Peer).count();
        let new = trial.clocks.peer_steps_ns(meeting).into_iter().skip(known);
        self.steps.extend(new.map(|step_ns| ClockStep { whose: WhoseClock::Peer, at, step_ns }));
        self.steps.truncate(MOST_STEPS);
    }

    /// Returns whether it was the flow's last report.
    fn take_in(&mut self, report: Event) -> bool {
        match (report, &mut self.journal) {
            (Event::Interval { range_ns, tally, stretch, .. }, Some(journal)) => journal.add(range_ns, &tally, stretch),
            (Event::Warning(text), _) if self.closing.warnings.len() < MOST_WARNINGS => {
                self.closing.warnings.push(text)
            }
            (Event::Error(failure), _) => self.closing.cause = Some(failure.message),
            (Event::SenderFinished { leg, sent }, _) if leg < self.sent.len() => {
                self.sent[leg] = Some(sent);
                return self.final_sent().is_some();
            }
            (Event::Drained { leg, drained }, _) if leg < self.drained.len() => {
                self.drained[leg] = Some(drained);
                self.closing.drained = self.drained.iter().cloned().collect::<Option<Vec<_>>>().and_then(merge_drained);
                return self.closing.drained.is_some();
            }
            _ => {}
        }
        false
    }

    fn close(&mut self, running: Running, agent: &Agent, failure: Option<Failure>) {
        let Running { parts: Handover { trial, meeting, mut ports, mut observation }, link, reports, .. } = running;
        let account = trial.finish(&Context { agent, link: &link, meeting: &meeting, ports: &mut ports });
        reports.inbox.try_iter().for_each(|report| _ = self.take_in(report));
        let failure = failure.or(account.as_ref().err().cloned());
        self.closing.cause = failure.map(|failure| failure.message).or(self.closing.cause.take());
        (self.closing.account, self.closing.host) = (account.unwrap_or_default(), observation.end());
        self.expires = now() + UNCOLLECTED_LIFE_NS;
        info!("ended{}", self.closing.cause.as_ref().map(|cause| format!(": {cause}")).unwrap_or_default());
    }

    fn collect(&mut self, request: &Collect) -> Collected {
        if request.stop {
            self.told_to_stop.get_or_insert_with(now);
        }
        let mut collected =
            Collected { now: self.clock.stamp(now()), steps: self.steps.clone(), ..Collected::default() };
        if let Some(journal) = &mut self.journal {
            for (known, sent) in self.sent.iter_mut().zip(request.all_sent()) {
                known.get_or_insert(*sent);
            }
            let page = journal.fetch(request.from, ENTRIES_IN_MESSAGE);
            collected.is_overtaken = page.is_none();
            (collected.entries, collected.more) = page.unwrap_or_default();
            if !collected.more && !collected.is_overtaken && (request.with_total || self.running.is_none()) {
                let basis = match &mut self.running {
                    Some(Running { parts, .. }) => parts.trial.basis(0, &parts.meeting, &mut parts.ports, now()),
                    None => self.closing.drained.as_ref().map_or(ClockBasis::UNKNOWN, |drained| drained.basis),
                };
                collected.total = Some((journal.total().clone(), basis));
            }
        } else {
            (collected.sent, collected.subflows_sent) = for_message(&self.final_sent().unwrap_or_default());
        }
        if self.running.is_none() && !collected.more {
            collected.closing = Some(self.closing.clone());
        }
        if request.is_recorded && self.running.is_none() {
            self.expires = self.expires.min(now() + COLLECTED_LIFE_NS);
        }
        collected
    }
}
