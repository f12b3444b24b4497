//! The links to both agents, read as one stream of events.

use std::collections::VecDeque;

use crossbeam_channel::select;
use wirepace_core::host::Hosts;
use wirepace_core::results::record::Record;
use wirepace_core::time::{MILLISECOND, Mono, SECOND};
use wirepace_core::trial::Direction;
use wirepace_core::{Failure, Result};

use super::Observer;
use crate::control::message::{Event, Request};
use crate::control::{AgentLink, Patience};
use crate::{duration, now};

/// Longer than any of an agent's own waits.
const LONGEST_REPLY_NS: i64 = 150 * SECOND;
const MOST_WARNINGS: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Near = 0,
    Far = 1,
}

impl End {
    pub const BOTH: [Self; 2] = [Self::Near, Self::Far];

    pub fn sending(direction: Direction) -> Self {
        if direction == Direction::Forward { Self::Near } else { Self::Far }
    }

    pub fn other(self) -> Self {
        if self == Self::Near { Self::Far } else { Self::Near }
    }
}

pub struct Ends {
    links: [Option<AgentLink>; 2],
    /// A server's name, to put before what it says.
    names: [Option<String>; 2],
    /// Events of one end that came while the other was awaited.
    backlog: [VecDeque<Event>; 2],
    pub patience: Patience,
    pub warnings: Vec<String>,
    pub hosts: Box<Hosts>,
    pub broken: Option<Failure>,
}

pub fn interrupted() -> Failure {
    Failure::new("interrupted before the load began")
}

impl Ends {
    pub fn new(links: [AgentLink; 2], names: [Option<String>; 2]) -> Self {
        let (backlog, warnings, hosts) = Default::default();
        Self { links: links.map(Some), names, backlog, patience: Patience::Usual, warnings, hosts, broken: None }
    }

    pub fn hang_up(&mut self) {
        self.links = [None, None];
    }

    pub fn at(&self, end: End, text: String) -> String {
        self.names[end as usize].as_ref().map_or(text.clone(), |name| format!("{name}: {text}"))
    }

    pub fn set_patience(&self, patience: Patience) {
        self.links.iter().flatten().for_each(|link| link.set_patience(patience));
    }

    /// Notes the first thing that went wrong, and returns this one with its place.
    pub fn fail(&mut self, end: End, failure: Failure) -> Failure {
        let failure = Failure { message: self.at(end, failure.message), ..failure };
        self.broken.get_or_insert_with(|| failure.clone());
        failure
    }

    /// A link that has closed shows when it is next read.
    pub fn send(&self, end: End, request: Request) -> Result<()> {
        let link = self.links[end as usize].as_ref();
        link.map(|link| drop(link.send(request)))
            .ok_or_else(|| self.broken.clone().unwrap_or_else(|| Failure::new("the agent has gone")))
    }

    pub fn send_both(&self, request: Request) -> Result<()> {
        End::BOTH.into_iter().map(|end| self.send(end, request.clone())).fold(Ok(()), Result::and)
    }

    fn receive(&mut self, until: Mono) -> Option<(End, Event)> {
        let never = crossbeam_channel::never();
        let [near, far] = self.links.each_ref().map(|link| link.as_ref().map_or(&never, |link| &link.inbox));
        let (end, event) = select! {
            recv(near) -> event => (End::Near, event),
            recv(far) -> event => (End::Far, event),
            default(duration((until - now()).min(50 * MILLISECOND))) => return None,
        };
        let closed = || Some(Event::Aborted(self.links[end as usize].take()?.closed()));
        Some((end, event.ok().or_else(closed)?))
    }

    /// The next event that isn't a note, a warning or a host's record. `None` is no news within a moment, or by `until`.
    pub fn next(&mut self, until: Mono, observer: &mut dyn Observer) -> Option<(End, Event)> {
        let waiting = End::BOTH.into_iter().find_map(|end| Some((end, self.backlog[end as usize].pop_front()?)));
        waiting.or_else(|| self.next_fresh(until, observer))
    }

    fn next_fresh(&mut self, until: Mono, observer: &mut dyn Observer) -> Option<(End, Event)> {
        match self.receive(until)? {
            (end, Event::Note(text)) => observer.record(Record::Note { text: self.at(end, text) }),
            (end, Event::Warning(text)) => {
                let text = self.at(end, text);
                if !self.warnings.contains(&text) && self.warnings.len() < MOST_WARNINGS {
                    self.warnings.push(text);
                }
            }
            (End::Near, Event::Observed(record)) => self.hosts.near = Some(*record),
            (End::Far, Event::Observed(record)) => self.hosts.far = Some(*record),
            other => return Some(other),
        }
        None
    }

    /// Turns what ends a set-up into its error.
    pub fn in_setup(&mut self, news: Option<(End, Event)>, observer: &dyn Observer) -> Result<Option<(End, Event)>> {
        match news {
            _ if observer.is_interrupted() => Err(interrupted()),
            Some((end, Event::Error(failure) | Event::Aborted(failure))) => Err(self.fail(end, failure)),
            Some((end, Event::Stopping)) => Err(self.fail(end, Failure::new("the server is being stopped"))),
            news => Ok(news),
        }
    }

    /// Waits for the event that `pick` takes from `end`, and drops the stale ones before it.
    pub fn reply<T>(&mut self, end: End, observer: &mut dyn Observer, pick: impl Fn(Event) -> Option<T>) -> Result<T> {
        let until = now() + LONGEST_REPLY_NS;
        while now() < until {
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
        Err(self.fail(end, Failure::new("the agent has not answered for 150 s")))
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
        let (mut ready, until) = ([false; 2], now() + 10 * SECOND);
        let is_open = self.send_both(Request::Cancel).is_ok();
        while is_open && ready != [true; 2] && self.links.iter().all(Option::is_some) && now() < until {
            match self.next(until, observer) {
                Some((end, Event::Done)) => ready[end as usize] = true,
                Some((end, Event::Stopping)) => drop(self.fail(end, Failure::new("the server was stopped"))),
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
