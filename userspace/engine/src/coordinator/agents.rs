//! The two agents as one stream of events, and what they have said besides: notices, host records and errors.

use std::collections::VecDeque;

use wirepace_core::findings::{Error, Level, Notice};
use wirepace_core::host::Hosts;
use wirepace_core::results::result::TrialResult;
use wirepace_core::time::{Mono, SECOND};
use wirepace_core::{Failure, Result};

use super::links::{End, Links, Redial};
use super::observer::Observer;
use crate::control::Patience;
use crate::control::message::{Event, Request};

/// Longer than any of an agent's own waits.
const LONGEST_REPLY_NS: i64 = 150 * SECOND;
const LONGEST_CANCEL_NS: i64 = 10 * SECOND;
const MOST_WARNINGS: usize = 256;

pub struct Agents {
    links: Box<dyn Links>,
    /// A server's name, to put before what it says.
    names: [Option<String>; 2],
    /// Events of one end that came while the other was awaited.
    backlog: [VecDeque<Event>; 2],
    /// For when no load runs.
    pub patience: Patience,
    pub warnings: Vec<Notice>,
    hosts: Box<Hosts>,
    /// The first thing that went wrong.
    pub broken: Option<Failure>,
}

pub fn interrupted() -> Failure {
    Failure::of(Error::InterruptedBeforeLoad {})
}

impl Agents {
    pub fn new(links: impl Links + 'static, names: [Option<String>; 2]) -> Self {
        Self {
            links: Box::new(links),
            names,
            backlog: [VecDeque::new(), VecDeque::new()],
            patience: Patience::Usual,
            warnings: Vec::new(),
            hosts: Box::default(),
            broken: None,
        }
    }

    pub fn now(&self) -> Mono {
        self.links.now()
    }

    pub fn hang_up(&mut self) {
        self.links.hang_up();
    }

    /// `None` for an agent in this process.
    pub fn name(&self, end: End) -> Option<&str> {
        self.names[end as usize].as_deref()
    }

    /// The notice with its end's host.
    pub fn locate(&self, end: End, notice: Notice) -> Notice {
        Notice { host: self.names[end as usize].clone(), ..notice }
    }

    pub fn set_patience(&mut self, patience: Patience) {
        self.links.set_patience(patience);
    }

    pub fn wall_ns(&self) -> i64 {
        self.links.wall_ns()
    }

    pub fn can_redial(&self, end: End) -> bool {
        self.links.can_redial(end)
    }

    pub fn redial(&mut self, end: End) -> Redial {
        self.links.redial(end)
    }

    /// Keeps the first failure as `broken`, and returns this one with its host.
    pub fn fail(&mut self, end: End, failure: Failure) -> Failure {
        let failure = match self.name(end) {
            Some(name) => failure.at(name),
            None => failure,
        };
        self.broken.get_or_insert_with(|| failure.clone());
        failure
    }

    pub fn send(&mut self, end: End, request: Request) -> Result<()> {
        if !self.links.is_open(end) {
            return Err(self.broken.clone().unwrap_or_else(|| Failure::of(Error::AgentGone {})));
        }
        self.links.send(end, request);
        Ok(())
    }

    /// Sends to each end even if the other has gone.
    pub fn send_both(&mut self, request: Request) -> Result<()> {
        let near = self.send(End::Near, request.clone());
        let far = self.send(End::Far, request);
        near.and(far)
    }

    /// The speed of the slower physical port, by the trial's host records.
    pub fn slower_port_bps(&self) -> Option<f64> {
        let hosts = [&self.hosts.near, &self.hosts.far].into_iter().flatten();
        hosts.filter_map(|host| host.facts.nic.line_bps()).reduce(f64::min)
    }

    /// Moves the trial's warnings and host records into its result.
    pub fn complete(&mut self, result: &mut TrialResult) {
        result.hosts = std::mem::take(&mut self.hosts);
        for warning in self.warnings.drain(..) {
            result.add_notice(warning);
        }
    }

    /// The next event that isn't a notice or a host's record. `None` is no news within a moment, or by `until`.
    pub fn next(&mut self, until: Mono, observer: &mut dyn Observer) -> Option<(End, Event)> {
        let waiting = End::BOTH.into_iter().find_map(|end| Some((end, self.backlog[end as usize].pop_front()?)));
        waiting.or_else(|| self.next_fresh(until, observer))
    }

    fn next_fresh(&mut self, until: Mono, observer: &mut dyn Observer) -> Option<(End, Event)> {
        let (end, event) = self.links.receive(until)?;
        match event {
            Event::Notice(notice) => self.take_notice(end, *notice, observer),
            Event::Observed(record) if end == End::Near => self.hosts.near = Some(*record),
            Event::Observed(record) => self.hosts.far = Some(*record),
            other => return Some((end, other)),
        }
        None
    }

    fn take_notice(&mut self, end: End, notice: Notice, observer: &mut dyn Observer) {
        let notice = self.locate(end, notice);
        if notice.level == Level::Note {
            return observer.note(notice);
        }
        let is_merged = self.warnings.iter_mut().any(|known| known.merge(&notice));
        if !is_merged && self.warnings.len() < MOST_WARNINGS {
            self.warnings.push(notice);
        }
    }

    /// Turns what ends a set-up into its error.
    pub fn in_setup(&mut self, news: Option<(End, Event)>, observer: &dyn Observer) -> Result<Option<(End, Event)>> {
        match news {
            _ if observer.is_interrupted() => Err(interrupted()),
            Some((end, Event::Error(failure) | Event::Aborted(failure))) => Err(self.fail(end, failure)),
            Some((end, Event::Stopping)) => Err(self.fail(end, Failure::of(Error::ServerStopping {}))),
            news => Ok(news),
        }
    }

    /// Waits for the event that `pick` takes from `end`, and drops the stale ones before it.
    pub fn reply<T>(&mut self, end: End, observer: &mut dyn Observer, pick: impl Fn(Event) -> Option<T>) -> Result<T> {
        let until = self.now() + LONGEST_REPLY_NS;
        while self.now() < until {
            let news = self.backlog[end as usize]
                .pop_front()
                .map(|event| (end, event))
                .or_else(|| self.next_fresh(until, observer));
            match self.in_setup(news, observer)? {
                Some((from, event)) if from != end => self.backlog[from as usize].push_back(event),
                Some((_, event)) => {
                    if let Some(picked) = pick(event) {
                        return Ok(picked);
                    }
                }
                None => {}
            }
        }
        Err(self.fail(end, Failure::of(Error::AgentSilent { waited_s: (LONGEST_REPLY_NS / SECOND) as u64 })))
    }

    pub fn replies<T>(&mut self, observer: &mut dyn Observer, pick: impl Fn(Event) -> Option<T>) -> Result<[T; 2]> {
        Ok([self.reply(End::Near, observer, &pick)?, self.reply(End::Far, observer, &pick)?])
    }

    /// The replies to a request that has the near end call the far one. The caller repeats itself until it is told.
    pub fn replies_to_call<T>(
        &mut self,
        observer: &mut dyn Observer,
        pick: impl Fn(Event) -> Option<T>,
    ) -> Result<[T; 2]> {
        let far = self.reply(End::Far, observer, &pick)?;
        self.send(End::Near, Request::Confirm)?;
        Ok([self.reply(End::Near, observer, &pick)?, far])
    }

    /// Ends whatever either agent was doing, and returns whether both are ready for more.
    pub fn cancel(&mut self, observer: &mut dyn Observer) -> bool {
        let (mut ready, until) = ([false; 2], self.now() + LONGEST_CANCEL_NS);
        let is_open = self.send_both(Request::Cancel).is_ok();
        while is_open
            && ready != [true; 2]
            && End::BOTH.into_iter().all(|end| self.links.is_open(end))
            && self.now() < until
        {
            match self.next(until, observer) {
                Some((end, Event::Done)) => ready[end as usize] = true,
                Some((end, Event::Stopping)) => drop(self.fail(end, Failure::of(Error::ServerStopped {}))),
                _ => {}
            }
        }
        ready == [true; 2]
    }

    pub fn done(&mut self, request: impl Fn(End) -> Request, observer: &mut dyn Observer) -> Result<()> {
        End::BOTH.into_iter().try_for_each(|end| self.send(end, request(end)))?;
        self.replies(observer, |event| matches!(event, Event::Done).then_some(())).map(drop)
    }
}
